"""Identifiers for printed code. A user's name may be any text, and is never run as it stands."""

from __future__ import annotations

import keyword
import re
import unicodedata
from typing import Any

RESERVED = ("np", "__debug__", "__builtins__")
NAME_LENGTH = 60


def is_identifier(text: str) -> bool:
    # Python reads identifiers in normal form, so two that differ only before it would be one.
    normal = unicodedata.is_normalized("NFKC", text)
    return normal and text.isidentifier() and not keyword.iskeyword(text)


def printable(text: str) -> str:
    """`text` with escapes for what has no glyph, so that it cannot steer a terminal or a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def displayed(name: str) -> str:
    """A user's name as pictures and reports show it."""
    name = printable(name)
    return name if len(name) <= NAME_LENGTH else name[: NAME_LENGTH - 8] + "…" + name[-7:]


class Position(str):
    """A name such as `params[0]`, which gives way to a variable that takes the item."""

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


class Names:
    """Hands out identifiers, each once, and keeps the objects that they stand for."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.taken = set(RESERVED)
        self._counts: dict[str, int] = {}
        self._supplied: dict[int, str] = {}

    def claim(self, wish: str) -> str:
        """`wish` if it is a free identifier, else one like it."""
        if not is_identifier(wish):
            letters = unicodedata.normalize("NFKC", wish)
            stem = "".join(c if f"_{c}".isidentifier() else "_" for c in letters)
            stem = unicodedata.normalize("NFKC", re.sub("_+", "_", stem).strip("_"))
            wish = (
                stem if is_identifier(stem) else f"{stem}_" if stem.isidentifier() else f"v{stem}"
            )
        if wish in self.taken:
            return self.numbered(f"{wish}_", first=2)
        self.taken.add(wish)
        return wish

    def numbered(self, stem: str, first: int = 1) -> str:
        """The next of t1, t2, ... that is free, as is the name of its gradient."""
        n = self._counts.get(stem, first)
        while f"{stem}{n}" in self.taken or f"d{stem}{n}" in self.taken:
            n += 1
        self._counts[stem] = n + 1
        self.taken.add(f"{stem}{n}")
        return f"{stem}{n}"

    def supply(self, thing: object, hint: str) -> str:
        """The name under which code can reach an object that has no spelling."""
        if id(thing) not in self._supplied:
            name = self._supplied[id(thing)] = self.claim(hint)
            self.values[name] = thing
        return self._supplied[id(thing)]
