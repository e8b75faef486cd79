"""Paths of a recorded graph that formulas can leave out or cut short, with the same gradients."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

import numpy as np

from ..engine.node import Node
from ..graph.primitive import op_name
from ..ops.aliases import Axes
from ..source.sites import place_key
from .algebra.linear import keeps_order
from .averaging import divisor_of
from .numbers import NumericPass
from .output.indices import without_ellipsis
from .steps import Steps


def cancelling_shifts(numbers: NumericPass) -> set[Node]:
    """The `max(z)` of each `z - max(z)` whose gradient cancels, as it does before a softmax.

    The turns of a loop are judged together, so that they all read the same.
    """
    by_place: dict[Hashable, list[tuple[Node, Node]]] = defaultdict(list)
    for t in numbers.order:
        is_shift = op_name(t) == "subtract" and op_name(top := _unmoved(t.args[1])) == "max"
        if is_shift and numbers.flowing.get(top) is not None and numbers.flowing[t] is not None:
            by_place[place_key(t.place)].append((t, top))

    def largest(nodes: Sequence[Node]) -> float:
        return np.max([np.max(np.abs(numbers.flowing[x]), initial=0) for x in nodes])

    found: set[Node] = set()
    for pairs in by_place.values():
        shifted, tops = zip(*pairs)
        if largest(tops) < np.finfo(tops[0].dtype).eps ** 0.75 * largest(shifted) < np.inf:
            found.update(tops)
    return found


def separate_writes(
    numbers: NumericPass, users: Mapping[Node, Sequence[Node]], named: Container[Node]
) -> set[Node]:
    """Each `out[i] = v` that fills a new place of an array which nothing has read so far.

    The rule of a write clears `dout[i]` for the writes before it, but none of those looks there.
    """
    written: dict[Node, np.ndarray] = {}
    found = set()
    for t in numbers.order:
        if op_name(t) == "setitem" and len(t.args) == 2:
            before, index = t.args[0], t.settings["index"]
            if before not in numbers.flowing:
                written[t] = np.zeros(t.shape, bool)
            elif before in written and len(users[before]) == 1 and before not in named:
                if written[before][index].any():
                    continue
                written[t] = written.pop(before)
                found.add(t)
            else:
                continue
            written[t][index] = True
    return found


def additions(
    numbers: NumericPass, users: Mapping[Node, Sequence[Node]], named: Container[Node]
) -> Iterator[tuple[Node, list[Node]]]:
    """Each write of `out[i] += v`, with the nodes of `out[i]`.

    Those would only put back what the write's rule has cleared, so `dout` passes on as it is.
    """
    is_inner = lambda x: x not in named and len(users[x]) == 1
    for t in numbers.order if not numbers.masked else ():
        if op_name(t) == "setitem" and not any(x.shape for x in t.args[2:]):
            keys, arrays = [t.settings["index"]], t.args[2:]
        elif op_name(t) == "setitems" and all(x.all() for x in t.settings["keys"].survivors):
            keys, arrays = t.settings["keys"], ()
        else:
            continue
        reads, in_full = [], functools.partial(without_ellipsis, ndim=len(t.shape))
        for key, x in zip(keys, t.args[1:]):
            while op_name(x) in ("add", "subtract", "identity") and is_inner(x):
                x = x.args[0]
            is_read = op_name(x) == "getitem" and x.args == (t.args[0], *arrays) and is_inner(x)
            if is_read and x in numbers.flowing and in_full(x.settings["index"]) == in_full(key):
                reads.append(x)
        if len(reads) == len(keys):
            yield t, reads


def relu_results(steps: Steps) -> dict[Node, Node]:
    """For `h = np.maximum(0, X @ W)`, the mask `h > 0` is shorter than `X @ W > 0`.

    If `h[index] = 0` follows, the mask of the final h clears the gradient there too.
    """
    found, users = {}, steps.naming.syntax.users
    for t in steps.nodes:
        operands = [x for x in t.args if not (x.weak and x.value == 0)]
        if op_name(t) not in ("relu", "maximum") or len(operands) != 1:
            continue
        if operands[0] in steps.step_of or (
            op_name(t) == "maximum" and not operands[0].value.all()
        ):
            continue  # at a tie, the slope is a half
        result = users[t][0] if len(users[t]) == 1 and t not in steps.step_of else t
        is_cleared = op_name(result) == "setitem" and result.args[0] is t
        if result in steps.step_of and (result is t or (is_cleared and _is_zero(result.args[1]))):
            found[t] = result
    return found


def _is_zero(t: Node) -> bool:
    return not (t.args or t.shape or t.requires_grad or t.value)


def centered_along(t: Node) -> Axes | None:
    """If `t` is `x - mean(x)`, in any spelling, the axes along which it sums to 0."""
    if op_name(t) == "center":
        return t.settings["axis"]
    if op_name(t) != "subtract":
        return None
    x, mean = t.args
    total = _unmoved(mean)
    number, divisor = divisor_of(total) or (None, 1)
    if number:
        total = _unmoved(total.args[1] if total.args[0] is number else total.args[0])
    if op_name(total) not in ("sum", "mean") or total.args[0] is not x:
        return None
    axis = total.settings["axis"]
    count = math.prod([x.shape[a] for a in axis]) if op_name(total) == "sum" else 1
    kept = tuple([1 if a in axis else n for a, n in enumerate(x.shape)])
    lines_up = (1,) * (len(x.shape) - len(mean.shape)) + mean.shape == kept
    return axis if lines_up and math.isclose(divisor, count, rel_tol=1e-12) else None


def _unmoved(t: Node) -> Node:
    """What `t` has its entries from, in the same order, as by `[:, None]` or `.detach()`."""
    while t.args and keeps_order(t):
        t = t.args[0]
    return t
