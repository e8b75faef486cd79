"""The numbers of each step: its operands and, going back, incoming × local gradient = result.

A step's rule, such as `dA * (1 - A**2)` or `W.T @ dZ`, is a formula in the incoming gradient. Its
parts that do not depend on that gradient are the local gradients. So no op is written again here,
and no Jacobian is formed.
"""

from __future__ import annotations

import functools
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...engine.node import Node
from ...engine.op import Array
from ...engine.tensor import gradients_flow
from ...frontend.tensor import Tensor
from ...graph.build import call, constant, with_args
from ...graph.order import topological_order
from ...graph.primitive import facts, op_name
from ...graph.rewrite import evaluate, fold
from ...safeguards.patterns import tensor
from ..expressions import NamedNumber, Symbol
from ..numbers import numeric_pass
from ..output.terms import factors
from ..output.textbook import ONLY_IN_PRINT
from ..steps import Step
from .arithmetic import Arithmetic

if TYPE_CHECKING:
    from ..derivation import Derivation


@dataclass
class Sent:
    """What a step sends to one of its inputs."""

    target: Step
    rule: Node  # dA * (1 - A**2)
    incoming: Symbol  # dA
    locals: list[Arithmetic]  # local = 1 - A**2
    combined: Arithmetic  # dA * local
    total: Arithmetic | None  # the earlier parts plus this one, if there are any
    partial: bool  # the target has several users
    last: bool  # its gradient is now complete

    @property
    def first_nonzero(self) -> tuple[int, ...]:
        result = self.combined.result
        return tuple(map(int, np.unravel_index(np.argmax(result != 0), result.shape)))

    @np.errstate(all="ignore")
    def entry(self, index: tuple[int, ...] | None = None, most: int = 6) -> Arithmetic | None:
        """One entry of the result, as a sum of incoming × local. By default, the first nonzero one.

        Past `most` terms, the others are added up as one. None if the rule is no such sum.
        """
        result, g = self.combined.result, self.combined.operands.get(self.incoming)
        if g is None or not result.size:
            return None
        index = self.first_nonzero if index is None else index
        # The 1 / m of `dZ @ local / m` stays outside the sum.
        whole = self.combined.formula
        divisor = whole.args[1] if op_name(whole) == "divide" else None
        m = divisor if isinstance(divisor, NamedNumber) else None
        slopes = self._slopes(whole.args[0] if m else whole, index)
        used = np.flatnonzero(slopes)
        if not used.size and g.shape == result.shape:  # as behind a ReLU that is off
            used = np.array([np.ravel_multi_index(index, g.shape) if index else 0])
        if not used.size:
            return None
        products = g.flat[used].astype(float) * slopes.flat[used]

        operands: dict[Symbol, Array] = {}

        def operand(name: str, value: Array) -> Symbol:
            symbol = Symbol(name, value)
            operands[symbol] = np.asarray(value)
            return symbol

        count = most if used.size > most + 1 else used.size
        terms = [
            call(
                "multiply",
                operand(_indexed(self.incoming.typed, np.unravel_index(i, g.shape)), g.flat[i]),
                operand("local", slopes.flat[i]),
            )
            for i in used[:count]
        ]
        terms += [operand("rest", products[count:].sum())] if count < used.size else []
        formula = functools.reduce(functools.partial(call, "add"), terms)
        if m:
            formula = call("divide", formula, operand(m.name, np.asarray(m.number)))
        name = _indexed(self.combined.name, index)
        entry = Arithmetic(name, formula, operands, np.asarray(result[index]))
        slack = np.finfo(g.dtype).eps ** 0.5 * entry.redo({s: abs(x) for s, x in operands.items()})
        return entry if abs(entry.redo(operands) - entry.result) <= abs(slack) else None

    @gradients_flow(True)
    def _slopes(self, rule: Node, index: tuple[int, ...]) -> Array:
        """The rule is linear in the incoming gradient, so its own gradient gives the factors."""
        values: dict[Node, Array] = {s: x[()] for s, x in self.combined.operands.items()}
        g = constant(self.combined.operands[self.incoming])
        g.requires_grad, values[self.incoming] = True, tensor(g)

        def apply(node: Node, args: list[Array]) -> Array:
            op = facts(node).like if node.op in ONLY_IN_PRINT else facts(node)
            return op(*args, **node.settings) if args else node.value

        try:
            entry: Tensor = evaluate(rule, values, apply)[index]
            return numeric_pass(entry.node).total.get(g, np.zeros(g.shape))
        except (TypeError, ValueError, NotImplementedError):  # a custom rule, made of no ops
            return np.full(g.shape, np.nan)


def forward(d: Derivation, step: Step) -> Arithmetic:
    """How a computed step got its value."""
    assert step.forward is not None
    return with_numbers(step.symbol.typed, d.textbook(step.forward), _values(d), step.value)


def backward(d: Derivation) -> Iterator[tuple[Step, list[Sent]]]:
    """The computed steps that have a gradient, last first, with what each sends to its inputs."""
    steps = [step for step in reversed(d.steps) if step.forward and step.grad is not None]
    rules = {step: d.local_rules(step) for step in steps}
    users = Counter(rule.target for step in steps for rule in rules[step])
    waiting, totals = users.copy(), dict[Step, Array]()
    stem = "local" if "local" not in d.graph.names.taken else "local_"
    for step in steps:
        sent, g = [], step.gradient_symbol
        for target, rule, value in rules.pop(step):
            waiting[target] -= 1
            name = target.gradient_symbol.typed
            if users[target] == 1 and target.gradient and g in topological_order([target.gradient]):
                # Its printed line, which is the textbook's even if a sigmoid was spelled with exp.
                rule, value = target.gradient, np.asarray(d.gradient(target))
            combined, parts = _split(rule, g, stem)
            combined = d.textbook(combined)
            local = [
                with_numbers(s.name, d.textbook(part), _values(d)) for s, part in parts.items()
            ]
            values = ChainMap({x.name: x.result for x in local}, _values(d))
            part = with_numbers(name, combined, values, value)
            total = None
            if target in totals:
                earlier, new = Symbol(name, totals[target]), Symbol("part", value)
                operands = {earlier: totals[target], new: value}
                with np.errstate(all="ignore"):
                    value = np.asarray(totals[target] + value)
                total = Arithmetic(name, call("add", earlier, new), operands, value)
            totals[target] = value
            sent.append(
                Sent(target, rule, g, local, part, total, users[target] > 1, not waiting[target])
            )
        totals.pop(step, None)
        yield step, sent


@np.errstate(all="ignore")
def with_numbers(
    name: str, formula: Node, values: Mapping[str, Array], result: Array | None = None
) -> Arithmetic:
    """`formula` with the values of its symbols. The result is computed unless it is given."""
    symbols = [x for x in topological_order([formula]) if isinstance(x, Symbol)]
    if result is None:
        result = evaluate(formula, {x: values[x.name] for x in symbols})
    operands = {x: np.asarray(values[x.name]) for x in symbols}
    return Arithmetic(name, formula, operands, np.asarray(result))


def _values(d: Derivation) -> ChainMap[str, Array]:
    return ChainMap(d.values, d.graph.names.values)  # a rule may bring a new constant


def _split(rule: Node, g: Symbol, stem: str) -> tuple[Node, dict[Symbol, Node]]:
    """The rule with a symbol for each local gradient, and what those symbols stand for."""
    has_g = fold([rule], lambda node, args: node is g or any(args))
    symbols: dict[Node, Symbol] = {}

    def local(part: Node) -> Symbol:
        return symbols.setdefault(part, Symbol(stem, part))

    def split(node: Node) -> Node:
        if not has_g[node]:  # an index or a plain number is no local gradient
            return local(node) if node.shape and node.dtype.kind not in "iu" else node
        above, below = factors(node)
        flowing = [x for x in above + below if has_g.get(x)]
        if len(flowing) == 1 and flowing[0] in above and flowing[0] is not node:
            others = [x for x in above + below if not has_g.get(x)]
            if flowing[0] is g or any(x.shape for x in others):
                above.remove(flowing[0])
                return call("multiply", split(flowing[0]), local(_quotient(above, below)))
        if facts(node).symbol == "@":
            return with_args(node, [split(x) if has_g[x] else local(x) for x in node.args])
        return with_args(node, map(split, node.args))

    if not has_g[rule]:  # the pass starts here, and the rule has left out dJ = 1
        combined = local(rule) if g.shape else call("multiply", g, local(rule))
    else:
        combined = split(rule)
    if not symbols:  # as for a sum, which passes the gradient on as it is
        times_one: dict[Node, Node] = {g: call("multiply", g, local(constant(1)))}
        combined = fold([combined], with_args, times_one)[combined]
    if len(symbols) > 1:
        for i, symbol in enumerate(symbols.values(), 1):
            symbol.name = symbol.typed = f"{stem}{i}"
    return combined, {symbol: part for part, symbol in symbols.items()}


def _quotient(above: list[Node], below: list[Node]) -> Node:
    product = lambda nodes: functools.reduce(functools.partial(call, "multiply"), nodes)
    if len(above) > 1 and above[0].weak and above[0].value == -1 and above[1].dtype.kind != "b":
        above = [call("negative", above[1]), *above[2:]]
    top = product(above or [constant(1)])
    return call("divide", top, product(below)) if below else top


def _indexed(name: str, index: tuple[int | np.intp, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
