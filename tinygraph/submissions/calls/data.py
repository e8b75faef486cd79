"""Sizes, data and labels for code whose own data is not there, each made up from its role."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping

import numpy as np

from ...checking.check.examples import (
    EXAMPLES,
    HARD,
    HIDDEN,
    OFFERED,
    PENALTY,
    RATE,
    SIZE,
    Examples,
)  # fmt: skip
from ...checking.code.roles import called, role_of
from .usage import Usage

# Each letter is an axis: m examples, n features, t steps in time, s the side of an image.
BATCHES = ["nm", "mn"]
ONE_EXAMPLE = ["n1", "n", "1n"]
IMAGES = ["2nss", "2ssn", "nss", "ssn", "ss"]
SEQUENCES = ["mtn", "nmt", "tmn", "mn1"]
LINE = "e"  # one number for each example, as for fitting a straight line
STATES = {"nm": "hm", "nmt": "hm", "n1": "h1", "1n": "1h", "n": "h", "m": "h1", "mn1": "h1"}
INDICES = ["m", "mt"]  # of words or letters
CONSTANTS = {"rate": RATE, "penalty": PENALTY, "keep": 0.7, "iterations": 1, "window": 3, "pad": 1}


class Frame(np.ndarray):
    """Stands in for a table of pandas."""

    values = iloc = property(np.asarray)

    def to_numpy(self) -> np.ndarray:
        return np.asarray(self)


class DataExamples(Examples):
    def __init__(self, chosen: Mapping[str, Hashable], usage: Usage) -> None:
        super().__init__(chosen)
        self.usage = usage

    # Sizes

    @property
    def is_lone(self) -> bool:
        """Whether the weights are one vector, so that the output is one number for each example."""
        return self.chosen.get("matrices") == "a"

    def size(self, letter: str) -> int:
        options = {
            "m": ("examples", [EXAMPLES, 11]),
            "n": ("features", [4]),
            "s": ("side", [5, 6]),
            "h": ("state", [4, HIDDEN[0]][:: -1 if "several hidden sizes" in self.asked else 1]),
            "k": ("outputs", [3, 1] if self.usage.has_labels else [3]),
        }
        letter = "m" if letter == LINE else letter
        if letter == "k" and self.is_lone:
            return 1
        if letter in options:
            return self.choose(*options[letter], SIZE)
        return 3 if letter == "t" else int(letter)

    @property
    def layout(self) -> str:
        usage, flat = self.usage, BATCHES + ONE_EXAMPLE * (not self.usage.handles_batches)
        likeliest = {1: ["s"], 3: SEQUENCES, 4: IMAGES}.get(usage.rank, [])
        likeliest = INDICES * usage.takes_indices + (
            likeliest or (BATCHES + SEQUENCES) * usage.is_recurrent
        )
        others = flat + SEQUENCES + IMAGES[:2] if usage.rank > 1 else []
        return self.choose("layout", [*dict.fromkeys(likeliest + [LINE] * usage.is_line + others)])

    def sizes(self, layers: int | None = None) -> list[int]:
        layers = layers or self.choose("layers", [3, 2, 4], HARD)
        return [
            self.size("n"),
            *itertools.islice(itertools.cycle(HIDDEN), layers - 1),
            self.size("k"),
        ]

    # Data

    def data(self) -> np.ndarray:
        rng, shape = np.random.default_rng(0), [self.size(x) for x in self.layout]
        return (
            rng.integers(self.size("n"), size=shape)
            if self.layout in INDICES
            else rng.normal(size=shape)
        )

    def _output_shape(self) -> tuple[int, ...]:
        layout = "2k" if self.layout.startswith("2") else self.layout.replace("n", "k")
        layout += "k" * (layout in INDICES)
        layout = layout.replace("k", "") if self.is_lone and "m" in layout else layout
        return tuple(self.size(x) for x in ("k1" if "s" in layout else layout))

    def labels(self, shape: tuple[int, ...] | None, form: str = "") -> object:
        return super().labels(shape or self._output_shape(), form)

    def class_axis(self, shape: tuple[int, ...]) -> int:
        if len(shape) == 1:
            return int(self.layout not in ONE_EXAMPLE and shape[0] == self.size("m"))
        axes = [0, len(shape) - 1] if self.layout[0] in "ns" else [len(shape) - 1, 0, 1]
        return self.choose("the axis of the classes", axes)

    def stand_in(self, name: str, role: str | None = None) -> object:
        """A value for a role that needs no function to go by; None for any other."""
        role = role or role_of(name)
        if role == "window" and called(name, "_(width|w)$"):
            return self.choose("width", [3, 2], OFFERED)
        if role in CONSTANTS:
            return self.choose("padding", [1, "same"], HARD) if role == "pad" else CONSTANTS[role]
        match role:
            case "data":
                return self.data().view(Frame) if name in self.usage.file.frames else self.data()
            case "labels":
                Y = self.labels(None)
                return np.asarray(Y).view(Frame) if name in self.usage.file.frames else Y
            case "output":
                E = np.exp(np.random.default_rng(1).normal(size=self._output_shape()))
                axis = self.class_axis(E.shape)
                return E / E.sum(axis, keepdims=True) if E.shape[axis:][:1] > (1,) else E / (1 + E)
            case "pairs":
                if self.usage.parts_of(name, ("data", "labels")):  # as in `X, Y = batch`
                    return self.data(), self.labels(None)
                one = self.choose("one example", ONE_EXAMPLE)
                count = 2 if self.chosen.get("pairs") else 1
                X = np.random.default_rng(0).normal(size=[count, *map(self.size, one)])
                return [(x, self.labels(tuple(map(self.size, one.replace("n", "k"))))) for x in X]
            case "examples" | "batch":
                return self.size("m")
            case "inputs" | "outputs":
                return self.size("n" if role == "inputs" else "k")
            case "hidden":
                is_list = self.choose("several hidden sizes", [False, True], HARD)
                return [*HIDDEN] if is_list else HIDDEN["2" in name]
            case "hidden sizes":
                return self.sizes()[1:-1]
            case "sizes":
                return self._layer_settings() or self.sizes()
            case "depth":
                return len(self.sizes()) - self.choose("layers not counted", [0, 1, 2])
            case "input shape":
                has_batch = self.choose("the shape counts the examples", [False, True])
                return self.data().shape[self.layout[0] in "2m" and not has_batch :]
            case "stride":
                return self.choose("stride", [2, 1], OFFERED)
            case "state":
                shape = STATES.get(self.layout, "mh")
                return np.random.default_rng(len(name) + ord(name[-1])).normal(
                    size=[self.size(x) for x in shape]
                )
        return None

    def _layer_settings(self) -> list[dict[str, object]]:
        """A dict for each layer, if the code reads a layer's sizes from one."""
        keys = {role_of(key): key for key in self.usage.file.keys}
        if not {"inputs", "outputs"} <= keys.keys():
            return []
        pairs = list(itertools.pairwise(self.sizes()))
        activations = ["relu"] * (len(pairs) - 1) + ["sigmoid"]
        return [
            {keys["inputs"]: a, keys["outputs"]: b, "activation": activation}
            for (a, b), activation in zip(pairs, activations)
        ]
