"""Rewrites a program in the few ops that have kernels, and says which steps those are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....engine.node import Node
from ....graph.build import call, constant, with_args
from ....graph.order import topological_order
from ....graph.primitive import OPS, Primitive, facts, op_name
from ....graph.rewrite import fold
from ....ops.basic.indexing import Indices, selected_shape
from ....program.ir import Program
from ....program.simplify import simplifier
from ..kernels.builder import BOOL, INT
from ..kernels.instructions import APPROXIMATE, ELEMENTWISE, REDUCTIONS, RUNNING, working_dtype
from . import formulas, indexing, matrices
from .axes import LINEAR_ALGEBRA
from .formulas import FORMULAS, Term, as_dtype, check, reshape

# Their kernel is a change of strides.
VIEWS = ("transpose", "reshape", "broadcast_to", "getitem", "windows")
_SOLVERS = ("solve", "solve_triangular", "inv", "cholesky", "slogdet")
_CONVOLUTIONS = ("convolve", "convolve_nd")
_APPROXIMATE = {*APPROXIMATE, *formulas.APPROXIMATE, *_SOLVERS, *_CONVOLUTIONS}


class _LeftToNumPy(Primitive):
    """`op_name` does not know it, so it gets no kernel."""


def lower(program: Program) -> Program:
    checks: list[Node] = []
    exact = behind_decisions(program)
    by_numpy = set(filter(_is_approximate, exact))
    # The order in which NumPy adds up a matrix depends on how its own steps have laid it out.
    summed = topological_order(x for x in by_numpy if op_name(x) == "sum")
    by_numpy.update(x for x in summed if op_name(x) and len(x.shape) > 1 and not facts(x).view)

    def step(old: Node, args: list[Node]) -> Node:
        node = with_args(old, args)
        if old in by_numpy:
            op = _LeftToNumPy(facts(old).forward, facts(old).name)
            return Node(op, node.args, node.shape, node.dtype, node.settings)
        return _lower(node, checks, old in exact) if node.op and node.size else node

    program = program.fold(step)
    # A kernel never raises: `checks` have taken over that job.
    may_raise = tuple(node for node in program.may_raise if not has_kernel(node))
    program = replace(program, checks=(*program.checks, *checks), may_raise=may_raise)
    return program.rewrite(simplifier())


def behind_decisions(program: Program) -> set[Node]:
    """The steps that have to give NumPy's very digits, or `np.floor(np.log(x))` could change.

    That is pointless after a matrix product, whose last digits differ even between two machines.
    """
    after_product = fold(program.decisions, lambda x, args: op_name(x) == "matmul" or any(args))
    return set(topological_order(x for x in program.decisions if not after_product[x]))


def _is_approximate(node: Node) -> bool:
    name = op_name(node)
    if name == "sum":  # which is added up in another order
        return node.dtype.kind == "f" and node.args[0].size > 2 * node.size and not _is_short(node)
    if name == "scatter":
        return node.dtype.kind == "f" and len(node.args) > len(node.settings["indices"])
    if name == "power" and node.shape and _exponent(node) in (2, -1, 0.5):
        return False  # NumPy takes the same short cut
    return not node.weak and name in _APPROXIMATE


def _is_short(total: Node) -> bool:
    """NumPy adds fewer than 8 terms from first to last, however they lie in memory."""
    (x,), axes = total.args, total.settings["axis"]
    return len(axes) == 1 and x.shape[axes[0]] < 8 and fits_in_vectors(x)


def _term_by_term(node: Node) -> Node:
    (x,), (axis,), total = node.args, node.settings["axis"], constant(node.dtype.type(0))
    for i in range(x.shape[axis]):
        total = call("add", total, call("getitem", x, index=(*[slice(None)] * axis, i)))
    return reshape(total, *node.shape)


def fits_in_vectors(node: Node) -> bool:
    """Half and long floats do not, and the widest unsigned integers compare unlike the rest."""
    is_huge = type(node.value) is int and abs(node.value) >= 2**63
    return node.size > 0 and node.dtype.char not in "egLQO" and not is_huge


def has_kernel(node: Node) -> bool:
    name = op_name(node)
    # Python's numbers never wrap around, and raise where NumPy gives an infinity.
    if node.weak or not all(map(fits_in_vectors, (node, *node.args))):
        return False
    if name in ELEMENTWISE:
        return working_dtype(node).kind in ELEMENTWISE[name][0]
    if name == "matmul":
        return node.dtype.kind == "f" and all(len(arg.shape) >= 2 for arg in node.args)
    if name == "getitem":
        return len(node.args) == 1
    if name == "scatter":
        indices = Indices(node.settings["indices"])
        arrays = lambda i: node.args[indices.starts[i] : indices.starts[i + 1]]
        return all(x.dtype == INT for x in node.args[len(indices) :]) and all(
            selected_shape(node, *arrays(i), index=index) == node.args[i].shape
            for i, index in enumerate(indices)
        )
    if name in LINEAR_ALGEBRA:
        return matrices.fits(node) and all(x.dtype == float for x in node.args)
    return name in (*REDUCTIONS, *RUNNING, *VIEWS) or node.op in (indexing.join, indexing.gather)


def _lower(node: Node, checks: list[Node], exact: bool) -> Node:
    name, args = op_name(node), node.args
    if any(not arg.size for arg in args) or node.weak:
        return node
    is_float = node.dtype.kind == "f" and fits_in_vectors(node)
    if name == "matmul" and node.dtype.kind == "f":
        return matrices.product(node)
    if name in _SOLVERS and is_float:
        return matrices.linear_algebra(node, checks)
    if name in _CONVOLUTIONS and is_float:
        return matrices.convolution(node, checks)
    if name == "power" and node.dtype.kind == "f":
        return _power(node, Term(as_dtype(args[0], node.dtype)))
    if name in FORMULAS and is_float:
        return FORMULAS[name](*[Term(as_dtype(arg, node.dtype)) for arg in args]).node
    if name == "sum" and exact and is_float and _is_short(node):
        return _term_by_term(node)
    if name == "transpose" and _is_outer(args[0]):  # its operands are cheaper to turn
        rank = len(node.shape)
        full = [reshape(x, *[1] * (rank - len(x.shape)), *x.shape) for x in args[0].args]
        return call("multiply", *[call("transpose", x, **node.settings) for x in full])
    if name == "round" and is_float and not node.settings["decimals"]:
        return call("rint", *args)
    if name in ("any", "all"):  # their kernels are the maximum and the minimum of booleans
        return with_args(node, [as_dtype(args[0], BOOL)])
    if name == "prod" and len(node.settings["axis"]) == 1 and fits_in_vectors(node):
        (axis,) = node.settings["axis"]
        running = Node(OPS["cumprod"], args, args[0].shape, node.dtype, {"axis": axis})
        return reshape(call("getitem", running, index=(*[slice(None)] * axis, -1)), *node.shape)
    if name == "astype" and args[0].dtype.kind == "f" and node.dtype.kind in "iu":
        limits = np.iinfo(node.dtype)  # beyond them, only NumPy knows what it gives
        check((Term(args[0]) > limits.min - 1.0) & (Term(args[0]) < limits.max + 1.0), checks)
    if name == "roll":
        return indexing.rolled(node)
    if name in ("concatenate", "stack", "setitem", "setitems"):
        return indexing.joined(node)
    if name == "getitem" and len(args) > 1:
        return indexing.picked(node, checks, exact)
    if name == "scatter":
        return indexing.scattered(node, checks)
    if name in ("argmax", "argmin") and fits_in_vectors(args[0]):
        return indexing.position_of_extreme(node)
    return node


def _is_outer(x: Node) -> bool:
    return op_name(x) == "multiply" and all(1 < arg.size < x.size for arg in x.args)


def _exponent(power: Node) -> float | None:
    return power.args[1].value if power.args[1].weak else None


def _power(node: Node, x: Term) -> Node:
    y, n = node.args[1], _exponent(node)
    if n is not None:
        return (formulas.power(x, n) or Term(node)).node
    if y.size == 1 and node.size > 1:  # NumPy takes a root then, and sqrt(-inf) is no pow(-inf, .5)
        return formulas.where(Term(y) == 0.5, np.sqrt(x), Term(node)).node
    return node
