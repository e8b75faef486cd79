"""The training step around a backward pass that is right: how it adds up and applies the gradients.

Momentum, Adam, clipping and weight decay all change a step, so it is held only to what they share.
On one example, each weight moves downhill. In a mini-batch, not only the last example counts.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import itertools
import linecache
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType

import numpy as np

from ..checking.check.examples import SIZE
from ..checking.check.explaining import Checked, report_on
from ..checking.check.judging import Judge, Verdict
from ..checking.check.search import Attempt, Search
from ..checking.code.roles import role_of
from ..checking.code.source import name_of, nodes, reach
from ..checking.code.state import Path, is_learned, same, spelled
from ..checking.code.watching import FAILURES, Line, Watch
from ..checking.locate.locating import Locator, Outcome
from ..checking.locate.sites import Edit, Site
from ..checking.report import Row
from .calls.loops import is_over_layers

Step = dict[Path, np.ndarray]  # what is subtracted from each weight
EFFORT = 0.3  # of a search for the call, as a share of the usual
UPHILL = "sign", "is applied with the wrong sign: the step makes the loss larger"
LAST_ONLY = "missing-term", "is not added up: only the last example of a mini-batch counts"


class Picker:
    """Decides which items the loops over examples take. Each takes its first, unless told more."""

    def __init__(self) -> None:
        self.count = 0  # of the loops
        self.orders: dict[int, Sequence[int]] = {}

    def __call__(self, loop: int, items: Iterable[object]) -> Iterator[object]:
        first = list(itertools.islice(items, 2))
        for n in self.orders.get(loop, [0]):
            np.random.seed(n)  # the loop's body may draw its example at random
            random.seed(n)
            yield from first[n : n + 1]

    @contextlib.contextmanager
    def installed(self, step: FunctionType, backward: FunctionType) -> Iterator[None]:
        """In the loops on the way from `step` to `backward`, and in those over a mini-batch."""
        with contextlib.ExitStack() as edits:
            for function in reach(step):
                leads_there = function is step or backward in reach(function)[1:]
                function.__globals__["__builtins__"]["_picked_"] = self
                for loop in [n for n in nodes(function) if isinstance(n, ast.For)]:
                    is_batch = "pairs" in (role_of(name_of(n)) for n in ast.walk(loop.iter))
                    is_own = loop.iter.lineno != loop.body[0].lineno  # not added by `Loop.function`
                    if is_own and (leads_there or is_batch) and not is_over_layers(loop):
                        new = f"_picked_({self.count}, {ast.unparse(loop.iter)})"
                        site = Site(function, loop, loop.iter)
                        edits.enter_context(site.edited(Edit("", loop.iter, new)))
                        self.count += 1
            yield


def check_step(
    step: FunctionType, search: Search, backward: FunctionType, right: Attempt
) -> Checked | None:
    """A report with a row for each mistake, or with none. None if the step cannot be judged.

    `search` finds the call of `step`, and `right` is the attempt that `backward` has passed.
    """
    picker = Picker()
    with contextlib.suppress(*FAILURES), picker.installed(step, backward):
        attempt = _call(search, right)
        if not (verdict := attempt.verdict) or verdict.objective.kind == "layer":
            return None
        if fitting := _fitting(verdict):
            # What is named like a weight and leaves the loss as it is, is a momentum or the like.
            state = {p: np.zeros_like(verdict.judge.inputs[p]) for p in verdict.silent}
            verdict.judge.point |= state
            verdict.judge.inputs |= state
            return Update(fitting, picker).report(backward)
        return None if picker.count else _check_upstream(attempt, backward)
    return None


def _call(search: Search, right: Attempt) -> Attempt:
    """First with the choices that suited the backward pass, and then with only its sizes."""
    chosen, supply = right.examples.chosen, search.examples
    sizes = {q: answer for q, (answer, _, kind) in right.examples.asked.items() if kind == SIZE}
    search.examples = lambda new: supply({"pairs": 2, **sizes, **new})
    first = search.attempt(chosen)
    return first if first.verdict and _fitting(first.verdict) else search.best(EFFORT)


def _fitting(verdict: Verdict) -> Verdict | None:
    """A verdict on a loss whose gradients these are, each but for a factor."""
    judge = verdict.judge
    named = {p: claim for p, claim in judge.claims(Watch())[0].items() if not claim.is_step}
    readings = [claims for claims in (named, verdict.claims) if claims]
    own = (judge.weigh(verdict.objective, claims) for claims in readings)
    usual = (judge.with_assumed_loss([claims]) for claims in readings)  # its own may only be logged
    for v in filter(None, itertools.chain(own, usual)):
        if v.slopes.keys() - v.silent and all(
            v.slopes[p].ratio and v.claims[p].value.size > 1 for p in v.wrong - v.silent
        ):
            return v
    return None


def _check_upstream(attempt: Attempt, backward: FunctionType) -> Checked | None:
    """Whether the step hands the backward pass a wrong gradient of the step's own loss."""
    verdict = attempt.verdict
    assert verdict
    if verdict.objective.kind != "own" or verdict.right or attempt.examples.guessed:
        return None
    report = report_on(attempt, own_fault=False, graph=False)
    before = itertools.takewhile(lambda line: not _is_in(backward, line), attempt.watch.lines)
    places = {(code.co_qualname, number) for code, number in before}
    return report if report.is_proved and report.place and report.place[:2] in places else None


@dataclass
class Update:
    """What a step does to the weights, at the point and under the loss of a verdict."""

    verdict: Verdict
    picker: Picker

    def step(self, watch: Watch, loop: int = 0, order: Sequence[int] = (0,)) -> Step:
        self.picker.orders = {loop: order}
        try:
            return _step(self.verdict.judge, watch)
        finally:
            self.picker.orders = {}

    def from_zero(self, path: Path, watch: Watch) -> np.ndarray:
        """One weight's step when that weight is zero, where weight decay has no part in it."""
        judge = copy.copy(self.verdict.judge)
        zero = {path: np.zeros_like(judge.inputs[path])}
        judge.point, judge.inputs = judge.point | zero, judge.inputs | zero
        return _step(judge, watch).get(path, zero[path])

    def slope(self, path: Path, step: np.ndarray) -> float:
        """Of the loss along a step from zero: negative if the step goes downhill."""
        judge, loss = self.verdict.judge, self.verdict.objective
        move = np.asarray(1e-6 * step / np.linalg.norm(step))
        after, before = (loss(judge.forward({path: np.asarray(x)})) for x in (-move, move))
        # A loss below zero may be a log-likelihood, which is meant to climb.
        return float(after - before) if after > 0 and abs(after - before) > 1e-13 * after else 0

    def sums(self, weights: Iterable[Path]) -> tuple[int, set[Path], set[Path]]:
        """The loop over a mini-batch, the weights that it sums for, and those that it does not."""
        found = 0, set[Path](), set[Path]()
        for loop in range(self.picker.count):
            with contextlib.suppress(*FAILURES):
                orders = (0, 0), (0, 1), (1, 0), (1, 1)
                aa, ab, ba, bb = (self.step(Watch(), loop, order) for order in orders)
                if not found[2] and (varying := {p for p in weights if not same(aa[p], bb[p])}):
                    dropped = {p for p in varying if same(ab[p], bb[p]) and same(ba[p], aa[p])}
                    found = loop, {p for p in varying if _close(ab[p], ba[p])}, dropped
        return found

    def report(self, backward: FunctionType) -> Checked | None:
        steps = {p: self.from_zero(p, Watch()) for p in self.step(Watch())}
        slopes = {p: slope for p, x in steps.items() if x.any() and (slope := self.slope(p, x))}
        if not slopes:
            return None
        uphill = {p for p in slopes if slopes[p] > 0}
        loop, summed, dropped = self.sums(slopes)
        faults = dict.fromkeys(dropped, LAST_ONLY) | dict.fromkeys(uphill, UPHILL)
        if not faults:
            return Checked([])

        def run(watch: Watch) -> Outcome:
            """An edit mends it if each step points downhill, in any order of the examples."""
            new = {p: self.from_zero(p, watch) for p in slopes}
            wrong = {p for p in new if not _is_along(new[p], -np.sign(slopes[p]) * steps[p])}
            if summed | dropped:
                new, swapped = (self.step(watch, loop, order) for order in ((0, 1), (1, 0)))
                wrong |= {p for p in summed | dropped if not _close(new[p], swapped[p])}
            return Outcome({p: new[p] for p in slopes}, frozenset(wrong), dict.fromkeys(uphill, -1))

        def rows() -> dict[Path, Row]:
            return {
                p: Row(f"d{spelled(p)}", "wrong", cause=faults[p][0], note=faults[p][1])
                for p in reversed(slopes)
                if p in faults
            }

        # A sign can be turned on many lines. The likeliest is an update that adds its step, and
        # next come those after the right backward pass.
        lines = self.verdict.judge.backward_lines()
        last = max([i for i, line in enumerate(lines) if _is_in(backward, line)], default=0)
        adding = [line for line in lines if uphill and _adds_at_a_rate(line)]
        for suspects in filter(None, [adding, lines[last + 1 :], lines]):
            if Locator(run, suspects).mark(marked := rows()):
                return Checked(list(marked.values()), is_proved=True)
        return Checked(list(rows().values()))


def _is_in(function: FunctionType, line: Line) -> bool:
    return line[0].co_qualname == function.__code__.co_qualname


def _adds_at_a_rate(line: Line) -> bool:
    text = linecache.getline(line[0].co_filename, line[1])
    return "rate" in map(role_of, re.findall(r"\+=?[ (]*(?:self\.)?(\w+)", text))


def _step(judge: Judge, watch: Watch) -> Step:
    steps = {p: claim.value for p, claim in judge.claims(watch)[-1].items() if claim.is_step}
    return {p: x for p, x in steps.items() if is_learned(p) and x.shape == judge.inputs[p].shape}


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, 1e-9, 1e-12)


def _is_along(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.vdot(a, b) > 0.99 * np.linalg.norm(a) * np.linalg.norm(b))
