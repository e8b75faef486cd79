"""What a program assumes of the arguments: their structure, shapes and dtypes, and fixed values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..transforms.trees import leaves, tree_map
from .source import Source

ATOMS = (bool, int, float, complex, str, bytes, type(None))


@dataclass(frozen=True)
class Signature:
    """Arrays vary from call to call, and so do Python numbers of the types in `numbers`.

    Any other argument is part of the program.
    """

    numbers: tuple[type, ...]

    def varies(self, x: Any) -> bool:
        if type(x) is np.ndarray or isinstance(x, np.generic):
            return x.dtype.kind in "biuf" and x.dtype.isnative
        return type(x) in self.numbers and (type(x) is float or abs(x) < 2**53)

    def with_variables(self, tree: Any, variable: Callable[[Any], Any]) -> Any:
        return tree_map(lambda x: variable(x) if self.varies(x) else x, tree)

    def variables(self, tree: Any) -> list[Any]:
        return [x for x in leaves(tree) if self.varies(x)]

    def objects(self, tree: Any) -> list[Any]:
        """The arguments whose insides need guarding."""
        return [x for x in leaves(tree) if not self.varies(x) and type(x) not in ATOMS]

    def key(self, x: Any) -> Any:
        """Equal for two calls that one program can serve."""
        if isinstance(x, dict):
            return type(x), tuple(x), *map(self.key, x.values())
        if isinstance(x, list | tuple):
            return type(x), *map(self.key, x)
        if self.varies(x):
            return (type(x), x.shape, x.dtype) if hasattr(x, "dtype") else type(x)
        return repr(x) if type(x) in ATOMS else id(x)

    def unpack(self, source: Source, name: str, x: Any, names: list[str]) -> None:
        """Write lines that take apart the variable `name`, and miss unless it is like `x`.

        The names of the varying leaves are appended to `names`.
        """
        other_type = f"type({name}) is not {source.supply(type(x))}"
        if isinstance(x, dict | list | tuple):
            parts = list(x.values() if isinstance(x, dict) else x)
            if isinstance(x, dict):
                source.miss_if(f"{other_type} or [*{name}] != {source.supply(list(x))}")
            else:
                source.miss_if(f"{other_type} or len({name}) != {len(x)}")
            inner = [source.fresh("x") for _ in parts]
            if parts:
                source.add(f"{', '.join(inner)}, = {name}{'.values()' * isinstance(x, dict)}")
            for part_name, part in zip(inner, parts):
                self.unpack(source, part_name, part, names)
        elif not self.varies(x):
            source.miss_if(source.differs(name, x))
        else:
            names.append(name)
            if type(x) is np.ndarray:
                dtype = source.supply(x.dtype)
                other_dtype = f"{name}.dtype is not {dtype} and {name}.dtype != {dtype}"
                source.miss_if(f"{other_type} or {name}.shape != {x.shape} or {other_dtype}")
            else:
                source.miss_if(other_type + f" or abs({name}) >= 2**53" * (type(x) is int))
