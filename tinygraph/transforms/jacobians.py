"""Derivatives of functions with many outputs: the Jacobian, and its products with vectors.

Only the backward pass exists. It maps u to u @ J, which is linear in u, so the backward pass
through the backward pass maps v to J @ v. That is forward mode.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..common.messages import describe
from ..common.nesting import nesting
from ..common.trees import leaves, rebuild, tree_map
from ..engine.node import Node
from ..engine.op import Array
from ..engine.tensor import Tensor, gradients_flow, mode
from ..frontend.plain import Function
from ..ops.operands import as_float, cast, operand
from .batching import for_all
from .derivatives import Argnums, grad, positions
from .example import Example
from .tape import Positions, Tape

MAX_JACOBIAN_ENTRIES = 2**29  # 4 GiB in float64: the Hessian of 23,000 variables
BATCH_FROM_ROWS = 16  # for fewer, a backward pass for each is quicker than recording one


def vjp(f: Function, *args: object) -> tuple[Any, Function]:
    """`(f(*args), pullback)`. `pullback(u)` gives u @ J, as a tuple with one item per argument."""
    tape = Tape(f, tuple(range(len(args))), args, {})
    root = _join(_outputs(tape))
    if isinstance(root, Tensor):  # the caller may write to the result, so take another handle
        root = mode.interpreter.tensor_for(root.node)

    def pullback(cotangent: object) -> tuple[object, ...]:
        seed = _join(_matching(tape.output, cotangent, "cotangent", "result"))
        return tape.pull(root, seed)

    return tree_map(tape.release, tape.output), pullback


def jvp(f: Function, args: Sequence[object], tangents: Sequence[object]) -> tuple[Any, Any]:
    """`(f(*args), J @ tangents)`: the result, and how it changes as the arguments do."""
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes tuples, with one item per argument: tg.jvp(f, (x,), (v,))")
    tape = Tape(f, tuple(range(len(args))), args, {})
    seed = _join(_matching(tape.arguments, tangents, "tangent", "argument"))
    outputs = _outputs(tape)
    root = _join(outputs)
    transposed = _record_backward(tape, root)
    tangent = transposed.pull(transposed.output, seed, record=tape.is_open(root))
    parts = [cast(x, out.dtype) for x, out in zip(_split(tangent, outputs), outputs)]
    return tree_map(tape.release, tape.output), rebuild(tape.output, parts)


def elementwise_grad(
    f: Function, argnums: Argnums = 0, *, argnum: Argnums | None = None
) -> Function:
    """The derivative of a function that acts on each entry alone: the gradient of its sum."""
    return functools.partial(_elementwise_grad, f, positions(argnums, argnum))


def jacobian(f: Function, argnums: Argnums = 0, *, argnum: Argnums | None = None) -> Function:
    """All partial derivatives, in an array of shape `result.shape + argument.shape`."""
    return functools.partial(_jacobian, f, positions(argnums, argnum))


def hessian(f: Function, argnums: Argnums = 0, *, argnum: Argnums | None = None) -> Function:
    """All second derivatives: the Jacobian of the Jacobian."""
    argnums = positions(argnums, argnum)
    return jacobian(jacobian(f, argnums), argnums)


def hvp(f: Function) -> Function:
    """`hvp(f)(x, v)` is the Hessian of f at x times v, at the cost of a few gradients.

    Further arguments go to f, which is how `scipy.optimize.minimize` calls `hessp`.
    """
    return functools.partial(_hvp, f)


def _elementwise_grad(
    f: Function, argnums: Positions, /, *args: object, **kwargs: object
) -> object:
    tape = Tape(f, argnums, args, kwargs)
    root = _join(_outputs(tape))
    return tape.pull(root, np.ones(root.shape, root.dtype))


def _hvp(f: Function, x: object, v: object, /, *args: object, **kwargs: object) -> object:
    tape = Tape(grad(f), 0, (x, *args), kwargs)
    seed = _join(_matching(tape.arguments, v, "vector", "argument"))
    return tape.pull(_join(_outputs(tape)), seed)  # H is symmetric


def _jacobian(f: Function, argnums: Positions, /, *args: object, **kwargs: object) -> object:
    tape = Tape(f, argnums, args, kwargs)
    outputs, variables = _outputs(tape), list(tape.variables)
    root = _join(outputs)
    rows, columns = root.size, sum(x.size for x in variables)
    if rows * columns > MAX_JACOBIAN_ENTRIES:
        raise MemoryError(
            f"a Jacobian of {rows:,} by {columns:,} entries is over the limit of "
            f"{MAX_JACOBIAN_ENTRIES:,}: tg.vjp, tg.jvp and tg.hvp multiply by it without forming it"
        )
    record = tape.is_open(root)
    if not root.shape:
        return rebuild(tape.output, [tape.pull(root, np.ones(()))])
    if rows > 2 * columns + 4:  # fewer passes, once the backward pass is recorded
        transposed = _record_backward(tape, root)
        (matrix,) = _every_row(transposed, transposed.output, record)
        by_variable = list(_split(matrix.reshape(columns, rows), variables, (rows,)))
        by_variable = [np.moveaxis(part, -1, 0) for part in by_variable]
    else:
        by_variable = _every_row(tape, root, record)
    blocks = [
        [cast(block, x.dtype) for block in _split(part, outputs, x.shape)]
        for part, x in zip(by_variable, variables)
    ]
    per_output = [rebuild(tape.arguments, [b[i] for b in blocks]) for i in range(len(outputs))]
    return rebuild(tape.output, per_output)


def _every_row(tape: Tape, root: Array, record: bool) -> list[Array]:
    """For each variable, the gradients of all entries of `root`, along a new first axis."""
    n = root.size
    warnings = nesting.warnings
    # One warning is enough for all the rows.
    row = lambda seed: leaves(tape.pull(root, seed, record, nesting.warnings > warnings))

    def seeds(rows: slice) -> list[Array]:
        ones = np.eye(rows.stop - rows.start, n, rows.start, root.dtype)
        return [ones.reshape(len(ones), *root.shape)]

    if n >= BATCH_FROM_ROWS:
        first = Example(row, [seeds(slice(0, 1))[0][0]])
        if (batches := for_all(first, seeds, n, record)) is not None:
            return batches
    as_tensors = (record or nesting.tracing) and n > 0
    stacks: list[Any] = [
        [None] * n if as_tensors else np.empty((n, *x.shape), x.dtype) for x in tape.variables
    ]
    for i in range(n):
        seed = np.zeros(root.shape, root.dtype)
        seed.flat[i] = 1
        for stack, g in zip(stacks, row(seed)):
            stack[i] = g
    return [np.stack(stack) for stack in stacks] if as_tensors else stacks


def _record_backward(tape: Tape, root: Array) -> Tape:
    """The backward pass from `root` as a function of its seed, on a tape of its own."""
    backward = lambda seed: _join(leaves(tape.pull(root, seed, quiet=True)))
    transposed = Tape(backward, 0, (np.ones(root.shape, root.dtype),), {})
    transposed.warned = tape.warned
    return transposed


def _outputs(tape: Tape) -> list[Array]:
    if tape.output is None:
        raise TypeError("the function returned None, so there is nothing to differentiate")
    with gradients_flow(True):
        return [as_float(x) for x in leaves(tape.output)]


def _matching(tree: object, given: object, what: str, of: str) -> list[Array]:
    """The leaves of `given`, which has to have the structure and the shapes of `tree`."""

    def checked(x: Array, item: object) -> Array:
        item = operand(item)
        if item.shape != (shape := x.shape if isinstance(x, Node) else np.shape(x)):
            raise ValueError(
                f"{describe(item, f'a {what}')} does not fit the {of}, of shape {shape}"
            )
        return item

    return leaves(tree_map(checked, tree, given))


def _join(parts: list[Array]) -> Array:
    """One array or tensor for all the leaves, so that one backward pass serves them all."""
    if len(parts) == 1:
        return parts[0]
    with gradients_flow(True):
        return np.concatenate(parts, axis=None) if parts else np.empty(0)


def _split(
    joined: Array, parts: Sequence[Array | Node], rest: tuple[int, ...] = ()
) -> Iterator[Array]:
    """The reverse of `_join`, along the first axis. `rest` is the shape of the other axes."""
    start = 0
    for x in parts:
        stop = start + x.size
        piece, start = joined if len(parts) == 1 else joined[start:stop], stop
        yield piece if piece.shape == x.shape + rest else piece.reshape(x.shape + rest)
