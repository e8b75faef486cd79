"""Generates the function that stands in for the user's: guards, the program, and its effects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.mode import mode
from ..program.ir import Node
from ..transforms.trees import leaves, rebuild
from .backends import Body, Piece
from .guards import Guards
from .recording import Recording
from .signature import Signature
from .source import MISS, Source


class Replay:
    """`run(args, kwargs)` gives the result, or MISS with nothing changed."""

    def __init__(
        self, recording: Recording, guards: Guards, signature: Signature, call: Any, backend: str
    ) -> None:
        self.recording, self.signature = recording, signature
        source = Source()
        arguments = _write_guards(source, recording, guards, signature, call)
        guard_lines = list(source.lines)

        names = dict(zip(recording.arguments, arguments))
        for attribute, inputs in (("_value", recording.values_in), ("grad", recording.grads_in)):
            for tensor, node in inputs.items():
                if node is not None:
                    names[node] = source.fresh("x")
                    source.add(f"{names[node]} = {source.supply(tensor)}.{attribute}")
        body = Body(source, names, recording.program, backend, recording.column_major)
        self.backend, self._kernel, self._lowered = body.backend, body.whole, body.lowered
        _write_effects(source, recording, body)
        self.run: Callable[[Any, Any], Any] = source.function("replay(args, kwargs)")
        if body.backend != "native":
            self.run = np.errstate(all="ignore")(self.run)
        source.lines = [*guard_lines, "return True"]
        self._guards_alone = source

    @functools.cached_property
    def _applies(self) -> Callable[[Any, Any], Any]:
        return self._guards_alone.function("applies(args, kwargs)")

    def applies(self, args: Any, kwargs: Any) -> bool:
        return self._applies(args, kwargs) is not MISS

    def loop(self, args: Any, kwargs: Any) -> Loop | None:
        """Calls with these arguments as one native loop, if this program allows it just now."""
        r = self.recording
        settles = all(
            (r.grads_out.get(tensor, node) is None) == (node is None)
            for tensor, node in r.grads_in.items()
        )
        if not (self._kernel and settles and self.applies(args, kwargs)):
            return None
        return Loop(r, self._kernel, self._lowered, self.signature.variables((args, kwargs)))


class Loop:
    """Steps that run back to back in machine code, on private copies of the tensors' state."""

    def __init__(self, recording: Recording, kernel: Piece, lowered: Any, arguments: Any) -> None:
        self.lowered: dict[Any, Node] = lowered  # the kernel's node for each of the recording's
        self.recording, self.kernel, self.arguments = recording, kernel, arguments

    def run(self, stacks: list[np.ndarray], start: int, stop: int) -> int:
        """Fill `stacks[start:stop]`, one per leaf of the result. Returns how far it got."""
        r = self.recording
        inputs: dict[Any, Any] = dict(zip(r.arguments, self.arguments))
        inputs.update({node: tensor._value for tensor, node in r.values_in.items()})
        inputs.update({node: tensor.grad for tensor, node in r.grads_in.items()})
        values = {tensor: np.array(tensor._value, order="C") for tensor in r.values_out}
        grads = {
            tensor: np.array(inputs.get(r.grads_in.get(tensor), tensor._value), order="C")
            for tensor, node in r.grads_out.items()
            if node is not None
        }
        inputs.update({r.values_in.get(tensor): array for tensor, array in values.items()})
        inputs.update({r.grads_in.get(tensor): array for tensor, array in grads.items()})
        carried = [(self.lowered[r.values_out[tensor]], array) for tensor, array in values.items()]
        carried += [(self.lowered[r.grads_out[tensor]], array) for tensor, array in grads.items()]
        stacked = []
        for leaf, stack in zip(leaves(r.result), stacks):
            if isinstance(leaf, Node):
                stacked.append((self.lowered[leaf], stack[start:stop]))
            else:
                stack[start:stop] = leaf

        done = self.kernel.repeat(stop - start, inputs, carried, stacked)
        if done:
            for array in values.values():
                array.setflags(write=False)
            tensors = [*values, *r.grads_out]
            fields = ["_value"] * len(values) + ["_grad"] * len(r.grads_out)
            new = [array if array.ndim else array[()] for array in values.values()]
            # One call into C, so that Ctrl-C cannot come between two parameters.
            list(map(setattr, tensors, fields, [*new, *map(grads.get, r.grads_out)]))
        return start + done


def _write_guards(
    source: Source, recording: Recording, guards: Guards, signature: Signature, call: Any
) -> list[str]:
    """Returns the names of the arguments that vary."""
    state = source.supply(mode, "mode")
    source.miss_if(f"{state}.transforms or {state}.grad is not {mode.grad}")
    names: list[str] = []
    args, kwargs = call
    signature.unpack(source, "args", args, names)
    if kwargs:
        signature.unpack(source, "kwargs", kwargs, names)
    else:
        source.miss_if("kwargs")
    guards.write(source)
    for tensor, node in recording.grads_in.items():
        source.miss_if(f"{source.supply(tensor)}._grad is {'not ' * (node is None)}None")
    return names


def _write_effects(source: Source, recording: Recording, body: Body) -> None:
    assignments = []
    for tensor, node in recording.values_out.items():
        name = body.own_array(node)
        source.add(f"{name}.setflags(False)" if node.shape else f"{name} = {name}[()]")
        assignments.append(f"{source.supply(tensor)}._value = {name}")
    for tensor, grad in recording.grads_out.items():
        assignments.append(f"{source.supply(tensor)}._grad = {grad and body.own_array(grad)}")

    def spell(x: Any) -> str:
        if isinstance(x, Node):
            return body.own_array(x) + ".item()" * x.weak
        if type(x) is dict:
            return f"{{{', '.join(f'{source.supply(k)}: {spell(v)}' for k, v in x.items())}}}"
        if type(x) in (list, tuple):
            items = "".join(f"{spell(item)}, " for item in x)
            return f"[{items}]" if type(x) is list else f"({items})"
        if isinstance(x, dict | list | tuple):
            items = ", ".join(map(spell, leaves(x)))
            return f"{source.supply(rebuild)}({source.supply(x)}, [{items}])"
        return source.supply(x)

    result = spell(recording.result)
    # Python takes no signal within a run of plain assignments, so a step is whole or not taken.
    source.lines += assignments
    source.add(f"return {result}")
