"""Spellings that overflow or round to log(0), and the stable route that each takes instead.

    c / (1 + exp(u))                      c * sigmoid(-u)
    exp(z) / (1 + exp(z))                 sigmoid(z)
    exp(z) / sum(exp(z))                  softmax(z)
    e ** z                                exp(z), so that the other rows apply to it
    log(sigmoid(z))                       -softplus(-z), and likewise for 1 - sigmoid(z)
    log(1 + exp(z)), log1p(exp(z))        softplus(z)
    log(softmax(z))                       log_softmax(z)
    log(sum(exp(z))), and of the mean     logsumexp(z)
    log(exp(x) + exp(y))                  logaddexp(x, y)
    log_loss, cross_entropy               their forms that take the logits
    norm(x) ** 2, std(x) ** 2, |x| ** 2   sum(x ** 2), which has second derivatives at 0 too

The graph keeps what the user wrote; the value and the gradient come from the stable route
(`Tensor.stable`). `patterns.py` recognises the spellings.
"""

from __future__ import annotations

import math
from typing import Any

from ..core.tensor import Stable, Tensor, leaf
from . import patterns as find
from .activations import logsumexp_op, sigmoid, softmax_op, softplus
from .arithmetic import add, divide, negative, power, subtract
from .elementary import absolute, exp, log, log1p, log2, log10, reciprocal, square
from .losses import (
    cross_entropy_of_logits,
    cross_entropy_of_logs,
    cross_entropy_op,
    log_loss_of_logits,
    log_loss_op,
)
from .norms import length
from .patterns import argument, made_by, then, via
from .reductions import count, mean, sum_
from .shapes import transpose
from .special import logaddexp


def _log(x: Any) -> Stable | None:
    return (
        then(find.logit(x), lambda z: -softplus(-z))
        or then(find.one_plus_exp(x), softplus)
        or find.log_of_softmax(x)
        or _log_of_exponentials(x)
    )


def _log_of_exponentials(x: Any) -> Stable | None:
    if made_by(x, add):
        a, b = (argument(term, exp) for term in x.operands)
        if a and b:
            return via(x, Stable(logaddexp(a.tensor, b.tensor), a.skipped + b.skipped))
    elif made_by(x, sum_, mean) and (n := count(x.operands[0], x.settings["axis"])):
        total = then(via(x, argument(x.operands[0], exp)), lambda z: logsumexp_op(z, **x.settings))
        return total if x.op is sum_ else then(total, lambda t: t - math.log(n))
    return None


def _log1p(x: Any) -> Stable | None:
    if made_by(x, negative):
        return via(x, find.logit(x.operands[0]), lambda z: -softplus(z))
    return then(argument(x, exp), softplus)


def _divide(x: Any, y: Any) -> Stable | None:
    if type(y) is not Tensor or y.op is None:
        return None
    below = find.one_plus_exp(y)
    if above := argument(x, exp):
        if below:
            return then(find.alike(above, below), sigmoid)
        if total := find.sum_of_exp(y, x.shape):
            below, axis = total
            return then(find.alike(above, below), lambda z: softmax_op(z, axis=axis))
    if not below:
        return None
    if made_by(u := below.tensor, negative) and u.requires_grad == u.operands[0].requires_grad:
        below = Stable(u.operands_as_used()[0], (*below.skipped, u))
    else:
        below = then(below, negative)
    if match := find.beside_one(x, below):
        return then(match, sigmoid)
    return _unless_passed(x, below, lambda z: x * sigmoid(z))


def _unless_passed(x: Any, match: Stable | None, new: Any) -> Stable | None:
    """A route that uses `x` cannot also pass it by: `x.grad` would count it twice."""
    return None if match and any(x is t for t in match.skipped) else then(match, new)


def _square(x: Any) -> Stable | None:
    if not made_by(x, length):
        return then(argument(x, absolute), square)
    settings = dict(x.settings)
    n = settings.pop("count")
    total = then(argument(x, length), lambda z: sum_(square(z), **settings))
    return total if n == 1 else then(total, lambda t: t / n)


def _power(x: Any, y: Any) -> Stable | None:
    if type(y) in (int, float):
        return _square(x) if y == 2 else _divide(1, x) if y == -1 else None
    if type(x) is float and x == math.e and type(y) is Tensor and y.dtype.kind == "f":
        return Stable(exp(y), ())
    return None


def _log_loss(a: Any, y: Any) -> Stable | None:
    if y is a:  # an entropy
        return then(find.logit(a), lambda z: log_loss_of_logits(z, sigmoid(z), a))
    return _unless_passed(y, find.logit(a), lambda z: log_loss_of_logits(z, y, a))


def _cross_entropy(a: Any, y: Any, examples: int) -> Stable | None:
    if match := argument(a, softmax_op):
        axis = find.softmax_axis(a)
    elif made_by(a, transpose) and (match := argument(a.operands[0], softmax_op)):
        axis = tuple(sorted(map(a.settings["axes"].index, find.softmax_axis(a.operands[0]))))
        match = via(a, match, lambda z: transpose(z, **a.settings))
    else:
        logs = find.log_of_softmax(a)
        return _unless_passed(y, logs, lambda t: cross_entropy_of_logs(t, y, examples))
    over = {"axis": axis, "examples": examples}
    if y is a:  # an entropy
        return then(
            match, lambda z: cross_entropy_of_logits(z, softmax_op(z, axis=axis), a, **over)
        )
    return _unless_passed(y, match, lambda z: cross_entropy_of_logits(z, y, a, **over))


log.respell = _log
log2.respell = lambda x: then(_log(x), lambda t: t / math.log(2))
log10.respell = lambda x: then(_log(x), lambda t: t / math.log(10))
log1p.respell = _log1p
divide.respell = _divide
reciprocal.respell = lambda x: _divide(1, x)
power.respell = _power
square.respell = _square
log_loss_op.respell = _log_loss
cross_entropy_op.respell = _cross_entropy


# Under `no_grad` a result forgets its history, so that a long loop needs no memory. A loss has to
# see as much there as in training, so the few steps since an exp, sigmoid or softmax are kept.

_SATURATING = (exp, sigmoid, softmax_op)
_LINKS = (add, subtract, negative, sum_, mean, *find.MOVES)


def _is_float(x: Any) -> bool:
    return type(x) is Tensor and x.dtype.kind == "f"


def _is_near_saturation(t: Tensor, steps: int = find.DEPTH) -> bool:
    if t.op in _SATURATING or (t.stable and t.stable.tensor.op in _SATURATING):
        return True
    computed = [x for x in t.operands if _is_float(x) and (x.op or x.stable)]
    if not (steps and computed and t.op in _LINKS):
        return False
    return all(_is_near_saturation(x, steps - 1) for x in computed)


def _forget(t: Tensor) -> None:
    if not _is_near_saturation(t):
        t._start(t._value)
    elif t.stable:
        t.op, t.operands, t.inputs = None, (), ()
    else:
        t.operands = tuple(_remembered(x, t.op) for x in t.operands)


def _remembered(x: Any, user: Any) -> Any:
    if type(x) is not Tensor or (user in _LINKS and _is_float(x)):
        return x
    return leaf(x._value)


for _op in (*_SATURATING, *_LINKS, divide, reciprocal, power):
    _op.forget = _forget
