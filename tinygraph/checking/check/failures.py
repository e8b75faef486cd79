"""Reports on code that did not get as far as a verdict."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FunctionType

import numpy as np

from ..code.passes import blank_in
from ..code.source import at_line, crash_place, describe_crash, is_misfit, last_line, place
from ..code.watching import FAILURES, TooLong, Watch
from ..locate.locating import Locator, Outcome
from ..locate.marking import mark
from ..report import Place, Report, Row
from .examples import NoCall
from .judging import Judge, Slopes
from .search import Attempt
from .trials import Trial


@dataclass(eq=False, repr=False)
class Checked(Report):
    """A report on code. Its `status` also tells why there may be no verdict."""

    failure: str | None = None  # "unfinished", "crash", "syntax-error", "timeout" or "unusable"
    stopped_at: Place | None = None
    error: BaseException | None = None
    is_proved: bool = False  # whether an edit of the marked line makes its gradients right
    # The numbers from which another process can reach the verdict:
    evidence: list[Slopes] = field(default_factory=list)
    gradients: list[dict[str, np.ndarray]] = field(default_factory=list)  # at a network's points

    @property
    def status(self) -> str:
        return self.failure or ("ok" if self.ok else "wrong")

    @property
    def place(self) -> Place | None:
        return super().place or self.stopped_at


def unfinished(functions: Iterable[FunctionType]) -> Checked | None:
    for function in functions:
        if blank := blank_in(function):
            where = place(function.__code__.co_filename, function.__qualname__, blank.lineno)
            said = at_line(where, "this is not filled in yet")
            return Checked([], crash=said, failure="unfinished", stopped_at=where)
    return None


def crashed(error: BaseException, own_fault: bool = True) -> Checked:
    failure = "crash" if own_fault and not isinstance(error, NoCall) else "unusable"
    if failure == "crash" and isinstance(error, TooLong):
        failure = "timeout" if error.is_endless else "unusable"
    said = str(error) if isinstance(error, NoCall) else describe_crash(error)
    return Checked([], crash=said, failure=failure, stopped_at=crash_place(error), error=error)


def failed(attempt: Attempt, own_fault: bool) -> Checked:
    """The report on the attempt that got furthest, where none got through."""
    assert attempt.error
    if (report := mended([*attempt.plainest, attempt])) is not None:
        return report
    report = crashed(attempt.error, own_fault and bool(last_line(attempt.error)))
    report.notes += attempt.examples.notes
    if attempt.is_sure:
        report.failure, report.rows = None, [not_computed(report, "shape")]
        report.notes.append("It is right for two layers, and fails for three.")
    elif attempt.trial and report.failure == "unusable":
        tried = _calls_in_words(attempt.trial) or "one pass through the loop"
        report.notes.insert(0, f"tinygraph could not work out the call. It tried {tried}.")
    return report


def mended(attempts: Iterable[Attempt]) -> Checked | None:
    """The report on the first that failed in its backward pass, and is right after one edit."""
    for attempt in dict.fromkeys(attempts):
        error, trial = attempt.error, attempt.trial
        if error and trial and trial.is_past_forward and not attempt.examples.guessed:
            report = crashed(error)
            report.notes += attempt.examples.notes
            mend_crash(report, _whole_check(trial))
            if report.rows:
                return report
    return None


def _whole_check(trial: Trial) -> Callable[[], Locator]:
    def run(watch: Watch) -> Outcome:
        return Outcome({}, frozenset(Judge(trial, 1, watch).verdict().wrong))

    return lambda: Locator(run, Judge(trial, 1, Watch()).backward_lines())


def mend_crash(report: Checked, locator: Callable[[], Locator]) -> None:
    """One edit after which all is right shows that the fault is the learner's, and what it is."""
    error, finding = report.error, None
    if isinstance(error, Exception) and (line := last_line(error)):
        with contextlib.suppress(*FAILURES):
            finding = locator().mend_crash(line[2], line[0])
    if error and finding:
        report.rows = report.rows or [not_computed(report, "unknown")]
        mark((report.mistakes or report.rows)[0], finding)
        asserts_shape = isinstance(error, AssertionError) and "shape" in (report.crash or "")
        report.failure = None if is_misfit(error) or asserts_shape else "crash"


def not_computed(report: Checked, cause: str) -> Row:
    """A row for the variable that the failing line was to set."""
    text = report.stopped_at.text if report.stopped_at else ""
    assigned = re.match(r"""(?:\w+\[["'])?([\w.]+)[^=(]*=""", text)
    key = assigned[1] if assigned else "the result"
    return Row(key, "wrong", cause=cause, note="could not be computed")


def _calls_in_words(trial: Trial) -> str:
    def shown(name: str, value: object) -> str:
        return f"{name} of shape {value.shape}" if isinstance(value, np.ndarray) else name

    texts = []
    for call in trial.calls:
        given = list((call.arguments or {}).items())[bool(call.owner) :]
        arguments = ", ".join(shown(name, trial.state.get(path[0])) for name, path in given)
        texts += [f"{call.function.__name__}({arguments})"] * (call.function.__name__ != "<module>")
    return ", then ".join(texts)
