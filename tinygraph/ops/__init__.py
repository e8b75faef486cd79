"""The ops. Start with `course.py`. Importing a file registers its NumPy functions."""

# ruff: noqa: F401

from ..graph.primitive import OPS
from . import course
from .arrays import arranging, assigning, contractions, cumulative, einsum, ordering, padding
from .basic import (
    activations,
    arithmetic,
    elementary,
    indexing,
    joining,
    losses,
    piecewise,
    reductions,
    shapes,
)
from .scientific import decompositions, linalg, norms, numerics, special, statistics
