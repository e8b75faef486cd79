"""One op as NumPy source text. Formulas and compiled code are both spelled here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Settings
from ..graph.primitive import Primitive
from ..ops.basic.indexing import ARRAY, Index

# Python's precedences, loosest first.
COMPARISON, OR, XOR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(9)

PRECEDENCE = {
    **dict.fromkeys(("<", "<=", "==", "!=", ">=", ">"), COMPARISON), "|": OR, "^": XOR, "&": AND,
    "+": SUM, "-": SUM, **dict.fromkeys(("*", "/", "//", "%", "@"), PRODUCT), "**": POWER,
}  # fmt: skip


class Text(NamedTuple):
    code: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


# Gives the name under which the text can reach an object that has no spelling: (object, a hint).
Supply = Callable[[object, str], str]


def spell(
    op: Primitive, args: Sequence[Text], settings: Settings, supply: Supply, np_: str = "np."
) -> Text:
    """The expression that applies `op` to `args`. `np_` goes before NumPy's names."""
    name = op.name if op.built_in else None
    if name and (symbol := op.symbol):
        level = PRECEDENCE[symbol]
        left = args[0].at_least(level + (level in (COMPARISON, POWER)))
        right = args[1].at_least(level + 1)
        return Text(f"{left}**{right}" if level == POWER else f"{left} {symbol} {right}", level)
    if name == "negative":
        return Text(f"-{args[0].at_least(POWER)}", UNARY)
    if name == "transpose" and settings["axes"] == (1, 0):
        return Text(f"{args[0].at_least(ATOM)}.T")
    if name == "reshape":
        return Text(f"{np_}reshape({args[0].code}, {settings['shape']})")
    if name == "einsum":
        return Text(f'{np_}einsum("{settings["subscripts"]}", {", ".join(x.code for x in args)})')
    if name == "astype":
        return Text(f"{np_}asarray({args[0].code}, {literal(settings['dtype'], supply, np_).code})")
    if name == "getitem":
        index = spell_index(settings["index"], iter(args[1:]))
        return Text(f"{args[0].at_least(ATOM)}[{index}]")
    if op.like:  # as people write it: axis=1, and keepdims only when it is true
        settings = {key: value for key, value in settings.items() if key != "keepdims" or value}
        if isinstance(axis := settings.get("axis"), tuple) and len(axis) == 1:
            settings["axis"] = axis[0]
    keywords = [f"{key}={literal(value, supply, np_).code}" for key, value in settings.items()]
    function = numpy_name(op.like, np_) if op.like and name else supply(op, op.name)
    return Text(f"{function}({', '.join([arg.code for arg in args] + keywords)})")


def numpy_name(function: Callable[..., object], np_: str = "np.") -> str:
    name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
    return name.replace("numpy.", np_, 1)


def spell_index(index: Index, arrays: Iterator[Text]) -> str:
    """What stands between the brackets. It takes from `arrays` as many as it needs."""

    def item(x: object) -> str:
        if isinstance(x, slice):
            bounds = ["" if n is None else str(n) for n in (x.start, x.stop, x.step)]
            return ":".join(bounds).removesuffix(":" if x.step is None else "")
        return next(arrays).code if x is ARRAY else "..." if x is Ellipsis else repr(x)

    return ", ".join(map(item, index)) or "()"


def literal(value: Any, supply: Supply, np_: str = "np.") -> Text:
    """A number or a setting as source text; what has none is supplied by name."""
    if type(value) in (int, float):
        code = repr(value) if value - value == 0 else repr(value).replace("inf", f"{np_}inf")
        return Text(code.replace("nan", f"{np_}nan"), UNARY if code.startswith("-") else ATOM)
    if value is None or type(value) in (bool, str):
        return Text(repr(value))
    if isinstance(value, np.dtype):
        return Text(f"{np_}{value.type.__name__}")
    if isinstance(value, np.generic) and value.dtype.itemsize <= 8:
        return Text(f"{np_}{type(value).__name__}({literal(value.item(), supply, np_).code})")
    if type(value) is tuple and all(x is None or type(x) in (int, bool, str) for x in value):
        return Text(repr(value))
    return Text(supply(value, "constant"))


def written_out(value: object) -> str:
    """The same for arrays and nested settings too. What has no source text is a TypeError."""

    def refuse(thing: object, hint: str) -> str:
        raise TypeError(hint)

    if isinstance(value, np.ndarray):
        entries = f"np.array({written_out(value.tolist())}, np.{value.dtype.type.__name__})"
        return entries if value.size else f"{entries}.reshape({value.shape})"
    if isinstance(value, list):
        return f"[{', '.join(map(written_out, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(f'{written_out(x)}, ' for x in value)})"
    if value is ARRAY:
        return "Slot.ARRAY"
    return repr(value) if value is ... or type(value) is slice else literal(value, refuse).code
