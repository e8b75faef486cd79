"""Which gradients are in trouble: vanishing, exploding, zero or not finite."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping

import numpy as np

from ..engine.node import Node
from ..engine.op import Array
from ..formulas.derivation import Derivation
from ..formulas.expressions import Symbol
from ..formulas.steps import Step
from ..graph.build import is_constant
from ..graph.order import topological_order
from ..graph.primitive import facts, op_name
from ..graph.rewrite import compute, fold
from ..graph.routed import Routed
from .numbers import rms

# A gradient vanishes or explodes once it has changed by this factor on its way back. A parameter's
# is a sum whose terms may cancel or pile up, so by itself it counts only at the second factor.
DRIFT, PARAMETER_DRIFT = 1e3, 1e8
ROUNDING = 100  # a sum is zero if it is this many rounding errors of its terms, or fewer


def diagnose(derivation: Derivation, users: Mapping[Step, list[Step]]) -> dict[Step, str]:
    """Compare each gradient with the first of its kind, array or scalar, on the way back."""
    lines = [step for step in derivation.lines if np.size(step.value)]
    sizes = {step: rms(derivation.gradient(step)) for step in lines}
    # A saturated sigmoid's own gradient is huge, but the loss passes it by: it is no yardstick.
    passed_by = {x for step in lines if isinstance(step.node, Routed) for x in step.node.bypassed}
    # Nor is that of a p in `np.log(p + eps)`, which is 1 / p.
    logged = [x.args[0] for x in derivation.graph.nodes if op_name(x) == "log"]
    passes = lambda x: x.args if facts(x).linear or facts(x).selects else ()
    passed_by.update(topological_order(logged, args_of=passes))
    sound = [x for x in lines if x.inputs and x.node not in passed_by and 0 < sizes[x] < math.inf]
    first_array = next((sizes[step] for step in sound if np.size(step.value) > 1), 1)

    symbols: set[Node] = {step.gradient_symbol for step in lines}
    found: dict[Step, str] = {}
    for step in lines:
        size, is_array = sizes[step], np.size(step.value) > 1
        ratio = size / (first_array if is_array else 1)
        before = {found.get(user) for user in users[step] if user in sizes}
        if not math.isfinite(size):
            found[step] = "NaN" if math.isnan(size) else "infinite"
        elif ratio < 1 / DRIFT and (before == {"cancels"} or _cancels(derivation, step, symbols)):
            if size or is_array:
                found[step] = "cancels"
        elif size == 0:
            if is_array:
                found[step] = "zero"
        elif is_array or not _is_a_weighted_term(step, users, sizes, found):
            ailment = "vanishing" if ratio < 1 else "exploding"
            drift = DRIFT if step.inputs or ailment in before else PARAMETER_DRIFT
            if not 1 / drift < ratio < drift:
                found[step] = ailment
    return found


def _is_a_weighted_term(
    step: Step,
    users: Mapping[Step, list[Step]],
    sizes: Mapping[Step, float],
    found: Container[Step],
) -> bool:
    """A penalty with a factor of 0.0001 in the loss has that gradient, which has not vanished."""
    is_number = step.inputs and step.gradient and is_constant(step.gradient)
    return bool(is_number) and all(
        not users[user] or (user not in found and sizes.get(user) == sizes[step])
        for user in users[step]
    )


@np.errstate(all="ignore")
def _cancels(derivation: Derivation, step: Step, gradients: set[Node]) -> bool:
    """Whether the gradient is a sum of terms that cancel, as for a bias before batch norm.

    Its formula is computed again with each term scaled at random. Terms that cancelled no longer
    do, while a gradient that has vanished stays as small as it was.
    """
    assert step.gradient is not None
    size, rng = rms(derivation.gradient(step)), np.random.default_rng(0)

    def shaken(x: Array) -> Array:
        return x * rng.uniform(0.5, 1.5, np.shape(x)) if np.asarray(x).dtype.kind == "f" else x

    def value(node: Node, args: list[Array]) -> Array:
        if isinstance(node, Symbol):
            x = derivation.values[node.name]
            return shaken(x) if node in gradients else x
        return compute(node, [*map(shaken, args)] if facts(node).sums else args)

    values = fold([step.gradient], value)
    if not any(isinstance(node, Symbol) for node in values):  # the algebra has cancelled them
        return size > 0 and not np.any(values[step.gradient])
    precision = np.finfo(derivation.gradient(step).dtype).eps
    return size < ROUNDING * float(precision) * rms(values[step.gradient])
