"""On new values, `d.source()` gives the gradients of the user's function, or it raises."""

import numpy as np
import pytest
from formula_checks import check, execute, stand_alone

import tinygraph as tg

rng = np.random.default_rng(0)
W, X = np.array([[0.3, -0.2]]), rng.normal(size=(2, 6))
Y = np.array([[0.0, 1, 1, 0, 1, 1]])
OLD = {"W": W, "X": X, "Y": Y}
NEW = {"W": np.array([[-2.0, 0.5]]), "X": rng.normal(size=(2, 6)), "Y": 1 - Y}

PROGRAM = """
def loss(W, X, Y):
    Z = W @ X
    {}
    return J + np.sum(Z * Y)

J = loss(W, X, Y)
tg.label(locals())
"""
# The body, and the arguments for which new values have to be refused.
BODIES = [
    ("J = np.sum(3 * Y * Z**2)", ""),
    ("J = np.sum(Z**2) / Y.sum()", ""),
    ("J = np.sum(Z**2 * np.linspace(0, 1, 6))", ""),
    ("J = sum(Z[0, i] ** 2 * (2 - Y[0, i]) for i in range(Y.size))", ""),
    ("J = [Z[0, i] ** 2 * Y[0, i] for i in range(6)][3]", "Y"),
    ("J = np.sum(Z**2 * np.cumsum(Y))", "Y"),
    ("weights = 3 * Y + 1\n    J = np.sum(weights * Z**2)", "Y"),
    ("share = float(Y.mean())\n    J = share * np.sum(Z**2)", "Y"),
    ("J = np.sum(Z[:, : int(Y.sum())] ** 2)", "Y"),
    ("J = sum(Z[0, int(Y[0, i]) * 3] ** 2 for i in range(6))", "Y"),
    ("J = np.sum(Z**2) if Y.sum() > 3 else np.sum(Z)", "Y"),
    ("J = np.sum(Z)\n    if X[0, 0] > 0:\n        J = J * J", "X"),
    ("J = np.sum(Z**2 * (Z.value > 0))", "WXY"),
    ("top = Z.max().item()\n    J = np.sum((Z - top) ** 2)", "WXY"),
    ("J = np.sum(Z**2) if W[0, 0] > 0 else np.sum(Z)", "W"),
    ("J = np.sum(Z**2) if np.sum(W * W) < 100 else np.sum(Z)", ""),
    ("size = np.sum(abs(W))\n    J = np.sum(Z[:, : int(size) + 1] ** 2)", "W"),
    ("print(Z.value.shape, Y.mean())\n    J = np.sum(Z**2)", ""),
]


def outcome(variables, name):
    """Whether `gradients` refuses a new value for one argument. If not, it has to be right."""
    values = OLD | {name: NEW[name]}
    try:
        got = stand_alone(tg.explain(variables["J"]))(**values)["dW"]
    except AssertionError:
        return True
    np.testing.assert_allclose(got, tg.grad(variables["loss"])(*values.values()))
    return False


def recorded(body, source=True):
    return execute(PROGRAM.format(body), OLD | {"W": tg.parameter(W)}, source)


@pytest.mark.parametrize(("body", "refused"), BODIES)
def test_only_what_python_or_numpy_looked_at_is_fixed(body, refused):
    assert "".join(name for name in OLD if outcome(recorded(body), name)) == refused


@pytest.mark.parametrize("case", [0, 1, 5, 6, 12, 13, 14, 16])
def test_without_source(case):
    body, _ = BODIES[case]
    assert any(outcome(recorded(body, source=False), name) for name in OLD)


def test_what_was_decided_of_an_earlier_graph_does_not_count():
    variables = recorded("J = np.sum(Z[:, np.arange(X.shape[1])] ** 2)")
    execute("tg.explain(J); assert J != 0", variables)
    variables["J"] = variables["loss"](variables["W"], X, Y)
    assert not outcome(variables, "W")


def test_the_refusal_says_why_and_derived_data_can_be_passed():
    variables = recorded(BODIES[6][0])
    gradients = stand_alone(tg.explain(variables["J"]))
    with pytest.raises(AssertionError, match="weights may be computed from Y: pass it too"):
        gradients(**NEW)
    got = gradients(**NEW, weights=3 * NEW["Y"] + 1)["dW"]
    np.testing.assert_allclose(got, tg.grad(variables["loss"])(*NEW.values()))


def test_data_that_only_the_source_names_is_optional():
    w = tg.parameter(W)
    gradients = stand_alone(tg.explain(J := np.sum((w @ X - Y) ** 2)))
    J.backward()
    np.testing.assert_allclose(gradients(w=W)["dw"], w.grad)
    np.testing.assert_allclose(gradients(w=W, Y=1 - Y)["dw"], 2 * (W @ X - 1 + Y) @ X.T)


def test_so_is_data_that_entered_only_within_an_operand():
    w, mask = tg.parameter(Y), 3 * Y
    gradients = stand_alone(tg.explain(np.sum(w * (1 - Y) * (2 + mask))))
    np.testing.assert_allclose(gradients(w=Y)["dw"], 2 - 2 * Y)
    with pytest.raises(AssertionError, match="mask may be computed from Y: pass it too"):
        gradients(w=Y, Y=1 - Y)


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("wrap", [np.asarray, tg.Tensor])
def test_an_index_into_a_large_tensor_that_is_filled(source, wrap):
    program = """
out = tg.array(np.zeros(5000))
out[rows] = w
J = np.sum(out * np.arange(5000.0)) + np.sum(w[rows])
tg.label({"w": w, "rows": rows, "J": J})
"""
    variables = {"w": tg.parameter([1.0, 2.0]), "rows": wrap([1, 0])}
    gradients = stand_alone(tg.explain(execute(program, variables, source)["J"]))
    assert list(gradients(w=np.ones(2), rows=np.array([1, 0]))["dw"]) == [2, 1]
    with pytest.raises(AssertionError):
        gradients(w=np.ones(2), rows=np.array([0, 1]))


def test_an_assignment_needs_only_numpy():
    program = "Z = W * X\nZ[[0, 1], [1, 3]] = 0\nJ = np.sum(np.sin(Z))"
    d = check(execute(program, {"W": tg.parameter(2.0), "X": X})["J"])
    assert "tinygraph" not in d.source() and "Z = assigned(W * X, np.s_[" in str(d.worked())


def test_guards_against_nan():
    A = tg.parameter([[0.3, 0.6]], "A")
    gradients = stand_alone(tg.explain(tg.log_loss(A, np.array([[0.0, 1.0]])), exact=True))
    assert gradients(A=np.array([[0.0, 1.0]]))["dA"].tolist() == [[0.5, -0.5]]
    gradients = stand_alone(tg.explain(np.sum(np.where(A > 0, np.sqrt(A), 0))))
    with pytest.raises(AssertionError, match="NaN"):
        gradients(A=np.array([[-1.0, 1.0]]))


@pytest.mark.parametrize(
    ("loss", "follows"),
    [
        ("np.sum(Z**2) / X.shape[1]", True),
        ("np.sum(Z**2) / m + np.sum(Z) / (2 * m)", True),
        ("np.sum(Z**2) / 6", False),
        ("np.mean(Z**2) + decay * np.sum(W**2)", False),
        ("np.mean(Z**2) + np.sum(W**2) / np.sqrt(X.size)", False),
        ("np.mean((Z - np.mean(Z)) ** 2)", False),
    ],
)
def test_another_number_of_examples(loss, follows):
    program = f"""
def loss(W, X):
    m = X.shape[1]
    Z, decay = W @ X, 0.3 / m
    return {loss}
J = loss(W, X)
"""
    variables = execute(program, {"W": tg.parameter(W), "X": X})
    gradients = stand_alone(tg.explain(variables["J"]))
    if follows:
        right = tg.grad(variables["loss"])(W, X[:, :4])
        np.testing.assert_allclose(gradients(W=W, X=X[:, :4])["dW"], right)
    else:
        with pytest.raises(AssertionError):
            gradients(W=W, X=X[:, :4])


def test_a_condition_that_python_and_an_op_both_read():
    body = "c = np.sum(W * W) < 1\n    J = np.sum(np.where(c, Z, Z**2) ** (2 if c else 3))"
    assert outcome(recorded(body, source=False), "W")
