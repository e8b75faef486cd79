"""What `str(d)` prints: the notes, the sizes and the statements."""

from __future__ import annotations

import functools
from collections import ChainMap, defaultdict
from collections.abc import Callable, Sequence
from textwrap import shorten
from typing import TYPE_CHECKING

import numpy as np

from ...common.names import Position, printable
from ...engine.node import Node, Shape
from ...graph.order import topological_order
from ...graph.primitive import op_name
from ..algebra.one_hot import one_hot_labels
from ..expressions import Symbol
from ..steps import Step
from .statements import Assign, Statement, assignments, changing, in_place, lines_of, map_runs
from .text import Style, code

if TYPE_CHECKING:
    from ..derivation import Derivation


class Listing:
    """`formulas` assign whole expressions. Among them are the gradients of the steps in `shown`."""

    def __init__(
        self,
        d: Derivation,
        formulas: Sequence[Statement],
        shown: Sequence[Step],
        sums_to_one: Sequence[Node],
        remarks: Sequence[str] = (),
        shaped: dict[Shape, Symbol] | None = None,
        rolled_forward: Callable[[], list[Statement]] = list,
    ) -> None:
        self.d, self.formulas, self.shown = d, formulas, shown
        self.sums_to_one, self.remarks = sums_to_one, remarks
        self._rolled_forward = rolled_forward
        self.shaped = d.graph.shaped if shaped is None else shaped
        self._step_of = {step.gradient_symbol.name: step for step in shown}

    @functools.cached_property
    def equations(self) -> list[Statement]:
        """The formulas, as a textbook would write them."""
        return self._in_a_textbook(self.formulas)

    @functools.cached_property
    def forward(self) -> list[Statement]:
        """The forward pass with each loop once. Empty if it cannot be written so."""
        return self._in_a_textbook(self._rolled_forward())

    def _in_a_textbook(self, block: Sequence[Statement]) -> list[Statement]:
        return map_runs(
            lambda run: [x._replace(value=self.d.textbook(x.value)) for x in run], block
        )

    @functools.cached_property
    def block(self) -> list[Statement]:
        return in_place(self.equations, self.d.graph.builder, self.d.temporaries().__next__)

    def code(self, node: Node, target: Node) -> str:
        """A shape is called by the name of the line's own tensor, if that has it."""
        graph, step = self.d.graph, self._step_of.get(target.name or "")
        own = {step.symbol.shape: step.symbol} if step and step.named else {}
        return code(node, graph.names.supply, Style(shaped=ChainMap(own, self.shaped)))

    @functools.cached_property
    def right_sides(self) -> dict[str, str]:
        """For each variable that one statement gives its value."""
        others = {None, *changing(self.block)}
        plain = [x for x in self.block if isinstance(x, Assign) and x.target.name not in others]
        return {x.target.name or "": self.code(x.value, x.target) for x in plain}

    @functools.cached_property
    def _read(self) -> set[Node]:
        return set(topological_order([x.value for x in assignments(self.formulas)]))

    @functools.cached_property
    def sizes(self) -> list[str]:
        """The lines that define m, N and the like."""
        d = self.d
        counts = [f"{x.name} = {text}" for x, text in d.graph.sizes.items() if x in self._read]
        return [d.m_line] * bool(d.m) + counts

    @functools.cached_property
    def text(self) -> str:
        notes = [f"# {note}" for note in (*self.notes, *self.legend, *self.remarks)]
        return "\n".join([*notes, *self.sizes, *lines_of(self.block, self.code)])

    @functools.cached_property
    def notes(self) -> list[str]:
        """What a reader has to know, in sentences."""
        d, notes = self.d, []
        if scaled := [step.gradient_symbol.name for step in self.shown if step.scaled]:
            verb = "are" if scaled[1:] else "is"
            notes.append(
                f"{listed(scaled)} {verb} {d.m_name} times the true gradient "
                "(exact=True gives that)."
            )
        if d.J.size != 1 and d.lines and d.upstream is None:
            notes.append(f"These are the gradients of np.sum({d.lines[0].symbol.name}).")
        totals = [x for x in self.sums_to_one if not _is_one_hot(x.args[0])]
        if len(totals) > 2:
            notes.append(f"This uses that {d.text(totals[0])} is 1, and likewise for other labels.")
        else:
            notes += [f"This uses that {d.text(total)} is 1." for total in totals]
        if updated := [step.symbol.name for step in d.graph.updated]:
            notes.append(f"{listed(updated)}: the value before the update is meant.")
        return notes

    @functools.cached_property
    def legend(self) -> list[str]:
        """What the generated names stand for."""
        d, shown = self.d, set(self.shown)
        steps = [x for x in d.steps if x.symbol in self._read or (x in shown and x.node is not d.J)]
        alike = defaultdict(list)  # the items of one list share a sentence
        for step in steps:
            if text := self._meaning(step):
                is_item = isinstance(step.node.name, Position) and step.name == step.node.name
                alike[step.name.partition("[")[0] if is_item else step].append(text)
        legend = [f"{x[0][:-1]}, and so on." if x[1:] else x[0] for x in alike.values()]
        renamed = {x.name: typed for typed, x in d.graph.numbers.items() if x.name != typed}
        return legend + [f"{name} stands for the number {x!r}." for name, x in renamed.items()]

    def _meaning(self, step: Step) -> str | None:
        name = step.symbol.name
        if step.named:
            return f"{name} stands for {step.name!r}." if name != step.name else None
        if step.is_data and _is_range(step.value):
            return f"{name} is np.arange({step.value.size})."
        if step.forward:
            return f"{name} is {self.d.text(step.forward, limit=60)}."
        kind = "parameter" if step.is_parameter else "array"
        uses = self.d.graph.naming.syntax.uses[step.node] if step.is_data else []
        source = f": {shorten(printable(uses[0].text), 60)}" if uses else ""
        return f"{name} is an unnamed {kind} of shape {step.value.shape}{source}."


def gradient_lines(steps: Sequence[Step]) -> list[Assign]:
    """A gradient that is given, as `dout` is, needs no line."""
    lines = [Assign(step.gradient_symbol, step.gradient) for step in steps if step.gradient]
    return [x for x in lines if x.target.name != x.value.name] or lines


def _is_one_hot(node: Node) -> bool:
    """Whether the formula itself shows that."""
    return bool(one_hot_labels(node)) or (op_name(node) == "scatter" and len(node.args) == 1)


def _is_range(x: np.ndarray) -> bool:
    return x.dtype.kind == "i" and np.array_equal(x, np.arange(x.size))


def listed(names: Sequence[str], most: int = 6) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
