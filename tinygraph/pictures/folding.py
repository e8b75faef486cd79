"""Which cards a picture shows. A loop's body is drawn once, and a very long graph is folded."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..formulas.steps import Step
from .loops import Carry, Frame, Turns

LEAVES = 8  # the inputs drawn for one card; any more share a single card
CROWD = 2_500  # columns passed by arrows, in all; past this, layout is slow, so more is folded
USES, REACH = 4, 3  # an input of more cards, over more columns, gets stand-ins instead of arrows


@dataclass(eq=False)
class Fold:
    """One card for several steps."""

    steps: list[Step]


@dataclass(eq=False)
class Repeat:
    """A small stand-in: for inputs whose own card is far away, or for what a turn carries on."""

    steps: list[Step]
    carry: Carry | None = None


Card = Step | Turns | Fold | Repeat


def steps_of(card: Card) -> list[Step]:
    return [card] if isinstance(card, Step) else card.steps


@dataclass
class Plan:
    """The cards of computed steps, in forward order, and for each the cards that feed it."""

    sources: dict[Card, list[Card]] = field(default_factory=dict)
    card_of: dict[Step, Card] = field(default_factory=dict)
    column: dict[Card, int] = field(default_factory=dict)  # counted back from the result
    frames: list[Frame] = field(default_factory=list)

    def cards(self) -> list[Card]:
        feeding = ((*sources, card) for card, sources in self.sources.items())
        return list(dict.fromkeys(itertools.chain.from_iterable(feeding)))

    @functools.cached_property
    def ids(self) -> dict[Card, str]:
        """Each card's id in the SVG."""
        return {card: f"card{i}" for i, card in enumerate(self.cards())}


def plan(steps: Sequence[Step], frames: list[Frame], limit: int, focus: Step | None) -> Plan:
    """Fold a graph of more than `limit` computed cards, but never the step in `focus`."""
    result = Plan(frames=frames)
    in_loop = {x: card for frame in frames for card in frame.cards for x in card.steps}
    computed = [step for step in steps if step.inputs or step is steps[-1]]
    cards: list[Card] = [*dict.fromkeys(in_loop.get(step, step) for step in computed)]
    centre = next((in_loop.get(x, x) for x in computed if focus in (x, *x.inputs)), None)
    for shown, group in itertools.groupby(cards, _kept(cards, limit, centre).__contains__):
        run = list(group)
        fold = None if shown or len(run) == 1 else Fold([x for y in run for x in steps_of(y)])
        result.card_of |= {step: fold or card for card in run for step in steps_of(card)}

    for card in dict.fromkeys(result.card_of.values()):
        _connect(result, card, in_loop)
    column = result.column = dict.fromkeys(result.sources, 0)
    for card, sources in reversed(result.sources.items()):
        column.update({x: max(column.get(x, 0), column[card] + 1) for x in sources})
    crowd = sum(
        column[x] - column[y]
        for y in result.sources
        for x in result.sources[y]
        if x in result.sources
    )
    if crowd > CROWD:
        return plan(steps, frames, min(limit, len(cards)) // 2, focus)

    _thin_out_inputs(result, focus)
    for step in computed:  # an input that has no card goes with its first user
        result.card_of |= {x: result.card_of[step] for x in step.inputs if x not in result.card_of}
    result.card_of |= {x: result.card_of[steps[-1]] for x in steps if x not in result.card_of}
    return result


def _kept(cards: list[Card], limit: int, focus: Card | None) -> set[Card]:
    if len(cards) <= limit:
        return set(cards)
    end = max(1, limit // 4)
    at = cards.index(focus) if focus else 0
    return {*cards[:end], *cards[max(at - 1, 0) : at + 2 * bool(focus)], *cards[-end:]}


def _connect(plan: Plan, card: Card, in_loop: dict[Step, Turns]) -> None:
    """Enter the cards that feed `card`. What comes from the turn before gets a stand-in."""
    inputs = dict.fromkeys(x for step in steps_of(card) for x in step.inputs)
    sources = [plan.card_of.get(x) or in_loop.get(x, x) for x in inputs]
    if isinstance(card, Fold):
        sources = [x for x in sources if x in plan.sources]
    elif isinstance(card, Turns):
        # The last turn's inputs from the same loop are all of their usual kind.
        last = card.steps[-1].inputs
        now = {in_loop[x] for x in last if x in in_loop and in_loop[x].steps[-1] is x}
        for carry in card.frame.carries[card]:
            if not carry.source.in_place:
                initial = [x for x in inputs if x.symbol in carry.initial]
                starts = [plan.card_of.get(x) or in_loop.get(x, x) for x in initial]
                gone = {*starts, plan.card_of[carry.source.steps[0]]} - now
                gone -= {x for x in last if x in initial}  # every turn reads it too
                sources = [x for x in sources if x not in gone] + [_stand_in(plan, carry, starts)]
    sources = [x for x in sources if x in plan.sources or not steps_of(x)[0].inputs]
    plan.sources[card] = [*dict.fromkeys(sources)]


def _stand_in(plan: Plan, carry: Carry, starts: list[Card]) -> Card:
    for card in plan.sources:
        if isinstance(card, Repeat) and card.carry == carry:
            return card
    card = Repeat(carry.source.steps, carry)
    plan.sources[card] = [
        x for x in dict.fromkeys(starts) if x in plan.sources or not steps_of(x)[0].inputs
    ]
    return card


def _thin_out_inputs(plan: Plan, focus: Step | None) -> None:
    """An input of very many cards gets stand-ins, and very many inputs of one card are folded."""
    columns = collections.defaultdict(list)
    for card, sources in plan.sources.items():
        for x in sources:
            columns[x].append(plan.column[card])
    far = {x for x, at in columns.items() if len(at) > USES and max(at) - min(at) >= REACH}

    for card, sources in plan.sources.items():
        leaves = [x for x in sources if x not in plan.sources]
        repeated = [x for x in leaves if x in far and steps_of(x)[0] in plan.card_of]
        drawn = [x for x in leaves if x not in repeated]
        surplus = [x for x in drawn[LEAVES - 1 :] if x is not focus] * (len(drawn) > LEAVES)
        hidden = {*repeated, *surplus}
        sources[:] = [x for x in sources if x not in hidden]
        plan.card_of |= {step: x for x in drawn if x not in hidden for step in steps_of(x)}
        if surplus:
            sources.append(fold := Fold([step for x in surplus for step in steps_of(x)]))
            plan.card_of |= {x: fold for x in fold.steps if x not in plan.card_of}
        if repeated:
            sources.append(Repeat([steps_of(x)[0] for x in repeated]))
        plan.column |= {x: plan.column[card] + 1 for x in sources if x not in plan.column}
