"""Every way to spoil a backward pass by a single edit: in one line, or in each turn of a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...engine.node import Node
from ...formulas.steps import Step
from ...graph.rewrite import fold
from ...graph.routed import as_written
from ...source.sites import place_key
from . import mistakes
from .activations import find_activations
from .edits import MISFIT, Edit, rebuilt, spread
from .lines import NODE_COST, Formulas, Lines
from .mistakes import Kind, Scope

NEAREST = 16  # how many arrays, around a line's own, are tried as wrong operands
Group = tuple[Step, ...]  # the same step in each turn of a loop


class Candidate(NamedTuple):
    step: Step  # whose line is spoiled
    edit: Edit
    right: Node  # that line or, if there is a `sender`, the term that it sends
    wrong: Node  # the same after the edit
    changes: Formulas  # the spoiled line, and others that change with it
    sender: Step | None = None
    turns: int = 1  # how often a loop makes the mistake
    number: float | None = None  # what the edit's unknown turned out to be


class LineEdits:
    """Edits of the lines as they are printed."""

    def __init__(self, lines: Lines) -> None:
        self.lines, self.formulas = lines, lines.right
        self.activations = find_activations(lines)
        self._index = {step.symbol.name: i for i, step in enumerate(lines.derivation.steps)}
        self._scopes: dict[Step, Scope] = {}
        self._made: dict[tuple[Step, Node, Kind], list[tuple[Edit, Node]]] = {}

    def of(self, kind: Kind, suspects: Sequence[Step], formulas: Formulas) -> Iterator[Candidate]:
        """The edits of one kind, in the lines of the `suspects` as they stand in `formulas`."""
        if kind is mistakes.axis_edits:
            yield from self._along_another_axis(suspects, formulas)
        for step in suspects:
            readers = self.readers(step, formulas)
            for edit, line in self._spoiled(kind, step, formulas[step]):
                changes = {**readers, step: line}
                yield (alone := Candidate(step, edit, self.lines.right[step], line, changes))
                # A part without a name is spelled out in each line that needs it.
                if edit.old.args and (users := self.lines.users.get(edit.old, []))[1:]:
                    done = fold([formulas[s] for s in users], rebuilt, {edit.old: edit.new})
                    self.lines.work += NODE_COST * len(done)
                    if MISFIT not in (others := {s: done[formulas[s]] for s in users}).values():
                        yield alone._replace(changes=others | {step: line})

    def _along_another_axis(self, steps: Sequence[Step], formulas: Formulas) -> Iterator[Candidate]:
        """A whole normalisation, which takes several lines."""
        for axis in range(max(len(s.node.shape) for s in steps)):
            new = {s: mistakes.all_along(formulas[s], axis, self.lines) for s in steps}
            changes = {s: line for s, line in new.items() if line is not formulas[s]}
            if len(changes) > 1:
                *_, (step, line) = changes.items()
                what = f"from here on, the sums run over axis {axis} instead"
                edit = Edit("axis", what, formulas[step], line)
                yield Candidate(step, edit, formulas[step], line, changes)

    def readers(self, step: Step, formulas: Formulas) -> Formulas:
        """Lines that skip this one, as dZ2 = A2 - Y skips dA2, spelled so that they read it."""
        lines, name = self.lines, step.gradient_symbol.name
        return {
            s: long
            for s in step.inputs
            if (long := lines.step_by_step.get(s))
            and formulas.get(s) is lines.right.get(s, long)
            and name in lines.symbols(long) - lines.symbols(formulas[s])
        }

    def _spoiled(self, kind: Kind, step: Step, line: Node) -> Iterator[tuple[Edit, Node]]:
        """Each edit, with the whole line after it. A long line has more than may be wanted."""
        if (key := (step, line, kind)) in self._made:
            yield from self._made[key]
            return
        spellings, made = [line], []
        long = self.lines.step_by_step.get(step, line)
        if line is self.lines.right[step] and self.lines.symbols(long) != self.lines.symbols(line):
            spellings.append(long)
        if step not in self._scopes:
            self._scopes[step] = self._scope(step)
        for root in spellings:
            for edit in kind(root, self._scopes[step]):
                if (new := self._replaced(root, {edit.old: edit.new})) is not MISFIT:
                    made.append((edit, new))
                    yield edit, new
        self._made[key] = made

    def _replaced(self, root: Node, replacements: dict[Node, Node]) -> Node:
        if MISFIT in replacements.values():
            return MISFIT
        done = fold([root], rebuilt, dict(replacements))
        self.lines.work += NODE_COST * (4 + len(done)) * (done[root] is not MISFIT)
        return done[root]

    def _scope(self, step: Step) -> Scope:
        """The arrays that are made near those that the line reads, and the last few gradients."""
        lines, steps = self.lines, self.lines.derivation.steps
        read = {step.symbol.name, *lines.symbols(lines.right[step])}
        own = sorted(self._index[name] for name in read if name in self._index)[:NEAREST]
        around = {i for at in own for i in range(len(steps))[max(at - NEAREST, 0) : at + NEAREST]}
        nearest = sorted(around, key=lambda i: (min(abs(i - at) for at in own), i))[:NEAREST]
        before = lines.order[: lines.position[step]][-4 * NEAREST :]
        gradients = [s.gradient_symbol for s in before if not s.is_parameter][-4:]
        gradients += [s.gradient_symbol for s in before if s.is_parameter][-1:] * step.is_parameter
        return Scope(lines, [steps[i].symbol for i in nearest] + gradients, self.activations)


class Term(NamedTuple):
    """What `user` sends to `step`; or, if those two are one, its whole line."""

    step: Step
    root: Node
    user: Step


class RuleEdits(LineEdits):
    """Edits of what one op sends to one operand. They need a derivation with a line for each op.

    A loop makes its mistake at every turn. So an edit is made alike at all the ops that come from
    one place in the user's code.
    """

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self.formulas = lines.right | lines.step_by_step
        places: dict[object, list[Step]] = {}
        for step in lines.derivation.steps:
            node = as_written(step.node)
            for place in (step.node.place, step.node.place[:2]) if step.node.place else ():
                places.setdefault((place_key(place), node.op, len(step.inputs)), []).append(step)
        self.groups = list(dict.fromkeys(map(tuple, places.values())))
        self._group_scopes: dict[Group, dict[Step, Scope]] = {}

    def of(self, kind: Kind, suspects: Sequence[Step], formulas: Formulas) -> Iterator[Candidate]:
        sent, suspected = self.lines.sent, set(suspects)
        if kind is mistakes.missing_term_edits:
            yield from super().of(kind, suspects[:1], formulas)
        for group in self.groups:
            columns = []  # one for each operand of the op
            for operand in _operands(group):
                pairs = [(s, user) for s, user in zip(operand, group) if user in sent.get(s, ())]
                columns.append([Term(s, sent[s][user], user) for s, user in pairs])
            if kind is mistakes.order_edits:  # it needs all the terms of a line
                columns.append([Term(s, formulas[s], s) for s in group if s in formulas])
            for column in columns:
                terms = [term for term in column if term.step in formulas]
                if any(term.step in suspected for term in terms):
                    yield from self._alike(kind, group, terms, formulas)

    def _alike(
        self, kind: Kind, group: Group, terms: list[Term], formulas: Formulas
    ) -> Iterator[Candidate]:
        """Each edit, made in all of these terms. A report shows the middle one."""
        if group not in self._group_scopes:
            self._group_scopes[group] = dict(zip(group, self._scopes_of(group)))

        def edits_of(step: Step, root: Node, user: Step) -> Iterator[Edit]:
            if kind is mistakes.missing_term_edits:
                rest = root if len(self.lines.sent[step]) == 1 else spread(0.0, root)
                yield Edit("missing-term", mistakes.TERM_LEFT_OUT, root, rest, [root], False)
            yield from kind(root, self._group_scopes[group][user])

        step, root, user = terms[middle := len(terms) // 2]
        if not root.args and len(self.lines.sent.get(step, ())) == 1:  # it only hands a gradient on
            return
        tried = {hash(x.tobytes()) for x in [self.lines.evaluate(root)] if x is not None}
        for alike in zip(*[edits_of(*term) for term in terms]):
            # One turn shows if the edit is worth running: it must fit, and give new numbers.
            shown = alike[middle]
            value = self.lines.evaluate(self._replaced(root, {shown.old: shown.new}))
            if value is None or value.shape != root.shape:
                continue
            if (numbers := hash(value.tobytes())) in tried and not shown.trial:
                continue
            tried.add(numbers)
            new: dict[Step, dict[Node, Node]] = {term.step: {} for term in terms}
            for term, edit in zip(terms, alike):
                new[term.step][term.root] = self._replaced(term.root, {edit.old: edit.new})
            changes = {s: self._replaced(formulas[s], new[s]) for s in new}
            sender = None if user is step else user
            if MISFIT not in changes.values():
                yield Candidate(step, shown, root, new[step][root], changes, sender, len(terms))

    def _scopes_of(self, group: Group) -> list[Scope]:
        """For each turn of a loop, the arrays that play the same parts in it."""
        middle, operands = group[len(group) // 2], _operands(group)
        shapes = {step.node.shape for step in (middle, *middle.inputs)}
        same_loop = [other for other in self.groups if len(other) == len(group)]
        roles = dict.fromkeys(role for other in same_loop for role in (other, *_operands(other)))

        def distance(role: Group) -> tuple[bool, int]:
            is_shifted = any(role[1:] == x[:-1] or role[:-1] == x[1:] for x in operands)  # h[t + 1]
            return not is_shifted, abs(role[len(role) // 2].node.serial - middle.node.serial)

        nearest = sorted((x for x in roles if x[-1].node.shape in shapes), key=distance)[:NEAREST]
        arrays = [[role[k].symbol for role in nearest] for k in range(len(group))]
        return [Scope(self.lines, x, self.activations) for x in arrays]


def _operands(group: Group) -> list[Group]:
    return list(zip(*[step.inputs for step in group]))
