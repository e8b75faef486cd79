"""A hand-derived gradient beside the automatic one, and whether the two agree."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...common.data import as_array, value_of
from ...engine.node import Node
from ...engine.op import Array
from ...engine.tensor import gradients_flow
from ...formulas.derivation import Derivation
from ...formulas.numbers import TextbookRules, between
from ...formulas.steps import Step
from ...frontend.tensor import Tensor
from ...graph.routed import Routed, history
from ...ops.operands import as_tensor
from ...safeguards.gradients import Sum, add_bypassed, checked_walk
from ...safeguards.patterns import tensor
from ..rounding import coarsest, difference, largest, precision, rounding_noise
from .lines import Lines

UNEXPLAINED = 1e-6  # the share of an error that its cause need not account for
MARGIN = 8  # a difference is an error once it is this many times the typical rounding error


@dataclass(eq=False)
class Answer:
    key: str
    step: Step
    given: np.ndarray  # as it came
    true: np.ndarray  # the gradient of J
    scales: list[float]  # the multiples of it that are right: 1, and for dZ or dA also m
    printed_scale: float  # the one of them that the derivation's line has
    noise: Noise
    dtype: np.dtype  # at whose rounding level it is judged
    leeway: float = 0  # a relative error that is allowed besides rounding

    @np.errstate(all="ignore")
    def __post_init__(self) -> None:
        self.value, self.eps = self.given.astype(np.float64), float(precision(self.dtype).eps)
        self.size, self.true_size = largest(self.value), largest(self.true)
        self.peak = int(np.argmax(np.abs(self.value))) if self.size else 0
        self.has_shape = self.value.shape == self.true.shape
        ratio = self.printed_scale
        if self.has_shape and self.size and self.true_size:
            ratio = self.size / self.true_size
        self.scales.sort(key=lambda scale: abs(np.log(ratio / scale)))
        right = next((s for s in self.scales if self.accepts(self.value / s)), None)
        self.is_right = right is not None
        self.scale = right or self.scales[0]  # the convention that it follows, or comes nearest to

    @functools.cached_property
    def tolerance(self) -> np.ndarray:
        """For each entry of the true gradient, the difference that rounding can explain."""
        floor = 2 * self.eps * self.true_size + float(precision(self.dtype).smallest_normal)
        noise = self.noise.of(self.step, self.dtype)
        return MARGIN * (noise + floor) + self.leeway * self.true_size

    def accepts(self, gradient: np.ndarray) -> bool:
        """Whether it is the true gradient, as far as rounding lets anyone tell."""
        if gradient.shape != self.true.shape:
            return False
        gap = difference(gradient, self.true)
        # The first test is the usual case, and needs no estimate of the noise.
        return bool((gap <= 4 * self.eps * self.true_size).all() or (gap <= self.tolerance).all())

    @functools.cached_property
    def slack(self) -> float:
        """How near another formula must come: within rounding, and far nearer than the truth."""
        noise = np.median(self.tolerance) if self.true.size else 0
        growth = max(self.scale, self.size / (self.true_size or np.inf))
        rounding = 4 * float(noise) * growth + 2 * MARGIN * self.eps * self.size
        if self.is_right or not self.has_shape:
            return rounding
        distance = largest(difference(self.value, self.true * self.scale)) or np.inf
        # A trifle such as a guard of 1e-8 must not keep a gross mistake from being recognised.
        rounding = max(rounding, UNEXPLAINED * min(distance, self.size))
        return min(rounding, 0.1 * distance, 0.05 * self.size)

    def aligned(self, printed: Array | None) -> Array | None:
        """A line's value in the answer's shape, if the two differ at most by axes of length 1."""
        if printed is None or np.squeeze(printed).shape != np.squeeze(self.value).shape:
            return None
        return printed.reshape(self.value.shape)

    @np.errstate(all="ignore")
    def scale_given_by(self, printed: Array | None, reshaped: bool = False) -> float | None:
        """The convention in which a line with this value gives the answer, if there is one.

        If `reshaped`, axes of length 1 do not count.
        """
        value = self.aligned(printed)
        if value is None or printed is None or not (reshaped or printed.shape == value.shape):
            return None
        for scale in self.scales:
            factor, at = scale / self.printed_scale, self.peak
            if self.size and abs(value.flat[at] * factor - self.value.flat[at]) > self.slack:
                continue  # most candidates fail at one entry
            if difference(value * factor, self.value).max(initial=0) <= self.slack:
                return scale
        return None


class Judgement:
    """The answers beside the gradients of one derivation, in backward order."""

    def __init__(
        self,
        derivation: Derivation,
        given: Mapping[str, tuple[Node, np.ndarray]],
        leeway: float = 0,
        noise: Noise | None = None,
    ) -> None:
        self.derivation, self.given, self.leeway = derivation, given, leeway
        self.lines, J, m = Lines(derivation), derivation.J, derivation.m or 1
        self.original: dict[Node, Node] = {}  # the user's nodes, if the graph was built anew
        steps = {key: derivation.step_of[node] for key, (node, _) in given.items()}
        self.noise = noise or Noise(J, list(dict.fromkeys(steps.values())))
        dtype = coarsest(J.dtype, *[t.dtype for t in history([J]) if t.op is not None])
        self.answers = []
        for key in sorted(steps, key=lambda key: self.lines.position.get(steps[key], np.inf)):
            step, value = steps[key], given[key][1]
            if step.grad is None and not step.is_parameter:
                raise ValueError(
                    f"there is no gradient to compare {key} with: {step.name} is a mask or an "
                    "index, lies behind a cut, or went through plain NumPy on its way in"
                )
            true = np.zeros(np.shape(step.value)) if step.grad is None else np.asarray(step.grad)
            scales = [1.0] if step.is_parameter or derivation.exact or m == 1 else [m, 1.0]
            own_dtype = coarsest(dtype, value.dtype, true.dtype)
            if not step.is_parameter:
                dtype = own_dtype  # the lines after this one are computed from it
            printed = m if step.scaled else 1
            answer = Answer(key, step, value, true, scales, printed, self.noise, own_dtype, leeway)
            self.answers.append(answer)
        self.wrong = sum(not answer.is_right for answer in self.answers)

    def names(self) -> dict[Node, str]:
        return {node: s.name for s in self.derivation.steps if s.named for node in s.nodes}


class Noise:
    """The rounding noise in the gradients of some steps, worked out when it is first needed."""

    def __init__(self, J: Node, steps: Sequence[Step]) -> None:
        self.J, self.steps = J, steps
        self._found: dict[np.dtype, Mapping[Node, np.ndarray]] = {}

    def of(self, step: Step, dtype: np.dtype) -> np.ndarray:
        if dtype not in self._found:
            noise = rounding_noise(list(self._recorded.values()), dtype)
            self._found[dtype] = dict(zip(self._recorded, noise))
        return self._found[dtype].get(step.node, np.zeros(()))

    @functools.cached_property
    def _recorded(self) -> dict[Node, Node]:
        """The gradients as nodes, whose graphs hold the forward and the backward pass."""
        nodes = [node for step in self.steps for node in step.nodes]
        order, seed = between(self.J, nodes), as_tensor(np.ones(self.J.shape, self.J.dtype))
        with gradients_flow(True), np.errstate(all="ignore"):
            leaves, rules = [node for node in nodes if not node.args], TextbookRules(tensor)
            try:
                grads = checked_walk(order, seed, leaves, record=True, quiet=True, masks=rules)
            except TypeError:  # a custom op's rule runs on arrays only, which leaves just the floor
                return {}
            add_bypassed(grads, [node for node in order if isinstance(node, Routed)], record=True)
            totals = {}
            for step in self.steps:
                parts = [g for node in step.nodes if (g := grads.get(node)) is not None]
                totals[step.node] = sum(g.total() if isinstance(g, Sum) else g for g in parts)
        return {node: total.node for node, total in totals.items() if isinstance(total, Tensor)}


def as_numbers(key: str, value: object) -> np.ndarray:
    """A copy of a submitted gradient."""
    try:
        return np.array(as_array(value_of(value)))
    except (TypeError, ValueError) as error:
        reason = "it is None" if value is None else error
        raise TypeError(f"{key} is no array of numbers: {reason}") from None
