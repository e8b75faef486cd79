"""`draw`: the forward and backward pass as a picture."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from ..common.messages import describe
from ..engine.node import Node
from ..formulas.derivation import Derivation
from ..formulas.naming.naming import Naming
from ..frontend.interpreter import mode
from ..frontend.tensor import Tensor
from ..graph.routed import history
from .captions import Captions
from .folding import plan
from .indexed import Indexed
from .layout import STATUSES, digraph
from .loops import Frames, repetitions
from .naming import extra_cards, index_names
from .page.document import Page
from .page.verdicts import Attempt
from .render import render

FORMATS = ("svg", "png", "pdf", "dot", "html")
SHOW = ("both", "forward", "backward")
STEPS, MAX_STEPS = 30, 200  # the computed steps that are drawn unfolded: by default, and at most
FEW = 10  # computed steps; so few are not framed, unless the turns share a parameter
MAX_TENSORS = 20_000

Mark = tuple[str, str]  # a status, and a note


def draw(
    J: Tensor,
    show: str = "both",
    *,
    exact: bool = False,
    max_steps: int | None = None,
    upstream: ArrayLike | None = None,
) -> Drawing:
    """A picture of how `J` was computed, and of how its gradient flows back.

    Each named tensor gets a card; with no names, each op does. `show` may be `"forward"` or
    `"backward"`. `exact` and `upstream` are as in `explain`. A loop's body is drawn once, unless
    the whole graph fits in `max_steps` computed cards. No `backward()` is needed first, and no
    `.grad` changes.
    """
    return Drawing(J, show, exact=exact, max_steps=max_steps, upstream=upstream)


class Drawing:
    """Displays itself in Jupyter. `graph` is a `graphviz.Digraph`, to restyle before saving.

    `marks` gives tensors a verdict: `{Z1: ("wrong", "the transpose is missing")}`. `attempts`
    holds the learner's lines and numbers behind the marks, for the step-through page.
    """

    def __init__(
        self,
        J: Tensor,
        show: str = "both",
        marks: Mapping[Tensor, Mark] | Mapping[Node, Mark] | None = None,
        *,
        exact: bool = False,
        attempts: Mapping[Node, Attempt] | None = None,
        max_steps: int | None = None,
        upstream: ArrayLike | None = None,
    ) -> None:
        if not isinstance(J, Tensor):
            raise TypeError(
                f"draw needs a Tensor, not {type(J).__name__}: only a result computed from "
                "tg.parameter or tg.Tensor has a graph"
            )
        if show not in SHOW:
            raise ValueError(f'show must be "both", "forward" or "backward", not {show!r}')
        if max_steps is not None and not (
            isinstance(max_steps, int) and 1 <= max_steps <= MAX_STEPS
        ):
            raise ValueError(f"max_steps must be from 1 to {MAX_STEPS}, not {max_steps!r}")
        marked = {mode.interpreter.node_of(x): mark for x, mark in (marks or {}).items()}
        if unknown := [status for status, _ in marked.values() if status not in STATUSES]:
            raise ValueError(f"a mark must be one of {STATUSES}, not {unknown[0]!r}")

        if sum(not x.weak for x in history([J.node])) >= MAX_TENSORS:
            raise ValueError(
                f"the graph of {describe(J)} is too large to draw: it has more than "
                f"{MAX_TENSORS:,} tensors. Draw fewer layers or time steps, or start from a later "
                "tensor h with tg.parameter(h.value)"
            )
        naming = Naming(J.node, row_sums=not (marked or attempts))
        # Nearly every result is assigned to a variable, so that name alone changes nothing.
        every_op = not any(
            t.args and (t.name if t is naming.nodes[-1] else naming(t)) is not None
            for t in naming.nodes
        )
        loops = repetitions(naming, every_op)
        derivation = Derivation(
            naming,
            exact=exact,
            data=any(not tensor.requires_grad for tensor in marked),
            every_op=every_op,
            upstream=upstream,
            names=index_names(naming) | ({} if every_op else extra_cards(naming, loops, marked)),
        )
        self.show, self.captions = show, Captions(derivation)
        step_of = derivation.step_of
        self.marks = verdicts = {step_of[t]: mark for t, mark in marked.items() if t in step_of}
        self.attempts = {step_of[t]: x for t, x in (attempts or {}).items() if t in step_of}
        wrong = [step for step in derivation.lines if verdicts.get(step, ("",))[0] == "wrong"]
        ailments = self.captions.ailments if show != "forward" else {}
        spoiled = [step for step, ailment in ailments.items() if ailment in ("NaN", "infinite")]
        focus = next(iter(wrong + spoiled), None)
        size, frames = sum(bool(step.inputs) for step in derivation.steps), Frames(self.captions)
        for x in loops:
            shares = any(weight.requires_grad for weight in x.loop.invariant.values())
            if size > (max_steps or (0 if shares else FEW)):
                frames.add(x, focus)
        self.formulas = Indexed(frames)
        self.plan = plan(self.formulas.card_of, max_steps or STEPS, focus)
        self.graph = digraph(self.formulas, self.plan, show, verdicts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.svg`, `.png`, `.pdf`, `.dot`, or an `.html` page to step through."""
        path = Path(path)
        format = format_of(path)
        if format == "dot":
            content = self.graph.source.encode()
        elif format == "html":
            content = self.steps().html.encode()
        else:
            content = render(self.graph.source, format)
        path.write_bytes(content)

    def steps(self) -> Page:
        """The page to step through, which shows itself inside a notebook."""
        return Page(self)

    def _repr_svg_(self) -> str:
        svg = render(self.graph.source, "svg").decode()
        return svg[svg.index("<svg") :]

    def __repr__(self) -> str:
        name = self.captions.name(self.captions.steps[-1])
        return f'<Drawing of {name}, {len(self.plan.ids)} cards: see it with .save("x.svg")>'


def format_of(path: Path) -> str:
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        endings = ", ".join(f".{ending}" for ending in FORMATS)
        raise ValueError(f"cannot tell the format of {str(path)!r}: end it in one of {endings}")
    return format
