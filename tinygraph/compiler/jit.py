"""`tg.jit`: keeps the programs of one function, and picks the one that fits each call."""

from __future__ import annotations

import functools
import operator
import os
import sys
import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..common.messages import warn
from ..common.nesting import nesting
from ..common.trees import leaves, tree_map
from ..frontend.interpreter import mode
from ..frontend.tensor import Tensor
from .attempts import Trace, traces
from .errors import JitError, Untraceable
from .guards.calls import without_collector
from .guards.type_tests import divergence, path_through
from .python.replay import Replay, Run
from .python.steps import BACKENDS, as_numpy
from .repeat import repeat
from .source import MISS
from .tracing.arguments import ALL_VARY, Args, Call, Keywords, parts
from .tracing.float_errors import SETTINGS, are_strict
from .tracing.recording import Function

MAX_SIGNATURES = 32  # kept per function; the least recently used goes first
MAX_VARIANTS = 4  # per signature: one for each way through the function's `if`s
FREE_TRACES = 16  # per function, and at most MAX_VARIANTS + 1 for a signature ...
REST = 10  # ... after which the plain function runs, this many times as long as a trace took
STREAK = 8  # after so many misses in a row, only one call in so many tries the programs


def jit(f: Function | None = None, backend: str = "auto") -> Any:
    """Compile `f`. The result gives what `f` would give, with arrays in place of tensors.

    `backend` is "native" for machine code, "numpy" for plain NumPy calls, or "auto" to choose
    for each piece of the graph. Use it as `jit(f)`, `@jit` or `@jit(backend=...)`.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
    if f is None:
        return functools.partial(Compiled, backend=backend)
    if not callable(f):
        raise TypeError(f"tg.jit needs a function, not {type(f).__name__}")
    return Compiled(f, backend)


@dataclass
class Variants:
    """The programs for arguments of one structure, shape and dtype."""

    replays: list[Replay] = field(default_factory=list)
    traces: int = 0
    misses: int = 0  # in a row
    reason: str = ""  # why the last trace was of no use
    keeps_graph: bool = False  # the result carries a gradient, so only the plain function will do


class Compiled:
    def __init__(self, f: Function, backend: str) -> None:
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__: Function = f
        self.backend = backend
        self._variants: dict[Hashable, Variants] = {}
        self._latest: Replay | None = None
        self._run: Run = _miss
        self._traces = 0
        self._next_trace = 0.0
        self._warned = False
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        result = self._run(args, kwargs)
        return self._search(args, kwargs) if result is MISS else result

    @property
    def _lock(self) -> threading.RLock:
        """One per process: a fork may come while another thread holds its parent's."""
        return self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.RLock())

    def _search(self, args: Args, kwargs: Keywords) -> object:
        """The latest program does not fit: try the others, then a new trace, then `f` itself."""
        call, tried = (args, kwargs), [self._latest]
        has_graph = lambda x: isinstance(x, Tensor) and x.requires_grad and x.op
        if nesting.transforms or any(has_graph(x) for x, _ in parts(call)):
            return self.__wrapped__(*args, **kwargs)  # as a part of a larger graph
        if are_strict(SETTINGS.get()):
            return self._plain(Variants(), call, [])
        variants = self._variants_for(call)
        is_worth_trying = variants.misses < STREAK or not variants.misses % STREAK
        if is_worth_trying and (result := self._try(variants, call, tried)) is not MISS:
            return result
        variants.misses += 1
        if variants.misses >= STREAK:
            self._latest, self._run = None, _miss

        unproven: list[Trace] = []
        if self._may_trace(variants):
            with self._lock, without_collector():  # another thread may have compiled it meanwhile
                result = self._try(variants, call, tried)
                if result is MISS:
                    result = self._compile(variants, call, unproven)
            if result is not MISS:
                return result
        try:
            result = self._plain(variants, call, unproven)
        except Exception:
            variants.reason = ""  # the fault was not the trace's
            raise
        if variants.reason and not self._warned:
            self._warned = True
            warn(f"tg.jit runs this function uncompiled, since {variants.reason}", RuntimeWarning)
        return result

    def _variants_for(self, call: Call) -> Variants:
        key = ALL_VARY.key(call), mode.grad
        with self._lock:
            variants = self._variants[key] = self._variants.pop(key, Variants())
            if len(self._variants) > MAX_SIGNATURES:
                del self._variants[next(iter(self._variants))]
        return variants

    def _try(self, variants: Variants, call: Call, tried: list[Replay | None]) -> object:
        for replay in variants.replays:
            if replay not in tried:
                tried.append(replay)
                if (result := replay.run(*call)) is not MISS:
                    self._latest, self._run, variants.misses = replay, replay.run, 0
                    return result
        return MISS

    def _may_trace(self, variants: Variants) -> bool:
        free = self._traces < FREE_TRACES and variants.traces <= MAX_VARIANTS
        return not variants.keeps_graph and (free or time.perf_counter() > self._next_trace)

    def _compile(self, variants: Variants, call: Call, unproven: list[Trace]) -> object:
        """Trace, compile and run. Traces that the plain function must confirm go to `unproven`."""
        began, result = time.perf_counter(), MISS
        # An integer is mostly a size or a count, but one that keeps changing is data.
        integers_vary = len(variants.replays) >= 2
        variants.reason = ""
        try:
            for placeholders in (True, False):
                found = traces(self.__wrapped__, call, integers_vary, placeholders)
                variants.keeps_graph = bool(found) and found[0].recording.keeps_graph
                if not found and variants.replays:  # a line search may meet many such NaNs
                    variants.traces += MAX_VARIANTS
                if not found or variants.keeps_graph:
                    break
                if found[0].path is not None:
                    unproven += found
                    break
                replay = Replay(found[0], call, self.backend)
                if (result := replay.run(*call)) is not MISS:
                    self._adopt(variants, replay)
                if result is not MISS or not found[0].recording.skipped_values:
                    break
        except Untraceable as error:
            variants.reason = str(error)
        self._traces += 1
        variants.traces += 1
        self._next_trace = 0
        self._charge(began)
        return result

    def _charge(self, began: float) -> None:
        now = time.perf_counter()
        self._next_trace = max(self._next_trace, now) + REST * (now - began)

    def _adopt(self, variants: Variants, replay: Replay) -> None:
        variants.replays = [replay, *variants.replays[: MAX_VARIANTS - 1]]
        self._latest, self._run, variants.misses = replay, replay.run, 0

    def _plain(self, variants: Variants, call: Call, unproven: list[Trace]) -> object:
        """Run `f` itself, and give what a compiled program would."""
        f, (args, kwargs) = self.__wrapped__, call
        backwards = nesting.backwards
        if not unproven or sys.gettrace():  # a debugger or a coverage tool keeps its hook
            result = f(*args, **kwargs)
        else:
            codes = {key: c for trace in unproven for key, c in trace.reads.codes.items()}
            with path_through(codes) as path:
                result = f(*args, **kwargs)
            began = time.perf_counter()
            if trace := next((trace for trace in unproven if trace.path == path), None):
                self._adopt(variants, Replay(trace, call, self.backend))
            else:
                variants.reason = divergence(unproven[-1].path or set(), path, codes)
            self._charge(began)
        tensors = [x for x in leaves(result) if isinstance(x, Tensor)]
        is_open = mode.grad and nesting.backwards == backwards
        if not tensors or (is_open and any(x.requires_grad for x in tensors)):
            return result  # the caller may yet differentiate it
        return tree_map(lambda x: np.array(x.value) if isinstance(x, Tensor) else x, result)

    def repeat(self, steps: int, /, *args: object, **kwargs: object) -> Any:
        """Call the function `steps` times, in a compiled loop, and stack the results."""
        if operator.index(steps) < 1:
            raise ValueError(f"repeat needs at least one step, not {steps}")
        step = functools.partial(self, *args, **kwargs)
        if nesting.transforms:
            return tree_map(lambda *items: np.stack(items), *[step() for _ in range(steps)])
        return repeat(steps, step, lambda: self._latest, (args, kwargs))

    def _inspect(self, call: Call) -> Trace:
        try:
            with self._lock:
                found = traces(self.__wrapped__, call, integers_vary=False, placeholders=True)
        except Untraceable as error:
            reason = str(error)
        else:
            reason = "" if found else "its gradient holds NaN or infinity"
            if found and found[0].path is not None:  # only a call can tell
                reason = self._variants_for(call).reason
        if reason:
            raise JitError(f"tg.jit cannot compile this function, since {reason}")
        return found[0]

    def source(self, /, *args: object, **kwargs: object) -> str:
        """The program for these arguments, as NumPy. The function's effects do not take place."""
        return as_numpy(self._inspect((args, kwargs)).recording.program)

    def backend_used(self, /, *args: object, **kwargs: object) -> str:
        """What runs the program for these arguments: "native", "numpy" or "mixed"."""
        if (latest := self._latest) and latest.check_guards(args, kwargs) is not MISS:
            return latest.backend
        return Replay(self._inspect((args, kwargs)), (args, kwargs), self.backend).backend

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        # A decorated function goes by its name, as a plain one does.
        return name if found is self else (Compiled, (self.__wrapped__, self.backend))


class _Method(functools.partial[Any]):
    """A compiled function in a class, bound to an instance."""

    func: Compiled

    def repeat(self, steps: int, /, *args: object, **kwargs: object) -> Any:
        return self.func.repeat(steps, *self.args, *args, **kwargs)

    def source(self, /, *args: object, **kwargs: object) -> str:
        return self.func.source(*self.args, *args, **kwargs)

    def backend_used(self, /, *args: object, **kwargs: object) -> str:
        return self.func.backend_used(*self.args, *args, **kwargs)


def _miss(args: Args, kwargs: Keywords) -> object:
    return MISS
