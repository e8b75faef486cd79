"""A formula with its numbers, rounded so that a reader who redoes it gets the result shown."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...graph.order import topological_order
from ...graph.primitive import facts, op_name
from ...graph.rewrite import compute, evaluate, substitute
from ..expressions import Symbol
from ..output.text import code

if TYPE_CHECKING:
    from ..derivation import Derivation

MOST_ENTRIES, LONGEST_AXIS = 64, 12  # a larger array is shown by its shape
MOST_DIGITS = 17  # these tell any two float64 numbers apart


def number(x: float, digits: int = 3) -> str:
    """`0.1385`, `12345`, `3.84e-5`, `NaN`. The whole part is never rounded."""
    x = float(x) + 0.0  # -0.0 becomes 0.0
    if 1 <= abs(x) < 1e6:
        digits = max(digits, len(str(round(abs(x)))))
    text = f"{x:.{digits}g}"
    if float(text) == x:  # 0.1, where 17 digits would give 0.10000000000000001
        text = min(text, repr(x), key=len)
    mantissa, _, exponent = text.replace("nan", "NaN").partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def can_be_shown(x: Array) -> bool:
    return x.size <= MOST_ENTRIES and max(x.shape, default=0) <= LONGEST_AXIS


def rounded(x: Array, digits: int) -> Array:
    """The numbers that a reader sees. Indices and masks stay as they are."""
    if x.dtype.kind != "f":
        return x
    return np.reshape([float(number(entry, digits)) for entry in x.flat], x.shape)


@dataclass
class Arithmetic:
    """`name = formula = result`, where each symbol of the formula has its value in `operands`."""

    name: str
    formula: Node
    operands: dict[Symbol, Array]
    result: Array

    @property
    def only_moves(self) -> bool:
        """Whether there is nothing to calculate, as in `X` or `X.T`."""
        nodes = topological_order([self.formula])
        return not self.operands or all(facts(x).view or not x.args for x in nodes)

    @np.errstate(all="ignore")
    def redo(self, operands: dict[Symbol, Array]) -> Array:
        """The formula on other operands."""
        values: dict[Node, Array] = {symbol: x[()] for symbol, x in operands.items()}
        try:
            return np.asarray(evaluate(self.formula, values), float)
        except ValueError:  # rounding has made a matrix singular, say
            return np.full(self.result.shape, np.nan)

    @functools.cached_property
    @np.errstate(all="ignore")
    def shown(self) -> Array:
        """The result, with 0 for what is only rounding error, as in 0.1 + 0.2 - 0.3."""
        floats = {symbol: x for symbol, x in self.operands.items() if x.dtype.kind == "f"}
        if self.result.dtype.kind != "f" or not floats or self.only_moves:
            return self.result
        result = self.result
        if result.dtype.itemsize < 8:  # a reader's calculator makes no rounding errors of its own
            exact = self.redo(self.operands | {s: x.astype(float) for s, x in floats.items()})
            result = np.where(np.isfinite(exact), exact, result)
        # Rounding error is tiny beside the operands, and changes entirely if they change a little.
        noise = 64 * max(np.finfo(x.dtype).eps for x in floats.values())
        rng = np.random.default_rng(0)
        nudged = {s: x * (1 - noise * rng.random(x.shape)) for s, x in floats.items()}
        change = abs(self.redo(self.operands | nudged) - result)
        largest = max(abs(x).max(initial=0, where=np.isfinite(x)) for x in floats.values())
        return np.where(abs(result) < np.minimum(change, noise * largest), 0, result)

    @np.errstate(all="ignore")
    def digits_needed(self, digits: int) -> int:
        """How many digits the operands need, for the result's last digit to be off by 1 at most.

        With three digits, 0.138 * 0.593 is 0.0818, though the true product is 0.0822.
        """
        if self.only_moves:
            return digits
        shown = rounded(self.shown, digits).astype(float)
        exponent = np.floor(np.log10(np.where(shown == 0, 1, abs(shown))))
        last_digit = 10 ** (exponent + 1 - digits)
        last_digit = np.where(abs(shown) < 1e6, np.minimum(last_digit, 1), last_digit)

        def adds_up(n: int) -> Array:
            again = self.redo({symbol: rounded(x, n) for symbol, x in self.operands.items()})
            return abs(again - shown) <= last_digit

        possible = adds_up(MOST_DIGITS)  # no number of digits helps with a NaN
        enough = (n for n in range(digits, MOST_DIGITS) if adds_up(n)[possible].all())
        return next(enough, MOST_DIGITS)

    def with_operands(self, leaf: Callable[[Array], Node]) -> Node:
        """The formula with a `leaf` for each operand's numbers. `xs[0]` is one operand."""
        values: dict[Node, Array] = dict(self.operands.items())
        for node in topological_order([self.formula]):
            if op_name(node) == "getitem" and all(x in values for x in node.args):
                values[node] = np.asarray(compute(node, [values[x] for x in node.args]))
        return substitute(self.formula, {node: leaf(x) for node, x in values.items()})

    @property
    def is_small(self) -> bool:
        return all(map(can_be_shown, (self.result, *self.operands.values())))

    def text(self, d: Derivation, digits: int) -> str:
        """`0.7414 * 0.1868 = 0.1385`. Matrices take a line for each row."""
        if self.only_moves:
            return table(self.result, digits)
        result, needed = table(self.shown, digits), self.digits_needed(digits)
        # A table of several lines cannot simply stand in a line of code, so it is marked.
        marked = self.with_operands(lambda x: Symbol(f"\0{table(x, needed)}\0", x))
        pieces = code(marked, d.graph.names.supply).split("\0")
        for i in range(1, len(pieces), 2):
            before, after = pieces[i - 1], pieces[i + 1]
            if pieces[i][0] == "-" and (re.search(r"[-+*/] ?$", before) or after[:1] in ("*", ".")):
                pieces[i] = f"({pieces[i]})"
        worked = side_by_side(*pieces)
        return result if worked == result else side_by_side(worked, " = ", result)


def table(x: Array, digits: int) -> str:
    """A number, or an array laid out as NumPy does it."""
    if not x.ndim:
        return number(x.item(), digits)
    width = max([len(number(entry, digits)) for entry in x.flat], default=0) if x.ndim > 1 else 0
    text = np.array2string(
        np.asarray(x, float),
        max_line_width=10**6,
        threshold=10**6,
        separator=", ",
        formatter={"float_kind": lambda entry: number(float(entry), digits).rjust(width)},
    )
    return re.sub(",\n+", "\n", text)


def side_by_side(*blocks: str) -> str:
    """Texts of one or more lines, joined from left to right along their first lines."""
    columns = [block.split("\n") for block in blocks]
    rows = [""] * max(map(len, columns))
    for column in columns:
        width = max(map(len, column))
        column += [""] * (len(rows) - len(column))
        rows = [row + line.ljust(width) for row, line in zip(rows, column)]
    return "\n".join(row.rstrip() for row in rows)
