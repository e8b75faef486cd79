"""The LaTeX is valid mathematics that gives the engine's gradients, in the textbooks' notation."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from formula_checks import execute, random_graph, run
from latex_reader import Reader, check_equations
from test_formulas_any_graph import awkward_graph
from test_formulas_course import network

import tinygraph as tg
from tinygraph.formulas.output.latex.layout import LINE, width
from tinygraph.formulas.output.latex.names import number, spelled, spelled_apart
from tinygraph.formulas.output.mathml import mathml

SHAPES = {
    "A": (3, 3), "B": (3, 3), "X": (4, 3), "W": (3, 2), "S": (2, 4, 3), "T": (2, 3, 4),
    "u": (3,), "v": (3,), "c": (4, 1), "r": (1, 3),
}  # fmt: skip
# Each is the forward pass of `out`, and maps to a line that its LaTeX has, if one is wanted.
PROGRAMS = {
    "u @ A @ v": r"\mathrm{out} = u^{T} \, A \, v",
    "u @ W": r"\mathrm{out} = W^{T} \, u",
    "A @ u": r"dA = d\mathrm{out} \, u^{T}",
    "np.outer(u, v)": r"\mathrm{out} = u \, v^{T}",
    "c * r": r"\mathrm{out} = c \, r",
    "(u @ v) * A": r"\mathrm{out} = (u^{T} \, v) \, A",
    "(B @ A) * B": r"\mathrm{out} = (B \, A) \odot B",
    "A**2": r"\mathrm{out} = A^{\odot 2}",
    "np.linalg.inv(A).T": r"\mathrm{out} = A^{-T}",
    "np.linalg.solve(A, B)": r"\mathrm{out} = A^{-1} \, B",
    "np.linalg.solve(A, u)": r"\mathrm{out} = A^{-1} \, u",
    "u[:, None] * v[None, :]": r"\mathrm{out} = u \, v^{T}",
    "np.linalg.slogdet(A)[1]": r"\mathrm{out} = \log(\left|\det(A)\right|)",
    "np.trace(A) * np.trace(A @ B)": r"\mathrm{out} = \mathrm{tr}(A) \, \mathrm{tr}(A \, B)",
    "tg.array(np.zeros((2, 3))).at[0].set(u).at[1].set(u * v)": r"\mathrm{out}_{0, {:}} = u",
    "np.linalg.norm(X @ u) ** 2": r"\mathrm{out} = \|X \, u\|^{2}",
    "X + u": r"du_{j} = \sum_{i} d\mathrm{out}_{ij}",
    "X * u": r"dX_{ij} = d\mathrm{out}_{ij} \, u_{j}",
    "X / c": r"\mathrm{out}_{ij} = \frac{X_{ij}}{c_{i}}",
    "u + r": r"\mathrm{out}_{i} = u_{i} + r_{i}",
    "X[np.arange(4), y]": r"\mathrm{out}_{i} = X_{i, y_{i}}",
    "X[y]": r"dX_{ij} = \sum_{k} [y_{k} = i] \, d\mathrm{out}_{kj}",
    "np.sum(u[1:])": None,
    "S @ T": r"\mathrm{out}_{ijk} = \sum_{l} S_{ijl} \, T_{ilk}",
    "S @ W": None,
    "S.transpose(2, 0, 1) * 2": None,
    "S[:, y, 1] + S[np.array([1, 0]), :, 0]": None,
    "X[::-1][1:, ::2] * c[:3]": None,
    "X[np.array([-1, 0])]": None,
    "np.where(X > 0, X, c)": None,
    "X.at[y, 1].set(0.5) * X": None,
    "np.hstack([X, c]) @ X": None,
    "np.stack([u, v]) @ A": None,
    "X - np.max(X, axis=1, keepdims=True)": None,
    "(X - X.mean(axis=0)) / np.sqrt(np.mean(X**2, axis=0) + 1e-5)": None,
    "tg.softmax(X, axis=1) @ W": None,
    "np.einsum('ij,jk->ki', X, W)": None,
    "np.var(X, axis=0, ddof=1)": None,
    "np.std(X, ddof=2)": None,
    "A * (B.transpose(0, 1) > 0)": r"\mathrm{out} = A \odot [B > 0]",
    "np.vstack([X, np.sum(X, axis=0, keepdims=True)])": None,
    "np.diag(A)": r"\mathrm{out} = \mathrm{diag}(A)",
    "(A @ B).T @ u": r"dB = A^{T} \, u \, d\mathrm{out}^{T}",
    "u @ np.linalg.inv(A) @ v": r"\mathrm{out} = u^{T} \, A^{-1} \, v",
    "X * ((X > 0) & (X < 1))": r"\mathrm{out} = X \odot [X > 0 \text{ and } X < 1]",
    "X * (((X > 1) | (X < 0)) & (c > 0))": None,
    "np.pad(u[2:] - u[:1], 1)[::-1][1:] * c[:2, 0]": None,
}


def derivation(program):
    rng = np.random.default_rng(0)
    variables = {name: tg.parameter(rng.normal(size=s), name) for name, s in SHAPES.items()}
    variables["y"] = np.array([2, 0, 2, 1])
    text = f"out = {program}\nJ = np.sum(np.sin(out))\ntg.label(dict(y=y, out=out))"
    return tg.explain(execute(text, variables)["J"])


def lines(latex):
    return [line.removeprefix("& ").split(r" \\")[0] for line in latex.splitlines()[1:-1]]


@pytest.mark.parametrize("program", PROGRAMS)
def test_products_conform_and_both_sides_are_equal(program):
    d = derivation(program)
    read, unread = check_equations(d, run(d))
    assert read >= 4 and not unread
    assert not PROGRAMS[program] or PROGRAMS[program] in lines(d.latex(forward=True))


def test_a_mask_is_an_index():
    assert r"dX = \mathrm{scatter}_{[X > 0]}(d\mathrm{out})" in lines(
        derivation("X[X > 0]").latex()
    )


def test_the_same_holds_for_random_graphs():
    graphs = [tg.explain(random_graph(seed)) for seed in range(20)]
    read, unread = np.sum([check_equations(d, run(d)) for d in graphs], axis=0)
    assert read > 200 and unread < read / 10


@pytest.mark.parametrize("wrong", [r"A \, u + u \, A", r"u \odot A", r"u^{T} \odot u", "A^{2}"])
def test_the_reader_refuses_what_does_not_conform(wrong):
    with pytest.raises(AssertionError):
        Reader(wrong, {("A",): np.eye(3), ("u",): np.ones((3, 1))}, []).sum()({})


def test_the_lecture():
    d = tg.explain(network(tg.log_loss, l2=0.7))
    assert {
        r"dZ^{[2]} = A^{[2]} - Y",
        r"dW^{[2]} = \frac{1}{m} dZ^{[2]} \, A^{[1]T} + \frac{l_{2}}{m} \, W^{[2]}",
        r"db^{[1]}_{i} = \frac{1}{m} \sum_{j} dZ^{[1]}_{ij}",
        r"dA^{[1]} = W^{[2]T} \, dZ^{[2]}",
        r"dZ^{[1]} = dA^{[1]} \odot (1 - (A^{[1]})^{2})",
    } <= set(lines(d.latex()))
    assert d._repr_latex_() == f"$${d.latex()}$$"


def test_partial_derivatives_are_true_gradients():
    d = tg.explain(network(tg.log_loss))
    assert r"\frac{\partial J}{\partial Z^{[2]}} = \frac{1}{m} (A^{[2]} - Y)" in d.latex("partial")
    assert r"\nabla_{W^{[2]}} J = (\nabla_{Z^{[2]}} J) \, A^{[1]T}" in d.latex(notation="nabla")
    assert "examples" in d.latex() and "examples" not in d.latex("nabla")
    with pytest.raises(ValueError, match='notation must be "d", "partial" or "nabla"'):
        d.latex("leibniz")


def test_the_forward_equations_come_first():
    d = tg.explain(network(tg.log_loss))
    both = lines(d.latex(forward=True))
    assert both[0] == r"Z^{[1]} = W^{[1]} \, X + b^{[1]}" and both[5:] == lines(d.latex())


def test_a_layer_starts_from_its_upstream_gradient():
    x = tg.parameter(np.ones(3), "x")
    y = np.sin(x)
    d = tg.explain(y, upstream=np.arange(3.0))
    assert lines(d.latex("nabla")) == [r"\nabla_{x} J = \nabla_{y} J \odot \cos(x)"]
    assert "incoming  dy = [0, 1, 2]" in str(d.worked())


def test_a_result_that_is_no_scalar_is_summed():
    x = tg.parameter(np.ones(3), "x")
    y = np.sin(x)
    assert r"\text{for the loss } J = \sum_{i} y_{i}" in tg.explain(y).latex("partial")


@pytest.mark.parametrize(
    ("name", "latex"),
    {
        "x_hat": r"\hat{x}", "yhat": r"\hat{y}", "Wx": "W_{x}", "Wxh": "W_{xh}", "bh": "b_{h}",
        "Sigma": r"\Sigma", "eps": r"\epsilon", "lambda_": r"\lambda", "θ": r"\theta",
        "W2": "W^{[2]}", "h0": "h_{0}", "d_k": "d_{k}", "prev_h": r"h_{\mathrm{prev}}",
        "mu_bar_t": r"\bar{\mu}_{t}", "out_h1": r"\mathrm{out}_{h1}", "Loss": r"\mathrm{Loss}",
        "log_p": r"\mathrm{log\_p}", "_": r"\mathrm{\_}", "x_": "x", "that": r"\hat{t}",
    }.items(),
)  # fmt: skip
def test_names(name, latex):
    assert spelled(name).math().code == latex


def test_different_names_look_different():
    names = ["x2", "x_2", "Wx", "W_x", "eps", "epsilon", "ε", "lam", "lambda_", "x", "x_"]
    assert len({name.math().code for name in spelled_apart(names).values()}) == len(names)


def test_numbers():
    shown = [number(text).code for text in ("1e-05", "-2.5e+07", "inf", "0.5")]
    assert shown == ["10^{-5}", r"-2.5 \times 10^{7}", r"\infty", "0.5"]


def long_lines():
    x = tg.parameter(np.ones(3), "x")
    a, b, c, d = (tg.parameter(np.ones(3), f"a_rather_long_name_for_{n}") for n in "abcd")
    return tg.explain(np.sum(x * np.sin(a / 2 + b * c + c / d - np.cos(d))))


def test_long_lines_are_broken():
    printed = lines(long_lines().latex(forward=True))
    assert any(line.startswith(r"\qquad") for line in printed)
    assert max(map(width, printed)) <= LINE + 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_tex_typesets_it(tmp_path):
    ds = [
        *map(derivation, [*PROGRAMS][::2]),
        long_lines(),
        *(tg.explain(random_graph(n)) for n in range(6)),
    ]
    formulas = [d.latex(notation, True) for d in ds for notation in ("d", "partial", "nabla")]
    body = "\n\n".join(f"${x}$" for x in formulas + [d.worked().latex() for d in ds[::3]])
    (tmp_path / "all.tex").write_text(
        r"\documentclass{article}\usepackage{amsmath}\begin{document}" + body + r"\end{document}"
    )
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-1000:]


def test_awkward_names_stay_text():
    d = tg.explain(awkward_graph())
    for latex in (d.latex(forward=True), d.latex("partial"), d.worked().latex()):
        assert "</script>" not in latex and r"\text{가중치}" in latex
    for step in d.shown:
        math = ElementTree.fromstring(mathml(d, step.gradient, left=step.gradient_symbol))
        assert all(x.tag.startswith("m") and "href" not in x.attrib for x in math.iter())
    x = tg.parameter(1.0, "<b>&#x3C;")
    d = tg.explain(x * x)
    assert "".join(ElementTree.fromstring(mathml(d, d.steps[0].symbol)).itertext()) == "<b>&#x3C;"


def test_mathml_of_an_equation():
    d = tg.explain(network(tg.log_loss))
    step = next(step for step in d.steps if step.name == "Z2")
    math = ElementTree.fromstring(mathml(d, step.gradient, step.gradient_symbol, "+="))
    assert "".join(math.itertext()) == "dZ[2]+=A[2]−Y"


def test_a_graph_with_no_names_takes_linear_space():
    text = "x = tg.parameter(0.5)\nfor _ in range(200):\n    x = np.sin(x) * x + 1"
    d = tg.explain(execute(text, source=False)["x"])
    assert len(d.latex(forward=True)) < 75_000
    assert len(mathml(d, d.steps[-1].forward)) < 20_000
