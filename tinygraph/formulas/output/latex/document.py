"""A derivation, or its worked example, as an `aligned` environment."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ....engine.node import Node, topological_order
from ....engine.op import Array
from ....graph.build import call
from ....graph.primitive import op_name
from ....ops.basic.indexing import Index
from ...expressions import NamedNumber, Symbol
from ...worked import arithmetic
from ...worked.example import Row, Worked
from ..statements import Assign, For, Statement, assignments, with_temporaries
from .layout import LINE, Math, bracketed, broken, matrix, width
from .names import escaped, number
from .printer import Printer
from .recurrences import as_mathematics, with_turns
from .symbols import Symbols

if TYPE_CHECKING:
    from ...derivation import Derivation

SHORT = 9  # letters, and nodes, in a shared part that is simply repeated
SIGNS = {
    "=": r"\leftarrow",
    "+=": r"\mathrel{+}=",
    "-=": r"\mathrel{-}=",
    "add.at": r"\mathrel{+}=",
}


def aligned(d: Derivation, notation: str = "d", forward: bool = False) -> str:
    printer = Printer(d, Symbols(d, notation))
    backward = backward_statements(printer)
    blocks = [forward_statements(printer), backward] if forward else [backward]
    lines = [[*_block(printer, block, changes=d.rolled and block is d.block)] for block in blocks]
    return _environment([*lines, _notes(printer)])


def forward_statements(printer: Printer) -> list[Statement]:
    """Parts that are shared or long get names that the backward pass does not use."""
    d = printer.derivation
    names = (f"s{n}" for n in itertools.count(1) if f"s{n}" not in d.graph.names.taken)
    lines = [(step.symbol, d.textbook(step.forward)) for step in d.steps if step.forward]
    parts = [Assign(*part) for line in lines for part in _by_parts(*line)]
    return _with_names(printer, parts, names)


def _by_parts(array: Symbol, value: Node) -> list[tuple[Node, Node]]:
    """An array that was filled part by part has an equation for each part."""
    writes: list[tuple[Index, Node]] = []
    earlier, times = value, np.zeros(value.shape, int)
    while op_name(earlier) == "setitems" or (op_name(earlier), len(earlier.args)) == ("setitem", 2):
        keys = earlier.settings.get("keys") or [earlier.settings["index"]]
        writes += reversed([*zip(keys, earlier.args[1:])])
        earlier = earlier.args[0]
    for key, _ in writes:
        times[key] += 1
    if not writes or np.any(times != 1) or any(type(x) is list for key, _ in writes for x in key):
        return [(array, value)]
    return [(call("getitem", array, index=key), part) for key, part in reversed(writes)]


def backward_statements(printer: Printer) -> Sequence[Statement]:
    d, symbols = printer.derivation, printer.symbols
    if not d.rolled:
        return _with_names(printer, d.listing.equations, d.temporaries())
    symbols.meet(d.block, [step for step in d.steps if step.node is not d.J])
    return as_mathematics(d.block, symbols.is_family) or d.block


def _with_names(
    printer: Printer, block: Sequence[Statement], names: Iterator[str]
) -> list[Statement]:
    """A one-hot matrix or an inverse transpose is long as code, but needs no name in print."""

    def new_name() -> str:
        name = next(names)
        printer.symbols.letters.add(name[0])
        return name

    def is_brief(node: Node) -> bool:
        return len(topological_order([node])) <= SHORT and width(printer.sides(node)[0]) <= SHORT

    return [*with_temporaries([*assignments(block)], new_name, is_brief=is_brief)]


def _block(
    printer: Printer, block: Sequence[Statement], changes: bool, indent: str = ""
) -> Iterator[str]:
    """A loop that is no recurrence is left as a program, whose variables change."""
    for x in block:
        if isinstance(x, For):
            ranges = []
            for counter in x.counters:
                name, *ends = printer.limits(counter)
                ranges.append(
                    f"{name} = " + r", \ldots, ".join(ends[:: -1 if counter.backwards else 1])
                )
            yield rf"& {indent}\text{{for }} " + r" \text{ and } ".join(ranges) + "{:}"
            yield from _block(printer, x.body, changes, indent + r"\quad ")
        else:
            sides = printer.sides(*[with_turns(side, printer.symbols.is_family) for side in x[:2]])
            yield from _lines(
                f" {SIGNS[x.operator] if changes else '='} ".join(sides), indent=indent
            )


def _notes(printer: Printer) -> list[str]:
    """What the factor m means, the sizes, and what the loss is if the result is no scalar."""
    d, symbols, notes = printer.derivation, printer.symbols, []
    if scaled := [step for step in d.lines if step.scaled]:
        m, x = symbols.names[d.m_name].math().code, symbols(scaled[0].symbol).code
        gradient = symbols(scaled[0].gradient_symbol).code
        rule = rf"{gradient} = {m} \, \partial {symbols.loss} / \partial {x}"
        notes.append(rf"& \text{{for }} {m} = {d.m} \text{{ examples, with }} {rule}")
        notes[-1] += r" \text{ and so on}" if scaled[1:] else ""
    sizes = [x for x in d.graph.sizes if isinstance(x, NamedNumber) and x in printer.is_whole]
    if values := [f"{symbols(x).code} = {x.number}" for x in sizes] + symbols.starts:
        notes.append(r"& \text{where } " + ", ".join(values))
    if (root := d.step_of[d.J].symbol).size != 1 and d.upstream is None:
        axes = tuple(range(len(root.shape)))
        [total] = printer.sides(call("sum", root, axis=axes, keepdims=False))
        notes.append(rf"& \text{{for the loss }} {symbols.loss} = {total}")
    return notes


def worked(example: Worked) -> str:
    printer, blocks = Printer(example.derivation), []
    for title, step, rows in example.sections:
        equation = (
            printer.equation(step.symbol, example.derivation.textbook(step.forward))
            if step and step.forward
            else ""
        )
        lines = _lines(rf"\textbf{{{title} }} {equation}")
        for row in rows:
            label = rf"\text{{{row.label} }}" if row.label else ""
            label += printer.symbols(row.about).code if row.about else ""
            lines += _lines(_row(printer, row, example.digits), rf"{label} \quad " if label else "")
        blocks.append(lines)
    return _environment([*blocks, _notes(printer)])


def _row(printer: Printer, row: Row, digits: int) -> str:
    numbers = row.numbers
    nodes: list[Node] = [row.left, row.formula] if row.formula else [row.left]
    if row.position:
        nodes[0] = call("getitem", row.left, index=row.position)
    if numbers.is_small and not numbers.only_moves:
        # The same formula once more, on symbols of its own that are written as numbers.
        needed = numbers.digits_needed(digits)
        copy, values = numbers.with_marks()
        printer.numbers = {symbol: _array(x, needed) for symbol, x in values.items()}
        nodes.append(copy)
    if arithmetic.can_be_shown(numbers.result):
        nodes.append(result := Symbol("result", numbers.result))
        printer.numbers[result] = _array(numbers.shown, digits)
    left, *sides = dict.fromkeys(printer.sides(*nodes))
    printer.numbers = {}
    if not sides:
        size = r" \times ".join(map(str, numbers.result.shape))
        return rf"{left} \in \mathbf{{R}}^{{{size}}}"
    return left + (" = " if row.sign == "=" else r" \mathrel{+}= ") + " = ".join(sides)


def _array(x: Array, digits: int) -> Math:
    if x.size == 1:
        return number(arithmetic.number(x.item(), digits))
    if not x.size:
        return Math(escaped("empty"))
    if x.ndim > 2:  # a stack of matrices
        return Math(bracketed(", ".join(_array(part, digits).code for part in x)))
    return matrix(
        [[_array(np.asarray(n), digits).code for n in row] for row in x.reshape(len(x), -1)]
    )


def _lines(equation: str, label: str = "", indent: str = "") -> list[str]:
    first, *rest = broken(equation, LINE)
    return [f"{label}& {indent}{first}", *(rf"& {indent}\qquad {{}} {line}" for line in rest)]


def _environment(blocks: Iterable[list[str]]) -> str:
    body = " \\\\[1ex]\n".join(" \\\\\n".join(block) for block in blocks if block)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"
