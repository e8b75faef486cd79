"""From text such as `(x + y) * z` to a graph. The text is parsed, and never run as code."""

from __future__ import annotations

import ast
import operator
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from ..common.names import Names
from ..frontend.tensor import Tensor, parameter
from ..graph.routed import history
from ..ops.basic.activations import softmax, softplus
from ..ops.basic.losses import cross_entropy, log_loss, mean_squared_error
from ..ops.course import relu, sigmoid

MAX_LENGTH = 2_000  # characters, of the expression and of each value
MAX_DEPTH = 100  # operations inside one another
MAX_SIDE = 100  # entries along an axis; with two axes at most, no result outgrows 100 × 100

Value = Tensor | np.ndarray | np.floating | float

OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.USub: operator.neg, ast.UAdd: lambda x: x,
}  # fmt: skip
CONSTANTS = {"pi": np.pi, "e": np.e}

_FROM_NUMPY = (
    "abs arccos arcsin arctan cos cosh exp log log10 log1p log2 maximum mean minimum sin sinh sqrt "
    "square sum tan tanh"
)
_OWN = relu, sigmoid, softplus, log_loss, cross_entropy, mean_squared_error
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    **{function.__name__: function for function in _OWN},
    "ln": np.log,
    "max": lambda x, y=None: np.max(x) if y is None else np.maximum(x, y),
    "min": lambda x, y=None: np.min(x) if y is None else np.minimum(x, y),
    "softmax": lambda z: softmax(z, axis=0),
}
TAKE_TWO = ("maximum", "minimum", "log_loss", "cross_entropy", "mean_squared_error")


class ExpressionError(ValueError):
    """The text is no expression that can be drawn. The message says why."""


def read_values(pairs: Iterable[str]) -> dict[str, Tensor]:
    """`["x=-2", "w=[1, 2]"]` as named parameters."""
    values: dict[str, Tensor] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        name = unicodedata.normalize("NFKC", name.strip())  # as Python reads the expression's names
        if not (equals and name.isidentifier() and text.strip()):
            raise ExpressionError(f"{_short(pair)} is not NAME=VALUE, such as x=-2, without spaces")
        if name in values:
            raise ExpressionError(f"{name} is given twice")
        match _parse(text, f"the value of {name}"):
            case [ast.Expr(value=tree)]:
                values[name] = parameter(_array(tree, name), name)
            case _:
                raise ExpressionError(f"the value of {name} must be a number or a list of numbers")
    return values


def build(text: str, values: dict[str, Tensor]) -> Tensor:
    """The scalar that `text` computes. Steps may be named: `q = x + y; f = q * z`.

    If the text names no step before the last, every op gets a name, as in a circuit.
    """
    known: dict[str, Value] = dict(values)
    statements = _parse(text, "the expression")
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=tree):
                if name in known:
                    raise ExpressionError(f"{name} already has a value: give this step a new name")
                result = known[name] = _evaluate(tree, known)
                if isinstance(result, Tensor) and result.name is None:
                    result.name = name
            case ast.Expr(value=tree) if statement is statements[-1]:
                result = _evaluate(tree, known)
            case _:
                raise ExpressionError("write one expression, or steps such as q = x + y; q * z")
    if not isinstance(result, Tensor):
        raise ExpressionError("the expression has no variable to differentiate by")
    if result.size != 1:
        raise ExpressionError(f"the result has shape {result.shape}: put it in sum() or mean()")

    names = Names()
    names.taken.update(known)
    result.name = result.name or names.claim(next((x for x in "fJL" if x not in known), "f"))
    if len(statements) == 1:
        for tensor in history([result.node]):
            if tensor.op and tensor.name is None:
                tensor.name = names.numbered("t")
    return result


def _parse(text: str, what: str) -> list[ast.stmt]:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"{what} has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    too_deep = ExpressionError(f"{what} nests more than {MAX_DEPTH} operations: name some steps")
    try:
        statements = ast.parse("\n".join(line.strip() for line in text.splitlines())).body
    except (RecursionError, MemoryError):  # how Python's parser refuses deep nesting
        raise too_deep from None
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise ExpressionError(
            f"cannot read {what}, {_short(text)}: {reason}. Write it as in Python: 2 * x**3"
        ) from None
    if not statements:
        raise ExpressionError(f"{what} is empty")
    level: list[ast.AST] = list(statements)
    for _ in range(MAX_DEPTH + 3):  # a statement, a name and its context are levels too
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return statements


def _array(tree: ast.expr, name: str) -> np.ndarray:
    def entries(node: ast.expr, axes: int) -> Value:
        if isinstance(node, ast.Tuple):
            raise ExpressionError(f"the value of {name} has a comma: write 1.5, or a list [1, 5]")
        if not isinstance(node, ast.List):
            return _evaluate(node, {})
        if axes == 2 or not 0 < len(node.elts) <= MAX_SIDE:
            raise ExpressionError(f"{name} may have up to 2 axes, of 1 to {MAX_SIDE} entries each")
        items = [entries(item, axes + 1) for item in node.elts]
        if len({np.shape(item) for item in items}) > 1:
            raise ExpressionError(f"the rows of {name} differ in length")
        return np.array(items)

    return np.array(entries(tree, 0), dtype=np.float64)


def _evaluate(node: ast.expr, known: dict[str, Value]) -> Value:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            if abs(number) > float(np.finfo(np.float64).max):
                raise ExpressionError("a number is too large for float64")
            return _plain(float(number))
        case ast.Name(id=name):
            if name not in known and name not in CONSTANTS:
                raise ExpressionError(f"{name} has no value: add one, such as {name}=1")
            return known[name] if name in known else CONSTANTS[name]
        case ast.BinOp(op=ast.BitXor()):
            raise ExpressionError("write a power as x**2, not x^2")
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return _apply(OPERATORS[type(op)], [left, right], known)
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATORS:
            return _apply(OPERATORS[type(sign)], [operand], known)
        case ast.Attribute(value=matrix, attr="T"):
            return _apply(np.transpose, [matrix], known)
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            return _apply(_function(name, len(operands)), operands, known)
        case ast.Call(func=ast.Attribute(attr=name)) if name in FUNCTIONS:
            raise ExpressionError(f"use the bare name of a function: {name}(x)")
    raise ExpressionError(
        f"an expression holds numbers, names, + - * / ** @ .T and functions such as exp(x), not "
        f"{type(node).__name__} syntax (at character {node.col_offset + 1})"
    )


def _function(name: str, count: int) -> Callable[..., Value]:
    if name not in FUNCTIONS:
        raise ExpressionError(f"{name} is not among the functions: {', '.join(sorted(FUNCTIONS))}")
    counts = [2] if name in TAKE_TWO else [1, 2] if name in ("max", "min") else [1]
    if count not in counts:
        wanted = " or ".join(map(str, counts))
        raise ExpressionError(f"{name} takes {wanted} argument{'s' * (2 in counts)}, not {count}")
    return FUNCTIONS[name]


@np.errstate(all="ignore")
def _apply(function: Callable[..., Value], nodes: list[ast.expr], known: dict[str, Value]) -> Value:
    operands = [_evaluate(node, known) for node in nodes]
    try:
        if any(isinstance(x, Tensor) for x in operands):
            return function(*operands)
        # In floats, 9**9**9 is inf at once, and 1 / 0 and (-1)**0.5 are as they are for tensors.
        return _plain(float(function(*map(np.float64, operands))))
    except (ValueError, TypeError) as error:
        raise ExpressionError(str(error)) from None


def _plain(number: float) -> float:
    """A whole number as an int, so that formulas print x**2."""
    return int(number) if number.is_integer() and abs(number) < 2**31 else number


def _short(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "…")
