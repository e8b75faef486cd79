"""A guard remembers one thing outside a function, tells if it has changed, and can undo that."""

from __future__ import annotations

import functools
import operator
import pickle
import random
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...common.data import SHARE_FROM_BYTES, same_bits
from ..source import MISS, Source
from .bytecode import ITEMS

ABSENT = object()  # the value of a name that is not bound
FEW_ITEMS = 8  # up to here, a line of code per item is quicker than a loop

# Whether the trace, and no other thread, put a value where it is. True for ABSENT if it did all.
IsOurs = Callable[[object], bool]


class Guard(NamedTuple):
    """`template` is a condition on the `objects`, as `{0}`, `{1}`, ..., that tells of a change.

    If it starts with "=", the rest is an expression that must still give the last of the objects.
    """

    name: str  # by which the user's code reaches the thing
    template: str
    objects: tuple[object, ...]
    undo: Callable[[IsOurs], object] = lambda is_ours: None
    store: str | None = None  # what code must have among its `stores` to change it, if anything

    def condition(self, source: Source) -> str:
        names = [source.supply(x) for x in self.objects]
        if self.template.startswith("="):
            return source.differs(self.template[1:].format(*names), self.objects[-1])
        return self.template.format(*names)


def broken(guards: list[Guard]) -> list[Guard]:
    source = Source()
    for guard in guards:
        source.miss_if(guard.condition(source))
    if source.function("hold()")() is not MISS:
        return []
    half = len(guards) // 2
    return broken(guards[:half]) + broken(guards[half:]) if half else guards


def _undo_entry(mapping: dict[str, object], key: str, old: object, is_ours: IsOurs) -> None:
    if is_ours(mapping.get(key, ABSENT)):
        mapping.pop(key, None) if old is ABSENT else mapping.__setitem__(key, old)


def variable(namespace: dict[str, object], key: str) -> Guard:
    """A global, which may be ABSENT."""
    value = namespace.get(key, ABSENT)
    undo = functools.partial(_undo_entry, namespace, key, value)
    template = "{1} in {0}" if value is ABSENT else "={0}[{1}]"
    return Guard(key, template, (namespace, key, value), undo, key)


def attribute(name: str, owner: object, key: str, value: object) -> Guard:
    """An attribute of `owner` itself, not an inherited one. It may be ABSENT."""
    if key in slots(type(owner)):
        return slot(name, owner, key, value)

    def undo(is_ours: IsOurs) -> None:
        if not isinstance(owner, type):
            _undo_entry(vars(owner), key, value, is_ours)
        elif is_ours(vars(owner).get(key, ABSENT)):
            delattr(owner, key) if value is ABSENT else setattr(owner, key, value)

    # These two never get another `__dict__`, so it need not be looked up each time.
    fixed = isinstance(owner, type | types.ModuleType)
    spelled, held = ("{0}", vars(owner)) if fixed else ("{0}.__dict__", owner)
    template = "{1} in " + spelled if value is ABSENT else f"={spelled}[{{1}}]"
    return Guard(name, template, (held, key, value), undo, key)


def no_new_attributes(name: str, owner: object) -> Guard:
    keys = set(vars(owner))

    def undo(is_ours: IsOurs) -> None:
        for key in vars(owner).keys() - keys:
            _undo_entry(vars(owner), key, ABSENT, is_ours)

    template = "len({0}.__dict__) != {1} or type({0}) is not {2}"
    return Guard(name, template, (owner, len(keys), type(owner)), undo)


def slots(cls: type) -> list[str]:
    return [
        key
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for key, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    ]


def slot(name: str, owner: object, key: str, value: object) -> Guard:
    """An attribute outside `__dict__`: one of `__slots__`, or a field of a cell or a function."""

    def undo(is_ours: IsOurs) -> None:
        if owner != types.CellType() and is_ours(getattr(owner, key, ABSENT)):
            delattr(owner, key) if value is ABSENT else object.__setattr__(owner, key, value)

    template = "hasattr({0}, {1})" if value is ABSENT else f"={{0}}.{key}"
    return Guard(name, template, (owner, key, value), undo, name if key == "cell_contents" else key)


def items(name: str, container: Any) -> list[Guard]:
    """Which objects a dict, list, set or deque holds."""
    mapping = isinstance(container, Mapping)
    saved: Any = dict(container.items()) if mapping else list(container)

    def undo(is_ours: IsOurs) -> None:
        if is_ours(ABSENT) and hasattr(container, "clear"):
            container.clear()
            (container.extend if hasattr(container, "extend") else container.update)(saved)
        elif isinstance(container, dict):
            for key in list(container):
                _undo_entry(container, key, saved.get(key, ABSENT), is_ours)
        elif isinstance(container, list):
            for i in reversed([i for i, item in enumerate(container) if is_ours(item)]):
                container[i : i + 1] = saved[i : i + 1]

    def guard(template: str, *objects: object) -> Guard:
        return Guard(name, template, (container, *objects), undo, ITEMS)

    has_text_keys = type(container) is dict and {*map(type, saved)} <= {str}  # 1 == 1.0 == True
    if len(saved) <= FEW_ITEMS and (has_text_keys or type(container) is list):
        keys = guard("[*{0}] != {1}", [*saved]) if mapping else guard("len({0}) != {1}", len(saved))
        pairs = saved.items() if mapping else enumerate(saved)
        return [keys, *[guard("={0}[{1}]", key, value) for key, value in pairs]]
    guards = [guard("not {1}({0}, {2})", _same_items, [*saved])]
    if mapping:
        guards.append(guard("not {1}({0}.values(), {2})", _same_items, [*saved.values()]))
    return guards


def _same_items(now: Collection[object], saved: list[object]) -> bool:
    return len(now) == len(saved) and all(map(operator.is_, now, saved))


def contents(name: str, x: Any) -> list[Guard]:
    """The entries of an array, or of a pandas frame or series with its labels."""
    saved = np.array(x)

    def undo(is_ours: IsOurs) -> None:
        if is_ours(ABSENT) and np.shape(x) == saved.shape:
            getattr(x, "iloc", x)[(slice(None),) * saved.ndim] = saved

    # The bytes of objects are their addresses, which stay taken while `saved` holds them.
    has_objects = saved.dtype == object
    if isinstance(x, np.ndarray) and (has_objects or x.nbytes < SHARE_FROM_BYTES):
        template = "{0}.shape != {1} or {0}.dtype is not {2} or {0}.tobytes() != {3}"
        return [Guard(name, template, (x, x.shape, x.dtype, x.tobytes(), saved), undo)]
    guards = []
    if not has_objects:  # beside text, a frame's numbers would be new objects each time
        guards.append(Guard(name, "not {0}(np.asarray({1}), {2})", (same_bits, x, saved), undo))
    if not isinstance(x, np.ndarray):  # as one array, a frame's columns lose their own dtypes
        guards.append(Guard(name, "not {0}.equals({1})", (x, x.copy()), undo))
        guards += [Guard(name, "={0}.axes[{1}]", (x, i, axis)) for i, axis in enumerate(x.axes)]
    return guards


def position(name: str, generator: Any) -> Guard:
    """How far a random generator has got."""
    if isinstance(generator, random.Random):
        get, put = generator.getstate, generator.setstate
    elif isinstance(generator, np.random.RandomState):
        get, put = functools.partial(generator.get_state, legacy=False), generator.set_state  # type: ignore[assignment]
    else:
        bits = getattr(generator, "bit_generator", generator)
        get, put = lambda: bits.state, functools.partial(setattr, bits, "state")
    state = get()
    objects = (pickle.dumps, get, pickle.dumps(state))
    return Guard(name, "{0}({1}()) != {2}", objects, lambda is_ours: is_ours(ABSENT) and put(state))
