"""The usual activations, for a file that imports them from a module that was not handed in."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from ...checking.check.examples import NoCall
from ...checking.code.roles import called
from ...network.by_hand import THROUGH_G, G
from .supplying import FileExamples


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
    if stem != "softmax" and called(rest, "grad|deriv|prime"):
        takes_output = examples.choose(f"{name} takes the output", [False, True])
        return lambda x: THROUGH_G[stem](np.array(1.0), x, x if takes_output else function(x))
    raise NoCall(f"{name} is not in the files")
