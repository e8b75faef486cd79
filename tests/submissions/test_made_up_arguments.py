"""Arguments and settings that the checker has to make up, and what must not hide behind them."""

import pytest
from hand_ins import result_for

DENSE = """
class Dense:
    def __init__(self, n_in, n_out, SETTINGS):
        self.W = np.random.randn(n_in, n_out)
        SET_UP
    def forward(self, x):
        self.x, self.z = x, x @ self.W
        return FORWARD
    def backward(self, dout):
        dz = BACKWARD
        self.dW = self.x.T @ dz
        return dz @ self.W.T
"""
TANH = """
class Tanh:
    def forward(self, z):
        self.a = np.tanh(z)
        return self.a
    def backward(self, dout):
        return dout * (1 - self.a**2)
"""
MOMENTUM = """
class Net:
    def __init__(self, n_in, n_out):
        self.params = {"W": np.random.randn(n_in, n_out)}
        self.v = {"W": np.zeros((n_in, n_out))}
    def forward(self, X):
        self.A = np.tanh(X @ self.params["W"])
        return self.A
    def loss(self, y, y_hat):
        return np.sum((y_hat - y) ** 2) / 2
    def backward(self, X, y, lr, beta=0.9):
        dz = (self.A - y) * (1 - self.A**2)
        self.v["W"] = beta * self.v["W"] + (1 - beta) * (X.T @ dz)
        self.params["W"] -= lr * self.v["W"]
"""
ROWS = """
class Crop:
    def __init__(self, in_channels, filter_size):
        self.depth, _, _ = in_channels
        self.filter_row, self.filter_col = filter_size
    def forwardpass(self, X):
        return 2 * X[:, : self.depth, : self.filter_row, : self.filter_col]
    def backwardpass(self, lr, activation_prev, delta):
        out = np.zeros(activation_prev.shape)
        out[:, :, : self.filter_row, : self.filter_col] = 2 * delta
        return out
"""
DROPOUT = """
class Dropout:
    def forward(self, inputs, training):
        self.mask = np.random.rand(*inputs.shape) < 0.5 if training else 1
        return inputs * self.mask
    def backward(self, dvalues):
        return dvalues * self.mask
"""
BATCHES = """
batches, answers = read_batches("absent.csv")
W = np.random.randn(4, 3)
for step in range(100):
    X = batches[step] / 255
    y = answers[step]
    A = np.tanh(X @ W)
    loss = np.sum((A - y) ** 2) / 2
    dW = X.T @ ((A - y) * (1 - A**2))
    W -= 0.1 * dW
"""
ALPHA = """
X, y, lr = np.random.randn(6, 3), np.random.randn(6, 1), 0.1
alpha, beta = np.random.randn(3, 2), np.random.randn(2, 1)
for epoch in range(9):
    H = np.tanh(X @ alpha)
    out = H @ beta
    loss = np.sum((out - y) ** 2) / 2
    back = (out - y) @ beta.T * (1 - H**2)
    beta = beta - lr * H.T @ (out - y)
    alpha = alpha - lr * X.T @ back
"""
NO_LOSS = """
X, y, W = np.random.randn(6, 3), np.ones((6, 1)), np.random.randn(3, 1)
for epoch in range(9):
    A = 1 / (1 + np.exp(-X @ W))
    error = y - A
    W += X.T @ (error * A * (1 - A))
"""


def dense(settings, set_up, forward, backward):
    source = DENSE.replace("SETTINGS", settings).replace("SET_UP", set_up)
    return source.replace("FORWARD", forward).replace("BACKWARD", backward)


FUNCTIONS = dense(
    "activation, activation_prime",
    "self.g, self.slope = activation, activation_prime",
    "self.g(self.z)",
    "dout * self.slope(self.z)",
)
OBJECT = dense("act", "self.act = act", "self.act.forward(self.z)", "self.act.backward(dout)")
UNUSED = dense("", "", "np.sin(self.z)", "dout * np.cos(self.z)").replace("dout):", "dout, tick):")
CASES = {  # each with a part, and the mistake to put in its place
    "activations as functions": (FUNCTIONS, "dout * self.slope(self.z)", "dout"),
    "an activation as an object": (TANH + OBJECT, "self.act.backward(dout)", "dout"),
    "an argument that is never read": (UNUSED, "np.cos(self.z)", "np.exp(self.z)"),
    "a momentum under its weight's name": (MOMENTUM, "1 - self.A**2", "1 - self.A"),
    "sizes as tuples, and names in one word": (ROWS, "2 * delta", "delta"),
    "training as a required argument": (DROPOUT, "dvalues * self.mask", "dvalues"),
    "batches from an absent file": (BATCHES, "1 - A**2", "1 - A"),
    "weights named alpha": (ALPHA, "1 - H**2", "1 - H"),
    "no loss to go by": (NO_LOSS, "y - A", "y + A"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_until_a_mistake_is_put_in(tmp_path, name):
    source, part, mistake = CASES[name]
    right = result_for(tmp_path, "a.py", source)
    assert right.status == "ok" and not right.unchecked, right.report
    wrong = result_for(tmp_path, "b.py", source.replace(part, mistake))
    assert wrong.status == "wrong", wrong.report


def test_a_module_is_imported_from_its_package(tmp_path):
    (folder := tmp_path / "src").mkdir()
    (folder / "tools.py").write_text("import numpy as np\ndef squash(z):\n    return np.tanh(z)")
    source = "from src import tools" + TANH.replace("np.tanh", "tools.squash")
    assert result_for(folder, "a.py", source).status == "ok"


@pytest.mark.parametrize(
    ("name", "status"), [("output", "crash"), ("self.outptu", "crash"), ("self.other", "unusable")]
)
def test_a_misspelt_name_is_a_crash(tmp_path, name, status):
    source = TANH.replace("self.a**2", f"{name}**2").replace("self.a", "self.output")
    result = result_for(tmp_path, "a.py", source)
    assert result.status == status or result.worst.is_proved, result.report


def test_a_loop_that_is_right_for_two_layers_only_is_wrong(tmp_path):
    source = """
class Net:
    def __init__(self, sizes):
        self.weights = [np.random.randn(b, a) for a, b in zip(sizes, sizes[1:])]
        self.seen = []
    def backprop(self, outs, y):
        found = [(outs[-1] - y) * (1 - outs[-1] ** 2)]
        for n in range(len(self.weights) - 1, 0, -1):
            found.insert(0, (self.weights[n].T @ found[0]) * (1 - outs[n] ** 2))
        self.seen.append([e @ a.T for e, a in zip(found, outs)])
    def train(self, training_data, lr):
        for x, y in training_data:
            outs = [x]
            for w in self.weights:
                outs.append(np.tanh(w @ outs[-1]))
            self.backprop(outs, y)
        self.weights = [w - lr * sum(each) for w, each in zip(self.weights, zip(*self.seen))]
"""
    assert result_for(tmp_path, "a.py", source).status == "ok"
    assert result_for(tmp_path, "b.py", source.replace("outs[n]", "outs[1]")).status == "wrong"


def test_a_right_loop_does_not_cover_for_one_that_fits_no_loss(tmp_path):
    second = NO_LOSS[NO_LOSS.index("for") :].replace("error * A * (1 - A)", "np.cos(error) + A**3")
    assert result_for(tmp_path, "a.py", NO_LOSS + second).status != "ok"


def test_a_crash_that_only_the_training_loop_reaches_is_mended(tmp_path):
    source = MOMENTUM.replace("self, X, y, lr", "self, lr").replace("- y) *", "- self.y) *")
    source = source.replace("X.T @ dz", "self.X @ dz")
    source += """
    def fit(self, X, y, lr):
        for epoch in range(9):
            self.X, self.y = X, y
            loss = self.loss(y, self.forward(X))
            self.backward(lr)
"""
    assert "self.X.T @ dz" in result_for(tmp_path, "a.py", source).worst.message


def test_a_plain_update_is_held_to_the_loss(tmp_path):
    source = BATCHES.replace("dW = X.T @ ((A - y) * (1 - A**2))", "").replace("dW", "X.T @ A**3")
    assert result_for(tmp_path, "a.py", source).status == "wrong"


def test_a_factor_is_mended_by_a_size_before_a_number(tmp_path):
    source = BATCHES.replace("np.sum((A - y) ** 2) / 2", "np.mean((A - y) ** 2)")
    source = "lr = 0.1" + source.replace("0.1", "lr")
    assert ".size" in result_for(tmp_path, "a.py", source).worst.message


def test_a_factor_is_put_back_inside_a_product(tmp_path):
    source = BATCHES.replace("dW = X.T @ ((A - y) * (1 - A**2))", "dW = np.dot(X.T, A - y)")
    source = source.replace("    dW =", "    slope = 1 - A**2\n    dW =")
    assert "np.dot(X.T, (A - y) * slope)" in result_for(tmp_path, "a.py", source).worst.message
