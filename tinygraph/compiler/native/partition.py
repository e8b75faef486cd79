"""Splits a program into pieces of machine code and steps left to NumPy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...engine.node import Node
from ...graph.build import is_constant, variable
from ...graph.primitive import op_name
from ...graph.rewrite import rewrite
from ...program.ir import Program
from .kernels.instructions import code_length
from .plan.lowering import VIEWS, fits_in_vectors, has_kernel, lower
from .plan.stages import Plan
from .plan.tiling import choose_dimensions
from .runtime import threads
from .runtime.piece import NativePiece

MAX_COST = 100_000  # instructions, for which LLVM takes up to about ten seconds
PIECE_COST = 1500  # for the code that every piece has
MAX_STEPS = 3000  # in one piece; LLVM's time grows with the square of a function's length
WORTH_A_CALL = 3  # steps; fewer are as quick in NumPy


class Cut(NamedTuple):
    """`program` is self-contained; `inputs` and `outputs` are its ends in the larger program."""

    program: Program
    inputs: list[Node]
    outputs: list[Node]


def compile_cost(steps: list[Node]) -> int:
    """Roughly how many instructions LLVM gets. A step on arrays brings loops and addresses."""
    return sum(code_length(node) + 10 * bool(node.shape) for node in steps)


def partition(
    program: Program, steps: list[Node], always: bool
) -> tuple[Program, Sequence[Node | NativePiece]]:
    """The lowered program and its parts in order, each a step or a `NativePiece`.

    With `always`, every step that has a kernel gets it, whether that pays or not.
    """
    cost = compile_cost(steps)
    if not always and (len(steps) > MAX_STEPS or cost > MAX_COST):
        return program, steps
    lowered = lower(program)
    parts = split(lowered, always)
    cuts = sum(isinstance(part, Cut) for part in parts)
    if not cuts or (not always and cost + PIECE_COST * cuts > MAX_COST):
        return program, steps

    def compiled(cut: Cut) -> NativePiece:
        plan = Plan(cut.program)
        return NativePiece(cut.inputs, cut.outputs, lowered.column_major, [plan], plan.constants)

    return lowered, [x if isinstance(x, Node) else compiled(x) for x in parts]


def split(
    lowered: Program, always: bool, has_kernel: Callable[[Node], bool] = has_kernel
) -> list[Node | Cut]:
    """The parts in order: steps for NumPy, and cuts for machine code."""
    groups = _group(lowered, always, has_kernel)

    # A view belongs to no group: machine code takes it as strides, and NumPy just before its use.
    home = {node: i for i, (_, nodes) in enumerate(groups) for node in nodes}

    def root(node: Node) -> Node:
        while node.op and node not in home:
            node = node.args[0]
        return node

    parts: list[Node | Cut] = []
    ready = set(home)

    def write_views(nodes: Sequence[Node]) -> None:
        for node in nodes:
            chain = []
            while node.op and node not in ready:
                chain.append(node)
                node = node.args[0]
            ready.update(chain)
            parts.extend(reversed(chain))

    whole = all(node.weak and not native for native, nodes in groups[:-1] for node in nodes)
    passed_on = {root(a) for node in home for a in node.args if home.get(root(a)) != home[node]}
    for i, (native, nodes) in enumerate(groups):
        if not native:
            for node in nodes:
                write_views(node.args)
                parts.append(node)
            continue
        checks = [node for node in lowered.checks if home.get(root(node)) == i]
        copied = lambda x: whole and not x.weak and fits_in_vectors(x)
        results = [x for x in lowered.outputs if home.get(root(x)) == i or copied(x)]
        outputs = list(dict.fromkeys([*results, *[node for node in nodes if node in passed_on]]))
        sources = map(root, [*[arg for node in nodes for arg in node.args], *outputs])
        inputs = [n for n in dict.fromkeys(sources) if home.get(n) != i and not is_constant(n)]
        rewrite([*outputs, *checks], lambda node: node, new := {x: variable(x) for x in inputs})
        cut = Program(tuple(inputs), tuple(outputs), tuple(checks), (), (), lowered.column_major)
        parts.append(Cut(cut.mapped(new), inputs, outputs))
        ready.update(outputs, checks)
    write_views([*lowered.outputs, *lowered.checks])
    return parts


def _group(
    program: Program, always: bool, has_kernel: Callable[[Node], bool]
) -> list[tuple[bool, list[Node]]]:
    """Runs of steps, each (native or not, its steps). Each step comes as early as it can."""
    steps = program.steps
    compilable = [node for node in steps if has_kernel(node)]
    native = set(compilable)
    if large := [node for node in compilable if _matrix_bytes(node) >= 1 << 16]:
        dimensions = choose_dimensions(program, compilable, lanes=8)
        tiled = {node for dimension in dimensions for node in dimension.steps}
        native -= {node for node in large if _better_in_blas(node, node in tiled)}

    level: dict[Node, int] = {}  # even levels are native
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in steps:
        level[node] = max(level.get(arg, -1) for arg in node.args)
        if not (op_name(node) in VIEWS and node in native):
            level[node] += level[node] % 2 == (node in native)
            levels[level[node]].append(node)
    pays = lambda nodes: always or len(nodes) >= WORTH_A_CALL
    return [(n % 2 == 0 and pays(nodes), nodes) for n, nodes in sorted(levels.items())]


def _matrix_bytes(node: Node) -> int:
    """For a product with no short side: the size of the matrix beside its longest axis."""
    if op_name(node) != "matmul":
        return 0
    short, middle, _ = sorted([*node.shape[-2:], node.args[0].shape[-1]])
    return short * middle * node.dtype.itemsize * (short >= 32)


def _better_in_blas(node: Node, tiled: bool) -> bool:
    """Only tiles keep a large product in cache, and its sums let only a few threads share it."""
    limit = 1 << 21 if threads.allowed() > 4 else 1 << 25
    return not tiled or _matrix_bytes(node) >= limit
