"""The op: a function on arrays, and for each operand a rule that gives its gradient.

A rule is `(g, out, *operands, **settings) -> gradient`, where `g` is the gradient that arrives at
the result `out`. It is run two ways. On arrays it is the backward pass. On tensors it records a
graph of the backward pass, which gives higher derivatives, formulas, pictures and compiled code.
So a rule may use only ops.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float64, ndarray  # on the hot path, where `np.` costs a lookup

from .data import Array, as_array, freeze
from .messages import describe, in_library
from .mode import mode
from .partial import Partial
from .tensor import Number, Stable, Tensor, constant, next_serial

Rule = Callable[..., Array]

OPS: dict[str, Op] = {}  # the built-in ops, by name
NUMBERS = frozenset({float, int, bool})


class Op:
    """Call it on arrays to compute, or with a tensor among the operands to compute and record.

    like: a NumPy function that gives the same result for the same arguments; it is printed so.
    elementwise: each entry of the result depends on the same entry of the broadcast operands.
    selects: the op only picks among entries, so one of slope zero is not used at all.
    differentiable: False if the result is piecewise constant, as that of a comparison is.
    """

    def __init__(
        self,
        forward: Callable[..., Array],
        name: str,
        *,
        like: Any = None,
        elementwise: bool = False,
        selects: bool = False,
        differentiable: bool = True,
    ) -> None:
        self.forward, self.name, self.like = forward, name, like
        self.elementwise, self.selects, self.differentiable = elementwise, selects, differentiable
        self.__name__, self.__doc__ = name, forward.__doc__
        self.rules: tuple[Rule | None, ...] = ()
        self.plain = False  # two rules, which need none of the checks in `apply_rule`
        self.variadic_rule: Rule | None = None
        self.respell: Callable[..., Stable | None] | None = None  # set by ops/stable.py
        self.forget: Callable[[Tensor], Any] = _become_leaf  # the history, under `no_grad`
        self.cusps: Callable[..., Array] | None = None  # see `singular.meets_cusp`
        self.misfit: Callable[..., str | None] = _no_broadcast if elementwise else lambda *_: None

    def defvjp(self, *rules: Rule | None) -> None:
        """Give one rule per operand, or None for an operand to which nothing flows."""
        self.rules, self.plain = rules, len(rules) == 2 and type(self) is Op

    def defvjp_variadic(self, rule: Rule) -> None:
        """For any number of operands: `rule(i, g, out, operands, **settings)` serves the i-th."""
        self.variadic_rule = rule

    def __call__(self, *operands: Any, **settings: Any) -> Any:
        return self.apply(operands, settings)

    def apply(self, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        values = []
        tensors = requires_grad = False
        for x in operands:
            if type(x) is Tensor:
                values.append(x._value)
                tensors = True
                if x.requires_grad:
                    requires_grad = True
            elif type(x) in NUMBERS:
                values.append(x)
            elif type(x) is Number:
                values.append(x._value.item())
                tensors = True
            else:
                return self._apply_to_data(operands, settings)
        if not tensors:
            return self.forward(*operands, **settings)

        inputs = tuple(values)
        tracer = mode.tracer
        stable = None
        if self.respell and not (tracer and tracer.inlining):
            stable = self.respell(*operands, **settings)
        try:
            if stable:
                value = stable.tensor._value
            elif tracer:
                value = tracer.compute(self, operands, inputs, settings)
            else:
                value = self.forward(*inputs, **settings) if settings else self.forward(*inputs)
        except ValueError as error:
            raise self._explained(error, operands) from None

        kind = Tensor
        if type(value) is ndarray:
            value = value if tracer else freeze(value)
        elif type(value) in NUMBERS:  # only Python numbers went in
            kind, value = Number, np.array(value)[()]

        # The user's line, in case this op has to be blamed for a NaN.
        frame = sys._getframe(2)
        while in_library(frame.f_code.co_filename) and frame.f_back:
            frame = frame.f_back

        out = _new(kind)
        out._value = value
        out.op = self
        out.operands = operands
        out.inputs = inputs
        out.settings = settings
        out.stable = stable
        out.origin = frame.f_code
        out.offset = frame.f_lasti
        out.serial = next_serial()
        out.name = out._grad = None
        out.requires_grad = requires_grad and self.differentiable
        if not mode.grad:
            out.requires_grad = False
            if not tracer:
                self.forget(out)
        return out

    def _apply_to_data(self, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        """Beside a tensor, plain data becomes a leaf. Without one, nothing is recorded."""
        for x in operands:
            if isinstance(x, Tensor):
                entered = [y if type(y) in _READY else constant(y) for y in operands]
                return self.apply(tuple(entered), settings)
        arrays = [x if type(x) in NUMBERS else as_array(x) for x in operands]
        try:
            return self.forward(*arrays, **settings)
        except ValueError as error:
            raise self._explained(error, operands) from None

    def _explained(self, error: ValueError, operands: tuple[Any, ...]) -> ValueError:
        reason = self.misfit(*operands)
        return ValueError(f"{self.name}: {reason}") if reason else error

    def gradient(self, i: int, g: Array, out: Array, inputs: Any, settings: Any) -> Array:
        """What flows to operand `i`, in that operand's shape and dtype; None if nothing does."""
        if self.plain and len(inputs) == 2 and not settings and (rule := self.rules[i]):
            a, b = inputs  # the commonest case, spelled out because `*inputs` is slow
            part = rule(g, out, a, b)
        else:
            part = self.apply_rule(i, g, out, inputs, settings)
        x = inputs[i]
        if part is None or type(part) is type(x) is float64:
            return part
        if part.shape == x.shape and part.dtype == x.dtype:
            return part
        return self.fit(part, x, out)

    def apply_rule(self, i: int, g: Array, out: Array, inputs: Any, settings: Any) -> Array:
        if self.variadic_rule:
            return self.variadic_rule(i, g, out, inputs, **settings)
        try:
            rule = self.rules[i]
        except IndexError:
            raise NotImplementedError(
                f"{self.name} has no derivative for operand {i + 1}: give it one rule per operand "
                f"with {self.name}.defvjp(...), each taking (g, out, *operands, **settings)"
            ) from None
        return rule and (rule(g, out, *inputs, **settings) if settings else rule(g, out, *inputs))

    def fit(self, part: Array, x: Array, out: Array) -> Array:
        """Undo broadcasting: an entry that was used many times gets the sum of their gradients."""
        if type(part) is Partial:
            part = part.dense()
        if part.shape != x.shape:
            added, stretched = _broadcast_axes(self.name, part.shape, x.shape, out.shape)
            if stretched:
                part = np.add.reduce(part, axis=stretched, keepdims=True)
            if added:
                part = np.add.reduce(part, axis=added)
        return part if part.dtype == x.dtype else part.astype(x.dtype)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> Any:
        return _built_in, (self.name,)


_new = object.__new__
_READY = {Tensor, Number, *NUMBERS}


def _become_leaf(out: Tensor) -> None:
    out._start(out._value)


def _built_in(name: str) -> Op:
    return OPS[name]


@functools.lru_cache(maxsize=1024)
def _broadcast_axes(name: str, got: Any, wanted: Any, out: Any) -> tuple[Any, Any]:
    """The axes that broadcasting added to the shape `wanted`, and those that it stretched."""
    added = len(got) - len(wanted)
    stretched = tuple(a for a in range(max(added, 0), len(got)) if got[a] != wanted[a - added])
    # A gradient may have the result's shape or, for a stack of matrices, the result's stack.
    plausible = got == out or (len(got), got[:-2], got[-2:]) == (len(out), out[:-2], wanted[-2:])
    if added < 0 or not plausible or any(wanted[a - added] != 1 for a in stretched):
        raise ValueError(
            f"the rule of {name} returned a gradient of shape {got} for an operand "
            f"of shape {wanted}"
        )
    return tuple(range(added)), stretched


def _no_broadcast(*operands: Any) -> str | None:
    try:
        np.broadcast_shapes(*(np.shape(x) for x in operands))
    except ValueError:
        return "cannot broadcast " + " with ".join(describe(x, "an operand") for x in operands)
    return None
