"""Errors and warnings in the user's terms: their names, their shapes, their source line."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import warnings
from types import CodeType, FrameType
from typing import Any

import numpy as np

# Code in these folders is not the user's: tinygraph's own, and NumPy's wrappers around it.
LIBRARY = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
)


@functools.lru_cache(maxsize=256)
def in_library(filename: str) -> bool:
    return filename.startswith(LIBRARY)


class NumericalWarning(RuntimeWarning):
    """A gradient holds a NaN or an infinity."""


def user_frame() -> FrameType:
    """The innermost frame outside tinygraph."""
    frame = sys._getframe(1)
    while in_library(frame.f_code.co_filename) and frame.f_back:
        frame = frame.f_back
    return frame


def source_line(code: CodeType, offset: int) -> str:
    """`file.py:12: the text of the line` for the instruction at `offset`."""
    number = next((n for start, end, n in code.co_lines() if start <= offset < end), None) or 0
    text = linecache.getline(code.co_filename, number).strip()
    return f"{code.co_filename}:{number}" + (f": {text}" if text else "")


def name_of(tensor: Any) -> str | None:
    """Its name or, as `label` usually comes later, the user's variable that holds it."""
    if getattr(tensor, "name", None):
        return tensor.name
    source = tensor.source() if hasattr(tensor, "source") else None
    frame = user_frame()
    for name, held in (*frame.f_locals.items(), *frame.f_globals.items()):
        if (held is tensor or (held is source is not None)) and not name.startswith("_"):
            return name
    return None


def describe(tensor: Any, otherwise: str = "a tensor") -> str:
    """`W1 of shape (4, 2)`."""
    return f"{name_of(tensor) or otherwise} of shape {getattr(tensor, 'shape', ())}"


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep in tinygraph the cause was found."""
    frame, target, level = sys._getframe(), user_frame(), 1
    while frame is not target and frame.f_back:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def html_table(cells: dict[str, str]) -> str:
    """One row of preformatted text under one row of headings."""
    from html import escape

    head = "".join(f"<th style='text-align:left'>{escape(key)}</th>" for key in cells)
    row = "".join(
        f"<td style='text-align:left'><pre>{escape(x)}</pre></td>" for x in cells.values()
    )
    return f"<table><tr>{head}</tr><tr>{row}</tr></table>"
