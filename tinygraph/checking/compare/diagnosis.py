"""Why a gradient is wrong: the search for a small edit that reproduces the learner's numbers.

Wrong answers are taken in backward order, along with a model of the learner's program. An answer
that the model already gives is inherited. Otherwise edits are tried on its own line, and on the
lines before it that were not handed in. Of those that give the answer, the one that explains most
of the other answers joins the model.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...formulas.expressions import Symbol
from ...formulas.steps import Step
from ...graph.build import constant
from ...graph.rewrite import fold
from .activations import KINK, kink_edits
from .answers import Answer
from .candidates import Candidate, LineEdits
from .edits import HARMLESS, NUMBER, Edit, factors, is_op, make, negated, product, rebuilt
from .lines import NODE_COST, Formulas, Lines, Values
from .mistakes import KINDS, Kind

MOST_SEARCHES = 4  # of a line that was not handed in
MOST_PAIRS = 20  # of an edit and a factor
NEIGHBOURS = 16  # the answers on either side of one, by which its possible causes are ranked
LARGEST_GUARD = 1e-4


class Mistake(NamedTuple):
    answer: Answer  # the one that showed it
    step: Step  # whose line holds it
    found: Candidate | None  # None if it is unknown


@dataclass(eq=False)
class Model:
    """A version of the backward pass. Its lines are run only as far as an answer is asked for."""

    lines: Lines
    formulas: Formulas
    # Each line that was changed, with the first mistake that changed it, if it was one.
    changed: dict[Step, Mistake | None] = field(default_factory=dict)
    mistakes: tuple[Mistake, ...] = ()
    excuse: str = ""  # its last change that is no mistake, in words
    values: Values = field(default_factory=dict)  # where they differ from the right ones
    done: int = 0  # how many lines have been run

    def after(self, changes: Formulas, mistake: Mistake | None = None, excuse: str = "") -> Model:
        changed = self.changed | {step: self.changed.get(step) or mistake for step in changes}
        mistakes = (*self.mistakes, mistake) if mistake else self.mistakes
        done = min(self.done, *[self.lines.position[step] for step in changes])
        formulas, excuse = self.formulas | changes, excuse or self.excuse
        return Model(self.lines, formulas, changed, mistakes, excuse, dict(self.values), done)

    @np.errstate(all="ignore")
    def value_of(self, answer: Answer) -> Array | None:
        lines, name = self.lines, answer.step.gradient_symbol.name
        for step in lines.order[self.done : lines.position.get(answer.step, -1) + 1]:
            line, self.done = self.formulas[step], self.done + 1
            if step in self.changed or not self.values.keys().isdisjoint(lines.symbols(line)):
                self.values[step.gradient_symbol.name] = lines.evaluate(line, self.values)
        return self.values[name] if name in self.values else answer.true * answer.printed_scale

    def scale_of(self, answer: Answer, reshaped: bool = False) -> float | None:
        """The convention in which it gives the answer. None if it does not."""
        return answer.scale_given_by(self.value_of(answer), reshaped)

    def misses(self, answers: Sequence[Answer]) -> int:
        return sum(not self.scale_of(answer, reshaped=True) for answer in answers)

    def source_of(self, answer: Answer) -> Mistake | None:
        """The first of its mistakes that reaches this answer."""
        reach = self.lines.upstream(answer.step, [self.formulas])
        found = {id(self.changed.get(step)) for step in reach}
        return next((mistake for mistake in self.mistakes if id(mistake) in found), None)


class Option(NamedTuple):
    """A model that gives an answer, after what speaks against it, in order of weight."""

    edits: int
    is_mistake: bool
    misses: int  # how many other answers it does not give
    is_reshaped: bool  # it gives the answer only but for axes of length 1
    is_odd: bool  # it needs an unusual number, which may be the value of a part of the formula
    model: Model


class Verdict(NamedTuple):
    """An answer has mistakes of its own, inherits one, or has an excuse and is right."""

    own: Sequence[Mistake] = ()
    inherits: Mistake | None = None
    excuse: str = ""
    scale: float | None = None  # the convention that it follows, if that has come to light


class Diagnosis:
    """`verdicts` has one for each wrong answer. The search stops after `budget` units of work."""

    @np.errstate(all="ignore")
    def __init__(self, candidates: LineEdits, answers: Sequence[Answer], budget: float) -> None:
        self.candidates, self.answers, self.budget = candidates, answers, budget
        self.lines = lines = candidates.lines
        lines.values[NUMBER.name], m = np.zeros(()), lines.derivation.m
        counts = [*([m, m * m] if m else []), 2, *lines.sizes]
        self.usual = [-1, *counts, *[1 / n for n in counts]]  # factors that formulas are off by
        self.handed_in = {answer.step for answer in answers}
        self.settled: set[Step] = set()  # lines that an earlier answer has vouched for
        self.verdicts: dict[Answer, Verdict] = {}
        self._searched: dict[Step, set[Answer]] = defaultdict(set)

        textbook = Model(lines, candidates.formulas)
        self.blameless = [textbook, *_other_slopes_at_kinks(textbook)]
        self.model = min(self.blameless, key=lambda model: model.misses(answers))
        unknown = {}
        for answer in answers:
            if not answer.is_right:
                verdict = self._explain(answer, [self.model, *self.blameless])
                self.verdicts[answer] = verdict or self._unknown(answer)
                if not verdict:
                    unknown[answer] = self.model
                    continue
            if answer.size and answer.step in lines.right:
                self.settled.update(lines.upstream(answer.step, [lines.right], self.settled))

        # Two mistakes in one answer can be told apart once a later answer has shown one of them.
        for answer, model in unknown.items():
            if answer.step.is_parameter and self.model is not model:
                self.verdicts[answer] = self._explain(answer, [self.model]) or self.verdicts[answer]

    @property
    def exhausted(self) -> bool:
        return self.lines.work > self.budget

    @property
    def mistakes(self) -> list[Mistake]:
        return [mistake for verdict in self.verdicts.values() for mistake in verdict.own]

    @property
    def unknown(self) -> int:
        return sum(not mistake.found for mistake in self.mistakes)

    def _neighbours(self, answer: Answer) -> Sequence[Answer]:
        i = self.answers.index(answer)
        return self.answers[max(i - NEIGHBOURS, 0) : i + NEIGHBOURS + 1]

    def _explain(self, answer: Answer, starts: Sequence[Model]) -> Verdict | None:
        if answer.step not in self.lines.right:
            return None
        if any(model.scale_of(answer) for model in self.blameless[1:]):
            return Verdict(excuse=KINK)
        scale, excuse = self.model.scale_of(answer), self.model.excuse
        if scale and ((source := self.model.source_of(answer)) or excuse):
            return Verdict((), source, excuse, scale)
        options: list[Option] = []
        for start in dict.fromkeys(starts):
            if not any(option.edits == 1 for option in options):
                options += self._search(answer, start)
        if not options:
            return None
        # Of equally good ones `min` takes the first: the earliest kind, on the nearest line.
        self.model = model = min(options, key=lambda option: option[:-1]).model
        own = [mistake for mistake in model.mistakes if mistake.answer is answer]
        inherits = None if own else model.source_of(answer)
        return Verdict(own, inherits, model.excuse, model.scale_of(answer))

    def _unknown(self, answer: Answer) -> Verdict:
        """Go on from the learner's own numbers, so that what follows from them is not blamed."""
        step, mistake, models = answer.step, Mistake(answer, answer.step, None), []
        if step in self.lines.right and not step.is_parameter:
            readers = self.candidates.readers(step, self.model.formulas)
            for scale in answer.scales:
                value = constant(np.asarray(answer.value * (answer.printed_scale / scale)))
                models.append(self.model.after({**readers, step: value}, mistake))
            self.model = min(models, key=lambda model: model.misses(self._neighbours(answer)))
        return Verdict([mistake])

    def _search(self, answer: Answer, start: Model) -> list[Option]:
        """The models that give the answer by one more edit, or by an edit and a factor."""
        spellings = [start.formulas, self.lines.step_by_step]
        path = self.lines.upstream(answer.step, spellings, self.handed_in | self.settled)
        for step in path:
            self._searched[step].add(answer)
        suspects = path[:1] + [s for s in path[1:] if len(self._searched[s]) <= MOST_SEARCHES]
        # If only the shape is off, any edit that changes no number would seem to explain it.
        reshaped = not start.scale_of(answer, reshaped=True)

        options: list[Option] = []
        for kind in KINDS:
            for candidate, value in self._outcomes(answer, start, kind, suspects, path[::-1]):
                cause = candidate.edit.cause
                if answer.scale_given_by(value, reshaped and cause != HARMLESS):
                    # Zeros come out of too many edits, and are mostly a line not yet written.
                    if answer.size or cause in (HARMLESS, "axis"):
                        options.append(self._option(start, answer, candidate))
                elif reshaped and cause not in (HARMLESS, "scale") and len(options) < MOST_PAIRS:
                    second = self._factor(answer, start, candidate, value)
                    options += [self._option(start, answer, candidate, second)] if second else []
            # A later kind can only do better by explaining more of the other answers.
            misses = [x.misses for x in options if x.edits == 1 and not (x.is_reshaped or x.is_odd)]
            if misses and (min(misses) == 0 or self.lines.work > self.budget / 4):
                break
        return options

    def _option(self, model: Model, answer: Answer, *found: Candidate) -> Option:
        is_mistake = found[0].edit.cause != HARMLESS
        for x in found:
            mistake = Mistake(answer, x.step, x) if is_mistake else None
            model = model.after(x.changes, mistake, "" if is_mistake else x.edit.what)
        misses, is_reshaped = model.misses(self._neighbours(answer)), not model.scale_of(answer)
        is_odd = is_mistake and found[0].number not in (None, *self.usual)
        return Option(len(found), is_mistake, misses, is_reshaped, is_odd, model)

    def _outcomes(
        self, answer: Answer, model: Model, kind: Kind, suspects: list[Step], path: list[Step]
    ) -> Iterator[tuple[Candidate, Array]]:
        """Each candidate, with what it makes of the answer's line."""
        lines, before = self.lines, answer.aligned(model.value_of(answer))

        def outcome(candidate: Candidate, number: float) -> Array | None:
            lines.values[NUMBER.name] = np.asarray(number)
            new = lines.rerun(model.formulas, model.values, candidate.changes, path)
            return new.get(answer.step.gradient_symbol.name)

        if self.exhausted:
            return
        for candidate in self.candidates.of(kind, suspects, model.formulas):
            edit = candidate.edit
            value = outcome(candidate, edit.trial)
            if self.exhausted:
                return
            if not edit.trial and value is not None:
                yield candidate, value
            if not edit.trial or before is None or (moved := answer.aligned(value)) is None:
                continue
            # The answer's line is linear in the unknown, or nearly so.
            neutral = 1 if edit.cause == "scale" else 0  # the value that changes nothing
            slope = (moved - before) / (edit.trial - neutral)
            lines.work += 5 * (NODE_COST + slope.size)
            for c in self._guesses(answer, before - neutral * slope, slope, edit.cause == "scale"):
                value = outcome(candidate, c)
                if value is not None and answer.scale_given_by(value, reshaped=True):
                    if self._may_be(c, candidate, answer):
                        yield _with_number(candidate, c, lines), value
                    break

    def _guesses(self, answer: Answer, base: Array, slope: Array, is_factor: bool) -> list[float]:
        """Values of c for which `base + c * slope` is close to the answer, the likeliest first.

        Some c fits any one number. So c has to be a round number, unless several entries agree.
        """
        usual, others, sizes = [], [], np.abs(slope)
        for scale in answer.scales:
            target = answer.value * (answer.printed_scale / scale) - base
            c = float(np.vdot(slope, target) / np.vdot(slope, slope))
            miss = np.abs(target - c * slope).max(initial=0)
            if not (math.isfinite(c) and c and miss <= 0.01 * np.abs(target).max()):
                continue
            usual += [n for n in self.usual if math.isclose(n, c, rel_tol=0.01)]
            for digits in (1, 3) if is_factor and answer.eps < 1e-10 else (1,):
                others += [float(f"{c:.{digits}g}"), 1 / float(f"{1 / c:.{digits}g}")]
            if ((sizes > 1e-3 * sizes.max()) & (sizes < 0.999 * sizes.max())).any():
                others.append(c)
        return list(dict.fromkeys(usual + others))

    def _may_be(self, c: float, candidate: Candidate, answer: Answer) -> bool:
        """Whether this value of its unknown makes the edit what it says it is."""
        edit, derivation = candidate.edit, self.lines.derivation
        if edit.cause != "scale":
            return {HARMLESS: 0 < c <= LARGEST_GUARD, "operand": c > 0}.get(edit.cause, True)
        # With or without 1/m, a line that was not handed in is right: the fault shows in dW.
        is_free = edit.old is candidate.right and candidate.step is not answer.step
        m = derivation.m if is_free and not derivation.exact else None
        return c not in (1, -1, m, m and 1 / m)

    def _factor(
        self, answer: Answer, model: Model, first: Candidate, value: Array
    ) -> Candidate | None:
        """A second mistake, of sign or scale. One number alone is too little evidence for two."""
        if value.size != answer.value.size or value.size < 2 or not answer.size:
            return None
        ratio = answer.value.flat[answer.peak] / value.flat[answer.peak] * answer.printed_scale
        for c in self.usual:
            near = any(abs(c * scale - ratio) < 0.01 * abs(ratio) for scale in answer.scales)
            if near and answer.scale_given_by(value * c, reshaped=True):
                step, before = answer.step, answer.aligned(model.value_of(answer))
                if before is not None and answer.scale_given_by(before * c):
                    break  # the first edit changes nothing
                line = first.changes.get(step, model.formulas[step])
                new = _times(line, c, self.lines)
                edit = Edit("sign" if c == -1 else "scale", "{old} {is_off}", line, new)
                return Candidate(step, edit, self.lines.right[step], new, {step: new}, number=c)
        return None


def _other_slopes_at_kinks(textbook: Model) -> Iterator[Model]:
    choices = {s: [*kink_edits(line, textbook.lines)] for s, line in textbook.formulas.items()}
    for side in 0, 1:
        if changes := {s: edits[side].new for s, edits in choices.items() if edits}:
            yield textbook.after(changes, excuse=KINK)


def _with_number(candidate: Candidate, c: float, lines: Lines) -> Candidate:
    """The candidate with c in the place of its unknown."""

    def step(node: Node, args: list[Node]) -> Node:
        is_factor = is_op(node, "multiply") and node.args[1] is NUMBER
        return _times(args[0], c, lines) if is_factor else rebuilt(node, args)

    edit, changes = candidate.edit, candidate.changes
    roots = edit.new, *edit.parts, candidate.wrong, *changes.values()
    new = fold(roots, step, {NUMBER: constant(c)})
    edit = edit._replace(new=new[edit.new], parts=[new[x] for x in edit.parts], trial=0)
    changes = {step: new[line] for step, line in changes.items()}
    return candidate._replace(edit=edit, wrong=new[candidate.wrong], changes=changes, number=c)


def _times(node: Node, c: float, lines: Lines) -> Node:
    """c times the node, as a person would write it."""
    if c < 0:
        return negated(_times(node, -c, lines))
    parts = factors(node)
    for i, part in enumerate(parts if parts[1:] else ()):
        value = lines.evaluate(part) if not part.shape and lines.is_fixed(part) else None
        if value is not None and math.isclose(value * c, 1):  # the two cancel
            return product(parts[:i] + parts[i + 1 :])
    op, n = ("divide", 1 / c) if c < 1 else ("multiply", c)
    if not math.isclose(n, round(n)):
        return make("multiply", c, node)
    m = Symbol(lines.derivation.m_name, np.int64(0))
    return node if n == 1 else make(op, node, m if round(n) == lines.derivation.m else round(n))
