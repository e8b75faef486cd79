"""Finding m, the number of examples that the loss averages over."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..core.tensor import Tensor
from .expressions import built_in

# What a loss may be passed through and still be the same average.
LINEAR = {
    "add", "subtract", "negative", "positive", "sum", "mean", "identity", "astype", "reshape",
    "transpose", "getitem",
}  # fmt: skip


class Examples(NamedTuple):
    count: int
    alone: bool  # the loss is that average and nothing else, so its formulas hold for any m


def find_examples(root: Tensor, tensors: list[Tensor]) -> Examples | None:
    """None unless the loss's data term is a mean, or a sum divided by m or 2m."""
    if root.size != 1:
        return None
    data = [t for t in tensors if not t.operands and not t.requires_grad and t.ndim]
    from_data = set(data)
    for t in tensors:
        if any(isinstance(x, Tensor) and x in from_data for x in t.operands):
            from_data.add(t)
    if root not in from_data:
        return None

    means, divisors, alone = _averages(root, from_data)
    weights = {n for t in tensors if t.requires_grad and not t.operands for n in t.shape}
    lengths = list(dict.fromkeys(n for t in reversed(data) for n in reversed(t.shape)))
    batch = _batch_size(tensors, from_data)
    if batch == 1:
        return None
    # A length that no weight shares is likeliest to count examples. A lone 2 is likelier a half.
    candidates = [batch] if batch else []
    candidates += [n for n in lengths if n not in weights] + [n for n in lengths if n > 2]
    for m in candidates:
        multiples = {1, 2} | {k * t.size / m for t in data if m in t.shape for k in (1, 2) if m}
        divides = any(math.isclose(d, k * m) for d in divisors for k in multiples)
        if m > 1 and (divides or any(count % m == 0 for count in means.values())):
            elsewhere = any(built_in(t.op) == "mean" and t not in means for t in tensors)
            return Examples(m, alone and not elsewhere and m not in weights)
    return None


def _averages(root: Tensor, from_data: set[Tensor]) -> tuple[dict[Tensor, int], set[float], bool]:
    """The means in the last, linear steps of the loss, and the numbers that it is divided by."""
    means: dict[Tensor, int] = {}
    divisors: set[float] = set()
    alone = True
    found, seen = [root], {root}
    for t in found:
        name, onward = built_in(t.op), t.operands
        if name == "mean":
            means[t] = t.operands[0].size // max(t.size, 1)
        elif name in ("log_loss", "cross_entropy"):
            means[t] = t.settings.get("examples", t.operands[0].size)
        elif name in ("multiply", "divide"):
            fixed = [not getattr(x, "requires_grad", False) for x in t.operands]
            i = 0 if name == "multiply" and fixed[0] else 1
            if not fixed[i] or getattr(t.inputs[i], "size", 1) != 1:
                continue
            number = abs(float(getattr(t.inputs[i], "flat", [t.inputs[i]])[0]))
            divisors.add(number if name == "divide" or not number else 1 / number)
        if name in LINEAR or name in ("multiply", "divide"):
            for x in onward:
                if isinstance(x, Tensor) and x.requires_grad and x not in seen:
                    seen.add(x)
                    if x in from_data:
                        found.append(x)
                    elif t.size == 1:  # a penalty on the weights
                        alone = False
    return means, divisors, alone


def _batch_size(tensors: list[Tensor], from_data: set[Tensor]) -> int | None:
    """The length that the last product of weights and data leaves free: in W @ A, A's columns."""
    for t in reversed(tensors):
        if built_in(t.op) == "matmul":
            left, right = t.operands
            if right in from_data and left not in from_data and right.ndim == 2:
                return right.shape[1]
            if left in from_data and right not in from_data and left.ndim >= 2:
                return left.shape[0]
    return None
