"""Brackets, matrices and line breaks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

# How tightly a piece of mathematics binds, loosest first. A SUMMATION takes in what follows it.
SUM, NEGATIVE, ENTRYWISE, SUMMATION, PRODUCT, POWER, ATOM = range(7)

LINE = 72  # in letters: about the width of a page

_TOKEN = re.compile(r"\\(?:begin|end)\{\w+\}|\\[A-Za-z]+|\\.|.", re.DOTALL)
_TALL = re.compile(r"\\(frac|sum|prod|begin)")
_INVISIBLE = re.compile(r"[ {}^_]|\\(math\w+|text\w*|left|right|Big[lr]|hat|bar|tilde|,|end.*)")
# Where a line may end, and how well each place suits. Each pair of brackets around it takes off 1.
_BREAKS = {
    "=": 0.8, r"\leftarrow": 0.8, r"\mid": 0.6, "+": 0.4, "-": 0.4,
    r"\odot": 0.2, r"\cdot": 0.2, r"\,": 0,
}  # fmt: skip


class Math(NamedTuple):
    code: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else bracketed(self.code)

    @property
    def closed(self) -> str:
        """In a form that can take an index or a T, as f(x) and a matrix can."""
        is_closed = self.code.endswith((")", "]", r"\end{bmatrix}")) and self.precedence >= POWER
        return self.code if is_closed else bracketed(self.code)

    @property
    def is_nabla(self) -> bool:
        return self.precedence == SUMMATION and self.code.startswith(r"\nabla")

    @property
    def is_tall(self) -> bool:
        return bool(_TALL.search(self.code))


def bracketed(code: str, left: str = "(", right: str = ")") -> str:
    if not _TALL.search(code):
        return f"{left}{code}{right}"
    if width(code) > LINE / 2 and r"\begin" not in code:  # a line cannot end inside \left( \right)
        return rf"\Bigl{left}{code}\Bigr{right}"
    return rf"\left{left}{code}\right{right}"


def matrix(rows: Sequence[Sequence[str]]) -> Math:
    body = r" \\ ".join(" & ".join(f"{{{x}}}" if x[0] == "[" else x for x in row) for row in rows)
    if (columns := len(rows[0])) > 10:  # the most that bmatrix takes
        return Math(rf"\left[\begin{{array}}{{{'c' * columns}}} {body} \end{{array}}\right]")
    return Math(rf"\begin{{bmatrix}} {body} \end{{bmatrix}}")


def width(code: str) -> float:
    """About how many letters wide it is when typeset."""
    tokens = iter(_TOKEN.findall(re.sub(r"(?<=\\sum)(_\{\w+=\w+\})\^\{[^{}]*\}", "", code)))

    def one(token: str) -> float:
        if token == "{" or token.startswith(r"\begin"):
            return group()
        if token == r"\frac":
            return max(one(next(tokens)), one(next(tokens))) + 0.5
        if token in "_^":
            return 0.7 * one(next(tokens, ""))
        if _BREAKS.get(token) or token in ("&", r"\sum", r"\quad", r"\leq", "<"):
            return 2.2
        return 0 if _INVISIBLE.fullmatch(token) else 1

    def group() -> float:
        rows = [0.0]
        for token in tokens:
            if token == "}" or token.startswith(r"\end"):
                break
            if token == r"\\":
                rows.append(0)
            else:
                rows[-1] += one(token)
        return max(rows)

    return group()


def broken(code: str) -> list[str]:
    """An equation as lines that fit. Each ends before the loosest operator that is near its end."""
    if len(code) <= LINE:
        return [code]
    pieces, looseness = _pieces(code)
    widths = [*map(width, pieces)]
    lines, start = [], 0
    while start < len(pieces):
        end, used = start + 1, widths[start]
        choices = []
        while end < len(pieces) and used + widths[end] <= LINE:
            choices += [end] if used > LINE / 4 or pieces[end][0] == "=" else []
            end, used = end + 1, used + widths[end]
        if end < len(pieces):
            end = max([*choices, end], key=lambda i: (looseness[i], i))
        line = "".join(pieces[start:end]).strip()
        lines.append(r"\cdot" + line[2:] if line.startswith(r"\,") else line)
        start = end
    return lines


def _pieces(code: str) -> tuple[list[str], list[float]]:
    """`code`, cut before each operator at which a line may end, and how well each place suits."""
    pieces, looseness = [""], [0.0]
    groups = brackets = 0
    tokens = _TOKEN.findall(code)
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""]):
        if not before.startswith(r"\Big"):  # a short condition such as [i < n + 1] stays together
            groups += (token == "[") - (token == "]")
        groups += token in ("{", r"\left") or token.startswith(r"\begin")
        groups -= token in ("}", r"\right") or token.startswith(r"\end")
        brackets += (token in "([") - (token in ")]")
        if token in _BREAKS and after == " " and not groups:
            pieces.append("")
            looseness.append(_BREAKS[token] - brackets)
        pieces[-1] += token
    # The equation's left side should not stand alone.
    skip = 2 if pieces[1:] and pieces[1].startswith(("=", r"\leftarrow")) else 1
    return ["".join(pieces[:skip]), *pieces[skip:]], [0.0, *looseness[skip:]]
