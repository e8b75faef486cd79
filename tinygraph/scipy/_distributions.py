"""Lets the methods of SciPy's distributions take tensors, whether they are frozen or not."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scipy import stats

from ..engine.op import Array
from ..numpy.mirror import STAND_INS, Function, StandIn, call, replaces
from ..ops.operands import holds_tensor

_METHODS: dict[str, list[str]] = {}  # for each distribution, those that take tensors
# Where a frozen distribution of vectors keeps what it was made with.
_OWN_PARAMETERS = {
    "multivariate_normal": ("mean", "cov", "allow_singular"),
    "dirichlet": ("alpha",),
}


def extend(name: str, **methods: Callable[..., Array]) -> None:
    """The `methods` of `scipy.stats.<name>` are called where a tensor is among the arguments."""
    original = getattr(stats, name)
    for method, on_tensors in methods.items():
        replaces(getattr(original, method))(on_tensors)
    _METHODS[name] = list(methods)
    stand_in = STAND_INS[id(original)] = StandIn(original, functools.partial(_freeze, name))
    vars(stand_in)["freeze"] = stand_in
    # Programs for HIPS autograd import a distribution as if it were a module.
    sys.modules[f"{__package__}.stats.{name}"] = stand_in  # type: ignore[assignment]


def _freeze(name: str, /, *args: object, **kwargs: object) -> object:
    """`norm(0, 1)`. Without tensors that is SciPy's own object, with some methods replaced."""
    make = functools.partial(getattr(stats, name), *args, **kwargs)
    frozen = _Deferred(make) if holds_tensor([*args, *kwargs.values()]) else make()
    kwargs.pop("seed", None)
    return _replace_methods(frozen, name, *args, **kwargs)


def taking_tensors(frozen: Any) -> object:
    """For `tg.record`: a copy of a distribution that SciPy itself has frozen."""
    name = getattr(getattr(frozen, "dist", None), "name", type(frozen).__name__[: -len("_frozen")])
    if name not in _METHODS:
        return frozen
    if own := _OWN_PARAMETERS.get(name):
        return _replace_methods(copy.copy(frozen), name, *[getattr(frozen, key) for key in own])
    return _replace_methods(copy.copy(frozen), name, *frozen.args, **frozen.kwds)


def _replace_methods(frozen: object, name: str, /, *args: object, **kwargs: object) -> object:
    for method in _METHODS[name]:
        plain = None if isinstance(frozen, _Deferred) else getattr(frozen, method)
        setattr(frozen, method, _FrozenMethod(name, method, plain, args, kwargs))
    return frozen


class _Deferred:
    """A frozen distribution with tensors for parameters. SciPy is asked only for other methods."""

    def __init__(self, make: Function) -> None:
        self._make = make

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._make(), name)


@dataclass
class _FrozenMethod:
    distribution: str
    method: str
    plain: Function | None  # SciPy's own, if no parameter is a tensor
    args: tuple[object, ...]
    kwargs: dict[str, object]

    def __call__(self, *args: object, **kwargs: object) -> object:
        points = [*args, *kwargs.values()]
        if self.plain and not holds_tensor(points):
            return self.plain(*args, **kwargs)
        family = getattr(stats, self.distribution)
        return call(getattr(family, self.method), *points, *self.args, **self.kwargs)
