"""A formula taken apart: a sum into its terms, and a product into its factors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...engine.node import Node
from ...graph.build import constant, is_constant
from ...graph.primitive import op_name
from ..expressions import Builder

MOST_OPENED = 100  # ops; a product with shared parts can have exponentially many factors


class Term(NamedTuple):
    """`-(2 * x / N)` is x, negative, within the scales `2 * x` and `2 * x / N`."""

    node: Node
    negative: bool = False
    scales: tuple[Node, ...] = ()


def parts_of(node: Node) -> Sequence[Node]:
    """The two sides of a sum; or the array x of `-x`, or of x times or over a number."""
    name, arrays = op_name(node), [x for x in node.args if x.shape]
    if name in ("add", "subtract"):
        return node.args
    scales = name in ("negative", "multiply") or (name == "divide" and not node.args[1].shape)
    return arrays if scales and len(arrays) == 1 else ()


def terms(root: Node, opens: Callable[[Node], bool]) -> Iterator[Term]:
    """From left to right. A sum or a multiple is taken apart only if `opens` holds for it."""
    waiting = [Term(root)]
    while waiting:
        node, negative, scales = term = waiting.pop()
        match op_name(node), parts_of(node) if opens(node) else ():
            case name, (x, y):
                waiting.append(Term(y, negative != (name == "subtract"), scales))
                waiting.append(Term(x, negative, scales))
            case "negative", (x,):
                waiting.append(Term(x, not negative, scales))
            case _, (x,):
                waiting.append(Term(x, negative, (node, *scales)))
            case _:
                yield term


def total(builder: Builder, parts: Iterable[Term]) -> Node:
    """The reverse of `terms`."""
    (result, negative), *rest = [(_scaled(builder, x), x.negative) for x in parts]
    result = builder.arithmetic("negative", result) if negative else result
    for node, negative in rest:
        result = builder.arithmetic("subtract" if negative else "add", result, node)
    return result


def _scaled(builder: Builder, term: Term) -> Node:
    node, one = term.node, builder.number(1)
    node = one if is_constant(node) and node.value == 1 else node
    for scale in term.scales:
        if op_name(scale) == "multiply" and node is one:
            node = next(x for x in scale.args if not x.shape)
        else:
            args = [node if x.shape else x for x in scale.args]
            if op_name(scale) == "multiply" and args[1] is node:
                node = _times(builder, args[0], node)
            else:
                node = builder.arithmetic(op_name(scale) or "", *args)
    return node


def _times(builder: Builder, number: Node, node: Node, depth: int = 8) -> Node:
    """`2 * x * y`, and not `2 * (x * y)`."""
    if depth and (name := op_name(node)) in ("multiply", "divide") and not node.args[0].weak:
        first = _times(builder, number, node.args[0], depth - 1)
        return builder.arithmetic(name or "", first, node.args[1])
    return builder.arithmetic("multiply", number, node)


def factors(root: Node) -> tuple[list[Node], list[Node]]:
    """What it multiplies by, and what it divides by. A sign is a factor -1."""
    above: list[Node] = []
    below: list[Node] = []
    waiting, opened = [(root, above, below)], itertools.count()
    while waiting:
        node, own, other = waiting.pop()
        name = op_name(node)
        if name not in ("multiply", "divide", "negative") or next(opened) >= MOST_OPENED:
            own.append(node)
            continue
        if name == "negative":
            above.insert(0, constant(-1))
        else:
            waiting.append((node.args[1], *((other, own) if name == "divide" else (own, other))))
        waiting.append((node.args[0], own, other))
    return above, below
