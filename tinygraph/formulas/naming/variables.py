"""Names for tensors and plain data: the variable that takes each, or else how its users spell it.

`self.W`, `params["W"]` and `W` all give the name W.
"""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...common.data import Data, same_bits
from ...engine.node import Node
from ...graph.primitive import op_name
from ...source.sites import Site, text_of
from ...source.variables import (
    assignments,
    base_of,
    counter,
    definitions,
    is_loop_variable,
    is_store,
    loop_around,
    parameters,
    sources,
)
from .known import Known
from .syntax import WRITES, Syntax, is_module

MOST_ALIASES = 12
ARRAY_ATTRIBUTES = ("T", "mT", "shape", "size", "ndim", "flat", "value", "values", "grad")


class Variable(NamedTuple):
    name: str  # before it is numbered
    site: Site
    text: str  # as written


class Variables:
    """The variables that hold each value of a graph. A value goes by the first of its nodes."""

    def __init__(self, syntax: Syntax, known: Known) -> None:
        self.syntax, self.known = syntax, known
        self._aliases = functools.cache(lambda use: [*aliases(use)])
        self._targets = functools.cache(lambda site: [*assignments(site)])
        self.first = _first_of_each_value(syntax)
        self.assigned = {x: self._assigned(x) for x in self.first if x in syntax.site}

        found: dict[Node, list[Variable]] = defaultdict(list)  # the outermost assignment first
        for node, first in self.first.items():
            found[first] += self.assigned.get(node, [])[::-1] + self._spelled(node, borrowed=True)
        self.values_of = Counter(name for xs in found.values() for name in {x.name for x in xs})
        self.spellings = {
            node: [*dict.fromkeys(text for x in xs for text in (x.name, x.text))]
            for node, xs in found.items()
        }
        self.chosen: dict[Node, Variable] = {}
        for node, options in found.items():
            if variable := self._best(node, options):
                self.chosen[node] = variable

    def _best(self, node: Node, options: list[Variable]) -> Variable | None:
        if not node.args:  # a name of its own, such as "W1", beats the W of a loop
            return min(options, key=lambda x: self.values_of[x.name] > 1, default=None)
        if op_name(node) in WRITES and node.args[0] in self.chosen:
            return self.chosen[node.args[0]]  # it may have been written to through a view
        return next(iter(options if self.assigned.get(node) else self._spelled(node)), None)

    def _assigned(self, node: Node) -> list[Variable]:
        """The variables that take it, from the innermost function outwards."""
        site = self.syntax.site[node]
        if target := self.syntax.unpacked_into(node):
            return [*filter(None, [self._variable(target, node)])]
        if not self.syntax.is_result(node):
            return []
        if isinstance(site.syntax, ast.Subscript) and is_store(site.syntax):
            whole = site.at(site.syntax.value)
            return [*filter(None, [self._variable(whole, node)])] if op_name(node) in WRITES else []
        used = [alias.text for use in self.syntax.uses[node][:4] for alias, _ in self._aliases(use)]
        found = []
        for target, certain in self._targets(site):
            text = target.text
            if node not in self.syntax.operands and any(x.startswith(f"{text}[") for x in used):
                break  # the call gave a list or a dict
            variable = self._variable(target, node)
            if variable and (certain or text in used or self.known.holds(variable.name, node)):
                found.append(variable)
        return found

    def _spelled(self, node: Node, borrowed: bool = False) -> list[Variable]:
        """As its users spell it. With `borrowed`, as parameters and loops' variables too, last."""
        uses = dict.fromkeys(self.syntax.uses[node])
        texts = [alias for use in uses for alias in self._aliases(use)]
        if not (node.args or uses):  # any part of the call may be it
            parts = [
                x for user in self.syntax.users[node][:4] for x in self.syntax.loose_parts(user)
            ]
            texts = [(alias, False) for part in parts for alias, _ in aliases(part)]
        own = self.syntax.site.get(node)
        found = []
        for alias, certain in texts:
            is_its_making = own and alias.syntax is own.syntax  # as `M[0]` is for a row
            variable = None if is_its_making else self._variable(alias, node)
            if variable and (certain or self.known.holds(variable.name, node)):
                found.append(variable)
        owned = [x for x in found if not _is_borrowed(x.site)]
        return owned + [x for x in found if borrowed and _is_borrowed(x.site)]

    def _variable(self, site: Site, node: Node) -> Variable | None:
        name = self._item_name(site, node) if _is_item(site.syntax) else plain_name(site)
        return Variable(name, site, site.text) if name else None

    def _item_name(self, site: Site, node: Node) -> str | None:
        """For `params["W" + str(l)]` and `hs[t]`. The key is looked up, if the container lives."""
        assert isinstance(site.syntax, ast.Subscript)
        container, key = site.at(site.syntax.value), site.syntax.slice
        owner = self._item_name(container, node) if _is_item(container.syntax) else None
        if not (owner := owner or plain_name(container)):
            return None
        constants = [x.value for x in ast.walk(key) if isinstance(x, ast.Constant)]
        words = [re.sub(r"%\w|{.*?}", "", x) for x in constants if isinstance(x, str)]
        for holder, found in self.known.keys_of(node):
            if isinstance(found, str) and (holder == owner or (words and words[0] in found)):
                return found
            if holder == owner:
                return f"{owner}_{found}".replace("-", "minus")
        if isinstance(key, ast.Constant):
            return f"{owner}_{key.value!r}"
        indices = [x for x in ast.walk(key) if isinstance(x, ast.Name) and x.id != "str"]
        loops = [counter(site.at(x)) for x in indices if is_loop_variable(site.at(x))]
        offset = sum(x for x in constants if type(x) is int)
        # Numbering starts at 1. If the keys may not, W_l1 makes no claim to be the key "W1".
        if words and all(loop and loop[0] + offset == 1 for loop in loops):
            return "".join(words) or owner
        return "_".join(["".join(words) or owner, *[x.id for x in indices]])


def aliases(use: Site) -> Iterator[tuple[Site, bool]]:
    """An expression, and those that it may have its value from. True where that is certain."""
    found, seen = [(use, True)], {use.syntax}
    for site, certain in found:
        yield site, certain
        for source, is_only in sources(site) if len(found) < MOST_ALIASES else ():
            if source.syntax not in seen:
                seen.add(source.syntax)
                found.append((source, certain and is_only))


def plain_name(site: Site) -> str | None:
    """W of `W`, `self.W` or `params["W"]`. None for any other expression."""
    match site.syntax:
        case ast.Name(name):
            return None if name.startswith("_") else name
        case ast.Attribute(owner, name) if base_of(owner) and not is_module(site.at(owner)):
            is_own = name not in ARRAY_ATTRIBUTES or text_of(owner) == "self"
            return name.lstrip("_") if is_own else None
        case ast.Subscript(owner, ast.Constant(str(key))) if base_of(owner):
            return key
    return None


def best_name(site: Site) -> str | None:
    """A variable's name or, for a helper's parameter, that of the variable that was passed."""
    names = [(x, name) for x, certain in aliases(site) if certain and (name := plain_name(x))]
    own = [name for x, name in names if not _is_borrowed(x)]
    return plain_name(site) and (own[0] if own else names[-1][1])


def _is_item(syntax: ast.AST) -> bool:
    """Whether it may be an item of a list or a dict, with a key that is not written out."""
    if not isinstance(syntax, ast.Subscript) or isinstance(syntax.slice, ast.Slice | ast.Tuple):
        return False
    return not isinstance(getattr(syntax.slice, "value", None), str)


def _is_borrowed(site: Site) -> bool:
    """Whether the variable only stands in for another: a parameter, or a loop's variable."""
    return site.text in parameters(site.scope) or is_loop_variable(site)


def is_own_variable(site: Site) -> bool:
    """Whether it is a plain variable that is neither borrowed nor bound in a loop."""
    if not isinstance(site.syntax, ast.Name) or _is_borrowed(site):
        return False
    owner, found = definitions(site, site.syntax.id)
    return not any(loop_around(owner.at(x.value)) for x in found)


def _first_of_each_value(syntax: Syntax) -> dict[Node, Node]:
    """An array has a node for each time that it entered, and a parameter for each update."""
    seen: dict[Hashable, Node] = {}
    first: dict[Node, Node] = {}
    for node in syntax.nodes:
        if node.weak or (isinstance(node, Data) and not (node.tensor or node.shape)):
            continue  # a number
        first[node] = node
        if isinstance(node, Data):
            # A list or a range is a new array each time, so only its variable tells.
            uses = [x for x in syntax.uses[node] if plain_name(x) and not loop_around(x)]
            keys: list[Hashable] = [(x.scope, x.text) for x in uses if not _is_borrowed(x)]
            keys += [id(node.source)] if node.source else []
            earlier = [seen[key] for key in keys if key in seen]
            same = (x for x in earlier if x.value is node.value or same_bits(x.value, node.value))
            first[node] = next(same, node)
            seen.update(dict.fromkeys(keys, first[node]))
        elif node.requires_grad and not node.op and node.tensor:
            first[node] = seen.setdefault(id(node.tensor), node)
    return first
