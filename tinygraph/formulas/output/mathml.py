"""Formulas as MathML, which a browser typesets with no script and no network."""

from __future__ import annotations

import html
import itertools
import re
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary
from xml.etree.ElementTree import tostring

from latex2mathml.converter import convert_to_element

from ...engine.node import Node
from .latex.printer import Printer
from .latex.symbols import Symbols

if TYPE_CHECKING:
    from ..derivation import Derivation

MOST_OPS = 100  # past these, a formula ends in dots

# A page asks for many formulas of one derivation, whose names need spelling only once.
_symbols: WeakKeyDictionary[Derivation, Symbols] = WeakKeyDictionary()


def mathml(d: Derivation, node: Node, left: Node | None = None, sign: str = "=") -> str:
    """A formula of `d` as a `<math>` element; with `left`, the equation `left = node`."""
    if d not in _symbols:
        _symbols[d] = Symbols(d)
    nodes = [d.textbook(x) for x in (left, node) if x is not None]
    sides = Printer(d, _symbols[d]).sides(*nodes, most_ops=MOST_OPS)
    return mathml_of(" = ".join(sides)).replace(">=</mo>", f">{html.escape(sign)}</mo>", 1)


def mathml_of(latex: str) -> str:
    """The library's own `convert` leaves `<` unescaped, so its tree is written out here."""
    math = convert_to_element(latex, display="block")
    math.attrib = {"displaystyle": "true"}
    for element in math.iter():
        if element.text:
            text = element.text.replace(r"\&", "&")
            element.text = re.sub("&#x[0-9A-F]+;", lambda entity: html.unescape(entity[0]), text)
    for row in math.iter("mrow"):  # a minus after "=" or "(" is a sign, and takes no space
        for before, element in itertools.pairwise(row):
            if element.text == "−" and before.text in ("=", "(", "["):
                element.set("form", "prefix")
    return tostring(math, encoding="unicode", short_empty_elements=False)
