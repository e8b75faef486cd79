"""One backward step of the page: incoming gradient × local gradient = result, along one arrow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ...engine.node import Node
from ...formulas.expressions import Symbol
from ...formulas.steps import Step
from ...formulas.worked.example import agree
from ...formulas.worked.passes import Sent
from ...graph.build import is_constant
from ...graph.order import topological_order
from ...graph.primitive import op_name
from ...graph.rewrite import fold
from .markup import (
    OPERANDS,
    SHORT,
    Markup,
    fit_abreast,
    group_of,
    row,
    sign,
    some,
    tag,
    worked_lines,
)

SIGNS = {"multiply": "×", "matmul": "@"}
LOCALS = 3  # more local gradients than these get a row of their own
SUMMED = 3  # the formula of a gradient is shown beside its last part if it has no more parts


class Arrow:
    """What `step` sends to one input: part `part` of the `parts` that add up to its gradient."""

    def __init__(self, markup: Markup, step: Step, sent: Sent, part: int, parts: int) -> None:
        self.markup, self.step, self.sent, self.part, self.parts = markup, step, sent, part, parts
        self.target, self.combined = sent.target, sent.combined
        self.key = "d" + markup.captions.name(sent.target)
        self.equals = "+=" if parts > 1 else "="
        self.group = group_of(self.combined)
        self.computed = [x for x in sent.locals if not x.only_moves]  # unlike `X.T`
        self.true = markup.gradient(sent.target)
        found = (sent.total or self.combined).result
        self.is_spoiled = sent.last and not (
            np.array_equal(found, self.true) or agree(found, self.true)
        )

        # A zero, as behind a ReLU that is off, would be a poor example to start with.
        self.first = sent.first_nonzero if self.combined.result.size else ()
        self.indices = markup.indices(self.combined, self.first)

        # Whether the result is the product of the two figures before it, with nothing more to do.
        formula, names = self.combined.formula, [sent.incoming.name, *(x.name for x in sent.locals)]
        self.is_product = op_name(formula) in SIGNS and all(
            isinstance(x, Symbol) and x.name in names for x in formula.args
        )
        self.is_entrywise = (
            self.is_product
            and op_name(formula) == "multiply"
            and all(x.shape in ((), formula.shape) for x in formula.args)
        )

    def parts_of_the_panel(self) -> tuple[list[str], list[str]]:
        """What makes the point, and what may follow further down."""
        markup, sent, symbol = self.markup, self.sent, self.target.gradient_symbol
        whole = self._whole_formula()
        length = markup.length(whole) if whole else 0
        is_beside = length <= max(SHORT, markup.length(sent.rule) - 1)
        remark = [] if whole is None else self._remark(whole)
        rule, spelling = markup.rule(sent.rule, symbol, self.equals, remark * is_beside)

        factors = self._factors()
        operands = markup.operands(self.computed, "operand", self.group, self.combined.result)
        further = [factors.pop(x.name) for x in sent.locals[:OPERANDS] if sent.locals[LOCALS:]]
        equation = [_joined(self.combined.formula, factors), *self._results()]
        count = len(operands) + len(sent.locals) + 2 + (self.part > 1)
        if fit_abreast(count, self.step.value, self.combined.result) and not further:
            equation, operands = [*operands, *equation], []
        main = [rule, row(equation), some(further, len(further))]
        if not markup.is_short(self.combined.formula):
            main.append(markup.formula(self.combined.formula, symbol, self.equals))
        for x in self.computed:
            lines_up = self.group and x.result.shape == self.combined.result.shape
            main.append(markup.entrywise(x, x.name, self.indices if lines_up else [], "local"))
        main.append(self._entry_lines())
        if sent.total:
            main.append(markup.entrywise(sent.total, self.key, self.indices, "total"))
        if remark and not is_beside:
            main.insert(2 if further else len(main), tag("div", *remark, kind="rule"))
        main += self._stable_form() if self.is_spoiled else []
        about_m = markup.about_m(topological_order([sent.rule]), [self.step, self.target])
        return main, [some(operands, len(operands)), spelling, about_m]

    def _whole_formula(self) -> Node | None:
        """The printed line, such as `A2 - Y`, if it says something that this rule does not."""
        whole, spelled = self.target.gradient, self.markup.captions.formula
        if whole is None or is_constant(whole) or not self.sent.last or self.parts > SUMMED:
            return None
        return whole if spelled(whole) != spelled(self.sent.rule) else None

    def _remark(self, whole: Node) -> list[str]:
        words = "In all," if self.parts > 1 else "This comes to"
        return [tag("span", words), self.markup.formula(whole, self.target.gradient_symbol)]

    def _results(self) -> Iterator[str]:
        markup, combined, symbol = self.markup, self.combined, self.target.gradient_symbol
        yield sign("=", kind="gives") if self.is_product else sign("→", kind="gives arrow")

        says_how = not self.is_product and markup.is_short(combined.formula)
        data = {"group": self.group or "result", "pick": ",".join(map(str, self.first))}
        if self.parts > 1:
            role = f"part {self.part} of {self.parts}"
            caption = markup.formula(combined.formula) if says_how else ""
            yield markup.figure(role, caption, "part", None, combined.result, "result", **data)
        else:
            caption = (
                markup.formula(combined.formula, symbol) if says_how else markup.formula(symbol)
            )
            node, x = (None, combined.result) if self.is_spoiled else (symbol, self.true)
            yield markup.figure("result", caption, symbol.typed, node, x, "result", **data)
        if total := self.sent.total:
            role, caption = "total" if self.sent.last else "total so far", markup.formula(symbol)
            yield sign("→", "add", "adds arrow")
            yield markup.figure(role, caption, symbol.typed, None, total.result, "total", **data)

    def _factors(self) -> dict[str, str]:
        """The figures of the incoming and the local gradients, by their names in the formula."""
        markup, sent, name = self.markup, self.sent, self.markup.captions.name
        group = lambda x: self.group if x.shape == self.combined.result.shape else None
        g = markup.gradient(self.step)
        incoming = markup.symbol("incoming", sent.incoming, g, "incoming", group=group(g))
        figures = {sent.incoming.name: incoming}
        for i, x in enumerate(sent.locals[:OPERANDS], 1):
            role = f"local gradient {i}" if sent.locals[1:] else "local gradient"
            if self.is_entrywise and self.step.scaled == self.target.scaled:
                role += f" ∂{name(self.step)}/∂{name(self.target)} ="
            caption = "" if is_constant(x.formula) else markup.formula(x.formula)
            figures[x.name] = markup.figure(
                role, caption, x.name, x.formula, x.result, "local", group=group(x.result)
            )
        return figures

    def _entry_lines(self) -> str:
        """How the entries of the result are made of those of the incoming gradient."""
        markup, sent, result = self.markup, self.sent, self.combined.result
        name = "part" if self.parts > 1 else self.key
        if line := markup.scalar_line(self.combined, name):
            return line
        if self.is_entrywise and result.size:
            return worked_lines({}, pattern="product")
        entries = {}
        for index in self.indices:
            if entry := sent.entry(index, most=3):
                at = entry.name.removeprefix(self.combined.name)
                terms = [x.typed for x in entry.operands]
                remarks = ["each incoming entry times its slope"] * (len(sent.locals) > 1)
                remarks += ["the last term sums the rest"] * ("rest" in terms)
                entries[at] = {
                    "text": markup.arithmetic(entry, name + at),
                    "remark": "; ".join(remarks),
                    "reads": [x.removeprefix(sent.incoming.typed) for x in terms if "[" in x],
                }
        return worked_lines(entries) if entries or result.size > 1 else ""

    def _stable_form(self) -> list[str]:
        """Where a sigmoid has rounded to 1, its slope is 0 and that of the loss is infinite."""
        words = (
            "Rounding, or an entry that the result does not use, spoils this product. The backward "
            "pass avoids that, and goes on with these numbers:"
        )
        markup, symbol = self.markup, self.target.gradient_symbol
        caption = markup.formula(self.target.gradient or symbol, symbol)
        figure = markup.figure("stable form", caption, symbol.typed, symbol, self.true, "total")
        return [tag("p", words, kind="verdict"), row([figure])]


def _joined(formula: Node, figures: dict[str, str]) -> str:
    """The figures of the formula's symbols in its order, with its product signs between them."""
    uses = Counter(x for node in topological_order([formula]) for x in node.args)
    if max(uses.values(), default=1) > 1:  # a figure appears once, so signs would mislead
        return sign(",").join(figures.values())
    unused = dict(figures)

    def join(node: Node, args: Sequence[str]) -> str:
        if isinstance(node, Symbol):
            return unused.pop(node.name, "")
        return sign(SIGNS.get(op_name(node) or "", ",")).join(filter(None, args))

    joined = fold([formula], join)[formula]
    return sign(",").join([*unused.values(), joined])
