"""The process in which one file's code runs. It reads a task as JSON, and writes what it found."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import faulthandler
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from ..checking.check.explaining import Checked
from ..checking.code.source import crash_place, describe_crash
from ..checking.code.watching import FAILURES, Watch, undisturbed
from ..checking.report import Row
from .confinement import confine
from .grading import Grader
from .reading import Unusable
from .results import Part, Task

NUMPY_1 = {
    "float": float, "int": int, "Inf": np.inf, "NaN": np.nan,
    "mat": np.asmatrix, "product": np.prod, "row_stack": np.vstack,
}  # fmt: skip
SEARCH_SECONDS = 30  # then searches are cut short, so that what has been found is not lost


def main() -> None:
    request = json.load(sys.stdin)
    task = Task(**request["task"])
    sources = {
        path: {int(n): text for n, text in cells.items()}
        for path, cells in request["sources"].items()
    }
    # The file's prints go nowhere, and `input()` finds no input.
    out, stack = (os.fdopen(os.dup(n), "w") for n in (1, 2))
    nowhere = open(os.devnull, "r+", errors="replace")  # noqa: SIM115
    for descriptor in 0, 1, 2:
        os.dup2(nowhere.fileno(), descriptor)
    sys.stdin = sys.stdout = sys.stderr = nowhere
    del sys.argv[1:]  # for a file that parses its own arguments
    faulthandler.enable(stack)
    Watch.alarm = lambda: _alarm(task.seconds, stack)
    deadline = time.monotonic() + SEARCH_SECONDS + task.seconds
    Watch.is_late = lambda: time.monotonic() > deadline
    vars(np).update(NUMPY_1)
    confine(os.getcwd(), request["packages"])
    json.dump([vars(part) for part in parts_of(sources, task)], out)
    out.flush()
    os._exit(0)  # without waiting for threads that the file has started


@contextlib.contextmanager
def _alarm(seconds: float, stack: TextIO) -> Iterator[None]:
    """This watchdog needs no help from Python, so it also stops a loop inside compiled code."""
    faulthandler.dump_traceback_later(seconds, file=stack, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def parts_of(sources: dict[str, dict[int, str]], task: Task) -> list[Part]:
    """One for each backward pass in the first of `sources`."""
    try:
        with undisturbed(), contextlib.ExitStack() as edits:
            found = list(Grader(sources, task, edits).reports())
    except Unusable as error:
        return [Part("", failure="unusable", message=str(error))]
    except BaseException as error:  # whatever the file does, it gets a result
        theirs = not isinstance(error, Exception) and crash_place(error)
        return [Part("", failure="crash" if theirs else "unusable", message=describe_crash(error))]
    parts: dict[object, Part] = {}
    for name, required, report in found:  # several passes may fail by one helper's line
        key = (report.status, report.place) if report.place and report.rows else len(parts)
        parts.setdefault(key, _part(name, required, report, task))
    return list(parts.values())


def _part(name: str, required: bool, report: Checked, task: Task) -> Part:
    place = report.place
    places = [p for p in (place, *[row.place for row in report.rows]) if p]
    has_cause = report.rows and not (report.failure and report.cause == "unknown")
    advice = report.hint if task.hint else report.advice
    part = Part(
        function=(report.failure != "unusable" and place and place.function) or name,
        required=required,
        failure=report.failure,
        is_proved=report.is_proved,
        evidence=[list(dataclasses.astuple(slopes)) for slopes in report.evidence],
        gradients=[{key: g.tolist() for key, g in point.items()} for point in report.gradients],
        first_wrong=report.first_wrong,
        cause=report.cause if has_cause else None,
        line=report.line,
        cell=place.cell if place else None,
        marked=[[p.cell or 0, p.line] for p in places if not p.module],
        rows=list(map(_row, report.rows)),
        message="\n".join(filter(None, [advice, *report.notes])),
        report=report.text(task.hint),
    )
    if task.pictures and report.loss is not None:
        with contextlib.suppress(*FAILURES):
            part.picture = base64.b64encode(_picture(report, task.hint).encode()).decode()
    return part


def _row(row: Row) -> dict[str, object]:
    fields = {name: getattr(row, name) for name in ("key", "status", "cause", "line")}
    return fields | {"error": row.error if math.isfinite(row.error) else None}


def _picture(report: Checked, hint: bool) -> str:
    """The backward pass has the right formulas on it, so a hint shows the forward pass alone."""
    for row in report.rows if hint else ():
        row.note, row.origins = "is wrong", []
    return report.draw("forward" if hint else "both")._repr_svg_()
