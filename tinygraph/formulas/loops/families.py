"""Indexed names for what differs from turn to turn: `hs[t - 1]`, `x[i:i + K]`, `targets[t]`."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...graph.rewrite import fold
from ...source.sites import text_of
from ..naming.naming import Naming
from ..output.indices import IndexNames, Written, indices_of, map_index, with_indices
from ..steps import Steps
from .counters import Counter, affine
from .template import Varying, varying_in

# `self.hs[t]` and `p[y[i]]`, but neither `cache["h"]` nor `t[k] - t[k - 1]`
ITEM = re.compile(r"(?:\w+\.)*(\w+)(?:\[(?:[^][\'\"]|\[[^][]*\])*\])+")
NUMBER = re.compile(r"_?([0-9]{1,9})")
NEAR = 8

Key = tuple[int, ...]
Member = Node | int  # a symbol or a constant of a formula, or an integer of an index


@dataclass(eq=False)
class Family:
    """A value for each turn, by the values of the counters in that turn."""

    stem: str
    name: str
    counters: list[str]
    members: dict[Key, Member]
    meaning: str | None  # its text in the source; None if that is this very name and index

    def item(self, index: Sequence[object]) -> str:
        return f"{self.name}[{', '.join(map(str, index))}]"


class Item(NamedTuple):
    family: Family
    keys: list[str]  # in terms of the counters


class Families:
    """`claim` gives a free name for a stem. `space` stands around the signs in an index."""

    def __init__(
        self, steps: Steps, index_names: IndexNames, claim: Callable[[str], str], space: str = " "
    ) -> None:
        self.naming, self.index_names, self.claim = steps.naming, index_names, claim
        self.space = space
        self.node_of = {step.symbol: node for node, step in steps.step_of.items()} | steps.extra
        self.all: list[Family] = []
        self.places: dict[Member, list[tuple[Family, Key]]] = collections.defaultdict(list)

    def in_counters(
        self,
        template: Node,
        counters: Sequence[Counter],
        leaf: Callable[[Node], Node],
        done: dict[Node, Node] | None = None,
    ) -> Node:
        """The formula with its indices in terms of the counters, and `leaf(x)` for each leaf."""
        written = lambda n: self.integer(n, counters) if isinstance(n, Varying) else n

        def named(node: Node, args: list[Node]) -> Node:
            if not args:
                return leaf(node)
            settings = node.settings
            if varying_in(node):
                settings = with_indices(node, [map_index(written, x) for x in indices_of(node)])
            is_same = settings is node.settings and tuple(args) == node.args
            return node if is_same else Node(node.op, tuple(args), node.shape, node.dtype, settings)

        return fold([template], named, done)[template]

    def integer(self, n: Varying, counters: Sequence[Counter]) -> int:
        """As in the source, else as a sum of the counters, else as a look-up."""
        values, flat = flattened(n.table, counters)
        known, varies = {x.name: x.values for x in flat}, bool(np.ptp(values))
        if n.source and self.index_names.gives(n.source, values, known):
            return Written(n, n.source.text.replace(" ", self.space), varies)
        if not varies:
            return int(n)
        if not (text := self.sum_of(values, flat)):
            source, turns = n.source.text if n.source else "", _varying(values, flat)
            stem = item[1] if (item := ITEM.fullmatch(source)) else source
            stem = stem if stem.isidentifier() else "index"
            family, keys = self._shifted(*turns, stem) or self._new(*turns, stem, [source], source)
            text = family.item(keys)
        return Written(n, text, varies)

    def sum_of(self, values: Array, counters: Sequence[Counter]) -> str:
        """The likes of `2 * i + 3`. Empty if no such sum gives these integers."""
        if not (factors := affine(values, [x.values for x in counters])):
            return ""
        terms = [
            f"{'+' if k > 0 else '-'} " + f"{abs(k)}{times}".removeprefix("1 * ")
            for k, times in zip(factors, [*[f" * {x.name}" for x in counters], ""])
            if k
        ]
        text = " ".join(sorted(terms, key=lambda x: x[0] == "-")) or "0"
        return re.sub("^- ", "-", text.removeprefix("+ ")).replace(" ", self.space)

    def find(self, table: Array, counters: Sequence[Counter]) -> Item | None:
        """The table's values as items of a family that has them."""
        members, counters = _varying(table, counters)
        if found := self._shifted(members, counters):
            return found
        # Another loop may read them in reverse, or read only the last turn of an inner loop.
        for family, _ in self.places[members[-1]][:1]:
            key_of = {x: key for key, x in family.members.items()}
            if all(x in key_of for x in members):
                columns = np.transpose([key_of[x] for x in members])
                keys = [self.sum_of(column, counters) for column in columns]
                return Item(family, keys) if all(keys) else None
        return None

    def add(self, table: Array, counters: Sequence[Counter], default: str, lag: int = 0) -> Item:
        """The table's values as a new family, with the stem `default` if they have no name.

        Each was computed `lag` turns before the one that reads it.
        """
        members, counters = _varying(table, counters)
        turn = counters[-1].values
        if not (nodes := [self.node_of[x] for x in members if x in self.node_of]):
            return self._new(members, counters, default, [], "")
        stem, first = common_name(self.naming, nodes) or ("", None)
        stem = stem or stem_of(self.naming, nodes[-1]) or default
        if first is not None and not np.ptp(np.arange(len(turn)) - turn):
            return self._new(members, counters, stem, [], stem, first - turn[0])

        node, syntax = nodes[len(nodes) // 2], self.naming.syntax
        written = _spellings(self.naming, node)[:2]
        if node.args and node in syntax.site:  # as it is assigned, and not as a later turn reads it
            written = [*map(text_of, getattr(syntax.site[node].statement, "targets", []))]
        shift = lag * (turn[0] - turn[1])
        return self._new(members, counters, stem, written, meaning(self.naming, node), shift)

    def enter(self, family: Family, key: Key, member: Member) -> None:
        if key not in family.members:
            family.members[key] = member
            self.places[member].append((family, key))

    def _new(
        self,
        members: list[Member],
        counters: list[Counter],
        stem: str,
        written: Sequence[str],
        text: str,
        shift: int = 0,
    ) -> Item:
        """If it is `written` as `hs[t + 1]`, it keeps the keys that it has in the user's code."""
        names = [x.name for x in counters]
        pattern = re.compile(rf"[\w.]+\[{', '.join(names)}( [+-] \d+)?\]")
        own = next(filter(None, map(pattern.fullmatch, written)), None)
        own = own if all(x.is_own for x in counters) else None
        name = self.claim(stem)
        family = Family(stem, name, names, {}, None if own and name == stem else text)
        self.all.append(family)
        keys = np.transpose([x.values for x in counters])
        keys[:, -1] += shift + (int(own[1].replace(" ", "")) if own and own[1] else 0)
        return self._item(family, keys, members, counters)

    def _shifted(
        self, members: list[Member], counters: list[Counter], stem: str = ""
    ) -> Item | None:
        """A family that has most of them, at a fixed distance from the counters: `h[t - 1]`.

        The others join it. That is how the value that a loop starts from becomes h[-1].
        """
        turns = np.transpose([x.values for x in counters])
        # An integer may be in a family many times, so only places near its ends are tried.
        near = [(0, (x, tuple(turns[0]))) for x in self.all if stem and x.stem == stem]
        near += [(-1, x) for x in self.places[members[-1]][-NEAR:]]
        for k, (family, key) in near + [(0, x) for x in self.places[members[0]][:NEAR]]:
            if len(key) == len(counters) and stem in ("", family.stem):
                keys = turns + (key - turns[k])
                known = [family.members.get(x) for x in map(tuple, keys.tolist())]
                is_most = 2 * known.count(None) <= len(known)
                if is_most and all(x in (None, y) for x, y in zip(known, members)):
                    return self._item(family, keys, members, counters)
        return None

    def _item(
        self, family: Family, keys: Array, members: list[Member], counters: list[Counter]
    ) -> Item:
        for key, member in zip(keys.tolist(), members):
            self.enter(family, tuple(key), member)
        return Item(family, [self.sum_of(column, [x]) for column, x in zip(keys.T, counters)])


def flattened(table: Array, counters: Sequence[Counter]) -> tuple[Array, list[Counter]]:
    """The table and the counters, with one entry for each turn of all their loops together."""
    table, *columns = map(np.ravel, np.broadcast_arrays(table, *[x.values for x in counters]))
    return table, [x._replace(values=column) for x, column in zip(counters, columns)]


def _varying(table: Array, counters: Sequence[Counter]) -> tuple[list[Member], list[Counter]]:
    """The same, for only those counters that the table varies with."""
    table, counters = flattened(table, counters)
    members = table.tolist()
    for name in [x.name for x in counters]:
        rest = [x for x in counters if x.name != name]
        keys = [*zip(*[x.values.tolist() for x in rest])]
        if rest and len(set(zip(keys, members))) == len(by_key := dict(zip(keys, members))):
            counters = [x._replace(values=np.array(v)) for x, v in zip(rest, zip(*by_key))]
            members = [*by_key.values()]
    return members, counters


# What the source calls a value


def _spellings(naming: Naming, node: Node) -> list[str]:
    return [*naming.spellings.get(node, ()), *[x.text for x in naming.syntax.uses[node][:1]]]


def _source_name(naming: Naming, node: Node) -> str:
    """`hs` for `hs[t]`, and `a` for the `a` of one turn."""
    spellings = _spellings(naming, node)[:2]
    if item := next(filter(None, map(ITEM.fullmatch, spellings)), None):
        return item[1]
    is_variable = naming.spellings.get(node) or (spellings and spellings[0].isidentifier())
    return spellings[0] if is_variable else ""


def stem_of(naming: Naming, node: Node) -> str:
    """What the source calls it or, without source, its label without a number. May be empty."""
    return _source_name(naming, node) or re.sub(r"_?[0-9]+$|\[.*", "", str(node.name or ""))


def common_name(naming: Naming, nodes: Sequence[Node]) -> tuple[str, int | None] | None:
    """What most of them are called: `("Z", 1)` for Z1, Z2, Z3, and `("", None)` if unnamed."""
    names = [str(x.name or _source_name(naming, x)) for x in nodes]
    numbered = [
        ((name[: x.start()] + name[x.end() :]).replace("[]", ""), int(x[1]) - k)
        for k, name in enumerate(names)
        for x in NUMBER.finditer(name)
    ]
    for votes in numbered, [(x, None) for x in names], [(NUMBER.sub("", x), None) for x in names]:
        for found, count in collections.Counter[tuple[str, int | None]](votes).most_common(1):
            if 2 * count > len(names):
                return found
    return None


def meaning(naming: Naming, node: Node) -> str:
    """Its variable in the source, or else its expression there. Empty if there is no source."""
    spellings = _spellings(naming, node)
    text = next((x for x in spellings[:2] if "[" in x), spellings[0] if spellings else "")
    site = naming.syntax.site.get(node) if node.args else None
    return site.text if site and (not text or "[" in text) else text
