"""The ops, one file per family. Importing a file registers its NumPy functions."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    arranging,
    assigning,
    contractions,
    elementary,
    indexing,
    joining,
    logic,
    losses,
    ordering,
    piecewise,
    products,
    reductions,
    shapes,
    stable,
)
