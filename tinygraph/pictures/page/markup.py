"""The parts that steps are made of, as HTML. All of the user's text is escaped here."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape

import numpy as np

from ...common.names import displayed, printable
from ...engine.node import Node
from ...engine.op import Array
from ...formulas.expressions import Symbol
from ...formulas.output.mathml import mathml
from ...formulas.steps import Step
from ...formulas.worked.arithmetic import Arithmetic
from ...graph.build import is_constant
from ...graph.order import topological_order
from ...graph.primitive import facts
from ..captions import Captions
from .arrays import Arrays

DIGITS, USUAL_DIGITS = (2, 3, 4, 6), 4
OPERANDS = 8  # the most figures of one step's operands
ABREAST = 4  # figures in one row; two more if they are scalars
SHORT = 45  # characters of a formula that fits beside another, or in the heading of a figure
# Writing out arithmetic is slow, so a page has a budget: for one result, in all, and in tensors.
ENTRIES, PAGE_ENTRIES, WORKED_STEPS = 16, 200, 400
LARGE, HUGE = 20_000, 200_000  # entries; past these, one entry is worked out, and none
TYPESET_STEPS = 1_000  # typesetting is slow too, so a larger graph has its formulas as code

Index = tuple[int, ...]


def tag(name: str, /, *content: str, kind: str = "", **data: object) -> str:
    """An element around `content`, which is HTML. `kind` is its class, the rest are `data-`."""
    attributes = f' class="{kind}"' if kind else ""
    for key, value in data.items():
        attributes += f' data-{key}="{escape(str(value))}"' if value is not None else ""
    return f"<{name}{attributes}>{''.join(content)}</{name}>"


def text(words: str) -> str:
    return escape(printable(words))


def code(words: str) -> str:
    return tag("code", text(words))


def link(words: str, to: str, *more: str) -> str:
    """`to` is the `data-link` of a step."""
    return f'<a href="#" data-link="{escape(to)}">{tag("span", text(words))}{"".join(more)}</a>'


def sign(symbol: str, remark: str = "", kind: str = "") -> str:
    return tag(
        "div", tag("span", symbol), remark and tag("small", remark), kind=f"sign {kind}".strip()
    )


def row(parts: Iterable[str], kind: str = "") -> str:
    return tag("div", *parts, kind=f"row {kind}".strip())


def some(figures: Iterable[str], count: int, most: int = OPERANDS) -> str:
    """A row that wraps, of the first few of `count` figures."""
    more = [tag("p", f"and {count - most:,} more")] if count > most else []
    return row([*itertools.islice(figures, most), *more], "given") if count else ""


def fit_abreast(figures: int, *arrays: Array) -> bool:
    return figures <= (ABREAST if any(x.ndim for x in arrays) else ABREAST + 2)


def group_of(worked: Arithmetic) -> str | None:
    """Arrays of one group line up entry by entry, so a pick in one is a pick in all."""
    return "entries" if worked.result.size > 1 and _is_elementwise(worked.formula) else None


def _is_elementwise(formula: Node) -> bool:
    return all(facts(node).elementwise for node in topological_order([formula]) if node.args)


class Markup:
    """Formulas and figures of one derivation."""

    def __init__(self, captions: Captions) -> None:
        self.captions, self.derivation = captions, captions.derivation
        self.arrays = Arrays()
        self._gradients = {step.gradient_symbol for step in captions.steps}
        self._formulas: dict[tuple[Node, Node | None, str], str] = {}
        self._spelled = functools.cache(captions.formula)
        count = len(captions.steps)
        self.typesets = count <= TYPESET_STEPS
        self.entries = min(max(PAGE_ENTRIES // count, 1), ENTRIES) if count <= WORKED_STEPS else 0

    def gradient(self, step: Step) -> Array:
        return np.asarray(self.derivation.values[step.gradient_symbol.name])

    def length(self, node: Node) -> int:
        return len(self._spelled(node, brief=True))

    def is_short(self, node: Node) -> bool:
        return self.length(node) <= SHORT

    def rule(
        self, node: Node, left: Symbol, sign: str = "=", more: Sequence[str] = ()
    ) -> tuple[str, str]:
        """An equation, typeset. Its NumPy spelling is beside it or, if long, a part of its own."""
        typeset = self.formula(node, left, sign)
        if not self.typesets or is_constant(node):
            return tag("div", typeset, *more, kind="rule"), ""
        spelling = code(f"{displayed(left.typed)} {sign} {self._spelled(node)}")
        if self.is_short(node):
            return tag("div", typeset, spelling, *more, kind="rule"), ""
        return tag("div", typeset, *more, kind="rule"), tag(
            "p", "In NumPy: ", spelling, kind="about"
        )

    def formula(self, node: Node, left: Node | None = None, sign: str = "=") -> str:
        """Typeset; with `left`, as the equation `left = node`."""
        if (key := (node, left, sign)) not in self._formulas:
            if self.typesets:
                shown = mathml(self.derivation, node, left, sign)
            else:
                shown = code(
                    f" {sign} ".join(self._spelled(x, brief=True) for x in (left, node) if x)
                )
            self._formulas[key] = tag("span", shown, kind="formula")
        return self._formulas[key]

    def figure(
        self,
        role: str,
        caption: str,
        name: str,
        node: Node | None,
        x: Array,
        kind: str,
        **data: object,
    ) -> str:
        """An array under its role and its caption, which is HTML. The script fills in the rest.

        `x` is the value of `node` or, if that is None, a gradient that no other figure shows.
        """
        heading = tag("figcaption", role and tag("span", text(role), kind="role"), " ", caption)
        array = self.arrays.add(node or object(), x, node is None or node in self._gradients)
        return tag("figure", heading, kind=kind, array=array, name=displayed(name), **data)

    def symbol(self, role: str, symbol: Symbol, x: Array, kind: str = "", **data: object) -> str:
        """The figure of an array that has a name."""
        return self.figure(role, self.formula(symbol), symbol.typed, symbol, x, kind, **data)

    def operands(
        self, worked: Sequence[Arithmetic], role: str, group: str | None, like: Array
    ) -> list[str]:
        """Figures of what the formulas read. Those with the shape of `like` join `group`."""
        operands = {symbol: x for each in worked for symbol, x in each.operands.items()}
        return [
            self.symbol(role, symbol, x, "operand", group=group if x.shape == like.shape else None)
            for symbol, x in itertools.islice(operands.items(), OPERANDS)
        ]

    def scalar_line(self, worked: Arithmetic, name: str) -> str:
        """The formula with its numbers put in, if they are a few scalars."""
        arrays = [worked.result, *worked.operands.values()]
        are_few_scalars = len(arrays) <= OPERANDS and not any(x.ndim for x in arrays)
        if not self.entries or not are_few_scalars or worked.only_moves:
            return ""
        return worked_lines({"*": {"text": self.arithmetic(worked, name)}})

    def indices(self, worked: Arithmetic, first: Index) -> list[Index]:
        """The entries of a result whose arithmetic is written out."""
        size = max(x.size for x in (worked.result, *worked.operands.values()))
        most = 0 if size > HUGE else 1 if size > LARGE else ENTRIES
        count = min(self.entries, worked.result.size, most)
        indices = [first, *itertools.islice(np.ndindex(worked.result.shape), count)]
        return list(dict.fromkeys(indices))[:count]

    def entrywise(self, worked: Arithmetic, name: str, indices: list[Index], pattern: str) -> str:
        """The arithmetic of these entries, where each depends only on the same entry elsewhere."""
        shape, entries = worked.result.shape, {}
        if not shape:
            return self.scalar_line(worked, name)
        is_simple = len(worked.operands) < OPERANDS and not worked.only_moves
        for index in indices if is_simple and _is_elementwise(worked.formula) else []:
            at = lambda x, index=index: np.asarray(np.broadcast_to(x, shape)[index])
            operands = {symbol: at(x) for symbol, x in worked.operands.items()}
            entry = Arithmetic(name, worked.formula, operands, at(worked.result))
            entries[str(list(index))] = {"text": self.arithmetic(entry, f"{name}{list(index)}")}
        return worked_lines(entries, pattern) if worked.result.size else ""

    def about_m(self, symbols: Collection[Node], steps: list[Step]) -> str:
        """What m means, if it is among `symbols` or scales the gradient of one of `steps`."""
        d, name = self.derivation, self.captions.name
        scaled, m, J = [name(x) for x in steps if x.scaled], d.m_name, name(d.steps[-1])
        if not scaled and d.graph.m not in symbols:
            return ""
        words = f"{m} = {d.m:,}, the number of examples."
        if scaled:
            meanings = " and ".join(f"d{x} is {m} × ∂{J}/∂{x}" for x in scaled)
            words += f" Here {meanings}: the division by {m} comes last."
        return tag("p", text(words), kind="notes")

    def arithmetic(self, worked: Arithmetic, name: str) -> dict[int, str]:
        """`dx = 0.7414 * 0.1868 = 0.1385`, for each number of digits that the reader can choose."""
        return {n: f"{displayed(name)} = {worked.text(self.derivation, n)}" for n in DIGITS}


def worked_lines(entries: Mapping[str, object], pattern: str | None = None) -> str:
    """The arithmetic of the entry that the reader has picked: see `showArithmetic` in steps.js."""
    return tag("p", kind="worked", entries=json.dumps(entries), pattern=pattern)
