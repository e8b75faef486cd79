"""Put the lines that were found into a report's rows."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping

import numpy as np

from ..code.watching import FAILURES
from ..report import CAUSES, Row
from .locating import Finding, Key, Locator

# Of the details from `compare`: those that hold however the learner has spelled the line, and those
# that would not help.
IN_WORDS = re.compile("stands where|keepdims=True is|after its update|the factor \\w+ is")
UNREADABLE = re.compile(r"^hand in|^either side|^where |…|#\d|.{130}")


def mark_lines(rows: Mapping[Key, Row], locator: Callable[[], Locator]) -> bool:
    """Give each mistake its line. True if an edit has proved one.

    The rows are in backward order. What an earlier row's line accounts for only inherits.
    """
    findings = []
    with contextlib.suppress(*FAILURES):
        findings = locator().findings({key: row.cause for key, row in rows.items()})
    for finding in findings:
        first, *others = (row for key, row in rows.items() if key in finding.gradients)
        mark(first, finding)
        for row in others:
            if finding.edit or row.cause == "unknown":
                row.status, row.cause, row.note = "inherited", None, f"from line {first.line}"
    for row in rows.values():
        row.details = [text for text in row.details if not UNREADABLE.search(text)]
    return any(finding.edit for finding in findings)


def mark(row: Row, finding: Finding) -> None:
    """The graph's cause stands, unless it is vaguer than that of the edit."""
    row.place = finding.place
    if (edit := finding.edit) is None:
        return
    is_vague = row.cause in (None, "unknown") or row.cause == "operand" != edit.cause
    is_vague |= row.cause == "shape" and np.shape(row.manual) == np.shape(row.automatic) != ()
    explains_shape = edit.cause in ("axis", "operand") and "keepdims" not in edit.new
    if is_vague or (row.cause == "shape" and explains_shape):
        row.cause, row.note = edit.cause, f"is wrong: {CAUSES[edit.cause]}"
    kept = [] if is_vague else [text for text in row.details if IN_WORDS.search(text)]
    row.status = "wrong"
    row.details = [*kept, finding.advice]
