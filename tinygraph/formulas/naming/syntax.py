"""Which piece of the user's source each node, and each operand of a node, stands for."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ...engine.node import Node
from ...graph.primitive import facts, op_name
from ...graph.routed import as_written, written_args
from ...ops.declare import FUNCTIONS
from ...source.sites import PACKAGE, Site, place_key, site_of
from ...source.variables import base_of, called_name, definitions, is_store, items_of

SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.MatMult: "@",
    ast.FloorDiv: "//", ast.Mod: "%", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
MODULES = ("np", "numpy", "tg", "tinygraph", "math", "scipy", "xp")  # maybe from another cell
WRITES = ("setitem", "setitems")


class Syntax:
    """The source of a graph. `nodes` is the graph as written, oldest first."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.site: dict[Node, Site] = {}  # nodes of the same place share one
        self.users: dict[Node, list[Node]] = defaultdict(list)
        self.uses: dict[Node, list[Site]] = defaultdict(list)  # how its users spell it
        self.operands: dict[Node, Sequence[Site | None]] = {}  # for those that are `direct`
        sites: dict[Hashable, Site | None] = {}
        matched: dict[Hashable, list[Site | None]] = {}
        for node in nodes:
            args = written_args(node)
            for x in args:
                self.users[x].append(node)
            if (key := place_key(node.place)) not in sites:
                sites[key] = site_of(node.place)
            if site := sites[key]:
                self.site[node] = site
                if (kind := (site, as_written(node).op, len(args))) not in matched:
                    found = _operands(as_written(node), site) if args else None
                    matched[kind] = [site.at(x) if x else None for x in found or ()]
                if operands := matched[kind]:
                    # A function may prepare an operand first, which is then not what was written.
                    operands = [
                        None if self._prepares(x, node) else use for x, use in zip(args, operands)
                    ]
                    self.operands[node] = operands
                    for x, use in zip(args, operands):
                        self.uses[x] += [use] if use else []

    def _prepares(self, x: Node, user: Node) -> bool:
        same_call = self.site.get(x) is self.site.get(user) and bool(x.args)
        return same_call and as_written(x).op is not as_written(user).op

    def is_result(self, node: Node) -> bool:
        """Whether the node is the value of its expression, and not a step on the way to that."""
        syntax = self.site[node].syntax
        if node in self.operands or isinstance(syntax, ast.Compare):
            is_call = isinstance(syntax, ast.Call)
            return not (is_call and any(self._prepares(node, user) for user in self.users[node]))
        if isinstance(syntax, ast.BinOp | ast.AugAssign | ast.UnaryOp):
            return not node.args  # under `no_grad`
        if isinstance(syntax, ast.Call):
            if _calls_a_builtin(syntax) and called_name(syntax) not in ("sum", "abs", "float"):
                return False  # as in `list(t)`
            if op_name(node) == "identity" or any(isinstance(x, ast.Starred) for x in syntax.args):
                return False
        elif not isinstance(syntax, ast.Attribute | ast.Subscript):
            return False
        return not any(self._is_inside(user, node) for user in self.users[node])

    def unpacked_into(self, node: Node) -> Site | None:
        """The `b` of `a, b = t`, for the node of `t[1]`."""
        site = self.site[node]
        match site.statement:
            case ast.Assign([ast.Tuple(items) as target], value) if site.syntax is target:
                is_row = op_name(node) == "getitem" and node.args[0].shape[:1] == (len(items),)
                is_mapped = any(self._is_inside(user, node) for user in self.users[node])
                if is_row and not (is_mapped or _calls_a_builtin(value)):  # such as `reversed`
                    return site.at(items[node.settings["index"][0]])
        return None

    def _is_inside(self, user: Node, node: Node) -> bool:
        """Whether `user` was made by the same call as `node`, or by a function that it called."""
        if self.site.get(user) is self.site[node]:
            return True
        callers = [code for code in (user.place or ())[2::2] if code not in node.place[2::2]]
        return any(code.co_filename.startswith(PACKAGE) for code in callers)

    def loose_parts(self, user: Node) -> list[Site]:
        """What goes into an expression whose parts cannot be matched with the node's operands."""
        site = self.site.get(user)
        matched = {x.syntax for x in self.operands.get(user, ()) if x}
        return [site.at(x) for x in parts(site) if x not in matched] if site else []


def parts(site: Site) -> list[ast.expr]:
    """The operands, arguments and indices of an expression."""
    match syntax := site.syntax:
        case ast.Call(function, args, keywords):
            found = [*args, *[keyword.value for keyword in keywords]]
            match function:
                case ast.Attribute(ast.Subscript(ast.Attribute(whole, "at"), index)):
                    found[:0] = whole, index
                case ast.Attribute(owner):
                    found.insert(0, owner)
        case ast.Subscript(value, index):
            found = [value, index]
            if is_store(syntax) and (written := getattr(site.statement, "value", None)):
                found.append(written)
        case _:
            found = [x for x in ast.iter_child_nodes(syntax) if isinstance(x, ast.expr)]
    return [item for x in found for item in items_of(x)]


def _operands(node: Node, site: Site) -> Sequence[ast.expr | None] | None:
    """The text of each operand, if the expression is this very op."""
    symbol, count = facts(node).symbol, len(node.args)
    match site.syntax:
        case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
            return [left, right] if SYMBOLS.get(type(op)) == symbol else None
        case ast.Compare(left, [op], [right]) if symbol in ("<", "<=", ">", ">="):
            return [left, right] if SYMBOLS.get(type(op)) == symbol else [right, left]
        case ast.UnaryOp(_, operand) if count == 1:
            return [operand]
        case ast.Attribute(value, "T") if op_name(node) == "transpose":
            return [value]
        case ast.Subscript(value, index) if op_name(node) == "getitem":
            if is_module(site.at(value)):  # np.c_[...]
                return None
            arrays = [x for x in items_of(index) if not isinstance(x, ast.Slice | ast.Constant)]
            return [value, *(arrays if len(arrays) == count - 1 else [None] * (count - 1))]
        case ast.Call(_, [_, labels, *_]) if op_name(node) == "one_hot":
            return [labels] if called_name(site.syntax) == "cross_entropy" else None
        case ast.Call(function, args) if not any(isinstance(x, ast.Starred) for x in args):
            if facts(node).variadic_rule and facts(node).moves and args:  # np.stack([a, b])
                return items_of(args[0]) if len(items_of(args[0])) == count > 1 else None
            if not _is_called(node, called_name(site.syntax) or ""):
                return None
            if isinstance(function, ast.Attribute) and not is_module(site.at(function.value)):
                args = [function.value, *args]
            args = args[1:] if called_name(site.syntax) == "einsum" else args
            return args[:count] if len(args) >= count else None
    return None


def _calls_a_builtin(syntax: ast.AST) -> bool:
    function = syntax.func if isinstance(syntax, ast.Call) else None
    return isinstance(function, ast.Name) and hasattr(builtins, function.id)


def _is_called(node: Node, name: str) -> bool:
    if name in ("dot", "tensordot"):
        return op_name(node) in ("matmul", "einsum")
    return name == facts(node).name or FUNCTIONS.get(vars(np).get(name)) is node.op


def is_module(site: Site) -> bool:
    if not (base := base_of(site.syntax)):
        return False
    found = definitions(site, base.id)[1]
    return base.id in MODULES or any(isinstance(x.value, ast.alias) for x in found)
