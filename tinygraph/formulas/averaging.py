"""Finding m, the number of examples that the loss averages over."""

from __future__ import annotations

import ast
import math

import numpy as np

from ..engine.node import Node
from ..graph.primitive import facts, op_name
from ..graph.routed import as_written, history, written_args
from ..source.sites import place_key
from .naming.interpreter import Plain
from .naming.naming import Naming
from .naming.variables import aliases


class Average:
    """The places where the data term of a loss is divided by m: one on each path."""

    def __init__(self, m: int, is_weights_length: bool, has_penalty: bool) -> None:
        self.m, self.name = m, "m"  # or the user's name for it
        self.means: set[Node] = set()  # the ops that divide by m within themselves
        self.divisors: dict[Node, float] = {}  # the numbers that stand for k * m, each with its k
        self.is_measured = True  # m is known to follow the data, and does not just equal its length
        self.is_weights_length = is_weights_length  # so a length that equals m need not be m
        self.has_penalty = has_penalty

    def is_m(self, number: Plain) -> bool:
        is_length = number.is_size and not self.is_weights_length
        return number.value == self.m and (number.name == self.name or is_length)

    def add_division(self, t: Node, multiples: set[int], naming: Naming) -> bool:
        """Adds `t` if it divides by m, or by one of these multiples of it. Says whether it did."""
        if (count := mean_of(t)) and count % self.m == 0:
            self.means.add(t)
            return True
        leaf, divisor = divisor_of(t) or (t, 0)
        if not any(math.isclose(abs(divisor), k * self.m) for k in multiples):
            return False
        graph = history([naming.operands[leaf]]) if leaf in naming.operands else []
        numbers = [x for x in graph if isinstance(x, Plain) and not x.shape]
        if not _may_be_a_count(t, leaf, numbers, naming):
            return False
        if own := next((x.name for x in numbers if x.name and x.value == self.m), None):
            self.name = own
        else:
            self.divisors[leaf] = round(divisor / self.m)
        is_librarys = t in naming.syntax.site and t not in naming.syntax.operands
        if not (is_librarys or any(x.is_size or x.name == "m" for x in numbers)):
            self.is_measured &= bool(own) and own in _sizes(naming)
        return True


def find_average(root: Node, naming: Naming) -> Average | None:
    """None unless the loss's data term is a mean, or a sum divided by m or 2m."""
    nodes = naming.nodes
    data = [t for t in nodes if not t.args and not t.requires_grad and t.shape]
    from_data = set(data)
    for t in nodes:
        if from_data.intersection(written_args(t)):
            from_data.add(t)
    if root.size != 1 or root not in from_data or (batch := _batch_size(nodes, from_data)) == 1:
        return None

    last, has_penalty = _last_steps(root, from_data)
    weights = {n for t in nodes if t.requires_grad and not t.args for n in t.shape}
    lengths = list(dict.fromkeys(n for t in reversed(data) for n in reversed(t.shape)))
    # A length that no weight shares is likeliest to count examples. A lone 2 is likelier a half.
    candidates = [batch, *[n for n in lengths if n not in weights], *[n for n in lengths if n > 2]]
    for m in [n for n in candidates if n and n > 1]:
        average, averaged = Average(m, m in weights, has_penalty), set[Node]()
        multiples = {1, 2} | {k * t.size // m for t in data if m in t.shape for k in (1, 2)}
        for t in last:
            if averaged.intersection(written_args(t)) or average.add_division(t, multiples, naming):
                averaged.add(t)
        if averaged:
            # `Network.loss` divides its L2 term by 2m too, and has no source that would say so.
            for t in written_args(root):
                is_librarys = place_key(t.place) == place_key(root.place)
                if is_librarys and t not in naming.syntax.operands and op_name(t) == "divide":
                    average.divisors |= {x: 2 for x in t.args[1:] if x.weak and x.value == 2 * m}
            return average
    return None


def _sizes(naming: Naming) -> set[str]:
    """The variables that shape the data, as N does in `X = rng.normal(size=(N, D))`."""
    uses = [x for t in naming.nodes if not t.args and t.shape for x in naming.syntax.uses[t]]
    texts = [alias.syntax for use in dict.fromkeys(uses) for alias, _ in aliases(use)]
    calls = [x for x in texts if isinstance(x, ast.Call)]
    return {x.id for call in calls for x in ast.walk(call) if isinstance(x, ast.Name)}


def _may_be_a_count(t: Node, leaf: Node, numbers: list[Plain], naming: Naming) -> bool:
    """The source tells `1 / m` from a rate of 0.01, and `/ m` from a temperature."""
    texts = [x.syntax for use in naming.syntax.uses[leaf] for x, _ in aliases(use)]
    if not texts or any(isinstance(x, ast.Div) for text in texts for x in ast.walk(text)):
        return True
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
