"""The formulas on the cards. A loop's card has one for all turns, in terms of the counters."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..engine.node import Node, topological_order
from ..formulas.expressions import Symbol
from ..formulas.loops.template import Templates, Varied
from ..formulas.output.statements import Assign
from ..formulas.steps import Step
from ..graph.build import is_constant
from .loops import LEAST, Frame, Frames, Turns
from .numbers import number

EXCEPTIONS = 3  # turns whose formula is given apart
SAMPLE = 20


class Formula(NamedTuple):
    text: str
    remarks: Sequence[str] = ()  # in small print


class Indexed:
    def __init__(self, frames: Frames) -> None:
        self.captions, self.families = frames.captions, frames.families
        cards = [card for frame in frames.all for card in frame.cards]
        self.card_of = {step: card for card in cards for step in card.steps}
        self._in_place = {card.item.family for card in cards if card.in_place}
        self._value_of: dict[Node, Node] = {
            step.gradient_symbol: step.symbol for step in self.captions.steps
        }
        self._named = len(self.families.all)  # any later family is of numbers
        self._rules = functools.cache(self.captions.derivation.local_rules)
        self._templates = functools.cache(
            lambda frame: Templates(functools.partial(self._kind, frame), frames.index_names)
        )

    def name(self, card: Step | Turns) -> str:
        if isinstance(card, Step) or card.in_place:
            return self.captions.name(card) if isinstance(card, Step) else card.item.family.name
        return card.item.family.item(card.item.keys)

    def forward(self, card: Step | Turns) -> Formula:
        step = card if isinstance(card, Step) else card.steps[-1]
        if step.forward is None:  # an input, such as the x[t] that the source calls data[t + 1]
            meaning = card.item.family.meaning if isinstance(card, Turns) else None
            meaning = None if step.is_parameter else meaning
            return Formula(
                self.name(card), [meaning] if meaning and not meaning.isidentifier() else []
            )
        line = lambda step: Assign(step.symbol, self.captions.forward_formula(step))
        if isinstance(card, Step):
            return Formula(self.captions.statements(line(step)))
        return self._typical(card, {k: line(card.steps[k]) for k in self._turns(card)})

    def backward(self, card: Step | Turns) -> Formula:
        if isinstance(card, Turns) and card.in_place:
            card = card.steps[-1]
        step = card if isinstance(card, Step) else card.steps[len(card.steps) // 2]
        if step.gradient and step.gradient.name == step.gradient_symbol.name:
            return Formula(f"d{self.name(card)} (given)")
        if self._is_summed(step):
            return self._summed(card)
        if isinstance(card, Step):
            line = Assign(step.gradient_symbol, self.captions.gradient_formula(step))
            return Formula(self.captions.statements(line))
        steps = {k: card.steps[k] for k in self._turns(card)}
        lines = {k: Assign(x.gradient_symbol, x.gradient) for k, x in steps.items() if x.gradient}
        return self._typical(card, lines, is_gradient=True) if lines else Formula("")

    def notes(self) -> list[str]:
        """The numbers that follow no rule, and that have no name in the source."""
        notes = []
        for family in self.families.all[self._named :]:
            values = [family.members[key] for key in sorted(family.members)[:4]]
            if family.meaning is not None:
                first = ", ".join(self._text_of(x) for x in values)
                notes.append(f"{family.item(family.counters)} changes with the turn: {first}, …")
        return notes

    def _text_of(self, x: Node | int) -> str:
        return self.captions.formula(x, brief=True) if isinstance(x, Node) else number(x)

    def _turns(self, card: Turns) -> range:
        """A first turn that starts from a plain number may lack terms, and is left out."""
        carries = card.frame.all_carries
        initial = [
            x for y in carries if y.source is card or not y.source.in_place for x in y.initial
        ]
        skips = len(card.steps) > LEAST and not all(isinstance(x, Symbol) for x in initial)
        return range(skips, len(card.steps))

    # One formula for all turns

    def _typical(
        self, card: Turns, lines: Mapping[int, Assign], is_gradient: bool = False
    ) -> Formula:
        """The line of most turns, with an index for what changes. The other lines are remarks."""
        templates, alike = self._templates(card.frame), collections.defaultdict(list)
        for k, line in lines.items():
            alike[templates.form(line.value)].append(k)
        turns = max(alike.values(), key=len)
        usual, rest = card.only(turns), sorted(set(lines) - set(turns))
        leaf = functools.partial(self._leaf, usual)
        *sides, operators = zip(*[lines[k] for k in turns])
        target, value = [
            self.families.in_counters(templates.merged(x), usual.counters, leaf) for x in sides
        ]
        text = self.captions.statements(Assign(target, value, operators[0]))

        if turns[1:] and any(x in self._value_of for x in topological_order([sides[1][0]])):
            rest = [k for k in rest if not self._is_shortened(card, k)]
        if rest[EXCEPTIONS:]:
            return Formula(text, [f"in {len(turns):,} of {len(lines):,} turns"])
        own = lambda k: (
            self.backward(card.steps[k]).text if is_gradient else self.captions.statements(lines[k])
        )
        return Formula(text, [f"{_when(card, k)}: {own(k)}" for k in rest])

    def _kind(self, frame: Frame, leaf: Node) -> Hashable:
        """Equal for the leaves that one indexed name can stand for."""
        if is_constant(leaf) and not leaf.shape:
            return float
        families = [x for x, _ in self.families.places[self._value_of.get(leaf, leaf)]]
        if not families:
            return leaf
        family = next(
            (x.item.family for x in frame.cards if x.item.family in families), families[0]
        )
        # States that start from the same array cannot be told apart in the first turn.
        start = next((x.initial for x in frame.all_carries if x.source.item.family is family), ())
        return leaf in self._value_of, start or family

    def _leaf(self, card: Turns, leaf: Node) -> Node:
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

    def _is_shortened(self, card: Turns, k: int) -> bool:
        """Whether its formula differs only in that the gradient which it gets is a known number."""
        users, usual = [self.captions.users[card.steps[i]] for i in (k, len(card.steps) // 2)]
        formulas = [user.gradient for user in users if user.gradient]
        is_known = any(not any(x.name for x in topological_order([g])) for g in formulas)
        return is_known and len(users) == len(usual) and all(x in self.card_of for x in users)

    # Sums over the turns

    def _is_summed(self, step: Step) -> bool:
        """Whether several turns of one card read it."""
        cards = [self.card_of[x] for x in self.captions.users[step] if x in self.card_of]
        return max(collections.Counter(cards).values(), default=0) >= LEAST

    def _summed(self, card: Step | Turns) -> Formula:
        """The gradient of what every turn reads: `dW = Σ dZ[t] @ h[t-1].T`."""
        targets = [card] if isinstance(card, Step) else card.steps
        uses: dict[Step | Turns, list[tuple[Step, Step]]] = collections.defaultdict(list)
        for target in targets:
            for user in self.captions.users[target]:
                uses[self.card_of.get(user, user)].append((user, target))
        terms: list[tuple[str, str]] = []  # "Σ " or nothing, and an update: "dW += ..."
        over, remarks = list[str](), list[str]()
        for reader, pairs in uses.items():
            if isinstance(reader, Step) or len(pairs) < LEAST or len(dict(pairs)) < len(pairs):
                sent = filter(None, [self._sent(*pair) for pair in pairs])
                terms += [("", self.captions.statements(line)) for line in sent]
            elif lines := self._sample(reader, dict(pairs)):
                term = self._typical(reader, lines)
                terms.append(("Σ ", term.text))
                over += [x.name for x in reader.counters if np.ptp(x.values[[*lines]])]
                remarks += term.remarks
        start = f"d{self.name(card)} += "
        if all(update.startswith(start) and "\n" not in update for _, update in terms):
            parts = [(sign, update.removeprefix(start)) for sign, update in terms]
            total = " + ".join(f"Σ ({x})" if sign and _is_sum(x) else sign + x for sign, x in parts)
            text, words = f"d{self.name(card)} = {total.replace('+ -', '- ') or 0}", "summed over"
            over = [x for x in over if isinstance(card, Step) or x not in card.item.family.counters]
        else:  # what goes to a part of the array is no term of a plain sum
            text = "\n".join(x if sign else f"once: {x}" for sign, x in terms)
            words = "from zeros, for each"
        return Formula(text, [f"{words} {', '.join(dict.fromkeys(over))}"] * bool(over) + remarks)

    def _sample(self, reader: Turns, targets: Mapping[Step, Step]) -> dict[int, Assign]:
        """What some turns send. Not the result, whose gradient of 1 drops out."""
        last = self.captions.steps[-1]
        turns = [k for k in self._turns(reader) if reader.steps[k] in targets]
        sample = sorted({*turns[:SAMPLE], *turns[:: -1 - len(turns) // SAMPLE]})
        steps = {k: reader.steps[k] for k in sample if reader.steps[k] is not last}
        return {k: line for k, x in steps.items() if (line := self._sent(x, targets[x]))}

    def _sent(self, user: Step, target: Step) -> Assign | None:
        rule = next((x for x in self._rules(user) if x.target is target), None)
        return rule and Assign(target.gradient_symbol, rule.formula, "+=")


def _when(card: Turns, k: int) -> str:
    ends = {0: "first", len(card.steps) - 1: "last"}
    return ends.get(k) or ", ".join(f"{x.name} = {x.values[k]}" for x in card.counters)


def _is_sum(text: str) -> bool:
    while (outer := re.sub(r"\([^()]*\)|\[[^][]*\]", "", text)) != text:
        text = outer
    return " + " in text or " - " in text
