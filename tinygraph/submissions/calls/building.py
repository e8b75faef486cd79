"""From a plan to a trial: set up the file's globals, make the object, and reach the loop."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import reprlib
import sys
from types import FunctionType

import numpy as np

from ...checking.check.examples import HARD, Examples, NoCall
from ...checking.check.search import Chosen
from ...checking.check.trials import Call, Trial
from ...checking.code.roles import INITIALISES, called, role_of
from ...checking.code.source import (
    globals_read,
    methods,
    name_of,
    names_of,
    nodes,
    reach,
    signature,
)
from ...checking.code.state import is_learned, items
from ...checking.code.watching import FAILURES
from ..reading import compiled
from ..slicing import Piece, needed_for
from .finding import Finder, Plan
from .helpers import usual_helper
from .supplying import FileExamples
from .usage import File, Usage

DATA = ("data", "labels", "pairs")


class Builder:
    def __init__(self, plan: Plan, finder: Finder, file: File) -> None:
        self.plan, self.finder, self.file, self.program = plan, finder, file, finder.program
        self.methods = methods(plan.owner) if plan.owner else {}
        functions = [f for f, _ in plan.calls]
        backward = [f for f, job in plan.calls if job not in ("forward", "loss")]
        makers = [f for name, f in self.methods.items() if name == "__init__"]
        around = plan.holders
        self.usage = Usage(file, [*functions, *makers], backward + around)
        self.usage.loops = around
        classes = [methods(kind).get("__init__") for kind in self.program.classes()]
        classes += [f for name, f in self.methods.items() if called(name, INITIALISES)]
        everything = reach(*functions, *makers, *around, *classes, *file.initialisers(functions[0]))
        self.names = set().union(
            *[globals_read(f.__code__) for f in everything if f.__globals__ is self.program.scope]
        )
        anywhere = [globals_read(f.__code__) for f in self.program.functions().values()]
        self.names |= set().union(*anywhere) & sys.stdlib_module_names  # for a test's own objects
        for statement in plan.loop.before if plan.loop else ():
            self.names |= set(map(name_of, ast.walk(statement)))
        self.needed = functools.cache(self._needed)

    def examples(self, chosen: Chosen) -> FileExamples:
        return FileExamples(chosen, self.usage)

    def build(self, examples: Examples) -> Trial:
        assert isinstance(examples, FileExamples)
        instances = [
            name_of(a.targets[0])
            for a in self.file.assignments
            if self.plan.owner
            and isinstance(a.value, ast.Call)
            and name_of(a.value.func) == self.plan.owner.__name__
            and isinstance(a.targets[0], ast.Name)
        ]
        instance = examples.choose("object", [None, *dict.fromkeys(instances[:2])], HARD)
        self._prepare(examples, instance)
        state: dict[str, object] = {}
        if self.plan.owner:
            state["self"] = self.program.scope[instance] if instance else self._construct(examples)
            examples.owner = state["self"]
        if self.plan.loop:
            self._reach_loop(examples, state.pop("self", None))
        calls = [Call(f, job, "self" if self._is_method(f) else None) for f, job in self.plan.calls]
        trial = Trial(calls, state, examples, self.finder.reach(*[f for f, _ in self.plan.calls]))
        trial.take_globals()
        return trial

    def _is_method(self, function: FunctionType) -> bool:
        found = inspect.getattr_static(self.plan.owner, function.__name__, None)
        return found is function

    # Globals

    @functools.cached_property
    def _pieces(self) -> list[Piece]:
        """The top level up to the loop, less all that trains."""
        pieces = self.program.pieces
        if self.plan.loop and not self.plan.holders:
            own = set(ast.walk(self.plan.loop.start)) & self.finder.in_training
            pieces = list(itertools.takewhile(lambda piece: piece.bare not in own, pieces))
        return [piece for piece in pieces if piece.bare not in self.finder.in_training]

    def _needed(self, instance: str | None, own_data: bool) -> tuple[list[Piece], list[str]]:
        """The pieces to run, and the names that get stand-ins in place of the file's own values."""
        names = self.names | {instance or ""}
        if own_data:
            return self.program.without_data(needed_for(names, self._pieces)), []
        values: dict[str, list[ast.expr]] = {}
        for piece in self._pieces:
            for name in piece.binds if isinstance(piece.bare, ast.Assign) else ():
                values.setdefault(name, []).append(piece.bare.value)  # type: ignore[union-attr]
        given = {
            name
            for name, found in values.items()
            if (
                role_of(name) in ("examples", "batch")
                if any(isinstance(value, ast.Constant | ast.Dict) for value in found)
                else role_of(name) in DATA and name.lower() not in "azt"
            )
        }
        needed = needed_for(names, self._pieces, given)
        return needed, sorted(given & names.union(*[p.reads[0] | p.reads[1] for p in needed]))

    def _prepare(self, examples: FileExamples, instance: str | None) -> None:
        needed, given = self.needed(instance, False)
        if given and self.plan.loop and examples.choose("the file's own data", [False, True]):
            needed, given = self.needed(instance, True)
        self.program.prepare(
            needed,
            {name: examples.stand_in(name) for name in given},
            functools.partial(self._mend, examples),
        )
        for program in self.program.helpers.values():
            for name in sorted(self.usage.variables - program.scope.keys()):
                is_absent = isinstance(
                    program.errors.get(name, program.errors.get("*")), ImportError
                )
                if is_absent and (helper := usual_helper(name, examples)):
                    program.scope[name] = helper

    def _mend(self, examples: FileExamples, name: str) -> None:
        if (value := examples.stand_in(name)) is not None:
            self.program.scope[name] = value

    # Objects and loops

    def _construct(self, examples: FileExamples) -> object:
        assert self.plan.owner
        init = self.methods.get("__init__")
        given = examples.arguments(init, skip=1) if init else {}
        is_starred = bool(init and init.__code__.co_flags & inspect.CO_VARARGS and not given)
        sizes = examples.sizes() if is_starred else []
        try:
            made = self.plan.owner(*sizes, **given)
        except FAILURES:
            passed = [*map(str, sizes), *[_shown(name, x) for name, x in given.items()]]
            examples.notes.append(
                f"It was called as {self.plan.owner.__name__}({', '.join(passed)})."
            )
            raise
        self._add_layers(made, examples)
        later = [
            name
            for name, f in self.methods.items()
            if called(name, INITIALISES)
            and f not in self.finder.reach(init, *self.plan.holders)
            and self._is_method(f)
        ]
        if later and (name := examples.choose("initialiser", [*later, None], HARD)):
            getattr(made, name)(**examples.arguments(self.methods[name], skip=1))
        for name in self._data_attributes:
            if getattr(made, name, None) is None:
                setattr(made, name, examples.stand_in(name))
        return made

    def _add_layers(self, made: object, examples: FileExamples) -> None:
        """For a network that starts empty, and has a method such as `add_layer(n_neurons)`."""
        if getattr(made, "layers", None) != []:
            return
        for add in [f for name, f in self.methods.items() if called(name, "^add")][:1]:
            roles = {name: examples.role(add, name) for name in signature(add).parameters}
            if {"hidden", "outputs"} & {*roles.values()}:
                for n_in, n_out in itertools.pairwise(examples.sizes()):
                    sizes = {"inputs": n_in, "hidden": n_out, "outputs": n_out}
                    given = examples.arguments(add, skip=1)
                    add(made, **{k: sizes.get(roles[k] or "", x) for k, x in given.items()})

    @functools.cached_property
    def _data_attributes(self) -> list[str]:
        """Those such as `self.Y` that the calls read, and only some other method would set."""
        used = nodes(*self.finder.reach(*[f for f, _ in self.plan.calls]))
        own = [n for n in used if isinstance(n, ast.Attribute) and name_of(n.value) == "self"]
        names = {n.attr for n in own} - {n.attr for n in own if isinstance(n.ctx, ast.Store)}
        names = {name for name in names if name.lower() not in "azt"}
        return sorted(name for name in names if role_of(name) in ("data", "labels", "examples"))

    def _reach_loop(self, examples: FileExamples, owner: object) -> None:
        """Run what leads up to the loop. Its locals become globals."""
        loop, scope = self.plan.loop, self.program.scope
        assert loop
        for function in self.plan.holders:
            is_method = self._is_method(function)
            scope.update(self._as_called(function, examples))
            if is_method:
                scope[function.__code__.co_varnames[0]] = owner
        for statement in loop.before if self.plan.holders else loop.before[self._first_own :]:
            try:
                exec(compiled(statement, loop.origin), scope)
            except FAILURES:
                bound = [
                    n.id
                    for n in ast.walk(statement)
                    if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
                ]
                if any(role_of(name) in ("weight", "weights") for name in bound):
                    raise
                for name in bound:
                    self._mend(examples, name)
        for name in [name for pick in loop.picks for name in names_of(pick.targets[0])]:
            if name not in scope:
                self._mend(examples, name)

    def _as_called(self, function: FunctionType, examples: FileExamples) -> dict[str, object]:
        """Its arguments: made up, or else as a caller such as `fit` has prepared them."""
        callers = [
            f
            for f, kind in self.finder.members
            if kind is self.plan.owner and function in self.finder.reach(f)[1:]
        ]
        is_bare = any(x is None and is_learned((k,)) for k, x in items(examples.owner).items())
        options = [*callers[:2], None] if is_bare else [None, *callers[:2]]
        caller = examples.choose("the caller", options, HARD)
        if caller is None or function.__closure__:
            return examples.arguments(function, skip=self._is_method(function))
        owner = [examples.owner] * self._is_method(caller)
        given, code = examples.arguments(caller, skip=len(owner)), function.__code__
        function.__code__ = _stop.__code__
        try:
            caller(*owner, **given)
        except GeneratorExit as stop:
            args, kwargs = stop.args
        else:
            raise NoCall(f"{caller.__name__} does not call {function.__name__}")
        finally:
            function.__code__ = code
        bound = signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    @property
    def _first_own(self) -> int:
        """At the top level, what comes before the outermost loop has been run as pieces."""
        assert self.plan.loop
        ran = {piece.bare for piece in self._pieces}
        return max((i + 1 for i, s in enumerate(self.plan.loop.before) if s in ran), default=0)


def _stop(*args: object, **kwargs: object) -> None:
    """Takes a function's place to see its arguments. No `except Exception` catches this."""
    raise GeneratorExit(args, kwargs)


def _shown(name: str, x: object) -> str:
    return (
        f"{name} of shape {x.shape}" if isinstance(x, np.ndarray) else f"{name}={reprlib.repr(x)}"
    )
