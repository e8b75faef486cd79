"""Traces one call, and makes sure that the trace can stand in for the function."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass

from ..common.messages import source_line
from .errors import JitError, Untraceable
from .guards.calls import CallMonitor
from .guards.interference import HeldSignals, OtherThreads, undo
from .guards.reads import Reads
from .guards.trust import is_trusted
from .guards.type_tests import Path, path_through
from .tracing.arguments import ALL_VARY, FLOATS_VARY, NONE_VARY, Call, Signature, parts
from .tracing.interpreter import Tracer
from .tracing.outline import BackwardPasses, outline
from .tracing.recording import Function, Graph, Recording, run_traced

MAX_ARGUMENTS = 10_000  # arrays and numbers, counted inside dicts, lists and tuples too


@dataclass
class Trace:
    recording: Recording
    reads: Reads
    signature: Signature
    path: Path | None  # if the code asks for types: it must be the path of the plain function too


def traces(f: Function, call: Call, integers_vary: bool, placeholders: bool) -> list[Trace]:
    """Traces of `f(*args, **kwargs)`, the most general first. Nothing outside is left changed.

    There are several only if they have a `path`, and none if a gradient holds NaN or infinity.
    """
    if sum(length is None for _, length in parts(call)) > MAX_ARGUMENTS:
        raise Untraceable(
            f"its arguments hold over {MAX_ARGUMENTS:,} items: pass arrays, not lists"
        )
    # Where a number cannot be a tensor, as in math.sqrt(x), it is tried as a constant.
    attempts = {len(signature.variables(call)): signature for signature in (NONE_VARY, FLOATS_VARY)}
    found, failure = [], None
    for signature in [*[ALL_VARY] * integers_vary, *reversed(attempts.values())]:
        with HeldSignals() as signals:
            try:
                trace = _trace(f, call, signature, placeholders, signals)
            except JitError:
                raise
            except Exception as error:
                failure = _reason(error)
                continue
        if trace is None:
            return []
        found.append(trace)
        if trace.path is None:
            break
    if not found:
        raise Untraceable(failure)
    return found


def _trace(
    f: Function,
    call: Call,
    signature: Signature,
    placeholders: bool,
    signals: HeldSignals,
    quick: bool = True,
) -> Trace | None:
    """Runs `f` twice, and compares the graphs. If `quick`, a long backward pass runs only once."""
    others = OtherThreads()
    reads = Reads([f, *signature.objects(call)])

    def run(f: Function, tracer: Tracer) -> Graph | None:
        try:
            graph = run_traced(f, signature, call, tracer)
        except BaseException as error:
            if (change := undo(reads, others, tracer.made)) and isinstance(error, Exception):
                raise change from None
            raise
        if change := undo(reads, others, tracer.made):
            raise change
        return graph

    new_tracer = functools.partial(Tracer, placeholders, signature is ALL_VARY)
    monitor, passes = CallMonitor(reads, signals), BackwardPasses() if quick else None
    graph = run(functools.partial(monitor.run, f), new_tracer(passes, signals, monitor.hook))
    if graph is None:
        return None
    recording, first = Recording(graph), outline(graph.tracer, graph.roots)
    gradients = passes.found if passes else []
    del graph, passes  # they hold the value of every step
    if recording.guessed_order:
        return _trace(f, call, signature, False, signals)
    reads.finish()
    given = [id(x) for x in signature.variables(call)]
    if reads.compares_identity and len(set(given) - reads.identities()) < len(given):
        raise Untraceable(
            "it uses `is`, which may go another way when an argument is a tensor that stands for "
            "the same array as something else: pass a copy"
        )

    with path_through(reads.codes) if reads.tests_types else contextlib.nullcontext() as path:
        second = None
        with contextlib.suppress(*[Exception] * bool(gradients)):
            second = run(f, new_tracer(BackwardPasses(gradients) if gradients else None, signals))
    if not (second and outline(second.tracer, second.roots) == first):
        if gradients:  # the function may have looked behind them
            return _trace(f, call, signature, placeholders, signals, quick=False)
        raise JitError(
            "tg.jit cannot compile a function that computes something else on each call, as from "
            "a random draw or a clock: get those numbers outside, and pass them as an argument"
        )
    return Trace(recording, reads, signature, path)


def _reason(error: Exception) -> str:
    cause: BaseException | None = error
    while cause:  # NumPy may wrap it in an error of its own
        if isinstance(cause, Untraceable):
            return str(cause)
        cause = cause.__cause__
    line, entry = "", error.__traceback__
    while entry:
        if not is_trusted(entry.tb_frame.f_globals):
            line = f"\n  {source_line(entry.tb_frame.f_code, entry.tb_lasti)}"
        entry = entry.tb_next
    return (
        f"it fails on the tensors that stand for its arrays ({error!r}): use only what tensors "
        "support, or move this line outside" + line
    )
