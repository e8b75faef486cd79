"""A learner's file as a module, with only the statements run that its functions need.

This runs the learner's code.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import posixpath
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..checking.code.roles import LEARNED, role_of
from ..checking.code.source import is_their_function, methods
from ..checking.code.watching import FAILURES, TooLong, Watch
from .gathering import candidates
from .reading import Broken, Statement, compiled, read
from .slicing import DEFINITIONS, Piece, needed_for, pieces_of

MOST_LINES = 30_000  # of one top-level statement; a longer one trains or prepares data
FOR_SHOW = {"matplotlib", "seaborn", "tqdm", "IPython", "numba", "logging", "progressbar"}
FOR_DATA = {"sklearn", "pandas", "keras", "tensorflow", "torch", "torchvision", "h5py"}
Sources = Mapping[str, dict[int, str]]  # the cells of each file, by its path


class Inert:
    """Stands in for plots, progress bars and absent base classes, which change no gradient."""

    def __init__(self, items: Iterable[object] | int | None = None, /, *_: object, **__: object):
        self._items = (self, self) if items is None else items

    def __iter__(self) -> Iterator[object]:
        return iter(range(self._items) if isinstance(self._items, int) else self._items)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return args[0] if args and is_their_function(args[0]) else Inert(*args)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return range if name == "prange" else Inert()

    def __enter__(self) -> Inert:
        return self

    def __exit__(self, *error: object) -> None: ...


class Program:
    def __init__(
        self, path: str, sources: Sources, helpers: dict[str, Program] | None = None
    ) -> None:
        self.path, self.sources = path, sources
        is_helper = helpers is not None
        self.helpers = {} if helpers is None else helpers
        self.helpers[path] = self
        origin = f"<{posixpath.basename(path)}>" if is_helper else "<submission>"
        self.items = read(sources[path], origin)
        self.statements = [item for item in self.items if isinstance(item, Statement)]
        self.origins = {item.origin for item in self.statements}
        self.errors: dict[str, BaseException] = {}  # why a name could not be made
        self._done: set[Piece] = set()  # the definitions, which must stay the same objects
        self._hopeless: dict[Piece, BaseException] = {}  # they would fail again, and slowly

        # A real module, because dataclasses and pickle look a class's module up by name.
        name = origin.strip("<>")
        self.module = sys.modules[name] = types.ModuleType(name)
        self.scope = vars(self.module)
        own = {"__import__": self._import, "xrange": range, "reduce": functools.reduce}
        self.scope.update(__file__=path, np=np, __builtins__=vars(builtins) | own)
        self._define(pieces_of(self.items), is_helper)

    def _define(self, pieces: list[Piece], is_helper: bool) -> None:
        """Make the functions and classes. A variable that later takes one's name is left out."""
        defining = [p for p in pieces if isinstance(p.bare, DEFINITIONS)]
        defined = {name for piece in defining for name in piece.binds}
        self.pieces = [
            p for p in pieces if not (isinstance(p.bare, ast.Assign) and p.binds & defined)
        ]
        imports = [p for p in pieces if self._is_local_import(p.bare)]
        names = defined.union(*[p.binds for p in imports])
        for base in (b for p in defining for b in getattr(p.bare, "bases", ())):
            if isinstance(base, ast.Name) and not hasattr(builtins, base.id):
                self.scope[base.id] = type(base.id, (), {"__init__": lambda *_, **__: None})
        if is_helper:
            plain = [
                p
                for p in pieces
                if p.bare and not any(isinstance(n, ast.Call) for n in ast.walk(p.bare))
            ]
            names = names.union(*[p.binds for p in plain if isinstance(p.bare, ast.Assign)])
        # A default such as `X=X_train` is no reason to load data, so such a default is dropped.
        data = {
            name
            for p in defining
            for name in p.reads[0] - defined
            if role_of(name) in ("data", "labels", *LEARNED)
        }
        self.scope.update(dict.fromkeys(data, inspect.Parameter.empty))
        needed = self.without_data(needed_for(names, self.pieces, data, called=is_helper))
        self.run(p for p in self.pieces if p in needed or p in imports or p.bare is None)
        for name in data:
            del self.scope[name]
        self._defined = dict(self.scope)
        self._done = {*defining, *[p for p in imports if p.binds.isdisjoint(self.errors)]}

    def _is_local_import(self, node: ast.stmt | None) -> bool:
        if not isinstance(node, ast.ImportFrom):
            return False
        return bool(self._find(node.module or "", node.level))

    def prepare(
        self, needed: Iterable[Piece], given: Mapping[str, object], mend: Callable[[str], None]
    ) -> None:
        """Start afresh and run `needed`. `given` names keep their values; `mend` fills gaps."""
        self.scope.clear()
        self.scope.update(self._defined, **given)
        for piece in needed:
            failed = not self.run([piece])
            self.scope.update(given)
            for name in sorted(piece.binds - given.keys()) if failed else ():
                mend(name)

    def run(self, pieces: Iterable[Piece]) -> bool:
        """Whether all ran. One that fails may yet not be missed."""
        fine = True
        for piece in (piece for piece in pieces if piece not in self._done):
            try:
                if isinstance(piece.item, Broken):
                    for name in piece.binds:
                        self.scope.pop(name, None)
                    raise piece.item.error
                if piece in self._hopeless:
                    raise self._hopeless[piece]
                self.scope["__name__"] = "__main__" if self.is_main(piece) else self.module.__name__
                with Watch(MOST_LINES):
                    exec(compiled(*piece.item), self.scope)
            except FAILURES as error:
                fine = False
                self.errors |= dict.fromkeys(piece.binds, error)
                if isinstance(error, TooLong | ImportError | OSError):
                    self._hopeless[piece] = error
        return fine

    def is_main(self, piece: Piece) -> bool:
        return self is next(iter(self.helpers.values())) and not isinstance(piece.bare, DEFINITIONS)

    def _find(self, module: str, level: int) -> str | None:
        return next((p for p in candidates(self.path, module, level) if p in self.sources), None)

    def _import(
        self,
        name: str,
        scope: object = None,
        _: object = None,
        parts: Sequence[str] = (),
        level: int = 0,
    ) -> object:
        top = name.partition(".")[0]
        if top in FOR_SHOW:
            return Inert()
        if found := self._find(name, level):
            helper = self.helpers.get(found) or Program(found, self.sources, self.helpers)
            helper.run(needed_for(set(parts or ()) - helper.scope.keys(), helper.pieces))
            module: object = helper.module
            for part in [] if parts else name.split(".")[:0:-1]:  # `import a.b` gives `a`
                module = types.SimpleNamespace(**{part: module})
            return module
        inner = {part: f"{name}.{part}".lstrip(".") for part in parts or ()}
        if inner and all(self._find(module, level) for module in inner.values()):
            return types.SimpleNamespace(
                **{k: self._import(x, parts=["*"], level=level) for k, x in inner.items()}
            )
        return __import__("numpy" if name in ("pylab", "cupy") else name, None, None, parts or ())

    # What the file defines

    def owns(self, function: object) -> bool:
        return (
            isinstance(function, types.FunctionType)
            and function.__code__.co_filename in self.origins
        )

    def functions(self) -> dict[str, types.FunctionType]:
        return {name: f for name, f in self._defined.items() if is_their_function(f)}

    def classes(self) -> list[type]:
        kinds = [x for x in self._defined.values() if isinstance(x, type)]
        return [
            kind for kind in dict.fromkeys(kinds) if any(map(self.owns, methods(kind).values()))
        ]

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for item in self.statements for node in ast.walk(item.node)]

    def without_data(self, pieces: Collection[Piece]) -> list[Piece]:
        """Less the imports of libraries that take seconds to load, and then download."""

        def modules(node: ast.stmt | None) -> list[str]:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            return [*names, getattr(node, "module", None) or ""]

        return [
            p for p in pieces if not any(m.partition(".")[0] in FOR_DATA for m in modules(p.bare))
        ]
