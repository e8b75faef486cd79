"""What a piece of syntax computes, as a function of its parts.

The user's text is never run as code. This knows arithmetic, indexing and a list of NumPy's
functions, and applies them to tensors of its own, which records them as a small graph.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...engine.node import NO_SETTINGS, Node
from ...engine.tensor import Tensor, mode
from ...graph.build import joint_shape
from ...graph.primitive import OPS, Primitive
from ...ops.basic.shapes import as_shape
from ...ops.operands import as_tensor
from ...source.sites import Site
from ...source.variables import called_name
from ..algebra.one_hot import EYE
from .syntax import SYMBOLS, is_module

OPERATORS = {op.symbol: op for op in OPS.values() if op.symbol}
UNARY = {ast.USub: OPS["negative"], ast.UAdd: OPS["positive"], ast.Invert: OPS["invert"]}
WITH_SETTINGS = {"expand_dims", "max", "mean", "min", "reshape", "sum"}  # after one operand
FUNCTIONS = {
    *WITH_SETTINGS, "abs", "argmax", "astype", "clip", "cos", "dot", "exp", "log", "log1p",
    "maximum", "minimum", "outer", "ravel", "sin", "sqrt", "square", "squeeze", "std", "tanh",
    "transpose", "var", "where",
}  # fmt: skip
CONSTANTS: dict[str, object] = {
    "pi": math.pi, "e": math.e, "newaxis": None, "float": float, "int": int,
    "float32": np.float32, "float64": np.float64,
}  # fmt: skip
ATTRIBUTES: dict[str, Callable[[Tensor], object]] = {
    "T": lambda x: x.T,
    "shape": lambda x: tuple(map(_size, x.shape)),
    "size": lambda x: _size(x.size),
}
ARANGE = Primitive(np.arange, "arange", differentiable=False, like=np.arange)

Meaning = tuple[Sequence[ast.expr], Callable[..., object]]


class Plain(Node):
    """A leaf of an operand's graph: a number, or an array that never entered the user's graph.

    It has the `name` and the `site` of its variable. With `is_size` it is the length of an axis.
    """

    __slots__ = ("is_size", "number", "site")

    def __init__(self, value: Any, name: str | None, site: Site | None, is_size: bool) -> None:
        array = np.array(value)[()]
        super().__init__(None, (), array.shape, array.dtype, NO_SETTINGS, array)
        self.name, self.site, self.is_size = name, site, is_size
        self.number: float = value  # if it is one: of the type that the user's has


def meaning(site: Site, most_entries: int) -> Meaning | None:
    """The parts to work out first, and what to do with their values. None for other syntax."""
    match site.syntax:
        case ast.Constant(int() | float() | None as value):
            return [], lambda: value
        case ast.Name("float" | "int" as name):
            return [], lambda: CONSTANTS[name]
        case ast.Attribute(owner, name) if is_module(site.at(owner)):
            return [], lambda: CONSTANTS[name]
        case ast.Attribute(owner, name) if name in ATTRIBUTES:
            return [owner], ATTRIBUTES[name]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return [left, right], functools.partial(_operate, op, most_entries)
        case ast.UnaryOp(sign, operand) if type(sign) in UNARY:
            return [operand], UNARY[type(sign)]
        case ast.Tuple(items):
            return items, lambda *values: values
        case ast.Slice(lower, upper, step):
            return [x or ast.Constant(None) for x in (lower, upper, step)], slice
        case ast.Subscript(whole, index):
            return [whole, index], operator.getitem
        case ast.Call(function, args, keywords) as call:
            if not is_module(site.at(function)):
                if isinstance(function, ast.Attribute):
                    args = [function.value, *args]
                elif called_name(call) not in ("len", "range", "float", "abs"):
                    return None
            apply = functools.partial(_call, call, most_entries)
            return [*args, *[keyword.value for keyword in keywords]], apply
    return None


def _operate(op: ast.AST, most_entries: int, x: Tensor, y: Tensor) -> object:
    if math.prod(joint_shape([np.shape(x), np.shape(y)])) > most_entries:
        raise ValueError
    return OPERATORS[SYMBOLS[type(op)]](x, y)


def _call(call: ast.Call, most_entries: int, *values: Any) -> object:
    name, count = called_name(call), len(values) - len(call.keywords)
    settings = {x.arg or "": _setting(value) for x, value in zip(call.keywords, values[count:])}
    x, *rest = args = values[:count]
    match name:
        case "len":
            return _size(len(x))
        case "float" | "array" | "asarray" | "copy":
            return x
        case "flatten":
            return np.ravel(x)
        case "arange" | "range" | "eye":
            if max(abs(int(n)) for n in args) ** (2 if name == "eye" else 1) > most_entries:
                raise ValueError
            return mode.interpreter.apply(EYE if name == "eye" else ARANGE, args, NO_SETTINGS)
        case "ones" | "zeros" | "ones_like" | "zeros_like":
            shape = x.shape if name.endswith("like") else as_shape(_setting(x))
            return np.broadcast_to(as_tensor(float(name.startswith("ones"))), shape)
        case "reshape" if len(rest) > 1:
            rest = [tuple(rest)]
    if name not in FUNCTIONS or not settings.keys() <= {"axis", "keepdims"}:
        raise TypeError
    return getattr(np, name)(x, *map(_setting, rest) if name in WITH_SETTINGS else rest, **settings)


def _size(n: int) -> Tensor:
    return mode.interpreter.tensor_for(Plain(n, None, None, is_size=True))


def _setting(x: object) -> object:
    """A shape, an axis or the like, in plain numbers."""
    if isinstance(x, tuple):
        return tuple(map(_setting, x))
    return int(x) if isinstance(x, Tensor) else x
