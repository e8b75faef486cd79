"""What a derivation assumes of its inputs, so that `gradients` can refuse others.

Some assumptions are conditions that can be computed: one-hot labels, the size of a mask, a branch
that Python took. For the rest, an argument has to keep its recorded value.
"""

from __future__ import annotations

import ast
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from textwrap import shorten
from typing import TYPE_CHECKING
from weakref import ref

import numpy as np

from ...common.data import Data, same_bits
from ...engine.node import Node
from ...frontend.decisions import DEPTH, Outline, decisions, reads
from ...graph.build import call
from ...graph.order import topological_order
from ...graph.primitive import facts, op_name
from ...graph.routed import history, written_args
from ...source.sites import Site, place_key
from ..averaging import divisor_of, mean_of
from ..expressions import Symbol
from ..naming.dependence import TENSOR, UNKNOWN, Dependence, conditions
from ..naming.interpreter import Plain
from ..steps import Step

if TYPE_CHECKING:
    from ..derivation import Derivation


class _Lost(Exception):
    """What Python decided on is no longer known."""


class Assumptions:
    def __init__(self, d: Derivation) -> None:
        self.d, self.graph, self.naming = d, d.graph, d.graph.naming
        self.leaves = [step for step in d.steps if not step.node.args]
        self.conditions: list[tuple[Node, str]] = []  # each with what to say if it is false
        self.fixed: dict[Step, str] = {}  # the arguments that cannot change, and why
        self.made_from: dict[Step, list[Step]] = {}  # data that must be passed if these change
        self._dependence = Dependence(self.naming)
        self._by_name: dict[str, set[Step]] = {}
        for step in self.leaves:
            for name in (step.name, *step.spellings) if step.is_data else ():
                self._by_name.setdefault(name, set()).add(step)
        self._start = min(x.serial for x in self.naming.nodes if x.requires_grad or x is d.J)
        self._first_op = next((x.serial for x in self.naming.nodes if x.args), d.J.serial)
        self._depends_on_sizes = False
        self._sources: dict[Hashable, list[Step]] = {}

        self._require_of_the_values()
        self._follow_decisions()
        self._follow_plain_python()
        self.any_m = self._takes_any_m()

    # Conditions

    def _require_of_the_values(self) -> None:
        for total in self.d.sums_to_one:
            self._require(call("isclose", total, 1.0), "the labels must be one-hot")
        for t in self.graph.nodes:
            name = op_name(t)
            for x in t.args:
                picks = name == "getitem" and x is not t.args[0] and x.dtype == bool
                if picks or name == "argwhere":
                    mask = self.graph.expression(x)
                    count = _over_all("sum", mask if picks else call("not_equal", mask, 0))
                    n = int(np.count_nonzero(x.value))
                    self._require(call("equal", count, n), f"the mask must pick {n} entries")

    def _require(self, condition: Node, message: str) -> None:
        self.conditions.append(
            (_over_all("all", condition) if condition.shape else condition, message)
        )

    def _follow_decisions(self) -> None:
        """A branch, a count or an index that Python took from a tensor must come out the same."""
        self._in_graph = set(self.graph.nodes)
        self._data = {id(x.source): x for x in self.graph.nodes if isinstance(x, Data) and x.source}
        noted = [*decisions]
        is_lost = len(noted) == decisions.maxlen and noted[0][0] > self._start
        codes = {id(code) for x in self.naming.nodes for code in (x.place or ())[::2]}
        for serial, code, subject, outcome in noted:
            if self._start < serial < self.d.J.serial:
                try:
                    node = self._expression(subject)
                except _Lost:  # before the first op, other code was busy with another graph
                    is_lost |= serial > self._first_op or id(code) in codes
                    continue
                if any(isinstance(x, Symbol) for x in topological_order([node])):
                    self._require(_gives(node, outcome), "Python took another branch or index")
        if is_lost:
            self._fix(self.leaves, "Python chose a branch or an index by a tensor's value")

    def _expression(self, outline: Outline, depth: int = 2 * DEPTH) -> Node:
        node = outline if isinstance(outline, Node) else outline[0]()
        if isinstance(node, Data) and node not in self._in_graph:
            same = self._data.get(id(node.source))
            node = same if same and same_bits(same.value, node.value) else node
        if node and (node := self.naming.copies.get(node, node)) in self._in_graph:
            return self.graph.expression(node)
        if node and not node.args:
            return self.graph.leaf(node)
        if node:
            outline = ref(node), node.op, node.settings, [*node.args]
        assert isinstance(outline, tuple)
        _, op, settings, args = outline
        if not (depth and op and args):
            raise _Lost
        return call(op, *[self._expression(x, depth - 1) for x in args], **settings)

    # Arguments that have to keep their values

    def _follow_plain_python(self) -> None:
        syntax, operands = self.naming.syntax, self.naming.operands
        plain = [x for site in self._dependence.sites for x in conditions(site)]
        plain += self._settings()
        for graph in dict.fromkeys(operands.values()):
            for x in history([graph]):
                if isinstance(x, Plain) and not (x.shape or self._is_m(x)):
                    plain += [x.site] if x.site else []
                    self._depends_on_sizes |= x.is_size
        counts = self.graph.average.divisors if self.graph.average else {}
        for node in self.naming.nodes:
            if node.args or node in self.graph.step_of or node in operands or node in counts:
                continue
            if node.weak or (syntax.uses[node] and not node.shape):
                plain += syntax.uses[node]
            elif not self._is_written_out(node):
                self._fix(self._sources_of([node]), "NumPy computed from it outside the graph")
        self._fix_sources({(x.syntax, place_key(x.callers)): x for x in plain}.values())

        for step in self.leaves:
            if step.is_data and not step.labelled:
                self.made_from[step] = [x for x in self._sources_of(step.nodes) if x is not step]
        if self._lacks_source() and self._was_read_since(self._first_op):
            self._fix(self.leaves, "a tensor's numbers were read while the graph was built")

    def _settings(self) -> Iterator[Site]:
        """The parts of the graph's expressions that did not become operands, such as an index."""
        syntax = self.naming.syntax
        entering: dict[Site, set[Step | None]] = defaultdict(set)
        for node, site in syntax.site.items():
            if node not in syntax.operands:
                entering[site].update(map(self.graph.step_of.get, written_args(node)))
        for site, node in {site: x for x, site in syntax.site.items() if x.args}.items():
            for part in syntax.loose_parts(node):
                is_operand = self._by_name.get(part.text, set()) & entering[site]
                if not is_operand and part.syntax not in self.naming.were_read:
                    yield part

    def _is_written_out(self, number: Node) -> bool:
        """Whether it is the 0 of `out[y] = 0`, which NumPy has made an array."""
        syntax = self.naming.syntax
        parts = [x.syntax for user in syntax.users[number] for x in syntax.loose_parts(user)]
        constants = [x.value for x in parts if isinstance(x, ast.Constant)]
        return not number.shape and number.value.item() in constants

    def _fix_sources(self, expressions: Iterable[Site]) -> None:
        seen: set[Hashable] = set()
        for site in expressions:
            found = self._dependence.of([site], seen, self._by_name)
            self._depends_on_sizes |= self.d.m_name in found.values
            self._depends_on_sizes |= bool(self._steps_for(found.shapes - {UNKNOWN}))
            reason = f"`{shorten(site.text, 60)}` may be computed from it"
            self._fix(self._steps_for(found.values - {UNKNOWN}), reason)

    def _sources_of(self, nodes: list[Node]) -> list[Step]:
        """The arguments that plain data may have been computed from."""
        syntax = self.naming.syntax
        texts = []
        for node in nodes:
            own = [node.site] if isinstance(node, Plain) and node.site else syntax.uses[node]
            made_by = [node] if node in syntax.site else syntax.users[node]
            if not own and not any(x in syntax.site for x in made_by):
                return self._steps_for({UNKNOWN, *[TENSOR] * self._was_read_since(self._start)})
            texts += own or [part for x in made_by for part in syntax.loose_parts(x)]
        if (key := frozenset((x.syntax, place_key(x.callers)) for x in texts)) not in self._sources:
            others = self._by_name.keys() - set(self.naming.spellings.get(nodes[0], ()))
            self._sources[key] = self._steps_for(self._dependence.of(texts, set(), others).values)
        return self._sources[key]

    def _steps_for(self, variables: set[str]) -> list[Step]:
        named = set(itertools.chain(*[self._by_name.get(x, ()) for x in variables]))
        if TENSOR in variables:
            return self.leaves
        if UNKNOWN in variables:
            named.update(step for step in self.leaves if step.is_data and step.named)
        return sorted(named, key=lambda step: step.node.serial)

    def _fix(self, steps: Iterable[Step], reason: str) -> None:
        for step in steps:
            self.fixed.setdefault(step, reason)

    def _lacks_source(self) -> bool:
        return any(x.args and x not in self.naming.syntax.site for x in self.naming.nodes)

    def _was_read_since(self, start: int) -> bool:
        return any(start < serial < self.d.J.serial for serial in [*reads])

    # The number of examples

    def _is_m(self, number: Plain) -> bool:
        return bool(self.graph.average and self.graph.average.is_m(number))

    def _takes_any_m(self) -> bool:
        """Whether m is a symbol wherever it matters, and nowhere a plain number."""
        average = self.graph.average
        if not (average and average.is_measured and self.d.m_axis) or average.is_weights_length:
            return False
        if self._depends_on_sizes or average.has_penalty:
            return False
        for t in self.graph.nodes:
            count = mean_of(t) or (facts(t).built_in and t.settings.get("count")) or 0
            if found := divisor_of(t):
                is_known = self.naming.syntax.uses[found[0]] or found[0] in average.divisors
                count = 0 if is_known else found[1]
            lengths = average.m, max(average.m - 1, 2)
            may_count = count > 1 and any(math.isclose(count, k) or count % k == 0 for k in lengths)
            if may_count and t not in average.means:
                return False
        return True


def _gives(node: Node, outcome: object) -> Node:
    if type(outcome) is not bool:
        return call(
            "equal",
            call("trunc", node) if node.dtype.kind == "f" else node,
            np.asarray(outcome)[()],
        )
    node = node if node.dtype == bool else call("not_equal", node, 0)
    return node if outcome else call("logical_not", node)


def _over_all(reduction: str, node: Node) -> Node:
    return call(reduction, node, axis=tuple(range(len(node.shape))), keepdims=False)
