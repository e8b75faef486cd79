"""A derivation, or its worked example, as an `aligned` environment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ....engine.node import Node
from ....engine.op import Array
from ....graph.build import call
from ....graph.order import topological_order
from ...expressions import NamedNumber
from ...worked import arithmetic
from ...worked.example import Row, Worked
from ..statements import (
    Assign,
    For,
    Statement,
    changing,
    in_place,
    map_runs,
    part,
    parts_written,
    with_temporaries,
)
from .layout import Math, bracketed, broken, matrix, width
from .names import escaped, number
from .printer import Numbers, Printer
from .recurrences import as_mathematics, with_turns
from .symbols import Symbols

if TYPE_CHECKING:
    from ...derivation import Derivation

SHORT = 9  # letters, and nodes, in a shared part that is simply repeated
SIGNS = {"=": "=", "←": r"\leftarrow", "-=": r"\mathrel{-}="}
SIGNS |= dict.fromkeys(("+=", "add.at"), r"\mathrel{+}=")


def aligned(d: Derivation, notation: str = "d", forward: bool = False) -> str:
    printer = Printer(d, Symbols(d, notation))
    if forward and d.rolled:
        printer.symbols.name_families(d.listing.forward)
    backward = backward_statements(printer)
    blocks = [forward_statements(printer), backward] if forward else [backward]
    return _environment([*([*_block(printer, block)] for block in blocks), _notes(printer)])


def forward_statements(printer: Printer) -> list[Statement]:
    """With each loop once if that gives equations, and else with a line for every turn."""
    d, symbols = printer.derivation, printer.symbols
    if d.listing.forward:
        block = with_turns(d.listing.forward, symbols.is_family)
        named = _with_names(printer, block, symbols.temporaries("s"))
        if equations := as_mathematics(named, d.graph.builder):
            return equations
    lines = [Assign(step.symbol, d.textbook(step.forward)) for step in d.steps if step.forward]
    parts = [x for line in lines for x in parts_written(line.target, line.value) or [line]]
    return _with_names(printer, parts, symbols.temporaries("s"))


def backward_statements(printer: Printer) -> list[Statement]:
    """Equations or, if a loop is no recurrence, a program whose variables change."""
    d, symbols = printer.derivation, printer.symbols
    if not d.rolled:
        return _with_names(printer, d.listing.equations, symbols.temporaries("t"))
    symbols.name_families(d.listing.equations)
    symbols.name_gradients(d.listing.equations)
    block, builder = with_turns(d.listing.equations, symbols.is_family), d.graph.builder
    if equations := as_mathematics(_with_names(printer, block, symbols.temporaries("t")), builder):
        return equations
    program = in_place(block, builder, symbols.temporaries("t").__next__)
    with_arrow = lambda x: x._replace(operator="←") if x.operator == "=" else x
    return map_runs(lambda run: map(with_arrow, run), program)


def _with_names(
    printer: Printer, block: Sequence[Statement], names: Iterator[str]
) -> list[Statement]:
    """For shared and long parts. A one-hot matrix is long as code, but needs none in print."""

    def is_brief(node: Node) -> bool:
        return len(topological_order([node])) <= SHORT and width(printer.sides(node)[0]) <= SHORT

    reassigned = changing(block)
    named = lambda run: with_temporaries(run, names.__next__, reassigned, is_brief=is_brief)
    return map_runs(named, block)


def _block(printer: Printer, block: Sequence[Statement], indent: str = "") -> Iterator[str]:
    for x in block:
        if isinstance(x, For):
            ranges = []
            for counter in x.counters:
                name, *ends = printer.limits(counter)
                first, last = ends[::-1] if counter.backwards else ends
                ranges.append(rf"{name} = {first}, \ldots, {last}")
            yield rf"& {indent}\text{{for }} " + r" \text{ and } ".join(ranges) + "{:}"
            yield from _block(printer, x.body, indent + r"\quad ")
        else:
            yield from _lines(f" {SIGNS[x.operator]} ".join(printer.sides(*x[:2])), indent=indent)


def _notes(printer: Printer) -> list[str]:
    """What the factor m means, the sizes, and what the loss is if the result is no scalar."""
    d, symbols, notes = printer.derivation, printer.symbols, []
    if scaled := [step for step in d.lines if step.scaled]:
        m, x = symbols.names[d.m_name].math().code, symbols(scaled[0].symbol).code
        gradient = symbols(scaled[0].gradient_symbol).code
        rule = rf"{gradient} = {m} \, \partial {symbols.loss} / \partial {x}"
        notes.append(rf"& \text{{for }} {m} = {d.m} \text{{ examples, with }} {rule}")
        notes[-1] += r" \text{ and so on}" if scaled[1:] else ""
    sizes = [x for x in d.graph.sizes if isinstance(x, NamedNumber) and x in printer.seen]
    if values := [f"{symbols(x).code} = {x.number}" for x in sizes] + sorted(symbols.starts):
        notes.append(r"& \text{where } " + ", ".join(values))
    if (root := d.step_of[d.J].symbol).size != 1 and d.upstream is None:
        axes = tuple(range(len(root.shape)))
        [total] = printer.sides(call("sum", root, axis=axes, keepdims=False))
        notes.append(rf"& \text{{for the loss }} {symbols.loss} = {total}")
    return notes


def worked(example: Worked) -> str:
    d = example.derivation
    printer, blocks = Printer(d), []
    for title, step, rows in example.sections:
        forward = step and step.forward and printer.equation(step.symbol, d.textbook(step.forward))
        lines = _lines(rf"\textbf{{{title} }} {forward or ''}")
        for row in rows:
            label = rf"\text{{{row.label} }}" if row.label else ""
            label += printer.symbols(row.about).code if row.about else ""
            lines += _lines(_row(printer, row, example.digits), rf"{label} \quad " if label else "")
        blocks.append(lines)
    return _environment([*blocks, _notes(printer)])


def _row(printer: Printer, row: Row, digits: int) -> str:
    numbers = row.numbers
    nodes = [part(row.left, row.position) if row.position else row.left]
    nodes += [row.formula] if row.formula else []
    if numbers.is_small and not numbers.only_moves:
        needed = numbers.digits_needed(digits)
        nodes.append(numbers.with_operands(lambda x: Numbers(x, _array(x, needed))))
    if arithmetic.can_be_shown(numbers.result):
        nodes.append(Numbers(numbers.result, _array(numbers.shown, digits)))
    left, *sides = dict.fromkeys(printer.sides(*nodes))
    if not sides:
        size = r" \times ".join(map(str, numbers.result.shape))
        return rf"{left} \in \mathbf{{R}}^{{{size}}}"
    return f"{left} {SIGNS[row.sign]} {' = '.join(sides)}"


def _array(x: Array, digits: int) -> Math:
    if x.size == 1:
        return number(arithmetic.number(x.item(), digits))
    if not x.size:
        return Math(escaped("empty"))
    if x.ndim > 2:  # a stack of matrices
        return Math(bracketed(", ".join(_array(each, digits).code for each in x)))
    return matrix([[_array(n, digits).code for n in row] for row in x.reshape(len(x), -1)])


def _lines(equation: str, label: str = "", indent: str = "") -> list[str]:
    first, *rest = broken(equation)
    return [f"{label}& {indent}{first}", *(rf"& {indent}\qquad {{}} {line}" for line in rest)]


def _environment(blocks: Iterable[list[str]]) -> str:
    body = " \\\\[1ex]\n".join(" \\\\\n".join(block) for block in blocks if block)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"
