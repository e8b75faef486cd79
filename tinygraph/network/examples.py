"""Users' data as the (units, m) matrices that a network takes, or an error that says why not.

Tensors pass through ops only, so that their graph stays whole and `jit` can trace them.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..common.data import as_array
from ..engine.op import Array
from ..frontend.tensor import Tensor


def as_inputs(X: ArrayLike, inputs: int, dtype: np.dtype) -> Array:
    """X of shape (inputs, m). A vector is one example, or m examples of a single input."""
    X = _numbers(X, "X")
    if X.ndim < 2 and (inputs == 1 or X.size == inputs):
        X = X.reshape(inputs, X.size // inputs)
    if X.ndim != 2 or X.shape[0] != inputs:
        in_rows = X.ndim == 2 and X.shape[1] == inputs
        raise ValueError(
            f"X has shape {X.shape}, but this network needs ({inputs}, m): one example a column"
            + (". Yours seem to be in rows, so pass the transpose, X.T" if in_rows else "")
        )
    return _finite(X, "X", dtype)


def as_labels(Y: ArrayLike, outputs: int, m: int, activation: str, dtype: np.dtype) -> Array:
    """Y of shape (outputs, m), fit for the loss that follows `activation`."""
    if not m:
        raise ValueError("X holds no examples")
    Y = _numbers(Y, "Y")
    given = Y.shape
    one_row = outputs == 1 or activation == "softmax"
    if Y.ndim < 2 and ((one_row and Y.size == m) or (m == 1 and Y.size == outputs)):
        Y = Y.reshape(Y.size // m, m)
    allowed = [(outputs, m), (1, m)] if one_row else [(outputs, m)]
    if Y.shape not in allowed:
        raise ValueError(
            f"Y has shape {given}, but X holds {m} examples, so this network needs ({outputs}, {m})"
            + (f" or ({m},)" if one_row else "")
            + _hint(given, allowed, m)
        )
    Y = _finite(Y, "Y", dtype)
    if Y.shape[0] != outputs:
        return _one_hot(Y, outputs)
    if activation in ("sigmoid", "softmax") and not isinstance(Y, Tensor):
        _check_probabilities(Y, activation)  # on tensors the loss checks the range itself
    return Y


def _hint(given: tuple[int, ...], allowed: list[tuple[int, int]], m: int) -> str:
    if given[::-1] in allowed:
        return ". One example is a column and yours seem to be in rows: pass the transpose, Y.T"
    if given in ((m,), (1, m)):
        return '. For one class out of several, end the network with "softmax"'
    return ""


def _numbers(data: ArrayLike, name: str) -> Array:
    try:
        return data if isinstance(data, Tensor) else as_array(data)
    except (TypeError, ValueError) as error:
        hint = ". np.unique(Y, return_inverse=True) numbers named classes" if name == "Y" else ""
        raise type(error)(f"{name} must be a table of numbers: {error}{hint}") from None


@np.errstate(over="ignore", invalid="ignore")
def _finite(data: Array, name: str, dtype: np.dtype) -> Array:
    cast = data if data.dtype == dtype else data.astype(dtype)
    # A finite sum proves it without an array of flags as long as the data.
    if (
        isinstance(cast, Tensor)
        or np.isfinite(np.add.reduce(cast, None))
        or np.isfinite(cast).all()
    ):
        return cast
    row, column = np.unravel_index(np.argmin(np.isfinite(cast)), cast.shape)
    value = data[row, column]
    what = "NaN" if np.isnan(value) else f"{value}, which is not finite in {dtype},"
    raise ValueError(
        f"{name} holds {what} at row {row} of example {column}: fill in or drop such examples"
    )


def _one_hot(Y: Array, classes: int) -> Array:
    one_hot = (np.arange(classes)[:, np.newaxis] == Y).astype(Y.dtype)
    if not np.all(np.sum(one_hot, axis=0) == 1):
        found = "" if isinstance(Y, Tensor) else f", but it holds {Y[0, one_hot.sum(0) == 0][0]:g}"
        raise ValueError(
            f"a softmax over {classes} classes needs the labels in Y to be whole numbers from 0 to "
            f"{classes - 1}, or one-hot columns{found}"
        )
    return one_hot


def _check_probabilities(Y: np.ndarray, activation: str) -> None:
    if Y.min() < 0 or Y.max() > 1:
        advice = '. For several classes end the network with "softmax", for any number "identity"'
        raise ValueError(
            f"a {activation} output needs labels in [0, 1], but Y spans [{Y.min():g}, {Y.max():g}]"
            + (advice if activation == "sigmoid" else "")
        )
    if activation == "softmax":
        totals = Y.sum(axis=0)
        worst = np.argmax(np.abs(totals - 1))
        if abs(totals[worst] - 1) > 1e-5:
            raise ValueError(
                f"a softmax output needs one-hot labels, but column {worst} of Y adds up to "
                f'{totals[worst]:g}. For labels that are independent, end with "sigmoid"'
            )
