"""`tinygraph draw`: the formulas, gradients and picture of one expression."""

from __future__ import annotations

import argparse
import re
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..pictures.captions import Captions

EXAMPLES = """examples:
  tinygraph draw "(x + y) * z" x=-2 y=5 z=-4 -o circuit.svg
  tinygraph draw "z = w @ x + b; J = -log(sigmoid(z))" "w=[2,-3]" "x=[-1,-2]" b=-3 -o steps.html
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "draw",
        help="print and draw the backward pass of an expression",
        description="Print the formulas and gradients of an expression, and draw its graph.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "expression", metavar="EXPRESSION", help="as in Python, with bare function names: exp(-x)"
    )
    parser.add_argument(
        "values", metavar="NAME=VALUE", nargs="+", help='a number, or a list in quotes: "w=[1,2]"'
    )
    parser.add_argument(
        "-o", "--out", metavar="FILE", type=Path, help="ends in .svg, .png, .pdf, .dot or .html"
    )
    parser.set_defaults(run=run)


def shield_minus(words: list[str]) -> list[str]:
    """Put a space before an expression such as -log(p), which argparse would take for an option."""
    return [
        f" {word}" if re.match(r"-[^-ho]", word) and before not in ("-o", "--out") else word
        for before, word in zip(["", *words], words)
    ]


def run(args: argparse.Namespace) -> int:
    from ..pictures.drawing import draw, format_of
    from .expression import build, read_values

    try:
        if args.out:
            format_of(args.out)
        values = read_values(args.values)
        result = build(args.expression.strip(), values)
        drawing = draw(result, exact=True, max_steps=40)
        if args.out:
            drawing.save(args.out)
    except (ValueError, OSError) as error:
        print(f"tinygraph draw: {error}", file=sys.stderr)
        return 2
    print(_listing(drawing.captions))
    if unused := [
        name for name, x in values.items() if x.node not in drawing.captions.derivation.step_of
    ]:
        print(f"\nThe result does not depend on {', '.join(unused)}.")
    print(f"\nWrote {args.out}" if args.out else "\nFor the picture, add -o circuit.svg")
    return 0


def _number(x: Any) -> str:
    return f"{x + 0:.6g}"  # adding 0 turns -0.0 into 0.0


def _listing(captions: Captions) -> str:
    """Each formula, with its numbers beside it."""
    import numpy as np

    passes = {
        "Forward": [(captions.forward(x), x.value) for x in captions.steps],
        "Backward": [
            (captions.backward(x), captions.gradient(x)) for x in captions.derivation.lines
        ],
    }
    width = min(50, max(len(formula) for rows in passes.values() for formula, _ in rows))
    lines = []
    for heading, rows in passes.items():
        lines.append(heading)
        for formula, x in rows:
            numbers = np.array2string(np.asarray(x), formatter={"all": _number})
            numbers = textwrap.indent(numbers, " " * (width + 6)).lstrip()
            lines.append(f"  {formula:{width}}    {numbers}")
    return "\n".join(lines)
