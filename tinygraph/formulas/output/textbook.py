"""The last touches to a formula before it is shown: the forms that a textbook would use.

They keep its value up to rounding. `compare` and `d.source()` work on the formula before them.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

import numpy as np

from ...engine.node import Node
from ...engine.op import Op, Settings
from ...graph.build import is_constant
from ...graph.primitive import OPS, Primitive, facts, op_name
from ...graph.rewrite import fold, rewrite
from ...ops.basic.indexing import Index
from ..algebra.linear import SOLVES, keeps_order
from ..algebra.one_hot import is_diagonal
from ..averaging import variance_of
from ..expressions import FLOAT, Builder
from .constants import Constants
from .indices import IndexNames, indices_of, integers, with_indices, without_ellipsis
from .terms import parts_of, terms, total
from .text import is_outer

MOST_OPS = 64  # of a sum, that are searched for a shorter form


# NumPy functions that the engine builds from ops of its own. These stand for them only in print.
VAR = Primitive(np.var, "var", like=np.var, reduces=True)
STD = Primitive(np.std, "std", like=np.std, reduces=True)
NORM = Primitive(np.linalg.norm, "norm", like=np.linalg.norm, reduces=True)
DIAG = Primitive(np.diag, "diag", like=np.diag)
TRACE = Primitive(np.trace, "trace", like=np.trace, latex=r"\mathrm{tr}")
ONLY_IN_PRINT = {VAR, STD, NORM, DIAG, TRACE}
CONTRACTION = Primitive(OPS["einsum"].forward, "contraction")


class Textbook:
    def __init__(self, builder: Builder, index_names: IndexNames) -> None:
        self.builder, self.index_names = builder, index_names
        self._constants = Constants(builder, index_names.steps.nodes)
        self._outers: dict[tuple[Node, Node], Node] = {}
        self._done: dict[Node, Node] = {}
        self._exact: dict[Node, Node] = {}

    def __call__(self, root: Node) -> Node:
        # A comparison, or a test for a size of 0, needs its operands to the last bit.
        args_of = lambda x: () if x.dtype == bool or op_name(x) == "over_size" else x.args
        return fold([root], self._rewritten, self._done, args_of)[root]

    def _rewritten(self, old: Node, args: list[Node]) -> Node:
        if not (args and old.op):
            if old.args and not any(map(is_constant, old.args)):
                return rewrite([old], self._to_the_last_bit, self._exact)[0]
            return self._constants(old) if is_constant(old) else old
        settings, name = old.settings, op_name(old)
        if name in ("scatter", "setitem") and old.shape:  # 0.0 for np.float64(0.0)
            is_number = lambda x: is_constant(x) and not x.shape and x.dtype == FLOAT
            args = [self.builder.number(float(x.value)) if is_number(x) else x for x in args]
        if indices := indices_of(old):
            whole = old.shape if name == "scatter" else old.args[0].shape
            written = [_without_padding(self.index_names.written(x), whole) for x in indices]
            settings = with_indices(old, written)
        node = self.builder.make(old.op, args, old.shape, old.dtype, settings)
        if moved := self._moved(node):
            return moved
        if name in SOLVES:
            return self._solution(node)
        if name in ("softmax", "log_softmax") and (z := _unshifted(args[0], settings["axis"])):
            return self._make(name, old, z, **settings)
        if name == "reshape" and is_diagonal(args[0], old.shape):
            return self._make(DIAG, old, args[0].args[0])
        if name == "getitem" and (square := _diagonal_of(node)):
            return self._make(DIAG, old, square)
        if name == "sum" and not old.shape and args[0].op is DIAG and len(args[0].shape) == 1:
            return self._make(TRACE, old, *args[0].args)
        if (flips := _flips(node)) and args[0].shape == old.shape:  # a flip is its own transpose
            is_undone = op_name(args[0]) == "getitem" and _flips(args[0]) == flips
            return args[0].args[0] if is_undone else self._make("getitem", old, *args, index=flips)
        if name in ("multiply", "divide") and (found := self._outer(node) or self._softmax(node)):
            return found
        if name == "negative" and (positive := self._unsigned(args[0])):
            return positive
        if name in ("multiply", "negative"):
            return self._scale_first(node) or node
        if name in ("add", "subtract"):
            return self._joined(node) or self._symmetric(node) or self._branches(node) or node
        return self._statistic(old, args) or node

    def _to_the_last_bit(self, node: Node) -> Node:
        """`np.einsum` adds in another order than the engine, so it would miss a named maximum."""
        op = CONTRACTION if op_name(node) == "einsum" else node.op
        return self._make(op, node, *node.args, **node.settings) if op and node.args else node

    def _make(self, op: Op | str, like: Node, *args: Node, **settings: object) -> Node:
        op = OPS[op] if isinstance(op, str) else op
        return self.builder.make(op, args, like.shape, like.dtype, settings)

    def _statistic(self, old: Node, args: list[Node]) -> Node | None:
        """The engine builds `np.var`, `np.std` and `np.linalg.norm` from ops of its own."""
        name, first = op_name(old), old.args[0]
        if name == "center":
            axis = old.settings["axis"]
            shape = tuple([1 if a in axis else n for a, n in enumerate(old.shape)])
            mean = self.builder.make(OPS["mean"], args, shape, old.dtype, _over(axis, True))
            return self._make("subtract", old, args[0], mean)
        if (x := variance_of(old)) and old.args[1] in self.builder.python_numbers:
            op, over, count = VAR, first.settings, self.builder.python_numbers[old.args[1]]
        elif name == "length" and op_name(first) == "center":
            op, over, count, x = STD, old.settings, old.settings["count"], first.args[0]
        elif name == "length" and old.settings["count"] == 1:
            axis, keepdims = old.settings["axis"], old.settings["keepdims"]
            fits = len(axis) in (1, 2) or (bool(axis) and not old.shape)
            return self._make(NORM, old, args[0], **_over(axis, keepdims)) if fits else None
        else:
            return None
        if name == "length" and first.settings["axis"] != over["axis"]:
            return None
        ddof = math.prod([x.shape[a] for a in over["axis"]]) - count
        settings = {**_over(over["axis"], over["keepdims"]), **({"ddof": ddof} if ddof else {})}
        return self._make(op, old, self._done[x], **settings)

    def _softmax(self, node: Node) -> Node | None:
        """Written out with its shift, it would show `z - np.max(z)` twice."""
        e, below = node.args
        if (op_name(node), op_name(e), op_name(below)) != ("divide", "exp", "sum"):
            return None
        lines_up = below.args[0] is e and (below.settings["keepdims"] or not below.shape)
        z = _unshifted(e.args[0], axis := below.settings["axis"])
        return self._make("softmax", node, z, axis=axis) if z and lines_up else None

    def _branches(self, node: Node) -> Node | None:
        """`np.where(c, g, 0) * a + np.where(c, 0, g) * b` is `np.where(c, g * a, g * b)`."""
        first, second = map(self._branch, node.args)
        if not (first and second) or first[0] is not second[0] or first[1] == second[1]:
            return None
        sides = [first[2], second[2]]
        if op_name(node) == "subtract":
            sides[1] = self.builder.arithmetic("negative", sides[1])
        if sides[0] is sides[1]:
            return self.builder.broadcast(sides[0], node.shape)
        return self._make("where", node, first[0], *sides[:: 1 if first[1] else -1])

    def _branch(self, node: Node, depth: int = 6) -> tuple[Node, bool, Node] | None:
        """For a product that is 0 on one side of a condition: that, the other side, its value."""
        name = op_name(node)
        if name == "where" and node.dtype.kind == "f":
            condition, *sides = node.args
            zeros = [is_constant(x) and not x.shape and x.value == 0 for x in sides]
            return (condition, bool(zeros[1]), sides[bool(zeros[0])]) if sum(zeros) == 1 else None
        factors = {"multiply": 2, "divide": 1, "negative": 1}.get(name or "", 0) if depth else 0
        for i, x in enumerate(node.args[:factors]):
            if found := self._branch(x, depth - 1):
                args = [*node.args[:i], value := found[2], *node.args[i + 1 :]]
                is_one = name == "multiply" and is_constant(value) and value.value == 1
                value = args[1 - i] if is_one else self.builder.arithmetic(name or "", *args)
                return *found[:2], value
        return None

    def _unsigned(self, node: Node) -> Node | None:
        """`a * x`, if the node is `-a * x`."""
        if node.weak and node.value < 0:
            return self.builder.number(-node.value)
        if op_name(node) == "negative":
            return node.args[0]
        if op_name(node) in ("multiply", "divide") and op_name(node.args[0]) in (None, "negative"):
            first = self._unsigned(node.args[0])
            return first and self._make(op_name(node) or "", node, first, node.args[1])
        return None

    # Vectors and matrices

    def _moved(self, node: Node) -> Node | None:
        """Without the steps that leave an array as it was: `x[:, :]`, `x.T.T`, `x.sum(axis=())`."""
        name, x = op_name(node), node.args[0]
        if name == "transpose" and node.settings["axes"] == (1, 0):
            if op_name(x) == "matmul" and _is_transposed(x.args[0]) and len(x.args[1].shape) == 2:
                A, B = x.args[0].args[0], x.args[1]  # (A.T @ B).T is B.T @ A
                B = self.builder.make(OPS[name], [B], B.shape[::-1], B.dtype, node.settings)
                return self._make("matmul", node, self._moved(B) or B, A)
            if op_name(x) == "reshape" and x.args[0].shape == (x.size,) and 1 in x.shape:
                return self._make("reshape", node, x.args[0], shape=node.shape)
            return x.args[0] if _is_transposed(x) else None
        if name == "transpose":
            return x if node.settings["axes"] == tuple(range(len(node.shape))) else None
        if name == "sum":
            return x if not x.shape and x.dtype == node.dtype else None
        if name not in ("getitem", "reshape") or node.args[1:] or not keeps_order(node):
            return None
        x = x.args[0] if op_name(x) == "reshape" and x.shape != node.shape else x
        return x if x.shape == node.shape else None

    def _solution(self, node: Node) -> Node:
        """A vector on the right side is no column, and settings that are off are left out."""
        A, b = node.args
        settings = {key: x for key, x in node.settings.items() if x}
        is_column = b.args and len(b.args[0].shape) == 1 and b.shape[1:] == (1,) and keeps_order(b)
        if not is_column or len(A.shape) != 2:
            return self._make(op_name(node) or "", node, A, b, **settings)
        x = self.builder.make(facts(node), [A, b.args[0]], (b.size,), node.dtype, settings)
        return self._make("reshape", node, x, shape=node.shape)

    def _outer(self, node: Node) -> Node | None:
        """A column that was a vector, times a vector. A further vector joins the second one."""
        if len(node.shape) != 2 or len(node.args[-1].shape) != 1:
            return None
        [term] = terms(node.args[0], lambda x: len(parts_of(x)) == 1)
        left, v = term.node, node.args[1]
        if is_outer(left) and v.size == left.shape[1]:
            v = self.builder.arithmetic(op_name(node) or "", left.args[1].args[0], v)
            left = left.args[0]
        elif op_name(node) != "multiply" or op_name(left) != "reshape":
            return None
        if left.shape != (*(u := left.args[0]).shape, 1) or u.dtype.kind != "f":
            return None
        if (u, v) not in self._outers:  # with reshapes of its own, which get no line
            column, row = [
                Node(OPS["reshape"], (x,), shape, x.dtype, {"shape": shape})
                for x, shape in ((u, (u.size, 1)), (v, (1, v.size)))
            ]
            self._outers[u, v] = self._make("matmul", node, column, row)
        return total(self.builder, [term._replace(node=self._outers[u, v])])

    def _scale_first(self, node: Node) -> Node | None:
        """`2 * (A @ x)` reads better without its brackets."""
        *scale, first = node.args
        products = []
        while op_name(first) == "matmul" and not is_outer(first):
            products.append(first)
            first = first.args[0]
        if not products or any(x.shape for x in scale) or first.dtype.kind != "f":
            return None
        result = self.builder.arithmetic(op_name(node) or "", *scale, first)
        for product in reversed(products):
            result = self._make("matmul", product, result, product.args[1])
        return result

    def _symmetric(self, node: Node) -> Node | None:
        """`A @ x + A.T @ x` is `(A + A.T) @ x`."""
        if any(op_name(x) != "matmul" or x.dtype.kind != "f" for x in node.args):
            return None
        for first in _readings(node.args[0]):
            for second in _readings(node.args[1]):
                (A, is_transposed, x, on_the_left), (B, other, *same) = first, second
                if A is B and is_transposed != other and same == [x, on_the_left]:
                    name = op_name(node) or ""
                    both = [A, self._make("transpose", A, A, axes=(1, 0))]
                    M = self._make(name, A, *both[:: -1 if is_transposed and name != "add" else 1])
                    return self._make("matmul", node, *((M, x) if on_the_left else (x, M)))
        return None

    def _joined(self, node: Node) -> Node | None:
        """Slices that fill an array side by side, as the gates of an LSTM do, are joined."""
        pieces, opened = defaultdict(list), itertools.count()
        for term in terms(node, lambda x: x.shape == node.shape and next(opened) < MOST_OPS):
            x = term.node
            if op_name(x) != "scatter" or len(x.args) != 1 or x.shape != node.shape:
                return None
            if not (place := _on_one_axis(x.settings["indices"][0], x.shape)):
                return None
            pieces[place].append(term._replace(node=x.args[0]))
        places = sorted(pieces)
        axis, is_stack = places[0][:2]
        starts = (0, *[place[3] for place in places])
        if places != [(axis, is_stack, *ends) for ends in itertools.pairwise(starts)]:
            return None
        if starts[-1] != node.shape[axis] or len(places) < 2:
            return None
        parts = [total(self.builder, pieces[place]) for place in places]
        settings = {"axis": axis} if is_stack else {"axis": axis, "starts": starts}
        return self._make("stack" if is_stack else "concatenate", node, *parts, **settings)


def _over(axis: tuple[int, ...], keepdims: bool) -> Settings:
    return {"axis": axis, "keepdims": keepdims}


def _is_transposed(node: Node) -> bool:
    return op_name(node) == "transpose" and node.settings["axes"] == (1, 0)


def _unshifted(node: Node, axis: tuple[int, ...]) -> Node | None:
    """The z of `z - np.max(z, axis, keepdims=True)`."""
    if op_name(node) != "subtract" or op_name(top := node.args[1]) != "max":
        return None
    lines_up = top.settings == _over(axis, True) or not top.shape
    return node.args[0] if lines_up and top.args[0] is node.args[0] else None


def _diagonal_of(node: Node) -> Node | None:
    """The matrix, if `node` takes every (n + 1)-th of its n × n entries, as `np.diag` does."""
    flat, n = node.args[0], node.size
    if node.args[1:] or op_name(flat) != "reshape" or flat.args[0].shape != (n, n) or n < 2:
        return None
    index = node.settings["index"]
    if any(getattr(i, "varies", False) for i in integers(index)):
        return None
    picked = np.arange(n * n).reshape(flat.shape)[index]
    return flat.args[0] if np.array_equal(picked, np.arange(n) * (n + 1)) else None


def _flips(node: Node) -> Index:
    """The index, if the node reads or adds at one that only reverses axes."""
    index = indices_of(node)[0] if len(node.args) == 1 and indices_of(node) else ()
    return index if all(x in (slice(None), slice(None, None, -1)) for x in index) else ()


def _readings(product: Node) -> list[tuple[Node, bool, Node, bool]]:
    """As (a square matrix, is it transposed, the other operand, is the matrix on the left)."""
    found = []
    left, right = product.args
    for matrix, other, on_the_left in (left, right, True), (right, left, False):
        if len(matrix.shape) == 2 and len(set(matrix.shape)) == 1 and matrix.dtype.kind == "f":
            is_transposed = op_name(matrix) == "transpose"
            matrix = matrix.args[0] if is_transposed else matrix
            if len(other.shape) == 1 and not on_the_left:  # x @ A is A.T @ x
                is_transposed, on_the_left = not is_transposed, True
            found.append((matrix, is_transposed, other, on_the_left))
    return found


def _without_padding(index: Index, shape: tuple[int, ...]) -> Index:
    """`[:, 1:-1]` for the `[0:2, 1:4]` that `np.pad` has worked out."""
    is_plain = lambda x: type(x) is slice and type(x.start) is type(x.stop) is int and not x.step
    if len(index) != len(shape) or not all(map(is_plain, index)):
        return index
    if not all(0 <= x.start < x.stop <= n for x, n in zip(index, shape)):
        return index
    is_even = all(x.start == n - x.stop for x, n in zip(index, shape))
    return tuple([slice(x.start or None, -x.start or None) for x in index]) if is_even else index


def _on_one_axis(index: Index, shape: tuple[int, ...]) -> tuple[int, bool, int, int] | None:
    """The axis, whether the index takes it away, and the range that it covers there."""
    if any(getattr(n, "varies", False) for n in integers(index)) or None in index:
        return None
    index = without_ellipsis(index, len(shape))
    used = [(axis, item) for axis, item in enumerate(index) if item != slice(None)]
    if len(used) != 1:
        return None
    axis, item = used[0]
    if isinstance(item, int):
        return axis, True, item % shape[axis], item % shape[axis] + 1
    start, stop, step = item.indices(shape[axis])
    return (axis, False, start, stop) if step == 1 and start < stop else None
