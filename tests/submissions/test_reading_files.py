"""Scripts and notebooks as learners really save them."""

import json
import random

import pytest
from hand_ins import IMPORT, RIGHT, WRONG, notebook, result_for

from tinygraph.submissions import reading
from tinygraph.submissions.slicing import needed_for, pieces_of

NEVER = "raise KeyboardInterrupt('top-level code ran')"
TRAIN = f"def train():\n    {NEVER}\n"


def through(helper, code):
    return code.replace("np.sum(dZ2, axis=1, keepdims=True)", helper)


# Each gives the cells of a file from the text of its function.
MESSY = {
    "absent helpers": lambda f: ["import planar_utils, numpy as np\nfrom testCases import *", f],
    "training": lambda f: [IMPORT, TRAIN, "X, Y = train()\nm = X.shape[1]", f, "while True: pass"],
    "main block": lambda f: [IMPORT, f, "if __name__ == '__main__':\n    backward_propagation = 0"],
    "magic": lambda f: ["%matplotlib inline\n!echo don't \\\n  (\nfiles = !ls\nnp.sum?", IMPORT, f],
    "magic in a block": lambda f: [
        IMPORT,
        "for i in range(3):\n    %time go()",
        "pip install x",
        f,
    ],
    "cell magic": lambda f: [IMPORT, "%%time\n" + f],
    "no magic": lambda f: [IMPORT, "ONE = (7\n% 2\n!= 0)", f.replace("[1]", "[int(ONE)]")],
    "exit and input": lambda f: [IMPORT, "import sys\nname = input()\nsys.exit(1)", f],
    "redefined": lambda f: [IMPORT, RIGHT.replace("A2 - Y", "Y"), f],
    "helper defined later": lambda f: [
        "def total(d): return 0",
        through("total(dZ2)", f),
        "def total(d: Absent, axis=None):\n    return np.sum(d, axis=AXIS, keepdims=True)",
        IMPORT + "AXIS = 0\nAXIS += 1",
    ],
    "constants": lambda f: [
        IMPORT
        + TRAIN
        + "K = train()\nK = 2\nC = {}\nC['k'] = [K - 1 for train in 'a'][0]\nK = train()",
        through("np.sum(dZ2, axis=C['k'], keepdims=True)", f),
    ],
    "blocks": lambda f: [
        "try:\n    import absent as xp\nexcept ImportError:\n    import numpy as xp",
        TRAIN + "T = {}\nfor i in range(2):\n    train()\n    T.update({i: i})",
        through("xp.sum(dZ2, axis=T[1], keepdims=True)", f),
    ],
    "numpy's sum": lambda f: ["from numpy import *", f.replace("np.sum", "sum")],
    "class": lambda f: [
        IMPORT + "class Ops:\n    @staticmethod\n    def total(d): return d.sum(1, keepdims=True)",
        through("Ops.total(dZ2)", f),
    ],
    "in place": lambda f: [IMPORT, f.replace("dZ2 = A2 - Y", "A2 -= Y; dZ2 = A2; Y[:] = 0")],
    "prints": lambda f: [IMPORT, f.replace("    m =", "    print('역전파', X)\n    m =")],
}


@pytest.mark.parametrize("suffix", [".py", ".ipynb"])
@pytest.mark.parametrize("mess", MESSY)
def test_a_messy_file_gives_the_same_result_as_a_clean_one(tmp_path, mess, suffix):
    for function in RIGHT, WRONG:
        cells = MESSY[mess](function)
        text = "\n".join(cells) if suffix == ".py" else notebook(*cells)
        messy = result_for(tmp_path, f"messy{suffix}", text)
        clean = result_for(tmp_path, "clean.py", IMPORT + function)
        assert (messy.status, messy.worst.cause) == (clean.status, clean.worst.cause), messy.report
        assert messy.report.splitlines()[-3:] == clean.report.splitlines()[-3:]
        assert clean.worst.cause == (None if function is RIGHT else "derivative")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp949", "utf-8"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    text = f"# 역전파 과제\n{IMPORT}{WRONG}".replace("\n", newline)
    cells = json.dumps(json.loads(notebook(text)), ensure_ascii=False)
    assert result_for(tmp_path, "a.py", text.encode(encoding)).worst.cause == "derivative"
    assert result_for(tmp_path, "a.ipynb", cells.encode(encoding)).worst.cause == "derivative"


def test_a_file_from_a_western_windows_editor_keeps_its_letters(tmp_path):
    text = WRONG.replace("dZ2", "größe").replace("(1 - A1)", "(1 - A1)  # für – tanh")
    result = result_for(tmp_path, "a.py", text.encode("cp1252"))
    assert "größe) * (1 - A1)  # für – tanh" in result.report


def test_a_coding_line_is_followed(tmp_path):
    text = f"# coding: cp1252\n{RIGHT}".replace("dZ2", "größe")
    assert result_for(tmp_path, "a.py", text.encode("cp1252")).status == "ok"


@pytest.mark.parametrize("magic", ["script false", "writefile a.py", "timeit", "time", "capture"])
def test_a_cell_counts_only_if_jupyter_keeps_what_it_defines(tmp_path, magic):
    result = result_for(tmp_path, "a.ipynb", notebook(RIGHT, f"%%{magic}\n{WRONG}"))
    assert result.status == ("wrong" if magic in ("time", "capture") else "ok")


def test_a_syntax_error_in_another_function_does_no_harm(tmp_path):
    assert result_for(tmp_path, "a.py", f"def plot(:\n    x = = 1\n{RIGHT}").status == "ok"


def test_a_broken_cell_matters_only_if_it_is_needed(tmp_path):
    assert result_for(tmp_path, "a.ipynb", notebook(IMPORT, "print 'hi'", RIGHT)).status == "ok"
    result = result_for(tmp_path, "b.ipynb", notebook(RIGHT, RIGHT.replace("A2 - Y", "A2 -")))
    assert result.status == "syntax-error" and result.worst.message.startswith("cell 3, line 5")


def test_a_needed_helper_that_is_absent_is_named(tmp_path):
    result = result_for(
        tmp_path, "a.py", "from utils_v9 import total\n" + through("total(dZ2)", RIGHT)
    )
    assert result.status == "unusable" and "No module named 'utils_v9'" in result.worst.message


UNUSABLE = {
    "empty.py": ("", "no backward pass was found"),
    "other.py": ("def learn(): pass", "--function NAME"),
    "wide.py": (RIGHT.encode("utf-16"), "save it as UTF-8"),
    "huge.py": ("#" * 1_000_001, "limit of 1 MB"),
    "huge.ipynb": (notebook("#" * 600_000, "#" * 600_000), "limit of 1 MB"),
    "long.py": ("x = " + "1 + " * 100_000 + "1", "limit of 200"),
    "unary.py": ("x = " + "-" * 300 + "1", "limit of 200"),
    "magic.py": ("if 1:\n" + " !ls\n" * 300, "limit of 100"),
    "lines.ipynb": (notebook(*["1"] * 20_001), "limit of 20,000 lines"),
    "nested.ipynb": ("[" * 100_000, "nested too deeply"),
    "cut.ipynb": (notebook(RIGHT)[:-9], "JSON is broken"),
    "old.ipynb": ('{"worksheets": []}', "format 4"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_what_cannot_be_checked_is_refused_with_the_reason(tmp_path, name):
    result = result_for(tmp_path, name, UNUSABLE[name][0])
    assert result.status == "unusable" and UNUSABLE[name][1] in result.worst.message


def mutated(data, rng):
    pieces = [
        b"\n",
        b"(",
        b"\\",
        b'"',
        b"%",
        b"!",
        b"\xff",
        b"    ",
        b"null",
        b"[",
        b"\\ud800",
        b"\\u0000",
    ]
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, source = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.choice(pieces), data[source : source + rng.randrange(40)]])
        data[at : at + rng.choice([0, 1, 10])] = new
    return data


def fuzz(folder, seeds):
    """Damaged files are read and sliced, but never run. Gives the outcomes that were seen."""
    outcomes = set()
    for seed in seeds:
        rng = random.Random(seed)
        cells = rng.choice(list(MESSY.values()))(RIGHT)
        path = folder / rng.choice(["a.py", "a.ipynb"])
        text = "\n".join(cells) if path.suffix == ".py" else notebook(*cells)
        path.write_bytes(mutated(text.encode(), rng))
        try:
            items = reading.read(reading.cells_of(path.name, path.read_bytes()))
            needed = needed_for(["backward_propagation"], pieces_of(items))
            is_broken = any(isinstance(piece.item, reading.Broken) for piece in needed)
            outcomes.add("syntax" if is_broken else bool(needed))
        except reading.Unusable:
            outcomes.add("unusable")
    return outcomes


def test_damaged_files_are_read_or_refused(tmp_path):
    assert fuzz(tmp_path, range(500)) == {True, False, "syntax", "unusable"}
