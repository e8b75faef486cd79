"""`explain`: the backward pass of any graph, in the lecture's notation."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..common.data import value_of
from ..common.messages import describe
from ..engine.node import Node
from ..engine.op import Array
from ..frontend.tensor import Tensor
from ..graph.order import topological_order
from ..graph.primitive import op_name
from ..graph.routed import as_written
from .chain import Chain
from .expressions import evaluate
from .loops.rolling import rolled_listing
from .naming.naming import Naming
from .numbers import numeric_pass
from .output.indices import IndexNames
from .output.listing import Listing, gradient_lines, listed
from .output.statements import assignments
from .output.text import Style, code
from .output.textbook import Textbook
from .steps import Step, Steps
from .worked.example import Worked, cuts


def explain(J: Tensor, exact: bool = False, upstream: ArrayLike | None = None) -> Derivation:
    """The backward pass from `J` as formulas: print it, or see `.latex()` and `.source()`.

    If the loss averages over m examples, dZ and dA are m times the true gradient, as in the
    course, and dW and db are divided by m. With `exact=True` every line is the true gradient.
    For a layer, pass its output as `J`, and the gradient that arrives there as `upstream`.
    """
    if not isinstance(J, Tensor):
        raise TypeError(
            f"explain needs a tensor, not {type(J).__name__}: make the weights with tg.parameter, "
            "and pass the loss that is computed from them"
        )
    if not J.requires_grad:
        raise ValueError(
            f"{describe(J, 'this tensor')} depends on no parameter, so there is nothing to "
            "explain: make the weights with tg.parameter, and compute outside no_grad"
        )
    return Derivation(Naming(J.node, row_sums=True), exact, upstream=upstream)


class Rule(NamedTuple):
    """What a step sends to one of its inputs, on the scale of that input's line."""

    target: Step
    formula: Node
    value: np.ndarray


class Derivation:
    """The backward pass as formulas. `str` gives NumPy statements, which run in `.namespace`.

    With `data`, named data gets lines too. `every_op` and `names` choose the steps; see `Steps`.
    With `general`, the terms for ties and for 0 / 0 are written even if no entry needs them.
    With `upstream`, the pass starts from that gradient, and not from 1.
    """

    def __init__(
        self,
        J: Tensor | Node | Naming,
        exact: bool = False,
        data: bool = False,
        every_op: bool = False,
        names: Mapping[Node, str | None] | None = None,
        general: bool = False,
        upstream: ArrayLike | None = None,
    ) -> None:
        naming = J if isinstance(J, Naming) else Naming(J.node if isinstance(J, Tensor) else J)
        self.J = root = naming.nodes[-1]
        self.exact = exact
        self._data = data
        self.upstream = None if upstream is None else _as_gradient_of(root, upstream)
        self._again = functools.partial(
            Derivation, naming, exact=exact, every_op=every_op, names=names, upstream=self.upstream
        )
        self.graph = graph = Steps(naming, every_op, names, self.upstream, general)
        self.steps, self.step_of = list(graph), graph.step_of
        self.m = graph.average.m if graph.average else None
        self.m_name = graph.m.name if graph.m else "m"
        self.textbook = Textbook(graph.builder, IndexNames(graph))
        self._temporaries: list[str] = []

        self.numbers = numbers = numeric_pass(root, naming if data else None, self.upstream)
        for step in self.steps:
            parts = [numbers.total[t] for t in step.nodes if t in numbers.total]
            # The gradient of Y is not known if part of it went to an array like 1 - Y.
            if parts and not (step.is_data and (step in graph.in_operands or not step.named)):
                step.grad = np.asarray(sum(parts[1:], parts[0]))
                step.scaled = not exact and not step.is_parameter and self.m in step.value.shape

        self._chain = chain = Chain(graph, numbers)
        for step, total in chain.derive().items() if numbers.order else ():
            step.gradient = chain.write(chain.seed if step.node is root else total, step)
        self.lines = _in_lecture_order([step for step in self.steps if step.gradient])
        self.sums_to_one = list(self._chain.algebra.sums_to_one)

    # The text

    @property
    def shown(self) -> list[Step]:
        """The steps whose lines are printed: dJ = 1 goes without saying."""
        return self.lines[1:] or self.lines

    @functools.cached_property
    def unrolled(self) -> Listing:
        return Listing(self, gradient_lines(self.shown), self.shown, self.sums_to_one)

    @functools.cached_property
    def listing(self) -> Listing:
        """With each loop once, where its turns read alike."""
        return rolled_listing(self) or self.unrolled

    @property
    def rolled(self) -> bool:
        """Whether a loop is printed once, with its index."""
        return self.listing is not self.unrolled

    def temporaries(self) -> Iterator[str]:
        """t1, t2, ... Each form of the derivation may use the same ones."""
        for n in itertools.count():
            if n == len(self._temporaries):
                self._temporaries.append(self.graph.names.numbered("t"))
            yield self._temporaries[n]

    @functools.cached_property
    def m_axis(self) -> tuple[Step, int] | None:
        """Where m can be read off."""
        for step in sorted(self.steps, key=lambda step: step.is_an_item):
            if step.named and step.is_data and self.m in step.value.shape:
                shape = step.value.shape
                return step, len(shape) - 1 if shape[-1] == self.m else shape.index(self.m)
        return None

    @property
    def m_line(self) -> str:
        """`m = X.shape[1]`, if that says no more than the source does."""
        average = self.graph.average
        if not (self.m_axis and average and (average.is_measured or average.name == "m")):
            return f"{self.m_name} = {self.m}"
        return f"{self.m_name} = {self.m_axis[0].symbol.name}.shape[{self.m_axis[1]}]"

    @property
    def notes(self) -> list[str]:
        """What a reader has to know, in sentences."""
        return self.unrolled.notes

    def __str__(self) -> str:
        return self.listing.text

    __repr__ = __str__

    @functools.cached_property
    def namespace(self) -> dict[str, object]:
        """All that the printed code reads: `exec(str(d), d.namespace)` runs it."""
        _ = str(self)  # functions get their names as they are printed
        for t in map(as_written, self.graph.nodes):
            if t.op and not op_name(t):
                self.graph.names.supply(t.op, t.op.name)
        return {"np": np, **self.graph.names.values}

    def __getitem__(self, key: str) -> str:
        """One right-hand side: `d["dZ2"]`."""
        step = self._by_key.get(key)
        if not step and key[:1] == "d" and len(spelled := self.graph.find(key[1:])) == 1:
            key = spelled[0].key  # "dself.W" for "dW"
            step = self._by_key.get(key)
        if step and step.gradient:
            printed = self.listing.right_sides.get(step.gradient_symbol.name)
            return printed or self._expression(step.gradient)
        if key in self.listing.right_sides:
            return self.listing.right_sides[key]
        if not self._data and any(step.key == key and step.is_data for step in self.steps):
            with_data = self._again(data=True)
            if (step := with_data._by_key.get(key)) and step.gradient:
                return with_data._expression(step.gradient, self.namespace)
        raise KeyError(f"there is no formula for {key!r}, only for {listed(list(self), 12)}")

    def _expression(self, node: Node, namespace: dict[str, object] | None = None) -> str:
        """A formula that the text does not show. The namespace gets what it reads."""
        text = self.text(node, limit=600)
        for name, value in self.graph.names.values.items():
            (namespace or self.namespace).setdefault(name, value)
        return text

    @functools.cached_property
    def _by_key(self) -> dict[str, Step]:
        return {step.key: step for step in self.lines}

    def __iter__(self) -> Iterator[str]:
        return iter([step.key for step in self.listing.shown])

    def text(self, node: Node, limit: int = 200, typed: bool = False, brief: bool = False) -> str:
        """Any expression on one line, cut to about `limit` characters. See `Style` for the rest."""
        style = Style(min(max(limit // 6, 1), 100), typed, brief, self.graph.shaped)
        return code(self.textbook(node), self.graph.names.supply, style)

    # Other forms

    def latex(self, notation: str = "d", forward: bool = False) -> str:
        """The same lines as an `aligned` environment, for use in math mode.

        `notation` is "d" for dW, "partial" for ∂J/∂W or "nabla" for ∇_W J. The last two are always
        the true gradients, with no factor m. With `forward`, the forward equations come first.
        """
        from .output.latex.document import aligned

        needs_exact = notation != "d" and any(step.scaled for step in self.lines)
        return aligned(self._again(exact=True) if needs_exact else self, notation, forward)

    def worked(self, digits: int = 4) -> Worked:
        """Both passes with the numbers put in: incoming gradient, local gradient and result."""
        names = cuts(self)  # a step that is too long for one line is taken in several
        return Worked(self._again(names=names) if names else self, digits)

    def source(self) -> str:
        """A module that defines `gradients(...)`: named leaves by keyword in, a dict out."""
        from .output.standalone import module

        # The function will meet other values, which may hold a tie or a 0 / 0.
        needs_guards = self._chain.algebra.used_values
        return module(self._again(data=self._data, general=True) if needs_guards else self)

    def _repr_latex_(self) -> str | None:
        # A notebook takes minutes to typeset thousands of lines, and shows the plain text at once.
        return f"$${self.latex()}$$" if len([*assignments(self.listing.block)]) <= 200 else None

    # For pictures and checkers

    @functools.cached_property
    def values(self) -> dict[str, Array]:
        """The value of every symbol by its identifier, with the gradients as they are printed."""
        gradients = {step.gradient_symbol.name: self.gradient(step) for step in self.lines}
        return self.graph.names.values | gradients

    @np.errstate(all="ignore")
    def gradient(self, step: Step) -> Array:
        """The numbers that a line stands for: m times `.grad` where the course scales it."""
        grad = np.zeros(np.shape(step.value)) if step.grad is None else step.grad
        return grad * (self.m or 1) if step.scaled else grad

    def local_rules(self, step: Step) -> list[Rule]:
        """What this step alone sends to each of its inputs, in terms of its own gradient."""
        if step.grad is None or not step.node.args:
            return []
        start = self._chain.seed if step.node is self.J else self._chain.named_gradient(step)
        sent = self._chain.local(step, start)
        formulas = {x: self._chain.write(sent[x], x) for x in step.inputs if x in sent}
        values = ChainMap(self.values, self.graph.names.values)  # a rule may bring a new constant
        return [Rule(x, node, evaluate(node, values)) for x, node in formulas.items()]


def _as_gradient_of(out: Node, upstream: ArrayLike) -> Array:
    array = np.asarray(value_of(upstream))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"upstream must be an array of real numbers, not of {array.dtype}")
    if array.shape != out.shape:
        raise ValueError(f"upstream has shape {array.shape}, but the output has shape {out.shape}")
    return array.astype(out.dtype if out.dtype.kind == "f" else float)[()]


def _in_lecture_order(steps: list[Step]) -> list[Step]:
    """From the loss back, with a leaf as soon as all that it needs is there: dZ2, dW2, db2, dA1."""
    computed = [step for step in reversed(steps) if step.node.args]
    # A leaf is complete after the earliest step that reads it. Shared parts are visited once.
    leaves = {step.symbol: step for step in steps if not step.node.args}
    after: dict[Step, list[Step]] = {}
    seen: set[Node] = set()
    for step in reversed(computed):
        assert step.forward is not None
        for node in topological_order([step.forward], keep=lambda x: x not in seen):
            seen.add(node)
            if node in leaves:
                after.setdefault(step, []).append(leaves.pop(node))
    return [x for step in computed for x in (step, *after.get(step, ()))] + list(leaves.values())
