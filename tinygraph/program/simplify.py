"""Rewrites that make a program shorter and keep its values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.op import Op
from ..ops.shapes import broadcast_to
from .ir import Node, Program, constant

FOLD_UP_TO = 4096  # entries; a larger constant is cheaper to compute than to keep


def simplify(program: Program) -> Program:
    unique = _sharing()
    program = program.rewrite(lambda node: unique(_fold(_shorten(node))))
    checks = [node for node in program.checks if not (node.is_constant and node.value)]
    return Program(program.inputs, program.outputs, tuple(checks))


def kind(node: Node) -> str | None:
    """The name of a built-in op. A user's op may be called anything, so it has none."""
    return node.op.name if type(node.op) is Op else None


def _is(node: Node, number: float) -> bool:
    return node.is_constant and not node.shape and node.value == number


def _shorten(node: Node) -> Node:
    """Drop steps that change nothing."""
    if node.op is None:
        return node
    name, args = kind(node), node.args
    bare = [a.args[0] if kind(a) == "broadcast_to" and not a.args[0].weak else a for a in args]
    if node.op.elementwise and name and tuple(bare) != args:
        # The op broadcasts by itself, or its result is broadcast afterwards.
        shape = np.broadcast_shapes(*[arg.shape for arg in bare])
        small = Node(node.op, tuple(bare), shape, node.dtype, node.settings)
        if shape != node.shape:
            spread = {"shape": node.shape}
            return Node(broadcast_to, (_fold(_shorten(small)),), node.shape, node.dtype, spread)
        node, args = small, small.args
    same = None
    if name in ("identity", "stop_gradient", "positive", "astype", "reshape", "broadcast_to"):
        same = args[0]
    elif name == "transpose":
        axes, same = node.settings["axes"], args[0]
        if kind(same) == "transpose":
            axes, same = tuple(same.settings["axes"][a] for a in axes), same.args[0]
        same = same if axes == tuple(range(len(axes))) else None
    elif name in ("multiply", "divide", "power") and _is(args[1], 1):
        same = args[0]
    elif name == "multiply" and _is(args[0], 1):
        same = args[1]
    elif name == "negative" and kind(args[0]) == "negative":
        same = args[0].args[0]
    elif name in ("sum", "max", "min") and node.size == args[0].size:
        same = args[0]
    if same and (same.shape, same.dtype, same.weak) == (node.shape, node.dtype, node.weak):
        return same
    return node


def _fold(node: Node) -> Node:
    """Compute now what depends on constants alone."""
    if not (node.op and all(arg.is_constant for arg in node.args)):
        return node
    if kind(node) in (None, "broadcast_to") or node.size > FOLD_UP_TO:
        return node
    with np.errstate(all="ignore"):
        return constant(node.op.forward(*[arg.value for arg in node.args], **node.settings))


def _sharing() -> Callable[[Node], Node]:
    """A function that gives the first node it saw with the same op and arguments."""
    seen: dict[Any, Node] = {}

    def unique(node: Node) -> Node:
        key: Any = node
        if node.is_constant:
            small = node.size <= FOLD_UP_TO
            contents = np.asarray(node.value).tobytes() if small else id(node.value)
            key = (node.shape, node.dtype, node.weak, contents)
        elif node.op:
            key = (node.op, node.args, settings_key(dict(node.settings)))
        return seen.setdefault(key, node)

    return unique


def settings_key(value: Any) -> Any:
    """Something hashable that is equal for equal settings."""
    if isinstance(value, dict):
        return tuple((key, settings_key(item)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return type(value), *map(settings_key, value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if value is None or isinstance(value, int | float | str | slice | np.dtype | np.generic):
        return repr(value)
    return id(value)
