"""Which cards a picture shows. A loop's body is drawn once, and a very long graph is folded."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..engine.node import Node
from ..formulas.loops.counters import Counter
from ..formulas.loops.families import Family
from ..formulas.steps import Step

LEAVES = 8  # the inputs drawn for one card; any more share a single card
CROWD = 2_500  # columns passed by arrows, in all; past this, layout is slow, so more is folded
USES, REACH = 4, 3  # an input of more cards, over more columns, gets stand-ins instead of arrows


@dataclass(eq=False)
class Card:
    """Shows one step or, inside a frame, the same step in every turn of a loop."""

    steps: list[Step]
    name: str = ""  # Z1, or Z[l]
    frame: Frame | None = None
    family: Family | None = None
    counters: Sequence[Counter] = ()  # with their values at each step
    in_place: bool = False  # a running sum, or an array that is filled: it goes without an index

    def only(self, which: Sequence[int]) -> Card:
        counters = [x._replace(values=x.values[[*which]]) for x in self.counters]
        return replace(self, steps=[self.steps[k] for k in which], counters=counters)


class Fold(Card):
    """One card for many different steps."""


@dataclass(eq=False)
class StandIn(Card):
    """A small card for inputs whose own is far away or, in a frame, for an earlier turn's value."""

    initial: tuple[Node, ...] = ()  # what the first turns read in its place, as formulas


@dataclass(eq=False)
class Frame:
    """A loop's cards: its steps, and the inputs of which each turn has its own."""

    turns: int
    cards: list[Card] = field(default_factory=list)
    carried: dict[Step, StandIn] = field(default_factory=dict)  # by the step that is read last


@dataclass
class Plan:
    """The cards of computed steps, in forward order, and for each the cards that feed it."""

    sources: dict[Card, list[Card]] = field(default_factory=dict)
    card_of: dict[Step, Card] = field(default_factory=dict)
    column: dict[Card, int] = field(default_factory=dict)  # counted back from the result

    @functools.cached_property
    def ids(self) -> dict[Card, str]:
        """All the cards, each with its id in the SVG."""
        cards = dict.fromkeys(x for card, sources in self.sources.items() for x in (*sources, card))
        return {card: f"card{i}" for i, card in enumerate(cards)}


def plan(own: Mapping[Step, Card], limit: int, focus: Step | None) -> Plan:
    """Fold a graph of more than `limit` computed cards, but never the step in `focus`.

    `own` has the card of each step, in forward order.
    """
    result, root = Plan(), [*own][-1]
    computed = [step for step in own if step.inputs or step is root]
    cards = [*dict.fromkeys(own[step] for step in computed)]
    centre = next((own[x] for x in computed if focus in (x, *x.inputs)), None)
    for shown, group in itertools.groupby(cards, _kept(cards, limit, centre).__contains__):
        run = list(group)
        fold = None if shown or len(run) == 1 else Fold([x for y in run for x in y.steps])
        result.card_of |= {step: fold or card for card in run for step in card.steps}

    for card in dict.fromkeys(result.card_of.values()):
        _connect(result, card, collections.ChainMap(result.card_of, own))  # type: ignore[arg-type]
    column = result.column = dict.fromkeys(result.sources, 0)
    for card, sources in reversed(result.sources.items()):
        column.update({x: max(column.get(x, 0), column[card] + 1) for x in sources})
    arrows = [(x, y) for y, xs in result.sources.items() for x in xs if x in result.sources]
    if sum(column[x] - column[y] for x, y in arrows) > CROWD:
        return plan(own, min(limit, len(cards)) // 2, focus)

    _thin_out_inputs(result, focus)
    for step in computed:  # an input that has no card goes with its first user
        result.card_of |= {x: result.card_of[step] for x in step.inputs if x not in result.card_of}
    result.card_of |= {x: result.card_of[root] for x in own if x not in result.card_of}
    return result


def _kept(cards: list[Card], limit: int, focus: Card | None) -> set[Card]:
    if len(cards) <= limit:
        return set(cards)
    end = max(1, limit // 4)
    at = cards.index(focus) if focus else 0
    return {*cards[:end], *cards[max(at - 1, 0) : at + 2 * bool(focus)], *cards[-end:]}


def _connect(plan: Plan, card: Card, card_of: Mapping[Step, Card]) -> None:
    """Enter the cards that feed `card`. What comes from an earlier turn gets a stand-in."""
    carried, last = card.frame.carried if card.frame else {}, card.steps[-1].inputs
    inputs = dict.fromkeys(x for step in card.steps for x in step.inputs)
    stand_ins = [carried[x] for x in last if x in carried and not carried[x].in_place]
    for stand_in in stand_ins:
        initial = [x for x in inputs if x.symbol in stand_in.initial]
        plan.sources.setdefault(stand_in, _drawn(plan, [card_of[x] for x in initial]))
    # The last turn shows which of these the card reads in its own turn too.
    replaced = {x for y in stand_ins for x in (*y.initial, *[step.symbol for step in y.steps])}
    now = {x for x in last if x not in carried}
    sources = [card_of[x] for x in inputs if x in now or x.symbol not in replaced]
    if isinstance(card, Fold):
        sources = [x for x in sources if x in plan.sources]
    plan.sources[card] = _drawn(plan, [*sources, *stand_ins])


def _drawn(plan: Plan, sources: list[Card]) -> list[Card]:
    """Arrows come only from inputs and from earlier cards."""
    return [x for x in dict.fromkeys(sources) if x in plan.sources or not x.steps[0].inputs]


def _thin_out_inputs(plan: Plan, focus: Step | None) -> None:
    """An input of very many cards gets stand-ins, and very many inputs of one card are folded."""
    columns = collections.defaultdict(list)
    for card, sources in plan.sources.items():
        for x in sources:
            columns[x].append(plan.column[card])
    far = {x for x, at in columns.items() if len(at) > USES and max(at) - min(at) >= REACH}

    for card, sources in plan.sources.items():
        leaves = [x for x in sources if x not in plan.sources]
        repeated = [x for x in leaves if x in far and x.steps[0] in plan.card_of]
        drawn = [x for x in leaves if x not in repeated]
        surplus = [x for x in drawn[LEAVES - 1 :] if x.steps != [focus]] * (len(drawn) > LEAVES)
        hidden = {*repeated, *surplus}
        sources[:] = [x for x in sources if x not in hidden]
        plan.card_of |= {step: x for x in drawn if x not in hidden for step in x.steps}
        if surplus:
            sources.append(fold := Fold([step for x in surplus for step in x.steps]))
            plan.card_of |= {x: fold for x in fold.steps if x not in plan.card_of}
        if repeated:
            name = ", ".join([x.name for x in repeated[:4]] + ["…"] * (len(repeated) > 4))
            sources.append(StandIn([x.steps[0] for x in repeated], name))
        plan.column |= {x: plan.column[card] + 1 for x in sources if x not in plan.column}
