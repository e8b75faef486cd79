"""`record` itself: it chooses the parameters, and calls a copy of the function."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections import Counter
from types import FunctionType, MethodType

from ..common.names import Position
from ..common.nesting import REAL_GLOBALS, nesting
from ..common.trees import leaves
from ..frontend.labels import note_values
from ..frontend.plain import Function
from ..frontend.tensor import Tensor, parameter
from .copying import Copier, Entry


def record(f: Function) -> Function:
    """`f`, run so that its result has a graph, though it was written for NumPy arrays.

    In `f` and the user's code that it calls, NumPy, SciPy, `math`, `float` and type tests accept
    tensors, and arrays are data named after their variable or key. If no tensor comes in, the
    float arrays among the arguments and a method's attributes are parameters. The user's arrays,
    objects and modules are left as they were.
    """
    if not callable(f):
        raise TypeError(f"tg.record needs a function, not {type(f).__name__}: tg.record(f)(x)")
    names: list[str] = []
    with contextlib.suppress(ValueError):  # some functions written in C have no signature
        by_position = lambda p: p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        names = [p.name for p in inspect.signature(f).parameters.values() if by_position(p)]
    return functools.update_wrapper(_Recorded(_run, f, tuple(names)), f, updated=())


class _Recorded(functools.partial[object]):
    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)


def _run(f: Function, names: tuple[str, ...], /, *args: object, **kwargs: object) -> object:
    copy = Copier(f)
    try:
        f = copy(f)
        unnamed = (Position(f"args[{i}]") for i in itertools.count())
        args = tuple(map(copy.argument, args, itertools.chain(names, unnamed)))
        kwargs = {key: copy.argument(x, key) for key, x in kwargs.items()}
        _number_repeated_names(copy.entries)
        if not (nesting.transforms or copy.met_tensor or _reads_a_tensor(f)):
            _make_parameters(copy.entries)
        result = f(*args, **kwargs)
        copy.check_shared_memory()
        if not nesting.transforms:
            note_values([x._node for x in leaves(result) if isinstance(x, Tensor)], copy.atoms)
        return copy.restore_classes(result)
    finally:
        copy.close()


def _reads_a_tensor(f: Function) -> bool:
    """Whether one of the global variables that `f` itself names is a tensor."""
    if not isinstance(f := getattr(f, "__func__", f), FunctionType):
        return False
    real = f.__globals__.get(REAL_GLOBALS, {})
    return any(isinstance(real.get(name), Tensor) for name in f.__code__.co_names)


def _make_parameters(entries: list[Entry]) -> None:
    for entry in entries:
        if entry.is_input and entry.array.dtype.kind == "f":
            entry.node = entry.tensor._node = parameter(entry.array, entry.node.name).node


def _number_repeated_names(entries: list[Entry]) -> None:
    """If each layer has a `W`, they become W1, W2 and so on."""
    counts = Counter(entry.node.name for entry in entries)
    numbers = {name: itertools.count(1) for name, count in counts.items() if count > 1}
    for node in (entry.node for entry in entries if entry.node.name in numbers):
        stem, bracket, index = str(node.name).partition("[")
        numbered = (f"{stem}{n}{bracket}{index}" for n in numbers[node.name])
        name = next(name for name in numbered if name not in counts)
        node.name = Position(name) if isinstance(node.name, Position) else name
