"""Run the learner's code and see what it does: which lines run, and what its locals hold."""

from __future__ import annotations

import ast
import contextlib
import io
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

import numpy as np

from .source import definition, is_theirs

Line = tuple[CodeType, int]
MOST_LINES = 3_000_000  # of one run
MOST_FRAMES = 200  # whose locals are kept


class TooLong(BaseException):
    """The code ran more lines than it was given."""

    is_endless = False  # it was in a `while` loop, so the checker's sizes are not the cause


FAILURES = (Exception, SystemExit, TooLong)  # all that a run may end in, but for Ctrl-C


class Paused(BaseException):
    """The code reached the line at which it was to stop."""


class Watch:
    """Counting lines, not seconds, gives the same result on a busy machine."""

    # A process that may be ended can put clocks here: one for a run, and one for all searches.
    is_late: Callable[[], bool] = lambda: False
    alarm: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def __init__(
        self, limit: int = MOST_LINES, before: Callable[[Line], bool] | None = None
    ) -> None:
        self.limit = limit
        self.before = before  # is asked at the first visit of each line whether to stop there
        self.count = 0
        self.lines: dict[Line, None] = {}  # in the order of their first visit
        self.last: Line | None = None
        self.frames: list[tuple[CodeType, dict[str, object]]] = []  # as they returned

    def __enter__(self) -> Watch:
        self._alarm = contextlib.ExitStack()
        self._alarm.enter_context(Watch.alarm())
        self._outer = sys.gettrace()  # a debugger's, or that of a coverage tool
        sys.settrace(lambda frame, *_: self._see if is_theirs(frame.f_code.co_filename) else None)
        return self

    def __exit__(self, kind: type | None, *_: object) -> bool:
        sys.settrace(self._outer)
        self._alarm.close()
        return kind is Paused

    def _see(self, frame: FrameType, event: str, value: object) -> Callable:
        if event == "line":
            self.count += 1
            line = frame.f_code, frame.f_lineno
            if self.count > self.limit:
                raise self._too_long(frame)
            if line not in self.lines:
                if self.before and self.before(line):
                    while is_theirs(frame.f_code.co_filename) and frame.f_back:
                        self._keep(frame, None)
                        frame = frame.f_back
                    raise Paused
                self.lines[line] = None
            self.last = line
        elif event == "return":
            self._keep(frame, value)
        return self._see

    def _too_long(self, frame: FrameType) -> TooLong:
        error = TooLong(f"still running after {self.limit:,} lines")
        loops = [
            n for n in ast.walk(definition(frame.f_code) or ast.Pass()) if isinstance(n, ast.While)
        ]
        error.is_endless = any(n.lineno <= frame.f_lineno <= (n.end_lineno or 0) for n in loops)
        return error

    def _keep(self, frame: FrameType, result: object) -> None:
        if not (name := frame.f_code.co_name).startswith("<"):
            self.frames.append((frame.f_code, {**frame.f_locals, f"{name}_result": result}))
            del self.frames[:-MOST_FRAMES]


def seed() -> None:
    """Dropout then draws the same mask in every run."""
    np.random.seed(0)
    random.seed(0)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Hide prints and warnings, and leave the random generators as they were."""
    before = np.random.get_state(), random.getstate()
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])
