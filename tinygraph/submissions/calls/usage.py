"""What a file's own text says about how its functions are meant to be called."""

from __future__ import annotations

import ast
import collections
import functools
import re
from collections.abc import Iterator, Sequence
from types import FunctionType

from ...checking.check.examples import NoCall
from ...checking.code.passes import is_backward, is_loss
from ...checking.code.roles import INITIALISES, LEARNED, called, role_of, words
from ...checking.code.source import (
    methods,
    name_of,
    names_of,
    nodes,
    reach,
    returned_names,
    signature,
    strings_in,
    updates_weights,
)
from ..slicing import DEFINITIONS, needed_for
from .finding import Finder

OF_FRAMES = ("values", "iloc", "to_numpy")
NOT_TRAINING = ("test", "eval", "predict", "inference", "val", "softmax")


class File:
    """The calls that a file makes."""

    def __init__(self, finder: Finder) -> None:
        self.finder, self.program = finder, (program := finder.program)
        self.assignments = [node for node in program.nodes if isinstance(node, ast.Assign)]
        self._forms: dict[str, set[tuple[str, ...]]] = collections.defaultdict(set)
        for kind in program.classes():
            for name, method in methods(kind).items():
                self._forms[name].add(tuple(map(str, map(role_of, signature(method).parameters))))
        self.keys = strings_in(*[n.slice for n in program.nodes if isinstance(n, ast.Subscript)])
        attributes = [node for node in program.nodes if isinstance(node, ast.Attribute)]
        self.frames = {name_of(n.value) for n in attributes if n.attr in OF_FRAMES}
        self.sites = functools.cache(self._sites)
        self.targets = functools.cache(self._targets)
        self.initialisers = functools.cache(self._initialisers)

    def _calls(self, node: ast.AST, function: FunctionType) -> bool:
        owner, _, name = function.__qualname__.rpartition(".")
        if name != "__init__" and len(self._forms[name]) > 1:  # it may be another class's method
            return False
        return isinstance(node, ast.Call) and name_of(node.func) == (
            owner if name == "__init__" else name
        )

    def _sites(self, function: FunctionType) -> list[dict[str, ast.expr]]:
        """For each call, what it passes for each parameter."""
        names = [name for name in signature(function).parameters if name != "self"]
        calls = [
            n for n in self.program.nodes if isinstance(n, ast.Call) and self._calls(n, function)
        ]
        return [
            dict(zip(names, call.args)) | {k.arg: k.value for k in call.keywords if k.arg}
            for call in calls
            if len(call.args) <= len(names)
        ]

    def aliases(self, function: FunctionType, parameter: str) -> list[str]:
        passed = [site.get(parameter) for site in self.sites(function)]
        return [name for x in passed if not isinstance(x, ast.Constant) and (name := name_of(x))]

    def _targets(self, function: FunctionType) -> list[list[str]]:
        return [names_of(a.targets[0]) for a in self.assignments if self._calls(a.value, function)]

    @functools.cached_property
    def _positions(self) -> dict[ast.AST, int]:
        """For each expression at the top level, the number of its piece."""
        pieces = enumerate(piece.bare for piece in self.program.pieces)
        plain = [(n, bare) for n, bare in pieces if bare and not isinstance(bare, DEFINITIONS)]
        return {node: n for n, bare in plain for node in ast.walk(bare)}

    def is_global(self, expression: ast.expr) -> bool:
        return (
            expression in self._positions or getattr(expression, "value", None) in self._positions
        )

    def is_known(self, expression: ast.expr) -> bool:
        """Whether each variable in it is assigned somewhere, and is not only a parameter."""
        names = [n for n in self.program.nodes if isinstance(n, ast.Name)]
        known = {n.id for n in names if isinstance(n.ctx, ast.Store)} | self.program.scope.keys()
        taken = {n.arg for n in self.program.nodes if isinstance(n, ast.arg)} - known
        own = {n.arg for n in ast.walk(expression) if isinstance(n, ast.arg)}  # a lambda's
        return taken.isdisjoint(
            {n.id for n in ast.walk(expression) if isinstance(n, ast.Name)} - own
        )

    def evaluate(self, expression: ast.expr, depth: int = 0) -> object:
        """The value of an argument. A function's locals are as they are last assigned anywhere."""
        program = self.program
        if self.finder.trains(expression):
            raise NoCall("an argument would have to be trained first")
        read = {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
        for name in sorted(read - program.scope.keys()):
            values = [value for a in self.assignments for value in _assigned(name, a)]
            if (
                values
                and depth < 4
                and not (self.is_global(expression) or self.is_global(values[-1]))
            ):
                program.scope[name] = self.evaluate(values[-1], depth + 1)
            else:
                before = program.pieces[: self._positions.get(expression)]
                pieces = [p for p in before if p.bare not in self.finder.in_training]
                program.run(program.without_data(needed_for([name], pieces)))
        try:
            return eval(compile(ast.Expression(expression), "<submission>", "eval"), program.scope)
        except NameError as error:  # it is taken out of its place, so this is nobody's mistake
            raise NoCall(f"there is no value for {error.name}") from None

    def _initialisers(self, user: FunctionType) -> list[FunctionType]:
        """The functions that make weights, those that are named most like `user` first."""
        found = [
            f
            for name, f in self.program.functions().items()
            if called(name, INITIALISES) and not called(name, "test") and returned_names(f)
            and not any(role_of(p) in LEARNED for p in signature(f).parameters)
        ]  # fmt: skip
        if any(role_of(p) == "weight" for p in signature(user).parameters):
            found = [f for f in found if role_of(returned_names(f)[0][0]) != "weights"]
        takes_list = lambda f: "sizes" in map(role_of, signature(f).parameters)
        return sorted(found, key=lambda f: (not self.program.owns(f), not takes_list(f)))[:4]


def _assigned(name: str, assignment: ast.Assign) -> Iterator[ast.expr]:
    """What a statement gives this variable, if anything."""
    target, value = assignment.targets[0], assignment.value
    if getattr(target, "id", "") == name:
        yield value
    for i, part in enumerate(getattr(target, "elts", ())):
        if getattr(part, "id", "") == name and isinstance(value, ast.Call):
            yield ast.fix_missing_locations(ast.Subscript(value, ast.Constant(i), ast.Load()))


class Usage:
    """What the functions of one plan say about their arguments."""

    def __init__(
        self, file: File, forward: Sequence[FunctionType], backward: Sequence[FunctionType]
    ) -> None:
        self.file, self.backward = file, backward
        self.loops: Sequence[FunctionType] = ()  # the function whose loop is run, if any
        functions = [*forward, *backward]
        self.nodes = list(nodes(*reach(*functions)))
        self.variables = {node.id for node in self.nodes if isinstance(node, ast.Name)}
        self.keys, self.options = functools.cache(self._keys), functools.cache(self._options)
        self.is_sequence = functools.cache(self._is_sequence)
        names = [name for f in functions for name in signature(f).parameters]
        roles = set(map(role_of, names))
        titles = " ".join(f.__qualname__ for f in functions)
        self.has_labels = "labels" in roles or "gradient" not in roles
        self.is_recurrent = "state" in roles or called(titles, "rnn|lstm|gru")
        unpacked = [
            len(names_of(node.targets[0]))
            for node in nodes(*functions)
            if isinstance(node, ast.Assign)
            and isinstance(node.value, ast.Attribute)
            and node.value.attr == "shape"
            and isinstance(node.targets[0], ast.Tuple)
        ]
        has_matrices = any(
            isinstance(node, ast.MatMult) or name_of(node) in ("dot", "matmul", "einsum", "outer")
            for node in self.nodes
        )
        has_weights = "weight" in roles or updates_weights(self.nodes)
        self.is_line = has_weights and self.has_labels and not has_matrices  # as in `w * x + b`
        self.has_windows = called(titles, "conv|pool|cnn|flatten") or "stride" in roles
        subscripts = [node for node in self.nodes if isinstance(node, ast.Subscript)]
        sliced = {len(names_of(n.slice)) for n in subscripts if ":" in ast.unparse(n.slice)}
        self.rank = min(max(unpacked, default=2), 4)  # of the data, as in `m, n = X.shape`
        if self.has_windows:
            self.rank = 1 if sliced == {1} and not unpacked else 4
        data = {name for name in names if role_of(name) == "data"}
        indices = [
            ast.unparse(index) for n in subscripts for index in getattr(n.slice, "elts", [n.slice])
        ]
        self.takes_indices = any(
            re.sub(r"\.(reshape|ravel|flatten)\(.*|\[.*", "", x) in data for x in indices
        )

    @functools.cached_property
    def handles_batches(self) -> bool:
        """Whether the backward pass averages, or sums a bias's gradient, over examples."""
        own = [f for f in reach(*self.backward) if f in self.backward or not is_loss(f)]
        inside = list(nodes(*own))
        assigned = [node for node in inside if isinstance(node, ast.Assign)]
        counts = {
            name
            for a in assigned
            if called(ast.unparse(a.value), r"^[\w.]+\.(shape|size)|^len\(")
            for name in names_of(a.targets[0])
        }
        for node in inside:
            match node:
                case ast.BinOp(_, ast.Div(), count) | ast.AugAssign(_, ast.Div(), count):
                    if name_of(count) in {*counts, "m", "shape", "size"}:
                        return True
                case ast.Assign([target], value) if role_of(name_of(target)) == "gradient":
                    if "b" in words(name_of(target)[1:]) + words(name_of(target)) and called(
                        ast.unparse(value), r"(sum|mean)\("
                    ):
                        return True
        return False

    @property
    def has_variants(self) -> bool:
        """Whether the file has a further backward pass, which may be for another setting."""
        used = reach(*self.backward)
        return any(is_backward(f) and f not in used for f, _ in self.file.finder.members)

    def is_shared(self, function: FunctionType, name: str) -> bool:
        """Whether the backward pass knows of this setting."""
        taken = [p for f in self.backward for p in signature(f).parameters]
        same = name in taken or (role_of(name) and role_of(name) in map(role_of, taken))
        return bool(same) or function.__name__ == "__init__"

    def _is_sequence(self, function: FunctionType, name: str) -> bool:
        """Whether a parameter is annotated, indexed or unpacked as a tuple or a list is."""
        if re.search("(?i)^(typing.)?(tuple|list)", str(function.__annotations__.get(name))):
            return True
        for node in [*nodes(*reach(function)), *self.nodes]:
            match node:
                case ast.Subscript(whole) | ast.Assign([ast.Tuple()], whole) | ast.Starred(whole):
                    if name_of(whole) == name and not isinstance(whole, ast.Subscript):
                        return True
        return False

    def parts_of(self, name: str, roles: Sequence[str]) -> list[str]:
        """The names in `W1, b1, W2, b2 = name`, if all have one of these roles."""
        assigned = [node for node in self.nodes if isinstance(node, ast.Assign)]
        found = [names_of(a.targets[0]) for a in assigned if ast.unparse(a.value) == name]
        return next((x for x in found if x[1:] and {*map(role_of, x)} <= {*roles}), [])

    def _keys(self, name: str | None) -> list[str]:
        """The keys that are read from the dict of this name, or from any."""
        found = []
        for node in self.nodes:
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
                found += strings_in(node.slice) if name in (None, name_of(node.value)) else []
            elif name is None and isinstance(node, ast.comprehension):
                found += [name_of(n) for n in getattr(node.iter, "elts", ()) if name_of(n)]
        return list(dict.fromkeys(found))

    def _options(self, name: str, default: object = None) -> list[str]:
        """The words that a setting is compared with or looked up by, such as "relu" and "tanh"."""
        found, names = [default] if isinstance(default, str) else [], {name}
        assigned = [node for node in self.nodes if isinstance(node, ast.Assign)]
        names |= {name_of(a.targets[0]) for a in assigned if ast.unparse(a.value) == name}
        tables = {name_of(a.targets[0]): a.value for a in self.file.assignments}
        for node in self.nodes:
            match node:
                case ast.Compare(left, _, others) if name_of(left) in names:
                    found += strings_in(*others)
                case ast.Subscript(table, key) | ast.Call(ast.Attribute(table, "get"), [key, *_]):
                    table = tables.get(name_of(table), table)
                    is_setting = name_of(key) in names and not isinstance(key, ast.Constant)
                    if isinstance(table, ast.Dict) and is_setting:
                        found += strings_in(*filter(None, table.keys))
        if len(set(found)) == 1 and found[0] in ("relu", "tanh", "sigmoid"):  # and an `else`
            found.append("sigmoid" if found[0] == "tanh" else "tanh")
        return [
            text
            for text in dict.fromkeys(found)
            if text == default or text.lower() not in NOT_TRAINING
        ][:6]
