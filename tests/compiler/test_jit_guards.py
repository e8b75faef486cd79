"""Whatever a compiled function reads from outside, a change to it gives the new result."""

import importlib
import logging
import sys

import numpy as np
import pytest
from jit_checks import define, never_uncompiled
from oracles import assert_close, numerical_gradient

import tinygraph as tg

pytest_plugins = ["jit_checks"]
pytestmark = [never_uncompiled, pytest.mark.filterwarnings("ignore:Setting the .* on a NumPy")]
X = np.array([1.0, 2.0, 3.0])

PRELUDE = """
import abc, argparse, collections, contextlib, copy, dataclasses, enum, functools, threading
import types, typing, weakref, pandas as pd
class Box: pass
box = Box()
"""

# Setting up, the body of `lambda x:`, and a change that alters its result.
CHANGES = [
    ("k = 2", "k * x", "k = 3"),
    ("k = 0.0", "np.copysign(x, k)", "k = -0.0"),
    ("k = np.ones(3)", "k * x", "k[1] = 5"),
    ("k = np.ones(3)", "k * x", "k.shape = (3, 1)"),
    ("k = np.ones(30_000)", "k[-3:] * x", "k[-1] = 5"),
    ("base = np.ones(6); k = base[::2]", "k * x", "base[2] = 5"),
    ("k = pd.DataFrame({'a': [1.0], 't': 'x'})", "x * k['a'].values", "k.iloc[0, 0] = 5"),
    ("k = pd.DataFrame({'t': ['a'], 'n': 1})", "x * len(k['t'][0])", "k.iloc[0, 0] = 'bb'"),
    ("k = pd.DataFrame({'t': [[1]], 'n': 1})", "x * len(k['t'][0])", "k['t'][0].append(2)"),
    ("k = pd.DataFrame({'t': pd.Timestamp(0), 'n': [1]})", "x * k['n'][0]", "k.iloc[0, 1] = 2"),
    ("k = np.array(['a', [1]], object)", "x * len(k[0])", "k[0] = 'bb'"),
    ("k = np.array(['a', [1]], object)", "x * len(k[1])", "k[1].append(2)"),
    ("k = pd.Series([1.0, 2, 3])", "np.dot(x, k)", "k.iloc[0] = 5"),
    ("k = pd.DataFrame({'a': [1.0], 'b': [2.0]})", "x * k['a'].values", "k.columns = ['b', 'a']"),
    ("k = tg.Tensor(2.0)", "k * x", "k.value = 3"),
    ("k = tg.Tensor(2.0)", "k * x", "k = tg.Tensor(3.0)"),
    ("", "abs(x)", "abs = np.negative"),
    ("k = {'a': [1, {'b': 2}]}", "k['a'][1]['b'] * x", "k['a'][1]['b'] = 3"),
    ("k = {}", "k.get('a', 1) * x", "k['a'] = 3"),
    ("k = dict.fromkeys(range(50), 1)", "k[7] * x", "k[7] = 3"),
    ("k = [1, 2]", "sum(k) * x", "k.append(3)"),
    ("k = [1] * 50", "k[7] * x", "k[7] = 3"),
    ("k = {1}", "len(k) * x", "k.add(2)"),
    ("k = collections.deque([1], 1)", "k[0] * x", "k.append(3)"),
    ("k = collections.Counter('aa')", "k['a'] * x", "k['a'] += 1"),
    ("d = {'a': 2}; k = types.MappingProxyType(d)", "k['a'] * x", "d['a'] = 3"),
    ("d = {'a': 2}; k = collections.ChainMap(d)", "k['a'] * x", "d['a'] = 3"),
    ("d = {'a': 2}; k = d.get", "k('a') * x", "d['a'] = 3"),
    ("k = collections.namedtuple('K', 'a')([2])", "k.a[0] * x", "k.a[0] = 3"),
    ("box.k = 2", "box.k * x", "box.k = 3"),
    ("box.k = 2; k = weakref.ref(box)", "k().k * x", "box.k = 3"),
    ("Box.k = 2", "box.k * x", "Box.k = 3"),
    ("Box.k = 2", "box.k * x", "box.k = 3"),
    ("Box.k = 2; Sub = type('Sub', (Box,), {}); s = Sub()", "s.k * x", "Sub.k = 3"),
    ("box.k = 2", "box.k * x", "Box.k = property(lambda self: 3)"),
    ("Box.__getattr__ = lambda self, name: 2", "box.k * x", "Box.k = 3"),
    ("", "x if box else -x", "Box.__len__ = lambda self: 0"),
    ("Box.k = 2; box.other = 1", "box.k * x", "del box.other; box.k = 3"),
    ("k = {0.0: 1}", "np.copysign(x, *k)", "k.clear(); k[-0.0] = 1"),
    ("k = pd.DataFrame({'a': [2**60], 'b': 0.5})", "x + k['a'].values % 2", "k.iloc[0, 0] += 1"),
    ("box.k1 = 2", "getattr(box, 'k' + str(1)) * x", "box.k1 = 3"),
    ("Box.k1 = 2", "getattr(box, 'k' + str(1)) * x", "Box.k1 = 3"),
    ("", "getattr(box, 'k', 2) * x", "box.k = 3"),
    ("", "getattr(Box, 'k', 2) * x", "Box.k = 3"),
    ("box.k = 2", "sum(vars(box).values()) * x", "box.k = 3"),
    ("box.k = 2", "copy.deepcopy(box).k * x", "box.k = 3"),
    ("Box.k = property(lambda self: self._k); box._k = 2", "box.k * x", "box._k = 3"),
    ("Box.__getitem__ = lambda self, i: self.k; box.k = 2", "box[0] * x", "box.k = 3"),
    ("Box.__getattr__ = lambda self, name: k; k = 2", "box.any * x", "k = 3"),
    ("Box.__call__ = lambda self, x: x", "box(x)", "Box.__call__ = lambda self, x: -x"),
    ("Box.__len__ = lambda self: 2", "len(box) * x", "Box.__len__ = lambda self: 3"),
    ("Box.m = lambda self: self.k; box.k = 2; m = box.m", "m() * x", "box.k = 3"),
    ("Box.m = classmethod(lambda cls: cls.k); Box.k = 2", "box.m() * x", "Box.k = 3"),
    ("Box.m = staticmethod(lambda k=[2]: k[0])", "box.m() * x", "Box.m.__defaults__[0][0] = 3"),
    ("class S: __slots__ = ['k']\ns = S(); s.k = 2", "s.k * x", "s.k = 3"),
    ("class S(abc.ABC): pass\ns = S(); s.k = 2", "s.k * x", "s.k = 3"),
    ("s = dataclasses.make_dataclass('S', 'k', slots=True)(2)", "s.k * x", "s.k = 3"),
    ("s = dataclasses.make_dataclass('S', 'k')(2)", "dataclasses.astuple(s)[0] * x", "s.k = 3"),
    ("s = types.SimpleNamespace(k=2)", "s.k * x", "s.k = 3"),
    ("s = argparse.Namespace(k=2)", "s.k * x", "s.k = 3"),
    ("s = threading.local(); s.k = 2", "s.k * x", "s.k = 3"),
    ("E = enum.Enum('E', 'a b'); k = E.a", "k.value * x", "k = E.b"),
    ("m = types.ModuleType('settings'); m.k = 2", "m.k * x", "m.k = 3"),
    ("g = lambda: g.k; g.k = 2", "g() * x", "g.k = 3"),
    ("g = tg.jit(lambda: g.k); g.k = 2", "g() * x", "g.k = 3"),
    ("g = lambda: k; k = 2", "g() * x", "k = 3"),
    ("g = lambda: 2", "g() * x", "g = lambda: 3"),
    ("g = lambda: 2", "g() * x", "g.__code__ = (lambda: 3).__code__"),
    ("g = lambda k=2: k", "g() * x", "g.__defaults__ = (3,)"),
    ("g = lambda *, k=2: k", "g() * x", "g.__kwdefaults__['k'] = 3"),
    ("g = (lambda k: lambda: k)(2)", "g() * x", "g.__closure__[0].cell_contents = 3"),
    ("a = np.ones(3); g = (lambda k: lambda: k)(a)", "g() * x", "a[0] = 3"),
    ("a = np.ones(3); g = functools.partial(np.multiply, a)", "g(x)", "a[0] = 3"),
    ("g = functools.partial(lambda k: k, k=2)", "g() * x", "g.keywords['k'] = 3"),
    ("g = np.errstate(all='ignore')(lambda: k); k = 2", "g() * x", "k = 3"),
    ("g = np.vectorize(lambda i: i * k); k = 2", "g([1, 2, 3]) * x", "k = 3"),
    ("g = np.frompyfunc(lambda i: i * k, 1, 1); k = 2", "g(1) * x", "k = 3"),
    ("a = [2]; g = np.frompyfunc(lambda i, a=a: a[0], 1, 1)", "g(1) * x", "a[0] = 3"),
    ("g = np.poly1d([1.0, 2])", "g(2) * x", "g.coeffs[0] = 5"),
    ("g = functools.singledispatch(lambda i: k); k = 2", "g(1) * x", "k = 3"),
    ("@contextlib.contextmanager\ndef c(): yield k\n@c()\ndef g(): return k\nk = 2",
     "g() * x", "k = 3"),
    ("def g(): yield k\nk = 2", "sum(g()) * x", "k = 3"),
    ("g = functools.cache(lambda: np.ones(3))", "g() * x", "g()[0] = 3"),
    ("g = functools.lru_cache(lambda: k); k = 2; g()", "g() * x", "k = 3; g.cache_clear()"),
    ("import operator; g = operator.attrgetter('k'); box.k = 2", "g(box) * x", "box.k = 3"),
    ("S = dataclasses.make_dataclass('S', 'k'); s = S(2)", "(s == S(2)) * x", "s.k = 3"),
    ("Box.k = 2", "box.k * x", "box.__class__ = type('Other', (), {'k': 3})"),
    ("k = np.arange(3)", "k * x", "k.dtype = float"),
    ("a = np.ones(3).view(type('A', (np.ndarray,), {})); a.k = 2", "a.k * x", "a.k = 3"),
    ("k = 2", "eval('k') * x", "k = 3"),
    ("k = 2", "sum([k * x for _ in range(2)])", "k = 3"),
    ("g = tg.grad(lambda x: np.sum(k * x * x)); k = 2", "g(x)", "k = 3"),
    ("g = tg.jit(lambda x: k * x); k = 2", "g(x)", "k = 3"),
    ("g = tg.primitive(lambda x: k * x); k = 2", "g(x)", "k = 3"),
    ("g = tg.primitive(lambda x: k * np.asarray(x)); k = 2", "g(x)", "k = 3"),
    ("g = tg.primitive(lambda x: x); g.defvjp(lambda g, out, x: k * g); k = 2",
     "tg.elementwise_grad(g)(x)", "k = 3"),
    ("g = tg.primitive(lambda x: x); g.defvjp(lambda g, out, x: g)",
     "tg.elementwise_grad(g)(x)", "g.defvjp(lambda g, out, x: -g)"),
    ("g = functools.cache(Box); g().k = 2", "g().k * x", "g().k = 3"),
    ("g = functools.lru_cache(4)(lambda: {'a': 2})", "g()['a'] * x", "g()['a'] = 3"),
    ("g = functools.lru_cache(4)(lambda: k); k = 2", "g() * x", "k = 3; g.cache_clear(); g()"),
    *[(f"import {module}\nclass S({base}): pass\ns = S({arguments}); s.k = 2", "s.k * x", "s.k = 3")
      for module, base, arguments in [
        ("os", "float", 1), ("os", "tg.Tensor", 1), ("random", "random.Random", ""),
        ("logging", "logging.Filter", ""), ("datetime", "datetime.date", "1, 1, 1"),
        ("pathlib", "pathlib.PurePosixPath", ""), ("os", "functools.partial", "abs")]],
    ("import os\nclass S(os.PathLike): __fspath__ = str; k = 2\ns = S()", "s.k * x", "s.k = 3"),
    ("s = types.SimpleNamespace(k=2)", "len(str(s)) * x", "s.k = 33"),
    ("box.k = 2", "len('{0.k}'.format(box)) * x", "box.k = 33"),
    ("t = tg.Tensor(1.0, name='a')", "len(t.name) * x", "t.name = 'ab'"),
    ("import logging; log = logging.Logger('a', 10)", "log.level * x", "log.setLevel(20)"),
    ("net = tg.Network([3, 2, 1], init=1.0)", "net(x[:, None]).value",
     "net.parameters['b1'].value = 1"),
]  # fmt: skip


@pytest.mark.parametrize(("setup", "body", "change"), CHANGES, ids=lambda s: s[:30])
def test_a_change_gives_the_new_result(setup, body, change, programs):
    names = define(f"{PRELUDE}\n{setup}\nf = lambda x: {body}")
    f, fast = names["f"], tg.jit(names["f"], backend="numpy")
    old = [fast(X) for _ in range(3)][-1]
    assert len(programs) == 1
    assert_close(old, f(X), 1e-14)
    exec(change, names)
    new = fast(X)
    assert_close(new, f(X), 1e-14)
    assert not np.array_equal(old, new)


def test_a_closure_and_an_attribute_on_each_back_end(jit):
    class Model:
        scale = 2.0

        @jit
        def apply(self, x):
            return self.scale * x + shift

    a, b, shift = Model(), Model(), np.zeros(3)
    assert a.apply(X).tolist() == [2, 4, 6]
    b.scale = 3.0
    shift += 1
    assert (a.apply(X).tolist(), b.apply(X).tolist()) == ([3, 5, 7], [4, 7, 10])
    shift = 0
    assert b.apply.repeat(2, X).tolist() == [[3, 6, 9]] * 2
    assert "3.0" in b.apply.source(X)


@pytest.mark.parametrize("name", ["my_settings", "colorsys"])  # one hides a standard module
def test_a_module_imported_inside_the_function(name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text("import time\nk = 2\nt = time.time()\nget = lambda: k")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, name, None)  # so that what was there comes back
    del sys.modules[name]
    f = define(f"def f(x):\n import {name} as m\n return m.k * m.get() * x")["f"]
    for k, fast in enumerate([tg.jit(f), tg.jit(f)], 2):
        assert fast(1.0) == k**2
        importlib.import_module(name).k = k + 1
        assert fast(1.0) == (k + 1) ** 2


def test_a_module_that_is_fetched_by_its_name(monkeypatch):
    fast = tg.jit(define("f = lambda x: __import__('string').rate * x")["f"])
    monkeypatch.setattr("string.rate", 2, raising=False)
    with pytest.warns(RuntimeWarning, match="calls __import__"):
        assert fast(1.0) == 2
    monkeypatch.setattr("string.rate", 3)
    assert fast(1.0) == 3


def test_a_librarys_function_or_a_builtin_that_is_replaced(monkeypatch):
    monkeypatch.setattr("builtins.rate", 2, raising=False)
    fast = tg.jit(define("f = lambda x: rate * np.negative(x)")["f"], backend="numpy")
    assert fast(1.0) == -2
    monkeypatch.setattr("builtins.rate", 3)
    assert fast(1.0) == -3
    monkeypatch.setattr(np, "negative", np.positive)
    assert fast(1.0) == 3


RECORDED = """
import math
rate, table = 2.0, np.ones(3)
class Model:
    def __init__(self):
        self.gain, self.bias = 1.0, np.zeros(3)
    def loss(self, w):
        out = np.zeros(3)
        for i in range(3):
            out[i] = helper(w[i]) * table[i] + self.bias[i]
        return float(self.gain * out.dot(out)) if isinstance(w, np.ndarray) else 0.0
helper = lambda z: rate * math.sin(z)
model = Model()
"""


@pytest.mark.parametrize(
    "change",
    ["rate = 3.0", "table[1] = 5", "model.gain = 2.0", "model.bias += 1", "helper = math.cos"],
)
def test_a_recorded_function(change, programs):
    names = define(RECORDED)
    loss = names["model"].loss
    fast = tg.jit(tg.grad(tg.record(loss)), backend="numpy")
    for count in (1, 2):
        for x in (X, 2 * X, 3 * X):
            assert_close([fast(x)], numerical_gradient(loss, [x]), 1e-7)
        assert len(programs) == count
        exec(change, names)


def test_freezing_a_parameter(jit):
    a, b = tg.parameter(1.0), tg.parameter(1.0)
    optimizer = tg.optim.SGD([a, b], lr=1)
    step = jit(lambda: ((a + b).backward(), optimizer.step()))
    step()
    b.requires_grad = False
    step()
    assert (a.item(), b.item()) == (-1, 0)


ORDINARY = """
import logging, os, random, re, sys, time, datetime, pathlib
log, losses, rng, verbose = logging.getLogger("jit-test"), [], np.random.default_rng(0), False
config = {"k": 2.0, "out": pathlib.Path("a"), "when": datetime.date(2020, 1, 1), "to": sys.stdout}

class Model:
    def __init__(self):
        self.started, self.loss, self.batches = time.time(), [], iter([1])
        self.W = tg.parameter(rng.normal(size=3))
    def __repr__(self):
        return open("name.txt").read()
    def __call__(self, x, dropout=False):
        loss = np.sum(self.W * x) * config["k"] * len(os.path.join("a", "b"))
        log.debug("loss %s", loss)
        if dropout:
            loss = loss * rng.random() * random.random() * np.random.rand()
        if verbose:
            print(time.time(), os.environ["HOME"])
        return loss.value

model = Model()
"""


def test_what_the_function_never_touches_costs_nothing(programs):
    names = define(ORDINARY)
    model = names["model"]
    fast = tg.jit(model)
    for _ in range(5):
        loss = fast(X)
        assert_close(loss, 6 * model.W.value @ X, 1e-14)
        names["losses"].append(loss)
        model.loss.append(names["rng"].random())
    assert len(programs) == 1


def test_a_log_message_that_is_switched_on_later(caplog):
    fast = tg.jit(define(ORDINARY)["model"])
    fast(X)
    with caplog.at_level(logging.DEBUG, "jit-test"), pytest.warns(RuntimeWarning, match="logs"):
        fast(X), fast(X)
    assert len(caplog.records) == 2


def test_guards_that_keep_failing_soon_stop_the_compiling(programs):
    k = 0
    fast = tg.jit(lambda x: k * x)
    for k in range(500):
        assert fast(X)[0] == k
    assert len(programs) < 50
