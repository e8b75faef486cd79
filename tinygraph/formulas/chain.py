"""The chain rule on formulas: the engine's walk, with a `send` that works on products.

Each op's own rule is run on tensors, with a stand-in for the incoming gradient. The little graph
that it records is read back as a product, with the incoming formula in place of the stand-in.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NoReturn

import numpy as np

from ..engine.node import Node
from ..engine.op import Array, Op
from ..engine.tensor import Tensor, gradients_flow
from ..engine.walk import Deferred, Gradients, operands_of, unbroadcast, walk
from ..frontend.custom import CustomOp
from ..frontend.decisions import explaining
from ..frontend.interpreter import Eager, running
from ..graph.build import constant
from ..graph.order import needs_grad, topological_order
from ..graph.primitive import facts, op_name
from ..graph.routed import Routed, as_written, written_args
from ..ops.basic.shapes import stop_gradient
from ..safeguards.gradients import bypassed_terms
from ..safeguards.masks import dense_vjp
from ..safeguards.patterns import tensor
from .algebra.identities import Identities
from .algebra.linear import SOLVES, keeps_order
from .algebra.normal_form import Algebra
from .algebra.one_hot import one_hot_labels
from .algebra.terms import ONE, ZERO, Product
from .expressions import FLOAT
from .naming.operands import is_arithmetic
from .numbers import NumericPass, TextbookRules
from .shortcuts import additions, cancelling_shifts, centered_along, relu_results, separate_writes
from .steps import Step, Steps

by_age = attrgetter("serial")


@contextlib.contextmanager
def running_rules() -> Iterator[None]:
    with np.errstate(all="ignore"), gradients_flow(True), explaining():
        yield


class Terms(Deferred):
    """The terms of a gradient, which are simplified together once all have arrived."""

    def __init__(self, algebra: Algebra, term: Product) -> None:
        self.algebra, self.terms = algebra, [term]

    def __add__(self, earlier: Terms) -> Terms:
        earlier.terms += self.terms
        return earlier

    def compute(self) -> Product:
        return self.algebra.add(self.terms[::-1])  # in the order of the forward pass


class Chain:
    def __init__(self, steps: Steps, numbers: NumericPass) -> None:
        self.steps, self.numbers = steps, numbers
        self.algebra = algebra = Identities(steps)
        self.m = algebra.atom(steps.m) if steps.m else ONE
        self.seed = algebra.atom(steps.upstream) if steps.upstream else ONE
        self.bypassed: dict[Node, list[Product]] = {}  # what nodes would have got, but for a route
        self._data = {step.symbol for step in steps if step.is_data}
        self._forward: dict[Node, Product] = {}
        self._recorded: dict[Node, Product] = {}  # what the rules have computed
        self._read_forward_pass()
        algebra.backward = True

        self._rules = TextbookRules(tensor)
        self._shifts = set() if steps.general else cancelling_shifts(numbers)
        self._masks = {} if steps.general or numbers.masked else relu_results(steps)
        algebra.used_values |= bool(self._shifts or self._masks)
        self._fills = separate_writes(numbers, steps.naming.syntax.users, steps.step_of)
        for write, reads in additions(numbers, steps.naming.syntax.users, steps.step_of):
            self._fills.add(write)
            self._shifts.update(reads)
        self._fills |= {x for relu, x in self._masks.items() if x is not relu}

    def _read_forward_pass(self) -> None:
        for node in self.steps.nodes:
            if node.args:
                self._forward[node] = p = self._read_one(node)
                if axis := centered_along(node):
                    self.algebra.note_centered(p, axis)
                if step := self.steps.step_of.get(node):
                    self.algebra.rename(p, symbol := self.algebra.atom(step.symbol))
                    self._call_by_name(node, symbol)

    def _call_by_name(self, node: Node, symbol: Product) -> None:
        """So are the nodes just before it that have its value, such as a route's sigmoid."""
        p, alike = self._forward[node], [node]
        for t in alike:
            self._forward[t] = symbol
            inner = [x for x in t.args if x.args and x not in self.steps.step_of]
            alike += [x for x in inner if x.shape == t.shape and self._forward[x] == p]
        if op_name(x := node.args[0]) in SOLVES and keeps_order(node):
            self._forward[x] = self.algebra.reshaped(symbol, x.shape)

    @running_rules()
    def derive(self) -> dict[Step, Product]:
        """The true gradient of each step. Later formulas call it by name, where they can."""
        if self.numbers.masked:
            root = self.numbers.order[-1]
            seed = self._stand_in(self.seed, self.numbers.flowing[root])
            self._rules.start(root, seed if self.steps.upstream else np.ones(()))

        def send(node: Node, i: int, g: Product) -> Terms | None:
            if self.goes_by_name(node, g):
                g = self.named_gradient(self.steps.step_of[node])
            sent = self.send(node, i, g)
            return sent and Terms(self.algebra, sent)

        flowing = walk(self.numbers.order, self.seed, send)
        parts = lambda x: filter(None, [flowing.get(x), *self.bypassed.get(x, ())])
        return {
            step: self.algebra.add([g for x in step.nodes for g in parts(x)])
            for step in self.steps
            if step.grad is not None
        }

    def send(self, node: Node, i: int, g: Product) -> Product | None:
        """What argument i gets when `g` arrives at the node."""
        numbers, rules = self.numbers, self._rules
        g = self._with_named_count(node, g)
        if not numbers.masked:  # masks are handed from op to op
            self._recorded.clear()
        if isinstance(node, Routed):
            self._bypass(node, g, numbers.flowing[node])
            if numbers.masked:
                rules.mark(node.args[0], rules.used.get(node))
            return g
        sent = self._send(node, i, g, numbers.flowing[node], rules)
        return sent and sent[0]

    def goes_by_name(self, node: Node, g: Product) -> bool:
        """Whether the node hands on its gradient's name, in place of the formula `g`.

        It hands on a number or labels as they are, so that the terms of a loss can meet.
        """
        if node not in self.steps.step_of or node in self.bypassed or not g.factors:
            return False
        is_log = isinstance(node, Routed) and op_name(node.written) == "log"
        return not ((is_log and g.of_data) or (g.atom and one_hot_labels(g.atom.node)))

    def named_gradient(self, step: Step) -> Product:
        gradient = self.algebra.atom(step.gradient_symbol)
        return self.algebra.divide(gradient, self.m) if step.scaled else gradient

    def write(self, gradient: Product, step: Step) -> Node:
        """The true gradient of a step as an expression, on the scale of its line."""
        gradient = self.algebra.multiply(gradient, self.m) if step.scaled else gradient
        node = self.algebra.write(gradient, step.value.shape, real=False)
        as_good_as_real = node.dtype == np.int64 and not node.weak and not step.is_parameter
        return node if as_good_as_real else self.algebra.write(gradient, step.value.shape)

    @running_rules()
    def local(self, step: Step, start: Product) -> dict[Step, Product]:
        """What the ops of one step, as written, send to the steps that they read."""
        step_of, root, rules = self.steps.step_of, step.node, TextbookRules(tensor)
        is_inner = lambda node: node is root or node not in step_of
        args_of = lambda node: node.args if self._is_activation(node) else written_args(node)
        inner_args = lambda node: args_of(node) if is_inner(node) else ()
        # The walk takes a copy of the step's ops, which ends at its inputs.
        copies: dict[Node, Node] = {}
        for node in sorted(topological_order([root], needs_grad, inner_args), key=by_age):
            args = tuple(copies.get(x, x) for x in inner_args(node))
            copies[node] = Node(None, args, node.shape, node.dtype)
        original = dict(zip(copies.values(), copies))
        values: Gradients = {root: step.grad}

        def send(copy: Node, i: int, g: Product) -> Terms | None:
            node = original[copy]
            if self._is_activation(node):
                sent: tuple[Product, Array] | None = g, values[node]
            else:
                sent = self._send(node, i, self._with_named_count(node, g), values[node], rules)
            if sent:
                x = args_of(node)[i]
                values[x] = values.get(x, 0) + sent[1]
            return sent and Terms(self.algebra, sent[0])

        arrived = defaultdict(list)
        for copy, g in walk(list(original), start, send).items():
            if g and not is_inner(original[copy]):
                arrived[step_of[original[copy]]].append(g)
        return {target: self.algebra.add(parts) for target, parts in arrived.items()}

    def _is_activation(self, node: Node) -> bool:
        """Whether it is a sigmoid or a softmax, written out within one step."""
        is_saturating = isinstance(node, Routed) and facts(node.args[0]).saturates
        return is_saturating and not self._bypasses_a_step(node)

    def _bypasses_a_step(self, node: Node) -> bool:
        return isinstance(node, Routed) and any(x in self.steps.step_of for x in node.bypassed)

    def _with_named_count(self, node: Node, g: Product) -> Product:
        """The rule of a mean divides by 400. Times 400 / m, that is the symbol m. Likewise N."""
        average = self.steps.average
        if average and node in average.means:
            return self.algebra.divide(g.times(average.m), self.m)
        if op_name(node) in ("mean", "length"):
            shape, axis = node.args[0].shape, node.settings["axis"]
            n = math.prod([shape[a] for a in axis])
            if n > 1 and node.settings.get("count", n) == n:
                count = self.algebra.atom(self.steps.count(shape, axis))
                return self.algebra.divide(g.times(n), count)
        return g

    # Running one rule

    def _send(
        self, node: Node, i: int, g: Product, value: Array, rules: TextbookRules
    ) -> tuple[Product, Array] | None:
        """What operand i, as written, gets when `g` arrives: the formula, and its value."""
        if node in self._shifts:
            return None
        if node in self._fills and i == 0 and not self.numbers.masked:
            return g, value
        out, node, built_in = tensor(node), as_written(node), op_name(as_written(node))
        # A built-in rule is linear in g. A user's need not be: it may clip the gradient.
        scale, g = (g.scale, g.unscaled) if built_in else (ONE, g)
        stand_in, operands = self._stand_in(g, value), self._operands(node)
        if node in self._masks and not node.args[i].weak:
            part: Array | None = stand_in * (tensor(self._masks[node]) > 0)
        elif built_in:
            part = rules.part(node, i, stand_in, out, operands)
        else:
            try:
                with only_ops():
                    part = rules.part(node, i, stand_in, out, operands)
            except Exception:  # It ran on arrays, so it just cannot be followed on tensors.
                part = _opaque_rule(node, i)(stand_in, out, *operands)
        if part is None:
            return None
        result = part.node if isinstance(part, Tensor) else constant(np.asarray(part)[()])
        is_clamp = built_in in ("maximum", "minimum")
        # Cases that no entry meets are left out: the tie in `(Z > 0) + (Z == 0) / 2`, or a NaN.
        for x in self._unread(result) if is_clamp or self.numbers.masked else ():
            is_nan = op_name(x) == "bitwise_and" and op_name(x.args[1]) == "isnan"
            is_case = is_nan or (is_clamp and op_name(x) == "equal")
            if is_case and self.algebra.may_assume(not x.value.any()):
                self._recorded[x] = ZERO
        return self.algebra.multiply(scale, self._read(result)), result.value

    def _operands(self, node: Node) -> Sequence[Array]:
        """A rule would get a named number as a plain one, and so lose its name."""
        operands = operands_of(node, tensor)
        if op_name(node) and facts(node).elementwise:
            for i, x in enumerate(node.args):
                if x.weak and ((p := self._operand(x)[0]).numbers or p.factors):
                    stand_in = self._stand_in(p, np.asarray(x.value, node.dtype))
                    operands = [*operands[:i], stand_in, *operands[i + 1 :]]
        return operands

    def _stand_in(self, g: Product, value: Array) -> Array:
        stand_in = constant(np.asarray(value)[()])
        self._recorded[stand_in] = g
        return tensor(stand_in)

    def _bypass(self, node: Routed, g: Product, value: Array) -> None:
        """The loss sends A2 - Y straight to Z2, yet dA2 has a formula too."""
        if not self._bypasses_a_step(node):
            return
        for x, term in bypassed_terms(node, self._stand_in(g.unscaled, value), record=True):
            if x in self.steps.step_of:
                part = term.compute(textbook=True)
                if not self.algebra.may_assume(not np.isnan(part.value).any()):
                    part = term.compute()
                sent = self.algebra.multiply(g.scale, self._read(part.node))
                self.bypassed.setdefault(x, []).append(sent)

    # Reading nodes as products

    def _read(self, result: Node) -> Product:
        """A node that a rule has recorded."""
        for node in self._unread(result):
            self._recorded[node] = self._read_one(node)
        return self._operand(result)[0]

    def _unread(self, result: Node) -> list[Node]:
        """The ops behind `result` that have no product yet, in the order in which they ran."""
        is_new = lambda x: x.args and x not in self._recorded and x not in self._forward
        return sorted(topological_order(filter(is_new, [result]), is_new), key=by_age)

    def _read_one(self, node: Node) -> Product:
        args, exact = zip(*map(self._operand, node.args))
        return args[0] if isinstance(node, Routed) else self.algebra.apply(node, args, exact)

    def _operand(self, x: Node) -> tuple[Product, Node | None]:
        """As a product and, if it is part of the forward pass, exactly as it was computed."""
        if x in self._recorded:
            return self._recorded[x], None
        node = self.steps.expression(x)
        return self._forward[x] if x.args else self._plain(node), node

    def _plain(self, node: Node) -> Product:
        """A number, a symbol, or a plain operand such as `1 - Y.T`."""
        if not node.op:
            return self.algebra.atom(node, of_data=node in self._data)
        args, exact = [*map(self._plain, node.args)], node.args
        if is_arithmetic(node):
            in_floats = tuple(Node(None, (), x.shape, FLOAT) for x in node.args)
            node = Node(node.op, in_floats, node.shape, FLOAT, node.settings)
        return self.algebra.apply(node, args, exact)


def _opaque_rule(node: Node, i: int) -> Op:
    def rule(g: Array, out: Array, *operands: Array) -> Array:
        arrays = [x if type(x) in (int, float) else np.asarray(x) for x in operands]
        return unbroadcast(dense_vjp(node)(i, np.asarray(g), np.asarray(out), arrays), arrays[i])

    return CustomOp(rule, f"{facts(node).name}_gradient")


class _OnlyOps(Eager):
    traces = True

    def read(self, tensor: Tensor) -> Array:
        return stop_gradient(tensor)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("this is not made of ops alone")

    decide = export = item = _refuse  # type: ignore[assignment]


def only_ops() -> contextlib.AbstractContextManager[None]:
    """Makes it an error to branch on a tensor or take its array, which a formula would not show."""
    return running(_OnlyOps())
