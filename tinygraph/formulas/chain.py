"""The chain rule on formulas.

Each op's own rule is run on tensors, with a stand-in for the incoming gradient. The little graph
that it records is read back as a product, with the incoming formula in place of the stand-in.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator
from typing import Any, NoReturn, cast

import numpy as np

from ..core.backward import Gradients, skipped_terms
from ..core.data import Array
from ..core.mode import Tracer, gradients_flow, mode
from ..core.op import Op
from ..core.partial import Partial
from ..core.tensor import Tensor, leaf
from ..program.ir import Node
from .algebra import Algebra
from .expressions import built_in
from .identities import Identities
from .numbers import NumericPass, Sender
from .steps import Step, Steps
from .terms import ONE, ZERO, Product

Parts = dict[Tensor, list[Product]]


class Chain:
    def __init__(self, steps: Steps, algebra: Algebra, ties: bool) -> None:
        self.steps, self.algebra = steps, algebra
        self.ties = ties  # write the term for a tie in np.maximum(0, Z) even where there is none
        self.left_out_ties = False
        self.identities = Identities(algebra, steps.names.values)
        self._data = {step.symbol for step in steps if step.is_data}
        self._forward: dict[Tensor, Product] = {}
        self._recorded: dict[Tensor, Product] = {}  # what the rules have computed
        for t in steps.tensors:
            if t.operands:
                p = self._forward[t.stable.tensor] if t.stable else self._read_one(t)
                if step := steps.step_of.get(t):
                    self.identities.rename(p, symbol := algebra.atom(step.symbol))
                    p = symbol
                    if t.stable:
                        self._forward[t.stable.tensor] = p
                self._forward[t] = p
        self.identities.backward = True

    @np.errstate(all="ignore")
    @gradients_flow(True)
    def derive(self, numbers: NumericPass, seed: Product) -> dict[Step, Product]:
        """The true gradient of each step. Later formulas call it by name, where they can."""
        root, step_of = numbers.order[0], self.steps.step_of
        sender = Sender(root, numbers.careful)
        arriving: Parts = {t: [] for t in numbers.order}
        arriving[root].append(seed)
        passed_by: Parts = {}  # what tensors would have got, but for a stable route
        flowing: dict[Tensor, Product] = {}
        for t, parts in arriving.items():
            if not parts or not t.operands:
                continue
            g = flowing[t] = self.algebra.add(parts[::-1])  # in the order of the forward pass
            if t in step_of and t not in passed_by and not _is_plain(g, t):
                g = self.named_gradient(step_of[t])
            if not numbers.careful:  # whose masks are handed from op to op
                self._recorded.clear()
            rule = sender.sender(t)
            if t.stable:
                if t.stable.tensor in arriving:
                    arriving[t.stable.tensor].append(g)
                self._pass_by(t, g, numbers.flowing[t], passed_by)
                continue
            for x, part, _ in self._send(t, g, numbers.flowing[t], rule, arriving):
                arriving[x].append(part)

        totals = {}
        for step in self.steps:
            if step.grad is not None:
                parts = []
                for t in step.tensors:
                    parts += [flowing[t]] if t in flowing else arriving.get(t, [])[::-1]
                    parts += passed_by.get(t, [])
                totals[step] = self.algebra.add(parts) if parts else ZERO
        return totals

    def named_gradient(self, step: Step) -> Product:
        return self.algebra.atom(step.gradient_symbol).times(1, over_m=step.scaled)

    @np.errstate(all="ignore")
    @gradients_flow(True)
    def local(self, step: Step, start: Product) -> dict[Step, Product]:
        """What the ops of one step, as written, send to the steps that they read."""
        step_of, root = self.steps.step_of, step.tensor
        inside, seen = [root], {root}
        for t in inside:
            for x in t.operands:
                if isinstance(x, Tensor) and x.requires_grad and x not in seen:
                    seen.add(x)
                    inside += [] if x in step_of else [x]
        arriving: Parts = {root: [start]}
        values: Gradients = {root: step.grad}
        for t in sorted(inside, key=lambda t: -t.serial):
            if t in arriving and t.op:
                g = self.algebra.add(arriving.pop(t)[::-1])
                for x, part, value in self._send(t, g, values[t], t.op.gradient, seen):
                    arriving.setdefault(x, []).append(part)
                    values[x] = values[x] + value if x in values else value
        return {step_of[x]: self.algebra.add(parts[::-1]) for x, parts in arriving.items()}

    def _send(
        self, t: Any, g: Product, value: Array, rule: Callable[..., Array], to: Container[Tensor]
    ) -> list[tuple[Tensor, Product, Array]]:
        """What each operand in `to` gets when `g` arrives at `t`: the formula, and its value."""
        # A built-in rule is linear in g. A user's need not be: it may clip the gradient.
        scale, g = (g.scale, g.unscaled) if built_in(t.op) else (ONE, g)
        stand_in, operands, sent = self._stand_in(g, value), t.operands_as_used(), []
        for i, x in enumerate(t.operands):
            if not isinstance(x, Tensor) or x not in to:
                continue
            try:
                with contextlib.nullcontext() if built_in(t.op) else only_ops():
                    part = rule(i, stand_in, t, operands, t.settings)
            except Exception:  # It ran on arrays, so it just cannot be followed on tensors.
                if built_in(t.op):
                    raise
                part = _opaque_rule(t.op, i, t.settings)(stand_in, t, *operands)
            if part is not None:
                part = part.dense() if isinstance(part, Partial) else part
                part = part if isinstance(part, Tensor) else leaf(np.asarray(part)[()])
                if not self.ties and _is_clamp(t):
                    self._leave_out_ties(part)
                sent.append((x, self.algebra.multiply(scale, self._read(part)), part._value))
        return sent

    def _leave_out_ties(self, part: Tensor) -> None:
        """`(Z > 0) + (Z == 0) / 2` is the course's `Z > 0` if no entry of Z is 0."""
        for t in self._unread(part):
            if built_in(t.op) == "equal" and not t._value.any():
                self._recorded[t], self.left_out_ties = ZERO, True

    def _stand_in(self, g: Product, value: Array) -> Tensor:
        stand_in = leaf(np.asarray(value)[()])
        self._recorded[stand_in] = g
        return stand_in

    def _pass_by(self, t: Tensor, g: Product, value: Array, passed_by: Parts) -> None:
        """The loss sends A2 - Y straight to Z2, yet dA2 has a formula too."""
        assert t.stable is not None
        if not any(x in self.steps.step_of for x in t.stable.skipped):
            return
        seed = {t: self._stand_in(g.unscaled, value)}
        terms = zip(skipped_terms(seed, True, textbook=True), skipped_terms(seed, True))
        for (x, textbook), (_, guarded) in terms:
            if x in self.steps.step_of:
                term = textbook()
                term = guarded() if np.isnan(term._value).any() else term
                part = self.algebra.multiply(g.scale, self._read(term))
                passed_by.setdefault(x, []).append(part)

    def _read(self, result: Tensor) -> Product:
        """A tensor that a rule has recorded, as a product."""
        recorded = self._recorded
        for t in self._unread(result):
            recorded[t] = self._operand(t.stable.tensor)[0] if t.stable else self._read_one(t)
        return self._operand(result)[0]

    def _unread(self, result: Tensor) -> list[Tensor]:
        """The ops behind `result` that have no product yet, in the order in which they ran."""
        recorded, forward = self._recorded, self._forward
        new, seen = [result], {result}
        for t in new:
            if t not in recorded and t not in forward:
                for x in (t.stable.tensor,) if t.stable else t.operands:
                    if isinstance(x, Tensor) and x.operands and x not in seen:
                        seen.add(x)
                        new.append(x)
        unread = [t for t in new if t.operands and t not in recorded and t not in forward]
        return sorted(unread, key=lambda t: t.serial)

    def _read_one(self, t: Tensor) -> Product:
        args, nodes = zip(*[self._operand(x, value) for x, value in zip(t.operands, t.inputs)])
        return self.identities.apply(t, args, nodes)

    def _operand(self, x: Any, value: Array = None) -> tuple[Product, Node | None]:
        """As a product and, if it is part of the forward pass, exactly as it was computed."""
        if isinstance(x, Tensor):
            if x in self._recorded:
                return self._recorded[x], None
            if x.operands:
                return self._forward[x], self.steps.routed[x]
        node = self.steps.leaf(x, getattr(x, "_value", x) if value is None else value)
        return self._leaf(node), node

    def _leaf(self, node: Node) -> Product:
        """A number, a symbol, or the few ops that make `1 - Y.T` of Y."""
        if not node.op:
            return self.algebra.atom(node, fixed=node in self._data)
        args = [self._leaf(arg) for arg in node.args]
        return self.identities.apply(_as_real(node), args, node.args)


def _as_real(node: Node) -> Tensor:
    """A tensor with the op and the shapes of `node`, in floats."""
    t = leaf(np.broadcast_to(0.0, node.shape))
    t.op, t.settings = node.op, dict(node.settings)
    t.inputs = tuple(np.broadcast_to(0.0, arg.shape) for arg in node.args)
    return t


def _is_clamp(t: Tensor) -> bool:
    """Whether it is the maximum or minimum of a tensor and a number, as a hand-written ReLU is."""
    number = not all(isinstance(x, Tensor) for x in t.operands)
    return number and built_in(t.op) in ("maximum", "minimum")


def _is_plain(g: Product, t: Tensor) -> bool:
    """Whether to pass on the formula and not its name, so that the terms of a loss can meet."""
    return not g.factors or (g.fixed and t.stable is not None and built_in(t.op) == "log")


def _opaque_rule(op: Op, i: int, settings: Any) -> Op:
    def rule(g: Array, out: Array, *operands: Array) -> Array:
        inputs = [x if type(x) in (int, float) else np.asarray(x) for x in operands]
        return op.gradient(i, np.asarray(g), np.asarray(out), inputs, settings)

    return Op(rule, f"{op.name}_gradient")


class _Refuser:
    """Stands where `jit` listens, and objects to all that it hears of but ops."""

    inlining = False

    def compute(self, op: Op, operands: Any, values: Any, settings: Any) -> Array:
        return op.forward(*values, **settings)

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError("this is not made of ops alone")


@contextlib.contextmanager
def only_ops() -> Iterator[None]:
    """Makes it an error to branch on a tensor or take its array, which a formula would not show."""
    before, mode.tracer = mode.tracer, cast("Tracer", _Refuser())
    try:
        yield
    finally:
        mode.tracer = before
