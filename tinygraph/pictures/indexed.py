"""The formulas on the cards. A loop's card has one for all turns, in terms of the counters."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..engine.node import Node
from ..formulas.expressions import Symbol
from ..formulas.loops.template import Templates, Varied
from ..formulas.output.statements import Assign
from ..formulas.steps import Step
from ..graph.build import is_constant
from .folding import Card, Frame
from .loops import LEAST, Frames

EXCEPTIONS = 3  # turns whose formula is given apart
SAMPLE = 20  # turns that show the terms of a sum, at its start and again spread over it


class Formula(NamedTuple):
    text: str
    remarks: Sequence[str] = ()  # in small print


class Indexed:
    def __init__(self, frames: Frames) -> None:
        self.captions, self.families, self.card_of = (
            frames.captions,
            frames.families,
            frames.cards(),
        )
        self._in_place = {card.family for card in self.card_of.values() if card.in_place}
        self._value_of: dict[Node, Node] = {x.gradient_symbol: x.symbol for x in self.card_of}
        self._with_cards = len(self.families.all)  # any later family is of numbers
        self._rules = functools.cache(self.captions.derivation.local_rules)
        self._templates = functools.cache(self._templates_for)

    def forward(self, card: Card) -> Formula:
        if card.steps[0].forward:
            line = lambda step: Assign(step.symbol, self.captions.forward_formula(step))
            return self._typical(card, {k: line(card.steps[k]) for k in _regular_turns(card)})
        # The x[t] of each turn may be the source's `data[t + 1]`.
        meaning = card.family and card.steps[0].is_data and card.family.meaning
        return Formula(card.name, [meaning] if meaning and not meaning.isidentifier() else [])

    def backward(self, card: Card) -> Formula:
        card = Card(card.steps[-1:], card.name) if card.in_place else card
        step = card.steps[len(card.steps) // 2]
        if step.gradient and step.gradient.name == step.gradient_symbol.name:
            return Formula(f"d{card.name} (given)")
        if self._is_summed(step):
            return self._summed(card)
        formula = (lambda x: x.gradient) if card.frame else self.captions.gradient_formula
        steps = {k: x for k in _regular_turns(card) if (x := card.steps[k]).gradient}
        return self._typical(
            card, {k: Assign(x.gradient_symbol, formula(x)) for k, x in steps.items()}
        )

    def notes(self) -> list[str]:
        """The first values of the numbers that follow no rule, unless the source lists them."""
        text = lambda x: self.captions.formula(x, brief=True) if isinstance(x, Node) else str(x)
        return [
            f"{family.item(family.counters)} changes with the turn: "
            + ", ".join([*[text(family.members[key]) for key in sorted(family.members)[:4]], "…"])
            for family in self.families.all[self._with_cards :]
            if family.meaning is not None
        ]

    # One formula for all turns

    def _typical(self, card: Card, lines: Mapping[int, Assign]) -> Formula:
        """The line of most turns, with an index for what changes. The other lines are remarks."""
        if not (card.frame and lines):
            return Formula("\n".join(map(self.captions.statements, lines.values())))
        templates, alike = self._templates(card.frame), collections.defaultdict(list)
        for k, line in lines.items():
            alike[templates.form(line.value)].append(k)
        turns = max(alike.values(), key=len)
        usual, others = card.only(turns), sorted(set(lines) - set(turns))
        targets, values, operators = zip(*[lines[k] for k in turns])
        leaf = functools.partial(self._leaf, usual)
        named = lambda xs: self.families.in_counters(templates.merged(xs), usual.counters, leaf)
        text = self.captions.statements(Assign(named(targets), named(values), operators[0]))

        if others[EXCEPTIONS:]:
            return Formula(text, [f"in {len(turns):,} of {len(lines):,} turns"])
        return Formula(text, [self._exception(card, k, lines[k]) for k in others])

    def _exception(self, card: Card, k: int, line: Assign) -> str:
        ends, step = {0: "first", len(card.steps) - 1: "last"}, card.steps[k]
        when = ends.get(k) or ", ".join(f"{x.name} = {x.values[k]}" for x in card.counters)
        if line.target is step.gradient_symbol and self._is_summed(step):
            return f"{when}: {self._summed(Card([step], self.captions.name(step))).text}"
        return f"{when}: {self.captions.statements(line)}"

    def _templates_for(self, frame: Frame) -> Templates:
        # States that start from the same array cannot be told apart in the first turn.
        starts = {x.family: x.initial for x in frame.carried.values()}
        families = [card.family for card in frame.cards if card.family]
        own = {
            x: starts.get(family) or family for family in families for x in family.members.values()
        }

        def kind(leaf: Node) -> Hashable:
            """Equal for the leaves that one indexed name can stand for."""
            if is_constant(leaf) and not leaf.shape:
                return float
            value = self._value_of.get(leaf, leaf)
            other = next((family for family, _ in self.families.places[value]), value)
            return value is leaf, own.get(value, other)

        return Templates(kind, self.families.index_names)

    def _leaf(self, card: Card, leaf: Node) -> Node:
        if not isinstance(leaf, Varied):
            return leaf
        families, counters, last = self.families, card.counters, leaf.table[-1]
        if is_constant(last):
            values = np.array([x.value for x in leaf.table])
            are_integers = np.all(abs(values) < 2**31) and not np.any(values % 1.0)
            if text := are_integers and families.sum_of(values.astype(int), counters):
                return Symbol(text if text.isidentifier() else f"({text})", leaf)
        table = np.array([self._value_of.get(x, x) for x in leaf.table])
        family, keys = families.find(table, counters) or families.add(table, counters, "k")
        name = family.name if family in self._in_place else family.item(keys)
        return Symbol("d" * (last in self._value_of) + name, leaf)

    # Sums over the turns

    def _is_summed(self, step: Step) -> bool:
        """Whether several turns of one card read it."""
        readers = collections.Counter(self.card_of[x] for x in self.captions.users[step])
        return max(readers.values(), default=0) >= LEAST

    def _summed(self, card: Card) -> Formula:
        """The gradient of what every turn reads: `dW = Σ dZ[t] @ h[t-1].T`."""
        uses: dict[tuple[Card, int], dict[Step, Step]] = collections.defaultdict(dict)
        own = set(card.steps)
        for user in dict.fromkeys(x for step in card.steps for x in self.captions.users[step]):
            for i, target in enumerate(x for x in user.inputs if x in own):
                uses[self.card_of[user], i][user] = target
        terms: list[tuple[str, str]] = []  # "Σ " or nothing, and an update: "dW += ..."
        over, remarks = list[str](), list[str]()
        for (reader, i), targets in uses.items():
            if i >= LEAST:  # one step reads many turns, as their stack does
                terms += [("", f"d{card.name} += …")] * (i == LEAST)
            elif len(targets) < LEAST:
                sent = filter(None, [self._sent(*pair) for pair in targets.items()])
                terms += [("", self.captions.statements(line)) for line in sent]
            elif lines := self._sample(reader, targets):
                term = self._typical(reader, lines)
                terms.append(("Σ ", term.text))
                over += [x.name for x in reader.counters if np.ptp(x.values[[*lines]])]
                remarks += term.remarks
        start = f"d{card.name} += "
        if all(update.startswith(start) and "\n" not in update for _, update in terms):
            parts = [(sign, update.removeprefix(start)) for sign, update in terms]
            total = " + ".join(f"Σ ({x})" if sign and _is_sum(x) else sign + x for sign, x in parts)
            text, words = f"d{card.name} = {total.replace('+ -', '- ') or 0}", "summed over"
            over = [x for x in over if not card.family or x not in card.family.counters]
        else:  # what goes to a part of the array is no term of a plain sum
            text = "\n".join(x if sign else f"once: {x}" for sign, x in terms)
            words = "from zeros, for each"
        return Formula(text, [f"{words} {', '.join(dict.fromkeys(over))}"] * bool(over) + remarks)

    def _sample(self, reader: Card, targets: Mapping[Step, Step]) -> dict[int, Assign]:
        """What some turns send. Not the result, whose gradient of 1 drops out."""
        turns = [k for k in _regular_turns(reader) if reader.steps[k] in targets]
        sample = sorted({*turns[:SAMPLE], *turns[:: -1 - len(turns) // SAMPLE]})
        steps = {k: x for k in sample if (x := reader.steps[k]) is not self.captions.steps[-1]}
        return {k: line for k, x in steps.items() if (line := self._sent(x, targets[x]))}

    def _sent(self, user: Step, target: Step) -> Assign | None:
        rule = next((x for x in self._rules(user) if x.target is target), None)
        return rule and Assign(target.gradient_symbol, rule.formula, "+=")


def _regular_turns(card: Card) -> range:
    """A first turn that starts from a plain number may lack terms, and is left out."""
    carried = card.frame.carried.values() if card.frame else ()
    initial = [x for y in carried if y.family is card.family or not y.in_place for x in y.initial]
    skips = len(card.steps) > LEAST and not all(isinstance(x, Symbol) for x in initial)
    return range(skips, len(card.steps))


def _is_sum(text: str) -> bool:
    while (outer := re.sub(r"\([^()]*\)|\[[^][]*\]", "", text)) != text:
        text = outer
    return " + " in text or " - " in text
