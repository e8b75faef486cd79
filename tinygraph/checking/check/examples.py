"""Values for the arguments that nobody gave, and the choices that they rest on."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from types import FunctionType
from typing import TypeVar

import numpy as np

from ..code.roles import role_of
from ..code.source import signature

T = TypeVar("T", bound=Hashable)

# The kinds of choice. Code is right if it is so under one convention, such as examples in rows. A
# hard setting, such as a stride of 2, gives way only if the code does not run with it. Of a setting
# that the code offers, such as its activation, every value must be right. A last resort, such as
# the file's own test data, may hide mistakes, and is taken only if nothing else has fitted.
CONVENTION, SIZE, HARD, OFFERED, LAST_RESORT = "convention", "size", "hard", "offered", "last"

RATE, PENALTY = 0.23, 0.37  # large enough to show, and no simple multiple of anything else
EXAMPLES = 7  # unlike any other size
HIDDEN = [5, 6]  # with the output, three layers: some mistakes hide at two
LABELS = (
    "like the output", "whole numbers", "transposed", "a column of whole numbers",
    "a row of whole numbers", "from 1", "a column from 1", "-1 and 1",
)  # fmt: skip


class NoCall(Exception):
    """This way to call the code leads to no verdict. The message says why."""


class Examples:
    """Makes up labels and rates. Each choice is the first on offer, unless `chosen` has another."""

    def __init__(self, chosen: Mapping[str, Hashable]) -> None:
        self.chosen = chosen
        self.asked: dict[str, tuple[Hashable, Sequence[Hashable], str]] = {}
        self.notes: list[str] = []
        self.has_own_weights = False  # from an initialiser in the file
        self.guessed = False  # whether an argument was filled without knowing its role

    def choose(self, question: str, options: Sequence[T], kind: str = CONVENTION) -> T:
        answer = self.chosen.get(question, options[0])
        if kind != SIZE:
            answer = answer if answer in options else options[0]
        self.asked.setdefault(question, (answer, options, kind))
        return answer  # type: ignore[return-value]

    def aliases(self, function: FunctionType, parameter: str) -> list[str]:
        """The names of what callers pass for this parameter."""
        return []

    def targets(self, function: FunctionType) -> list[list[str]]:
        """For each call of this function, the names that its results are given."""
        return []

    def is_word(self, name: str) -> bool:
        """Whether the code compares this with words, as in `cost == "quadratic"`."""
        return False

    def skips_softmax(self) -> bool:
        """Whether a loss's gradient may be meant for the softmax's input."""
        return False

    def role(self, function: FunctionType, name: str) -> str | None:
        optional = signature(function).parameters[name].default is not inspect.Parameter.empty
        names = [name, *([] if optional else self.aliases(function, name))]
        if function.__name__ == "__init__" and name in ("h", "w", "c", "filters"):  # sizes here
            if {"h", "w"} <= signature(function).parameters.keys() and name in "hw":
                return "window"
            return {"h": "hidden", "w": "weight"}.get(name, "outputs")
        if name == "p" and next(p for p in signature(function).parameters if p != "self") == "p":
            return "keep" if function.__name__ == "__init__" else "output"
        return next(filter(None, map(role_of, names)), None)

    def value(self, function: FunctionType, parameter: inspect.Parameter) -> object:
        """An argument that no earlier call has made; `parameter.empty` leaves it its default."""
        if self.role(function, parameter.name) == "rate":
            return RATE
        if parameter.default is parameter.empty:
            raise NoCall(f"there is no value for {parameter.name} of {function.__name__}")
        return parameter.empty

    def labels(self, shape: tuple[int, ...] | None, form: str = "") -> object:
        """Labels for an output of this shape. One function may take them in a form of its own."""
        shape = shape or ()
        form = form or self.choose("labels", LABELS)
        axis = self.class_axis(shape)
        classes = shape[axis] if shape and axis < len(shape) else 1
        others = shape[:axis] + shape[axis + 1 :]
        count = max(classes, 2)
        index = (count - 1 - np.arange(np.prod(others, dtype=int)) % count).reshape(others)
        hot = np.moveaxis(np.eye(count)[index][..., -classes:], -1, axis if shape else 0)
        hot = hot.reshape(shape)
        whole = index + form.endswith("from 1")
        if "column" in form or "row" in form:
            return whole.reshape((-1, 1) if "column" in form else (1, -1))
        made = {"like the output": hot, "transposed": hot.T, "-1 and 1": 2 * hot - 1}
        return np.array(made.get(form, whole))[()]

    def class_axis(self, shape: tuple[int, ...]) -> int:
        """The axis of an output that runs over the classes; past the last if there is none."""
        axes = sorted(range(len(shape)), key=shape.__getitem__)
        return self.choose("the axis of the classes", [1, 0] if len(shape) < 2 else axes)
