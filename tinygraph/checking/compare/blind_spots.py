"""Usual mistakes that would pass at this point, because their effect is lost in rounding."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...engine.node import Node
from ...formulas.steps import Step
from ...graph.build import constant
from ...graph.rewrite import substitute
from ..rounding import largest
from .activations import Activation, find_activations
from .answers import Answer
from .edits import spread, terms
from .lines import Lines

MOST_TRIES = 12


@np.errstate(all="ignore")
def blind_spots(lines: Lines, answers: Sequence[Answer]) -> dict[str, list[Answer]]:
    """Each such mistake in words, with the answers that it reaches."""
    found = {}
    mistakes = itertools.chain(_lost_penalties(lines), _inputs_for_outputs(lines))
    for step, line, words in itertools.islice(mistakes, MOST_TRIES):
        new = lines.rerun(lines.right, {}, {step: line}, lines.order)
        reached = {a: new[name] for a in answers if (name := a.step.gradient_symbol.name) in new}
        if reached and all(
            x is not None and a.is_right and a.true.any() and a.accepts(x / a.printed_scale)
            for a, x in reached.items()
        ):
            found[f"{words} in {step.key}"] = list(reached)
    return found


def _lost_penalties(lines: Lines) -> Iterator[tuple[Step, Node, str]]:
    """Lines without a small term that depends on their own parameter alone."""
    for step, line in lines.right.items():
        for term in terms(line) if step.is_parameter else ():
            arrays = set() if lines.reads_gradient(term) else lines.symbols(term)
            if lines.by_symbol.keys() & arrays != {step.symbol.name}:
                continue
            value, whole = lines.evaluate(term), lines.derivation.gradient(step)
            if value is not None and 0 < largest(value) < 1e-3 * largest(whole):
                without = substitute(line, {term: spread(0.0, term)})
                yield step, without, f"the lack of the penalty {lines.derivation.text(term)}"


def _inputs_for_outputs(lines: Lines) -> Iterator[tuple[Step, Node, str]]:
    """Lines that read z for g(z) where the two are almost equal, as for tanh at a small z."""

    def gap(g: Activation) -> float:
        z, a = lines.evaluate(g.z), lines.evaluate(g.a)
        if g.is_softmax or z is None or a is None or z.dtype.kind != "f" or not z.any():
            return np.inf
        return float(np.abs(a - z).max() / np.abs(z).max())

    gaps = {g: size for g in find_activations(lines) if (size := gap(g)) < 0.05}
    text, far = lines.derivation.text, np.array([-1.0, 1.0])
    for g in sorted(gaps, key=gaps.__getitem__):
        # relu(z) is z for a positive z too, but that is no matter of rounding.
        ends = lines.evaluate(substitute(g.formula, {g.z: constant(far)}))
        for step in lines.users.get(g.a, ()) if ends is not None and (ends != far).all() else ():
            yield step, substitute(lines.right[step], {g.a: g.z}), f"{text(g.z)} for {text(g.a)}"
