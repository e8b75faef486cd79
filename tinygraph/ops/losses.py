"""Loss functions, each also in the form that takes the logits and is exact at any saturation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.data import Array, as_array
from ..core.messages import describe
from ..core.primitive import primitive
from ..core.tensor import Tensor
from .activations import as_float, log_softmax_op
from .joining import is_number, operand
from .reductions import Axes, as_axes, count


def _within_0_and_1(x: Array, what: str, loss: str, like: Array) -> Array:
    """`x` in the dtype of `like`, once checked. A NaN prediction passes, and makes the loss NaN."""
    x = x if x.dtype == like.dtype else x.astype(like.dtype)
    low, high = np.minimum.reduce(x, None), np.maximum.reduce(x, None)
    if low < 0 or high > 1 or (what == "labels" and low != low):
        hint = ": apply tg.sigmoid or tg.softmax first" if what == "probabilities" else ""
        raise ValueError(f"{loss} needs {what} in [0, 1], but they span [{low:g}, {high:g}]{hint}")
    return x


@primitive(elementwise=True)
@np.errstate(divide="ignore", invalid="ignore")
def weighted_log(weight: Array, x: Array) -> Array:
    """weight * log(x), where a term of weight zero is left out."""
    return np.where(weight == 0, 0, weight * np.log(x))


@primitive(elementwise=True)
@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def weighted_inverse(weight: Array, x: Array) -> Array:
    """weight / x, where a term of weight zero is left out."""
    return np.where(weight == 0, 0, weight / x)


weighted_log.defvjp(
    lambda g, out, weight, x: g * np.log(x),
    lambda g, out, weight, x: g * weighted_inverse(weight, x),
)
weighted_inverse.defvjp(
    lambda g, out, weight, x: g / x, lambda g, out, weight, x: -g * weighted_inverse(out, x)
)


@primitive(name="log_loss")
def log_loss_op(a: Array, y: Array) -> Array:
    a = _within_0_and_1(a, "probabilities", "log_loss", a)
    y = _within_0_and_1(y, "labels", "log_loss", a)
    return -np.add.reduce(weighted_log(y, a) + weighted_log(1 - y, 1 - a), None) / a.size


log_loss_op.defvjp(
    lambda g, out, a, y: g / a.size * (weighted_inverse(1 - y, 1 - a) - weighted_inverse(y, a)),
    lambda g, out, a, y: _like(y, g / a.size * (np.log(1 - a) - np.log(a))),
)


@primitive
def log_loss_of_logits(z: Array, y: Array, a: Array) -> Array:
    """The log-loss of a = sigmoid(z). The rule for z counts the path through a."""
    y = _within_0_and_1(y, "labels", "log_loss", a)
    # softplus(z) - y * z, arranged so that nothing large cancels
    wrong = (z > 0) - y
    linear = wrong * np.where(wrong, z, 0)  # a right label costs nothing, even at infinite z
    return np.add.reduce(linear + np.log1p(np.exp(-np.abs(z))), None) / a.size


log_loss_of_logits.defvjp(
    lambda g, out, z, y, a: g / a.size * (a - y),
    lambda g, out, z, y, a: _like(y, -g / a.size * z),
    None,
)


def _like(y: Array, gradient: Array) -> Array:
    """The gradient for labels that are one number, or lack or add an axis of length 1."""
    if y.shape == gradient.shape:
        return gradient
    return gradient.reshape(y.shape) if y.size == gradient.size else np.sum(gradient)


@primitive(name="cross_entropy")
def cross_entropy_op(a: Array, y: Array, *, examples: int) -> Array:
    a = _within_0_and_1(a, "probabilities", "cross_entropy", a)
    y = _within_0_and_1(y, "labels", "cross_entropy", a)
    return -np.add.reduce(weighted_log(y, a), None) / examples


cross_entropy_op.defvjp(
    lambda g, out, a, y, examples: -g / examples * weighted_inverse(y, a),
    lambda g, out, a, y, examples: -g / examples * np.log(a),
)


@primitive
@np.errstate(invalid="ignore")
def cross_entropy_of_logits(z: Array, y: Array, a: Array, *, axis: Axes, examples: int) -> Array:
    """The cross-entropy of a = softmax(z, axis). The rule for z counts the path through a."""
    y = _within_0_and_1(y, "labels", "cross_entropy", a)
    return -np.add.reduce(np.where(y == 0, 0, y * log_softmax_op(z, axis=axis)), None) / examples


cross_entropy_of_logits.defvjp(
    lambda g, out, z, y, a, axis, examples: (
        g / examples * (a * np.sum(y, axis=axis, keepdims=True) - y)
    ),
    lambda g, out, z, y, a, axis, examples: -g / examples * log_softmax_op(z, axis=axis),
    None,
)


def cross_entropy_of_logs(logs: Array, y: Array, examples: int) -> Array:
    """The cross-entropy of a = exp(logs), for probabilities that were picked from a softmax."""
    y = _within_0_and_1(y, "labels", "cross_entropy", logs)
    return -np.sum(y * np.where((y == 0) & (logs == -np.inf), 0, logs)) / examples


def _paired(loss: str, A: Any, Y: Any, loosely: bool = True) -> tuple[Array, Array]:
    """Predictions and labels that match entry for entry; `loosely`, (m,) may stand for (1, m)."""
    A, labels = as_float(A), operand(Y)
    # A frame goes into the op as it is, so that `label` can know it.
    Y = Y if hasattr(Y, "shape") and not isinstance(Y, Tensor) else labels
    if A.shape != labels.shape:
        padded = (1,) * (A.ndim - labels.ndim) + labels.shape
        if loosely and (1,) * (labels.ndim - A.ndim) + A.shape == padded:
            return A, labels.reshape(A.shape) if labels.ndim > A.ndim else Y
        if not (loosely and labels.shape == ()):
            if A.size == labels.size:
                hint = f"; reshape the labels to {A.shape}"
                hint = "; transpose the labels" if A.shape == labels.shape[::-1] else hint
            else:
                hint = "" if loosely else "; the labels must be one-hot, as from np.eye(classes)[y]"
            raise ValueError(
                f"{loss}: {describe(A, 'predictions')} and {describe(Y, 'labels')} do not "
                f"match{hint}"
            )
    if not A.size:
        raise ValueError(f"{loss}: there are no examples to average over")
    return A, Y


def log_loss(A: Array, Y: Array) -> Array:
    """-mean(Y * log(A) + (1 - Y) * log(1 - A)), for probabilities A and labels Y in [0, 1]."""
    return log_loss_op(*_paired("log_loss", A, Y))


def cross_entropy(A: Array, Y: Array, axis: int = 0) -> Array:
    """-sum(Y * log(A)) / m, for probabilities A and one-hot labels Y with classes along `axis`."""
    A, Y = _paired("cross_entropy", A, Y, loosely=False)
    return cross_entropy_op(A, Y, examples=A.size // count(A, as_axes(axis, A.ndim)))


def mean_squared_error(A: Array, Y: Array) -> Array:
    """mean((A - Y) ** 2)."""
    if is_number(Y):  # as an array it would turn float32 into float64
        return np.mean((_paired("mean_squared_error", A, Y)[0] - Y) ** 2)
    A, Y = _paired("mean_squared_error", A, Y)
    return np.mean(
        (A - (Y if isinstance(A, Tensor) or isinstance(Y, Tensor) else as_array(Y))) ** 2
    )
