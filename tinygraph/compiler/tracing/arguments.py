"""What a program assumes of the arguments: their structure, shapes and dtypes, and fixed values."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.trees import subtrees, tree_map
from ..source import Source

Args = tuple[object, ...]
Keywords = dict[str, object]
Call = tuple[Args, Keywords]

ATOMS = (bool, int, float, complex, str, bytes, type(None))
EXACT_INTEGERS = 2**53  # a float holds any integer below this exactly


def is_subclassed(container: object) -> bool:
    """A subclass of dict or list may do anything, so it is guarded as an object is."""
    plain = type(container) in (tuple, list, dict, OrderedDict, defaultdict)
    return not (plain or (isinstance(container, tuple) and hasattr(container, "_fields")))


def parts(tree: object) -> Iterator[tuple[Any, int | None]]:
    return subtrees(tree, is_subclassed)


@dataclass(frozen=True)
class Signature:
    """Arrays vary from call to call, and so do numbers of the types in `numbers`.

    Any other argument is part of the program.
    """

    numbers: tuple[type, ...]

    def varies(self, x: object) -> bool:
        if type(x) is np.ndarray:
            return x.dtype.kind in "biuf" and x.dtype.isnative
        if isinstance(x, np.generic) and type(x) is x.dtype.type:
            return {"f": float, "i": int, "u": int}.get(x.dtype.kind) in self.numbers
        return type(x) in self.numbers and not (type(x) is int and abs(x) >= EXACT_INTEGERS)

    def with_variables(self, call: Call, variable: Callable[[object], object]) -> Call:
        """A copy of the containers, with `variable(leaf)` for each leaf that varies."""
        return tree_map(lambda x: variable(x) if self.varies(x) else x, call, is_leaf=is_subclassed)

    def variables(self, call: Call) -> list[Any]:
        return [x for x, _ in parts(call) if self.varies(x)]

    def objects(self, call: Call) -> Iterator[object]:
        """What needs guarding: other arguments, and what a container holds beside its items."""
        for x, length in parts(call):
            if length is not None:
                yield from (type(x), getattr(x, "default_factory", None))
                yield from x if isinstance(x, dict) else ()
            elif not self.varies(x):
                yield x

    def key(self, call: Call) -> Hashable:
        """Equal for two calls that one program can serve."""
        return tuple([self._key(x, length) for x, length in parts(call)])

    def _key(self, x: object, length: int | None) -> object:
        if length is not None:
            return type(x), _dict_layout(x) if isinstance(x, dict) else length
        if not self.varies(x):
            return repr(x) if type(x) in ATOMS else id(x)
        if type(x) is np.ndarray:
            return x.shape, x.dtype, _order_matters(x) and x.flags.fnc
        return type(x)

    def unpack(self, source: Source, variable: str, tree: object) -> list[str]:
        """Write lines that take `variable` apart, and miss or raise unless it is like `tree`.

        Returns the names of the leaves that vary.
        """
        varying, waiting = [], [variable]
        for x, length in parts(tree):
            name = waiting.pop()
            other_type = f"type({name}) is not {source.supply(type(x))}"
            if length is not None:
                is_dict = isinstance(x, dict)
                if type(x) is dict and all(type(key) is str for key in x):  # as below, but quicker
                    source.miss_if(f"{other_type} or [*{name}] != {source.supply(list(x))}")
                elif is_dict:
                    layout, known = source.supply(_dict_layout), source.supply(_dict_layout(x))
                    source.miss_if(f"{other_type} or {layout}({name}) != {known}")
                elif name != "args":
                    source.miss_if(other_type)
                items = [source.numbered("x") for _ in range(length)]
                source.add(f"[{', '.join(items)}] = {name}{'.values()' * is_dict}")
                waiting += reversed(items)
            elif not self.varies(x):
                source.miss_if(source.differs(name, x))
            elif type(x) is np.ndarray:
                varying.append(name)
                source.miss_if(layout_differs(source, name, x))
                if _order_matters(x):
                    source.miss_if(f"{name}.flags.fnc is not {x.flags.fnc}")
            else:
                varying.append(name)
                too_large = f" or abs({name}) >= {EXACT_INTEGERS}" * (type(x) is int)
                source.miss_if(other_type + too_large)
        return varying


def _dict_layout(x: dict[object, object]) -> Hashable:
    """All but its values. The keys 1, 1.0 and True are equal, but they compute differently."""
    keys = tuple(x)
    is_exact = {str, int}.issuperset(map(type, keys))
    spelled = [] if is_exact else [repr(key) for key, _ in parts(keys) if np.isscalar(key)]
    return keys, *spelled, getattr(x, "default_factory", None)


def layout_differs(source: Source, name: str, x: np.ndarray) -> str:
    """The condition that the variable `name` is no array of the shape and dtype of `x`."""
    array, dtype = source.supply(np.ndarray), source.supply(x.dtype)
    other_dtype = f"{name}.dtype is not {dtype} and {name}.dtype != {dtype}"
    return f"type({name}) is not {array} or {name}.shape != {x.shape} or {other_dtype}"


def _order_matters(x: np.ndarray) -> bool:
    """Machine code copies an array that comes in the other order; a large one gets its own code."""
    return x.ndim > 1 and x.size > 10_000


ALL_VARY, FLOATS_VARY, NONE_VARY = Signature((float, int)), Signature((float,)), Signature(())
