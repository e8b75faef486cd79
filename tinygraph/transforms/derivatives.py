"""Gradients of functions. Arguments may be numbers, arrays, or dicts, lists and tuples of them.

Results are plain arrays in the same structure. A result that depends on a parameter, or on the
variable of an enclosing transform, is a tensor instead, so that it can be differentiated again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ..common.data import as_array
from ..common.messages import describe
from ..common.trees import tree_map
from ..frontend.interpreter import incoming
from ..frontend.plain import Function
from ..frontend.tensor import Tensor
from .tape import Positions, Tape

Argnums = int | Sequence[int]
_NUMERIC = (Tensor, np.ndarray, np.number, float, int)


def value_and_grad(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, argnum: Argnums | None = None
) -> Function:
    """A function that gives `(f(...), gradient)`; with `has_aux`, `((value, aux), gradient)`."""
    return functools.partial(_value_and_grad, f, positions(argnums, argnum), has_aux)


def grad(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, argnum: Argnums | None = None
) -> Function:
    """The gradient of the scalar function `f` by the arguments at `argnums`.

    With `has_aux`, f returns `(value, aux)` and the result is `(gradient, aux)`.
    """
    return functools.partial(_grad, f, positions(argnums, argnum), has_aux)


def positions(argnums: Argnums, argnum: Argnums | None) -> Positions:
    """JAX spells it `argnums`, and HIPS autograd `argnum`."""
    if argnum is not None and argnums != 0:
        raise TypeError("give argnums or argnum, not both")
    given = argnums if argnum is None else argnum
    try:
        several = isinstance(given, Sequence)
        return tuple(map(operator.index, given)) if several else operator.index(given)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"argnums is the position of an argument, or a tuple of them, not this "
            f"{type(given).__name__}: the arguments themselves come after, as in tg.grad(f)(x)"
        ) from None


def _gradient(tape: Tape, has_aux: bool) -> object:
    if has_aux and not (isinstance(tape.output, tuple | list) and len(tape.output) == 2):
        raise TypeError("with has_aux=True the function must return a pair (value, aux)")
    out = tape.output[0] if has_aux else tape.output
    if not isinstance(out, _NUMERIC):
        hint = "; to return more, use has_aux=True" if isinstance(out, tuple) else ""
        raise TypeError(
            f"grad needs a function that returns a scalar, not {type(out).__name__}{hint}"
        )
    if (out if isinstance(out, Tensor) else as_array(out)).size != 1:
        raise ValueError(
            f"grad needs a function that returns a scalar, not {describe(out, 'a result')}: reduce "
            "it with np.sum, or use tg.jacobian or tg.elementwise_grad"
        )
    seed = incoming(out.node, None) if isinstance(out, Tensor) else None
    return tape.pull(out, seed)


def _value_and_grad(
    f: Function, argnums: Positions, has_aux: bool, /, *args: object, **kw: object
) -> object:
    tape = Tape(f, argnums, args, kw)
    gradient = _gradient(tape, has_aux)
    return tree_map(tape.release, tape.output), gradient


def _grad(
    f: Function, argnums: Positions, has_aux: bool, /, *args: object, **kwargs: object
) -> object:
    tape = Tape(f, argnums, args, kwargs)
    gradient = _gradient(tape, has_aux)
    return (gradient, tree_map(tape.release, tape.output[1])) if has_aux else gradient
