"""Guards in a forward pass, such as the 1e-8 of `np.log(A + 1e-8)`. Nobody differentiates them."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from ...engine.node import Node
from ...engine.tensor import gradients_flow
from ...formulas.derivation import Derivation
from ...formulas.numbers import numeric_pass
from ...graph.order import topological_order
from ...graph.primitive import facts, op_name
from ...graph.rewrite import fold
from ...graph.routed import as_written, history, written_args
from ...safeguards.patterns import tensor
from ..rounding import relative_error
from .answers import Judgement
from .diagnosis import LARGEST_GUARD

LARGEST_EFFECT = 1e-3  # of an ignored `eps`, relative to the gradient
LOGARITHMS = ("log", "log2", "log10", "log_loss", "cross_entropy")


def allow_for_guards(strict: Judgement) -> tuple[Judgement, list[str]]:
    """Judge again as if the guards were not there, and keep that unless it finds more faults.

    A note says so, if an answer is right only for that.
    """
    if not strict.wrong:
        return strict, []
    J, given, judged = strict.derivation.J, strict.given, strict
    left_out, others = _find_guards(J)
    try:
        bare = _without(J, left_out)
        rest = _effect(bare[J], _without(bare[J], {bare[x] for x in others}))
    except ValueError:  # a guard was needed, to keep an op inside its domain
        return strict, []
    leeway = 3 * rest if rest < LARGEST_EFFECT else 0
    if left_out:
        names = {bare.get(x, x): name for x, name in reversed(strict.names().items())}
        derivation = Derivation(bare[J], strict.derivation.exact, data=True, names=names)
        moved = {key: (bare.get(x, x), value) for key, (x, value) in given.items()}
        judged = Judgement(derivation, moved, leeway)
        judged.original = {new: old for old, new in reversed(bare.items())}
    elif leeway:
        judged = Judgement(strict.derivation, given, leeway, strict.noise)
    if judged.wrong > strict.wrong or not all(np.isfinite(x.true).all() for x in judged.answers):
        return strict, []
    if judged.wrong == strict.wrong:  # the causes are easier to find without the guards
        return judged, []
    size = max(_effect(J, bare), leeway / 3)
    return judged, [f"A guard moves the gradient by about {size:.0e}. It is fine to ignore it."]


def _bound(node: Node) -> int | None:
    """For a guard, which of its operands is the number that lies just beside 0 or 1."""
    node = as_written(node)
    if op_name(node) in ("add", "subtract", "maximum", "minimum"):
        for i, x in enumerate(node.args):
            if x.size == 1 and not x.requires_grad and node.args[1 - i].shape == node.shape:
                number = abs(np.asarray(x.value, float).item())
                if 0 < min(number, abs(number - 1)) <= LARGEST_GUARD:
                    return i
    return None


def _find_guards(J: Node) -> tuple[list[Node], list[Node]]:
    """Those of logarithms, which a derivation leaves out altogether, and the others.

    The others, such as the `eps` of a normalisation, change arrays that the backward pass reads.
    """
    nodes = [x for x in history([J]) if x.requires_grad]
    inside = lambda x: facts(x).linear or facts(x).selects
    logs = [x for x in nodes if op_name(as_written(x)) in LOGARITHMS]
    in_logs = set(topological_order(logs, inside, written_args))
    guards = [x for x in nodes if _bound(x) is not None]
    return [x for x in guards if x in in_logs], [x for x in guards if x not in in_logs]


@np.errstate(all="ignore")
def _without(J: Node, guards: Container[Node]) -> dict[Node, Node]:
    """The forward pass, run again without these guards: the new node for each old one."""

    def step(node: Node, args: list[Node]) -> Node:
        written = as_written(node)
        if node not in guards and tuple(args) == written.args:
            return node
        operands = [*map(tensor, args)]
        if node in guards and (i := _bound(node)) is not None:
            operands[i] = round(np.asarray(args[i].value).item())
            if facts(node).selects or (not operands[i] and (i or op_name(node) == "add")):
                return args[1 - i]
        with gradients_flow(node.requires_grad):
            new = facts(written)(*operands, **written.settings).node
        new.place = node.place
        return new

    return fold([J], step, args_of=written_args)


def _effect(J: Node, new: dict[Node, Node]) -> float:
    """How far the gradients move, relative to their size, in the graph that `_without` made."""
    if new[J] is J:
        return 0
    before, after = numeric_pass(J).total, numeric_pass(new[J]).total
    leaves = [x for x in before if not x.args and x in after]
    old, moved = (np.hstack([0, *[np.ravel(g[x]) for x in leaves]]) for g in (before, after))
    return relative_error(old, moved)
