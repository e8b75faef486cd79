"""The ufuncs of `scipy.special`. They are known by name, so importing this needs no SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module

import numpy as np

from ...common.data import value_of
from ...common.messages import describe
from ...engine.op import Array, Op, Rule
from ...engine.tensor import mode
from ..basic.activations import softplus
from ..basic.elementary import cbrt, exp2, expm1, log1p
from ..course import sigmoid, weighted_inverse, weighted_log
from ..declare import FUNCTIONS, implements, primitive
from ..operands import as_float, cast, is_number, number_or_operand, operand

LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def _from_scipy(name: str) -> Callable[..., Array]:
    return lambda *operands: getattr(import_module("scipy.special"), name)(*operands)


def _special(name: str, *rules: Rule | None) -> Op:
    """The op for a ufunc, with one rule per operand; with none, it carries no gradient."""
    op = primitive(_from_scipy(name), name, elementwise=True, differentiable=bool(rules))
    op.defvjp(*rules)
    FUNCTIONS[name] = op
    return op


def require_constant(x: object, what: str) -> None:
    if getattr(x, "requires_grad", False) and mode.grad:
        raise TypeError(
            f"there is no derivative by {what}, but {describe(x)} requires a gradient: pass "
            "tg.stop_gradient of it to hold it fixed"
        )


def _by_last_operand(name: str, parameters: int, what: str, rule: Rule) -> Op:
    """The op for a ufunc that has no closed derivative by its leading `parameters`."""
    op = _special(name, *[None] * parameters, rule)

    @implements(name)
    def checked(*operands: Array) -> Array:
        operands = tuple(map(number_or_operand, operands))
        for x in operands[:-1]:
            require_constant(x, what)
        return op(*operands)

    return op


# Logarithms and entropies

FUNCTIONS.update(cbrt=cbrt, exp2=exp2, expm1=expm1, log1p=log1p, expit=sigmoid)
implements("log_expit")(lambda x: -softplus(-as_float(x)))


@implements("xlogy")
def _xlogy(*operands: Array) -> Array:
    """SciPy's versions differ in the dtype that a Python number gives, so it is asked."""
    like = lambda x: type(value_of(x))(1) if is_number(x) else np.ones(1, operand(x).dtype)
    dtype = _from_scipy("xlogy")(*map(like, operands)).dtype
    return weighted_log(*[cast(operand(x), dtype) for x in operands])


logit = _special("logit", lambda g, out, p: g / (p * (1 - p)))
xlog1py = _special(
    "xlog1py",
    lambda g, out, x, y: g * np.log1p(y),
    lambda g, out, x, y: g * weighted_inverse(x, np.add(1, y)),
)
entr = _special("entr", lambda g, out, x: -g * (np.log(x) + 1))
rel_entr = _special(
    "rel_entr",
    lambda g, out, x, y: g * (np.log(x) - np.log(y) + 1),
    lambda g, out, x, y: -g * weighted_inverse(x, y),
)


# The normal distribution

erf = _special("erf", lambda g, out, x: g * _ERF_SLOPE * np.exp(-(x**2)))
erfc = _special("erfc", lambda g, out, x: g * -_ERF_SLOPE * np.exp(-(x**2)))
erfinv = _special("erfinv", lambda g, out, y: g / _ERF_SLOPE * np.exp(out**2))
erfcinv = _special("erfcinv", lambda g, out, y: g / -_ERF_SLOPE * np.exp(out**2))
ndtr = _special("ndtr", lambda g, out, x: g * np.exp(-(x**2) / 2 - LOG_ROOT_2PI))
ndtri = _special("ndtri", lambda g, out, p: g * np.exp(out**2 / 2 + LOG_ROOT_2PI))


@primitive(elementwise=True, basic=True)
@np.errstate(divide="ignore")
def inverse_mills_ratio(x: Array) -> Array:
    """The normal density over its distribution function, even where both underflow."""
    return math.sqrt(2 / math.pi) / _from_scipy("erfcx")(-x / math.sqrt(2))


inverse_mills_ratio.defvjp(lambda g, out, x: -g * out * (x + out))
log_ndtr = _special("log_ndtr", lambda g, out, x: g * inverse_mills_ratio(x))


# Gamma and beta functions


@primitive(elementwise=True, basic=True)
def polygamma(x: Array, *, order: int | Array) -> Array:
    """The derivative of the digamma function `psi`, of this order."""
    return _from_scipy("polygamma")(order, x).astype(np.result_type(x, 1.0))


def _rgamma_rule(g: Array, out: Array, x: Array) -> Array:
    """At the poles of gamma, 1 / gamma is smooth. There it is gamma(1 - x) sin(pi x) / pi."""
    left = x < 0.25
    y, angle = np.where(left, 1 - x, 1), np.pi * x
    reflected = gamma(y) * (np.cos(angle) - psi(y) * np.sin(angle) / np.pi)
    return g * np.where(left, reflected, -out * psi(np.where(left, 1, x)))


polygamma.defvjp(lambda g, out, x, order: g * polygamma(x, order=order + 1))
psi: Op = _special("psi", lambda g, out, x: g * polygamma(x, order=1))
gamma: Op = _special("gamma", lambda g, out, x: g * out * psi(x))
rgamma = _special("rgamma", _rgamma_rule)
gammaln = _special("gammaln", lambda g, out, x: g * psi(x))
loggamma = _special("loggamma", lambda g, out, x: g * psi(x))
gammasgn = _special("gammasgn")
beta = _special(
    "beta",
    lambda g, out, a, b: g * out * (psi(a) - psi(a + b)),
    lambda g, out, a, b: g * out * (psi(b) - psi(a + b)),
)
betaln = _special(
    "betaln",
    lambda g, out, a, b: g * (psi(a) - psi(a + b)),
    lambda g, out, a, b: g * (psi(b) - psi(a + b)),
)


# Distribution functions. The slope of each is its density.


def gamma_logpdf(x: Array, a: Array) -> Array:
    return weighted_log(a - 1, x) - x - gammaln(a)


def beta_logpdf(x: Array, a: Array, b: Array) -> Array:
    return weighted_log(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


def t_logpdf(x: Array, df: Array) -> Array:
    df = np.minimum(df, 1e20)  # from there to infinity, it is the normal density to rounding
    return -(df + 1) / 2 * np.log1p(x**2 / df) - betaln(df / 2, 0.5) - np.log(df) / 2


def _cdf(name: str, parameters: int, sign: int, family: str, logpdf: Callable[..., Array]) -> None:
    def rule(g: Array, out: Array, *operands: Array) -> Array:
        density = np.exp(logpdf(operands[-1], *operands[:-1]))
        return g * density if sign > 0 else -g * density

    _by_last_operand(name, parameters, f"the shape of {family} distribution function", rule)


_cdf("gammainc", 1, +1, "a gamma or chi-squared", gamma_logpdf)
_cdf("gammaincc", 1, -1, "a gamma or chi-squared", gamma_logpdf)
_cdf("betainc", 2, +1, "a beta", beta_logpdf)
_cdf("betaincc", 2, -1, "a beta", beta_logpdf)
_cdf("stdtr", 1, +1, "Student's", t_logpdf)


# Bessel functions. The slope of each follows from the orders on either side.


def _bessel(name: str, rule: Rule) -> Op:
    return _by_last_operand(name, 1, f"the order of {name}", rule)


def _yv_rule(g: Array, out: Array, v: Array, x: Array) -> Array:
    return g * (yv(v - 1.0, x) - yv(v + 1.0, x)) / 2


def _ive_rule(g: Array, out: Array, v: Array | int, x: Array) -> Array:
    return g * ((ive(v - 1.0, x) + ive(v + 1.0, x)) / 2 - np.sign(x) * out)


jv: Op = _bessel("jv", lambda g, out, v, x: g * (jv(v - 1.0, x) - jv(v + 1.0, x)) / 2)
iv: Op = _bessel("iv", lambda g, out, v, x: g * (iv(v - 1.0, x) + iv(v + 1.0, x)) / 2)
kv: Op = _bessel("kv", lambda g, out, v, x: -g * (kv(v - 1.0, x) + kv(v + 1.0, x)) / 2)
ive: Op = _bessel("ive", _ive_rule)
yv: Op = _bessel("yv", _yv_rule)
yn = _bessel("yn", lambda g, out, n, x: _yv_rule(g, out, np.trunc(n), x))
j0: Op = _special("j0", lambda g, out, x: -g * j1(x))
j1: Op = _special("j1", lambda g, out, x: g * (j0(x) - jv(2, x)) / 2)
y0 = _special("y0", lambda g, out, x: -g * y1(x))
y1: Op = _special("y1", lambda g, out, x: g * (y0(x) - out / x))
i0: Op = _special("i0", lambda g, out, x: g * i1(x))
i1: Op = _special("i1", lambda g, out, x: g * (i0(x) + iv(2, x)) / 2)
i0e = _special("i0e", lambda g, out, x: g * (i1e(x) - np.sign(x) * out))
i1e: Op = _special("i1e", lambda g, out, x: _ive_rule(g, out, 1, x))
