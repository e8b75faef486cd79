"""The ops, one file per family. Importing a file registers its NumPy functions."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    elementary,
    indexing,
    logic,
    losses,
    products,
    reductions,
    shapes,
    stable,
)
