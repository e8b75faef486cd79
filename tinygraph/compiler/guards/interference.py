"""Tells what a trace has changed from what other threads and signal handlers have."""

from __future__ import annotations

import contextlib
import itertools
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from ...common.libraries import STANDARD, library_of
from ...common.trees import subtrees
from ..errors import JitError, Untraceable, random_draw
from .conditions import broken
from .reads import Reads

LONGEST_WAIT = 1.0  # seconds, for a signal


class HeldSignals:
    """Within the block, signal handlers wait. Run in a trace, they would count as the function."""

    def __enter__(self) -> HeldSignals:
        self.waiting: list[tuple[int, FrameType | None, float]] = []
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        for number in signal.valid_signals():
            handler = signal.getsignal(number)
            if callable(handler) and handler is not signal.default_int_handler:
                with contextlib.suppress(ValueError):  # only the main thread runs handlers
                    signal.signal(number, self._hold)
                    self._handlers[number] = handler
        return self

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self.waiting.append((number, frame, time.monotonic()))

    def check(self) -> None:
        if self.waiting and time.monotonic() > self.waiting[0][2] + LONGEST_WAIT:
            raise Untraceable("a signal came while it was traced, and could wait no longer")

    def __exit__(self, *error: object) -> None:
        with contextlib.ExitStack() as last_first:  # each runs, even if one before it raises
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            for number, frame, _ in reversed(self.waiting):
                last_first.callback(self._handlers[number], number, frame)


class OtherThreads:
    """Where they were when the trace began."""

    def __init__(self) -> None:
        self.frames = sys._current_frames()
        del self.frames[threading.get_ident()]

    def may_have_run(self) -> bool:
        now = sys._current_frames()
        del now[threading.get_ident()]  # a cycle, which would keep the whole trace in memory
        return not all(
            now.get(key) is frame and _waits(frame) for key, frame in self.frames.items()
        )


def _waits(frame: FrameType) -> bool:
    """Whether this is a library's call that blocks. A pool's worker runs tasks within one frame."""
    library, module = library_of(frame.f_code.co_filename), frame.f_globals.get("__name__")
    blocking = ("threading", "selectors", "socket", "subprocess", "multiprocessing.connection")
    return module in blocking if library == STANDARD else bool(library)


def undo(reads: Reads, others: OtherThreads, made: Callable[[object], bool]) -> Exception | None:
    """Put back what the trace is known to have changed, and give the error for any change.

    If other threads have run, that is only known of the tensors that the trace has `made`.
    """
    draws, changes = broken(reads.draws), broken(reads.guards)
    alone = not others.may_have_run()
    could_write = lambda guard: reads.reflects or guard.store in (None, *reads.stores)
    suspects = [guard for guard in changes if not others.frames or could_write(guard)]
    holds_a_tensor = lambda value: any(made(x) for x, _ in itertools.islice(subtrees(value), 1000))
    for guard in draws + suspects:
        guard.undo(lambda value: alone or holds_a_tensor(value))

    if draws and alone:
        return random_draw(reads.line(draws[-1].name))
    if suspects:
        name = suspects[-1].name
        doubt = "" if alone else " (if another thread changed it, call again)"
        return JitError(
            f"tg.jit cannot compile a function that changes {name or 'an object outside it'}, as "
            "later calls would not: return the value and store it outside, or keep it in a "
            f"tg.Tensor and assign to its .value{doubt}" + reads.line(name)
        )
    if draws or changes:
        name = (draws + changes)[-1].name
        who = "it or another thread drew random numbers from" if draws else "another thread changed"
        return Untraceable(f"{who} {name or 'an object'} while it was traced" + reads.line(name))
    return None
