"""Python's loops compile as loops. TINYGRAPH_PROGRAMS=2000 runs that many random ones."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jit_checks import needs_native
from loop_programs import function, loop_program
from oracles import assert_close

import tinygraph as tg
from tinygraph.common.trees import leaves

PROGRAMS = int(os.environ.get("TINYGRAPH_PROGRAMS", 16))

pytestmark = [needs_native, pytest.mark.filterwarnings("error:tg.jit runs this function")]


def rolled_piece(fast):
    from tinygraph.compiler.native.rolling.piece import RolledPiece

    (piece,) = fast._latest.body.pieces
    assert isinstance(piece, RolledPiece)
    return piece


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_loops_give_what_the_plain_function_gives(seed, backend, monkeypatch):
    monkeypatch.setattr("tinygraph.compiler.python.loops.LONG_PROGRAM", 0)
    monkeypatch.setattr("tinygraph.compiler.python.steps.REUSE_FROM", 0)
    monkeypatch.setattr("tinygraph.compiler.native.rolling.piece.MAX_STEPS", 0)
    monkeypatch.setattr("tinygraph.compiler.native.rolling.piece.LONGEST", 0)
    if seed % 2:  # as if the body were long
        monkeypatch.setattr("tinygraph.compiler.native.rolling.blocks.LONGEST", 20)
    source, calls = loop_program(seed)
    print(source)  # pytest shows it on a failure
    plain = tg.value_and_grad(function(source), (0, 1, 2), has_aux=True)
    fast = tg.jit(plain, backend=backend)
    for call in calls:
        tolerance = 1e-9 if call[0].dtype == np.float64 else 2e-3
        for got, wanted in zip(leaves(fast(*call)), leaves(plain(*call)), strict=True):
            assert np.result_type(got) == np.result_type(wanted)
            assert_close(got, wanted, tolerance)
    assert fast._traces == 1 and fast._latest
    compares_a_sum_of_a_matrix = "h > 0" in source and "].sum(" in source  # left to NumPy
    assert backend == "numpy" or compares_a_sum_of_a_matrix or rolled_piece(fast)


def decay(steps):
    def loss(p, forcing):
        x = p
        for t in range(steps):
            x = np.cos(t + 0.5) * x * p + forcing[t]
        return x

    return tg.value_and_grad(loss), np.float64(0.7), np.linspace(0, 1, steps)


def test_ten_thousand_steps_compile_to_no_more_code_than_a_hundred():
    sizes = []
    for steps in (100, 10_000):
        plain, *args = decay(steps)
        fast = tg.jit(plain)
        assert_close(fast(*args), plain(*args), 1e-10)
        machine_code = rolled_piece(fast)._driver.text.splitlines()
        sizes.append((len(machine_code), len(fast._latest._source.lines)))
    assert sizes[1][0] <= sizes[0][0] and sizes[1][1] <= sizes[0][1]


def test_a_histogram_by_computed_indices_is_all_machine_code():
    def loss(values, bins):
        counts = np.zeros(7)
        for value, i in zip(values, bins):
            counts[i] += value**2
        return np.sum(np.sqrt(counts + 1))

    values = np.cos(np.arange(80.0))
    fast = tg.jit(tg.grad(tg.record(loss)))
    for bins in (np.arange(80) * 3 % 7, np.arange(80) % 4):
        counts = np.bincount(bins, values**2)
        assert_close(fast(values, bins), values / np.sqrt(counts + 1)[bins], 1e-13)
    assert fast.backend_used(values, bins) == "native" and rolled_piece(fast)


def test_the_source_shows_the_loops_and_runs():
    def loss(p, X):
        h, before, total = X[0], X[1], 0
        for t in range(len(X)):
            h, before = np.tanh(p * h + before * X[-1 - t]), h
            total = total + np.sum(h * X[t])
        return total

    fast, lengths = tg.jit(tg.value_and_grad(loss), backend="numpy"), []
    for steps in (100, 900):
        args = np.array([0.3, -0.5]), np.cos(np.arange(2.0 * steps)).reshape(steps, 2)
        names = {"np": np}
        exec(source := fast.source(*args), names)
        assert_close(names["program"](*args), tg.value_and_grad(loss)(*args), 1e-12)
        lengths.append(len(source))
    assert source.count("for i in range(") >= 2 and lengths[1] < 1.05 * lengths[0]


def test_a_loop_that_branches_at_random_compiles_each_way_once():
    def loss(p, X):
        s = p
        for x in X:
            s = np.sin(s + p * x) if x > 0 else s * 0.9 - x
        return s

    sizes, plain = [], tg.value_and_grad(loss)
    for steps in (400, 1200):
        args, fast = (0.5, np.random.default_rng(0).normal(size=steps)), tg.jit(plain)
        assert_close(fast(*args), plain(*args), 1e-10)
        sizes.append(len(rolled_piece(fast)._driver.text))
    assert sizes[1] < 1.5 * sizes[0]


def test_a_branch_in_one_iteration_is_noticed():
    def f(X):
        h = X[0]
        for x in X:
            h = np.tanh(h + x) * 0.5 + h * h * 0.1 if x[0] > 0 else -h
        return h

    fast, X = tg.jit(f), np.linspace(1, 2, 300).reshape(100, 3)
    assert_close(fast(X), f(X), 1e-12)
    rolled_piece(fast)
    X[99, 0] = -1
    assert_close(fast(X), f(X), 1e-12)


@pytest.mark.parametrize("wrong", [4, -5, 2**40])
def test_an_index_out_of_range_in_one_iteration_raises(wrong):
    def loss(table, picks):
        return sum(np.tanh(table[t % 7, i] * t) + table[:, i].sum() for t, i in enumerate(picks))

    fast = tg.jit(tg.grad(loss))
    table, picks = np.linspace(0, 0.1, 28).reshape(7, 4), np.arange(120) % 8 - 4
    assert_close(fast(table, picks), tg.grad(loss)(table, picks), 1e-12)
    assert not rolled_piece(fast).in_python
    picks[77] = wrong
    with pytest.raises(IndexError):
        fast(table, picks)


def test_an_integer_that_does_not_fit_in_one_iteration_raises():
    def f(k):
        small = np.zeros_like(k, np.int8)
        for t in range(len(k)):
            small[t] = k[t] + 1
        return small

    fast, k = tg.jit(f), np.arange(200) % 100
    assert np.array_equal(fast(k), k + 1) and rolled_piece(fast)
    with pytest.raises(OverflowError):
        fast(np.arange(200))


def test_a_block_whose_results_are_its_operands_or_each_other():
    def f(X):
        h, past = X[0], []
        for x in X:
            h = np.tanh(np.sort(h) + x)
            past += [np.prod(h[None], 0), h**1.0, np.fabs(h), abs(h), np.fabs(x) ** np.float64(1)]
        return past

    fast, X = tg.jit(f, backend="native"), np.cos(np.arange(300.0)).reshape(100, 3)
    assert_close(fast(X), f(X), 1e-12)
    rolled_piece(fast)


def test_a_training_step_with_a_loop_repeats():
    X = np.random.default_rng(0).normal(size=(60, 3))

    def train(compiled):
        W = tg.parameter(np.eye(3) * 0.5)
        optimizer = tg.optim.Adam([W], lr=0.01)

        def step(X):
            h, J = np.zeros(3), 0
            for x in X:
                h = np.tanh(W @ h + x)
                J = J + np.sum((h - x) ** 2)
            J.backward()
            optimizer.step()
            return J

        if not compiled:
            return np.array([step(X).value for _ in range(6)]), W.value
        losses = (fast := tg.jit(step)).repeat(6, X)
        assert fast._latest.loops and rolled_piece(fast)
        return losses, W.value

    assert_close(train(True), train(False), 1e-10)


TABLE = np.linspace(0, 1, 60) ** 2


@pytest.mark.parametrize("whole", [int, round, math.floor, math.ceil, math.trunc])
@pytest.mark.parametrize("steps", [1, 40])
def test_a_computed_index_that_keeps_changing_gets_one_program(whole, steps):
    def f(x):
        for _ in range(steps):
            i = whole(x * 10)
            x = 0.9 * x + 0.1 * (TABLE[i] + (TABLE[i + 1] - TABLE[i]) * (x * 10 - i))
        return x

    plain = tg.value_and_grad(tg.record(f))
    fast = tg.jit(plain)
    for x in np.linspace(-3.03, 5.01, 9):
        assert_close(fast(x), plain(x), 1e-12)
    assert fast._traces == 3 and fast.backend_used(x) == "native"
    assert steps == 1 or not rolled_piece(fast).in_python
    for x, error in (7.0, IndexError), (np.nan, ValueError), (np.inf, OverflowError):
        with pytest.raises(error):
            fast(np.float64(x))


def test_a_computed_integer_is_still_pythons():
    def f(x):
        i = int(x[0])
        return x * i, i**9, {0: 1.0}.get(i % 2, 2.0) if x[1] else 0, isinstance(i, int)

    for flag in (0, 1):
        fast = tg.jit(tg.record(f))
        for n in (3, 4, 5, 6, 7001):
            x = np.array([n + 0.5, flag], np.float32)
            with tg.no_grad():
                got, wanted = fast(x), f(x)
            assert got[1:] == wanted[1:]
            assert_close(got[0], wanted[0], 0, same_dtype=True)


def test_counting_in_a_loop_never_wraps_around():
    def f(x, n):
        count = n[0].item()
        for _ in range(200):
            count, x = count + 1, np.tanh(x) * 0.5 + x
        return x, count

    fast = tg.jit(f)
    for start in (5, -(2**63), 2**63 - 100, 2**62 - 1):
        assert fast(np.ones(2), np.array([start]))[1] == start + 200


def test_a_long_backward_pass_can_be_looked_into():
    def step(x):
        w = tg.parameter(x)
        h = first = np.exp(w)
        for _ in range(60):
            h = np.sin(h) + 0.1 * h
        np.sum(h).backward()
        return w.grad, first.grad

    fast = tg.jit(step)
    for x in np.array([[0.1, 0.2], [0.4, -1.0]]):
        assert_close(fast(x), step(x), 1e-12)
    rolled_piece(fast)


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 1)])
def test_a_change_that_no_guard_sees_is_refused_beside_a_long_loop(before, after):
    def f(x):
        noise = x._node.serial * 1e-9  # as from a generator in some library

        def loss(h):
            for _ in range(60):
                h = np.sin(h + before * noise)
            return h

        return tg.grad(loss)(x) + after * noise

    with pytest.raises(tg.JitError, match="something else on each call"):
        tg.jit(f)(np.float64(0.3))


@pytest.mark.parametrize(
    "key",
    [
        "picks[t]",
        "picks[t, 0]",
        ":, picks[t]",
        "t % 4, :, picks[t]",
        ":, t % 3, picks[t]",
        "None, 1:, picks[t, :, None], picks[0]",
        "..., picks[t]",
        "picks[t, : 1 + t % 2]",
    ],
)
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_gradient_of_a_table_that_a_loop_looks_up(key, backend):
    plain = tg.grad(
        function(f"def f(T, picks): return sum(np.sum(T[{key}] ** 2) * t for t in range(20))")
    )
    rng = np.random.default_rng(0)
    fast = tg.jit(plain, backend=backend)
    for _ in range(2):
        args = rng.normal(size=(4, 3, 5)), rng.integers(-3, 3, (20, 2))
        assert_close(fast(*args), plain(*args), 1e-13)
    assert fast._traces == 1 and fast._latest


def test_threads_share_a_loop_and_its_sweeps(monkeypatch):
    monkeypatch.setattr("tinygraph.compiler.native.rolling.piece.MAX_STEPS", 0)

    def loss(W, X):
        h = X[0]
        for t in range(30):
            h = np.tanh(h @ W + X[t % 3]) * np.sort(W[0])
        return np.mean(h * h)

    plain, rng = tg.value_and_grad(loss), np.random.default_rng(0)
    calls = [(rng.normal(size=(12, 12)), rng.normal(size=(3, 4001, 12))) for _ in range(3)]
    fast = tg.jit(plain)
    alone = [fast(*call) for call in calls]
    assert_close(alone[0], plain(*calls[0]), 1e-8)
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(lambda call: fast(*call), calls * 3)), alone * 3, 0)
    assert rolled_piece(fast)._driver.shared
