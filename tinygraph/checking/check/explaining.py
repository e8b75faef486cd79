"""From an attempt to a report. The graph and `compare` name the cause, and `locate` the line."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType

import numpy as np

from ...engine.tensor import gradients_flow
from ...frontend.tensor import Tensor, parameter
from ..code.passes import blank_in
from ..code.source import at_line, crash_place, describe_crash, is_misfit, last_line, place
from ..code.state import Path, is_learned, role_at, spelled, walk
from ..code.watching import FAILURES, TooLong, Watch
from ..compare.compare import compare_within
from ..locate.locating import Locator, Outcome
from ..report import Place, Report, Row, plain_cause, symptom
from .examples import EXAMPLES, NoCall
from .judging import Judge, Verdict
from .points import judged
from .search import Attempt
from .slopes import Slopes
from .trials import Trial

BUDGET = 1e8  # for the search in the graph, which here has the search in the source beside it
MOST_GRAPH_LINES = 3000  # a forward pass that runs more of them has too long a graph to help
NO_LOSS = "no loss of yours was run, and neither the cross-entropy nor the squared error fits"
NO_GUESS = "tinygraph had to guess the call or the loss, and no guess gave these gradients"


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


def report_on(attempt: Attempt, own_fault: bool, graph: bool) -> Checked:
    """`own_fault`: whether an error is the learner's. `graph`: build one even if all is right."""
    if (verdict := attempt.verdict) is None:
        return _failed(attempt, own_fault)
    if attempt.ok and (report := _mended(attempt.plainest)) is not None:
        return report
    report = _explained(verdict, graph, attempt.examples.notes)
    is_simple = lambda report: report.is_proved and len(report.mistakes) == 1
    if verdict.objective.kind == "assumed" and not (verdict.right or is_simple(report)):
        others = (_explained(rival, graph, attempt.examples.notes) for rival in verdict.rivals)
        report = next(filter(is_simple, others), report)
    if not verdict.wrong or report.is_proved:
        return report
    is_doubtful = attempt.is_guess or not attempt.has_right_shapes
    if is_doubtful and (mended := _mended(attempt.plainest)) is not None:
        return mended
    is_lossless = verdict.objective.kind == "assumed" and not attempt.examples.guessed
    said = NO_LOSS if is_lossless else NO_GUESS
    return Checked([], crash=said, failure="unusable") if attempt.is_guess else report


def _explained(verdict: Verdict, graph: bool, on_call: list[str]) -> Checked:
    rows, J = {path: _row(verdict, path) for path in _backward_order(verdict)}, None
    if verdict.wrong or graph:
        with contextlib.suppress(*FAILURES):  # the verdict never depends on tensors getting through
            J = _diagnose(rows, verdict)
    is_proved = bool(verdict.wrong) and _locator(verdict, J).mark(rows)
    notes = [*_assumptions(verdict), *_suspicions(verdict), *on_call, *verdict.notes]
    evidence = list(verdict.slopes.values())
    return Checked(list(rows.values()), notes, J, evidence=evidence, is_proved=is_proved)


def _backward_order(verdict: Verdict) -> list[Path]:
    """The last layer first, and within a layer the weights before the input."""

    def layer(path: Path) -> list[int]:
        return [-int(n) for n in re.findall(r"\d+", spelled(path))] or [0]

    return sorted(verdict.slopes, key=lambda path: (not is_learned(path), layer(path)))


def _row(verdict: Verdict, path: Path) -> Row:
    """As much as the finite differences tell."""
    slopes, claim = verdict.slopes[path], verdict.claims[path]
    manual = claim.value / verdict.factors[path] if claim.is_step else claim.value
    row = Row(claim.key, "ok", manual, None, slopes.error, note="from the update" * claim.is_step)
    if path not in verdict.wrong:
        return row
    if claim.is_missing:
        return Row(claim.key, "wrong", cause="unknown", note="is missing from the result")
    ratio = _telling_ratio(verdict, path)
    cause = plain_cause(bool(slopes.claimed), ratio)
    shape = manual.shape if slopes.claimed else verdict.judge.inputs[path].shape
    row.status, row.cause, row.note = "wrong", cause, symptom(manual, shape, cause, ratio, digits=4)
    return row


def _telling_ratio(verdict: Verdict, path: Path) -> float | None:
    """The factor that a gradient is off by. But one number is always some multiple of another."""
    ratio, size = verdict.slopes[path].ratio, verdict.claims[path].value.size
    return ratio if size > 1 or verdict.common_ratio or _is_whole(ratio or 1) else None


def _is_whole(ratio: float) -> bool:
    """Whether it, or its inverse, is a whole number."""
    size = max(abs(ratio), abs(1 / ratio))
    return abs(size - round(size)) < 1e-4


def _diagnose(rows: dict[Path, Row], verdict: Verdict) -> Tensor | None:
    """Run the forward pass on tensors, and take the causes and formulas from `compare`."""
    judge, objective = verdict.judge, verdict.objective
    if judge.forward_lines().count > MOST_GRAPH_LINES:
        return None
    names = {path: re.sub(r"\W+", "_", spelled(path)).strip("_") for path in rows}
    scale = 1 if objective.kind == "layer" else verdict.factor  # as the learner's gradients have it
    with gradients_flow(True):
        seen = judge.forward({p: parameter(judge.inputs[p], names[p]) for p in rows}, recorded=True)
        constants = [Tensor(x, name=name) for name, x in objective.constants.items()]
        J = objective.formula(*[seen[path] for path in objective.paths], *constants)
        if scale != 1:
            J = J / round(1 / scale) if scale < 1 and _is_whole(scale) else J * scale
    if not (isinstance(J, Tensor) and np.isclose(J.value, objective(judge.seen) * scale)):
        return None

    manual = {}
    for path in rows:
        value = verdict.claims[path].value * (scale / verdict.factors[path])
        fits = verdict.slopes[path].claimed
        manual[f"d{names[path]}"] = value.reshape(judge.inputs[path].shape) if fits else value
    path_of = dict(zip(manual, rows))
    keys = {key: rows[path].key for key, path in path_of.items()}  # as the learner spells them
    for theirs in compare_within(BUDGET, J, manual).rows:
        path = path_of[theirs.key]
        theirs.note = re.sub(r"\w+", lambda word: keys.get(word[0], word[0]), theirs.note)
        rows[path] = _merged(rows.pop(path), theirs)  # the graph knows the backward order
    return J


def _merged(row: Row, theirs: Row) -> Row:
    """`compare` explains a wrong row. It never overrules the verdict, or a measured factor."""
    row.node, row.automatic = theirs.node, theirs.automatic
    knows_more = theirs.cause != "unknown" or row.cause == "unknown"
    agrees = row.cause not in ("scale", "sign") or theirs.cause in (row.cause, None, "factor")
    agrees &= theirs.cause != "scale" or row.cause == "scale" or np.size(row.manual) > 1
    is_open = row.status == "wrong" and row.manual is not None
    if is_open and theirs.status != "ok" and knows_more and agrees:
        row.status, row.cause, row.note = theirs.status, theirs.cause, theirs.note
        row.details, row.origins = theirs.details, theirs.origins
    return row


def _locator(verdict: Verdict, J: Tensor | None) -> Locator:
    judge, objective = verdict.judge, verdict.objective

    def run(watch: Watch) -> Outcome:
        claims = next(
            {path: reading[path] for path in verdict.claims}
            for reading in judge.claims(watch)
            if all(reading[path].is_step == x.is_step for path, x in verdict.claims.items())
        )
        new = judge.weigh(objective, claims, verdict)
        ratios: dict[Hashable, float | None] = {p: _telling_ratio(new, p) for p in new.wrong}
        return Outcome({p: x.value for p, x in new.claims.items()}, frozenset(new.wrong), ratios)

    intact = lambda: objective(judge.forward({})) == objective(judge.seen)
    state = [x for _, x in walk(judge.trial.state) if isinstance(x, np.ndarray | list)]
    cost = 1 + sum(len(x) / 500 if isinstance(x, list) else x.size / 20_000 for x in state)
    return Locator(run, judge.backward_lines(), J, intact, cost)


def _assumptions(verdict: Verdict) -> Iterator[str]:
    objective, factor = verdict.objective, verdict.factor
    if objective.kind == "assumed":
        times = f", divided by {1 / factor:.4g}" if factor < 1 else f", times {factor:.4g}"
        times += " (the number of examples)" * (abs(factor * EXAMPLES - 1) < 1e-9)
        yield f"No loss of yours was run, so {objective.name} was assumed{times * (factor != 1)}."
    elif objective.name:
        yield f"{objective.name.capitalize()}."
    weights = [p for p in verdict.judge.inputs if is_learned(p) and p[0] != "globals"]
    if others := [spelled(p) for p in weights if p not in verdict.claims]:
        yield f"Not judged, as no gradient was found for them: {', '.join(others[:8])}."
    if objective.kind == "layer" and factor != 1 and any(map(is_learned, verdict.right)):
        yield "The weights' gradients are averaged over the examples, as in many courses."


def _suspicions(verdict: Verdict) -> Iterator[str]:
    """What the pattern of the wrong gradients says."""
    if (ratio := verdict.common_ratio) and len(verdict.slopes) > 1:
        yield f"All gradients are {ratio:.4g} times the right ones, and that is all that is wrong."
    if not (verdict.wrong and verdict.objective.kind == "own"):
        return
    other = None
    with contextlib.suppress(*FAILURES):
        other = None if ratio else verdict.judge.with_assumed_loss([verdict.claims])
    if other and not other.wrong:
        yield f"These are the right gradients of {other.objective.name}, but not of your loss."
    if not verdict.right or "penalty" in map(role_at, verdict.judge.point):
        yield "If you trust these gradients, the slip is in your forward pass or your loss."


# Code that did not get as far as a verdict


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


def _failed(attempt: Attempt, own_fault: bool) -> Checked:
    """The report on the attempt that got furthest, where none got through."""
    assert attempt.error
    if (report := _mended([*attempt.plainest, attempt])) is not None:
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


def _mended(attempts: Iterable[Attempt]) -> Checked | None:
    """The report on the first that failed in its backward pass, and is right after one edit."""
    for attempt in dict.fromkeys(attempts):
        error, trial = attempt.error, attempt.trial
        if error and trial and trial.is_past_forward and not attempt.examples.guessed:
            report = crashed(error)
            report.notes += attempt.examples.notes
            with contextlib.suppress(*FAILURES):
                mend_crash(report, _crash_locator(trial))
            if report.rows:
                return report
    return None


def _crash_locator(trial: Trial) -> Locator:
    """With no verdict to go by, each run is a whole check."""
    run = lambda watch: Outcome({}, frozenset(judged(trial, watch, [1]).wrong))
    return Locator(run, Judge(trial, 1, Watch()).backward_lines())


def mend_crash(report: Checked, locator: Locator) -> None:
    """One edit after which all is right shows that the fault is the learner's, and what it is."""
    row, *_ = report.mistakes or report.rows or [not_computed(report, "unknown")]
    if (error := report.error) and locator.mark_crash(row, error):
        report.rows = report.rows or [row]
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
