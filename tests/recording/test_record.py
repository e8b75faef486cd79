"""`tg.record` runs unedited code. The oracles are the plain function and its finite differences."""

import abc
import collections
import copy
import dataclasses
import enum
import functools
import gc
import math
import pickle
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from math import sqrt

import numpy as np
import pytest
from jit_checks import never_uncompiled
from numpy import array, zeros
from oracles import assert_close, numerical_gradient
from scipy.optimize import OptimizeResult

import tinygraph as tg
from tinygraph.graph.routed import history

pytest_plugins = ["jit_checks"]
rng = np.random.default_rng(0)
X, W, LABELS = rng.normal(size=(4, 3)), rng.normal(size=(3, 2)), np.array([0, 1, 1, 0])
V = np.array([0.3, 1.2, 0.8])


def agrees(f, x=V):
    value, gradient = tg.value_and_grad(tg.record(f))(x)
    assert_close(value, f(x.copy()), 1e-13)
    assert_close(gradient, numerical_gradient(f, [x]), 1e-6)


def leaves_of(J):
    """By name, the gradient of each array that entered; None for data."""
    J.backward()
    return {node.name: node.grad for node in history([J.node]) if node.name and not node.args}


def softmax_loss(W, X, y, reg):
    N = X.shape[0]
    scores = X.dot(W)
    scores -= scores.max(axis=1, keepdims=True)
    probs = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return float(-np.log(probs[range(N), y]).sum() / N + reg * np.sum(W * W))


def test_arrays_beside_a_tensor_are_named_data():
    parameter = tg.parameter(W)
    found = leaves_of(tg.record(softmax_loss)(parameter, X, LABELS, reg=0.1))
    wanted = numerical_gradient(lambda W: softmax_loss(W, X, LABELS, 0.1), [W])
    assert_close(parameter.grad, wanted, 1e-7)
    assert found["X"] is found["y"] is None


def test_without_a_tensor_the_float_arguments_are_parameters():
    found = leaves_of(tg.record(softmax_loss)(W, X, y=LABELS, reg=0.1))
    wanted = numerical_gradient(lambda W, X: softmax_loss(W, X, LABELS, 0.1), [W, X])
    assert_close([found["W"], found["X"]], wanted, 1e-7)
    assert found["y"] is None


def test_an_argument_is_apart_from_the_global_that_it_came_from():
    found = leaves_of(tg.record(lambda v: np.sum(v * V))(V))
    assert found["V"] is None and found["v"].tolist() == V.tolist()


def test_a_tensor_may_come_in_through_a_closure():
    gradient = tg.grad(lambda v: tg.record(lambda X: X.dot(v).sum())(X))(V)
    assert type(gradient) is np.ndarray
    assert_close(gradient, X.sum(0), 1e-15)


def filled(v):
    out = zeros(3)
    for i in range(3):
        out[i] = sqrt(v[i]) * out[i - 1] + math.exp(v[i])
    return array([out[0], out[2]]).sum()


def imports_inside(v):
    import math as m

    import numpy.linalg
    from numpy import asarray
    from numpy.linalg import norm

    return m.log(norm([v[0], v[1]]), 2) + numpy.linalg.det(asarray([[v[0], 1], [v[2], v[1]]]))


def logged(f):
    @functools.wraps(f)
    def wrapper(*args):
        return float(f(*args))

    return wrapper


@functools.cache
def power(v, n):
    return math.sin(v) * power(v, n - 1) if n else 1.0


@np.errstate(all="ignore")
def quiet(v, A=X):
    return math.tanh(A.dot(v)[0])


by_type = functools.singledispatch(lambda v: 0.0)
by_type.register(np.ndarray, filled)
ACTIVATIONS = {"tanh": math.tanh, "fill": functools.partial(np.full, 2), "dot": X.dot}
compiled = tg.jit(lambda v: (X @ v)[0])
clipped = np.vectorize(lambda v: math.exp(v) if v < 1 else v)


@pytest.mark.parametrize(
    "f",
    [
        filled,
        imports_inside,
        logged(filled),
        quiet,
        by_type,
        lambda v: power(v[0], 3),
        lambda v: ACTIVATIONS["tanh"](v[0]) + ACTIVATIONS["fill"](v[1]) @ ACTIVATIONS["dot"](v)[:2],
        lambda v: clipped(v).sum(),
        lambda v: globals()["filled"](v) + eval("math.cos(X.dot(v)[1])"),
        lambda v: math.fsum(map(float, v * v)) + math.hypot(*v) + math.dist(v, [1, 2, 3]),
        lambda v: math.atan2(v[0], v[1]) * math.floor(v[1]) * math.prod(v) * math.erf(v[2]),
        lambda v: v[0] * math.isclose(v[0], v[0] + 1e-12) + v[1] * math.isnan(v[1]),
        lambda v: (v @ v).item() + v.item(1) ** 2,
        lambda v: np.linspace(0, 1, 3).dot(v) + np.random.RandomState(0).rand(3) @ v,
        lambda v: copy.deepcopy({"v": v})["v"] @ copy.copy(v),
        lambda v: np.zeros(3, dtype=float).astype(float).dot(v) + min(float("inf"), v[0]),
        lambda v: tg.record(filled)(v) * compiled(v),
    ],
)
def test_functions_of_every_kind(f):
    agrees(f)


def test_type_tests_answer_for_arrays():
    def answers(v):
        return [
            (
                isinstance(x, np.ndarray), isinstance(x, float), isinstance(x, (int, np.float64)),
                isinstance(x, collections.abc.Iterable), type(x) is np.ndarray, np.isscalar(x),
                type(x) is np.float64, type(x) is float, hasattr(x, "__len__"), type(x).__name__,
            )
            for x in (v, v[0], v.sum(), np.array(v[0]), np.argmax(v), 2.0, [v], np.exp)
        ]  # fmt: skip

    assert tg.record(answers)(V) == answers(V)


def test_a_match_statement_sees_an_array():
    def kind(x):
        match x:
            case np.ndarray():
                return "array", x.__class__ is np.ndarray
            case np.floating():
                return "number", x.__class__.__name__

    def kinds(v):
        return [kind(x) for x in (v, v[0], np.array(v[0]), np.argmax(v))]

    assert tg.record(kinds)(V) == kinds(V)
    assert tg.parameter(V).__class__ is tg.Tensor


def test_math_raises_as_it_does_on_numbers():
    with pytest.raises(ValueError, match=r"domain|positive"):
        tg.record(lambda v: math.log(-v[0]))(V)


class Layer(abc.ABC):
    calls = 0

    @abc.abstractmethod
    def forward(self, x):
        Layer.calls += 1
        return np.asarray(x)

    def __call__(self, x):
        self.out = self.forward(x)
        return self.out


class Dense(Layer):
    def __init__(self, W, activation=np.tanh):
        self.W, self.activation = W, activation

    def forward(self, x):
        assert self.activation is np.tanh and isinstance(self, Layer)
        return self.activation(super().forward(x).dot(self.W))


class Model:
    __slots__ = ("history", "layers")

    def __init__(self, *weights):
        self.layers, self.history = [Dense(W) for W in weights], collections.deque(maxlen=2)

    @staticmethod
    def total(x):
        return float(np.sum(x))

    @property
    def penalty(self):
        return math.sqrt(self.total(self.layers[0].W ** 2))

    def loss(self, x):
        for layer in self.layers:
            x = layer(x)
        self.history.append(x)
        self.layers[0].W *= 2
        return self.total(x) + self.penalty


def test_a_method_runs_on_a_copy_whose_arrays_are_parameters():
    model, calls = Model(W.copy(), W.T.copy()), Layer.calls
    before = pickle.dumps(model)
    found = leaves_of(tg.record(model.loss)(X))
    assert (pickle.dumps(model), Layer.calls, Layer.__subclasses__()) == (before, calls, [Dense])
    wanted = numerical_gradient(lambda A, B, X: Model(A, B).loss(X), [W, W.T.copy(), X])
    assert_close([found["W1"], found["W2"], found["x"]], wanted, 1e-6)
    assert leaves_of(tg.record(Dense(W))(X).sum()).keys() == {"W", "x"}


def test_objects_may_be_made_inside():
    def f(w):
        class Scaled(Dense):
            scale = math.sqrt(2)

            def forward(self, x):
                return self.scale * super().forward(x)

        return Scaled(w)(X).sum() + Model(w * 1).loss(X)

    agrees(f, W)


class Kind(enum.Enum):
    SUM = 1


class Diverged(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: np.ndarray
    kind: Kind = Kind.SUM

    @functools.cached_property
    def size(self):
        return float(self.scale.sum())


Pair = collections.namedtuple("Pair", "a b")


def test_results_and_errors_are_of_the_users_own_classes():
    def f(settings, pair):
        assert settings.kind is Kind.SUM
        return [Pair(pair.a * settings.size, dataclasses.replace(settings, scale=pair.b))]

    (result,) = tg.record(f)(Settings(V), Pair(V, X))
    assert (type(result), type(result.b)) == (Pair, Settings)
    assert_close(result.a, V * V.sum(), 1e-15)

    def fails(v):
        raise Diverged

    with pytest.raises(Diverged):
        tg.record(fails)(V)


def test_other_modules_are_recorded_and_left_as_they_were(monkeypatch):
    helpers = types.ModuleType("users_helpers")
    exec(
        "from numpy import *\nimport math\nA, calls, seen = ones((2, 3)), 0, []\n"
        "def f(v):\n global calls\n calls += 1; seen.append(v); A[0] = v\n"
        " return math.exp(A.dot(v)[0]) * scale",
        vars(helpers),
    )
    monkeypatch.setitem(sys.modules, "users_helpers", helpers)

    def f(v):
        import users_helpers

        users_helpers.scale = v[1]
        return users_helpers.f(v) + users_helpers.A[0, 0]

    before = dict(vars(helpers))
    gradient = tg.grad(tg.record(f))(V)
    assert vars(helpers) == before and helpers.seen == [] and (helpers.A == 1).all()
    assert_close(gradient, numerical_gradient(f, [V]), 1e-6)


def test_dicts_of_every_kind_are_copied():
    class Attributes(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    def f(v, own, fitted):
        own.scale = v
        fitted["x"] += own["scale"]
        return fitted.x.dot(v)

    own, fitted = Attributes(scale=1), OptimizeResult(x=np.ones(3))
    assert_close(tg.grad(tg.record(f))(V, own, fitted), 1 + 2 * V, 1e-15)
    assert own == {"scale": 1} and fitted.x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("kind", [collections.UserDict, collections.ChainMap])
def test_the_standard_librarys_mappings_are_copied(kind):
    def f(v, table):
        table["v"] = v
        return table["X"].dot(v).sum()

    table = kind({"X": X})
    assert_close(tg.grad(tg.record(f))(V, table), X.sum(0), 1e-15)
    assert list(table) == ["X"]


def test_arguments_are_private_and_writable():
    def f(w, x, cache):
        w[0] = 0
        x *= w
        cache["x"] = x
        return x.sum()

    w, x, cache = tg.parameter(V), V.copy(), {}
    tg.record(f)(w, x, cache).backward()
    assert (w.value.tolist(), x.tolist(), cache) == (V.tolist(), V.tolist(), {})
    assert w.grad.tolist() == [0, *V[1:]]


def test_a_write_to_memory_that_two_arrays_share_is_refused():
    flat = np.zeros(6)
    matrix = flat.reshape(2, 3)

    def f(v):
        flat[:3] = v
        return matrix.sum()

    with pytest.raises(TypeError, match="flat, which shares its memory with matrix"):
        tg.grad(tg.record(f))(V)


def test_other_threads_see_no_change():
    inside, done = threading.Event(), threading.Event()

    def f(v):
        inside.set()
        assert done.wait(30)
        with ThreadPoolExecutor(2) as own:
            return sum(own.map(filled, [v, 2 * v]))

    with ThreadPoolExecutor(1) as pool:
        gradient = pool.submit(tg.grad(tg.record(f)), V)
        assert inside.wait(30)
        seen = type(X), type(zeros(1)), type(filled(V))
        done.set()
    assert seen == (np.ndarray, np.ndarray, np.float64)
    assert_close(gradient.result(), numerical_gradient(f, [V]), 1e-6)


def test_the_graph_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        node = weakref.ref(tg.record(lambda v: X.dot(v))(V).node.args[0])
        assert node() is None
    finally:
        gc.enable()


def test_it_decorates_methods_and_can_be_pickled():
    class Decorated:
        scale = V

        @tg.record
        def loss(self, v):
            return float(self.scale.dot(v))

    assert leaves_of(Decorated().loss(V))["v"].tolist() == V.tolist()
    assert pickle.loads(pickle.dumps(tg.record(filled)))(V).item() == filled(V)


@never_uncompiled
def test_compiled_it_follows_every_change(jit):
    scope = {}
    exec(
        "import math, numpy as np\nA, k = np.ones((2, 3)), 2.0\n"
        "class Model:\n def __init__(self): self.b = np.ones(2)\n"
        " def loss(self, v):\n  out = np.zeros(2); out[0] = math.sin(v[0])\n"
        "  return float(np.sum((helper(v) + out) * self.b))\n"
        "def helper(v): return A.dot(v) ** k",
        scope,
    )
    model = scope["model"] = scope["Model"]()
    fast = jit(tg.grad(tg.record(model.loss)))
    for change in [
        "pass", "A[0, 0] = 3", "A = A * 2", "k = 3.0", "model.b[0] = 5", "model.b = -model.b",
        "def helper(v): return A.dot(v)", "Model.b = None",
    ]:  # fmt: skip
        exec(change, scope)
        for v in V, V + 0.1:
            assert_close(fast(v), numerical_gradient(model.loss, [v]), 1e-6)


@never_uncompiled
def test_a_loss_with_its_data_compiles(jit):
    fast = jit(tg.grad(tg.record(softmax_loss)))
    for y in LABELS, 1 - LABELS:
        wanted = numerical_gradient(functools.partial(softmax_loss, X=X, y=y, reg=0.1), [W])
        assert_close(fast(W, X, y, 0.1), wanted, 1e-7)


@pytest.mark.filterwarnings("ignore:tg.jit runs this function uncompiled")
@pytest.mark.parametrize(
    "read",
    [
        "globals()['k']", "eval('k')", "vars(settings)['k']", "getattr(settings, 'k')", "cached()",
        "table['k']()",
    ],
)  # fmt: skip
def test_compiled_it_follows_what_is_read_indirectly(read):
    settings = types.ModuleType("users_settings")
    scope = {"settings": settings, "functools": functools}
    exec(
        "cached, table = functools.cache(lambda: k), {'k': lambda: settings.k}\n"
        f"f = lambda v: v.dot({read})",
        scope,
    )
    fast = tg.jit(tg.grad(tg.record(scope["f"])), backend="numpy")
    for k in V, V, 2 * V, 3 * V:
        scope["k"] = settings.k = k
        assert_close(fast(V), k, 0)


def test_a_long_chain_of_objects_is_copied():
    class Link:
        def __init__(self, rest):
            self.rest, self.weight = {"next": [rest]}, V

    def total(x, link):
        result = 0
        while link:
            result, (link,) = result + link.weight.dot(x), link.rest["next"]
        return result

    chain = functools.reduce(lambda rest, _: Link(rest), range(2000), None)
    assert_close(tg.grad(tg.record(total))(V, chain), 2000 * V, 1e-10)


def test_whole_numbers_are_drawn_by_probabilities_that_have_a_gradient():
    def sampled(x):
        np.random.seed(0)
        p = x / x.sum()
        counts = np.random.binomial(5, p) + np.random.multinomial(4, p) + np.random.poisson(lam=x)
        return np.log(p[np.random.choice(3, p=p)]) + counts @ x + np.random.choice(x, 4, p=p).sum()

    agrees(sampled)
