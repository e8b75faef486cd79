"""One pass through a training loop, taken out as a function of the variables around it."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType

from ...checking.code.roles import LEARNED, called, role_of, subject
from ...checking.code.source import DEFINITIONS, name_of, names_of
from ..reading import Statement, compiled

Trains = Callable[[ast.AST], bool]  # whether a statement takes a gradient or updates a weight


@dataclass(eq=False)
class Loop:
    origin: str
    before: list[ast.stmt]  # what leads up to the first pass, enclosing loops included
    body: list[ast.stmt]
    start: ast.stmt  # the outermost statement that holds the loop
    rest: Sequence[ast.stmt]  # the loop's own statement, and those after it in its block
    is_once: bool = False  # whether the body is one pass and what follows the loop

    @property
    def picks(self) -> list[ast.Assign]:
        """The first statements, which pick a batch. Where the data is absent, they may fail."""
        first = itertools.takewhile(lambda s: isinstance(s, ast.Assign), self.body)
        return [s for s in first if isinstance(s, ast.Assign) and _picks_data(s)]

    def whole(self) -> Loop:
        """All its passes and what follows them, as for a sum over a mini-batch and its update."""
        before = self.before[: len(self.before) - len(_first_pass(self.rest[0]))]
        return replace(self, before=before, body=list(self.rest))

    def once(self) -> Loop:
        """Its first pass and what follows it, so that a sum over examples has only one."""
        return replace(self, body=[*self.body, *self.rest[1:]], is_once=True)

    def function(self, name: str, scope: dict[str, object], trains: Trains) -> FunctionType:
        """What follows the update is left out. A line that only reports progress may fail."""
        ends = [trains(s) or _sets_weights(s) for s in self.body]
        last = max((i for i, is_end in enumerate(ends) if is_end), default=len(ends))
        optional = [s for s in self.body if _reports(s) or s in self.picks]
        body = [
            s if trains(s) or s not in optional else _optional(s) for s in self.body[: last + 1]
        ]
        body = [
            s
            for s in body
            if not (
                isinstance(s, ast.Expr) and called(name_of(getattr(s.value, "func", None)), "check")
            )
        ]
        once = ast.parse("for _ in [0]: pass").body[0]  # for `break` and `continue`
        assert isinstance(once, ast.For)
        for node in ast.walk(once):
            ast.copy_location(node, self.body[0])
        once.body = [_NoReturn().visit(copy.deepcopy(statement)) for statement in body]
        tree = ast.Module([once], [])
        code = compiled(tree, self.origin).replace(co_qualname=name)
        DEFINITIONS[self.origin, code] = tree
        return FunctionType(code, scope)


def loops_in(block: Sequence[ast.stmt], origin: str, trains: Trains) -> Iterator[Loop]:
    """The innermost loops over epochs or examples in which there is training."""
    for i, statement in enumerate(block):
        if isinstance(statement, ast.FunctionDef | ast.ClassDef) or not trains(statement):
            continue
        is_loop = isinstance(statement, ast.For | ast.While)
        if is_loop and is_over_layers(statement):
            continue
        before = [*block[:i], *_first_pass(statement)]
        parts = [getattr(statement, part, []) for part in ("body", "orelse")]
        parts += [handler.body for handler in getattr(statement, "handlers", ())]
        inner = [loop for part in parts for loop in loops_in(part, origin, trains)]
        for loop in inner:
            yield replace(loop, before=before + loop.before, start=statement)
        if is_loop and not any(map(_has_forward_pass, inner)):
            yield Loop(origin, before, parts[0], statement, block[i:])


def straight_pass(statements: Sequence[Statement], trains: Trains) -> Iterator[Loop]:
    """A forward pass, a backward pass and an update that stand in no loop and no function."""
    for origin, group in itertools.groupby(statements, lambda statement: statement.origin):
        block = [s.node for s in group if not isinstance(s.node, ast.FunctionDef | ast.ClassDef)]
        ends = [i for i, s in enumerate(block) if _sets_gradient(s) or trains(s)]
        for start in [i for i, s in enumerate(block[: min(ends, default=0)]) if _is_layer(s)][:1]:
            again = [i for i in range(ends[0], len(block)) if _is_layer(block[i])]  # a second pass
            body = block[start : 1 + max(i for i in ends if i <= min(again, default=len(block)))]
            yield Loop(origin, [], body, body[0], body)


def _sets_gradient(statement: ast.stmt) -> bool:
    names = names_of(statement.targets[0]) if isinstance(statement, ast.Assign) else []
    return any(role_of(x) == "gradient" and role_of(subject(x)) in LEARNED for x in names)


def _is_layer(statement: ast.stmt) -> bool:
    """Whether it computes something from the data and a weight."""
    is_assignment = isinstance(statement, ast.Assign) and not _sets_weights(statement)
    read = {role_of(name_of(node)) for node in ast.walk(statement)}
    return is_assignment and {"data", "weight"} <= read and "gradient" not in read


def sums_gradients(statement: ast.AST) -> bool:
    sums = [node for node in ast.walk(statement) if isinstance(node, ast.AugAssign)]
    return any(role_of(name_of(node.target)) == "gradient" for node in sums)


def _has_forward_pass(loop: Loop) -> bool:
    return sum(isinstance(node, ast.Call) for s in loop.body for node in ast.walk(s)) > 0


def is_over_layers(loop: ast.stmt) -> bool:
    """Whether the loop runs over weights, or its counter picks them."""
    if not isinstance(loop, ast.For):
        return False
    counters = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    for inner in ast.walk(loop):  # an inner loop may use the same letter
        if isinstance(inner, ast.For) and inner is not loop:
            counters -= {name_of(inner.target)}
    picked = [
        name_of(node)
        for node in ast.walk(loop)
        if isinstance(node, ast.Subscript) and counters & set(map(name_of, ast.walk(node.slice)))
    ]
    is_count = ast.unparse(loop.iter) == "range(B)"  # the size of a batch, and no bias
    names = [*picked, *map(name_of, () if is_count else ast.walk(loop.iter))]
    return any(role_of(name) in LEARNED or called(name, "layers?$|^reversed$") for name in names)


def _first_pass(statement: ast.stmt) -> list[ast.stmt]:
    """`i = next(iter(items))` for `for i in items`."""
    if isinstance(statement, ast.With):
        pairs = [(x.optional_vars, x.context_expr) for x in statement.items if x.optional_vars]
    elif isinstance(statement, ast.For):
        first = ast.parse("next(iter(_))", mode="eval").body
        first.args[0].args = [statement.iter]  # type: ignore[attr-defined]
        pairs = [(statement.target, first)]
    else:
        pairs = []
    return [ast.copy_location(ast.Assign([target], value), statement) for target, value in pairs]


def _picks_data(statement: ast.Assign) -> bool:
    names = [name for name in names_of(statement.targets[0]) if name.lower() not in "az"]
    is_indexed = any(isinstance(node, ast.Subscript) for node in ast.walk(statement.value))
    read = {role_of(name) for name in map(name_of, ast.walk(statement.value)) if name != "b"}
    is_data = bool(names) and {*map(role_of, names)} <= {"data", "labels"}
    return is_data and is_indexed and read.isdisjoint(LEARNED)


def _sets_weights(statement: ast.stmt) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return any(role_of(name) in LEARNED for target in targets for name in names_of(target))


def _reports(statement: ast.stmt) -> bool:
    names = [name_of(node) for node in ast.walk(statement)]
    return any(called(name, "^print$|accura|^acc$|plt") for name in names)


def _optional(statement: ast.stmt) -> ast.stmt:
    handler = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
    return ast.copy_location(ast.Try([statement], [handler], [], []), statement)


class _NoReturn(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.copy_location(ast.Break(), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node
