"""docs/functions.md lists what the registry holds. Run this file to write the lists afresh."""

import re
import textwrap
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
from op_table import CASES, SCIPY, TOO_NEW, watching
from paths import ROOT
from scipy import special

import tinygraph as tg
from tinygraph.common.trees import leaves
from tinygraph.ops.declare import FUNCTIONS

PAGE = ROOT / "docs" / "functions.md"
OPS_FOLDER = Path(tg.__file__).parent / "ops"
MARK = "<!-- Generated from here on by tests/ops/test_functions_page.py. -->\n"
FAMILIES = {
    "Arithmetic": ["arithmetic"],
    "Entry by entry": ["elementary", "course", "activations"],
    "Choosing": ["piecewise"],
    "Sums and statistics": ["reductions", "cumulative", "statistics"],
    "Sorting and picking": ["ordering"],
    "Shapes": ["shapes", "arranging", "padding"],
    "Writing in place": ["assigning"],
    "Joining and splitting": ["joining"],
    "Products": ["contractions", "einsum"],
    "Norms and linear algebra": ["norms", "linalg", "decompositions"],
    "Sampled functions": ["numerics"],
}


def public_names():
    """Each key of the registry, with the names under which users call it."""
    names = {}
    modules = {
        "": np,
        "linalg.": np.linalg,
        "fft.": np.fft,
        "lib.stride_tricks.": np.lib.stride_tricks,
    }
    for prefix, module in modules.items():
        for name, function in vars(module).items():
            found = {name: function}
            if isinstance(function, np.ufunc):
                found |= {
                    f"{name}.{m}": getattr(function, m)
                    for m in ("reduce", "accumulate", "outer", "at")
                }
            for spelling, key in found.items():
                if callable(key) and key in FUNCTIONS and not name.startswith("_"):
                    names.setdefault(key, []).append(prefix + spelling)
    return names


def carry_a_gradient():
    """The keys for which some row of the op table gets a result that requires a gradient."""
    found = {key for key, op in FUNCTIONS.items() if getattr(op, "differentiable", False)}
    found |= {np.add.at, np.subtract.at, np.fill_diagonal, np.copyto}  # these return nothing
    found |= {np.put, np.putmask, np.place, np.put_along_axis}

    def note(key, result):
        if any(getattr(x, "requires_grad", False) for x in leaves(result)):
            found.add(key)

    with watching(note):
        for case in CASES:
            case.function(*map(tg.parameter, case.arguments()))
    return found


def family(key, name):
    """By the file that declares the op, or that registers the function."""
    implementation = FUNCTIONS[key]
    declared = rf"^(def )?{getattr(implementation, 'name', name)}( = |\()"
    registered = rf"^(@?implements|borrow|    borrow|_\w+)\(.*\bnp\.{re.escape(name)}[,)]"
    for title, files in FAMILIES.items():
        for path in [next(OPS_FOLDER.rglob(f"{file}.py")) for file in files]:
            if re.search(f"{declared}|{registered}", path.read_text(), re.MULTILINE):
                return {"add": "Arithmetic", "matmul": "Products"}.get(name, title)
            if type(implementation) is FunctionType and implementation.__module__.endswith(
                path.stem
            ):
                return title
    return "Entry by entry"


def lists():
    sections = {title: [] for title in [*FAMILIES, "Without a gradient"]}
    differentiable = carry_a_gradient()
    for key, names in public_names().items():
        sections[family(key, names[0]) if key in differentiable else "Without a gradient"] += names
    ufuncs = [n for n, f in vars(special).items() if isinstance(f, np.ufunc) and n[0] != "_"]
    scipy = [f"scipy.special.{n}" for n in ufuncs if getattr(special, n).__name__ in FUNCTIONS]
    for name in sorted([*scipy, *SCIPY.values()]):
        module, name = re.match(r"(scipy\.(?:spatial\.)?\w+)\.(\w+)", name).groups()
        sections.setdefault(module, []).append(name)
    return "".join(
        f"\n### {title}\n\n{textwrap.fill(', '.join(f'`{n}`' for n in sorted({*names})), 100)}\n"
        for title, names in sections.items()
    )


@pytest.mark.skipif(bool(TOO_NEW), reason="this NumPy lacks some of the functions")
def test_the_page_is_current():
    written = PAGE.read_text().partition(MARK)[2]
    assert written == lists(), "run: PYTHONPATH=tests python tests/ops/test_functions_page.py"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + lists())
