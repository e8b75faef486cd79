"""From a node to the user's variable, and never by a line that did not run."""

import linecache
import runpy

import numpy as np
import pytest

import tinygraph as tg
from tinygraph.source.variables import variables_at

SCRIPT = """\
import numpy as np, tinygraph as tg

def sigmoid(z):
    s = 1 / (1 + np.exp(-z))
    return s, z

W = tg.parameter([1.0, 2.0])
A, cache = sigmoid(W * 2)
"""


def variables(tensor):
    return variables_at(tensor.node.place)


def test_the_line_in_a_helper_and_the_line_that_called_it(tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    found = runpy.run_path(str(path))
    assert variables(found["A"]) == ["s", "A"]
    assert variables(found["W"]) == ["W"] and variables(found["cache"]) == []


@pytest.mark.parametrize(
    "edit",
    [("s =", "q ="), ("1 / (", "1 * ("), ("import", "\nimport"), ("def", "def def"), (SCRIPT, "")],
)
def test_source_that_was_edited_since_is_not_used(tmp_path, edit):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    A = runpy.run_path(str(path))["A"]
    path.write_text(SCRIPT.replace(*edit))
    linecache.clearcache()
    assert variables(A) == []


def test_a_file_that_is_edited_and_run_again_is_read_again(tmp_path):
    for name in ("A", "AL"):
        (path := tmp_path / "script.py").write_text(SCRIPT.replace("A,", f"{name},"))
        assert variables(runpy.run_path(str(path))[name]) == ["s", name]


def test_local_variables_that_were_swapped_since(tmp_path):
    text = "def f(a, b, c, d):\n    e = max(a, b, c, d) * a\n    return e\nA = f(W, 0, 0, 0)"
    (path := tmp_path / "script.py").write_text(text)
    A = runpy.run_path(str(path), {"W": tg.parameter(1.0)})["A"]
    path.write_text(text.replace("max(a, b, c, d)", "max(a, d, c, b)"))
    linecache.clearcache()
    assert variables(A) == []


AT_THE_TOP = tg.parameter(1.0)


def test_code_that_pytest_has_rewritten():
    """Its variables for the `assert` shift the later ones, which Python then loads singly."""
    assert np.sum([1, 2]) + np.prod([3, 4]) + np.max([5, 6]) + np.min([7, 8]) == np.abs(-28)
    a, b = tg.parameter(1.0), 2
    c = a * b
    assert variables(c) == ["c"] and variables(AT_THE_TOP) == ["AT_THE_TOP"]


def test_kinds_of_assignment():
    class Model:
        def __init__(self):
            self.W = tg.parameter(np.ones(2))

    W, hs = Model().W, {}
    hs[1 + 1] = W * 2
    a, (b, c) = W + 1, (W + 2, W + 3 if W.size else W)
    d: tg.Tensor = (
        (W * 3)  # a method on a line of its own
        .sum()
    )
    (e := -W).sum()
    e2 = -W
    e2 *= 2
    W.value = np.zeros(2)
    found = [variables(x)[0] for x in (W, hs[2], a, b, c, d, e, e2)]
    assert found == ["self.W", "hs[1 + 1]", "a", "b", "c", "d", "e", "e2"]


def test_a_result_that_is_passed_on_by_a_builtin_is_not_the_callers_variable():
    def double(x):
        return 2 * x

    doubles = list(map(double, [tg.parameter(1.0)]))
    assert not any(variables(doubles[0]))


def test_errors_name_a_tensor_that_no_variable_holds_directly():
    params = {}
    params["W1"] = tg.parameter(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"params\['W1'\] of shape \(2, 3\)"):
        params["W1"] + np.ones(2)
