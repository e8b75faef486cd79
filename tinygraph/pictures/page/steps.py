"""The steps of the page: one for each value going forward, and one for each arrow going back."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...common.names import displayed
from ...formulas.steps import Step
from ...formulas.worked.passes import backward, forward
from ..layout import notes
from .arrows import Arrow
from .markup import SHORT, Markup, fit_abreast, group_of, row, sign, some, tag, text
from .verdicts import Verdicts

if TYPE_CHECKING:
    from ..drawing import Drawing

GIVEN = 24  # the most inputs on the first step


@dataclass
class PageStep:
    phase: str  # "forward" or "backward"
    title: str  # for the list of steps
    heading: str  # HTML, as is the body
    body: list[str]
    at: Step | None = None  # whose op is at work
    target: Step | None = None  # who receives a gradient
    completes: bool = False  # the target's gradient is whole after this step

    @functools.cached_property
    def link(self) -> str:
        """Its name in the page's address. It has the Z3 of `explain` for a picture's Z[3]."""
        if not self.at:
            return "inputs" if self.phase == "forward" else "backward"
        at = displayed(self.at.key[1:])
        through = "" if self.completes else f"-through-{at}"
        return f"d{displayed(self.target.key[1:])}{through}" if self.target else at


class PageSteps:
    def __init__(self, drawing: Drawing) -> None:
        self.drawing, self.captions = drawing, drawing.captions
        self.derivation, self.name = drawing.captions.derivation, drawing.captions.name
        self.root = self.captions.steps[-1]
        self.markup = Markup(self.captions)
        self.forward_formula = functools.cache(self.captions.forward_formula)
        self.verdicts = Verdicts(drawing, self.markup)

    def __iter__(self) -> Iterator[PageStep]:
        if self.drawing.show != "backward":
            yield self._given()
            yield from (self._forward(step) for step in self.captions.steps if step.forward)
        if self.drawing.show != "forward":
            yield self._seed()
            yield from self._backward()

    def _given(self) -> PageStep:
        inputs = [step for step in self.captions.steps if not step.forward]
        figures = (
            self.markup.symbol("parameter" if x.is_parameter else "data", x.symbol, x.value)
            for x in inputs
        )
        words = (
            f"The forward pass computes {self.name(self.root)} from these, one step at a time. "
            "Press Next or the → key."
        )
        body = [tag("p", text(words)), some(figures, len(inputs), GIVEN), self._notes("forward")]
        return PageStep("forward", "The inputs", "Forward: the inputs", body)

    def _forward(self, step: Step) -> PageStep:
        markup, worked, name = self.markup, forward(self.derivation, step), self.name(step)
        group = group_of(worked)
        operands = markup.operands([worked], "", group, step.value)
        equation = [markup.symbol("result", step.symbol, step.value, "result", group=group)]
        if operands and fit_abreast(len(operands) + 1, step.value):
            equation, operands = [*operands, sign("→", kind="gives arrow"), *equation], []
        rule, spelling = markup.rule(self.forward_formula(step), step.symbol)
        body = [
            rule,
            row(equation),
            markup.entrywise(worked, name, markup.indices(worked, (0,) * step.value.ndim), "value"),
            some(operands, len(worked.operands)) if operands else "",
            spelling,
            markup.about_m(worked.operands, []),
        ]
        return PageStep("forward", name, f"Forward: {text(name)}", body, step)

    def _seed(self) -> PageStep:
        root, J = self.root, self.name(self.root)
        if root.gradient is None:
            body = [tag("p", text(f"{J} depends on no parameter, so it has no gradient."))]
            return PageStep("backward", "No gradient", "Backward: no gradient", body)
        words = (
            "The gradient of a quantity x is written dx. It says how fast the result changes as x "
            f"does. The pass starts at {J}. Each step multiplies the gradient that comes in by a "
            "local gradient, and sends the product back along one arrow."
        )
        body = [tag("p", text(words)), *self._whole(root), self._notes("backward")]
        title = f"d{J}: the start"
        return PageStep("backward", title, "Backward: the start", body, root, root, True)

    def _backward(self) -> Iterator[PageStep]:
        passes = list(backward(self.derivation))
        parts = Counter(sent.target for _, sents in passes for sent in sents)
        arrived = Counter[Step]()
        unsent = dict.fromkeys(x for x in self.derivation.lines[1:] if x not in parts)
        for step, sents in passes:
            if step in unsent:
                del unsent[step]
                yield self._unsent(step)
            # As in a lecture, the parameters come first and the way back last.
            for sent in sorted(sents, key=lambda sent: bool(sent.target.forward)):
                arrived[x := sent.target] += 1
                yield self._along(Arrow(self.markup, step, sent, arrived[x], parts[x]))
        yield from map(self._unsent, unsent)

    def _along(self, arrow: Arrow) -> PageStep:
        step, target, is_last = arrow.step, arrow.target, arrow.sent.last
        main, further = arrow.parts_of_the_panel()
        body = [*(self.verdicts.around(target, main) if is_last else main), *further]
        formula, name = self.forward_formula(step), self.name(step)
        is_short = self.markup.length(formula) <= 2 * SHORT
        through = self.markup.formula(formula, step.symbol) if is_short else text(name)
        heading = f"Backward to {text(self.name(target))}, through {through}"
        title = f"{arrow.key} {arrow.equals} … through {name}"
        return PageStep("backward", title, heading, body, step, target, is_last)

    def _unsent(self, step: Step) -> PageStep:
        """A gradient that no rule sends: that of data, or of a parameter that nothing reaches."""
        key = "d" + self.name(step)
        body = self.verdicts.around(step, self._whole(step))
        return PageStep("backward", key, f"Backward: {text(key)}", body, step, step, True)

    def _whole(self, step: Step) -> list[str]:
        markup, symbol = self.markup, step.gradient_symbol
        rule, spelling = markup.rule(self.captions.gradient_formula(step), symbol)
        result = markup.symbol("result", symbol, markup.gradient(step), "result")
        return [rule, row([result]), spelling]

    def _notes(self, show: str) -> str:
        sentences = notes(self.captions, self.drawing.plan, show)
        return tag("p", text(" ".join(sentences)), kind="notes") if sentences else ""
