"""A learner's backward pass for any network, written as text so that mistakes can be planted."""

import numpy as np

import tinygraph as tg

SLOPES = {
    "tanh": "(1 - A{l}**2)",
    "sigmoid": "A{l} * (1 - A{l})",
    "relu": "(Z{l} > 0)",
    "leaky_relu": "np.where(Z{l} > 0, 1, 0.01)",
    "identity": "1",
}


def right_lines(net):
    """{"dZ2": "A2 - Y", ...}, in backward order."""
    lines, last = {}, len(net.activations)
    for l in range(last, 0, -1):
        g = net.activations[l - 1]
        if l < last:
            lines[f"dZ{l}"] = f"(W{l + 1}.T @ dZ{l + 1}) * {SLOPES[g].format(l=l)}"
        elif g in ("sigmoid", "softmax"):
            lines[f"dZ{l}"] = f"A{l} - Y"
        else:
            lines[f"dZ{l}"] = f"(A{l} - Y) * {SLOPES[g].format(l=l)}"
        lines[f"dW{l}"] = f"dZ{l} @ A{l - 1}.T / m" + (f" + {net.l2} / m * W{l}" if net.l2 else "")
        lines[f"db{l}"] = f"np.sum(dZ{l}, axis=1, keepdims=True) / m"
    return lines


def run_lines(lines, values, with_dZ=True):
    """The results of `lines`. Without `with_dZ`, only those for W and b."""
    scope = {"np": np, "sigmoid": tg.sigmoid, **values}
    for key, text in lines.items():
        scope[key] = eval(text, scope)
    return {key: scope[key] for key in lines if with_dZ or key[1] in "Wb"}


def backward_from(lines, with_dZ=True):
    def backward(parameters, cache, X, Y):
        return run_lines(lines, {**parameters, **cache, "Y": Y, "m": X.shape[1]}, with_dZ)

    return backward


def point(net, m=7, scale=0.7, bias=0.5, seed=0, dtype=float):
    """The network's loss at random weights and data, and a forward pass in plain NumPy."""
    rng = np.random.default_rng(seed)
    for name, p in net.parameters.items():
        p.value = rng.normal(size=p.shape) * (scale if name[0] == "W" else bias)
    X, outputs = rng.normal(size=(net.layers[0], m)), net.layers[-1]
    if net.activations[-1] == "softmax":
        Y = np.eye(outputs)[:, rng.integers(outputs, size=m)]
    elif net.activations[-1] == "sigmoid":
        Y = np.sort(rng.permutation(outputs * m).reshape(outputs, m) % 2).astype(float)
    else:
        Y = rng.normal(size=(outputs, m))
    values = {name: p.value.astype(dtype) for name, p in net.parameters.items()}
    values |= {"A0": X.astype(dtype), "Y": Y.astype(dtype), "m": m}
    functions = {
        "tanh": np.tanh,
        "sigmoid": lambda Z: np.exp(-np.logaddexp(0, -Z)),
        "relu": lambda Z: np.maximum(Z, 0),
        "leaky_relu": lambda Z: np.maximum(Z, 0.01 * Z),
        "identity": lambda Z: Z,
        "softmax": lambda Z: np.exp(Z - Z.max(0)) / np.exp(Z - Z.max(0)).sum(0),
    }
    for l, g in enumerate(net.activations, start=1):
        values[f"Z{l}"] = values[f"W{l}"] @ values[f"A{l - 1}"] + values[f"b{l}"]
        values[f"A{l}"] = functions[g](values[f"Z{l}"])
    return net.loss(X, Y), values
