"""A formula as mathematics: with whole matrices where their shapes conform, else entry by entry."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ....engine.node import Node, Shape
from ....engine.op import Array
from ....graph.build import constant
from ....graph.order import topological_order
from ....graph.primitive import facts, op_name
from ....graph.rewrite import rewrite
from ....ops.basic.indexing import ARRAY, join_index
from ....program.spelling import COMPARISON, PRECEDENCE
from ...expressions import Symbol
from ..indices import indices_of, without_ellipsis
from ..statements import Counter
from ..terms import factors
from .conforming import in_usual_ops, is_unit_vector, transposed
from .indexing import Indexer, Letter, integer, new_indices
from .layout import (
    ATOM,
    ENTRYWISE,
    LINE,
    NEGATIVE,
    POWER,
    PRODUCT,
    SUM,
    SUMMATION,
    Math,
    bracketed,
    matrix,
    width,
)
from .names import escaped, number
from .recurrences import InTurn, less_one
from .symbols import Symbols

if TYPE_CHECKING:
    from ...derivation import Derivation

CONNECTIVES = {"logical_and": "and", "bitwise_and": "and", "logical_or": "or", "bitwise_or": "or"}
UNSHOWN = ("keepdims", "starts")  # settings that say nothing to a reader


class Numbers(Node):
    """In a worked example, an array that is written out."""

    __slots__ = ("math",)

    def __init__(self, like: Array, math: Math) -> None:
        super().__init__(None, (), like.shape, like.dtype)
        self.math = math


class Printer:
    def __init__(self, d: Derivation, symbols: Symbols | None = None) -> None:
        self.derivation, self.symbols = d, symbols or Symbols(d)
        self.seen: set[Node] = set()  # the symbols that it has written
        self._letters: dict[Node, str] = {}  # those in use
        self._has_numbers = False  # each step of the arithmetic is shown, even a factor 1

    def equation(self, left: Node, right: Node) -> str:
        return " = ".join(self.sides(left, right))

    def sides(self, *nodes: Node, most_ops: float = math.inf) -> list[str]:
        """The sides of an equation. If one needs indices, all get them."""
        self._has_numbers = any(isinstance(x, Numbers) for x in topological_order(nodes))
        sides = rewrite(nodes, in_usual_ops)
        indexer = Indexer(sides, self.derivation.graph, most_ops)
        if all(indexer.is_whole[x] for x in sides):
            return [self.write(indexer.whole(x)).code for x in sides]
        at, letters = new_indices(nodes[0].shape)
        sides = [indexer.entry(x, at) for x in sides]
        # The entry with the most indices has them in order, to get db_j = Σ_i dZ_ij with a j.
        entries = [x.args for x in topological_order(sides) if op_name(x) == "entry"]
        entries = [tuple(x for x in args if isinstance(x, Letter)) for args in entries]
        widest = max((x for x in entries if {*letters} <= {*x}), key=len, default=letters)
        usual = dict(zip(widest, self.symbols.index_letters()))
        self._letters = {x: usual[x] for x in letters}
        codes, self._letters = [self.write(x).code for x in sides], {}
        return codes

    def write(self, node: Node) -> Math:
        """For a node that the `Indexer` has made."""
        if not node.op:
            return self._leaf(node)
        outer = self._letters
        letters = node.settings.get("letters", ()) if op_name(node) else ()
        free = (x for x in self.symbols.index_letters() if x not in outer.values())
        self._letters = outer | dict(zip(letters, free))
        result = self._arithmetic(node) if facts(node).elementwise else self._array(node)
        self._letters = outer
        return result

    def _leaf(self, node: Node, indices: str = "", is_transposed: bool = False) -> Math:
        if isinstance(node, Symbol):
            self.seen.add(node)
            turn = node.turn if isinstance(node, InTurn) else ()
            return self.symbols(node, indices, is_transposed, ", ".join(map(self.integer, turn)))
        if isinstance(node, Numbers | Letter):
            return node.math if isinstance(node, Numbers) else Math(self._letters[node])
        value = np.asarray(node.value).item()
        if value == math.pi:
            return Math(r"\pi")
        return number(f"{value:.6g}" if isinstance(value, float) else str(int(value)))

    def integer(self, n: int | str) -> str:
        """An index may carry its text, such as `t - 1`."""
        return self.write(integer(n)).code

    def limits(self, counter: Counter) -> list[str]:
        """Its name, its lowest value and its highest."""
        low, high = self.integer(counter.start), self.integer(less_one(counter.stop))
        return [self.integer(counter.name), low, high]

    # Arithmetic, which reads the same for whole arrays and for entries

    def _arithmetic(self, node: Node) -> Math:
        name, (x, *rest) = op_name(node), node.args
        if condition := self._condition(node):
            return Math(bracketed(condition, "[", "]"))
        match name:
            case "multiply" | "divide" | "negative":
                return self._product(node)
            case "add" | "subtract":
                is_bias = lambda x: self._has_numbers and x.shape == node.shape[1:]  # it is a row
                a, b = (self.write(transposed(x) if is_bias(x) else x) for x in node.args)
                if name == "add" and b.precedence == NEGATIVE and not self._has_numbers:
                    return Math(f"{a.code} - {b.code[1:]}", SUM)
                return Math(f"{a.code} {facts(node).symbol} {b.at_least(ENTRYWISE)}", SUM)
            case "power":
                # The square of a square matrix would be read as its product with itself.
                is_square = node.size > 1 and node.shape[1:] == node.shape[:1]
                n = self.write(rest[0])
                exponent = r"\odot " + n.at_least(NEGATIVE) if is_square else n.code
                return Math(f"{self.write(x).at_least(ATOM)}^{{{exponent}}}", POWER)
            case "where":
                condition = self._condition(x) or self.write(x).code
                if letters := node.settings.get("letters"):
                    condition += rf" \text{{ for some }} {', '.join(self._codes(letters))}"
                first, other = self._codes(rest)
                rows = rf"{first} & \text{{if }} {condition} \\ {{{other}}} & \text{{otherwise}}"
                return Math(rf"\begin{{cases}} {{}}{rows} \end{{cases}}", ENTRYWISE)
            case "sum_over_turns":
                limits = map(self.limits, node.settings["counters"])
                return self._summation([rf"\sum_{{{i}={a}}}^{{{b}}}" for i, a, b in limits], x)
        return self._call(node)

    def _condition(self, node: Node) -> str | None:
        """None unless it is a comparison, or is made of such. In brackets, it is 1 or 0."""
        if _is_comparison(node):
            return f" {facts(node).latex} ".join(self._codes(node.args))
        word = CONNECTIVES.get(op_name(node) or "")
        if not word or node.dtype.kind in "iu":
            return None
        x, y = node.args
        if word == "and" and _is_comparison(x) and _is_comparison(y) and x.args[1] is y.args[0]:
            return (
                f"{self._condition(x)} {facts(y).latex} {self.write(y.args[1]).code}"  # 0 ≤ i < n
            )
        is_bare = lambda part: _is_comparison(part) or part.op is node.op
        parts = [
            (is_bare(part) and self._condition(part)) or self.write(part).code for part in (x, y)
        ]
        return rf" \text{{ {word} }} ".join(parts)

    def _product(self, node: Node) -> Math:
        """A sign, a coefficient such as 1 / m, and the other factors."""
        above, below = factors(node)
        signs = [x for x in above if x.weak and x.value < 0]
        above = [x for x in above if not (x.weak and x.value == -1)]
        above = [constant(-x.value) if x in signs else x for x in above]
        written = {x: self.write(x) for x in above + below}
        if not self._has_numbers:
            above, below = ([x for x in side if written[x].code != "1"] for side in (above, below))

        large = self._after_the_fraction(above, below, written) if below else []
        result = self._side_by_side([x for x in above if x not in large], written)
        if below:
            divisor = self._side_by_side(below, written)
            result = Math(rf"\frac{{{result.code}}}{{{divisor.code}}}", POWER)
        if large:
            result = self._side_by_side(large, written, [result])
        return Math(f"-{result.at_least(ENTRYWISE)}", NEGATIVE) if len(signs) % 2 else result

    def _after_the_fraction(
        self, above: list[Node], below: list[Node], written: dict[Node, Math]
    ) -> list[Node]:
        """The large factors, as in the course's (1 / m) Σ dZ."""
        arrays, tall = [x for x in above if x.size > 1], [x for x in above if written[x].is_tall]
        is_long = tall or len(arrays) > 1 or any(x.args for x in arrays)
        if any(x.size > 1 for x in below) or not (is_long or self.derivation.graph.m in below):
            return []  # an array is divided entry by entry
        varies = lambda x: x.size > 1 or self._letters.keys() & topological_order([x])
        return tall if any(map(varies, below)) else [x for x in above if x in tall or varies(x)]

    def _side_by_side(
        self, nodes: list[Node], written: dict[Node, Math], front: Iterable[Math] = ()
    ) -> Math:
        """Scalars first, and then the arrays, with ⊙ between them."""
        parts, arrays = [*front], [written[x] for x in nodes if x.size != 1]
        scalars = [x for x in nodes if x.size == 1]
        for x in sorted(scalars, key=lambda x: written[x].precedence == SUMMATION):
            # Brackets keep the inner product in (xᵀ y) W apart from the matrix.
            is_inner = op_name(x) == "matmul" and len(nodes) > 1
            parts.append(Math(written[x].at_least(POWER)) if is_inner else written[x])
        if len(arrays) > 1:  # (W A) ⊙ B needs its brackets, whatever Python would do without them
            code = r" \odot ".join(x.code if x.is_nabla else x.at_least(POWER) for x in arrays)
            return Math(self._times([*parts, Math(code, PRODUCT)]).code, ENTRYWISE)
        return self._times(parts + arrays)

    def _times(self, parts: list[Math]) -> Math:
        """Factors next to each other, with a dot where they would run together."""
        if len(parts) <= 1:
            return parts[0] if parts else Math("1")
        binds_loosely = re.search(r"\\(odot|sum|prod|max|min|nabla|begin)", parts[0].code)
        if parts[0].precedence == NEGATIVE and not binds_loosely:
            return Math("-" + self._times([Math(parts[0].code[1:]), *parts[1:]]).code, NEGATIVE)
        code = parts[0].at_least(PRODUCT)
        for i, part in enumerate(parts[1:], 2):
            factor = part.at_least(SUMMATION if i == len(parts) else PRODUCT)
            is_number = factor[0].isdigit() or (factor.startswith(r"\frac") and code[-1].isdigit())
            if is_number or (self._has_numbers and not factor.startswith(r"\begin")):
                code += rf" \cdot {factor}"
            elif re.fullmatch(r"\\frac\{1\}\{\w\}", code):
                code += f" {factor}"
            else:
                code += rf" \, {factor}"
        return Math(code, SUMMATION if parts[-1].precedence == SUMMATION else PRODUCT)

    # Vectors, matrices and their entries

    def _array(self, node: Node) -> Math:
        args, settings, size = node.args, node.settings, _size(node.shape)
        x = args[0] if args else node
        match op_name(node):
            case "times":
                return self._times([*map(self.write, args)])
            case "matmul":
                left, right = map(self.write, args)
                if facts(args[1]).elementwise and not right.is_nabla:  # A (2 B), and not A 2 B
                    right = Math(right.at_least(POWER), POWER)
                return self._times([left, right])
            case "transpose" if isinstance(x, Symbol):
                return self._leaf(x, is_transposed=True)
            case "transpose" if op_name(x) == "inv":
                return Math(f"{self.write(x.args[0]).at_least(ATOM)}^{{-T}}", POWER)
            case "transpose":
                return Math(f"{self.write(x).closed}^{{T}}", POWER)
            case "inv":
                return Math(f"{self.write(x).at_least(ATOM)}^{{-1}}", POWER)
            case "norm":
                of_matrix = x.size not in x.shape
                return Math(bracketed(self.write(x).code, r"\|", r"\|") + "_{F}" * of_matrix)
            case "eye":
                return Math(f"I_{{{size}}}")
            case "broadcast_to" if x.value in (0, 1):
                return Math(rf"\mathbf{{{int(x.value)}}}_{{{size}}}")
            case "broadcast_to":
                return self._times([self.write(x), Math(rf"\mathbf{{1}}_{{{size}}}")])
            case "scatter" if is_unit_vector(node):
                return Math(rf"\mathbf{{e}}_{{{self.integer(settings['indices'][0][0])}}}")
            case "reshape":
                return self._applied(rf"\mathrm{{reshape}}_{{{size}}}", args)
            case "concatenate" | "stack" as name if len(node.shape) <= 2 and len(args) <= 10:
                across = settings["axis"] == 1
                as_rows = name == "stack" and not across
                blocks = self._codes(map(transposed, args) if as_rows else args)
                if across and sum(map(width, blocks)) > LINE / 2:  # so that the line can be broken
                    return Math(r"\Bigl[" + r" \mid ".join(blocks) + r"\Bigr]")
                return matrix([blocks] if across else [[block] for block in blocks])
            case "entry":
                return self._subscripted(x, _joined(self._codes(args[1:])))
            case "getitem":
                return self._subscripted(x, self._index(node, x.shape))
            case "scatter" | "setitem" as name if len(indices_of(node)) == 1:  # at a mask
                values = args[: -indices_of(node)[0].count(ARRAY)]
                return self._applied(f"{escaped(name)}_{{{self._index(node, node.shape)}}}", values)
            case "over" | "array_of":
                return self._over_letters(node)
        return self._call(node)

    def _over_letters(self, node: Node) -> Math:
        """An index gets its limits unless the axes on which it stands show them."""
        (body,), letters = node.args, {self._letters[x]: x for x in node.settings["letters"]}
        ends = {i: x.length for i, x in letters.items() if x.axes != {x.length}}
        if op_name(node) == "array_of":
            indices = _joined([f"{i} < {ends[i]}" if i in ends else i for i in letters])
            return Math(f"{bracketed(self.write(body).code)}_{{{indices}}}", POWER)
        sign, plain = node.settings["sign"], ", ".join(i for i in letters if i not in ends)
        limited = [f"{sign}_{{{i}=0}}^{{{n - 1}}}" for i, n in ends.items()]
        return self._summation([f"{sign}_{{{plain}}}", *limited] if plain else limited, body)

    def _summation(self, signs: list[str], body: Node) -> Math:
        return Math(" ".join([*signs, self.write(body).at_least(SUMMATION)]), SUMMATION)

    def _subscripted(self, array: Node, indices: str) -> Math:
        if isinstance(array, Symbol):
            return self._leaf(array, indices)
        return Math(f"{self.write(array).closed}_{{{indices}}}", POWER)

    def _index(self, node: Node, shape: Shape) -> str:
        """The node's index into an array of this shape, in NumPy's notation: `:, 1:3`."""

        def written(item: object) -> str:
            if isinstance(item, slice):
                bounds = [item.start, item.stop] + [item.step] * (item.step is not None)
                return "{:}".join("" if n is None else self.integer(n) for n in bounds)
            if isinstance(item, Node | int):
                return self.write(item).code if isinstance(item, Node) else self.integer(item)
            return r"\ldots" if item is ... else r"\mathrm{None}"

        [index] = indices_of(node)
        if count := index.count(ARRAY):  # a mask, which may take several axes
            return ", ".join(map(written, join_index(index, node.args[-count:])))
        return ", ".join(map(written, without_ellipsis(index, len(shape))))

    def _call(self, node: Node) -> Math:
        op, settings = facts(node), []
        if op.latex and ("#1" in op.latex or not node.args):
            operand = lambda mark: self.write(node.args[int(mark[1]) - 1]).code
            return Math(re.sub(r"#(\d)", operand, op.latex), POWER)
        for key, value in node.settings.items():
            if key not in UNSHOWN and not (key == "axis" and _spans(node.args[0], value)):
                text = str(value[0] if isinstance(value, tuple) and len(value) == 1 else value)
                settings.append(escaped(f"{key}={text if len(text) <= 30 else '...'}"))
        return self._applied(op.latex or escaped(op.name), node.args, settings)

    def _applied(self, function: str, args: Iterable[Node], settings: Iterable[str] = ()) -> Math:
        return Math(function + bracketed(", ".join([*self._codes(args), *settings])), POWER)

    def _codes(self, nodes: Iterable[Node]) -> list[str]:
        return [self.write(x).code for x in nodes]


def _is_comparison(node: Node) -> bool:
    return PRECEDENCE.get(facts(node).symbol or "") == COMPARISON


def _spans(x: Node, axis: object) -> bool:
    """Whether `axis` is the only one that `x` has to speak of."""
    return all(n == 1 or axis in (a, (a,)) for a, n in enumerate(x.shape))


def _size(shape: Shape) -> str:
    return r" \times ".join(map(str, shape))


def _joined(indices: Sequence[str]) -> str:
    """`ij`, but `i, y_{i}`."""
    return ("" if all(re.fullmatch("[a-z]", index) for index in indices) else ", ").join(indices)
