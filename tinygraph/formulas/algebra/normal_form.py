"""Multiplying and adding products: cancel, collect like terms, and take out common factors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from fractions import Fraction

from ...engine.node import Node, Shape
from ...graph.build import is_constant
from ..expressions import Builder, NamedNumber
from .terms import (
    COSTLY,
    ONE,
    UNIT,
    ZERO,
    Atom,
    Powers,
    Product,
    as_fraction,
    as_product,
    in_range,
    merged,
    merged_by_age,
)
from .writing import Writer

# Each rule looks at a bounded piece of a formula, so a graph of any size takes linear time.
MOST_FACTORS = 8
MOST_TERMS = 8
HIGHEST_POWER = 6


class Algebra:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.writer = builder, Writer(builder)
        self._atoms: dict[Node, Atom] = {}
        self._sums: dict[Hashable, Atom] = {}

    def atom(self, node: Node, of_data: bool = False) -> Product:
        """An expression taken as it stands."""
        if is_constant(node) and in_range(node.value):
            return Product(as_fraction(float(node.value)))
        if node not in self._atoms:
            self._atoms[node] = Atom(node, of_data=of_data, is_number=isinstance(node, NamedNumber))
        return as_product(self._atoms[node])

    def write(self, p: Product, shape: Shape | None = None, real: bool = True) -> Node:
        """As an expression; if given, of that full `shape`, and with `real`, in floats."""
        node = self.writer.product(p)
        node = self.builder.as_float(node) if real else node
        return node if shape is None else self.builder.broadcast(node, shape)

    def multiply(self, *products: Product) -> Product:
        return functools.reduce(self._multiply, products)

    def divide(self, a: Product, b: Product) -> Product:
        return self._multiply(a, self.power(b, -1))

    def power(self, p: Product, k: int) -> Product:
        if k < 0:
            p = p if p.coefficient else self._sealed(p, wholly=True)
            p = Product(1 / p.coefficient, _inverted(p.factors), _inverted(p.numbers))
        return self.multiply(*[p] * abs(k)) if k else ONE

    def map(self, move: Callable[[Product], Product], p: Product) -> Product:
        """Moves the entries of `p`, as a transpose does: term by term, or factor by factor."""
        if p.atom and p.atom.terms:
            return self.multiply(p.scale, self.add([*map(move, p.atom.terms)]))
        return self.multiply(p.scale, *[self.power(move(as_product(x)), k) for x, k in p.factors])

    def _multiply(self, a: Product, b: Product) -> Product:
        if a.coefficient is UNIT and not a.powers:
            return b
        coefficient = a.coefficient if b.coefficient is UNIT else a.coefficient * b.coefficient
        if not coefficient:
            return ZERO
        if max(coefficient.denominator, abs(coefficient.numerator)) > 10**18:
            coefficient = Fraction(float(coefficient))
        factors, numbers = merged(a.factors, b.factors), merged_by_age(a.numbers, b.numbers)
        if not in_range(coefficient) or _is_too_long(numbers):
            return self.multiply(self._sealed(a, wholly=True), self._sealed(b, wholly=True))
        if _is_too_long(factors):
            factors = merged(self._sealed(a).factors, self._sealed(b).factors)
        return Product(coefficient, factors, numbers)

    def _sealed(self, p: Product, wholly: bool = False) -> Product:
        """The same product, with its factors (`wholly`: and its scale) as a single atom."""
        node = self.write(p if wholly else p.unscaled)
        atom = self._atoms.setdefault(node, Atom(node, p.cost, of_data=p.of_data))
        return (ONE if wholly else p)._replace(factors=((atom, 1),))

    def add(self, terms: Sequence[Product]) -> Product:
        if len(terms) == 1:
            return terms[0]
        flat: list[Product] = []
        for term in terms:
            inner = term.atom.terms if term.atom and abs(term.coefficient) == 1 else ()
            if 0 < len(inner) < MOST_TERMS:
                flat += [t.times(term.coefficient, term.numbers) for t in inner]
            else:
                flat.append(term)
        flat = _collected(flat)
        # Multiply out only if that makes terms cancel: (1 - Y) * A - Y * (1 - A) is A - Y.
        has_sums = any(atom.terms for t in flat for atom, _ in t.powers)
        if 1 < len(flat) <= MOST_TERMS and has_sums:
            pieces = [piece for term in flat for piece in self._multiplied_out(term)]
            expanded = _collected(pieces)
            if len(expanded) < len(pieces) and _cost(expanded) < _cost(flat):
                flat = expanded
        if len(flat) < 2:
            return self.multiply(flat[0], ONE) if flat else ZERO
        common, rest = _common_factor(flat)
        return self._sum_atom(rest) if common == ONE else self.multiply(common, self.add(rest))

    def _multiplied_out(self, term: Product) -> list[Product]:
        sums = [atom for atom, power in term.powers if 0 < len(atom.terms) <= 4 and power == 1]
        if not 0 < len(sums) <= 2:
            return [term]
        others = _without(term, [(atom, 1) for atom in sums])
        choices = itertools.product(*[atom.terms for atom in sums])
        return [self.multiply(others, *choice) for choice in choices]

    def _sum_atom(self, terms: list[Product]) -> Product:
        """The sign is taken out of -A - B, and out of one-hot labels minus the prediction."""
        others = [term for term in terms if not _is_labels(term)]
        if others and all(term.coefficient < 0 for term in others):
            return self._sum_atom([term.times(-1) for term in terms]).times(-1)
        if (key := frozenset([term.key for term in terms])) not in self._sums:
            atom = self._sums[key] = Atom(self.writer.sum(terms), _cost(terms), tuple(terms))
            atom.of_data = all(term.of_data for term in terms)
            atom.is_number = not any(term.factors for term in terms)
        return as_product(self._sums[key])


def _is_labels(term: Product) -> bool:
    return bool(term.atom and term.atom.name in ("scatter", "one_hot") and term.of_data)


def _inverted(powers: Powers) -> Powers:
    return tuple([(atom, -power) for atom, power in powers])


def _without(p: Product, powers: Container[tuple[Atom, int]]) -> Product:
    rest = lambda own: tuple([x for x in own if x not in powers])
    return Product(p.coefficient, rest(p.factors), rest(p.numbers))


def _is_too_long(powers: Powers) -> bool:
    return len(powers) > MOST_FACTORS or any(abs(k) > HIGHEST_POWER for _, k in powers)


def _cost(terms: Iterable[Product]) -> int:
    return min(sum(term.cost for term in terms), COSTLY)


def _collected(terms: Iterable[Product]) -> list[Product]:
    alike: dict[Hashable, Product] = {}
    for term in terms:
        is_guard = not term.factors and abs(term.coefficient) < 1e-4  # as in 1 - A + 1e-20
        key = frozenset(term.factors), term.numbers, is_guard
        if first := alike.get(key):
            term = first._replace(coefficient=first.coefficient + term.coefficient)
        alike[key] = term
    return [term for term in alike.values() if term.coefficient]


def _common_factor(terms: list[Product]) -> tuple[Product, list[Product]]:
    """What all the terms share, and the terms without it."""
    first = terms[0]
    own = [x for x in first.powers if not all(x in t.powers for t in terms)]
    common = _without(first, own)._replace(coefficient=UNIT)
    rest = [_without(term, common.powers) for term in terms]
    size = abs(first.coefficient)
    if size != 1 and all(abs(term.coefficient) == size for term in terms):
        return common.times(size), [term.times(1 / size) for term in rest]
    return common, rest
