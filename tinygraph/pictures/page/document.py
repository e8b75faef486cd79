"""The page as one file: the picture, the steps, their arrays, and the script that shows them."""

from __future__ import annotations

import importlib.resources
import itertools
import string
from collections import Counter
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

from ...formulas.steps import Step
from ..folding import Card, Plan
from .markup import DIGITS, USUAL_DIGITS, link, tag, text
from .steps import PageStep, PageSteps

if TYPE_CHECKING:
    from ..drawing import Drawing

SCRIPTS = ("picture.js", "arrays.js", "steps.js")


class Page:
    """Displays itself in Jupyter. `html` is the text of the file."""

    def __init__(self, drawing: Drawing) -> None:
        maker = PageSteps(drawing)
        steps = list(maker)
        _number_repeated_links(steps)
        complete = {x.target: x.link for x in steps if x.target and x.completes}
        mistakes = (to for x, to in complete.items() if drawing.marks.get(x, ("",))[0] == "wrong")
        read = lambda name: importlib.resources.files(__package__).joinpath(name).read_text("utf-8")
        self._title, self._count = drawing.captions.name(drawing.captions.steps[-1]), len(steps)
        self.html = string.Template(read("page.html")).substitute(
            title=text(self._title),
            styles=read("page.css"),
            script="\n".join(map(read, SCRIPTS)),
            digits="".join(f"<option{' selected' * (n == USUAL_DIGITS)}>{n}" for n in DIGITS),
            opens_at=escape(next(mistakes, "")),
            picture=drawing._repr_svg_(),
            chart=maker.verdicts.chart(complete),
            steps="\n".join(_templates(steps, drawing.plan)),
            arrays=maker.markup.arrays.json(),
        )

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles, ids and keys apart from the notebook's."""
        return (
            f'<iframe srcdoc="{escape(self.html)}" sandbox="allow-scripts" '
            'title="Backpropagation, step by step" '
            'style="width:100%;height:720px;border:1px solid #8593a1"></iframe>'
        )

    def __repr__(self) -> str:
        return (
            f"<{self._count} steps for {self._title}: outside a notebook, "
            'see them with drawing.save("steps.html")>'
        )


def _number_repeated_links(steps: list[PageStep]) -> None:
    seen = Counter[str]()
    for step in steps:
        while seen[step.link]:
            seen[step.link] += 1
            step.link += f"-{seen[step.link]}"
        seen[step.link] += 1


def _templates(steps: list[PageStep], plan: Plan) -> Iterator[str]:
    """Each step, with the ids of the cards that it lights up."""

    def fold_of(i: int) -> tuple[str, bool]:
        at = steps[i].at
        return steps[i].phase, at is not None and plan.card_of[at].steps != [at]

    for (_, is_folded), group in itertools.groupby(range(len(steps)), fold_of):
        run = list(group)
        after = steps[min(run[-1] + 1, len(steps) - 1)]
        for number, step in enumerate((steps[i] for i in run), 1):
            header = [tag("h1", step.heading)]
            if is_folded and run[1:]:
                place = f"{number} of {len(run)} folded steps · "
                header.append(tag("small", place, link("skip them", after.link), kind="fold"))
            cards = {}
            if step.at:
                card = plan.card_of[step.at]
                cards["card"] = plan.ids[card]
            if step.at and step.target:
                cards["target"] = plan.ids[plan.card_of[step.target]]
                cards["from"] = plan.ids[_source(plan, card, step.target)]
                cards["completes"] = cards["target"] if step.completes else ""
            names = {"phase": step.phase, "title": step.title, "link": step.link}
            yield tag("template", tag("header", *header), *step.body, **names, **cards)


def _source(plan: Plan, card: Card, step: Step) -> Card:
    """The card at the other end of the arrow by which `card` reads `step`."""
    own, sources = plan.card_of[step], plan.sources.get(card, [])
    if own in sources:
        return own
    return next((x for x in sources if step in x.steps), own)
