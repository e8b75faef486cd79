"""The two ways in which a function can resist compilation."""

from __future__ import annotations


class JitError(RuntimeError):
    """Each call of the function changes something that a replay would leave as it is."""


class Untraceable(TypeError):
    """The function cannot be traced but has done no harm, so the plain function can run."""
