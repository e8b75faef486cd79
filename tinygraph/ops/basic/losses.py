"""Loss functions, each also in the form that takes the logits and is exact at any saturation."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ...common.messages import describe
from ...common.nesting import nesting
from ...engine.op import Array
from ...engine.tensor import Tensor
from ...graph.routed import Routed
from ..aliases import Axes, Axis
from ..batching import along_axis
from ..course import log_loss as log_loss_op
from ..course import weighted_inverse, weighted_log
from ..declare import primitive
from ..operands import as_float, as_tensor, cast, in_float32, is_number, operand
from ..validation import within_0_and_1
from .activations import log_softmax_op, softmax_op
from .reductions import as_axes, count


@primitive
def log_loss_of_logits(z: Array, y: Array, a: Array) -> Array:
    """The log-loss of a = sigmoid(z). The rule for z counts the path through a."""
    y = within_0_and_1(y, "labels", "log_loss", a)
    # softplus(z) - y * z, arranged so that nothing large cancels
    wrong, rest = (z > 0) - y, np.log1p(np.exp(-np.abs(z)))
    if type(z) is np.ndarray and z.dtype == float and math.isfinite(total := np.vdot(wrong, z)):
        return (total + np.add.reduce(rest, None)) / a.size  # the same, in fewer passes
    linear = wrong * np.where(wrong, z, 0)  # a right label costs nothing, even at infinite z
    return np.add.reduce(linear + rest, None) / a.size


log_loss_of_logits.defvjp(
    lambda g, out, z, y, a: g / a.size * (a - y),
    lambda g, out, z, y, a: -g / a.size * z,
    None,
)


@primitive(name="cross_entropy")
def cross_entropy_op(a: Array, y: Array, *, examples: int) -> Array:
    a = within_0_and_1(a, "probabilities", "cross_entropy", a)
    y = within_0_and_1(y, "labels", "cross_entropy", a)
    return -np.add.reduce(weighted_log(y, a), None) / examples


cross_entropy_op.defvjp(
    lambda g, out, a, y, examples: -g / examples * weighted_inverse(y, a),
    lambda g, out, a, y, examples: -g / examples * np.log(a),
)


@primitive
@np.errstate(invalid="ignore")
def cross_entropy_of_logits(z: Array, y: Array, a: Array, *, axis: Axes, examples: int) -> Array:
    """The cross-entropy of a = softmax(z, axis). The rule for z counts the path through a."""
    y = within_0_and_1(y, "labels", "cross_entropy", a)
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
    y = within_0_and_1(y, "labels", "cross_entropy", logs)
    return -np.sum(y * np.where((y == 0) & (logs == -np.inf), 0, logs)) / examples


def _paired(loss: str, A: ArrayLike, Y: ArrayLike, loosely: bool = True) -> tuple[Array, Array]:
    """Predictions and labels that match entry for entry; `loosely`, (m,) may stand for (1, m)."""
    A, labels = as_float(A), operand(Y)
    # A frame enters the graph as it is, so that `label` can know it.
    Y = as_tensor(Y) if isinstance(A, Tensor) and hasattr(Y, "to_numpy") else labels
    if A.shape != labels.shape:
        padded = (1,) * (A.ndim - labels.ndim) + labels.shape
        if loosely and (1,) * (labels.ndim - A.ndim) + A.shape == padded:
            return A, labels.reshape(A.shape) if labels.ndim > A.ndim else Y
        if not (loosely and labels.shape == ()):
            hint = "" if loosely else "; labels are one-hot, or one class number for each example"
            if A.shape == labels.shape[::-1]:
                hint = "; transpose the labels"
            elif A.size == labels.size:
                hint = f"; reshape the labels to {A.shape}"
            raise ValueError(
                f"{loss}: {describe(A, 'predictions')} and {describe(Y, 'labels')} do not "
                f"match{hint}"
            )
    if 0 in A.shape:
        raise ValueError(f"{loss}: there are no examples to average over")
    return A, Y


def log_loss(A: Array, Y: Array) -> Array:
    """-mean(Y * log(A) + (1 - Y) * log(1 - A)), for probabilities A and labels Y in [0, 1]."""
    A, Y = _paired("log_loss", A, Y)
    return log_loss_op(A, Y) if A.dtype.itemsize > 2 else in_float32(log_loss_op)(A, Y)


def cross_entropy(A: Array, Y: Array, axis: Axis = 0) -> Array:
    """-sum(Y * log(A)) / m, for probabilities A of m examples, with the classes along `axis`.

    The labels Y are one-hot, in the shape of A, or the number of each example's class.
    """
    A, labels = as_float(A), operand(Y)
    axes = as_axes(axis, A.ndim)
    if labels.shape == A.shape:
        _check_class_axis(axes, A, labels, same_count_will_do=True)
    elif labels.size != A.size:
        _check_class_axis(axes, A)
        Y = _as_one_hot(Y, A, axes)
    A, Y = _paired("cross_entropy", A, Y, loosely=False)
    op = cross_entropy_op if A.dtype.itemsize > 2 else in_float32(cross_entropy_op)
    return op(A, Y, examples=A.size // count(A, axes))


def _check_class_axis(axes: Axes, *distributions: Array, same_count_will_do: bool = False) -> None:
    """Probabilities, or else labels, that add up to 1 only along another axis show a wrong `axis`.

    The loss would then be divided by the number of classes, and not of examples.
    """
    for x, what in zip(distributions, ("probabilities", "labels")):
        if _adds_up_to_1(x, axes):
            return
        for other in range(x.ndim):
            harmless = same_count_will_do and x.shape[other] == count(x, axes)
            if x.shape[other] > 1 and not harmless and _adds_up_to_1(x, (other,)):
                raise ValueError(
                    f"cross_entropy: the {what} add up to 1 along axis {other} of {x.shape}, so "
                    f"that is where the classes are: pass axis={other}"
                )


def _adds_up_to_1(x: Array, axes: Axes) -> bool:
    if isinstance(x, Tensor):  # a softmax does, so compiled code need not check
        node = x.node.args[0] if isinstance(x.node, Routed) else x.node
        if node.op is softmax_op and node.settings["axis"] == axes:
            return True
        x = x if nesting.tracing else x.node.value
    return not x.size or bool(np.all(np.abs(np.sum(x, axes, np.float64) - 1) < 0.01))


@primitive(differentiable=False, batch=along_axis)
def one_hot(labels: Array, *, classes: int, axis: int) -> Array:
    """A new axis of `classes` entries, with 1 at the label and 0 elsewhere."""
    numbers = np.arange(classes).reshape((classes,) + (1,) * (labels.ndim - axis))
    return (np.expand_dims(labels, axis) == numbers).astype(np.float64)


def _as_one_hot(Y: Array, A: Array, axes: Axes) -> Array:
    """Class numbers as one-hot labels like A. Labels of another shape stay as they are."""
    labels = as_tensor(Y) if isinstance(A, Tensor) else operand(Y)
    examples = tuple(n for a, n in enumerate(A.shape) if a not in axes)
    if len(axes) != 1 or [n for n in labels.shape if n != 1] != [n for n in examples if n != 1]:
        return Y
    classes = A.shape[axes[0]]
    labels = labels if labels.shape == examples else labels.reshape(examples)
    marks = one_hot(labels, classes=classes, axis=axes[0])
    if not np.all(np.any(marks == 1, axes)):
        raise ValueError(
            f"cross_entropy: {describe(Y, 'labels')} must be whole numbers from 0 to {classes - 1}"
        )
    return cast(marks, A.dtype)


def mean_squared_error(A: Array, Y: Array) -> Array:
    """mean((A - Y) ** 2)."""
    if is_number(Y):  # as an array it would turn float32 into float64
        return np.mean((_paired("mean_squared_error", A, Y)[0] - Y) ** 2)
    A, Y = _paired("mean_squared_error", A, Y)
    return np.mean((A - Y) ** 2)
