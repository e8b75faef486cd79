"""`grad` and its relatives, against formulas worked out by hand."""

from collections import namedtuple

import numpy as np
import pytest
from oracles import assert_close

import tinygraph as tg

rng = np.random.default_rng(0)
A, x, v = rng.normal(size=(4, 3)), rng.normal(size=3), rng.normal(size=3)
layer = lambda x: np.tanh(A @ x)
J = (1 - np.tanh(A @ x) ** 2)[:, None] * A
quartic = lambda x: (x @ x) ** 2
H = 8 * np.outer(x, x) + 4 * (x @ x) * np.eye(3)


def test_containers_keep_their_structure():
    Pair = namedtuple("Pair", "W b")
    f = lambda p, scale=1: scale * (np.sum(p["layers"][0].W @ p["layers"][0].b) + p["c"][0] ** 2)
    g = tg.grad(f)({"layers": [Pair(A, x)], "c": (3, None)}, scale=2)
    assert type(g["layers"][0]) is Pair
    assert type(g["layers"][0].W) is np.ndarray
    assert_close(g["layers"], [np.tile(2 * x, (4, 1)), 2 * A.sum(0)], 1e-15)
    assert g["c"] == (12, None)


def test_argnums_and_aux():
    f = lambda a, b: (a * b**2, {"sum": a + b, "note": "text"})
    (value, aux), gradients = tg.value_and_grad(f, (1, 0), has_aux=True)(2.0, 3.0)
    assert (value, aux, gradients) == (18, {"sum": 5, "note": "text"}, (12, 9))
    assert type(aux["sum"]) is np.ndarray
    assert tg.grad(f, -1, has_aux=True)(2.0, 3.0)[0] == 12


def test_python_control_flow():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    def root(a):
        guess = a
        while abs(guess * guess - a) > 1e-14:
            guess = (guess + a / guess) / 2
        return guess

    assert tg.grad(power)(2.0, 5) == 80
    assert_close(tg.grad(root)(4.0), 0.25, 1e-12)
    assert tg.grad(lambda x: max(x) + sum(t for t in x if t < 0))(
        np.array([1.0, -2, 3])
    ).tolist() == [0, 1, 1]


def test_products_with_the_jacobian():
    out, pullback = tg.vjp(layer, x)
    assert_close((out, pullback(out)), (layer(x), layer(x) @ J), 1e-14)
    assert_close(tg.jvp(layer, (x,), (v,)), (layer(x), J @ v), 1e-14)
    assert_close(tg.hvp(quartic)(x, v), H @ v, 1e-14)
    assert_close(tg.hvp(lambda x, c: c * quartic(x))(x, v, 2), 2 * H @ v, 1e-14)
    assert_close(tg.elementwise_grad(tg.elementwise_grad(np.sin))(A), -np.sin(A), 1e-15)


@pytest.mark.parametrize("copies", [1, 10])  # by rows, and by columns
def test_jacobian_has_the_results_outside_and_the_arguments_inside(copies):
    f = lambda x, c: {"y": np.tile(c * layer(x), (copies, 1)), "same": c, "fixed": np.ones(2)}
    got = tg.jacobian(f, (0, 1))(x, np.float32(2))
    assert_close(got["y"], (np.tile(2 * J, (copies, 1, 1)), np.tile(layer(x), (copies, 1))), 1e-6)
    assert_close((got["same"], got["fixed"]), (np.zeros(3), 1, np.zeros((2, 3)), np.zeros(2)), 0)
    assert [block.dtype for block in got["y"]] == [np.float64, np.float32]


def test_many_results_in_one_product():
    f = lambda p: [p["a"] * p["b"], np.sum(p["a"]), 7.0]
    p = {"a": x, "b": 2.0}
    assert_close(tg.jvp(f, (p,), ({"b": 1.0, "a": v},))[1], [2 * v + x, v.sum(), 0], 1e-15)
    assert_close(tg.vjp(f, p)[1]([v, 1.0, 5.0]), (2 * v + 1, x @ v), 1e-15)


def test_hessians():
    assert_close(tg.hessian(quartic)(x), H, 1e-14)
    assert tg.hessian(lambda a, b: a**2 * b, (0, 1))(3.0, 5.0) == ((10, 6), (6, 0))
    assert tg.hessian(lambda x: x**2)(x).shape == (3, 3, 3)
    assert_close(tg.hessian(np.sum)(A), np.zeros((4, 3, 4, 3)), 0)
    assert tg.jacobian(lambda x: x[:0])(x).shape == (0, 3)
    assert tg.jacobian(lambda x: np.ones(9) * x.sum())(x[:0]).shape == (9, 0)


STEPS = [
    tg.grad,
    tg.jacobian,
    tg.elementwise_grad,
    lambda f: lambda t: tg.jvp(f, (t,), (1.0,))[1],
    lambda f: lambda t: tg.vjp(f, t)[1](1.0)[0],
    lambda f: lambda t: tg.jacobian(lambda t: f(t) * np.ones(9))(t)[4],
]


@pytest.mark.parametrize("seed", range(20))
def test_any_mixture_nests(seed):
    f = lambda t: t * np.exp(t)
    for order, i in enumerate(np.random.default_rng(seed).integers(len(STEPS), size=4), 1):
        f = STEPS[i](f)
        assert not isinstance(f(0.5), tg.Tensor)
        assert_close(f(0.5), (0.5 + order) * np.exp(0.5), 1e-13)


@pytest.mark.parametrize("step", STEPS)
def test_a_result_that_depends_on_a_parameter_keeps_its_gradient(step):
    w = tg.parameter(3.0)
    slope = step(lambda t: w * t**2)
    (slope(2.0) ** 2).backward()
    assert w.grad == 96
    with tg.no_grad():
        assert not isinstance(slope(2.0), tg.Tensor)


def test_products_are_differentiable_in_their_vector():
    assert_close(tg.jacobian(lambda v: tg.jvp(layer, (x,), (v,))[1])(v), J, 1e-14)
    assert_close(tg.jacobian(lambda u: tg.vjp(layer, x)[1](u)[0])(np.ones(4)), J.T, 1e-14)
    assert_close(tg.jacobian(lambda v: tg.hvp(quartic)(x, v))(v), H, 1e-14)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_transforms_compile(backend):
    def everything(x, v):
        tall = tg.jacobian(lambda x: np.outer(layer(x), x))(x)
        return tg.jvp(layer, (x,), (v,)), tg.hessian(quartic)(x), tg.hvp(quartic)(x, v), tall

    fast = tg.jit(everything, backend=backend)
    for args in ((x, v), (v, x)):
        assert_close(fast(*args), everything(*args), 1e-12)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tg.grad(layer)(x), ValueError, "tg.jacobian"),
        (lambda: tg.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: tg.grad(quartic, 1)(x), TypeError, "argnums=1"),
        (lambda: tg.jacobian(lambda x: None)(x), TypeError, "returned None"),
        (lambda: tg.jvp(layer, x, v), TypeError, "tuples"),
        (lambda: tg.jvp(layer, (x,), (v, v)), ValueError, "1 items"),
        (lambda: tg.jvp(layer, (x,), (1.0,)), ValueError, r"does not fit the argument"),
        (lambda: tg.vjp(layer, x)[1](v), ValueError, r"does not fit the result, of shape \(4,\)"),
        (lambda: tg.jacobian(np.sin)(np.ones(10**6)), MemoryError, "1,000,000 by 1,000,000.*vjp"),
        (lambda: tg.hessian(quartic)(np.ones(30_000)), MemoryError, "over the limit"),
    ],
)
def test_misuse_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_argnum_is_another_spelling():
    f = lambda x, y: x * y**2
    for transform in (tg.grad, tg.jacobian, tg.elementwise_grad):
        assert transform(f, argnum=1)(3.0, 2.0) == 12
    assert tg.hessian(f, argnum=1)(3.0, 2.0) == 6
    with pytest.raises(TypeError, match="not both"):
        tg.value_and_grad(f, 1, argnum=0)


def test_a_write_to_the_result_does_not_change_the_pullback():
    W = tg.parameter([2.0, 3.0])
    out, pullback = tg.vjp(lambda x: W * x, np.ones(2))
    out *= 10
    assert pullback(np.ones(2))[0].tolist() == [2, 3]
