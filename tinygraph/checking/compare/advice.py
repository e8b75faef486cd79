"""A diagnosis in words."""

from __future__ import annotations

import math

import numpy as np

from ...engine.node import Node
from ...formulas.expressions import Symbol
from ...formulas.steps import Step
from ...graph.primitive import op_name
from ...graph.rewrite import rewrite
from ..report import Origin, Row, entry, off_by, plain_cause, symptom
from ..rounding import difference, ratio_of, relative_error
from .answers import Answer
from .candidates import Candidate
from .diagnosis import Diagnosis
from .lines import Lines

EITHER_SIDE = (
    "either side may be at fault: if you trust this gradient, check the forward pass and the loss"
)
UNNAMED = "#"  # how the name of a step starts if it got a name only to get a line


def right_row(answer: Answer, scale: float | None = None) -> Row:
    """Its `automatic` follows the answer's own convention."""
    scale = scale or answer.scale
    with np.errstate(over="ignore"):
        automatic = np.asarray(answer.true * scale)
    error, note = relative_error(answer.value, automatic), ""
    if answer.is_right and error > 0.01:
        note = "cannot tell: it is as small as its rounding error"
    elif len(answer.scales) > 1:
        note = "the true gradient" if scale == 1 else "m times the true gradient, as in the course"
    return Row(answer.key, "ok", answer.given, automatic, error, note=note)


def wrong_row(answer: Answer, diagnosis: Diagnosis) -> Row:
    """The row of an answer that differs from the automatic gradient."""
    verdict, lines = diagnosis.verdicts[answer], diagnosis.lines
    row = right_row(answer, verdict.scale)
    if source := verdict.inherits:
        row.status, row.note = "inherited", f"from {source.answer.key}"
        if source.step is not source.answer.step and not source.step.name.startswith(UNNAMED):
            row.note = f"from {source.step.key}, like {source.answer.key}"
        return row
    if not verdict.own:
        row.note = verdict.excuse
        return row

    row.status, first = "wrong", verdict.own[0].found
    row.cause, row.note = _cause_and_symptom(answer, row.automatic, first, lines.derivation.m)
    if row.cause == "unknown" and (like := _earlier_unknown(answer, diagnosis)):
        row.note = f"is wrong too, perhaps by the same mistake as {like.key}"
        return row
    for found in [mistake.found for mistake in verdict.own if mistake.found]:
        wrong, right = (_line(found.step, x, lines, found) for x in (found.wrong, found.right))
        row.details += _evidence(found, answer, lines)
        row.details += [f"yours equals  {wrong}"] * found.edit.has_formula
        row.details.append(f"it should be  {right}")
        written = wrong if found.edit.has_formula else _words(found, lines)
        row.origins.append(Origin(_key(found.step, lines), found.step.node, written, right))
    if not first:
        row.details += _worst_entry(row) + _right_lines(answer, diagnosis)
    is_first = answer is next(x for x, verdict in diagnosis.verdicts.items() if verdict.own)
    if is_first and answer.has_shape and _may_be_forward(first, diagnosis):
        row.details.append(EITHER_SIDE)
    return row


def _may_be_forward(found: Candidate | None, diagnosis: Diagnosis) -> bool:
    """Whether a slip in the forward pass or the loss, such as `/ 2 * m`, would look the same."""
    if not found or not any(answer.is_right and answer.size for answer in diagnosis.answers):
        return True
    part = (found.edit.parts or [found.edit.old])[0]
    is_penalty = found.edit.old is not found.right and not diagnosis.lines.reads_gradient(part)
    cause = found.edit.cause
    return found.step.is_parameter and (cause == "extra-term" or (cause == "scale" and is_penalty))


def _earlier_unknown(answer: Answer, diagnosis: Diagnosis) -> Answer | None:
    """An unexplained answer that rests on a line that this one needs too, and nobody handed in."""
    lines, stop = diagnosis.lines, diagnosis.handed_in | diagnosis.settled

    def unseen(step: Step) -> set[Step]:
        return set(lines.upstream(step, [lines.right], stop)) if step in lines.right else set()

    for mistake in diagnosis.mistakes:
        if mistake.answer is answer:
            break
        if not mistake.found and unseen(mistake.step) & unseen(answer.step):
            return mistake.answer
    return None


def _cause_and_symptom(
    answer: Answer, right: np.ndarray, found: Candidate | None, m: int | None
) -> tuple[str, str]:
    """A factor on the whole gradient shows even where the search has found nothing."""
    ratio = ratio_of(answer.value, right)
    if answer.value.size == 1 and not (found and found.edit.old is found.right):
        ratio = None  # one number is always some multiple of another
    cause = found.edit.cause if found else plain_cause(answer.has_shape, ratio)
    words = symptom(answer.value, right.shape, cause, ratio)
    if m and ratio and cause == "scale":
        words += ": divide by m" * math.isclose(ratio, m, rel_tol=1e-5)
        words += ": 1/m is applied twice" * math.isclose(ratio, 1 / m, rel_tol=1e-5)
    return cause, words


def _evidence(found: Candidate, answer: Answer, lines: Lines) -> list[str]:
    edit, step, texts = found.edit, found.step, []
    if found.sender and found.sender.forward:
        each = f", all {found.turns} times" if found.turns > 1 else ""
        sender, target = _text(found.sender.forward, lines), _text(step.symbol, lines)
        texts.append(f"the mistake is in what {sender} sends back to {target}{each}:")
    elif step is not answer.step:
        texts.append(f"the mistake is in {_key(step, lines)}, which comes before it:")
    if edit.parts or edit.old is not found.right or not edit.what.startswith("{"):
        texts.append(_words(found, lines))  # otherwise the two formulas say it all
    return texts


def _words(found: Candidate, lines: Lines) -> str:
    parts = [_text(x, lines) for x in found.edit.parts or (found.edit.old, found.edit.new)]
    return found.edit.what.format(old=parts[0], new=parts[-1], is_off=off_by(found.number or 1))


def _worst_entry(row: Row) -> list[str]:
    if row.manual.shape != row.automatic.shape:
        return []
    gap = difference(row.manual, row.automatic)
    at = np.argmax(gap)  # a NaN counts as the largest
    yours, right = float(row.manual.flat[at]), float(row.automatic.flat[at])
    digits = next((n for n in range(6, 17) if f"{yours:.{n}g}" != f"{right:.{n}g}"), 17)
    where = entry(row.key, at, gap.shape)
    return [f"the worst entry is {where}: {yours:.{digits}g} in place of {right:.{digits}g}"]


def _right_lines(answer: Answer, diagnosis: Diagnosis) -> list[str]:
    """The answer's formula, and those of the last few lines before it that were not handed in."""
    lines = diagnosis.lines
    if answer.step not in lines.right:
        return ["the loss has no gradient by it: the right answer is zero"]
    own, *before = lines.upstream(answer.step, [lines.right], diagnosis.handed_in)
    before = [step for step in before if lines.right[step].args][:2]
    texts = [f"it should be  {_line(own, lines.right[own], lines)}"]
    texts += [f"where         {_line(step, lines.right[step], lines)}" for step in before]
    if before and not before[0].name.startswith(UNNAMED):
        texts.append(f"hand in {before[0].key} too, to narrow the mistake down")
    return texts


def _line(step: Step, formula: Node, lines: Lines, found: Candidate | None = None) -> str:
    sign = "+=" if found and found.sender and len(lines.sent[step]) > 1 else "="
    return f"{_key(step, lines)} {sign} {_text(formula, lines)}"


def _key(step: Step, lines: Lines) -> str:
    return _text(step.gradient_symbol, lines) if step.name.startswith(UNNAMED) else step.key


def _text(formula: Node, lines: Lines) -> str:
    """An array that the user did not name is written as its formula, and its gradient as d(...)."""

    def spell(node: Node, depth: int = 3) -> Node:
        name = node.name if isinstance(node, Symbol) else ""
        step = lines.by_symbol.get(name) or lines.by_gradient.get(name)
        if not (step and step.forward and step.name.startswith(UNNAMED)):
            return node.args[0] if op_name(node) == "stop_gradient" else node
        if depth:
            (forward,) = rewrite([step.forward], lambda x: spell(x, depth - 1))
        else:  # a number tells apart the turns of a loop
            forward = Symbol(step.name, node)
        is_gradient = name in lines.by_gradient
        return Symbol(f"d({lines.derivation.text(forward)})", node) if is_gradient else forward

    return lines.derivation.text(rewrite([formula], spell)[0])
