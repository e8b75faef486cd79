"""Index notation: `p[range(N), y]` has the entries p_{i, y_i}, and its rule has [y_i = j].

An array's entry is a formula of scalars. It is made of the usual ops, and of those in `NOTATION`.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from ....engine.node import Node, Shape
from ....graph.build import constant, is_constant, joint_shape
from ....graph.order import topological_order
from ....graph.primitive import OPS, Primitive, facts, op_name
from ....graph.rewrite import fold
from ....ops.basic.indexing import Index, join_index
from ...expressions import FLOAT
from ..indices import Written, integer_formula, without_ellipsis
from .conforming import has_mask, is_whole, moves_unit_axes, transposed, with_columns
from .names import escaped

if TYPE_CHECKING:
    from ...steps import Steps

At: TypeAlias = Sequence[Node]  # an index for each axis

# A node with the setting `letters` brings those index letters into use.
NOTATION = {
    name: Primitive(lambda: None, name, latex=latex)
    for name, latex in [
        ("entry", None),  # of an array, at the indices that follow it
        ("over", None),  # a sum or the like, with this `sign`
        ("array_of", None),  # the array whose entries follow this formula
        ("times", None),  # factors that keep their order
        ("modulo", r"(#1 \bmod #2)"),
        ("dots", r"\ldots"),
    ]
}
ZERO, ONE = constant(0), constant(1)


def scalar(name: str, *args: Node, **settings: object) -> Node:
    return Node(NOTATION.get(name) or OPS[name], args, (), FLOAT, settings)


class Letter(Node):
    """An index that runs from 0 to `length - 1`. The printer chooses its letter."""

    __slots__ = ("axes", "length")

    def __init__(self, length: int) -> None:
        super().__init__(None, (), (), ZERO.dtype)
        self.length, self.axes = length, set[int]()  # the lengths of the axes on which it stands


def new_indices(shape: Sequence[int]) -> tuple[At, list[Letter]]:
    """An index for each axis, and the letters among them. An axis of length 1 needs no letter."""
    at = [ZERO if n == 1 else Letter(n) for n in shape]
    return at, [x for x in at if isinstance(x, Letter)]


class Indexer:
    """Rewrites the `roots` and their parts. After `most_ops`, it leaves the rest out."""

    def __init__(self, roots: Sequence[Node], steps: Steps, most_ops: float) -> None:
        self.steps, self.most_ops = steps, most_ops
        self.is_whole, self._count = fold(roots, is_whole), itertools.count()

    def whole(self, node: Node) -> Node:
        at, letters = new_indices(node.shape)
        if not letters:
            return self.entry(node, at)
        if self.is_whole[node]:
            return self._matrix(node)
        array = scalar("array_of", self.entry(node, at), letters=letters)
        is_row = len(node.shape) == 2 and node.shape[0] == 1  # one index makes a column
        array.shape = node.shape[1:] if is_row else node.shape
        return transposed(array) if is_row else array

    def _matrix(self, node: Node) -> Node:
        if node.args and next(self._count) >= self.most_ops:
            return scalar("dots")
        return with_columns(node, [*map(self.whole, node.args)]) if node.args else node

    def entry(self, node: Node, at: At) -> Node:
        """As NumPy broadcasts, `at` may have more axes than the node, or longer ones."""
        at = [ZERO if n == 1 else i for i, n in zip(at[len(at) - len(node.shape) :], node.shape)]
        if node.args and next(self._count) >= self.most_ops:
            return scalar("dots")
        if node.args and not has_mask(node) and (found := self._by_entries(node, at)):
            return found
        for index, n in zip(at, node.shape):
            if isinstance(index, Letter):
                index.axes.add(n)
        indices = [index for index, n in zip(at, node.shape) if n != 1]
        return scalar("entry", self._matrix(node), *indices) if indices else self._matrix(node)

    def _by_entries(self, node: Node, at: At) -> Node | None:
        """None for an op that is only written whole."""
        args, x, settings = node.args, node.args[0], node.settings
        match op_name(node):
            case _ if facts(node).elementwise:
                entries = tuple(self.entry(y, at) for y in args)
                return Node(node.op, entries, (), node.dtype, settings)
            case name if facts(node).reduces and name != "norm":
                return self._reduced(node, at)
            case "matmul" if not all(len(y.shape) <= 2 and self.is_whole[y] for y in args):
                return self._row_by_column(x, args[1], at)
            case "einsum":
                return self._contracted(args, settings["subscripts"], at)
            case "transpose":
                return self.entry(x, [at[i] for i in np.argsort(settings["axes"])])
            case "broadcast_to":
                return self.entry(x, at)
            case "reshape" if moves_unit_axes(node):
                long = (index for index, n in zip(at, node.shape) if n != 1)
                return self.entry(x, [ZERO if n == 1 else next(long) for n in x.shape])
            case "arange" if len(args) == 1:
                return at[0]
            case "eye" if len(args) == 1:
                return scalar("equal", *at)
            case "one_hot":
                axis = settings["axis"]
                return scalar("equal", self.entry(x, [*at[:axis], *at[axis + 1 :]]), at[axis])
            case "getitem":
                picks, _ = _picks(x.shape, join_index(settings["index"], args[1:]))
                return self.entry(x, [self._position(pick, at) for pick in picks])
            case "setitem":
                key = join_index(settings["index"], args[2:])
                letters, conditions, value = self._written(node.shape, key, args[1], at)
                if not conditions:
                    return value
                condition = functools.reduce(functools.partial(scalar, "logical_and"), conditions)
                return scalar("where", condition, value, self.entry(x, at), letters=letters)
            case "scatter":
                arrays, terms = iter(args[len(settings["indices"]) :]), []
                for values, index in zip(args, settings["indices"]):
                    key = join_index(index, arrays)
                    letters, conditions, value = self._written(node.shape, key, values, at)
                    factors = conditions if value.value == 1 else [*conditions, value]
                    terms.append(_over(r"\sum", letters, scalar("times", *factors)))
                return functools.reduce(functools.partial(scalar, "add"), terms)
        return None

    def _reduced(self, node: Node, at: At) -> Node:
        x, axes = node.args[0], node.settings["axis"]
        summed, letters = new_indices([x.shape[axis] for axis in axes])
        new = iter(summed)
        kept = (i for axis, i in enumerate(at) if axis not in axes or not node.settings["keepdims"])
        body = self.entry(x, [next(new if axis in axes else kept) for axis in range(len(x.shape))])
        if op_name(node) == "mean" and letters:
            share = scalar("divide", ONE, self._count_of(x, axes))
            return scalar("times", share, _over(r"\sum", letters, body))
        return _over(facts(node).latex or escaped(facts(node).name), letters, body)

    def _count_of(self, x: Node, axes: tuple[int, ...]) -> Node:
        """How many entries a mean takes, by its name if the backward pass has one for it."""
        count, m = math.prod(x.shape[axis] for axis in axes), self.steps.m
        arrays = [y.name for y in topological_order([x]) if y.shape == x.shape]
        texts = {f"{name}.{size}" for name in arrays for size in ("size", f"shape[{axes[0]}]")}
        sizes = [size for size, text in self.steps.sizes.items() if text in texts]
        named = (size for size in (*sizes, m) if getattr(size, "number", None) == count)
        return next(named, None) or constant(count)

    def _row_by_column(self, a: Node, b: Node, at: At) -> Node:
        rows, columns = len(a.shape) > 1, len(b.shape) > 1
        stack, own = at[: len(at) - rows - columns], at[len(at) - rows - columns :]
        k, letters = new_indices(a.shape[-1:])
        factors = self.entry(a, [*stack, *own[:rows], *k]), self.entry(b, [*stack, *k, *own[rows:]])
        return _over(r"\sum", letters, scalar("times", *factors))

    def _contracted(self, args: Sequence[Node], subscripts: str, at: At) -> Node:
        given, output = subscripts.split("->")
        lengths = dict(zip(given.replace(",", ""), [n for x in args for n in x.shape]))
        summed = [label for label in lengths if label not in output]
        k, letters = new_indices([lengths[label] for label in summed])
        index = dict(zip([*output, *summed], [*at, *k]))
        factors = [self.entry(x, [index[i] for i in own]) for x, own in zip(args, given.split(","))]
        return _over(r"\sum", letters, scalar("times", *factors))

    def _position(self, pick: Pick, at: At) -> Node:
        """Where along its axis the entry `at` of the selection lies."""
        item, length, place = pick
        if isinstance(item, int):
            return integer(item if _is_named(item) else item % length)
        if isinstance(item, slice):
            steps = range(length)[item]
            start = integer(item.start if _is_named(item.start) else steps.start)
            return _linear((1, start), (steps.step, at[place][0]))
        position = self.entry(item, at[place])
        values = self.steps.names.values.get(item.name or "", 0)
        turns = values.values() if isinstance(values, dict) else [values]
        is_negative = any(np.any(x < 0) for x in turns)
        return scalar("modulo", position, constant(length)) if is_negative else position

    def _written(
        self, shape: Shape, key: Index, values: Node, at: At
    ) -> tuple[list[Letter], list[Node], Node]:
        """Which of `values` land on the entry `at`: the free letters, the conditions, the value."""
        picks, lengths = _picks(shape, key)
        known: dict[int, Node] = {}  # the indices into `values` that follow from `at`
        conditions, others = [], []
        for pick, index in zip(picks, at):
            axis = pick.place.stop - 1
            if axis not in known and (found := _within(pick, index)):
                known[axis] = found[0]
                conditions += [found[1]] if lengths[axis] < pick.length else []
            elif pick.length > 1:
                others.append((pick, index))
        new, letters = new_indices([1 if axis in known else n for axis, n in enumerate(lengths)])
        source = [known.get(axis, index) for axis, index in enumerate(new)]
        for pick, index in others:
            sides = self._position(pick, source), index
            conditions.append(scalar("equal", *sides[:: -1 if is_constant(sides[0]) else 1]))
        return letters, conditions, self.entry(values, source)


def _over(sign: str, letters: list[Letter], body: Node) -> Node:
    return scalar("over", body, sign=sign, letters=letters) if letters else body


class Pick(NamedTuple):
    """What an index selects along one axis of an array."""

    item: int | slice | Node
    length: int  # of the axis
    place: slice  # the axes of the selection that it gives


def _picks(shape: Shape, key: Index) -> tuple[list[Pick], list[int]]:
    """For each axis of an array of this shape; and the shape of the selection."""
    # The index arrays give one block of axes. It takes their place if they stand together.
    block = joint_shape([x.shape for x in key if isinstance(x, Node)])
    at = [i for i, x in enumerate(key) if isinstance(x, Node | int)]
    is_apart = bool(at) and at[-1] - at[0] >= len(at)
    picks, lengths = list[Pick](), [*block] if is_apart else []
    of_block = slice(0, len(block)) if is_apart else None
    for item in without_ellipsis(key, len(shape)):
        if item is None:
            lengths.append(1)
        elif isinstance(item, slice):
            picks.append(Pick(item, shape[len(picks)], slice(len(lengths), len(lengths) + 1)))
            lengths.append(len(range(picks[-1].length)[item]))
        else:
            if not of_block:
                of_block = slice(len(lengths), len(lengths) + len(block))
                lengths += block
            picks.append(Pick(item, shape[len(picks)], of_block))
    return picks, lengths


def _within(pick: Pick, index: Node) -> tuple[Node, Node] | None:
    """For a slice without gaps: where in it `index` lies, and the condition that it does."""
    item = pick.item
    if isinstance(item, Node) and op_name(item) == "arange" and len(item.args) == 1:
        item = slice(item.size)
    if not isinstance(item, slice):
        return None
    steps, is_named = range(pick.length)[item], _is_named(item.start)
    if len(steps) < 2 or steps.step not in ((1,) if is_named else (1, -1)):
        return None
    first = integer(item.start if is_named else steps.start)
    offset = _linear((steps.step, index), (-steps.step, first))
    if is_named:
        end = integer(item.stop) if _is_named(item.stop) else _linear((1, first), (len(steps), ONE))
        bounds = scalar("less_equal", first, index), scalar("less", index, end)
    else:
        low, high = constant(min(steps)), constant(max(steps))
        bounds = scalar("less_equal", low, index), scalar("less_equal", index, high)
    return offset, scalar("logical_and", *bounds)


# Integers


def _is_named(n: object) -> bool:
    """Whether it is an index such as `i + K`, whose text counts from the start of the axis."""
    return isinstance(n, Written) and (n >= 0 or n.varies) and not n.text.isdigit()


def integer(n: int | str) -> Node:
    """A number, or an index as Python has it, such as `i * stride + K` or `y[i]`."""
    return constant(n) if type(n) is int else integer_formula(ast.parse(str(n), mode="eval").body)


def _linear(*terms: tuple[int, Node]) -> Node:
    """The sum of these multiples, with like terms collected: (i - 1) + 2 is i + 1."""
    counts, by_name = Counter[Node](), dict[object, Node]()
    for k, x in itertools.chain(*itertools.starmap(_multiples, terms)):
        counts[by_name.setdefault(x.name or x, x)] += k
    total = ZERO
    for x in sorted(filter(counts.get, counts), key=lambda x: (counts[x] < 0, x is ONE)):
        n, sign = constant(abs(counts[x])), "add" if counts[x] > 0 else "subtract"
        term = n if x is ONE else x if n.value == 1 else scalar("times", n, x)
        total = term if total is ZERO and sign == "add" else scalar(sign, total, term)
    return total


def _multiples(k: int, x: Node) -> Iterator[tuple[int, Node]]:
    if op_name(x) in ("add", "subtract"):
        yield from _multiples(k, x.args[0])
        yield from _multiples(k if op_name(x) == "add" else -k, x.args[1])
    else:
        yield (k * x.value, ONE) if is_constant(x) else (k, x)
