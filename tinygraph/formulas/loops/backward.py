"""The backward pass of a graph with loops.

It is the chain rule as in `chain.py`, except that each turn of a loop is derived by itself. A
turn takes the gradient of what it handed on from a variable, and leaves there the gradient of what
it was handed. To the gradient of what all turns read, it adds its share. So the turns read alike.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...engine.node import Node, Shape
from ...graph.loops import Slot
from ...graph.order import topological_order
from ..algebra.terms import ZERO, Product
from ..chain import Chain, running_rules
from ..expressions import FLOAT, Symbol
from ..output.indices import IndexNames
from ..output.statements import Assign, part
from ..steps import Step
from .counters import MOST_ODD_TURNS
from .finding import Nest
from .template import Templates, Varied


class Variable(Symbol):
    """Holds a gradient of `node`, or of the same node of another turn. It is named at the end.

    Its `role` is "line" within a turn, "carry" to the turn before, "new" for a carry's next value,
    "sum" over all turns, or "each" for an array with an entry for each turn's own input.
    """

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


Block: TypeAlias = list[Assign | Repeat]
Pending: TypeAlias = defaultdict[Node, list[Product]]  # the terms at each node or variable


@dataclass
class Turn:
    """A turn of a loop or, with no `path`, the whole graph."""

    nodes: Sequence[Node]
    nests: Sequence[Nest]
    path: Hashable = None  # the same for every turn of one loop
    exits: dict[tuple[Node, int], Node | None] = field(default_factory=dict)  # see `target`
    unnamed: Sequence[Product] = ()  # gradients that are handed on as they are
    pending: Pending = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.position = {node: i for i, node in enumerate(self.nodes)} if self.path else {}

    def label(self, node: Node) -> Hashable:
        """The same for a node in every turn."""
        return (self.path, self.position.get(node, node)) if self.path else node


class Backward:
    def __init__(self, chain: Chain, index_names: IndexNames) -> None:
        self.chain, self.algebra, self.steps = chain, chain.algebra, chain.steps
        self.flowing = chain.numbers.flowing
        forward = {*self.steps.extra, *[step.symbol for step in self.steps.step_of.values()]}
        kind = lambda x: (x.shape, x.dtype.kind) if x in forward or isinstance(x, Varied) else x
        self.templates = Templates(kind, index_names)
        self.totals: dict[Step, list[Product]] = {}  # of the steps outside the loops
        self.blocks: list[tuple[Node, Block]] = []  # each loop, with its last node
        self.rolled: list[Nest] = []
        self._incomplete: set[Node] = set()  # bypassed by a stable route in a loop
        self._variables: dict[Hashable, Variable] = {}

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
                    if (x := self.target(turn, node, k)) and (sent := self.chain.send(node, k, g)):
                        turn.pending[x].append(sent)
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

    def target(self, turn: Turn, node: Node, k: int) -> Node | None:
        """Where the gradient of argument k goes: to a node or, out of the turn, to a variable."""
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
        self.lists: dict[Slot, Variable] = {}  # for the first slot that reads each list of inputs
        self.first_slot: dict[Slot, Slot] = {}
        seen: dict[tuple[Node, ...], Slot] = {}
        for (i, k), column in self.loop.inputs.items():
            self.first_slot[i, k] = seen.setdefault(tuple(column), (i, k))
            if self.first_slot[i, k] == (i, k):
                label = self.path, i, k
                self.lists[i, k] = backward.variable(label, last[i].args[k], "each", (count,))
        self.sums: dict[Variable, Node] = {}  # each with where it goes
        self.constant: dict[int, Product] = {}  # gradients that every turn hands back unchanged
        self.first: dict[int, Product] = {}  # what the carries start from
        self.own: dict[int, list[Product]] = {}  # what else arrives at the last turn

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
                is_same = probe[1].get(carry) == [self.algebra.atom(carry)]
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
            self.first[p] = algebra.add(rest[::-1]) if rest else ZERO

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

        left = {x: algebra.add(terms[::-1]) for x, terms in turn.pending.items() if terms}
        for total in self._sums_in(left):
            sign = -1 if left[total].coefficient < 0 else 1
            value = algebra.write(left[total].times(sign), total.shape)
            block.append(Assign(total, value, "+=" if sign > 0 else "-="))
        if block or len(self.constant) < len(self.carries):
            lists = [x for x in self.lists.values() if x in left]
            block += [Assign(part(x, (k,)), algebra.write(left[x], x.shape[1:])) for x in lists]
        carried = []
        for p, carry in self.carries.items():
            g = left.get(carry)
            if p not in self.constant:
                carried.append(Assign(carry, algebra.write(g or ZERO, carry.shape)))
            elif g != self.constant[p] and any(self._flows(nodes, x) for x in self.slots[p]):
                return None
        return [*block, *self._at_once(carried)], turn.pending

    def _flows(self, nodes: Sequence[Node], slot: Slot) -> Node | None:
        return self.backward.target(self.outer, nodes[slot[0]], slot[1])

    def _sums_in(self, left: Container[Node]) -> list[Variable]:
        return sorted([x for x in self.sums if x in left], key=lambda x: x.node.serial)

    def _find_exits(self, turn: Turn) -> bool:
        """False if the turn is not handed one array of the usual shape for each carry."""
        nodes = turn.nodes
        for p, slots in self.slots.items():
            handed = {nodes[i].args[k] for i, k in slots}
            is_flowing = bool(self._flows(nodes, slots[0]))
            is_needed = is_flowing or p not in self.constant
            fits = all(x.shape == nodes[p].shape and not x.weak for x in handed)
            if (len(handed) > 1 and is_flowing) or (is_needed and not fits):
                return False
            turn.exits |= {(nodes[i], k): self.carries[p] if is_needed else None for i, k in slots}
        for (i, k), slot in self.first_slot.items():
            turn.exits[nodes[i], k] = self._flows(nodes, (i, k)) and self.lists[slot]
        for i, k in self.loop.invariant:
            total = target = self._flows(nodes, (i, k))
            if target:
                if not (isinstance(total, Variable) and total.role == "sum"):  # an outer loop's
                    total = self.backward.variable(
                        self.outer.label(target), nodes[i].args[k], "sum"
                    )
                self.sums[total] = target
            turn.exits[nodes[i], k] = total
        return True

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

        block: Block = []
        statements, left = derived[-1]
        for total in self._sums_in(left):
            terms = pending[target := self.sums[total]]
            if target is not total and algebra.atom(total) not in terms:
                terms.append(algebra.atom(total))
                block.append(Assign(total, algebra.write(ZERO, total.shape)))
        for slot, each in self.lists.items():
            if each in left and statements:
                block.append(Assign(each, algebra.write(ZERO, each.shape)))
            for k, (_, sent) in enumerate(derived, skipped):
                if sent.get(each) and (x := self._flows(self.turns[k], slot)):
                    pending[x] += [algebra.atom(part(each, (k,)))] if statements else sent[each]
        for p, carry in self.carries.items():
            if p not in self.constant:
                block.append(Assign(carry, algebra.write(self.first[p], carry.shape)))
            if x := self._flows(turns[0], self.slots[p][0]):
                pending[x].append(self.constant.get(p) or algebra.atom(carry))

        body = backward.merged([statements for statements, _ in derived])
        backwards = len(self.constant) < len(self.carries)
        repeat = Repeat(self.nest, range(skipped, len(self.turns)), backwards, body)
        return [*block, repeat] if body else []
