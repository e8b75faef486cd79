"""Activations, for code that takes them as arguments or from a module that was not handed in."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...checking.check.examples import NoCall
from ...checking.code.roles import called
from ...network.by_hand import THROUGH_G, G

if TYPE_CHECKING:
    from .supplying import FileExamples

ACTIVATION = r"(^|_)(acts?|activ[a-z]*|non_?linearity)(_?(f|fn|fun|func|function|name)s?)?(_|$)"
SLOPE = r"grad|deriv|prime|diff|^d_?|_d$|_der$"


def activation_for(name: str, examples: FileExamples) -> object:
    """For a parameter such as `act`, `activation_prime` or `activations`: one that the file has,
    or else the usual one, in whichever form the code takes it."""
    programs = examples.usage.file.program.helpers.values()
    own = {key: x for program in programs for key, x in program.scope.items() if callable(x)}
    hidden = "sigmoid" if any(called(key, "sigmoid") for key in own) else "tanh"
    is_slope, is_list = called(name, SLOPE), called(name, r"s(_|$)|list")

    def one(stem: str) -> object:
        found = {k: x for k, x in own.items() if stem in k.lower() and not called(k, "back|loss")}
        classes = [x for x in found.values() if isinstance(x, type) and not is_slope]
        plain = [x for k, x in found.items() if called(k, SLOPE) == is_slope and x not in classes]
        forms = ["object", "class"] * bool(classes) + ["function", "word"]
        match examples.choose(f"form of {name}", forms):
            case "object":
                return classes[0]()
            case "class":
                return classes[0]
            case "function":
                return plain[0] if plain else usual_helper(stem + "_prime" * is_slope, examples)
        return stem

    if not (is_list or called(name, "out|last|final")):
        return one(hidden)
    last = one(examples.choose("the last activation", ["sigmoid", "softmax", "linear"]))
    if not is_list:
        return last
    count = len(examples.sizes()) - examples.choose(f"layers without {name}", [1, 0, 2])
    return [*[one(hidden) for _ in range(count - 1)], last]


def usual_helper(name: str, examples: FileExamples) -> Callable[..., object] | None:
    """For names such as `relu`, `relu_backward` and `sigmoid_prime`; None for any other."""
    if not (parts := re.fullmatch("(sigmoid|relu|tanh|softmax)_?(.*)", name.lower())):
        return None
    stem, rest = parts.groups()
    note = f"{name} is not in the files, so the usual one was taken."
    examples.notes += [note] * (note not in examples.notes)

    def softmax(Z: np.ndarray) -> np.ndarray:
        return np.exp(Z) / np.exp(Z).sum(0 if examples.layout[0] == "n" else -1, keepdims=True)

    function = softmax if stem == "softmax" else G[stem]
    if not rest:
        has_cache = examples.choose("helpers return a cache", [False, True])
        return (lambda Z: (function(Z), Z)) if has_cache else function
    if stem != "softmax" and rest == "backward":
        return lambda dA, Z: THROUGH_G[stem](dA, Z, function(Z))
    if stem != "softmax" and called(rest, SLOPE):
        takes_output = examples.choose(f"{name} takes the output", [False, True])
        return lambda x: THROUGH_G[stem](np.array(1.0), x, x if takes_output else function(x))
    raise NoCall(f"{name} is not in the files")
