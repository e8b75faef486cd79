"""Nested dicts, lists and tuples, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

_CONTAINERS = (dict, list, tuple)
_NO_LEAVES = (*_CONTAINERS, type(None))

IsLeaf = Callable[[Any], bool] | None  # true for a container that is not to be taken apart


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree of the same structure, with `function` applied to each leaf. None stays None."""
    if not isinstance(tree, _CONTAINERS) or (is_leaf and is_leaf(tree)):
        return None if tree is None else function(tree, *others)
    children = tree.values() if isinstance(tree, dict) else tree
    if others:
        groups = zip(children, *[_children_like(tree, other) for other in others])
        items = [tree_map(function, *group, is_leaf=is_leaf) for group in groups]
    else:  # the same, without a call of `tree_map` for each leaf
        items = [
            tree_map(function, x, is_leaf=is_leaf) if isinstance(x, _NO_LEAVES) else function(x)
            for x in children
        ]
    if isinstance(tree, dict):
        mapped = tree.copy()  # keeps the kind of dict
        for key, item in zip(tree, items):
            mapped[key] = item
        return mapped
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def _children_like(tree: Sized, other: Any) -> Iterable[object]:
    """The items of `other`, which has to match `tree`, in the order of `tree`."""
    if isinstance(tree, dict):
        if not isinstance(other, dict) or other.keys() != tree.keys():
            raise ValueError(f"expected a dict with the keys {list(tree)}")
        return [other[key] for key in tree]
    if not hasattr(other, "__len__") or len(other) != len(tree):
        raise ValueError(f"expected a {type(tree).__name__} of {len(tree)} items")
    return other


def leaves(tree: object) -> list[Any]:
    if not isinstance(tree, _CONTAINERS):
        return [] if tree is None else [tree]
    return [x for item in (tree.values() if isinstance(tree, dict) else tree) for x in leaves(item)]


def subtrees(tree: object, is_leaf: IsLeaf = None) -> Iterator[tuple[Any, int | None]]:
    """Each container, before its items and with their number; each leaf or None, with None."""
    stack = [tree]
    while stack:
        x = stack.pop()
        if isinstance(x, _CONTAINERS) and not (is_leaf and is_leaf(x)):
            yield x, len(x)
            stack += reversed(x.values() if isinstance(x, dict) else x)
        else:
            yield x, None


def leaf_names(name: str, tree: object) -> Iterator[str]:
    """How each leaf is reached from the variable `name`, as in `params['W1']`."""
    if isinstance(tree, _CONTAINERS):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaf_names(f"{name}[{key!r}]", item)
    elif tree is not None:
        yield name


def rebuild(tree: object, new_leaves: Iterable[object]) -> Any:
    """The structure of `tree` around other leaves."""
    remaining = iter(new_leaves)
    return tree_map(lambda _: next(remaining), tree)
