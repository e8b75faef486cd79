"""The form in which formulas are simplified: a coefficient times powers of atoms.

An atom is a symbol, a sum of such products, or any other op applied to them. A product need not
have the full shape of what it stands for: it only has to broadcast to it.

Named numbers, such as m and `reg`, are kept apart from the other factors. They are part of the
product's scale: like the coefficient, they move out of sums and matrix products.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, SupportsFloat, TypeAlias

from ...engine.node import Node, Shape
from ...graph.build import joint_shape
from ...graph.primitive import op_name

COSTLY = 1000  # costs are capped here, since a graph with sharing can spell out to any length


@dataclass(eq=False, slots=True)
class Atom:
    node: Node  # how it is written
    cost: int = 1  # about how many symbols that takes
    terms: tuple[Product, ...] = ()  # of a sum
    args: tuple[Product, ...] = ()  # of any other op
    key: Hashable = None  # under which it is looked up
    of_data: bool = False  # it depends on no parameter
    is_number: bool = False  # it is a named number, or depends on nothing else

    @property
    def name(self) -> str | None:
        """That of its op, if it is built in."""
        return op_name(self.node) if self.args else None


Powers: TypeAlias = tuple[tuple[Atom, int], ...]


class Product(NamedTuple):
    """coefficient * number**power * ... * factor**power * ..."""

    coefficient: Fraction
    factors: Powers = ()
    numbers: Powers = ()  # the oldest first, so that equal ones compare equal

    @property
    def powers(self) -> Powers:
        return self.factors + self.numbers

    @property
    def shape(self) -> Shape:
        if len(self.factors) == 1:
            return self.factors[0][0].node.shape
        return joint_shape([atom.node.shape for atom, _ in self.factors])

    @property
    def cost(self) -> int:
        return min(sum(atom.cost for atom, _ in self.factors) or 1, COSTLY)

    @property
    def of_data(self) -> bool:
        return all(atom.of_data for atom, _ in self.factors)

    @property
    def key(self) -> Hashable:
        """Equal for products that differ only in the order of their factors."""
        return self.coefficient.as_integer_ratio(), frozenset(self.factors), self.numbers

    @property
    def atom(self) -> Atom | None:
        """The only factor besides the scale, if there is just one."""
        return self.factors[0][0] if len(self.factors) == 1 and self.factors[0][1] == 1 else None

    @property
    def scale(self) -> Product:
        return Product(self.coefficient, (), self.numbers)

    @property
    def unscaled(self) -> Product:
        return Product(UNIT, self.factors)

    def times(self, number: Fraction | int, numbers: Powers = ()) -> Product:
        return Product(
            self.coefficient * number, self.factors, merged_by_age(self.numbers, numbers)
        )


UNIT = Fraction(1)
ZERO, ONE = Product(Fraction(0)), Product(UNIT)


def as_product(atom: Atom) -> Product:
    return Product(UNIT, (), ((atom, 1),)) if atom.is_number else Product(UNIT, ((atom, 1),))


def merged(a: Powers, b: Powers) -> Powers:
    """The product of two sets of powers."""
    powers = dict(a)
    for atom, power in b:
        powers[atom] = powers.get(atom, 0) + power
    return tuple([(atom, power) for atom, power in powers.items() if power])


def merged_by_age(a: Powers, b: Powers) -> Powers:
    """The same for named numbers, which are kept in order."""
    return tuple(sorted(merged(a, b), key=lambda x: x[0].node.serial)) if a and b else a or b


def in_range(number: SupportsFloat) -> bool:
    """Whether it can be a coefficient: far from overflow and underflow, in float32 too."""
    return not number or 1e-30 < abs(float(number)) < 1e30


@functools.lru_cache(maxsize=1024)
def as_fraction(number: float) -> Fraction:
    """The fraction that was meant, to rounding: 1 / 400 * 400 has to be exactly 1."""
    short = Fraction(f"{number:.12g}")
    for guess in (short, Fraction(number).limit_denominator(10**7)):
        if abs(float(guess) - number) <= 4e-16 * abs(number):
            return guess
    return Fraction(number)
