"""The many ways to write a sigmoid, a softmax and their losses, at any saturation."""

import copy
import gc
import math
import weakref

import numpy as np
import pytest
from oracles import assert_close
from scipy.special import expit, log_softmax, logsumexp, softmax

import tinygraph as tg
from tinygraph.frontend.tensor import tensor_of
from tinygraph.graph.routed import history
from tinygraph.safeguards.routes import ROUTES

pytestmark = pytest.mark.filterwarnings("error::tinygraph.NumericalWarning")

SIGMOIDS = [
    "tg.sigmoid(z)",
    "1.0 / (np.exp(-z) + 1.0)",
    "1 / (1 + np.exp(-1 * z))",
    "1 / (1 + math.e ** -z)",
    "(1 + np.exp(-z)) ** -1",
    "np.ones(z.shape) / (np.ones(z.shape) + np.exp(-z))",
    "np.float64(1) / (np.float64(1) + np.exp(-z))",
    "1 / (np.ones_like(z) + np.exp(-z))",
    "np.exp(z) / (1 + np.exp(z))",
    "np.exp(2 * z / 2) / (1 + np.exp(2 * z / 2))",
    "1 - np.exp(-z) / (1 + np.exp(-z))",
    "np.where(z >= 0, 1 / (1 + np.exp(-z)), np.exp(z) / (1 + np.exp(z)))",
    "np.concatenate([tg.sigmoid(z[:2]), tg.sigmoid(z[2:])])",
    "tg.array([tg.sigmoid(x) for x in z])",
    "np.squeeze(tg.sigmoid(z[None]).T).astype(float)",
]
LOG_LOSSES = [
    "tg.log_loss(a, y)",
    "-np.mean(y * np.log(a) + (1 - y) * np.log(1 - a))",
    "-np.mean(y * np.log(a) + (1 - y) * np.log(np.ones(a.shape) - a))",
    "-np.mean(y * np.log(a) + (1 - y) * np.log(-a + 1))",
    "-np.mean(y * np.log2(a) * math.log(2) + (1 - y) * np.log1p(-a))",
    "-np.mean(np.log(np.where(y == 1, a, 1 - a)))",
]
SOFTMAXES = [
    "tg.softmax(z, 1)",
    "(e := np.exp(z)) / e.sum(1)[:, None]",
    "(e := np.exp(z - z.max())) / e.sum(axis=1).reshape(-1, 1)",
    "(e := np.exp(z - z.max(1, keepdims=True))) / np.expand_dims(e.sum(-1), -1)",
    "np.exp(z - z.max(1)[:, None]) / np.sum(np.exp(z - z.max(1)[:, None]), 1, keepdims=True)",
    "np.exp(z @ eye) / np.sum(np.exp(z @ eye), 1, keepdims=True)",
    "(np.exp(z.T) / np.sum(np.exp(z.T), axis=0)).T",
    "np.stack([tg.softmax(row, 0) for row in z])",
    "tg.softmax(z[None], 2)[0]",
]
CROSS_ENTROPIES = [
    "tg.cross_entropy(a, y, axis=1)",
    "-np.sum(y * np.log(a)) / 2",
    "-np.mean(np.log(a[np.arange(2), y.argmax(1)]))",
    "-np.mean(np.log(np.take_along_axis(a, y.argmax(1)[:, None], 1)))",
]


def function(probabilities, loss, y):
    names = {"np": np, "tg": tg, "math": math, "y": y, "eye": np.eye(3)}
    return eval(f"lambda z: (lambda a: {loss})({probabilities})", names)


def check(f, z, value, gradient, hessian):
    assert_close(tg.value_and_grad(f)(z), (value, gradient), 1e-12)
    assert_close(tg.hessian(f)(z), hessian, 1e-12)
    with tg.no_grad():
        assert_close(f(tg.parameter(z)).value, value, 1e-12)


@pytest.mark.parametrize("loss", LOG_LOSSES)
@pytest.mark.parametrize("sigmoid", SIGMOIDS)
def test_log_loss(sigmoid, loss):
    z, y = np.array([1000, -1000, 35, 0.5]), np.array([0.0, 1, 0, 1])
    value, a = np.mean(np.logaddexp(0, z) - y * z), expit(z)
    check(function(sigmoid, loss, y), z, value, (a - y) / 4, np.diag(a * (1 - a)) / 4)


@pytest.mark.parametrize("loss", CROSS_ENTROPIES)
@pytest.mark.parametrize("probabilities", SOFTMAXES)
def test_cross_entropy(probabilities, loss):
    z, y = np.array([[1000, -1000, 0], [0.5, 1, -1]]), np.eye(3)[[1, 2]]
    a, hessian = softmax(z, 1), np.zeros((2, 3, 2, 3))
    for i in range(2):
        hessian[i, :, i] = (np.diag(a[i]) - np.outer(a[i], a[i])) / 2
    value = -np.sum(y * log_softmax(z, 1)) / 2
    check(function(probabilities, loss, y), z, value, (a - y) / 2, hessian)


@pytest.mark.parametrize(
    "spelling",
    [
        "np.log(np.sum(np.exp(a)))",
        "np.log(np.mean(np.exp(a))) + math.log(2)",
        "np.log(np.exp(a[0]) + np.exp(a[1]))",
    ],
)
@pytest.mark.parametrize("shift", [-1000, 1000])
def test_log_sum_exp(spelling, shift):
    z = np.array([0.0, 1]) + shift
    a = softmax(z)
    check(function("z", spelling, None), z, logsumexp(z), a, np.diag(a) - np.outer(a, a))


def as_written(monkeypatch):
    for op in list(ROUTES):
        monkeypatch.delitem(ROUTES, op)


NEAR_MISSES = [
    "np.exp(z[:, :2]) / np.exp(z[:, :2]).sum(1)",  # divides along the other axis
    "np.exp(z / 2) / np.exp(z / 3).sum(1, keepdims=True) / 9",
    "np.exp(z) / np.exp(z).sum(1)[::-1, None] / 9",
    "np.exp(z) / np.exp(z.detach()).sum(1, keepdims=True)",
    "1 / (np.array([1, 1, 2]) + np.exp(z))",
    "np.where(z > 0, tg.sigmoid(z), 0.5)",
]


@pytest.mark.parametrize(
    ("probabilities", "loss"),
    [(a, loss) for a in SIGMOIDS + NEAR_MISSES for loss in LOG_LOSSES[::5]]
    + [(a, loss) for a in SOFTMAXES for loss in CROSS_ENTROPIES[:2]]
    + [(a, "tg.log_loss(a, a)") for a in SIGMOIDS[:2]]
    + [(a, "tg.log_loss(1 - a, a)") for a in SIGMOIDS[:2]]
    + [(a, "tg.cross_entropy(a, a, 1)") for a in SOFTMAXES],
)
def test_every_tensor_gets_the_gradient_of_the_graph_as_written(monkeypatch, probabilities, loss):
    """Also when it has other users, and when gradients accumulate."""

    def all_gradients():
        shape = (4,) if probabilities in SIGMOIDS else (2, 3)
        z = tg.parameter(np.random.default_rng(0).normal(size=shape))
        a = function(probabilities, "a", None)(z)
        J = function("z", loss, np.resize([1.0, 0, 0], a.shape))(a)
        tensors = [tensor_of(node) for node in history([J.node]) if not node.weak]
        for root in (J, J + sum(np.sum(np.sin(t)) for t in tensors if t.requires_grad)):
            root.backward(accumulate=True)
        return [t.grad for t in tensors]

    got = all_gradients()
    as_written(monkeypatch)
    for g, wanted in zip(got, all_gradients(), strict=True):
        assert (g is None) == (wanted is None)
        if g is not None:
            assert_close(g, wanted, 1e-12)


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize("sigmoid", SIGMOIDS)
def test_compiled(sigmoid, backend):
    z, y = np.array([1000, -1000, 35, 0.5]), np.array([0.0, 1, 0, 1])
    fast = tg.jit(tg.grad(function(sigmoid, LOG_LOSSES[-1], y)), backend=backend)
    fast(np.linspace(-1, 1, 4))
    assert_close(fast(z), (expit(z) - y) / 4, 1e-12)


def test_compiled_code_notices_when_the_ones_change():
    fast = tg.jit(tg.grad(lambda z, c: np.sum(np.log(c + np.exp(z)))))
    for c in (1.0, 3.0, 1.0):
        assert_close(fast(np.zeros(2), np.full(2, c)), np.full(2, 1 / (c + 1)), 1e-14)


def test_a_route_keeps_the_values_and_the_cuts_of_its_time():
    z = tg.parameter([1000.0])
    a = 1 / (1 + np.exp(-z))
    with tg.no_grad():
        cut = tg.sigmoid(z)[:]
    z.value = 0.0
    J = -np.sum(np.log(1 - a) + np.log(1 - cut))
    J.backward()
    assert_close((J.value, z.grad), (2000.0, np.ones(1)), 0)


@pytest.mark.parametrize(
    "step",
    [
        "1 / (1 + np.exp(-h))",
        "h + tg.sigmoid(h)",
        "h / (1 + np.exp(-h))",
        "np.where(h > 0, tg.sigmoid(h), h)",
        "np.concatenate([h, tg.sigmoid(h)])[1:3]",
        "(e := np.exp(h)) / e.sum()",
        "1 - h",
    ],
)
def test_no_grad_keeps_no_long_history(step):
    step = eval(f"lambda h: {step}")
    gc.disable()
    try:
        with tg.no_grad():
            h = step(tg.sigmoid(tg.parameter([0.1, 0.2])))
            first = weakref.ref(h.node)
            for _ in range(20):
                h = step(h)
        assert first() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("entry", ["p[i, i % 4]", "p[i][i % 4]"])
def test_a_loop_over_the_examples_takes_the_log_softmax_once(entry):
    z = tg.parameter(np.random.default_rng(0).normal(size=(300, 4)) * 1000)
    p = tg.softmax(z, 1)
    with tg.no_grad():  # which must not be mistaken for the one with a gradient
        np.log(p[0, 0])
    J = sum(np.log(eval(entry, {"p": p, "i": i})) for i in range(300))
    assert sum(node.size for node in history([J.node], routes=True)) < 10 * z.size
    J.backward()
    assert_close(z.grad, np.eye(4)[np.arange(300) % 4] - p.value, 1e-12)
    node = weakref.ref(p.node)
    del p, J
    assert node() is None


def test_a_copy_of_a_stable_graph_has_its_own_routes():
    z = tg.parameter([1000.0, -1000])
    z, J = copy.deepcopy((z, tg.log_loss(1 / (1 + np.exp(-z)), [0, 1])))
    J.backward()
    assert_close(z.grad, np.array([0.5, -0.5]), 0)
