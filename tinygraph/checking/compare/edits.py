"""The tools to take formulas apart and to put them together in other ways.

An edit may ask for a product whose shapes do not fit. Building it raises no error, but gives
`MISFIT`, and so does all that is built from that.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...engine.node import Node
from ...engine.op import Op
from ...formulas.expressions import Symbol
from ...graph.build import call, constant, is_constant, with_args
from ...graph.primitive import facts, op_name
from ...graph.rewrite import fold

MOST_FACTORS = 5  # of a product whose factors are regrouped
HARMLESS = ""  # the cause of a change that is no mistake
STANDS_FOR = "{new} stands where {old} belongs"
COMPARISONS = "greater", "less", "greater_equal", "less_equal"
MISFIT = Symbol("(misfit)", np.float64(0))

# An edit may hold this unknown number, which is then worked out from the learner's answer.
NUMBER = Symbol("?", np.float64(0))


class Edit(NamedTuple):
    """Put `new` in the place of `old`."""

    cause: str
    what: str  # the mistake in words, where {old} stands for the right part and {new} for theirs
    old: Node
    new: Node
    parts: Sequence[Node] = ()  # smaller parts to quote as {old}, and perhaps as {new}
    has_formula: bool = True  # false if `new` is nothing that a person would write
    trial: float = 0  # if `new` holds NUMBER, a typical value of it


def is_op(node: Node, *names: str) -> bool:
    return op_name(node) in names


def make(op: Op | str, *args: Node | float, **settings: object) -> Node:
    try:
        return MISFIT if MISFIT in args else call(op, *args, **settings)
    except (ValueError, TypeError):
        return MISFIT


def takes_any_shape(node: Node) -> bool:
    """Other ops have settings or indices that were checked against one shape of operand only."""
    op = facts(node)
    return op.elementwise or op.reduces or (op.shape is not None and not op.selects)


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """The same op on other arguments, which may have other shapes."""
    if MISFIT not in args and all(new.shape == old.shape for new, old in zip(args, node.args)):
        return with_args(node, args)
    return make(facts(node), *args, **node.settings) if takes_any_shape(node) else MISFIT


def with_operand(node: Node, i: int, new: Node) -> Node:
    return rebuilt(node, [*node.args[:i], new, *node.args[i + 1 :]])


def replaced(root: Node, replacements: Mapping[Node, Node]) -> Node:
    return fold([root], rebuilt, dict(replacements))[root]


def factors(node: Node) -> list[Node]:
    """a, b and 1 / c, for a * b / c."""
    found: list[Node] = []
    stack = [node]
    while stack and len(found) <= MOST_FACTORS:
        part = stack.pop()
        if is_op(part, "multiply"):
            stack += part.args[::-1]
        elif is_op(part, "divide") and not is_constant(part.args[0]):
            stack += make("divide", 1, part.args[1]), part.args[0]
        else:
            found.append(part)
    return found + stack[::-1]


def terms(node: Node) -> list[Node]:
    """a, b and c, for a + b - c or (a + b - c) / m."""
    found, stack, seen = [], [node.args[0] if is_op(node, "divide") else node], set()
    while stack:
        if not is_op(part := stack.pop(), "add", "subtract"):
            found.append(part)
        elif part not in seen:
            seen.add(part)
            stack += part.args[::-1]
    return found


def product(parts: Sequence[Node]) -> Node:
    def times(a: Node, b: Node) -> Node:
        is_inverse = is_op(b, "divide") and b.args[0].weak and b.args[0].value == 1
        return make("divide", a, b.args[1]) if is_inverse else make("multiply", a, b)

    return functools.reduce(times, parts)


def total(parts: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(make, "add"), parts)


def splits(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each way to read a product as one of two parts."""
    parts = factors(node)
    for count in range(1, len(parts) if len(parts) <= MOST_FACTORS else 2):
        for chosen in itertools.combinations(range(len(parts)), count):
            rest = [part for i, part in enumerate(parts) if i not in chosen]
            yield product([parts[i] for i in chosen]), product(rest)


def transposed(node: Node) -> Node:
    if is_op(node, "transpose") and len(node.shape) == 2:
        return node.args[0]
    if (rank := len(node.shape)) < 2:
        return node
    return make("transpose", node, axes=(*range(rank - 2), rank - 1, rank - 2))


def negated(node: Node) -> Node:
    if is_op(node, "subtract"):
        return with_args(node, node.args[::-1])
    if node.dtype == bool:
        return make("multiply", -1, node)
    return node.args[0] if is_op(node, "negative") else make("negative", node)


def spread(x: Node | float, like: Node) -> Node:
    """`x`, in the shape of the part that it replaces."""
    node = x if isinstance(x, Node) else constant(x)
    return node if node.shape == like.shape else make("broadcast_to", node, shape=like.shape)


def could_replace(other: Node, node: Node) -> bool:
    """Whether the shapes are alike enough for NumPy to let the slip through somewhere."""
    if len(other.shape) != len(node.shape):
        return False
    return sum(a != b for a, b in zip(other.shape, node.shape)) < max(1, len(node.shape))
