"""The interpreter that runs by default: the engine's, with the safeguards and the user's lines.

`jit` traces with a subclass of it. So whatever a tensor does besides an op goes through a method
here, where the tracer can take over.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from sys import _getframe
from typing import Any, TypeVar, cast
from weakref import ref

import numpy as np

from ..common.data import FLOAT, NUMBERS, SHARE_FROM_BYTES, Data, snapshot
from ..common.libraries import IN_LIBRARY
from ..common.messages import describe
from ..common.nesting import nesting, within_record
from ..engine import tensor as engine
from ..engine.node import NO_SETTINGS, Node, Number, next_serial
from ..engine.op import Array, Op, Settings
from ..engine.tensor import Interpreter, Tensor
from ..engine.walk import Gradients, add
from ..graph.build import constant, infer_shape
from ..graph.primitive import Primitive
from ..graph.routed import routed
from ..ops.operands import as_tensor, holds_tensor, operand
from ..safeguards import growth
from ..safeguards.gradients import add_bypassed, checked_walk
from ..safeguards.patterns import candidates
from ..safeguards.routes import ROUTES, forget, reroute
from .decisions import note_decision, reads
from .plain import are_arrays_to_the_user, on_arrays

T = TypeVar("T")
_record = Interpreter.apply


class Eager(Interpreter):
    traces = False  # whether what is recorded will be run again, on other values
    walk = staticmethod(checked_walk)

    def apply(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        try:
            tensor = (_by_route if op in ROUTES else _record)(self, op, operands, settings)
        except (TypeError, ValueError) as error:
            if isinstance(error, TypeError) and are_arrays_to_the_user(operands):
                return on_arrays(op.forward, operands, settings, op.name)  # as beside pandas
            raise explained(error, op, operands) from error.__cause__

        node = tensor._node
        if not (node.requires_grad or mode.grad or nesting.tracing):  # under `no_grad`
            tensor = self.tensor_for(node := forget(node))
        frame = _getframe(2)  # `user_place()`, spelled out for speed
        while IN_LIBRARY[(code := frame.f_code).co_filename] and frame.f_back:
            frame = frame.f_back
        caller = frame.f_back or frame
        outer = caller.f_back or caller
        node.place = code, frame.f_lasti, caller.f_code, caller.f_lasti, outer.f_code, outer.f_lasti
        return tensor

    def node_of(self, x: Any) -> Node:
        if isinstance(x, Tensor):
            return x._node if x._link is None else x._link.node_of(x)
        if isinstance(x, Node):
            return x
        kind = type(x)
        if kind is np.ndarray and x.dtype is FLOAT and x.nbytes < SHARE_FROM_BYTES:
            node = Data(None, (), x.shape, FLOAT, NO_SETTINGS, x.copy("K"))  # `leaf`, but quicker
            node.source = ref(x)
            return node
        if kind in NUMBERS:
            return Number(None, (), (), NUMBERS[kind], NO_SETTINGS, x)
        if hasattr(x, "to_numpy"):
            raise TypeError(
                f"pandas would give a {kind.__name__} here, which aligns by label and reduces by "
                "column, but a tensor does neither: convert it with .to_numpy() first"
            )
        return self.node_of(as_tensor(x)) if holds_tensor(x) else self.leaf(x)

    def leaf(self, x: Array, shared: bool = True) -> Node:
        """A new leaf with the numbers of an array or a tensor, and no history.

        If `shared`, it is a copy of the array `x`, which may enter the graph many times. Otherwise
        it takes `x` over.
        """
        if isinstance(x, Tensor):
            return constant(self.node_of(x).value)
        if not shared:
            return constant(x)
        value = snapshot(x)
        node = Data(None, (), value.shape, value.dtype, NO_SETTINGS, value)
        node.source = ref(x) if type(x).__weakrefoffset__ else None
        return node

    def gradients(self, order: Sequence[Node], seed: Array | None) -> Gradients:
        """For `backward()`."""
        root = order[-1]
        if seed is None and root.requires_grad and not root.shape:
            seed = root.dtype.type(1)
        else:
            seed = _checked_seed(root, seed)
        nesting.backwards += 1

        leaves, routes, visited_before = [], [], False
        for node in order:
            if not node.args:
                leaves.append(node)
            elif node.op is routed:
                routes.append(node)
            elif node.grad is not None:
                visited_before = True
        if visited_before:  # in a correct loop, only parameters are kept from one pass to the next
            growth.check_backward(order)

        grads = self.walk(order, seed, leaves)
        if routes:
            add_bypassed(grads, routes, record=nesting.tracing)
        for node in leaves:  # a parameter that was updated since has a newer node
            owner = node.tensor and node.tensor()
            if owner is not None and (newer := owner._node) is not node and not newer.args:
                parts = [g for g in (grads.pop(node), grads.get(newer)) if g is not None]
                grads[newer] = add(*parts) if parts[1:] else parts[0] if parts else None
        return grads

    # Where numbers leave the graph

    def decide(self, tensor: Tensor, convert: Callable[[Array], T]) -> T:
        """`convert(value)`, for Python to branch on or count with."""
        outcome = convert((node := self.node_of(tensor)).value)
        note_decision(node, outcome)
        return outcome

    def integer(self, tensor: Array) -> int:
        """`int(tensor)`, for a caller that can also do with a tensor in its place."""
        return int(tensor)

    def read(self, tensor: Tensor) -> Array:
        reads.append(next_serial())
        return Interpreter.read(self, tensor)

    def require(self, condition: Array | np.bool) -> bool:
        """`bool(condition)`, for one that is nearly always true. Compiled code only checks it."""
        return bool(condition)

    def discard(self, is_unused: Callable[[Node], bool]) -> None:
        """These nodes will not be used, so a trace need not check them."""

    def export(self, tensor: Tensor, how: str) -> np.ndarray:
        """The numbers as an array. `how` names the conversion, in case it is refused."""
        return self.read(tensor)

    def item(self, tensor: Tensor) -> Any:
        reads.append(next_serial())
        return self.node_of(tensor).value.item()

    def hash(self, tensor: Tensor) -> int:
        """A result that is a number without a gradient is a key by its value, as in NumPy."""
        node = self.node_of(tensor)
        is_number = np.isscalar(node.value) and not node.requires_grad
        by_value = is_number and (node.args or within_record())  # a user's leaf may be updated
        return hash(node.value) if by_value else object.__hash__(tensor)

    # For views and writes

    def own(self, tensor: T) -> T:
        """The tensor that a write to `tensor` changes. Under `jit`, that may be a stand-in."""
        return tensor

    def note_order(self) -> None:
        """Python has seen a memory order, so a trace holds only for that one."""

    def in_memory(self, node: Node, compute_it: bool = True) -> Any:
        """The node's array, to see its memory order.

        Under `jit` it may not have been computed. Without `compute_it`, the answer is then None.
        """
        return node.value


def _by_route(self: Eager, op: Op, operands: Sequence[Array], settings: Settings) -> Tensor:
    """Record an op that has stable routes."""
    args = tuple(map(self.node_of, operands))
    if not candidates(ROUTES[op], args[0].op, args[-1].op):
        return _record(self, op, args, settings)
    # Finding the user's line again for each op of the route would be slow, and is not needed.
    before = mode.interpreter
    mode.interpreter = _BARE if mode.grad and not before.traces else before
    try:
        node = reroute(op, args, settings)
    finally:
        mode.interpreter = before
    return self.tensor_for(node) if node else _record(self, op, args, settings)


class _Bare(Eager):
    """Records ops as the engine does, with no route and no place."""

    apply = Interpreter.apply


_BARE = _Bare()


class Mode(engine.Mode):
    interpreter: Eager


mode = cast(Mode, engine.mode)  # the same object, for the type checker


@contextlib.contextmanager
def running(interpreter: Eager) -> Iterator[None]:
    before = mode.interpreter
    mode.interpreter, nesting.tracing = interpreter, interpreter.traces
    try:
        yield
    finally:
        mode.interpreter, nesting.tracing = before, before.traces


def explained(error: Exception, op: Op, operands: Sequence[Array]) -> Exception:
    """NumPy's complaint about shapes, in the user's names. Any other error stays as it is."""
    if isinstance(op, Primitive) and (op.elementwise or op.shape_error):
        shaped = [x if hasattr(x, "shape") else operand(x) for x in operands]
        try:
            infer_shape(op, shaped, NO_SETTINGS)
        except ValueError:
            names = " with ".join(describe(x, "an operand") for x in shaped)
            reason = op.shape_error(*shaped) if op.shape_error else f"cannot broadcast {names}"
            return ValueError(f"{op.name}: {reason}")
    return error


def _checked_seed(root: Node, seed: object) -> Array:
    if not root.requires_grad:
        raise ValueError(
            f"{describe(root, 'this tensor')} depends on no parameter, so there is nothing to "
            "differentiate: make the weights with tg.parameter, and compute outside no_grad"
        )
    if seed is None and any(n != 1 for n in root.shape):
        raise ValueError(
            f"backward() needs a scalar, not {describe(root)}: reduce it with np.sum or "
            "np.mean, or pass the incoming gradient as backward(grad)"
        )
    return incoming(root, seed)


def incoming(node: Node, given: object) -> Array:
    """A gradient that the user gives for `node`, checked; by default, ones."""
    if given is None:
        return np.ones(node.shape, node.dtype) if node.shape else node.dtype.type(1)
    g = operand(given)
    g = g.value if isinstance(g, Tensor) else g
    if g.shape != node.shape:
        raise ValueError(f"a gradient of shape {g.shape} does not fit {describe(node)}")
    return g.astype(node.dtype)
