"""Errors and warnings in the user's terms: their names, their shapes, their source line."""

from __future__ import annotations

import linecache
import sys
import warnings
from types import CodeType, FrameType

from ..engine.node import Node
from ..engine.tensor import Tensor
from ..source.sites import Place, line_number
from ..source.variables import variables_at
from .data import source_of
from .libraries import IN_LIBRARY


class NumericalWarning(RuntimeWarning):
    """A gradient holds a NaN or an infinity."""


def user_frame() -> FrameType:
    """The innermost frame outside tinygraph."""
    frame = sys._getframe(1)
    while IN_LIBRARY[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def user_place() -> Place:
    """The user's code that is running and the offset of its instruction, then two callers'."""
    frame = user_frame()
    caller = frame.f_back or frame
    outer = caller.f_back or caller
    return frame.f_code, frame.f_lasti, caller.f_code, caller.f_lasti, outer.f_code, outer.f_lasti


def source_line(code: CodeType, offset: int, *_callers: object) -> str:
    """`file.py:12: the text of the line` for the instruction at `offset`."""
    number = line_number(code, offset)
    text = linecache.getline(code.co_filename, number).strip()
    return f"{code.co_filename}:{number}" + (f": {text}" if text else "")


def name_of(x: object) -> str | None:
    """The name of a tensor, a node or an array; else a variable that holds it, or was given it."""
    node = x._node if isinstance(x, Tensor) else x
    objects = [x]
    if isinstance(node, Node):
        if node.name:
            return node.name
        objects += [node.tensor and node.tensor(), source_of(node)]
    frame = user_frame()
    for name, held in (*frame.f_locals.items(), *frame.f_globals.items()):
        if held is not None and any(held is y for y in objects) and not name.startswith("_"):
            return name
    assigned = variables_at(node.place) if isinstance(node, Node) and node is not x else []
    return assigned[0] if assigned else None


def describe(x: object, otherwise: str = "a tensor") -> str:
    """`W1 of shape (4, 2)`."""
    return f"{name_of(x) or otherwise} of shape {getattr(x, 'shape', ())}"


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in tinygraph the cause was found."""
    frame, target, level = sys._getframe(), user_frame(), 1
    while frame is not target and frame.f_back:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
