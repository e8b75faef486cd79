"""Finding one's way in a graph. Nothing here recurses, so depth has no limit."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .messages import warn

if TYPE_CHECKING:
    from .tensor import Tensor
    from .tensor import Tensor as ArrayLike
else:
    from .dispatch import ArrayLike  # the base class of Tensor, which imports this module

_serial = operator.attrgetter("serial")


def backward_order(root: Tensor, since: int = 0) -> list[Tensor]:
    """The tensors through which the gradient flows, each before its operands.

    The history of a tensor with a serial number up to `since` is left out.
    """
    found = [root]
    seen = {root}
    for node in found:
        if node.serial > since:
            for x in (node.stable.tensor,) if node.stable else node.operands:
                if x not in seen and isinstance(x, ArrayLike) and x.requires_grad:
                    seen.add(x)
                    found.append(x)
    found.sort(key=_serial, reverse=True)
    return found


def history(roots: Iterable[Tensor], stable: bool = False) -> list[Tensor]:
    """The `roots` and all that they were computed from, as written, each after its operands.

    With `stable`, the tensors on stable routes are listed too.
    """
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:
        for x in (*node.operands, node.stable.tensor) if stable and node.stable else node.operands:
            if isinstance(x, ArrayLike) and x not in seen:
                seen.add(x)
                found.append(x)
    return sorted(found, key=_serial)


def between(root: Tensor, targets: Iterable[Tensor]) -> list[Tensor]:
    """Like `backward_order`, for the gradients of any `targets`, be they parameters or data."""
    reached = dict.fromkeys(targets)
    order = []
    for node in history([root], stable=True):
        operands = [x for x in node.operands if isinstance(x, ArrayLike)]
        cut = not node.requires_grad and any(x.requires_grad for x in operands)
        passes = node.op and node.op.differentiable and node.dtype.kind == "f" and not cut
        if node in reached or node is root or (passes and any(x in reached for x in operands)):
            reached[node] = None
            order.append(node)
    return order[::-1]


def warn_if_growing(order: list[Tensor]) -> None:
    """Spot a loop of `W = W - 0.1 * W.grad`, at its third turn and so only once."""

    def updated(node: Any) -> bool:
        if node.op is None or node.op.name not in ("subtract", "add"):
            return False
        old, step = node.operands
        had_grad = getattr(old, "_grad", None) is not None
        return had_grad and old.shape == node.shape and not getattr(step, "requires_grad", False)

    # In a sound loop, only parameters live on from one pass to the next.
    for node in order:
        if node._grad is not None and node.op is not None:
            break
    else:
        return
    turns: dict[Tensor, int] = {}
    for node in reversed(order):
        if updated(node):
            turns[node] = turns.get(node.operands[0], 0) + 1
    # The latest update is new to this pass, and follows a read of the gradient before it.
    latest = [t for t in turns if t._grad is None and hasattr(t.operands[0]._grad, "shape")]
    if max(map(turns.__getitem__, latest), default=0) == 3:
        warn(
            "the graph keeps growing, because `W = W - lr * W.grad` records every update: write "
            "`W -= lr * W.grad` to update the parameter itself",
            UserWarning,
        )
