"""Why a gradient is wrong: the search for a small edit that reproduces the learner's numbers.

Wrong answers are taken in backward order, while a model of the learner's program is kept up to date.
An answer that the model already gives is inherited. Otherwise edits are tried on its own line and on
the lines before it that were not handed in. Of those that give the answer, the one that explains
most of the other answers joins the model.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..formulas.expressions import Symbol, substitute
from ..formulas.steps import Step
from ..program.ir import Node, constant, in_order
from . import edits
from .answers import Answer
from .edits import Edit
from .lines import Formulas, Lines, Values
from .slopes import find_activations, kink_choices, slope_edits

# Where edits of two kinds give the same numbers, the first describes them better.
RANKING = ("shape", "scale", "sign", "derivative", "axis", "transpose", "product", "missing-term", "operand")  # fmt: skip
WORK = 4e8  # entries worked through before the search gives up: a second or two
NEAREST = 16  # how many arrays, around a line's own, are tried as wrong operands


class Mistake(NamedTuple):
    answer: Answer  # the one that showed it
    step: Step  # whose line holds it
    edit: Edit | None = None  # None if it is unknown
    written: Node | None = None  # the line with the mistake
    also: tuple[Step, ...] = ()  # other lines that spell out the same part


class Candidate(NamedTuple):
    changes: Formulas
    mistakes: tuple[Mistake, ...]


@dataclass(eq=False)
class Model:
    """A version of the backward pass, with its values and the mistakes that were put into it."""

    formulas: Formulas
    values: Values
    mistakes: tuple[Mistake, ...] = ()

    def gives(self, answer: Answer, reshaped: bool = False) -> bool:
        return answer.is_given_by(self.values.get(answer.step.gradient_symbol.name), reshaped)


@dataclass
class Verdict:
    """With neither field filled, the answer is right: it only takes the other slope at a kink."""

    own: list[Mistake] = field(default_factory=list)
    inherits: Mistake | None = None


class Diagnosis:
    def __init__(self, lines: Lines, answers: Sequence[Answer], right: set[Answer]) -> None:
        self.lines, self.answers, self.right = lines, answers, right
        derivation = lines.derivation
        self.activations = find_activations(lines)
        self.sizes = sorted({n for step in derivation.steps for n in np.shape(step.value)} - {0, 1})
        symbols = (n for n in in_order(lines.right.values()) if isinstance(n, Symbol))
        m = next((symbol for symbol in symbols if symbol.name == derivation.m_name), None)
        self.factors = edits.usual_factors(m, derivation.m, self.sizes)
        self.handed_in = {answer.step for answer in answers}
        self.settled: set[Step] = set()  # lines that an earlier answer has vouched for
        self.gave_up = False

        textbook = Model(lines.right, derivation.values)
        self.blameless = [textbook, *self._other_slopes_at_kinks(textbook)]
        self.model = max(self.blameless, key=self._score)
        self.verdicts: dict[Answer, Verdict] = {}
        for answer in answers:
            self._judge(answer)
        # Two mistakes in one answer can be told apart once a later answer has shown one of them.
        for answer, verdict in list(self.verdicts.items()):
            if verdict.own and not verdict.own[0].edit and answer.step.is_parameter:
                self.verdicts[answer] = self._explain(answer, [self.model]) or verdict

    def _judge(self, answer: Answer) -> None:
        if answer not in self.right:
            starts = list(dict.fromkeys([self.model, *self.blameless]))
            verdict = self._explain(answer, starts) if answer.step in self.lines.right else None
            self.verdicts[answer] = verdict or self._unknown(answer)
            if not verdict:
                return
        if answer.size and answer.step in self.lines.right:
            self.settled.update(self.lines.upstream(answer.step, [self.lines.right], self.settled))

    def _explain(self, answer: Answer, starts: Sequence[Model]) -> Verdict | None:
        if answer.step not in self.lines.right:
            return None
        if any(model.gives(answer) for model in self.blameless[1:]):
            return Verdict()
        if self.model.gives(answer) and (source := self._source(answer)):
            return Verdict(inherits=source)
        for search in self._one_edit, self._edit_and_factor:
            for start in starts:
                # Of equally good ones, `max` takes the first: the nearest line.
                if found := list(search(answer, start)):
                    self.model, mistakes = max(found, key=lambda pair: self._merit(answer, *pair))
                    if mistakes or not self.model.mistakes:
                        return Verdict(list(mistakes))
                    return Verdict(inherits=self._source(answer))
        return None

    def _source(self, answer: Answer) -> Mistake | None:
        """The first mistake of the model that reaches this answer."""
        reach = self.lines.upstream(answer.step, [self.model.formulas])
        return next(
            (m for m in self.model.mistakes if not {m.step, *m.also}.isdisjoint(reach)), None
        )

    def _unknown(self, answer: Answer) -> Verdict:
        """Go on from the learner's own numbers, so that what follows from them is not blamed."""
        mistake = Mistake(answer, answer.step)
        if answer.step in self.lines.right and not answer.step.is_parameter:
            models = []
            for scale in sorted(answer.scales, key=lambda scale: scale != answer.nearest_scale):
                value = constant(np.asarray(answer.value * (answer.printed_scale / scale)))
                changes = {**self._reading(answer.step, self.model), answer.step: value}
                models.append(self._changed(self.model, Candidate(changes, (mistake,))))
            self.model = max(models, key=self._score)
        return Verdict([mistake])

    # Judging models

    def _score(self, model: Model) -> int:
        return sum(model.gives(answer, reshaped=True) for answer in self.answers)

    def _merit(self, answer: Answer, model: Model, mistakes: Sequence[Mistake]) -> tuple[int, ...]:
        ranks = [RANKING.index(mistake.edit.cause) for mistake in mistakes if mistake.edit]
        return not mistakes, self._score(model), model.gives(answer), -max(ranks, default=0)

    def _changed(self, model: Model, candidate: Candidate) -> Model:
        new = self.lines.rerun(model.formulas, model.values, candidate.changes, self.lines.order)
        formulas = {**model.formulas, **candidate.changes}
        return Model(formulas, {**model.values, **new}, (*model.mistakes, *candidate.mistakes))

    # Searching

    def _one_edit(
        self, answer: Answer, model: Model
    ) -> Iterator[tuple[Model, tuple[Mistake, ...]]]:
        for candidate, value in self._outcomes(answer, model):
            if answer.is_given_by(value, reshaped=True):
                causes = {mistake.edit.cause for mistake in candidate.mistakes if mistake.edit}
                # Zeros come out of too many edits to tell of any.
                if (answer.size or causes <= {"missing-term"}) and (
                    causes or answer.is_given_by(value)
                ):
                    yield self._changed(model, candidate), candidate.mistakes

    def _edit_and_factor(
        self, answer: Answer, model: Model
    ) -> Iterator[tuple[Model, tuple[Mistake, ...]]]:
        """Two mistakes, one of them a factor. A single number is too little evidence for that."""
        if answer.value.size < 2 or not answer.size:
            return
        for candidate, value in self._outcomes(answer, model, skip=("scale",)):
            if value.size != answer.value.size or not candidate.mistakes:
                continue
            with np.errstate(all="ignore"):
                ratio = answer.size / np.abs(value).max()
            for factor in self.factors:
                near = any(
                    abs(abs(factor.value) * s / answer.printed_scale / ratio - 1) < 0.01
                    for s in answer.scales
                )
                if near and answer.is_given_by(value * factor.value, reshaped=True):
                    line = candidate.changes.get(answer.step) or model.formulas[answer.step]
                    edit = factor.edit(line)
                    mistakes = (*candidate.mistakes, Mistake(answer, answer.step, edit, edit.new()))
                    both = Candidate({**candidate.changes, answer.step: edit.new()}, mistakes)
                    yield self._changed(model, both), mistakes

    def _outcomes(
        self, answer: Answer, model: Model, skip: Sequence[str] = ()
    ) -> Iterator[tuple[Candidate, np.ndarray]]:
        """Each candidate, with what it makes of the answer's line."""
        versions = [model.formulas, self.lines.step_by_step]
        stop = self.handed_in | self.settled
        suspects = self.lines.upstream(answer.step, versions, stop)
        path, name = suspects[::-1], answer.step.gradient_symbol.name
        for step in suspects:
            for candidate in self._candidates(answer, step, model):
                if self.lines.work > WORK:
                    self.gave_up = True
                    return
                if any(m.edit and m.edit.cause in skip for m in candidate.mistakes):
                    continue
                value = self.lines.rerun(model.formulas, model.values, candidate.changes, path).get(
                    name
                )
                if value is not None:
                    yield candidate, value

    def _candidates(self, answer: Answer, step: Step, model: Model) -> Iterator[Candidate]:
        line, readers = model.formulas[step], self._reading(step, model)
        for choice in filter(None, kink_choices(line, self.lines)):
            yield Candidate({step: substitute(line, choice)}, ())

        spellings = [line]
        if line is self.lines.right[step]:
            spellings.append(self.lines.step_by_step.get(step, line))
        for root in dict.fromkeys(spellings):
            for edit in self._edits(root, step, own=step is answer.step):
                with contextlib.suppress(ValueError):
                    swap = {edit.old: edit.new()}
                    written = substitute(root, swap)
                    mistakes = (Mistake(answer, step, edit, written),)
                    yield Candidate({**readers, step: written}, mistakes)
                    # A part without a name is spelled out in each line that needs it.
                    if others := [s for s in self.lines.users.get(edit.old, ()) if s is not step]:
                        everywhere = {s: substitute(model.formulas[s], swap) for s in others}
                        mistakes = (mistakes[0]._replace(also=tuple(others)),)
                        yield Candidate({**everywhere, step: written}, mistakes)

    def _edits(self, root: Node, step: Step, own: bool) -> Iterator[Edit]:
        # With or without 1/m, a line that was not handed in is right: the fault shows in dW.
        m = self.lines.derivation.m or 0
        factors = [f for f in self.factors if own or not m or f.value not in (m, 1 / m)]
        others = self._operands_near(step)
        yield from edits.scale_edits(root, factors, self.sizes)
        yield from edits.sign_edits(root)
        yield from slope_edits(root, self.lines, self.activations, others)
        yield from edits.sum_edits(root)
        yield from edits.product_edits(root)
        yield from edits.missing_term_edits(root)
        yield from edits.operand_edits(root, others)

    def _operands_near(self, step: Step) -> list[Symbol]:
        """The arrays that a learner has at hand when writing this line."""
        steps = self.lines.derivation.steps
        read = self.lines.symbols(self.lines.right[step])
        places = [i for i, s in enumerate(steps) if s is step or s.symbol.name in read]
        nearest = sorted(range(len(steps)), key=lambda i: min(abs(i - at) for at in places))
        before = self.lines.order[: self.lines.position[step]]
        gradients = [s.gradient_symbol for s in before if not s.is_parameter]
        return [steps[i].symbol for i in nearest[:NEAREST]] + gradients[-4:]

    def _reading(self, step: Step, model: Model) -> Formulas:
        """Lines that pass this one by, as dZ2 = A2 - Y does dA2, spelled so that they read it."""
        name, long = step.gradient_symbol.name, self.lines.step_by_step
        return {
            s: long[s]
            for s, line in model.formulas.items()
            if s in long and line is self.lines.right[s] and long[s] is not line
            and name in self.lines.symbols(long[s]) - self.lines.symbols(line)
        }  # fmt: skip

    def _other_slopes_at_kinks(self, textbook: Model) -> Iterator[Model]:
        choices = {s: kink_choices(line, self.lines) for s, line in textbook.formulas.items()}
        for side in 0, 1:
            changes = {
                s: substitute(textbook.formulas[s], c[side]) for s, c in choices.items() if c[side]
            }
            if changes:
                yield self._changed(textbook, Candidate(changes, ()))
