"""Copies all that a function can reach, with tensors for arrays and stand-ins for libraries.

A function looks up `np`, `float` and its helpers in its globals. So the same code object, given
other globals, computes on tensors. Classes, objects and containers are copied to hold such
functions, and whatever the function then changes is one of the copies.
"""

from __future__ import annotations

import abc
import builtins
import collections
import contextlib
import copy
import enum
import functools
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from ..common.libraries import is_written_in_c, library_of_module, library_of_object, package_of
from ..common.messages import name_of
from ..common.names import Position
from ..common.nesting import REAL_GLOBALS, nesting
from ..engine.node import Node
from ..frontend.interpreter import mode
from ..frontend.tensor import Tensor
from ..frontend.views import view_link
from ..numpy.mirror import StandIn, original_of
from ..numpy.replacements import vectorize
from .stand_ins import BUILTINS, library_stand_in, plain

T = TypeVar("T")

_ATOMS = {int, float, bool, str, bytes, type(None), np.float64, np.int64, StandIn}
_CONTAINERS = (
    tuple, list, dict, set, frozenset, collections.OrderedDict, collections.defaultdict,
    collections.deque, types.SimpleNamespace,
)  # fmt: skip
# These are copied even if a library derived a class from them.
_ALSO_DERIVED = (dict, list, collections.UserDict, collections.UserList, collections.ChainMap)
_CACHED_FUNCTION = type(functools.cache(len))
_C_DESCRIPTORS = types.MemberDescriptorType | types.GetSetDescriptorType
_NOT_INHERITED = ("__del__", "__init_subclass__", "_abc_impl")  # each acts on the user's own state
DEEPEST = 20


@dataclass
class Entry:
    """An array that has entered the graph."""

    array: np.ndarray
    tensor: Tensor
    node: Node  # the tensor's first
    is_input: bool  # it was reached from an argument or from a method's object
    is_private: bool = False  # it is an argument itself


class Globals(dict[str, Any]):
    """A module's variables as the copied functions see them. Each is copied when first read."""

    def __init__(self, real: dict[str, Any], copier: Copier) -> None:
        self.real, self.copier = real, copier
        self.reset()

    def reset(self) -> None:
        self.clear()
        self.update({key: self.real[key] for key in ("__name__", "__file__") if key in self.real})
        self[REAL_GLOBALS] = self.real.get(REAL_GLOBALS, self.real)
        # As the builtins too, since `eval` and class bodies call `__missing__` only on those.
        self.update(__builtins__=self, __import__=self._import)

    def __missing__(self, name: str) -> object:
        real = self[REAL_GLOBALS]
        if name not in self.real and name not in real:
            return self.filled if name == "globals" else BUILTINS[name]
        with self.copier.outside():
            return self.setdefault(name, self.copier(self.real[name], name))

    def filled(self) -> Globals:
        """With every variable in it, for `globals()` and `vars(module)`."""
        if nesting.tracing:
            raise TypeError("compiled code cannot tell which variables globals() or vars() reads")
        self.update({name: self[name] for name in list(self[REAL_GLOBALS])})
        return self

    def _import(self, name: str, _: object = None, *args: Any, **kwargs: Any) -> object:
        with self.copier.outside():
            return self.copier(builtins.__import__(name, self[REAL_GLOBALS], *args, **kwargs))


def _module(real: types.ModuleType, variables: Globals) -> types.ModuleType:
    """One of the user's modules, as the copied functions see it."""

    class Module(types.ModuleType):
        __dict__ = property(lambda self: variables.filled())

        def __getattr__(self, name: str) -> object:
            if name in variables or name in vars(real):
                return variables[name]
            return variables.copier(getattr(real, name), name)

        def __setattr__(self, name: str, value: object) -> None:
            variables[name] = value

    return Module(real.__name__)


class Copier:
    """Called with an object and the name of its variable, it gives the copy. It makes each once."""

    def __init__(self, f: object) -> None:
        self.entries: list[Entry] = []
        self.atoms: dict[str, object] = {}  # by name: formulas may show `reg` of `2 * reg`
        self.met_tensor = False
        package = package_of(getattr(f, "__module__", ""))  # the user's, even if it is installed
        self._own_libraries = {"", package} - {"tinygraph", "numpy", "scipy", "pandas"}
        self._copies: dict[int, tuple[object, Any]] = {}  # by id: the original, and its copy
        self._globals: dict[int, Globals] = {}
        self._classes: dict[type, type] = {}  # for each copied class, the original
        self._is_input = True
        self._depth = 0  # how many objects are getting their attributes, one within another
        self._unfilled: list[tuple[object, object]] = []  # those that lie deeper, and their copies
        self._lock = threading.RLock()  # the function may start threads

    def __call__(self, x: T, name: str = "") -> T:
        if type(x) in _ATOMS:
            self.atoms[name] = x
            return x
        if id(x) not in self._copies:
            self._keep(x, self._copy(x, name))
        return self._copies[id(x)][1]

    def argument(self, x: object, name: str) -> object:
        """An array that is passed is a copy of its own, even if the function can reach it too."""
        if isinstance(x, Tensor):
            return self._handle(x, name)
        if type(x) is not np.ndarray or x.dtype.kind not in "biuf":
            return self(x, name)
        return self._enter(x, name, is_private=True)

    @contextlib.contextmanager
    def outside(self) -> Iterator[None]:
        """The arrays that are copied within the block are never parameters."""
        with self._lock:
            before, self._is_input = self._is_input, False
            try:
                yield
            finally:
                self._is_input = before

    def close(self) -> None:
        """Functions and their globals refer to each other, which would keep the graph alive."""
        for variables in self._globals.values():
            variables.reset()
        self._copies, self.entries = {}, []

    def _keep(self, x: object, new: T) -> T:
        """Call this before copying the parts of `x`, which may lead back to it."""
        self._copies[id(x)] = x, new
        return new

    def _is_users(self, variables: dict[str, object]) -> bool:
        is_compiled = str(variables.get("__file__")).endswith((".so", ".pyd"))
        return library_of_module(variables) in self._own_libraries and not is_compiled

    def _copy(self, x: Any, name: str) -> object:
        cls = type(x)
        if isinstance(x, Tensor):
            handle = self._handle(x, name)
            if view := view_link(mode.interpreter.own(x)):
                handle._link = replace(view, base=self(view.base))
            return handle
        if cls is np.ndarray and x.dtype.kind in "biuf":
            return self._enter(x, name)
        if (stand_in := library_stand_in(x)) is not x:
            return stand_in
        if isinstance(x, type | types.FunctionType):
            with self.outside():
                return self._class(x) if isinstance(x, type) else self._function(x)
        if isinstance(x, types.ModuleType):
            return _module(x, self._globals_for(vars(x))) if self._is_users(vars(x)) else x
        is_container = cls in _CONTAINERS or (issubclass(cls, _ALSO_DERIVED) and cls is not Globals)
        if is_container or self._copied_class(cls) is not cls:
            return self._object(x, name)
        return self._library_object(x, name)

    # Arrays and tensors

    def _enter(self, array: np.ndarray, name: str, is_private: bool = False) -> Tensor:
        node = mode.interpreter.leaf(array)
        node.name = name or None
        tensor = _private_handle(node)
        self.entries.append(Entry(array, tensor, node, self._is_input, is_private))
        return tensor

    def _handle(self, tensor: Tensor, name: str) -> Tensor:
        self.met_tensor = True
        node = tensor.node
        if not (node.args or node.name) and name and (nesting.transforms or not name_of(tensor)):
            node.name = name
        return _private_handle(node)

    def check_shared_memory(self) -> None:
        """The copies of two views of one array are separate, so neither may have been changed."""
        shared = [entry for entry in self.entries if not entry.is_private]
        changed = [entry for entry in shared if entry.tensor._node is not entry.node]
        views = [entry for entry in shared if entry.array.base is not None]
        for a in changed:
            for b in views if a.array.base is None else shared:
                if a is not b and np.shares_memory(a.array, b.array):
                    raise TypeError(
                        f"the function writes to {a.node.name}, which shares its memory with "
                        f"{b.node.name}: take that view inside the function, after the write"
                    )

    # Code

    def _globals_for(self, real: dict[str, Any]) -> Globals:
        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(real, self)
        return self._globals[id(real)]

    def _function(self, f: types.FunctionType) -> object:
        """A library's function keeps its globals. It is copied only if it decorates another."""
        is_users = self._is_users(f.__globals__)
        if not is_users and (dispatch := vars(f).get("dispatch")):  # functools.singledispatch
            return lambda x, *args, **kwargs: self(dispatch(type(plain(x))))(x, *args, **kwargs)
        if not is_users and self(wrapped := vars(f).get("__wrapped__")) is wrapped:
            return f
        old = f.__closure__ or ()
        unfilled = [cell for cell in old if id(cell) not in self._copies]
        cells = {id(cell): self._keep(cell, types.CellType()) for cell in unfilled}
        variables = self._globals_for(f.__globals__) if is_users else f.__globals__
        new = types.FunctionType(f.__code__, variables, f.__name__, None, tuple(map(self, old)))
        self._keep(f, new)
        for name, cell in zip(f.__code__.co_freevars, old):
            if id(cell) in cells and cell != types.CellType():
                cells[id(cell)].cell_contents = self(cell.cell_contents, name)
        if defaults := f.__defaults__:
            names = f.__code__.co_varnames[: f.__code__.co_argcount][-len(defaults) :]
            new.__defaults__ = tuple(map(self, defaults, names))
        new.__kwdefaults__, new.__qualname__ = self(f.__kwdefaults__), f.__qualname__
        vars(new).update(self(vars(f)))
        return new

    def _copied_class(self, cls: type) -> type:
        """Never a stand-in, as for `float`."""
        return original_of(self(cls))

    def _class(self, cls: type) -> type:
        if (
            is_written_in_c(cls)
            or library_of_object(cls) not in self._own_libraries
            or issubclass(cls, BaseException | enum.Enum)
        ):
            return cls  # the last two are known by identity, in the caller's code too
        meta, *bases = [self._copied_class(c) for c in (type(cls), *cls.__bases__)]
        if id(cls) in self._copies:  # a base class refers to it
            return self(cls)
        body = {
            key: x
            for key, x in vars(cls).items()
            if key not in _NOT_INHERITED and not isinstance(x, _C_DESCRIPTORS)
        }
        first: dict[str, object] = {
            key: body.pop(key)
            for key in ("__module__", "__slots__", "__orig_bases__")
            if key in body
        }
        make = abc.ABCMeta.__new__ if isinstance(cls, abc.ABCMeta) else type.__new__
        new: type = make(
            meta, cls.__name__, tuple(bases), {**first, "__qualname__": cls.__qualname__}
        )
        self._classes[self._keep(cls, new)] = cls
        for key, x in body.items():
            type.__setattr__(new, key, self(x, key))
        return new

    # Objects

    def _object(self, x: Any, name: str) -> object:
        """A container, or an instance of one of the user's classes."""
        cls = self(type(x))
        if id(x) in self._copies:  # its class refers to it
            return self(x)
        base: Any = next((c for c in cls.__mro__ if c in _CONTAINERS), object)
        items = lambda: self._items([*base.__iter__(x)], name)
        try:
            new = base.__new__(cls, items()) if base in (tuple, frozenset) else base.__new__(cls)
        except TypeError:  # a class that is written in C may hold what Python cannot see
            return x
        self._keep(x, new)
        if issubclass(base, dict):
            for key, value in base.items(x):
                own_name = key if isinstance(key, str) else f"{name}[{key}]"
                base.__setitem__(new, self(key), self(value, own_name))
            if isinstance(new, collections.defaultdict):
                new.default_factory = self(x.default_factory)
        elif base in (list, set, collections.deque):
            base.__init__(new, items(), *[x.maxlen] if base is collections.deque else [])
        if self._depth == DEEPEST and base is object and cls.__hash__ in (None, object.__hash__):
            self._unfilled.append((x, new))  # in a long chain of links, Python runs out of stack
            return new
        before, self._depth = self._depth, min(self._depth + 1, DEEPEST)
        self._copy_attributes(x, new)
        while before < DEEPEST and self._unfilled:
            self._copy_attributes(*self._unfilled.pop())
        self._depth = before
        return new

    def _items(self, items: list[object], name: str) -> list[object]:
        if _ATOMS.issuperset(map(type, items)):  # quick for a long history of losses
            return items
        return [self(item, Position(f"{name}[{i}]")) for i, item in enumerate(items)]

    def _copy_attributes(self, x: object, new: object) -> None:
        if type(x).__dictoffset__ and vars(x) is x:  # a dict whose keys are its attributes
            object.__setattr__(new, "__dict__", new)
        elif type(x).__dictoffset__:
            vars(new).update({key: self(value, key) for key, value in list(vars(x).items())})
        for cls in type(x).__mro__:
            for key, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
                with contextlib.suppress(AttributeError):  # it is empty, or is no slot
                    if isinstance(slot, types.MemberDescriptorType):
                        object.__setattr__(new, key, self(slot.__get__(x), key))

    def _library_object(self, x: Any, name: str) -> object:
        """It is shared, unless it holds data or wraps a function in a way that is known here."""
        cls = type(x)
        if cls is types.MethodType:
            return cls(self(x.__func__), self(x.__self__, "self"))
        if cls is types.BuiltinMethodType and type(x.__self__) in (np.ndarray, *_CONTAINERS):
            return getattr(self(x.__self__), x.__name__)
        if cls is np.ndarray and x.dtype == object:
            new = self._keep(x, x.copy())
            for index, item in np.ndenumerate(x):
                new[index] = self(item, f"{name}{list(index)}")
            return new
        if isinstance(x, np.ndarray) or hasattr(cls, "infer_objects"):  # the second is pandas
            return x if isinstance(x, np.memmap) else copy.copy(x)
        with self.outside():
            return self._wrapper(x)

    def _wrapper(self, x: Any) -> object:
        cls = type(x)
        if cls in (staticmethod, classmethod):
            return cls(self(x.__func__))
        if cls is property:
            return property(self(x.fget), self(x.fset), self(x.fdel))
        if cls is _CACHED_FUNCTION:
            cached = functools.lru_cache(**x.cache_parameters())(self(x.__wrapped__))
            # Called from here, it takes a tensor with a gradient for a key by its identity.
            return StandIn(cached, lambda *args, **kwargs: cached(*args, **kwargs))
        if isinstance(x, functools.partial):
            return cls(self(x.func), *self(x.args), **self(x.keywords))
        if isinstance(x, np.vectorize):
            return vectorize(self(x.pyfunc), x.otypes, excluded=x.excluded, signature=x.signature)
        if cls in (functools.cached_property, functools.partialmethod):
            new = copy.copy(x)
            self._copy_attributes(x, new)
            return new
        return self(x.__wrapped__) if hasattr(cls, "backend_used") else x  # as `tg.jit` gives

    def restore_classes(self, result: T) -> T:
        """Objects in the result become instances of the user's own classes."""
        waiting: list[Any] = [result] if self._classes else []
        seen = set()
        while waiting:
            x = waiting.pop()
            if id(x) not in seen and (type(x) in self._classes or type(x) in _CONTAINERS):
                seen.add(id(x))
                waiting += (
                    x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else ()
                )
                waiting += vars(x).values() if type(x).__dictoffset__ else ()
                if type(x) in self._classes:
                    object.__setattr__(x, "__class__", self._classes[type(x)])
        return result


def _private_handle(node: Node) -> Tensor:
    """A write to it changes neither the user's tensor nor, if the node is one, the parameter."""
    tensor = mode.interpreter.tensor_for(node)
    tensor._is_private = True
    return tensor
