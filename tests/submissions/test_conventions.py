"""`tinygraph check FILE`, with no flag, on each way in which people write a backward pass."""

import pytest
from backward_passes import CONVENTIONS, SIGMOID, planted
from hand_ins import IMPORT, RIGHT, result_for


@pytest.mark.parametrize("name", CONVENTIONS)
def test_right_code_is_right(tmp_path, name):
    result = result_for(tmp_path, "a.py", CONVENTIONS[name][0])
    assert result.status == "ok", result.report


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_mistake_gets_its_line_and_cause(tmp_path, name):
    source, line, cause = planted(name)
    result = result_for(tmp_path, "a.py", source)
    assert (result.status, result.worst.line, result.worst.cause) == ("wrong", line, cause)
    assert source.splitlines()[line - 1].strip() in result.report


def test_a_loss_that_was_assumed_is_named(tmp_path):
    report = result_for(tmp_path, "a.py", CONVENTIONS["loose arrays"][0]).report
    assert "the cross-entropy was assumed, divided by 7" in report


def test_two_mistakes_have_a_line_each_and_the_rest_inherits(tmp_path):
    source = CONVENTIONS["a dict as the cache"][0].replace("(1 - A1**2)", "(1 + A1**2)")
    source = source.replace('"dW2": dZ2', '"dW2": 2 * dZ2')
    rows = {row["key"]: row for row in result_for(tmp_path, "a.py", source).worst.rows}
    assert (rows["dW2"]["cause"], rows["dW2"]["line"]) == ("scale", 17)
    assert (rows["dW1"]["cause"], rows["dW1"]["line"]) == ("sign", 15)
    assert (rows["db1"]["status"], rows["db2"]["status"]) == ("inherited", "ok")


def test_one_factor_on_all_gradients_is_said_to_be_all(tmp_path):
    report = result_for(tmp_path, "a.py", planted("a network class")[0]).report
    assert "7 times the right ones, and that is all that is wrong" in report


@pytest.mark.parametrize("blank", ["None", "", "..."])
def test_a_template_is_unfinished(tmp_path, blank):
    result = result_for(tmp_path, "a.py", IMPORT + RIGHT.replace("A2 - Y", blank))
    assert (result.status, result.worst.line) == ("unfinished", 6)


def test_the_first_blank_is_named_even_if_nothing_reads_it(tmp_path):
    source = "def backward(dout, cache):\n    dz = None\n    dw = None\n    return dw"
    assert result_for(tmp_path, "a.py", source).worst.line == 2


def test_a_constructor_that_fails_is_shown_with_its_arguments(tmp_path):
    source = CONVENTIONS["a layer that stores"][0].replace("zeros(out_features)", "zeros(-1)")
    assert "Dense(in_features=4, out_features=3)" in result_for(tmp_path, "a.py", source).report


def test_a_call_that_cannot_be_worked_out_blames_nobody(tmp_path):
    source = "def forward(q):\n    return q.go()\ndef backward(q, r):\n    return r.go()"
    result = result_for(tmp_path, "a.py", source)
    assert result.status == "unusable" and "tg.check(" in result.report


def test_a_long_run_on_arguments_that_were_made_up_is_no_timeout(tmp_path):
    source = CONVENTIONS["a cost and its gradient"][0].replace(
        "    h = sigmoid(X @ theta)\n", "    for h in range(10**12): pass\n"
    )
    result = result_for(tmp_path, "a.py", source)
    assert result.status == "ok" and "No loss of yours was run" in result.report


def test_weights_of_another_shape_than_the_files_own_excuse_nothing(tmp_path):
    source = """
def initialize(dim):
    w = np.zeros((dim, 1))
    return w
def propagate(w, X, Y):
    m, error = X.shape[1], np.dot(w.T, X) - Y
    cost, dw = np.sum(error**2) / 2 / m, np.dot(X, error) / m
    return cost, dw
"""
    result = result_for(tmp_path, "a.py", source)
    assert (result.status, result.worst.cause, result.worst.line) == ("wrong", "transpose", 7)


def test_an_activation_from_an_absent_module_is_the_usual_one(tmp_path):
    source = CONVENTIONS["a dict as the cache"][0].replace(SIGMOID, "from absent import sigmoid\n")
    result = result_for(tmp_path, "a.py", source)
    assert result.status == "ok" and "sigmoid is not in the files" in result.report


def test_a_slope_from_an_absent_module_is_the_usual_one(tmp_path):
    source = CONVENTIONS["a network class"][0].replace(
        "self.h * (1 - self.h)", "sigmoid_der(self.h)"
    )
    source = "from absent import sigmoid_deriv\n" + source.replace("sigmoid_der", "sigmoid_deriv")
    assert result_for(tmp_path, "a.py", source).status == "ok"


@pytest.mark.parametrize("layers", [2, 3, 4])
def test_a_list_of_sizes_that_is_read_entry_by_entry(tmp_path, layers):
    shapes = ", ".join(f"np.ones((sizes[{l + 1}], sizes[{l}]))" for l in range(layers))
    source = f"""
class Net:
    def __init__(self, sizes):
        self.weights = [{shapes}]
    def forward(self, X):
        self.A = [X]
        for W in self.weights:
            self.A.append(W @ self.A[-1])
        return self.A[-1]
    def backward(self, Y):
        delta, grad_w = self.A[-1] - Y, []
        for W, A in zip(self.weights[::-1], self.A[-2::-1]):
            grad_w.insert(0, delta @ A.T)
            delta = W.T @ delta
        return grad_w
"""
    result = result_for(tmp_path, "a.py", source)
    assert (result.status, len(result.worst.rows)) == ("ok", layers)


def test_a_list_of_weights_a_table_of_functions_and_a_loss_that_is_named(tmp_path):
    source = """
from absent import *
def sigmoid_backward(dA, Z):
    return dA * sigmoid(Z) * (1 - sigmoid(Z))
SLOPES = {"sigmoid": lambda dA, Z: sigmoid_backward(dA, Z)}
def forward(X, params):
    W, b = params
    return sigmoid(W @ X + b), {"X": X, "Z": W @ X + b}
def cost(y, y_hat, cost_fun):
    if cost_fun == "quadratic":
        return np.sum((y_hat - y) ** 2) / 2 / y.shape[1]
def backward(y, y_hat, cache):
    m = y.shape[1]
    dZ = SLOPES["sigmoid"](y_hat - y, cache["Z"]) / m
    dW, db = dZ @ cache["X"].T, np.sum(dZ, axis=1, keepdims=True)
    return dW, db
"""
    assert result_for(tmp_path, "a.py", source).status == "ok"
    twice = result_for(tmp_path, "b.py", source.replace(") / m", ") / m / m"))
    assert (twice.status, twice.worst.cause) == ("wrong", "scale")
