"""The values in a learner's statements, and the means to run a function with one changed."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import NamedTuple

from ..code.roles import called, role_of
from ..code.source import DEFINITIONS, definition, name_of, nodes, place
from ..report import Place

NUMPY = "__import__('numpy')"  # whatever the learner calls it
OUTPUT = "_output_"


class Edit(NamedTuple):
    cause: str
    old: ast.AST
    new: str  # source text
    before: tuple[Edit, ...] = ()  # other edits that it needs
    advice: str = ""  # in place of the edited line


@dataclass(eq=False)
class Site:
    """A value in a statement: what is assigned, returned or appended, or one entry of that."""

    function: FunctionType
    statement: ast.stmt
    value: ast.expr
    order: int = 0  # in which the lines ran
    twins: Sequence[FunctionType] = ()  # functions with the same code, any of which may be in use

    @property
    def targets(self) -> list[ast.expr]:
        """What the statement assigns to."""
        if isinstance(self.statement, ast.AugAssign | ast.AnnAssign):
            return [self.statement.target]
        return self.statement.targets if isinstance(self.statement, ast.Assign) else []

    @property
    def is_masked(self) -> bool:
        """As in `dZ[Z <= 0] = 0`."""
        return any(isinstance(n, ast.Compare) for x in self.targets for n in ast.walk(x))

    @property
    def computes(self) -> bool:
        """Whether it does more than copy a value or set up an array."""
        if called(name_of(getattr(self.value, "func", None)), "zeros|copy|array|^len$"):
            return False
        works = any(isinstance(n, ast.BinOp | ast.Call | ast.Compare) for n in ast.walk(self.value))
        return works or self.is_masked or isinstance(self.statement, ast.AugAssign)

    @property
    def is_formula(self) -> bool:
        """Whether it computes, or is like `dZ = dA`, which may be what is left of a formula."""
        is_whole = self.value is getattr(self.statement, "value", None)
        is_named = any(isinstance(target, ast.Name) for target in self.targets)
        return self.computes or (is_whole and is_named and isinstance(self.value, ast.Name))

    @property
    def is_gradient(self) -> bool:
        """Going by the names in its statement."""
        is_named = any(role_of(name_of(n)) == "gradient" for n in ast.walk(self.statement))
        return (self.is_formula and is_named) or isinstance(self.statement, ast.Return)

    def place(self, part: ast.AST) -> Place:
        assert isinstance(part, ast.expr | ast.stmt)
        code = self.function.__code__
        return place(code.co_filename, code.co_qualname, part.lineno)

    def holds(self, filename: str, line: int) -> bool:
        first, last = self.statement.lineno, self.statement.end_lineno or 0
        return filename == self.function.__code__.co_filename and first <= line <= last

    @functools.cached_property
    def _slots(self) -> dict[ast.AST, tuple[ast.AST, str]]:
        tree = definition(self.function.__code__)
        assert tree
        return {
            child: (parent, name)
            for parent in ast.walk(tree)
            for name, field in ast.iter_fields(parent)
            for child in (field if isinstance(field, list) else [field])
            if isinstance(child, ast.AST)
        }

    @contextlib.contextmanager
    def edited(self, *edits: Edit) -> Iterator[None]:
        """Within the block, the function's code and its syntax tree have the edits."""
        code, slots = self.function.__code__, self._slots
        tree = definition(code)
        with contextlib.ExitStack() as undo:
            for edit in [x for main in edits for x in (*main.before, main)]:
                parent, name = slots[edit.old]
                field = getattr(parent, name)
                new: object = _parsed(edit)
                undo.callback(setattr, parent, name, field)
                if isinstance(field, list):
                    new = [new if x is edit.old else x for x in field]
                setattr(parent, name, new)
            edited = _compiled(tree, code)
            for function in {self.function, *self.twins}:
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = edited
            if (key := (code.co_filename, edited)) not in DEFINITIONS:
                DEFINITIONS[key] = tree
                undo.callback(DEFINITIONS.pop, key)
            yield

    def text(self, edit: Edit) -> str:
        """The edited line, spelled as the learner spelled it."""
        old, filename = edit.old, self.function.__code__.co_filename
        assert isinstance(old, ast.expr | ast.stmt) and old.end_lineno
        tree = _Unnamed().visit(ast.parse(edit.new))
        new = "; ".join(map(ast.unparse, tree.body))  # without needless parentheses
        new = re.sub(r"\._[^\W_]\w*?(?=__\w)", ".", new)  # the class's name in `self._Net__f`
        new = new.replace(NUMPY, "np").replace(" ** ", "**")
        first = linecache.getline(filename, old.lineno).encode()  # the offsets count bytes
        last = linecache.getline(filename, old.end_lineno).encode()
        before = first[: old.col_offset].decode().lstrip()
        after = re.sub(r"\s+#[^\"']*$", "", last[old.end_col_offset :].decode().rstrip())
        bare, wrapped = before + new + after, f"{before}({new}){after}"
        if isinstance(old, ast.stmt):
            return bare
        with contextlib.suppress(SyntaxError):  # the statement may go on over further lines
            return bare if ast.dump(ast.parse(bare)) == ast.dump(ast.parse(wrapped)) else wrapped
        return bare if old is self.value or is_atom(_parsed(edit)) else wrapped


def _parsed(edit: Edit) -> ast.AST:
    new: ast.AST
    if isinstance(edit.old, ast.stmt):
        new = ast.parse(f"if True: {edit.new}").body[0]  # one node, even for two statements
    else:
        new = ast.parse(edit.new, mode="eval").body
    for node in ast.walk(new):
        ast.copy_location(node, edit.old)
    return new


def _compiled(tree: ast.FunctionDef | ast.Module | None, like: CodeType) -> CodeType:
    if isinstance(tree, ast.Module):
        return compile(tree, like.co_filename, "exec").replace(co_qualname=like.co_qualname)
    assert tree
    # Within a function that has its free variables, so that its closure still fits.
    own_name = "pass" if tree.name in like.co_freevars else f"global {tree.name}"
    module = ast.parse(f"def _({', '.join(like.co_freevars)}): {own_name}")
    module.body[0].body.append(tree)  # type: ignore[attr-defined]
    code = compile(module, like.co_filename, "exec")
    for name in "_", tree.name:
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return code.replace(co_qualname=like.co_qualname)


def sites_in(function: FunctionType) -> Iterator[Site]:
    def parts(value: ast.expr) -> Sequence[ast.expr]:
        match value:
            case ast.Tuple(inner) | ast.List(inner) | ast.Dict(_, inner):
                pass
            case ast.Call(ast.Name("dict"), [], keywords):
                inner = [keyword.value for keyword in keywords]
            case ast.Call(ast.Attribute(_, "append" | "insert" | "at"), [*_, last]):
                inner = [last]
            case ast.ListComp(element) | ast.DictComp(_, element):
                inner = [element]
            case _:
                return [value]
        return [part for item in inner for part in parts(item)]

    for node in ast.walk(definition(function.__code__) or ast.Pass()):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr):
            values = parts(node.value) if node.value else []
            if not (isinstance(node, ast.Expr) and values == [node.value]):  # such as print(x)
                yield from (Site(function, node, value) for value in values)


def unclip(functions: Iterable[FunctionType], stack: contextlib.ExitStack) -> None:
    """Until `stack` is closed, `np.clip(dW, -5, 5)` does nothing. Clipping is no mistake."""
    for function in functions:
        simple = [s for s in nodes(function) if isinstance(s, ast.Assign | ast.Expr | ast.Return)]
        for statement, call in [(s, node) for s in simple for node in ast.walk(s)]:
            if isinstance(call, ast.Call) and _clips_gradient(call):
                bounds = Edit("", call.args[-2], "-1e300"), Edit("", call.args[-1], "1e300")
                stack.enter_context(Site(function, statement, call).edited(*bounds))


def name_outputs(functions: Iterable[FunctionType], stack: contextlib.ExitStack) -> bool:
    """Give the `X @ w` of `X @ w - y` a variable, from which a loss can then be computed."""
    for site in [site for function in functions for site in sites_in(function)]:
        for node in ast.walk(site.value):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
                for output, other in (node.left, node.right), (node.right, node.left):
                    is_inline = isinstance(output, ast.BinOp | ast.Call)
                    if is_inline and role_of(name_of(other)) == "labels":
                        edit = Edit("", output, f"({OUTPUT} := {ast.unparse(output)})")
                        stack.enter_context(site.edited(edit))
                        return True
    return False


class _Unnamed(ast.NodeTransformer):
    """Undoes `name_outputs`."""

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        return node.value if node.target.id == OUTPUT else node


def _clips_gradient(call: ast.Call) -> bool:
    if name_of(call.func) != "clip" or len(call.args) < 2:
        return False
    names = map(name_of, ast.walk(call.args[0] if call.args[2:] else call.func))
    return any(role_of(name) == "gradient" or name in ("d", "g") for name in names)


def is_atom(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.Constant)
