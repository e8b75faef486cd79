"""Find the call: change one choice at a time, and go on from the attempt that got furthest."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import NamedTuple

import numpy as np

from ..code.source import describe_crash, is_misfit, nodes
from ..code.state import numbers
from ..code.watching import FAILURES, Watch
from .examples import (
    CONVENTION,
    EXAMPLES,
    HARD,
    HIDDEN,
    LAST_RESORT,
    OFFERED,
    SIZE,
    Examples,
    NoCall,
)
from .judging import Verdict
from .points import has_one_rate, judged
from .trials import Trial

Chosen = Mapping[str, Hashable]
MOST_ATTEMPTS = 250
MOST_POINTS = 4
LARGEST = {"examples": 50, "side": 64, "outputs": 300}  # larger numbers in an error are others
WANTS_INDICES = re.compile(
    "truth value of an|as indices|valid indices|scalar index|as an integer|only 0-dimensional"
    "|be (a )?1-?[dD]"
)
BATCH_OF = {"1n": ["mn"], "n1": ["nm"]}  # the layouts of one example, and of several
MISMATCH = re.compile(r"(\d+)(?: \(dim \d\) != | is different from |\) \(\d+,)(\d+)")


class Progress(NamedTuple):
    """How far an attempt has got. The earlier fields weigh more."""

    has_verdict: bool = False
    lines: int = 0  # that ran before an error
    has_own_loss: bool = False
    is_right: bool = False
    score: float = 0
    has_right_shapes: bool = False


@dataclass(eq=False)
class Attempt:
    """What came of one set of choices: a verdict, or an error."""

    examples: Examples
    watch: Watch
    trial: Trial | None = None
    verdict: Verdict | None = None
    error: BaseException | None = None
    is_sure: bool = False  # the same call has given right gradients, at another point or setting
    plainest: Sequence[Attempt] = ()  # others that failed in the backward pass, on simpler guesses

    @property
    def ok(self) -> bool:
        return bool(self.verdict and not self.verdict.wrong)

    @property
    def progress(self) -> Progress:
        if not (verdict := self.verdict):
            return Progress(lines=len(self.watch.lines))
        has_own_loss = verdict.objective.kind != "assumed"
        return Progress(True, 0, has_own_loss, self.ok, verdict.score, self.has_right_shapes)

    @functools.cached_property
    def cost(self) -> float:
        """In attempts that fail at once. The more gradients are right, the less reason to go on."""
        entries = sum(np.size(x) for x in numbers(self.trial.state).values()) if self.trial else 0
        work = 1 + self.watch.count / 3000 + entries / 30_000
        if not self.verdict:
            return work
        return 4 * work + (6 + 25 * self.verdict.score if self.has_right_shapes else 2)

    @property
    def has_right_shapes(self) -> bool:
        return bool(self.verdict and all(s.claimed for s in self.verdict.slopes.values()))

    @property
    def fits(self) -> bool:
        """Whether all shapes are right, and some values too, or all but for a factor."""
        verdict = self.verdict
        if not (verdict and self.has_right_shapes):
            return False
        entries = sum(claim.value.size for claim in verdict.claims.values())
        is_own = verdict.objective.kind == "own" and entries > 1
        return bool(verdict.right or (is_own and verdict.common_ratio))

    @property
    def is_guess(self) -> bool:
        """Whether wrong gradients may only show that the call or the loss was guessed wrongly."""
        verdict = self.verdict
        assert verdict
        is_assumed = verdict.objective.kind == "assumed"
        # One number is always some multiple of another, so it cannot bear out an assumed loss.
        telling = [p for p, claim in verdict.claims.items() if claim.value.size > is_assumed]
        telling += [p for p in verdict.right if not verdict.claims[p].is_step]  # at no free rate
        if self.is_sure or any(p in verdict.right or verdict.slopes[p].ratio for p in telling):
            return False
        is_loop = verdict.judge.trial.calls[0].job == "step" and not self.has_right_shapes
        is_optimised = verdict.is_update and verdict.judge.trial.has_optimizer
        return self.examples.guessed or is_assumed or is_optimised or is_loop

    @property
    def is_plain(self) -> bool:
        """Whether some gradients are right and others not, whatever is done with them later."""
        verdict = self.verdict
        if not (verdict and verdict.right):
            return False
        odd = [verdict.slopes[p].claimed and not verdict.slopes[p].ratio for p in verdict.wrong]
        return any(odd) and not self.examples.guessed

    @property
    def fails_between_layers(self) -> bool:
        """Whether the forward pass ran, and shapes then clashed in a loop back over the layers."""
        if not (self.trial and self.trial.is_past_forward and self.error and is_misfit(self.error)):
            return False
        stack = {frame.f_code for frame, _ in traceback.walk_tb(self.error.__traceback__)}
        running = [f for f in self.trial.functions if f.__code__ in stack]
        loops = [n for n in nodes(*running) if isinstance(n, ast.For)]
        return any(re.search(r"reversed|-1[])]|layers", ast.unparse(loop.iter)) for loop in loops)

    def neighbours(self) -> Iterator[Chosen]:
        """The choices with one changed, the likeliest first."""
        asked, ranked = self.examples.asked, [*self._other_sizes()]
        has_values = self.verdict and any(s.claimed for s in self.verdict.slopes.values())
        for question, (_, options, kind) in asked.items():
            # Only a convention may be changed to get rid of a wrong value.
            may_change = not has_values or kind == CONVENTION or question == "outputs"
            if may_change and kind != LAST_RESORT and question != "layout":
                ranked += [(n, question, option) for n, option in enumerate(options)]
        if "labels" in asked and WANTS_INDICES.search(str(self.error)):
            ranked.append((-20, "labels", "whole numbers"))
        for _, question, option in sorted(ranked, key=lambda change: change[0]):
            answer, options, _ = asked[question]
            if option != answer:
                others = {k: x for k, x in self.examples.chosen.items() if k != question}
                yield others if option == options[0] else {**others, question: option}

    def _other_sizes(self) -> Iterator[tuple[float, str, Hashable]]:
        """NumPy's errors tell of sizes that are fixed in the code. Each comes with its rank."""
        message, asked = str(self.error), self.examples.asked
        if isinstance(self.error, AssertionError):
            message = describe_crash(self.error).partition("\n")[2]  # the line itself
        sizes = {question: answer for question, (answer, _, kind) in asked.items() if kind == SIZE}
        told = [int(n) for n in dict.fromkeys(re.findall(r"\b[1-9]\d{0,4}\b", message)) if n != "1"]
        new = [n for n in told if n not in {*sizes.values(), *HIDDEN}]
        pairs = [(int(a), int(b)) for a, b in MISMATCH.findall(message)]
        for question, now in sizes.items():
            ranked = [(-10.0, b if now == a else a) for a, b in pairs if now in (a, b)]
            ranked += [(n - 9, size) for n, size in enumerate(new)]
            ranked += [(1.5, size) for size in told if size < EXAMPLES]
            ranked += [(2.5, size - 1) for size in new]  # one may be for the bias
            for rank, size in ranked:
                # Equal sizes would hide a transpose. They come late, and never with the examples.
                is_taken = size in sizes.values()
                clashes = is_taken if question == "examples" else size == sizes.get("examples")
                if 1 < size <= LARGEST.get(question, size) and size != EXAMPLES and not clashes:
                    yield 3.5 if is_taken else rank, question, size


@dataclass
class Search:
    examples: Callable[[Chosen], Examples]
    build: Callable[[Examples], Trial]
    as_given: bool = False  # whether the values in the state are a point to check at too
    recover: Callable[[BaseException], bool] = lambda error: False  # whether to run it again
    must_run: FunctionType | None = None  # a training loop may pass by the function in question
    has_loss: bool = False  # whether one of the calls is to a loss function

    def best(self, effort: float = 1) -> Attempt:
        """The first attempt that is right, or else the one that came nearest."""
        tried: list[Attempt] = []
        for attempt in self._attempts(tried):
            tried.append(attempt)
            share = 0.5 if any(x.has_right_shapes for x in tried) else 1
            is_spent = sum(x.cost for x in tried) >= share * effort * MOST_ATTEMPTS
            nameless = [x for x in tried if isinstance(x.error, NameError)]
            lacks_name = len(nameless) > 20 and max(tried, key=lambda x: x.progress) in nameless
            if attempt.ok or is_spent or lacks_name or Watch.is_late():
                break
        for question, (_, options, kind) in tried[0].examples.asked.items():
            for option in options[1:] if kind == LAST_RESORT else ():
                if not any(x.ok or x.fits for x in tried):
                    tried.append(self.attempt({question: option}))

        failed = [x for x in tried if x.error and x.trial and x.trial.is_past_forward]
        if right := next((x for x in tried if x.ok), None):
            best = self._tested_further(right)
            if best.verdict and not best.has_right_shapes:
                best = max([best, *[x for x in tried if not x.ok]], key=lambda x: x.progress)
            # Right on made-up weights is not enough, if it fails on the file's own.
            is_doubtful = best.ok and not best.examples.has_own_weights
            failed = [x for x in failed if is_doubtful and x.examples.has_own_weights]
        else:
            best = max(tried, key=lambda attempt: attempt.progress)
        best.plainest = _plainest(failed)
        return best

    def _attempts(self, tried: Sequence[Attempt]) -> Iterator[Attempt]:
        """Each layout of the data has a search of its own, and the one that has paid least goes
        next. A turn is cheap for a search that gains ground, and dear for an unlikely layout."""
        searches, paid = {0: self._climb({}, tried)}, {0: 0.0}
        best = {0: Progress(lines=-1)}
        while searches:
            n = min(searches, key=paid.__getitem__)
            if (attempt := next(searches[n], None)) is None:
                del searches[n]
                continue
            yield attempt
            gains, best[n] = attempt.progress > best[n], max(attempt.progress, best[n])
            price = 0.2 if gains else 1 if best[n] >= max(best.values()) else 3
            price *= 1 + n / 4 + 2 * (n > 4)
            if not best[n].has_verdict and any(x.has_right_shapes for x in tried):
                price *= 1 + n
            paid[n] += price + bool(attempt.verdict)
            for i, layout in enumerate(attempt.examples.asked.get("layout", (0, (), 0))[1]):
                if i not in paid:
                    searches[i] = self._climb({"layout": layout}, tried)
                    paid[i], best[i] = paid[n] + 2 * (i - 1), Progress(lines=-1)
            if attempt.fits:  # another layout might hide what has just shown
                searches = {n: searches[n]}

    def _climb(self, start: Chosen, tried: Sequence[Attempt]) -> Iterator[Attempt]:
        yield (first := self.attempt(start))
        open_ones, seen = {first: first.neighbours()}, {frozenset(start.items())}
        while open_ones:
            # The one that got furthest may be a dead end, so every third turn is the oldest one's.
            parent = max(open_ones, key=lambda attempt: attempt.progress)
            parent = next(iter(open_ones)) if len(seen) % 3 == 0 and not parent.fits else parent
            if (chosen := next(open_ones[parent], None)) is None:
                del open_ones[parent]
            elif frozenset(chosen.items()) not in seen and not _eases(chosen, tried):
                seen.add(frozenset(chosen.items()))
                yield (new := self.attempt(chosen))
                if (new.progress, str(new.error)) != (parent.progress, str(parent.error)):
                    open_ones[new] = new.neighbours()

    def attempt(self, chosen: Chosen) -> Attempt:
        attempt = Attempt(self.examples(chosen), Watch())
        try:
            with attempt.watch:
                attempt.trial = self.build(attempt.examples)
            assert attempt.trial
            verdict = judged(attempt.trial, attempt.watch, [1, 2, 3, *[0] * self.as_given])
            ran = {code.co_qualname for code, _ in attempt.watch.lines}
            if self.must_run and self.must_run.__code__.co_qualname not in ran:
                raise NoCall("the training loop does not call it")
            if self.has_loss and verdict.objective.kind == "assumed":
                raise NoCall("the loss does not depend on the weights")
            if not (verdict.wrong or has_one_rate(verdict)):
                raise NoCall("the update is another multiple of the gradient at each point")
            attempt.verdict = verdict
        except FAILURES as error:
            attempt.error = error
        return self.attempt(chosen) if attempt.error and self.recover(attempt.error) else attempt

    def _tested_further(self, right: Attempt) -> Attempt:
        """Try code that seems right at further points, and with each setting that it offers."""
        assert right.trial and right.verdict
        silent = right.verdict.silent
        for number in [0] * self.as_given + list(range(2, 2 + MOST_POINTS)):
            with contextlib.suppress(*FAILURES):
                verdict = judged(right.trial, Watch(), [number])
                if verdict.wrong:
                    return replace(right, watch=verdict.judge.watch, verdict=verdict, is_sure=True)
                if number and not (silent := silent & verdict.silent):
                    break
        for question, (answer, options, kind) in right.examples.asked.items():
            for option in options if kind == OFFERED else ():
                if option != answer:
                    other = self.attempt({**right.examples.chosen, question: option})
                    if other.verdict and other.verdict.wrong:
                        loss = right.verdict.objective.name  # if one is assumed, then the same
                        same = [v for v in other.verdict.rivals if v.objective.name == loss]
                        other.verdict = next((v for v in same if v.wrong), other.verdict)
                        return replace(other, is_sure=True)
                    right.watch.lines |= other.watch.lines if other.ok else {}
        for layout in BATCH_OF.get(str(right.examples.chosen.get("layout")), ()):
            batch = self.attempt({**right.examples.chosen, "layout": layout})
            is_own = batch.verdict and batch.verdict.objective.kind == "own"
            is_near = batch.fits or (is_own and batch.has_right_shapes and batch.progress.score)
            if is_near and not batch.ok:  # it runs on a batch too, where 1/m matters
                return replace(batch, is_sure=True)
        chosen = right.examples.chosen  # another initialiser than the first may give two layers
        if chosen.get("layers") == 2 or chosen.get("initialiser of weights"):
            deeper = self.attempt({**chosen, "layers": 3, "initialiser of weights": 0})
            is_near = deeper.fits or bool(deeper.verdict and deeper.verdict.right)
            if deeper.fails_between_layers or (is_near and not deeper.ok):
                return replace(deeper, is_sure=True)
        return right


def nearest(searches: Sequence[Search], second_opinions: Sequence[Search]) -> Attempt:
    """The first attempt that is right, or else the nearest, over several plans of the calls.

    A second opinion also runs what uses the gradients, such as an update that divides them by m.
    """
    found: list[Attempt] = []
    own: list[Attempt] = []  # those of the plans with a loss function
    for search in searches:
        # A loss is assumed only where one of the learner's own could not be run.
        if search.has_loss or not _has_own_loss(own):
            found.append(search.best())
            own += found[-1:] * (search.has_loss or found[-1].progress.has_own_loss)
            if found[-1].ok:
                return found[-1]

    def rank(attempt: Attempt) -> Progress:
        """The learner's own loss outranks an assumed one, unless none of theirs comes near."""
        progress = attempt.progress
        return progress if _has_own_loss(own) else progress._replace(has_own_loss=False)

    best = max(found, key=rank, default=None)
    for search in second_opinions if not (best and best.is_plain) else ():
        other = search.best(0.3 if best and best.verdict else 0.6 if best else 1)
        # A layer is best judged by itself.
        is_layer = bool(best and best.verdict and best.verdict.objective.kind == "layer")
        is_better = other.is_sure or bool(best and other.verdict and rank(other) > rank(best))
        found.append(other)
        if best is None or (is_better and (other.ok or not is_layer)):
            best = other
        if best.ok or (other.is_sure and best is other):
            break
    assert best
    if not best.ok:  # another plan, such as the file's own loop, may have failed more tellingly
        best.plainest = [*best.plainest, *[x.plainest[0] for x in found if x.plainest]]
    return best


def _plainest(failed: Sequence[Attempt]) -> list[Attempt]:
    """A few that failed in different ways, on the fewest changes of the first choices."""
    changes = lambda x: len(x.examples.chosen.keys() - {"layout"})
    ranked = sorted(failed, key=lambda x: (changes(x), -x.progress.lines))
    distinct: dict[str, Attempt] = {}
    for attempt in ranked:
        if attempt.progress >= ranked[0].progress:
            distinct.setdefault(str(attempt.error), attempt)
    return sorted([*distinct.values()][:5], key=lambda x: -x.progress.lines)[:4]


def _has_own_loss(found: Sequence[Attempt]) -> bool:
    """Whether each loss of the learner's could be run. Of several, one must at least come near."""
    own = [x.verdict for x in found if x.verdict and x.verdict.objective.kind != "assumed"]
    own = [v for v in own if v.score or v.objective.factors == (1,)]  # not an array that fits none
    losses = {v.judge.trial.calls[-2:][0].function for v in own}
    return len(own) == len(found) and (len(losses) == 1 or any(v.score for v in own))


def _eases(chosen: Chosen, tried: Sequence[Attempt]) -> bool:
    """Whether a hard setting differs from the one at which a mistake has shown."""
    shown = next((x for x in tried if x.verdict and x.verdict.score), None)
    return any(
        kind in (HARD, OFFERED) and chosen.get(question, answer) != answer
        for question, (answer, _, kind) in (shown.examples.asked.items() if shown else ())
    )
