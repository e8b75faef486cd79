"""Writes a program as Python: a line of NumPy per step, and a call per piece of machine code."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...engine.node import Node
from ...engine.op import Settings
from ...graph.loops import Loop
from ...graph.primitive import Primitive, facts, op_name
from ...program.ir import Program
from ...program.spelling import Text, literal, spell, written_out
from ..native.support import require_llvm
from ..source import Source
from .loops import Entry, listed, operands_of, with_loops, write_loop

if TYPE_CHECKING:
    from ..native.runtime.piece import NativePiece

BACKENDS = ("auto", "native", "numpy")

MANY_OPERANDS = 8  # more are written as slices of a loop's lists
REUSE_FROM = 4096  # entries; from this size on, a dead array is overwritten and not replaced


def _split(program: Program, backend: str) -> tuple[Program, Sequence[Node | NativePiece]]:
    if backend == "numpy":
        return program, program.steps
    try:
        require_llvm()
    except ImportError:
        if backend == "native":
            raise
        return program, program.steps
    from ..native.partition import partition
    from ..native.rolling.piece import roll

    how = program, program.steps, backend == "native"
    return (program, [piece]) if (piece := roll(*how)) else partition(*how)


def _operands(part: Node | Loop | NativePiece) -> Sequence[Node]:
    if isinstance(part, Node):
        return part.args
    return operands_of(part) if isinstance(part, Loop) else part.inputs


class Body:
    """Adds to `source` the lines that compute the program's outputs from the inputs in `names`."""

    def __init__(
        self,
        source: Source,
        names: dict[Node, str],
        program: Program,
        backend: str,
        readable: bool = False,
    ) -> None:
        self.source, self.names, self.readable = source, dict(names), readable
        self.entries: dict[Node, Entry] = {}  # the values that loops have kept in lists
        lowered, parts = _split(program, backend)
        self.lowered = dict(zip(program.outputs, lowered.outputs))
        self._unshared: set[Node] = set()  # arrays that no other variable can see

        self.pieces = pieces = [part for part in parts if not isinstance(part, Node)]
        within = [node for piece in pieces for node in piece.in_python]
        on_arrays = [part for part in (*parts, *within) if isinstance(part, Node) and not part.weak]
        self.backend = "numpy" if not pieces else "mixed" if on_arrays else "native"
        # A piece that does all the work, once Python has done its arithmetic on the arguments.
        self.whole: NativePiece | None = None
        if len(pieces) == 1 and parts[-1] is pieces[0] and not (on_arrays or within):
            self.whole = pieces[0]
        self.before_whole: list[str] = []  # the lines up to its call, and a return of its inputs

        steps = [part for part in parts if isinstance(part, Node)]
        self._write(parts if pieces else with_loops(steps), lowered)

    def _write(self, parts: Sequence[Node | Loop | NativePiece], program: Program) -> None:
        source, reads = self.source, [*map(_operands, parts)]
        self._uses = Counter([*program.outputs, *[node for nodes in reads for node in nodes]])
        checks = set(program.checks)
        for check in program.checks:
            if not check.op:
                source.miss_if(f"not {self.text(check).code}")
        for part, read in zip(parts, reads):
            self._uses.subtract(read)
            if isinstance(part, Node):
                self.names[part] = variable = source.numbered("t")
                many = len(read) > MANY_OPERANDS and self.entries and op_name(part) != "getitem"
                args = [Text(listed(self, read))] if many else [*map(self.text, read)]
                self.write_step(part, variable, args)
                if part in checks:
                    source.miss_if(f"not {variable}")
            elif isinstance(part, Loop):
                self._unshared.difference_update(read)
                write_loop(self, part, self._uses, checks)
                continue
            else:
                inputs = [self.text(node).code for node in read]
                if part is self.whole:
                    self.before_whole = [*source.lines, f"return [{', '.join(inputs)}]"]
                outputs = [source.numbered("t") for _ in part.outputs]
                part.write_call(source, inputs, outputs)
                self.names.update(zip(part.outputs, outputs))
                self._unshared.update(part.outputs)
            dead = [n for n in dict.fromkeys(read) if n.op and not self._uses[n]]
            large = [self.names[n] for n in dead if n.size >= REUSE_FROM and n in self.names]
            if large and not self.readable:
                source.add(f"del {', '.join(large)}")

    def text(self, node: Node) -> Text:
        if node in self.entries:
            return Text("{}[{}]".format(*self.entries[node]))
        if node in self.names:
            return Text(self.names[node])
        return literal(node.value, self.source.supply)

    def write_step(
        self,
        node: Node,
        variable: str,
        args: list[Text],
        in_loop: bool = False,
        settings: Settings | None = None,
    ) -> None:
        """`settings` stand in for the node's own, where a loop varies them."""
        op, name, source = facts(node), op_name(node), self.source
        if name == "getitem" or (self.readable and settings is None):
            code = spell(op, args, settings or node.settings, source.supply).code
        elif settings is None:
            code = self._quickest(op, node, args, may_overwrite=not in_loop)
        else:
            function = source.supply(op if self.readable else op.forward, op.name)
            code = f"{function}({', '.join(arg.code for arg in args)})"
        source.add(f"{variable} = {code}")
        if node.weak and op.symbol == "**" and not self.readable:  # 2 ** -1 is no integer
            kind = source.supply(int if node.dtype.kind == "i" else float)
            source.miss_if(f"type({variable}) is not {kind}")
        is_view = op.view and len(node.args) == 1
        # Facts tell the shape of these beforehand, and each gives a new array.
        known = op.elementwise or bool(name and (op.reduces or op.moves or op.shape))
        if op.symbol == "**" and node.args[0].dtype == bool:
            known = False  # its square has another dtype than its other powers
        if op.view or not known:
            self._unshared.difference_update(node.args)
            if not is_view and not node.weak and not self.readable:
                # A mask may now pick another number of entries than it did in the trace.
                dtype = source.supply(node.dtype)
                source.miss_if(f"{variable}.shape != {node.shape} or {variable}.dtype != {dtype}")
        elif node.shape and not in_loop:
            self._unshared.add(node)

    def _quickest(self, op: Primitive, node: Node, args: list[Text], may_overwrite: bool) -> str:
        """Call the op's forward function, or if an operand is dead, write over that."""
        supply, operands = self.source.supply, [arg.code for arg in args]
        is_ufunc = op_name(node) and isinstance(op.like, np.ufunc) and op.elementwise
        if is_ufunc and (op.symbol or not node.weak):
            for arg, text in zip(node.args, operands) if may_overwrite else ():
                fits = (arg.shape, arg.dtype) == (node.shape, node.dtype)
                if (
                    fits
                    and node.size >= REUSE_FROM
                    and arg in self._unshared
                    and not self._uses[arg]
                ):
                    if op.name == "power" and node.args[1].weak:
                        break  # the operator knows short cuts, such as squaring
                    return f"{supply(op.like)}({', '.join(operands)}, out={text})"
            return spell(op, args, node.settings, supply).code
        keywords = [f"**{supply(dict(node.settings))}"] * bool(node.settings)
        return f"{supply(op.forward)}({', '.join(operands + keywords)})"

    def result(self, output: Node) -> str:
        """A Python number as it is, and any other output as `own_array` gives it."""
        return self.text(self.lowered[output]).code if output.weak else self.own_array(output)

    def own_array(self, output: Node) -> str:
        """A variable that holds an output in an array of its own, which the caller may keep."""
        node = self.lowered[output]
        if node in self._unshared:
            self._unshared.remove(node)
            return self.names[node]
        variable = self.source.numbered("t")
        self.source.add(f"{variable} = np.array({self.text(node).code})")
        return variable


def as_numpy(program: Program) -> str:
    """The program as the text of a NumPy function, for reading."""
    source = Source()
    names = {node: source.numbered("x") for node in program.inputs}
    for node, name in names.items():
        source.add(f"# {name}: {node.dtype}, shape {node.shape}")
    body = Body(source, names, program, "numpy", readable=True)
    source.add(f"return {', '.join(body.text(node).code for node in program.outputs)}")
    source.lines[len(names) : len(names)] = itertools.starmap(_definition, source.values.items())
    text = source.text(f"program({', '.join(names.values())})")
    return text.replace("return MISS", 'raise ValueError("these inputs take another path")')


def _definition(name: str, x: object) -> str:
    if isinstance(x, list):  # of a loop
        is_short = len(x) <= 100 and all(type(item) in (int, float) for item in x)
        return f"{name} = {written_out(x)}" if is_short else f"# {name}: a list of {len(x)}"
    if not isinstance(x, np.ndarray):
        return f"# {name}: {type(x).__name__}"
    if x.size > 100:
        return f"# {name}: a constant, {x.dtype}, shape {x.shape}"
    return f"{name} = {written_out(x)}"
