"""`tinygraph.scipy` against SciPy at the edges. The op table has the ordinary values and slopes."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy
from oracles import assert_close, numerical_gradient

import tinygraph as tg
import tinygraph.scipy
from tinygraph.scipy import linalg, special, stats

METHODS = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"]


@pytest.mark.parametrize("name", ["integrate", "linalg", "signal", "special", "stats", "optimize"])
def test_every_name_stands_for_scipys_own(name):
    ours, theirs = getattr(tinygraph.scipy, name), getattr(scipy, name)
    assert ours.__all__ == theirs.__all__
    for key in theirs.__all__:
        found, wanted = getattr(ours, key), getattr(theirs, key)
        assert found is wanted or found.__wrapped__ is wanted, key


def test_without_tensors_the_results_are_scipys():
    from tinygraph.scipy.spatial.distance import cdist

    assert cdist([[1.0]], [[3.0]]).tolist() == [[2]]
    assert type(special.logsumexp([1j, 2])) is np.complex128
    frozen = stats.norm(1, 2)
    assert type(frozen) is type(scipy.stats.norm(1, 2))
    assert (frozen.mean(), frozen.cdf(1)) == (1, 0.5)
    assert tg.grad(pickle.loads(pickle.dumps(frozen)).logpdf)(3.0) == -0.5


def test_a_distribution_can_be_imported_as_a_module():
    import tinygraph.scipy.stats.multivariate_normal as mvn

    assert tg.grad(mvn.logpdf)(np.array([1.0, 2.0]), np.zeros(2)).tolist() == [-1, -2]


def test_scipy_is_optional():
    code = "import sys; sys.modules['scipy'] = None; import tinygraph.numpy, tinygraph as tg; "
    code += "assert tg.grad(tinygraph.numpy.sinc)(0.0) == 0"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("norm", ()), ("expon", ()), ("gamma", (0.5,)), ("gamma", (1,)), ("gamma", (300,)),
        ("gamma", (-1,)), ("chi2", (2,)), ("t", (0.3,)), ("t", (1e9,)), ("t", (np.inf,)),
        ("beta", (1, 1)), ("beta", (0.5, 2)), ("beta", (0, 1)), ("invgamma", (2.5,)),
        ("lognorm", (0.5,)), ("lognorm", (-1,)), ("weibull_min", (0.5,)), ("weibull_min", (1,)),
        ("weibull_min", (2,)), ("logistic", ()), ("laplace", ()), ("cauchy", ()), ("gumbel_r", ()),
    ],
)  # fmt: skip
def test_tails_edges_and_parameters_out_of_range(name, shapes):
    x = np.array([-1e4, -30, -1, 0, 1e-9, 0.3, 1, 2, 30, 500, np.nan])
    x = x[1:] if name == "laplace" else x  # there, SciPy's logpdf underflows
    for method in METHODS:
        for scale in (1, 2.0, -1.0):
            got = getattr(getattr(stats, name), method)(tg.parameter(x), *shapes, scale=scale)
            wanted = getattr(getattr(scipy.stats, name), method)(x, *shapes, scale=scale)
            np.testing.assert_allclose(got.value, wanted, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        *[("poisson", [mu]) for mu in (0, 2, 900, -1)],
        *[("bernoulli", [p]) for p in (0, 0.3, 1, 2)],
        *[("binom", shapes) for shapes in ([3, 0.3], [0, 0.3], [5, 0], [3, 1], [2.5, 0.3])],
        *[("nbinom", shapes) for shapes in ([2.5, 0.3], [3, 1], [0, 0.3])],
    ],
)
def test_counts_and_what_lies_between_and_outside_them(name, shapes):
    k = np.array([-1, -0.5, 0, 0.5, 1, 3, 4, 1000, np.nan])
    for method in [m.replace("pdf", "pmf") for m in METHODS]:
        got = getattr(getattr(stats, name), method)(k, *shapes[:-1], tg.parameter(shapes[-1]))
        wanted = getattr(getattr(scipy.stats, name), method)(k, *shapes)
        wanted += 0 * getattr(scipy.stats, name).pmf(0, *shapes)  # its logcdf misses a bad shape
        np.testing.assert_allclose(got.value, wanted, rtol=1e-9, atol=1e-15, err_msg=method)


def test_slopes_where_the_plain_formula_gives_nan():
    assert tg.grad(stats.norm.logcdf)(-1e8) == pytest.approx(1e8)
    assert tg.hessian(special.log_ndtr)(50.0) == 0
    assert_close(
        tg.elementwise_grad(special.rgamma)(np.array([0, -1, -2.0])), [np.array([1, -1, 2])], 1e-14
    )
    assert tg.elementwise_grad(stats.gamma(2).pdf)(np.array([-1.0, 1.0])).tolist() == [0, 0]
    unweighted = tg.grad(special.logsumexp)(np.array([0, 1000.0]), b=np.array([1, 0]))
    assert unweighted.tolist() == [1, 0]


def test_a_singular_normal_distribution():
    cov, x = np.diag([2.0, 1, 0]), np.array([[1.0, 2, 0], [1, 2, 1]])
    f = lambda x: stats.multivariate_normal.logpdf(x, None, cov, allow_singular=True)
    assert_close(f(tg.parameter(x)), f(x), 1e-14)
    assert_close(tg.grad(f)(x[0]), np.array([-0.5, -2, 0]), 1e-14)
    with pytest.raises(np.linalg.LinAlgError):
        stats.multivariate_normal.logpdf(tg.parameter(x), None, cov)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: special.gammainc(a, 1.0),
        lambda a: special.jv(a, 1.0),
        lambda a: special.polygamma(a, 1.0),
        lambda a: stats.t.cdf(1.0, a),
        lambda a: stats.beta(1, a).logsf(0.5),
    ],
)
def test_a_parameter_without_a_derivative_is_an_error(f):
    with pytest.raises(TypeError, match="no derivative by the"):
        tg.grad(f)(2.0)
    assert f(tg.stop_gradient(tg.parameter(2.0))).item() == pytest.approx(f(2.0))


def test_the_gradient_of_expm_is_accurate_for_a_large_upstream_gradient():
    A = np.array([[0.1, 0.7], [-0.4, 0.2]])
    f = lambda A: 1e30 * linalg.expm(A)[0, 1]
    assert_close(tg.grad(f)(A), numerical_gradient(f, [A]), 1e-8)


def test_check_finite_is_honoured():
    A = tg.parameter([[1, np.nan], [0, 1]])
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.solve_triangular(A, np.ones(2), lower=True)
    x = linalg.solve_triangular(A, np.ones(2), lower=True, check_finite=False)
    assert x.value.tolist() == [1, 1]


def test_a_recorded_kernel_has_a_gradient_though_its_diagonal_is_at_distance_zero():
    from scipy.spatial.distance import cdist

    X = np.random.default_rng(0).normal(size=(5, 2))

    def fit(scales, metric="euclidean"):
        r = cdist(X / scales, X / scales, metric)
        return np.linalg.slogdet((1 + r) * np.exp(-r) + cdist(X, X, "cosine").dot(np.eye(5)))[1]

    scales = np.array([0.5, 2.0])
    assert_close(tg.grad(tg.record(fit))(scales), numerical_gradient(fit, [scales]), 1e-6)
    with pytest.raises(TypeError, match="gradient"):
        tg.grad(tg.record(fit))(scales, "cosine")
