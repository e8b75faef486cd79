"""`tg.Network`: the course's fully connected network, of any depth."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..engine.op import Array
from ..frontend.tensor import Tensor, parameter
from ..ops.operands import as_tensor
from ..optim import Optimizer
from . import by_hand, passes, prediction
from .examples import as_inputs, as_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..checking.check.explaining import Checked
    from .training import History


class Network:
    """`Z = W @ A + b; A = g(Z)`, layer after layer. One example is a column.

    layers: the sizes n0 (the inputs), n1, ..., nL.
    activations: one for each layer after the inputs. By default tanh, and sigmoid at the end. The
        last one decides the loss: log-loss for sigmoid, cross-entropy for softmax, and else half
        the squared error.
    init: a scale for normal weights, "zeros", "xavier" (variance 1 / fan-in) or "he" (twice that).
        By default "he" before a ReLU of either kind, and else "xavier". Biases start at zero.
    l2: adds `l2 / (2m) * sum(W**2)` to the loss, for each W.
    seed: for the weights, and for the order of mini-batches.
    """

    def __init__(
        self,
        layers: Sequence[int],
        activations: Sequence[str] | None = None,
        init: float | str | None = None,
        l2: float = 0.0,
        seed: int | None = 0,
        *,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.layers = _checked_layers(layers)
        self.activations = _checked_activations(activations, self.layers)
        if not 0 <= l2 < np.inf:
            raise ValueError(f"l2 must be a finite number of at least 0, but it is {l2}")
        self.l2 = float(l2)
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, but it is {np.dtype(dtype)}")

        # RandomState is what the course draws from: init=0.01 and seed=2 give its very weights.
        random = np.random.RandomState(seed)
        self.parameters: dict[str, Tensor] = {}
        for l, (fan_in, units) in enumerate(itertools.pairwise(self.layers), start=1):
            scale = _scale(init, fan_in, self.activations[l - 1])
            W = random.normal(0, scale, (units, fan_in))
            for name, value in (f"W{l}", W), (f"b{l}", np.zeros((units, 1))):
                self.parameters[name] = parameter(value.astype(dtype, copy=False), name)
        self._seed = int(random.randint(2**31))
        self._shuffled_runs = Tensor(0)  # a tensor, so that a change makes `jit` compile nothing

    @property
    def dtype(self) -> np.dtype:
        """That of the parameters. Data is converted to it."""
        return self.parameters["W1"].dtype

    def __call__(self, X: ArrayLike) -> Tensor:
        """The output activations, as a tensor that carries the parameters' gradients."""
        return passes.forward(self.parameters, self.activations, self._inputs(X))

    def predict(self, X: ArrayLike) -> Array:
        """0 or 1 after a sigmoid, class indices of shape (1, m) after a softmax, else values."""
        if self.activations[-1] not in ("sigmoid", "softmax"):
            return passes.forward(self._values(), self.activations, self._inputs(X))
        return prediction.classes(self, self._inputs(X))

    def accuracy(self, X: ArrayLike, Y: ArrayLike) -> float:
        """The share of the labels that `predict` gets right."""
        if self.activations[-1] not in ("sigmoid", "softmax"):
            raise ValueError("accuracy needs a sigmoid or softmax output: this one predicts values")
        X, Y = self._arrays(X, Y)
        labels = Y > 0.5 if self.activations[-1] == "sigmoid" else np.argmax(Y, axis=0)
        return float(np.mean(self.predict(X) == labels))

    def loss(self, X: ArrayLike, Y: ArrayLike) -> Tensor:
        """The named graph X, Z1, A1, ..., J, for `backward`, `explain`, `draw` and `compare`."""
        X, Y = map(_as_tensor, self._examples(X, Y), "XY")
        return passes.loss(self.parameters, self.activations, self.l2 / X.shape[1], X, Y)

    def manual_gradients(self, X: ArrayLike, Y: ArrayLike) -> dict[str, np.ndarray]:
        """`{"dZ2": ..., "dW2": ..., "db2": ..., ...}` by the hand formulas, without the engine."""
        return by_hand.gradients(self._values(), self.activations, self.l2, *self._arrays(X, Y))

    def check(self, backward: Callable[..., object]) -> Checked:
        """A `Report` on your own `backward(parameters, cache, X, Y) -> dict`."""
        from .check import check_backward

        return check_backward(self, backward)

    def fit(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        steps: int = 1000,
        lr: float | None = None,
        optimizer: str | Optimizer = "sgd",
        batch_size: int | None = None,
        *,
        seed: int | None = None,
        backend: str = "auto",
        progress: bool = True,
    ) -> History:
        """Train from the present weights. The result's `.losses[i]` is the loss before update i.

        optimizer: "sgd" (lr 0.1 by default), "rmsprop" or "adam" (0.01), which start afresh at
            each call; or your own from `tg.optim`, which carries its state on.
        batch_size: None for all the examples in each step, else shuffled mini-batches.
        seed: for the shuffling. By default each call draws a new one from the network's seed.
        backend: as for `tg.jit`. With "auto", a run too short to repay compiling is eager.
        progress: whether a run of over a second shows a bar, in a terminal or a notebook.
        """
        from .training import Batches, trainer_for

        X, Y = self._arrays(X, Y)
        steps = _count(steps, "steps", least=0)
        m = X.shape[1]
        batch_size = m if batch_size is None else min(m, _count(batch_size, "batch_size", least=1))
        trainer = trainer_for(self, optimizer, lr, backend, m)
        batches = Batches(m, batch_size, self._shuffle(seed)) if batch_size < m else None
        return trainer.run(X, Y, steps, batches, progress)

    def plot_boundary(self, X: ArrayLike, Y: ArrayLike, ax: Axes | None = None) -> Axes:
        """Draw the predicted classes over the plane, and the examples. Returns the `Axes`."""
        from .plots import plot_boundary

        return plot_boundary(self, *self._arrays(X, Y), ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one `.npz` file at exactly `path`. A file there is replaced whole or not at all."""
        from .storage import write

        write(path, self.activations, self.l2, self._values())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Network:
        """Read what `save` wrote. No code in the file can run."""
        from .storage import read

        layers, activations, l2, values = read(path)
        net = cls(layers, activations, "zeros", l2, dtype=values["W1"].dtype)
        for name, p in net.parameters.items():
            p.value = values.pop(name)
        return net

    def __repr__(self) -> str:
        l2 = f", l2={self.l2}" if self.l2 else ""
        dtype = "" if self.dtype == np.float64 else f", dtype='{self.dtype}'"
        return f"Network({self.layers}, {self.activations}{l2}{dtype})"

    def _shuffle(self, seed: int | None) -> np.random.Generator:
        run = self._shuffled_runs.item()
        self._shuffled_runs.value = run + 1
        return np.random.default_rng([self._seed, run] if seed is None else seed)

    def _values(self) -> dict[str, Array]:
        return {name: p.value for name, p in self.parameters.items()}

    def _inputs(self, X: ArrayLike) -> Array:
        for name, p in self.parameters.items():
            if not isinstance(p, Tensor):
                raise TypeError(
                    f"net.parameters[{name!r}] was replaced by a plain {type(p).__name__}: assign "
                    f"to net.parameters[{name!r}].value, or put a tg.parameter there"
                )
        return as_inputs(X, self.layers[0], self.dtype)

    def _examples(self, X: ArrayLike, Y: ArrayLike) -> tuple[Array, Array]:
        X = self._inputs(X)
        return X, as_labels(Y, self.layers[-1], X.shape[1], self.activations[-1], self.dtype)

    def _arrays(self, X: ArrayLike, Y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return self._examples(*(x.value if isinstance(x, Tensor) else x for x in (X, Y)))


def _as_tensor(data: Array, name: str) -> Tensor:
    tensor = as_tensor(data)
    return tensor.named(tensor.name or name)


def _count(n: object, name: str, least: int) -> int:
    if isinstance(n, bool) or not isinstance(n, numbers.Real) or n % 1 or n < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {n!r}")
    return int(n)  # type: ignore[call-overload]


def _checked_layers(layers: Sequence[int]) -> list[int]:
    if np.ndim(layers) != 1 or len(layers) < 2:
        raise ValueError(
            f"layers lists the number of inputs and then each layer's size, such as [2, 4, 1], "
            f"but it is {layers!r}"
        )
    return [_count(n, "each size in layers", least=1) for n in layers]


def _checked_activations(activations: Sequence[str] | None, layers: list[int]) -> list[str]:
    default = ["tanh"] * (len(layers) - 2) + ["sigmoid"]
    if activations is None:
        return default
    names = [activations] if isinstance(activations, str) else list(activations)
    if len(names) != len(default):
        raise ValueError(
            f"layers {layers} need {len(default)} activations, one for each layer after the "
            f"inputs, such as {default}, but got {activations!r}"
        )
    for name in names:
        if name not in passes.ACTIVATIONS:
            raise ValueError(f"unknown activation {name!r}: use {', '.join(passes.ACTIVATIONS)}")
    if names[-1] == "softmax" and layers[-1] == 1:
        raise ValueError('a softmax over one unit is always 1: use "sigmoid", or a unit per class')
    return names


def _scale(init: object, fan_in: int, activation: str) -> float:
    """The standard deviation of a layer's first weights."""
    if init is None:
        init = "he" if activation in ("relu", "leaky_relu") else "xavier"
    named = {"zeros": 0.0, "xavier": (1 / fan_in) ** 0.5, "he": (2 / fan_in) ** 0.5}
    scale = named.get(init) if isinstance(init, str) else init
    if not isinstance(scale, numbers.Real) or not 0 <= float(scale) < np.inf:
        raise ValueError(f'init must be a scale, "zeros", "xavier" or "he", but it is {init!r}')
    return float(scale)
