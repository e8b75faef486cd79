"""The loss curve and the decision boundary, drawn with matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine.tensor import no_grad
from ..extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import Network

GRID = 300  # points along each side of the plane
MARKERS = "o^sDvP*X<>"  # classes differ in shape too, for readers who cannot tell the colours


def plot_losses(losses: np.ndarray, ax: Axes | None, **style: Any) -> Axes:
    ax = _axes(ax)
    ax.plot(losses, **style)
    ax.set(xlabel="step", ylabel="loss J")
    if len(losses) and 0 < 100 * losses.min() < losses.max():
        ax.set_yscale("log")
    if "label" in style:
        ax.legend()
    return ax


def plot_boundary(net: Network, X: np.ndarray, Y: np.ndarray, ax: Axes | None) -> Axes:
    binary = net.activations[-1] == "sigmoid" and net.layers[-1] == 1
    if net.layers[0] != 2 or not (binary or net.activations[-1] == "softmax"):
        raise ValueError(
            f"a decision boundary needs two inputs, and one sigmoid or a softmax at the end, but "
            f"this is {net!r}"
        )
    ax = _axes(ax)
    margins = 0.08 * np.where(np.ptp(X, axis=1) > 0, np.ptp(X, axis=1), 1)
    x1, x2 = (np.linspace(x.min() - gap, x.max() + gap, GRID) for x, gap in zip(X, margins))
    # A row of the plane at a time, so that a wide network needs little memory.
    with no_grad():
        A = np.stack([net(np.array([x1, np.full(GRID, height)])).value for height in x2], axis=1)
    if binary:
        A, Y = np.concatenate([1 - A, A]), np.concatenate([1 - Y, Y])

    labels = np.argmax(Y, axis=0)
    for k in range(len(A)):
        lead = A[k] - np.delete(A, k, axis=0).max(axis=0)  # positive where class k is predicted
        if (A.argmax(axis=0) == k).any():  # as in `predict`, a tie goes to the first class
            ax.contourf(x1, x2, lead, levels=[0, 2], colors=f"C{k}", alpha=0.2, zorder=0)
        marker = MARKERS[(k + k // 10) % len(MARKERS)]
        points = X[:, labels == k]
        ax.scatter(points[0], points[1], s=14, color=f"C{k}", marker=marker, label=f"class {k}")
    ax.set(xlabel="$x_1$", ylabel="$x_2$", title=f"accuracy {net.accuracy(X, labels):.1%}")
    ax.legend(loc="upper right", fontsize="small")
    return ax


def _axes(ax: Axes | None) -> Axes:
    return require("matplotlib.pyplot", "all", "plotting").subplots()[1] if ax is None else ax
