"""docs/functions.md lists what the registry holds. Run this file to write the lists afresh."""

import sys
import textwrap
from pathlib import Path

import numpy as np
from op_table import CASES, watching

import tinygraph as tg
from tinygraph.core.dispatch import FUNCTIONS
from tinygraph.transforms.trees import leaves

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
MARK = "<!-- Generated from here on by `python tests/test_functions_page.py`. -->\n"
FAMILIES = {
    "Arithmetic": ["arithmetic"],
    "Entry by entry": ["elementary", "special", "activations"],
    "Choosing": ["logic", "piecewise"],
    "Sums and statistics": ["reductions", "cumulative", "statistics"],
    "Sorting and picking": ["ordering"],
    "Shapes": ["shapes", "arranging", "padding"],
    "Joining and splitting": ["joining"],
    "Products": ["products", "contractions"],
    "Norms and linear algebra": ["norms", "linalg", "decompositions"],
    "Sampled functions": ["numerics"],
}


def public_names():
    """Each key of the registry, with the names under which users call it."""
    names = {key: [f"scipy.special.{key}"] for key in FUNCTIONS if isinstance(key, str)}
    names = {key: names[key] for key in names.keys() - {"at", "item", "stop_gradient"}}
    modules = {"": np, "linalg.": np.linalg, "lib.stride_tricks.": np.lib.stride_tricks}
    for prefix, module in modules.items():
        for name, function in vars(module).items():
            found = {name: function}
            if isinstance(function, np.ufunc):
                found |= {
                    f"{name}.{m}": getattr(function, m) for m in ("reduce", "accumulate", "outer")
                }
            for spelling, key in found.items():
                if callable(key) and key in FUNCTIONS and not name.startswith("_"):
                    names.setdefault(key, []).append(prefix + spelling)
    return names


def carry_a_gradient():
    """The keys for which some row of the op table gets a result that requires a gradient."""
    found = set()

    def note(key, result):
        if any(getattr(x, "requires_grad", False) for x in leaves(result)):
            found.add(key)

    with watching(note):
        for case in CASES:
            case.function(*map(tg.parameter, case.arguments()))
    return found


def family(implementation):
    for title, files in FAMILIES.items():
        for module in [sys.modules[f"tinygraph.ops.{file}"] for file in files]:
            home = getattr(implementation, "__module__", "")
            declared = (
                home == "tinygraph.core.op"
                and f"\n{implementation.name} = " in Path(module.__file__).read_text()
            )
            if declared or home == module.__name__:
                return title
    return "Entry by entry"


def lists():
    sections = {title: [] for title in [*FAMILIES, "Without a gradient"]}
    differentiable = carry_a_gradient()
    for key, names in public_names().items():
        sections[family(FUNCTIONS[key]) if key in differentiable else "Without a gradient"] += names
    return "".join(
        f"\n### {title}\n\n{textwrap.fill(', '.join(f'`{n}`' for n in sorted(names)), 100)}\n"
        for title, names in sections.items()
    )


def test_the_page_is_current():
    written = PAGE.read_text().partition(MARK)[2]
    assert written == lists(), "run: python tests/test_functions_page.py"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + lists())
