"""Which of some functions are backward passes, and which forward pass and loss go with each."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Sequence
from types import FunctionType

from . import roles
from .roles import called, role_of, snake, subject
from .source import name_of, nodes, reach, returned_names, signature, updates_weights

Calls = list[tuple[FunctionType, str]]  # each function with its job
COMMON = (
    r"(back|for)w?a?r?d?s?|bwd|fwd|feed|prop\w*|pass|with|compute|calc\w*|get|grad\w*|function|of"
)


def _takes(function: FunctionType) -> list[str | None]:
    return [role_of(name) for name in signature(function).parameters if name != "self"]


def is_backward(function: FunctionType) -> bool:
    name = function.__name__
    if not called(name, f"{roles.BACKWARD}|deriv|prime") or called(name, roles.NOT_A_PASS):
        return False
    if not called(name, roles.BACKWARD):  # `cost_prime` is one if it returns dW1 and dW2
        returned = [x for names in returned_names(function) for x in names]
        return any(role_of(x) == "gradient" and role_of(subject(x)) == "weight" for x in returned)
    # `sigmoid_gradient(z)` is an activation's slope.
    return called(name, "back|bwd|bp") or len(_takes(function)) > 1


def is_both(function: FunctionType) -> bool:
    """Whether it returns a loss together with gradients, and has worked both out itself."""
    name = function.__name__
    if (
        called(name, roles.NOT_A_PASS)
        or called(name, "train|fit|optimi|sgd")
        or "gradient" in _takes(function)
    ):
        return False
    for names in returned_names(function):
        found = set(map(role_of, names))
        if len(found) > 1 and "gradient" in found and ("loss" in found or called(name, roles.LOSS)):
            return not {"iterations", "cache"} & set(_takes(function))
    return False


def is_pass(function: FunctionType) -> bool:
    return is_backward(function) or is_both(function)


def is_loss(function: FunctionType) -> bool:
    name = function.__name__
    other = r"deriv|prime|grad|back|plot|test|print|show|^d_?|_d$|_der$|delta|history"
    returned = {role_of(x) for names in returned_names(function) for x in names}
    is_one = called(name, roles.LOSS) or (
        returned == {"loss"} and set(_takes(function)) == {"labels", "output"}
    )
    is_more = is_both(function) or updates_weights(nodes(function)) or _takes_pairs(function)
    return is_one and not called(name, other) and not is_more


def _takes_pairs(function: FunctionType) -> bool:
    """Whether it goes through a whole data set, as in `for x, y in data`."""
    loops = [n for n in nodes(function) if isinstance(n, ast.For | ast.comprehension)]
    over = {name_of(loop.iter) for loop in loops if isinstance(loop.target, ast.Tuple)}
    return not over.isdisjoint(signature(function).parameters) and "labels" not in _takes(function)


def _stem(function: FunctionType) -> set[str]:
    """The words that set a function apart: {"max", "pool"} for max_pool_backward."""
    words = snake(function.__name__).split("_")
    return {word for word in words if not re.fullmatch(f"({COMMON}){{1,2}}", word)}


def partners(
    backward: FunctionType, near: Sequence[FunctionType], looping: Container[str] = ()
) -> tuple[list[Calls], list[FunctionType], bool]:
    """The ways to run `backward`, the functions that may apply its results, and whether one of
    `near` is plainly its forward pass."""
    near = [
        f
        for f in near
        if f is not backward and f.__name__ not in looping and not called(f.__name__, "test|plot")
    ]
    stem, takes = _stem(backward), _takes(backward)
    is_layer = "gradient" in takes and "labels" not in takes
    usable = [f for f in near if not is_backward(f) or called(f.__name__, roles.FORWARD)]
    forwards = [f for f in usable if called(f.__name__, roles.FORWARD) or f.__name__ == "__call__"]
    forwards += [f for f in usable if stem and _stem(f) == stem and f not in forwards]
    inner = {g for f in forwards for g in reach(f) if g is not f and f.__name__ != "__call__"}

    def unlikeness(f: FunctionType) -> tuple[int, ...]:
        shared = len(_stem(f) & stem)
        return -shared, len(_stem(f) - stem) * bool(shared), f in inner, len(_stem(f))

    forwards.sort(key=unlikeness)
    same = [f for f in forwards if _stem(f) == stem]
    if "." in backward.__qualname__ and not any(map(is_backward, near)):
        same = same or forwards[:2]  # a class with one backward pass, whatever their names
    if same:
        forwards = same
    elif is_layer and stem:  # pool_backward goes with max_pool_forward, not with relu_forward
        forwards = [f for f in forwards if _stem(f) & stem or not _stem(f)][:1]
    certain = bool(same) or any(_stem(f) & stem or not stem for f in forwards)

    losses = [] if is_layer else [f for f in near if is_loss(f) and f not in forwards]
    if "penalty" in takes:
        losses = [f for f in losses if "penalty" in _takes(f)] or losses
    losses.sort(key=lambda f: (-len(_stem(f) & stem), f.__globals__ is not backward.__globals__))
    whole = [f for f in losses if "data" in _takes(f)]
    if not forwards:
        forwards = [
            f
            for f in usable
            if called(f.__name__, roles.PREDICTS) and not updates_weights(nodes(*reach(f)))
        ]
    ways: list[Calls] = [
        [(f, "forward")] for f in whole[:2] if not {"cache", "output"} & set(takes + _takes(f))
    ]
    for forward in forwards[:2]:
        ways += [[(forward, "forward"), (loss, "loss")] for loss in losses[:3]]
        ways.append([(forward, "forward")])
    updates = [
        f
        for f in near
        if updates_weights(nodes(f)) and not is_backward(f) and f.__name__ != "__init__"
    ]
    return [[*calls, (backward, "backward")] for calls in ways], updates, certain or bool(whole)


def blank_in(function: FunctionType) -> ast.stmt | None:
    """The statement that shows a template not yet filled in, if there is one."""
    inside = list(nodes(function))
    if not inside or not isinstance(tree := inside[0], ast.FunctionDef):
        return None
    body = [
        s for s in tree.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
    ]
    if all(isinstance(s, ast.Pass) for s in body):
        return (body or [tree])[0]
    for statement in body:
        if isinstance(statement, ast.Return):
            break
        if isinstance(statement, ast.Raise) and "NotImplemented" in ast.unparse(statement):
            return statement

    placeholders: dict[str, ast.stmt] = {}  # names that are set to None, to zero or to {}
    filled = {node.arg for node in inside if isinstance(node, ast.arg)}
    for node in inside:
        if isinstance(node, ast.Assign) and _is_placeholder(node.value):
            for target in node.targets:
                if isinstance(target, ast.Subscript) and ast.unparse(node.value) != "None":
                    filled.add(name_of(target.value))
                placeholders |= {
                    n.id: node
                    for n in ast.walk(target)
                    if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
                }
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.For | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            filled |= {name_of(n) for target in targets for n in ast.walk(target)}
        elif (
            isinstance(node, ast.Expr)
            and isinstance(node.value, ast.Call)
            and name_of(node.value.func) != "print"
        ):
            filled |= set(map(name_of, ast.walk(node)))
    read = {
        node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    returned = {name for names in returned_names(function)[:1] for name in names}
    wanted = ("gradient", "loss") if is_both(function) else ("gradient",)
    blanks = {
        name: statement
        for name, statement in placeholders.items()
        if name not in filled
        and role_of(name) != "cache"
        and (name in returned or ast.unparse(statement).endswith(("None", "None)", "...")))
        and (role_of(name) in wanted or returned <= placeholders.keys() - filled)
    }
    # The first blank may be one that only later blanks would read.
    return min(blanks.values(), key=lambda s: s.lineno) if read & blanks.keys() else None


def _is_placeholder(value: ast.expr) -> bool:
    if isinstance(value, ast.Tuple):
        return all(map(_is_placeholder, value.elts))
    if isinstance(value, ast.Call):
        return name_of(value.func) in ("zeros", "zeros_like")
    return ast.unparse(value) in ("None", "...", "0", "0.0", "{}", "[]")
