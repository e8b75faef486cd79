"""A loop's body is drawn once. Its formulas are run at every turn, against the engine."""

import re

import numpy as np
import pytest
from formula_checks import check, execute
from test_pictures import GALLERY, cards, shapes

import tinygraph as tg
from tinygraph.pictures.drawing import Drawing

RNG = np.random.default_rng(0)


def card(drawing, start):
    (found,) = [text for text in cards(drawing).values() if text.startswith(start)]
    return found


def heading(drawing):
    return [g.findtext("{*}text") for g in shapes(drawing, "cluster") if "loop" in g.get("class")]


def formula(text, name):
    """The right-hand side, without the small print that follows it."""
    return re.search(rf"{re.escape(name)} = (.*?) (last:|summed|rms|first)", text)[1]


def recurrent_graph(turns):
    """It stands apart from the asserts, since pytest changes how a function with those compiles."""
    W, U = tg.parameter(RNG.normal(size=(5, 5)) / 2), tg.parameter(RNG.normal(size=(2, 5)))
    x, h, states = tg.Tensor(RNG.normal(size=(3, turns, 2))), np.ones((3, 5)), []
    for t in range(turns):
        h = np.tanh(x[:, t] @ U + h @ W)
        states.append(h)
    out = np.stack(states)
    J = np.sum(out**2)
    return W, U, x, states, out, J


@pytest.mark.parametrize("turns", [3, 12])
def test_the_indexed_formulas_give_the_gradient_of_every_turn(turns):
    W, U, x, states, out, J = recurrent_graph(turns)
    drawing = tg.draw(J, exact=True)
    J.backward()
    assert heading(drawing) == [f"{turns} times, for t = 0 … {turns - 1}"]

    scope = {
        "W": W.value, "U": U.value, "x": x.value, "dout": out.grad, "tanh": np.tanh,
        "h": {-1: np.ones((3, 5))} | {t: h.value for t, h in enumerate(states)},
        "dh": [h.grad for h in states],
    }  # fmt: skip
    at = lambda text, t: eval(text, scope | {"t": t})
    for t in range(turns - 1):
        assert np.allclose(at(formula(card(drawing, "h[t] ="), "dh[t]"), t), states[t].grad)
    assert f"last: dh[{turns - 1}] = dout[{turns - 1}]" in card(drawing, "h[t] =")
    for name, weight in {"W": W, "U": U}.items():
        term = formula(cards(drawing)[name], f"d{name}").removeprefix("Σ ")
        assert np.allclose(sum(at(term, t) for t in range(turns)), weight.grad)


def test_ten_layers_are_one_block_with_a_chart():
    drawing = tg.draw(GALLERY["ten_sigmoids"]())
    assert heading(drawing) == ["10 times, for l = 1 … 10"] and len(cards(drawing)) == 8
    assert "dW[l] = dZ[l] @ A[l-1].T / m" in card(drawing, "W[l]")
    assert "last: dZ[10] = A[10] - Y" in card(drawing, "Z[l] = W[l] @ A[l-1] + b[l]")
    assert re.search(r"dA\[10\] 2.2 .* dA\[5\] .* vanishing", card(drawing, "A[l] ="))
    assert card(drawing, "A[l-1]") == "A[l-1] at first X"


@pytest.mark.parametrize(("sizes", "loops"), [([2, 4, 4, 1], 0), ([2, 7, 6, 5, 4, 3, 1], 1)])
def test_only_deep_networks_are_folded(sizes, loops):
    J = tg.Network(sizes).loss(*tg.datasets.flower())
    assert len(heading(tg.draw(J))) == loops and not heading(tg.draw(J, max_steps=16))


def test_nested_loops_have_the_users_counters():
    x, w, total = tg.parameter(RNG.normal(size=(7, 7))), tg.parameter(np.ones((3, 3))), 0
    for i in range(5):
        for j in range(5):
            window = x[i : i + 3, j : j + 3]
            total = total + np.sum(window * w) ** 2
    drawing = tg.draw(total)
    assert heading(drawing) == ["25 times, for i = 0 … 4, j = 0 … 4"]
    assert card(drawing, "window").startswith("window[i, j] = x[i:i+3, j:j+3] 3 × 3")
    assert cards(drawing)["x"].count("dx[i:i+3, j:j+3] += dwindow[i, j] from zeros") == 1
    assert f"{total.item():.4g} in the end" in card(drawing, "total")


def test_a_loop_over_examples_names_their_labels():
    X, y, w, cost = RNG.normal(size=(9, 3)), RNG.normal(size=9), tg.parameter(np.ones(3)), 0
    for i in range(9):
        f = X[i] @ w
        cost += (f - y[i]) ** 2
    drawing = tg.draw(cost)
    assert "df[i] = 2 * (f[i] - y[i])" in card(drawing, "f[i] = X[i] @ w")
    assert "dw = Σ df[i] * X[i]" in cards(drawing)["w"]


def test_an_index_from_a_list_keeps_the_lists_name():
    E, h, tokens = tg.parameter(np.eye(5)), np.zeros(5), [3, 0, 4, 4, 1, 2]
    for t in range(6):
        h = np.tanh(E[tokens[t]] + h)
    drawing = tg.draw(np.sum(h**2))
    assert heading(drawing) == ["6 times, for t = 0 … 5"]
    assert "dE[tokens[t]] += dh[t] * (1 - h[t]**2)" in cards(drawing)["E"]


def test_weights_that_a_penalty_reads_too_have_one_card():
    weights, x = [tg.parameter(np.eye(4) + k / 9) for k in range(7)], np.ones((2, 4)) / 99
    for W in weights:
        x = np.sin(x @ W)
    drawing = tg.draw(np.sum(x**2) + 1e-5 * sum(np.sum(W**2) for W in weights))
    assert "2e-05 * W[l]" in card(drawing, "W") and "vanishing" not in card(drawing, "total")


def test_a_turn_that_the_loss_reads_too_is_given_apart():
    h, states = tg.parameter(np.ones(5)), []
    for _ in range(12):
        h = np.sin(h)
        states.append(h)
    text = card(tg.draw(np.sum(h) + np.sum(states[4] ** 2)), "h[t] =")
    assert re.search(r"t = 5: dh\[5\] = .*2 \* h\[5\]", text)


LOOP = """
W, h = tg.parameter(np.eye(4) / 2), np.ones((4, 1))
for _ in range(50):
    h = np.tanh(W @ h)
J = np.sum(h)
tg.label(locals())
"""


@pytest.mark.parametrize("source", [True, False])
def test_a_loop_is_found_with_or_without_source(source):
    drawing = tg.draw(execute(LOOP, source=source)["J"])
    assert card(drawing, "h[t] =").startswith("h[t] = tanh(W @ h[t-1])")
    assert cards(drawing)["J"].startswith("J = sum(h[50])")


def test_a_wrong_step_splits_its_loop():
    h, states = tg.parameter(np.ones(5)), []
    for _ in range(40):
        h = np.sin(h)
        states.append(h)
    drawing = Drawing(np.sum(h), marks={states[19]: ("wrong", ""), states[3]: ("inherited", "")})
    assert heading(drawing) == ["18 times, for t = 1 … 18", "19 times, for t = 22 … 40"]
    assert "should be" in cards(drawing)["h20"]
    assert sum("inherited" in text for text in cards(drawing).values()) == 1


def random_loop(seed):
    rng = np.random.default_rng(seed)
    ops = ["np.tanh({})", "{} * {}", "{} + {}", "np.sin({} @ W)", "{} - Vs[t]", "{} * xs[t]"]
    lines = [
        f"    {name} = {rng.choice(ops).format(*rng.choice([*'abc'], 2))}"
        for name in rng.choice([*"abc"], rng.integers(1, 5))
    ]
    start = "W, a, b, c = (tg.parameter(np.eye(2) * k) for k in (0.9, 0.2, 0.3, 0.4))"
    inputs = "Vs, xs = [tg.parameter(np.eye(2) / 9) for _ in range(9)], np.ones((9, 2, 2))"
    loop = f"for t in range({rng.integers(3, 10)}):"
    return execute("\n".join([start, inputs, loop, *lines, "J = np.sum(a + b * c)"]))["J"]


@pytest.mark.parametrize("seed", range(25))
def test_every_step_of_a_random_loop_has_a_card_and_every_use_an_arrow(seed):
    drawing = tg.draw(random_loop(seed), max_steps=[None, 5][seed % 2])
    plan = drawing.plan
    assert len(cards(drawing)) == len(plan.ids)
    for step in drawing.captions.steps:
        user = plan.card_of[step]
        assert user in plan.ids
        for x in step.inputs:
            near = [user, *plan.sources[user]]
            near += [y for source in near[1:] for y in plan.sources.get(source, ())]
            is_stood_for = any(x in getattr(y, "steps", ()) for y in near)
            assert plan.card_of[x] in near or is_stood_for or type(user).__name__ == "Fold"


@pytest.mark.parametrize(
    ("loop", "last"),
    [
        ("for t in range(12): h = np.tanh(W @ h)", "h[11]"),
        ("for _ in range(12): h = np.tanh(W @ h)", "h[12]"),
        ("for x in np.ones((12, 2)): h = np.tanh(W @ h + x)", "h[11]"),
        ("for t in reversed(range(12)): h = np.tanh(W @ h)", "h[0]"),
        ("hs = {0: h}\nfor t in range(12): hs[t + 1] = np.tanh(W @ hs[t])", "hs[12]"),
    ],
)
def test_the_picture_the_page_and_explain_call_a_turn_by_one_name(loop, last):
    start = "W, h = tg.parameter(np.eye(2)), np.arange(2.0)"
    J = execute(f"{start}\n{loop}\nJ = np.sum({'hs[12]' if 'hs' in loop else 'h'}**2)")["J"]
    drawing, d = tg.draw(J), tg.explain(J)
    assert cards(drawing)["J"].startswith(f"J = sum({last}**2)")
    assert f"Forward: {last}</h1>" in drawing.steps().html
    assert f" = 2 * {last}\n" in str(d)
    assert np.sum(eval(last, d.namespace) ** 2) == J.item()


@pytest.mark.parametrize("kind", [float, np.float64, np.array])
def test_numbers_that_change_with_the_turn_keep_their_name(kind):
    program = """
w, loss = tg.parameter(0.3), 0
for x, y in zip([0.5, -2.0, 1.5, 3.0], map(kind, [1.0, -1.0, -1.0, 1.0])):
    out = np.tanh(w * x)
    loss = loss + (out - y) ** 2
"""
    drawing = tg.draw(execute(program, {"kind": kind})["loss"])
    assert "dout[i] = 2 * (out[i] - y[i])" in card(drawing, "out[i] =")


def test_one_list_that_is_read_at_two_places_has_one_name():
    program = """
A, score, tags = tg.parameter(np.eye(3)), 0, [0, 1, 1, 2, 0, 2]
for t in range(1, 6):
    pair = np.exp(A[tags[t - 1], tags[t]])
    score = score + pair**2
"""
    score = execute(program)["score"]
    assert "dA[tags[t-1], tags[t]] +=" in cards(tg.draw(score))["A"]
    assert "dA[tags[t - 1], tags[t]] +=" in str(check(score))


def test_a_stacked_rnn_is_one_loop_over_time():
    program = """
Ws, hs = [tg.parameter(np.eye(2) * k) for k in (0.5, 0.7, 0.9)], [np.arange(2.0)] * 3
for t in range(8):
    x = np.arange(2.0) * t
    for l in range(3):
        x = hs[l] = np.tanh(Ws[l] @ hs[l] + x)
J = np.sum(np.stack(hs))
"""
    J = execute(program)["J"]
    assert heading(tg.draw(J)) == ["8 times, for t = 0 … 7"]
    assert str(check(J)).count("for ") == 1


def test_a_long_list_shows_its_ends():
    text = cards(tg.draw(recurrent_graph(12)[-1]))["out"]
    assert text.startswith("out = stack([h[0], h[1], …, h[11]], axis=0)")
