"""What `compare` and `net.check` accept, what they refuse, and how they report."""

import sys
import tracemalloc

import numpy as np
import pytest
from learner import backward_from, point, right_lines, run_lines

import tinygraph as tg
from tinygraph.checking.compare import diagnosis
from tinygraph.checking.compare.lines import Lines
from tinygraph.checking.report import Place

HIDDEN = ["tanh", "sigmoid", "relu", "leaky_relu", "identity"]


def random_case(seed):
    """A seeded network, from tiny weights to saturated ones, and right code in some spelling."""
    rng = np.random.default_rng(seed)
    depth = rng.integers(1, 6)
    last = rng.choice(["sigmoid", "sigmoid", "softmax", "identity", "relu"])
    layers = [*rng.integers(1, 9, depth), rng.integers(2, 4) if last == "softmax" else 1 + seed % 2]
    activations = [*map(str, rng.choice(HIDDEN, depth - 1)), str(last)]
    net = tg.Network(layers, activations, l2=rng.choice([0, 0.7]))
    scale, m = rng.choice([0.01, 0.01, 0.1, 1, 5, 30]), int(rng.choice([1, 2, 7, 50, 400]))
    dtype = np.float32 if seed % 5 == 0 else float
    J, values = point(net, m, scale, rng.choice([0, scale]), seed, dtype)
    lines = right_lines(net)
    if rng.random() < 0.5:
        for l in range(1, depth + 1):
            line = lines[f"dZ{l}"].replace(f"(1 - A{l}**2)", f"np.cosh(np.clip(Z{l}, -40, 40))**-2")
            line = line.replace(f"A{l} * (1 - A{l})", f"sigmoid(Z{l}) * sigmoid(-Z{l})")
            lines[f"dZ{l}"] = line.replace(">", ">=")
            lines[f"db{l}"] = f"np.cumsum(dZ{l} / m, axis=1)[:, -1:]"  # one example after another
    return J, {key: np.asarray(g, dtype) for key, g in run_lines(lines, values).items()}


def test_right_code_is_never_flagged():
    for seed in [*range(200), 1952]:  # the last has a ReLU behind a sigmoid that underflows
        report = tg.compare(*random_case(seed))
        assert report.ok, f"seed {seed}\n{report}"


@pytest.fixture
def case():
    net = tg.Network([3, 4, 1])
    J, values = point(net)
    return J, run_lines(right_lines(net), values), values


def test_any_subset_in_any_order_under_either_key(case):
    J, right, _ = case
    report = tg.compare(J, {"b1": -right["db1"], "dW2": right["dW2"].tolist(), "W1": -right["dW1"]})
    assert [row.key for row in report.rows] == ["dW2", "W1", "b1"]
    assert report.first_wrong == "W1" and not report


def test_either_convention_for_dZ_and_only_the_true_one_for_dW(case):
    J, right, _ = case
    report = tg.compare(J, {"dZ2": right["dZ2"], "dZ1": right["dZ1"] / 7})
    assert report and (report.first_wrong, report.cause, report.advice) == (None, None, "")
    assert [row.note.startswith("m times") for row in report.rows] == [True, False]
    advice = tg.compare(J, {"dW2": right["dW2"] * 7}).advice
    assert advice.startswith("dW2 is 7 times too large: divide by m")
    assert "dW2 = dZ2 @ A1.T / m" in advice


def test_named_data_has_a_gradient_even_as_integers(case):
    J, right, values = case
    dX = values["W1"].T @ right["dZ1"]
    assert tg.compare(J, {"dX": dX}) and tg.compare(J, {"dA0": dX / 7})
    X, W = np.array([[0, 1], [1, 1]]), tg.parameter([[0.3, 0.4]])
    J = np.sum(W @ X)
    tg.label(locals())
    assert tg.compare(J, {"dX": [[0.3, 0.3], [0.4, 0.4]]})
    assert not tg.compare(J, {"dX": np.zeros((2, 2))})


@pytest.mark.parametrize(
    "relu",
    [tg.relu, lambda z: np.maximum(0, z), lambda z: np.where(z > 0, z, 0), lambda z: z * (z >= 0)],
)
@pytest.mark.parametrize("first", [np.greater, np.greater_equal])
@pytest.mark.parametrize("second", [np.greater, np.greater_equal])
def test_the_slope_of_relu_at_zero_may_be_0_or_1(relu, first, second):
    z = tg.parameter([-1.0, 0.0, 2.0, 3.0], "z")
    u = (relu(z) + np.array([1.0, 1.0, -2.0, 0.0])).named("u")
    J = np.sum(relu(u) * np.arange(1.0, 5))
    dz = np.arange(1.0, 5) * second(u.value, 0) * first(z.value, 0)
    assert tg.compare(J, {"du": np.arange(1.0, 5) * second(u.value, 0), "dz": dz})
    assert tg.compare(J, {"dz": dz})
    assert not tg.compare(J, {"dz": dz + np.array([0, 5, 0, 0])})


def test_a_mask_on_data_is_no_kink():
    w, y = tg.parameter([1.0, 2.0], "w"), tg.Tensor([0.0, 1.0], name="y")
    assert not tg.compare(np.sum(w * (y > 0)), {"dw": [1.0, 1.0]})


def test_a_small_wrong_gradient_beside_large_right_ones():
    a, b = tg.parameter([1.0, 2.0], "a"), tg.parameter([3.0, 4.0], "b")
    J = 1e9 * np.sum(a**2) + 1e-9 * np.sum(b**2)
    report = tg.compare(J, {"da": 2e9 * a.value, "db": 2.000001e-9 * b.value})
    assert [row.status for row in report.mistakes] == ["wrong"] and report.first_wrong == "db"


def test_rounding_is_that_of_the_coarser_dtype(case):
    J, right, _ = case
    assert tg.compare(J, {"dW1": right["dW1"].astype(np.float32)})
    assert not tg.compare(J, {"dW1": right["dW1"] * (1 + 1e-10)})
    assert not tg.compare(J, {"dW1": (right["dW1"] * (1 + 1e-3)).astype(np.float32)})


def test_nan_infinity_and_shapes_that_broadcast_never_pass(case):
    J, right, _ = case
    for bad in np.nan, np.inf:
        spoiled = right["dW1"].copy()
        spoiled[2, 1] = bad
        report = tg.compare(J, {"dW1": spoiled})
        assert report.cause == "unknown" and "dW1[2, 1]" in report.advice
        assert not tg.compare(J, {"dW1": np.full((4, 3), bad)})
    assert tg.compare(J, {"db1": np.tile(right["db1"], 3)}).cause == "shape"
    assert tg.compare(J, {"db1": right["db1"][None]}).cause == "shape"
    assert tg.compare(J, {"dZ1": np.zeros(0), "db1": right["db1"]}).cause == "shape"
    assert not tg.compare(J, {"db2": right["db2"].item()})


def test_bad_input_is_an_error_in_the_users_terms(case):
    J, right, _ = case
    for error, words, arguments in [
        (ValueError, "nothing to compare", (J, {})),
        (ValueError, "dW3 names nothing.*dW2", (J, {**right, "dW3": 0})),
        (TypeError, "dW1 is no array of numbers: it is None", (J, {"dW1": None})),
        (TypeError, "needs a dict", (J, [right["dW1"]])),
        (TypeError, "loss as a tensor", (J.value, right)),
        (ValueError, "scalar loss", (tg.parameter([1.0, 2.0]) * 2, right)),
        (ValueError, "tg.label", (tg.parameter(1.0) * 2, right)),
        (ValueError, "ambiguous", (tg.parameter(1.0, "w") * tg.parameter(2.0, "w"), {"dw": 2.0})),
    ]:
        with pytest.raises(error, match=words):
            tg.compare(*arguments)


def test_it_changes_no_grad_and_sees_the_values_that_were_used():
    w = tg.parameter([1.0, 2.0], "w")
    J = np.sum(w**3)
    assert tg.compare(J, {"dw": [3, 12]}) and w.grad is None
    w.value = [5.0, 5.0]
    assert tg.compare(J, {"dw": [3, 12]})
    assert tg.compare(J, {"dw": [1, 4]}).cause == "scale"


def test_a_wrong_transpose_is_not_tried_where_it_would_fill_the_memory():
    net = tg.Network([2, 3, 1])
    J, values = point(net, m=60_000)
    lines = right_lines(net) | {"dW2": "np.sin(dZ2 @ A1.T / m)"}
    assert tg.compare(J, run_lines(lines, values)).cause == "unknown"


def test_names_stay_text_in_every_display():
    name = "</pre><script>$x$\x1b[2J 가중치{old}"
    w = tg.parameter([1.0, 2.0], name)
    report = tg.compare(np.sum(w**2 + w), {name: [1.0, 3.0]})
    assert (report.first_wrong, report.cause) == (name, "sign")
    assert "<script>" not in report._repr_html_() and "가중치" in report._repr_html_()
    assert "\x1b" not in str(report)
    with pytest.raises(AssertionError, match="wrong gradients"):
        report.raise_if_wrong()


def test_a_report_quotes_the_line_of_its_first_mistake(case):
    J, right, _ = case
    report = tg.compare(J, {"dW2": right["dW2"] * 7})
    assert report.line is None
    report.rows[0].place = Place("backward", 12, "    dW2 = dZ2 @ A1.T")
    assert report.line == 12
    for text in report.advice, report.hint:
        assert "line 12, in backward: dW2 = dZ2 @ A1.T" in text


def test_the_picture_marks_the_wrong_step(case):
    J, right, _ = case
    source = tg.compare(J, {**right, "dW2": right["dW2"] * 7}).draw().graph.source
    assert source.count("✗") == 1 and "too large" in source


def test_the_picture_and_the_hint_point_at_a_line_that_was_not_handed_in():
    net = tg.Network([3, 4, 1])
    report = net.check(backward_from(right_lines(net) | {"dZ1": "W2.T @ dZ2"}, with_dZ=False))
    (card,) = [line for line in report.draw().graph.body if "✗" in line]
    assert "Z1 = W1 @ X + b1" in card and "is wrong, in dZ1" in report.hint


def test_a_whole_sum_can_be_wrong_in_a_long_recurrence():
    rng = np.random.default_rng(0)
    W, h = tg.parameter(rng.normal(size=(3, 3)), "W"), np.ones((3, 2))
    for _ in range(8):
        before, h = h, np.tanh(W @ h + rng.normal(size=(3, 2)))
    last_step_only = (1 - h.value**2) @ before.value.T
    assert tg.compare(np.sum(h), {"dW": last_step_only}).cause == "missing-term"


def test_check_leaves_the_network_alone_and_sees_what_tiny_weights_hide():
    net = tg.Network([2, 4, 1], init=0.01)
    before = {name: p.value.copy() for name, p in net.parameters.items()}
    lines = right_lines(net)
    assert net.check(backward_from(lines))
    report = net.check(backward_from(lines | {"dZ1": "W2.T * dZ2 * (1 - Z1**2)"}))
    assert (report.first_wrong, report.cause) == ("dZ1", "operand")
    assert report.rows[3].error > 0.015
    for name, p in net.parameters.items():
        assert np.array_equal(p.value, before[name]) and p.grad is None


@pytest.mark.parametrize("seed", range(12))
def test_check_passes_right_code_and_no_flipped_sign(seed):
    rng = np.random.default_rng(seed)
    activations = [
        *map(str, rng.choice(HIDDEN, seed % 6)),
        ["sigmoid", "softmax", "relu"][seed % 3],
    ]
    layers = [*rng.choice([1, 2, 7, 30], len(activations)), 1 + seed % 3]
    net = tg.Network(layers, activations, l2=seed % 2)
    lines = right_lines(net)
    assert net.check(backward_from(lines, with_dZ=seed < 6))
    assert net.check(backward_from(lines | {"dZ1": f"-({lines['dZ1']})"})).first_wrong == "dZ1"


def test_check_allows_float32_inside_the_function():
    net = tg.Network([3, 4, 1])
    assert net.check(backward_from(right_lines(net) | {"dZ2": "(A2 - Y).astype(np.float32)"}))
    assert not net.check(backward_from(right_lines(net) | {"dZ2": "(A2 - Y) * 1.001"}))


@pytest.mark.parametrize(
    "key, line, cause",
    [
        ("dZ1", "(W2 @ dZ2) * (1 - A1**2)", "transpose"),
        ("dW2", "dZ2 @ A1 / m", "transpose"),
        ("dW1", "dZ1 * A0.T / m", "product"),
        ("dZ1", "(W2.T @ dZ2) @ (1 - A1**2)", "product"),
    ],
)
@pytest.mark.parametrize("with_dZ", [True, False])
def test_check_explains_code_that_raises_on_shapes(key, line, cause, with_dZ):
    net = tg.Network([3, 4, 1])
    report = net.check(backward_from(right_lines(net) | {key: line}, with_dZ))
    assert (report.first_wrong, report.cause) == (key if with_dZ else key.replace("Z", "W"), cause)
    assert "line 1: ValueError" in report.advice


def test_check_reports_other_failures():
    def misspelled(parameters, cache, X, Y):
        db2 = np.sum(cache["A2"] - Y, axis=1, keepdim=True)
        return {"db2": db2}

    net = tg.Network([3, 4, 1])
    right = backward_from(right_lines(net))
    assert net.check(misspelled).first_wrong == "db2"
    for function, words in [
        (misspelled, "keepdim=True)"),
        (lambda *_: sys.exit(0), "calls exit()"),
        (lambda *_: None, "returns nothing"),
        (lambda *_: {}, "dW2 is missing"),
        (lambda *given: right(*given) | {"dW1": None}, "dW1 is no array"),
        (lambda *given: right(*given) | {"dW3": 1.0}, "dW3 names nothing"),
    ]:
        report = net.check(function)
        assert not report.ok and words in report.advice


def test_arguments_in_another_order_are_passed_by_name():
    def backward(Y, X, cache):
        dZ = (cache["A1"] - Y) / X.shape[1]
        return {"dW1": dZ @ X.T, "db1": dZ.sum(axis=1, keepdims=True)}

    assert tg.Network([3, 1]).check(backward)
    assert tg.Network([3, 1]).check(lambda p, c, x, y: backward(y, x, c))


def test_an_unnamed_parameter_gets_advice_on_naming():
    J = np.sum(tg.parameter([1.0]) * 2).named("J")
    with pytest.raises(ValueError, match=r"Some parameters have no name.*tg.label"):
        tg.compare(J, {"dW1": [2.0]})


def test_the_search_for_a_cause_needs_memory_in_proportion_to_m():
    m = 20_000
    X, Y = tg.datasets.flower(m)
    net = tg.Network([2, 4, 1])
    manual = {"dW2": net.manual_gradients(X, Y)["dW2"] * m}
    tracemalloc.start()
    report = tg.compare(net.loss(X, Y), manual)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.cause == "scale" and peak < 5000 * m


def test_an_edit_that_gives_an_index_too_many_axes_is_passed_over():
    rng = np.random.default_rng(0)
    b, X = tg.parameter(rng.normal(size=(3, 5)), "b"), rng.normal(size=(2, 4, 3))
    J = np.mean(np.tanh((X * b[:, np.argmax(b[0])]).named("Z")) ** 2)
    J.backward()
    assert tg.compare(J, {"db": b.grad + 0.1}).first_wrong == "db"


def test_a_factor_is_cancelled_in_what_yours_equals():
    w = tg.parameter([1.0, -2.0], "w")
    assert "yours equals  dw = w\n" in tg.compare(np.sum(w**2), {"dw": w.value}).advice


@pytest.mark.parametrize("factor, cause", [(-1, "sign"), (3, "scale")])
def test_a_factor_on_a_whole_gradient_needs_no_search(monkeypatch, factor, cause):
    monkeypatch.setattr(diagnosis, "KINDS", [])
    w = tg.parameter([1.0, -2.0], "w")
    assert tg.compare(np.sum(w**2), {"dw": factor * 2 * w.value}).cause == cause


def test_the_work_of_the_search_is_in_proportion_to_the_layers(monkeypatch):
    calls, evaluate = [], Lines.evaluate
    monkeypatch.setattr(Lines, "evaluate", lambda *args: calls.append(1) or evaluate(*args))

    def work(depth):
        net = tg.Network([2] * depth + [1])
        J, values = point(net)
        lines = {key: text.replace("1 - A", "1 + A") for key, text in right_lines(net).items()}
        calls.clear()
        assert len(tg.compare(J, run_lines(lines, values)).mistakes) == depth - 1
        return len(calls)

    assert work(40) < 5 * work(10)
