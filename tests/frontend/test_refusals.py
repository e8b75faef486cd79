"""A refusal names the one remedy that fits the user's line, in the last line of the traceback."""

import io
import math
import statistics
import sys
import traceback

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from oracles import assert_close

import tinygraph as tg
import tinygraph.numpy as tnp

REMEDIES = {
    ".value": [
        "np.asarray(t)", "np.random.choice(2, p=t)", "np.unique(t.detach())",
        "np.save(io.BytesIO(), t)",
    ],
    ".item()": ["float(t[0])"],
    "tg.array": [
        "np.array([t, t])", "np.array([t[0], t[1]])", "np.mean([t[0], t[1]])", "np.exp([t[0]])",
        "array[0] = t[0]", "array[:] = t", "array[0] += t[0]", "array.fill(t[0])",
        "np.exp(t, out=array)", "tg.Tensor([t[0], t[1]])", "np.add.at(array, [0, 0], t)",
    ],
    "array = array + t": ["array += t"],
    "X @ W": ["array.dot(t)", "(2 * array).T.dot(t)", "(array\n  .dot(t))"],
    "np.exp(": ["math.exp(t[0])", "exp(t[0])"],
    "np.mean(": ["statistics.fmean(t)"],
    "tg.record": ["math.lgamma(t[0])", "tg.grad(math.sin)(1.0)"],
    "tinygraph.numpy": [
        "np.float64(t[0])", "np.r_[1, t]", "np.full(2, t[0])", "np.vectorize(abs)(t)",
    ],
    "tinygraph.scipy": [
        "scipy.special.logsumexp(t)", "lse(t)", "scipy.stats.norm.logpdf(array, t[0])",
    ],
    "@tg.primitive": [
        "np.fft.fft(t)", "np.histogram(t)", "scipy.integrate.quad(lambda x: x - t[0], 0, 3)",
        "tg.record(lambda t: scipy.stats.skew(t))(t)", "tnp.poly1d(t).coeffs + tnp.roots(t)",
    ],
    ".to_numpy()": ["frame * t", "frame @ t", "frame['c'] = t", "frame.loc[0, :] = t"],
    "mu + sigma * noise": ["np.random.normal(t)", "np.random.default_rng(0).normal(0, t[0])"],
    "rng.permutation": ["np.random.default_rng(3).shuffle(np.outer(t, t))"],
    ".reshape((2, 1))": ["t.shape = 2, 1"],
    "int()": ["tg.record(lambda t: set(t))(t)"],
}  # fmt: skip


def scope():
    frame, t = pd.DataFrame({"a": [1.0, 2], "b": [0.5, 1]}), tg.parameter([0.25, 0.75])
    names = {"array": np.ones(2), "exp": math.exp, "lse": scipy.special.logsumexp}
    libraries = {"np": np, "tnp": tnp, "tg": tg, "math": math, "statistics": statistics}
    return {**names, **libraries, "io": io, "scipy": scipy, "frame": frame, "t": t}


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    ("line", "remedy"), [(line, remedy) for remedy, lines in REMEDIES.items() for line in lines]
)
def test_one_remedy_in_the_last_line(line, remedy):
    tracer = sys.gettrace()
    with pytest.raises((TypeError, ValueError, AttributeError)) as caught:
        exec(line, scope())
    last = traceback.format_exception(caught.value)[-1]
    assert [words for words in REMEDIES if words in last] == [remedy], last
    assert sys.gettrace() is tracer


def test_under_grad_the_remedy_keeps_the_gradient():
    with pytest.raises(TypeError, match=r"leave float\(\) out$"):
        tg.grad(lambda x: float(x))(1.0)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tg.Tensor([1, 2]).requires_grad = True", "holds int64, which cannot hold a gradient"),
        ("t + None", "objects of type NoneType"),
        ("t * array.astype(object)", "of type float: convert it with .astype(float)"),
        ("tg.grad(np.sum)(sys)", "objects of type module"),
        ("tg.grad(np.sum, array)", "as in tg.grad(f)(x)"),
        ("tg.hessian(np.sum, 'x')", "the position of an argument"),
        ("tg.vmap(lambda x: x[0] if x[0] else x)(np.eye(2)[::-1])", "the shapes (2,) and ()"),
    ],
)
def test_an_error_names_its_cause(line, words):
    with pytest.raises((TypeError, ValueError)) as caught:
        exec(line, {**scope(), "sys": sys})
    assert words in str(caught.value)


def test_a_debugger_goes_on_after_a_refusal():
    events, other = [], sys.gettrace()

    def debugger(frame, event, arg):
        if frame.f_code is fill.__code__:
            events.append(event)
            return debugger

    def fill(array, t):
        array[0] = t

    sys.settrace(debugger)
    try:
        with pytest.raises(ValueError, match="array that you fill"):
            fill(np.ones(2), tg.parameter(1.0))
        assert sys.gettrace() is debugger and events == ["call", "line", "exception", "return"]
    finally:
        sys.settrace(other)


def test_what_loses_no_gradient_is_not_refused():
    t = tg.parameter([0.25, 0.75])
    assert "%.2f" % t[0] == "0.25"  # noqa: UP031
    assert_close(np.lexsort((-t,)), np.array([1, 0]), 0)
    assert np.linalg.matrix_rank(np.outer(t, t)) == 1 and not np.signbit(t).any()


def test_a_function_that_writes_to_an_array_leaves_it_alone():
    array = np.ones(2)
    with pytest.raises(TypeError):
        np.putmask(array, [True, True], tg.parameter([5.0, 6.0]))
    assert array.tolist() == [1, 1]


def test_an_integer_counts_and_is_a_key_as_in_numpy():
    i = np.argmax(tg.parameter([0.0, 1.0, 2.0]))
    assert ([7] * i, i * "a", {2: "two"}[i], len({i, i + 0})) == ([7, 7], "aa", "two", 1)
