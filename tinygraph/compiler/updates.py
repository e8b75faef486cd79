"""On an array, `a += 1` shows through every other name and view of it; on a tensor it does not."""

from __future__ import annotations

from typing import Any

from ..core.graph import history
from ..core.messages import source_line
from ..core.tensor import Tensor
from .errors import Untraceable
from .families import VIEWS
from .tracer import Tracer

_VIEWS = (*VIEWS, "getitem")


def refuse_shared_updates(tracer: Tracer, ends: list[Tensor]) -> None:
    """Raise if an array that was changed in place is seen afterwards, or from outside."""
    if not tracer.overwritten:
        return
    changed: dict[Tensor, tuple[int, Any]] = {}
    for tensor, when in tracer.overwritten.items():
        changed[tensor] = when
        while _is_view(tensor):
            tensor = tensor.operands[0]
            changed.setdefault(tensor, when)

    seen_later, updated = [], set()
    for node in history([*ends, *[tensor for _, tensor in tracer.same_as.values()]]):
        for x in {x for x in node.operands if isinstance(x, Tensor) and x in changed}:
            serial, origin = changed[x]
            if node.serial < serial:
                if _is_view(node) and x is node.operands[0]:
                    changed.setdefault(node, changed[x])
            elif _is_update(node, x, origin) and x in tracer.overwritten and x not in updated:
                updated.add(x)
            else:
                seen_later.append(x)
    outside = (*tracer.arguments, *tracer.grads_read.values(), *ends)
    seen_later += [x for x in outside if x is not None and x in changed]
    if seen_later:
        raise Untraceable(
            "it changes in place an array that is also seen elsewhere, or by one of another dtype: "
            "write `a = a + b` for `a += b`, and return the new array\n  "
            + source_line(*changed[seen_later[0]][1])
        )


def _is_view(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.name in _VIEWS


def _is_update(node: Tensor, x: Tensor, origin: Any) -> bool:
    """Whether `node` is the `+=` itself. An array would keep its shape and dtype through that."""
    return ((node.origin, node.offset), node.shape, node.dtype) == (origin, x.shape, x.dtype)
