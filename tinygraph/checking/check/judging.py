"""The verdict: the learner's gradients against finite differences of their own forward pass.

Each input is moved along two random directions, so an array of any size costs four forward passes.
"""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from ..code.roles import called
from ..code.state import Path, get, is_learned, numbers, role_at, same
from ..code.watching import FAILURES, Line, Watch
from ..differences import Secant, central, estimate
from . import objectives
from .examples import HARD, PENALTY, RATE, NoCall
from .objectives import Objective, Seen
from .pairing import Claim, Claims, fits, readings, variables
from .slopes import Slopes
from .trials import FORWARD_JOBS, Trial

IS_RANDOM = "the forward pass gives other numbers each time: seed its random generator"
NO_OUTPUT = "it gives no finite loss or output that depends on the weights"
STEP = 1e-6
TOLERANCE = 1e-5  # relative. At weights of order one, mistakes are a thousand times larger.
GUARD = 1e-4  # a constant up to this size, as in log(A + 1e-8), may be ignored in the backward pass


@dataclass
class Verdict:
    judge: Judge
    objective: Objective
    claims: Claims
    slopes: dict[Path, Slopes]  # each divided by its factor
    factors: dict[Path, float]  # such as a learning rate, or the 1/m of a loss that was assumed
    notes: list[str] = field(default_factory=list)
    rivals: Sequence[Verdict] = ()  # under the other losses that may be assumed for this output

    @functools.cached_property
    def wrong(self) -> set[Path]:
        return {path for path, slopes in self.slopes.items() if not slopes.agree}

    @functools.cached_property
    def silent(self) -> set[Path]:
        """The inputs whose gradient is zero here, which shows nothing."""
        return {p for p, s in self.slopes.items() if max(map(abs, s.measured)) <= s.allowance}

    @property
    def telling(self) -> list[Slopes]:
        """All but those that are rightly zero."""
        return [s for p, s in self.slopes.items() if p in self.wrong or p not in self.silent]

    @property
    def right(self) -> set[Path]:
        return self.slopes.keys() - self.wrong - self.silent

    @property
    def is_update(self) -> bool:
        return all(claim.is_step for claim in self.claims.values())

    @property
    def factor(self) -> float:
        """That of the weights' gradients, where they were not read from an update."""
        paths = [path for path in self.factors if not self.claims[path].is_step]
        return self.factors[max(paths, key=is_learned)] if paths else 1

    @property
    def common_ratio(self) -> float | None:
        """The one factor that all gradients are off by, if that is all that is wrong."""
        ratios = [s.ratio for s in self.telling]
        same = all(ratio and ratios[0] and abs(ratio / ratios[0] - 1) < 1e-2 for ratio in ratios)
        return ratios[0] if self.wrong and same else None

    @functools.cached_property
    def score(self) -> float:
        """From 0 to 1: the share of right gradients. One that is off by a factor counts partly."""
        mark = lambda s: 1 if s.agree else 0.75 if s.over(-1).agree else 0.7 * bool(s.ratio)
        return round(fmean(map(mark, self.telling)), 3)

    @property
    def merit(self) -> tuple[float, ...]:
        """How near to right it is. The nearest reading of the code is the one to report."""
        return not self.wrong, self.score, -round(fmean(min(s.error, 3) for s in self.telling), 3)


class Judge:
    """A trial at one point. Point 0 has the values that were given; the others are drawn."""

    def __init__(
        self, trial: Trial, number: int, watch: Watch, fixed: dict[Path, np.ndarray] | None = None
    ) -> None:
        self.trial, self.number, self.watch = trial, number, watch
        self.fixed = fixed or {}  # values that are neither drawn nor judged
        self.point = dict(self.fixed)
        self._pause: Line | None = None
        self._passes: dict[tuple[Path, int, float], Seen] = {}
        self._directions: dict[tuple[Path, int], np.ndarray] = {}
        self._wanted: set[Path] = set()  # what is kept of each of those passes

    def verdict(self) -> Verdict:
        found = self._settle()
        self.seen = self.forward({})
        moved = {path: self.inputs[path] + 0.01 * self._direction(path, 0) for path in found[0]}
        self._moved, again = self.forward(moved), self.forward({})
        results = [path for path in self.seen if path[0] == "made" or role_at(path) == "loss"]
        if not all(same(self.seen[path], again.get(path)) for path in results):
            raise NoCall(IS_RANDOM)
        written = [o for o in objectives.written(self.trial, self.seen) if self._responds(o)]
        verdict = self._best(written, found) or self.with_assumed_loss(found)
        takes_both = self.trial.upstream and self.trial.has_labels
        if verdict and verdict.wrong and takes_both:  # an output layer may go by the labels alone
            other = self.with_assumed_loss(found)
            verdict = other if other and other.merit > verdict.merit else verdict
        if verdict is None:
            raise NoCall(NO_OUTPUT)
        return verdict

    def with_assumed_loss(self, found: Sequence[Claims]) -> Verdict | None:
        steps = {path for path, claim in found[-1].items() if claim.is_step}
        seen = {path: x for path, x in self.seen.items() if path not in steps}  # no outputs
        usual = objectives.assumed(self.trial, seen, self._moved)
        return self._best([o for o in usual if self._responds(o)], found)

    def _responds(self, objective: Objective) -> bool:
        with contextlib.suppress(KeyError, ValueError):
            here, there = objective(self.seen), objective(self._moved)
            return bool(np.isfinite(here) and here != there)
        return False

    def _best(self, candidates: Sequence[Objective], found: Sequence[Claims]) -> Verdict | None:
        self._wanted, self._passes = {p for o in candidates for p in o.paths}, {}
        verdicts = [self.weigh(o, claims) for o in candidates for claims in found]
        verdicts = [v for v in verdicts if len(v.silent) < len(v.slopes)]
        if not verdicts:
            return None
        # An output depends on every weight. What depends on some only is a hidden layer.
        fewest = min(len(v.silent) for v in verdicts)
        # Of two losses that fit, the likelier is the one that needs the rounder learning rate.
        digits = lambda v: 0 if v.wrong else len(f"{min(v.factors.values()):.5g}") * v.is_update
        # A wrong update says more than a wrong gradient, but some rate fits any single number.
        tells = lambda v: v.is_update == any(v.claims[p].value.size > 1 for p in v.wrong)
        rank = lambda v: (not v.wrong, v.score, bool(v.wrong) and tells(v), v.merit, -digits(v))
        best = max((v for v in verdicts if len(v.silent) == fewest), key=rank)
        uphill = [v for v in verdicts if v.objective is best.objective and _climbs(v)]
        best = self._confirmed(uphill[0] if uphill and not best.wrong else best)
        alike = [v for v in verdicts if v.objective.paths == best.objective.paths]
        best.rivals = [v for v in alike if v.objective.name != best.objective.name][:2]
        return best

    # Choosing the point

    def _settle(self) -> list[Claims]:
        """Draw the weights, see which inputs get a gradient, and draw those too."""
        self._draw([p for p in variables(self.trial) if is_learned(p)])
        if self.trial.calls[0].arguments is None or self.trial.calls[-1].arguments is None:
            # The first run adds arguments to the state.
            self.trial.run(self.point, watch=self.watch)
            self._draw([p for p in variables(self.trial) if is_learned(p)])
        found = self.claims(self.watch)
        if found and self._draw([p for p in found[0] if role_at(p) not in ("labels", "output")]):
            found = self.claims(self.watch)
        if not found:
            raise NoCall("no gradient was returned, stored or applied")
        if self.trial.calls[0].job == "step":
            self._pause = self._first_update([p for p, c in found[-1].items() if c.is_step])
        return found

    def _draw(self, paths: Sequence[Path]) -> bool:
        new = [path for path in paths if path not in self.point] if self.number else []
        self.inputs = {p: x for p, x in variables(self.trial).items() if p not in self.fixed}
        for path in new:
            x, noise = self.inputs[path], _random(path, -self.number, self.inputs[path].shape)
            is_gain = x.ndim == 1 and 0.1 < x.min() < x.max()  # which may have to stay positive
            if (is_learned(path) and not is_gain) or np.abs(x).max() < 0.05:
                fan = x.size / min(x.shape) if np.squeeze(x).ndim > 1 or x.size > 30 else 1
                size = self.trial.examples.choose("weights of size", [1, 0.05], HARD)
                self.point[path] = np.asarray(size * min(0.5, 1 / np.sqrt(fan)) * noise)
            else:  # near the given values, and of their sign, to stay where the function is defined
                self.point[path] = np.asarray(x * np.exp(-0.2 * np.abs(noise)))
        self._given = numbers(self.trial.state)
        for path, x in self._given.items() if self.number else ():
            is_number = isinstance(x, int | float) and not isinstance(x, bool)
            if is_number and (role := role_at(path)) in ("rate", "penalty"):
                self.point.setdefault(path, np.asarray(RATE if role == "rate" else PENALTY))
        self.inputs |= {p: x for p, x in self.point.items() if p in self.inputs}
        return bool(new)

    def _first_update(self, weights: Sequence[Path]) -> Line | None:
        """The line at which a step first changes a weight. Its forward pass is over by then."""
        trial, found = self.trial, list[Line | None]()

        def has_changed(_: Line) -> bool:
            now = trial.values | {"globals": trial.scope}
            if any(not np.array_equal(get(now, p), self.inputs[p]) for p in weights):
                found.append(watch.last)
            return bool(found)

        trial.run(self.point, watch=(watch := Watch(before=has_changed)))
        return found[0] if found else None

    # Running

    def claims(self, watch: Watch) -> list[Claims]:
        watch.frames.clear()
        after = self.trial.run(self.point, watch=watch)
        return readings(self.trial, self.inputs, after, watch)

    def forward(self, changes: Mapping[Path, object], recorded: bool = False) -> Seen:
        """The numbers at the end of the forward pass. A step is stopped before its update."""
        point = {**self.point, **changes}
        if self.trial.calls[0].job != "step":
            return numbers(self.trial.run(point, FORWARD_JOBS, recorded=recorded))
        pause = self._pause and (self._pause[0].co_name, self._pause[1])
        watch = Watch(before=lambda line: (line[0].co_name, line[1]) == pause)
        values = self.trial.run(point, watch=watch, recorded=recorded)
        frames = {i: scope for i, (_, scope) in enumerate(watch.frames)}
        return numbers({**values, "locals": frames})

    def forward_lines(self) -> Watch:
        self.trial.run(self.point, FORWARD_JOBS, watch := Watch())
        return watch

    def backward_lines(self) -> list[Line]:
        """Up to an error, if there is one. Where one function has both passes, all of its lines."""
        whole = Watch()
        with contextlib.suppress(*FAILURES):
            self.trial.run(self.point, watch=whole)
        forward = self.forward_lines().lines if self.trial.calls[0].job == "forward" else {}
        return [line for line in whole.lines if line not in forward]

    def _direction(self, path: Path, number: int) -> np.ndarray:
        if (path, number) not in self._directions:
            x = self.inputs[path]
            size = np.sqrt(np.mean(x**2)) if x.any() else 1
            self._directions[path, number] = size * _random(path, number, x.shape)
        return self._directions[path, number]

    def _secants(self, objective: Objective, path: Path) -> list[Secant]:
        """Along each of this input's two directions. All objectives share the forward passes."""
        here = float(objective(self.seen))

        def secant(number: int, h: float) -> float:
            if (key := (path, number, h)) not in self._passes:
                moved = np.asarray(self.inputs[path] + h * self._direction(path, number))
                seen = self.forward({path: moved})
                self._passes[key] = {p: seen[p] for p in self._wanted if p in seen}
            return (float(objective(self._passes[key])) - here) / h

        return [functools.partial(secant, number) for number in (0, 1)]

    # Comparing

    @functools.cached_property
    def tolerance(self) -> float:
        """Relative. A guard among the code's constants widens it."""
        constants = [c for code, _ in self.watch.lines for c in code.co_consts]
        constants += [c for f in self.trial.functions for c in f.__defaults__ or ()]
        constants += [x for p, x in self._given.items() if called(str(p[-1]), "eps|tiny|small")]
        guards = [c for c in constants if isinstance(c, float) and 0 < c <= GUARD]
        return min(TOLERANCE + 300 * max(guards, default=0), 5e-3)

    def weigh(self, objective: Objective, claims: Claims, known: Verdict | None = None) -> Verdict:
        """The verdict on one reading. `known` has measurements that need not be taken again."""
        slopes = {}
        noise = 1e-14 * (1 + abs(float(objective(self.seen)))) / STEP
        for path, claim in claims.items():
            claimed = self._claimed(path, claim)
            if known and path in known.slopes:
                slopes[path] = replace(known.slopes[path], claimed=claimed)
                continue
            measured = [central(secant, STEP) for secant in self._secants(objective, path)]
            allowance = self.tolerance * max(map(abs, measured)) + noise
            if path[0] in ("self", "globals") and not any(measured) and not is_learned(path):
                continue  # an attribute that the forward pass overwrites
            slopes[path] = Slopes(claim.key, claimed, measured, allowance)

        factors = self._factors(objective, claims, slopes, known)
        slopes = {path: s.over(factors[path]) for path, s in slopes.items()}
        return Verdict(self, objective, {p: claims[p] for p in slopes}, slopes, factors)

    def _claimed(self, path: Path, claim: Claim) -> list[float]:
        """A gradient has the right shape if subtracting it leaves the input's size as it is."""
        gradient, x = claim.value, self.inputs[path]
        if not fits(gradient, x) or np.broadcast(gradient, x).size != x.size:
            return []
        return [float(np.vdot(gradient, self._direction(path, number))) for number in (0, 1)]

    def _factors(
        self,
        objective: Objective,
        claims: Claims,
        slopes: Mapping[Path, Slopes],
        known: Verdict | None,
    ) -> dict[Path, float]:
        """What each gradient may be multiplied by. Updates share one factor, and so do weights."""
        steps = [p for p in slopes if claims[p].is_step]
        rest = [p for p in slopes if p not in steps]
        rest = [p for p in rest if is_learned(p)] if objective.kind == "layer" else rest
        values = (self._given | self.point).items() if steps else ()
        rates = [x for p, x in values if role_at(p) == "rate" and np.size(x) == 1 and x > 0]
        expected = [float(rate) * factor for rate in rates[:1] for factor in objective.factors]
        if self.trial.has_optimizer:  # a running mean takes a tenth of the first gradient
            expected += [rate / 10 for rate in expected]
        # Any step downhill is right, unless it is the rate times a count that the loss lacks.
        found = [abs(ratio) for p in steps if (ratio := slopes[p].ratio)]
        if expected and (objective.kind != "assumed" or rest):
            found = [f for f in found if not _is_count(f / float(rates[0]))]
            if known and any(known.slopes[p].ratio for p in known.wrong):
                found = [known.factors[steps[0]]]  # another rate does not mend a wrong factor
        step = _best_factor([slopes[p] for p in steps], expected, found)
        factor = _best_factor([slopes[p] for p in rest], objective.factors, [])
        return dict.fromkeys(slopes, 1.0) | dict.fromkeys(steps, step) | dict.fromkeys(rest, factor)

    def _confirmed(self, verdict: Verdict) -> Verdict:
        """Measure again where a gradient fails, in case a kink or float32 has spoiled the slope."""
        objective, slopes = verdict.objective, dict(verdict.slopes)
        noise = 1e-15 * abs(float(objective(self.seen)))
        for path in verdict.wrong:
            first, secants = slopes[path], self._secants(objective, path)
            if not first.claimed or _is_smooth(secants, first):
                continue
            found = [estimate(secant, 0.1, noise) for secant in secants]
            measured, doubt = [x.slope for x in found], max(4 * x.bound + x.bend for x in found)
            size = max(map(abs, measured)) or max(map(abs, first.measured))
            if not doubt <= 0.02 * size:
                raise AtKink("the forward pass is not smooth enough for finite differences")
            slopes[path] = Slopes(first.key, first.claimed, measured, doubt + self.tolerance * size)
        return self.weigh(objective, verdict.claims, replace(verdict, slopes=slopes))


class AtKink(NoCall):
    """No verdict can be had at this point, but perhaps at another."""


def _is_smooth(secants: Sequence[Secant], slopes: Slopes) -> bool:
    """Whether one-sided slopes and a wider step agree well enough with what was measured."""
    (a, b), (first, second) = secants, slopes.measured
    gaps = [a(-STEP) - first, b(STEP) - second, central(a, 13 * STEP) - first]
    harmless = max(slopes.allowance, 0.01 * min(slopes.gap, max(abs(first), abs(second))))
    return bool(np.abs(gaps).max() <= harmless)


def _best_factor(group: Sequence[Slopes], usual: Sequence[float], odd: Sequence[float]) -> float:
    """The one that makes most of these gradients right, or right but for their sign."""

    def support(factor: float) -> tuple[float, ...]:
        scaled = [slopes.over(factor) for slopes in group]
        votes = sum(s.agree + 0.9 * s.over(-1).agree for s in scaled)
        # Mistakes spread to the earlier layers. Of a layer's own factors, 1 comes first.
        is_last_right = 1 not in usual[:1] and any(s.agree for s in scaled[-1:])
        return votes, factor in usual, is_last_right, -sum(min(s.error, 9) for s in scaled)

    return max([*usual, *odd], key=support, default=1)


def _climbs(verdict: Verdict) -> bool:
    """Whether some weight is moved exactly uphill."""
    steps = [p for p, claim in verdict.claims.items() if claim.is_step and claim.value.size > 1]
    return any((verdict.slopes[p].ratio or 0) < 0 for p in verdict.wrong.intersection(steps))


def _is_count(ratio: float) -> bool:
    """Whether it or its inverse is a multiple of 1/2, other than 1."""
    twice = 2 * max(ratio, 1 / ratio)
    return abs(twice - round(twice)) < 1e-3 * min(twice, 10) and round(twice) != 2


@functools.lru_cache(256)
def _random(path: Path, number: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(repr((path, number)).encode())).normal(size=shape)
