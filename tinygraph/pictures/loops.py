"""The steps that repeat, as the turns of a loop or the layers of a network do.

Each step of the body becomes one card, whose tensors are named by index: h[1], h[2], ...
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..engine.node import Node
from ..formulas.loops.counters import Column, Counter, Counters, Others, is_parameter, within
from ..formulas.loops.families import NUMBER, Families, common_name, flattened
from ..formulas.loops.finding import shared_weights, with_other_turns
from ..formulas.naming.naming import Naming
from ..formulas.output.indices import indices_of, integers
from ..formulas.steps import Step
from ..graph.loops import Loop, find_loops
from ..graph.order import topological_order
from ..graph.primitive import op_name
from ..graph.routed import as_written, written_args
from ..source.sites import place_key
from .captions import Captions
from .folding import Card, Frame, StandIn

LEAST = 3  # turns; two layers are drawn as they are
OPS_PER_CARD = 20


class Repetition(NamedTuple):
    """A loop, with its `turns` in all turns of the loops around it."""

    loop: Loop
    turns: list[Sequence[Node]]
    others: Others
    inner: list[Repetition]

    def columns(self) -> Iterator[tuple[tuple[Node, ...], str]]:
        """Each node of the body outside the inner loops, in every turn; and a word for it."""
        inner = {x for part in self.inner for turn in part.loop.iterations for x in turn}
        carried = {x.position for x in self.loop.carried.values()}
        for i, column in enumerate(zip(*self.turns)):
            words = ("part", "state") if column[0].shape else ("term", "total")
            if column[0] not in inner:
                yield column, words[i in carried]


def repetitions(naming: Naming, every_op: bool) -> list[Repetition]:
    """Loops in the source, and lines that differ only by the numbers in their names: Z1, Z2, Z3."""
    place = lambda node: (place_key(node.place), as_written(node).op)
    runs = collections.Counter(map(place, naming.nodes))

    def key(node: Node) -> Hashable:
        return place(node) if runs[place(node)] >= LEAST else NUMBER.sub("", naming(node) or "")

    def is_worth_drawing(loop: Loop) -> bool:
        is_long = every_op or len(loop.body) * len(loop.iterations) > OPS_PER_CARD
        has_cards = any(map(naming, loop.iterations[1])) or (is_long and not is_written_out(loop))
        leaves = [x for x in loop.inputs.values() if not x[0].args]
        return has_cards and all(common_name(naming, x) for x in [*zip(*loop.iterations), *leaves])

    def among(loops: list[Loop], bodies: list[Sequence[Node]]) -> Iterator[Repetition]:
        for loop, others in with_other_turns([*filter(is_worth_drawing, loops)], bodies[0]):
            start, size, count = bodies[0].index(loop.body[0]), len(loop.body), len(loop.iterations)
            turns = [
                x[start + k * size : start + (k + 1) * size] for x in bodies for k in range(count)
            ]
            yield Repetition(loop, turns, others, [*among(loop.inner, turns)])

    nodes = [node for node in naming.nodes if node.args]
    weights = shared_weights(nodes)
    keys = [key, lambda node: (key(node), weights.get(node))] if weights else [key]
    found = [find_loops(nodes, x, written=True, least=LEAST) for x in keys]
    saved = lambda loops: sum(len(turn) for loop in loops for turn in loop.iterations[1:])
    return [*among(max(found, key=saved), [nodes])]


def is_written_out(loop: Loop) -> bool:
    return place_key(loop.body[0].place) != place_key(loop.iterations[1][0].place)


class Frames:
    """Makes the frames of a picture, and gives their steps the names that it shows: h[3]."""

    def __init__(self, captions: Captions) -> None:
        self.captions, self.graph = captions, captions.derivation.graph
        self.index_names = captions.derivation.textbook.index_names
        self.counters = Counters(self.index_names)
        self.families = Families(self.graph, self.index_names, self._claim, space="")
        self._framed: dict[Step, Card] = {}
        self._by_name = {captions.name(step): step.node for step in captions.steps}
        self._own: set[Node] = set()  # of the loop at hand, whose names its families may have

    def cards(self) -> dict[Step, Card]:
        """The card of every step, in forward order."""
        name = self.captions.name
        return {x: self._framed.get(x) or Card([x], name(x)) for x in self.captions.steps}

    def add(self, repetition: Repetition, focus: Step | None) -> None:
        """Frame the loop, but for the turns around `focus`."""
        loop, count = repetition.loop, len(repetition.turns)
        starts = [x.initial for x in loop.carried.values()]
        self._own = set(itertools.chain(*loop.iterations, *loop.inputs.values(), *starts))
        cards = [*self._computed(repetition, [])]
        cards += [x for card in cards for x in self._inputs(card)]

        readers = self.captions.users[focus] if focus else []
        # What every turn reads is drawn anyway. Any other focus is shown with its neighbours.
        near = {focus, *readers, *focus.inputs} if focus and len(readers) < LEAST else {focus}
        apart = {
            k * count // len(x.steps) for x in cards for k, y in enumerate(x.steps) if y in near
        }
        for is_apart, group in itertools.groupby(range(count), apart.__contains__):
            if len(turns := [*group]) >= LEAST and not is_apart:
                self._frame(cards, turns, count)
        for card in cards:
            self._rename(card)

    def _frame(self, cards: list[Card], turns: list[int], count: int) -> None:
        """A frame for some of the loop's `count` turns. An input goes with its first use."""
        frame = Frame(len(turns))
        for card in cards:
            each = len(card.steps) // count
            which = range(turns[0] * each, (turns[-1] + 1) * each)
            first = {card.steps[k]: k for k in reversed(which) if card.steps[k] not in self._framed}
            if first:
                frame.cards.append(part := card.only(sorted(first.values())))
                part.frame = frame
                self._framed |= dict.fromkeys(first, part)
        earlier = {x: card for card in frame.cards for x in card.steps[:-1] if x.inputs}
        for card in frame.cards:
            for x in earlier.keys() & card.steps[-1].inputs - frame.carried.keys():
                frame.carried[x] = self._stand_in(card, earlier[x], x)

    def _stand_in(self, user: Card, source: Card, read: Step) -> StandIn:
        """`h[t-1]`, where `read` is the step of `source` that the last step of `user` reads."""
        family, key = self.families.places[read.symbol][0]
        own = {x.name: x.values for x in user.counters}
        # To a reader outside an inner loop, that loop's counter is a fixed number.
        counters = [own.get(name, np.zeros(len(user.steps), int)) for name in family.counters]
        shifts = [n - values[-1] for n, values in zip(key, counters)]
        index = [
            f"{name}{shift:+}".removesuffix("+0") if name in own else shift
            for name, shift in zip(family.counters, shifts)
        ]
        inside = {step.symbol for step in source.steps}
        members = [family.members.get(tuple(x)) for x in (np.transpose(counters) + shifts).tolist()]
        initial = dict.fromkeys(x for x in members if isinstance(x, Node) and x not in inside)
        name, frame = family.item(index), source.frame
        return StandIn(source.steps, name, frame, family, (), source.in_place, tuple(initial))

    def _computed(self, part: Repetition, outer: list[Counter]) -> Iterator[Card]:
        """The cards of the loop's own steps, and then those of its inner loops."""
        step_of = self.graph.step_of
        counters = within(outer, self._counters(part, outer))
        shape = np.broadcast_shapes(*[x.values.shape for x in counters])
        for nodes, word in part.columns():
            if all(x in step_of for x in nodes):
                steps = [step_of[x] for x in nodes]
                table, flat = flattened(np.reshape([x.symbol for x in steps], shape), counters)
                family, keys = self.families.add(table, flat, word)
                in_place = self._is_updated_in_place(steps)
                name = family.name if in_place else family.item(keys)
                yield Card(steps, name, None, family, flat, in_place)
        for inner in part.inner:
            yield from self._computed(inner, counters)
        for i, k in part.loop.carried:  # what the loop starts from joins its family, as h[-1]
            read = [written_args(turn[i])[k] for turn in part.turns]
            if read[-1] in step_of:
                self.families.find(np.reshape([*map(self.graph.expression, read)], shape), counters)

    def _counters(self, part: Repetition, outer: list[Counter]) -> list[Counter]:
        loop, step_of = part.loop, self.graph.step_of
        weights = [x for x in loop.inputs.values() if is_parameter(x[-1])]
        named = [x for x in zip(*loop.iterations) if all(node in step_of for node in x)]
        steps = [[step_of[node] for node in x] for x in named]
        formulas = [[x.forward for x in turns] for turns in steps]
        formulas += [[x.gradient for x in turns] for turns in steps]
        columns = [x for turns in formulas for x in self._integers(turns)]
        # For Z1, Z2, Z3 the counter goes by those numbers, unless an index shows it.
        numbers = [(common_name(self.graph.naming, x) or ("", None))[1] for x in named + weights]
        is_shown = any(np.ptp(values) for _, values in columns)
        first = None if is_shown else next((n for n in numbers if n is not None), None)
        carried = {loop.body[x.position] for x in loop.carried.values()}
        is_recurrence = any(
            x[0].node in carried and not self._is_updated_in_place(x) for x in steps
        )
        turns = range(len(loop.iterations))
        return self.counters.of(loop, part.others, turns, columns, outer, is_recurrence, first)

    def _integers(self, formulas: Sequence[Node | None]) -> Iterator[Column]:
        """The integers in the indices of each turn's formula, if all have equally many."""
        indices = lambda x: [
            i for node in topological_order([x] if x else []) for i in indices_of(node)
        ]
        sources = [x for index in indices(formulas[-1]) for x in self.index_names.sources(index)]
        rows = [[n for index in indices(x) for n in integers(index)] for x in formulas if sources]
        if all(len(row) == len(sources) for row in rows):
            yield from zip(sources, np.transpose(rows))

    def _inputs(self, card: Card) -> Iterator[Card]:
        """The leaves of which each turn reads its own, such as W[l] and x[t]."""
        families, shared = self.families, set.intersection(*[set(x.inputs) for x in card.steps])
        is_new = lambda x: not (x.inputs or x in shared or families.places[x.symbol])
        rows = [[*filter(is_new, step.inputs)] for step in card.steps]
        for steps in zip(*rows) if len(set(map(len, rows))) == 1 else ():
            table = np.array([x.symbol for x in steps])
            if len(set(steps)) >= LEAST and not families.find(table, card.counters):
                family, keys = families.add(table, card.counters, NUMBER.sub("", steps[-1].name))
                yield Card([*steps], family.item(keys), None, family, card.counters)

    def _is_updated_in_place(self, steps: list[Step]) -> bool:
        """Whether each value is only added to, or written to at a new place.

        Then the gradient of the last one serves for all.
        """
        places = set()
        for old, new in itertools.pairwise(steps):
            assert new.forward is not None
            is_update = op_name(new.forward) in ("add", "subtract", "setitem")
            if not is_update or self.captions.users[old] != [new]:
                return False
            whole, *others = new.forward.args
            if whole is not old.symbol or whole in topological_order(others):
                return False
            places.add(repr(new.forward.settings) if new.forward.settings else new)
        return len(places) == len(steps) - 1

    def _claim(self, stem: str) -> str:
        taken = {x.name for x in self.families.all} | self.counters.names
        taken |= {stem} if stem in self._by_name and self._by_name[stem] not in self._own else set()
        numbered = (f"{stem}_{n}" for n in itertools.count(4))
        return next(
            x for x in itertools.chain([stem, f"{stem}′", f"{stem}″"], numbered) if x not in taken
        )

    def _rename(self, card: Card) -> None:
        """Outside the frames, a step keeps a name that the user gave it, such as h0."""
        assert card.family is not None
        if card.in_place:
            return card.steps[-1].rename(card.name)
        for key, x in card.family.members.items():
            step = self.graph.step_of.get(self.families.node_of.get(x))  # type: ignore[arg-type]
            is_first_name = self.families.places[x][0] == (card.family, key)
            if step and is_first_name and (step in self._framed or step.is_an_item):
                step.rename(card.family.item(key))
