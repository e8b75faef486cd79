"""Finds everything that a function can read from outside, and puts a guard on it.

Whenever a piece of the user's code is about to run for the first time, the walk follows what that
code names: globals, closure cells, defaults, attributes, and the items of containers. It errs on
the side of too much, as a needless guard costs only time. Tensors' values stay live, and need none.
An object of a kind that it does not know makes the function run uncompiled.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import io
import operator
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...common.libraries import is_written_in_c, module_of, package_of
from ...common.messages import source_line
from ...frontend.tensor import Tensor
from ...frontend.views import view_link
from ...graph.primitive import Primitive
from ..errors import Untraceable
from . import conditions, trust, type_tests
from .bytecode import mentions
from .conditions import ABSENT, Guard

MAX_OBJECTS = 200_000
_INTROSPECTION = {"__globals__", "__closure__", "__builtins__", "__subclasses__"}
_SEEDING = {"seed", "set_state", "setstate"}


@dataclass
class Namespace:
    """An object's attributes. Each is guarded once some code names it."""

    owner: object
    attributes: dict[str, object]
    of_library: bool = False  # a library's module: what it holds is taken on trust
    guarded: set[str] = field(default_factory=set)


class Reads:
    def __init__(self, roots: Iterable[object]) -> None:
        self.guards: list[Guard] = []
        self.draws: list[Guard] = []  # needed during the trace only: others may draw between calls
        self.codes: dict[int, types.CodeType] = {}  # the user's code that has run, by id
        self.stores: set[str] = set()  # see `Mentions`
        self.tests_types = self.compares_identity = self.reflects = False
        self._queue: list[tuple[object, str]] = []  # with the name by which each was reached
        self._seen: dict[object, object] = {}
        self._where: dict[str, tuple[types.CodeType, int]] = {}  # each name in the user's code
        self._named = {"__call__"}
        self._optional: set[str] = set()
        self._namespaces: list[Namespace] = []
        self._not_run: dict[int, list[tuple[types.FunctionType, str]]] = {}  # by their code
        self._caches: list[tuple[object, str]] = []
        self.follow(*roots)

    def enter(self, code: types.CodeType, variables: dict[str, object]) -> None:
        """The user's `code` is about to run with these globals."""
        if not self._is_new((id(code), id(variables)), variables):
            return
        self.codes[id(code)] = code
        found = mentions(code)
        for name, offset in found.offsets.items():
            if name not in self._where or name in found.optional:
                self._where[name] = code, offset
        for name in _INTROSPECTION & found.attributes:
            raise self._untraceable(name, "which leads past the guards")
        self._named |= found.attributes
        if code.co_name.startswith("__"):  # Python calls such a method without naming it
            self._named.add(code.co_name)
        self._optional |= found.optional
        self.stores |= found.stores
        self.reflects |= found.reflects
        self.tests_types |= type_tests.tests_types(code)
        self.compares_identity |= type_tests.compares_identity(code)
        for name in found.globals:
            if self._is_new((id(variables), name), None):
                self._keep(conditions.variable(variables, name), variables.get(name))
                if type_tests.is_renamed(variables.get(name), name):
                    raise self._untraceable(name, "a type test under another name")
                built_in = vars(builtins).get(name)  # IPython adds to these, and so may users
                if name not in variables and not trust.is_from_library(built_in):
                    self._keep(conditions.variable(vars(builtins), name), built_in)
        for name in found.imports:
            relative = f"{variables.get('__package__')}.{name}".rstrip(".")
            self._queue += [(sys.modules.get(m), name) for m in (name, package_of(name), relative)]
        for f, name in self._not_run.pop(id(code), ()):
            self._guard_function(f, name)
        self.follow()

    def follow(self, *objects: object) -> None:
        """Guard these objects too, and whatever the code so far can reach."""
        self._queue += [(x, "") for x in objects if id(x) not in self._seen]
        while self._queue or not objects:
            while self._queue:
                self._visit(*self._queue.pop())
            for namespace in self._namespaces:
                self._read_attributes(namespace)
            if not self._queue:
                return

    def reflect(self) -> None:
        """A library is about to read all the attributes of some object."""
        if not self.reflects:
            self.reflects = True
            self.follow()

    def finish(self) -> None:
        """After the trace: names that it may have read, and the caches that it may have filled."""
        for x in list(self._seen.values()) if "name" in self._named else ():
            if issubclass(type(x), Tensor) or type(x).__name__ == "Series":
                self.guards.append(Guard("name", "={0}.name", (x, getattr(x, "name", None))))
        for cls in [x.owner for x in self._namespaces if isinstance(x.owner, type)]:
            # A new attribute may hide another, or be a method that Python calls by itself.
            self.guards.append(Guard(cls.__name__, "len({0}) != {1}", (vars(cls), len(vars(cls)))))
        if _SEEDING & self._where.keys():  # it may have put a generator just where that stood
            self.guards += self.draws
        for f, name in self._caches:
            entries, held = _cache_of(f)
            self.guards += conditions.items(name, entries)
            self._is_new(id(entries), entries)
            self._queue += [(x, name) for x in held]
        self.follow()

    def identities(self) -> frozenset[int]:
        """The ids of the outside objects, for as long as the guards hold them."""
        return frozenset(id(x) for guard in self.guards for x in guard.objects)

    def line(self, name: str) -> str:
        return f"\n  {source_line(*self._where[name])}" if name in self._where else ""

    def _untraceable(self, name: str, what: str) -> Untraceable:
        return Untraceable(
            f"it reads {name or 'an object'}, {what}: read that outside, and pass the numbers as "
            "an argument" + self.line(name)
        )

    def _is_new(self, key: object, keep_alive: object) -> bool:
        new = key not in self._seen
        self._seen[key] = keep_alive
        return new

    def _keep(self, guard: Guard, value: object) -> None:
        self.guards.append(guard)
        self._queue.append((value, guard.name))

    def _visit(self, x: Any, name: str) -> None:
        cls: Any = type(x)
        if trust.reads_hidden_state(x):
            raise self._untraceable(name, "which depends on state that cannot be watched")
        if cls is Primitive or trust.is_constant(cls) or not self._is_new(id(x), x):
            return
        if len(self._seen) > MAX_OBJECTS:
            raise self._untraceable(name, f"which leads to over {MAX_OBJECTS:,} objects")
        if cls is types.FunctionType:
            self._visit_function(x, name)
        elif issubclass(cls, types.ModuleType):
            x = vars(x).get("__wrapped__", x)  # tinygraph.numpy counts as NumPy
            self._open(x, of_library=trust.is_trusted(vars(x)))
        elif issubclass(cls, type):
            if not trust.is_from_library(x):
                self._queue += [(part, name) for part in (*x.__bases__, cls)]
                self._open(x)
        else:
            self._visit_object(x, name)

    def _visit_function(self, f: types.FunctionType, name: str) -> None:
        of_library = trust.is_trusted(f.__globals__)
        if not of_library or vars(f):
            self._open(f)
        if of_library or id(f.__code__) in self.codes:
            self._guard_function(f, name)
        else:
            self._not_run.setdefault(id(f.__code__), []).append((f, name))

    def _guard_function(self, f: types.FunctionType, name: str) -> None:
        for variable, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
            if variable == "dispatch_cache":  # of functools.singledispatch; it changes no result
                self._is_new(id(cell.cell_contents), cell)
            elif self._is_new(id(cell), cell) and cell != types.CellType():
                value = cell.cell_contents
                self._keep(conditions.slot(variable, cell, "cell_contents", value), value)
        if not trust.is_trusted(f.__globals__):
            self.guards.append(conditions.slot(name, f, "__code__", f.__code__))
            for key in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(f, key):
                    self._keep(conditions.slot(name, f, key, defaults), defaults)

    def _visit_object(self, x: Any, name: str) -> None:
        """One rule for all: what its library classes give it, and then its attributes."""
        cls = type(x)
        bases = [base for base in cls.__mro__ if not trust.adds_no_state(base)]
        if (parts := self._known_parts(x, name)) is not None:
            bases = [base for base in bases if not trust.is_from_library(base)]
        elif any(map(is_written_in_c, bases)):
            what = "an iterator" if hasattr(x, "__next__") else f"a {cls.__name__}"
            raise self._untraceable(name, f"{what}, which cannot be watched for changes")
        self._queue += [(part, name) for part in (cls, *(parts or ()))]

        attributes = {key: getattr(x, key, ABSENT) for key in conditions.slots(cls)}
        if cls.__dictoffset__ or isinstance(x, threading.local):
            attributes.update(vars(x))
            if bases or parts is None:
                self.guards.append(conditions.no_new_attributes(name, x))
        if parts is not None and not bases:  # its private attributes hold only the library's caches
            attributes = {key: value for key, value in attributes.items() if key[0] != "_"}
        if any(map(trust.is_from_library, bases)):  # its methods may read any attribute
            for key, value in attributes.items():
                self._keep(conditions.attribute(name or key, x, key, value), value)
        elif bases or hasattr(x, "__dict__"):
            self._namespaces.append(Namespace(x, attributes))

    def _known_parts(self, x: Any, name: str) -> Iterable[object] | None:
        """Guards what a known library class holds, and gives the objects in it. Else None."""
        cls = type(x)
        is_a = functools.partial(issubclass, cls)  # an object may lie to `isinstance`
        if is_a(trust.CONTAINERS):
            if not is_a(tuple | frozenset):
                self.guards += conditions.items(name, x)
            held = [*x, *x.values()] if isinstance(x, Mapping) else [*x]
            held += [x.default_factory] if "default_factory" in dir(cls) else []
            return _changeable(held)
        if is_a(types.SimpleNamespace):
            return [vars(x)]
        if is_a(Tensor):
            flag = x._node.requires_grad
            self.guards.append(Guard(name, "={0}._node.requires_grad", (x, flag)))
            return [view.base] if (view := view_link(x)) else []
        if is_a(np.ndarray) or (hasattr(cls, "infer_objects") and hasattr(cls, "__array__")):
            array = np.asarray(x)
            hides_objects = array.dtype.hasobject and array.dtype != object
            if hides_objects or (is_a(np.ndarray) and hasattr(x, "mask")):
                raise self._untraceable(name, "whose contents cannot be watched for changes")
            self.guards += conditions.contents(name, x)
            return _changeable(array.flat) if array.dtype == object else []
        if trust.is_generator(x):
            self.draws.append(conditions.position(name, x))
            return []
        if cls is trust.CACHED_FUNCTION:
            self._caches.append((x, name))
            return [x.__wrapped__, *_cache_of(x)[1]]
        if is_a(functools.partial):
            is_unseen = type(f := x.func) is types.BuiltinFunctionType  # a call from C to C
            if is_unseen and not trust.is_pure(trust.module_of_builtin(f), f.__qualname__, False):
                raise self._untraceable(name, f"which calls {f.__qualname__}")
            return x.func, x.args, x.keywords
        if cls in (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType):
            owner = None if isinstance(x.__self__, types.ModuleType) else x.__self__
            return owner, getattr(x, "__func__", None)
        if cls.__name__.endswith(("cython_function_or_method", "cython_function")):
            return [] if trust.is_from_library(x) else None
        if is_a(io.IOBase):  # the hook sees all use of a file but iteration
            return [] if x in (sys.stdout, sys.stderr) or x.closed or not x.readable() else None
        if is_a(contextlib.ContextDecorator) and hasattr(x, "gen"):
            return [getattr(x, key, None) for key in ("func", "args", "kwds")]
        if cls in (operator.attrgetter, operator.methodcaller):
            self.reflects = True
            return gc.get_referents(x)
        if is_a((property, staticmethod, classmethod, slice, np.ufunc)):
            return [part for part in gc.get_referents(x) if type(part) is not dict]
        if cls is weakref.ref:
            self.guards.append(Guard(name, "={0}()", (x, x())))
            return [x()]
        is_wrapper = package_of(module_of(cls)) == "tinygraph" and not is_a(Primitive)
        is_wrapper &= bool(cls.__dictoffset__)
        return [vars(x)["__wrapped__"]] if is_wrapper and "__wrapped__" in vars(x) else None

    def _open(self, owner: object, of_library: bool = False) -> None:
        if self._is_new((id(owner), "attributes"), owner):
            self._namespaces.append(Namespace(owner, dict(vars(owner)), of_library))

    def _read_attributes(self, namespace: Namespace) -> None:
        owner, attributes = namespace.owner, namespace.attributes
        if owner is np and "random" in self._named:  # which it imports only when asked for it
            attributes.setdefault("random", np.random)
        keys = self._named & attributes.keys()
        if not namespace.of_library:
            if self.reflects:
                keys |= {key for key in attributes if not key.startswith("__")}
            if hasattr(owner, "__dict__"):
                keys |= self._optional
        if isinstance(owner, type):
            has_run = lambda x: type(x) is types.FunctionType and id(x.__code__) in self.codes
            keys |= {key for key, x in attributes.items() if has_run(x)}
        elif not namespace.of_library:  # what its class gives it now, it may have itself later
            given = [key for cls in type(owner).__mro__ for key in self._named & vars(cls).keys()]
            keys |= {key for key in given if key[:2] != "__" and hasattr(owner, "__dict__")}
        for key in sorted(keys - namespace.guarded):
            value = attributes.get(key, ABSENT)
            self.guards.append(conditions.attribute(key, owner, key, value))
            is_routine = namespace.of_library and callable(value) and trust.is_from_library(value)
            draws = is_routine and trust.is_generator(getattr(value, "__self__", None))
            if not is_routine or draws or trust.reads_hidden_state(value):
                self._queue.append((value, key))
        namespace.guarded |= keys


def _changeable(items: Iterable[object]) -> list[object]:
    return [item for item in items if type(item) not in (int, float, str)]


def _cache_of(f: object) -> tuple[dict[object, object], list[object]]:
    """The table of a cached function, and the keys and results that it holds."""
    held = [x for x in gc.get_referents(f) if x is not vars(f) and not isinstance(x, type)]
    table = next(x for x in reversed(held) if type(x) is dict)  # results come first
    is_bounded = f.cache_parameters()["maxsize"] is not None  # type: ignore[attr-defined]
    return table, [x for x in held if x is not table] if is_bounded else [*table.values()]
