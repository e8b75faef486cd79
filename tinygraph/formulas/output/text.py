"""Formulas as lines of NumPy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...common.names import displayed
from ...engine.node import Node, Shape
from ...engine.op import Array
from ...graph.primitive import facts, op_name
from ...ops.basic.indexing import Index
from ...program.spelling import ATOM, SUM, Supply, Text, literal, numpy_name, spell, spell_index
from ..algebra.one_hot import one_hot_labels
from ..expressions import Symbol

MOST_CLASSES = 1000


def scatter(values: Array, index: Array, shape: tuple[int, ...]) -> np.ndarray:
    """Zeros, with `values` added at `index`."""
    out = np.zeros(shape, np.result_type(values))
    np.add.at(out, index, values)
    return out


def assigned(x: Array, *writes: Array) -> np.ndarray:
    """A copy of `x`, with `x[index] = values` for each index and values in `writes`."""
    out = np.array(x)
    for index, values in zip(writes[::2], writes[1::2]):
        out[index] = values
    return out


class Style(NamedTuple):
    """By default the text can be run, and holds for any values of the same shapes."""

    most_ops: int | None = None  # past these, parts are left out
    typed: bool = False  # names are as the user typed them, even if they are no identifiers
    brief: bool = False  # no `np.` and no `keepdims`, and numbers of four digits
    shaped: Mapping[Shape, Symbol] | None = None  # tensors whose `.shape` stands for these shapes


def code(root: Node, supply: Supply, style: Style = Style()) -> str:  # noqa: B008
    """An expression as NumPy."""
    return _Printer(supply, style).text(root).code


def is_printed_one_hot(node: Node) -> bool:
    """Whether it reads as `np.eye(C)[y]`. For many classes, that would take too much memory."""
    labels = one_hot_labels(node)
    if not labels or op_name(node) == "astype" or labels.node.dtype.kind not in "iu":
        return False
    is_outermost = labels.axis == len(node.shape) - 1 or labels.axis == 0
    return is_outermost and node.shape[labels.axis] <= MOST_CLASSES


class _Printer:
    def __init__(self, supply: Supply, style: Style) -> None:
        self.supply, self.style = supply, style
        self.np, self.count = "" if style.brief else "np.", itertools.count()

    def text(self, node: Node) -> Text:
        style = self.style
        if isinstance(node, Symbol):
            return Text(displayed(node.typed) if style.typed else node.name)
        if not node.op:
            if node.weak and node.value == math.pi:
                return Text(f"{self.np}pi")
            number = _rounded(node.value) if style.brief else node.value
            return literal(number, self.supply, self.np)
        if style.most_ops is not None and next(self.count) >= style.most_ops:
            return Text("…")
        if is_outer(node):
            u, v = [self.text(x.args[0]).code for x in node.args]
            return Text(f"{self.np}outer({u}, {v})")
        if one_hot := self._one_hot(node):
            return one_hot
        args = [self.text(arg) for arg in node.args]
        if _mixes_products(node):
            args[0] = Text(f"({args[0].code})")
        settings = {k: x for k, x in node.settings.items() if not (style.brief and k == "keepdims")}
        return self._usual(node, args) or spell(facts(node), args, settings, self.supply, self.np)

    def _one_hot(self, node: Node) -> Text | None:
        labels = one_hot_labels(node)
        if not (labels and self.style.shaped is not None and is_printed_one_hot(node)):
            return None
        is_number = not labels.node.op and op_name(node) == "scatter" and not node.args[1:]
        index = repr(node.settings["indices"][0][0]) if is_number else self.text(labels.node).code
        index = index if labels.axis == len(node.shape) - 1 else f":, {index}"
        return Text(f"{self.np}eye({self._length(node.shape, labels.axis)})[{index}]")

    def _like(self, shape: Shape) -> Symbol | None:
        return self.style.shaped.get(shape) if self.style.shaped and shape else None

    def _shape(self, shape: Shape) -> str:
        return f"{self.text(like).code}.shape" if (like := self._like(shape)) else str(shape)

    def _length(self, shape: Shape, axis: int) -> str:
        return f"{self._shape(shape)}[{axis}]" if self._like(shape) else str(shape[axis])

    def _usual(self, node: Node, args: list[Text]) -> Text | None:
        """How people write the op, where that is not the plain call."""
        settings, first, x, ndim = node.settings, node.args[0], args[0], len(node.shape)
        np_, supply = self.np, self.supply
        match op_name(node):
            case "broadcast_to" if first.weak and first.value in (0, 1):
                function, like = np_ + ("ones" if first.value else "zeros"), self._like(node.shape)
                if like and like.dtype == float:
                    return Text(f"{function}_like({self.text(like).code})")
                return Text(f"{function}({self._shape(node.shape)})")
            case "broadcast_to" if not first.shape:
                return Text(f"{np_}full({self._shape(node.shape)}, {x.code})")
            case "broadcast_to":
                return Text(f"{np_}broadcast_to({x.code}, {self._shape(node.shape)})")
            case "reshape" if first.shape and self.style.shaped is not None:
                return Text(x.at_least(ATOM) + self._reshaping(first, node.shape))
            case "transpose" if ndim > 2:
                is_mT = settings["axes"] == (*range(ndim - 2), ndim - 1, ndim - 2)
                return Text(
                    x.at_least(ATOM) + (".mT" if is_mT else f".transpose{settings['axes']}")
                )
            case "identity" if first.shape and not settings:
                return Text(f"{x.at_least(ATOM)}.copy()")
            case "stack" if ndim == 1:
                return Text(f"{np_}array([{_listed(args)}])")
            case "concatenate" if ndim == 2:
                return Text(f"{np_}{'hstack' if settings['axis'] else 'vstack'}([{_listed(args)}])")
            case "concatenate" | "stack" as name:
                return Text(f"{np_}{name}([{_listed(args)}], axis={settings['axis']})")
            case "softmax" | "log_softmax" as name if len(settings["axis"]) == 1:
                return Text(f"{supply(node.op, name)}({x.code}, axis={settings['axis'][0]})")
            case "absolute":
                return Text(f"{np_}abs({x.code})")
            case "stop_gradient":
                return Text(f"{supply(node.op, 'stop_gradient')}({x.code})")
            case "scatter":
                function, shape = supply(scatter, "scatter"), self._shape(node.shape)
                writes = self._writes(settings["indices"], args)
                pieces = [f"{function}({values}, {index}, {shape})" for index, values in writes]
                return Text(" + ".join(pieces), SUM if pieces[1:] else ATOM)
            case "setitem" | "setitems":
                writes = self._writes(settings.get("keys") or [settings["index"]], args[1:])
                operands = ", ".join([x.code, *itertools.chain(*writes)])
                return Text(f"{supply(assigned, 'assigned')}({operands})")
            case str() if facts(node).reduces and first.shape and not (ndim or "ddof" in settings):
                return Text(f"{numpy_name(facts(node).like, np_)}({x.code})")
        return None

    def _writes(self, indices: Sequence[Index], args: list[Text]) -> list[tuple[str, str]]:
        """Each index with its values. The indices' arrays are the last of the `args`."""
        arrays = iter(args[len(indices) :])
        keys = [f"{self.np}s_[{spell_index(index, arrays)}]" for index in indices]
        return [(key, values.code) for key, values in zip(keys, args)]

    def _reshaping(self, x: Node, new: Shape) -> str:
        old, like = x.shape, self._like(new)
        if 1 not in old and old == tuple([n for n in new if n != 1]) and len(new) > len(old):
            return f"[{', '.join('None' if n == 1 else ':' for n in new)}]"
        if len(new) == 1:
            return ".ravel()"
        if len(new) == 2 < len(old) and x.size and (isinstance(x, Symbol) or not like):
            own = f"{self.text(x).code}.shape" if isinstance(x, Symbol) else None
            if new[0] == old[0]:
                return f".reshape({f'{own}[0]' if own else self._length(old, 0)}, -1)"
            if new[1] == old[-1]:
                return f".reshape(-1, {f'{own}[-1]' if own else self._length(old, -1)})"
        return f".reshape({self._shape(new)})" if like or not new else f".reshape{new}"


def _listed(args: list[Text]) -> str:
    return ", ".join(arg.code for arg in args)


def _rounded(number: float) -> float:
    is_long = isinstance(number, float) and float(f"{number:.6g}") != number
    return float(f"{number:.4g}") if is_long else number


def is_outer(node: Node) -> bool:
    """A column times a row, which both were vectors."""
    return (
        op_name(node) == "matmul"
        and all(op_name(x) == "reshape" and len(x.args[0].shape) == 1 for x in node.args)
        and node.shape == tuple([x.size for x in node.args])
        and node.args[0].shape[1:] == (1,)
    )


def _mixes_products(node: Node) -> bool:
    """Python reads `W.T @ dZ * x` from the left, but people want to see brackets."""
    left = node.args[0]
    if op_name(node) == "matmul":
        return op_name(left) in ("multiply", "divide") and all(x.shape for x in left.args)
    elementwise = op_name(node) in ("multiply", "divide") and node.args[1].shape
    return bool(elementwise) and op_name(left) == "matmul" and not is_outer(left)
