"""Recognises a sigmoid, a softmax and their parts in a graph, however they were written.

A matcher gives None, or `Stable(z, skipped)`: the z of its pattern, and the tensors between z and
the one that it was asked about. `stable.py` builds the stable routes from these.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.data import same_bits
from ..core.mode import mode
from ..core.op import NUMBERS, Op
from ..core.tensor import Stable, Tensor
from .activations import log_softmax_op, sigmoid, softmax_op
from .arithmetic import add, divide, multiply, negative, subtract
from .elementary import exp
from .indexing import getitem
from .joining import concatenate, stack
from .logic import where
from .products import matmul
from .reductions import Axes, max_, mean, sum_
from .shapes import astype, broadcast_to, cast, reshape, stop_gradient, transpose

DEPTH = 6  # how many steps back a pattern is looked for

# The ops that only pick and arrange entries, and the operands that those come from. `identity` is
# not among them: it is where `grad` starts, and no route may pass that by.
MOVES = {
    **dict.fromkeys((getitem, transpose, reshape, astype, stop_gradient), slice(1)),
    **dict.fromkeys((concatenate, stack), slice(None)),
    where: slice(1, None),
}
_ARITHMETIC = (add, subtract, multiply, divide, negative, matmul, max_, mean, sum_)

Matcher = Callable[[Any, int], Stable | None]


def made_by(t: Any, *ops: Op) -> bool:
    return type(t) is Tensor and t.op in ops and t.dtype.kind == "f"


def then(match: Any, new: Any) -> Any:
    """The match, with `new(z)` in place of z."""
    return match and Stable(new(match.tensor), match.skipped)


def via(t: Tensor, match: Stable | None, new: Any = lambda z: z) -> Stable | None:
    """The match, carried one step further to `t`."""
    return match and Stable(new(_as_cut_as(t, match.tensor)), (t, *match.skipped))


def _as_cut_as(t: Tensor, z: Tensor) -> Tensor:
    """If `t` was made under `no_grad`, a route around it must not carry a gradient either."""
    return z.detach() if z.requires_grad and not t.requires_grad else z


def argument(t: Any, op: Op) -> Stable | None:
    """t = op(z), as written or by its own stable route."""
    if type(t) is not Tensor:
        return None
    if t.op is op and type(t.operands[0]) is Tensor and t.dtype.kind == "f":
        return Stable(cast(_as_cut_as(t, t.operands_as_used()[0]), t.dtype), (t,))
    if t.stable and t.stable.tensor.op is op:
        return Stable(t.stable.tensor.operands_as_used()[0], (t, *t.stable.skipped))
    return None


def beside_one(one: Any, match: Stable | None) -> Stable | None:
    """The match, if `one` is 1. An array of ones passes its shape and its dtype on to z."""
    if not match or type(one) is not Tensor:
        return match if type(one) in NUMBERS and one == 1 else None
    if one.op or one.requires_grad or not np.all(one == 1):
        return None
    z = cast(match.tensor, np.result_type(match.tensor.dtype, one.dtype))
    shape = np.broadcast_shapes(z.shape, one.shape)
    return Stable(z if z.shape == shape else broadcast_to(z, shape=shape), (*match.skipped, one))


def one_plus_exp(t: Any) -> Stable | None:
    """t = 1 + exp(z)."""
    if not made_by(t, add):
        return None
    x, y = t.operands_as_used()
    return via(t, beside_one(x, argument(y, exp)) or beside_one(y, argument(x, exp)))


def sum_of_exp(t: Tensor, shape: tuple[int, ...]) -> tuple[Stable, Axes] | None:
    """t = sum(exp(z), axis), lined up with a z of this shape, as by `keepdims` or `[:, None]`."""
    steps = [t]
    if t.op is reshape or (t.op is getitem and all(map(_takes_all, t.settings["index"]))):
        steps.append(t.operands[0])
    if not made_by(total := steps[-1], sum_):
        return None
    axis = total.settings["axis"]
    kept = tuple(1 if a in axis else n for a, n in enumerate(shape))
    if (1,) * (len(shape) - t.ndim) + t.shape != kept:
        return None
    match = argument(total.operands[0], exp)
    for step in reversed(steps):
        match = via(step, match)
    return match and (match, axis)


def _takes_all(item: Any) -> bool:
    return item in (None, Ellipsis, slice(None))


def logit(t: Any, depth: int = DEPTH) -> Stable | None:
    """t = sigmoid(z)."""
    if (match := argument(t, sigmoid)) or not depth:
        return match
    if made_by(t, subtract):  # 1 - sigmoid(z) is sigmoid(-z)
        one, a = t.operands_as_used()
        return via(t, beside_one(one, logit(a, depth - 1)), negative)
    if made_by(t, add) and made_by(minus := t.operands[0], negative):
        match = via(minus, logit(minus.operands[0], depth - 1), negative)
        return via(t, beside_one(t.operands_as_used()[1], match))
    return _moved(t, logit, depth)


def softmax_axis(t: Tensor) -> Axes:
    return (t.stable.tensor if t.stable else t).settings["axis"]


def log_of_softmax(t: Any, depth: int = DEPTH) -> Stable | None:
    """t = exp(z), where z is made of entries of a log_softmax."""
    if match := argument(t, softmax_op):
        return then(match, lambda z: log_softmax_op(z, axis=softmax_axis(t)))
    return _moved(t, log_of_softmax, depth) if depth else None


def _moved(t: Any, matcher: Matcher, depth: int) -> Stable | None:
    """Entries of f(z), moved about, are f of the entries of z, moved in the same way."""
    if not made_by(t, *MOVES):
        return None
    operands, skipped = t.operands_as_used(), [t]
    for i in range(len(operands))[MOVES[t.op]]:
        if not (match := matcher(operands[i], depth - 1)):
            return None
        operands[i] = match.tensor
        skipped += match.skipped
    return Stable(_as_cut_as(t, t.op(*operands, **t.settings)), tuple(skipped))


def alike(a: Stable, b: Stable) -> Stable | None:
    """One match for two, if they have one z, even if that was written out twice."""
    match = _merged(a.tensor, b.tensor, DEPTH)
    return match and Stable(match.tensor, (*a.skipped, *b.skipped, *match.skipped))


def _merged(a: Any, b: Any, depth: int) -> Stable | None:
    """`a` if it is `b`. If they were computed alike, a third like them, which passes both by."""
    if type(a) is not Tensor or type(b) is not Tensor or a is b:
        return Stable(a, ()) if a is b or (type(a) is type(b) in NUMBERS and a == b) else None
    if a.op is not b.op or a.requires_grad != b.requires_grad:
        return None
    if a.op is None:
        # One array that entered twice; or `no_grad`, where only the value is left to tell by.
        one_array = a.source() is b.source() is not None
        if a.requires_grad or not (one_array or not (mode.grad or mode.tracer)):
            return None
        return Stable(a, ()) if same_bits(a._value, b._value) else None
    if not (depth and made_by(a, *_ARITHMETIC, *MOVES)) or a.settings != b.settings:
        return None
    pairs = list(zip(a.operands_as_used(), b.operands_as_used()))
    parts: list[Any] = [_merged(x, y, depth - 1) for x, y in pairs]
    if len(a.operands) != len(b.operands) or not all(parts):
        return None
    third = a.op(*[part.tensor for part in parts], **a.settings)
    return Stable(_as_cut_as(a, third), (a, b, *[t for part in parts for t in part.skipped]))
