"""The forms that courses use, each checked against the engine's gradient too."""

import numpy as np
import pytest
from formula_checks import check, execute, random_graph, stand_alone

import tinygraph as tg

SETUP = """
rng = np.random.default_rng(0)
new, data = lambda *shape: tg.parameter(rng.normal(size=shape)), lambda *s: rng.normal(size=s)
N, H, eps, y = 5, 2, 1e-5, np.array([0, 2, 1, 1, 0])
z, x, u, v, A, dout = new(5, 3), new(5, 4), new(3), new(3), new(3, 3), data(5, 4)

def softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
"""
LAYER = "\nJ = np.sum(out * dout)"
NORM = "x_hat = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + eps)"
FORMS = [
    # Labels, embeddings and slices
    ("p = softmax(z)\nJ = -np.sum(np.log(p[np.arange(N), y])) / N", "dz = (p - t1) / N"),
    ("J = -np.sum(tg.log_softmax(z.T, 0)[y, np.arange(N)])", "np.eye(3)[:, y]"),
    ("J = tg.cross_entropy(softmax(z), y, axis=1)", "np.eye(z.shape[1])[y]"),
    (
        "big = new(5, 2000)\nJ = -np.sum(tg.log_softmax(big, 1)[np.arange(N), y])",
        "dbig = softmax(big, axis=1).copy()\ndbig[np.arange(N), y] -= 1",
    ),
    ("o = 1\np = softmax(u)\nJ = -np.log(p[o])", "np.eye(u.shape[0])[o]"),
    ("out = x[y]" + LAYER, "dx = np.zeros_like(x)\nnp.add.at(dx, y, dout)"),
    ("J = np.sum(x[:, y] ** 2)", "np.add.at(dx, np.s_[:, y], "),
    ("J = np.sum(x[:, :H] * np.sin(x[:, H:]))", "dx = np.hstack(["),
    ("J = np.sum(x[1:] * x[:-1])", "dx[1:] += x[:-1]"),
    ("J = u[0] * u[1] + u[2] ** 2", "du = np.array([u[1], u[0], 2 * u[2]])"),
    ("w = 2 * x\nw[0] = 0\nJ = np.sum(np.sin(w))", "t1 = dw.copy()\nt1[0] = 0"),
    ("w = 2 * x\nw[0] += x[1]\nw[2] -= x[3]\nw2 = w * w\nJ = np.sum(w2)", "dx = 2 * dw"),
    (
        "s = np.where(x > 0, 1 / (1 + np.exp(-x)), np.exp(x) / (1 + np.exp(x)))\nout = 2 * s"
        + LAYER,
        "dx = s * (1 - s) * ds",
    ),
    ("h = np.maximum(0, x @ data(4, 4))\nout = h * h" + LAYER, "dh * (h > 0)"),
    ("out = np.where(x > 0, x, np.exp(x) - 1)" + LAYER, "np.where(x > 0, dout, dout * np.exp(x))"),
    # Softmax and norms
    ("out = softmax(x)" + LAYER, "dx = out * (dout - np.sum(dout * out, axis=1, keepdims=True))"),
    ("out = x - x.max(1, keepdims=True)" + LAYER, "x == np.max(x, axis=1, keepdims=True)"),
    (
        "mu = x.mean(0)\nvar = np.mean((x - mu) ** 2, 0)\nout = (x - mu) / np.sqrt(var)" + LAYER,
        "dmu = -np.sum(dout, axis=0) / t1",
    ),
    (NORM + "\nout = 2 * x_hat" + LAYER, "- x_hat * np.sum(dx_hat * x_hat, axis=1, keepdims=True)"),
    ("J = np.var(x, ddof=1)", "N = x.size\ndx = 2 / (N - 1) * (x - np.mean(x))"),
    ("J = u @ v / np.linalg.norm(u)", "np.linalg.norm(u)"),
    # Vectors and matrices
    ("J = u @ A @ u", "du = (A + A.T) @ u\ndA = np.outer(u, u)"),
    ("J = np.log(np.abs(np.linalg.det(A)))", "np.linalg.inv(A).T"),
    ("J = np.trace(z @ A @ z.T)", "dz = z @ (A + A.T)\ndA = z.T @ z"),
    ("J = np.diag(A) @ v", "dA = np.diag(v)"),
    ("J = np.sin(np.trace(A)) + np.diag(A) @ v", "dv = np.diag(A)"),
    ("J = np.trace(A) * v[0] ** 2", "np.trace(A)"),
    ("J = np.sum(x[::-1][::-1] ** 3)", "dx = 3 * x**2"),
    ("Q, K = new(2, 5, 3), new(2, 5, 3)\nS = Q @ K.mT\nJ = np.sum(S**2)", "dK = dS.mT @ Q"),
    ("J = np.sum(np.sin(A.T @ u))", "dA = np.outer(u, t1)"),
    ("J = np.sum(np.sin(np.outer(u, v)))", "du = t1 @ v"),
    ("J = np.sum(np.sin(u[:, None] + A))", "du = np.sum(t1, axis=1)\n"),
    ("b = new(1)\nJ = np.sum(np.sin(data(1, 4) + b))", ", axis=1)"),
    (
        "W, X = new(2, 4, 3), dout\nS = np.einsum('bi,oij,bj->bo', X, W, z)\nJ = np.sum(S**2)",
        'dW = np.einsum("bo,bi,bj->oij", dS, X, z)',
    ),
    ("J = np.einsum('i,ij,j', u, A, u)", "du = (A + A.T) @ u"),
    ("J = np.einsum('ij,ij', x, dout)", "dx = dout"),
    ("W = new(5, 4, 2)\nS = np.tensordot(x, W)\nJ = S @ S", 'dx = np.einsum("k,ijk->ij", dS, W)'),
    (
        "s = np.linalg.solve(A, u)\nJ = s @ s",
        "np.linalg.solve(A.T, ds)\ndA = -np.outer(t1, s)",
    ),
    ("S = A @ A.T\nL = np.linalg.cholesky(S)\nJ = np.sum(L**3)", "np.tril("),
    ("out = np.sin(z.T + np.tile(u, (N, 1)).T)\nJ = np.sum(out)", "du = np.sum(t1, axis=1)"),
    ("P = (z.T / np.sum(z, axis=1)).T\nJ = np.sum(P**3)", "np.sum(dP * z, axis=1)"),
    ("Z = 2 * x\nJ = np.sum(np.tanh(Z.T.T[:, :]))", "dZ = 1 - np.tanh(Z)**2"),
    # Numbers and shapes
    ("J = np.sum(np.maximum(u, v))", "du = np.asarray(u > v, np.float64)"),
    ("J = np.sum(x * 0.9189385332046727)", "np.log(2 * np.pi) / 2"),
    ("J = u[0] * u[1] * u[2] ** 2", ", 2 * u[0] * u[1] * u[2]])"),
    ("J = np.sum(x * 0.5773502691896258)", "1 / np.sqrt(3)"),
    ("J = np.sum(x**2 / np.sqrt(2 * np.pi))", "np.pi"),
    ("J = np.sum(2**u)", "du = np.log(2.0) * 2**u"),
    ("a = tg.parameter([1.0, 0.5])\nJ = np.sum(np.log(1 - a + 1e-20))", "(1 - a + 1e-20)"),
    ("J = np.sum(np.nan_to_num(x**2))", "dx = 2 * x"),
    ("J = np.sum(np.log2(x**2))", "np.log(2)"),
    ("J = np.sum(np.sqrt(2 / np.pi) * (0.044715 * x**3))", "0.134145 * np.sqrt(2 / np.pi) * x**2"),
    ("p = 2.5\nJ = np.sum(np.abs(x) ** p)", "np.abs(x)**(p - 1)"),
    ("out = new(5, 2, 2).named('c').reshape(N, -1)" + LAYER, "dc = dout.reshape(c.shape)"),
]


@pytest.mark.parametrize(("program", "expected"), FORMS)
def test_forms(program, expected):
    d = check(execute(SETUP + program)["J"], exact=True)
    assert expected in str(d)
    assert not {name for name, x in d.namespace.items() if callable(x)} - {"softmax"}
    assert d.latex(forward=True)


def test_m_cancels_beside_other_named_numbers():
    program = "p, e = 2.5, data(5, 3) @ u\nJ = np.mean(p * e**2 + np.sin(e))"
    assert check(execute(SETUP + program)["J"])["de"] == "2 * p * e + np.cos(e)"


def test_a_singular_matrix_and_equal_entries_keep_the_engines_care():
    assert "cofactors" in str(check(execute(SETUP + "J = np.linalg.det(A * [1, 1, 0])")["J"]))
    check(execute(SETUP + "J = np.sum(np.std(x * [1, 1, 1, 0] + 0.1, axis=0))")["J"])


def test_a_maximum_of_variances_is_found_again():
    check(execute(SETUP + "top = np.max(np.var(new(7, 50) / 3, axis=0))\nJ = top**2")["J"])


def test_a_maximum_of_an_einsum_is_found_again():
    program = "top = np.einsum('ijk,jkl->il', new(9, 30, 7), data(30, 7, 5)).max(0)\nJ = top @ top"
    check(execute(SETUP + program)["J"])


def test_the_function_keeps_a_shift_that_cancelled_by_chance():
    program = "w = np.array([1.0, -1, 0])\nJ = np.sum((u - np.max(u)) * w)"
    gradients = stand_alone(check(execute(SETUP + program)["J"]))
    assert gradients(u=np.array([3.0, 1, 2]), w=np.ones(3))["du"].tolist() == [-2, 1, 1]


@pytest.mark.parametrize("centre", ["np.sum(w) / 7", "np.sum(w, 0)", "np.mean(w, 0)[::-1]"])
def test_what_equals_the_mean_only_at_zero_is_not_taken_for_it(centre):
    loss = f"loss = lambda w: np.sum((w - {centre}) ** 2)\nw = tg.parameter(np.zeros((3, 2)))"
    variables, other = execute(f"{loss}\nJ = loss(w)"), np.arange(6.0).reshape(3, 2)
    got = stand_alone(check(variables["J"]))(w=other)["dw"]
    np.testing.assert_allclose(got, tg.grad(variables["loss"])(other))


def rows(x):
    return np.arange(x.shape[0]), np.arange(x.shape[0]) % x.shape[1]


def shifted(x):
    return x - np.max(x, axis=-1, keepdims=True)


UNARY = [
    np.tanh, np.sum, lambda x: x * np.pi / np.sqrt(3), lambda x: x.T, lambda x: x[..., None],
    lambda x: x - np.mean(x, axis=0), lambda x: x - x.sum(-1, keepdims=True) / x.shape[-1],
    lambda x: (x - x.mean()) / np.sqrt(x.var() + 0.1), lambda x: np.var(x, -1, keepdims=True),
    lambda x: np.std(x, axis=0), lambda x: np.linalg.norm(x, axis=-1), lambda x: np.mean(x, 0),
    shifted, lambda x: tg.softmax(shifted(x), -1), lambda x: tg.log_softmax(x, 1)[rows(x)],
    lambda x: x[rows(x)], lambda x: 1 / (2 + x * x)[rows(x)], lambda x: x.at[rows(x)].set(0),
    lambda x: np.maximum(0, x - 0.1).at[0].set(0), lambda x: x[:1] * np.sin(x[1:]),
    lambda x: x[..., :2] ** 2 - x[..., -2:], lambda x: x[0] * x[1] - x[2], lambda x: x[[0, 0]],
    np.trace, np.diag, lambda x: x @ x.T @ x, lambda x: np.outer(x, x) @ x.ravel(),
    lambda x: x @ x[0], lambda x: np.linalg.det(x + 3 * np.eye(3)) / 30, lambda x: np.pad(x, 1),
    lambda x: np.where(x > 0.2, np.sin(x), -x * x / 3), lambda x: np.where(x < 0, 1 - x, x**3),
]  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_of_these_forms(seed):
    check(random_graph(seed, 8, UNARY), 1e-8, exact=seed % 2)


def test_one_example_with_a_number_for_its_label():
    program = """
label, s = 1.0, new()
a = 1 / (1 + np.exp(-s))
J = -(label * np.log(a) + (1 - label) * np.log(1 - a))
"""
    d = check(execute(SETUP + program)["J"])
    assert d["ds"] == "a - label"
    assert d.text(d.local_rules(d.lines[1])[0].formula) == "da * a * (1 - a)"


def test_a_number_as_the_base_needs_no_guard_against_zero():
    assert "where(" not in check(execute(SETUP + "J = np.sum(2**u)")["J"]).source()


def test_a_sigmoid_of_a_negated_product_has_no_double_minus():
    J = execute(SETUP + "J = np.sum(1 / (1 + np.exp(-u * v)))")["J"]
    assert "sigmoid(u * v)" in str(check(J))
