"""What the guards understand of libraries. A function that uses anything else runs uncompiled."""

from __future__ import annotations

import abc
import collections
import datetime
import enum
import functools
import operator
import random
import sys
import threading
import types
from collections.abc import Mapping

import numpy as np

from ...common.libraries import (
    STANDARD,
    is_written_in_c,
    library_of_module,
    library_of_object,
    module_of,
    package_of,
)

SCIENTIFIC = ("scipy", "pandas", "sklearn")
_TRUSTED = (STANDARD, "tinygraph", "numpy", *SCIENTIFIC)

# These modules' functions use nothing but their arguments, which are guarded.
_PURE = {
    "tinygraph", "numpy", *SCIENTIFIC, "abc", "bisect", "builtins", "cmath", "collections",
    "collections_abc", "contextlib", "copy", "copyreg", "dataclasses", "datetime", "enum",
    "fractions", "functools", "genericpath", "heapq", "inspect", "itertools", "json", "keyword",
    "math", "ntpath", "numbers", "operator", "pathlib", "posixpath", "random", "re",
    "secrets", "sre", "statistics", "string", "struct", "textwrap", "thread", "types", "typing",
    "unicodedata", "weakref", "weakrefset",
}  # fmt: skip
# Libraries use these for their own bookkeeping. From the user's code they could bring in anything.
_BOOKKEEPING = {"contextvars", "ctypes", "hashlib", "imp", "opcode", "sys", "warnings"}
_EXCEPT_IMPURE = {
    "print", "input", "breakpoint", "globals", "fromfile", "ndarray.tofile", "datetime.now",
    "datetime.utcnow", "datetime.today", "date.today", "start_new_thread", "start_joinable_thread",
    "geterr", "get_printoptions", "seterr", "set_printoptions", "__import__",
}  # fmt: skip
_EXCEPT_PURE = {
    "fspath", "_path_normpath", "_path_splitroot", "_path_splitroot_ex", "RLock", "getLogger",
    "_handle_fromlist", "_lock_unlock_module", "ModuleSpec.parent",  # for a module that is loaded
    "Logger.isEnabledFor",  # each of the following asks this first
    *[f"{owner}{name}" for owner in ("", "Logger.") for name in ("debug", "info", "warning")],
}  # fmt: skip

CONTAINERS = (dict, types.MappingProxyType, list, tuple, set, frozenset, collections.deque)
CACHED_FUNCTION = type(functools.cache(len))

# Such objects never change, unless by a call that the profiling hook sees.
_CONSTANT = (
    int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented),
    np.generic, np.dtype, type(np.sum), np.errstate, np.finfo, np.iinfo, types.MemberDescriptorType,
    types.GetSetDescriptorType, types.WrapperDescriptorType, types.MethodDescriptorType,
    types.GenericAlias, types.UnionType, types.CodeType, operator.itemgetter,
    type(threading.Lock()), type(threading.RLock()), random.SystemRandom,
    datetime.date, datetime.timedelta,
)  # fmt: skip
_CONSTANT_MODULES = {"re", "datetime", "pathlib", "fractions", "typing", "_abc", "os"}
_PASSIVE = (object, abc.ABC, threading.local, enum.Enum)


def is_trusted(variables: Mapping[str, object]) -> bool:
    """Whether these are a known library's globals. Any other code is guarded as the user's is."""
    return library_of_module(variables) in _TRUSTED


def is_from_library(x: object) -> bool:
    return library_of_object(x) in _TRUSTED


def is_pure(module: object, name: str, called_by_library: bool) -> bool:
    package = package_of(module)
    if called_by_library and package not in sys.stdlib_module_names:
        return name not in ("fromfile", "ndarray.tofile")  # NumPy, or an extension of its own
    package = package.lstrip("_")
    known = package in _PURE or (called_by_library and package in _BOOKKEEPING)
    return name in _EXCEPT_PURE or (known and name not in _EXCEPT_IMPURE)


def reads_hidden_state(x: object) -> bool:
    """The profiling hook does not see these read where an array lies, or decimal's precision."""
    is_decimal = type(x) is type and module_of(x) == "decimal"
    return is_decimal or x is np.shares_memory or x is np.may_share_memory


def module_of_builtin(function: types.BuiltinFunctionType) -> str | None:
    """For a method, that of the class in C which defines it."""
    owner = function.__self__
    if owner is None or isinstance(owner, types.ModuleType):
        return function.__module__ or getattr(owner, "__name__", "builtins")
    cls = owner if isinstance(owner, type) else type(owner)
    return function.__module__ or next(filter(is_written_in_c, cls.__mro__)).__module__


@functools.lru_cache(maxsize=1024)
def is_constant(cls: type) -> bool:
    """Whether its instances need no guard. That is never so for a subclass of the user's."""
    known = issubclass(cls, _CONSTANT) or package_of(module_of(cls)) in _CONSTANT_MODULES
    is_field = cls.__name__ == "_tuplegetter"  # of a named tuple
    is_record = issubclass(cls, np.void)  # a view of a structured array
    return (known or is_field) and is_from_library(cls) and not is_record


def adds_no_state(base: type) -> bool:
    """Nothing but attributes, which its methods do not read unseen by the profiling hook."""
    return base in _PASSIVE or is_constant(base) or module_of(base) == "logging"


def is_generator(x: object) -> bool:
    kinds: tuple[type, ...] = (random.Random,)
    if "numpy.random" in sys.modules:
        kinds += np.random.Generator, np.random.RandomState, np.random.BitGenerator
    return isinstance(x, kinds) and not isinstance(x, random.SystemRandom)
