"""The counters of a loop: their names, and their values in each turn."""

from __future__ import annotations

import ast
import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...engine.node import Node, Shape
from ...engine.op import Array
from ...graph.loops import Loop
from ...source.sites import Site, text_of
from ...source.variables import called_name, counter, items_of
from ..output.indices import IndexNames, Written

MOST_ODD_TURNS = 2  # at either end of a loop, which differ from the rest

# How many turns the source's loop took before a `Loop`, and after it. They differ from the loop's
# own, or belong to another run of the source's loop, as for another layer.
Others = tuple[int, int]
Column = tuple[Site | None, Array]  # an integer of an index: its source, and its value in each turn


class Counter(NamedTuple):
    name: str
    values: Array  # with an axis for each loop around the formula that reads it
    stop: int  # of its range
    is_own: bool  # the source has it, with these values


class Header(NamedTuple):
    """A variable of a loop in the source."""

    name: str
    start: int = 0
    stop: Site | None = None
    descends: bool = False


class Counters:
    def __init__(self, index_names: IndexNames) -> None:
        self.index_names, self.steps = index_names, index_names.steps
        self._claimed: dict[str, str] = {}  # one loop after another may use the same counter

    @property
    def names(self) -> set[str]:
        return set(self._claimed.values())

    def of(
        self,
        loop: Loop,
        others: Others,
        turns: range,
        columns: Sequence[Column],
        outer: Sequence[Counter],
        is_recurrence: bool,
        first: int | None = None,
    ) -> list[Counter]:
        """The counters of these turns, outermost first. They are the source's, if it has any.

        `first` overrules the value that the source starts from.
        Nested loops with no ops between them were found as one, and `columns` tell them apart.
        """
        count, whole = len(turns), len(loop.iterations)
        before, after = [n % whole if n % whole <= MOST_ODD_TURNS else 0 for n in others]
        before, after = before + turns.start, after + whole - turns.stop
        columns = [(site, values) for site, values in columns if np.ptp(values)]
        taken = {x.name for x in outer}
        headers = [x for site in self._loops_around(loop) for x in _headers(site)]
        headers = [x for x in headers if self._claimed.get(x.name) not in taken]
        shape = (count,) if len(headers) == 1 else _grid([x for _, x in columns], count)
        axes = np.indices(shape).reshape(len(shape), count)
        header_of = _match(headers, columns, axes)

        taken |= {x for site, _ in columns if site for x in _variables(site.syntax)}
        taken |= self.steps.names.taken - set(self._claimed) | {x.name for x in headers}
        has_weights = any(is_parameter(x[-1]) for x in loop.inputs.values())
        letters = "l" * has_weights + "t" * is_recurrence + "ijkl"
        spare = itertools.chain(dict.fromkeys(letters), (f"i{n}" for n in itertools.count(1)))
        # Layers and plain repetitions count from 1, as W1 and h1 do. A list's items count from 0.
        fills_a_list = any(len(x) == len(loop.iterations) for x in loop.outputs.values())
        start = int(not columns and (has_weights or not (loop.inputs or fills_a_list)))
        counters = []
        for axis, length in enumerate(shape):
            header = header_of.get(axis) or Header(next(x for x in spare if x not in taken), start)
            below, above = (after, before) if header.descends else (before, after)
            low = header.start + below * (len(shape) == 1)
            shown = [int(x.min()) for site, x in columns if site and site.text == header.name]
            if shown and axis in header_of and low not in shown:  # as in `x[t]`
                low = shown[-1]
            values = low + (length - 1 - axes[axis] if header.descends else axes[axis])
            is_own, stop = axis in header_of, low + length
            if first is not None and len(shape) == 1 and first != values[0]:
                values, is_own, stop = first + axes[axis], False, first + length
            elif (
                header.stop
                and not above
                and self.index_names.gives(header.stop, np.array(stop), {})
            ):
                stop = Written(stop, header.stop.text)
            if header.name not in self._claimed:
                self._claimed[header.name] = self.steps.names.claim(header.name)
            counters.append(Counter(self._claimed[header.name], values, stop, is_own))
        return counters

    def _loops_around(self, loop: Loop) -> list[Site]:
        """The source's loops that hold most of the body, the outermost first."""
        inner = {x for part in loop.inner for turn in part.iterations for x in turn}
        body = [x for x in loop.body if x not in inner] or loop.body
        runs = collections.Counter((self.steps.naming.syntax.site.get(x), x.op) for x in body)
        around = [{x.syntax: x for x in _loops_of(site)} for site in dict(runs.keys())]
        around = [*filter(None, around)]  # a helper's place may not reach as far as the loop
        deepest = max(around, key=len, default={})
        found = [deepest[x] for x in deepest if 2 * sum(x in y for y in around) > len(around)]
        # If a turn runs every line several times, it holds the whole of the innermost loop.
        return found[len(found) > 1 and min(runs.values()) > 1 :][::-1]


def within(outer: Sequence[Counter], inner: Sequence[Counter]) -> list[Counter]:
    """The counters in the body of an inner loop, whose turns lie along a new last axis."""
    return [*[x._replace(values=x.values[..., None]) for x in outer], *inner]


def affine(values: Array, counters: Sequence[Array] | Array) -> list[int] | None:
    """The factor of each counter and then a constant, if they give these values: `2 * i + 3`."""
    rows = np.transpose(counters)
    factors = np.linalg.lstsq(rows - rows[0], values - values[0])[0].round().astype(int)
    constant = int(values[0] - rows[0] @ factors)
    return [*factors.tolist(), constant] if np.all(rows @ factors + constant == values) else None


def is_parameter(node: Node) -> bool:
    return node.requires_grad and not node.args


def _loops_of(site: Site | None) -> Iterator[Site]:
    """Each `for` around the site: the innermost first, and on through the callers."""
    while site:
        yield from map(site.at, site.loops())
        site = site.caller


def _grid(columns: list[Array], count: int) -> Shape:
    """The lengths of nested counters in which all the columns are affine; else just the count."""
    grid: Shape = ()
    stride, table = 1, np.reshape(columns, (-1, count))
    while (left := count // stride) > 1:
        # A counter starts again where a column first changes by another amount.
        steps = np.diff(table[:, ::stride])
        changes = np.flatnonzero((steps != steps[:, :1]).any(axis=0))
        length = int(changes[0]) + 1 if changes.size else left
        if left % length:
            return (count,)
        grid, stride = (length, *grid), stride * length
    axes = np.indices(grid).reshape(len(grid), count)
    return grid if all(affine(x, axes) for x in columns) else (count,)


def _match(headers: list[Header], columns: Sequence[Column], axes: Array) -> dict[int, Header]:
    """The header of each axis, as an index such as `i * stride` shows it, or else by position."""
    found: dict[int, Header] = {}
    rest = {x.name: x for x in headers}
    for site, values in columns:
        used = _variables(site.syntax) & {x.name for x in headers} if site else set()
        moving = np.flatnonzero((affine(values, axes) or [0])[:-1])
        if site and not moving.size:  # the turns are only some of those that this variable counts
            rest.pop(site.text, None)
        elif len(moving) == len(used) == 1 and used <= rest.keys() and moving[0] not in found:
            found[int(moving[0])] = rest.pop(used.pop())
    free = [axis for axis in reversed(range(len(axes))) if axis not in found]
    return found | dict(zip(free, reversed(rest.values())))


def _headers(loop: Site) -> list[Header]:
    """The variables of a `for` that count in steps of one."""
    syntax = loop.syntax
    assert isinstance(syntax, ast.For | ast.comprehension)
    targets = items_of(syntax.target)
    names = [x.id if isinstance(x, ast.Name) and x.id != "_" else "" for x in targets]
    args = getattr(syntax.iter, "args", [])
    if names[0] and (found := counter(loop.at(targets[0]))):
        is_range = called_name(syntax.iter) == "range"
        return [Header(names[0], found[0], loop.at(args[-1]) if is_range else None)]
    match called_name(syntax.iter) if names[0] else None, args:
        case ("reversed", [ast.Call(ast.Name("range"), [stop])]):
            return [Header(names[0], 0, loop.at(stop), descends=True)]
        case ("range", [_, stop, step]) if text_of(stop) == text_of(step) == "-1":
            return [Header(names[0], descends=True)]
        case ("product", _) if all(names) and "range" in text_of(syntax.iter):
            return [Header(name) for name in names]
        case ("ndindex", _) if all(names) and len(names) == len(args):
            return [Header(name, 0, loop.at(stop)) for name, stop in zip(names, args)]
    return []


def _variables(syntax: ast.AST) -> set[str]:
    return {x.id for x in ast.walk(syntax) if isinstance(x, ast.Name)}
