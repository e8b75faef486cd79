"""Files as learners write them. Each is right as it stands, and wrong after one change."""

import pytest
from backward_passes import SIGMOID
from hand_ins import IMPORT, result_for

LINE_FUNCTIONS = """
def compute_cost(x, y, w, b):
    return sum((w * x[i] + b - y[i]) ** 2 for i in range(len(x))) / (2 * len(x))
def compute_gradient(x, y, w, b):
    dw = db = 0
    for i in range(len(x)):
        miss = w * x[i] + b - y[i]
        dw += miss * x[i]
        db += miss
    return dw / len(x), db / len(x)
"""
LINE_SCRIPT = """
X, Y = load()
m, c, L = 0, 0, 0.01
for epoch in range(100):
    Y_pred = m * X + c
    D_m = -2 * np.mean(X * (Y - Y_pred))
    D_c = -2 * np.mean(Y - Y_pred)
    m = m - L * D_m
    c = c - L * D_c
"""
NO_OUTPUT = """
def fit(X, y, lr, epochs):
    w, b = np.zeros(X.shape[1]), 0.0
    for epoch in range(epochs):
        dw = X.T @ (X @ w + b - y) / len(X)
        db = np.mean(X @ w + b - y)
        w -= lr * dw
        b -= lr * db
"""
PRIVATE = """
class Net:
    def __init__(self, n_in, n_hidden, n_out):
        self.W1, self.W2 = np.ones((n_in, n_hidden)), np.ones((n_hidden, n_out))
    def __slope(self, a):
        return 1 - a**2
    def train(self, X, y, epochs):
        for epoch in range(epochs):
            a = np.tanh(X @ self.W1)
            out = a @ self.W2
            delta = (out - y) @ self.W2.T * self.__slope(a)
            self.W2 -= a.T @ (out - y)
            self.W1 -= X.T @ delta
"""
PREPARED_BY_FIT = """
class Regression:
    def __init__(self, lr=0.1, data_path="absent.csv", rng=np.random):
        self.lr, self.rng, self.weights = lr, rng, None
        self.table = open(data_path) if data_path else None
    def fit(self, X, y):
        X = np.column_stack([np.ones(len(X)), X])
        self.weights = self.rng.randn(X.shape[1])
        self._descend(X, y)
    def _descend(self, X, y):
        for epoch in range(100):
            h = sigmoid(X @ self.weights)
            cost = -np.mean(y * np.log(h) + (1 - y) * np.log(1 - h))
            self.weights -= self.lr * X.T @ (h - y) / len(X)
"""
SUMMED_THEN_APPLIED = """
class Net:
    def __init__(self, input_nodes, hidden_nodes, output_nodes):
        self.W1 = np.ones((input_nodes, hidden_nodes))
        self.W2 = np.ones((hidden_nodes, output_nodes))
    def forward(self, x):
        hidden = sigmoid(x @ self.W1)
        return hidden @ self.W2, hidden
    def backprop(self, out, hidden, x, y, delta_in, delta_out):
        miss = y - out
        delta_in += self.W2 @ miss * hidden * (1 - hidden) * x[:, None]
        delta_out += miss * hidden[:, None]
        return delta_in, delta_out
    def train(self, features, targets):
        delta_in, delta_out = np.zeros(self.W1.shape), np.zeros(self.W2.shape)
        for x, y in zip(features.values, targets):
            out, hidden = self.forward(x)
            delta_in, delta_out = self.backprop(out, hidden, x, y, delta_in, delta_out)
        self.W1 += 0.1 * delta_in / features.shape[0]
        self.W2 += 0.1 * delta_out / features.shape[0]
"""
ADDED_LAYERS = """
class Net:
    def __init__(self, input_size):
        self.width, self.layers = input_size, []
    def add_layer(self, num_neurons):
        self.layers.append({"W": np.ones((self.width, num_neurons))})
        self.width = num_neurons
    def forward(self, X):
        self.outputs = [X]
        for layer in self.layers:
            self.outputs.append(np.tanh(self.outputs[-1] @ layer["W"]))
        assert self.layers
        return self.outputs[-1]
    def backward(self, y):
        delta = self.outputs[-1] - y
        for i in reversed(range(len(self.layers))):
            delta = delta * (1 - self.outputs[i + 1] ** 2)
            self.layers[i]["dW"] = self.outputs[i].T @ delta
            delta = delta @ self.layers[i]["W"].T
"""
DATA_ON_THE_OBJECT = """
class Net:
    def __init__(self, n_in):
        self.weights = {"W1": np.ones((1, n_in)), "b1": np.zeros((1, 1))}
    def forward(self, X):
        self.A = sigmoid(self.weights["W1"] @ X + self.weights["b1"])
        return self.A
    def backward(self):
        dZ = self.A - self.Y
        return {"dW1": dZ @ self.X.T, "db1": dZ.sum(axis=1, keepdims=True)}
"""
COST_OF_A_DATA_SET = """
class Net:
    def __init__(self, sizes):
        self.weights = [np.ones((sizes[-1], sizes[0]))]
    def feedforward(self, a):
        return sigmoid(self.weights[0] @ a)
    def total_cost(self, data):
        return sum(np.sum((self.feedforward(x) - y) ** 2) / 2 for x, y in data)
    def backprop(self, x, y):
        a = sigmoid(self.weights[0] @ x)
        nabla_w = [(a - y) * a * (1 - a) @ x.T]
        return nabla_w
"""
CALLED_BY_ITS_TEST = """
import random
def lossAndGradient(centerVec, targetIdx, outsideVectors, dataset):
    k = dataset()
    p, q = sigmoid(outsideVectors[[targetIdx, k]] @ centerVec)
    loss = -np.log(p) - np.log(1 - q)
    gradCenterVec = (p - 1) * outsideVectors[targetIdx] + q * outsideVectors[k]
    return loss, gradCenterVec
def dummies():
    return lambda: random.randint(2, 4), np.random.randn(5, 3)
def test_it():
    dataset, vectors = dummies()
    center = np.random.randn(3)
    check(lambda vec: lossAndGradient(vec, 1, vectors, dataset))
    check(lambda vec: lossAndGradient(center, 1, vec, dataset))
"""
PYTHON_2 = """
def dense_forward(x, w):
    width = reduce(lambda a, b: a * b, x.shape) / len(x)
    rows = x.reshape(len(x), width)
    return rows.dot(w), dict({"rows": rows, "w": w}.iteritems())
def dense_backward(dout, cache):
    return dout.dot(cache["w"].T), cache["rows"].T.dot(dout)
"""
SLOPE = """
def sigmoid_prime(a):
    return a * (1 - a)
def layer_forward(x, w):
    a = sigmoid(x @ w)
    return a, (x, w, a)
def layer_backward(dout=1, cache=None):
    x, w, a = cache
    dz = dout * sigmoid_prime(a)
    return dz @ w.T, x.T @ dz
"""
SUMMED_IN_PLACE = """
class Net:
    def __init__(self, input_nodes, output_nodes):
        self.W = np.ones((input_nodes, output_nodes))
    def train(self, features, targets):
        delta_W = np.zeros(self.W.shape)
        for x, y in zip(features, targets):
            out = sigmoid(x @ self.W)
            delta_W += x[:, None] * (y - out) * out * (1 - out)
        self.W += 0.1 * delta_W / features.shape[0]
"""
NO_LOOP = """
X, Y = np.array([[0.5, 0.2], [0.1, 0.9]]), np.array([[0.0], [1.0]])
W1, W2 = np.ones((2, 3)), np.ones((3, 1))
A1 = np.tanh(X @ W1)
A2 = sigmoid(A1 @ W2)
loss = np.sum((A2 - Y) ** 2) / 2
dZ2 = (A2 - Y) * A2 * (1 - A2)
dW2 = A1.T @ dZ2
dW1 = X.T @ (dZ2 @ W2.T * (1 - A1**2))
W1 -= 0.1 * dW1
W2 -= 0.1 * dW2
A1 = np.tanh(X @ W1)
"""
UNNAMED_RESULT = """
def cost_function(theta, X, y):
    h = sigmoid(X @ theta)
    theta_grad = X.T @ (h - y)
    J = -np.mean(y * np.log(h) + (1 - y) * np.log(1 - h))
    return J, theta_grad / len(X)
"""
CASES = {
    "a sum in the loop itself": (SUMMED_IN_PLACE, "delta_W += x", "delta_W = x"),
    "no loop and no function": (NO_LOOP, "(1 - A1**2)", "(1 - A1)"),
    "a result with no name": (UNNAMED_RESULT, "X.T @ (h - y)", "X.T @ (h + y)"),
    "a straight line": (LINE_FUNCTIONS, "dw += miss * x[i]", "dw += miss"),
    "weights called m and c": (LINE_SCRIPT, "mean(X * (Y - Y_pred))", "mean(Y - Y_pred)"),
    "no variable for the output": (NO_OUTPUT, "db = np.mean(", "db = -np.mean("),
    "a private method": (PRIVATE, "* self.__slope(a)", "* self.__slope(X @ self.W1)"),
    "weights made by the caller": (PREPARED_BY_FIT, "X.T @ (h - y)", "X.T @ (y - h)"),
    "an update after the loop": (SUMMED_THEN_APPLIED, "* hidden * (1 - hidden)", "* hidden"),
    "layers added one by one": (
        ADDED_LAYERS,
        "outputs[i + 1] ** 2",
        "outputs[i + 1]",
    ),
    "data kept on the object": (DATA_ON_THE_OBJECT, "dZ.sum(", "dZ.mean("),
    "a cost over pairs": (COST_OF_A_DATA_SET, "(a - y) * a", "(y - a) * a"),
    "arguments from a test": (CALLED_BY_ITS_TEST, "] + q *", "] - q *"),
    "Python 2": (PYTHON_2, 'dout.dot(cache["w"].T)', '-dout.dot(cache["w"].T)'),
    "the sigmoid taken twice": (SLOPE, "a * (1 - a)", "sigmoid(a) * (1 - sigmoid(a))"),
}
CROSS_ENTROPY = """
class CrossEntropy:
    def forward(self, y_pred, y_true):
        return -np.sum(y_true * np.log(y_pred)) / len(y_pred)
    def backward(self, y_pred, y_true):
        return (y_pred - y_true) / len(y_pred)
"""
FULL_SOFTMAX = """
class Softmax:
    def forward(self, z):
        self.a = np.exp(z) / np.exp(z).sum(1, keepdims=True)
        return self.a
    def backward(self, da):
        return self.a * (da - (da * self.a).sum(1, keepdims=True))
"""


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_and_one_change_is_found_on_its_line(tmp_path, name):
    source, right, wrong = CASES[name]
    source = SIGMOID + source
    assert result_for(tmp_path, "right.py", source).status == "ok"
    result = result_for(tmp_path, "wrong.py", source.replace(right, wrong))
    assert result.status == "wrong"
    assert result.worst.line == source[: source.index(right)].count("\n") + 1
    assert "_output_" not in result.report and "_Net" not in result.report


def test_a_cross_entropy_may_give_the_gradient_at_the_softmax_unless_that_is_taken_again(tmp_path):
    assert result_for(tmp_path, "a.py", IMPORT + CROSS_ENTROPY).status == "ok"
    assert result_for(tmp_path, "b.py", IMPORT + CROSS_ENTROPY + FULL_SOFTMAX).status == "wrong"


def test_one_wrong_number_is_not_said_to_be_off_by_a_factor(tmp_path):
    source = IMPORT + LINE_FUNCTIONS.replace("miss * x[i]", "miss")
    message = result_for(tmp_path, "a.py", source).worst.message
    assert "times" not in message and message.endswith("dw += miss * x[i]")


def test_data_that_a_helper_module_fails_to_load_is_made_up(tmp_path):
    (tmp_path / "prepare.py").write_text("X, Y = open('absent.csv')")
    source = IMPORT + LINE_SCRIPT.replace("X, Y = load()", "from prepare import X, Y")
    assert result_for(tmp_path, "a.py", source).status == "ok"


def test_a_numerical_gradient_is_no_backward_pass(tmp_path):
    source = IMPORT + LINE_FUNCTIONS + "def compute_grads_num(x, y, w, b, h):\n    return x.absent"
    assert result_for(tmp_path, "a.py", source).status == "ok"
