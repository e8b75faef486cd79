"""The numbers that code starts from, wherever it keeps them: in dicts, lists or its own objects."""

from __future__ import annotations

import copy
import dataclasses
import functools
import random
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...frontend.tensor import Tensor
from .roles import LEARNED, role_of
from .source import methods_of

Path = tuple[Any, ...]  # the keys, indices and attribute names that lead to a value
Numbers = np.ndarray | np.number | float | int | Tensor
MOST_ITEMS = 200  # of one list that are looked into; a longer one holds data


def is_table(value: object) -> bool:
    """Whether it is a list of floats, or of equally long ones: plain Python's kind of array."""
    if not isinstance(value, list):
        return False
    for _ in range(5):  # axes; a list may even hold itself
        if value and all(isinstance(x, list) and len(x) == len(value[0]) for x in value):
            value = [item for row in value for item in row]
    return all(isinstance(x, float | int) for x in value) and any(
        isinstance(x, float) for x in value
    )


def items(value: object) -> Mapping[Any, object]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value)) if len(value) <= MOST_ITEMS and not is_table(value) else {}
    if isinstance(value, np.ndarray | np.number | float | int | type):
        return {}
    is_record = isinstance(value, types.SimpleNamespace) or dataclasses.is_dataclass(value)
    return getattr(value, "__dict__", {}) if is_record or methods_of(value) else {}


def walk(
    value: object, path: Path = (), seen: set[int] | None = None
) -> Iterator[tuple[Path, Any]]:
    """Every value inside `value`, with its path. A container that is met again is passed over."""
    seen = set() if seen is None else seen
    yield path, value
    if (inside := items(value)) and id(value) not in seen and len(path) < 12:
        seen.add(id(value))
        for key, item in inside.items():
            yield from walk(item, (*path, key), seen)


def numbers(value: object, path: Path = ()) -> dict[Path, Any]:
    """The real numbers and the arrays of them inside `value`."""
    found = ((at, np.array(x) if is_table(x) else x) for at, x in walk(value, path))
    return {
        at: x
        for at, x in found
        if isinstance(x, Numbers) and (isinstance(x, int | float) or x.dtype.kind in "fiub")
    }


def same(a: object, b: object) -> bool:
    """Whether two arrays are equal, NaNs and all. Either may be None, for one that is absent."""
    return a is not None and b is not None and np.array_equal(np.asarray(a), np.asarray(b), True)


def get(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key] if isinstance(value, dict | list | tuple) else getattr(value, key)
    return value


def changed(state: dict[str, Any], changes: Mapping[Path, object]) -> dict[str, Any]:
    """A deep copy with other values at some paths. Names that share an array still share one."""
    memo: dict[int, object] = {id(module): module for module in (np, np.random, random)}
    for path, new in changes.items():
        if isinstance(old := get(state, path), np.ndarray):
            is_array = isinstance(new, np.ndarray)
            memo[id(old)] = np.array(new).view(type(old)) if is_array else new
        elif isinstance(old, list):
            memo[id(old)] = new.tolist() if isinstance(new, np.ndarray) else new
    result = copy.deepcopy(state, memo)
    for path, new in changes.items():
        if not isinstance(old := get(state, path), np.ndarray | list):
            if isinstance(new, np.ndarray):
                new = new[()] if isinstance(old, np.generic) else new.item()
            _put(result, path, new)
    return result


def _put(holder: Any, path: Path, new: object) -> object:
    if not path:
        return new
    item = _put(get(holder, path[:1]), path[1:], new)
    if isinstance(holder, tuple):
        parts = (*holder[: path[0]], item, *holder[path[0] + 1 :])
        return getattr(type(holder), "_make", tuple)(parts)
    (holder if isinstance(holder, dict | list) else vars(holder))[path[0]] = item
    return holder


@functools.lru_cache(4096)
def role_at(path: Path) -> str | None:
    """The role of the last name in the path that has one. All inside a gradient is a gradient."""
    roles = [role_of(key) for key in path if isinstance(key, str) and key not in ("data", "value")]
    if "gradient" in roles:
        return "gradient"
    last = roles[-1] if roles else None
    return last or ("weights" if "weights" in roles[-2:] else None)


def is_learned(path: Path) -> bool:
    return role_at(path) in LEARNED


def spelled(path: Path) -> str:
    """A short name: `W1` for parameters["W1"], and `layers[0].W` for self.layers[0].W."""
    keys = [key for key in path if key not in ("self", "globals")]
    if (
        len(keys) > 1
        and isinstance(keys[1], str)
        and (role_of(keys[0]) in ("weights", "gradient") or keys[0] == "result")
    ):
        keys = keys[1:]
    return "".join(f".{k}" if isinstance(k, str) else f"[{k}]" for k in keys).lstrip(".")
