"""The small changes that turn a right formula into a common mistake. None knows any network.

Each function that ends in `_edits` is one kind of change, made at every place where it fits.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...engine.node import Node
from ...formulas.expressions import Symbol
from ...frontend.tensor import tensor_of
from ...graph.build import constant, is_constant, with_args
from ...graph.order import topological_order
from ...graph.primitive import OPS, facts, op_name
from ...graph.rewrite import fold
from ...ops.basic.indexing import ARRAY
from .activations import Activation, kink_edits, slope_edits
from .edits import (
    COMPARISONS,
    HARMLESS,
    MISFIT,
    MOST_FACTORS,
    NUMBER,
    STANDS_FOR,
    Edit,
    could_replace,
    factors,
    is_op,
    make,
    negated,
    product,
    rebuilt,
    replaced,
    splits,
    spread,
    terms,
    total,
    transposed,
    with_operand,
)
from .lines import Lines

MOST_PIECES = 4  # that are tried in every order
SHOULD_BE = "{new} should be {old}"
TERM_LEFT_OUT = "the term {old} is left out"


class Scope(NamedTuple):
    """What the learner had at hand when writing a line."""

    lines: Lines
    arrays: Sequence[Symbol]
    activations: Sequence[Activation]


def shape_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    if len(root.shape) >= 2:
        yield Edit("shape", "the result is transposed", root, transposed(root))
    if is_op(root, "reshape"):
        yield Edit("shape", "the result is not reshaped", root, root.args[0])
    for node in topological_order([root]):
        if is_op(node, "sum", "mean"):
            x, axis, keepdims = node.args[0], node.settings["axis"], node.settings["keepdims"]
            what = "keepdims=True is missing" if keepdims else "keepdims=True does not belong"
            yield Edit("shape", what, node, make(facts(node), x, axis=axis, keepdims=not keepdims))
            if not _fits_without(node, root):
                yield Edit("shape", "the sum {old} is left out", node, x)


def _fits_without(total: Node, root: Node) -> bool:
    """Whether the line keeps its shape if this sum is left out."""
    line = replaced(root, {total: total.args[0]})
    return line is not MISFIT and line.shape == root.shape


def axis_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """The wrong axis: in one op, in all of a line's, or in an array that was computed again."""
    nodes = topological_order([root])
    along = [node for node in nodes if _has_axis(node)]
    for node in along:
        everything = tuple(range(len(node.args[0].shape)))
        for axis in dict.fromkeys([*[(a,) for a in everything], everything]):
            over = "all axes" if axis == everything else f"axis {axis[0]}"
            for new in _along(node, node.args[0], axis) if axis != node.settings["axis"] else ():
                yield Edit("axis", f"{{old}} runs over {over} instead", node, new)
    wholes = {root: root} if along[1:] else {}
    wholes |= {x: _computed_again(x, scope.lines) for x in nodes if isinstance(x, Symbol)}
    for old, whole in wholes.items():
        ranks = [len(x.args[0].shape) for x in topological_order([whole]) if _has_axis(x)]
        for a in range(min(ranks, default=0)):
            what = f"{{old}} is computed along axis {a} instead"
            yield Edit("axis", what, old, all_along(whole, a, scope.lines))


def all_along(root: Node, axis: int, lines: Lines) -> Node:
    """Each op that has an axis, along this one. In a gradient's line, forward values are kept."""
    is_backward = lines.reads_gradient(root)

    def step(node: Node, args: list[Node]) -> Node:
        if not _has_axis(node) or (is_backward and not lines.reads_gradient(node)):
            return rebuilt(node, args)
        return _along(node, args[0], (axis,))[-1 if is_backward else 0]

    return fold([root], step)[root]


def _has_axis(node: Node) -> bool:
    return bool(op_name(node)) and len(node.args) == 1 and type(node.settings.get("axis")) is tuple


def _along(node: Node, x: Node, axis: tuple[int, ...]) -> list[Node]:
    """The ways to write the node's op on `x` along another axis."""
    choices = [settings := {**node.settings, "axis": axis}]
    if "keepdims" in settings:
        choices.append({**settings, "keepdims": not settings["keepdims"]})
    found = [make(facts(node), x, **choice) for choice in choices]
    if is_op(node, "sum"):  # np.mean in the place of np.sum(...) / m
        count = constant(node.args[0].size // max(node.size, 1))
        found += [product([make("mean", x, **choice), count]) for choice in choices]
        # People write a factor that is the same for all terms, such as 1 / std, after the sum.
        back = [a - len(x.shape) for a in node.settings["axis"]]
        varies = lambda part: any(part.shape[a] > 1 for a in back if -a <= len(part.shape))
        inside = [*filter(varies, parts := factors(x))]
        if inside and product(inside).shape == x.shape:
            mean = make("mean", product(inside), axis=axis, keepdims=True)
            found.append(product([mean, count, *itertools.filterfalse(varies, parts)]))
    return found


def _computed_again(symbol: Node, lines: Lines, depth: int = 4) -> Node:
    """The forward formula of an array, back to the last matrix product or the like."""
    step = lines.by_symbol.get(symbol.name or "")
    if not (depth and step and step.forward):
        return symbol
    nodes = topological_order([step.forward])
    if not all(not x.args or facts(x).elementwise or _has_axis(x) for x in nodes):
        return symbol
    inputs = {x: _computed_again(x, lines, depth - 1) for x in nodes if not x.args}
    return replaced(step.forward, inputs)


def sign_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    for node in topological_order([root]):
        if is_op(node, "add", "subtract"):
            other = "add" if is_op(node, "subtract") else "subtract"
            yield Edit("sign", SHOULD_BE, node, make(other, *node.args))
            yield Edit("sign", SHOULD_BE, node, with_operand(node, 0, negated(node.args[0])))
        if is_op(node, "add", "subtract", "negative") and node is not root:
            yield Edit("sign", SHOULD_BE, node, negated(node))
        if is_op(node, *COMPARISONS):
            yield Edit("sign", SHOULD_BE, node, with_args(node, node.args[::-1]))


def scale_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """The line, or one term of a sum in it, times a constant."""
    yield Edit("sign", "{old} has its sign flipped", root, negated(root))
    nodes = topological_order([root])
    parts = [arg for node in nodes if is_op(node, "add", "subtract") for arg in node.args]
    for part in itertools.filterfalse(is_constant, dict.fromkeys([root, *parts])):
        yield Edit("scale", "{old} {is_off}", part, make("multiply", part, NUMBER), trial=2)
    for node in nodes:
        if is_op(node, "divide") and not node.args[1].shape and not node.args[1].args:
            for n in scope.lines.sizes:
                what = f"it divides by {n}, the wrong dimension"
                yield Edit("scale", what, node, make("divide", node.args[0], n))


def factor_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """A factor or a divisor that is left out, applied twice, or inverted."""
    for node in topological_order([root]):
        if is_op(node, "multiply", "divide"):
            op = facts(node).name
            name, inverse = ("factor", "divide") if op == "multiply" else ("divisor", "multiply")
            for rest, x in [node.args, node.args[::-1]][: 2 if op == "multiply" else 1]:
                cause = "scale" if not x.shape and scope.lines.is_fixed(x) else "factor"
                it = f"the {name} {{old}}"
                yield Edit(cause, f"{it} is left out", node, spread(rest, node), [x])
                yield Edit(cause, f"{it} is applied twice", node, make(op, node, x), [x])
                yield Edit(cause, SHOULD_BE, node, make(inverse, rest, x))
        elif is_op(node, "where"):
            mask, *branches = node.args
            for x in branches:
                what = "the condition {old} is left out"
                yield Edit("factor", what, node, spread(x, node), [mask])
        elif node.name in scope.lines.by_gradient:
            yield Edit("factor", "the factor {old} is left out", node, spread(1.0, node))


def exponent_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    nodes = topological_order([root])
    uses = Counter(x for node in nodes for x in node.args)
    for node in nodes:
        if is_op(node, "power", "sqrt", "square"):
            p = {"sqrt": 0.5, "square": 2}.get(facts(node).name) or node.args[1]
            value = scope.lines.evaluate(p) if isinstance(p, Node) else np.asarray(p)
            if value is not None and not value.shape:
                for q in dict.fromkeys([(p := float(value)) - 1, p + 1, -p, 2 * p, p / 2]):
                    yield Edit("exponent", SHOULD_BE, node, _power(node.args[0], q))
        if is_op(node, "divide") and ((x := node.args[1]).shape or not scope.lines.is_fixed(x)):
            # a / x / x is a power of x too, however it is spelled.
            for q in (2, 3, 0.5, 1.5, 0, -1) if uses[x] > 1 else (3, 0.5, 1.5):
                yield Edit("exponent", SHOULD_BE, node, with_operand(node, 1, _power(x, q)))


def _power(x: Node, p: float) -> Node:
    return x if p == 1 else make("power", x, int(p) if p >= 0 and p % 1 == 0 else float(p))


def missing_term_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    nodes = topological_order([root])[::-1]
    inner = {arg for node in nodes if is_op(node, "add") for arg in node.args}
    for node in nodes:
        if is_op(node, "add", "scatter") and node not in inner:
            if len(paths := terms(node)) > 2:
                for path in paths[:2] + paths[-2:]:  # such as one step alone of a recurrence
                    what = "only one of the terms is kept, as by = in the place of +="
                    yield Edit("missing-term", what, node, path)
            for order in (1, -1) if (pieces := _pieces(node)) else ():
                what = "where an index repeats, only one of its terms is kept: add them all up"
                assigned = _assigned(pieces[::order])
                yield Edit("missing-term", what, node, assigned, has_formula=False)
        if is_op(node, "add", "subtract"):
            a, b = node.args
            second = b if is_op(node, "add") else negated(b)
            yield Edit("missing-term", TERM_LEFT_OUT, node, a, [b])
            yield Edit("missing-term", TERM_LEFT_OUT, node, second, [a])
    for node in nodes:
        if is_op(node, "sum") and _fits_without(node, root):  # g * A * (1 - A) for a softmax
            what = "a sum is left out, which leaves only the diagonal of the Jacobian"
            yield Edit("derivative", what, node, node.args[0])


def _pieces(node: Node) -> list[Node]:
    """For a sum of values that are each added at an index, one scatter for each."""
    pieces = []
    for part in terms(node) if is_op(node, "add", "scatter") else ():
        if not is_op(part, "scatter") or part.shape != node.shape:
            return []
        indices = part.settings["indices"]
        arrays = iter(part.args[len(indices) :])
        for values, index in zip(part.args, indices):
            own = itertools.islice(arrays, index.count(ARRAY))
            pieces.append(make("scatter", values, *own, shape=node.shape, indices=(index,)))
    return [] if MISFIT in pieces else pieces


def _assigned(pieces: Sequence[Node]) -> Node:
    """The pieces written over each other, as by `d[index] = values` or `d[index] += values`."""
    result = spread(0.0, like := pieces[0])
    for piece in pieces:
        settings = {"index": piece.settings["indices"][0]}
        result = Node(OPS["setitem"], (result, *piece.args), like.shape, like.dtype, settings)
    return result


def product_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """Mistakes of transposing, and * for @ or the reverse."""
    for node in topological_order([root]):
        if is_op(node, "transpose"):
            yield Edit("transpose", "{old} has lost its transpose", node, node.args[0])
        elif is_op(node, "matmul"):
            for a, b in itertools.product(*[(arg, transposed(arg)) for arg in node.args]):
                yield Edit("transpose", SHOULD_BE, node, make("matmul", a, b))
                yield Edit("transpose", SHOULD_BE, node, make("matmul", b, a))
                yield Edit("product", SHOULD_BE, node, make("multiply", a, b))
        elif is_op(node, "multiply") and node.shape:
            for a, b in splits(node):
                for pair in (a, b), (a, transposed(b)), (transposed(a), b):
                    yield Edit("product", SHOULD_BE, node, make("matmul", *pair))


def operand_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """One array in the place of another: wherever the line reads it, or at one place."""
    nodes = topological_order([root])
    for symbol in (node for node in nodes if isinstance(node, Symbol)):
        uses = [(node, i) for node in nodes for i, arg in enumerate(node.args) if arg is symbol]
        for other in scope.arrays:
            if other is not symbol and could_replace(other, symbol):
                yield Edit("operand", STANDS_FOR, symbol, other)
                for node, i in uses if 1 < len(uses) <= MOST_FACTORS else ():
                    yield Edit("operand", SHOULD_BE, node, with_operand(node, i, other))
    for node in nodes:  # c for tanh(c), or z for 1 - z
        inputs = [x for x in node.args if not is_constant(x)]
        if facts(node).elementwise and len(inputs) == 1 and inputs[0].shape:
            yield Edit("operand", STANDS_FOR, node, inputs[0])


def weight_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """Slips that are made with a weight: its gradient or its updated value in its place."""
    lines = scope.lines
    for symbol in topological_order([root]):
        step = lines.by_symbol.get(symbol.name or "")
        if not (step and step.is_parameter) or step in lines.users.get(root, ()):
            continue
        gradient, what = step.gradient_symbol, "{old} is read after its update"
        yield Edit("operand", STANDS_FOR, symbol, gradient)
        stepped = make("subtract", symbol, make("multiply", NUMBER, gradient))
        yield Edit("operand", what, symbol, stepped, trial=1)
        if step in lines.derivation.graph.updated:
            now = Symbol(f"(updated {symbol.name})", symbol)
            lines.values[now.name] = tensor_of(step.node).node.value
            yield Edit("operand", what, symbol, now)


def order_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """Entries in another order: a kernel that is flipped, or gates that have changed places."""
    for node in topological_order([root]):
        if node.shape and (isinstance(node, Symbol) or is_op(node, "getitem")):
            index = (..., *[slice(None, None, -1)] * min(len(node.shape), 2))
            yield Edit("operand", "{old} is flipped", node, make("getitem", node, index=index))
        is_joined = is_op(node, "concatenate", "stack")
        pieces = node.args if is_joined else _pieces(node)
        orders = itertools.permutations(pieces) if len(pieces) <= MOST_PIECES else ()
        for order in itertools.islice(orders, 1, None):
            moved = (with_operand(p, 0, q.args[0]) for p, q in zip(pieces, order))
            new = rebuilt(node, order) if is_joined else total(moved)
            yield Edit("operand", "the parts are joined in another order", node, new)


def extra_edits(root: Node, scope: Scope) -> Iterator[Edit]:
    """A term or a factor that the loss does not give; or a guard against division by zero."""
    gradients = [x for x in topological_order([root]) if x.name in scope.lines.by_gradient]
    for x in scope.arrays:
        if x.shape == root.shape and x.shape:  # such as a penalty
            term, what = make("multiply", NUMBER, x), "the loss gives no term {old}"
            yield Edit("extra-term", what, root, make("add", root, term), [term], trial=1)
        for g in () if x.name in scope.lines.by_gradient else gradients or [root]:
            if x.shape in (g.shape, g.shape[-1:], (*g.shape[:-1], 1), ()):
                for op, words in ("multiply", "one too many"), ("divide", "left out"):
                    yield Edit("factor", f"the factor {{old}} is {words}", g, make(op, g, x), [x])

    def guard(node: Node, args: list[Node]) -> Node:
        divides = is_op(node, "divide") and not is_constant(args[1]) and args[1].dtype.kind == "f"
        return rebuilt(node, [args[0], make("add", args[1], NUMBER)] if divides else args)

    if (guarded := fold([root], guard)[root]) is not root:
        yield Edit(HARMLESS, "guards a division, which is as good", root, guarded, trial=1e-8)


Kind = Callable[[Node, Scope], Iterator[Edit]]

# Where edits of two kinds give the same numbers, the earlier kind describes them better. It is
# also the likelier, which matters when a large graph leaves no time for them all.
KINDS: list[Kind] = [
    lambda root, scope: kink_edits(root, scope.lines),
    scale_edits,
    axis_edits,
    shape_edits,
    lambda root, scope: slope_edits(root, scope.lines, (), scope.activations),
    sign_edits,
    missing_term_edits,
    exponent_edits,
    factor_edits,
    product_edits,
    operand_edits,
    weight_edits,
    order_edits,
    lambda root, scope: slope_edits(root, *scope),  # now at other arrays too, which are many
    extra_edits,
]
