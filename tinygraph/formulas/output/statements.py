"""The printed program: assignments and loops, names for shared parts, and updates in place."""

from __future__ import annotations

import itertools
from collections import Counter as Tally
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...engine.node import Node
from ...graph.build import placeholder, with_args
from ...graph.order import topological_order
from ...graph.primitive import OPS, facts, op_name
from ...ops.basic.indexing import Index, join_index
from ..algebra.one_hot import OneHot
from ..expressions import FLOAT, Builder, NamedNumber, Symbol
from .terms import Term, parts_of, terms, total
from .text import is_printed_one_hot

SHORT = 3  # symbols and ops in what is simply repeated, as A.T or 1 - A are
LONG = 30  # and in what gets a line of its own, even if it is used once


class Assign(NamedTuple):
    target: Node  # a symbol, or a part of one
    value: Node
    operator: str = "="  # or "+=", "-=", or "add.at", which is a += that counts repeated indices

    @property
    def variable(self) -> Node:
        return self.target.args[0] if self.target.args else self.target


class Counter(NamedTuple):
    name: str
    start: int
    stop: int
    backwards: bool


class For(NamedTuple):
    counters: Sequence[Counter]  # the outermost first
    body: Sequence[Statement]


Statement: TypeAlias = Assign | For


def assignments(block: Sequence[Statement]) -> Iterator[Assign]:
    for statement in block:
        yield from assignments(statement.body) if isinstance(statement, For) else [statement]


def map_runs(
    function: Callable[[list[Assign]], Iterable[Assign]], block: Sequence[Statement]
) -> list[Statement]:
    """The same loops, with `function` applied to each run of assignments in and between them."""
    result: list[Statement] = []
    for is_loop, group in itertools.groupby(block, lambda x: isinstance(x, For)):
        run = [*group]
        result += [] if is_loop else function([*assignments(run)])
        result += [For(x.counters, map_runs(function, x.body)) for x in run if isinstance(x, For)]
    return result


def changing(block: Sequence[Statement]) -> set[str | None]:
    """The names of the variables that more than one statement assigns."""
    counts = Tally(x.variable.name for x in assignments(block))
    return {name for name, count in counts.items() if count > 1}


def part(array: Node, index: Index, arrays: Sequence[Node] = ()) -> Node:
    """`array[index]`, where `arrays` fill the index's slots."""
    shape = placeholder(array)[join_index(index, map(placeholder, arrays))].shape
    return Node(OPS["getitem"], (array, *arrays), shape, array.dtype, {"index": index})


def writes_of(node: Node) -> list[tuple[Index, Node]]:
    """Where a stack, or a chain of assignments without index arrays, puts each of its values."""
    if op_name(node) == "stack":
        before = (slice(None),) * node.settings["axis"]
        return [((*before, k), x) for k, x in enumerate(node.args)]
    writes: list[tuple[Index, Node]] = []
    while op_name(node) == "setitems" or (op_name(node), len(node.args)) == ("setitem", 2):
        keys = node.settings.get("keys") or [node.settings["index"]]
        writes += reversed([*zip(keys, node.args[1:])])
        node = node.args[0]
    return writes[::-1]


def parts_written(array: Node, value: Node, or_stacked: bool = False) -> list[Assign]:
    """An assignment for each part, if `value` fills the array part by part, each entry once."""
    writes = writes_of(value) if or_stacked or op_name(value) != "stack" else []
    if not writes or any(type(x) is list for key, _ in writes for x in key):
        return []
    times = np.zeros(value.shape, int)
    for key, _ in writes:
        times[key] += 1
    return [Assign(part(array, key), x) for key, x in writes] if np.all(times == 1) else []


def with_temporaries(
    lines: Sequence[Assign],
    new_name: Callable[[], str],
    reassigned: Container[str | None] = (),
    needs_line: Callable[[Node], bool] = lambda node: False,
    is_brief: Callable[[Node], bool] = lambda node: False,
) -> Iterator[Assign]:
    """The same assignments, with further ones for shared and for long parts.

    A later line may call a value by its target's name, unless that is `reassigned`. A part that
    `needs_line` always gets a name, and one that `is_brief` in print never does.
    """
    roots = [x.value for x in lines]
    order = topological_order(roots)
    uses = Tally([arg for node in order for arg in node.args] + roots)
    short: dict[Node, Node] = {}  # each node, with names for its parts
    size: dict[Node, int] = {}
    remaining = iter(order)
    for target, root, operator in lines:
        is_final = operator == "=" and not target.args and target.name not in reassigned
        while root not in short:
            node = next(remaining)
            short[node] = with_args(node, [short[arg] for arg in node.args])
            size[node] = _weight(node) + sum(size[arg] for arg in node.args)
            is_long = size[node] > (SHORT if uses[node] > 1 else LONG) or needs_line(node)
            if is_long and (node is not root or (uses[node] > 1 and not is_final)):
                if not is_brief(short[node]):
                    yield Assign(name := Symbol(new_name(), node), short[node])
                    short[node] = name
                size[node] = 1
        yield Assign(target, short[root], operator)
        if is_final and (size[root] > SHORT or needs_line(root)):
            short[root], size[root] = target, 1


def _weight(node: Node) -> int:
    """A function call counts for more than a symbol or an operator, unless it is on a number."""
    is_operator = facts(node).symbol or op_name(node) in ("negative", "transpose")
    if _is_filled(node):
        return 0  # `np.zeros` is never shared, since a later line may add to it
    if op_name(node) == "getitem" and len(node.args) == 1:
        return 1 + sum(isinstance(x, slice) and x != slice(None) for x in node.settings["index"])
    on_a_number = all(isinstance(x, NamedNumber) for x in node.args)
    return 1 if is_operator or on_a_number else 3


# Updates in place


def in_place(
    block: Sequence[Statement], builder: Builder, new_name: Callable[[], str]
) -> list[Statement]:
    """The same as people write NumPy: `dscores[np.arange(N), y] -= 1`.

    Where a formula has a `scatter`, the program starts from its other terms, or from zeros, and
    then adds at the index.
    """
    reassigned = changing(block)
    needs_line = lambda node: _is_scatter(node) or op_name(node) == "setitem"

    def statements(run: list[Assign]) -> Iterator[Assign]:
        lines = [*_split(run, builder, new_name, reassigned)]
        for line in with_temporaries(lines, new_name, reassigned | changing(lines), needs_line):
            yield from _updates(builder, *line)

    return map_runs(statements, block)


def _split(
    run: list[Assign], builder: Builder, new_name: Callable[[], str], reassigned: set[str | None]
) -> Iterator[Assign]:
    """A line for the terms that are whole arrays, and then one for each scatter."""
    order = topological_order([x.value for x in run])
    uses = Tally([arg for node in order for arg in node.args])
    sparse: set[Node] = set()  # a scatter, and a sum that has one as its term
    for node in order:
        own = [x for x in parts_of(node) if uses[x] == 1 and x.shape == node.shape]
        if _is_scatter(node) or sparse.intersection(own):
            sparse.add(node)

    def lines(target: Node, root: Node, operator: str) -> Iterator[Assign]:
        opens = lambda x: x in sparse and x.shape == root.shape and (x is root or uses[x] == 1)
        found = [*terms(root, opens)]
        dense = [x for x in found if not opens(x.node)]
        value = total(builder, dense) if dense else None
        if (
            operator == "="
            and value
            and value.shape == root.shape != ()
            and value.dtype.kind == "f"
        ):
            yield Assign(target, value, "copy")
        else:
            yield from [Assign(target, _zeros(builder, root))] if operator == "=" else []
            yield from [Assign(target, value, "-=" if operator == "-=" else "+=")] if value else []
        for scatter, negative, scales in (x for x in found if opens(x.node)):
            values, *arrays = scatter.args
            values = values.args[0] if op_name(values) == "broadcast_to" else values
            args = total(builder, [Term(values, scales=scales)]), *arrays
            piece = Node(scatter.op, args, scatter.shape, scatter.dtype, scatter.settings)
            yield Assign(target, piece, "-=" if negative != (operator == "-=") else "+=")

    for target, root, operator in run:
        may_be_read = operator == "=" and target.name in reassigned
        if root not in sparse or target.args or root.shape != target.shape:
            yield Assign(target, root, operator)
        elif may_be_read and any(x.name == target.name for x in topological_order([root])):
            yield from lines(new := Symbol(new_name(), target), root, "=")  # keep the old value
            yield Assign(target, new)
        else:
            yield from lines(target, root, operator)


def _updates(builder: Builder, target: Node, value: Node, operator: str) -> Iterator[Assign]:
    """The statements for one line. "copy" is a `=` to an array that is then changed."""
    if operator in ("=", "copy") and op_name(value) == "setitem":
        array, values, *arrays = value.args
        yield Assign(target, _copied(array))
        yield Assign(part(target, value.settings["index"], arrays), values)
    elif operator == "copy":
        yield Assign(target, _copied(value))
    elif _is_scatter(value) and value.shape == target.shape and not target.args:
        if operator == "=":
            yield Assign(target, _zeros(builder, value))
        (index,), (values, *arrays) = value.settings["indices"], value.args
        may_repeat = any(x.dtype != bool and x.shape for x in arrays)
        if may_repeat and not isinstance(value.settings["indices"], OneHot):
            values = builder.arithmetic("negative", values) if operator == "-=" else values
            operator = "add.at"
        yield Assign(part(target, index, arrays), values, "+=" if operator == "=" else operator)
    else:
        yield Assign(target, value, operator)


def _zeros(builder: Builder, like: Node) -> Node:
    settings = {"shape": like.shape}
    return Node(OPS["broadcast_to"], (builder.number(0.0),), like.shape, FLOAT, settings)


def _copied(node: Node) -> Node:
    """The same array, in memory that nothing else uses."""
    is_new = facts(node).symbol or op_name(node) == "negative" or _is_filled(node)
    return node if is_new else Node(OPS["identity"], (node,), node.shape, node.dtype)


def _is_filled(node: Node) -> bool:
    """Whether it is printed as `np.zeros`, `np.ones` or `np.full`."""
    return op_name(node) == "broadcast_to" and node.args[0].weak


def _is_scatter(node: Node) -> bool:
    is_single = op_name(node) == "scatter" and len(node.settings["indices"]) == 1
    return is_single and node.dtype.kind == "f" and not is_printed_one_hot(node)


# The text


def lines_of(block: Sequence[Statement], code: Callable[[Node, Node], str]) -> Iterator[str]:
    """`code(node, target)` spells an expression on the line of `target`."""
    for x in block:
        if isinstance(x, For):
            headers = _headers(x.counters)
            yield from ("    " * depth + header for depth, header in enumerate(headers))
            yield from ("    " * len(headers) + line for line in lines_of(x.body, code))
            continue
        left, right = code(x.target, x.target), code(x.value, x.target)
        if x.operator == "add.at":
            name, items = code(x.variable, x.target), x.target.settings["index"]
            index = left.removeprefix(name)[1:-1]
            if any(isinstance(item, slice) for item in items):
                index = f"np.s_[{index}]"
            elif len(items) > 1:
                index = f"({index})"
            yield f"np.add.at({name}, {index}, {right})"
        else:
            yield f"{left} {x.operator} {right}"


def _headers(counters: Sequence[Counter]) -> list[str]:
    if len(counters) > 1 and not any(x.start or x.backwards for x in counters):
        names, stops = zip(*[(x.name, repr(x.stop)) for x in counters])
        return [f"for {', '.join(names)} in np.ndindex({', '.join(stops)}):"]
    ranges = [f"range({f'{x.start}, ' if x.start else ''}{x.stop!r})" for x in counters]
    return [
        f"for {x.name} in {f'reversed({turns})' if x.backwards else turns}:"
        for x, turns in zip(counters, ranges)
    ]
