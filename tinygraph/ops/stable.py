"""Spellings that overflow or round to log(0), and the stable route that each takes instead.

    c / (1 + exp(u))                      c * sigmoid(-u)
    exp(z) / (1 + exp(z))                 sigmoid(z)
    exp(z) / sum(exp(z))                  softmax(z)
    log(sigmoid(z))                       -softplus(-z), and likewise for 1 - sigmoid(z)
    log(1 + exp(z)), log1p(exp(z))        softplus(z)
    log(softmax(z))                       log_softmax(z)
    log(sum(exp(z)))                      logsumexp(z)
    log_loss, cross_entropy               their forms that take the logits
    norm(x) ** 2, std(x) ** 2             sum(x ** 2), which has second derivatives at 0 too

An index, a transpose or a reshape in between is seen through. The graph keeps what the user
wrote; the value and the gradient come from the stable route (`Tensor.stable`).
"""

from __future__ import annotations

from typing import Any

from ..core.op import Op
from ..core.tensor import Stable, Tensor
from .activations import log_softmax_op, logsumexp_op, sigmoid, softmax_op, softplus
from .arithmetic import add, divide, negative, power, subtract
from .elementary import exp, log, log1p, reciprocal, square
from .indexing import getitem
from .losses import cross_entropy_of_logits, cross_entropy_op, log_loss_of_logits, log_loss_op
from .norms import length
from .reductions import sum_
from .shapes import reshape, transpose

MOVES = (getitem, transpose, reshape)
DEPTH = 4  # how many steps back a pattern is looked for

# Each matcher returns Stable(z, skipped): the z of its pattern, and the tensors made from z.


def _made_by(t: Any, op: Op) -> bool:
    return type(t) is Tensor and t.op is op and t.dtype.kind == "f"


def _is_one(x: Any) -> bool:
    return type(x) in (int, float) and x == 1


def _as_cut_as(a: Tensor, z: Tensor) -> Tensor:
    """If `a` was made under `no_grad`, a route around it must not carry a gradient either."""
    return z.detach() if z.requires_grad and not a.requires_grad else z


def _argument(t: Any, op: Op) -> Stable | None:
    """t = op(z), as written or by its own stable route."""
    if _made_by(t, op) and t.operands[0].dtype == t.dtype:
        return Stable(_as_cut_as(t, t.operands_as_used()[0]), (t,))
    if type(t) is Tensor and t.stable and _made_by(t.stable.tensor, op):
        return Stable(t.stable.tensor.operands_as_used()[0], (t, *t.stable.skipped))
    return None


def _via(t: Tensor, match: Stable | None, new: Any = lambda z: z) -> Stable | None:
    return match and Stable(new(_as_cut_as(t, match.tensor)), (t, *match.skipped))


def _then(match: Stable | None, new: Any) -> Stable | None:
    return match and Stable(new(match.tensor), match.skipped)


def _moved(t: Any, match: Stable | None) -> Stable | None:
    return _via(t, match, lambda z: t.op(z, *t.operands_as_used()[1:], **t.settings))


def _same(a: Stable, b: Stable) -> bool:
    """Whether two patterns have one z. Under `no_grad` only the value is left to tell by."""
    both = (*a.skipped, *b.skipped)
    if not any(t.requires_grad for t in both):
        return a.tensor._value is b.tensor._value
    return a.tensor is b.tensor and all(t.requires_grad for t in both)


def _one_plus_exp(t: Any) -> Stable | None:
    """t = 1 + exp(z)."""
    if _made_by(t, add):
        x, y = t.operands
        return _via(t, _argument(y if _is_one(x) else x if _is_one(y) else None, exp))
    return None


def _sum_of_exp(t: Any) -> Stable | None:
    """t = sum(exp(z))."""
    return _via(t, _argument(t.operands[0], exp)) if _made_by(t, sum_) else None


def _logit(t: Any, depth: int = DEPTH) -> Stable | None:
    """t = sigmoid(z)."""
    if (match := _argument(t, sigmoid)) or not depth:
        return match
    if _made_by(t, subtract) and _is_one(t.operands[0]):
        return _via(t, _logit(t.operands[1], depth - 1), negative)
    if type(t) is Tensor and t.op in MOVES:
        return _moved(t, _logit(t.operands[0], depth - 1))
    return None


def _softmax_axis(t: Tensor) -> Any:
    return (t.stable.tensor if t.stable else t).settings["axis"]


def _log_of_softmax(t: Any, depth: int = DEPTH) -> Stable | None:
    if match := _argument(t, softmax_op):
        return _then(match, lambda z: log_softmax_op(z, axis=_softmax_axis(t)))
    if depth and type(t) is Tensor and t.op in MOVES:
        return _moved(t, _log_of_softmax(t.operands[0], depth - 1))
    return None


def _log(x: Any) -> Stable | None:
    return (
        _then(_logit(x), lambda z: -softplus(-z))
        or _then(_one_plus_exp(x), softplus)
        or _then(_sum_of_exp(x), lambda z: logsumexp_op(z, **x.settings))
        or _log_of_softmax(x)
    )


def _log1p(x: Any) -> Stable | None:
    if _made_by(x, negative):
        return _via(x, _logit(x.operands[0]), lambda z: -softplus(z))
    return _then(_argument(x, exp), softplus)


def _divide(x: Any, y: Any) -> Stable | None:
    if type(y) is not Tensor or (y.op is not add and y.op is not sum_):
        return None
    above = _argument(x, exp)
    if match := _one_plus_exp(y):
        below = match
        if above and _same(above, below):
            return Stable(sigmoid(below.tensor), (*above.skipped, *below.skipped))
        if _made_by(u := below.tensor, negative) and u.requires_grad == u.operands[0].requires_grad:
            below = Stable(u.operands_as_used()[0], (*below.skipped, u))
        else:
            below = Stable(-u, below.skipped)
        # A numerator that may overflow itself, or that the route passes by, is left alone.
        if above or any(x is t for t in below.skipped):
            return None
        return _then(below, sigmoid if _is_one(x) else lambda z: x * sigmoid(z))
    if above and (match := _sum_of_exp(y)) and _same(above, match):
        axis = y.settings["axis"]
        if y.settings["keepdims"] or axis == tuple(range(len(axis))):
            return Stable(softmax_op(match.tensor, axis=axis), (*above.skipped, *match.skipped))
    return None


def _square(x: Any) -> Stable | None:
    if type(x) is not Tensor or x.op is not length:
        return None
    settings = dict(x.settings)
    count = settings.pop("count")
    total = _then(_argument(x, length), lambda z: sum_(square(z), **settings))
    return total if count == 1 else _then(total, lambda t: t / count)


def _power(x: Any, y: Any) -> Stable | None:
    if type(y) not in (int, float):
        return None
    return _square(x) if y == 2 else _divide(1, x) if y == -1 else None


def _log_loss(a: Any, y: Any) -> Stable | None:
    return _then(_logit(a), lambda z: log_loss_of_logits(z, y, a))


def _cross_entropy(a: Any, y: Any, examples: int) -> Stable | None:
    if match := _argument(a, softmax_op):
        settings = {"axis": _softmax_axis(a), "examples": examples}
        return _then(match, lambda z: cross_entropy_of_logits(z, y, a, **settings))
    if _made_by(a, transpose) and (match := _argument(a.operands[0], softmax_op)):
        axis = tuple(sorted(map(a.settings["axes"].index, _softmax_axis(a.operands[0]))))
        settings = {"axis": axis, "examples": examples}
        return _then(_moved(a, match), lambda z: cross_entropy_of_logits(z, y, a, **settings))
    return None


log.respell = _log
log1p.respell = _log1p
divide.respell = _divide
reciprocal.respell = lambda x: _divide(1, x)
power.respell = _power
square.respell = _square
log_loss_op.respell = _log_loss
cross_entropy_op.respell = _cross_entropy
exp.saturates = sigmoid.saturates = softmax_op.saturates = True
