"""What is no mistake, what may be the forward pass's fault, and what `compare` cannot tell."""

import numpy as np
import pytest
from learner import point, right_lines, run_lines

import tinygraph as tg

M = 7


def logistic(scale=1.0):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(3, M)), (np.arange(M) % 2.0)[None]
    W = tg.parameter(scale * rng.normal(size=(1, 3)), "W")
    return X, Y, W, tg.sigmoid((W @ X).named("Z")).named("A")


def written_out(Y, p, q):
    return -np.sum(Y * np.log(p) + (1 - Y) * np.log(q)) / M


@pytest.mark.parametrize("scale", [1, 60])
@pytest.mark.parametrize(
    "loss",
    [
        lambda Y, A: written_out(Y, A + 1e-8, 1 - A + 1e-8),
        lambda Y, A: written_out(Y, 1e-5 + A, 1.00001 - A),
        lambda Y, A: written_out(Y, np.maximum(A, 1e-12), np.maximum(1 - A, 1e-12)),
        lambda Y, A: tg.log_loss(np.clip(A, 1e-7, 1 - 1e-7).named("clipped"), Y),
    ],
)
def test_a_guard_in_a_logarithm_may_be_ignored_or_differentiated(loss, scale):
    X, Y, W, A = logistic(scale)
    J, dW = loss(Y, A), (A.value - Y) @ X.T / M
    J.backward()
    assert tg.compare(J, {"dW": dW}) and tg.compare(J, {"dW": W.grad})
    assert tg.compare(J, {"dW": -dW}).cause == "sign"
    assert not tg.compare(J, {"dW": dW * (1 + 1e-3)})
    assert "✗" in tg.compare(J, {"dW": dW * M}).draw().graph.source


def test_a_guard_that_keeps_the_loss_finite_stays_in_the_search():
    w, mask = tg.parameter([0.5, 2.0, 3.0], "w"), np.array([0.0, 1.0, 1.0])
    J = np.sum(mask * np.log(np.maximum(w**2 * mask, 1e-12)))
    report = tg.compare(J, {"dw": -2 * mask / w.value})
    assert report.cause == "sign" and report.rows[0].error == 2


def test_label_smoothing_is_no_guard():
    X, Y, _, A = logistic()
    assert not tg.compare(written_out(Y, A + 0.01, 1.01 - A), {"dW": (A.value - Y) @ X.T / M})


@pytest.mark.parametrize("guard, ok", [(1e-12, True), (1e-8, True), (1e-5, True), (0.01, False)])
def test_a_guard_in_the_backward_pass_alone(guard, ok):
    X, Y, _, A = logistic()
    a = A.value
    dA = (1 - Y) / (1 - a + guard) - Y / (a + guard)
    dW = (dA * a * (1 - a)) @ X.T / M
    assert tg.compare(tg.log_loss(A, Y), {"dA": dA, "dW": dW}).ok == ok
    assert tg.compare(tg.log_loss(A, Y), {"dW": dW}).ok == ok


def test_the_eps_of_a_normalisation_may_be_ignored():
    x, g = tg.parameter([3.0, -1.0, 2.0], "x"), np.array([0.5, 2.0, -1.0])
    out, n = x / (np.linalg.norm(x) + 1e-6), np.sqrt(14)
    dx = (g - out.value * (g @ out.value)) / n
    report = tg.compare(out, {"dx": dx}, upstream=g)
    assert report.ok and "guard" in report.notes[0]
    assert not tg.compare(out, {"dx": dx * 1.001}, upstream=g)


def test_a_maximum_that_matters_may_not_be_ignored():
    x = tg.parameter([3.0, -1.0, 2.0], "x")
    assert not tg.compare(np.sum(np.exp(x - np.max(x))), {"dx": np.exp(x.value - 3)})


@pytest.mark.parametrize("line", ["(1 - A1**2)", "(1 - Z1**2)"])
@pytest.mark.parametrize(
    "dtype, scale, can_tell", [(np.float32, 0.01, False), (float, 1e-5, False), (float, 0.01, True)]
)
def test_where_rounding_could_hide_a_mistake_it_cannot_tell(line, dtype, scale, can_tell):
    net = tg.Network([2, 4, 1])
    J, values = point(net, m=400, scale=scale, bias=0, dtype=dtype)
    lines = right_lines(net) | {"dZ1": f"(W2.T @ dZ2) * {line}"}
    report = tg.compare(J, run_lines(lines, values, with_dZ=False))
    assert ("cannot tell" in str(report)) == ("Z1 for A1 in dZ1" in report.doubts) != can_tell
    assert report.ok == (not can_tell or "A1" in line)
    assert can_tell or "are right." not in str(report)


@pytest.mark.parametrize("l2, can_tell", [(0.7, True), (1e-7, False)])
def test_a_penalty_that_is_lost_in_rounding(l2, can_tell):
    net = tg.Network([2, 4, 1], l2=l2)
    J, values = point(net, dtype=np.float32)
    report = tg.compare(J, run_lines(right_lines(net), values))
    assert report.ok and ("cannot tell" not in str(report)) == can_tell


def test_a_slip_in_the_loss_may_be_on_either_side():
    X, Y, W, A = logistic()
    b = tg.parameter(0.5, "b")
    dW = (A.value - Y) @ X.T / M
    report = tg.compare(tg.log_loss(A, Y) * M * M, {"dW": dW})
    assert report.cause == "scale" and "either side" in report.advice
    J = tg.log_loss(A, Y) + b + np.sum(W**2) / 2 * M
    report = tg.compare(J, {"dW": dW + W.value / M, "db": 1})
    assert report.cause == "scale" and "either side" in report.advice


def test_a_loss_that_is_older_than_an_update():
    rng = np.random.default_rng(0)
    x, W = tg.parameter(rng.normal(size=3), "x"), tg.parameter(rng.normal(size=(2, 3)), "W")
    out, g = W @ x, rng.normal(size=2)
    assert not tg.compare(out, {"dx": W.value.T @ g}, upstream=g).notes
    W.value = W.value - 0.01 * np.sign(np.outer(g, x.value))
    report = tg.compare(out, {"dx": W.value.T @ g}, upstream=g)
    assert report.cause == "operand" and "older than the update of W" in str(report)


def test_exact_accepts_true_gradients_only():
    _, Y, _, A = logistic()
    J, dZ = tg.log_loss(A, Y), A.value - Y
    assert tg.compare(J, {"dZ": dZ}) and tg.compare(J, {"dZ": dZ / M}, exact=True)
    assert tg.compare(J, {"dZ": dZ}, exact=True).advice.startswith("dZ is 7 times too large")


def test_upstream():
    _, Y, _, A = logistic()
    with tg.no_grad():
        assert tg.compare(A, {"dA": Y, "dZ": Y * A.value * (1 - A.value)}, upstream=Y)
    assert tg.compare(A, {"dZ": A.value * (1 - A.value)}, upstream=Y + 1).cause == "factor"
    with pytest.raises(ValueError, match=r"upstream has shape \(7,\).*A of shape \(1, 7\)"):
        tg.compare(A, {"dZ": Y}, upstream=Y[0])
    with pytest.raises(ValueError, match="upstream="):
        tg.compare(A, {"dZ": Y})


@pytest.mark.parametrize("labelled", [False, True])
def test_a_name_that_is_bound_twice(labelled):
    x, mask, g = tg.parameter([0.5, -1.0, 2.0]), np.array([2.0, 0, 2.0]), np.array([1.0, 2, 4])
    h = np.tanh(x)
    h = h * mask
    J = np.sum(h * g)
    if labelled:
        tg.label(locals())
    assert tg.compare(J, {"dh": g}) and tg.compare(J, {"dh": g * mask})
    assert tg.compare(J, {"dh": -g * mask}).cause == "sign"


def test_a_parameter_is_not_mistaken_for_a_later_value_of_its_name():
    x, mask, g = tg.parameter([0.5, -1.0, 2.0]), np.array([2.0, 0, 2.0]), np.array([1.0, 2, 4])
    x = x * mask
    assert tg.compare(np.sum(x * g), {"dx": g}).cause == "factor"
