"""Splits a program into pieces of machine code and steps left to NumPy."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ...program.ir import Node, Program, in_order
from ...program.simplify import kind
from .lowering import VIEWS, has_kernel, lower
from .piece import NativePiece

# A product goes to BLAS when the matrix beside the long axis has this many bytes. It then no
# longer stays in cache while the tiles go by.
BLAS_FROM_BYTES = 1 << 21
MAX_STEPS = 20_000  # a longer program takes LLVM longer than it can save
WORTH_A_CALL = 3  # steps; fewer are as quick in NumPy


def partition(program: Program, column_major: set[Node], always: bool) -> tuple[Program, list[Any]]:
    """The lowered program and its parts in order, each a step or a `NativePiece`."""
    lowered = lower(program)
    steps = lowered.steps
    if len(steps) > MAX_STEPS and not always:
        return program, program.steps

    # Even levels are native. Each step runs as early as it can; a view goes with its user.
    level: dict[Node, int] = {}
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in steps:
        earliest = max(level.get(arg, 0) for arg in node.args)
        if kind(node) in VIEWS and has_kernel(node):
            level[node] = earliest
            continue
        native = has_kernel(node) and not _for_blas(node)
        level[node] = earliest + (earliest % 2 == native)
        levels[level[node]].append(node)

    ends = (*lowered.outputs, *lowered.checks)
    whole = set(levels) == {0}
    groups: list[list[Node]] = []
    native_groups = set()
    for n, nodes in sorted(levels.items()):
        if n % 2 == 0 and (always or whole or len(nodes) >= WORTH_A_CALL):
            groups.append(nodes)
            native_groups.add(id(nodes))
        else:
            groups += [[node] for node in nodes]
    if not native_groups:
        return program, program.steps

    computed = {node for nodes in levels.values() for node in nodes}

    def root(node: Node) -> Node:
        while node.op and node not in computed:
            node = node.args[0]
        return node

    home = {node: id(group) for group in groups for node in group}
    needed = {root(node) for node in lowered.outputs}
    needed.update(
        root(arg) for node in computed for arg in node.args if home.get(root(arg)) != home[node]
    )
    parts: list[Any] = []
    written: set[Node] = set()

    def write_views(node: Node) -> None:
        chain = []
        while node.op and node not in computed and node not in written:
            chain.append(node)
            node = node.args[0]
        written.update(chain)
        parts.extend(reversed(chain))

    for group in groups:
        if id(group) not in native_groups:
            for arg in group[0].args:
                write_views(arg)
            parts.append(group[0])
            continue
        inside = lambda node, group=group: home.get(root(node)) == id(group)
        checks = [node for node in lowered.checks if inside(node)]
        results = [node for node in lowered.outputs if whole or inside(node)]
        outputs = list(dict.fromkeys([*results, *[n for n in group if n in needed and not whole]]))
        sources = [root(arg) for node in group for arg in node.args] + list(map(root, outputs))
        inputs = [n for n in dict.fromkeys(sources) if not inside(n) and not n.is_constant]
        parts.append(NativePiece(_cut_out(inputs, outputs, checks), inputs, outputs, column_major))
        written.update(outputs, checks)
    for node in ends:
        write_views(node)
    return lowered, parts


def _cut_out(inputs: list[Node], outputs: list[Node], checks: list[Node]) -> Program:
    """The steps between `inputs` and the results, as a program of their own."""
    new = {node: Node(None, (), node.shape, node.dtype, weak=node.weak) for node in inputs}
    for node in in_order([*outputs, *checks], given=inputs):
        new[node] = node.with_args(new[arg] for arg in node.args)
    return Program(*[tuple(new[node] for node in nodes) for nodes in (inputs, outputs, checks)])


def _for_blas(node: Node) -> bool:
    if kind(node) != "matmul":
        return False
    short, middle, _ = sorted([*node.shape[-2:], node.args[0].shape[-1]])
    return short >= 64 and short * middle * node.dtype.itemsize >= BLAS_FROM_BYTES
