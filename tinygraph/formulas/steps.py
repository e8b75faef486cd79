"""The forward pass as steps: the tensors that have a name, with the rest folded into formulas."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from ..common.data import same_bits
from ..common.names import RESERVED, Names, is_identifier
from ..engine.node import Node, Shape
from ..engine.op import Array
from ..frontend.tensor import tensor_of
from ..graph.build import constant
from ..graph.order import topological_order
from ..graph.primitive import OPS, facts, op_name
from ..graph.rewrite import fold
from ..graph.routed import as_written, history, written_args
from ..ops.aliases import Axes
from .algebra.nan_masks import is_nanmean, skips_no_nan
from .averaging import find_average, variance_of
from .expressions import FLOAT, Builder, NamedNumber, Symbol
from .naming.interpreter import Plain
from .naming.naming import Naming


@dataclass(eq=False, repr=False)
class Step:
    """A tensor that formulas call by name. `Derivation` fills in the last three fields."""

    nodes: list[Node]  # several where one array entered the graph several times
    name: str  # as typed, or generated
    named: bool  # by the user or by their source
    value: Array  # as the graph used it
    spellings: Sequence[str] = ()  # all that the source calls it: "self.W", "A" for A1
    symbol: Symbol = field(init=False)
    gradient_symbol: Symbol = field(init=False)
    key: str = ""  # of its gradient: "dZ2"
    forward: Node | None = None  # as written; None for a leaf
    by_symbol: Mapping[Node, Step] = field(default_factory=dict)  # the steps of the whole graph
    gradient: Node | None = None
    scaled: bool = False  # the formula gives m times the true gradient
    grad: Array | None = None  # the true gradient, as the engine computes it

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def is_parameter(self) -> bool:
        return self.node.requires_grad and not self.node.args

    @property
    def is_data(self) -> bool:
        return not self.node.requires_grad and not self.node.args

    @property
    def labelled(self) -> bool:
        """Whether it has its name from `.named`, `label` or `record`."""
        return self.node.name is not None and not isinstance(self.node, Plain)

    @property
    def is_an_item(self) -> bool:
        """Whether the source has it only as the likes of `xs[t]`, or in one turn of a loop."""
        is_indexed = any("[" in x and "'" not in x for x in self.spellings[:2])
        return not self.labelled and (is_indexed or self.name not in self.spellings)

    @functools.cached_property
    def inputs(self) -> list[Step]:
        """The steps that the forward formula reads."""
        nodes = topological_order([self.forward]) if self.forward else []
        return [self.by_symbol[node] for node in nodes if node in self.by_symbol]

    def rename(self, name: str) -> None:
        """For showing only: its identifier and its key stay."""
        self.symbol.typed, self.gradient_symbol.typed = name, f"d{name}"

    def __repr__(self) -> str:
        return f"<step {self.name}>"


class Steps:
    """The steps of the graph of `root`, in forward order.

    With `every_op` nothing is folded. The nodes in `names` are steps too, under these names or,
    for None, under generated ones. `upstream` is the gradient that arrives at a layer's output.
    With `general`, NaN is skipped as the ops skip it, even where the recorded values hold none.
    """

    def __init__(
        self,
        naming: Naming,
        every_op: bool = False,
        names: Mapping[Node, str | None] | None = None,
        upstream: Array | None = None,
        general: bool = False,
    ) -> None:
        self.naming, self.general, self.root = naming, general, naming.nodes[-1]
        self.nodes = history([self.root], routes=True)
        self.builder, self.names = Builder(), Names()
        self.values: Mapping[str, Array] = self.names.values
        self.average = find_average(self.root, naming) if upstream is None else None

        self._steps: list[Step] = []
        self._by_key: dict[Hashable, Step] = {}
        self.step_of: dict[Node, Step] = {}
        self.updated: list[Step] = []  # leaves whose value has changed since they were used
        self._choose(every_op, names or {})
        self._add_operands_data()
        self._name("J" if upstream is None else "out")
        self.upstream = None if upstream is None else self.step_of[self.root].gradient_symbol
        if self.upstream:
            self.names.values[self.upstream.name] = upstream
        # For each shape, the first named tensor that has it.
        self.shaped = {x.symbol.shape: x.symbol for x in reversed(self._steps) if x.named}

        self.numbers: dict[str, NamedNumber] = {}  # the user's, apart from m
        self.sizes: dict[Node, str] = {}  # the counts that got a name, such as N: "x.shape[0]"
        self._made: dict[Hashable, Node] = {}  # those counts, and arrays that are no steps
        self._leaves: dict[Node, Node] = {}  # the expression for each
        self._all_double = all(x.dtype == FLOAT for x in self.nodes if x.dtype.kind == "f")
        self._name_numbers()

        self.extra: dict[Node, Node] = {}  # see `variant`: symbols, each with its node
        self._route()
        by_symbol: dict[Node, Step] = {step.symbol: step for step in self._steps}
        for t, formula in self.written_formulas().items():
            self.step_of[t].forward, self.step_of[t].by_symbol = formula, by_symbol

    def variant(
        self,
        added: Iterable[Node],
        hidden: Set[Node],
        numbers: Iterable[Node],
        complements: Mapping[Node, Node],
    ) -> Steps:
        """A copy with more steps, without some, and with a symbol for each of the `numbers`.

        The new symbols have no identifiers yet. The `complements` are 1 minus another number.
        """
        other, values = copy.copy(self), {}
        other.step_of = {x: step for x, step in self.step_of.items() if x not in hidden}
        other.extra, other._leaves = {}, dict(self._leaves)
        for x in dict.fromkeys(added):
            if x not in other.step_of:
                step = other.step_of[x] = Step([x], "", False, x.value)
                step.symbol = Symbol(f"<{x.serial}>", x)
                other.extra[step.symbol], values[step.symbol.name] = x, x.value
        for x in numbers:
            if x not in other.step_of:
                value = x.value if x.weak else x.value[()]
                symbol = other._leaves[x] = NamedNumber(f"<{x.serial}>", value)
                other.extra[symbol], values[symbol.name] = x, value
        for x, y in complements.items():
            one = self.builder.number(1)
            other._leaves[x] = self.builder.arithmetic("subtract", one, other.leaf(y))
        other.values = ChainMap(values, self.names.values)
        other._route()
        return other

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def find(self, name: str) -> list[Step]:
        """The steps of this name or, if there are none, those that the source calls so."""
        named = [step for step in self._steps if step.named and step.name == name]
        name = name.replace('"', "'")
        return named or [step for step in self._steps if name in step.spellings]

    # Choosing the steps

    def _choose(self, every_op: bool, names: Mapping[Node, str | None]) -> None:
        for t in self.naming.nodes:
            name = names.get(t) or self.naming(t)
            if t.weak and t not in names:
                continue
            if t.requires_grad and not t.args:  # a parameter has a node for each update
                self._add(t, name, t if t.op or not t.tensor else id(t.tensor))
            elif t.args or t is self.root:
                if name is not None or t in names or every_op or t is self.root:
                    self._add(t, name, t)
            elif name is not None:
                self._add(t, name, name)
            elif t.shape and t not in self.naming.operands and (every_op or not _is_uniform(t)):
                self._add(t, None, id(getattr(t, "source", None) or t.value))

    def _add_operands_data(self) -> None:
        """The Y of `1 - Y` is a step, even if it never entered the graph itself."""
        first_use: dict[Step, int] = {}
        for t, graph in self.naming.operands.items():
            for x in history([graph]):
                if isinstance(x, Plain) and x.shape and x not in self.step_of:
                    self._add(x, x.name, x.name)
                if step := self.step_of.get(x):
                    first_use.setdefault(step, t.serial)
        self.in_operands = set(first_use)  # data that also entered through the likes of `1 - Y`
        self._steps.sort(key=lambda s: min(s.node.serial, first_use.get(s, s.node.serial)))

    def _add(self, t: Node, name: str | None, key: Hashable) -> None:
        """Leaves with the same key are one step, unless they are data with different values."""
        value = np.asarray(t.value, float) if t.weak else t.value
        step = self._by_key.get(key)
        if not (step and (t.requires_grad or step.value is value or same_bits(step.value, value))):
            spellings = (
                [name] if isinstance(t, Plain) and name else self.naming.spellings.get(t, ())
            )
            step = self._by_key[key] = Step([], name or "", name is not None, value, spellings)
            self._steps.append(step)
            now = t if t.op or t.weak else tensor_of(t).node
            if now is not t and not same_bits(value, now.value):
                self.updated.append(step)
        step.nodes.append(t)
        self.step_of[t] = step

    # Identifiers

    def _name(self, root_name: str) -> None:
        """Names that can stay as typed come first, and `dX` goes to the gradient of X."""
        names = self.names
        first = {step.name: step for step in reversed(self._steps) if step.named}
        gradients = {f"d{name}" for name, step in first.items() if step.node.requires_grad}
        given = {step: name for step, name in self._given_gradients() if name in gradients}
        gradients -= {name for step, name in given.items() if first.get(step.name) is step}
        plain = {
            step: names.claim(name)
            for name, step in first.items()
            if is_identifier(name) and name not in gradients and name not in RESERVED
        }
        kept = {step: given.get(step) or names.claim(f"d{name}") for step, name in plain.items()}
        keys = Names()
        keys.taken |= {f"d{name}" for name in first}
        for step in self._steps:
            if step.named or step.node is self.root:
                name = plain.get(step) or names.claim(step.name if step.named else root_name)
            else:
                name = names.numbered("p" if step.is_parameter else "data" if step.is_data else "t")
            gradient = kept.get(step) or names.claim(f"d{name}")
            is_first = first.get(step.name) is step
            step.name = step.name if step.named else name
            step.key = f"d{step.name}" if is_first else keys.claim(gradient)
            step.symbol = Symbol(name, step.value, step.name if is_first else name)
            step.gradient_symbol = Symbol(gradient, step.value, step.key)
            if step.value.dtype.kind != "f":
                step.gradient_symbol.dtype = FLOAT
            names.values[name] = step.value

    def _given_gradients(self) -> Iterator[tuple[Step, str]]:
        """In `J = np.sum(out * dout)`, the data `dout` is the gradient of `out`, by name too."""
        users, terms = self.naming.syntax.users, [] if self.average else [self.root]
        for t in terms:
            if len(users[t]) > 1 or t.shape:
                continue
            terms += t.args if op_name(t) == "add" else ()
            product = t.args[0] if op_name(t) == "sum" else t
            is_dot = op_name(product) == "matmul" and not product.shape
            if not (is_dot or op_name(product) == "multiply") or len(users[product]) > 1:
                continue
            for x, y in itertools.permutations(product.args):
                out, data = self.step_of.get(x), self.step_of.get(y)
                if out and data and data.is_data and data.name == f"d{out.name}":
                    is_only_use = len(users[x]) == len(out.nodes) == len(self.find(data.name)) == 1
                    if is_only_use and (x.shape, x.dtype) == (y.shape, y.dtype):
                        yield out, data.name

    # Numbers

    def _named_number(self, name: str, value: float) -> NamedNumber:
        number = NamedNumber(self.names.claim(name), value)
        self.names.values[number.name] = self.builder.python_numbers[number] = value
        return number

    def _name_numbers(self) -> None:
        """The user's numbers keep their names, and m is one symbol wherever it is meant."""
        average, leaves = self.average, history(self.naming.operands.values())
        numbers = [x for x in leaves if isinstance(x, Plain) and not x.shape]
        for x in numbers:
            if x.name and not (average and average.is_m(x)):
                if x.name not in self.numbers:
                    self.numbers[x.name] = self._named_number(x.name, x.number)
                self._leaves[x] = self.numbers[x.name]
        self.m = m = self._named_number(average.name, average.m) if average else None
        if average and m:
            self._leaves |= {x: m for x in numbers if average.is_m(x)}
            self._leaves |= {x: self._in_terms_of_m(x, k, m) for x, k in average.divisors.items()}
        for t in self.nodes:  # `np.var` divides by a plain number, which is N or N - ddof
            if variance_of(t) and t.args[1].weak:
                shape, axis = t.args[0].args[0].shape, t.args[0].settings["axis"]
                count = self.count(shape, axis)
                ddof = math.prod([shape[a] for a in axis]) - t.args[1].value
                self._leaves[t.args[1]] = self._scalar("subtract", count, ddof) if ddof else count

    def _in_terms_of_m(self, number: Node, k: float, m: NamedNumber) -> Node:
        """`2 * m` for a divisor of 800, and `-1 / m` for a factor of -0.0025."""
        is_factor = np.all(abs(number.value) < 1)
        size = abs(k) if is_factor else k
        multiple = m if size == 1 else self._scalar("multiply", size, m)
        value = self._scalar("divide", 1 if k > 0 else -1, multiple) if is_factor else multiple
        return self.builder.broadcast(value, number.shape)

    def _scalar(self, name: str, *args: Node | float) -> Node:
        nodes = [x if isinstance(x, Node) else self.builder.number(x) for x in args]
        return self.builder.make(OPS[name], nodes, (), FLOAT)

    def count(self, shape: Shape, axis: Axes) -> Node:
        """How many entries lie along these axes: m, a name such as N, or else the number."""
        axis = tuple([a for a in axis if shape[a] != 1])
        n = math.prod([shape[a] for a in axis])
        if self.m and n == self.m.number and len(axis) == 1:
            return self.m
        if (key := tuple([(a - len(shape), shape[a]) for a in axis])) not in self._made:
            if n < 2 or not (like := self.shaped.get(shape)):
                return self.builder.number(n)
            self._made[key] = number = self._named_number("D" if axis[0] else "N", n)
            lengths = " * ".join(f"{like.name}.shape[{a}]" for a in axis)
            self.sizes[number] = f"{like.name}.size" if axis[1:] and n == like.size else lengths
        return self._made[key]

    # Expressions

    def written_formulas(self) -> dict[Node, Node]:
        """The formula of each computed step, as the user wrote it."""
        return self._express({t: as_written(t) for t in self.naming.nodes})[1]

    def _route(self) -> None:
        self._routed, formulas = self._express({t: t for t in self.nodes})
        self.definitions = {self.step_of[t].symbol: formula for t, formula in formulas.items()}

    def _express(self, ops: Mapping[Node, Node]) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """Each node's expression, where a step is its symbol; and the formulas of the steps."""
        done: dict[Node, Node] = {}
        formulas = {}
        for t, op in ops.items():
            if op.args:
                done[t] = self._make(op, [done[x] if x.args else self.leaf(x) for x in op.args])
                if step := self.step_of.get(t):
                    formulas[t], done[t] = done[t], step.symbol
        return done, formulas

    def _make(self, t: Node, args: list[Node]) -> Node:
        if op_name(t) in ("identity", "routed"):
            return args[0]
        if not self.general and skips_no_nan(t):
            return args[1]
        if not self.general and is_nanmean(t) and op_name(total := args[0]) == "sum":
            return self.builder.make(OPS["mean"], total.args, t.shape, t.dtype, total.settings)
        strong = self.builder.with_strong_dtypes(t, args)
        return self.builder.make(facts(t), strong, t.shape, t.dtype, t.settings)

    def expression(self, x: Node) -> Node:
        """For any node. It follows the stable routes, and so gives the value to the last bit."""
        return self._routed[x] if x.args else self.leaf(x)

    def leaf(self, x: Node) -> Node:
        """The expression for a number or a leaf."""
        step = self.step_of.get(x)
        if step and (step.value is x.value or x.weak):
            return step.symbol
        if x not in self._leaves:
            self._leaves[x] = self._new_leaf(x, step)
        return self._leaves[x]

    def _new_leaf(self, x: Node, step: Step | None) -> Node:
        if graph := self.naming.operands.get(x):
            read = lambda t, args: self._make(as_written(t), args) if args else self.leaf(t)
            return fold([graph], read, self._leaves, written_args)[graph]
        if x.weak or (isinstance(x, Plain) and not x.shape):
            return self.builder.number(getattr(x, "number", x.value))
        value = np.asarray(x.value)[()]
        if step and same_bits(step.value, value):
            return step.symbol
        if not step and (not x.shape or _is_uniform(x)):
            number = value.flat[0]
            number = float(number) if self._all_double and value.dtype == float else number
            return self.builder.broadcast(self.builder.number(number), value.shape)
        if (key := (step, self.builder.share(constant(value)))) not in self._made:
            name = self.names.claim(step.symbol.name) if step else self.names.numbered("data")
            self.names.values[name], self._made[key] = value, Symbol(name, value)
        return self._made[key]


def _is_uniform(t: Node) -> bool:
    return t.dtype.kind == "f" and t.size > 0 and bool((t.value == t.value.flat[0]).all())
