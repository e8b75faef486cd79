"""What became of each file, and the whole class as a table, as JSON or as CSV."""

from __future__ import annotations

import collections
import csv
import io
import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..checking.report import CAUSES, table
from ..common.names import printable
from ..network.model import Network
from .gathering import HandIn

# The statuses of a file that did not get as far as a cause.
FAILURES = ("crash", "syntax-error", "timeout", "unfinished", "unusable")
WORST_FIRST = ("wrong", *FAILURES, "ok")
LONGEST = 20_000  # characters of one report
NOT_FOUND = "no backward pass was found in it; --function NAME names one"
ADVICE = "To name the functions and their arguments yourself: tg.check(forward, backward, *args)"


@dataclass(frozen=True)
class Task:
    function: str | None = None
    layers: list[int] | None = None  # with these three, the network that a backward pass is for
    activations: list[str] | None = None
    l2: float | None = None
    seconds: float = 10
    hint: bool = False
    pictures: bool = False

    @property
    def is_network(self) -> bool:
        return bool(self.layers or self.activations) or self.l2 is not None

    def network(self) -> Network:
        return Network(self.layers or [3, 4, 1], self.activations, l2=self.l2 or 0.0)


@dataclass
class Part:
    """What a file's process says of one backward pass. It holds no verdict, only the evidence."""

    function: str
    required: bool = True  # whether the file can be right only if this has been checked
    failure: str | None = None
    is_proved: bool = False  # whether an edit of the marked line makes its gradients right
    evidence: list[list[Any]] = field(default_factory=list)  # the fields of each `Slopes`
    gradients: list[dict[str, object]] = field(default_factory=list)  # at each point of the network
    first_wrong: str | None = None
    cause: str | None = None
    line: int | None = None
    cell: int | None = None
    marked: list[list[int]] = field(default_factory=list)  # the cell and line of each mistake
    rows: list[dict[str, object]] = field(default_factory=list)
    message: str = ""  # the advice, or what failed and at which line
    report: str = ""  # the full table and advice
    picture: str = ""  # an SVG image in base 64

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Part:
        """Checked code could have written anything, so each field is made what it should be."""
        part = cls(**fields)
        if part.failure not in (None, *FAILURES) or part.cause not in (None, *CAUSES):
            raise ValueError("it is no result")
        text = lambda x: "\n".join(map(printable, str(x)[:LONGEST].split("\n")))
        part.function, part.message, part.report = map(
            text, (part.function, part.message, part.report)
        )
        part.first_wrong = part.first_wrong and text(part.first_wrong)
        part.line, part.cell = (x and int(x) for x in (part.line, part.cell))
        part.marked = [[int(cell), int(line)] for cell, line in part.marked]
        part.rows, part.picture = [dict(row) for row in part.rows], str(part.picture)
        return part


@dataclass
class Result:
    file: str
    status: str  # one of WORST_FIRST
    parts: list[tuple[Part, str]]  # each with its status, the worst first
    is_hand_in: bool = True  # False for what was found in a folder, and has no backward pass
    cells: dict[int, str] = field(default_factory=dict)  # its source, for a page

    @classmethod
    def of(cls, hand_in: HandIn, parts: list[tuple[Part, str]], cells: dict[int, str]) -> Result:
        if not parts:
            part = Part("", message=f"{NOT_FOUND}\n{ADVICE}")
            return cls(hand_in.name, "unusable", [(part, "unusable")], hand_in.named, cells)

        def rank(judged: tuple[Part, str]) -> tuple[bool, int, bool]:
            """What could not be checked keeps a file from being right, unless it is a helper."""
            part, status = judged
            is_excused = status == "unusable" and not part.required
            return is_excused, WORST_FIRST.index(status), not part.is_proved

        parts = sorted(parts, key=rank)
        return cls(hand_in.name, parts[0][1], parts, hand_in.counts, cells)

    @property
    def worst(self) -> Part:
        return self.parts[0][0]

    @property
    def group(self) -> str:
        return (self.status == "wrong" and self.worst.cause) or self.status

    @property
    def unchecked(self) -> str:
        names = [part.function for part, status in self.parts if status == "unusable"]
        return f"not checked: {', '.join(names)}" if names else ""

    @property
    def report(self) -> str:
        titled = len(self.parts) > 1
        texts = [
            f"== {part.function}: {status}\n\n" * titled + (part.report or part.message)
            for part, status in self.parts
        ]
        return "\n\n".join(texts)


def as_text(results: Sequence[Result], unread: Sequence[str] = ()) -> str:
    """The full report for one hand-in; for a class, one table grouped by cause."""
    apart = [result.file for result in results if not result.is_hand_in]
    results = [result for result in results if result.is_hand_in]
    if len(results) == 1:
        paragraphs = [f"{printable(results[0].file)}: {results[0].status}", results[0].report]
    else:
        paragraphs = _class_table(results) if results else []
    if apart:
        names = "".join(f"\n  {printable(name)}" for name in apart)
        paragraphs.append(f"Not counted, as no backward pass was found in them:{names}")
    if unread:
        names = printable(", ".join(unread[:5])) + f" and {len(unread) - 5} more" * (
            len(unread) > 5
        )
        paragraphs.append(f"Not read, as they are not code: {names}")
    return "\n\n".join(paragraphs)


def _class_table(results: Sequence[Result]) -> list[str]:
    counts = collections.Counter(result.group for result in results)
    groups = sorted(counts, key=lambda g: (g == "ok", g in FAILURES, -counts[g], g))
    cells = [["cause", "file", "first wrong", "line", "remark"]]
    for group in groups:
        label = f"{group} ({counts[group]})"
        for result in (r for r in results if r.group == group):
            part = result.worst
            said = part.message.partition("\n")[0] if group != "ok" else result.unchecked
            remark = textwrap.shorten(said, 70, placeholder=" ...")
            line = str(part.line or "") + f" of cell {part.cell}" * bool(part.cell)
            cells.append([label, result.file, part.first_wrong or "", line, remark])
            label = ""
    summary = f"{counts['ok']} of {len(results)} files are right."
    if groups[0] in CAUSES and groups[0] != "unknown" and counts[groups[0]] > 1:
        summary += f" The commonest first mistake: {CAUSES[groups[0]]}."
    return [table(cells), summary]


def as_json(results: Sequence[Result]) -> str:
    def record(result: Result) -> dict[str, object]:
        fields = ("function", "first_wrong", "cause", "line", "cell", "message", "rows")
        return {
            "ok": result.status == "ok", "file": result.file, "status": result.status,
            **{name: getattr(result.worst, name) for name in fields},
            "hand_in": result.is_hand_in,
            "checked": {p.function: status for p, status in result.parts[::-1] if p.function},
        }  # fmt: skip

    return json.dumps(list(map(record, results)), indent=2)


def as_csv(results: Sequence[Result]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["file", "status", "first_wrong", "cause", "message"])
    for result in results:
        part = result.worst
        message = " | ".join(line.strip() for line in part.message.splitlines())
        cells = [result.file, result.status, part.first_wrong or "", part.cause or "", message]
        writer.writerow(map(_inert, cells))
    return out.getvalue().rstrip("\n")


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts with = + - or @. An apostrophe keeps it text."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) else cell
