"""Everything that a function can read from outside, and the checks that it has not changed.

The walk starts at the function and follows what its code names: globals, closure cells, defaults,
attributes, and the items of containers, on into the functions that it finds. It errs on the side
of too much, since a needless guard costs only time. Tensors need none: their values stay live.
"""

from __future__ import annotations

import collections
import dis
import enum
import functools
import operator
import pathlib
import random
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.data import SHARE_FROM_BYTES, same_bits
from ..core.messages import source_line
from ..core.op import Op
from ..core.tensor import Tensor
from .errors import JitError, Untraceable
from .source import MISS, Source

MAX_OBJECTS = 200_000

# Libraries whose functions are taken to depend on their arguments alone ...
_TRUSTED = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "sklearn", "tinygraph"}
# ... except for these.
_VOLATILE = {
    "time", "datetime", "os", "posix", "nt", "secrets", "uuid", "sys", "socket", "subprocess",
    "io", "_io", "pathlib", "logging",
}  # fmt: skip
_VOLATILE_BUILTINS = {"open", "input", "eval", "exec", "globals"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_IMMUTABLE = (
    bool, int, float, complex, str, bytes, range, slice, type(None), type(...), np.generic,
    np.dtype, np.ufunc, enum.Enum, pathlib.PurePath, type(np.sum), np.errstate,
    types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType,
    types.MethodDescriptorType, operator.itemgetter, np.finfo,
)  # fmt: skip
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Guard(NamedTuple):
    template: str  # a condition on `{0}`, `{1}`, ... that is true once something has changed
    objects: tuple[Any, ...]
    name: str  # by which the user's code reaches it


class Guards:
    def __init__(self, roots: list[Any]) -> None:
        self.guards: list[Guard] = []
        self._seen: dict[int, Any] = {}
        self._queue = [(root, "") for root in roots]
        self._where: dict[str, tuple[types.CodeType, int]] = {}  # each name in the user's code
        self._open: list[tuple[Any, dict[str, Any]]] = []  # attributes that no code names so far
        self._generators: list[tuple[Any, str, str]] = []
        while self._queue:
            while self._queue:
                self._visit(*self._queue.pop())
            self._follow_named_attributes()

    def write(self, source: Source) -> None:
        """Lines that miss if anything has changed."""
        _write(source, self.guards)

    def refuse_changes(self) -> None:
        """After a trace: raise if the function itself changed any of this."""
        for generator, state, name in self._generators:
            if _state(generator) != state:
                raise JitError(
                    "tg.jit cannot compile a function that draws random numbers, as every call "
                    "would repeat one draw: draw them outside, and pass them as an argument"
                    + self._line(name)
                )
        if _hold(self.guards):
            return
        name = next(guard.name for guard in self.guards if not _hold([guard]))
        raise JitError(
            f"tg.jit cannot compile a function that changes {name or 'an object outside it'}, as "
            "later calls would not: return the value and store it outside, or keep it in a "
            "tg.Tensor and assign to its .value" + self._line(name)
        )

    def _line(self, name: str) -> str:
        return f"\n  {source_line(*self._where[name])}" if name in self._where else ""

    def _untraceable(self, name: str, what: str) -> Untraceable:
        return Untraceable(
            f"it reads {name or 'an object'}, {what}: read that outside, and pass the numbers as an "
            "argument" + self._line(name)
        )

    def _guard(self, name: str, template: str, *objects: Any) -> None:
        self.guards.append(Guard(template, objects, name))

    def _holds(self, name: str, expression: str, owner: Any, key: Any, value: Any) -> None:
        self._guard(name, f"={expression}", owner, key, value)
        self._queue.append((value, name))

    def _visit(self, x: Any, name: str) -> None:
        if isinstance(x, _IMMUTABLE) or id(x) in self._seen or type(x) is Op:
            return
        self._seen[id(x)] = x
        if len(self._seen) > MAX_OBJECTS:
            raise self._untraceable(name, f"which leads to over {MAX_OBJECTS:,} objects")
        if isinstance(x, Tensor):
            self._guard(name, "{0}.requires_grad is not {1}", x, x.requires_grad)
        elif isinstance(x, np.ndarray) or _package(type(x)) == "pandas":
            self._visit_array(x, name)
        elif isinstance(x, _GENERATORS):
            self._generators.append((x, _state(x), name))
        elif isinstance(x, types.FunctionType):
            self._visit_function(x, name)
        elif isinstance(x, types.MethodType | types.BuiltinFunctionType) or hasattr(
            type(x), "__self__"
        ):
            self._queue += [(getattr(x, part, None), name) for part in ("__self__", "__func__")]
        elif isinstance(x, functools.partial):
            self._queue += [(part, name) for part in (x.func, x.args, x.keywords)]
        elif isinstance(x, property):
            self._queue += [(x.fget, name), (x.fset, name)]
        elif isinstance(x, types.ModuleType):
            self._visit_module(x, name)
        elif isinstance(x, type):
            self._visit_class(x, name)
        elif hasattr(type(x), "backend_used") or isinstance(x, staticmethod | classmethod):
            self._queue.append((x.__wrapped__, name))
        elif hasattr(type(x), "__next__"):
            raise self._untraceable(name, "an iterator, which gives something else each time")
        else:
            self._visit_object(x, name)

    def _visit_array(self, x: Any, name: str) -> None:
        array = np.array(x)
        if array.dtype.hasobject or (isinstance(x, np.ndarray) and hasattr(x, "mask")):
            raise self._untraceable(name, "whose contents cannot be watched for changes")
        if type(x) is np.ndarray and x.nbytes < SHARE_FROM_BYTES:
            self._guard(name, "{0}.shape != {1} or {0}.tobytes() != {2}", x, x.shape, x.tobytes())
        else:
            self._guard(name, "not {0}(np.asarray({1}), {2})", same_bits, x, array)
        for labels in getattr(x, "axes", ()):  # of a pandas frame or series
            self._guard(name, "not any(axis is {1} for axis in {0}.axes)", x, labels)

    def _visit_function(self, f: types.FunctionType, name: str) -> None:
        code, package = f.__code__, f.__globals__.get("__name__", "").partition(".")[0]
        if package in _VOLATILE:
            raise self._untraceable(name, "which depends on the world outside")
        for variable, cell in zip(code.co_freevars, f.__closure__ or ()):
            if _is_bound(cell):
                self._holds(variable, "{0}.cell_contents", cell, None, cell.cell_contents)
        if package in _TRUSTED and not _is_users_file(f):
            return
        self._guard(name, "{0}.__code__ is not {1}", f, code)
        self._queue += [(f.__defaults__, name), (f.__kwdefaults__, name)]
        self._open.append((f, dict(vars(f))))
        for inner, instruction in _instructions(code):
            word = instruction.argval
            if not isinstance(word, str):
                continue
            self._where.setdefault(word, (inner, instruction.offset))
            if instruction.opname == "IMPORT_NAME":
                self._queue.append((sys.modules.get(word), word))
            elif instruction.opname.endswith(("_GLOBAL", "LOAD_NAME")):
                if word in f.__globals__:
                    self._holds(word, "{0}[{1}]", f.__globals__, word, f.__globals__[word])
                elif instruction.opname == "STORE_GLOBAL":
                    self._guard(word, "{1} in {0}", f.__globals__, word)
                elif word in _VOLATILE_BUILTINS:
                    raise self._untraceable(word, "which depends on the world outside")

    def _visit_module(self, module: types.ModuleType, name: str) -> None:
        package = module.__name__.partition(".")[0]
        if package in _VOLATILE:
            raise self._untraceable(name, "which depends on the world outside")
        if package == "numpy":
            self._queue.append((np.random.normal.__self__, "random"))  # type: ignore[attr-defined]
        elif package == "random":
            self._queue.append((random.random.__self__, name))  # type: ignore[attr-defined]
        elif package not in _TRUSTED:
            self._open.append((module, dict(vars(module))))

    def _visit_class(self, cls: type, name: str) -> None:
        if _package(cls) in _VOLATILE or _package(cls) == "_datetime":
            raise self._untraceable(name, "which depends on the world outside")
        if _package(cls) in _TRUSTED:
            return
        self._queue += [(base, name) for base in cls.__bases__]
        attributes = dict(vars(cls))
        for key, value in vars(cls).items():
            if key.startswith("__") and key.endswith("__") or key == "_abc_impl":
                del attributes[key]
                if isinstance(value, types.FunctionType):  # Python calls these without naming them
                    self._holds(key, "{0}.__dict__[{1}]", cls, key, value)
        self._open.append((cls, attributes))

    def _visit_object(self, x: Any, name: str) -> None:
        self._queue.append((type(x), name))
        container = isinstance(x, dict | list | tuple | set | frozenset | collections.deque)
        if isinstance(x, dict):
            self._guard(name, "[*{0}] != {1}", x, list(x))
            for key, value in x.items():
                self._holds(name, "{0}[{1}]", x, key, value)
        elif container:
            self._queue += [(item, name) for item in x]
            if not isinstance(x, tuple | frozenset):
                self._guard(name, "not {0}({1}, {2})", _same_items, x, list(x))

        slots = [key for cls in type(x).__mro__ for key, slot in vars(cls).items()
                 if isinstance(slot, types.MemberDescriptorType) and not key.startswith("__")]  # fmt: skip
        attributes = {key: getattr(x, key) for key in slots if hasattr(x, key)}
        if hasattr(x, "__dict__"):
            attributes.update(vars(x))
            self._guard(name, "len({0}.__dict__) != {1}", x, len(vars(x)))
        elif not (container or slots or type(x) is object or _package(type(x)) not in _TRUSTED):
            raise self._untraceable(name, f"a {type(x).__name__}, which cannot be watched")
        # A library's own methods may read any attribute; a namespace has no methods.
        if any(_package(cls) in _TRUSTED and cls not in _PASSIVE for cls in type(x).__mro__):
            for key in list(attributes):
                self._holds(name or key, _attribute(x, key), x, key, attributes.pop(key))
        self._open.append((x, attributes))

    def _follow_named_attributes(self) -> None:
        any_attribute = not _ANY_ATTRIBUTE.isdisjoint(self._where)
        for owner, attributes in self._open:
            everything = any_attribute and not isinstance(owner, types.ModuleType | type)
            for key in [key for key in attributes if everything or key in self._where]:
                self._holds(key, _attribute(owner, key), owner, key, attributes.pop(key))


_PASSIVE = (object, types.SimpleNamespace)


def _attribute(owner: Any, key: str) -> str:
    return "{0}.__dict__[{1}]" if key in getattr(owner, "__dict__", ()) else "getattr({0}, {1})"


def _write(source: Source, guards: list[Guard]) -> None:
    if guards:
        source.add("try:")
        for guard in guards:
            source.add(f"    if {_condition(source, guard)}: return MISS")
        source.add("except (AttributeError, LookupError, TypeError, ValueError): return MISS")


def _hold(guards: list[Guard]) -> bool:
    source = Source()
    _write(source, guards)
    source.add("return True")
    return source.function("hold()")() is not MISS


def _condition(source: Source, guard: Guard) -> str:
    names = [source.supply(x) for x in guard.objects]
    if guard.template.startswith("="):  # an expression that must still give the last object
        return source.differs(guard.template[1:].format(*names), guard.objects[-1])
    return guard.template.format(*names)


def _instructions(code: types.CodeType) -> Iterator[tuple[types.CodeType, dis.Instruction]]:
    yield from ((code, instruction) for instruction in dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_bound(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _is_users_file(f: types.FunctionType) -> bool:
    """A user's `code.py` or `test` package is not the standard library's."""
    package = f.__globals__.get("__name__", "").partition(".")[0]
    standard = f.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))
    return package in sys.stdlib_module_names and not standard


def _same_items(items: Any, saved: list[Any]) -> bool:
    return len(items) == len(saved) and all(map(operator.is_, items, saved))


def _state(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return str(hash(generator.getstate()))
    if isinstance(generator, np.random.RandomState):
        _, key, *position = generator.get_state()
        return str((hash(np.asarray(key).tobytes()), position))
    return str(generator.bit_generator.state)
