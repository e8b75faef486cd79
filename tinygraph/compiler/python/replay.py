"""Generates the function that stands in for the user's: guards, the program, and its effects."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from ...common.nesting import nesting
from ...common.trees import subtrees
from ...engine.node import NO_SETTINGS, Node
from ...frontend.interpreter import mode
from ...frontend.tensor import Tensor
from ...graph.order import topological_order
from ..attempts import Trace
from ..source import MISS, Source
from ..tracing.arguments import Args, Call, Keywords, layout_differs
from ..tracing.float_errors import SETTINGS, are_strict
from ..tracing.recording import Recording
from .steps import Body

Run = Callable[[Args, Keywords], Any]


class Replay:
    """`run(args, kwargs)` gives the result, or MISS with nothing changed."""

    def __init__(self, trace: Trace, call: Call, backend: str) -> None:
        self.recording = recording = trace.recording
        self._source = source = Source()
        arguments = _write_guards(source, trace, call)
        self._guard_lines = list(source.lines)

        names = dict(zip(recording.arguments, arguments))
        for tensor, node in recording.values_in.items():
            names[node], t = source.numbered("x"), source.supply(tensor)
            source.add(f"{names[node]} = ({t}._node if {t}._link is None else {t}.node).value")
        for tensor, grad in recording.grads_in.items():
            if grad is not None:
                names[grad] = source.numbered("x")
                source.add(f"{names[grad]} = {source.supply(tensor)}.grad")
        self.body = body = Body(source, names, recording.program, backend)
        self.backend = body.backend
        _write_effects(source, recording, body)
        for node, x in zip(recording.arguments, trace.signature.variables(call)):
            if body.whole and node.shape and node in body.whole.inputs:
                # The machine code checks this itself, and far more quickly.
                source.drop_miss(layout_differs(source, names[node], x))
        self.run: Run = source.function("replay(args, kwargs)")
        if body.backend != "native":
            quiet = np.errstate(all="ignore")(self.run)
            self.run = lambda *call: MISS if are_strict(SETTINGS.get()) else quiet(*call)

    @functools.cached_property
    def loops(self) -> bool:
        """Whether machine code can take step after step: Python's part is the same for each."""
        r, piece = self.recording, self.body.whole
        if not piece or not set(piece.outputs).issuperset(self.body.lowered.values()):
            return False
        state = {*map(r.values_in.get, r.values_out), *r.grads_in.values()}
        numbers = topological_order(x for x in r.program.steps if x.weak)
        return state.isdisjoint([*numbers, *r.program.checks])

    @functools.cached_property
    def check_guards(self) -> Run:
        """It gives MISS if the guards fail."""
        return self._source.function("check_guards(args, kwargs)", self._guard_lines)

    @functools.cached_property
    def inputs_of_whole(self) -> Run:
        """It gives what `run` would pass to `body.whole`, or MISS."""
        return self._source.function("inputs(args, kwargs)", self.body.before_whole)


def _write_guards(source: Source, trace: Trace, call: Call) -> list[str]:
    """Returns the names of the arguments that vary."""
    supply, (args, kwargs) = source.supply, call
    source.miss_if(f"{supply(nesting)}.transforms or {supply(mode)}.grad is not {mode.grad}")
    source.miss_if(f"{supply(are_strict)}({supply(SETTINGS)}.get())")
    names = trace.signature.unpack(source, "args", args)
    if kwargs:
        names += trace.signature.unpack(source, "kwargs", kwargs)
    else:
        source.miss_if("kwargs")
    if trace.reads.compares_identity and names:  # to the trace, each was an object of its own
        ids = ", ".join(f"id({name})" for name in names)
        source.miss_if(f"len({{{ids}}} - {supply(trace.reads.identities())}) != {len(names)}")
    for name, x in zip(names, trace.signature.variables(call)):
        if trace.recording.depends_on_order and type(x) is np.ndarray and x.ndim > 1:
            source.miss_if(f"{name}.strides != {x.strides}")
    for guard in trace.reads.guards:
        source.miss_if(guard.condition(source))
    for tensor, node in trace.recording.grads_in.items():
        source.miss_if(f"{supply(tensor)}._node.grad is {'not ' * (node is None)}None")
    for tensor in trace.recording.grads_written:  # it is replaced, so no other name may be for it
        source.miss_if(f"{supply(sys.getrefcount)}({supply(tensor)}.grad) > 3")
    return names


def successor(tensor: Tensor) -> Node:
    """The leaf that a tensor gets when a program updates it. Its value is yet to be set."""
    old = tensor._node
    new = Node(None, (), old.shape, old.dtype, NO_SETTINGS, old.value, old.requires_grad)
    new.name, new.tensor = old.name, ref(tensor)
    return new


def _write_effects(source: Source, recording: Recording, body: Body) -> None:
    assignments = []
    for tensor, node in recording.values_out.items():
        t, value, new = source.supply(tensor), body.own_array(node), source.numbered("node")
        # A leaf that only its tensor refers to is in no graph, so it can be reused, which is quick.
        unused = f"{source.supply(sys.getrefcount)}({t}._node) == 2 and not {t}._node.op"
        source.add(f"{new} = {t}._node if {unused} else {source.supply(successor)}({t})")
        if type(tensor.node.value) is not np.ndarray:
            source.add(f"{value} = {value}[()]")
        assignments.append(f"{new}.value = {value}; {new}.grad = None; {t}._node = {new}")
        assignments.append(f"{t}._link = None")
    for tensor, grad in recording.grads_out.items():
        if grad is not None or tensor not in recording.values_out:
            n = f"{source.supply(tensor)}._node"
            assignments.append(f"{n}.grad = {n}.handed_out = {grad and body.own_array(grad)}")

    source.add(f"result = {_spell(source, recording.result, body)}")
    # Python takes no signal within a run of plain assignments, so a step is whole or not taken.
    source.lines += assignments
    source.add("return result")


def _spell(source: Source, result: object, body: Body) -> str:
    """An expression for the result. Taken backwards, items come before their container."""
    spelled: list[str] = []
    for x, length in reversed([*subtrees(result)]):
        items = [spelled.pop() for _ in range(length or 0)]
        if length is None:
            text = body.result(x) if isinstance(x, Node) else source.supply(x)
        elif isinstance(x, dict):
            text = f"{{{', '.join(f'{source.supply(k)}: {v}' for k, v in zip(x, items))}}}"
            text = text if type(x) is dict else f"{source.supply(x)} | {text}"  # keeps its kind
        else:
            text = ("[{}]" if type(x) is list else "({})").format("".join(f"{i}, " for i in items))
            text = text if type(x) in (list, tuple) else f"{source.supply(type(x))}{text}"
        spelled.append(text)
    return spelled.pop()
