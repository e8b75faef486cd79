"""The backward pass of a graph with loops.

It is the chain rule as in `chain.py`, except that each turn of a loop is derived by itself. A
turn takes the gradient of what it handed on from a variable, and leaves there the gradient of what
it was handed. To the gradient of what all turns read, it adds its share. So the turns read alike.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...engine.node import Node, Shape, topological_order
from ...graph.loops import Slot
from ...graph.primitive import OPS
from ..algebra.terms import ZERO, Product
from ..chain import Chain, running_rules
from ..expressions import FLOAT, Symbol
from ..output.indices import IndexNames
from ..output.statements import Assign
from ..steps import Step
from .counters import MOST_ODD_TURNS
from .finding import Nest
from .template import Templates, Varied


class Variable(Symbol):
    """Holds a gradient of `node`, or of its like in another turn. It is named at the end."""

    __slots__ = ("is_outermost", "node", "role")

    def __init__(self, node: Node, role: str, shape: Shape, is_outermost: bool) -> None:
        super().__init__("", Node(None, (), shape, FLOAT))
        self.node, self.role, self.is_outermost = node, role, is_outermost


class Repeat(NamedTuple):
    """A loop whose counters have no names yet."""

    nest: Nest
    turns: range  # of the nest's; those at either end may differ from the rest
    backwards: bool
    body: Block


class Exit(NamedTuple):
    """How a gradient leaves a turn."""

    role: str  # "carry" to the turn before, "sum" over all turns, or "each" to its own input
    of: Hashable  # a position in the body; where the sum goes; a slot


Block: TypeAlias = list[Assign | Repeat]
Key: TypeAlias = Node | Exit
Pending: TypeAlias = defaultdict[Key, list[Product]]  # the terms that have arrived


@dataclass
class Turn:
    """A turn of a loop or, with no `path`, the whole graph."""

    nodes: Sequence[Node]
    nests: Sequence[Nest]
    path: Hashable = None  # the same for every turn of one loop
    exits: dict[tuple[Node, int], Key | None] = field(default_factory=dict)
    unnamed: Sequence[Product] = ()  # gradients that are handed on as they are
    pending: Pending = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.position = {node: i for i, node in enumerate(self.nodes)} if self.path else {}

    def label(self, key: Key) -> Hashable:
        """The same for the like of a node in every turn."""
        if isinstance(key, Exit):
            return key if key.role == "sum" else (self.path, key)
        return (self.path, self.position[key]) if self.path else key


class Backward:
    def __init__(self, chain: Chain, index_names: IndexNames) -> None:
        self.chain, self.algebra, self.steps = chain, chain.algebra, chain.steps
        self.flowing = chain.numbers.flowing
        forward = {*self.steps.extra, *[step.symbol for step in self.steps.step_of.values()]}
        kind = lambda x: (x.shape, x.dtype.kind) if x in forward or isinstance(x, Varied) else x
        self.templates = Templates(kind, index_names)
        self.totals: dict[Step, list[Product]] = {}  # of the steps outside the loops
        self.blocks: list[tuple[Node, Block]] = []  # each loop, with its last node
        self.results: dict[Step, Node] = {}  # of loops, each with the last node of its loop
        self.rolled: list[Nest] = []
        self._incomplete: set[Node] = set()  # bypassed by a stable route in a loop
        self._variables: dict[Hashable, Variable] = {}
        self._sums: dict[Exit, Variable] = {}

    @running_rules()
    def derive(self, nests: Sequence[Nest]) -> None:
        order = self.chain.numbers.order
        whole = Turn([node for node in order if node.args], nests)
        whole.pending[order[-1]].append(self.chain.seed)
        self._through(whole)
        for step in self.steps:
            if not step.node.args and step.grad is not None:
                self.totals[step] = whole.pending[step.node][::-1]
        for node, parts in self.chain.bypassed.items():
            if node not in self._incomplete:
                self.totals.setdefault(self.steps.step_of[node], []).extend(parts)
            else:
                self.totals.pop(self.steps.step_of[node], None)

    def _through(self, turn: Turn) -> Block:
        """Go backwards through the nodes. What leaves the turn stays in its `pending`."""
        block: Block = []
        ends = {
            nodes[-1]: (nest, len(nest.inner) - n)
            for nest in turn.nests
            for n, nodes in enumerate(nest.loop.iterations[::-1][: MOST_ODD_TURNS + 1])
        }
        i = len(turn.nodes)
        while i:
            node = turn.nodes[i - 1]
            if node in ends and (found := _Rolling(self, turn, *ends[node]).attempt()):
                statements, turns = found
                i -= turns * len(ends[node][0].loop.body)
                block += statements
                if not turn.path:
                    self.blocks.append((node, statements))
                    self.rolled.append(ends[node][0])
                continue
            i -= 1
            if terms := turn.pending.pop(node, None):
                g = self._by_name(node, self.algebra.add(terms[::-1]), turn, block)
                self._incomplete.update(getattr(node, "bypassed", ()) if turn.path else ())
                for k in range(len(node.args)):
                    if (key := self.key(turn, node, k)) and (sent := self.chain.send(node, k, g)):
                        turn.pending[key].append(sent)
        return block

    def _by_name(self, node: Node, g: Product, turn: Turn, block: Block) -> Product:
        step = self.steps.step_of.get(node)
        if step and step.name and not turn.path:
            self.totals[step] = [g]
        if not (step and self.chain.goes_by_name(node, g)):
            return g
        if not turn.path:
            return self.chain.named_gradient(step) if step.name else g
        if g in turn.unnamed or (g.atom and isinstance(g.atom.node, Symbol) and g == g.unscaled):
            return g
        variable = self.variable(turn.label(node), node, "line")
        block.append(Assign(variable, self.algebra.write(g, node.shape)))
        return self.algebra.atom(variable)

    def key(self, turn: Turn, node: Node, k: int) -> Key | None:
        """Where the gradient of argument k goes."""
        if (node, k) in turn.exits:
            return turn.exits[node, k]
        x = node.args[k]
        if x not in self.flowing:
            return None
        return x if x.args or x not in self.steps.step_of else self.steps.step_of[x].node

    def variable(self, label: Hashable, node: Node, role: str, count: Shape = ()) -> Variable:
        key = label, role, (*count, *node.shape)
        if key not in self._variables:
            self._variables[key] = Variable(node, role, key[2], isinstance(label, Node))
        return self._variables[key]

    def form(self, block: Block) -> Hashable:
        """Equal for blocks that differ only in their indices and their forward values."""
        return tuple(
            (len(x.turns), x.backwards, self.form(x.body))
            if isinstance(x, Repeat)
            else (self.templates.form(x.target), self.templates.form(x.value), x.operator)
            for x in block
        )

    def merged(self, turns: Sequence[Block], depth: int = 0) -> Block:
        """One block for these, which have the same form. It lies `depth` loops further in."""
        block: Block = []
        for column in zip(*turns):
            if isinstance(last := column[-1], Repeat):
                block.append(last._replace(body=self.merged([x.body for x in column], depth + 1)))
            else:
                target, value = [self.templates.merged(x, depth) for x in [*zip(*column)][:2]]
                block.append(Assign(target, value, last.operator))
        return block


class _Rolling:
    """An attempt to write the first `count` turns of a loop as one. It lies within `outer`."""

    def __init__(self, backward: Backward, outer: Turn, nest: Nest, count: int) -> None:
        self.backward, self.outer, self.nest = backward, outer, nest
        self.algebra, self.loop = backward.algebra, nest.loop
        self.turns = self.loop.iterations[:count]
        last = self.turns[-1]
        self.path = (outer.label(last[-1]),)
        self.slots: dict[int, list[Slot]] = defaultdict(list)  # that read each carried position
        for slot, carried in self.loop.carried.items():
            self.slots[carried.position].append(slot)
        self.carries = {
            p: backward.variable((self.path, p), last[p], "carry") for p in sorted(self.slots)
        }
        self.sums: dict[Exit, Variable] = {}
        self.constant: dict[int, Product] = {}  # gradients that every turn hands back unchanged
        self.first: dict[int, Product] = {}  # what the carries start from
        self.own: dict[int, list[Product]] = {}  # what else arrives at the last turn
        self.lines: dict[Step, list[Product]] = {}

    def attempt(self) -> tuple[Block, int] | None:
        """The statements, and how many turns they stand for. A failure changes nothing."""
        count, flowing = len(self.turns), self.backward.flowing
        if count < 2 or any(x.lag > 1 for x in self.loop.carried.values()):
            return None
        if any(flowing[x] is None for nodes in self.turns for x in nodes):
            return None
        self._find_the_start()
        if probe := self._turn(count - 1):
            for p, carry in self.carries.items():
                is_same = probe[1].get(Exit("carry", p)) == [self.algebra.atom(carry)]
                if is_same and not self.outer.pending.get(self.turns[-2][p]):
                    self.constant[p] = self.first[p]

        derived: list[tuple[Block, Pending]] = []
        form = self.backward.form
        for k in reversed(range(count)):
            found = self._turn(k)
            if not found or (derived and form(found[0]) != form(derived[0][0])):
                break
            derived.append(found)
        if len(derived) < max(count - MOST_ODD_TURNS, 2):
            return None
        return self._finish(derived[::-1]), len(derived)

    def _find_the_start(self) -> None:
        """Of what arrives at the last turn, the part that others do not get starts the carry."""
        pending, algebra, backward = self.outer.pending, self.algebra, self.backward
        form = lambda g: backward.templates.form(algebra.write(g))
        for p in self.carries:
            last, before = self.turns[-1][p], self.turns[-2][p]
            forms, self.own[p] = [*map(form, pending.get(before, ()))], []
            rest: list[Product] = []
            for term in pending.get(last, ()):
                if is_own := form(term) in forms:
                    forms.remove(form(term))
                (self.own[p] if is_own else rest).append(term)
            self.first[p] = g = algebra.add(rest[::-1]) if rest else ZERO
            step, users = backward.steps.step_of.get(last), backward.steps.naming.syntax.users
            is_complete = not self.own[p] and all(x not in self.turns[-1] for x in users[last])
            if step and is_complete and not self.outer.path and _needs_a_line(step, g):
                self.lines[step] = [g]
                if backward.chain.goes_by_name(last, g):
                    self.first[p] = backward.chain.named_gradient(step)

    def _turn(self, k: int) -> tuple[Block, Pending] | None:
        """The statements of one turn, and what leaves it. None if it cannot be a loop's turn."""
        nodes, backward, algebra = self.turns[k], self.backward, self.algebra
        turn = Turn(nodes, self.nest.inner[k], self.path, unnamed=[*self.constant.values()])
        if not self._find_exits(turn):
            return None
        for p, node in enumerate(nodes):
            is_start = k == len(self.turns) - 1 and p in self.own
            turn.pending[node] = [*(self.own[p] if is_start else self.outer.pending.get(node, ()))]
            if p in self.carries:
                turn.pending[node].insert(0, self.constant.get(p) or algebra.atom(self.carries[p]))
        block = backward._through(turn)

        left = {key: algebra.add(x[::-1]) for key, x in turn.pending.items() if x}
        for key, total in sorted(self.sums.items(), key=lambda x: x[1].node.serial):
            if key in left:
                sign = -1 if left[key].coefficient < 0 else 1
                value = algebra.write(left[key].times(sign), total.shape)
                block.append(Assign(total, value, "+=" if sign > 0 else "-="))
        if block or len(self.constant) < len(self.carries):
            for slot in self.loop.inputs:
                if (key := Exit("each", slot)) in left:
                    part = _item(self._list(slot), k)
                    block.append(Assign(part, algebra.write(left[key], part.shape)))
        carried = []
        for p, carry in self.carries.items():
            g = left.get(Exit("carry", p))
            if p not in self.constant:
                carried.append(Assign(carry, algebra.write(g or ZERO, carry.shape)))
            elif g != self.constant[p] and any(self._flows(nodes, x) for x in self.slots[p]):
                return None
        return [*block, *self._at_once(carried)], turn.pending

    def _flows(self, nodes: Sequence[Node], slot: Slot) -> Key | None:
        return self.backward.key(self.outer, nodes[slot[0]], slot[1])

    def _find_exits(self, turn: Turn) -> bool:
        nodes = turn.nodes
        for p, slots in self.slots.items():
            handed = {nodes[i].args[k] for i, k in slots}
            is_flowing = bool(self._flows(nodes, slots[0]))
            fits = all(x.shape == nodes[p].shape and not x.weak for x in handed)
            if (len(handed) > 1 and is_flowing) or not (
                fits or (p in self.constant and not is_flowing)
            ):
                return False
            carry = Exit("carry", p) if is_flowing or p not in self.constant else None
            turn.exits.update({(nodes[i], k): carry for i, k in slots})
        for i, k in [*self.loop.invariant, *self.loop.inputs]:
            key = self._flows(nodes, (i, k))
            if key and (i, k) in self.loop.inputs:
                key = Exit("each", (i, k))
            elif key:
                if not (isinstance(key, Exit) and key.role == "sum"):
                    total = self.backward.variable(self.outer.label(key), nodes[i].args[k], "sum")
                    self.backward._sums[key := Exit("sum", key)] = total
                self.sums[key] = self.backward._sums[key]
            turn.exits[nodes[i], k] = key
        return True

    def _list(self, slot: Slot) -> Variable:
        """For the gradients of the inputs that each turn has for itself."""
        x = self.turns[-1][slot[0]].args[slot[1]]
        return self.backward.variable((self.path, slot), x, "each", (len(self.turns),))

    def _at_once(self, carried: list[Assign]) -> Iterator[Assign]:
        """Each formula means the old values. One that a later formula needs is kept until then."""
        later = []
        for i, (carry, value, _) in enumerate(carried):
            assert isinstance(carry, Variable)
            read = topological_order([x.value for x in carried[i + 1 :]])
            if carry in read:
                new = self.backward.variable(carry, carry.node, "new")
                later.append(Assign(carry, new))
                carry = new
            yield Assign(carry, value)
        yield from later

    def _finish(self, derived: list[tuple[Block, Pending]]) -> Block:
        """Hand on what leaves the loop, and write the statements that prepare for it."""
        backward, algebra, pending = self.backward, self.algebra, self.outer.pending
        skipped = len(self.turns) - len(derived)
        turns = self.turns[skipped:]
        for nodes in turns:
            for node in nodes:
                pending.pop(node, None)
        backward.totals.update(self.lines)
        backward.results.update(dict.fromkeys(self.lines, self.turns[-1][-1]))

        block: Block = []
        for key, total in sorted(self.sums.items(), key=lambda x: x[1].node.serial):
            if key in derived[-1][1]:
                goes_on = key in self.outer.exits.values()  # the outer loop's sum
                terms = pending[key if goes_on else key.of]  # type: ignore[index]
                if not goes_on and algebra.atom(total) not in terms:
                    terms.append(algebra.atom(total))
                    block.append(Assign(total, algebra.write(ZERO, total.shape)))
        for slot in self.loop.inputs:
            if (key := Exit("each", slot)) in derived[-1][1] and derived[-1][0]:
                block.append(Assign(self._list(slot), algebra.write(ZERO, self._list(slot).shape)))
            for k, (_, left) in enumerate(derived, skipped):
                if left.get(key) and (target := self._flows(self.turns[k], slot)):
                    own = [algebra.atom(_item(self._list(slot), k))]
                    pending[target] += own if derived[-1][0] else left[key]
        for p, carry in self.carries.items():
            if p not in self.constant:
                block.append(Assign(carry, algebra.write(self.first[p], carry.shape)))
            if target := self._flows(turns[0], self.slots[p][0]):
                pending[target].append(self.constant.get(p) or algebra.atom(carry))

        body = backward.merged([statements for statements, _ in derived])
        backwards = len(self.constant) < len(self.carries)
        repeat = Repeat(self.nest, range(skipped, len(self.turns)), backwards, body)
        return [*block, repeat] if body else []


def _item(whole: Variable, k: int) -> Node:
    return Node(OPS["getitem"], (whole,), whole.shape[1:], FLOAT, {"index": (k,)})


def _needs_a_line(step: Step, g: Product) -> bool:
    """A loop's result has one if `label` or a later assignment has named it."""
    return step.labelled or (step.named and not step.name[-1].isdigit() and bool(g.factors))
