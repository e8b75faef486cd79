"""Arithmetic on Python's numbers, such as `t += dt`, where machine code surely gives the same.

Python's floats are float64, but a division by zero raises. Its integers never wrap around.
"""

from __future__ import annotations

from dataclasses import replace

from ....engine.node import Node, Number
from ....graph.build import call, is_constant
from ....graph.primitive import op_name
from ....ops.basic.shapes import astype
from ....program.ir import Program
from ..kernels.instructions import COMPARISONS
from ..plan import lowering

# No integer that enters machine code is this large, so adding small ones cannot wrap it around.
LARGEST, SMALL = 2**62, 2**31


def without_items(program: Program) -> Program:
    """`x.item()` becomes a conversion, which has a kernel."""
    checks = []

    def convert(node: Node) -> Node:
        if op_name(node) != "item" or not lowering.fits_in_vectors(x := node.args[0]):
            return node
        x = call("reshape", x, shape=())
        if node.dtype.kind == "i":
            checks.extend([call("less", x, LARGEST), call("greater", x, -LARGEST)])
        return Number(astype, (x,), (), node.dtype, {"dtype": node.dtype})

    program = program.rewrite(convert)
    return replace(program, checks=(*program.checks, *checks))


def has_kernel(node: Node) -> bool:
    if not node.weak:
        return lowering.has_kernel(node)
    name, kinds = op_name(node), {x.dtype.kind for x in node.args}
    integers = [abs(x.value) for x in node.args if type(x.value) is int]
    if max(integers, default=0) >= LARGEST:
        return False
    if name in COMPARISONS:  # Python compares an integer with a float without rounding it
        return len(kinds) == 1 or bool(integers and integers[0] < SMALL)
    if "f" in kinds and name != "astype":
        divides = name == "divide" and is_constant(node.args[1]) and node.args[1].value != 0
        return divides or name in ("add", "subtract", "multiply", "negative")
    if kinds == {"i"} and name in ("add", "subtract"):
        return bool(integers) and integers[0] < SMALL
    return name == "astype" or (name == "bitwise_and" and kinds == {"b"})
