"""Names for unnamed tensors, where folding them all into one card would make it unreadable."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator

from ..core.tensor import Tensor

OPS_PER_CARD = 20


def extra_names(tensors: list[Tensor], wanted: Iterable[Tensor]) -> dict[Tensor, str]:
    """`tensors` is a graph in forward order. The `wanted` ones get a name in any case."""
    taken = {t.name for t in tensors}

    def numbered(stem: str) -> Iterator[str]:
        for i in itertools.count(1):
            if (name := f"{stem}{i}") not in taken:
                taken.add(name)
                yield name

    fresh = numbered("t")
    names = {t: next(fresh) for t in wanted if t.operands and t.name is None}
    if _cuts(tensors, names):
        # After a loop `h` holds only its last value. The earlier ones were made by the same code.
        by_place = collections.defaultdict(list)
        for t in tensors:
            if t.operands and t.origin:
                by_place[t.origin, t.offset, t.op].append(t)
        for *earlier, last in by_place.values():
            if last.name is not None:
                unnamed = [t for t in earlier if t.name is None]
                names.update(zip(unnamed, numbered(f"{last.name}_")))
        names.update(zip(_cuts(tensors, names), fresh))
    return names


def _cuts(tensors: list[Tensor], names: dict[Tensor, str]) -> list[Tensor]:
    """The unnamed tensors at which a formula has grown too long."""
    ops: dict[Tensor, int] = {}
    cuts = []
    for t in tensors[:-1]:
        if t.operands and t.name is None and t not in names:
            ops[t] = 1 + sum(ops.get(x, 0) for x in t.operands if isinstance(x, Tensor))
            if ops[t] >= OPS_PER_CARD:
                cuts.append(t)
                ops[t] = 0
    return cuts
