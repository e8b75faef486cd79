"""The interpreter under which a function is traced. It changes nothing outside the trace.

Each outside tensor gets a private shadow when it is first touched. Its value becomes an input of
the program, and whatever the function does to the shadow becomes an effect of the program.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from ...common.messages import source_line, user_place
from ...common.nesting import within_record
from ...engine.node import Node
from ...engine.op import Array, Settings
from ...engine.tensor import gradients_flow
from ...engine.walk import Deferred, Gradients
from ...frontend.interpreter import Eager, explained, mode, running
from ...frontend.tensor import Tensor
from ...frontend.views import view_link
from ...frontend.writes import ReadOnly
from ...graph.build import constant, infer, placeholder, variable, with_value
from ...graph.primitive import Primitive, may_raise
from ...graph.rewrite import compute, fold
from ...ops.arrays.assigning import setitem
from ...ops.basic.indexing import getitem
from ...ops.basic.shapes import item
from ...safeguards.blame import is_finite
from ...safeguards.gradients import checked_walk
from ...safeguards.patterns import tensor as as_operand
from ...safeguards.routes import ROUTES, is_near_saturation, reroute
from ...source.sites import Place
from ..errors import Untraceable
from ..guards.interference import HeldSignals
from .arguments import EXACT_INTEGERS
from .float_errors import QUIET, SETTINGS, are_strict
from .numbers import PythonNumber, means_something_else, safe_integers
from .outline import BackwardPasses

T = TypeVar("T")
PAUSING_IS_QUICK = sys.version_info < (3, 12)  # later, a new hook rewrites the running bytecode
LONG_WALK = 100  # nodes
LARGE = 20_000  # entries; a larger value is computed only if the function needs it, as for an `if`


class Shadow(Deferred):
    """An outside tensor, and its stand-in. It is also that one's `.grad`, until this is read."""

    def __init__(self, tracer: Tracer, outside: Tensor) -> None:
        self.tracer, self.outside = tracer, outside
        with running(Eager()):
            self.original: Node = outside.node
        self.input = constant(self.original.value)
        self.input.requires_grad, self.input.name = outside.requires_grad, self.original.name
        self.input.grad = self
        self.tensor = tracer.tensor_for(self.input)
        self.grad_was_read = False
        self.old_grad: Node | None = None

    def compute(self) -> Array | None:
        if not self.grad_was_read:
            with running(Eager()):
                grad = self.outside.grad
            self.grad_was_read = True
            self.old_grad = None if grad is None else constant(grad.copy())
        return self.tracer.tensor_for(self.old_grad) if self.old_grad else None


class Tracer(Eager):
    traces = True

    def __init__(
        self,
        placeholders: bool,
        integers_vary: bool,
        passes: BackwardPasses | None,
        signals: HeldSignals,
        hook: Callable[..., None] | None = None,
    ) -> None:
        """`hook` is the profiler that is told of the function's calls, if it has one."""
        self.passes, self._integers_vary = passes, integers_vary
        self.signals, self._hook = signals, hook
        self.arguments: dict[Node, Tensor] = {}  # with the tensor that the function was given
        self.shadows: list[Shadow] = []
        self.checks: list[Node] = []
        self.bodies: dict[Node, Node] = {}  # nodes that the program computes as another node
        self.may_raise: list[Node] = []  # see `Program`
        self.decisions: list[Node] = []
        self.abandoned = False  # later calls may go another way, so no program can come of this
        self.refusal: Untraceable | None = None
        self.placeholders: dict[int, Array] = {}  # values that were not computed, by id
        self._may_skip = placeholders
        self._computed: dict[Node, Array] = {}
        self._is_fixed: dict[Node, bool] = {}  # whether it depends on constants alone
        self._inlining: list[Primitive] = []
        self._in_backward = False
        # By a tensor's id: the tensor; itself if the trace made it, else its stand-in; and the node
        # that this one had before any write.
        self._own: dict[int, tuple[Tensor, Tensor, Node]] = {}
        self._leaves: set[Node] = set()
        self.has_views = False  # a reshape is a view only in some memory orders
        self.saw_order = False

    def argument(self, x: object) -> Tensor:
        """The tensor that stands for an array or a number passed to the function."""
        node = constant(x)
        self.arguments[node] = self.tensor_for(node)
        return self.arguments[node]

    # Which tensors belong to the trace

    def tensor_for(self, node: Node) -> Any:
        tensor = Eager.tensor_for(self, node)
        if node.weak:
            tensor.__class__ = PythonNumber
        self._own[id(tensor)] = tensor, tensor, node
        return tensor

    def made(self, x: object) -> bool:
        """Whether `x` is a tensor that came into being in this trace."""
        known = self._own.get(id(x))
        return known[1] is x if known else isinstance(x, Tensor) and x._node in self._leaves

    def leaf(self, x: Array, shared: bool = True) -> Node:
        node = super().leaf(x, shared)
        if isinstance(x, Tensor):
            self.bodies[node] = self.node_of(x)
        self._leaves.add(node)
        return node

    def own(self, tensor: Any) -> Any:
        if id(tensor) not in self._own:
            own = tensor
            if view := view_link(tensor):
                own = self.tensor_for(variable(tensor._node))
                with running(Eager()):
                    view.positions()
                own._link = dataclasses.replace(view, base=self.own(view.base), seen=None)
            elif tensor._node not in self._leaves:
                self.shadows.append(shadow := Shadow(self, tensor))
                own = shadow.tensor
                if is_near_saturation(shadow.original):  # a loss would see through it
                    self.refuse("an activation that was computed outside", "compute it inside")
            self._own[id(tensor)] = tensor, own, own._node
        return self._own[id(tensor)][1]

    def node_of(self, x: object) -> Node:
        if (key := id(x)) in self._own and (own := self._own[key][1])._link is None:
            return own._node
        return Eager.node_of(self, self.own(x) if isinstance(x, Tensor) else x)

    def written(self) -> list[Node]:
        """The first node of each tensor that was written to."""
        return [first for _, own, first in self._own.values() if own._node is not first]

    # Ops

    def apply(self, op: Any, operands: Sequence[Array], settings: Settings) -> Tensor:
        args = tuple(map(self.node_of, operands))
        if self._hook and type(op) is Primitive and (PAUSING_IS_QUICK or not op.basic):
            return self._without_hook(self._apply, op, operands, args, settings)
        return self._apply(op, operands, args, settings)

    def _without_hook(self, run: Callable[..., T], *args: object) -> T:
        """The hook is slow, and is not needed while none of the user's code can run."""
        if (hook := sys.getprofile()) != self._hook:
            return run(*args)
        sys.setprofile(None)
        try:
            return run(*args)
        finally:
            sys.setprofile(hook)

    def _apply(
        self, op: Primitive, operands: Sequence[Array], args: tuple[Node, ...], settings: Settings
    ) -> Tensor:
        self.signals.check()
        for x in args:
            if x.weak and x.tensor and means_something_else(op, operands):
                self.refuse(f"`{op.symbol}` between a list and a number", "make the list an array")
        if are_strict(SETTINGS.get()):
            self.refuse("raising on floating-point errors", "test with np.isfinite instead")
        for mask in args[1:] if op is getitem else ():
            if mask.dtype == bool:  # its count decides a shape, so the program has to check it
                int(np.sum(as_operand(mask)))
        try:
            node: Node | None = None
            if op in ROUTES and not self._inlining:
                node = reroute(op, args, settings)
            node = node or self._record(op, args, settings)
        except (TypeError, ValueError) as error:
            raise explained(error, op, operands) from None
        if not self._in_backward:
            node.place = user_place()
        return self.tensor_for(node)

    def _record(self, op: Primitive, args: tuple[Node, ...], settings: Settings) -> Node:
        body = None if op.built_in and op.basic else self._inline(op, args, settings)
        value = body.value if body else self._quietly(self._value, op, args, settings)
        if type(value) is complex:
            self.refuse("a complex number", "keep the base of a power positive")
        node = with_value(op, args, settings, value)
        if body:
            self.bodies[node] = body
        if not self._in_backward:
            if not body and may_raise(node):
                self.may_raise.append(node)
            if _decides(op, node) and not any(outer.built_in for outer in self._inlining):
                self.decisions.append(node)
        for x in args:
            if x.requires_grad:
                node.requires_grad = op.differentiable and mode.grad
            if type(x.value) is int and x.tensor and not node.weak:
                self._require_within(x, *safe_integers(node))
        return node

    def _require_within(self, integer: Node, low: int, high: int) -> None:
        if not low <= integer.value <= high:
            self.refuse("an integer that is too large for the array", "convert it with float()")
        if integer.op or high < EXACT_INTEGERS or not low:  # else a guard has checked it
            n = self.tensor_for(integer)
            self.require((low <= n) & (n <= high))

    def _inline(self, op: Primitive, args: tuple[Node, ...], settings: Settings) -> Node | None:
        """Trace the op's own forward function. So the back ends need to know only the basic ops."""
        if op in self._inlining:
            return None
        checks, risks = len(self.checks), len(self.may_raise)
        self._inlining.append(op)
        try:
            with running(self):  # `vmap` may be listening, but the op is one step to it
                read = lambda x: as_operand(x) if x.weak else self.read(self.tensor_for(x))
                body = op.forward(*map(read, args), **settings)
        except Exception:  # it needs real arrays; if it is at fault, it will raise again on those
            body = None
        finally:
            self._inlining.pop()
        # A user's op that branches on its values is better left whole than traced per branch.
        whole = not op.built_in and len(self.checks) > checks
        if isinstance(body, Tensor) and not body.node.weak and not whole:
            return body.node
        del self.checks[checks:], self.may_raise[risks:]
        return None

    def _value(self, op: Primitive, args: tuple[Node, ...], settings: Settings) -> object:
        """The op's result or, to keep tracing cheap at any size, a placeholder for it."""
        values = []
        for x in args:
            if (x.shape and x.value.size > LARGE) or (self.placeholders and self._is_skipped(x)):
                break
            values.append(x.value)
        else:
            return op.forward(*values, **settings)

        pending = any(map(self._is_skipped, args))
        costly = any(x.shape and x.size > LARGE for x in args) and not (op.view and len(args) == 1)
        skips = self._may_skip and op.built_in and (pending or costly)
        if skips and (layout := infer(op, args, settings)):
            value = placeholder(Node(None, (), *layout))
            if not (value.ndim or op is setitem or ... in settings.get("index", ())):
                value = value[()]  # a scalar, as in NumPy
            self.placeholders[id(value)] = value
            return value
        return op.forward(*map(self.in_memory, args), **settings)

    def _is_skipped(self, node: Node) -> bool:
        """NumPy has only one False, so an input may seem to be a placeholder."""
        return id(node.value) in self.placeholders and bool(self.sources(node))

    def sources(self, node: Node) -> Sequence[Node]:
        """What the program computes a node from."""
        return (self.bodies[node],) if node in self.bodies else node.args

    def in_memory(self, node: Node, compute_it: bool = True) -> Array | None:
        self.has_views |= not (compute_it or self._in_backward)
        skipped = self._is_skipped
        if not skipped(node):
            return node.value

        def step(x: Node, operands: list[Array]) -> Array:
            if not skipped(x):
                return x.value
            return operands[0] if x in self.bodies else compute(x, operands)

        args_of = lambda x: self.sources(x) if skipped(x) else ()
        return fold([node], step, self._computed, args_of)[node] if compute_it else None

    def note_order(self) -> None:
        self.saw_order = True

    def _quietly(self, compute: Callable[..., T], *args: object) -> T:
        """If the function catches an error here, it has made a decision that no check records."""
        before = SETTINGS.set(QUIET)
        try:
            return compute(*args)
        except Exception:
            self.abandoned |= not self._inlining
            raise
        finally:
            SETTINGS.reset(before)

    def walk(  # type: ignore[override]
        self,
        order: Sequence[Node],
        seed: Array,
        targets: Collection[Node],
        record: bool = False,
        retain: Container[Node] | None = None,
        quiet: bool = False,
    ) -> Gradients:
        """The backward pass is part of the program, so it is always recorded."""
        built_in = all(type(x.op) is Primitive for x in order if x.op)  # so no user's rule runs
        record = record and mode.grad
        run = functools.partial(checked_walk, order, seed, targets, True, retain, quiet=True)
        if built_in and self._hook:
            run = functools.partial(self._without_hook, run)
        before, self._in_backward = self._in_backward, True
        try:
            with gradients_flow(record):
                is_long = len(order) > LONG_WALK and not self.placeholders
                if self.passes and built_in and is_long and not record:
                    grads = self.passes.walk(self, order, seed, targets, run)
                else:
                    grads = run()
                for g in map(grads.get, targets):
                    if isinstance(g, Tensor):  # on a NaN the plain function runs, and warns
                        self.abandoned |= not is_finite(g)
                        self.require(np.isfinite(g).all())
        finally:
            self._in_backward = before
        return grads

    # Where numbers leave the graph

    def read(self, tensor: Array) -> Array:
        """An array would be frozen into the program, so a tensor stands in for `.value`."""
        stand_in = self.own(tensor).detach()
        stand_in._link = ReadOnly()
        return stand_in

    def item(self, tensor: Array) -> Array:
        return item(tensor)

    def decide(self, tensor: Any, convert: Callable[[Any], T]) -> T:
        """The program holds only for as long as the decision comes out the same."""
        decision = self._quietly(lambda: convert(self.in_memory(self.node_of(tensor))))
        is_integer = tensor._node.weak and isinstance(tensor._node.value, int)  # of any size
        seen = tensor if is_integer else tensor.reshape(()).astype(type(decision))
        if decision is True:
            self.require(seen != 0 if is_integer else seen)
        else:
            self.require(seen == decision)
        return decision

    def integer(self, tensor: Array) -> Any:
        """One that keeps changing, as in `table[int(x)]`, stays a part of the program."""
        node = self.node_of(tensor)
        is_number = not node.shape and (node.dtype.kind == "f" or not node.weak)
        if self._integers_vary and is_number and not self._inlining:
            is_exact = abs(tensor.astype(float)) < EXACT_INTEGERS
            if is_exact:
                return item(tensor.astype(np.int64))
        return int(tensor)

    def require(self, condition: Array | np.bool) -> bool:
        self.checks.append(self.node_of(condition))
        return True

    def discard(self, is_unused: Callable[[Node], bool]) -> None:
        self.checks[:] = [x for x in self.checks if not is_unused(x)]
        self.may_raise[:] = [x for x in self.may_raise if not is_unused(x)]

    def export(self, tensor: Array, how: str) -> np.ndarray:
        if self._is_recorded_constant(tensor):
            array = np.array(self.in_memory(self.node_of(tensor)))
            array.setflags(write=False)
            return array
        self.refuse(how, "keep it a tensor (see tg.array), and convert or print the result outside")

    def hash(self, tensor: Any) -> int:
        """Only a tensor that the plain function would hash by its identity can be a key."""
        if self._is_recorded_constant(tensor):
            return hash(self.export(tensor, "hashing").item())
        if not tensor._node.requires_grad and (self.made(tensor) or tensor._node.args):
            self.refuse("a computed key of a dict or set", "look it up outside, or index an array")
        return object.__hash__(tensor)

    def _is_recorded_constant(self, tensor: Array) -> bool:
        """`record` makes tensors of outside arrays. Those are guarded, and so are constants."""
        if not within_record():
            return False
        fixed = lambda x: x in self._leaves or (x.weak and x not in self.arguments)
        step = lambda x, args: all(args) if args else fixed(x)
        return fold([node := self.node_of(tensor)], step, self._is_fixed, self.sources)[node]

    def refuse(self, what: str, remedy: str, place: Place | None = None) -> NoReturn:
        line = source_line(*(place or user_place()))
        error = Untraceable(f"{what} cannot be replayed: {remedy}\n  {line}")
        if not self._inlining:
            self.refusal = self.refusal or error
        raise error


def _decides(op: Primitive, node: Node) -> bool:
    """Whether a change in the last digit of an operand can make the result jump."""
    if node.dtype.kind == "f" and op.differentiable and op.name not in ("remainder", "fmod"):
        return False
    harmless = op.view or op.name in ("isfinite", "isinf", "isnan")
    return not harmless and any(x.dtype.kind == "f" for x in node.args)
