"""Code that follows no course's template. Each is right, and wrong after one replacement."""

import pytest
from hand_ins import result_for

LOOP = """
import numpy as np
X, y = np.random.randn(6, 3), np.random.randn(6, 2)
W, lr = np.random.randn(3, 2), 0.1
for epoch in range(9):
    A = np.tanh(X @ W)
    loss = np.sum((A - y) ** 2) / 2
    dW = X.T @ ((A - y) * (1 - A**2))
    UPDATE
"""
NETWORK = """
import numpy as np
class Net:
    def __init__(self, n_in, n_out):
        self.W = np.random.randn(n_in, n_out)
    def forward(self, X):
        self.X, self.A = X, np.tanh(X @ self.W)
        return self.A
    def loss(self, y, y_hat):
        return np.sum((y_hat - y) ** 2) / 2
    def backward(self, y):
        dW = self.X.T @ ((self.A - y) * (1 - self.A**2))
        return dW
"""
BATCH = """
    def update(self, batch, lr):
        X, y = batch
        self.forward(X)
        self.W -= lr / len(y) * self.backward(y)
"""
SETS_UP = """
import numpy as np
class Backpropagation:
    def load_table(self):
        self.points, self.wanted = np.random.randn(6, 3), np.random.randn(6, 2)
    def train(self):
        self.W = np.random.randn(3, 2)
        for epoch in range(9):
            A = np.tanh(self.points @ self.W)
            loss = np.sum((A - self.wanted) ** 2) / 2
            dW = self.points.T @ ((A - self.wanted) * (1 - A**2))
            self.W -= 0.1 * dW
net = Backpropagation()
net.load_table()
net.train()
"""
BUILDS = "    def init(self):\n        self.W = self.W * random()\n    def forward"
DESIGNS = {
    "the weight last": LOOP.replace("UPDATE", "W = -lr * dW + W"),
    "a factor on the weight": LOOP.replace("UPDATE", "W = 1.0 * W - lr * dW"),
    "np.subtract": LOOP.replace("UPDATE", "W = np.subtract(W, lr * dW)"),
    "a counter named b": LOOP.replace("UPDATE", "W -= lr * dW")
    .replace("epoch", "b")
    .replace("X @ W", "[X][b] @ W"),
    "a class named for backpropagation": SETS_UP,
    "a cost's derivative": NETWORK.replace("backward", "cost_derivative"),
    "a batch as a pair": NETWORK.replace("** 2) / 2", "** 2) / 2 / len(y)") + BATCH,
    "weights named for layers": NETWORK.replace("self.W", "self.weights_between_layers"),
    "a size named input": NETWORK.replace("n_in", "neuron_input"),
    "an initialiser's import": "from random import random"
    + NETWORK.replace("    def forward", BUILDS),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_it_is_right_until_a_sign_is_turned(tmp_path, name):
    right = result_for(tmp_path, "a.py", DESIGNS[name])
    assert right.status == "ok", right.report
    wrong = result_for(tmp_path, "b.py", DESIGNS[name].replace("(1 - ", "(1 + "))
    assert wrong.status == "wrong", wrong.report


def test_a_gradient_is_judged_though_the_forward_pass_broadcasts_its_input(tmp_path):
    source = """
class Scale:
    def __init__(self, n_neurons):
        self.gamma = np.ones((1, n_neurons))
    def forward(self, inputs, training=True):
        self.normal = inputs / 3 if training else inputs
        return self.gamma * self.normal
    def backward(self, dvalues):
        self.dgamma = np.sum(dvalues * self.normal, axis=0, keepdims=True)
        return dvalues * self.gamma
"""
    assert result_for(tmp_path, "a.py", source).status == "wrong"
    assert result_for(tmp_path, "b.py", source.rstrip() + " / 3").status == "ok"


def test_a_default_padding_of_zero_is_tried(tmp_path):
    source = """
class Pad:
    def __init__(self, padding=0):
        self.p = padding
    def forward(self, x):
        return np.pad(x, self.p)
    def backward(self, dout):
        self.dx = dout[self.p : -self.p, self.p : -self.p]
        return self.dx
"""
    assert result_for(tmp_path, "a.py", source).status == "wrong"
    assert result_for(tmp_path, "b.py", source.replace("-self.p", "-self.p or None")).status == "ok"


def test_code_that_sets_its_own_strides_is_not_edited(tmp_path):
    source = """
def forward(x):
    return 2 * x, x
def backward(dout, cache):
    view = np.lib.stride_tricks.as_strided(dout, dout.shape, dout.strides)
    return 3 * view
"""
    result = result_for(tmp_path, "a.py", source)
    assert result.status == "wrong" and not result.worst.is_proved


def test_a_helper_gets_the_usual_activation_too(tmp_path):
    (tmp_path / "slopes.py").write_text(
        "from absent import tanh\ndef slope(Z):\n    return 1 - tanh(Z) ** 2"
    )
    source = NETWORK.replace("(1 - self.A**2)", "slope(self.X @ self.W)")
    assert result_for(tmp_path, "a.py", "from slopes import slope" + source).status == "ok"


def test_a_syntax_error_in_the_only_forward_pass_is_reported(tmp_path):
    source = "def forward(x):\n    return 2 * x, x`\ndef backward(dout, cache):\n    return dout"
    result = result_for(tmp_path, "a.py", source)
    assert (result.status, result.worst.line) == ("syntax-error", 2)


def test_single_numbers_do_not_bear_out_an_assumed_loss(tmp_path):
    source = """
w1, w2, w3, lr = 0.1, 0.5, -0.4, 0.01
for x, y1, y2 in [(1.5, 0.3, 0.8)]:
    h = w1 * x
    delta2, delta3 = w2 * h - y1, w3 * h - y2
    w1 -= lr * (delta2 * w2 + delta3 * w3) * x
    w2 -= lr * delta2 * h
    w3 -= lr * delta3 * h
"""
    assert result_for(tmp_path, "a.py", source).status in ("ok", "unusable")


def test_a_layer_without_its_forward_pass_is_not_judged(tmp_path):
    source = "def backward(dout, cache):\n    return dout"
    assert result_for(tmp_path, "a.py", source).status == "unusable"
