"""Spellings that overflow or round to log(0), and the stable route that each takes instead.

`log(sigmoid(z))` is log(0) for a very negative z, though its true value is about z. So it is
computed as `log_sigmoid(z)`. The graph still shows what the user wrote: see `graph/routed.py`.
`patterns.py` explains how the tables below are read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..engine.node import NO_SETTINGS, Node
from ..engine.op import Array, Op, Settings
from ..engine.tensor import Tensor, mode
from ..graph.build import constant
from ..graph.order import needs_grad
from ..graph.primitive import facts
from ..graph.routed import Routed, routed
from ..ops.aliases import Axes
from ..ops.basic.activations import (
    log_sigmoid,
    log_softmax_op,
    logaddexp,
    logsumexp_op,
    softmax_op,
    softplus,
)
from ..ops.basic.arithmetic import divide, negative, power, subtract
from ..ops.basic.elementary import absolute, exp, log, log1p, log2, log10, reciprocal, square
from ..ops.basic.indexing import Index, getitem
from ..ops.basic.losses import (
    cross_entropy_of_logits,
    cross_entropy_of_logs,
    cross_entropy_op,
    log_loss_of_logits,
)
from ..ops.basic.reductions import count, mean, sum_
from ..ops.basic.shapes import reshape, transpose
from ..ops.course import add, log_loss, sigmoid
from ..ops.operands import in_float32, is_half
from ..ops.scientific.norms import length
from .patterns import DEPTH, Row, Table, route

EXP = (exp, "z")
ONE_PLUS_EXP = (add, 1, EXP)

LOGIT = Table(sigmoid, [])  # sigmoid(z), and its z
LOGIT.rows.extend([
    Row(((sigmoid, "z"),), lambda z: z),
    Row(((subtract, 1, (LOGIT, "z")),), lambda z: -z),
    Row(((add, 1, (negative, (LOGIT, "z"))),), lambda z: -z),
])  # fmt: skip
LOG_PROBABILITY = Table(
    None, [Row(((softmax_op, "z"),), lambda z, axis: log_softmax_op(z, axis=axis))]
)


def _log_mean_exp(z: Array, axis: Axes, keepdims: bool) -> Array | None:
    n = count(z, axis)
    return logsumexp_op(z, axis=axis, keepdims=keepdims) - math.log(n) if n else None


LOGS = [
    Row(((LOGIT, "z"),), lambda z: log_sigmoid(z)),
    Row((ONE_PLUS_EXP,), lambda z: softplus(z)),
    Row(((LOG_PROBABILITY, "z"),), lambda z: z),
    Row(((add, (exp, "x"), (exp, "y")),), lambda x, y: logaddexp(x, y)),
    Row(((sum_, EXP),), lambda z, **over: logsumexp_op(z, **over)),
    Row(((mean, EXP),), _log_mean_exp),
]


def _to_base(base: int, row: Row) -> Row:
    def build(**variables: object) -> Array | None:
        natural = row.build(**variables)
        return None if natural is None else natural / math.log(base)

    return Row(row.operands, build)


def _softmax(z: Array, total: Array, axis: Axes, index: Index = (), **_: object) -> Array | None:
    """The total has to line up with z, as by `keepdims` or `[:, None]`."""
    kept = tuple(1 if a in axis else n for a, n in enumerate(z.shape))
    takes_all = all(item in (None, Ellipsis, slice(None)) for item in index)
    lines_up = (1,) * (z.ndim - total.ndim) + total.shape == kept
    return softmax_op(z, axis=axis) if takes_all and lines_up else None


INVERSES = [  # 1 / x
    Row(((add, 1, (exp, (negative, "z"))),), lambda z: sigmoid(z)),
    Row((ONE_PLUS_EXP,), lambda z: sigmoid(-z)),
]
QUOTIENTS = [
    Row((EXP, ONE_PLUS_EXP), lambda z: sigmoid(z)),
    Row((EXP, ("total", (sum_, EXP))), _softmax),
    Row((EXP, ("total", (reshape, (sum_, EXP)))), _softmax),
    Row((EXP, ("total", (getitem, (sum_, EXP)))), _softmax),
    *[Row((1, *row.operands), row.build) for row in INVERSES],
    *[Row(("c", *row.operands), lambda c, z, f=row.build: c * f(z)) for row in INVERSES],
]


def _squared_length(z: Array, count: float, **over: object) -> Array:
    if is_half(z):
        return in_float32(_squared_length)(z, count, **over)
    total = sum_(square(z), **over)
    return total if count == 1 else total / count


SQUARES = [  # these have second derivatives at 0, which the norm and abs on their own do not
    Row(((length, "z"),), _squared_length),
    Row(((absolute, "z"),), lambda z: square(z)),
]
POWERS = [
    *[Row((*row.operands, 2), row.build) for row in SQUARES],
    *[Row((*row.operands, -1), row.build) for row in INVERSES],
    Row((math.e, "z"), lambda z: exp(z) if z.dtype.kind == "f" else None),  # for the other rows
]


def _log_loss(z: Array, a: Tensor, y: Tensor) -> Array:
    return log_loss_of_logits(z, sigmoid(z) if y._node is a._node else y, a)  # y is a: an entropy


def _cross_entropy(
    z: Array, a: Tensor, y: Tensor, axis: Axes, examples: int, axes: Axes | None = None
) -> Array:
    if axes is not None:  # the softmax was transposed
        z, axis = transpose(z, axes=axes), tuple(sorted(map(axes.index, axis)))
    y = softmax_op(z, axis=axis) if y._node is a._node else y
    return cross_entropy_of_logits(z, y, a, axis=axis, examples=examples)


_ROWS: dict[Op, list[Row]] = {
    log: LOGS,
    log2: [_to_base(2, row) for row in LOGS],
    log10: [_to_base(10, row) for row in LOGS],
    log1p: [
        Row(((negative, (LOGIT, "z")),), lambda z: -softplus(z)),
        Row((EXP,), lambda z: softplus(z)),
    ],
    divide: QUOTIENTS,
    reciprocal: INVERSES,
    power: POWERS,
    square: SQUARES,
    log_loss: [Row((("a", (LOGIT, "z")), "y"), _log_loss)],
    cross_entropy_op: [
        Row((("a", (softmax_op, "z")), "y"), _cross_entropy),
        Row((("a", (transpose, (softmax_op, "z"))), "y"), _cross_entropy),
        Row(
            ((LOG_PROBABILITY, "z"), "y"), lambda z, y, **over: cross_entropy_of_logs(z, y, **over)
        ),
    ],
}
ROUTES = {op: Table(None, rows) for op, rows in _ROWS.items()}


def reroute(op: Op, args: tuple[Node, ...], settings: Settings) -> Routed | None:
    """The node for `op(*args)`, if that spelling has a stable route."""
    if not (found := route(ROUTES[op], args, settings)):
        return None
    safe, bypassed = found
    flows = mode.grad and any(map(needs_grad, args))
    node = Routed(routed, (safe,), safe.shape, safe.dtype, NO_SETTINGS, safe.value, flows)
    node.written = Node(op, args, safe.shape, safe.dtype, settings, safe.value)
    node.bypassed = tuple(bypassed)
    return node


# Under `no_grad` a result forgets its history, so that a long loop needs no memory. A loss has to
# see as much there as in training, so the few steps since an exp, sigmoid or softmax are kept.


def forget(node: Node) -> Node:
    """`node`, with no more of its history than a route may need."""
    if not is_near_saturation(node):
        return constant(node.value)
    if isinstance(node, Routed):
        return node.args[0]
    kept = lambda x: x.weak or (x.dtype.kind == "f" and not facts(node).saturates)
    args = tuple([x if kept(x) else constant(x.value) for x in node.args])
    return Node(node.op, args, node.shape, node.dtype, node.settings, node.value)


def is_near_saturation(node: Node, steps: int = DEPTH) -> bool:
    """Whether only a few linear steps lie between this node and ops that saturate."""
    fact = facts(node.args[0] if isinstance(node, Routed) else node)
    if fact.saturates:
        return True
    computed: Sequence[Node] = [x for x in node.args if x.args and x.dtype.kind == "f"]
    if isinstance(node, Routed) or not (steps and computed and (fact.linear or fact.moves)):
        return False
    return all(is_near_saturation(x, steps - 1) for x in computed)
