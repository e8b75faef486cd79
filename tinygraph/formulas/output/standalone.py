"""A derivation as a module of plain NumPy: the forward pass that it needs, then the gradients."""

from __future__ import annotations

import hashlib
import inspect
import re
from types import FunctionType
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from ...common.names import Names
from ...engine.node import Node
from ...engine.op import Array, Op
from ...engine.tensor import gradients_flow
from ...frontend.tensor import Tensor
from ...graph.build import constant, with_args
from ...graph.order import topological_order
from ...graph.primitive import Primitive
from ...graph.rewrite import fold, rewrite
from ...graph.routed import as_written, written_args
from ...ops.operands import as_tensor
from ...program.spelling import written_out
from ..chain import only_ops
from ..expressions import NamedNumber, Symbol
from ..steps import Step
from .assumptions import Assumptions
from .listing import gradient_lines
from .statements import Assign, with_temporaries
from .text import assigned, code, scatter

if TYPE_CHECKING:
    from ..derivation import Derivation

MOST_EMBEDDED = 100_000  # entries of an optional array; a larger one has to be passed


def checksum(x: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(x, float).data).hexdigest()[:16]


def module(d: Derivation) -> str:
    assumptions = Assumptions(d)
    conditions = [Assign(Symbol(message, x), x, "assert") for x, message in assumptions.conditions]
    backward = conditions + gradient_lines(d.shown)
    forward = _needed(d, [x.value for x in backward])
    values = rewrite([x.value for x in forward + backward], _as_defined)
    lines = [x._replace(value=value) for x, value in zip(forward + backward, values)]

    names = Names()
    names.taken |= {name for name, x in d.namespace.items() if not _is_helper(x)}
    names.taken |= {"OPS", "Slot", "hashlib"}
    names.taken |= {x.name for step in d.steps for x in (step.symbol, step.gradient_symbol)}

    def supply(thing: object, hint: str) -> str:
        if isinstance(thing, Primitive):  # as in `d.namespace`
            names.values[name := d.graph.names.supply(thing, hint)] = thing
            return name
        return names.supply(thing, hint)

    lines = [*with_temporaries(lines, lambda: names.numbered("t"))]
    targets = [x.target for x in lines]
    body = [
        f"assert {code(x.value, supply)}, {_quoted(x.target.name or '')}"
        if x.operator == "assert"
        else f"{x.target.name} = {code(x.value, supply)}"
        for x in lines
    ]
    if forward:
        end = targets.index(forward[-1].target) + 1
        body = ["", "# Forward", *body[:end], "", "# Backward", *body[end:]]

    nodes = topological_order([x.value for x in lines])
    read = {node for node in nodes if isinstance(node, Symbol)}.difference(targets)
    numbers = sorted([x for x in read if isinstance(x, NamedNumber)], key=lambda x: x.serial)
    given = {step.gradient_symbol for step in d.lines}
    for symbol in read - {*numbers, *given, *[step.symbol for step in d.steps]}:
        names.values[symbol.name] = d.graph.names.values[symbol.name]  # a parameter's second value
        assumptions.fixed.update(dict.fromkeys(d.graph.updated, "it was updated within the graph"))
    has_shapes = any("shape" in node.settings for node in nodes)
    any_m = assumptions.any_m and not has_shapes and not any(map(np.ndim, names.values.values()))
    signature, checks = _arguments(d, assumptions, read, any_m, names)

    result = names.claim("grads")
    body = [
        *[f"# {note}" for note in d.notes + d.unrolled.legend if "before the update" not in note],
        *([d.m_line] if d.m else []),
        *[f"{x.name} = {written_out(x.number)}" for x in numbers if x is not d.graph.m],
        *checks,
        *body,
        f"{result} = {{",
        *[f"    {_quoted(step.key)}: {step.gradient_symbol.name}," for step in d.shown],
        "}",
    ]
    if not any(np.isnan(d.gradient(step)).any() for step in d.shown):
        message = "a NaN arose, maybe from a branch of np.where that is not taken"
        body += [f"for {(g := names.claim('g'))} in {result}.values():"]
        body += [f"    assert not np.isnan({g}).any(), {_quoted(message)}"]
    function = f"def gradients(*, {', '.join(signature)}):\n"
    function += "\n".join(f"    {line}".rstrip() for line in [*body, f"return {result}"])
    definitions = [_definition(name, thing) for name, thing in names.values.items()]
    return "\n\n\n".join([_imports(names, definitions), *definitions, function]) + "\n"


def _arguments(
    d: Derivation, assumptions: Assumptions, read: set[Symbol], any_m: bool, names: Names
) -> tuple[list[str], list[str]]:
    """The function's parameters, and the lines that check them. Unlabelled data is optional."""

    def is_unchanged(step: Step) -> str:
        return (
            f'{names.supply(checksum, "checksum")}({step.symbol.name}) == "{checksum(step.value)}"'
        )

    gradients = {step.gradient_symbol.name for step in d.lines}
    needed = {step for step in assumptions.leaves if step.symbol in read}
    sources = {step: assumptions.made_from.get(step, []) for step in needed}
    needed.update(assumptions.fixed, *sources.values(), d.m_axis[:1] if d.m_axis else ())
    needed.update(x for x in assumptions.leaves if x.symbol.name in gradients)  # as `dout` is
    signature, shapes, checks = [], [], []
    for step in assumptions.leaves:
        name, is_optional = step.symbol.name, step.is_data and not step.labelled
        if is_optional and step not in needed:
            signature.append(f"{name}=None")
            continue
        if is_optional and step.value.size <= MOST_EMBEDDED:
            default = names.supply(step.value, f"recorded_{name}")
            signature.append(f"{name}={default}")
            for source in sources.get(step, ()):
                message = f"{name} may be computed from {source.symbol.name}: pass it too"
                checks.append(
                    f"assert {name} is not {default} or {is_unchanged(source)}, {_quoted(message)}"
                )
        else:
            signature.append(name)
        if reason := assumptions.fixed.get(step):
            message = f"this holds only for the recorded {name}: {reason}"
            checks.append(f"assert {is_unchanged(step)}, {_quoted(message)}")
        if lengths := [d.m_name if any_m and n == d.m else str(n) for n in step.symbol.shape]:
            shapes.append(
                f"assert np.shape({name}) == ({', '.join(lengths)}{',' * (len(lengths) == 1)})"
            )
    if upstream := d.graph.upstream:
        signature.append(upstream.name)
        shapes.append(f"assert np.shape({upstream.name}) == {upstream.shape}")
    return signature, shapes + checks


def _imports(names: Names, definitions: list[str]) -> str:
    things = names.values.values()
    imports = ["import hashlib", ""] if any(thing is checksum for thing in things) else []
    imports.append("import numpy as np")
    if any(isinstance(thing, Primitive) and thing.built_in for thing in things):
        imports.append("from tinygraph.ops import OPS  # for what NumPy has no function")
    if any("Slot.ARRAY" in definition for definition in definitions):
        imports.append("from tinygraph.ops.basic.indexing import Slot")
    return "\n".join(imports)


def _needed(d: Derivation, roots: list[Node]) -> list[Assign]:
    """The part of the forward pass that `roots` read."""
    definitions = d.graph.definitions
    args_of = lambda node: (definitions[node],) if node in definitions else node.args
    seen = set(topological_order(roots, args_of=args_of))
    return [Assign(symbol, node) for symbol, node in definitions.items() if symbol in seen]


def _as_defined(node: Node, within: tuple[Op, ...] = ()) -> Node:
    """An op that NumPy lacks, such as sigmoid, as what its own definition does to tensors."""
    op = node.op
    if op is None or op in within or not _needs_import(node):
        return node
    samples = [x.value if x.weak else as_tensor(np.ones(x.shape, x.dtype)[()]) for x in node.args]
    try:
        with only_ops(), gradients_flow(True), np.errstate(all="ignore"):
            result = getattr(op, "__wrapped__", op.forward)(*samples, **node.settings)
    except Exception:  # it branches on a value, or leaves NumPy
        return node
    if not isinstance(result, Tensor) or result.shape != node.shape:
        return node
    nodes = {x.node: arg for x, arg in zip(samples, node.args) if isinstance(x, Tensor)}

    def copied(t: Node, args: list[Node]) -> Node:
        if not args:
            return constant(t.value)
        t = as_written(t)
        return _as_defined(Node(t.op, tuple(args), t.shape, t.dtype, t.settings), (*within, op))

    return fold([result.node], copied, nodes, written_args)[result.node]


def _needs_import(node: Node) -> bool:
    supplied: list[object] = []
    alone = with_args(node, [Symbol("x", arg) for arg in node.args])
    code(alone, lambda thing, hint: supplied.append(thing) or hint)  # type: ignore[func-returns-value]
    return any(thing is node.op for thing in supplied)


def _is_helper(thing: object) -> TypeGuard[FunctionType]:
    return isinstance(thing, FunctionType) and thing in (scatter, assigned, checksum)


def _definition(name: str, thing: object) -> str:
    if _is_helper(thing):  # without the annotations, which the module could not resolve
        header, body = inspect.getsource(thing).rstrip().split("\n", 1)
        parameters = re.findall(r"(\*?\w+): ", header)
        return f"def {name}({', '.join(parameters)}):\n{body}"
    if isinstance(thing, Primitive) and thing.built_in:
        return f"{name} = OPS[{_quoted(thing.name)}]"
    try:
        return f"{name} = {written_out(thing)}"
    except TypeError:
        return f"# {name} cannot be written in NumPy: take it from the derivation's namespace."


def _quoted(text: str) -> str:
    return repr(text) if '"' in text or repr(text)[1:-1] != text else f'"{text}"'
