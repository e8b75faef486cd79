"""`gradcheck`: automatic gradients against finite differences."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..common.data import value_of
from ..common.messages import NumericalWarning
from ..common.trees import leaf_names, leaves, rebuild
from ..engine.node import Node
from ..engine.op import Array
from ..engine.tensor import no_grad
from ..frontend.custom import CustomOp
from ..frontend.tensor import Tensor
from ..graph.primitive import facts, op_name
from ..graph.routed import history
from ..ops.operands import as_float
from ..transforms.derivatives import grad
from .differences import Estimate, Secant, central, estimate
from .report import Report, Row, entry
from .rounding import coarsest, largest, precision, ratio_of, rounding_noise

EVERY_ENTRY_UP_TO = 100  # a larger array is probed at some entries, and along random directions
SAMPLES = 6
ENOUGH_WRONG = 6  # the slow search for a step stops once so many probes are wrong
AGREE = 1e-7  # central differences in float64 come this close to a right gradient
STEP = 1e-5  # the first step tried, relative to the entry
NUDGE = 1e-3  # how far a point is moved off a kink; for entries above 1, relative to their size
BLUNT = 1e-4  # differences that resolve a gradient no better than this may hide a wrong rule
USES = 3  # how many uses of one custom op are checked by themselves
OUT_OF_DOMAIN = ValueError, ArithmeticError  # what a function raises where it is not defined


def gradcheck(f: Callable[..., object], *args: object) -> Report:
    """Check the automatic gradients of `f` at `args` against finite differences.

    Arguments and results may be numbers, arrays, or dicts, lists and tuples of them. Each float
    array gets a row. Integers are held fixed, as indices or counts, unless there is nothing else.
    """
    given = leaves(args)
    values = [value_of(x) for x in given]
    kinds = [np.asarray(x).dtype.kind for x in values]
    chosen = [i for i, kind in enumerate(kinds) if kind in "fc"]
    chosen = chosen or [i for i, kind in enumerate(kinds) if kind in "iub"]
    if not chosen:
        raise ValueError("gradcheck needs a point to check at: call it as gradcheck(f, x, ...)")

    def function(*arrays: Array) -> object:
        new = dict(zip(chosen, arrays))
        return f(*rebuild(args, [new.get(i, x) for i, x in enumerate(given)]))

    names = list(_argument_names(f, args))
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", NumericalWarning)  # the report says so itself
        point = Point(function, [values[i] for i in chosen])
        findings = point.findings()
        rows = [found.row(f"d{names[i]}") for i, found in zip(chosen, findings)]
        _blame_custom_ops(point, findings, rows)

    notes = []
    if fixed := [name for i, name in enumerate(names) if i not in chosen and kinds[i] in "iu"]:
        notes.append(f"Held fixed, as integers: {', '.join(fixed)}.")
    is_cut = "stop_gradient" in map(op_name, history(point.outputs))
    if is_cut and any(row.status == "wrong" for row in rows):
        notes.append("The function cuts a gradient with detach, which finite differences ignore.")
    return Report(rows, notes)


class Probe(NamedTuple):
    """The slope along one direction."""

    entry: int | None  # its flat index; None for a random direction
    automatic: float
    numeric: float
    tolerance: float

    @property
    def miss(self) -> float:
        return abs(self.automatic - self.numeric)


@dataclass
class Finding:
    """What the probes of one argument showed."""

    automatic: np.ndarray
    numeric: np.ndarray  # NaN at the entries that were not probed
    probes: list[Probe] = field(default_factory=list)
    has_kink: bool = False

    @property
    def wrong(self) -> list[Probe]:
        return [p for p in self.probes if p.miss > p.tolerance]

    @property
    def resolution(self) -> float:
        """The relative error that could have gone unseen."""
        return self._relative([p.tolerance for p in self.probes])

    def _relative(self, errors: list[float]) -> float:
        scale = max((abs(p.numeric) or abs(p.automatic) for p in self.probes), default=0)
        return max(errors) / scale if scale else 0.0

    def row(self, key: str) -> Row:
        error, shape = self._relative([p.miss for p in self.probes]), self.automatic.shape
        row = Row(key, "wrong", self.numeric, self.automatic, error, "unknown")
        if not (finite := np.isfinite(self.automatic)).all():
            row.note = f"holds NaN or infinity, as at {entry(key, np.argmin(finite), shape)}"
        elif self.wrong:
            row.note = "differs from finite differences"
            at, theirs, right, _ = max(self.wrong, key=lambda probe: probe.miss)
            where = "along a random direction it" if at is None else entry(key, at, shape)
            row.details.append(f"{where} is {theirs:.6g}, but finite differences give {right:.6g}")
            _, automatic, numeric, tolerances = zip(*self.probes)
            factor = ratio_of(automatic, numeric, 3 * max(tolerances)) or 0
            is_flipped = abs(factor + 1) < 1e-5
            if is_flipped or (factor and self.wrong[1:]):  # one slope is always some multiple
                row.cause = "sign" if is_flipped else "scale"
                row.details.append(f"it is {factor:.5g} times the right gradient throughout")
        elif self.automatic.size and not self.probes:
            row.status = "unchecked"
            row.note = "cannot be checked: the function is not finite and smooth around this point"
        else:
            remarks = ["sampled"] * (self.automatic.size > EVERY_ENTRY_UP_TO)
            remarks += ["judged beside a kink"] * self.has_kink
            remarks += ["too small to resolve"] * (self.resolution > 0.1)
            row.status, row.cause, row.note = "ok", None, ", ".join(remarks)
        return row


class Point:
    """`function` at `arrays`. A result that is no scalar is summed with fixed random weights.

    Differences are taken in float64, whatever the arguments are: float32 leaves too few digits to
    tell a wrong rule from rounding.
    """

    def __init__(self, function: Callable[..., object], arrays: Sequence[ArrayLike]) -> None:
        given = [np.asarray(as_float(x)) for x in arrays]
        self.function, self.arrays = function, [x.astype(np.float64) for x in given]
        self.gradients, self.variables, self.outputs = self._differentiate(self.arrays)
        self.as_given = self.gradients
        if any(x.dtype != np.float64 for x in given):
            self.as_given = self._differentiate(given)[0]
        self.centre = self._evaluate(self.arrays)
        if not np.array_equal(self.centre, self._evaluate(self.arrays), equal_nan=True):
            raise ValueError(
                "the function gives another result on each call, so differences mean nothing: "
                "draw its random numbers outside, or seed them inside"
            )
        self.weights = _weights(self.centre.size)
        dtypes = [t.dtype for t in history(self.outputs) if t.op is not None]
        self.eps = float(precision(coarsest(np.dtype(float), *dtypes)).eps)
        noise = _flat(rounding_noise(self.outputs, np.dtype(float)))
        self.noise = 2 * float(np.hypot.reduce(self.weights * noise, initial=0))

    def _call(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        if not (results := leaves(self.function(*arguments))):
            raise TypeError("gradcheck needs a function that returns numbers, but it returned none")
        return [x if isinstance(x, Tensor) else Tensor(x) for x in results]

    def _differentiate(self, arrays: list[Array]) -> tuple[list[Array], list[Node], list[Node]]:
        """The gradients, and the nodes that went in and came out."""
        variables: list[Node] = []
        outputs: list[Node] = []

        def weighted_sum(arguments: list[Tensor]) -> object:
            variables.extend(x.node for x in arguments)
            results = self._call(arguments)
            outputs.extend(out.node for out in results)
            sizes = [out.size for out in outputs]
            parts = np.split(_weights(sum(sizes)), np.cumsum(sizes)[:-1])
            return sum(np.sum(out * w.reshape(out.shape)) for out, w in zip(results, parts))

        with no_grad():
            return grad(weighted_sum)(arrays), variables, outputs

    def _evaluate(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        # On tensors, a loss takes the same stable route as it did for the gradient.
        return _flat([out.value for out in self._call([Tensor(x) for x in arrays])])

    def findings(self) -> list[Finding]:
        """One for each argument. At a kink no one slope is right, so there the rules are judged
        just off it, on both sides."""
        findings = [self._probe(i) for i in range(len(self.arrays))]
        for side in NUDGE, -NUDGE:
            kinked = [i for i, found in enumerate(findings) if found.has_kink and not found.wrong]
            if kinked and (nearby := self._nudged(side)):
                for i in kinked:
                    if (found := nearby._probe(i)).wrong:
                        findings[i] = found
                    else:
                        findings[i].probes += found.probes
        return findings

    def _nudged(self, amount: float) -> Point | None:
        """A point nearby; None if the function refuses it."""
        rng, arrays = np.random.default_rng(1), list(self.arrays)
        # Entries of 0 or 1 throughout are labels or masks, unless there is nothing else to move.
        movable = [i for i, x in enumerate(arrays) if set(np.unique(x)) != {0, 1}]
        for i in movable or range(len(arrays)):
            x = arrays[i]
            arrays[i] = x + amount * np.fmax(abs(x), 1) * rng.uniform(-1, 1, x.shape)
        try:
            return Point(self.function, arrays)
        except OUT_OF_DOMAIN:
            return None

    def _probe(self, i: int) -> Finding:
        x, gradient = self.arrays[i], self.gradients[i]
        found = Finding(self.as_given[i], np.full(x.shape, np.nan))
        if not np.isfinite(gradient).all():
            return Finding(gradient, found.numeric)
        for index, direction, size in _directions(x):
            automatic = float(np.vdot(gradient, direction))
            scale = largest(gradient) if index is not None else np.linalg.norm(gradient * direction)
            secant = self._secant(i, direction)
            result = Estimate(quick := central(secant, STEP * size), abs(quick - automatic))
            # The search for a step is slow, and is left out if the first one agrees.
            agree = AGREE * max(abs(automatic), scale / 100)
            if not max(result.bound, self.noise / (STEP * size)) <= agree:
                result = estimate(secant, size, self.noise)
            tolerance = 4 * result.bound + AGREE * abs(automatic) + 1000 * self.eps * float(scale)
            if not np.isfinite(tolerance):
                continue

            miss, steep = abs(automatic - result.slope), max(scale, abs(result.slope))
            jumps = result.bound > max(0.01 * steep, 1e4 * self.noise / size)
            bends = result.bend > max(0.001 * (miss if miss > tolerance else steep), tolerance)
            excused = jumps or (
                miss > tolerance and (bends or self._turn(i, direction, result.step) > miss / 3)
            )
            found.has_kink |= bool(bends or excused)
            if not excused:
                found.probes.append(Probe(index, automatic, result.slope, tolerance))
                if index is not None:
                    found.numeric.flat[index] = result.slope
            if len(found.wrong) >= ENOUGH_WRONG:
                break
        return found

    def _moved(self, i: int, step: np.ndarray) -> list[Array]:
        return [*self.arrays[:i], self.arrays[i] + step, *self.arrays[i + 1 :]]

    def _secant(self, i: int, direction: np.ndarray) -> Secant:
        def secant(h: float) -> float:
            arrays = self._moved(i, h * direction)
            taken = arrays[i] - self.arrays[i]  # rounding makes it differ from the step asked for
            try:
                values = self._evaluate(arrays)
                # Subtracting before summing lets the outputs that did not move cancel exactly.
                change = self.weights @ np.where(values == self.centre, 0, values - self.centre)
            except OUT_OF_DOMAIN:
                return np.nan
            change -= np.vdot(self.gradients[i], taken - h * direction)
            return float(change) / h if taken.any() else np.nan

        return secant

    def _turn(self, i: int, direction: np.ndarray, h: float) -> float:
        """How far the automatic slope is from a straight line across the step.

        This shows a kink so near that only steps across it rise above the noise.
        """
        try:
            ends = [self._differentiate(self._moved(i, step * direction))[0][i] for step in (h, -h)]
        except OUT_OF_DOMAIN:
            return 0.0
        return abs(float(np.vdot(sum(ends, -2 * self.gradients[i]), direction))) / 2


def _directions(x: np.ndarray) -> Iterator[tuple[int | None, np.ndarray, float]]:
    """Each is (the entry if it is one alone, the direction, the size of what moves)."""
    rng = np.random.default_rng(0)
    sizes = np.where(np.isfinite(x) & (x != 0), np.abs(x), largest(x) or 1.0)
    indices: Sequence[int] = range(x.size)
    if x.size > EVERY_ENTRY_UP_TO:
        indices = [0, x.size - 1, *rng.choice(x.size, SAMPLES, replace=False)]
        typical = float(np.median(sizes))
        for k in range(SAMPLES):
            # Moving each entry by its own size keeps small ones in a domain; moving all alike
            # gives their gradients full weight.
            spread = rng.choice([-1.0, 1.0], x.shape) * rng.uniform(0.5, 1, x.shape)
            yield None, spread * (sizes / typical if k % 2 else 1), typical
    for index in indices:
        direction = np.zeros(x.shape)
        direction.flat[index] = 1
        yield int(index), direction, float(sizes.flat[index])


def _weights(count: int) -> np.ndarray:
    rng = np.random.default_rng(2)
    return np.ones(1) if count == 1 else rng.choice([-1, 1], count) * rng.uniform(0.5, 1.5, count)


def _flat(arrays: Sequence[Array]) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in arrays], dtype=float)


def _blame_custom_ops(point: Point, findings: list[Finding], rows: list[Row]) -> None:
    """Check each custom op by itself: that names a wrong rule, even one that large terms hide."""
    doubtful = {
        variable: row
        for variable, found, row in zip(point.variables, findings, rows)
        if row.status == "wrong" or found.resolution > BLUNT
    }
    uses = Counter[object]()
    for node in history(point.outputs) if doubtful else ():
        if not (isinstance(node.op, CustomOp) and node.requires_grad):
            continue
        uses[node.op] += 1
        for i in _wrong_rules(node) if uses[node.op] <= USES else ():
            blame = f"the rule of {node.op.name} for operand {i + 1} is wrong"
            for row in filter(None, map(doubtful.get, history([node.args[i]]))):
                if row.status == "ok":
                    row.status, row.cause, row.note = "wrong", "unknown", "uses a wrong rule"
                if blame not in row.details:
                    row.details.append(blame)


def _wrong_rules(node: Node) -> list[int]:
    live = [i for i, x in enumerate(node.args) if x.requires_grad]

    def alone(*arrays: Array) -> Array:
        new = dict(zip(live, arrays))
        return facts(node)(*[new.get(i, x.value) for i, x in enumerate(node.args)], **node.settings)

    findings = Point(alone, [node.args[i].value for i in live]).findings()
    return [i for i, found in zip(live, findings) if found.wrong]


def _argument_names(f: Callable[..., object], args: tuple[object, ...]) -> Iterator[str]:
    """`x`, `params['W1']`: in the order of `leaves`."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):  # a built-in without a signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    for i, arg in enumerate(args):
        yield from leaf_names(names[i] if i < len(names) else f"x{i}", arg)
