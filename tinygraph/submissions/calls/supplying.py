"""The arguments of a file's functions: what it passes itself, or else made-up ones."""

from __future__ import annotations

import ast
import inspect
import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from types import FunctionType

import numpy as np

from ...checking.check.examples import (
    CONVENTION,
    HARD,
    LAST_RESORT,
    OFFERED,
)  # fmt: skip
from ...checking.code.passes import is_backward
from ...checking.code.roles import LEARNED, called, role_of, words
from ...checking.code.source import nodes, returned_names, signature
from ...checking.code.state import numbers
from .data import LINE, DataExamples
from .helpers import ACTIVATION, activation_for
from .usage import Usage

# a inputs, b outputs, A inputs and a bias, c inputs and outputs side by side, k a window
MATRICES = ["ba", "ab", "a", "bA", "Ab", "bc", "cb"]
KERNELS = ["kkab", "bakk"]
BIASES = ["b1", "b", "1b", "", "111b", "1b11"]
GUESSES = [2, "inputs", "outputs", 0.5, 0, "labels", "sizes", "data", "settings"]
IN_FULL = {"inputs": "input shape", "hidden": "hidden sizes"}  # where they are no single number


class FileExamples(DataExamples):
    def __init__(self, chosen: Mapping[str, Hashable], usage: Usage) -> None:
        super().__init__(chosen, usage)
        self.owner: object = None  # the object whose methods are called, once it is made

    def aliases(self, function: FunctionType, parameter: str) -> list[str]:
        names, role = self.usage.file.aliases(function, parameter), role_of(parameter)
        # A call elsewhere in the file may have its arguments in the wrong order.
        return [x for x in names if role not in ("weight", "bias") or role_of(x) != "data"]

    def targets(self, function: FunctionType) -> list[list[str]]:
        return self.usage.file.targets(function)

    def is_word(self, name: str) -> bool:
        return bool(self.usage.options(name))

    def skips_softmax(self) -> bool:
        passes = [f for f, _ in self.usage.file.finder.members if is_backward(f)]
        own = [f for f in passes if called(f.__qualname__, r"^(?!.*(loss|entropy)).*soft_?max")]
        return not any(isinstance(node, ast.BinOp) for node in nodes(*own))

    # Arguments

    def value(self, function: FunctionType, parameter: inspect.Parameter) -> object:
        """What the file passes, a setting that it offers, the default, or else a stand-in."""
        name, default = parameter.name, parameter.default
        role = self.role(function, name)
        if called(name, r"(path|file|file_?name|dir)$"):  # there are no data files
            return None
        passed = self._own_data(function, name, role)
        if passed is None and role not in (
            "data",
            "labels",
            "iterations",
            "batch",
            "rate",
            *LEARNED,
        ):
            passed = self._as_passed(function, name)
        if passed is not None:
            return self.usage.file.evaluate(passed)
        options = self.usage.options(name, default if isinstance(default, str) else None)
        if options and role not in ("stride", "data"):
            is_shared = self.usage.is_shared(function, name)
            return self.choose(name, options, OFFERED if is_shared else CONVENTION)
        if isinstance(default, bool):
            kind = HARD if called(name, "train") else CONVENTION
            return self.choose(name, [default, not default], kind)
        if default is not parameter.empty and self._keeps_default(function, name, role):
            return parameter.empty
        if role in (*LEARNED, "settings"):
            return self._weights(function, name, role)
        role = role or ("window" if self.usage.has_windows and name == "size" else None)
        if role == "data" and function.__name__ == "__init__":  # it may be a size
            role = self.choose(name, ["data", "inputs"])
        if role in IN_FULL and self.usage.is_sequence(function, name):
            role = IN_FULL[role]
        if (value := self.stand_in(name, role)) is None:
            return self._guess(function, name)
        if role in ("window", "stride") and self.usage.is_sequence(function, name):
            return self.choose(f"{name} is a pair", [(value, value), value])
        if role == "pad" and default == 0:  # where `dx[pad:-pad]` is empty
            return 0 if self.choose("no padding", [False, True], OFFERED) else value
        wants_list = isinstance(default, list | tuple) and not isinstance(value, list | tuple)
        return parameter.empty if wants_list else value

    def _keeps_default(self, function: FunctionType, name: str, role: str | None) -> bool:
        if (
            function.__name__ == "__init__"
            and role
            and self.choose("defaults", [False, True], HARD)
        ):
            return True
        if role in ("keep", "penalty", "data", "state", "pairs"):
            return not self.usage.is_shared(function, name)
        return role in (None, "optimizer", "cache", "output", "gradient", "loss", *LEARNED)

    def _guess(self, function: FunctionType, name: str) -> object:
        """For a parameter whose name has no known role."""
        if called(name, r"^(use|is|with|has)_|train|verbose|print|^adam$"):
            # A part of the forward pass that can be switched on needs its gradient too.
            is_part = called(name, "^(use|with)_") and not self.usage.has_variants
            is_on = called(name, "train")
            kind = OFFERED if is_part else HARD if is_on else CONVENTION
            return self.choose(name, [is_on, not is_on], kind)
        if called(name, ACTIVATION):
            return activation_for(name, self)
        is_first = name == next(p for p in signature(function).parameters if p != "self")
        likeliest = ["data"] if is_first and function.__name__ != "__init__" else []
        guess, self.guessed = self.choose(name, [*likeliest, *GUESSES]), True
        if guess == "settings":
            return self._weights(function, name, "settings")
        return self.stand_in(name, guess) if isinstance(guess, str) else guess

    def _own_data(self, function: FunctionType, name: str, role: str | None) -> ast.expr | None:
        """What the file passes for data and weights too, as in a cell that tests the function."""
        sites = self.usage.file.sites(function)
        if function in self.usage.loops:
            found = [site[name] for site in sites if name in site and role in ("data", "labels")]
            return found[0] if found and self.choose("the file's own data", [False, True]) else None
        usable = [
            n for n, site in enumerate(sites) if all(map(self.usage.file.is_global, site.values()))
        ]
        number = self.choose(f"own call of {function.__name__}", [None, *usable[:2]], LAST_RESORT)
        return None if number is None else sites[number].get(name)

    def _as_passed(self, function: FunctionType, name: str) -> ast.expr | None:
        """What the file itself passes. That comes first where some parameter has no known role."""
        sites = self.usage.file.sites(function)[-3:]
        if not any(name in site for site in sites):
            return None
        required = [p.name for p in signature(function).parameters.values() if p.default is p.empty]
        known = all(
            self.role(function, p) not in (None, "cache") or self.usage.options(p)
            for p in required
            if p != "self"
        )
        options = [None, *range(len(sites))] if known else [*range(len(sites)), None]
        site = self.choose(f"call of {function.__qualname__}", options, HARD)
        # Where that call passes a parameter of the function around it, another call may not.
        passed = [] if site is None or name not in sites[site] else [sites[site], *sites]
        return next(filter(self.usage.file.is_known, [x[name] for x in passed if name in x]), None)

    def arguments(self, function: FunctionType, skip: int = 0) -> dict[str, object]:
        parameters = list(signature(function).parameters.values())[skip:]
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        values = {p.name: self.value(function, p) for p in plain}
        return {p.name: p.default if values[p.name] is p.empty else values[p.name] for p in plain}

    # Weights

    def _weights(self, function: FunctionType, name: str, role: str) -> object:
        if isinstance(own := getattr(self.owner, name, None), np.ndarray):
            return own.copy()
        keys = self.usage.keys(name)
        if role == "settings" or (
            keys
            and not any(role_of(key) in LEARNED for key in keys)
            and not self.usage.file.initialisers(function)
        ):
            return self._settings(keys or self.usage.keys(None))
        if (own := self._own_weights(function, name, role)) is not None:
            return own
        if parts := self.usage.parts_of(name, LEARNED):
            return [self._array(part, parts) for part in parts]
        if role == "weights" or keys:
            keys = keys or [key for key in self.usage.keys(None) if role_of(key) in LEARNED]
            forms = ["dict"] * bool(keys) + ["flat", "flat column", "list"]
        else:
            forms = ["array", "list", "flat"]
        form = self.choose(f"form of {role}", forms)
        roles = [self.role(function, p) for p in signature(function).parameters]
        if form == "array":
            return self._array(name, list(signature(function).parameters))
        sizes = self.sizes(2 if "hidden" in roles else None)
        if form == "list":
            names = [f"{'b' if role == 'bias' else 'W'}{n}" for n in range(1, len(sizes))]
            return [self._array(key, names) for key in names]
        if form == "dict":
            if not any(re.search(r"\d", key) or len(key) > 1 for key in keys):
                keys = [f"{key}{n}" for n in range(1, len(sizes)) for key in keys]  # "W" + str(l)
            return {key: self._array(key, keys) for key in keys if role_of(key) in LEARNED}
        count = sum((a + 1) * b for a, b in itertools.pairwise(sizes))
        return np.zeros((count, 1) if form == "flat column" else count)

    def _settings(self, keys: Sequence[str]) -> dict[str, object]:
        found = {}
        for key in keys:
            options = self.usage.options(key)
            value = self.choose(key, options, OFFERED) if options else self.stand_in(key)
            found[key] = 1e-5 if called(key, "eps") else value
        return {key: x for key, x in found.items() if x is not None and role_of(key) != "data"}

    def _own_weights(self, function: FunctionType, name: str, role: str) -> object:
        """What the file's own initialiser gives for this parameter, which settles all shapes."""
        makers = self.usage.file.initialisers(function)
        question = "initialiser of biases" if role == "bias" else "initialiser of weights"
        number = self.choose(question, [*range(len(makers)), None])
        for maker in [] if number is None else [makers[number], *makers]:
            guessed, made = self.guessed, maker(**self.arguments(maker))
            self.guessed = guessed  # whatever the sizes, the weights are the file's own
            if (found := self._picked(made, maker, function, name)) is not None:
                self.has_own_weights |= role != "bias"
                return found
        return None

    def _picked(self, made: object, maker: FunctionType, user: FunctionType, name: str) -> object:
        """The part of an initialiser's result that is meant for the parameter `name` of `user`."""
        parts = list(made) if isinstance(made, tuple) else [made]
        spellings = [s for s in returned_names(maker) + self.targets(maker) if len(s) == len(parts)]
        named = {key: part for keys in spellings for key, part in zip(keys, parts)}
        weights = [p for p in signature(user).parameters if role_of(p) in ("weight", "bias")]
        if not any(named) and len(weights) == len(parts):  # such as `return np.zeros(3), 0`
            named = dict(zip(weights, parts))
        named |= parts[0] if isinstance(parts[0], dict) else {}
        for wanted, key in itertools.product([name, *self.aliases(user, name)], named):
            if isinstance(key, str) and (key == wanted or words(key) == words(wanted) != ()):
                return named[key]
        is_matrix = isinstance(made, np.ndarray) and made.ndim > 1
        if self.role(user, name) == "weights" and numbers(made) and not is_matrix:
            return parts[0] if isinstance(parts[0], dict) else made
        return None

    def _array(self, name: str, siblings: Sequence[str]) -> object:
        """A weight or a bias, sized by its place among those of its kind."""
        if self.layout == LINE:
            return 0.0
        role = "bias" if name == "gamma" else role_of(name)
        matrices = [s for s in siblings if role_of(s) == "weight" and s != "gamma"]
        kind = sorted(
            (s for s in siblings if role_of(s) == role), key=lambda s: re.findall(r"\d+", s)
        )
        if self.usage.is_recurrent or not (matrices or kind) or "gamma" in siblings:
            a = self.size("n")
            b = a * (self.choose("gates", [1, 4, 3]) if self.usage.is_recurrent else 1)
        else:
            sizes = self.sizes(max(len(matrices), len(kind), 1))
            a, b = sizes[kind.index(name) if name in kind else 0 :][:2]
        rows = self.layout[0] not in "ns"
        if role == "bias":
            # One number is the bias of a lone unit. For more it would hide a sum over every axis.
            forms = BIASES[rows:] + BIASES[:rows]
            form = self.choose("biases", [form for form in forms if form or b == 1])
        else:
            forms = MATRICES[rows:] + MATRICES[:rows]
            forms = KERNELS + MATRICES[::-1] if "s" in self.layout else forms
            form = self.choose(
                "matrices", [form for form in forms if form != "a" or not matrices[1:]]
            )
            form = self.choose(f"shape of {name}", [form, "ba"]) if "c" in form else form
        lengths = {"a": a, "b": b, "A": a + 1, "c": 2 * a, "k": 3, "1": 1}
        return np.zeros([lengths[x] for x in form]) if form else 0.0
