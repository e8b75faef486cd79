"""Small data sets in the plane, generated from a seed.

Each function returns `X` of shape (2, m) and integer labels `Y` of shape (1, m): one example a
column, class 0 first. The draws come from `RandomState`, whose stream NumPy never changes.
"""

from __future__ import annotations

import numpy as np

Data = tuple[np.ndarray, np.ndarray]


def flower(m: int = 400, *, noise: float = 0.2, seed: int | None = 1) -> Data:
    """Eight petals in two classes. The defaults give the data of the course's week 3."""
    random = np.random.RandomState(seed)
    classes = []
    for j, n in enumerate(_class_sizes(m, 2)):
        angle = np.linspace(3.12 * j, 3.12 * (j + 1), n) + noise * random.randn(n)
        radius = 4 * np.sin(4 * angle) + noise * random.randn(n)
        classes.append(radius * np.array([np.sin(angle), np.cos(angle)]))
    return _labelled(classes)


def circles(m: int = 200, *, noise: float = 0.08, ratio: float = 0.4, seed: int | None = 0) -> Data:
    """Class 0 on the unit circle, and class 1 on a circle of radius `ratio` inside it."""
    outer, inner = (np.linspace(0, 2 * np.pi, n, endpoint=False) for n in _class_sizes(m, 2))
    return _blurred([_arc(outer), ratio * _arc(inner)], noise, seed)


def moons(m: int = 200, *, noise: float = 0.1, seed: int | None = 0) -> Data:
    """Two half circles that reach into each other."""
    upper, lower = (np.linspace(0, np.pi, n) for n in _class_sizes(m, 2))
    return _blurred([_arc(upper), np.array([[1], [0.5]]) - _arc(lower)], noise, seed)


def spiral(m: int = 300, *, classes: int = 2, noise: float = 0.03, seed: int | None = 0) -> Data:
    """One arm for each class, making one turn on its way out to the unit circle."""
    arms = []
    for j, n in enumerate(_class_sizes(m, classes)):
        radius = np.linspace(0.1, 1, n)
        arms.append(radius * _arc(2 * np.pi * (radius + j / classes)))
    return _blurred(arms, noise, seed)


def _class_sizes(m: int, classes: int) -> list[int]:
    if not 1 <= classes <= m:
        raise ValueError(f"m = {m} examples cannot fill {classes} classes")
    return [(m + classes - 1 - j) // classes for j in range(classes)]


def _arc(angle: np.ndarray) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def _labelled(classes: list[np.ndarray]) -> Data:
    labels = np.repeat(np.arange(len(classes)), [points.shape[1] for points in classes])
    return np.hstack(classes), labels[np.newaxis]


def _blurred(classes: list[np.ndarray], noise: float, seed: int | None) -> Data:
    X, Y = _labelled(classes)
    return X + noise * np.random.RandomState(seed).randn(*X.shape), Y
