"""The engine's own gradients, as numbers, without setting any `.grad`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.backward import Gradients, add_up, all_finite, skipped_terms, walk
from ..core.data import Array
from ..core.graph import backward_order, between, history
from ..core.partial import Partial
from ..core.singular import CarefulPass
from ..core.tensor import Tensor


class NumericPass(NamedTuple):
    order: list[Tensor]  # from the result back
    flowing: Gradients  # what each tensor passes on; a stable route's share is not in it
    total: Gradients  # what `.grad` would hold
    careful: bool  # an unused entry would have sent back a NaN: see `core/singular.py`


class Sender(CarefulPass):
    """Applies the rules, with or without care, and takes integer data for real numbers."""

    def __init__(self, root: Tensor, careful: bool) -> None:
        super().__init__(root, np.float64(1))
        self.careful = careful

    def sender(self, node: Any) -> Callable[..., Array]:
        guarded = super().sender(node) if self.careful else None

        def send(i: int, g: Array, out: Array, inputs: Any, settings: Any) -> Array:
            if inputs[i].dtype.kind != "f":
                inputs = (*inputs[:i], inputs[i].astype(float), *inputs[i + 1 :])
            plain = node.op.gradient(i, g, out, inputs, settings)
            if not guarded or plain is None:
                return plain
            # A guard is kept only where it changes a number, so the other lines stay as taught.
            part = guarded(i, g, out, inputs, settings)
            plain = plain.dense() if isinstance(plain, Partial) else plain
            a, b = [getattr(x, "_value", x) for x in (plain, part)]
            return plain if np.array_equal(a, b, equal_nan=True) else part

        return send


def _differentiable_leaves(root: Tensor) -> list[Tensor]:
    """The parameters, and the named data that is never used as an index or the like."""
    tensors = history([root], stable=True)
    blocked = []
    for t in tensors:
        if t.op and t.op.differentiable:
            for i, x in enumerate(t.operands):
                if isinstance(x, Tensor):
                    ruled = i < len(t.op.rules) or (t.op.variadic_rule and x.dtype.kind == "f")
                    blocked += [] if ruled and t.dtype.kind == "f" else [x]
    lost = {t.name for t in history(blocked) if not t.operands} | {None}
    return [t for t in tensors if not t.operands and (t.requires_grad or t.name not in lost)]


@np.errstate(all="ignore")
def numeric_pass(root: Tensor, data: bool = False) -> NumericPass:
    """The backward pass from ones at `root`; with `data`, to named data as well."""
    if data:
        order = between(root, _differentiable_leaves(root))
    else:
        order = backward_order(root) if root.requires_grad else []
    if not order or root.dtype.kind != "f":
        return NumericPass([], {}, {}, False)

    seed = np.ones(root.shape, root.dtype)[()]
    grads, careful = walk(order, seed, careful=Sender(root, careful=False)), False
    spoiled = [t for t in order if not t.operands and not all_finite([grads[t]], exactly=True)]
    if spoiled:
        grads = walk(order, seed, careful=Sender(root, careful=True))
        # Where a NaN really arises, the formulas that show its cause are the plain ones.
        careful = all_finite([root, *[grads[t] for t in spoiled]], exactly=True)

    terms: Gradients = {t: (g,) for t, g in grads.items() if g is not None}
    for t, term in skipped_terms(grads):
        terms[t] = (*terms.get(t, ()), term)
    total = {t: add_up(parts) for t, parts in terms.items()}
    for t in order:
        if t.requires_grad and not t.operands and t not in total:
            total[t] = np.zeros(t.shape, t.dtype)
    return NumericPass(order, grads, total, careful)
