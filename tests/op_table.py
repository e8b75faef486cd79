"""Every function that takes tensors, as an expression in x, y and z and the shapes to try it on.

On plain arrays the expression is NumPy's or SciPy's own, and so its own oracle. Those that use
`tg` come with the same thing spelled in NumPy or SciPy.
"""

import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tinygraph as tg
from tinygraph.common.trees import leaves
from tinygraph.numpy.mirror import REPLACEMENTS
from tinygraph.ops.declare import FUNCTIONS
from tinygraph.scipy import integrate, signal, special, stats
from tinygraph.scipy import linalg as sla
from tinygraph.scipy.spatial import distance

METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "entropy")
# The functions of `tinygraph.scipy` that are no ufuncs, each with its name.
SCIPY = {
    key: f"{module.__wrapped__.__name__}.{name}{method}"
    for module in (distance, integrate, sla, signal, special, stats)
    for name, thing in vars(module.__wrapped__).items()
    for method, key in [("", thing), *[(f".{m}", getattr(thing, m, None)) for m in METHODS]]
    if callable(key) and key in REPLACEMENTS
}


def watching(report):
    """A context in which each use of a registered function calls `report(key, result)`."""

    def watched(key, implementation):
        def watch(*args, **kwargs):
            result = implementation(*args, **kwargs)
            report(key, result)
            return result

        return watch

    stack = ExitStack()
    for table in (FUNCTIONS, REPLACEMENTS):
        stack.enter_context(patch.dict(table, {key: watched(key, f) for key, f in table.items()}))
    return stack


def assigned(x, index, values):
    x = np.array(x)
    x[index] = values
    return x


def added(x, index, values):
    x = np.array(x)
    np.add.at(x, index, values)
    return x


def written(x, write):
    """A copy of x, after `write(copy)`."""
    x = x.copy()
    write(x)
    return x


def fill(x, y):
    for i in range(len(x)):
        x[i, i:] = y[i]
    x[:, 1] *= y[0]


def boosted(x):
    """A square matrix far from singular."""
    return x + 5 * np.eye(x.shape[-1], dtype=x.dtype)


def gram(x):
    return boosted(x @ x.mT)


def holes(x):
    """x with a NaN at every third place."""
    return np.where(np.arange(x.size).reshape(x.shape) % 3 == 1, np.nan, x)


NAMES = {
    "np": np, "tg": tg, "special": special, "la": np.linalg, "windows": sliding_window_view,
    "assigned": assigned, "added": added, "boosted": boosted, "gram": gram, "holes": holes,
    "distance": distance,
    "written": written, "fill": fill, "stats": stats, "sla": sla, "signal": signal,
    "integrate": integrate, "mvn": stats.multivariate_normal,
    "mask": np.array([[True, False, True], [False, True, True]]), "inf": np.inf,
}  # fmt: skip


@dataclass(frozen=True)
class Case:
    expression: str
    shapes: tuple
    span: tuple = (-1.5, 1.5)
    oracle: str | None = None

    def __str__(self):
        return f"{self.expression} on {', '.join(map(str, self.shapes))}"

    def _compiled(self, expression):
        return eval(f"lambda {', '.join('xyz'[: len(self.shapes)])}: ({expression})", dict(NAMES))

    @property
    def function(self):
        return self._compiled(self.expression)

    @property
    def reference(self):
        return self._compiled(self.oracle or self.expression)

    def arguments(self, dtype=np.float64, seed=0):
        """Values within `span`, well apart from each other, so that none sits at a tie."""
        rng = np.random.default_rng([seed, zlib.crc32(str(self).encode())])
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        n = sum(sizes)
        shares = (rng.permutation(n) + rng.uniform(0.15, 0.4, n)) / max(n, 1)
        values = (self.span[0] + shares * (self.span[1] - self.span[0])).astype(dtype)
        parts = np.split(values, np.cumsum(sizes)[:-1])
        return [part.reshape(shape).copy() for part, shape in zip(parts, self.shapes)]


def scalar_of(function):
    """A scalar that depends on every entry of the results, and not linearly."""

    def scalar(*args):
        total = 0.0
        for out in leaves(function(*args)):
            weights = np.cos(1 + np.arange(np.size(out), dtype=np.float32)).reshape(np.shape(out))
            total = total + np.sum(np.sin(0.25 * (out * weights) + 0.5))
        return total

    return scalar


CASES = []
# Spellings that older versions of NumPy lack, each with the version that brought it.
SINCE = {
    "np.unstack": "2.1.0", "np.clip(x, min=": "2.1.0", "np.clip(x, None, None)": "2.1.0",
    "np.insert(x, x > 0": "2.2.0", "np.cumulative_": "2.1.0",
}  # fmt: skip
TOO_NEW = [text for text, version in SINCE.items() if np.lib.NumpyVersion(np.__version__) < version]


def rows(expressions, *shape_lists, **options):
    """One case for each expression (split at `;`) on each list of shapes."""
    for expression in expressions.split(";"):
        expression, _, oracle = map(str.strip, expression.partition(" IS "))
        for shapes in () if any(text in expression for text in TOO_NEW) else shape_lists:
            CASES.append(Case(expression, tuple(shapes), oracle=oracle or None, **options))


def calls(names, arguments, *shape_lists, **options):
    rows(";".join(f"{name}({arguments})" for name in names.split()), *shape_lists, **options)


def numpy(names):
    return " ".join(f"np.{name}" for name in names.split())


M, T, V, S = (2, 3), (2, 3, 4), (5,), ()
UNARY = [M], [S], [(0, 2)]
BINARY = [(2, 1), (3,)], [S, M], [(0, 1), (1, 2)]
POSITIVE, UNIT = (0.3, 2.0), (0.1, 0.9)

# Entry by entry
calls(numpy("negative positive abs fabs square exp exp2 expm1 sin cos arctan sinh"), "x", *UNARY)
calls(numpy("cosh tanh arcsinh deg2rad rad2deg radians degrees sinc copy real conj"), "x", *UNARY)
calls(numpy("sign floor ceil rint trunc round isfinite isinf isnan"), "x", *UNARY)
calls(numpy("log log2 log10 log1p sqrt cbrt reciprocal"), "x", *UNARY, span=POSITIVE)
calls(numpy("tan arcsin arccos arctanh"), "x", *UNARY, span=(-0.9, 0.9))
calls("np.arccosh", "x", *UNARY, span=(1.2, 3))
calls("special.expit special.log_expit special.erf special.erfc", "x", *UNARY)
calls("special.logit special.gammaln special.psi", "x", *UNARY, span=UNIT)
rows("np.cbrt(-x); np.sinc(x / 50); np.around(x, 1); x.round(decimals=-1)", [M], span=POSITIVE)
calls(numpy("add subtract multiply maximum minimum fmax fmin hypot arctan2"), "x, y", *BINARY)
calls(numpy("logaddexp logaddexp2 copysign"), "x, y", *BINARY)
calls(numpy("divide power float_power mod fmod floor_divide"), "x, y", *BINARY, span=POSITIVE)
calls("special.xlogy", "x, y", *BINARY, span=POSITIVE)
for name in [
    "add",
    "subtract",
    "multiply",
    "divide",
    "power",
    "mod",
    "fmod",
    "maximum",
    "fmin",
    "hypot",
    "arctan2",
]:
    rows(f"np.{name}(x, 0.77), np.{name}(2, x)", [M], span=POSITIVE)
rows(
    "np.logaddexp(0, x); np.logaddexp2(x, 1.5)",
    [M],
)
rows("x ** 0, x ** 1, x ** 2, x ** 3; x ** np.arange(3); x % -0.7; -x, +x, abs(x), x // 0.7", [M])
rows("x ** -1, x ** 0.5, x ** -2.5; 1 - x, 2 / x, np.float32(2) * x, [1, 2, 3] + x", [M], span=UNIT)
rows("x < y, x <= y, x > y, x >= y, x == y, x != y; np.isclose(x, y, atol=0.5)", *BINARY)
rows("(x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0)", *BINARY)
rows("np.logical_and(x, y > 0), np.logical_or(x > 0, y > 0), np.logical_not(x > 0)", *BINARY)
rows("np.logical_xor(x > 0, y > 0); np.where(x > y, x, y * y); np.where(x > 0, 1.5, y)", *BINARY)
rows("x * np.allclose(x, y), x * np.allclose(x, x), x * np.array_equal(x, x)", [M, M])
rows("x * np.array_equal(holes(x), holes(x), equal_nan=True), x * np.array_equal(x, x.T)", [M])
rows("np.clip(x, -0.5, 0.5); x.clip(max=0.2); np.clip(x, min=0); np.clip(x, None, None)", *UNARY)
rows("np.ones((2, 3), x.dtype).clip(y, z)", [M, (3,), (2, 1)])
rows("np.clip(x, y, z); np.clip(np.ones((2, 3), x.dtype) / 9, y, z)", [M, (3,), (2, 1)])
rows("np.select([x > 0.5, x > -0.5], [x, y], z); np.select([x > 0], [2.0])", [M, (3,), S])
rows("np.nan_to_num(holes(x), nan=2.0); np.nan_to_num(np.where(mask, x, -inf), neginf=-3)", [M])
rows("np.fmax(holes(x), y), np.fmin(y, holes(x))", [M, (3,)])
rows("x.astype(np.float64); np.astype(x, int); x.astype(bool)", [M])
rows("tg.stop_gradient(np.floor(x)) * x IS np.floor(x) * x", [M])
rows("np.heaviside(x * mask, y); np.piecewise(x, [x > 0], [np.exp])", [M, (3,)])
rows("np.piecewise(x, [x < -1, x < 0], [2, np.multiply, lambda x, k: k - x], 3)", [M], [S])
rows("np.imag(x) + np.real_if_close(x) * np.isrealobj(x) * (not np.iscomplexobj(x))", [M])
rows("x.astype(np.result_type(x, 1.0, np.float32)); np.logaddexp.reduce(x, -1)", [M])

# Activations and losses
rows("tg.sigmoid(x) IS special.expit(x); tg.relu(x) IS np.maximum(x, 0)", *UNARY)
rows("tg.softplus(x) IS np.logaddexp(0, x); tg.tanh(x) IS np.tanh(x)", *UNARY)
rows("tg.leaky_relu(x, 0.2) IS np.where(x > 0, x, 0.2 * x)", *UNARY)
rows("tg.leaky_relu(x, y) IS np.where(x > 0, x, y * x)", [M, (3,)])
for axis in ("0", "-1", "(0, 2)", "None"):
    rows(f"tg.softmax(x, {axis}) IS special.softmax(x, {axis})", [T])
    rows(f"tg.log_softmax(x, {axis}) IS special.log_softmax(x, {axis})", [T])
    rows(f"tg.logsumexp(x, {axis}) IS special.logsumexp(x, {axis})", [T])
rows("tg.logsumexp(x, 1, True) IS special.logsumexp(x, 1, keepdims=True)", [T], [(2, 1)])
rows("tg.log_loss(x, y) IS -np.mean(y * np.log(x) + (1 - y) * np.log(1 - x))", [M, M], span=UNIT)
rows("tg.log_loss(tg.sigmoid(x), y) IS np.mean(np.logaddexp(0, x) - x * y)", [M, M], span=UNIT)
rows("tg.cross_entropy(x, y) IS -np.sum(y * np.log(x)) / 3", [M, M], span=UNIT)
rows(
    "tg.cross_entropy(tg.softmax(x, 1), y, 1) IS -np.sum(y * special.log_softmax(x, 1)) / 2",
    [M, M],
    span=UNIT,
)
rows(
    "tg.cross_entropy(tg.softmax(x, 1), [2, 0], 1) IS "
    "-np.mean(special.log_softmax(x, 1)[[0, 1], [2, 0]])",
    [M],
)
rows("tg.mean_squared_error(x, y) IS np.mean((x - y) ** 2)", [M, M], [(1, 3), (3,)])
rows("np.log(1 + np.exp(x)); np.log(1 - 1 / (1 + np.exp(-x))); np.log(np.sum(np.exp(x), 0))", [M])
rows("np.log(np.exp(x) / np.exp(x).sum(1, keepdims=True)); la.norm(x) ** 2, np.std(x) ** 2", [M])

# Reductions
for name in [
    "sum",
    "mean",
    "max",
    "min",
    "prod",
    "var",
    "std",
    "ptp",
    "median",
    "nansum",
    "nanmean",
    "nanmax",
    "nanmin",
]:
    rows(f"np.{name}(x)", [M], [S], [(1,)])
    rows(f"np.{name}(x, -2); np.{name}(x, axis=(2, 0), keepdims=True)", [T])
    rows(f"np.{name}(a=x, axis=1)", [(0, 2)])
calls(numpy("nansum nanmean nanmax nanmin nanvar nanstd"), "holes(x), axis=1", [(2, 5)])
calls(numpy("nanprod nancumsum nancumprod"), "holes(x), axis=1", [(2, 5)])
rows("np.sum(x, 0), np.prod(x, 0), np.sum(x, ()), np.max(x, 0, initial=1)", [(0, 2)])
rows("np.amax(x), np.amin(x, 0); x.sum(0), x.mean(), x.prod(1), x.max(0), x.min(), x.std(1)", [M])
rows("np.all(x > -1, 0), np.any(x > 1), (x > 0).all(), np.count_nonzero(x > 0, 1)", [M])
rows("np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x), np.minimum.reduce(x)", [M])
rows("np.logical_and.reduce(x > 0), np.logical_or.reduce(x > 0); np.mean(x > 0)", [M])
calls(numpy("sum mean prod var std"), "x, 1, where=mask", [M])
rows("np.sum(x, dtype=np.float64); np.sum(x, initial=2); np.prod(x, 0, initial=2)", [M])
rows("np.max(x, 0, initial=0.1); np.min(x, 1, where=mask, initial=9)", [M])
rows("np.var(x), np.std(x); x.var(0, ddof=1), np.std(x, 1, correction=1)", [M])
rows("np.var(x), np.var(x, 0)", [(1, 2)])
rows("np.prod(x * mask, 1), np.prod(x * mask); np.cumprod(x * mask), np.cumprod(x * mask, 0)", [M])
calls("np.cumsum np.cumprod", "x", [M], [S], [(0,)])
calls("np.cumsum np.cumprod np.add.accumulate np.multiply.accumulate", "x, axis=-2", [T])
rows(
    "np.average(x, 0), np.average(x, returned=True); np.average(x, 1, y, True)",
    [M, (3,)],
    span=UNIT,
)
rows("np.average(x, weights=y); np.average(x, 0, y, keepdims=True)", [M, M], span=UNIT)
rows("np.average(x, (2, 0), y)", [T, (4, 2)], span=UNIT)
rows("np.cov(x); np.cov(x, rowvar=False, bias=True); np.corrcoef(x)", [(3, 5)], [V])
rows("np.cov(x, y, ddof=2); np.corrcoef(x, y)", [(2, 5), V])
rows("np.cov(x, fweights=[1, 2, 3, 1, 2], aweights=y)", [(2, 5), V], span=UNIT)
rows("np.quantile(x, 0.3); np.quantile(x, [0, 0.45, 1], 1); np.percentile(x, 70, (0, 2))", [T])
rows("np.percentile(x, [10, 50], -1, keepdims=True); np.median(x, 1)", [T])
rows("np.quantile(x, y, 1)", [(2, 5), (3,)], span=UNIT)
for method in [
    "lower",
    "higher",
    "nearest",
    "midpoint",
    "hazen",
    "inverted_cdf",
    "median_unbiased",
]:
    rows(f"np.quantile(x, [0.1, 0.62], method='{method}')", [(7,)])
calls("np.cumulative_sum np.cumulative_prod", "x, axis=-1, include_initial=True", [M], [(0,)])
rows("np.apply_along_axis(np.sum, 1, x); np.apply_along_axis(np.outer, -2, x, [1, 2])", [T])

# Searching and sorting
rows("np.argmax(x), x.argmin(1), np.argmax(x, -1, keepdims=True), np.argsort(x, 0)", [T])
rows("np.sort(x); np.sort(x, 0, kind='stable'); np.sort(x, None)", [T], [V], [(0, 2)])
rows("np.partition(x, 2); np.partition(x, [0, 3], None); np.argpartition(x, 1, 1)", [T])
rows("np.searchsorted(np.sort(x), y, 'right')", [V, M])
rows("np.nonzero(x > 0), np.where(x > 0); np.argwhere(x > 0), np.flatnonzero(x > 0)", [M])
rows("np.take(x, [[0, 5], [5, -1]]); x.take(1, -1); np.take(x, [], 0)", [M])
rows("np.take(x, [-4, 7], 1, mode='wrap'); np.take(x, [-4, 7], 1, mode='clip')", [M])
rows("np.take_along_axis(x, np.argmax(x, 1, keepdims=True), 1)", [T])
rows(
    "np.choose([1, 0, 1], x); np.choose(3 * mask, [x, 2], mode='clip'); np.compress([0, 1], x, 1)",
    [M],
)
rows("np.take_along_axis(x, np.array([[2, 2, 0, 1]]), 1)", [M])
rows("np.digitize(x, np.sort(y), True); np.bincount([3, 0, 3, 1, 1], y, 6)", [M, V])
rows("np.bincount(np.argsort(x) // 2), np.bincount(x > 0, x)", [V])
rows("np.maximum.accumulate(x), np.minimum.accumulate(x, axis=-1)", [T], [(0,)])
rows(
    "np.nanquantile(holes(x), y, 1); np.nanpercentile(holes(x), 90 * y)", [(3, 5), (2,)], span=UNIT
)
rows("np.nanmedian(holes(x)); np.nanmedian(holes(x), 1, keepdims=True)", [(3, 5)])

# Indexing and assignment
rows("x[1]; x[-1, 2, 0]; x[::-1, 1:, ::2]; x[..., None, 1]; x[()]; x[5:]; x[[]]; x[True]", [T])
rows("x[[0, 0, 1]]; x[[0, 1, 1], :, [3, 3, 0]]; x[:, [[0], [2]], [1, 1]]; x[mask]", [T])
rows("x[mask, 1:]; x[x > 0]; x[np.argmax(x[:, 0, 0])]; x[np.int64(1), (0, 0)]; list(x)", [T])
rows("x[None]; x[...]; x[()]", [S])
rows("x[[0, 0]] * x[1] + x[:, [2, 1, 1]] * x", [M])
for index, shape in [
    ("1", (3,)), ("0, -1", S), (":, 1:", (2, 1)), ("[1, 1, 0]", (3, 3)), ("[0, 0], [2, 2]", S),
    ("mask", (4,)), ("x > 0", S), ("2:", (3,)),
]:  # fmt: skip
    rows(f"tg.array(x).at[{index}].set(y) IS assigned(x, np.s_[{index}], y)", [M, shape])
    rows(f"tg.array(x).at[{index}].add(y) IS added(x, np.s_[{index}], y)", [M, shape])
for write in [
    "np.add.at(t, [0, 0], y)", "np.subtract.at(t, 1, y)", "np.fill_diagonal(t, y)", "fill(t, y)",
    "np.copyto(t, y, where=mask)", "np.multiply(t, y, out=t)", "np.put(t, [4, 0, 4, 1], y)",
    "np.putmask(t, mask, y)", "np.place(t, mask, y)", "np.clip(t, y, 9, t)",
    "np.put_along_axis(t, np.array([[1, 0, 1]]), y, 0)",
]:  # fmt: skip
    rows(f"written(x + 0 * y, lambda t: {write})", [M, (3,)])
rows("tg.array(x).at[0].set(y) IS assigned(x, 0, y)", [M, (1, 3)])
rows("tg.array(x).at[0].set(2).at[:, 1].add(1) IS added(assigned(x, 0, 2), np.s_[:, 1], 1)", [M])
rows("tg.array([[x, 1], [y * x, y]]) IS np.array([[x, 1], [y * x, y]], x.dtype)", [S, S])
rows("tg.array([x, [1, 2.0, 3], x]) IS np.array([x, [1, 2, 3], x], x.dtype)", [(3,)])

# Shapes
rows("x.reshape(4, -1); np.reshape(x, (6, 4), order='F'); x.ravel(); x.flatten('F')", [T])
rows("x.flatten('f'); x.T.ravel('K'); x.T.reshape(-1, order='A')", [T])
rows("x.T; x.mT; x.transpose(1, -1, 0); np.permute_dims(x, (2, 0, 1)); x.swapaxes(0, -1)", [T])
rows("np.moveaxis(x, [0, 1], [-1, 0]); np.rollaxis(x, 2, 1); np.expand_dims(x, (0, -1))", [T])
rows("np.squeeze(x); x.squeeze(axis=-1); np.broadcast_to(x, (2, 4, 3, 2))", [(1, 3, 1)])
rows("np.atleast_1d(x), np.atleast_2d(x), np.atleast_3d(x, x); x.reshape(-1)", [S], [V], [M])
rows("np.broadcast_arrays(x, y); np.meshgrid(x, y); np.meshgrid(x, y, indexing='ij')", [(2, 1), V])
rows("x * np.ndim(x) * np.size(x, 1) * np.shape(x)[0]; np.zeros_like(x), np.ones_like(x, int)", [M])
rows("np.full_like(x, 2.5), np.full_like(x, x[0, 0]), np.empty_like(x, shape=(0, 2))", [M])
rows("np.flip(x); np.flip(x, (0, -1)); np.flipud(x), np.fliplr(x); np.rot90(x, -1, (2, 1))", [T])
rows("np.rot90(x), np.rot90(x, 2), np.rot90(x, 4); np.roll(x, 8); np.roll(x, (1, -1), (0, 1))", [M])
rows("np.roll(x, 1, (1, 1)); np.tile(x, 2); np.tile(x, (2, 1, 2)); np.tile(x, 0)", [M], [(2, 0)])
rows("np.repeat(x, 2); np.tile(x, 3)", [M], [S])
rows("x.repeat(2, 0); np.repeat(x, [2, 0, 1], -1); np.repeat(x, [2], 1); np.repeat(x, 0)", [M])
rows("np.delete(x, 1); np.delete(x, [0, -1], 1); np.delete(x, slice(1), 0)", [M])
rows("np.delete(x, np.argmax(x)); np.delete(x, x > 0)", [V])
rows("np.insert(x, np.argmax(x), 2); np.insert(x, x > 0, 2); np.insert(x, slice(2), x[0])", [V])
rows("np.repeat(x, 1 + (x > 0)); np.delete(x, np.argsort(x)[[0, 0, 1]])", [V])
rows("np.insert(x, 1, y, 1); np.insert(x, [1, 1], y); np.insert(x, 0, 1.0, 0)", [M, (2,)])
rows("windows(x, 2, -1); windows(x, 3, 2); windows(x, (1, 2, 3)); windows(x, (2, 2), (2, 2))", [T])
rows("windows(x, 0)", [V])
for k in (0, 1, -1, 5):
    rows(f"np.diag(x, {k}), np.diagflat(x, {k}), np.tril(x, {k}), np.triu(x, {k})", [M], [(3,)])
rows("x.diagonal(1, 2, 0); np.diagonal(x, -1, 1, 2); x.trace(); np.trace(x, 1, -1, -2)", [T])
rows("np.tril(x)", [T])
rows("np.pad(x, 1); np.pad(x, ((0, 1), (2, 0)), constant_values=((1, 2), (3, 4)))", [M], [(0, 2)])
for mode in [
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "maximum",
    "minimum",
    "mean",
    "median",
    "linear_ramp",
]:
    rows(f"np.pad(x, ((1, 0), (2, 5)), '{mode}')", [M])
rows("np.pad(x, (7, 4), 'symmetric', reflect_type='odd')", [M], [(1,)])
rows("np.pad(x, 4, 'reflect', reflect_type='odd'); np.pad(x, 2, 'mean', stat_length=(1, 2))", [M])
rows("np.pad(x, 2, 'linear_ramp', end_values=(1, -1))", [M])

rows("np.resize(x, (3, 5)); np.fft.fftshift(x), np.fft.ifftshift(x, 1); np.extract(mask, x)", [M])
rows("la.diagonal(x, offset=1), la.matrix_transpose(x); np.apply_over_axes(np.sum, x, [0, 2])", [T])
rows(
    "np.diag(x), np.diag(x, -1), np.diag(x, 3), np.trace(x, 1); np.insert(x, 0, y, 1)", [(3, 3), S]
)

# Joining and splitting
rows("np.concatenate([x, y, x], -1); np.concat((x, y), None); np.hstack([x, y])", [M, (2, 1)])
rows("np.concatenate([x, np.ones((1, 3)), y]); np.vstack([x, y]); np.append(x, y, 0)", [M, (0, 3)])
rows("np.stack([x, y, x]); np.stack([x, y], -1); np.dstack([x, y])", [M, M], [S, S])
rows("np.column_stack([x, y]); np.append(x, y); np.concatenate(x)", [M, (2,)])
rows("np.hstack([x, y, 1.0]); np.append(x, 2); np.stack([y, y], dtype=np.float64)", [V, S])
rows("np.vstack([x, x], dtype=np.float64, casting='safe')", [V])
rows("np.block([[x, y], [z, 1.0]])", [M, (2, 1), (3,)])
rows(
    "np.split(x, 2, -1); np.split(x, [1, 7], 1); np.array_split(x, 2, 1); np.unstack(x, axis=1)",
    [T],
)
rows("np.hsplit(x, 3); np.vsplit(x, 2); np.dsplit(x, [1]); np.array_split(x, 3)", [T])

# Products
PRODUCTS = (
    [M, (3, 4)], [(3,), (3, 2)], [M, (3,)], [V, V], [T, (4, 2)], [T, (4,)], [(3,), T], [M, T],
    [(2, 1), (1, 3)], [(2, 0), (0, 3)],
)  # fmt: skip
rows("x @ y; np.dot(x, y)", *PRODUCTS)
rows("np.matmul(x, y); x.dot(y)", [(2, 1, 2, 3), (3, 3, 2)])
rows("np.ones((4, 2), x.dtype) @ x; np.dot(a=x, b=[1, 2, 3]); np.dot(x, 2.0)", [M])
rows("np.dot(x, y); np.inner(x, y); np.outer(x, y); np.kron(x, y)", [S, M])
rows("np.inner(x, y); np.outer(x, y); np.kron(x, y); np.vecdot(x, y)", [M, (3,)], [T, (3, 4)])
rows("np.vdot(x, y); np.add.outer(x, y), np.subtract.outer(x, y), np.multiply.outer(x, y)", [M, M])
calls(numpy("divide.outer power.outer maximum.outer minimum.outer"), "x, y", [M, (2,)], span=UNIT)
rows("la.outer(x, y), la.cross(x, y), la.matmul(x, y), la.tensordot(x, y, axes=1)", [(3,), (3,)])
rows("np.vecdot(x, y, axis=0); la.vecdot(x, y)", [M, M])
rows(
    "np.tensordot(x, y); np.tensordot(x, y, 0); np.tensordot(x, y, ([0, 2], [2, 1]))",
    [T, (3, 4, 2)],
)
rows("np.cross(x, y); np.cross(x.T, y, axisa=0, axisc=0)", [M, (3,)])
rows("np.cross(x, y, axis=0)", [(3, 2), (3, 1)])
for subscripts, *shapes in [
    ("ij,jk->ik", M, (3, 4)), ("ij,kj", M, (4, 3)), ("ji", M), ("ii", (3, 3)),
    ("iji->ji", (2, 3, 2)), ("iii->i", (2, 2, 2)), ("ij,ij->i", M, M), ("ij,ij->ij", M, (1, 3)),
    ("ij,jk->k", (2, 1), (3, 4)),
    ("i,j", V, (2,)), (",i->i", S, V), ("bij,bjk->kbi", T, (2, 4, 2)), ("...j,...j", T, (3, 4)),
    ("...i,i...->...", M, (3, 1)), ("aB,Bc,ca", M, (3, 4), (4, 2)), ("i,ij,j->", (2,), M, (3,)),
    ("ii,i->", (2, 2), (2,)), ("ij,jk", (2, 0), (0, 3)), ("i,i,i->i", V, (1,), V),
    ("ntd,md->mnt", T, (2, 4)), ("bi,oij,bj->bo", M, (2, 3, 4), (2, 4)), ("ijk,kji", T, (4, 3, 2)),
]:  # fmt: skip
    rows(f"np.einsum('{subscripts}', {', '.join('xyz'[: len(shapes)])})", shapes)
rows("np.einsum(x, [0, ...], y, [0, 1], [..., 1]); np.einsum(x, [1, 0], y, [1, 2])", [M, M])
rows("np.einsum('ij,kj,kl', x, y, x, optimize=True)", [M, M])

# Sampled functions
rows("np.diff(x); np.diff(x, 2, 1); np.diff(x, 0); np.diff(x, 9); np.diff(x > 0)", [T])
rows("np.diff(x, axis=0, prepend=y, append=x); np.trapezoid(x, dx=y, axis=0)", [M, S])
rows(
    "np.gradient(x); np.gradient(x, y, axis=-1); np.gradient(x, 2, y, edge_order=2)",
    [(3, 4), S],
    span=POSITIVE,
)
rows("np.gradient(x, np.cumsum(y)); np.gradient(x, np.cumsum(y), edge_order=2)", [V, V], span=UNIT)
rows("np.trapezoid(x); np.trapezoid(x, y); np.trapezoid(x.T, y, axis=0)", [M, (3,)])
rows("np.trapezoid(x, y, axis=0)", [M, M])
rows("np.linspace(x, y, 4); np.linspace(x, y, 3, False, True, axis=-1)", [S, S], [(2, 1), (3,)])
rows("np.linspace(0, x, 5), np.linspace(x, 1, 1), np.linspace(x, 1, 0)", [S])
rows(
    "np.interp(x, np.sort(y), z); np.interp(x, np.sort(y), z, -1, 2)",
    [(2, 4), V, V],
    [V, (1,), (1,)],
)
rows("np.interp(x, y, z, period=2); np.interp([0.1, 0.2], [-1, 0, 1], y[:3])", [M, V, V])
rows("np.polyval(x, y)", [V, M], [(0,), S], [M, (3,)])
rows("np.polyval([1.0, 2, 3], x); np.polyval(x, 0.5); special.xlogy(x, x.dtype.type(2))", [M])
for mode in ("full", "same", "valid"):
    lengths = [[(6,), (3,)], [V, (2,)], [(2,), V], [(4,), (4,)], [(3,), (6,)], [(4,), (6,)]]
    calls("np.convolve np.correlate", f"x, y, '{mode}'", *lengths)
rows(
    "np.ediff1d(x); np.ediff1d(x, y, [1, 2]); np.unwrap(9 * x), np.unwrap(x, 1, 0, period=1)",
    [M, S],
)
rows(
    "np.logspace(x, y, 3); np.logspace(0, x, 2, False, y * y + 1, axis=-1)", [S, S], [(2, 1), (3,)]
)
rows("np.geomspace(x, y, 4); np.geomspace(2, x, 2, False) * y", [S, (2,)], span=POSITIVE)
rows("np.polyadd(x, y), np.polysub(y, x); np.polyder(x, 2), np.polyint(y)", [V, (3,)])
rows("np.vander(x); np.vander(x * [1, 0, 1], 4, True)", [(3,)])
rows("np.polyfit(x, y, 2); np.polyfit(x, y, 1, w=x + 2, cov=True)", [V, V], [V, (5, 2)])
rows(
    "np.polyfit(x, y, 1, full=True)[:4]; np.polyfit([1, 2, 3, 4, 6], y, 0, cov='unscaled')", [V, V]
)

# Linear algebra
SQUARE = [(3, 3)], [(2, 2, 2)], [(1, 1)]
ANY = [(3, 3)], [(4, 2)], [(2, 4)], [(2, 3, 2)]
rows("la.inv(boosted(x)); la.det(x); la.slogdet(boosted(x)), la.slogdet(-boosted(x))", *SQUARE)
rows("la.det(x[[0, 1, 1]]); la.det(x * [1, 0, 0] + y * 0); la.det(x[:0, :0])", [(3, 3), S])
rows("la.tensorinv(boosted(x).reshape(4, 2, 2), 1)", [(4, 4)])
rows("la.solve(boosted(x), y)", [(3, 3), (3,)], [(2, 3, 3), (3,)], [(3, 3), (2, 3, 2)])
rows("la.cholesky(boosted(x)); la.cholesky(boosted(x), upper=True); la.eigvalsh(x, 'U')", *SQUARE)
rows("la.cholesky(gram(x)); la.eigh(x); la.eigh(x, UPLO='U').eigenvectors", *SQUARE)
rows("la.svd(x, hermitian=True); la.pinv(boosted(x), hermitian=True)", [(3, 3)])
rows("la.svd(x, full_matrices=False); la.svd(x, compute_uv=False), la.svdvals(x)", *ANY)
rows("la.qr(x); la.qr(x, 'r'); la.pinv(x); la.qr(x, 'complete').R", *ANY)
rows("la.svd(x).U[:, :2], la.svd(x.T).Vh[:2]; la.qr(x, 'complete').Q[:, :2]", [(4, 2)])
rows("la.pinv(x * [[1], [1], [1e-3]], 0.02); la.pinv(boosted(x), rtol=1e-4)", [(3, 3)])
rows("la.pinv(np.outer(x, y), 1e-5)", [(3,), (2,)])
rows("la.lstsq(x, y)", [(5, 2), V], [(5, 2), (5, 3)], [(2, 4), (2,)])
rows("[la.matrix_power(boosted(x) / 5, n) for n in (0, 1, 2, 5, -2)]", *SQUARE)
rows("la.multi_dot([x, y, z]); la.multi_dot([x, y])", [M, (3, 4), (4, 2)], [(3,), (3, 4), (4,)])
rows("la.multi_dot([x[0], *[x] * 26]); la.multi_dot([x, x, x[0]])", [(2, 2)], span=(0.45, 0.55))
rows("[la.cond(boosted(x), p) for p in (None, -2, 1, 'fro')]; la.trace(x, offset=1)", *SQUARE[:2])
rows("la.norm(x)", [T], [S], [(0,)])
for order in ("None", "2", "1", "0", "3", "-1", "0.5", "inf", "-inf"):
    rows(f"la.norm(x, {order}, -1), la.norm(x[0], {order}, keepdims=True)", [M])
for order in ("'fro'", "'nuc'", "1", "-1", "2", "-2", "inf", "-inf"):
    rows(f"la.norm(x, {order}, (2, 0), True), la.norm(x[0], {order})", [T])
rows("la.vector_norm(x, axis=(0, 2), ord=3); la.matrix_norm(x)", [T])


# SciPy
def scipy(names):
    return " ".join(f"special.{name}" for name in names.split())


calls(scipy("ndtr log_ndtr j0 j1 i0 i1 i0e i1e rgamma gammasgn expm1 exp2"), "x", [M], [S])
calls(scipy("erfinv erfcinv ndtri gamma loggamma y0 y1 entr log1p cbrt"), "x", [M], span=UNIT)
calls(scipy("beta betaln xlog1py rel_entr"), "x, y", [(2, 1), (3,)], span=POSITIVE)
calls(scipy("jn iv ive kv yv yn gammainc gammaincc stdtr polygamma"), "2, x", [M], span=POSITIVE)
rows("special.jv([0, 0.5, 3], x); special.polygamma([0, 1, 3], x)", [(2, 1)], span=POSITIVE)
rows("special.betainc(2.5, [1, 2, 3], x); special.betaincc(2, 0.5, x)", [M], span=UNIT)
rows("special.multigammaln(x + 2, 3); special.xlogy(2, x), special.xlogy(x, 2)", [M], span=UNIT)
rows("special.softmax(x), special.log_softmax(x, 1); special.logsumexp(x, (0, 2))", [T])
rows("special.logsumexp([x, y]); special.logsumexp(x, keepdims=True, b=2)", [S, S])
rows("special.logsumexp(x, 1, y); special.logsumexp(x, b=y * mask)", [M, (3,)], span=POSITIVE)
rows("special.logsumexp(x, 0, y, True, True)", [M, M])
for name, shapes in [
    ("norm", ""), ("expon", ""), ("gamma", "2.5, "), ("chi2", "3, "), ("t", "4, "),
    ("beta", "2, 1.5, "), ("invgamma", "2.5, "), ("lognorm", "z + 1, "), ("logistic", ""),
    ("weibull_min", "z + 1, "), ("laplace", ""), ("cauchy", ""), ("gumbel_r", ""),
]:  # fmt: skip
    for methods in ("pdf logpdf", "cdf sf", "logcdf logsf"):
        each = [f"stats.{name}.{method}(x, {shapes}y - 1, z + 2)" for method in methods.split()]
        rows(", ".join(each), [(3,), (2, 1), S], span=UNIT)
rows("stats.gamma.logpdf(x, y); stats.chi2(df=y).pdf(x); stats.t.logpdf(x, y)", [V, S], span=UNIT)
rows("stats.beta(y, z).logpdf(x); stats.norm(y, scale=z).cdf(x=x)", [V, S, S], span=UNIT)
rows("stats.expon.pdf(x), stats.beta(2, 3).cdf(x), stats.gamma.sf(x, a=2)", [(7,)])
for methods in ("pmf logpmf", "cdf sf", "logcdf logsf"):
    each = [f"stats.poisson.{method}([1, 2, 5], x, loc=1)" for method in methods.split()]
    rows(", ".join(each), [(2, 1)], span=POSITIVE)
    for name, given in ("bernoulli", "[0, 0]"), ("binom", "[0, 4], 6"), ("nbinom", "[0, 4], 2.5"):
        each = [f"stats.{name}.{method}({given}, x)" for method in methods.split()]
        rows(", ".join(each), [(2, 1)], span=UNIT)
rows("stats.nbinom.logpmf([0, 4], x, y)", [(2,), S], span=UNIT)
rows("stats.dirichlet.logpdf(x / 3, y); stats.dirichlet(y).pdf(x / 3)", [M, (3,)], span=UNIT)
rows("mvn.logpdf(x, y, gram(z)); mvn(y, boosted(z)).pdf(x[0])", [M, (3,), (3, 3)])
rows("mvn.logpdf(x, y, boosted(z), True); mvn.entropy(x[0] + y, gram(z))", [M, (3,), (3, 3)])
rows("mvn.pdf(x, y, y * y + 1); mvn.logpdf(x, y, 2); mvn.logpdf(y, x[0, 0])", [M, (3,)])
rows("stats.entropy(x); stats.entropy(x, y, 2, axis=1)", [M, (3,)], span=UNIT)
rows("stats.zscore(x, 1); stats.zscore(x, None, 1)", [M])
rows("np.nan_to_num(stats.zscore(holes(x), nan_policy='omit'))", [(7,)])

rows("sla.inv(boosted(x)), sla.det(x); sla.expm(x); sla.cholesky(boosted(x))", *SQUARE[:2])
rows("sla.norm(x), sla.norm(x, 1, 0); sla.svd(x, False); sla.pinv(x)", [(3, 2)])
rows("np.tril(sla.cho_factor(boosted(x), lower=True)[0])", [(3, 3)])
for call in [
    "sla.cho_solve(sla.cho_factor(boosted(x)), y)", "sla.cho_solve((boosted(x), True), y)",
    "sla.solve_triangular(boosted(x), y)", "sla.solve_triangular(x, y, 'T', True, True)",
    "sla.solve(boosted(x), y, transposed=True)", "sla.solve(boosted(x), y, assume_a='pos')",
]:  # fmt: skip
    rows(call, [(3, 3), (3,)], [(2, 2), M])
for structure in ("sym", "diagonal", "tridiagonal", "lower triangular", "upper triangular"):
    rows(f"sla.solve(boosted(x), y, assume_a='{structure}')", [(3, 3), (3,)])
band = "x + np.float32([[0], [7], [0], [0]])"
rows(f"sla.solve_banded((2, 1), {band}, y)", [(4, 5), V], [(4, 3), (3, 2)])
rows("sla.block_diag(x, y, x[0, 0]); sla.toeplitz(y), sla.toeplitz(y, x[0])", [M, (2,)])
for mode in ("full", "same", "valid"):
    calls("signal.convolve signal.correlate", f"x, y, '{mode}'", [(2,), V], [T, (2, 2, 3)])
    calls("signal.convolve2d signal.correlate2d", f"x, y, '{mode}'", [(3, 4), M], [M, (3, 4)])
rows("signal.convolve2d(x, y, boundary='wrap'); signal.correlate2d(x, y, 'same', 'symm')", [M, M])
rows("signal.convolve2d(x, y, fillvalue=2); signal.convolve(x, y, method='fft')", [M, M])
for metric in ("euclidean", "sqeuclidean", "cityblock"):
    rows(f"distance.cdist(x, y, '{metric}')", [M, (4, 3)])
rows("distance.pdist(x); distance.squareform(distance.pdist(x, 'sqeuclidean'))", [(4, 3)])
rows("distance.squareform(distance.cdist(x, x))", [(4, 3)])
rows("integrate.trapezoid(x, y); integrate.cumulative_trapezoid(x, y)", [M, (3,)])
rows("integrate.cumulative_trapezoid(x, dx=0.5, axis=0, initial=0)", [M])
