"""A verdict at a point that can bear one: at no kink, and with no momentum or stray penalty."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from ..code.roles import role_of
from ..code.state import numbers, role_at
from ..code.watching import FAILURES, Watch
from .examples import NoCall
from .judging import AtKink, Judge, Verdict
from .trials import Trial


def judged(trial: Trial, watch: Watch, points: list[int]) -> Verdict:
    """The verdict at the first of these points that is at no kink."""
    try:
        verdict = Judge(trial, points[0], watch).verdict()
    except Exception as error:
        # A drawn point may lie where the function is not defined. The given one does not.
        others = [n for n in points[1:] if n == 0 or isinstance(error, AtKink)]
        if not others:
            raise
        return judged(trial, watch, others)
    verdict = _without_memory(verdict) or verdict
    return _without_penalty(verdict) or verdict


def has_one_rate(right: Verdict) -> bool:
    """Whether an update that seems right has the same rate at another point.

    With one example and one output, a wrong slope at the output only scales all gradients.
    """
    steps = [path for path in right.right if right.claims[path].is_step]
    with contextlib.suppress(*FAILURES):
        other = judged(right.judge.trial, Watch(), [right.judge.number + 1]) if steps else right
        rates = [(right.factors[p], other.factors[p]) for p in steps if p in other.right]
        return all(math.isclose(*pair, rel_tol=10 * right.judge.tolerance) for pair in rates)
    return True


def _without_memory(verdict: Verdict) -> Verdict | None:
    """What is updated beside a weight of its shape, and has no part in the loss, is a momentum."""
    judge, used = verdict.judge, verdict.slopes.keys() - verdict.silent
    shapes = {judge.inputs[p].shape for p in used}
    idle = [p for p in verdict.silent & verdict.wrong if verdict.claims[p].is_step]
    given = numbers(judge.trial.state)
    is_viewed = lambda p: any(np.shares_memory(given[p], given[q]) for q in used)
    memory = [p for p in idle if judge.inputs[p].shape in shapes and not is_viewed(p)]
    zeros = {p: np.zeros_like(judge.inputs[p]) for p in memory}
    return Judge(judge.trial, judge.number, judge.watch, zeros).verdict() if zeros else None


def _without_penalty(verdict: Verdict) -> Verdict | None:
    """A backward pass may add a penalty's gradient where the penalty itself is added elsewhere."""
    judge, trial = verdict.judge, verdict.judge.trial
    scalars = [path for path, x in numbers(trial.state).items() if not np.ndim(x)]
    zeros = {path: np.zeros(()) for path in scalars if role_at(path) == "penalty"}
    taken = [name for c in trial.calls if c.job in ("loss", "both") for name in c.arguments or ()]
    if not (verdict.wrong and zeros) or "penalty" in map(role_of, taken):
        return None
    if verdict.objective(judge.forward(zeros)) != verdict.objective(judge.seen):
        return None
    with contextlib.suppress(NoCall):
        verdict = Judge(trial, judge.number, judge.watch, judge.fixed | zeros).verdict()
        verdict.notes.append("The loss has no penalty in it, so the penalty was set to 0.")
    return verdict
