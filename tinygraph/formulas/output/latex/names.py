"""Variables and numbers as mathematics: `x_hat` gets a hat, `Wx` a subscript, and `eps` is ε."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from ....common.names import printable
from .layout import ATOM, NEGATIVE, POWER, PRODUCT, Math

GREEK = {
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda", "mu",
    "nu", "xi", "pi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega",
    "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega",
}  # fmt: skip
# Python takes `lambda` for itself, so programs spell it in other ways.
ALIASES = {"eps": "epsilon"} | dict.fromkeys(("lam", "lambd", "lamda", "lmbda"), "lambda")
BY_LAYER = "WwbZzAa"  # their number is a layer's; any other letter's is an index
ESCAPES = {
    **{c: "\\" + c for c in "{}_#$% "},
    **{c: f"{{{c}}}" for c in "<>:=+-*,;[]()"},  # braces take away an operator's spacing
    **{c: rf"\text{{{c}}}" for c in "'\"`"},
    "&": r"\text{\&}", "\\": r"\backslash{}", "^": r"{\wedge}", "~": r"{\sim}",
}  # fmt: skip


class Name(NamedTuple):
    base: str
    below: str = ""
    above: str = ""

    def math(self, indices: str = "", transposed: bool = False) -> Math:
        if indices and self.below:
            return Math(f"({self.math().code})_{{{indices}}}")
        above, below = self.above + "T" * transposed, self.below or indices
        code = self.base + f"^{{{above}}}" * bool(above) + f"_{{{below}}}" * bool(below)
        return Math(code, POWER if above else ATOM)


def escaped(text: str) -> str:
    """Any text, upright, such that none of it acts as a command."""
    pieces = [
        "".join(ESCAPES.get(c, c) for c in piece) if piece.isascii() else rf"\text{{{piece}}}"
        for piece in re.findall(r"[ -~]+|[^ -~]+", printable(text))
    ]
    return rf"\mathrm{{{''.join(pieces) or '?'}}}"


def _letter(word: str) -> str | None:
    """`x`, `theta` or `θ` as one letter of mathematics. None for any other word."""
    if len(word) == 1 and not word.isascii():
        case, _, letter = unicodedata.name(word, "").removeprefix("GREEK ").partition(" LETTER ")
        word = letter.lower().replace("lamda", "lambda")
        word = word.capitalize() if case == "CAPITAL" else word
        return f"\\{word}" if word in GREEK else None
    word = ALIASES.get(word, word)
    return f"\\{word}" if word in GREEK else word if re.fullmatch("[A-Za-z]", word) else None


@functools.lru_cache(1024)
def spelled(text: str) -> Name:
    """What a mathematician would write for this variable."""
    if item := re.fullmatch(r"(\w+)([′″]?)(\[[-0-9, ]+\])", text):  # one turn's, in a picture
        primes = {"": "", "′": r"\prime", "″": r"\prime\prime"}[item[2]]
        return (name := spelled(item[1]))._replace(above=name.above + primes + item[3])
    words = re.sub(r"^(prev|next|new|old)_(.+)", r"\2_\1", text.removesuffix("_")).split("_")
    if not (match := re.fullmatch(r"([^\W\d]+?)(hat|bar|tilde)?([0-9]*)", words[0])):
        return Name(escaped(text))
    (stem, accent, number), rest = match.groups(), words[1:]
    if not accent and (accent := next((x for x in rest if x in ("hat", "bar", "tilde")), None)):
        rest.remove(accent)
    if not _letter(stem) and re.fullmatch("[A-Z][a-z]|[WU][a-z]{2,3}|b[a-z]", stem):  # Wxh, bh
        stem, rest = stem[0], [stem[1:], *rest]
    if not all(re.fullmatch("[A-Za-z0-9]+", word) or _letter(word) for word in rest):
        return Name(escaped(text))

    if not (base := _letter(stem)):  # a word takes a subscript only as in out_h1 or loss_t
        if len(rest) != 1 or accent or number or not re.fullmatch("[a-z]?[0-9]+|t", rest[0]):
            return Name(escaped(text))
        base = escaped(stem)
    base = rf"\{accent}{{{base}}}" if accent else base
    is_layer = number and stem in BY_LAYER
    below = [number] * bool(number and not is_layer) + [*map(_subscript, rest)]
    below.sort(key=lambda word: not word.startswith(r"\mathrm"))
    return Name(base, ",".join(below), f"[{number}]" if is_layer else "")


def _subscript(word: str) -> str:
    return _letter(word) or (word if len(word) <= 2 or word.isdigit() else escaped(word))


def spelled_apart(texts: Iterable[str], scalars: Iterable[str] = ()) -> dict[str, Name]:
    """No two look alike: beside `x2`, `x_2` stays as it is typed.

    The number of a scalar such as `w5` is a layer's only if that of some array is.
    """
    names: dict[Name, str] = {}
    texts, scalars = set(texts), set(scalars)
    if any(spelled(text).above for text in texts - scalars):
        scalars = set()
    for text in sorted(texts, key=lambda text: (len(text), text)):
        name = spelled(text)
        if text in scalars and name.above and not name.below:
            name = Name(name.base, name.above.strip("[]"))
        names[Name(escaped(text)) if name in names else name] = text
    return {text: name for name, text in names.items()}


def number(text: str) -> Math:
    """From Python's spelling: `1e-05` is 10⁻⁵."""
    sign, size = ("-", text[1:]) if text[0] == "-" else ("", text)
    if match := re.fullmatch("([0-9.]+)e(.+)", size):
        power = f"10^{{{int(match[2])}}}"
        math = (
            Math(power, POWER) if match[1] == "1" else Math(rf"{match[1]} \times {power}", PRODUCT)
        )
    else:
        math = Math(r"\infty" if size == "inf" else escaped("NaN") if size.isalpha() else size)
    return Math(sign + math.code, NEGATIVE) if sign else math
