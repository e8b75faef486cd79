"""Cards and arrows as a `graphviz.Digraph`: a row of steps, with parameters above and below."""

from __future__ import annotations

import collections
import re
import textwrap
from collections.abc import Mapping

import graphviz
import numpy as np

from ..formulas.expressions import NamedNumber
from ..formulas.output.text import is_printed_one_hot
from ..formulas.steps import Step
from ..graph.order import topological_order
from . import cards
from .ailments import DRIFT
from .captions import Captions
from .cards import BACKWARD, FORWARD
from .folding import Card, Fold, Frame, Plan, StandIn
from .indexed import Indexed
from .lettering import FONT, table, text

STATUSES = ("wrong", "inherited", "right")  # the gravest first

Marks = Mapping[Step, tuple[str, str]]


def node_ids(plan: Plan) -> dict[Card, str]:
    """A card goes by its tensor's name if that is a plain word, so that users can restyle it."""
    ids = {}
    for i, card in enumerate(plan.ids):
        name = card.steps[0].key[1:] if type(card) is Card and not card.frame else ""
        ids[card] = name if re.fullmatch(r"\w{1,60}", name) else f"card {i}"
    return ids


def digraph(formulas: Indexed, plan: Plan, show: str, marks: Marks) -> graphviz.Digraph:
    graph = graphviz.Digraph(
        "tinygraph",
        graph_attr={
            "rankdir": "LR", "nodesep": "0.5", "ranksep": "0.55", "pad": "0.25",
            "bgcolor": "white", "fontname": FONT,
        },
        node_attr={
            "shape": "box", "style": "rounded,filled", "margin": "0.06,0.04", "color": cards.BORDER,
            "penwidth": "1.3", "fontname": FONT,
        },
        edge_attr={"penwidth": "1.8", "arrowsize": "0.8", "fontname": FONT},
    )  # fmt: skip
    ids = node_ids(plan)
    if not any(map(_is_array, ids)):  # a circuit's arrows slant, and need more room
        graph.graph_attr.update(nodesep="0.3", ranksep="0.8")
    for card, svg_id in plan.ids.items():
        graph.node(ids[card], id=svg_id, **_node(formulas, card, show, marks, f"gradient-{svg_id}"))
    graph.graph_attr["label"] = _legend(formulas, plan, show)
    _add_frames(graph, plan, ids, _add_arrows(graph, plan, ids, show))
    return graph


def _add_arrows(
    graph: graphviz.Digraph, plan: Plan, ids: dict[Card, str], show: str
) -> dict[Card, list[Card]]:
    """Returns, for each card, the inputs that are to stand above and below it."""
    columns: dict[Card, list[Card]] = {}
    placed: set[Card] = set()
    uses = collections.Counter(x for sources in plan.sources.values() for x in sources)
    for card, sources in plan.sources.items():
        beside = columns[card] = _beside(card, sources, plan, uses)
        above = beside[:1] if beside[1:] or placed.isdisjoint(sources) else []
        placed.update(beside)
        for source in sources:
            flows = show != "forward" and _has_gradient(source) and _has_gradient(card)
            # In a framed column, dot puts the head of an edge above its tail.
            tail, head = (card, source) if source in above else (source, card)
            # A heavy edge is kept straight, which puts the layers of a network in one row.
            is_next = plan.column[source] == plan.column[card] + 1 and source not in beside
            weight = "8" if is_next and _is_array(source) else "1"
            look = _arrows(show, flows, source in above)
            look["class"] = f"{plan.ids[card]} from-{plan.ids[source]} {look['class']}"
            graph.edge(ids[tail], ids[head], weight=weight, **look)
    return columns


def _frames(plan: Plan) -> dict[Card, Frame | None]:
    """The loop around each card. An input that only one loop reads goes inside it."""
    starts: dict[Frame | None, int] = {}
    for card in plan.sources:
        starts[card.frame] = max(starts.get(card.frame, 0), plan.column[card])
    readers = collections.defaultdict(set)
    for card, sources in plan.sources.items():
        # But what the first turn starts from stays before the frame, if it can.
        is_entrance = isinstance(card, StandIn) and plan.column[card] == starts[card.frame]
        for source in sources:
            readers[source].add(None if is_entrance else card.frame)
    inside = {x: at.pop() for x, at in readers.items() if x not in plan.sources and len(at) == 1}
    return {card: card.frame or inside.get(card) for card in plan.ids}


def _add_frames(
    graph: graphviz.Digraph, plan: Plan, ids: dict[Card, str], columns: dict[Card, list[Card]]
) -> None:
    beside = {x for column in columns.values() for x in column}
    framed: dict[Frame | None, list[list[str]]] = collections.defaultdict(list)
    for card, frame in _frames(plan).items():
        if card not in beside:
            framed[frame].append([ids[x] for x in (card, *columns.get(card, ()))])
    _add_columns(graph, framed.pop(None, []))
    for i, (frame, members) in enumerate(framed.items()):
        assert frame is not None
        look = {
            "label": cards.frame_label(frame), "style": "rounded,filled", "color": cards.LOOP,
            "fillcolor": cards.LOOP_FILL, "penwidth": "1.5", "margin": "16", "class": "loop",
            "labeljust": "l",
        }  # fmt: skip
        with graph.subgraph(name=f"cluster loop {i}", graph_attr=look) as box:
            for member in members:
                box.node(member[0])
            _add_columns(box, members)


def _add_columns(graph: graphviz.Digraph, columns: list[list[str]]) -> None:
    """An invisible frame keeps other cards and arrows from coming between those of a column."""
    look = {"style": "invis", "margin": "0", "label": "", "class": ""}
    for members in columns:
        if members[1:]:
            with (
                graph.subgraph(name=f"cluster column {members[0]}", graph_attr=look) as box,
                box.subgraph(graph_attr={"rank": "same"}) as column,
            ):
                for member in members:
                    column.node(member)


def _is_array(card: Card) -> bool:
    return np.ndim(card.steps[-1].value) > 0


def _has_gradient(card: Card) -> bool:
    return any(step.gradient is not None for step in card.steps)


def _beside(card: Card, sources: list[Card], plan: Plan, uses: Mapping[Card, int]) -> list[Card]:
    """The inputs that go straight above and below `card`. A circuit of scalars stays a tree."""
    result, last = next(reversed(plan.sources.items()))
    # A weight stays beside its layer, even if a penalty in the loss reads it too.
    penalised = {x for x in last if _has_gradient(x)} if card is not result else set()
    own = [x for x in sources if x not in plan.sources and uses[x] == 1 + (x in penalised)]
    own = [x for x in own if x.frame is card.frame or (type(x) is Card and not x.frame)]
    if isinstance(card, StandIn):
        return []
    if not (any(map(_is_array, sources)) or card.frame):
        return [x for x in own if isinstance(x, StandIn)]
    if len(own) == len(sources) and own:  # the first step: its data starts the row
        own.remove(next((x for x in own if not _has_gradient(x)), own[0]))
    return sorted(own, key=lambda x: not _has_gradient(x))[:2]


def _arrows(show: str, flows: bool, reverse: bool) -> dict[str, str]:
    """One edge stands for both arrows. Rendering parts them: see `render.py`."""
    along, against = ("back", "forward") if reverse else ("forward", "back")
    if flows and show == "both":
        colors = (BACKWARD, FORWARD) if reverse else (FORWARD, BACKWARD)
        passes = "backward forward" if reverse else "forward backward"
        return {"dir": "both", "color": ":".join(colors), "class": passes}
    if flows:
        return {"dir": against, "color": BACKWARD, "class": "backward"}
    if show == "backward":
        return {"dir": "none", "color": cards.BORDER, "style": "dotted", "class": "forward"}
    return {"dir": along, "color": FORWARD, "class": "forward"}


def _node(formulas: Indexed, card: Card, show: str, marks: Marks, part_id: str) -> dict[str, str]:
    captions, steps, dashed = formulas.captions, card.steps, "rounded,filled,dashed"
    kind = "step" if steps[0].inputs else "parameter" if steps[0].is_parameter else "data"
    if isinstance(card, Fold):
        label = cards.fold_label(captions, steps, show, part_id)
        return {"label": label, "fillcolor": cards.FILLS["step"], "style": dashed}
    if isinstance(card, StandIn):
        label = cards.stand_in_label(captions, card)
        return {"label": label, "fillcolor": cards.FILLS[kind], "style": dashed}

    found = [marks[step] for step in reversed(steps) if step in marks]
    mark = min(found, key=lambda x: STATUSES.index(x[0]), default=None)
    look = {
        "label": cards.step_label(formulas, card, show, mark, part_id),
        "fillcolor": cards.FILLS["result" if steps[-1] is captions.steps[-1] else kind],
    }
    ailments = cards.ailments_of(captions, steps) if show != "forward" else []
    trouble = mark[0] if mark else next(reversed(ailments), None)
    if trouble == "inherited":
        look.update(color=cards.BADGES[trouble][1], style=dashed, penwidth="2")
    elif trouble and trouble not in ("right", "cancels"):
        look.update(color=cards.BADGES[trouble][1], penwidth="4" if mark else "2.5")
    return look


def notes(captions: Captions, plan: Plan, show: str) -> list[str]:
    """What a reader must know that no card says."""
    found, derivation = [], captions.derivation
    count = f"{derivation.m_name} = {derivation.m}, the number of examples."
    if show == "forward":
        words = re.findall(r"\w+", captions.forward(captions.steps[-1]))
        found += [count] if derivation.m and derivation.m_name in words else []
    else:
        found += derivation.notes
        if any(step.scaled for step in derivation.lines):  # then the first note is the one on m
            if any(card.frame for card in plan.ids):
                found[0] = re.sub(
                    r"^.*? (are|is) ", "Gradients that have a part for each example are ", found[0]
                )
            found[0] = f"{derivation.m_name} = {derivation.m}. {found[0]}"
        elif derivation.m:
            found.append(count)
        if {"vanishing", "exploding"} & set(captions.ailments.values()):
            found.append(
                f"Vanishing or exploding: over {DRIFT:,.0f} times smaller or larger than the "
                "gradient that starts the backward pass."
            )
    formulas = [x.gradient for x in derivation.lines if x.gradient and show != "forward"]
    read = topological_order(formulas)
    if any(map(is_printed_one_hot, read)):
        found.append("eye(C)[y] is one-hot: 1 at each label in y, and 0 elsewhere.")
    sizes = [x for x in read if x in derivation.graph.sizes]
    named = dict.fromkeys([*derivation.graph.numbers.values(), *sizes])
    if numbers := [f"{x.name} = {x.number:.4g}" for x in named if isinstance(x, NamedNumber)]:
        found.append(f"{', '.join(numbers)}.")
    if folds := [card for card in plan.sources if isinstance(card, Fold)]:
        computed = sum(len(card.steps) for card in plan.sources if not isinstance(card, StandIn))
        folded = sum(len(fold.steps) for fold in folds)
        found.append(f"A long graph: {folded:,} of its {computed:,} steps are folded.")
    if any(isinstance(card, StandIn) and not card.frame for card in plan.ids):
        found.append("An input marked “again” has one card, whose gradient sums all its uses.")
    return found


def _legend(formulas: Indexed, plan: Plan, show: str) -> str:
    captions, keys = formulas.captions, []
    if show != "backward":
        keys.append(text("→ forward: values", FORWARD, 14, bold=True))
    if show != "forward" and captions.derivation.lines:
        result = captions.name(captions.steps[-1])
        start = f"of {result}" if captions.derivation.upstream is None else f"from d{result}"
        keys.append(text(f"← backward: gradients {start}", cards.GRADIENT_INK, 14, True))
    rows = [text("", FORWARD), table([f"<td></td>{''.join(keys)}<td></td>"])]
    sentences = notes(captions, plan, show) + formulas.notes()
    rows += [text(line, cards.FAINT) for note in sentences for line in textwrap.wrap(note, 130)]
    return f"<{table(rows, padding=2)}>"
