"""Declaring built-in ops, and saying which NumPy functions they stand in for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeVar, overload

import numpy as np

from ..engine.op import Rule, Settings
from ..graph.primitive import OPS, Primitive
from .operands import as_setting

Forward = Callable[..., object]  # (*operands, **settings) -> an array or a scalar
F = TypeVar("F", bound=Callable[..., object])

# What to call in place of a NumPy function when a tensor is among its arguments. A ufunc of a
# library that tinygraph does not import is keyed by its name.
FUNCTIONS: dict[object, Callable[..., Any]] = {}
VIEWS: set[object] = set()  # those that may return a view of their argument
SHARING: set[object] = set()  # those that may return arguments, or lists of views
NO_VALUE = vars(np)["_NoValue"]  # NumPy's default for an argument that was not given


@overload
def primitive(forward: Forward, /, name: str | None = None, **facts: object) -> Primitive: ...
@overload
def primitive(*, name: str | None = None, **facts: object) -> Callable[[Forward], Primitive]: ...
def primitive(
    forward: Forward | None = None, /, name: str | None = None, **facts: Any
) -> Primitive | Callable[[Forward], Primitive]:
    """Make a built-in op of a function on arrays. `Primitive` lists the facts that it may have."""

    def declare(forward: Forward) -> Primitive:
        op = Primitive(forward, name or forward.__name__, **facts)
        OPS[op.name] = op
        return op

    return declare(forward) if forward else declare


def ufunc(
    function: np.ufunc, *rules: Rule | None, forward: Forward | None = None, **facts: Any
) -> Primitive:
    """The op for a ufunc, with one rule per operand; with none, it carries no gradient.

    `forward` is a quicker way to the same result: on scalars, `a + b` beats `np.add` tenfold.
    """
    facts = {"like": function, "elementwise": True, "differentiable": bool(rules), **facts}
    op = FUNCTIONS[function] = primitive(forward or function, function.__name__, **facts)
    op.defvjp(*rules)
    return op


def direct(
    function: Callable[..., object], operands: int, defaults: Settings, **facts: Any
) -> Primitive:
    """The op that is one call of a NumPy function, and stands in for it.

    The first arguments are its `operands`. Of the others it takes those in `defaults`, as settings.
    """
    op = primitive(function, like=function, **facts)
    names = [*inspect.signature(function).parameters]

    @implements(function)
    def call(*args: object, **kwargs: object) -> object:
        given = {**defaults, **dict(zip(names, args)), **kwargs}
        arrays = [given.pop(name) for name in names[:operands]]
        if unknown := given.keys() - defaults.keys():
            raise TypeError(f"np.{op.name}: {', '.join(unknown)}= does not support tensors")
        stated = {key: as_setting(x) for key, x in given.items() if x is not None or key == "axis"}
        return op(*arrays, **stated)

    return op


def implements(*functions: object, view: bool = False, shares: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the tensors' version of these NumPy functions.

    The result counts as a new array, however it was put together. With `view`, NumPy is asked if
    it is a view of the argument. With `shares`, it shares whatever the implementation makes it.
    """

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        VIEWS.update(functions if view else ())
        SHARING.update(functions if shares else ())
        if isinstance(implementation, FunctionType) and hasattr(functions[0], "__name__"):
            # Python's own complaint about an unknown argument then names the NumPy function.
            implementation.__qualname__ = f"np.{functions[0].__name__}"
        return implementation

    return register


def by_keyword(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """The same call with its optional arguments by keyword, and without those at their default.

    So an implementation need not list the arguments that it does not use, such as `subok`.
    """
    if function is np.dot:  # in older versions of NumPy, what is written in C has no signature
        function = lambda a, b, out=None: None
    try:
        signature = inspect.signature(function)
        given = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return tuple(args), dict(kwargs)
    optional = {}
    for name, x in [*given.arguments.items()]:
        parameter = signature.parameters[name]
        if parameter.default is not parameter.empty and parameter.kind != parameter.POSITIONAL_ONLY:
            del given.arguments[name]
            if type(x) is not type(parameter.default) or x != parameter.default:
                optional[name] = x
    return given.args, given.kwargs | optional
