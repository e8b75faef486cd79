"""`Network.predict` for classes: plain NumPy at first, compiled once that would have paid."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..common.nesting import nesting
from ..engine.op import Array
from ..frontend.tensor import Tensor
from . import passes

if TYPE_CHECKING:
    from .model import Network

COMPILE_SECONDS = 0.05  # about what compiling costs


def _classes(activations: tuple[str, ...], parameters: Mapping[str, Array], X: Array) -> Array:
    A = passes.forward(parameters, activations, X)
    if activations[-1] == "sigmoid":
        return (A > 0.5).astype(int)
    return np.argmax(A, axis=0).reshape(1, A.shape[1])


@functools.lru_cache(maxsize=16)
def _compiled(activations: tuple[str, ...]) -> Callable[..., Array]:
    from ..compiler.jit import jit

    return jit(functools.partial(_classes, activations))


# For each network: the shape of its latest inputs, and the time spent on them in a row.
_spent = weakref.WeakKeyDictionary["Network", tuple[tuple[int, ...], float]]()


def classes(net: Network, X: Array) -> Array:
    activations = tuple(net.activations)
    if isinstance(X, Tensor) or nesting.tracing:
        return _classes(activations, net.parameters, X)
    values = {name: p.node.value for name, p in net.parameters.items()}
    shape, seconds = _spent.get(net, ((), 0.0))
    if shape == X.shape and seconds > COMPILE_SECONDS:
        return _compiled(activations)(values, X)
    seconds = seconds * (shape == X.shape) + eager_seconds(net.parameters, X.shape[1]) / 3
    _spent[net] = X.shape, seconds
    return _classes(activations, values, X)


def eager_seconds(parameters: dict[str, Tensor], m: int) -> float:
    """Roughly what a training step takes uncompiled. It is not measured, so that runs repeat."""
    arithmetic = sum(p.size + 20 * len(p) for p in parameters.values()) * m
    return 25e-6 * len(parameters) + 1e-10 * arithmetic
