"""Shared nodes, deep graphs, changed inputs, threads and memory."""

import copy
import gc
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import assert_close

import tinygraph as tg
from tinygraph.graph.routed import history


def peak_bytes(f):
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sixty_doublings():
    def f(x):
        for _ in range(60):
            x = x + x
        return x

    assert tg.grad(f)(1.0) == 2.0**60


def test_a_chain_of_a_million_ops():
    x = y = tg.parameter(1.0)
    for _ in range(1_000_000):
        y = -y
    y.backward()
    assert x.grad == 1
    assert repr(y) == "Tensor(1., op=negative)"
    del y  # freeing must not recurse either


def test_each_backward_gives_its_own_gradient():
    x = tg.parameter(3.0)
    shared = x * x
    first, second = 2 * shared, shared * x
    for loss, wanted in ((first, 12), (first, 12), (second, 27), (first, 12)):
        loss.backward()
        assert x.grad == wanted


@pytest.mark.parametrize("n", [3, 20_000])
@pytest.mark.parametrize(
    "use",
    [
        lambda w, a: w * a,
        lambda w, a: np.dot(a, w),
        lambda w, a: np.concatenate([w, a]) ** 2 * a[0],
        lambda w, a: np.where(a, w, 0),
        lambda w, a: w[a] ** 2,
        lambda w, a: w.at[a].set(0.0),
        lambda w, a: np.take(w, a),
        lambda w, a: np.einsum("i,i", w, a),
    ],
)
def test_an_array_changed_after_it_entered_the_graph(use, n):
    buffer, w = np.full(n, 2), tg.parameter(np.arange(n))
    wanted = tg.grad(lambda w: np.sum(use(w, buffer)))(w.value)
    loss = np.sum(use(w, buffer))
    buffer[:] = 0
    loss.backward()
    assert_close(w.grad, wanted, 0)


def test_a_large_array_is_held_once():
    data, w = np.ones(500_000), tg.parameter(np.ones(500_000))
    assert peak_bytes(lambda: [data @ w for _ in range(100)]) < 2 * data.nbytes


def test_a_parameter_updated_before_backward():
    w = tg.parameter(3.0)
    loss = w**3
    w.value = 100.0
    loss.backward()
    assert w.grad == 27


def test_gradients_share_memory_with_nothing():
    a, b = tg.parameter([1.0, 2]), tg.parameter([3.0, 4])
    c = a + b
    np.sum(c * a.detach()).backward()
    a.grad[:] = 0
    assert b.grad.tolist() == c.grad.tolist() == a.value.tolist() == [1, 2]

    x, seed = np.ones((2, 2)), np.ones((2, 2))
    for f in (lambda a, b, c: a + b + c.T, lambda a, b, c: (a + b + c.T) * 2):
        out, pullback = tg.vjp(f, x, x, x)
        arrays = [x, seed, out, *pullback(seed), *pullback(seed), *tg.jvp(f, (x,) * 3, (seed,) * 3)]
        assert all(array.flags.writeable for array in arrays)
        assert not any(np.shares_memory(p, q) for i, p in enumerate(arrays) for q in arrays[:i])


def test_nested_derivatives_are_not_confused():
    assert tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(x))(3.0) == 6
    assert tg.grad(lambda x: x * tg.jvp(lambda y: x + y, (x,), (1.0,))[1])(1.0) == 1


def test_an_unused_argument_has_a_zero_gradient():
    for f in (lambda x, y: np.sum(y), lambda x, y: 1.0, lambda x, y: np.sum(x > 0)):
        assert tg.grad(f, (0, 1))(np.ones(2), 1.0)[0].tolist() == [0, 0]


def test_memory_is_flat_without_the_garbage_collector():
    W, X, Y = tg.parameter(np.ones((1, 2))), np.ones((2, 3)), np.ones((1, 3))
    f = lambda x: np.std(x[[0, 1, 1]]) + x[0]

    def blocks_after(steps):
        for _ in range(steps):
            tg.log_loss(tg.sigmoid(W @ X), Y).backward()
            W.value = W.value - 0.1 * W.grad
            tg.jvp(f, (np.arange(2.0),), (np.ones(2),))
        return sys.getallocatedblocks()

    gc.disable()
    try:
        before = blocks_after(2000)  # by then Python's free lists are full
        assert blocks_after(500) - before < 250
    finally:
        gc.enable()


def test_threads_differentiate_their_own_functions():
    def work(k):
        results = set()
        for _ in range(50):
            with tg.no_grad():
                results.add(float(tg.grad(tg.grad(lambda x: k * x**3))(1.0)))
            w = tg.parameter(1.0)
            (6 * k * w).backward()
            results.add(float(w.grad))
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == [{6 * k} for k in range(8)]
    finally:
        sys.setswitchinterval(interval)


def mixed(x):
    return np.sum(np.sort(x)[[0, 0]] * np.concatenate([x, x]).at[1].set(2)[:2] * np.std(x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_tensors_and_of_differentiated_functions(clone):
    x = np.array([3.0, 1.0, 2.0])
    t = tg.parameter(x)
    u, loss = clone((t, np.sum(tg.grad(mixed)(t))))
    loss.backward()
    assert t.grad is None
    assert_close(u.grad, tg.hessian(mixed)(x).sum(0), 1e-12)
    for transform in (tg.grad, tg.value_and_grad, tg.jacobian, tg.hessian, tg.elementwise_grad):
        assert_close(clone(transform(mixed))(x), transform(mixed)(x), 0)


@pytest.mark.parametrize(
    "pick", [lambda x, i: x[i], lambda x, i: x[[i]], lambda x, i: x[i : i + 1]]
)
def test_a_loop_over_entries_makes_few_arrays_of_full_size(pick):
    """The recorded backward pass shows the work that any backward pass does."""
    n = 200
    x = tg.parameter(np.arange(n))
    f = lambda x: np.sum(np.stack([pick(x, i) ** 3 for i in range(n)]))
    first = tg.grad(f)(x)
    second = tg.hvp(f)(x, x)
    assert_close((first, second), (3 * x.value**2, 6 * x.value**2), 0)
    assert sum(t.size for t in history([first.node, second.node])) < 100 * n


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_inside_a_differentiated_function_keeps_its_gradient(duplicate):
    assert tg.grad(lambda x: duplicate(x) * x)(3.0) == 6
    fast = tg.jit(lambda x: duplicate(x) * x)
    assert [fast(np.array(x)) for x in (2.0, 3.0)] == [4, 9]


def test_a_shallow_copy_has_a_gradient_of_its_own():
    x = tg.parameter([1.0])
    (2 * x).backward()
    copy.copy(x).grad[0] = 7
    assert x.grad[0] == 2


def test_label_looks_into_dicts():
    parameters = {"W1": tg.parameter(2.0), "W2": tg.parameter(3.0), "_hidden": tg.parameter(1.0)}
    first, cache, Z = parameters["W1"], {}, parameters["_hidden"]
    for l in (1, 2):
        Z = cache[f"Z{l}"] = parameters[f"W{l}"] * Z
    tg.label(locals())
    names = [t.name for t in (*parameters.values(), *cache.values())]
    assert names == ["first", "W2", None, "Z1", "Z2"]


def test_log_loss_at_infinite_logits_with_the_right_labels():
    z = tg.parameter([np.inf, -np.inf, 0.0])
    J = tg.log_loss(tg.sigmoid(z), np.array([1.0, 0.0, 1.0]))
    J.backward()
    assert J.item() == pytest.approx(np.log(2) / 3)
    assert z.grad.tolist() == [0, 0, -0.5 / 3]


@pytest.mark.parametrize("carry", [lambda h: h, lambda h: h[-2:]])
def test_detaching_a_state_after_backward_frees_the_earlier_steps(carry):
    W, h = tg.parameter(np.eye(2)), np.ones(2)
    steps = []
    for _ in range(3):
        h = np.tanh(W @ h)
        np.sum(h).backward()
        steps.append(weakref.ref(h.node))
        h = carry(h).detach()
    assert [step() for step in steps] == [None] * 3
    assert_close(h, np.tanh(np.tanh(np.tanh(np.ones(2)))), 1e-15)
