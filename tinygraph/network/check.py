"""`net.check`: a learner's backward function, tried at points that hide no mistake.

At the course's starting weights, 0.01 * randn with zero biases, Z and tanh(Z) agree to many digits
and so do many wrong formulas. Here weights are of order one, biases are not zero, no unit is
saturated or at a kink, and m equals no layer's size.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..checking.check.explaining import Checked, crashed, mend_crash, not_computed
from ..checking.code.source import is_misfit
from ..checking.code.watching import FAILURES, Watch
from ..checking.compare.answers import as_numbers
from ..checking.compare.compare import compare
from ..checking.locate.locating import Locator, Outcome
from ..checking.report import Report, Row
from ..checking.rounding import ratio_of
from ..engine.tensor import gradients_flow
from ..formulas.derivation import Derivation
from ..frontend.tensor import Tensor, parameter
from ..graph.routed import history
from . import passes
from .model import Network

Backward = Callable[..., object]

ARGUMENTS = ("parameters", "cache", "X", "Y")
POINTS = 3
SQUARE = 5  # the size of every axis, for a function that mixes them up
DRAWS = 30  # of weights, in search of a point that is fit to test at


class Point(NamedTuple):
    J: Tensor
    parameters: dict[str, np.ndarray]
    cache: dict[str, np.ndarray]
    X: np.ndarray
    Y: np.ndarray


def check_backward(net: Network, backward: Backward) -> Checked:
    """A report on `backward(parameters, cache, X, Y)`, for networks of the same form as `net`."""
    if not callable(backward):
        raise TypeError(f"check needs the function itself, not {type(backward).__name__}")
    backward, gradients = _in_usual_order(backward), []
    for point in _points(net):
        watch = Watch()
        try:
            result, changed = _run(backward, point, watch)
        except FAILURES as error:
            return _crashed(net, backward, error, point, watch)
        report = _judge(result, point)
        if not report.ok:
            if changed:
                report.notes.append(f"The function changes {changed}: update only afterwards.")
            rows = {row.key: row for row in report.rows if row.automatic is not None}
            _locator(backward, point, watch).mark(rows)
            return report
        gradients.append({row.key: row.manual for row in report.rows})
    report.gradients = gradients
    return report


def are_right(net: Network, gradients: Sequence[object]) -> bool:
    """The verdict alone, on what a function has returned at each point in another process."""
    pairs = zip(gradients, _points(net), strict=True)
    return all(_judge(result, point).ok for result, point in pairs)


def _points(net: Network) -> Iterator[Point]:
    counts = (m for m in itertools.count(7, 2) if m not in net.layers)
    return (_test_point(net, net.layers, m) for m in itertools.islice(counts, POINTS))


def _in_usual_order(backward: Backward) -> Backward:
    """A function that has the usual names in another order, or only some, gets them by name."""
    taken = inspect.signature(backward).parameters
    required = [p.name for p in taken.values() if p.default is p.empty or p.name in ARGUMENTS]
    by_name = all(taken[name].kind is not inspect.Parameter.POSITIONAL_ONLY for name in required)
    if not (required and by_name and set(required) <= set(ARGUMENTS)):
        return backward
    return lambda *values: backward(**{k: v for k, v in zip(ARGUMENTS, values) if k in taken})


def _run(backward: Backward, point: Point, watch: Watch) -> tuple[object, str]:
    """The result, and the names of the parameters that the function changes."""
    parameters = {name: np.array(value) for name, value in point.parameters.items()}
    cache = {name: np.array(value) for name, value in point.cache.items()}
    with np.errstate(all="ignore"), watch:
        result = backward(parameters, cache, point.X.copy(), point.Y.copy())
    given = point.parameters.items()
    return result, ", ".join(k for k, x in given if not np.array_equal(x, parameters.get(k, x)))


def _locator(backward: Backward, point: Point, watch: Watch) -> Locator:
    steps = [step for step in Derivation(point.J, data=True).steps if step.grad is not None]
    true = {key: np.asarray(step.grad) for step in steps for key in (step.name, f"d{step.name}")}
    true |= {key: true["X"] for key in ("A0", "dA0") if "X" in true}

    def run(watch: Watch) -> Outcome:
        returned, _ = _run(backward, point, watch)
        assert isinstance(returned, Mapping)
        result = {key: np.asarray(g, float) for key, g in returned.items()}
        ratios = {key: ratio_of(g, true[key]) for key, g in result.items()}
        allowed = lambda key: (1,) if key.lstrip("d") in point.parameters else (1, point.X.shape[1])
        wrong = [k for k, r in ratios.items() if not (r and np.isclose(r, allowed(k), 1e-5).any())]
        return Outcome(result, frozenset(wrong), ratios)

    return Locator(run, watch.lines, point.J)


def _judge(result: object, point: Point) -> Checked:
    if not isinstance(result, Mapping):
        kind = type(result).__name__
        found = "nothing" if result is None else f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"
        said = f'the function returns {found}, not a dict such as {{"dW1": ...}}'
        return Checked([], crash=said, failure="crash")
    names = {*point.parameters, *point.cache, "X"}
    usable, faults = {}, {}
    for key, value in result.items():
        try:
            if str(key).removeprefix("d") not in names:
                raise TypeError(f"{key} names nothing in this network")
            usable[key] = as_numbers(key, value)
        except TypeError as error:
            faults[str(key)] = str(error).removeprefix(f"{key} ")
    for name in sorted(point.parameters, key=lambda name: -int(name[1:])):
        if name not in result and f"d{name}" not in result:
            faults[f"d{name}"] = "is missing from the result"

    report = compare(point.J, usable) if usable else Report([], loss=point.J)
    if unexplained := _unexplained(report):
        # The function may work in float32 inside, and yet return float64.
        with np.errstate(over="ignore"):
            coarse = compare(point.J, {key: g.astype(np.float32) for key, g in usable.items()})
        report = coarse if _unexplained(coarse) < unexplained else report
    rows = [Row(key, "wrong", cause="unknown", note=note) for key, note in faults.items()]
    return Checked(report.rows + rows, report.notes, report.loss)


def _unexplained(report: Report) -> int:
    return sum(row.cause == "unknown" for row in report.rows)


def _crashed(
    net: Network, backward: Backward, error: BaseException, point: Point, watch: Watch
) -> Checked:
    """If shapes did not fit, square arrays let the function run on and show what it computes."""
    report = crashed(error)
    misfit = is_misfit(error)
    report.loss, report.failure = point.J, None if misfit else report.failure
    row = not_computed(report, "shape" if misfit else "unknown")
    report.rows = [row] if re.fullmatch(r"d[A-Za-z]\d+", row.key) else []
    # One output stays one at first, as `W2.T * dZ2` is right only then.
    for outputs in [1] * (net.layers[-1] == 1) + [SQUARE] if misfit else ():
        with contextlib.suppress(*FAILURES):
            layers = [*[SQUARE] * len(net.activations), outputs]
            square = _test_point(net, layers, m=SQUARE)
            other = _judge(_run(backward, square, Watch())[0], square)
            if other.cause not in (None, "unknown"):
                report.rows, report.loss = other.rows, other.loss
                note = f"The table is for layers {layers} and m = {SQUARE}, where it runs."
                report.notes.append(note)
            break
    mend_crash(report, _locator(backward, point, watch))
    report.failure = report.failure or (None if report.rows else "crash")
    return report


def _test_point(net: Network, layers: Sequence[int], m: int) -> Point:
    """The first that has no flaw, or else the one with the fewest."""
    rng, tried = np.random.default_rng(m), dict[int, Point]()
    for _ in range(DRAWS):
        point = _draw(net, layers, m, rng)
        tried.setdefault(_flaws(point, net.activations), point)
        if 0 in tried:
            break
    return tried[min(tried)]


def _draw(net: Network, layers: Sequence[int], m: int, rng: np.random.Generator) -> Point:
    parameters = {}
    for l, (inputs, outputs) in enumerate(itertools.pairwise(layers), start=1):
        parameters[f"W{l}"] = rng.normal(0, min(0.7, 1.2 / np.sqrt(inputs)), (outputs, inputs))
        parameters[f"b{l}"] = rng.normal(0, 0.5, (outputs, 1))
    X = rng.normal(size=(layers[0], m))
    if net.activations[-1] == "softmax":
        Y = np.arange(outputs)[:, None] == rng.permutation(m) % outputs
    elif net.activations[-1] == "sigmoid":
        Y = rng.permutation(outputs * m).reshape(outputs, m) % 2
    else:
        Y = rng.uniform(0.2, 2, (outputs, m))
    Y, tensors = Y.astype(float), {name: parameter(x, name) for name, x in parameters.items()}
    with gradients_flow(True):
        data = Tensor(X, name="X"), Tensor(Y, name="Y")
        J = passes.loss(tensors, net.activations, net.l2 / m, *data)
    cache = {t.name: t.value for t in history([J.node]) if t.name and t.name[0] in "ZA"}
    return Point(J, parameters, {"A0": X, **cache}, X, Y)


def _flaws(point: Point, activations: Sequence[str]) -> int:
    """How many things about this point could hide a mistake, or make right code look wrong."""
    flaws = 0
    for l, activation in enumerate(activations, start=1):
        Z = point.cache[f"Z{l}"]
        if activation.endswith("relu"):
            both_sides = (Z > 0).any(axis=1) & (Z < 0).any(axis=1)
            flaws += int(both_sides.mean() < 0.5)
            flaws += 10 * int((Z <= 0).all() or np.abs(Z).min() < 1e-6)
        elif activation != "identity":
            flaws += 10 * int(np.abs(Z).max() > 8)
    return flaws
