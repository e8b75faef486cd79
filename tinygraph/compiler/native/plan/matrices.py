"""Lowers products, convolutions and linear algebra."""

# mypy: disable-error-code="call-overload"

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....engine.node import Node
from ....engine.op import Array
from ....graph.build import call, constant, is_constant
from ....graph.primitive import OPS, Primitive, op_name
from ..kernels.builder import DOUBLE
from .formulas import Term, as_dtype, check, reshape
from .indexing import join

# Rows; for more, LAPACK's work in blocks is quicker.
LARGEST = {"solve": 128, "slogdet": 128, "substitute": 2000, "cholesky": 1000}
LONG_FILTER = 256  # entries; SciPy may choose an FFT for more


def product(node: Node) -> Node:
    a, b = (as_dtype(arg, node.dtype) for arg in node.args)
    a = reshape(a, 1, a.size) if len(a.shape) == 1 else a
    b = reshape(b, b.size, 1) if len(b.shape) == 1 else b
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if inner == 1:  # such a product is elementwise, and can fuse
        return reshape(call("multiply", a, b), *node.shape)
    if rows == 1 and len(a.shape) == 3 and b.size == inner * columns:
        a, b = reshape(a, a.shape[0], inner), reshape(b, inner, columns)
    elif columns == 1 and len(b.shape) == 3 and a.size == rows * inner:
        a, b = reshape(b, b.shape[0], inner), _transposed(reshape(a, rows, inner))
    return reshape(call("matmul", a, b), *node.shape)


def _transposed(x: Node) -> Node:
    rank = len(x.shape)
    return call("transpose", x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _windows(x: Array, *, sizes: tuple[int, ...]) -> Array:
    return sliding_window_view(x, sizes)


windows = Primitive(
    _windows,
    "windows",
    view=True,
    shape=lambda x, sizes: (*[n - k + 1 for n, k in zip(x.shape, sizes)], *sizes),
)


def _in_order(x: Node) -> Node:
    """A copy, since lanes are slow to load from a reversed view."""
    return call(join, x, shape=x.shape, indices=((...,),))


def convolution(node: Node, checks: list[Node]) -> Node:
    """A sum over sliding windows, with the longer of the filter and the result along the lanes."""
    x, weights = sorted((as_dtype(arg, node.dtype) for arg in node.args), key=lambda x: -x.size)
    rank, may_use_fft = len(x.shape), node.settings.get("method", "direct") != "direct"
    if not rank or (may_use_fft and min(weights.size, node.size) > LONG_FILTER):
        return node
    padded = tuple(n + k - 1 for n, k in zip(node.shape, weights.shape))
    if node.settings["mode"] == "full":
        check(np.isfinite(Term(weights)), checks)  # an infinity would meet the zeros around x
        middle = tuple(slice(k - 1, k - 1 + n) for n, k in zip(x.shape, weights.shape))
        zeros = call("broadcast_to", node.dtype.type(0), shape=padded)
        x = call(join, zeros, x, shape=padded, indices=((...,), middle))
    if x.shape != padded:
        return node
    x = _in_order(x) if op_name(x) == "getitem" else x
    weights = call("getitem", weights, index=(slice(None, None, -1),) * rank)
    if weights.size > node.size:
        terms, axes = call(windows, x, sizes=weights.shape), range(rank, 2 * rank)
        weights = _in_order(weights)
    else:
        terms, axes = call(windows, x, sizes=node.shape), range(rank)
        weights = reshape(weights, *weights.shape, *[1] * rank)
    return call("sum", call("multiply", terms, weights), axis=tuple(axes), keepdims=False)


def _substitute(a: Array, b: Array, *, lower: bool) -> Array:
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


substitute = Primitive(_substitute, "substitute")  # solves a system whose matrix is a triangle


def _is_lower(x: Node) -> bool | None:
    """True for a lower triangle and False for an upper one, if the program shows it to be one."""
    if op_name(x) == "astype":
        return _is_lower(x.args[0])
    if op_name(x) == "transpose" and x.settings["axes"] == _transposed(x).settings["axes"]:
        return {True: False, False: True, None: None}[_is_lower(x.args[0])]
    if op_name(x) == "where":
        mask, _, rest = x.args
        if is_constant(mask) and is_constant(rest) and not np.any(rest.value):
            kept = np.broadcast_to(mask.value, x.shape)
            above, below = np.triu(kept, 1).any(), np.tril(kept, -1).any()
            return None if above and below else not above
    return None


def linear_algebra(node: Node, checks: list[Node]) -> Node:
    """In float64, as NumPy works. A result that is not finite is left to NumPy, which may raise."""
    op, settings, lower = node.op, {}, _is_lower(node.args[0])
    a, *others = (as_dtype(arg, DOUBLE) for arg in node.args)
    if op_name(node) == "inv":
        op, others = OPS["solve"], [constant(np.eye(a.shape[-1]))]
    if op_name(node) == "solve_triangular":
        lower = node.settings["lower"]
        if node.settings["unit_diagonal"]:
            a = call("where", np.eye(a.shape[-1], dtype=bool), 1, a)
    if others and lower is not None:
        op, settings = substitute, {"lower": lower}
    result = Node(op, (a, *others), node.shape, DOUBLE, settings)
    if not fits(result):
        return node
    if op_name(node) == "cholesky":
        result = call("where", np.tri(a.shape[-1], dtype=bool), result, 0)
    check(np.isfinite(Term(result)), checks)
    return as_dtype(result, node.dtype)


def fits(node: Node) -> bool:
    return node.args[0].shape[-1] <= LARGEST[op_name(node) or ""]
