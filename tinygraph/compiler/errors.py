"""The two ways in which a function can resist compilation."""

from __future__ import annotations


class JitError(RuntimeError):
    """Each call of the function changes something that a replay would leave as it is."""


class Untraceable(TypeError):
    """The function cannot be traced but has done no harm, so the plain function can run."""


def random_draw(line: str) -> JitError:
    return JitError(
        "tg.jit cannot compile a function that draws random numbers, as every call would repeat "
        "one draw: draw them outside, and pass them as an argument" + line
    )
