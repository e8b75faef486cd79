"""Views and in-place writes mean what they mean in NumPy. NumPy itself is the oracle."""

import os
import random
import tracemalloc

import numpy as np
import pytest
from jit_checks import never_uncompiled
from op_table import CASES
from oracles import assert_close, numerical_gradient

import tinygraph as tg
from tinygraph.common.trees import leaves
from tinygraph.frontend import pending, views
from tinygraph.graph.routed import history

pytest_plugins = ["jit_checks"]
SEEDS = range(int(os.environ.get("TINYGRAPH_PROGRAMS", "150")))

LOOKS = [
    "{a}", "{a}[{key}]", "{a}[{key}]", "{a}[{key}]", "{a}.T", "{a}.reshape(-1)", "{a}.ravel()",
    "{a}.reshape(2, -1)", "{a}.reshape(-1, 2, order='F')", "{a}[None]", "np.flip({a})",
    "np.squeeze({a})", "{a}.swapaxes(0, -1)", "np.diagonal({a})", "np.diag({a})", "list({a})[-1]",
    "np.array_split({a}, 2)[1]", "np.atleast_2d({a})", "np.einsum('...i->i...', {a})",
    "np.broadcast_to({a}, (2, *{a}.shape))", "{a}.copy()", "np.copy({a})", "{a}.flatten()",
    "{a}[{fancy}]", "np.take({a}, 0, axis=0)", "np.sin({a})", "{a} * {b}", "{a}.sum(axis=0)",
    "np.zeros_like({a})", "{a}.astype(float)", "np.roll({a}.copy(), 1)",
    "{a}[np.argmax(x[:, 0]) % 2]",
]  # fmt: skip
WRITES = [
    "{a}[{key}] = {v}", "{a}[{key}] = {v}", "{a}[{key}] += {v}", "{a}[{key}] *= {v}",
    "{a}[{fancy}] = {v}", "{a}[{fancy}] += {v}", "{a} += {v}", "{a} *= {v}", "{a}[...] = {v}",
    "{a}[{a} > 0.3137] = {v}", "{a}[0][-1] = {v}", "{a} += 0; np.add.at({a}, {fancy}, {v})",
    "{a} += 0; np.add.at({a}, 0, {v})", "np.tanh({b}, out={a})", "np.fill_diagonal({a}, {v})",
    "for row in {a}: row -= {v}", "for i in range(1, len({a})): {a}[i] = np.sin({a}[i - 1]) + {v}",
    "{a}[np.argmin(y) % 2] = {v}", "{a}[1:] = {a}[:-1]", "{a} += 0; np.copyto({a}, {v})",
]  # fmt: skip
ITEMS = ["0", "1", "-1", ":", "1:", ":2", "::2", "::-1", "1:3", "None"]


def program(seed):
    """A function of random lines, each of which NumPy has accepted, and its arguments."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    args = rng.normal(size=(4, 4)), rng.normal(size=4), rng.normal(size=(2, 3, 4))
    lines, names = ["a, b, c = x * 1, y * 1, z.T * 1"], ["a", "b", "c"]

    def function(lines):
        scope = {"np": np}
        body = "\n    ".join([*lines, f"return [{', '.join(names)}]"])
        exec(f"def f(x, y, z):\n    {body}", scope)
        return scope["f"]

    while len(lines) < 14:
        a, b, c = (pick.choice(names) for _ in range(3))
        key = ", ".join(pick.choices(ITEMS, k=pick.randint(1, 2)))
        fancy = pick.choice(["[0, 1, 0]", "[1]", "([0, 1], [1, 1])", "(slice(None), [1, 0])"])
        value = pick.choice(["0.7", c, f"np.sin({c})", f"np.cos({c}).mean()", "y[1]", "y"])
        line = pick.choice(
            WRITES if pick.random() < 0.55 else [f"v{len(lines)} = {x}" for x in LOOKS]
        )
        line = line.format(a=a, b=b, key=key, fancy=fancy, v=value)
        try:
            with np.errstate(all="raise"):
                name = line.partition(" ")[0]
                names += [name] * (name == f"v{len(lines)}")
                results = function([*lines, line])(*args)
            if not all(0 < x.size < 200 and np.abs(x).max() < 50 for x in results):
                raise ValueError
        except (ValueError, IndexError, TypeError, FloatingPointError):
            names = [x for x in names if x != f"v{len(lines)}"]
        else:
            lines.append(line)
    return function(lines), args, "\n".join(lines)


def loss_of(f):
    return lambda *args: sum(np.sum(np.sin(x + i)) for i, x in enumerate(f(*args)))


@pytest.mark.parametrize("small_is_large", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed, small_is_large, monkeypatch):
    if small_is_large:  # take the ways that a long loop on a large tensor takes
        for module in (pending, views):
            monkeypatch.setattr(module, "is_few", lambda entries, size: True)
    f, args, text = program(seed)
    print(text)
    assert_close(f(*map(tg.parameter, args)), f(*args), 1e-12)
    assert_close(f(*map(tg.Tensor, args)), f(*args), 1e-12)
    with tg.no_grad():
        assert_close(f(*map(tg.parameter, args)), f(*args), 1e-12)
    gradient = tg.grad(loss_of(f), (0, 1, 2))(*args)
    assert_close(gradient, numerical_gradient(loss_of(f), args), 1e-6)


@never_uncompiled
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_random_programs_compiled(seed, jit):
    f, args, text = program(seed)
    print(text)
    plain = lambda *args: (f(*args), tg.grad(loss_of(f), (0, 1, 2))(*args))
    fast = jit(plain)
    for shift in (0, 0.01):
        args = [x + shift for x in args]
        assert_close(fast(*args), plain(*args), 1e-11)


# NumPy deprecates writing to the results of broadcast_arrays. Here they are read-only.
NUMPYS_OWN = [case for case in CASES if not case.oracle and "broadcast_arrays" not in str(case)]
# NumPy and SciPy leave the memory order of these open.
ANY_ORDER = (
    "einsum", "cross", "linspace", "logspace", "apply_along_axis", "nanquantile", "sla.", "signal.",
)  # fmt: skip


@pytest.mark.parametrize("case", NUMPYS_OWN, ids=str)
def test_each_function_gives_a_view_or_a_copy_as_in_numpy(case):
    def afterwards(*args):
        args = [x.copy() for x in args]
        results = [x for x in leaves(case.function(*args)) if np.ndim(x)]
        # A view or a copy, by the memory order
        flat = [x.reshape(-1) for x in results if not any(f in str(case) for f in ANY_ORDER)]
        for x in args:
            x *= 2
        for x in results:
            try:
                x[...] = x[::-1].copy()
            except ValueError as error:
                assert "read-only" in str(error)
        return args, results, flat

    arrays = case.arguments()
    assert_close(afterwards(*map(tg.Tensor, arrays)), afterwards(*arrays), 1e-9)


def test_what_was_computed_before_a_write_keeps_its_value_and_gradient():
    x = tg.parameter([1.0, 2.0])
    z = x * 3
    before, held = np.sum(z**2), z.value
    z[0] = 100
    z += 1
    before.backward()
    assert (before.item(), held.tolist(), x.grad.tolist()) == (45, [3, 6], [18, 36])


def test_the_arguments_of_grad_are_private_copies():
    def f(x):
        x[0] = x[1] ** 2
        return np.sum(x)

    x = np.array([1.0, 3.0])
    assert tg.grad(f)(x).tolist() == [0, 7] and x.tolist() == [1, 3]


FILLS = [
    "out[i] = x[i] * 2",
    "out[i] += x[i] * 2",
    "out[i] = out[i - 1] * 0 + x[i] * 2",
    "out[i] = out[max(i - 2, 0) : i + 1].sum() * 0 + x[i] * 2",
    "out[[i]] = x[i] * 2",
    "out.reshape(-1, 10)[i // 10][i % 10] = x[i] * 2",
    "np.add.at(out, i, x[i] * 2)",
    "out[order[i]] = x[order[i]] * 2",
]


@pytest.mark.parametrize("line", FILLS)
def test_filling_takes_memory_in_proportion(line):
    """A copy of `out` for each entry would take 40 kB each."""
    scope = {"np": np}
    loop = f"out = np.zeros_like(x); order = np.argsort(x)\n for i in range(300): {line}"
    exec(f"def f(x):\n {loop}\n return np.sum(out**2)", scope)
    x = np.arange(10_000.0)
    tracemalloc.start()
    gradient = tg.grad(scope["f"])(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(gradient, np.where(x < 300, 8 * x, 0), 0)
    assert peak < 300 * 15_000


@pytest.mark.parametrize("size", [5, 50])
@pytest.mark.parametrize(
    "look", ["c.transpose(0, 3, 4, 1, 2).reshape(n * n, -1)", "c.reshape(4, -1)"]
)
def test_a_filled_tensor_is_reshaped_without_arrays_of_indices(look, size):
    def columns(x, n=size):
        c = np.zeros_like(x, shape=(1, 2, 2, n, n))
        for i, j in np.ndindex(2, 2):
            c[0, i, j] = x[i : i + n, j : j + n]
        return eval(look, {"c": c, "n": n})

    x = np.random.default_rng(0).normal(size=(size + 1, size + 1))
    out = columns(tg.parameter(x))
    assert_close(out, columns(x), 0)
    assert all(node.dtype == float for node in history([out.node]))


@pytest.mark.parametrize(
    ("statement", "wanted"),
    [
        ("W -= 1", [[0, 1], [2, 3]]),
        ("W[0] -= W.grad[0]", [[0, 1], [3, 4]]),
        ("W[0, 1] -= W.grad[0, 1]", [[1, 1], [3, 4]]),
        ("W[W.value > 2] -= 1", [[1, 2], [2, 3]]),
        ("W.T[0] = 0", [[0, 2], [0, 4]]),
        ("row = W[1]; row *= 2", [[1, 2], [6, 8]]),
        ("np.fill_diagonal(W, 0)", [[0, 2], [3, 0]]),
        ("np.clip(W.value, 2, 3, out=W)", [[2, 2], [3, 3]]),
    ],
)
def test_a_write_to_a_parameter_is_an_update(statement, wanted):
    W = tg.parameter([[1.0, 2], [3, 4]], "W")
    transposed = W.T
    with pytest.raises(TypeError):  # there is no gradient yet
        exec(statement, {"np": np, "W": W})
    np.sum(W).backward()
    exec(statement, {"np": np, "W": W})
    assert (W.value.tolist(), W.grad, W.op, W.name) == (wanted, None, None, "W")
    np.sum(transposed**2).backward()
    assert_close(W.grad, 2 * np.array(wanted), 0)


def test_a_value_with_a_gradient_is_not_written_into_a_parameter():
    W, u = tg.parameter([1.0, 2]), tg.parameter(5.0)
    np.sum(W).backward()
    with pytest.raises(TypeError, match="overwrite the parameter W"):
        W[0] = u
    with tg.no_grad():
        W[0] = u
    assert W.value.tolist() == [5, 2]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("t += np.ones((2, 2))", "does not fit into t"),
        ("t[:] = np.ones(3)", "into a part of shape (2,)"),
        ("t[5] = 1", "out of bounds"),
        ("i = np.zeros_like(t, int); i += t", "write `a = a + b`"),
        ("i = np.zeros_like(t, int); i[0] = t[0]", "dtype=float"),
        ("np.broadcast_to(t, (2, 2))[0] = 1", "read-only"),
    ],
)
def test_a_write_that_fails_changes_nothing(statement, words):
    t = tg.parameter([1.0, 2]) * 1
    with pytest.raises((TypeError, ValueError, IndexError)) as caught:
        exec(statement, {"np": np, "t": t})
    assert words in str(caught.value) and t.value.tolist() == [1, 2]


@pytest.mark.parametrize("wide", [np.array([100, 300]), np.array([127.5, np.nan])])
def test_a_scalar_that_does_not_fit_is_not_written(wide):
    def f(x):
        narrow = np.zeros_like(x, np.int8)
        narrow[0] = x[1]
        return narrow

    fast = tg.jit(f, backend="numpy")
    assert fast(wide[::-1].copy()).tolist() == [int(wide[0]), 0]
    for call in fast, lambda x: f(tg.Tensor(x)):
        with pytest.raises((OverflowError, ValueError)):
            call(wide)


def test_a_write_under_no_grad_cuts_only_what_is_written():
    x = tg.parameter([1.0, 2.0])
    z = x * 3
    with tg.no_grad():
        z[0] = z[1]
        assert z.value.tolist() == [6, 6]
    np.sum(z).backward()
    assert x.grad.tolist() == [0, 3]


@never_uncompiled
def test_compiled_code_writes_to_outside_tensors_and_reads_their_views(jit):
    buffer, W = tg.Tensor(np.zeros(3)), tg.parameter([[1.0, 2.0]])
    tail, column = buffer[1:], W.T

    def step(x):
        buffer[1:] = buffer[:-1]
        buffer[0] = x
        J = np.sum(tail) * np.sum(column)
        J.backward()
        W[0, 0] -= 1
        return J

    fast = jit(step)
    assert [fast(x) for x in (1.0, 2.0, 3.0)] == [0, 2, 3]
    buffer[0] = 10
    assert fast(4.0) == 0 and tail.value.tolist() == [10, 2] and column.value[0, 0] == -3


@pytest.mark.parametrize(
    "lines",
    [
        "a[None] = a.T",
        "np.linalg.matrix_power(a, 1)[0] = 0",
        "a.conj()[0] = a.real[1] * np.shares_memory(a, a[0]) + np.may_share_memory(a, a.copy())",
        "z = np.zeros(2); b = z * a; np.maximum.at(z, [0, 0], [1, 2]); a += b + z * a",
        "i = np.array([1, 6]); j = i[1:]; j >>= 1; a[0] *= (1 << i) + (i << 2)",
        "s = [1, 0]; b = a.transpose(s); s.reverse(); a *= 2; a = b",
        "s = [1, 0]; b = np.transpose(a, axes=s); s.reverse(); a *= 2; a = b",
        "s = [4, 1]; b = a.reshape(s); s.reverse(); a *= 2; a = a * b[-1, 0] * b[0]",
        "n = np.array(1); b = a[n:]; n -= 1; a *= 2; b += 1; a = a * b",
        "np.random.seed(3); np.random.shuffle(a)",
        "for (i, j), x in np.ndenumerate(a): a[j, i] += x * x",
    ],
)
def test_rarer_writes(lines):
    scope = {"np": np}
    exec(f"def f(x):\n a = x * 1\n {lines}\n return np.sum(np.sin(a) * [[1, 2], [3, 4]])", scope)
    f, x = scope["f"], np.array([[0.1, 0.7], [-0.4, 1.3]])
    assert_close(tg.value_and_grad(tg.record(f))(x), (f(x), numerical_gradient(f, [x])), 1e-7)
