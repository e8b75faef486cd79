"""Finding m, the number of examples that the loss averages over."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass

import numpy as np

from ..engine.node import Node
from ..graph.primitive import facts, op_name
from ..graph.routed import as_written, history, written_args
from ..source.sites import place_key
from .naming.interpreter import Plain
from .naming.naming import Naming
from .naming.variables import aliases


@dataclass
class Average:
    m: int
    name: str  # the user's for m, or "m"
    means: set[Node]  # the ops that divide by m within themselves
    divisors: dict[Node, float]  # the numbers in which m hides, each with the k of its k * m
    is_measured: bool  # m is known to follow the data, and does not just equal its length
    is_weights_length: bool  # so a length that equals m need not be m
    has_penalty: bool

    @property
    def is_length(self) -> bool:
        """Whether `m = X.shape[1]` says no more than the source does."""
        return self.is_measured or self.name == "m"

    def is_m(self, number: Plain) -> bool:
        is_length = number.is_size and not self.is_weights_length
        return number.value == self.m and (number.name == self.name or is_length)


def find_average(root: Node, naming: Naming) -> Average | None:
    """None unless the loss's data term is a mean, or a sum divided by m or 2m."""
    nodes = naming.nodes
    data = [t for t in nodes if not t.args and not t.requires_grad and t.shape]
    from_data = set(data)
    for t in nodes:
        if any(x in from_data for x in written_args(t)):
            from_data.add(t)
    if root.size != 1 or root not in from_data or (batch := _batch_size(nodes, from_data)) == 1:
        return None

    last, has_penalty = _last_steps(root, from_data)
    weights = {n for t in nodes if t.requires_grad and not t.args for n in t.shape}
    lengths = list(dict.fromkeys(n for t in reversed(data) for n in reversed(t.shape)))
    # A length that no weight shares is likeliest to count examples. A lone 2 is likelier a half.
    candidates = [batch] if batch else []
    candidates += [n for n in lengths if n not in weights] + [n for n in lengths if n > 2]
    for m in [n for n in candidates if n > 1]:
        average = Average(m, "m", set(), {}, True, m in weights, has_penalty)
        multiples = {1, 2} | {k * t.size // m for t in data if m in t.shape for k in (1, 2)}
        if _find_divisions(average, last, multiples, naming):
            if any(
                place_key(t.place) == place_key(root.place) for t in (*average.means, *last[-1:])
            ):
                _add_librarys_penalty(average, root, naming)
            return average
    return None


def _find_divisions(
    average: Average, last: list[Node], multiples: set[int], naming: Naming
) -> bool:
    """Notes where the data term is divided by m: once on each path."""
    m, averaged = average.m, set()
    for t in last:
        if any(x in averaged for x in written_args(t)):
            averaged.add(t)
        elif (count := mean_of(t)) and count % m == 0:
            averaged.add(t)
            average.means.add(t)
        elif (found := divisor_of(t)) and _may_be_a_count(t, found[0], naming):
            leaf, divisor = found
            if any(math.isclose(abs(divisor), k * m) for k in multiples):
                averaged.add(t)
                numbers = _numbers_in(leaf, naming)
                if not (own := [x for x in numbers if x.name and x.value == m]):
                    average.divisors[leaf] = round(divisor / m)
                average.name = own[0].name or "m" if own else average.name
                is_librarys = t in naming.syntax.site and t not in naming.syntax.operands
                measured = is_librarys or any(x.is_size or x.name == "m" for x in numbers)
                average.is_measured &= measured or (bool(own) and average.name in _sizes(naming))
    return bool(averaged)


def _sizes(naming: Naming) -> set[str]:
    """The variables that shape the data, as N does in `X = rng.normal(size=(N, D))`."""
    uses = [x for t in naming.nodes if not t.args and t.shape for x in naming.syntax.uses[t]]
    texts = [alias.syntax for use in dict.fromkeys(uses) for alias, _ in aliases(use)]
    calls = [x for x in texts if isinstance(x, ast.Call)]
    return {x.id for call in calls for x in ast.walk(call) if isinstance(x, ast.Name)}


def _add_librarys_penalty(average: Average, root: Node, naming: Naming) -> None:
    """`Network.loss` divides its L2 term by 2m too, and has no source that would say so."""
    for t in written_args(root):
        is_librarys = (
            place_key(t.place) == place_key(root.place) and t not in naming.syntax.operands
        )
        if is_librarys and op_name(t) == "divide" and t.args[1].value == 2 * average.m:
            average.divisors[t.args[1]] = 2


def _numbers_in(leaf: Node, naming: Naming) -> list[Plain]:
    nodes = history([naming.operands[leaf]]) if leaf in naming.operands else []
    return [x for x in nodes if isinstance(x, Plain) and not x.shape]


def _may_be_a_count(t: Node, leaf: Node, naming: Naming) -> bool:
    """The source tells `1 / m` from a rate of 0.01, and `/ m` from a temperature."""
    texts = [x.syntax for use in naming.syntax.uses[leaf] for x, _ in aliases(use)]
    if not texts or any(isinstance(x, ast.Div) for text in texts for x in ast.walk(text)):
        return True
    numbers = _numbers_in(leaf, naming)
    is_whole = any(x.is_size or x.dtype.kind != "f" or x.name == "m" for x in numbers)
    return op_name(as_written(t)) == "divide" and (is_whole or not numbers)


def _last_steps(root: Node, from_data: set[Node]) -> tuple[list[Node], bool]:
    """The linear steps that end the data term of the loss, and whether it has another term."""
    found, seen, has_penalty = [root], {root}, False
    for t in found:
        if facts(as_written(t)).linear or divisor_of(t):
            for x in written_args(t):
                if x.requires_grad and x not in seen:
                    if x in from_data:
                        seen.add(x)
                        found.append(x)
                    elif t.size == 1:
                        has_penalty = True
    return sorted(found, key=lambda t: t.serial), has_penalty


def mean_of(t: Node) -> int | None:
    """How many entries or examples `t` is the mean of."""
    t = as_written(t)
    name = op_name(t)
    if name == "mean":
        return t.args[0].size // max(t.size, 1)
    if name in ("log_loss", "cross_entropy"):
        return t.settings.get("examples", t.args[0].size)
    return None


def variance_of(t: Node) -> Node | None:
    """x, if `t` is what `np.var(x)` computes."""
    for name in ("divide", "sum", "square", "center"):
        if op_name(t) != name:
            return None
        t = t.args[0]
    return t


def divisor_of(t: Node) -> tuple[Node, float] | None:
    """The plain number in `t`, and what it divides by: 400 for `x / 400` and `1 / 400 * x`."""
    t = as_written(t)
    name = op_name(t)
    for x in t.args[1:] if name == "divide" else t.args if name == "multiply" else ():
        if not (x.requires_grad or x.args) and x.size == 1:
            number = float(np.asarray(x.value).item())
            return x, number if name == "divide" else 1 / number if number else math.inf
    return None


def _batch_size(nodes: list[Node], from_data: set[Node]) -> int | None:
    """The length that the last product of weights and data leaves free: in W @ A, A's columns."""
    for t in reversed(nodes):
        if op_name(t) == "matmul":
            left, right = t.args
            if right in from_data and left not in from_data and len(right.shape) == 2:
                return right.shape[1]
            if left in from_data and right not in from_data and len(left.shape) >= 2:
                return left.shape[0]
    return None
