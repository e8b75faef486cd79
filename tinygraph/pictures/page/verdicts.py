"""What the page says about a whole gradient: its health, and how the learner's one compares."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...engine.op import Array
from ...formulas.steps import Step
from .. import numbers
from ..ailments import DRIFT
from ..cards import BADGES
from .markup import Markup, code, link, row, tag, text, worked_lines

if TYPE_CHECKING:
    from ..drawing import Drawing

MEANINGS = {
    "vanishing": f"is over {DRIFT:,.0f} times smaller than the gradient that started the pass, so "
    "gradient descent hardly moves the parameters that it reaches.",
    "exploding": f"is over {DRIFT:,.0f} times larger than the gradient that started the pass, so "
    "a step of gradient descent may overshoot.",
    "zero": "is 0 in every entry: no small change here changes the result.",
    "cancels": "is 0 by construction: its terms cancel, whatever the values are.",
    "infinite": "has an infinite entry.",
    "NaN": "has an entry that is not a number.",
}


class Attempt(NamedTuple):
    """A learner's gradient. Where only a later one was handed in, just its line is known."""

    remark: str = ""
    written: str = ""  # their line
    should_be: str = ""  # the right line, in their convention for m
    given: Array | None = None
    right: Array | None = None


class Verdicts:
    def __init__(self, drawing: Drawing, markup: Markup) -> None:
        self.drawing, self.captions, self.markup = drawing, drawing.captions, markup

    def around(self, step: Step, body: list[str]) -> list[str]:
        """`body` shows how the step's gradient arises. A mistake goes above it, the rest below."""
        key = "d" + self.captions.name(step)
        if ailment := self.captions.ailments.get(step):
            body = [*body, _verdict(ailment, f"{key} {MEANINGS.get(ailment, '')}")]
        if step not in self.drawing.marks:
            return body
        status, note = self.drawing.marks[step]
        attempt = self.drawing.attempts.get(step, Attempt(note))
        if status == "right":
            return [*body, _verdict(status, f"Your {key} agrees with this.")]
        verdict = [_verdict(status, attempt.remark), *self._side_by_side(step, key, attempt)]
        return [*verdict, tag("h2", text(f"How the right {key} arises")), *body]

    def _side_by_side(self, step: Step, key: str, attempt: Attempt) -> list[str]:
        should_be = code(attempt.should_be or self.captions.backward(step))
        sides = [
            ("yours", code(attempt.written or key), attempt.given, "yours"),
            ("should be", should_be, attempt.right, "right"),
        ]
        if attempt.given is None or attempt.right is None:
            known = [side for side in sides if attempt.written or side[0] != "yours"]
            captions = [
                (tag("span", role, kind="role"), line, kind) for role, line, _, kind in known
            ]
            boxes = [tag("figure", tag("figcaption", *x), kind=kind) for *x, kind in captions]
            return [row(boxes, "given")]
        group = pick = None
        if np.shape(attempt.given) == attempt.right.shape and attempt.right.size > 1:
            with np.errstate(all="ignore"):
                worst = np.argmax(abs(np.asarray(attempt.given, float) - attempt.right))
            group, pick = (
                "compared",
                ",".join(map(str, np.unravel_index(worst, attempt.right.shape))),
            )
        figures = [
            self.markup.figure(role, line, role, None, np.asarray(x), kind, group=group, pick=pick)
            for role, line, x, kind in sides
        ]
        return [row(figures), worked_lines({}, pattern="compared") if group else ""]

    def chart(self, links: dict[Step, str]) -> str:
        """A bar for each gradient, which leads to the step that completes it."""
        sizes = {step: numbers.rms(self.captions.gradient(step)) for step in links}
        rows = []
        for (step, size), share in zip(sizes.items(), numbers.bar_lengths([*sizes.values()])):
            bar = f'<span class="bar" style="width:{share:.0%}"></span>'
            badge = self.drawing.marks.get(step, ("",))[0] or self.captions.ailments.get(step)
            amount = (f"{BADGES[badge][0][0]} " if badge else "") + numbers.number(size, 2)
            amount = "0" if badge == "cancels" else amount
            rows.append(link("d" + self.captions.name(step), links[step], bar, tag("span", amount)))
        heading = tag("h2", "Size of each gradient") + tag("p", "root mean square, on a log scale")
        return heading + "".join(rows) if rows[1:] else ""


def _verdict(kind: str, words: str) -> str:
    return tag("p", tag("b", text(BADGES[kind][0])), " ", text(words), kind=f"verdict {kind}")
