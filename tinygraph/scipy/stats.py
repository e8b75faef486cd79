"""`scipy.stats`: densities and distribution functions, written with the special functions."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats
from scipy import special

from ..engine.op import Array
from ..engine.tensor import Tensor
from ..numpy.mirror import mirror, replaces
from ..ops.aliases import Axis
from ..ops.operands import as_float, cast, number_or_operand
from ..ops.scientific.decompositions import symmetric
from ..ops.scientific.linalg import solve_triangular
from ..ops.scientific.special import LOG_ROOT_2PI, beta_logpdf, gamma_logpdf, t_logpdf
from ._distributions import extend
from .linalg import require_finite

mirror(scipy.stats, sys.modules[__name__])

Formula = Callable[..., Array]


@replaces(scipy.stats.entropy)
def _entropy(
    pk: Array,
    qk: Array | None = None,
    base: float | None = None,
    axis: Axis = 0,
    *,
    keepdims: bool = False,
) -> Array:
    if base is not None and base <= 0:
        raise ValueError("entropy: `base` must be a positive number or None")
    weights = np.broadcast_arrays(*[as_float(x) for x in (pk, qk) if x is not None])
    shares = [x / np.sum(x, axis, keepdims=True) for x in weights]
    terms = special.entr(*shares) if qk is None else special.rel_entr(*shares)
    total = np.sum(terms, axis, keepdims=keepdims)
    return total if base is None else total / np.log(base).astype(total.dtype)


@replaces(scipy.stats.zscore)
def _zscore(a: Array, axis: Axis = 0, ddof: int = 0, nan_policy: str = "propagate") -> Array:
    a = as_float(a)
    if nan_policy not in ("propagate", "omit", "raise"):
        raise ValueError("nan_policy must be 'propagate', 'omit' or 'raise'")
    if nan_policy == "raise" and np.isnan(a).any():
        raise ValueError("zscore: the input holds NaN")
    mean, std = (np.nanmean, np.nanstd) if nan_policy == "omit" else (np.mean, np.std)
    spread = std(a, axis, ddof=ddof, keepdims=True)
    centered = a - mean(a, axis, keepdims=True)
    return centered / np.where(spread == 0, np.nan, spread)


# Distributions of one variable. Their formulas take z = (x - loc) / scale, and the shapes.


class _Standard(NamedTuple):
    logpdf: Formula
    cdf: Formula
    sf: Formula
    logcdf: Formula | None = None  # where the logarithm outlasts the function's underflow
    logsf: Formula | None = None
    is_open: bool = False  # the edges are outside the support


def _arguments(original: scipy.stats.rv_continuous, *args: Array, **kwargs: Array) -> list[Array]:
    """x, the shape parameters, `loc` and, if the distribution is continuous, `scale`."""
    bound = _signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    x, *parameters = map(number_or_operand, bound.args)
    return [*map(_double, (as_float(x), *parameters))]


def _double(x: Array) -> Array:
    return cast(x, np.float64) if hasattr(x, "dtype") else x


@functools.cache
def _signature(original: scipy.stats.rv_continuous) -> inspect.Signature:
    named = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    shapes = [*map(named, (original.shapes or "").replace(",", " ").split())]
    if isinstance(original, scipy.stats.rv_discrete):
        return inspect.Signature([named("k"), *shapes, named("loc", default=0)])
    defaults = named("loc", default=0), named("scale", default=1)
    return inspect.Signature([named("x"), *shapes, *defaults])


def _nan_unless(valid: Array, x: Array) -> Array:
    """A parameter out of its range gives NaN, as in SciPy, and so does its gradient."""
    if not isinstance(valid, Tensor) and np.all(valid):
        return x
    return x * np.where(valid, 1.0, np.nan)


def _log_of(p: Array, complement: Array) -> Array:
    """log(p), without rounding where p is near 1."""
    return np.where(p < 0.5, np.log(p), np.log1p(-complement))


def _continuous(name: str, standard: _Standard) -> None:
    original = getattr(scipy.stats, name)
    low, high = original.a, original.b

    def method(formula: Formula, below: float, above: float, density: bool = False) -> Formula:
        """`below` and `above` are the values outside the support."""
        has_edges = density and not standard.is_open

        @np.errstate(divide="ignore", invalid="ignore")
        def evaluate(*args: Array, **kwargs: Array) -> Array:
            x, *shapes, loc, scale = _arguments(original, *args, **kwargs)
            z = x if type(loc) is int and loc == 0 else x - loc
            z = z if (unscaled := type(scale) is int and scale == 1) else z / scale
            for parameter in shapes if density else (*shapes, scale):  # log(scale) is NaN anyway
                z = _nan_unless(parameter > 0, z)
            if low == -np.inf:
                out = formula(z, *shapes)
            else:
                under, over = (z < low, z > high) if has_edges else (z <= low, z >= high)
                outside = under | over
                out = formula(np.where(outside, 0.5, z), *shapes)
                out = np.where(outside, np.where(under, below, above), out)
            return out - np.log(scale) if density and not unscaled else out

        return evaluate

    cdf, sf = standard.cdf, standard.sf
    logpdf = method(standard.logpdf, -np.inf, -np.inf, density=True)

    def pdf(*args: Array, **kwargs: Array) -> Array:
        logs = logpdf(*args, **kwargs)
        # Where the density falls to 0 at an edge, it has the slope of the flat side.
        return np.exp(logs) if low == -np.inf else np.where(logs == -np.inf, 0, np.exp(logs))

    extend(
        name,
        logpdf=logpdf,
        pdf=pdf,
        cdf=method(cdf, 0.0, 1.0),
        sf=method(sf, 1.0, 0.0),
        logcdf=method(standard.logcdf or (lambda *z: _log_of(cdf(*z), sf(*z))), -np.inf, 0.0),
        logsf=method(standard.logsf or (lambda *z: _log_of(sf(*z), cdf(*z))), 0.0, -np.inf),
    )


_continuous("norm", _Standard(
    logpdf=lambda z: -(z**2) / 2 - LOG_ROOT_2PI,
    cdf=special.ndtr,
    sf=lambda z: special.ndtr(-z),
    logcdf=special.log_ndtr,
    logsf=lambda z: special.log_ndtr(-z),
))  # fmt: skip
_continuous("expon", _Standard(
    logpdf=lambda z: -z,
    cdf=lambda z: -np.expm1(-z),
    sf=lambda z: np.exp(-z),
    logsf=lambda z: -z,
))  # fmt: skip
_continuous("gamma", _Standard(
    logpdf=gamma_logpdf,
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
))  # fmt: skip
_continuous("chi2", _Standard(
    logpdf=lambda z, df: gamma_logpdf(z / 2, df / 2) - math.log(2),
    cdf=lambda z, df: special.gammainc(df / 2, z / 2),
    sf=lambda z, df: special.gammaincc(df / 2, z / 2),
))  # fmt: skip
_continuous("beta", _Standard(
    logpdf=beta_logpdf,
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
))  # fmt: skip
_continuous("t", _Standard(
    logpdf=t_logpdf,
    cdf=lambda z, df: special.stdtr(df, z),
    sf=lambda z, df: special.stdtr(df, -z),
))  # fmt: skip
_continuous("invgamma", _Standard(
    logpdf=lambda z, a: -(a + 1) * np.log(z) - special.gammaln(a) - 1 / z,
    cdf=lambda z, a: special.gammaincc(a, 1 / z),
    sf=lambda z, a: special.gammainc(a, 1 / z),
    is_open=True,
))  # fmt: skip
_continuous("lognorm", _Standard(
    logpdf=lambda z, s: -((np.log(z) / s) ** 2) / 2 - np.log(s * z) - LOG_ROOT_2PI,
    cdf=lambda z, s: special.ndtr(np.log(z) / s),
    sf=lambda z, s: special.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
    is_open=True,
))  # fmt: skip
_continuous("weibull_min", _Standard(
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
    cdf=lambda z, c: -np.expm1(-(z**c)),
    sf=lambda z, c: np.exp(-(z**c)),
    logsf=lambda z, c: -(z**c),
))  # fmt: skip
_continuous("logistic", _Standard(
    logpdf=lambda z: special.log_expit(z) + special.log_expit(-z),
    cdf=special.expit,
    sf=lambda z: special.expit(-z),
    logcdf=special.log_expit,
    logsf=lambda z: special.log_expit(-z),
))  # fmt: skip
_continuous("laplace", _Standard(
    logpdf=lambda z: -np.abs(z) - math.log(2),
    cdf=lambda z: np.where(z > 0, 1 - np.exp(-z) / 2, np.exp(z) / 2),
    sf=lambda z: np.where(z < 0, 1 - np.exp(z) / 2, np.exp(-z) / 2),
))  # fmt: skip
_continuous("cauchy", _Standard(
    logpdf=lambda z: -np.log1p(z**2) - math.log(math.pi),
    cdf=lambda z: np.arctan2(1, -z) / math.pi,
    sf=lambda z: np.arctan2(1, z) / math.pi,
))  # fmt: skip
_continuous("gumbel_r", _Standard(
    logpdf=lambda z: -z - np.exp(-z),
    cdf=lambda z: np.exp(-np.exp(-z)),
    sf=lambda z: -np.expm1(-np.exp(-z)),
    logcdf=lambda z: -np.exp(-z),
))  # fmt: skip


# Distributions of counts. Their formulas take a whole number k within the support, and the shapes.


class _Counts(NamedTuple):
    valid: Formula  # of the shapes alone
    logpmf: Formula
    cdf: Formula
    sf: Formula
    highest: Callable[..., Array | float] = lambda *shapes: np.inf


def _discrete(name: str, counts: _Counts) -> None:
    original = getattr(scipy.stats, name)
    low = original.a

    def parts(*args: Array, **kwargs: Array) -> tuple[Array, list[Array], Array | float]:
        k, *shapes, loc = _arguments(original, *args, **kwargs)
        return _nan_unless(counts.valid(*shapes), k - loc), shapes, counts.highest(*shapes)

    @np.errstate(divide="ignore", invalid="ignore")
    def logpmf(*args: Array, **kwargs: Array) -> Array:
        k, shapes, high = parts(*args, **kwargs)
        count = np.clip(np.floor(k), low, high)
        return np.where((k < count) | (k > count), -np.inf, counts.logpmf(count, *shapes))

    def tail(formula: Formula, below: float, *args: Array, **kwargs: Array) -> Array:
        k, shapes, high = parts(*args, **kwargs)
        inside = formula(np.clip(np.floor(k), low, high - 1), *shapes)
        return np.where(k < low, below, np.where(k >= high, 1 - below, inside))

    cdf, sf = functools.partial(tail, counts.cdf, 0.0), functools.partial(tail, counts.sf, 1.0)
    quiet = np.errstate(divide="ignore")
    extend(
        name,
        logpmf=logpmf,
        pmf=lambda *args, **kwargs: np.exp(logpmf(*args, **kwargs)),
        cdf=cdf,
        sf=sf,
        logcdf=quiet(lambda *args, **kw: _log_of(cdf(*args, **kw), sf(*args, **kw))),
        logsf=quiet(lambda *args, **kw: _log_of(sf(*args, **kw), cdf(*args, **kw))),
    )


_discrete("poisson", _Counts(
    valid=lambda mu: mu >= 0,
    logpmf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
    cdf=lambda k, mu: special.gammaincc(k + 1, mu),
    sf=lambda k, mu: special.gammainc(k + 1, mu),
))  # fmt: skip
_discrete("bernoulli", _Counts(
    valid=lambda p: (p >= 0) & (p <= 1),
    logpmf=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    cdf=lambda k, p: k + 1 - p,  # below the highest count, k is 0
    sf=lambda k, p: k + p,
    highest=lambda p: 1,
))  # fmt: skip
_discrete("binom", _Counts(
    valid=lambda n, p: (n >= 0) & (n % 1 == 0) & (p >= 0) & (p <= 1),
    logpmf=lambda k, n, p: (
        special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
        + special.xlogy(k, p) + special.xlog1py(n - k, -p)
    ),
    cdf=lambda k, n, p: special.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1, n - k, p),
    highest=lambda n, p: n,
))  # fmt: skip
_discrete("nbinom", _Counts(
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=lambda k, n, p: (
        special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)
        + n * np.log(p) + special.xlog1py(k, -p)
    ),
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1, p),
))  # fmt: skip


# Distributions of vectors


def _dirichlet_logpdf(x: Array, alpha: Array) -> Array:
    """Each column of x is a point. Its last entry may be left out."""
    x, alpha = as_float(x), as_float(alpha)
    if alpha.ndim != 1 or np.any(alpha <= 0):
        raise ValueError("dirichlet: alpha must be a vector of positive numbers")
    if len(x) == len(alpha) - 1:
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    slack = max(1e-9, 8 * float(np.finfo(x.dtype).eps))
    if len(x) != len(alpha) or np.any(x < 0) or np.any(np.abs(np.sum(x, 0) - 1) > slack):
        raise ValueError(f"dirichlet: a point has {len(alpha)} entries in [0, 1] that add up to 1")
    log_beta = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    return np.squeeze(np.sum(special.xlogy(alpha - 1, x.T), -1).T - log_beta)


extend(
    "dirichlet",
    logpdf=_dirichlet_logpdf,
    pdf=lambda x, alpha: np.exp(_dirichlet_logpdf(x, alpha)),
)


def _mean_and_covariance(mean: Array | None, cov: Array | float | None) -> tuple[Array, Array]:
    """As a vector and a matrix. The covariance may be given as its diagonal, or as one number."""
    matrix = _double(as_float(1.0 if cov is None else getattr(cov, "covariance", cov)))
    if mean is None:
        mean = np.zeros(len(matrix) if matrix.ndim == 2 else 1)
    mean = _double(as_float(mean))
    n = mean.size
    if n == 1 or matrix.ndim < 2:
        mean = mean.reshape(1) if n == 1 else mean
        matrix = matrix * np.eye(n) if matrix.size == 1 else np.diag(matrix.ravel())
    if mean.ndim != 1 or matrix.shape != (n, n):
        raise ValueError(f"cov of shape {matrix.shape} does not fit a mean of shape {mean.shape}")
    require_finite(matrix)
    return mean, matrix


_SINGULAR = 1e6 * float(np.finfo(float).eps)  # SciPy drops variances below this share of the top


def _variances(cov: Array) -> Array:
    """The eigenvalues of `cov`, without those that count as zero."""
    variances = np.linalg.eigvalsh(cov)
    if variances[0] < -_SINGULAR * variances[-1]:
        raise ValueError("the covariance must be positive semidefinite")
    return variances[variances > _SINGULAR * variances[-1]]


def _normal_logpdf(
    x: Array, mean: Array | None = None, cov: Array | float = 1, allow_singular: bool = False
) -> Array:
    mean, cov = _mean_and_covariance(mean, cov)
    x, n = as_float(x), len(mean)
    deviations = (x[..., None] if n == 1 and x.ndim < 2 else x) - mean
    rows = deviations.reshape(-1, n)
    if allow_singular and len(variances := _variances(cov)) < n:
        weighted = rows @ np.linalg.pinv(cov, _SINGULAR, hermitian=True)
        out = -(np.sum(weighted * rows, -1) + np.sum(np.log(2 * np.pi * variances))) / 2
        off_support = np.linalg.norm(weighted @ symmetric(cov, "L") - rows, axis=-1)
        out = np.where(off_support >= 1e3 * _SINGULAR * np.max(variances, initial=0), -np.inf, out)
    else:
        L = np.linalg.cholesky(cov)
        z = solve_triangular(L, rows.T, lower=True, unit_diagonal=False)
        out = -np.sum(z**2, 0) / 2 - np.sum(np.log(np.diag(L))) - n * LOG_ROOT_2PI
    return np.squeeze(out.reshape(deviations.shape[:-1]))


def _normal_entropy(
    mean: Array | None = None, cov: Array | float = 1, allow_singular: bool = True
) -> Array:
    """It lies rank / 2 above minus the log-density at the mean."""
    _, cov = _mean_and_covariance(mean, cov)
    return len(_variances(cov)) / 2 - _normal_logpdf(np.zeros(len(cov)), None, cov, allow_singular)


extend(
    "multivariate_normal",
    logpdf=_normal_logpdf,
    pdf=lambda *args, **kwargs: np.exp(_normal_logpdf(*args, **kwargs)),
    entropy=_normal_entropy,
)
