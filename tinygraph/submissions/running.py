"""Check each file in a confined process of its own, and reach the verdict outside it.

The process sends numbers and text as JSON. Nothing that it sends is unpickled or run.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from ..checking.check.slopes import Slopes
from ..checking.code import roles
from ..checking.report import Place
from ..network.check import are_right
from .confinement import FILE_BYTES, environment, installed
from .gathering import HandIn
from .reading import Unusable
from .results import Part, Result, Task

SPARE_SECONDS = 60  # on top of the time limit, to find the call and the line on a busy machine
OUT_OF_TIME = "tinygraph ran out of time looking for a way to call it: raise --timeout"
START = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.child import main; main()"
STACK_LINE = re.compile(r'File "<(?:submission|cell (\d+))>", line (\d+) in (\S+)')


def check_files(hand_ins: Sequence[HandIn], task: Task, jobs: int) -> list[Result]:
    """One result for each, in the same order."""
    running: set[subprocess.Popen[bytes]] = set()
    pool = ThreadPoolExecutor(jobs)
    try:
        return list(pool.map(lambda hand_in: _check(hand_in, task, running), hand_ins))
    finally:  # also after Ctrl-C, which a process in a session of its own does not get
        pool.shutdown(wait=False, cancel_futures=True)
        for process in list(running):
            _end(process)


def _check(hand_in: HandIn, task: Task, running: set[subprocess.Popen[bytes]]) -> Result:
    try:
        sources = hand_in.sources()
    except Unusable as error:
        return Result.of(hand_in, [(Part("", message=str(error)), "unusable")], {})
    parts = _run({"task": asdict(task), "sources": sources, "packages": installed()}, task, running)
    judged = [(part, _status(part, task)) for part in parts]
    return Result.of(hand_in, judged, sources[hand_in.path] if task.pictures else {})


def _status(part: Part, task: Task) -> str:
    if part.failure:
        return part.failure
    try:
        if part.gradients or task.is_network:
            right = are_right(task.network(), part.gradients)
        else:
            right = bool(part.evidence) and all(Slopes(*slopes).agree for slopes in part.evidence)
    except (TypeError, ValueError, OverflowError):
        right = False
    return "ok" if right else "wrong"


def _run(
    request: dict[str, object], task: Task, running: set[subprocess.Popen[bytes]]
) -> list[Part]:
    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    path = [*[entry for entry in sys.path[1:] if os.path.isabs(entry)], package]
    with (
        tempfile.TemporaryDirectory(prefix="tinygraph-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as errors,
    ):
        command = [sys.executable, "-B", "-c", START, *path]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=out, stderr=errors,
            cwd=folder, env=environment(folder), start_new_session=True,
        )  # fmt: skip
        running.add(process)
        try:
            process.communicate(json.dumps(request).encode(), task.seconds + SPARE_SECONDS)
        except subprocess.TimeoutExpired:
            return [Part("", failure="unusable", message=OUT_OF_TIME)]
        finally:
            _end(process)
            running.discard(process)
        out.seek(0)
        errors.seek(0)
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            return [Part.from_json(part) for part in json.loads(out.read(FILE_BYTES))]
        return [_stopped(errors.read(100_000).decode(errors="replace"), process.returncode, task)]


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(AttributeError, OSError):  # Windows has no groups; it may be over
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _stopped(stack: str, code: int, task: Task) -> Part:
    """A process that ended without a result. Its stack tells where it was."""
    frames = STACK_LINE.findall(stack)
    failure, message = "crash", f"it ended the process, with status {code}"
    if stack.startswith("Traceback"):  # before any of the file's code ran
        failure, message = "unusable", f"tinygraph could not start: {stack.splitlines()[-1]}"
    elif stack.startswith("Timeout"):
        failure, message = "timeout", f"still running after {task.seconds:g} s"
        # Only a backward pass, as it was written, is sure to have had arguments that it expects.
        name = frames[-1][2] if frames else ""
        is_backward = name == task.function or roles.called(name, roles.BACKWARD)
        if "locating.py" in stack or not is_backward:
            failure, message = "unusable", f"{message}, on arguments that tinygraph made up"
    if not frames:
        return Part("", failure=failure, message=message)
    cell, line, function = frames[0]
    place = Place(function, int(line), "", int(cell) if cell else None)
    message = f"{place.where}: {message}"
    return Part(function, failure=failure, message=message, line=place.line, cell=place.cell)
