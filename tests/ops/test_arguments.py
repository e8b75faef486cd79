"""Unusual but legal arguments give what NumPy gives."""

import numpy as np
import pytest
import scipy.stats
from op_table import NAMES
from oracles import assert_close

import tinygraph as tg
import tinygraph.numpy

X = np.array([[0.3, -1.2, 0.7], [1.1, 0.4, -0.6]])


def assert_as_numpy(expression, x):
    f = eval(f"lambda x: ({expression})", {**NAMES, "tnp": tinygraph.numpy})
    tensor = tg.parameter(x) if x.dtype.kind == "f" else tg.Tensor(x)
    assert_close(f(tensor), f(x), 1e-6 if x.dtype == np.float32 else 1e-13, same_dtype=True)


@pytest.mark.parametrize(
    "expression",
    [
        "np.sum(x, 0, keepdims=np._NoValue), np.max(x, initial=np._NoValue)",
        "np.sum(x, 0, None, None, True), np.max(x, 0, None, True), np.std(x, 0, None, None, 1)",
        "np.nanmax(x, 0, None, True), np.argmax(x, 0, None), np.round(x, 1, None)",
        "np.take(x, [7], 1, None, 'clip'), np.quantile(x, 0.3, 0, None, False, 'lower')",
        "np.median(x, overwrite_input=False), np.sort(x, order=None), np.copy(x, subok=False)",
        "written(x, lambda t: np.cumsum(x, -1, None, t))",
        "written(x, lambda t: np.dot(x, np.ones((3, 3)), t))",
    ],
)
def test_arguments_by_position_and_defaults_spelled_out(expression):
    assert_as_numpy(expression, X)


@pytest.mark.parametrize(
    ("expression", "x"),
    [
        ("np.insert(x, 0, 2.5), np.insert(x, [1], [7])", np.uint8([3, 1, 2])),
        ("np.linspace(x, x[::-1], 3), special.log_expit(x), np.vecdot(x, x)", np.uint32([3, 1])),
        ("np.quantile(x, 0.5, method='lower')", np.array([3, 1, 2, 5])),
        ("np.sum(x, initial=-1), np.prod(x, initial=3)", np.array([True, True])),
        ("np.einsum('i->', x), np.pad(x, 2, 'mean')", np.array([True, False, False])),
        ("tnp.r_[x, 2], tnp.c_[x[0], 2]", np.array([True, False])),
        ("tnp.array([x, [1, 300]])", np.int8([1, 2])),
        ("np.select([x > 0, x > -1], [x, 2])", np.float32(X)),
        ("np.average(x, 1, np.float32([0.1, 0.7, 1.3]))", X),
        ("tnp.vectorize(abs, otypes=[float])(x), tnp.vectorize(abs, otypes='f')(x[:0])", X),
        ("np.zeros_like(x, order='F'), tnp.full((2, 3), x[0], order='F')", X),
        ("written(x, lambda t: np.put(t, [], []))", X),
        ("np.exp(np.logaddexp.reduce(x))", np.empty((0, 2))),
    ],
)
def test_values_and_dtypes(expression, x):
    assert_as_numpy(expression, x)


def test_a_variance_in_integers_is_refused():
    with pytest.raises(TypeError, match="must be a float"):
        np.var(tg.parameter(X), dtype=int)


def test_a_frozen_normal_stays_singular_under_record():
    normal = scipy.stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True)
    slope = tg.grad(tg.record(lambda t: normal.logpdf(t * np.ones(2))))(0.5)
    assert_close(slope, -0.5, 1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", [np.nanvar, np.nanstd])
@pytest.mark.parametrize("settings", [{"ddof": 2}, {"correction": 3, "keepdims": True}])
def test_too_few_entries_beside_nan_give_nan(function, settings):
    x = np.array([[1, 2, np.nan, np.nan], [1, 2, 4, 8]], np.float32)
    got = function(tg.parameter(x), 1, **settings).value
    np.testing.assert_allclose(got, function(x, 1, **settings), rtol=1e-6, strict=True)
