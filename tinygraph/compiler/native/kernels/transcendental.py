"""exp, log, powers, tanh, erf, sin, cos and arctan as polynomials: within 4 ulp of NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .builder import DOUBLE, Builder, Vector, where

# ln 2 as a sum. The first part has so few bits that its product with an exponent is exact.
LN2 = {8: (0.6931471803691238, 1.9082149292705877e-10), 4: (0.693359375, -2.1219444005469057e-4)}
HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
LARGEST_ANGLE = 2.0**20  # beyond it, the C library takes the whole turns off


@functools.cache
def _economized(taylor: tuple[float, ...], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of a shorter polynomial for this interval, lowest power first.

    Cutting a Chebyshev series short, and not Taylor's, spreads the error evenly over the interval.
    """
    short = Polynomial(taylor).convert(kind=Chebyshev, domain=[low, high]).cutdeg(degree)
    return short.convert(kind=Polynomial).coef.real.tolist()


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.fma(coefficients[-1], coefficients[-2])
    for c in reversed(coefficients[:-2]):
        total = total.fma(x, c)
    return total


def _bits(x: Vector) -> Vector:
    return x.cast("bitcast", f"i{x.dtype.itemsize}")


def _from_bits(bits: Vector) -> Vector:
    return bits.cast("bitcast", f"f{bits.dtype.itemsize}")


def _at_most(x: Vector, limit: float) -> Vector:
    return where(x > limit, limit, x)  # NaN stays NaN


def _rounded(x: Vector, factor: float) -> tuple[Vector, Vector]:
    """x * factor as a whole number k, and as integers whose low bits hold k."""
    magic = 1.5 * 2 ** np.finfo(x.dtype).nmant  # beside it, no bits are left for a fraction
    shifted = x.fma(factor, magic)
    return shifted - magic, _bits(shifted)


def _with_library(name: str, xs: list[Vector], hard: Vector, result: Vector) -> Vector:
    """`result`, but in the `hard` lanes what the C library gives, one call for each entry."""
    body = Builder(result.b.module)  # a function of its own, so that the long code is there once
    parameters = [Vector(body, f"%x{i}", x.dtype, x.lanes) for i, x in enumerate(xs)]
    function = body.define(parameters, str(parameters[0].intrinsic(name, *parameters[1:])))
    call = f"call {result.type} {function}({', '.join(map(str, xs))})"
    return result.b.rarely(hard, result, lambda: result.let(call))


# Exponentials


def _reduce(x: Vector, scale: int = 1, rest: Vector | None = None) -> tuple[Vector, Vector]:
    """Write scale * x + rest = k * ln 2 + r. Gives e^r - 1, and integers whose low bits hold k."""
    high, low = LN2[x.dtype.itemsize]
    k, bits = _rounded(x, scale / math.log(2))
    r = k.fma(-low, k.fma(-high, x if scale == 1 else x * scale))
    r = r + rest if rest else r
    degree, radius = 9 if x.dtype == DOUBLE else 4, math.log(2) / 2
    taylor = tuple(1 / math.factorial(n + 2) for n in range(degree + 5))  # of (e^r - 1 - r) / r²
    tail = _polynomial(r, _economized(taylor, -radius, radius, degree))
    return (r * r).fma(tail, r), bits


def _power_of_two(k: Vector) -> Vector:
    """2^k from the low bits of k."""
    info = np.finfo(f"f{k.dtype.itemsize}")
    return _from_bits((k + (info.maxexp - 1)) << info.nmant)


def _exponential(x: Vector, lowest: float, rest: Vector | None) -> tuple[Vector, Vector, Vector]:
    """(g, i, j) with e^x = (1 + g) * 2^i * 2^j. A single power of two could overflow too soon."""
    x = _at_most(where(x < lowest, lowest, x), 750 if x.dtype == DOUBLE else 105)
    growth, k = _reduce(x, rest=rest)
    half = k.binary("lshr", 1)
    return growth, half, k - half


def exp(x: Vector, rest: Vector | None = None) -> Vector:
    """e^(x + rest), for a small `rest`."""
    growth, i, j = _exponential(x, -750 if x.dtype == DOUBLE else -105, rest)
    first = _power_of_two(i)
    return growth.fma(first, first) * _power_of_two(j)


def expm1(x: Vector) -> Vector:
    """(g * 2^i + (2^i - 2^-j)) * 2^j, in which nothing cancels near 0."""
    growth, i, j = _exponential(x, -40, None)
    first, second, inverse = map(_power_of_two, (i, j, -j))
    return (growth.fma(first, first - inverse) * second).copysign(x)


def tanh(x: Vector) -> Vector:
    """t / (t + 2) for t = e^(2|x|) - 1, which loses nothing near 0."""
    growth, k = _reduce(_at_most(abs(x), 20), scale=2)
    power = _power_of_two(k)
    t = growth.fma(power, power - 1)
    return (t / (t + 2)).copysign(x)


@functools.cache
def _erf_tail() -> list[float]:
    """The coefficients of erfc(x) * e^(x²) in t = (x - 2.5) / (x + 2.5), for x from 1 to 6."""
    scaled = np.vectorize(lambda x: math.erfc(x) * math.exp(x * x))
    x = np.geomspace(1, 6, 400)
    t = (x - 2.5) / (x + 2.5)
    fit = Chebyshev.fit(t, scaled(x), 16)
    fit += Chebyshev.fit(t, scaled(x) - fit(t), 16)  # this mends the first fit's rounding errors
    return fit.convert(kind=Polynomial).coef.real.tolist()


def erf(x: Vector) -> Vector:
    """Its series below 1, and 1 - erfc above. From 6 on, that is 1."""
    a = _at_most(abs(x), 6)
    square = a * a
    term = lambda n: (-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1)
    near = a * _polynomial(square, _economized(tuple(map(term, range(20))), 0, 1, 12))
    far = (-exp(-square)).fma(_polynomial((a - 2.5) / (a + 2.5), _erf_tail()), 1)
    return where(a < 1, near, far).copysign(x)


# Logarithms and powers


def _log_terms(x: Vector, may_be_subnormal: bool = True) -> tuple[Vector, Vector, Vector]:
    """(k, f, rest) with x = 2^k * (1 + f), and log(x) = k * LN2[0] + f + rest.

    With s = f / (2 + f), log(1 + f) = 2s + 2s³/3 + 2s⁵/5 + ...
    """
    info, size = np.finfo(x.dtype), x.dtype.itemsize
    lowest = int(np.array(math.sqrt(0.5), x.dtype).view(f"i{size}"))
    subnormal = x < info.tiny if may_be_subnormal else None
    bits = _bits(where(subnormal, x * 2.0**60, x) if subnormal else x)
    exponent = (bits - lowest).binary("ashr", info.nmant)
    mantissa = _from_bits(bits - (exponent << info.nmant))
    k = exponent.astype(np.int32).astype(x.dtype)
    k = where(subnormal, k - 60, k) if subnormal else k
    f = mantissa - 1
    s = f / (f + 2)
    square = s * s
    series = _polynomial(square, [2 / (2 * n + 3) for n in range(9 if size == 8 else 4)])
    return k, f, s.fma(square * series - f, k * LN2[size][1])  # as 2s = f - s * f


def _log_of_positive(x: Vector, may_be_subnormal: bool = True) -> Vector:
    k, f, rest = _log_terms(x, may_be_subnormal)
    return k.fma(LN2[x.dtype.itemsize][0], f + rest)


def _log_or_special(x: Vector, result: Vector) -> Vector:
    result = where(x < math.inf, result, x)
    result = where(x == 0, -math.inf, result)
    return where(x < 0, math.nan, result)


def log(x: Vector) -> Vector:
    return _log_or_special(x, _log_of_positive(x))


def log1p(x: Vector) -> Vector:
    """log(u) for u = 1 + x, plus the first-order effect of what that sum rounded away."""
    u = x + 1
    lost = (x - (u - 1)) / u
    return _log_or_special(u, (_log_of_positive(u, may_be_subnormal=False) + lost).copysign(x))


def _first_half(x: Vector) -> Vector:
    """The first 26 bits of a float64. The product of two such numbers is exact."""
    return _from_bits(_bits(x) & -(2**27))


def _times_log(y: Vector, x: Vector) -> tuple[Vector, Vector, Vector]:
    """y * log(x) as the sum of two float64, which holds more digits than one. Last comes f."""
    k, f, rest = _log_terms(x)
    whole = k * LN2[8][0]
    log_high = _first_half(whole + (f + rest))
    log_low = whole - log_high + f + rest
    y_high = _first_half(y)
    return y_high * log_high, (y - y_high).fma(log_high, y * log_low), f


def log_to_base(x: Vector, base: int) -> Vector:
    """Rounded so late that a power of the base gives a whole number."""
    inverse, wide = 1 / Decimal(base).ln(), x.astype(DOUBLE)
    high, low, _ = _times_log(wide.like(float(inverse)), wide)
    lost = float(inverse / Decimal(float(inverse)) - 1)  # by rounding the inverse
    return _log_or_special(x, (high + high.fma(lost, low)).astype(x.dtype))


def power(x: Vector, y: Vector) -> Vector:
    """e^(y * log|x|), with C's rules for zeros, infinities and negative x."""
    if x.lanes == 1:
        return x.intrinsic("pow", y)
    if x.dtype != DOUBLE:
        return power(x.astype(DOUBLE), y.astype(DOUBLE)).astype(x.dtype)
    a = abs(x)
    high, low, f = _times_log(y, a)
    is_ordinary = (a > 0) & (a < math.inf)
    high = where(is_ordinary, high, y * _log_or_special(a, a))
    result = exp(high, where(abs(high) < 800, low, 0))

    whole, even = (z.intrinsic("rint") == z for z in (y, y * 0.5))
    result = where(whole ^ even, result.copysign(x), result)
    result = where(is_ordinary & (x < 0), where(whole, result, math.nan), result)
    result = where(y == 0, 1, result)
    # The logarithm's error grows with f², and y multiplies it. Where that gives NaN it is hard too.
    is_hard = (abs(y) * (f * f)).binary("fcmp ugt", 2, whole.dtype)
    return _with_library("pow", [x, y], is_hard, result)


# Angles


def _in_parts(number: Fraction, count: int) -> list[float]:
    """A sum of floats. All but the last have 32 bits, so their products with a count are exact."""
    if count == 1:
        return [float(number)]
    unit = 2.0 ** (math.frexp(number)[1] - 32)
    first = round(number / Fraction(unit)) * unit
    return [first, *_in_parts(number - Fraction(first), count - 1)]


def _sine(x: Vector, quarter_turns: int) -> Vector:
    """With the angle as k * pi / 2 + r, its sine is sin(r), cos(r), -sin(r), -cos(r) in turn."""
    size, r = x.dtype.itemsize, x.astype(DOUBLE)
    turns, bits = _rounded(r, 2 / math.pi)
    for part in _in_parts(HALF_PI, size // 2):
        r = turns.fma(-part, r)
    r = r.astype(x.dtype)
    square = r * r
    series = lambda first: [(-1) ** (n + 1) / math.factorial(2 * n + first) for n in range(size)]
    sine = (r * square).fma(_polynomial(square, series(3)), r)
    cosine = square.fma(_polynomial(square, series(2)), 1)
    k = bits.astype(f"i{size}")
    k = k + quarter_turns if quarter_turns else k
    value, sign = where((k & 1) != 0, cosine, sine), (k & 2) << (8 * size - 2)
    return _from_bits(_bits(value) ^ sign)


def sin(x: Vector) -> Vector:
    result = where(x == 0, x, _sine(x, 0))  # -0.0 keeps its sign
    return _with_library("sin", [x], abs(x) > LARGEST_ANGLE, result)


def cos(x: Vector) -> Vector:
    result = _sine(x, 1)
    return _with_library("cos", [x], abs(x) > LARGEST_ANGLE, result)


def arctan(x: Vector) -> Vector:
    """For a = |x|, it is pi/4 + arctan((a - 1) / (a + 1)), and also pi/2 + arctan(-1 / a)."""
    a, radius = abs(x), math.tan(math.pi / 8)
    one, large = (a > radius).astype(x.dtype), a > 1 / radius
    t = where(large, one.like(0) - one, a - one) / where(large, a, a.fma(one, 1))
    square = t * t
    taylor = tuple((-1) ** (n + 1) / (2 * n + 3) for n in range(22))
    series = _economized(taylor, 0, radius**2, 10 if x.dtype == DOUBLE else 4)
    angle = (t * square).fma(_polynomial(square, series), t)
    return where(large, 2, one).fma(math.pi / 4, angle).copysign(x)
