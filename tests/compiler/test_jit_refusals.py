"""What cannot be replayed is an error, or runs as the plain function; it is never frozen."""

import gc
import pickle
import random
import sys

import numpy as np
import pytest
from jit_checks import define, never_uncompiled, uncompiled
from oracles import assert_close

import tinygraph as tg
from tinygraph.compiler.errors import JitError

pytest_plugins = ["jit_checks"]
X = np.array([1.0, -2.0, 3.0])


def function(setup, body):
    return define(f"{setup}\ndef f(x):\n {body}")


@pytest.mark.parametrize(
    ("setup", "draw"),
    [
        ("", "np.random.rand()"),
        ("from numpy.random import rand", "rand()"),
        ("from numpy import random as r", "r.normal()"),
        ("import random", "random.random()"),
        ("from random import random", "random()"),
        ("from random import gauss", "gauss(0, 1)"),
        ("import random; r = random.Random(0)", "r.random()"),
        ("import random", "random.Random().random()"),
        ("import secrets", "secrets.randbelow(10)"),
        ("r = np.random.default_rng(0)", "r.random()"),
        ("r = np.random.default_rng(0).normal", "r()"),
        ("r = {'g': [np.random.RandomState(0)]}", "r['g'][0].rand()"),
        ("r = np.random.PCG64(0)", "np.random.Generator(r).random()"),
        ("", "np.random.default_rng().random()"),
        ("", "np.random.RandomState().rand()"),
        ("import scipy.stats", "scipy.stats.uniform.rvs()"),
    ],
)
@pytest.mark.parametrize("use", ["x * {}", "-x if {} > 1e30 else x"], ids=["seen", "rare branch"])
def test_a_random_draw(setup, draw, use):
    fast = tg.jit(function(setup, "return " + use.format(draw))["f"])
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    with pytest.raises(JitError, match=r"draws random numbers.*pass them as an argument"):
        fast(X)
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before


def test_seeding_the_global_generator_is_never_skipped():
    def f(x):
        np.random.seed(0)
        return x * np.random.rand()

    expected, fast = f(X), tg.jit(f)  # the trace will leave the generator where it stands now
    assert_close(fast(X), expected, 0)
    np.random.rand()
    with pytest.raises(JitError, match="draws random numbers"):
        fast(X)


@never_uncompiled
def test_a_generator_that_is_seeded_inside_is_a_constant(jit):
    f = lambda x: x * np.random.default_rng(0).normal(size=3)
    assert_close(jit(f)(X), f(X), 0)


@pytest.mark.parametrize(
    ("setup", "change", "state", "name"),
    [
        ("a = []", "a.append(x)", "a", "a"),
        ("a = [0] * 20", "a[3] = x.sum().item()", "a", "a"),
        ("a = {'k': []}", "a['k'].append(1)", "a", "a"),
        ("a = {}", "a['Z'] = x", "a", "a"),
        ("a = set()", "a.add(1)", "a", "a"),
        ("import collections; a = collections.deque([0], 1)", "a.append(x)", "a", "a"),
        ("a = np.zeros(3)", "a[0] += 1", "a", "a"),
        ("a = np.zeros(30_000)", "a[0] += 1", "a", "a"),
        ("a = 0", "global a; a += 1", "a", "a"),
        ("", "global a; a = x", "'a' in globals()", "a"),
        ("a = lambda: 0; a.calls = 0", "a.calls += 1", "vars(a)", "calls"),
        ("class A: pass\na = A()", "a.Z = x", "vars(a)", "Z"),
        ("class A: pass\na = A()", "setattr(a, 'Z' + str(1), x)", "vars(a)", "a"),
        ("class A: n = 0", "A.n += 1", "A.n", "n"),
        ("class A: pass", "A.Z = x", "hasattr(A, 'Z')", "Z"),
        ("class A: __slots__ = ['Z']\na = A()", "a.Z = x", "hasattr(a, 'Z')", "Z"),
        ("def g(x, seen=[]): seen.append(x)", "g(x)", "g.__defaults__", "g"),
        ("def c(n):\n def g():\n  nonlocal n; n += 1\n return g\ng = c(0)", "g()",
         "g.__closure__[0].cell_contents", "n"),
        ("a = []", "a.append(x); np.asarray(x)", "a", "a"),
    ],
)  # fmt: skip
def test_a_change_to_a_python_object_is_refused_and_undone(setup, change, state, name):
    names = function(setup, f"{change}; return x")
    fast, before = tg.jit(names["f"]), repr(eval(state, names))
    for _ in range(2):
        with pytest.raises(JitError, match=f"changes {name}, .* store it outside"):
            fast(X)
        assert repr(eval(state, names)) == before


def test_the_errors_give_the_line_and_leave_the_parameters(jit):
    W, losses, rng = tg.parameter(X), [], np.random.default_rng(0)

    def step(noisy):
        J = np.sum(W * W)
        J.backward()
        W.value = W.value - W.grad
        if noisy:
            return J * rng.normal()
        losses.append(J.item())

    with pytest.raises(JitError, match=r"test_jit_refusals.py:\d+: losses.append\(J.item"):
        jit(step)(False)
    with pytest.raises(JitError, match=r"test_jit_refusals.py:\d+: return J \* rng.normal"):
        jit(step)(True)
    assert (W.value.tolist(), W.grad, losses) == (X.tolist(), None, [])
    assert rng.normal() == np.random.default_rng(0).normal()


@pytest.mark.parametrize(
    ("setup", "body", "words"),
    [
        ("import time", "return x + (time.time() < 0)", "calls time"),
        ("from time import perf_counter as t", "return x + (t() < 0)", "calls perf_counter"),
        ("from datetime import datetime", "return x + (datetime.now().year < 0)", "datetime.now"),
        ("import os", "return x * len(os.getenv('NO_SUCH', 'ab'))", "os.environ"),
        ("import os", "return x * os.path.exists('.')", "calls stat"),
        ("k = 2", "return x * globals()['k']", "calls globals"),
        ("import array; a = array.array('d', [2])", "return x * a[0]", "cannot be watched"),
        ("a = np.array([(2, None)], 'i8,O')", "return x * a[0][0]", "cannot be watched"),
        ("", "return np.asarray(x) * 2", "converting to an array"),
        ("", "return np.array([x[0], x[1]])", "keep it a tensor"),
        ("import math", "return math.exp(x[0])", "converting to a float"),
        ("", "return x.tolist()", "tolist"),
        ("", "return np.histogram(x)[0]", "np.histogram"),
        ("", "try: return x * float(x[0])\n except TypeError: return x", "converting to a float"),
        ("", "try: return np.histogram(x)[0]\n except TypeError: return x", "another way"),
        ("", "return abs(x) if isinstance(x, np.ndarray) else x", "another way"),
        ("", "return abs(x) if type(x) is np.ndarray else x", "another way"),
        ("", "return abs(x) if np.isscalar(x[0]) else x", "another way"),
        ("", "return x if hasattr(x, 'grad') else abs(x)", "another way"),
        ("", "match x:\n  case np.ndarray(): return abs(x)\n return x", "another way"),
        ("import functools; g = functools.singledispatch(lambda x: x)\n"
         "g.register(np.ndarray, lambda x: abs(x))", "return g(x)", "another way"),
        ("", "return x * (1 + isinstance(x, np.ndarray))", "another way"),
        ("", "return x * [1, 2][hasattr(x, 'grad')]", "another way"),
        ("", "return x * len(type(x).__name__)", "another way"),
        ("", "return x * len(x.__class__.__name__)", "another way"),
        ("g = lambda y: isinstance(y, tg.Tensor)", "return x * g(x)", "another way"),
        ("", "return x * sum(map(np.isscalar, x))", "another way"),
        ("from numpy import isscalar as g", "return x * g(x[0])", "under another name"),
        ("import decimal", "return x * decimal.getcontext().prec", "calls getcontext"),
        ("from decimal import Decimal", "return x * float(Decimal(1) / 3)", "cannot be watched"),
        ("", "return x * np.shares_memory(x, x[1:])", "cannot be watched"),
        ("import threading", "return x * threading.active_count()", "calls active_count"),
        ("import sys", "return x * sys.getrecursionlimit()", "calls getrecursionlimit"),
        ("import functools, os; g = functools.partial(os.getpid)", "return x * g()", "getpid"),
        ("import io; text = io.StringIO()", "return x * len(list(text))", "an iterator"),
        ("k = 2", "return x * f.__globals__['k']", "past the guards"),
        ("", "with np.errstate(over='raise'): return x * x", "floating-point errors"),
        ("", "return x * {0: 5, 1: 7}.get(np.argmin(x), 1)", "key of a dict"),
    ],
)  # fmt: skip
def test_what_cannot_be_traced_runs_as_the_plain_function(setup, body, words):
    f = function(setup, body)["f"]
    fast = tg.jit(f)
    with uncompiled(words, "<string>:"):
        for x in (abs(X), X, 2 * X):  # the first could not tell `abs(x)` from `x`
            assert_close(fast(x), f(x), 0)
    with pytest.raises(JitError, match="cannot compile"):
        fast.source(X)


def test_printing_happens_once_a_call(capsys):
    @tg.jit
    def f(x):
        print("step")
        return x

    with uncompiled("calls print", 'print("step")'):
        f(X), f(X), f(X)
    assert capsys.readouterr().out == "step\n" * 3


def test_a_file_is_read_on_each_call(tmp_path):
    fast = tg.jit(lambda x: x * np.load(tmp_path / "k.npy"))
    with uncompiled("calls open"):
        for k in (1, 2):
            np.save(tmp_path / "k.npy", k)
            assert fast(1.0) == k


def test_an_iterator_loses_no_item():
    batches = (k for k in range(5))
    fast = tg.jit(lambda x: x * next(batches))
    with uncompiled("batches, an iterator"):
        assert [fast(1.0) for _ in range(5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("start", [np.zeros(3), np.zeros(())])
def test_an_argument_changed_in_place(start):
    def f(x):
        x += 1

    x, fast = start.copy(), tg.jit(f)
    with uncompiled("x += 1"):
        fast(x), fast(x)
    assert (x == 2).all()


@pytest.mark.parametrize("change", ["d['W'] = d['W'] + 1", "d['W'] += 1", "d['b'] = None"])
def test_a_container_argument_that_is_changed(change):
    f = define(f"def f(d): {change}")["f"]
    mine, theirs = {"W": np.zeros(2)}, {"W": np.zeros(2)}
    with uncompiled("a write to an argument" if "+=" in change else "changes a list or dict"):
        tg.jit(f)(mine), f(theirs)
    assert repr(mine) == repr(theirs)


@never_uncompiled
def test_a_gradient_scaled_through_another_name():
    W = tg.parameter(X)

    def step():
        np.sum(W * W).backward()
        g = W.grad
        g *= 0.25
        W.value = W.value - W.grad

    tg.jit(step)()
    assert_close(W.value, X / 2, 0)


def test_a_loss_on_an_activation_from_outside():
    W = tg.parameter([0.0])
    A = tg.sigmoid(W)
    fast = tg.jit(lambda Y: tg.log_loss(A, Y))
    with uncompiled("computed outside"):
        fast(np.ones(1))
        W.value = 5
        assert_close(fast(np.ones(1)), np.log(2), 1e-14)


@never_uncompiled
def test_a_type_test_that_tracing_does_not_upset(jit, programs):
    def f(x, scale):
        scales = [scale] if isinstance(scale, float) else scale
        return x * sum(scales) if isinstance(scales, list) else -x

    fast = jit(f)
    for scale in (2.0, 2.0, [1.0, 2.0], [2.0, 2.0], 3.0):
        assert_close(fast(X, scale), f(X, scale), 0)
    assert len(programs) == 3


def test_an_interrupted_trace_leaves_nothing_changed():
    W, seen = tg.parameter(1.0), []

    def f():
        W.value = 5
        seen.append(W * 2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tg.jit(f)()
    assert (W.item(), seen, type((W * 2).item())) == (1, [], float)
    assert (sys.getprofile(), gc.isenabled()) == (None, True)


@pytest.mark.parametrize("body", ["W.grad[0] += 5", "W.grad *= 2"])
def test_a_gradient_that_is_changed_in_place_while_another_name_holds_it(body):
    names = define(f"W = tg.parameter(np.zeros(2))\ndef f(): {body}")
    W, fast = names["W"], tg.jit(names["f"])
    for _ in range(3):
        W.grad = np.ones(2)
        fast()
        W.grad = np.ones(2)
        held = W.grad
        fast()
        assert held[0] == W.grad[0] > 1


def test_freezing_a_parameter_inside():
    W = tg.parameter(1.0)
    with uncompiled("sets requires_grad"):
        tg.jit(lambda: setattr(W, "requires_grad", False))()
    assert not W.requires_grad


def test_the_functions_own_error_comes_alone(jit, recwarn):
    with pytest.raises(ValueError, match="matmul"):
        jit(lambda x: tg.Tensor(x) @ np.ones((2, 2)))(X)
    assert not recwarn
