"""Following a value through the user's variables: where it goes, and where it came from.

A variable here is anything that can be assigned to: `Z1`, `self.hidden`, `params["W1"]`, `hs[t]`.
"""

from __future__ import annotations

import ast
import builtins
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .sites import FUNCTIONS, File, Place, Site, site_of, text_of

LOOPS = (ast.For, ast.While)


def base_of(variable: ast.AST) -> ast.Name | None:
    """`self` of `self.layers[0].W`. None for what is no variable."""
    while isinstance(variable, ast.Attribute | ast.Subscript):
        variable = variable.value
    return variable if isinstance(variable, ast.Name) else None


def items_of(syntax: ast.expr) -> list[ast.expr]:
    return syntax.elts if isinstance(syntax, ast.Tuple | ast.List) else [syntax]


def called_name(call: ast.AST) -> str | None:
    """`dot` of `np.dot(W, X)`, and of `W.dot(X)`."""
    function = call.func if isinstance(call, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", None)


# Where a value goes


def variables_at(place: Place | None) -> list[str]:
    """What the result of the op at this place is assigned to, from its own function outwards."""
    site = site_of(place)
    return [target.text for target, _ in assignments(site)] if site else []


def assignments(site: Site, path: tuple[int, ...] = ()) -> Iterator[tuple[Site, bool]]:
    """The variables that take the value of an expression: in its function, then in the callers.

    Each comes with whether that is certain. It is not if the function may have bound the variable
    again before it returned. `path` says where the value lies inside nested tuples.
    """
    node = site.syntax
    if isinstance(node, ast.AugAssign):
        yield from _assigned(site.at(node.target), path)
        return
    match parent := site.file.parent.get(node):
        case ast.IfExp() if node is not parent.test:
            yield from assignments(site.at(parent), path)
        case ast.Call(func=ast.Name("float"), args=[_]):
            yield from assignments(site.at(parent), path)
        case ast.Tuple(items, ast.Load()) | ast.List(items, ast.Load()) if not _has_star(items):
            yield from assignments(site.at(parent), (items.index(node), *path))  # type: ignore[arg-type]
        case ast.Assign([target, *_]) | ast.AnnAssign(target) | ast.NamedExpr(target):
            if node is parent.value:
                yield from _assigned(site.at(target), path)
        case ast.Return() | ast.Lambda():
            if caller := call_of(site):
                yield from assignments(caller, path)


def _assigned(target: Site, path: tuple[int, ...]) -> Iterator[tuple[Site, bool]]:
    syntax = target.syntax
    if isinstance(syntax, ast.Tuple | ast.List):
        if path and path[0] < len(syntax.elts) and not _has_star(syntax.elts):
            yield from _assigned(target.at(syntax.elts[path[0]]), path[1:])
        return
    if not path:
        yield target, True
    if not isinstance(target.scope, FUNCTIONS):
        return
    later = [x for statement in _statements_after(target) for x in _own_nodes(statement)]
    text = target.text
    stays = not any(is_store(x) and text_of(x) == text for x in later)
    returns = [x.value for x in later if isinstance(x, ast.Return) and x.value]
    if first := next((x for r in returns for x in _returned(r) if text_of(x) == text), None):
        for outer, certain in assignments(target.at(first), path):
            yield outer, certain and stays and len(returns) == 1


def _statements_after(site: Site) -> Iterator[ast.AST]:
    """What may run after this statement, in its function."""
    for node in site.ancestors():
        if isinstance(node, LOOPS):
            yield node
        if isinstance(node, ast.stmt) and node is not site.scope:
            block = block_of(site.file, node)
            for statement in block[block.index(node) + 1 :]:
                yield statement
                if isinstance(statement, ast.Return):
                    return


def block_of(file: File, statement: ast.stmt) -> list[ast.stmt]:
    fields = [value for _, value in ast.iter_fields(file.parent[statement])]
    return next(block for block in fields if isinstance(block, list) and statement in block)


def _returned(value: ast.expr) -> list[ast.expr]:
    """The A and the loss of `return A, (float(loss),)`."""
    if isinstance(value, ast.Tuple | ast.List):
        return [x for item in value.elts for x in _returned(item)]
    return value.args if isinstance(value, ast.Call) and called_name(value) == "float" else [value]


def _has_star(items: list[ast.expr]) -> bool:
    return any(isinstance(item, ast.Starred) for item in items)


def is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _own_nodes(root: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but not into the functions and classes that are defined inside."""
    nodes = [root]
    for node in nodes:
        yield node
        if not isinstance(node, FUNCTIONS | ast.Lambda | ast.ClassDef):
            nodes += ast.iter_child_nodes(node)


def call_of(site: Site) -> Site | None:
    """The call of the site's function, unless that went through the likes of `map` or `max`."""
    caller = site.caller
    if caller is None or not isinstance(call := caller.syntax, ast.Call):
        return None
    name = called_name(call) or ""
    is_builtin = name == "reduce" or (isinstance(call.func, ast.Name) and hasattr(builtins, name))
    return None if is_builtin and name != getattr(site.scope, "name", None) else caller


# Where a value came from


class Definition(NamedTuple):
    """A statement that may change a variable."""

    target: ast.AST
    value: ast.AST  # what the new value is computed from
    exact: bool  # the variable becomes that very value
    in_loop_header: bool = False  # the variable takes its items in turn


def definitions(site: Site, name: str) -> tuple[Site, list[Definition]]:
    """The function or module that `name` belongs to, and what changes it or its parts there."""
    while True:
        scope = site.scope
        found = _definitions_in(site.file, scope).get(name, [])
        is_bound = any(isinstance(x.target, ast.Name) for x in found) or name in parameters(scope)
        if is_bound or isinstance(scope, ast.Module):
            return site, found
        site = Site(site.file, site.file.parent[scope])
        if found:  # parts of an outer variable are changed here
            return site, found + definitions(site, name)[1]


@functools.lru_cache(maxsize=256)
def _definitions_in(file: File, scope: ast.AST) -> dict[str, list[Definition]]:
    found: dict[str, list[Definition]] = defaultdict(list)

    def add(target: ast.AST, value: ast.AST, exact: bool, in_loop_header: bool = False) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            exact = exact and not _has_star(target.elts)
            for i, item in enumerate(target.elts):
                add(item, _item(file, value, i) if exact else value, exact, in_loop_header)
        elif base := base_of(target.value if isinstance(target, ast.Starred) else target):
            found[base.id].append(Definition(target, value, exact, in_loop_header))

    body = getattr(scope, "body", [])
    for statement in body if isinstance(body, list) else [body]:
        for node in _own_nodes(statement):
            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        add(target, value, True)
                case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                    add(target, value, True)
                case ast.AugAssign(target, _, value) | ast.withitem(value, ast.expr() as target):
                    add(target, value, False)
                case ast.For(target, value) | ast.comprehension(target, value):
                    add(target, value, False, in_loop_header=True)
                case ast.Expr(ast.Call(ast.Attribute(target)) as value):  # xs.append(x)
                    if base := base_of(target):
                        found[base.id].append(Definition(value, value, False))
                case ast.FunctionDef(name) | ast.ClassDef(name):
                    add(ast.Name(name), node, False)
                case ast.alias(name, other):
                    add(ast.Name(other or name.partition(".")[0]), node, False)
    return found


def _item(file: File, value: ast.AST, i: int) -> ast.AST:
    """What the i-th target of an unpacking takes."""
    if isinstance(value, ast.Tuple | ast.List) and not _has_star(value.elts) and value.elts[i:]:
        return value.elts[i]
    item = ast.Subscript(value, ast.Constant(i), ast.Load())  # type: ignore[arg-type]
    file.parent[item] = file.parent[value]
    return item


def parameters(scope: ast.AST) -> list[str]:
    if not isinstance(scope, FUNCTIONS | ast.Lambda):
        return []
    args = scope.args
    every = [*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg]
    return [x.arg for x in every if x]


def argument(site: Site, name: str) -> Site | None:
    """What the caller passed for a parameter of the site's function, or else its default."""
    scope, caller = site.scope, call_of(site)
    if not (caller and isinstance(scope, FUNCTIONS | ast.Lambda)):
        return None
    call, args = caller.syntax, scope.args
    assert isinstance(call, ast.Call)
    if _has_star(call.args) or any(keyword.arg is None for keyword in call.keywords):
        return None
    names = [x.arg for x in (*args.posonlyargs, *args.args)]
    given = [*call.args]
    if names[:1] in (["self"], ["cls"]):
        is_method = called_name(call) == getattr(scope, "name", None)
        given.insert(0, getattr(call.func, "value", call.func) if is_method else call.func)
    elif isinstance(site.file.parent[scope], ast.ClassDef) and not scope.decorator_list:  # type: ignore[union-attr]
        return None
    defaults = dict(zip(names[::-1], args.defaults[::-1]))
    defaults |= {x.arg: value for x, value in zip(args.kwonlyargs, args.kw_defaults) if value}
    passed = dict(zip(names, given)) | {keyword.arg: keyword.value for keyword in call.keywords}
    if any(x not in passed and x not in defaults for x in names):  # as by `functools.partial`
        return None
    if name in passed:
        return caller.at(passed[name])
    return Site(site.file, defaults[name]) if name in defaults else None


def sources(variable: Site) -> list[tuple[Site, bool]]:
    """The expressions whose value a variable may hold, each with whether it certainly does."""
    if not (base := base_of(variable.syntax)):
        return []
    owner, found = definitions(variable, base.id)
    text = variable.text
    found = [x for x in found if text_of(x.target) == text]
    values = [owner.at(x.value) for x in found if x.exact]
    count = len(found)
    if text in parameters(owner.scope):
        count += 1
        values[:0] = filter(None, [argument(owner, text)])
    return [(value, count == 1) for value in values]


def is_loop_variable(variable: Site) -> bool:
    name = variable.syntax
    return isinstance(name, ast.Name) and any(
        x.in_loop_header for x in definitions(variable, name.id)[1]
    )


def loop_around(site: Site) -> ast.AST | None:
    return next((x for x in site.ancestors() if isinstance(x, LOOPS)), None)


def counter(variable: Site) -> tuple[int, Site] | None:
    """If it counts a loop's turns one by one: its first value, and the `range` or `enumerate`."""
    for loop in variable.loops():
        if variable.text in map(text_of, items_of(loop.target)[:1]):
            match loop.iter:
                case ast.Call(ast.Name("range" | "enumerate"), [_], []):
                    return 0, variable.at(loop.iter)
                case ast.Call(ast.Name("range"), [ast.Constant(int(start)), _]):
                    return start, variable.at(loop.iter)
                case ast.Call(ast.Name("enumerate"), [_, ast.Constant(int(start))]):
                    return start, variable.at(loop.iter)
            break
    return None
