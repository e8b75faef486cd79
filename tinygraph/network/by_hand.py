"""Backpropagation by the lecture's formulas. It imports only NumPy, so it can judge the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np


def _softmax(Z: np.ndarray) -> np.ndarray:
    E = np.exp(Z - Z.max(axis=0))
    return E / E.sum(axis=0)


G: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": lambda Z: 1 / (1 + np.exp(-Z)),
    "tanh": np.tanh,
    "relu": lambda Z: np.maximum(0, Z),
    "leaky_relu": lambda Z: np.maximum(0.01 * Z, Z),
    "identity": lambda Z: Z,
    "softmax": _softmax,
}

# dZ from dA. Except for softmax, which mixes the units of a layer, it is dA * g'(Z).
THROUGH_G: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "sigmoid": lambda dA, Z, A: dA * A * (1 - A),
    "tanh": lambda dA, Z, A: dA * (1 - A**2),
    "relu": lambda dA, Z, A: dA * (Z > 0),
    "leaky_relu": lambda dA, Z, A: np.where(Z > 0, dA, 0.01 * dA),
    "identity": lambda dA, Z, A: dA,
    "softmax": lambda dA, Z, A: A * (dA - np.sum(dA * A, axis=0, keepdims=True)),
}


@np.errstate(over="ignore")  # exp(-Z) may overflow, and the sigmoid is then rightly 0
def gradients(
    parameters: Mapping[str, np.ndarray],
    activations: Sequence[str],
    l2: float,
    X: np.ndarray,
    Y: np.ndarray,
) -> dict[str, np.ndarray]:
    """dZ, dW and db from the last layer back. As in the course, dZ is m times the true gradient."""
    m, L = X.shape[1], len(activations)
    g = dict(enumerate(activations, start=1))
    W = {l: parameters[f"W{l}"] for l in g}

    Z, A = {}, {0: X}
    for l in g:
        Z[l] = W[l] @ A[l - 1] + parameters[f"b{l}"]
        A[l] = G[g[l]](Z[l])

    # The log-loss and the cross-entropy cancel the slope of their activation.
    dZ = A[L] - Y
    if g[L] not in ("sigmoid", "softmax"):
        dZ = THROUGH_G[g[L]](dZ, Z[L], A[L])

    grads = {}
    for l in range(L, 0, -1):
        grads[f"dZ{l}"] = dZ
        grads[f"dW{l}"] = dZ @ A[l - 1].T / m + l2 / m * W[l]
        grads[f"db{l}"] = np.sum(dZ, axis=1, keepdims=True) / m
        if l > 1:
            dZ = THROUGH_G[g[l - 1]](W[l].T @ dZ, Z[l - 1], A[l - 1])
    return grads
