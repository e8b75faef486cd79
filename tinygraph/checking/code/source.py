"""The learner's functions as text: what they return, read and update, and where they failed."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
import re
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import TypeGuard

from ...common.libraries import library_of
from ...common.names import printable
from ...source.sites import source_around
from ..report import Place
from .roles import LEARNED, role_of, snake, subject

LONGEST = 300  # characters of a message or a line that are shown
Definition = ast.FunctionDef | ast.Module  # a module holds statements taken out of a loop

signature = functools.lru_cache(256)(inspect.signature)
DEFINITIONS: dict[tuple[str, CodeType], Definition | None] = {}  # by file name and code


@functools.lru_cache(1024)
def is_theirs(filename: str) -> bool:
    return not (library_of(filename) or filename.endswith(".pyx"))


def definition(code: CodeType) -> Definition | None:
    """The syntax tree of a function, with the line numbers of its file; None without source."""
    key = code.co_filename, code
    if key not in DEFINITIONS:
        DEFINITIONS[key] = None
        for node in _functions(source_around(code)):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if (node.name, first) == (code.co_name, code.co_firstlineno):
                DEFINITIONS[key] = _with_private_names(node, code.co_qualname)
    return DEFINITIONS[key]


def _with_private_names(function: ast.FunctionDef, qualname: str) -> ast.FunctionDef:
    """Within `class Net`, `self.__f` means `self._Net__f`. Its statements are also run outside."""
    for owner in qualname.split(".")[-2:-1]:
        for node in ast.walk(function):
            if isinstance(node, ast.Attribute) and re.fullmatch(r"__\w*[^_]", node.attr):
                node.attr = f"_{owner.lstrip('_')}{node.attr}" if owner[0] != "<" else node.attr
    return function


@functools.lru_cache(64)
def _functions(text: str) -> list[ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError):
        return []


def nodes(*functions: object) -> Iterator[ast.AST]:
    for function in functions:
        if isinstance(function, FunctionType) and (tree := definition(function.__code__)):
            yield from ast.walk(tree)


def name_of(node: ast.AST | None) -> str:
    """`W` for W, self.W, W[l], parameters["W" + str(l)] and W.T; empty for a computed value."""
    match node:
        case ast.Dict(keys) if "gradient" in (role_of(name_of(key)) for key in keys):
            return "grads"
        case ast.Attribute(value, "T" | "data") | ast.Starred(value) | ast.UnaryOp(_, value):
            return name_of(value)
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(value, index):
            return next(iter(strings_in(index)), "") or name_of(value)
    return ""


def strings_in(*trees: ast.AST) -> list[str]:
    constants = [n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    return [text for text in constants if isinstance(text, str)]


def names_of(node: ast.AST) -> list[str]:
    return [name_of(x) for x in (node.elts if isinstance(node, ast.Tuple | ast.List) else [node])]


@functools.lru_cache(256)
def returned_names(function: object) -> list[list[str]]:
    """For each `return` statement, from the last, the names of what it returns."""
    found = [n for n in nodes(function) if isinstance(n, ast.Return) and n.value]
    results = [n.value for n in sorted(found, key=lambda n: -n.lineno) if n.value]
    parts = [x.elts if isinstance(x, ast.Tuple | ast.List) else [x] for x in results]
    return [[name_of(x) or _gradient_in(x) for x in result] for result in parts]


def _gradient_in(node: ast.expr) -> str:
    """`dW` for `dW / m`, `np.array(dW)` and `dW.ravel()`."""
    match node:
        case ast.Call(ast.Attribute(_, "array" | "asarray"), [inner]):
            pass
        case ast.BinOp(inner, ast.Div()) | ast.Call(ast.Attribute(inner, "ravel" | "flatten")):
            pass
        case _:
            return ""
    name = name_of(inner)
    return name if role_of(name) == "gradient" and role_of(subject(name)) in LEARNED else ""


def updated(tree: Iterable[ast.AST]) -> set[str]:
    """The names in statements such as `W -= ...` and `W = W - ...`."""
    found = set()
    for node in tree:
        match node:
            case ast.AugAssign(target, ast.Add() | ast.Sub()):
                found.add(name_of(target))
            case ast.Assign([target], value):
                moved = {name_of(part.left) for part in ast.walk(value) if _is_sum(part)}
                if role_of(name_of(target)) in LEARNED and _is_sum(value):
                    moved |= set(map(name_of, _operands(value)))  # as in `W = step + decay * W`
                if isinstance(value, ast.Call) and name_of(value.func) in ("add", "subtract"):
                    moved |= set(map(name_of, value.args))
                if name_of(target) in moved or (moved and isinstance(value, ast.ListComp)):
                    found.add(name_of(target))
        if isinstance(node, ast.Return | ast.DictComp) and node.value:
            results = getattr(node.value, "elts", getattr(node.value, "values", [node.value]))
            if any(map(_is_descent, results)):  # as in `return W - lr * dW, b - lr * db`
                found |= {x for x in map(name_of, ast.walk(node)) if role_of(x) in LEARNED}
    return found


def _is_descent(node: ast.AST) -> bool:
    """Whether it adds or subtracts a rate times a gradient."""
    by = _operands(node.right) if _is_sum(node) else []
    return {"rate", "gradient"} <= {role_of(name_of(n)) for x in by for n in ast.walk(x)}


def _is_sum(node: ast.AST) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _operands(node: ast.expr) -> list[ast.expr]:
    return _operands(node.left) + _operands(node.right) if isinstance(node, ast.BinOp) else [node]


def descended(tree: Iterable[ast.AST]) -> set[str]:
    """What takes a step as in `m = m - lr * dm`. It is a weight, whatever it is called."""
    found = set()
    for node in tree:
        match node:
            case ast.AugAssign(old as new, ast.Sub(), ast.BinOp() as step) | ast.Assign(
                [new], ast.BinOp(old, ast.Sub(), ast.BinOp() as step)
            ) if ast.unparse(old) == ast.unparse(new):
                name, by = name_of(new), [name_of(x) for x in _operands(step)]
                is_own = any(role_of(x) == "gradient" and subject(x) == snake(name) for x in by)
                may_be = role_of(name) not in ("gradient", "optimizer", "rate", "data", "labels")
                if may_be and (is_own or "rate" in map(role_of, by)):
                    found.add(name)
    return found


def updates_weights(tree: Iterable[ast.AST]) -> bool:
    """Whether it moves something that is named as a weight, or moves anything by a gradient."""
    for node in tree:
        for name in updated([node]):
            if descended([node]):
                return True
            by = set(map(role_of, {*map(name_of, ast.walk(node))} - {name}))
            is_free = not role_of(name) or name == "alpha"  # a rate to some, and weights to others
            if role_of(name) in LEARNED or (
                is_free and by & {"rate", "gradient"} and _is_kept(node)
            ):
                return True
    return False


def _is_kept(update: ast.AST) -> bool:
    """Whether it is of an attribute, or by a rate, and so no running total."""
    target = getattr(update, "targets", [getattr(update, "target", None)])[0]
    return isinstance(target, ast.Attribute) or "rate" in (
        role_of(name_of(n)) for n in ast.walk(update)
    )


@functools.lru_cache(1024)
def names_read(code: CodeType) -> set[str]:
    inner = [names_read(c) for c in code.co_consts if isinstance(c, CodeType)]
    return set(code.co_names).union(*inner)


@functools.lru_cache(1024)
def globals_read(code: CodeType) -> set[str]:
    """Without the attributes: the X of `self.X` is not the file's data."""
    inner = [globals_read(c) for c in code.co_consts if isinstance(c, CodeType)]
    steps = dis.get_instructions(code)
    return {x.argval for x in steps if x.opname.endswith(("_GLOBAL", "_NAME"))}.union(*inner)


@functools.lru_cache(256)
def methods(owner: type) -> dict[str, FunctionType]:
    """The learner's own methods of a class, inherited ones too."""
    found = {
        name: getattr(value, "__func__", value)
        for base in owner.__mro__[::-1]
        for name, value in vars(base).items()
    }
    return {name: f for name, f in found.items() if is_their_function(f)}


def methods_of(value: object) -> dict[str, FunctionType]:
    kind: type = type(value)
    return methods(kind)


def is_their_function(value: object) -> bool:
    return isinstance(value, FunctionType) and is_theirs(value.__code__.co_filename)


def reach(*starts: object) -> list[FunctionType]:
    """These functions and all of the learner's that they may call, going by names."""
    found = [f for f in dict.fromkeys(starts) if isinstance(f, FunctionType)]
    seen, classes = set(found), dict[int, list[dict[str, FunctionType]]]()
    for function in found:
        names, scope = names_read(function.__code__), function.__globals__
        if id(scope) not in classes:
            classes[id(scope)] = [methods(x) for x in list(scope.values()) if isinstance(x, type)]
        modules = [vars(scope[n]) for n in sorted(names) if inspect.ismodule(scope.get(n))]
        for space in [scope, *classes[id(scope)], *modules]:
            for other in [space[name] for name in sorted(names) if name in space]:
                if is_their_function(other) and other not in seen:
                    seen.add(other)
                    found.append(other)
    return found


def place(filename: str, function: str, line: int) -> Place:
    cell = re.fullmatch(r"<cell (\d+)>", filename)
    helper = re.fullmatch(r"<(.+\.py)>", filename)
    function = function.rpartition("<locals>.<")[0].rstrip(".") or function
    function = "the top level" if function == "<module>" else function
    text = linecache.getline(filename, line).strip()[:LONGEST]
    return Place(function, line, text, int(cell[1]) if cell else None, helper[1] if helper else "")


def last_line(error: BaseException) -> tuple[str, str, int] | None:
    """The file, function and number of the learner's line that ran last."""
    steps = traceback.walk_tb(error.__traceback__)
    lines = [(frame.f_code.co_filename, frame.f_code.co_qualname, n) for frame, n in steps]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        lines.append((error.filename, "", error.lineno))
    return next((line for line in lines[::-1] if is_theirs(line[0])), None)


def at_line(place: Place | None, what: str) -> str:
    """What happened, after its place and above the text of the line."""
    what = printable(what[:LONGEST])
    if place is None:
        return what
    text = f"\n    {printable(place.text)}" if place.text else ""
    return f"{place.where}: {what}{text}"


def is_misfit(error: BaseException) -> bool:
    """Whether NumPy has refused the shapes of some arrays."""
    about_shapes = re.search("shape|dimension|broadcast|aligned", str(error))
    is_mask = isinstance(error, IndexError) and "boolean index" in str(error)
    return is_mask or (isinstance(error, ValueError) and bool(about_shapes))


def crash_place(error: BaseException) -> Place | None:
    return place(*line) if (line := last_line(error)) else None


def describe_crash(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else " ".join(str(error).split())
    if isinstance(error, SystemExit):
        message = "it calls exit()"
    if type(error).__name__ == "TooLong":
        return at_line(crash_place(error), message)
    return at_line(crash_place(error), f"{type(error).__name__}: {message}".removesuffix(": "))
