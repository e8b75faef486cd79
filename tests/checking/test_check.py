"""`tg.check`, as it is called from a notebook."""

import copy
import inspect
import runpy
from functools import partial

import numpy as np
import pytest

import tinygraph as tg

rng = np.random.default_rng(0)
X, W, B = rng.normal(size=(6, 4)), rng.normal(size=(4, 3)), rng.normal(size=3)
LABELS = np.arange(6) % 3


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def softmax_loss(W, X, y, reg):
    scores = X.dot(W)
    scores -= scores.max(axis=1, keepdims=True)
    probs = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return float(-np.log(probs[range(len(X)), y]).mean() + reg * np.sum(W * W))


def softmax_gradient(W, X, y, reg):
    probs = np.exp(X @ W) / np.exp(X @ W).sum(axis=1, keepdims=True)
    return X.T @ (probs - np.eye(3)[y]) / len(X) + 2 * reg * W


def no_average(W, X, y, reg):
    probs = np.exp(X @ W) / np.exp(X @ W).sum(axis=1, keepdims=True)
    dW = X.T @ (probs - np.eye(3)[y])
    return dW + 2 * reg * W


def test_a_loss_and_its_gradient():
    assert tg.check(softmax_loss, softmax_gradient, W, X, LABELS, reg=0.1).status == "ok"
    report = tg.check(softmax_loss, no_average, W, X, LABELS, 0.1)
    assert (report.status, report.cause) == ("wrong", "scale")
    assert report.line == line_of(no_average, "dW =")
    assert "it should be" in report.advice and "it should be" not in report.hint


def tanh_layer(x, w, b):
    z = x @ w + b
    return np.tanh(z), (x, w, z)


def z_for_a(dout, cache):
    x, w, z = cache
    dz = dout * (1 - z**2)
    return dz @ w.T, x.T @ dz, dz.sum(axis=0)


@pytest.mark.parametrize("size", [1, 1e-4, 0])
def test_tiny_weights_hide_no_mistake(size):
    report = tg.check(tanh_layer, z_for_a, X, size * W, size * B)
    assert report.line == line_of(z_for_a, "dz =")
    assert [row.status for row in report.rows] == ["wrong", "inherited", "inherited"]


def test_two_gradients_that_are_swapped_do_not_pass():
    def product(a, b):
        return a * b, (a, b)

    assert tg.check(product, lambda dout, cache: (dout * cache[1], dout * cache[0]), X, X + 1)
    assert not tg.check(product, lambda dout, cache: (dout * cache[0], dout * cache[1]), X, X + 1)


def test_one_function_that_returns_both():
    def both(w, X, y):
        e = X @ w - y
        return e @ e / 2, X.T @ e

    assert tg.check(both, [0.0, 0.0, 0.0, 0.0], X, X[:, 0] ** 2)


def test_examples_as_people_type_them():
    def entropy(w):
        return -np.sum(w * np.log(w))

    assert tg.check(lambda x, y: x * y**2, lambda x, y: (y**2, 2 * x * y), 2, 3)
    assert tg.check(entropy, lambda w: -np.log(w) - 1, [[1, 2], [3, 4]])
    fixed = {"X": X, "y": LABELS, "reg": 0.1}
    assert tg.check(partial(softmax_loss, **fixed), partial(softmax_gradient, **fixed), W)


def test_only_the_diagonal_of_a_softmax():
    def softmax(z):
        return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)

    assert tg.check(softmax, lambda g, out: out * (g - (g * out).sum(axis=1, keepdims=True)), X)
    assert tg.check(softmax, lambda g, out: g * out * (1 - out), X).cause == "derivative"


class Dropout:
    def __init__(self, keep):
        self.keep, self.gain = keep, np.ones(4)

    def forward(self, x):
        self.x, self.mask = x, np.random.rand(*x.shape) < self.keep
        return x * self.mask / self.keep

    def backward(self, dout):
        return dout * self.mask / self.keep


class Dense:
    def __init__(self):
        self.W = W.copy()

    def forward(self, x):
        self.x = x
        return x @ self.W

    def backward(self, dout, lr=0.1):
        self.W -= lr * self.x.T @ dout
        return dout @ self.W.T


def test_an_object_and_the_random_numbers_are_left_as_they_were():
    layer, x = Dense(), X.copy()
    before, state = copy.deepcopy(vars(layer)), np.random.get_state()[1].copy()
    code = Dense.backward.__code__
    report = tg.check(layer, x)
    assert report.line == line_of(Dense.backward, "return") and "before line" in report.advice
    assert tg.check(Dropout(0.6), x)
    np.testing.assert_equal((vars(layer), x, np.random.get_state()[1]), (before, X, state))
    assert Dense.backward.__code__ is code


def test_the_verdict_needs_neither_tensors_nor_source():
    scope = {"np": np}
    exec("def f(x): return np.frombuffer(x.tobytes()) @ x\ndef g(x): return 3 * x", scope)
    assert tg.check(scope["f"], lambda x: 2 * x, B)
    report = tg.check(scope["f"], scope["g"], B)
    assert (report.cause, report.line) == ("scale", None)


def test_the_line_is_found_in_a_function_that_was_made_twice():
    def make():
        def backward(x):
            return 3 * x

        return backward

    for backward in make(), make():
        assert tg.check(lambda x: x @ x, backward, B).line == line_of(backward, "return")


def edited(tmp_path, source, old="", new=""):
    """What the source defines, with one text replaced, and the number of that text's line."""
    (path := tmp_path / f"learner{len(new)}.py").write_text(source.replace(old, new))
    return runpy.run_path(str(path)), source[: source.index(old)].count("\n") + 1


IN_PLAIN_PYTHON = """
import math
class Layer:
    def __init__(self):
        self.weights = [[0.1, -0.2, 0.3], [0.4, 0.5, -0.6]]
    def forward(self, inputs):
        self.inputs = inputs + [1.0]
        sums = [sum(w * x for w, x in zip(row, self.inputs)) for row in self.weights]
        self.outputs = [math.tanh(z) for z in sums]
        return self.outputs
    def backward(self, grad_output):
        delta = [g * (1 - a**2) for g, a in zip(grad_output, self.outputs)]
        self.grad_weights = [[d * x for x in self.inputs] for d in delta]
        return [sum(d * row[i] for d, row in zip(delta, self.weights)) for i in range(2)]
"""


def test_lists_in_the_place_of_arrays(tmp_path):
    report = tg.check(edited(tmp_path, IN_PLAIN_PYTHON)[0]["Layer"](), [0.5, -1.0])
    assert report.ok and len(report.rows) == 2, report
    scope, line = edited(tmp_path, IN_PLAIN_PYTHON, "a**2", "a")
    report = tg.check(scope["Layer"](), [0.5, -1.0])
    assert (report.status, report.line) == ("wrong", line)


@pytest.mark.parametrize("pack", [list, np.array])
def test_the_gradients_of_several_numbers_in_one_array(pack):
    assert tg.check(lambda x, y: x * y**2, lambda x, y: pack([y**2, 2 * x * y]), 2.0, 3.0)
    assert not tg.check(lambda x, y: x * y**2, lambda x, y: pack([2 * x * y, y**2]), 2.0, 3.0)


LAYER = """
import numpy as np
class Layer:
    def __init__(self):
        self.W, self.b, self.db = np.ones((4, 3)), np.zeros(3), np.zeros(3)
    def forward(self, x):
        self.x, self.z = x, x @ self.W + self.b
        return np.maximum(self.z, 0)
    def backward(self, dout):
        on = np.zeros_like(dout)
        on[np.maximum(self.z, 0) > 0] = 1
        dz = dout * on
        dW = self.x.T @ dz
        self.dW = dW
        self.db = dz.sum(axis=0)
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("0) > 0]", "0) < 0]"),
        ("self.x.T @ dz", "dz.T @ self.x"),
        ("dz.sum(axis=0)", "dz"),
        ("dz.sum(axis=0)", "dz.sum(axis=0) * np.nan"),
    ],
)
def test_the_line_of_an_empty_mask_a_swapped_product_a_missing_sum_or_a_nan(tmp_path, old, new):
    scope, line = edited(tmp_path, LAYER, old, new)
    report = tg.check(scope["Layer"](), X)
    assert report.line == line and "it should be" in report.advice, report


CHAIN = """
import numpy as np
def loss(w, X, y):
    z = X @ w
    a = np.tanh(z)
    return np.sum((a - y) ** 2) / 2
def gradient(w, X, y):
    z = X @ w
    da = np.tanh(z) - y
    dz = da * (1 - np.tanh(z) ** 2)
    return X.T @ dz
"""


@pytest.mark.parametrize("slope", ["(np.tanh(z) ** 2 - 1)", "np.exp(-z * z * z) / 3"])
def test_the_line_is_the_first_whose_value_is_wrong(tmp_path, slope):
    scope, line = edited(tmp_path, CHAIN, "(1 - np.tanh(z) ** 2)", slope)
    assert tg.check(scope["loss"], scope["gradient"], W[:, 0], X, X[:, 0] ** 2).line == line


def test_a_stored_gradient_that_stays_zero_does_not_pass(tmp_path):
    scope, _ = edited(tmp_path, LAYER, "self.db = dz.sum(axis=0)", "pass")
    assert tg.check(scope["Layer"](), X).advice.startswith("db is all zeros")


def test_zeros_that_wait_for_the_update_are_no_gradient():
    class Layer(Dense):
        def __init__(self):
            self.W, self.delta_W = W.copy(), np.zeros_like(W)

        def backward(self, dout):
            self.delta = dout
            return dout @ self.W.T

    assert tg.check(Layer(), X)


@pytest.mark.parametrize("default", [0, 1e-6])
def test_a_small_default_hides_no_mistake_in_a_penalty(default):
    def both(w, reg=default):
        return np.sum(np.sin(w)) + reg * np.sum(w**2), np.cos(w) + reg * w

    assert tg.check(both, B).cause == "scale"


def test_a_transposed_gradient_is_not_left_out_of_the_verdict():
    def backward(dout, cache):
        dz = dout * (1 - np.tanh(cache[2]) ** 2)
        return dz.T @ cache[0], dz.sum(axis=0)

    assert tg.check(tanh_layer, backward, X, W, B).advice.startswith("dw has shape (3, 4)")


def test_other_ways_to_take_the_arguments():
    assert tg.check(lambda p: p[0] ** 2 * p[1], lambda p: (2 * p[0] * p[1], p[0] ** 2), (1.0, 2.0))
    assert tg.check(softmax_loss, lambda *args: softmax_gradient(*args), W, X, LABELS, 0.1)
    assert tg.check(lambda z: np.tanh(z), lambda a: 1 - a**2, B)
    assert not tg.check(lambda z: np.tanh(z), lambda x: 1 - x**2, B)


def test_a_lambda_has_a_line():
    assert "3 * x" in tg.check(lambda x: x @ x, lambda x: 3 * x, B).place.text


def test_an_error_is_reported_with_its_line():
    def backward(dout, cache):
        return dout * cache[7]

    report = tg.check(tanh_layer, backward, X, W, B)
    assert (report.status, report.line) == ("crash", line_of(backward, "return"))


def test_a_report_can_be_drawn():
    assert "wrong" in tg.check(tanh_layer, z_for_a, X, W, B).draw()._repr_svg_()


@pytest.mark.parametrize(
    "arguments, words",
    [
        ((Dense, X), "an object, not its class"),
        ((3, X), "needs a function"),
        ((tanh_layer, z_for_a, X), "needs example arguments for tanh_layer"),
        ((tanh_layer, z_for_a, X, W, B, 1, 2), "more example arguments"),
    ],
)
def test_a_call_that_makes_no_sense_is_refused(arguments, words):
    with pytest.raises(TypeError, match=words):
        tg.check(*arguments)
