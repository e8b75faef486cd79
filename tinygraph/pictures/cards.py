"""The look of one card, as a Graphviz HTML-like label: the value above, the gradient below."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np

from ..engine.op import Array
from ..formulas.steps import Step
from . import numbers
from .captions import WHERE, Captions
from .folding import Card, Frame, StandIn
from .indexed import Formula, Indexed
from .lettering import LARGE, MONOSPACE, WIDTH, table, text, wrapped

# Blue, grey and orange stay apart without colour vision, and no meaning rests on colour alone.
INK, FAINT, BORDER = "#16202a", "#4d5966", "#8593a1"
FORWARD, BACKWARD = "#566573", "#d95f0e"
GRADIENT_INK, GRADIENT_FILL = "#963400", "#ffecdc"
FILLS = {"parameter": "#d9eafb", "data": "#eceff2", "step": "#ffffff", "result": "#fff3c4"}
LOOP, LOOP_FILL = "#2f5d50", "#f3f8f5"
ALARM = "#b00020"
BADGES = {
    "vanishing": ("▼ vanishing", "#31499c"),
    "zero": ("▼ all zero", "#31499c"),
    "cancels": ("0: its terms cancel", FAINT),
    "exploding": ("▲ exploding", ALARM),
    "infinite": ("▲ infinite", ALARM),
    "NaN": ("✗ NaN", INK),
    "wrong": ("✗ wrong", ALARM),
    "inherited": ("← inherited error", "#6b5b00"),
    "right": ("✓ right", "#00695c"),
}

BARS, BAR_WIDTH = 8, 90
CHARTED = 30  # a gradient that changes by this factor along a loop is charted


def step_label(
    formulas: Indexed, card: Card, show: str, mark: tuple[str, str] | None, part_id: str
) -> str:
    """`part_id` names the gradient's part of the SVG, which the step-through page reveals."""
    captions, steps = formulas.captions, card.steps[-1:] if card.in_place else card.steps
    if show == "backward":
        rows = _formula(Formula(card.name), INK)
        rows += [text(_shapes(steps), FAINT)] if np.ndim(steps[0].value) else []
    else:
        rows = _formula(formulas.forward(card), INK) + _values(steps, card.in_place)
    # A mistake comes first, and then what the gradient should be.
    verdict, is_wrong = _verdict(*mark) if mark else [], bool(mark and mark[0] == "wrong")
    rows += verdict if is_wrong else []
    if show != "forward" and (lines := [x for x in steps if x.gradient is not None]):
        formula = formulas.backward(card)
        below = [text("should be", GRADIENT_INK)] if is_wrong else []
        below += _formula(formula, GRADIENT_INK)
        if lines[1:]:
            below += _gradients(captions, card, lines, formula.text)
        elif captions.ailments.get(lines[0]) != "cancels":
            below += _gradient(captions, lines[0], formula.text)
        rows.append(_gradient_part(below + _badges(captions, lines), part_id))
    return _label(rows if is_wrong else rows + verdict)


def fold_label(captions: Captions, steps: list[Step], show: str, part_id: str) -> str:
    """Says what is folded, and charts how the gradient changes across it."""
    what = "steps" if steps[0].inputs else "inputs"
    rows = _formula(Formula(f"{len(steps):,} {what} folded"), INK)
    rows.append(text(f"{captions.name(steps[0])} … {captions.name(steps[-1])}", FAINT))
    lines = [step for step in steps if step.gradient is not None]
    if lines and show != "forward":
        rows.append(_gradient_part(_chart(captions, lines) + _badges(captions, lines), part_id))
    return _label(rows)


def stand_in_label(captions: Captions, card: StandIn) -> str:
    initial = ", ".join(captions.formula(x, brief=True) for x in card.initial[:2])
    remarks = [f"at first {initial}"] if initial else [] if card.frame else ["again"]
    return _label(_formula(Formula(card.name, remarks), INK))


def frame_label(frame: Frame) -> str:
    counters = {x.name: x.values for card in reversed(frame.cards) for x in card.counters}
    ends = lambda x: (x.min(), x.max()) if x[0] <= x[-1] else (x.max(), x.min())
    ranges = ", ".join("{} = {} … {}".format(name, *ends(x)) for name, x in counters.items())
    return _label([text(f"{frame.turns:,} times, for {ranges}", LOOP, LARGE, bold=True)])


def _label(rows: list[str]) -> str:
    return f"<{table(rows, padding=2)}>"


def _formula(formula: Formula, color: str) -> list[str]:
    whole, *parts = formula.text.split(WHERE)
    parts = [f"{'and' if k else 'where'} {part}" for k, part in enumerate(parts)]
    rows = [text(line, color, LARGE, bold=True) for line in _lines(whole, WIDTH) or [""]]
    rows += [text(line, color, bold=True) for x in parts for line in _lines(x, WIDTH + 8)]
    faint = FAINT if color == INK else color
    return rows + [text(line, faint) for x in formula.remarks for line in _lines(x, WIDTH + 10)]


def _lines(statements: str, width: int) -> list[str]:
    return [line for statement in statements.split("\n") for line in wrapped(statement, width)]


def _shapes(steps: list[Step]) -> str:
    first, *others = dict.fromkeys(numbers.shape(step.value) for step in steps)
    return f"{first} … {numbers.shape(steps[-1].value)}" if others else first


def _values(steps: list[Step], at_the_end: bool) -> list[str]:
    """For the turns of a loop, the range over all of them."""
    if not steps[1:]:
        rows = _numbers(steps[0].value, FAINT, gradient=False)
        return rows + [text("in the end", FAINT)] * (at_the_end and not np.ndim(steps[0].value))
    if not np.ndim(steps[-1].value):
        return [text(_ends([np.sum(step.value) for step in steps], 4), FAINT)]
    span = numbers.summary(np.concatenate([np.ravel(step.value) for step in steps]))
    return [text(f"{_shapes(steps)}  ·  {span}", FAINT)]


def _ends(values: Sequence[float], digits: int) -> str:
    first, *others = dict.fromkeys(numbers.number(x, digits) for x in values)
    return f"first {first}, last {numbers.number(values[-1], digits)}" if others else first


def _gradient(captions: Captions, step: Step, formula: str) -> list[str]:
    gradient = captions.gradient(step)
    if not np.ndim(gradient) and formula.endswith(f" = {numbers.number(float(gradient), 4)}"):
        return []
    # Among large arrays, sizes are easier to compare than entries.
    in_full = captions.all_small or np.size(gradient) == 1
    return _numbers(gradient, GRADIENT_INK, gradient=True, in_full=in_full)


def _gradients(captions: Captions, card: Card, lines: list[Step], formula: str) -> list[str]:
    """What is handed from turn to turn gets a chart, if its gradient grows or shrinks much."""
    gradients = [captions.gradient(step) for step in lines]
    sizes = [*map(numbers.rms, gradients)]
    is_carried = card.frame and any(x.family is card.family for x in card.frame.carried.values())
    if is_carried and not max(sizes) <= CHARTED * min(sizes):
        return _chart(captions, lines)
    if not np.ndim(gradients[-1]):
        ends = _ends([*map(np.sum, gradients)], 4)
        return [] if formula.endswith(f" = {ends}") else [text(ends, GRADIENT_INK)]
    return [text(f"rms {_ends(sizes, 2)}", GRADIENT_INK)]


def _numbers(x: Array, color: str, gradient: bool, in_full: bool = True) -> list[str]:
    if not np.ndim(x):
        return [text(numbers.number(float(x), 4), color, LARGE)]
    is_shown = in_full and x.size and numbers.is_small(x)
    rows = [[*map(numbers.number, row)] for row in np.atleast_2d(x)] if is_shown else []
    if len(rows) > 1 and len(rows[0]) > 1:
        width = max(len(n) for row in rows for n in row)
        grid = [text(" ".join(n.rjust(width) for n in row), color, face=MONOSPACE) for row in rows]
        return grid if gradient else [text(numbers.shape(x), color), *grid]
    listed = f"[{', '.join(n for row in rows for n in row)}]"
    line = listed if rows else numbers.summary(x, gradient)
    return [text(line if gradient else f"{numbers.shape(x)}  ·  {line}", color)]


def _gradient_part(rows: list[str], part_id: str) -> str:
    # Graphviz keeps the id of a table only if it has a title too.
    look = f'style="rounded" bgcolor="{GRADIENT_FILL}" id="{part_id}" title="gradient"'
    return table([table(rows)], look, padding=3)


def _badge(kind: str) -> str:
    words, color = BADGES[kind]
    return table([text(words, "white", bold=True)], f'style="rounded" bgcolor="{color}"', 3)


def _verdict(status: str, note: str) -> list[str]:
    lines = textwrap.wrap(note, WIDTH + 4, max_lines=8, placeholder=" …")
    return [_badge(status), *(text(line, BADGES[status][1], bold=True) for line in lines)]


def _badges(captions: Captions, steps: Sequence[Step]) -> list[str]:
    return [*map(_badge, ailments_of(captions, steps))]


def ailments_of(captions: Captions, steps: Sequence[Step]) -> list[str]:
    """One step whose gradient is zero, such as a loop's first, is no reason for a badge."""
    found = {captions.ailments.get(step) for step in steps if step.gradient is not None}
    found -= {"zero", "cancels"} if None in found else set()
    return [ailment for ailment in BADGES if ailment in found]


def _chart(captions: Captions, steps: Sequence[Step]) -> list[str]:
    """Bars for the last step, the first, and some between."""
    picks = np.linspace(len(steps) - 1, 0, len(steps) if len(steps) <= BARS + 2 else BARS).round()
    steps = [steps[int(k)] for k in picks]
    sizes, rows = [numbers.rms(captions.gradient(step)) for step in steps], []
    for step, size, length in zip(steps, sizes, numbers.bar_lengths(sizes)):
        bar = ""
        if length:
            width = max(2, round(BAR_WIDTH * length))
            bar = f'<td width="{width}" bgcolor="{BACKWARD}"></td>'
            bar = table([f'{bar}<td width="{BAR_WIDTH + 1 - width}"></td>'], padding=0)
        name, value = f"d{captions.name(step)}", numbers.number(size, 2)
        rows.append(
            f'{text(name, GRADIENT_INK)}<td cellpadding="3">{bar}</td>{text(value, GRADIENT_INK)}'
        )
    return [text("rms of the gradient, log scale", GRADIENT_INK), table(rows)]
