"""`tg.jit`: keeps the programs of one function, and picks the one that fits each call."""

from __future__ import annotations

import functools
import operator
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.messages import LIBRARY, warn
from ..core.mode import mode
from ..core.tensor import Tensor
from ..transforms.trees import leaves, rebuild, tree_map
from .backends import BACKENDS, as_numpy
from .errors import JitError, Untraceable
from .guards import Guards
from .recording import Recording, record, same_program
from .replay import Replay
from .signature import Signature
from .source import MISS

MAX_SIGNATURES = 32  # kept per function; the least recently used goes first
MAX_VARIANTS = 4  # per signature: one for each way through the function's `if`s
FREE_TRACES = 12  # after these, traces get ever rarer, and the plain function fills the gaps
SECONDS_PER_BATCH = 0.05  # `repeat` comes back to Python this often, to hear of Ctrl-C

_FLOATS_VARY, _ALL_VARY, _NONE_VARY = Signature((float,)), Signature((float, int)), Signature(())


def jit(f: Callable[..., Any] | None = None, backend: str = "auto") -> Any:
    """Compile `f`. The result gives what `f` would give, with arrays in place of tensors.

    `backend` is "native" for machine code, "numpy" for straight-line NumPy, or "auto" to choose
    for each piece of the graph. Use it as `jit(f)`, `@jit` or `@jit(backend=...)`.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
    if f is None:
        return functools.partial(Compiled, backend=backend)
    if not callable(f):
        raise TypeError(f"tg.jit needs a function, not {type(f).__name__}")
    return Compiled(f, backend)


class Compiled:
    def __init__(self, f: Callable[..., Any], backend: str) -> None:
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__: Callable[..., Any] = f
        self.backend = backend
        self._replays: dict[Any, list[Replay]] = {}
        self._latest: Replay | None = None
        self._run: Callable[[Any, Any], Any] = lambda args, kwargs: MISS
        self._traces = self._wait = 0
        self._reason = ""  # why the plain function runs, if it does
        self._warned = False
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._run(args, kwargs)
        return self._search(args, kwargs) if result is MISS else result

    def _search(self, args: Any, kwargs: Any) -> Any:
        """The latest program does not fit: try the others, then a new trace, then `f` itself."""
        f = self.__wrapped__
        if mode.transforms or any(_is_open(x) for x in leaves((args, kwargs))):
            return f(*args, **kwargs)  # part of a larger graph
        key = _ALL_VARY.key((args, kwargs, mode.grad))
        with self._lock:
            variants = self._replays[key] = self._replays.pop(key, [])
            if len(self._replays) > MAX_SIGNATURES:
                del self._replays[next(iter(self._replays))]
        tried = self._latest
        for replay in list(variants):
            if replay is not tried and (result := replay.run(args, kwargs)) is not MISS:
                self._latest, self._run = replay, replay.run
                return result

        self._wait -= 1
        for placeholders in (True, False) if self._wait < 0 else ():
            with self._lock:
                self._traces += 1
                self._wait = min(2 ** max(self._traces - FREE_TRACES, 0) - 1, 4096)
                # An integer is mostly a size or a count, but one that keeps changing is data.
                traced = self._trace(args, kwargs, len(variants) >= 2, placeholders)
                if traced is None:
                    break
                if traced[0].keeps_graph:
                    return f(*args, **kwargs)
                replay = Replay(*traced, (args, kwargs), self.backend)
            if (result := replay.run(args, kwargs)) is not MISS:
                variants[:] = [replay, *variants[: MAX_VARIANTS - 1]]
                self._latest, self._run = replay, replay.run
                return result
            if not traced[0].approximate:
                break
        return self._plain(args, kwargs)

    def _plain(self, args: Any, kwargs: Any) -> Any:
        reason, self._reason = self._reason, ""
        result = self.__wrapped__(*args, **kwargs)  # if it fails too, its error is the one to see
        if reason and not self._warned:
            self._warned = True
            warn(f"tg.jit runs this function uncompiled, since {reason}", RuntimeWarning)
        if any(isinstance(x, Tensor) and x.requires_grad for x in leaves((args, kwargs))):
            return result
        return tree_map(lambda x: np.array(x._value) if isinstance(x, Tensor) else x, result)

    def _trace(
        self, args: Any, kwargs: Any, integers_vary: bool, placeholders: bool
    ) -> tuple[Recording, Guards, Signature] | None:
        f, call = self.__wrapped__, (args, kwargs)
        signatures = [_ALL_VARY] * integers_vary + [_FLOATS_VARY, _NONE_VARY]
        # Where a number cannot be a tensor, as in math.sqrt(x), it is tried as a constant.
        attempts = {len(s.variables(call)): s for s in reversed(signatures)}
        for signature in reversed(attempts.values()):
            guards = None
            try:
                guards = Guards([f, *signature.objects(call)])
                first = record(f, signature, args, kwargs, placeholders)
                guards.refuse_changes()
                second = first and record(f, signature, args, kwargs, placeholders)
            except JitError:
                raise
            except Exception as error:
                if guards:
                    guards.refuse_changes()
                self._reason = _reason(error)
                continue
            self._reason = ""
            if not (first and second):
                return None
            if not same_program(first.program, second.program):
                raise JitError(
                    "tg.jit cannot compile a function that computes something else on each call, "
                    "as from a random draw or a clock: get those numbers outside, and pass them "
                    "as an argument"
                )
            return first, guards, signature
        return None

    def repeat(self, steps: int, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function `steps` times, in a compiled loop, and stack the results."""
        if operator.index(steps) < 1:
            raise ValueError(f"repeat needs at least one step, not {steps}")
        if mode.transforms:
            results = [self(*args, **kwargs) for _ in range(steps)]
            return tree_map(lambda *items: np.stack(items), *results)
        self._wait = min(self._wait, 4096 // steps)
        first = self(*args, **kwargs)
        stacks = [_stack_for(x, steps) for x in leaves(first)]
        done, batch, result = 0, 2, first
        while True:
            for stack, x in zip(stacks, leaves(result), strict=True):
                if np.shape(x) != stack.shape[1:]:
                    raise ValueError("repeat cannot stack results whose shapes change")
                stack[done] = getattr(x, "_value", x)
            done += 1
            loop = self._latest and done < steps and self._latest.loop(args, kwargs)
            while loop and done < steps:
                began, stop = time.perf_counter(), min(done + batch, steps)
                done = loop.run(stacks, done, stop)
                if done < stop:
                    break  # a check failed: that step takes the usual way
                per_step = (time.perf_counter() - began) / batch
                batch = max(1, min(100 * batch, int(SECONDS_PER_BATCH / per_step)))
            if done == steps:
                return rebuild(first, stacks)
            result = self(*args, **kwargs)

    def _inspect(self, args: Any, kwargs: Any) -> tuple[Recording, Guards, Signature]:
        with self._lock:
            traced = self._trace(args, kwargs, False, True)
            if traced is None:
                reason = self._reason or "its gradient holds NaN or infinity"
                raise JitError(f"tg.jit cannot compile this function, since {reason}")
        return traced

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The program for these arguments, as NumPy. The function's effects do not take place."""
        return as_numpy(self._inspect(args, kwargs)[0].program)

    def backend_used(self, *args: Any, **kwargs: Any) -> str:
        """ "native", "numpy" or "mixed": what runs the program for these arguments."""
        if self._latest and self._latest.applies(args, kwargs):
            return self._latest.backend
        return Replay(*self._inspect(args, kwargs), (args, kwargs), self.backend).backend

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # a decorated function goes by its name, as a plain one does
        return Compiled, (self.__wrapped__, self.backend)


class _Method(functools.partial[Any]):
    """A compiled function in a class, bound to an instance."""

    def __getattr__(self, name: str) -> Any:
        if name == "repeat":
            return lambda steps, *args, **kw: self.func.repeat(steps, *self.args, *args, **kw)  # type: ignore[attr-defined]
        if name in ("source", "backend_used"):
            return types.MethodType(getattr(self.func, name), *self.args)
        raise AttributeError(name)


def _is_open(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and x.op is not None


def _stack_for(x: Any, steps: int) -> np.ndarray:
    x = np.asarray(getattr(x, "_value", x))
    return np.empty((steps, *x.shape), x.dtype if x.dtype.kind in "biuf" else object)


def _reason(error: Exception) -> str:
    if isinstance(error, Untraceable):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [
        f"\n  {f.filename}:{f.lineno}: {f.line}"
        for f in frames
        if not f.filename.startswith(LIBRARY)
    ]
    return f"it fails on tensors in place of arrays: {error}" + "".join(lines[-1:])
