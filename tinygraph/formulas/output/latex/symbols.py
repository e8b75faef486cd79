"""How one derivation writes its variables and their gradients."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ....engine.node import Node
from ....engine.op import Array
from ....graph.order import topological_order
from ...expressions import Symbol
from ...loops.backward import Variable
from ...steps import Step
from ..statements import For, Statement, assignments
from .layout import POWER, SUMMATION, Math, bracketed
from .names import Name, escaped, spelled, spelled_apart

if TYPE_CHECKING:
    from ...derivation import Derivation

NOTATIONS = ("d", "partial", "nabla")


class Symbols:
    def __init__(self, d: Derivation, notation: str = "d") -> None:
        if notation not in NOTATIONS:
            raise ValueError(f'notation must be "d", "partial" or "nabla", not {notation!r}')
        self.notation, self.values, self.steps = notation, d.graph.names.values, d.steps
        symbols = [step.symbol for step in d.steps] + [*d.graph.numbers.values()]
        symbols += [x for x in d.graph.sizes if isinstance(x, Symbol)]
        self.names = spelled_apart(
            [x.typed for x in symbols] + [d.m_name] * bool(d.m),
            scalars=[x.typed for x in symbols if not x.shape],
        )
        self.gradient_of = {x.gradient_symbol.name: self.name(x.symbol.typed) for x in d.lines}
        self.letters = {part for name in self.names.values() for part in name}  # those in use
        self.starts: set[str] = set()  # of loops, such as h^(-1) = h_0
        root = d.step_of[d.J].symbol
        if root.size == 1 and d.upstream is None:
            self.loss = self(root).code
        else:
            self.loss = next((x for x in "JL" if x not in self.letters), r"\mathcal{L}")

    def name(self, typed: str) -> Name:
        return self.names.get(typed) or spelled(typed)

    def __call__(
        self, symbol: Symbol, indices: str = "", transposed: bool = False, turn: str = ""
    ) -> Math:
        name = self.gradient_of.get(symbol.name) or self.name(symbol.typed)
        name = name._replace(above=f"{name.above}({turn})") if turn else name
        if symbol.name not in self.gradient_of:
            return name.math(indices, transposed)
        if self.notation == "d":
            return name._replace(base=f"d{name.base}").math(indices, transposed)
        if self.notation == "partial":
            below = name.math(indices).code
            math = Math(rf"\frac{{\partial {self.loss}}}{{\partial {below}}}", POWER)
        else:  # like a sum, ∇ would seem to take in what follows it
            math = Math(rf"\nabla_{{{name.math().code}}} {self.loss}", SUMMATION)
            math = Math(f"({math.code})_{{{indices}}}") if indices else math
        return Math(bracketed(math.code) + "^{T}", POWER) if transposed else math

    def index_letters(self) -> Iterator[str]:
        """Those that are not part of a variable's name."""
        numbered = (f"i_{{{n}}}" for n in itertools.count(1))
        return itertools.chain((x for x in "ijklpqrsuv" if x not in self.letters), numbered)

    def temporaries(self, wish: str) -> Iterator[str]:
        """Names for shared parts. They are numbered, on a letter that no other name has."""
        free = (x for x in (wish, *"uvrq", r"\tau", r"\xi") if x not in self.letters)
        self.letters.add(letter := next(free, escaped(f"part {wish}")))
        for n in itertools.count(1):
            self.names[name := f"<{letter}{n}>"] = Name(letter, str(n))
            yield name

    # Loops

    def is_family(self, node: Node) -> bool:
        """Whether it is a dict, such as `hs`, with a value for each turn."""
        return type(node) is Symbol and type(self.values.get(node.name)) is dict

    def name_families(self, block: Sequence[Statement]) -> None:
        """Spell the families in a program with loops, and the steps that are their members."""
        self.letters.update(_counters(block))
        nodes = topological_order([x for line in assignments(block) for x in line[:2]])
        families = {x.name or "" for x in nodes if self.is_family(x)}
        by_value = {id(step.value): step for step in self.steps[:-1]}  # the loss keeps its name
        for name in sorted(families):  # with its turn above it, `hs` is h
            stem = name.removesuffix("_").removesuffix("s")
            is_plural = re.fullmatch(r"(.*_)?[A-Za-z]", stem) or stem in self.values
            self.names[name] = spelled(stem if is_plural and stem not in families else name)
            self._name_members(self.names[name], self.values[name], by_value)

    def name_gradients(self, block: Sequence[Statement]) -> None:
        """Spell the variables of a backward pass with loops."""
        suffix = "|".join(_counters(block))
        targets = dict.fromkeys(x.target for x in assignments(block) if not x.target.args)
        shown = [self.gradient_of[x.name] for x in targets if x.name in self.gradient_of]
        # A line for one turn's value, such as dh^(0), takes the stem h.
        stems = {x._replace(above=re.sub(r"\(.*", "", x.above)) for x in shown if "(" in x.above}
        own: set[Name] = set()
        for x in targets:
            if not isinstance(x, Variable) or x.name in self.gradient_of:
                continue
            stem = spelled(re.sub(f"_({suffix})$", "", x.name[1:]))
            if x.role in ("line", "sum") and stem not in own:
                self.gradient_of[x.name] = stem
                own.add(stem)
            else:  # What one turn hands to another may be only part of ∂J/∂h, and must look so.
                if (stem := spelled(x.name[1:])) in stems:
                    is_taken = any(y.name == f"{x.name}_next" for y in targets)
                    stem = spelled(x.name[1:] + ("_part" if is_taken else "_next"))
                self.names[x.name] = stem._replace(base=f"d{stem.base}")

    def _name_members(
        self, family: Name, members: dict[int, Array], steps: dict[int, Step]
    ) -> None:
        """The step that holds `hs[2]` is called h^(2). A start such as h0 keeps its name."""
        for key, value in members.items():
            if not (step := steps.get(id(value))):
                continue
            name = family._replace(above=f"{family.above}({str(key).strip('()')})")
            if step.forward or (step.is_data and step.is_an_item):
                self.names[step.symbol.typed] = self.gradient_of[step.gradient_symbol.name] = name
            elif key == min(members):
                self.starts.add(f"{name.math().code} = {self(step.symbol).code}")


def _counters(block: Sequence[Statement]) -> Iterator[str]:
    for loop in block:
        if isinstance(loop, For):
            yield from (counter.name for counter in loop.counters)
            yield from _counters(loop.body)
