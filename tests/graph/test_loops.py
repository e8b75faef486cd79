"""Loops are found, and their descriptions are enough to run them again."""

import itertools

import numpy as np
import pytest

import tinygraph as tg
from tinygraph.graph.loops import find_loops, same_shapes
from tinygraph.graph.routed import as_written, history
from tinygraph.source.sites import place_key

rng = np.random.default_rng(0)


def new(*shape):
    return tg.parameter(rng.normal(size=shape) / 2)


def run_again(loop):
    """From the body and the description alone: every iteration must give its recorded values."""
    position_of, results = {node: j for j, node in enumerate(loop.body)}, []
    for turn, nodes in enumerate(loop.iterations):

        def argument(slot, x, turn=turn):
            if carried := loop.carried.get(slot):
                if turn < carried.lag:
                    return carried.initial[turn].value
                return results[turn - carried.lag][carried.position]
            outside = loop.inputs[slot][turn] if slot in loop.inputs else loop.invariant.get(slot)
            return outside.value if outside else results[turn][position_of[x]]

        results.append([])
        for j, node in enumerate(map(as_written, loop.body)):
            settings = as_written(nodes[j]).settings
            args = [argument((j, k), x) for k, x in enumerate(node.args)]
            results[turn].append(node.op.forward(*args, **settings))
            np.testing.assert_allclose(
                results[turn][j], loop.iterations[turn][j].value, 1e-9, 1e-12
            )
    assert len(results) == len(loop.iterations)
    for inner in loop.inner:
        run_again(inner)


def same_place(node):
    return place_key(node.place)


def loops_of(J, key=lambda node: (same_place(node), same_shapes(node))):
    loops = find_loops(history([J.node]), key, written=True)
    for loop in loops:
        run_again(loop)
    return loops


def runge_kutta(theta, steps, dt=0.01):
    def f(y, t):
        return np.stack([theta[0] * y[1], -theta[1] * np.sin(y[0]) + t])

    y = new(2)
    for i in range(steps):
        t = i * dt
        k1 = f(y, t)
        k2 = f(y + dt / 2 * k1, t + dt / 2)
        k3 = f(y + dt / 2 * k2, t + dt / 2)
        k4 = f(y + dt * k3, t + dt)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.sum(y**2)


def lstm(W, steps):
    x, h, c, hs = tg.Tensor(rng.normal(size=(steps, 2))), np.zeros(3), np.zeros(3), []
    for t in range(steps):
        a = W @ np.concatenate([x[t], h])
        i, f, o = (1 / (1 + np.exp(-a[3 * k : 3 * k + 3])) for k in range(3))
        c = f * c + i * np.tanh(a[9:])
        h = o * np.tanh(c)
        hs.append(h)
    return np.sum(np.stack(hs) ** 2)


def test_runge_kutta():
    (loop,) = loops_of(runge_kutta(theta := new(2), 30))
    assert len(loop.iterations) == 30
    assert {(x.position, x.lag) for x in loop.carried.values()} == {(len(loop.body) - 1, 1)}
    assert loop.outputs == {len(loop.body) - 1: [29]}
    assert theta.node in loop.invariant.values()
    assert [x[2].value for x in loop.inputs.values()] == pytest.approx([0.02, 0.025, 0.025, 0.03])


def test_an_lstm_and_the_loop_over_its_gates():
    (loop,) = loops_of(lstm(new(12, 5), 20))
    assert len(loop.iterations) == 20 and len({x.position for x in loop.carried.values()}) == 2
    assert list(loop.outputs.values()) == [list(range(20))]
    (gates,) = loop.inner
    assert len(gates.iterations) == 3


@pytest.mark.parametrize("stride", [1, 2])
def test_a_naive_convolution_is_one_loop_over_a_grid(stride):
    x, w, out = new(2, 2, 8, 9), new(5, 2, 3, 3), tg.array(np.zeros((2, 5, 3, 4)))
    for n, f, i, j in itertools.product(*map(range, out.shape)):
        window = x[n, :, i * stride : i * stride + 3, j * stride : j * stride + 3]
        out[n, f, i, j] = np.sum(window * w[f])
    (loop,) = loops_of(np.sum(out**2))
    assert len(loop.iterations) == out.size and not loop.carried
    text = str(tg.explain(np.sum(out**2)))
    assert "for n, f, i, j in np.ndindex(2, 5, 3, 4):" in text
    assert "dx[n, :, i * stride:i * stride + 3, j * stride:j * stride + 3] +=" in text


def test_layers_of_different_widths_are_alike_by_place():
    A, sizes = rng.normal(size=(2, 7)), [2, 5, 4, 3, 6]
    weights = [new(n, k) for k, n in itertools.pairwise(sizes)]
    for W in weights:
        A = np.tanh(W @ A + 0.1)
    assert loops_of(np.sum(A)) == []
    (loop,) = loops_of(np.sum(A), key=same_place)
    assert loop.inputs == {(0, 0): [W.node for W in weights]} and list(loop.carried) == [(0, 1)]


def test_nested_loops_and_loops_in_a_row():
    h, total, X = new(3), new(), rng.normal(size=3)
    for _ in range(4):
        for _ in range(5):
            h = np.sin(h) * X
        total = total + np.sum(h)
    for k in [3, 1, 4, 1, 5]:
        total = total * k
    first, second = loops_of(total)
    assert [len(x.iterations) for x in (first, *first.inner)] == [4, 5] and not first.inputs
    assert [[x.value for x in xs] for xs in second.inputs.values()] == [[3, 1, 4, 1, 5]]


def test_a_lag_of_two_and_a_first_iteration_that_all_others_read():
    xs = [new(), new()]
    for _ in range(8):
        xs.append(xs[-1] - xs[-2])
    assert [x.lag for x in loops_of(xs[-1])[0].carried.values()] == [1, 2]
    ys = [new()]
    for _ in range(8):
        ys.append(ys[-1] * ys[min(1, len(ys) - 1)])
    assert len(loops_of(ys[-1])[-1].iterations) == 7


@pytest.mark.parametrize(("f", "shape"), [(runge_kutta, (2,)), (lstm, (12, 5))])
def test_a_recorded_backward_pass(f, shape):
    left_over = []
    for steps in (10, 20):
        nodes = history([tg.grad(f)(new(*shape), steps).node], routes=True)
        loops = find_loops(nodes, key=same_shapes, least=4)
        assert sum(len(loop.iterations) >= steps - 3 for loop in loops) >= 2
        inside = sum(len(loop.iterations) * len(loop.body) for loop in loops)
        left_over.append(sum(bool(node.args) for node in nodes) - inside)
    assert left_over[0] == left_over[1]


@pytest.mark.parametrize("seed", range(40))
def test_random_wiring_is_described_rightly(seed):
    rng = np.random.default_rng(seed)
    values, steps = [new() for _ in range(4)], rng.integers(0, 4, (rng.integers(1, 5), 3))
    for turn in range(12):
        for op, a, b in steps:
            x, y = (
                values[-1 - a],
                values[rng.integers(len(values)) if rng.random() < 0.1 else -1 - b],
            )
            values.append([np.subtract, np.hypot, np.maximum, lambda x, _, n=turn: x + n][op](x, y))
    loops = loops_of(np.sum(np.stack(values)), key=same_shapes)
    nodes = [node for loop in loops for iteration in loop.iterations for node in iteration]
    assert nodes and len(nodes) == len(set(nodes))
