"""What a recorded function finds in place of NumPy, SciPy, `math`, `float` and the type tests."""

from __future__ import annotations

import builtins
import collections
import functools
import inspect
import math
import types
import typing
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from ..common.data import value_of
from ..common.nesting import nesting
from ..engine.op import Array
from ..frontend.interpreter import mode
from ..frontend.tensor import Tensor
from ..graph.build import placeholder
from ..numpy.mirror import STAND_INS, Function, StandIn, original_of, stand_in
from ..numpy.replacements import scalar
from ..ops.declare import FUNCTIONS
from ..ops.operands import holds_tensor

# Numbers


def _float(x: Any = 0.0, /) -> Any:
    if not isinstance(x, Tensor):
        return float(x)
    if x.size != 1:
        raise TypeError(f"float() needs one number, not an array of shape {x.shape}")
    return scalar(np.float64, x.reshape(()) if x.ndim else x)


def _int(*args: Any, **kwargs: Any) -> object:
    is_tensor = len(args) == 1 and isinstance(args[0], Tensor) and not kwargs
    return mode.interpreter.integer(args[0]) if is_tensor else int(*args, **kwargs)


def _length(*coordinates: Array) -> object:
    return np.linalg.norm(np.stack(coordinates))


_SAME_IN_NUMPY = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs "
    "fmod log10 log1p log2 pow radians sin sinh sqrt tan tanh"
)
_MATH: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "erf": lambda x: FUNCTIONS["erf"](x),
    "erfc": lambda x: FUNCTIONS["erfc"](x),
    "gamma": lambda x: FUNCTIONS["gamma"](x),
    "lgamma": lambda x: FUNCTIONS["gammaln"](x),
    "hypot": _length,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "isfinite": lambda x: bool(np.isfinite(x)),
    "isinf": lambda x: bool(np.isinf(x)),
    "isnan": lambda x: bool(np.isnan(x)),
}


def _math(name: str, /, *args: object) -> object:
    if not holds_tensor(args):
        return getattr(math, name)(*args)
    args = tuple(map(_float, args))
    if not nesting.tracing:
        getattr(math, name)(*map(value_of, args))  # it raises where NumPy would give a NaN
    result = _MATH[name](*args)
    if nesting.tracing and isinstance(result, Tensor):
        mode.interpreter.require(np.isfinite(result))
    return result


def _fsum(items: Iterable[Array], /) -> object:
    items = list(items)
    return np.sum(np.stack([*map(_float, items)])) if holds_tensor(items) else math.fsum(items)


def _isclose(a: Array, b: Array, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if not holds_tensor([a, b]):
        return math.isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol)
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return bool(a == b or (np.isfinite(tolerance) and abs(a - b) <= tolerance))


def _dist(p: Iterable[Array], q: Iterable[Array], /) -> object:
    return _math("hypot", *[a - b for a, b in zip(p, q, strict=True)])


_FUNCTIONS: dict[str, Function] = {name: functools.partial(_math, name) for name in _MATH}
_FUNCTIONS.update(dist=_dist, fsum=_fsum, isclose=_isclose)
_math_module = types.ModuleType("math")
vars(_math_module).update(vars(math))
for _name, _function in _FUNCTIONS.items():
    setattr(_math_module, _name, StandIn(getattr(math, _name), _function))


# Type tests. They answer for the array or the number that a tensor stands for.


def plain(x: object) -> object:
    if isinstance(x, Tensor):
        return placeholder(x) if x.ndim else value_of(x)
    return original_of(x)


def _isinstance(x: object, kinds: Any, /) -> bool:
    if isinstance(x, Tensor):
        each = kinds if isinstance(kinds, tuple) else typing.get_args(kinds) or [kinds]
        if Tensor in each:
            return True
    return isinstance(plain(x), kinds)


def _type(*args: Any, **kwargs: object) -> object:
    return type(*args, **kwargs) if args[1:] else library_stand_in(type(plain(*args)))


_REPLACED = {
    "float": StandIn(float, _float),
    "hasattr": StandIn(hasattr, lambda x, name: hasattr(plain(x), name)),
    "int": StandIn(int, _int),
    "isinstance": StandIn(isinstance, _isinstance),
    "issubclass": StandIn(issubclass, lambda cls, kinds: issubclass(original_of(cls), kinds)),
    "type": StandIn(type, _type),
}
BUILTINS = collections.ChainMap(_REPLACED, vars(builtins))
_BY_ID: dict[int, object] = {
    id(math): _math_module,
    **{
        id(original_of(x)): x
        for x in (*_REPLACED.values(), *vars(_math_module).values())
        if type(x) is StandIn
    },
}


def library_stand_in(x: object) -> object:
    """What takes the place of a library's module, function or type. Anything else stays."""
    if type(x) is StandIn:
        return x
    routine = inspect.isroutine(x) or type(x) in (np.ufunc, type(np.sum))
    package, part, *_ = [*str(getattr(x if routine else type(x), "__module__", "")).split("."), ""]
    if package == "scipy" and part in (
        "integrate",
        "linalg",
        "signal",
        "spatial",
        "special",
        "stats",
    ):
        import_module(f"tinygraph.scipy.{part}")  # which registers its stand-ins
        if type(x).__name__.endswith("_frozen"):
            from ..scipy._distributions import taking_tensors

            return taking_tensors(x)
    if known := _BY_ID.get(id(x)) or STAND_INS.get(id(x)):
        return known
    is_ours = type(x) is np.ufunc or (routine and package in ("numpy", "scipy"))
    return stand_in(x) if is_ours or isinstance(x, types.ModuleType) else x
