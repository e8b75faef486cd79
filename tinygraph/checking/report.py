"""What a check found: one row per gradient, and advice on the wrong ones."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..common.names import printable
from ..engine.node import Node, Shape
from ..frontend.tensor import Tensor

if TYPE_CHECKING:
    from ..pictures.drawing import Drawing

# What each cause means, in words that do not give the right formula away.
CAUSES = {
    "scale": "a constant factor is off",
    "sign": "a sign is flipped",
    "shape": "the shape is wrong",
    "axis": "an operation runs over the wrong axis",
    "transpose": "a transpose is missing or misplaced",
    "product": "* and @ are mixed up",
    "derivative": "the derivative of a function is wrong",
    "factor": "a factor is missing, or is one too many",
    "exponent": "an exponent is wrong",
    "operand": "a formula reads the wrong array",
    "missing-term": "a term is missing",
    "extra-term": "a term is one too many",
    "unknown": "no known mistake gives these numbers",
}
COLOURS = {"ok": "#2e8540", "wrong": "#d7301f"}


class Origin(NamedTuple):
    """A line that holds a mistake. It need not have been handed in."""

    key: str
    node: Node
    written: str  # the wrong line that gives the learner's numbers
    should_be: str


class Place(NamedTuple):
    """A line of the learner's own source."""

    function: str
    line: int  # counted from 1; in a notebook, from the top of the cell
    text: str
    cell: int | None = None
    module: str = ""  # if the line is in a file that a hand-in imports

    @property
    def where(self) -> str:
        cell = f"cell {self.cell}" if self.cell else ""
        return ", ".join(filter(None, [self.module, cell, f"line {self.line}"]))

    def __str__(self) -> str:
        return f"{self.where}, in {self.function}: {self.text.strip()}"


@dataclass(eq=False)
class Row:
    """The verdict on one gradient."""

    key: str
    status: str  # "ok", "wrong", "inherited" from a wrong row, or "unchecked"
    manual: Any = field(default=None, repr=False)  # from `gradcheck`: the finite differences
    automatic: Any = field(default=None, repr=False)
    error: float = np.inf  # the largest difference, over the largest entry of the right gradient
    cause: str | None = None  # of a wrong row: a key of CAUSES
    note: str = ""  # a few words, for the table and the picture
    details: list[str] = field(default_factory=list)  # the evidence, and the right formula
    node: Node | None = field(default=None, repr=False)
    origins: list[Origin] = field(default_factory=list, repr=False)
    place: Place | None = None  # where the learner's source makes the mistake, if that is known

    @property
    def line(self) -> int | None:
        return self.place.line if self.place else None

    @property
    def _remark(self) -> str:
        if self.status == "inherited":
            return f"Your {self.key} is wrong only because of an earlier mistake ({self.note})."
        return f"Your {self.key} {self.note}."

    def _paragraph(self, verdict: str, details: Sequence[str] = ()) -> list[str]:
        below = [*filter(None, [self.place]), *details]
        return [printable(x) for x in (f"{self.key} {verdict}", *[f"    {x}" for x in below])]


@dataclass(eq=False, repr=False)
class Report:
    """True if every gradient is right. It prints as a table in backward order."""

    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    loss: Tensor | None = None
    crash: str | None = None  # where and how the function under test failed, if it did
    doubts: list[str] = field(default_factory=list)  # mistakes that rounding would hide

    @property
    def ok(self) -> bool:
        return bool(self.rows) and not self.crash and all(r.status == "ok" for r in self.rows)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def mistakes(self) -> list[Row]:
        """The rows that are wrong in their own right."""
        return [row for row in self.rows if row.status not in ("ok", "inherited")]

    @property
    def first_wrong(self) -> str | None:
        return next((row.key for row in self.mistakes), None)

    @property
    def cause(self) -> str | None:
        return None if self.ok else next((row.cause for row in self.mistakes), "unknown")

    @property
    def place(self) -> Place | None:
        """Where in the learner's source the first mistake is made."""
        return next((row.place for row in self.mistakes), None)

    @property
    def line(self) -> int | None:
        return self.place.line if self.place else None

    @property
    def advice(self) -> str:
        """Each mistake with its evidence and the right formula; empty if there is none."""
        lines = [self.crash] if self.crash else []
        for row in self.mistakes:
            lines += row._paragraph(row.note, row.details)
        return "\n".join(lines)

    @property
    def hint(self) -> str:
        """Where each mistake is and of what kind, without the right formula."""
        lines = [self.crash] if self.crash else []
        for row in self.mistakes:
            what = row.note if row.manual is None else f"is wrong: {CAUSES[row.cause or 'unknown']}"
            earlier = [origin.key for origin in row.origins if origin.node is not row.node]
            lines += row._paragraph(what + "".join(f", in {key}" for key in earlier))
        return "\n".join(lines)

    def raise_if_wrong(self) -> None:
        """Raise an AssertionError that holds this report, unless all is right."""
        __tracebackhide__ = True  # pytest then points at the caller
        if not self.ok:
            raise AssertionError(f"wrong gradients\n{self}")

    def draw(self, show: str = "both") -> Drawing:
        """The graph, with each compared step marked as right, wrong or inherited."""
        from ..pictures.drawing import Drawing
        from ..pictures.page.verdicts import Attempt

        if self.loss is None:
            raise ValueError("only a report that compares gradients on a graph can be drawn")
        marks, attempts = {}, {}
        for node, row in [(row.node, row) for row in self.rows if row.node]:
            status = "right" if row.status == "ok" else "inherited" if row.origins else row.status
            marks[node] = status, f"{row.key} {row.note}" if status == "wrong" else ""
            if row.status != "ok":
                attempts[node] = Attempt(row._remark, given=row.manual, right=row.automatic)
        for row in self.mistakes:
            for key, node, written, should_be in row.origins:
                marks[node] = "wrong", f"{row.key} {row.note}. Yours: {written}"
                here = f" The mistake is made here, in {key}." * (node is not row.node)
                remark = row._remark + here + (f" See {row.place}" if row.place else "")
                known = attempts.get(node, Attempt())
                attempts[node] = known._replace(remark=remark, written=written, should_be=should_be)
        return Drawing(self.loss, show=show, marks=marks, attempts=attempts)

    def text(self, hint: bool = False) -> str:
        """The table and the advice; with `hint`, no right formula."""
        parts = [table(self._cells()) if self.rows else "", self._verdict(hint), *self.notes]
        return "\n\n".join(filter(None, parts))

    def _verdict(self, hint: bool = False) -> str:
        count = len(self.rows)
        words = "The gradient is right." if count == 1 else f"All {count} gradients are right."
        if not self.ok:
            words = self.hint if hint else self.advice
        if not self.doubts:
            return words
        doubt = (
            "This check cannot tell whether the gradients that passed are right: here rounding "
            f"could hide a mistake{'' if hint else f', such as {printable(self.doubts[-1])}'}. "
            "Compare again in float64, with weights of order 1."
        )
        return doubt if self.ok else f"{words}\n\n{doubt}"

    def _cells(self) -> list[list[str]]:
        cells = [["gradient", "status", "error", "remark"]]
        for row in self.rows:
            remark = row.note if row.status in ("ok", "inherited") else row.cause or ""
            error = f"{row.error:.1e}" if np.isfinite(row.error) else "-"
            cells.append([row.key, row.status, error, remark])
        return cells

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Iterable[str], style: str = "") -> str:
            cell = f'<{tag} style="text-align:left;padding-right:1.5em;{style}">{{}}</{tag}>'
            return f"<tr>{''.join(cell.format(html.escape(text)) for text in cells)}</tr>"

        header, *body = self._cells()
        lines = [line("th", header)]
        for row, cells in zip(self.rows, body):
            weight = "bold" if row.status == "wrong" else "normal"
            colour = COLOURS.get(row.status, "inherit")
            lines.append(line("td", cells, f"color:{colour};font-weight:{weight}"))
        words = html.escape("\n\n".join([self._verdict(), *self.notes]))
        # The classes keep MathJax away from a name with dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{"".join(lines)}</table>'
            f'<pre style="white-space:pre-wrap">{words}</pre></div>'
        )


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns that line up, also under wide letters such as Hangul."""

    def width(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)

    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*rows)]
    padded = [[cell + " " * (n - width(cell)) for cell, n in zip(row, widths)] for row in rows]
    return "\n".join("  ".join(row).rstrip() for row in padded)


def plain_cause(has_shape: bool, ratio: float | None) -> str:
    """As much as the numbers tell, of a gradient that is `ratio` times the right one."""
    if ratio and abs(ratio - 1) > 1e-4:
        return "scale" if ratio > 0 else "sign"
    return "unknown" if has_shape else "shape"


def symptom(
    given: np.ndarray, shape: Shape, cause: str, ratio: float | None = None, digits: int = 6
) -> str:
    """What is wrong with a gradient, to follow its key. It is `ratio` times the right one."""
    if given.shape != shape:
        return f"has shape {given.shape}, but must have {shape}"
    if not np.isfinite(given).all():
        return "holds NaN" if np.isnan(given).any() else "holds infinity"
    if not given.any():
        return "is all zeros"
    if ratio and cause in ("scale", "sign") and abs(ratio - 1) > 1e-3:
        return "has the wrong sign" if abs(ratio + 1) < 1e-3 else off_by(ratio, digits)
    return f"is wrong: {CAUSES[cause]}"


def off_by(factor: float, digits: int = 6) -> str:
    if factor == -1:
        return "has its sign flipped"
    if factor < 0:
        return f"is {factor:.{digits}g} times what it should be"
    return f"is {max(factor, 1 / factor):.{digits}g} times too {'large' if factor > 1 else 'small'}"


def entry(key: str, flat_index: int | np.integer, shape: Shape) -> str:
    """`dW1[2, 0]`."""
    index = ", ".join(map(str, np.unravel_index(flat_index, shape)))
    return f"{key}[{index}]" if shape else key
