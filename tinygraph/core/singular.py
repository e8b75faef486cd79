"""The second backward pass, run only when the first one gave a NaN or an infinity.

An entry that `where` or an index leaves unused must send nothing back, even through an infinite
slope. That differs from a gradient that happens to be zero: `sqrt(x) ** 2` has slope 1 at 0, so
"zero times infinity is zero" would be wrong. This pass therefore tracks which entries are used.
It is made of ops, so it can be differentiated and compiled like the first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .data import Array
from .dispatch import ArrayLike
from .graph import backward_order, history
from .messages import NumericalWarning, describe, source_line, warn
from .mode import mode
from .partial import Partial

if TYPE_CHECKING:
    from .tensor import Tensor

Mask = Any  # which entries are used: a boolean array or tensor, or None for all of them


class CarefulPass:
    def __init__(self, root: Tensor, seed: Array) -> None:
        constant = seed.shape and not isinstance(seed, ArrayLike)
        self.root = root
        self.used: dict[Tensor, Mask] = {root: seed != 0 if constant else None}
        self.suspects: list[tuple[Tensor, Tensor]] = []  # (result, operand) where trouble began

    def sender(self, node: Tensor) -> Callable[..., Array]:
        """Stands in for `node.op.gradient`."""
        if node.stable:
            self._mark(node.stable.tensor, self.used.get(node))
        return functools.partial(self._send, node)

    def _mark(self, tensor: Tensor, used: Mask) -> None:
        before = self.used.get(tensor, False)
        self.used[tensor] = None if used is None or before is None else used | before

    def _send(self, node: Any, i: int, g: Array, out: Array, inputs: Any, settings: Any) -> Array:
        op, x, used = node.op, inputs[i], self.used.get(node)

        def rule(j: int, g: Array, out: Array = out, inputs: Any = inputs) -> Array:
            part = op.apply_rule(j, g, out, inputs, settings)
            return part.dense() if isinstance(part, Partial) else part

        part = rule(i, g)
        if part is None:
            return None
        reached: Mask = used
        if op.selects:
            reached = _selected(op, rule, i, used, g, out, inputs)
        elif used is not None and not op.elementwise:
            reached, part = _through_any_op(node, rule, i, used, g, out, inputs)
        if reached is not None:
            part = np.where(reached, part, 0)
            reached = op.fit(reached.astype(x.dtype), x, out) != 0
        part = op.fit(part, x, out)
        self._mark(node.operands[i], reached)
        if _finite(g) and not _finite(part):
            self.suspects.append((node, node.operands[i]))
            if isinstance(part, ArrayLike):
                self._sign(part, node)
        return part

    def _sign(self, part: Any, node: Tensor) -> None:
        """What a recorded rule has spoiled points to `node`, for a later pass to blame."""
        for made in backward_order(part, since=self.root.serial):
            if made.serial > self.root.serial and not _finite(made):
                made.origin = node

    def blame(self, spoiled: list[Tensor]) -> None:
        """Warn once, naming the first op at fault."""
        node: Any = self.root
        downstream = set(spoiled)
        for tensor in history([node], stable=True):
            if any(isinstance(x, ArrayLike) and x in downstream for x in tensor.operands):
                downstream.add(tensor)
        node = next((result for result, x in self.suspects if x in downstream), node)
        # If the forward pass already held a NaN or an infinity, the fault lies where that began.
        while earlier := [x for x in node.operands if isinstance(x, ArrayLike) and not _finite(x)]:
            node = earlier[0]
        while isinstance(node.origin, ArrayLike):
            node = node.origin
        if node.op is None or not node.operands:
            cause = f"it comes from {describe(node, 'an input')}"
        else:
            what = "derivative" if _finite(node) else "value"
            cause = (
                f"it first arises in the {what} of {node.op.name}, which made {describe(node)} "
                + (f"at {source_line(node.origin, node.offset)}" if node.origin else "")
            )
        target = describe(spoiled[0], "an input")
        mode.warnings += 1
        warn(f"the gradient for {target} holds NaN or infinity: {cause}", NumericalWarning)


def meets_cusp(order: list[Tensor]) -> bool:
    """Whether a finite gradient needs care too, lest an unused entry spoil its own derivative.

    `op.cusps(out, *operands)` marks the entries, such as 0 in `x ** 1.5`, where the slope is
    finite and a higher derivative is not.
    """
    made: list[Any] = [] if mode.tracer else [t for t in order if t.op]
    return any(t.op.selects for t in made) and any(
        t.op.cusps and not t.stable and np.any(t.op.cusps(t._value, *t.inputs)) for t in made
    )


def _selected(op: Any, rule: Any, i: int, used: Mask, g: Array, out: Array, inputs: Any) -> Mask:
    """The entries of operand `i` that the used ones were picked from."""
    ones = np.ones(g.shape, g.dtype)
    ones = ones if used is None else np.where(used, ones, 0)
    share = rule(i, ones)
    if op.elementwise:  # `maximum` hands on a NaN, though it wins no comparison
        return (share != 0) | ((ones != 0) & np.isnan(out) & np.isnan(inputs[i]))
    if not _finite(share):  # and `max` finds no entry equal to it
        same_out, *same_inputs = [np.where(np.isnan(x), 0.5, x) for x in (out, *inputs)]
        share = rule(i, ones, same_out, same_inputs)
    return share != 0


def _through_any_op(
    node: Any, rule: Any, i: int, used: Mask, g: Array, out: Array, inputs: Any
) -> tuple[Mask, Array]:
    """For an op of unknown structure, a NaN sent back from the used entries shows what they use."""
    probe = np.where(used, np.nan, 0).astype(g.dtype)
    tame_out, *tame_inputs = [_tame(x) for x in (out, *inputs)]

    def reached(j: int) -> Mask:
        part = rule(j, probe, tame_out, tame_inputs)
        return None if part is None else np.isnan(part)

    def without_unused_nans(j: int, x: Array) -> Array:
        mask = reached(j) if _is_float(x) and j < len(node.op.rules) else None
        if mask is None:
            return x
        return np.where(np.isfinite(x) | (node.op.fit(mask.astype(x.dtype), x, out) != 0), x, 0.5)

    clean_inputs = [without_unused_nans(j, x) for j, x in enumerate(inputs)]
    part = rule(i, g, np.where(used | np.isfinite(out), out, 0.5), clean_inputs)
    return reached(i) | (np.isfinite(part) & (part != 0)), part


def _is_float(x: Array) -> bool:
    return hasattr(x, "dtype") and x.dtype.kind == "f"


def _tame(x: Array) -> Array:
    """`x` away from the usual singular points."""
    return np.where(np.isfinite(x) & (x != 0), x, 0.5) if _is_float(x) else x


def _finite(x: Array) -> bool:
    value: Array = getattr(x, "_value", x)
    return bool(np.isfinite(value).all())
