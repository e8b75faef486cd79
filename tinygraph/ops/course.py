"""The six ops of a neural network, each beside its derivative.

    Z = W @ X + b           matmul, add
    A = sigmoid(Z)          or tanh, or relu
    J = log_loss(A, Y)

A rule takes `g`, the gradient that arrives at the op's result; then that result; then the operands.

`@primitive` makes an op of a function, and `defvjp` gives its rules. `ufunc` does both at once for
one of NumPy's elementwise functions. `@implements(np.f)` makes `np.f(tensor)` call the op.
Keywords such as `saturates` are optional facts for the printers and the compiler. Skip them now.

To add an op, do as `sigmoid` does. Outside this package, the decorator is `tg.primitive`.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from ..engine.op import Array
from .batching import product
from .declare import implements, primitive, ufunc
from .operands import as_float, operand
from .validation import matmul_error, matmul_shape, within_0_and_1

# add. Each operand gets g as it is. If NumPy broadcast b, the engine sums its gradient.

add = ufunc(
    np.add,
    lambda g, out, x, y: g,
    lambda g, out, x, y: g,
    forward=operator.add,
    symbol="+",
    linear=True,
)


# matmul. For Z = W @ X, dW = dZ @ X.T and dX = W.T @ dZ.


@implements(np.matmul)
@primitive(
    like=np.matmul,
    symbol="@",
    sums=True,
    shape=matmul_shape,
    shape_error=matmul_error,
    batch=product,
)
def matmul(a: Array, b: Array) -> Array:
    """The matrix product `a @ b`."""
    if type(a) is type(b) is np.ndarray and a.ndim == b.ndim == 2 and a.size > 1 < b.size:
        # `dot` gives the same, and is quicker on small matrices and on a column times a row.
        is_small = a.size * b.size < 2**22
        return a.dot(b) if is_small or len(b) == 1 else a @ b
    return a @ b


def _gradient_of_a(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim >= 2 and b.ndim >= 2:
        return matmul(g, b.mT)  # `.mT` is `.T`, for each matrix of a stack
    # The rest is for vectors. One counts as a column on the right, and as a row on the left.
    if b.ndim == 1:
        return (g.reshape(*g.shape, 1) if g.ndim else g) * b
    return b @ g if b.ndim == 2 else (b @ g[..., None])[..., 0]


def _gradient_of_b(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 2 or (a.ndim > 2 and b.ndim > 2):
        return matmul(a.mT, g)
    if a.ndim > 2:  # the stack as one tall matrix, so that the product also sums over it
        rows = math.prod(a.shape[:-1])
        return matmul(a.reshape(rows, len(b)).mT, g.reshape(rows, *b.shape[1:]))
    return g * a if b.ndim == 1 else a.reshape(len(a), 1) * (g[..., None, :] if g.ndim > 1 else g)


matmul.defvjp(_gradient_of_a, _gradient_of_b)


# The activations. The slopes of the first two are cheapest in terms of the result a.


@primitive(elementwise=True, saturates=True, latex=r"\sigma")
@np.errstate(over="ignore")  # for a very negative z, 1 / infinity is the right answer
def sigmoid(z: Array) -> Array:
    """1 / (1 + e^-z)."""
    return 1 / (1 + np.exp(-as_float(z)))


sigmoid.defvjp(lambda g, a, z: g * a * (1 - a))

tanh = ufunc(np.tanh, lambda g, a, z: g * (1 - a**2), latex=r"\tanh")


@primitive(elementwise=True, selects=True)
def relu(z: Array) -> Array:
    """max(0, z), with slope 0 at 0."""
    return np.maximum(operand(z), 0)


relu.defvjp(lambda g, a, z: g * (z > 0))


# The log-loss, for predictions a and labels y. Its slope is ((1 - y) / (1 - a) - y / a) / m.
#
# Times the slope of a sigmoid, that is (a - y) / m. Where a comes from a sigmoid, tinygraph takes
# that short cut, because it stays exact after a has rounded to 0 or 1: see `safeguards/routes.py`.


@primitive(elementwise=True)
@np.errstate(divide="ignore", invalid="ignore")
def weighted_log(weight: Array, x: Array) -> Array:
    """weight * log(x), which is 0 where the weight is 0, even if x is 0 too."""
    return np.where(weight == 0, 0, weight * np.log(x))


@primitive(elementwise=True)
@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def weighted_inverse(weight: Array, x: Array) -> Array:
    """weight / x, which is 0 where the weight is 0, even if x is 0 too."""
    return np.where(weight == 0, 0, weight / x)


weighted_log.defvjp(
    lambda g, out, weight, x: g * np.log(x),
    lambda g, out, weight, x: g * weighted_inverse(weight, x),
)
weighted_inverse.defvjp(
    lambda g, out, weight, x: g / x,
    lambda g, out, weight, x: -g * weighted_inverse(out, x),  # -weight / x**2 is -out / x
)


@primitive
def log_loss(a: Array, y: Array) -> Array:
    """-mean(y * log(a) + (1 - y) * log(1 - a))."""
    a = within_0_and_1(a, "probabilities", "log_loss", a)
    y = within_0_and_1(y, "labels", "log_loss", a)
    return -np.sum(weighted_log(y, a) + weighted_log(1 - y, 1 - a)) / a.size


log_loss.defvjp(
    lambda g, out, a, y: g / a.size * (weighted_inverse(1 - y, 1 - a) - weighted_inverse(y, a)),
    lambda g, out, a, y: g / a.size * (np.log(1 - a) - np.log(a)),
)
