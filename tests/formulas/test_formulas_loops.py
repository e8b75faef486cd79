"""A loop is printed once, with its index, and the text still gives the engine's gradients."""

import numpy as np
import pytest
from formula_checks import check, execute, run

import tinygraph as tg

SETUP = """
rng = np.random.default_rng(0)
new = lambda *shape: tg.parameter(0.5 * rng.normal(size=shape))
data = lambda *shape: rng.normal(size=shape)
sigmoid = lambda z: 1 / (1 + np.exp(-z))
"""
CHARACTERS = """
Wxh, Whh, Why = new(4, 6), new(4, 4), new(6, 4)
inputs, targets = rng.integers(6, size=(2, T)).tolist()
xs, hs, ys, ps, loss = {}, {-1: np.zeros((4, 1))}, {}, {}, 0
for t in range(T):
    xs[t] = np.eye(6)[:, [inputs[t]]].copy()
    hs[t] = np.tanh(Wxh @ xs[t] + Whh @ hs[t - 1])
    ys[t] = Why @ hs[t]
    ps[t] = np.exp(ys[t]) / np.sum(np.exp(ys[t]))
    loss += -np.log(ps[t][targets[t], 0])
J = loss
"""
LSTM = """
H = 3
x, h0, Wx, Wh, dout = new(2, T, 5), new(2, H), new(5, 4 * H), new(H, 4 * H), data(2, T, H)
h, c, out = h0, np.zeros((2, H)), tg.array(np.zeros((2, T, H)))
for t in range(T):
    a = x[:, t] @ Wx + h @ Wh
    i, f, o = sigmoid(a[:, :H]), sigmoid(a[:, H:2 * H]), sigmoid(a[:, 2 * H:3 * H])
    c = f * c + i * np.tanh(a[:, 3 * H:])
    h = o * np.tanh(c)
    out[:, t] = h
J = np.sum(out * dout) + np.sum(c)
"""
CONVOLUTION = """
K, stride = 3, 2
x, w, dout = new(2, 2 * T + 1, 5), new(2, K, K), data(2, 2, T, 2)
out = tg.array(np.zeros(dout.shape))
for n in range(2):
    for f in range(2):
        for i in range(T):
            for j in range(2):
                window = x[n, i * stride:i * stride + K, j * stride:j * stride + K]
                out[n, f, i, j] = np.sum(window * w[f])
J = np.sum(out * dout)
"""
NESTED = """
x, w, J = new(2, T + 2), new(3, 3), 0
for n in range(2):
    row = np.tanh(x[n])
    for i in range(T):
        part = row[i:i + 3] ** 2
        for f in range(3):
            J = J + np.sin(part @ w[f])
"""
EXAMPLES = """
X, y, W, reg, loss = data(T, 4), rng.integers(3, size=T), new(4, 3), 0.1, 0.0
for i in range(T):
    scores = X[i] @ W
    e = np.exp(scores - np.max(scores))
    p = e / np.sum(e)
    loss -= np.log(p[y[i]])
J = loss / T + reg * np.sum(W * W)
"""
TWO_LOOPS = """
U, W, v, ys, hs = new(4, 3), new(4, 4), new(4), data(T), [np.zeros(4)]
for x in data(T, 3):
    hs.append(np.tanh(U @ x + W @ hs[-1]))
J = sum(0.9**t * (v @ hs[t + 1] - ys[t]) ** 2 for t in range(T))
"""
SPRING = """
k, x, v = new(), new(), new()
for step in range(T):
    x, v = x + 0.1 * v, v - 0.1 * k * x
J = x**2 + v
"""
SHIFTING = """
u, c = new(6), new()
for t in range(T):
    u = u.at[1:-1].add(c * (u[2:] - u[:-2]))
J = np.sum(u**2)
"""
FROM_THE_END = """
x, W, hs = data(T, 3), new(3, 3), {T: np.zeros(3)}
for t in reversed(range(T)):
    hs[t] = np.tanh(x[t] + W @ hs[t + 1])
J = np.sum(np.stack([hs[t] for t in range(T)]) ** 2)
"""
PROGRAMS = {
    "FROM_THE_END": ["for t in range(T):", "hs[t + 1])"],
    "CHARACTERS": ["dy[targets[t], 0] -= 1", "dWhh += t1 @ hs[t - 1].T", "reversed(range(T))"],
    "LSTM": ["da = np.hstack([", "dx[:, t] += da @ Wx.T"],
    "CONVOLUTION": ["dx[n, i * stride:i * stride + K, j * stride:j * stride + K] += dout[n, f, i"],
    "NESTED": ["\n        for f in range(3):"],
    "EXAMPLES": ["for i in range(T):", "dW += np.outer(X[i], dscores)", "dW += 2 * reg * W"],
    "TWO_LOOPS": ["number[t] is 0.9 ** t"],
    "SPRING": ["for step in reversed(range(T)):"],
    "SHIFTING": ["[2:] += "],
}


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_text_does_not_grow_with_the_loop(program, source):
    loss = lambda T: execute(SETUP + globals()[program], {"T": T}, source)["J"]
    short, long = check(loss(6)), tg.explain(loss(11))
    assert short.rolled and short.latex()
    if source:
        assert all(part in str(short) for part in PROGRAMS[program]), short
        assert len(str(long).splitlines()) == len(str(short).splitlines()) < 30
    else:  # some turns may differ, as where the 0 of a state is a mere number
        assert len(str(long)) < 1.1 * len(str(short))


def test_sequences_of_different_lengths_get_a_loop_each():
    program = """
W, J = new(3, 3), 0
for sequence in [data(n, 3) for n in (7, 9, 6)]:
    h = np.zeros(3)
    for x in sequence:
        h = np.tanh(W @ h + x)
    J = J + np.sum(h)
"""
    text = str(check(execute(SETUP + program)["J"]))
    assert [n for n in range(12) if f"reversed(range({n}))" in text] == [6, 7, 9]


def test_the_gates_of_a_split_keep_their_names():
    program = LSTM.replace(
        "sigmoid(a[:, :H]), sigmoid(a[:, H:2 * H]), sigmoid(a[:, 2 * H:3 * H])",
        "np.split(sigmoid(a[:, :3 * H]), 3, axis=1)",
    )
    assert "    df = dc * c[t - 1]" in str(check(execute(SETUP + program, {"T": 7})["J"]))


def test_each_turn_still_has_its_formula():
    d = tg.explain(execute(SETUP + CHARACTERS, {"T": 3})["J"])
    assert set(d) == {"dWxh", "dWhh", "dWhy"}
    assert d["dWhy"].count("@") == 3


def test_layers_and_tensors_named_one_by_one_keep_their_lines():
    A, h, W = np.ones((2, 1)), np.ones((2, 1)), tg.parameter(np.eye(2))
    for _ in range(5):
        A = np.tanh(tg.parameter(np.eye(2)) @ A)
    for n in range(5):
        h = np.tanh(W @ h).named(f"state{n}")
    assert not check(np.sum(A)).rolled and "dstate2" in run(check(np.sum(h)))


STATEMENTS = [
    "a = np.tanh(a @ W + X[t])", "b = a * b + 0.3 * x[t]", "a, b = b, np.sin(a)", "a = a + b / 2",
    "loss = loss + np.sum(a * x[t])", "loss = loss - b[labels[t]]", "loss = 0.9 * loss + a[0]",
    "out[t] = a * v", "out[t, 1:] += b[:2]", "kept.append(b * v)", "a = a * rates[t]",
    "b = np.maximum(0.1, b @ W.T)", "a = tg.softmax(a + b, 0)", "b = a - np.mean(a)",
    "a = a.at[t % 3].set(b[0])", "b = b + x[T - 1 - t][[0, 0, 2]]", "a = np.cos(a) if t else a + v",
    "for j in range(3): b = np.sin(b * W[j] + a)", "for j in range(3): loss = loss + a[j] * v[j]",
    "a = v * np.concatenate([a[1:], b[:1]])", "b = out[t - 1] + b", "a = a + kept[-1]",
]  # fmt: skip


def random_program(seed):
    rng = np.random.default_rng(seed)
    text = """
W, v, x, X, labels = new(3, 3), new(3), new(T, 3), data(T, 3), rng.integers(3, size=T)
rates, out, loss = rng.uniform(size=T).tolist(), tg.array(np.zeros((T, 3))), 0
"""
    starts = ["new(3)", "v", "2 * v", "tg.array(np.zeros(3))", "tg.array(data(3))"]
    text += f"a, b = {rng.choice(starts)}, {rng.choice(starts)}\nkept = [v]\n"
    for _ in range(rng.integers(1, 3)):
        text += f"for t in {rng.choice(['range(T)', 'range(1, T)', 'reversed(range(T))'])}:\n"
        text += "".join(f"    {line}\n" for line in rng.choice(STATEMENTS, rng.integers(1, 5)))
    ends = ["np.sum(a * b)", "np.sum(out**2)", "np.mean(np.stack(kept) ** 2)", "np.sum(a)"]
    text += f"J = loss + v @ v + {' + '.join(rng.choice(ends, 2))}\n"
    return f"T = {rng.integers(3, 8)}{text}"


def random_loops(seed):
    return execute(SETUP + random_program(seed), source=seed % 4 > 0)["J"]


def test_random_loops():
    derivations = [check(random_loops(seed), 1e-9, exact=seed % 2) for seed in range(20)]
    assert sum(d.rolled for d in derivations) > 10


def test_a_counter_has_the_values_of_the_source_though_two_turns_read_one_entry():
    program = """
x, a, out = tg.array(data(9)), new(), tg.array(np.zeros(9))
for i in range(1, 9):
    out[i] = (x[i] - a * x[i - 1]) ** 2
J = np.sum(out)
"""
    assert "for i in range(1, 9):" in str(check(execute(SETUP + program)["J"]))


def test_a_difference_of_two_items_does_not_take_the_name_of_their_list():
    program = """
times, rate, level = np.cumsum(rng.random(9)).tolist(), new(), 1.0
for k in range(1, 9):
    level = 1 + level * np.exp(-rate * (times[k] - times[k - 1]))
J = level**2
"""
    assert "# times[k] is" not in str(check(execute(SETUP + program)["J"]))


def test_a_second_loop_sends_one_gradient_to_each_result_of_the_first():
    program = """
e, a, s, J = new(8), new(), {0: 1.0}, 0
for i in range(1, 8):
    s[i] = 1 + a**2 * s[i - 1] + e[i - 1] ** 2
for i in range(1, 8):
    J = J + np.log(s[i]) + e[i] ** 2 / s[i]
J = J - e[0] ** 2
"""
    text = str(check(execute(SETUP + program)["J"]))
    assert text.count("np.zeros((7,))") == 1 and "de[0] -= 2 * e[0]" in text


def test_a_recurrence_over_a_list_of_parameters_is_one_loop():
    def last_state(inputs, W):
        h = np.zeros(2)
        for x in inputs:
            h = np.tanh(W @ h + x)
        return np.sum(h)

    d = check(tg.record(last_state)([np.full(2, k / 7) for k in range(7)], np.eye(2)))
    assert d.rolled and str(d).count("stands for") == 1
