"""The printed code gives the engine's gradients, whatever the graph and its names."""

import math

import numpy as np
import pytest
from formula_checks import arguments, assert_same, check, random_graph, run, stand_alone
from op_table import CASES, scalar_of

import tinygraph as tg
from tinygraph.formulas.derivation import Derivation
from tinygraph.formulas.expressions import evaluate
from tinygraph.graph.build import call
from tinygraph.graph.rewrite import substitute


@pytest.mark.parametrize("seed", range(300))
def test_random_graphs(seed):
    check(random_graph(seed), 1e-9, exact=seed % 3 == 0)


@pytest.mark.parametrize("case", CASES[::3], ids=str)
def test_ops(case):
    J = scalar_of(case.function)(*map(tg.parameter, case.arguments(), "xyz"))
    if getattr(J, "requires_grad", False):
        check(J, 1e-7)
    else:
        with pytest.raises((TypeError, ValueError)):
            tg.explain(J)


X, W = np.array([[0.3, -1.2, 0.7], [1.1, 0.4, -0.6]]), np.array([[0.9, 0.2, -0.5], [2, -1, 0.1]])


@pytest.mark.parametrize(
    ("expression", "formula"),
    [
        ("x + x + x", "np.full(x.shape, 3.0)"),  # like terms
        ("x * w * x", "2 * x * w"),
        ("x * w - w * x", "np.zeros_like(x)"),
        ("x * w * (1 - w) + x * w * w", "w"),  # multiplying out
        ("w * np.sin(x) + w * x", "w * (np.cos(x) + 1)"),  # a common factor
        ("w * np.log(x**2)", "2 * w / x"),  # cancelling
        ("w / x", "-w / x**2"),
        ("x * w / 3 * 2", "2 * w / 3"),  # numbers
        ("0.1 * x * w * 0.1", "0.01 * w"),
        ("x.T * w.T", "w"),  # transposes and reshapes
        ("x.reshape(6) * (1 - w.reshape(6))", "1 - w"),
        ("np.sin(3 * x.T @ w)", "3 * w @ t1.T"),
        ("tg.softplus(-x) + 0 * tg.sigmoid(x).named('a')", "a - 1"),  # named values
        ("np.sin(x) + 0 * np.cos(x).named('c')", "c"),
        (
            "w * tg.log_softmax(x, 1)",
            "w - softmax(x, axis=1) * np.sum(w, axis=1, keepdims=True)",
        ),
    ],
)
def test_each_rule_keeps_values(expression, formula):
    names = {"np": np, "tg": tg, "x": tg.parameter(X, "x"), "w": tg.parameter(W, "w")}
    assert check(np.sum(eval(expression, names)))["dx"] == formula


def test_a_circuit():
    x, y, z = tg.parameter(-2), tg.parameter(5), tg.parameter(-4)
    q = x + y
    f = q * z
    tg.label(locals())
    assert str(check(f)) == "dz = q\ndq = z\ndx = dq\ndy = dq"


def test_gradients_that_meet_are_a_sum_and_shared_parts_get_a_name():
    x = tg.parameter(X, "x")
    a, b = np.exp(x).named("a"), (3 * x).named("b")
    assert check(np.sum(a * b))["dx"] == "da * a + 3 * db"
    d = check(np.sum(np.tanh(x * tg.parameter(W, "w")) ** 2))
    assert str(d).startswith("t1 = np.tanh(x * w)\n")


def test_no_names():
    d = check(np.sum(np.tanh(tg.parameter(W) @ np.flipud(X.T))))
    assert d["dp1"] == "(1 - np.tanh(p1 @ data1)**2) @ data1.T"
    assert "p1 is an unnamed parameter of shape (2, 3)" in str(d)
    assert [step.name for step in Derivation(d.J, every_op=True).lines] == ["J", "t2", "t1", "p1"]


def test_a_parameter_alone_and_a_result_that_is_no_scalar():
    assert str(tg.explain(tg.parameter(2.0, "w"))) == "dw = 1.0"
    assert "np.sum(J)" in str(check(np.exp(tg.parameter(X))))


def test_bad_input():
    with pytest.raises(TypeError, match="needs a tensor, not float"):
        tg.explain(0.3)
    with pytest.raises(ValueError, match="depends on no parameter"):
        tg.explain(tg.Tensor(X).sum())


def test_grad_is_left_alone_and_no_grad_does_not_matter():
    x = tg.parameter(X, "x")
    J = np.sum(np.tanh(x).named("a") * x)
    with tg.no_grad():
        inside = str(tg.explain(J))
    assert inside == str(tg.explain(J))
    assert x.grad is None and J.grad is None


AWKWARD = [
    'a<b>&"c"\n', "x:y", "node", "가중치", "</script>", "lambda", "np", "m", "dX", "X", "X",
    "", "1", "t1", "p1", "J", "sigmoid", "scatter",
    "ﬁ", "fi", "ef", "x; raise SystemExit", '"""', "\\",
    "__debug__", "None", "gradients", "a\rb", "\0", "data1", "²",
]  # fmt: skip


def awkward_graph():
    rng = np.random.default_rng(0)
    h = rng.normal(size=(2, 5))
    for name in AWKWARD:
        h = tg.softplus(tg.parameter(rng.normal(size=(2, 2)), name) @ h)[[1, 0]] / 2
    return np.mean(h)


def test_awkward_names_are_kept_apart_and_never_run():
    d = check(awkward_graph())
    assert len(set(d)) == 2 * len(AWKWARD)  # h1, h2, ... too
    assert {f"d{name}" for name in AWKWARD} <= set(d)
    assert repr(AWKWARD[0]) in str(d)
    assert run(d)["dX"].shape == (2, 2) and d["dX"] != d["ddX"]


def test_a_parameter_updated_since():
    w, x = tg.parameter(W, "w"), tg.parameter(X, "x")
    first = np.sum(np.log(tg.sigmoid(w)) * w * x)
    w.value = 2 * W
    d = check(first)
    assert "w: the value before the update" in str(d)
    np.testing.assert_array_equal(d.namespace["w"], W)
    check(first + np.sum(w**3 * x))  # one leaf at two values


def test_a_named_array_changed_between_uses():
    buffer, w = X.copy(), tg.parameter(W)
    J = np.sum(w * buffer)
    buffer += 1
    J = J + np.sum(w**2 * buffer)
    tg.label(locals())
    check(J)


def test_labels_that_are_all_ones():
    Y, z = np.ones((1, 3)), tg.parameter([[0.1, 2, -1]])
    A = tg.sigmoid(z)
    J = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    tg.label(locals())
    assert check(J)["dz"] == "A - Y"


@pytest.mark.parametrize("written_out", [False, True])
def test_saturation(written_out):
    Y, Z = np.array([[1.0, 0, 0, 1]]), tg.parameter([[1000.0, 1000, -1000, 0.3]])
    A = tg.sigmoid(Z)
    J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A)) if written_out else tg.log_loss(A, Y)
    tg.label(locals())
    assert check(J)["dZ"] == "(A - Y) / m"


def test_a_branch_that_is_not_taken_sends_nothing():
    x = tg.parameter([-1.0, 0.0, 4.0], "x")
    with np.errstate(all="ignore"):
        d = check(np.sum(np.where(x > 0, np.sqrt(x).named("r"), 0)))
    np.testing.assert_array_equal(run(d)["dx"], [0, 0, 0.25])
    assert "isnan" not in str(d)


def test_a_nan_that_really_arises_keeps_the_plain_formulas():
    x = tg.parameter(X, "x")
    a = tg.relu(x).named("a")
    d = tg.explain(np.sum(np.sqrt(((a - 0.3) ** 2).named("s"))))
    assert np.isnan(d.values["dx"][0, 0]) and d["dx"] == "da * (x > 0)"


@pytest.mark.parametrize("expression", ["v / 0", "v / (c - c)", "v * (-c) ** 0.5", "v * c**1e308"])
def test_numbers_alone_give_infinities_and_nans_as_in_numpy(expression):
    with np.errstate(all="ignore"):
        J = np.sum(eval(expression, {"v": tg.parameter([1, 0], "v"), "c": tg.Tensor(2.0)}))
    d = tg.explain(J)
    np.testing.assert_array_equal(run(d)["dv"], d.values["dv"])
    np.testing.assert_array_equal(d.local_rules(d.lines[0])[0].value, d.values["dv"])


def test_a_label_that_is_one_number():
    J = tg.log_loss(tg.sigmoid(tg.parameter(0.3, "z")), np.float64(1))
    check(np.sin(J))


def test_a_maximum_is_found_again_to_the_last_bit():
    x = tg.parameter(np.random.default_rng(0).normal(size=(50, 4)), "x")
    check(np.sum(np.max(x * 0.1 * 3 + x / 7, axis=1).named("top")))


def test_extreme_and_special_numbers():
    x = tg.parameter(X, "x")
    check(np.sum(x * 1e200 * x * 1e-250 * 1e50))
    check(np.sum(np.minimum(x, np.inf) * np.pi * np.float32(0.1)))
    check(np.sum(x * np.array([[200, 3, 100]], np.uint8) * np.array([[7], [9]], np.uint8)))


def test_source_refuses_a_mask_that_picks_another_number():
    x = tg.parameter(X, "x")
    with pytest.raises(AssertionError):
        stand_alone(check(np.mean(x[x > 0])))(x=-X)


@tg.primitive
def cube(x):
    return x**3


@tg.primitive
def clip_gradient(x):
    return x


@tg.primitive
def erf(x):
    return np.vectorize(math.erf)(x)


cube.defvjp(lambda g, out, x: g * 3 * x**2)
clip_gradient.defvjp(lambda g, out, x: np.clip(g, -0.1, 0.1))
erf.defvjp(lambda g, out, x: g * 2 / math.sqrt(math.pi) * np.vectorize(math.exp)(-(x**2)))


def test_custom_ops():
    x = tg.parameter(X, "x")
    assert check(np.sum(np.sin(cube(x).named("c"))))["dx"] == "3 * dc * x**2"
    check(np.mean(clip_gradient(x) * W))


def test_a_custom_rule_that_leaves_numpy_is_called_and_not_frozen():
    J = lambda x: np.sum(np.sin(erf(x).named("e")))
    d = check(J(tg.parameter(X, "x")), custom=True)
    assert d["dx"] == "erf_gradient(de, e, x)"
    assert_same(stand_alone(d, d.namespace)(x=W)["dx"], tg.grad(J)(W), 1e-12, "other values")


def test_integer_data_gets_a_real_gradient_and_an_index_gets_none():
    counts, rows, w = np.array([[1, 2, 0], [3, 1, 1]]), np.array([1, 0]), tg.parameter(W)
    J = np.sum((w * counts)[rows] ** 2)
    tg.label(locals())
    d = Derivation(J, data=True)
    assert set(d) == {"dw", "dcounts"}
    np.testing.assert_allclose(run(d)["dcounts"], 2 * W**2 * counts)
    np.testing.assert_allclose(d.values["dcounts"], 2 * W**2 * counts)


def test_expressions_can_be_edited():
    d = tg.explain(np.sum(np.tanh(tg.parameter(X, "x")).named("a") ** 2))
    a, x = d.lines[1:]
    edited = substitute(x.gradient, {a.symbol: call("negative", x.symbol)})
    assert d.text(edited) == "da * (1 - (-x)**2)"
    np.testing.assert_allclose(evaluate(edited, d.values), 2 * np.tanh(X) * (1 - X**2))


def repeated(step, n, named=False):
    x = h = tg.parameter([0.3, -0.2], "x")
    for i in range(n):
        h = step(h, x)
        h = h.named(f"h{i}") if named else h
    return np.sum(h)


LARGE = {
    "chain": lambda: repeated(lambda h, x: np.sin(h), 10_000),
    "named": lambda: repeated(lambda h, x: np.tanh(h + x), 1000, named=True),
    "doubling": lambda: repeated(lambda h, x: h + h, 300),
    "squaring": lambda: repeated(lambda h, x: h * h + h / 3, 200),
    "decay": lambda: repeated(lambda h, x: 0.999 * h, 2000),
    "fan-in": lambda: np.sum(np.stack(list(tg.parameter(np.arange(2000.0)))) ** 2),
}


@pytest.mark.parametrize("kind", LARGE)
def test_large_graphs_give_text_of_linear_size(kind):
    d = tg.explain(LARGE[kind]())
    last = d.lines[-1]
    assert_same(run(d)[last.key], last.grad, 1e-9, kind)
    assert len(str(d)) < 100 * len(d.graph.nodes)
    assert len(d.text(last.gradient)) < 1000
    if kind != "chain":
        assert_same(stand_alone(d)(**arguments(d))[last.key], last.grad, 1e-9, kind)
        assert len(d.latex()) < 200 * len(d.graph.nodes)


def test_a_real_nan_beside_an_untaken_branch_keeps_the_plain_formulas():
    x, v = tg.parameter([-1.0, 4.0], "x"), tg.parameter([0.0, 1.0], "v")
    with np.errstate(all="ignore"):
        J = np.sum(np.where(x > 0, np.sqrt(x).named("r"), 0) + np.sqrt(v) ** 2)
    assert tg.explain(J)["dx"] == "dr / (2 * r)"


def test_only_the_line_that_needs_a_guard_gets_one():
    V, x = tg.parameter(W, "V"), tg.parameter(X.T, "x")
    Z = (V @ x).named("Z")
    with np.errstate(all="ignore"):
        d = check(np.sum(np.where(Z > 0, np.sqrt(Z), 0)))
    assert "where" in d["dZ"] and (d["dV"], d["dx"]) == ("dZ @ x.T", "V.T @ dZ")


def test_a_hand_written_relu_has_a_term_for_ties_only_where_it_may_meet_one():
    def derivation(values):
        A = np.maximum(0, tg.parameter(values, "Z")).named("A")
        return check(np.sum(A**2 + A))

    d = derivation([-1.0, 2.0])
    assert d["dZ"] == "dA * (Z > 0)"
    assert list(stand_alone(d, ())(Z=np.array([0.0, 2.0]))["dZ"]) == [0.5, 5]
    assert derivation([0.0, 2.0])["dZ"] == "dA * ((Z > 0) + (Z == 0) / 2)"
