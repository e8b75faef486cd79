"""The number whose gradients the backward pass should give.

It is the learner's own loss; for a layer, its output times a made-up gradient; or, where no loss
is written down, one of the usual ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..code.roles import LEARNED, called, role_of
from ..code.source import returned_names
from ..code.state import Path, get, numbers, role_at, same
from .pairing import loss_path
from .trials import Trial, softmax_axis

OTHER_LOSS = "data|reg|l2|penalty|val|test|prev|best|min|deriv|prime"  # in a name
COUNTS = "examples", "batch"  # the roles of numbers that a loss may be divided by
Seen = Mapping[Path, np.ndarray]  # the numbers at the end of a forward pass


@dataclass(eq=False)
class Objective:
    kind: str  # "own", "layer" or "assumed"
    paths: tuple[Path, ...]  # what it is computed from
    formula: Callable[..., np.ndarray]  # of those and then the constants, as arrays or as tensors
    name: str = ""
    factors: tuple[float, ...] = (1,)  # the multiples of its gradients that are right too
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as the labels

    def __call__(self, seen: Seen) -> np.ndarray:
        return self.formula(*[seen[path] for path in self.paths], *self.constants.values())


def written(trial: Trial, seen: Seen) -> Iterator[Objective]:
    """What the code itself says that it differentiates."""
    if trial.upstream:
        yield from _layer(trial, seen)
        return
    made = {path[1]: x for path, x in seen.items() if path[0] == "made" and not path[2:]}
    found = [p for p in seen if role_at(p) == "loss" and not called(str(p[-1]), OTHER_LOSS)]
    if trial.calls[0].job != "step":
        found = [path for path in found if path[0] == "made"] or found
        # A single number that a forward pass returns is a loss, unless labels meet it later.
        takes = ["labels" in map(role_of, call.arguments or ()) for call in trial.calls]
        labelled = any(takes) and not takes[0]
        if not found and not labelled and (path := loss_path(made)):
            found = [("made", *path)]
    shapes = [x.shape for x in numbers(trial.state).values() if np.ndim(x)]
    if not found and not called(trial.calls[-1].function.__name__, "back"):
        if len(shapes) == 1 and shapes == [np.shape(x) for x in made.values()]:
            yield Objective("own", (("made", *made),), np.sum)  # an activation and its slope
        return
    for path in found[:4]:
        if np.size(loss := seen[path]) == 1:
            yield Objective("own", (path,), lambda loss: np.sum(loss) if np.ndim(loss) else loss)
            yield from _through_softmax(trial, seen, np.sum(loss))
        elif path[0] == "made" and (np.squeeze(loss).ndim == 1 or np.shape(loss) in shapes):
            yield Objective("own", (path,), np.sum, factors=_means(np.shape(loss)))


def _through_softmax(trial: Trial, seen: Seen, loss: float) -> Iterator[Objective]:
    """A cross-entropy by itself often gives `A - Y`, the gradient at the softmax's input."""
    given = {p: np.asarray(x) for p, x in seen.items() if not p[1:] and p[0] in trial.state}
    if len(given) != 2 or not trial.examples.skips_softmax():
        return
    for (path, A), (_, labels) in itertools.permutations(given.items()):
        for Y, factor in itertools.product(_targets(labels, A), _means(A.shape)):
            if np.isclose(loss, -factor * np.sum(Y * np.log(abs(A))), 1e-4):
                formula = lambda A, Y, factor=factor: factor * np.sum((A - Y) ** 2) / 2
                note = "the gradient is taken to be the one at the softmax's input"
                yield Objective("own", (path,), formula, note, constants={"Y": Y})


def _layer(trial: Trial, seen: Seen) -> Iterator[Objective]:
    """Many courses divide a layer's weight gradients by m, and leave that of its input whole."""
    paths = tuple(trial.upstream)
    gradients = {path[1]: np.asarray(get(trial.state, path)) for path in trial.upstream.values()}
    sizes = np.shape(seen[paths[0]])
    factors = (1, *[1 / n for n in sizes[:1] + sizes[-1:]])

    def weighted(*arrays: np.ndarray) -> np.ndarray:
        first, *rest = (np.sum(out * g) for out, g in zip(arrays, arrays[len(paths) :]))
        return sum(rest, first)

    yield Objective("layer", paths, weighted, "", factors, gradients)
    # An error may be `y - output`. That cannot be ruled out where no gradient is handed on.
    if all(called(x, "err") for x in gradients) and not returned_names(trial.calls[-1].function):
        yield Objective("layer", paths, lambda *x: -weighted(*x), "", factors, gradients)
    if len(paths) == 1 and softmax_axis(np.asarray(seen[paths[0]])) is not None:
        note = "the gradient that arrives is taken to be the one at the softmax's input"
        at_logits = lambda A, g: weighted(np.log(A), g)
        yield Objective("layer", paths, at_logits, note, factors, gradients)


def _means(shape: tuple[int, ...]) -> tuple[float, ...]:
    """A loss may be averaged over any axis, over all, or over none."""
    return (*[1 / n for n in sorted(shape, reverse=True)], 1, 1 / math.prod(shape))


def assumed(trial: Trial, seen: Seen, moved: Seen) -> Iterator[Objective]:
    """The usual losses, between what moves with the weights and what could be the labels."""
    arrays = {p: np.asarray(x) for p, x in seen.items() if role_at(p) not in (*LEARNED, "gradient")}
    still = {p: x for p, x in arrays.items() if same(x, moved.get(p))}
    outputs = _distinct({p: x for p, x in arrays.items() if p not in still and x.dtype.kind == "f"})
    labels = {p: x for p, x in still.items() if role_at(p) in ("labels", "output")}
    others = sorted((p for p in still if still[p].ndim), key=lambda p: role_at(p) == "data")
    labels = labels or {p: still[p] for p in others}  # an autoencoder's are its data
    counts = [x.item() for p, x in still.items() if role_at(p) in COUNTS and x.size == 1 and x > 0]
    for path, A in reversed(outputs.items()):
        # `Z - Y` is right for a linear output, but a mistake where a sigmoid of Z is the output.
        if any(_activates(A, other) for other in outputs.values()):
            continue
        targets = {Y.tobytes(): Y for y in _distinct(labels).values() for Y in _targets(y, A)}
        for Y in itertools.islice(targets.values(), 12):
            for name, loss in _losses(A, Y):
                factors = (*_means(A.shape), *[1 / n for n in counts])
                twice = tuple(2 * f for f in factors) if "squared" in name else ()
                yield Objective("assumed", (path,), loss, name, factors + twice, {"Y": Y})


def _distinct(arrays: dict[Path, np.ndarray]) -> dict[Path, np.ndarray]:
    """Of equal arrays, only the first."""
    return dict({(x.shape, x.tobytes()): (p, x) for p, x in reversed(arrays.items())}.values())


def _activates(Z: np.ndarray, A: np.ndarray) -> bool:
    """Whether A is the sigmoid, the tanh or the softmax of Z."""
    if Z is A or Z.shape != A.shape:
        return False
    forms = [1 / (1 + np.exp(-Z)), np.tanh(Z)]
    forms += [_softmax(Z, axis)] if (axis := softmax_axis(A)) is not None else []
    return any(np.allclose(A, form, 1e-6, 0) for form in forms)


def _softmax(Z: np.ndarray, axis: int) -> np.ndarray:
    return np.exp(Z) / np.sum(np.exp(Z), axis=axis, keepdims=True)


def _targets(labels: np.ndarray, A: np.ndarray) -> Iterator[np.ndarray]:
    """The labels in the shape of the output: all of them, or those of one example."""
    forms = [labels, labels.T, *([*labels[:12], *labels.T[:12]] if labels.ndim else [])]
    for Y in forms:
        if np.squeeze(Y).shape == np.squeeze(A).shape:
            yield Y.reshape(A.shape).astype(float)
            if Y is labels:
                return
        for axis, classes in enumerate(A.shape):
            if Y.size * classes == A.size and np.isin(Y, range(classes + 1)).all():
                for first in {0, min(int(Y.min()), 1)}:
                    hot = np.eye(classes)[(Y.astype(int).ravel() - first) % classes]
                    yield np.moveaxis(hot.reshape(*np.delete(A.shape, axis), classes), -1, axis)


def _losses(A: np.ndarray, Y: np.ndarray) -> Iterator[tuple[str, Callable[..., np.ndarray]]]:
    def log_loss(A: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A))

    if softmax_axis(A) is not None:
        yield "the cross-entropy", lambda A, Y: -np.sum(Y * np.log(A))
    elif ((A > 0) & (A < 1)).all():
        yield "the binary cross-entropy", log_loss
    yield "the squared error", lambda A, Y: np.sum((A - Y) ** 2) / 2
    if (A < 0).any() and (axis := softmax_axis(Y)) is not None:
        yield "the cross-entropy of a softmax", lambda Z, Y: -np.sum(Y * np.log(_softmax(Z, axis)))
