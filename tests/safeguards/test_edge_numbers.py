"""Saturation, singular points, kinks and ties: eagerly, and compiled by both back ends."""

import warnings

import numpy as np
import pytest
from oracles import assert_close
from scipy.special import expit, softmax, xlogy

import tinygraph as tg

inf, nan = np.inf, np.nan

# NumPy's own word on the forward pass, such as sqrt(-1), is not what is tested here.
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


@pytest.fixture(params=["eager", "numpy", "native"])
def run(request):
    """Calls f at a harmless point first, so that compiled code meets the hard one on a replay."""

    def run(f, x):
        x = np.asarray(x, getattr(x, "dtype", float))
        if request.param != "eager":
            f = tg.jit(f, backend=request.param)
            f(np.linspace(0.3, 0.9, x.size, dtype=x.dtype).reshape(x.shape) ** 3)
        return f(x)

    return run


def written_out(a, y):
    return -np.mean(y * np.log(a) + (1 - y) * np.log(1 - a))


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: tg.log_loss(tg.sigmoid(z), y),
        lambda z, y: written_out(tg.sigmoid(z), y),
        lambda z, y: written_out(1 / (1 + np.exp(-z)), y),
        lambda z, y: written_out(expit(z), y),
        lambda z, y: np.mean(np.log(1 + np.exp(z)) - y * z),
        lambda z, y: np.mean(np.logaddexp(0, z) - y * z),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturated_loss_with_the_wrong_label(run, loss, dtype):
    z = np.array([17, -17, 40, -40, 1000, -1000], dtype)
    y = (z < 0).astype(dtype)
    value, gradient = run(tg.value_and_grad(lambda z: loss(z, y)), z)
    assert_close((value, gradient), (np.abs(z).mean(), (expit(z) - y) / 6), 1e-6, same_dtype=True)


@pytest.mark.parametrize(
    "probabilities", [lambda z: tg.softmax(z, 0), lambda z: np.exp(z) / np.sum(np.exp(z), 0)]
)
def test_saturated_softmax(run, probabilities):
    z, y = np.array([[1000.0], [-1000.0], [0.0]]), np.array([[0.0], [1.0], [0.0]])
    for loss in (lambda a: -np.sum(y * np.log(a)), lambda a: tg.cross_entropy(a, y)):
        got = run(tg.value_and_grad(lambda z, loss=loss: loss(probabilities(z))), z)
        assert_close(got, (2000.0, softmax(z, 0) - y), 1e-12)


@pytest.mark.parametrize("loss", [tg.log_loss, written_out])
def test_gradient_of_the_probabilities_under_the_stable_loss(loss):
    z, y = tg.parameter([0.3, -2.0, 1000, -1000, 1000]), np.array([1.0, 0, 1, 0, 0])
    a = tg.sigmoid(z)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loss(a, y).backward()
        wanted = np.array([-1 / expit(0.3), 1 / (1 - expit(-2.0)), -1, 1, inf]) / 5
        assert_close(a.grad, wanted, 1e-12)


@pytest.mark.parametrize("wrap", [np.array, tg.parameter])
def test_losses_refuse_what_is_no_probability(wrap):
    with pytest.raises(ValueError, match=r"labels in \[0, 1\]"):
        tg.log_loss(tg.sigmoid(wrap([0.5, 0.5])), [-1, 1])
    with pytest.raises(ValueError, match=r"probabilities in \[0, 1\]"):
        tg.log_loss(wrap([0.5, 1.5]), [0, 1])
    with pytest.raises(ValueError, match="transpose the labels"):
        tg.mean_squared_error(wrap(np.ones((1, 3))), np.ones((3, 1)))


SINGULAR = [
    # A branch that is not taken contributes nothing, whatever leaves it out.
    ("np.where(x > 0, np.sqrt(x), 0)", [-1, 0, 4], [0, 0, 0.25]),
    ("np.select([x > 0], [np.log(x)])", [-1, 0, 4], [0, 0, 0.25]),
    ("np.sqrt(x)[1:]", [0, 4], [0, 0.25]),
    ("np.mean(x[x > 0.5])", [1, 1, 4], [1 / 3] * 3),  # one entry passed at the first call
    ("np.sqrt(x)[x > 0]", [-1, 0, 4], [0, 0, 0.25]),
    ("np.concatenate([np.sqrt(x), x])[1:]", [0, 4], [1, 1.25]),
    ("np.stack([np.log(x), x])[1]", [0, 4], [1, 1]),
    ("np.sqrt(x).at[0].set(1)", [0, 4], [0, 0.25]),
    ("np.nansum(np.sqrt(x))", [-1, 4], [0, 0.25]),
    ("np.nanmax(np.sqrt(x))", [-1, 0, 4], [0, 0, 0.25]),
    ("np.nan_to_num(np.sqrt(x))", [-1, 4], [0, 0.25]),
    ("np.fmax(np.sqrt(x), 1)", [-1, 4], [0, 0.25]),
    ("np.max(np.sqrt(x))", [0, 4], [0, 0.25]),
    ("np.median(np.log(x))", [0, 4, 5], [0, 0.25, 0]),
    ("np.clip(np.log(x), -5, 5)", [0, 4], [0, 0.25]),
    ("np.sqrt(np.maximum(x, 0))", [-1, 4], [0, 0.25]),
    ("np.sqrt(tg.relu(x))", [-1, 4], [0, 0.25]),
    ("np.cumsum(np.sqrt(x))[0]", [4, 0], [0.25, 0]),
    ("np.triu(np.log(x), 1)", [[0, 4], [0, 0]], [[0, 0.25], [0, 0]]),
    ("np.diag(np.log(x))", [[2, 0], [0, 4]], [[0.5, 0], [0, 0.25]]),
    ("np.sqrt(np.diag(x))", [1, 4], [0.5, 0.25]),
    ("np.sqrt(np.pad(x, 1))", [1, 4], [0.5, 0.25]),
    ("np.max(x[:, None] * [[1, np.nan], [2, 3]], 0)[0]", [1, 1], [0, 2]),
    # Squares that leave the range of floats
    ("np.linalg.norm(x)", [3e-200, 4e-200], [0.6, 0.8]),
    ("np.linalg.norm(x, axis=1)", [[3e200, 4e200], [3, 4]], [[0.6, 0.8]] * 2),
    ("np.linalg.norm(x, 3)", [1e200, 0], [1, 0]),
    ("np.std(x)", [3e-200, 4e-200], [-0.5, 0.5]),
    ("np.arctan2(x[0], x[1]) * 25e200", [3e200, 4e200], [4, -3]),
    ("(np.arcsinh(x) + np.arccosh(x + 1)) * 1e200", [1e200], [2]),
    # Lengths at zero
    ("np.linalg.norm(x)", [0, 0], [0, 0]),
    ("np.linalg.norm(x) ** 2", [0, 0], [0, 0]),
    ("np.linalg.norm(x, 3)", [0, 0], [0, 0]),
    ("np.linalg.norm(x, axis=1)", [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    ("np.hypot(x[0], x[1])", [0, 0], [0, 0]),
    ("np.std(x)", [0.1, 0.1, 0.1], [0, 0, 0]),
    ("np.std(x, 0, ddof=1)", [[0.7, 1]] * 7, [[0, 0]] * 7),
    ("np.nanstd(x)", [0.1, 0.1, nan, 0.1], [0, 0, 0, 0]),
    # Zeros in products and powers
    ("np.prod(x)", [2, 0, 3], [0, 6, 0]),
    ("np.prod(x)", [2, 0, 0], [0, 0, 0]),
    ("np.prod(x) * 1e200", [1e-200, 1e-200], [1, 1]),
    ("np.cumprod(x)", [2, 0, 3, 0], [1, 8, 0, 0]),
    ("np.linalg.det(x)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    ("x ** 0", [0], [0]),
    ("x ** 1", [0], [1]),
    ("x ** 2", [0], [0]),
    ("x[0] ** x[1]", [0, 2.5], [0, 0]),
    ("np.polyval([7, 2, 3, 5], x)", [0], [3]),
    ("xlogy(np.array([0.0, 2]), x)", [0, 4], [0, 0.5]),
    ("np.sinc(x)", [0], [0]),
    # Ties and kinks
    ("np.max(x)", [3, 1, 3], [0.5, 0, 0.5]),
    ("np.min(x, 0)", [[1, 1], [1, 2]], [[0.5, 1], [0.5, 0]]),
    ("np.maximum(x[0], x[1])", [2, 2], [0.5, 0.5]),
    ("np.fmin(x[0], x[1])", [2, 2], [0.5, 0.5]),
    ("np.maximum(x, x)", [2], [1]),
    ("np.clip(x, 0, 1)", [0, 0.5, 1, 2], [0.5, 1, 0.5, 0]),
    ("tg.relu(x)", [0], [0]),
    ("np.abs(x)", [0], [0]),
    # Entries of no weight
    ("tg.logsumexp(x)", [-inf, 1, 1], [0, 0.5, 0.5]),
    ("tg.logsumexp(x)", [-inf, -inf], [0, 0]),
    ("tg.softmax(x, 0)[1]", [-inf, 1, 1], [0, 0.25, -0.25]),
    ("tg.log_softmax(x, 0)[1]", [-inf, 1, 1], [0, 0.5, -0.5]),
    ("np.logaddexp(x[0], x[1])", [-inf, 1], [0, 1]),
    ("np.logaddexp(np.logaddexp(x[0], x[1]), x[2])", [-inf, -inf, 1], [0, 0, 1]),
    # Equal eigenvalues
    ("np.linalg.eigh(x)[0] ** 2", np.eye(2), 2 * np.eye(2)),
    ("np.linalg.norm(x, 'nuc')", np.eye(2), np.eye(2)),
]


def summed(expression):
    return eval(f"lambda x: np.sum({expression})", {"np": np, "tg": tg, "xlogy": xlogy})


@pytest.mark.parametrize(("expression", "x", "wanted"), SINGULAR, ids=str)
def test_gradient_at_a_singular_point(run, expression, x, wanted):
    assert_close(run(tg.grad(summed(expression)), x), np.array(wanted), 1e-14)


@pytest.mark.parametrize(
    ("expression", "x", "wanted"),
    [
        ("np.linalg.norm(x) ** 2", [0, 0], 2 * np.eye(2)),
        ("np.square(np.std(x))", [1, 1], [[0.5, -0.5], [-0.5, 0.5]]),
        ("np.prod(x)", [2, 0, 0], [[0, 0, 0], [0, 0, 2], [0, 2, 0]]),
        ("np.prod(x)", [1e-12, 3], [[0, 1], [1, 0]]),
        ("np.cumprod(x)", [0, 0, 3], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
        ("np.linalg.det(x.reshape(2, 2))", [0] * 4, np.fliplr(np.diag([1, -1, -1, 1]))),
        ("x ** 2 + x ** 1 + x ** 0", [0], [[2]]),
        ("x ** np.arange(4)", [0], [[2]]),
        ("np.where(x > 0, np.sqrt(x), 0)", [-1, 1], [[0, 0], [0, -0.25]]),
        ("np.where(x > 0, x ** 1.5, 0)", [0, 1], [[0, 0], [0, 0.75]]),
        ("np.linalg.norm(x[:, None, None] - x[:, None], axis=2)[0, 1]", [0, 1], np.zeros((2, 2))),
        ("np.abs(x) ** 2", [0], [[2]]),
        ("np.sinc(x)", [0], [[-(np.pi**2) / 3]]),
        ("tg.logsumexp(x)", [-inf, 1, 1], [[0, 0, 0], [0, 0.25, -0.25], [0, -0.25, 0.25]]),
        ("np.log(1 + np.exp(x))", [1000, 0], [[0, 0], [0, 0.25]]),
    ],
    ids=str,
)
def test_hessian_at_a_singular_point(run, expression, x, wanted):
    assert_close(run(tg.hessian(summed(expression)), x), np.array(wanted), 1e-14)


@pytest.mark.parametrize(
    ("transform", "expression", "x"),
    [
        (tg.grad, "np.sqrt(x) ** 2", [0, 1]),
        (tg.grad, "tg.relu(x @ [[1, np.nan], [2, 3]])", [1, 1]),
        (tg.grad, "np.maximum(np.sqrt(x), 0)", [-1, 1]),
        (tg.grad, "np.max(np.sqrt(x))", [-1, 1]),
        (tg.grad, "np.cbrt(x) ** 3", [0, 1]),
        (tg.grad, "np.linalg.eigh(x)[1]", np.eye(2)),
        (tg.grad, "np.linalg.svd(x).U", [[1], [2], [4]]),
        (tg.hessian, "np.linalg.norm(x)", [0, 0]),
        (tg.hessian, "np.linalg.norm(x) * np.linalg.norm(x)", [0, 0]),
        (tg.hessian, "np.hypot(x[0], x[1]) ** 2", [0, 0]),
        (tg.hessian, "np.std(x)", [0.1, 0.1, 0.1]),
    ],
)
def test_an_undecided_derivative_is_never_a_silent_number(run, transform, expression, x):
    with pytest.warns(tg.NumericalWarning):
        assert not np.isfinite(run(transform(summed(expression)), x)).all()


def test_one_warning_names_the_op_its_tensor_and_the_line(run):
    def f(x):
        root = np.sqrt(x).named("root")
        return np.sum(np.tanh(root) * 2)

    with pytest.warns(tg.NumericalWarning) as caught:
        assert run(tg.grad(f), [0, 1])[0] == inf
    (message,) = [str(w.message) for w in caught if w.category is tg.NumericalWarning]
    assert "derivative of sqrt, which made root" in message
    assert "test_edge_numbers.py" in message
    assert 'root = np.sqrt(x).named("root")' in message


@pytest.mark.parametrize("copies", [1, 9])
def test_a_jacobian_warns_once_and_keeps_its_finite_entries(copies):
    with pytest.warns(tg.NumericalWarning) as caught:
        J = tg.jacobian(lambda x: np.tile(np.sqrt(x), copies))(np.array([0.0, 0, 4]))
    assert len(caught) == 1
    assert "sqrt" in str(caught[0].message)
    assert_close(J, np.tile(np.diag([inf, inf, 0.25]), (copies, 1)), 0)


@pytest.mark.parametrize(
    "derivative",
    [
        lambda f, x: tg.jvp(f, (x,), (np.ones(2),)),
        lambda f, x: tg.hessian(f)(x),
        lambda f, x: tg.hvp(f)(x, np.ones(2)),
        lambda f, x: tg.jacobian(tg.hessian(f))(x),
    ],
)
def test_nested_passes_warn_once_and_name_the_users_op(derivative):
    with pytest.warns(tg.NumericalWarning) as caught:
        derivative(lambda x: np.sum(np.sqrt(x).named("root")), np.array([0.0, 1]))
    (message,) = [str(w.message) for w in caught if w.category is tg.NumericalWarning]
    assert "derivative of sqrt, which made root" in message


def test_forward_mode_leaves_out_an_unused_branch():
    f = lambda x: np.where(x > 0, np.sqrt(x), 0)
    assert_close(tg.jvp(f, (np.array([-1.0, 0, 4]),), (np.ones(3),))[1], np.array([0, 0, 0.25]), 0)


@pytest.mark.parametrize("rows", [1, 2])
@np.errstate(invalid="ignore")
def test_a_zero_in_a_matrix_product_does_not_hide_a_nan(rows):
    zeros, weights = np.zeros((rows, 1)), np.array([[np.nan, 1.0]])
    assert np.isnan((zeros @ tg.parameter(weights)).value).tolist() == [[True, False]] * rows
