"""Python's profiling hook reports every call that a function makes while it is traced.

So only code that really runs is guarded. A call that is not known to be pure, such as `print` or
`time.time`, is stopped before it has any effect.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FrameType
from typing import Any

import numpy as np

from ...common.libraries import is_written_in_c, package_of
from ...common.messages import source_line
from ...common.nesting import REAL_GLOBALS
from ...source.sites import PACKAGE
from ..errors import Untraceable, random_draw
from . import trust
from .bytecode import ITEMS
from .conditions import Guard
from .interference import HeldSignals
from .reads import Reads

_MESSAGES = ("warnings", "_py_warnings", "linecache")  # these use files only to show a warning
_READING = {"get", "items", "keys", "values", "copy", "index", "count"}  # a container's methods
_WRITING = {"bisect", "collections", "heapq", "operator", "random"}  # these may write into one

# Through `partial`, another profiler is told of no call that it would never see return.
_set_profiler = functools.partial(sys.setprofile)


class _Stop(BaseException):
    """Ends the trace. It is no `Exception`, so that the traced code does not catch it."""


class CallMonitor:
    def __init__(self, reads: Reads, signals: HeldSignals) -> None:
        self.reads, self.signals = reads, signals
        self._error: Exception | None = None
        self._importing: FrameType | None = None

    def run(self, f: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        resume_profiler = _resumption(sys.getprofile())
        with contextlib.suppress(_Stop), without_collector():
            _set_profiler(self.hook)
            try:
                result = f(*args, **kwargs)
            finally:
                _set_profiler(None)
                resume_profiler()
        if self._error:
            raise self._error
        return result

    def hook(self, frame: FrameType, event: str, arg: Any) -> None:
        if frame.f_code.co_filename.startswith(PACKAGE):
            return
        try:
            if self._importing:  # a module is run once only, by the plain function too
                if event == "return" and frame is self._importing:
                    self._importing = None
                    self.reads.follow(arg)
            elif event == "c_call":
                self._call_into_c(frame, arg)
            elif event == "call" and _is_library(frame):
                self._call_into_library(frame)
            elif event == "call":
                self.signals.check()
                real = frame.f_globals.get(REAL_GLOBALS, frame.f_globals)  # see `tg.record`
                self.reads.enter(frame.f_code, real)
        except Exception as error:
            self._error = error
            raise _Stop from None

    def _call_into_c(self, frame: FrameType, function: BuiltinFunctionType) -> None:
        if function.__name__ == "urandom":
            raise random_draw(_users_line(frame))
        self.signals.check()
        if isinstance(function.__self__, trust.CONTAINERS) and function.__name__ not in _READING:
            self.reads.stores.add(ITEMS)
        self._require_pure(trust.module_of_builtin(function), function.__qualname__, frame)

    def _call_into_library(self, frame: FrameType) -> None:
        module, name = frame.f_globals["__name__"], frame.f_code.co_qualname
        caller = frame.f_back or frame
        if name in ("_find_and_load", "_get_module_lock.<locals>.cb"):  # an import, and its end
            self._importing = frame
        elif name.startswith("_Environ."):
            _refuse(frame, "uses os.environ")
        elif not (_is_library(caller) or module == "os" or module.startswith("namedtuple_")):
            self._require_pure(module, name, caller)  # its calls into C are checked in turn

        if package_of(module) in trust.SCIENTIFIC:  # they draw from it when given no seed
            self.reads.follow(np.random.random)
        elif module in ("copy", "copyreg", "inspect") or name in ("asdict", "astuple", "replace"):
            self.reads.reflect()
        elif name.startswith("singledispatch"):
            self.reads.tests_types = True
        elif name == "Random.seed" and frame.f_locals["a"] is None:
            raise random_draw(_users_line(frame))
        elif name == "Logger.isEnabledFor":  # a message that is switched off does no harm
            logger, level = frame.f_locals["self"], frame.f_locals["level"]
            if logger.isEnabledFor(level):
                _refuse(frame, "logs a message")
            self.reads.guards.append(Guard("", "{0}({1})", (logger.isEnabledFor, level)))

    def _require_pure(self, module: str | None, name: str, caller: FrameType) -> None:
        if package_of(module).lstrip("_") in _WRITING:
            self.reads.stores.add(ITEMS)
        if not trust.is_pure(module, name, _is_library(caller)):
            _refuse(caller, f"calls {name}")


def _is_library(frame: FrameType) -> bool:
    """The methods that `dataclass` writes are the user's, whatever their globals."""
    if frame.f_code.co_filename == "<string>":
        return str(frame.f_globals.get("__name__")).startswith(("tinygraph.", "namedtuple_"))
    return trust.is_trusted(frame.f_globals)


def _refuse(frame: FrameType, what: str) -> None:
    if not any(f.f_globals.get("__name__") in _MESSAGES for f in _up_to_the_user(frame)):
        raise Untraceable(
            f"it {what}, which later calls would not: do that outside, and pass numbers in as "
            "arguments and out as results" + _users_line(frame)
        )


def _up_to_the_user(frame: FrameType) -> list[FrameType]:
    frames = [frame]
    while frame.f_back and _is_library(frame):
        frames.append(frame := frame.f_back)
    return frames


def _users_line(frame: FrameType) -> str:
    frame = _up_to_the_user(frame)[-1]
    return f"\n  {source_line(frame.f_code, frame.f_lasti)}"


def _resumption(profiler: Any) -> Callable[[], object]:
    """What hands the hook back to the profiler that has it now."""
    if any(base.__module__ == "_lsprof" for base in type(profiler).__mro__):  # cProfile
        return functools.partial(profiler.enable)
    is_python = profiler is None or type(profiler).__module__ in ("builtins", "functools")
    if not is_python and any(map(is_written_in_c, type(profiler).__mro__[:-1])):
        raise Untraceable("tracing would stop the profiler: call the function before that starts")
    return functools.partial(sys.setprofile, profiler)


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    """The garbage collector's callbacks are not the function's, and it is slow on a long graph."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
