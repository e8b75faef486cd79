"""Files in the style of the two usual courses, with mistakes that are easy to pass or misplace."""

import pytest
from hand_ins import IMPORT, RIGHT, result_for

LAYERS = """
import numpy as np
def dropout_forward(x, dropout_param):
    p = dropout_param["p"]
    if "seed" in dropout_param:
        np.random.seed(dropout_param["seed"])
    mask = np.random.rand(*x.shape) < p
    return x * mask / p, (dropout_param, mask)
def dropout_backward(dout, cache):
    dropout_param, mask = cache
    dx = dout * mask / dropout_param["p"]
    return dx
"""
NETWORK = """
class Net:
    def __init__(self, input_dim, hidden_dim, num_classes, SETTING=1):
        self.use_dropout = SETTING != 1
        self.params = {"W1": np.ones((input_dim, hidden_dim))}
        self.params["W2"] = np.ones((hidden_dim, num_classes))
        dropout_param = {"mode": "train", "p": SETTING}
        self.dropout_param = dropout_param
    def loss(self, X, y):
        h = a = np.tanh(X @ self.params["W1"])
        if self.use_dropout:
            h, cache = dropout_forward(a, self.dropout_param)
        error = h @ self.params["W2"] - y
        loss = np.sum(error**2) / 2
        dh = error @ self.params["W2"].T
        if self.use_dropout:
            dh = dropout_backward(dh, cache)
        grads = {"W1": X.T @ (dh * (1 - a**2)), "W2": h.T @ error}
        return loss, grads
"""
UNSCALED = LAYERS.replace(' / dropout_param["p"]', "")
NORM = """
def norm_forward(x):
    mu, var = x.mean(0), x.var(0)
    return (x - mu) / np.sqrt(var + 1e-5), (x, mu, var)
def norm_backward(dout, cache):
    x, mu, var = cache
    dvar = -0.5 * np.sum(dout * (x - mu), axis=0) * np.power(var + 1e-5, -0.5)
    return (dout - dout.mean(0)) / np.sqrt(var + 1e-5) + dvar * 2 * (x - mu) / len(x)
"""
MODEL = """
def initialize_parameters(n_x, n_h, n_y):
    return {"W1": np.ones((n_h, n_x)), "b1": np.zeros((n_h, 1)),
            "W2": np.ones((n_y, n_h)), "b2": np.zeros((n_y, 1))}
def forward_propagation(X, parameters):
    A1 = np.tanh(parameters["W1"] @ X + parameters["b1"])
    A2 = 1 / (1 + np.exp(-parameters["W2"] @ A1 - parameters["b2"]))
    return A2, {"A1": A1, "A2": A2}
def compute_cost(A2, Y):
    return -np.mean(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))
def update_parameters(parameters, grads, learning_rate=1.2):
    UPDATE
def nn_model(X, Y, n_h, num_iterations=1000):
    parameters = initialize_parameters(X.shape[0], n_h, Y.shape[0])
    for i in range(num_iterations):
        A2, cache = forward_propagation(X, parameters)
        cost = compute_cost(A2, Y)
        grads = backward_propagation(parameters, cache, X, Y)
        parameters = update_parameters(parameters, grads)
"""
UPDATES = [
    'return {k: parameters[k] - learning_rate * grads["d" + k] for k in parameters}',
    'new = {k: v - learning_rate * grads["d" + k] for k, v in parameters.items()}; return new',
]


@pytest.mark.parametrize("setting", ["dropout", "dropout_keep_ratio", "p_keep"])
def test_dropout_is_switched_on_though_it_is_off_by_default(tmp_path, setting):
    network = "import numpy as np; from layers import *" + NETWORK.replace("SETTING", setting)
    (tmp_path / "layers.py").write_text(LAYERS)
    assert result_for(tmp_path, "net.py", network).status == "ok"
    (tmp_path / "layers.py").write_text(UNSCALED)
    message = result_for(tmp_path, "net.py", network).worst.message
    assert "in dropout_backward" in message
    assert "it should be  dx = dout * mask / dropout_param['p']" in message


def test_a_key_that_is_read_from_a_dict_is_not_taken_for_a_choice_of_words(tmp_path):
    source = LAYERS + NETWORK.replace("SETTING", "dropout")
    assert result_for(tmp_path, "a.py", source, function="dropout_backward").status == "ok"


def test_the_exponent_of_np_power_is_mended(tmp_path):
    part = result_for(tmp_path, "a.py", IMPORT + NORM).worst
    assert part.cause == "exponent" and part.message.endswith("np.power(var + 1e-5, -1.5)")


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_that_builds_a_new_dict_is_judged(tmp_path, update):
    source = IMPORT + RIGHT + MODEL.replace("UPDATE", update)
    assert result_for(tmp_path, "a.py", source).status == "ok"
    part = result_for(tmp_path, "b.py", source.replace("- learning_rate", "+ learning_rate")).worst
    assert (part.function, part.cause) == ("update_parameters", "sign")


@pytest.mark.parametrize("keys", [["db1"], ["db2", "db1"], ["dW1", "db1"]])
def test_a_gradient_that_is_computed_and_not_returned_is_missing(tmp_path, keys):
    backward = RIGHT
    for key in keys:
        backward = backward.replace(f'"{key}": {key}, ', "").replace(f', "{key}": {key}', "")
    result = result_for(tmp_path, "a.py", IMPORT + backward + MODEL.replace("UPDATE", UPDATES[0]))
    assert result.status == "wrong"
    assert {*result.worst.message.split("\n")} == {f"{k} is missing from the result" for k in keys}


DEEP = """
def initialize_parameters(n_x, n_h, n_y):
    return {"W1": np.random.randn(n_h, n_x), "W2": np.random.randn(n_y, n_h)}
def initialize_parameters_deep(layer_dims):
    parameters = {}
    for l in range(1, len(layer_dims)):
        parameters["W" + str(l)] = np.random.randn(layer_dims[l], layer_dims[l - 1])
    return parameters
def L_model_forward(X, parameters):
    caches = [X]
    for l in range(1, len(parameters) + 1):
        caches.append(1 / (1 + np.exp(-parameters["W" + str(l)] @ caches[-1])))
    AL = caches[-1]
    assert AL.shape == (1, X.shape[1])
    return AL, caches
def compute_cost(AL, Y):
    return -np.sum(Y * np.log(AL) + (1 - Y) * np.log(1 - AL))
def L_model_backward(AL, Y, caches, parameters):
    L = num_layers = len(parameters)
    dZ, grads = {L: AL - Y}, {}
    for l in LOOP:
        grads["dW" + str(l)] = dZ[l] @ caches[l - 1].T
        dZ[l - 1] = parameters["W" + str(l)].T @ dZ[l] * caches[l - 1] * (1 - caches[l - 1])
    return grads
"""


@pytest.mark.parametrize("loop", ["reversed(range(1, L + 1))", "np.flip(range(1, num_layers + 1))"])
def test_a_mistake_does_not_hide_behind_the_initialiser_of_two_layers(tmp_path, loop):
    source = IMPORT + DEEP.replace("LOOP", loop)
    assert result_for(tmp_path, "a.py", source).status == "ok"
    wrong = source.replace("= dZ[l] @", "= dZ[l if l == L else L - 1] @")
    assert result_for(tmp_path, "b.py", wrong).status == "wrong"


def test_a_template_whose_cost_is_still_zero_is_unfinished(tmp_path):
    source = """
def costFunction(theta, X, y):
    J = 0
    grad = np.concatenate([np.zeros(theta.shape)])
    return J, grad
"""
    assert result_for(tmp_path, "a.py", IMPORT + source).status == "unfinished"
