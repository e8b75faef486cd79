"""Arguments and results of compiled functions."""

import collections
import dataclasses
import gc
import math
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
from jit_checks import define, never_uncompiled, uncompiled
from oracles import assert_close

import tinygraph as tg
from tinygraph.compiler.jit import MAX_SIGNATURES
from tinygraph.compiler.tracing.interpreter import LARGE

pytest_plugins = ["jit_checks"]
pytestmark = [never_uncompiled, pytest.mark.filterwarnings("ignore:.* encountered in")]
X = np.array([1.0, -2.0, 3.0])
Pair = collections.namedtuple("Pair", "a b")


def test_other_shapes_dtypes_and_orders(jit):
    f = lambda x: (x @ x.T, (x * 2).reshape(-1))
    fast, A = jit(f), np.arange(24.0).reshape(4, 6)
    for x in (
        *(A, A.T, np.asfortranarray(A), A[::-1, ::-1], np.tile(A, 2)[:, ::2], A[:0]),
        *(np.broadcast_to(A[0], A.shape), A.astype(np.float32), A.astype(int), A > 5, A),
    ):
        assert_close(fast(x), f(x), 1e-6, same_dtype=True)


@pytest.mark.parametrize("body", ["x.ravel('K')", "(x + 1).reshape(-1, order='A')", "x.strides"])
@pytest.mark.parametrize("rows", [3, LARGE])
def test_a_result_that_depends_on_the_memory_order(body, rows):
    f, A = eval(f"lambda x: {body}"), np.arange(2.0 * rows).reshape(rows, 2)
    fast = tg.jit(f, backend="numpy")
    for x in A, np.asfortranarray(A), A:
        assert np.array_equal(fast(x), f(x))


def test_other_structures_and_keywords(jit):
    def f(p, scale=1, *, mode="sum", self=None):
        a, b = p.values() if type(p) is dict else p
        return {"out": Pair((a - b if mode == "minus" else a + b) * scale, [mode, None])}

    fast = jit(f)
    for p, keywords in [
        ([X, 2 * X], {}), ((X, 1.0), {}), (Pair(X, X), {"scale": 2}), ({"a": X, "b": 1.0}, {}),
        ({"b": 1.0, "a": X}, {"mode": "minus"}), ([X, X], {"mode": "minus", "self": 1}),
    ] * 2:  # fmt: skip
        got, wanted = fast(p, **keywords)["out"], f(p, **keywords)["out"]
        assert (got.a.tolist(), got.b) == (wanted.a.tolist(), wanted.b)


def test_lists_frames_and_objects_as_arguments(jit):
    W = tg.Tensor(X)
    fast = jit(lambda data: np.dot(W, getattr(data, "rows", data)))
    holder = dataclasses.make_dataclass("Holder", ["rows"])(np.ones(3))
    for data, rows in [
        *[(x, x) for x in ([1.0, 2, 3], [[1], [2], [3]], np.ones(3))],
        *[(x, x.iloc) for x in (pd.Series([1.0, 2, 3]), pd.DataFrame(np.eye(3)))],
        (holder, holder.rows),
    ]:
        for _ in range(2):
            assert_close(fast(data), X @ np.array(getattr(data, "rows", data)), 1e-14)
            rows[0] = rows[1]


def test_dicts_that_are_equal_but_compute_differently():
    f = lambda d: [x * np.ravel(key)[0] for key, x in d.items()]
    fast, x = tg.jit(f, backend="numpy"), np.array([True, False])
    for key in 1, 1.0, True, np.float32(1), (1, 2), (1.0, 2):
        assert_close(fast({key: x}), f({key: x}), 0, same_dtype=True)
    fast = tg.jit(lambda d: d.copy()["b"] * d["a"], backend="numpy")
    for default in 2, 3:
        assert fast(collections.defaultdict(lambda n=default: n, a=1.0)) == default


def test_a_dict_with_its_own_ways():
    class Doubling(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    fast, d = tg.jit(lambda d: d["a"] + 1), Doubling(a=1.0)
    assert fast(d) == 3
    d["a"] = 2.0
    assert fast(d) == 5


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.defaultdict])
def test_each_kind_of_dict_compiles_once(kind, programs):
    fast = tg.jit(tg.grad(lambda p: np.sum(p["w"] ** 2)), backend="numpy")
    for k in range(10):
        p = kind(list, w=k * X) if kind is collections.defaultdict else kind(w=k * X)
        gradient = fast(p)
        assert type(gradient) is kind and gradient["w"].tolist() == (2 * k * X).tolist()
    assert len(programs) == 1


def test_a_long_list_is_not_taken_apart():
    with uncompiled("pass arrays, not lists"):
        assert tg.jit(lambda x: np.sum(x))([1.0] * 100_000) == 100_000


@pytest.mark.parametrize("number", [float, int, np.float64, np.float32, np.int64])
def test_a_schedule_compiles_once_or_thrice(jit, programs, number):
    f = lambda x, t: x - 0.5**t / (1 + t) * x
    fast, x = jit(f), X.astype(np.float32)
    for t in map(number, range(40)):
        assert_close(fast(x, t), f(x, t), 1e-6, same_dtype=True)
    assert len(programs) == (3 if number in (int, np.int64) else 1)


@pytest.mark.parametrize(
    "body",
    [
        "x[:n]", "x[n % 3]", "np.ones(n) * x[0]", "sum(x**k for k in range(n + 1))",
        "x * math.sqrt(n)", "x * {1: 5, 4: 6}.get(n, 1)", "x * (n in {3, 5})", "x * (n in (3, 5))",
        "x * [1, 2, 3, 4, 5, 6, 7][n]", "x * len(str(n) + f'{n:03}')", "x * max(n, 3)",
        "x * (n // 2) - abs(-n)", "-x if n % 2 else x", "x * (n**30 % 7)", "x * 2 ** (3 - n)",
        "x * round(n / 4)", "np.tile(x, n)", "np.roll(x, n)", "(x * n).astype(np.float32) * n",
        "x * (n * 2**62 > 0)", "x * ((n > 2) + (n > 3))", "x * ~(n > 2)",
        "x * len([0.1] * n)", "x * len(n * 'ab')", "x * ([1] == n)", "x * (1 << n)",
        "x.astype('f4') * abs(n)", "x.astype('f4') * np.add(n, 1)", "x / (n + 1) ** 40",
        "x * (((n > 1) & (n < 5)) + True)", "x * round(n * 0.4458333333333333, 2)",
        "x * (n * 10**18 * 100 // 7 % 1000)", "x * len([0] * np.argmax(x * (3 - n)))",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Bitwise inversion")
def test_an_integer_that_keeps_changing(jit, body):
    f = eval(f"lambda x, n: {body}")
    fast = jit(f)
    for n in (1, 0, 2, 3, 4, 5, 6, 1):
        assert_close(fast(X, n), f(X, n), 1e-7, same_dtype=True)


@pytest.mark.parametrize("number", [float, np.float64])
def test_a_float_that_has_to_be_a_number(jit, number):
    fast = jit(lambda x, lr: x * math.sqrt(lr) * {4.0: 10}.get(lr, 1))
    assert [fast(X, number(lr))[0] for lr in (1, 4, 9, 4)] == [1, 20, 3, 20]


def test_python_numbers_keep_their_errors(jit):
    fast = jit(lambda x, a: x * (1 / a))
    assert fast(X, 2.0)[0] == 0.5
    with pytest.raises(ZeroDivisionError):
        fast(X, 0.0)


def test_an_integer_never_wraps_around(jit):
    cube, narrow = jit(lambda n: n * n * n), jit(lambda x, n: x + n)
    assert [cube(n) for n in (2, 3, 4, 3_000_000)] == [8, 27, 64, 27 * 10**18]
    x = np.zeros(2, np.int8)
    assert [narrow(x, n)[0] for n in (1, 2, 3, 127)] == [1, 2, 3, 127]
    with pytest.raises(OverflowError):
        narrow(x, 128)


@pytest.mark.parametrize("n", [1, LARGE])
@pytest.mark.parametrize(
    ("body", "x", "wanted"),
    [
        ("x / 10 <= 0.3", [3, 4], [1, 0]),
        ("np.floor(x / 49)", [49, 98], [1, 2]),
        ("np.floor(np.log(x) / np.log(3))", [3, 9, 27, 81], [1, 2, 3, 4]),
        ("np.exp(x) == np.exp(0.7)", [0.7, 0.8], [1, 0]),
        ("x**3 >= np.power(0.3, 3)", [0.3, 0.2], [1, 0]),
        ("x[:3] >= np.mean(x[:3])", [0.1, 0.2, 0.3], [0, 0, 1]),
    ],
)
def test_no_last_digit_flips_a_decision(jit, n, body, x, wanted):
    got = jit(eval(f"lambda x: {body}"))(np.tile(np.array(x, float), n))
    assert got[: len(x)].tolist() == wanted


@pytest.mark.parametrize(
    ("statement", "good", "bad", "error"),
    [
        ("np.linalg.cholesky(a)", np.eye(2), -np.eye(2), np.linalg.LinAlgError),
        ("x[a]", np.array([2]), np.array([3]), IndexError),
        ("1 / a", 1.0, 0.0, ZeroDivisionError),
        ("2**a", np.array([1]), np.array([-1]), ValueError),
        ("tg.log_loss(a, 1.0)", np.array([0.5]), np.array([2.0]), ValueError),
    ],
)
def test_an_unused_result_keeps_its_error(jit, statement, good, bad, error):
    fast = jit(define(f"def f(x, a):\n {statement}\n return 2 * x + 1")["f"])
    assert fast(X, good).tolist() == fast(X, good).tolist() == [3, -3, 7]
    with pytest.raises(error):
        fast(X, bad)


def test_the_caller_may_ask_for_floating_point_errors(jit):
    fast = jit(lambda x: 1 / x + 1)
    assert fast(0 * X)[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fast(0 * X)


@pytest.mark.parametrize("n", [1, LARGE])
@pytest.mark.parametrize(
    "body",
    [
        "y = x.T * 1; z = y.reshape(-1); y *= 2; z[0] = 7",  # in Fortran order, z is a copy
        "y = np.zeros_like(x.T * 1); z = y.reshape(-1); z[1] = x[0, 0]",
        "y = x * 1; z = y.reshape(-1); y[0] -= 1; z[1] += y[0, 0]",
        "y = z = np.all(x > 0); y |= True",  # a scalar cannot change
        "y = z = np.sum(x); y += 1",
    ],
)
def test_writes_to_values_that_the_trace_does_not_compute(jit, n, body):
    f = define(f"def f(x): {body}; return y, z")["f"]
    fast = jit(f)
    for x in (np.tile(X, (2 * n, 1)), np.tile(2 * X, (2 * n, 1))):
        assert_close(fast(x), f(x), 0, same_dtype=True)


def test_aliased_arguments(jit):
    gradient, same = jit(tg.grad(lambda a, b: a @ (2 * b))), jit(lambda a, b: -a if a is b else a)
    for b in (X, 3 * X, X):
        assert_close(gradient(X, b), 2 * b, 0)
    with uncompiled("another way"):
        assert [same(X, b)[0] for b in (3 * X, 3 * X, X, X)] == [1, 1, -1, -1]


def test_results_are_the_callers_own(jit):
    W, table = tg.parameter(X), np.ones(3)

    @jit
    def f(x):
        y = x * W
        np.sum(y).backward()
        W.value = y
        return x, x.T, y, y, W, W.value, table, np.zeros(3)

    x = X.copy()
    first, value = f(x), W.value
    kept = [array.copy() for array in (*first, value)]
    arrays = [x, table, *first, value, *f(x), *f.repeat(3, x), W.value]
    assert_close((*first, value), kept, 0)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.writeable for array in first) and not W.value.flags.writeable


def test_branches_and_loops_on_tensors(jit, programs):
    def f(x):
        while np.sum(x * x) > 1:
            x = x / 2
        return x if x[0].item() > 0 else -x

    fast = jit(f)
    for k in [1, -1, 1.01, -1.01, 0.01, 1]:
        assert_close(fast(k * X), f(k * X), 0)
    assert len(programs) == 3


@pytest.mark.parametrize("n", [30, LARGE + 1])
def test_a_mask_whose_count_varies(jit, n):
    f = tg.value_and_grad(lambda x: np.mean(x[x > 0] ** 2) + len(np.nonzero(x > 1)[0]))
    fast, rng = jit(f), np.random.default_rng(0)
    for _ in range(30):
        x = rng.normal(size=n)
        assert_close(fast(x), f(x), 1e-12)


@pytest.mark.parametrize("n", [1, LARGE])
def test_a_branch_not_taken_and_a_real_nan(jit, programs, n):
    safe = jit(tg.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0))))
    cases = [([4.0, 4], [0.25, 0.25]), ([-1.0, 4], [0, 0.25]), ([4.0, -1], [0.25, 0])]
    for x, wanted in cases * 2:
        assert_close(safe(np.tile(x, n)), np.tile(wanted, n), 0)
    assert len(programs) <= 3

    unsafe = jit(tg.grad(lambda x: np.sum(np.sqrt(x))))
    for _ in range(3):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", tg.NumericalWarning)
            assert_close(unsafe(np.tile([0.0, 4], n)), np.tile([np.inf, 0.25], n), 0)
        assert [w.category for w in caught] == [tg.NumericalWarning]
        assert "sqrt" in str(caught[0].message)
        assert_close(unsafe(np.tile([4.0, 4], n)), np.tile([0.25, 0.25], n), 0)


def test_a_line_search_through_nan_is_traced_once_more_only():
    f = lambda x: np.sum(np.sqrt(x))
    slope = tg.jit(tg.grad(f), backend="numpy")
    slope(np.ones(2))
    with pytest.warns(tg.NumericalWarning), np.errstate(all="ignore"):
        slope(-np.ones(2))
        slope._next_trace = np.inf  # as if the pause after a trace were long
        assert all(np.isnan(slope(-np.ones(2))).all() for _ in range(5))
    assert slope._traces == 2
    assert_close(slope(np.full(2, 4.0)), np.full(2, 0.25), 0)


@pytest.mark.parametrize("n", [1, LARGE])
def test_bad_labels_and_indices_on_a_later_call(jit, n):
    loss = jit(lambda A, Y: tg.log_loss(A, Y))
    stable = jit(tg.grad(lambda Z, Y: tg.log_loss(tg.sigmoid(Z), Y)))
    pick = jit(tg.value_and_grad(lambda x, i: np.sum(x[i])))
    A, Y = np.full(2 * n, 0.5), np.tile([0, 1], n)
    for _ in range(2):
        assert_close((loss(A, Y), stable(0 * A, Y)), (np.log(2), (A - Y) / Y.size), 1e-12)
        assert pick(X, Y)[0] == -n
        for call in (loss, stable):
            with pytest.raises(ValueError, match=r"labels in \[0, 1\]"):
                call(A, 2 * Y)
        with pytest.raises(ValueError, match=r"probabilities in \[0, 1\]"):
            loss(3 * A, Y)
        with pytest.raises(IndexError, match="out of bounds"):
            pick(X, 3 * Y)


def test_an_error_that_the_function_handles(jit):
    @jit
    def solve(A):
        try:
            return np.linalg.inv(A)
        except np.linalg.LinAlgError:
            return A

    for A, wanted in [(2, 0.5), (4, 0.25), (0, 0), (2, 0.5)]:
        assert solve(np.full((1, 1), float(A))) == wanted


def test_compiled_functions_inside_transforms_and_each_other(jit):
    cube = jit(lambda x: x**3)
    assert cube(2.0) == 8
    assert tg.grad(cube)(2.0) == jit(tg.grad(cube))(2.0) == jit(tg.grad(jit(tg.grad(cube))))(2.0)
    assert jit(lambda x: cube.repeat(2, cube(x)))(2.0).tolist() == [512, 512]
    with tg.no_grad():
        assert jit(tg.grad(cube))(2.0) == 12


def test_a_parameter_passed_in_keeps_its_graph(jit):
    W, loss = tg.parameter(3.0), jit(lambda w: w * w)
    for wanted, argument in [(6, W), (24, 2 * W)] * 10:
        loss(argument).backward()
        assert W.grad == wanted
    with tg.no_grad():
        assert type(loss(W)) is np.ndarray


def test_tensors_and_networks_as_arguments(jit, programs):
    data, fast = tg.Tensor(X), jit(lambda t: t * 2)
    fast(data)
    data.value = -X
    assert_close(fast(data), -2 * X, 0)

    nets = [tg.Network([3, 2, 1], init=1.0, seed=seed) for seed in (0, 1)]
    fast = jit(lambda net, x: net(x))
    for net in nets * 2:
        with tg.no_grad():
            assert_close(fast(net, X[:, None]), net(X[:, None]), 1e-14)
        net.parameters["b2"].value = 1
    assert len(programs) == 3


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("tinygraph.compiler.jit.REST", 0)
    fast, alive = tg.jit(lambda t: t * 2, backend="numpy"), weakref.WeakSet()
    for n in range(3 * MAX_SIGNATURES):
        alive.add(t := tg.Tensor(np.ones(n)))
        assert fast(t).shape == (n,)
    gc.collect()
    assert len(alive) == MAX_SIGNATURES


def test_an_integer_that_does_not_fit_is_not_written():
    def f(x, n):
        x = x.copy()
        x[0] = n
        return x

    fast, x = tg.jit(f), np.zeros(2, np.int8)
    for n in (1, 2, 3, -128):
        assert fast(x, n).tolist() == [n, 0]
    for call in (lambda: fast(x, 128), lambda: f(tg.Tensor(x), 128)):
        with pytest.raises(OverflowError):
            call()
