"""The backward pass as a list of formulas that can be edited and run again."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Mapping, Sequence

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...formulas.derivation import Derivation
from ...formulas.expressions import Symbol
from ...formulas.steps import Step
from ...graph.build import Sharing, infer_shape
from ...graph.order import topological_order
from ...graph.primitive import facts, op_name
from ...graph.rewrite import compute, fold, rewrite
from .edits import takes_any_shape, total

Formulas = dict[Step, Node]  # the right-hand side of each gradient's line
Values = dict[str, Array | None]  # by symbol; None for a line that could not be computed

# Work is counted in entries of arrays, not timed, so the same input always gets the same diagnosis.
NODE_COST = 10_000  # handling one node in Python takes about as long as this many entries


class Lines:
    """A derivation's lines in backward order, and which of them read which."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self._sharing = Sharing()
        self._shared: dict[Node, Node] = {}
        self.right: Formulas = {s: self.share(s.gradient) for s in derivation.lines if s.gradient}
        self.forward: Formulas = {s: self.share(s.forward) for s in derivation.steps if s.forward}
        self.order = list(self.right)
        self.position = {step: i for i, step in enumerate(self.order)}
        self.by_gradient = {step.gradient_symbol.name: step for step in self.order}
        self.by_symbol = {step.symbol.name: step for step in derivation.steps}
        self.sizes = sorted({n for step in derivation.steps for n in step.node.shape} - {0, 1})
        self.users: dict[Node, list[Step]] = {}  # the lines in which each part occurs
        for step, formula in self.right.items():
            for node in topological_order([formula]):
                self.users.setdefault(node, []).append(step)
        self.values: Values = dict(derivation.values)  # of the right backward pass
        self.work = 0

        live = {name for name, step in self.by_symbol.items() if step.node.requires_grad}
        self._varying = live | self.by_gradient.keys()
        self._most_entries = max(2 * max(t.size for t in derivation.graph.nodes), 10**5)
        self._reads_gradient: dict[Node, bool] = {}
        self._is_fixed: dict[Node, bool] = {}
        self._symbols: dict[Node, set[str]] = {}
        self._plans: dict[Node, list[Node]] = {}
        # Parts that read no gradient are the same after any edit, and are computed once.
        parts = topological_order([*self.right.values(), *self.forward.values()])
        self._forward_parts = {x for x in parts if not self.reads_gradient(x)}
        self._known: dict[Node, Array | None] = {}

    def share(self, root: Node) -> Node:
        """Make equal parts of all lines one node, so that one edit can reach them all."""
        return rewrite([root], self._sharing, self._shared)[0]

    @functools.cached_property
    def sent(self) -> dict[Step, Formulas]:
        """For each step, what each of its users sends to it."""
        sent: dict[Step, Formulas] = {}
        for user in self.order:
            for rule in self.derivation.local_rules(user):
                sent.setdefault(rule.target, {})[user] = self.share(rule.formula)
                self.work += 30 * NODE_COST
        self.values |= self.derivation.graph.names.values  # a rule may bring a new constant
        return sent

    @functools.cached_property
    def step_by_step(self) -> Formulas:
        """Each line as the sum of what its users send: `dA2 * A2 * (1 - A2)`, not `A2 - Y`."""
        return {step: self.share(total(terms.values())) for step, terms in self.sent.items()}

    def symbols(self, formula: Node) -> set[str]:
        if formula not in self._symbols:
            found = {node.name for node in topological_order([formula]) if isinstance(node, Symbol)}
            self._symbols[formula] = found
        return self._symbols[formula]

    def reads_gradient(self, formula: Node) -> bool:
        step = lambda node, args: any(args) or node.name in self.by_gradient
        return fold([formula], step, self._reads_gradient)[formula]

    def is_fixed(self, formula: Node) -> bool:
        """Whether it is made of numbers and data alone."""
        step = lambda node, args: all(args) and node.name not in self._varying
        return fold([formula], step, self._is_fixed)[formula]

    def upstream(
        self, step: Step, spellings: Sequence[Formulas], stop: Container[Step] = ()
    ) -> list[Step]:
        """`step` and the lines that it depends on, nearest first, short of those in `stop`."""
        found, seen = [step], {step}
        for line in found:
            names = [name for f in spellings if line in f for name in self.symbols(f[line])]
            for earlier in filter(None, map(self.by_gradient.get, names)):
                if earlier not in seen and earlier not in stop:
                    seen.add(earlier)
                    found.append(earlier)
        return sorted(found, key=self.position.__getitem__, reverse=True)

    @np.errstate(all="ignore")
    def rerun(
        self, formulas: Formulas, values: Values, changes: Formulas, path: Sequence[Step]
    ) -> Values:
        """What `changes` make of the `values` on `path`, up to the first line that fails."""
        new: Values = {}
        current = dict(values)
        for step in path:
            if step in changes or (new and not new.keys().isdisjoint(self.symbols(formulas[step]))):
                value = self.evaluate(changes.get(step) or formulas[step], current)
                new[step.gradient_symbol.name] = current[step.gradient_symbol.name] = value
                if value is None:
                    break
        return new

    def evaluate(self, formula: Node, changed: Mapping[str, Array | None] = {}) -> Array | None:
        """Its value where these symbols differ from the right ones; None if shapes do not fit."""
        if formula not in self._plans:  # a line is run for many edits, but is traversed once
            args_of = lambda node: () if node in self._forward_parts else node.args
            self._plans[formula] = topological_order([formula], args_of=args_of)
        done: dict[Node, Array | None] = {}
        for node in self._plans[formula]:
            if node in self._forward_parts:
                if node not in self._known:
                    fold([node], self._compute, self._known)
                done[node] = self._known[node]
            elif node.name and node.name in changed:
                done[node] = changed[node.name]
            else:
                done[node] = self._compute(node, [done[x] for x in node.args])
        self.work += (1 + len(done)) * NODE_COST // 3
        return None if done[formula] is None else np.asarray(done[formula])

    def _compute(self, node: Node, args: list[Array | None]) -> Array | None:
        """An edit can ask for anything, so only what is safe and small enough is computed."""
        if not args:
            return self.values.get(node.name) if isinstance(node, Symbol) else node.value
        shape, fits = node.shape, True
        for x, arg in zip(args, node.args):
            if x is None:
                return None
            fits = fits and getattr(x, "shape", ()) == arg.shape
            self.work += getattr(x, "size", 1)
        if not (fits or takes_any_shape(node)):
            return None
        try:
            size = math.prod(shape if fits else infer_shape(facts(node), args, node.settings) or ())
            if size > self._most_entries:  # a wrong transpose can ask for an m-by-m array
                return None
            inner = node.args[0].shape[-1] if size > 100 and op_name(node) == "matmul" else 0
            self.work += size * (1 + inner // 10)
            return compute(node, args)
        except Exception:  # a user's op may raise anything
            return None
