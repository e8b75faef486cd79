"""A right backward pass inside a training step that adds up or applies its gradients wrongly."""

import pytest
from backward_passes import SIGMOID
from hand_ins import command, result_for

NETWORK = SIGMOID + """
class Network:
    def __init__(self, sizes):
        self.weights = [np.random.randn(b, a) for a, b in zip(sizes, sizes[1:])]
        self.v = [np.zeros(w.shape) for w in self.weights]
    def backprop(self, x, y):
        outputs, nabla_w = [x], []
        for w in self.weights:
            outputs.append(sigmoid(w @ outputs[-1]))
        delta = outputs[-1] - y
        for w, a in zip(self.weights[::-1], outputs[-2::-1]):
            nabla_w.insert(0, delta @ a.T)
            delta = w.T @ delta * a * (1 - a)
        return nabla_w
    def learn(self, mini_batch, eta):
        total = [np.zeros(w.shape) for w in self.weights]
        for x, y in mini_batch:
            grads = self.backprop(x, y)
            total = [t + g for t, g in zip(total, grads)]
        for l, g in enumerate(total):
            UPDATE
"""  # fmt: skip
UPDATES = {
    "plain": "self.weights[l] -= eta * g / len(mini_batch)",
    "momentum": "self.v[l] = 0.9 * self.v[l] + g; self.weights[l] -= eta * self.v[l]",
    "Adam": "self.v[l] += 0.001 * g**2; self.weights[l] -= eta * g / (self.v[l] ** 0.5 + 1e-8)",
    "clipping": "self.weights[l] -= eta * np.minimum(np.maximum(g, -0.5), 0.5)",
    "a clipped norm": "self.weights[l] -= eta * g / max(1, 99 * np.linalg.norm(g))",
    "strong decay": "self.weights[l] *= 0.5; self.weights[l] -= eta * g",
}
SCRIPT = SIGMOID + """
training_data = load()
W, b = np.random.randn(3, 4), np.zeros((3, 1))
for k in range(0, 100, 10):
    sum_W, sum_b = 0, 0
    for x, y in training_data[k : k + 10]:
        a = sigmoid(W @ x + b)
        grad_W, grad_b = (a - y) @ x.T, a - y
        sum_W += grad_W
        sum_b += grad_b
    W -= 0.1 * sum_W
    b -= 0.1 * sum_b
"""  # fmt: skip
LAYER = SIGMOID + """
class Dense:
    def __init__(self, n_in, n_out):
        self.W = np.random.randn(n_in, n_out)
    def forward(self, x):
        self.x = x
        return x @ self.W
    def backward(self, grad_out):
        self.dW = self.x.T @ grad_out
    def fit(self, X, y, epochs, lr):
        for epoch in range(epochs):
            out = self.forward(X)
            loss = np.mean((out - y) ** 2)
            grad = 2 * (out - y) / y.size
            self.backward(grad)
            self.W -= lr * self.dW
"""  # fmt: skip


def verdict(tmp_path, source, right="", wrong=""):
    """The status, the cause, and whether the line is the one that was changed."""
    result = result_for(tmp_path, "a.py", source.replace(right, wrong))
    assert "Not judged" not in result.report
    line = source[: source.index(right)].count("\n") + 1
    return result.status, result.worst.cause, result.worst.line == line


@pytest.mark.parametrize("update", UPDATES)
def test_any_optimizer_is_right_and_hides_no_mistake(tmp_path, update):
    source = NETWORK.replace("UPDATE", UPDATES[update])
    assert verdict(tmp_path, source)[0] == "ok"
    assert verdict(tmp_path, source, "t + g for", "t - g for") == ("wrong", "sign", True)
    assert verdict(tmp_path, source, "t + g for", "g for") == ("wrong", "missing-term", True)


def test_a_sum_over_examples_in_a_script(tmp_path):
    assert verdict(tmp_path, SCRIPT)[0] == "ok"
    assert verdict(tmp_path, SCRIPT, "sum_b +=", "sum_b =") == ("wrong", "missing-term", True)
    assert verdict(tmp_path, SCRIPT, "sum_W +=", "sum_W -=")[:2] == ("wrong", "sign")


def test_a_weight_may_gain_an_axis_in_its_update(tmp_path):
    source = SCRIPT.replace("np.zeros((3, 1))", "np.zeros(3)").replace("+ b)", "+ b.reshape(3, 1))")
    assert verdict(tmp_path, source.replace("b -= 0.1 * sum_b", "b = b - sum_b.T / 10"))[0] == "ok"


def test_the_gradient_that_a_step_hands_to_a_layer(tmp_path):
    assert verdict(tmp_path, LAYER)[0] == "ok"
    assert verdict(tmp_path, LAYER, "2 * (out - y) / y.size", "out - y")[0] == "ok"
    assert verdict(tmp_path, LAYER, "2 * (out - y)", "2 * (out + y)") == ("wrong", "sign", True)
    assert verdict(tmp_path, LAYER, "self.W -=", "self.W +=") == ("wrong", "sign", True)


def test_a_log_likelihood_may_be_climbed(tmp_path):
    source = LAYER.replace("loss = np", "objective = -np").replace("2 * (out - y)", "2 * (y - out)")
    assert result_for(tmp_path, "a.py", source.replace("W -=", "W +=")).status == "ok"


def test_a_step_that_cannot_be_run_is_named(tmp_path):
    result = result_for(tmp_path, "a.py", LAYER.replace("forward(X)", "forward(X.absent)"))
    assert result.status == "ok" and "Not judged: how Dense.fit adds up" in result.report


def test_a_made_up_number_for_a_file_name_loses_no_result(tmp_path, capfd):
    source = LAYER.replace(
        "X, y, epochs, lr):", "source, epochs, lr):\n        X, y = read(source)"
    )
    source += "def read(name):\n    with open(name) as file:\n        return eval(file.read())\n"
    (tmp_path / "a.py").write_text(source)
    assert command(capfd, tmp_path / "a.py")[0] == 0
