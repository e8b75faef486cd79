"""The learner's line. It is looked for only once a gradient has failed.

Each value in the backward pass is disturbed in turn, to see which gradients it reaches. Those that
reach the wrong ones and no others are suspects. A small edit of a suspect that makes the gradients
right proves it guilty, and shows what it should be in the learner's own words.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import NamedTuple, TypeVar

import numpy as np

from ...formulas.derivation import Derivation
from ...frontend.tensor import Tensor
from ..code.roles import called, role_of
from ..code.source import last_line, name_of, place, updates_weights
from ..code.state import same
from ..code.watching import FAILURES, Line, Watch
from ..report import CAUSES, Row
from . import edits
from .sites import NUMPY, Edit, Site, sites_in

Key = TypeVar("Key", bound=Hashable)  # of a gradient
Edits = Iterable[tuple[Site, Edit]]
Keys = frozenset[Hashable]
WORK = 1500  # runs of a small backward pass; a count, so no clock decides
LIKELY_SWAPS, MOST_SWAPS = 12, 150  # of one array for another, in one statement
LINES_PER_RUN = 400  # a run of so many lines counts twice

# Of the details from `compare`: those that hold however the learner has spelled the line, and those
# that would not help.
IN_WORDS = re.compile("stands where|keepdims=True is|after its update|the factor \\w+ is")
UNREADABLE = re.compile(r"^hand in|^either side|^where |…|#\d|\b(t|data)\d+\b|.{130}")


class Outcome(NamedTuple):
    values: Mapping[Hashable, np.ndarray]  # each gradient
    wrong: Keys
    ratios: Mapping[Hashable, float | None] = {}  # to the right gradient, where it is a multiple


@dataclass
class Locator:
    run: Callable[[Watch], Outcome]
    lines: Iterable[Line]  # those of the backward pass, in the order in which they first ran
    J: Tensor | None = None  # the loss, if there is a graph
    forward_is_intact: Callable[[], bool] = lambda: True
    cost: float = 1  # of one run

    def __post_init__(self) -> None:
        order: dict[tuple[str, int], int] = {}
        for code, line in self.lines:
            order.setdefault((code.co_filename, line), len(order))
        codes = {code for code, _ in self.lines}
        owners = gc.get_referrers(*codes)  # a frame does not know its function
        self.functions = [f for f in owners if isinstance(f, FunctionType) and f.__code__ in codes]
        ran = {}
        for site in (site for function in self.functions for site in sites_in(function)):
            filename = site.function.__code__.co_filename
            site.twins = [f for f in self.functions if f.__code__ is site.function.__code__]
            for node in site.statement, site.value:
                if (filename, node.lineno) in order:
                    site.order, ran[site.value] = order[filename, node.lineno], site
        self.sites = sorted(ran.values(), key=lambda site: site.order)
        # NumPy does not check the bounds of `as_strided`, so an edit could end the process.
        is_unsafe = any("as_strided" in code.co_names for code in codes)
        self.work, self.limit = np.inf if is_unsafe else 0.0, 10**6
        self.reach: dict[Site, Keys | None] = {}  # the gradients that each goes into, if that shows

    def _try(self, site: Site, *changes: Edit, intact: bool = False) -> Outcome | None:
        watch = Watch(self.limit)
        try:
            with site.edited(*changes):
                outcome = self.run(watch)
                return outcome if not intact or self.forward_is_intact() else None
        except FAILURES:
            return None
        finally:
            self.work += self.cost * (1 + watch.count / LINES_PER_RUN) + WORK * Watch.is_late()

    def mark(self, rows: Mapping[Key, Row]) -> bool:
        """Give each mistake its line. True if an edit has proved one.

        The rows are in backward order. What an earlier row's line accounts for only inherits.
        """
        is_proved = False
        with contextlib.suppress(*FAILURES):
            now = self._survey()
            left = now.wrong
            for first, row in rows.items():
                if first in left:
                    explained, proved = self._locate(row, first, left, now)
                    left, is_proved = left - explained, is_proved or proved
                    for other in [rows[key] for key in rows if key in explained - {first}]:
                        if proved or other.cause == "unknown":
                            other.status, other.cause = "inherited", None
                            other.note = f"from line {row.line}"
                        elif row.status == "inherited":  # the graph has put the mistake there
                            other.place = row.place
        for row in rows.values():
            row.details = [text for text in row.details if not UNREADABLE.search(text)]
        return is_proved

    def _locate(self, row: Row, first: Hashable, left: Keys, now: Outcome) -> tuple[Keys, bool]:
        """Mark one row. Gives those of `left` that its line accounts for, and if that is proved."""
        groups = self._suspects(first, left)
        if mended := self._mend(groups, first, now, row.cause):
            site, edit, outcome = mended
            _blame(row, site, edit)
            return left - outcome.wrong, True
        if suspect := self._likeliest(groups):
            row.place = suspect.place(suspect.value)
            return left & (self.reach[suspect] or left), False
        # A lambda has no statements to edit, but mostly only one line.
        places = [place(code.co_filename, code.co_qualname, line) for code, line in self.lines]
        row.place = places[0] if len(places) == 1 and "lambda" in places[0].text else None
        return left if row.place else frozenset(), False

    def _survey(self) -> Outcome:
        """Run the code as it is, and find out which gradients each value reaches."""
        now = self.run(watch := Watch(self.limit))
        self.limit = 3 * watch.count + 100
        # Source that was edited after it was run would give a wrong line.
        one_each = {site.function: site for site in self.sites}
        fresh = {f for f, site in one_each.items() if _changed(now, self._try(site)) == set()}
        for site in self.sites:
            if site.function in fresh and self.work < WORK:
                self.reach[site] = self._reach(site, now)
        return now

    def _reach(self, site: Site, now: Outcome) -> Keys | None:
        """None if the value is no array, or goes under a mask that may be wrongly empty."""
        new = f"{NUMPY}.nan_to_num({edits.source(site.value)} * 1.37 + 0.01)"
        keys = _changed(now, self._try(site, disturbed := Edit("", site.value, new)))
        if keys is None or (not keys and site.is_masked):
            return None
        return keys if keys and self._try(site, disturbed, intact=True) else frozenset()

    def _suspects(self, first: Hashable, wrong: Keys) -> list[list[Site]]:
        """In groups, by how well the gradients that they reach match the wrong ones."""

        def match(site: Site) -> float:
            if (reach := self.reach[site]) is None:
                return 0.45  # just below one that reaches half of them
            return len(reach & wrong) / len(reach | wrong) - 0.3 * bool(reach - wrong)

        sites = [site for site, reach in self.reach.items() if reach is None or first in reach]
        sites.sort(key=match, reverse=True)
        return [list(group) for _, group in itertools.groupby(sites, match)]

    def _mend(
        self, groups: list[list[Site]], first: Hashable, now: Outcome, cause: str | None
    ) -> tuple[Site, Edit, Outcome] | None:
        """An edit that makes the gradient `first` right, and no other one wrong."""
        best = groups[0] if groups else []
        # Those that follow the last value that is right come first.
        formulas = [site for site in best if best[1:] and site.is_formula]
        if early := [site for site in formulas if not self._holds_truth(site)][:4]:
            groups = [early, *filter(None, [[x for x in best if x not in early], *groups[1:]])]
        found, limit = None, float(WORK)
        for site, edit in self._edits(groups, best, now.ratios.get(first), cause):
            if self.work > limit:
                break
            outcome = self._try(site, edit)
            if (
                outcome
                and outcome.wrong <= now.wrong - {first}
                and outcome.values.keys() == now.values.keys()
                and self._try(site, edit, intact=True)
            ):
                if outcome.wrong.isdisjoint(_changed(now, outcome) or ()):
                    return site, edit, outcome
                # It changes gradients that stay wrong. Look a little further for one that does not.
                found, limit = found or (site, edit, outcome), min(limit, self.work + WORK / 5)
        return found

    def _edits(
        self, groups: list[list[Site]], best: list[Site], ratio: float | None, cause: str | None
    ) -> Edits:
        """Undoing a slip is tried before adding anything, and on the best suspects first.

        A value that is off by a factor seems right, so factors are tried on all of `best` at once.
        """
        names = [name for function in self.functions for name in function.__globals__]
        slopes = [name for name in names if called(name, edits.SLOPE_FUNCTION)][:3]

        def slips(sites: list[Site]) -> Edits:
            found = [(site, edit) for site in sites for edit in edits.slips(site)]
            found += [(s, x) for s in sites if cause == "shape" for x in edits.sums(s)]
            return sorted(found, key=lambda pair: pair[1].cause != cause)

        def factors(sites: list[Site]) -> Edits:
            sites = _last_first(best if sites[0] in best else sites)
            others = [site for site in sites if ratio and site.computes and not site.is_gradient]
            sites = [site for site in sites if site.is_gradient] + others
            yield from (pair for pair in slips(sites) if pair[1].cause == "sign" == cause)
            yield from ((site, edit) for site in sites for edit in edits.factors(site, ratio))

        def fitted(sites: list[Site]) -> Edits:
            sites = [site for site in _last_first(sites) if site.computes or site.is_gradient]
            is_late = lambda s: (
                isinstance(s.statement, ast.Return) or updates_weights([s.statement])
            )
            sites.sort(key=lambda site: (is_late(site), not site.is_gradient))
            return ((s, edit) for s in sites if ratio for edit in edits.fitted_factors(s, ratio))

        def additions(sites: list[Site]) -> Edits:
            return ((s, edit) for s in _last_first(sites) for edit in edits.additions(s, slopes))

        def swaps(sites: list[Site]) -> Edits:
            likely = lambda site: [*edits.slopes_of(site), *edits.swaps(site)[:LIKELY_SWAPS]]
            return ((site, edit) for site in sites for edit in likely(site))

        def other_swaps(sites: list[Site]) -> Edits:
            return ((s, edit) for s in sites for edit in edits.swaps(s)[LIKELY_SWAPS:MOST_SWAPS])

        is_left_out = cause in ("derivative", "factor", "missing-term")
        kinds = [slips, *([additions, swaps] if is_left_out else [swaps, additions]), other_swaps]
        kinds.insert(1 if ratio or cause in ("scale", "sign") else 2, factors)
        kinds.insert(3, fitted)  # a bare number mends any factor, and explains none
        turns, tried = itertools.product(range(len(groups)), range(len(kinds))), set()
        for group, kind in sorted(turns, key=lambda turn: 1.5 * turn[0] + turn[1]):
            sites = sorted(groups[group], key=lambda site: not site.computes)
            for site, edit in kinds[kind](sites) if sites else ():
                if (edit.old, edit.new) not in tried:
                    tried.add((edit.old, edit.new))
                    yield site, edit

    def _likeliest(self, groups: list[list[Site]]) -> Site | None:
        """With no edit to prove it: the first suspect that computes something and is not right.

        A wrong value may be another step's right one, so the last resort is one that seems right.
        """
        for may_seem_right, group in itertools.product((False, True), groups[:3]):
            sites = [site for site in group if self.reach[site] and site.computes]
            if sites := [site for site in sites if may_seem_right or not self._holds_truth(site)]:
                return next((site for site in sites if site.is_gradient), sites[-1])
        return groups[0][-1] if groups and self.reach[groups[0][-1]] else None  # as `return dA`

    def _holds_truth(self, site: Site) -> bool:
        """Whether every value that this site gives is right, but perhaps for a factor m."""
        seen: list[object] = []  # judged after the run, whose lines are counted and limited

        def spy(value: object) -> object:
            seen.append(value.copy() if isinstance(value, np.ndarray) else value)
            return value

        with contextlib.ExitStack() as stack:
            for function in site.twins:
                function.__globals__["_spy_"] = spy
                stack.callback(function.__globals__.pop, "_spy_", None)
            self._try(site, Edit("", site.value, f"_spy_({ast.unparse(site.value)})"))
        return bool(seen) and all(map(self._is_true, seen))

    @functools.cached_property
    def _true_directions(self) -> list[np.ndarray]:
        steps = Derivation(self.J, data=True).steps if self.J is not None else []
        arrays = [np.asarray(x, float) for step in steps for x in (step.grad, step.value)]
        arrays = [x for x in arrays if x.size > 1 and x.any()]
        return [y.ravel() / np.linalg.norm(x) for x in arrays for y in (x, x.T)]

    def _is_true(self, value: object) -> bool:
        """Whether it is zero, or a multiple of a value or of a gradient in the graph."""
        if not isinstance(value, np.ndarray) or not value.any():
            return isinstance(value, np.ndarray)
        unit = np.ravel(value) / np.linalg.norm(1.0 * value)
        return any(x.size == unit.size and x @ unit > 1 - 1e-9 for x in self._true_directions)

    def mark_crash(self, row: Row, error: BaseException) -> bool:
        """Whether one edit, at the line that fails or before it, makes all gradients right."""
        if not (isinstance(error, Exception) and (failing := last_line(error))):
            return False
        at = [site for site in self.sites if site.holds(failing[0], failing[2])]
        before = [site for site in self.sites[::-1] if site not in at and site.computes]
        before.sort(key=lambda site: not any(site.function is other.function for other in at))
        self.work = 0.85 * WORK  # each run here is a whole check, if it gets through
        for site, edit in self._edits([at, before[:3], before[3:8]], at, None, None):
            if self.work > WORK:
                break
            read = {role_of(name_of(x)) for x in edits.operands(edit.old)}
            if read == {"labels"} and edit.cause == "operand":  # they were made up in another form
                continue
            if (outcome := self._try(site, edit)) and not outcome.wrong:
                _blame(row, site, edit)
                return True
        return False


def _blame(row: Row, site: Site, edit: Edit) -> None:
    """The graph's cause stands, unless it is vaguer than that of the edit."""
    is_vague = row.cause in (None, "unknown") or row.cause == "operand" != edit.cause
    is_vague |= row.cause == "shape" and np.shape(row.manual) == np.shape(row.automatic) != ()
    explains_shape = edit.cause in ("axis", "operand") and "keepdims" not in edit.new
    if is_vague or (row.cause == "shape" and explains_shape):
        row.cause, row.note = edit.cause, f"is wrong: {CAUSES[edit.cause]}"
    kept = [] if is_vague else [text for text in row.details if IN_WORDS.search(text)]
    row.status, row.place = "wrong", site.place(edit.old)
    row.details = [*kept, edit.advice or f"it should be  {site.text(edit)}"]


def _changed(before: Outcome, after: Outcome | None) -> Keys | None:
    """The gradients that differ. None if the second run failed."""
    if after is None:
        return None
    return frozenset(key for key, x in before.values.items() if not same(x, after.values.get(key)))


def _last_first(sites: list[Site]) -> list[Site]:
    """What is left out is mostly left out of the last formula that could have had it."""
    return sorted(sites, key=lambda s: (not s.is_formula, updates_weights([s.statement]), -s.order))
