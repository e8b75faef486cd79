"""`primitive` declares an op. One from outside the package is shielded against its slips."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from .data import Array, as_array
from .op import NUMBERS, OPS, Op
from .tensor import Tensor


@overload
def primitive(forward: Callable[..., Array], name: str | None = None, **traits: Any) -> Op: ...
@overload
def primitive(**traits: Any) -> Callable[[Callable[..., Array]], Op]: ...
def primitive(forward: Any = None, name: str | None = None, **traits: Any) -> Any:
    """Make an op of a function on arrays; then give its derivative with `.defvjp`.

    Operands are passed by position and settings by keyword. For `traits`, see `Op`.
    """
    built_in = sys._getframe(1).f_globals.get("__name__", "").startswith("tinygraph.")

    def declare(forward: Callable[..., Array]) -> Op:
        if not built_in:
            return CustomOp(forward, name or getattr(forward, "__name__", "op"), **traits)
        op = Op(forward, name or forward.__name__, **traits)
        OPS[op.name] = op
        return op

    return declare(forward) if forward else declare


class CustomOp(Op):
    """A user's op. Nothing that it keeps, reuses or changes in place can reach the graph."""

    def __init__(self, function: Callable[..., Array], name: str, **traits: Any) -> None:
        super().__init__(self._forward, name, **traits)
        self.__wrapped__, self.__doc__ = function, function.__doc__
        self.__module__ = getattr(function, "__module__", None) or "__main__"

    def _forward(self, *operands: Any, **settings: Any) -> Array:
        result = self.__wrapped__(*operands, **settings)
        if result is None or isinstance(result, tuple):
            raise TypeError(f"{self.name} must return one array, not {type(result).__name__}")
        if not isinstance(result, Tensor):
            return as_array(result).copy()
        if not any(isinstance(x, Tensor) for x in operands):
            raise TypeError(f"{self.name} uses a tensor that it was not given: make it an operand")
        return result

    def __call__(self, *operands: Any, **settings: Any) -> Any:
        if any(isinstance(value, Tensor) for value in settings.values()):
            operands, settings = self._by_position(operands, settings)
        for x in operands:
            if x is None or isinstance(x, str):
                raise TypeError(f"{self.name}: {x!r} is no array; pass a setting by keyword")
        for key, value in settings.items():
            if isinstance(value, np.ndarray | list | tuple | dict):
                settings[key] = copy.deepcopy(value)
        out = super().__call__(*operands, **settings)
        if isinstance(out, Tensor) and out.dtype.kind != "f":
            out.requires_grad = False
        return out

    def _by_position(self, operands: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        names = list(inspect.signature(self.__wrapped__).parameters.values())[len(operands) :]
        for parameter in names:
            if parameter.kind is parameter.KEYWORD_ONLY:
                break
            if not isinstance(settings.get(parameter.name), Tensor | np.ndarray):
                break
            operands = (*operands, settings.pop(parameter.name))
        for key, value in settings.items():
            if isinstance(value, Tensor):
                raise TypeError(f"{self.name}: the setting {key} is a tensor; pass it by position")
        return operands, settings

    def apply_rule(self, i: int, g: Array, out: Array, inputs: Any, settings: Any) -> Array:
        try:
            part = super().apply_rule(i, g.copy(), out, inputs, settings)
        except (TypeError, ValueError) as error:
            error.add_note(f"in the derivative of {self.name} for operand {i + 1}")
            raise
        if part is None and (self.variadic_rule or self.rules[i]):
            raise TypeError(f"the rule of {self.name} for operand {i + 1} returned None")
        if part is None or isinstance(part, Tensor):
            return part
        return np.asarray(part, g.dtype) if type(part) in NUMBERS else as_array(part).copy()

    def __reduce__(self) -> Any:
        return getattr(self.__wrapped__, "__qualname__", self.name)  # by name, as a function is
