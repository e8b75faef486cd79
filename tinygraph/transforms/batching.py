"""Runs one example's graph on a batch of examples, with each op's rule for batches."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import CodeType
from typing import Any

import numpy as np

from ..common.data import value_of
from ..common.messages import user_frame
from ..common.nesting import nesting
from ..common.trees import leaves, rebuild, tree_map
from ..engine.node import Node
from ..engine.op import Array, Settings
from ..engine.tensor import Tensor, gradients_flow
from ..engine.walk import unbroadcast
from ..frontend.interpreter import mode
from ..frontend.plain import Function
from ..graph.primitive import Primitive, facts, may_raise
from ..graph.routed import routed
from ..ops.basic.indexing import getitem
from ..ops.batching import along_axis, as_batch, broadcasting
from ..ops.operands import as_tensor, operand
from ..safeguards.gradients import computed
from ..safeguards.patterns import tensor as as_operand
from .example import FINITE, Example, Step

Rows = Callable[[slice], Sequence[Array]]  # for each input, the batch of these examples

CHUNK = 2**20  # entries that the steps of one chunk of examples hold at a time
CHUNK_OF_A_GRAPH = 2**24  # each chunk makes a graph or a program longer, so theirs are larger
DRAWS = {
    "binomial", "choice", "integers", "permutation", "rand", "randint", "randn", "random", "rng",
    "rvs", "shuffle", "uniform",
}  # fmt: skip


def map_examples(f: Function, batches: Sequence[Array]) -> Any:
    """The results of `f` on each example, stacked. It has as many arguments as `batches`."""
    n = len(batches[0])
    record = nesting.tracing or any(isinstance(x, Tensor) for x in batches)
    pick = lambda i: [_example_of(x, i) for x in batches]
    results: list[object] = []

    def call(i: int) -> object:
        try:
            return f(*pick(i))
        except AttributeError:  # as for `x.at[0]`, which only a tensor has
            return f(*map(as_tensor, pick(i)))

    disagrees = False
    if n > 2:
        first = Example(f, pick(0))
        results += [first.result] if first.valid else []
        if first.typical and (first.compiled or not _may_draw_at_random(first)):
            # A function with a state of its own shows it on a second call. `jit` tests that itself.
            results += [] if first.compiled else [call(1)]
            record |= any(x.requires_grad for x in first.outputs)
            outputs = for_all(first, lambda rows: [_rows_of(x, rows) for x in batches], n, record)
            if outputs is not None and (first.compiled or _agrees(outputs, leaves(results[1]))):
                return rebuild(first.result, outputs)
            disagrees = outputs is not None
    results += map(call, range(len(results), n))
    stacked = tree_map(_stacked, *results)
    if disagrees and _agrees(leaves(stacked), leaves(call(1))):
        # It has no state, so it treats tensors otherwise than arrays, and the first result is off.
        return tree_map(_stacked, call(0), *results[1:])
    return stacked


def _example_of(batch: Array, i: int) -> Array:
    """It is the function's own, to write to."""
    return getitem(batch, index=(i,)) if isinstance(batch, Tensor) else batch[i].copy("K")


def _rows_of(batch: Array, rows: slice) -> Array:
    return batch if rows == slice(0, len(batch)) else getitem(batch, index=(rows,))


def _stacked(*items: object) -> Array:
    arrays = [operand(x) for x in items]
    first, *others = dict.fromkeys(x.shape for x in arrays)
    if others:
        raise ValueError(
            f"vmap cannot stack results of the shapes {first} and {others[0]}: give every "
            "example a result of one shape, as np.where does in place of a mask"
        )
    return np.stack(arrays)


def _may_draw_at_random(example: Example) -> bool:
    """Whether its code names a random function. Two calls may draw the same by chance."""
    codes = {node.place[0] for node, step in example.steps.items() if step and node.place}
    return any(map(_draws, codes - {user_frame().f_code}))


@functools.lru_cache(maxsize=256)
def _draws(code: CodeType) -> bool:
    return not DRAWS.isdisjoint(code.co_names + code.co_freevars)


@np.errstate(all="ignore")
def _agrees(outputs: list[Array], second: list[object]) -> bool:
    """Whether the batch holds, up to rounding, what a plain call gave for the second example."""
    error = scale = 0.0
    for batch, wanted in zip(outputs, second):
        got, wanted = value_of(batch)[1], np.asarray(value_of(operand(wanted)))
        if got.shape != wanted.shape:
            return False
        if got.dtype.kind == "f" and math.isfinite(size := np.vdot(wanted, wanted)):
            difference = got - wanted
            error += np.vdot(difference, difference)
            scale += size * np.finfo(got.dtype).eps
        elif not np.allclose(got, wanted, 1e-5 * (got.dtype.kind == "f"), 0, equal_nan=True):
            return False
    return len(outputs) == len(second) and error <= scale


class _Unlike(Exception):
    """An example does not follow the graph. If a NaN is the cause, the argument is its number."""


def for_all(example: Example, rows: Rows, n: int, record: bool) -> list[Array] | None:
    """The example's outputs for all n examples; None if only a loop can give them.

    With `record` the ops run on tensors, so that the results have a graph.
    """
    tried = [example]
    while example.typical:
        try:
            outputs = _in_chunks(example, rows, n, record or nesting.tracing)
        except _Unlike as unlike:
            if not unlike.args or len(tried) > 1:
                break
            # That example needs the second walk, with masks, which is right for the others too.
            i = unlike.args[0]
            example = Example(example.f, [_example_of(x, 0) for x in rows(slice(i, i + 1))])
            tried.append(example)
        except Exception:  # in the loop, the example that causes it raises it, or catches it
            break
        else:
            for example in tried:
                example.withdraw()
            return outputs
    return None


def _in_chunks(example: Example, rows: Rows, n: int, record: bool) -> list[Array]:
    expected = defaultdict(list)
    for node, outcome in example.expected:
        expected[node].append(outcome)
    plan, entries = _plan(example, {*expected})
    size = max((CHUNK_OF_A_GRAPH if record else CHUNK) // max(entries, 1), 1)
    get = as_operand if record else attrgetter("value")

    def run(chunk: slice) -> list[Array]:
        count, inputs = chunk.stop - chunk.start, rows(chunk)
        batches = dict(zip(example.inputs, map(as_tensor, inputs) if record else inputs))
        for node, step, finished in plan:
            if step:
                mapped = [x in batches for x in node.args]
                operands = [batches[x] if m else get(x) for x, m in zip(node.args, mapped)]
                mode.grad, context = step
                out = context.run(_apply, node, mapped, operands)
                shape = (count, *node.shape)
                batches[node] = out if out.shape == shape else out.reshape(shape)
            for outcome in expected.get(node, ()):
                _check(batches[node], outcome, chunk.start)
            for x in finished:
                del batches[x]
        mode.grad = flows
        repeated = lambda x: as_batch(example.tensor_for(x) if record else x.value, False, count)
        return [batches[x] if x in batches else repeated(x) for x in example.outputs]

    chunks = [slice(start, min(start + size, n)) for start in range(0, n, size)]
    with gradients_flow(flows := mode.grad):
        if len(chunks) == 1:
            return run(chunks[0])
        if record:
            return [np.concatenate(parts) for parts in zip(*map(run, chunks))]
        outputs = [np.empty((n, *x.shape), x.dtype) for x in example.outputs]
        for chunk in chunks:
            for whole, part in zip(outputs, run(chunk)):
                whole[chunk] = part
        return outputs


def _plan(example: Example, checked: set[Node]) -> tuple[list[tuple[Node, Step, list[Node]]], int]:
    """The steps that are needed, each with the nodes that it is the last to use.

    The second result is the most entries that one example holds at a time.
    """
    plan, steps = [], example.steps
    needed = {x for x in example.outputs if x in steps}
    entries = peak = sum([x.size for x in needed])
    for node, step in reversed(steps.items()):
        if node in needed or node in checked or (step and may_raise(node)):
            used = (node, *node.args) if step else (node,)
            finished = [x for x in dict.fromkeys(used) if x not in needed and x in steps]
            needed.update(finished)
            plan.append((node, step, finished))
            entries += sum([x.size for x in finished])
            peak, entries = max(peak, entries), entries - node.size
    return plan[::-1], peak


def _check(batch: Array, outcome: object, start: int) -> None:
    """Raises `_Unlike` unless every example has this outcome. An enclosing trace checks it too."""
    if outcome is FINITE and type(batch) is np.ndarray and math.isfinite(np.vdot(batch, batch)):
        return
    with np.errstate(all="ignore"):
        holds = np.isfinite(batch) if outcome is FINITE else batch.astype(type(outcome)) == outcome
    each = mode.interpreter.in_memory(holds.node) if isinstance(holds, Tensor) else holds
    if not each.all():
        raise _Unlike(start + int(np.nonzero(~each)[0][0])) if outcome is FINITE else _Unlike
    if nesting.tracing:
        mode.interpreter.require(np.all(holds))


def _apply(node: Node, mapped: list[bool], operands: list[Array]) -> Array:
    """The node's op on a batch."""
    op = facts(node)
    if op is routed:  # the stable route has been batched already
        return operands[0]
    if rule := op.batch or (broadcasting if op.elementwise else along_axis if op.reduces else None):
        try:
            return rule(op, mapped, *operands, **node.settings)
        except NotImplementedError:
            pass
    return _ForEach(node, mapped)(*operands)


class _ForEach(Primitive):
    """The fall-back for an op with no rule for batches: map its forward function and its VJP."""

    built_in = False

    def __init__(self, node: Node, mapped: list[bool]) -> None:
        op = facts(node)
        differentiable = op.differentiable and node.dtype.kind == "f"
        super().__init__(self._forward, op.name, differentiable=differentiable, selects=op.selects)
        self.op, self.mapped, self.settings = op, mapped, node.settings

    def _map(self, f: Function, batches: Sequence[Array], operands: Sequence[Array]) -> Any:
        """`f(*batches, operands)` for each example."""

        def on_one(*items: Array) -> object:
            rest = iter(items[len(batches) :])
            own = [next(rest) if m else x for x, m in zip(operands, self.mapped)]
            return f(*items[: len(batches)], own)

        mapped = [x for x, m in zip(operands, self.mapped) if m]
        out = map_examples(on_one, [*batches, *mapped])
        return out if any(isinstance(x, Tensor) for x in operands) else value_of(out)

    def _forward(self, *operands: Array) -> Array:
        def forward(own: Sequence[Array]) -> Array:
            if self.op.basic and any(isinstance(x, Tensor) for x in own):
                raise TypeError("it is made of no other ops, so only a loop on arrays will do")
            return self.op.forward(*own, **self.settings)

        return self._map(forward, (), operands)

    def vjp(
        self, i: int, g: Array, out: Array, operands: Sequence[Array], settings: Settings
    ) -> Array | None:
        def rule(g: Array, out: Array, own: Sequence[Array]) -> Array | None:
            part = computed(self.op.vjp(i, g, out, own, self.settings))
            return None if part is None else unbroadcast(part, own[i])

        return self._map(rule, (g, out), operands)
