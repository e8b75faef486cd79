"""Finding m, the number of examples that the loss averages over."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..core.tensor import Tensor
from .expressions import built_in

# What a loss may be passed through and still be the same average.
LINEAR = {
    "add", "subtract", "negative", "positive", "sum", "mean", "identity", "astype", "reshape",
    "transpose", "getitem",
}  # fmt: skip


class Examples(NamedTuple):
    m: int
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

    last, alone = _last_steps(root, from_data)
    means = [count for t in last if (count := _averaged(t))]
    divisors = {abs(number) for t in last if (number := _divisor(t))}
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
        if m > 1 and (divides or any(count % m == 0 for count in means)):
            elsewhere = any(_may_count(t, m) for t in tensors if t not in last)
            return Examples(m, alone and not elsewhere and m not in weights)
    return None


def _last_steps(root: Tensor, from_data: set[Tensor]) -> tuple[set[Tensor], bool]:
    """The linear steps that end the data term of the loss, and whether it has no other term."""
    found, seen, alone = [root], {root}, True
    for t in found:
        if built_in(t.op) in LINEAR or _divisor(t):
            for x in t.operands:
                if isinstance(x, Tensor) and x.requires_grad and x not in seen:
                    if x in from_data:
                        seen.add(x)
                        found.append(x)
                    elif t.size == 1:  # a penalty on the weights
                        alone = False
    return seen, alone


def _averaged(t: Tensor) -> int | None:
    """How many entries or examples `t` is the mean of."""
    name = built_in(t.op)
    if name == "mean":
        return t.operands[0].size // max(t.size, 1)
    if name in ("log_loss", "cross_entropy"):
        return t.settings.get("examples", t.operands[0].size)
    return None


def _divisor(t: Tensor) -> float | None:
    """The fixed number that `t` divides by: 400 for `x / 400`, and for `1 / 400 * x`."""
    name = built_in(t.op)
    for i in {"divide": [1], "multiply": [0, 1]}.get(name or "", []):
        if not getattr(t.operands[i], "requires_grad", False) and np.size(t.inputs[i]) == 1:
            number = float(np.asarray(t.inputs[i]).item())
            return number if name == "divide" or not number else 1 / number
    return None


def _may_count(t: Tensor, m: int) -> bool:
    """Whether m may be part of this step as a plain number, as in the mean of a batch."""
    count = _averaged(t) or _divisor(t) or (built_in(t.op) and t.settings.get("count")) or 0
    return count > 1 and any(math.isclose(count, k) or count % k == 0 for k in (m, max(m - 1, 2)))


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
