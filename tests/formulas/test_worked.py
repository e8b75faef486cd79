"""The worked example shows the published numbers, and its arithmetic adds up as it is printed."""

import ast
import re

import numpy as np
import pytest
from formula_checks import execute, random_graph
from latex_reader import Reader
from test_formulas_course import network

import tinygraph as tg
from tinygraph.formulas.worked.arithmetic import number
from tinygraph.formulas.worked.passes import backward


def mazur():
    """Matt Mazur, "A Step by Step Backpropagation Example" (2015)."""
    i1, i2, b1, b2 = 0.05, 0.10, 0.35, 0.60
    w1, w2, w3, w4 = map(tg.parameter, [0.15, 0.20, 0.25, 0.30])
    w5, w6, w7, w8 = map(tg.parameter, [0.40, 0.45, 0.50, 0.55])
    net_h1 = w1 * i1 + w2 * i2 + b1
    net_h2 = w3 * i1 + w4 * i2 + b1
    out_h1 = 1 / (1 + np.exp(-net_h1))
    out_h2 = 1 / (1 + np.exp(-net_h2))
    net_o1 = w5 * out_h1 + w6 * out_h2 + b2
    net_o2 = w7 * out_h1 + w8 * out_h2 + b2
    out_o1 = 1 / (1 + np.exp(-net_o1))
    out_o2 = 1 / (1 + np.exp(-net_o2))
    E_o1 = 0.5 * (0.01 - out_o1) ** 2
    E_o2 = 0.5 * (0.99 - out_o2) ** 2
    E = E_o1 + E_o2
    tg.label(locals())
    return E


def result_of(start, text):
    """The number at the end of the first equation that starts so."""
    equation = re.search(rf" {re.escape(start)} .*(\n +=.*)?", text)
    return float(equation[0].rpartition("= ")[2])


@pytest.mark.parametrize(
    ("start", "published"),
    {
        "net_h1 =": 0.3775,
        "out_h1 =": 0.593269992,
        "out_h2 =": 0.596884378,
        "net_o1 =": 1.105905967,
        "out_o1 =": 0.75136507,
        "E_o1 =": 0.274811083,
        "E_o2 =": 0.023560026,
        "E =": 0.298371109,
        "dout_o1 =": 0.74136507,
        "local = out_o1 * (1 - out_o1)": 0.186815602,
        "dw5 =": 0.082167041,
        "dw6 =": 0.082667628,
        "dw1 =": 0.000438568,
    }.items(),
)
def test_mazurs_numbers(start, published):
    text = str(tg.explain(mazur()).worked(digits=10))
    assert result_of(start, text) == pytest.approx(published, abs=1e-9)


def test_a_step_shows_incoming_local_and_result():
    text = re.sub(" +", " ", str(tg.explain(mazur()).worked()))
    assert (
        "Back through out_o1 = 1 / (1 + np.exp(-net_o1))\n"
        " incoming dout_o1 = 0.7414\n"
        " for net_o1 local = out_o1 * (1 - out_o1) = 0.7514 * (1 - 0.7514) = 0.1868\n"
        " dnet_o1 = dout_o1 * local = 0.7414 * 0.1868 = 0.1385\n"
    ) in text
    assert "dout_h1 += dnet_o1 * local = 0.1385 * 0.4 = 0.0554\n" in text
    assert "in all dout_h1 = -0.01905 + 0.0554 = 0.03635\n" in text


def sums_shown(text):
    """Each `arithmetic = number` in the text whose left side has no variable."""
    for line in text.splitlines():
        *_, left, right = ["", *line.split("= ")]
        try:
            names = {x.id for x in ast.walk(ast.parse(left)) if isinstance(x, ast.Name)}
            if left.strip() and names <= {"np"}:
                yield float(eval(left)), float(right)
        except (SyntaxError, ValueError, TypeError):  # a row of a matrix
            continue


@pytest.mark.parametrize("digits", [1, 4, 12])
def test_what_is_printed_adds_up(digits):
    graphs = [mazur(), network(tg.log_loss, l2=0.7), *map(random_graph, range(4))]
    sums = [pair for J in graphs for pair in sums_shown(str(tg.explain(J).worked(digits)))]
    assert len(sums) > 50
    for redone, shown in sums:
        last_digit = 10.0 ** (np.floor(np.log10(abs(shown) or 1)) + 1 - digits)
        assert abs(redone - shown) <= last_digit * 1.001


def test_operands_get_more_digits_where_they_cancel():
    x, y = tg.parameter(1.00012341, "x"), tg.parameter(1.0, "y")
    assert "1.0001234 - 1 = 0.0001234" in str(tg.explain(x - y).worked())


def test_rounding_error_is_shown_as_zero():
    x, y, z = tg.parameter(0.1, "x"), tg.parameter(0.2, "y"), tg.parameter(0.3, "z")
    assert "0.1 + 0.2 - 0.3 = 0\n" in str(tg.explain(x + y - z).worked())
    tiny = tg.parameter(1e-20, "tiny")
    assert "1e-20 * 0.2 = 2e-21\n" in str(tg.explain(tiny * y).worked())


@pytest.mark.parametrize("seed", range(8))
def test_the_parts_make_up_the_engines_gradients(seed):
    d = tg.explain(random_graph(seed), exact=True)
    for _, parts in backward(d):
        for sent in parts:
            combined = sent.combined
            assert np.allclose(combined.redo(combined.operands), combined.result)
            assert all(sent.incoming not in local.operands for local in sent.locals)
            if sent.last:
                assert np.allclose((sent.total or combined).result, sent.target.grad)


def test_the_total_of_a_loop_runs():
    w = tg.parameter(2.0, "w")
    h = tg.parameter(1.0, "h0")
    for t in (1, 2, 3):
        h = (w * h).named(f"h{t}")
    text = str(tg.explain(h).worked())
    assert re.search(r"so far +dw = 4 \+ 4 = 8\n(.*\n)+ +in all +dw = 8 \+ 4 = 12", text)


def test_an_entry_of_a_softmax_has_a_column_of_its_jacobian():
    z = tg.parameter([1.0, 2.0, 0.5], "z")
    a = tg.softmax(z, axis=0).named("a")
    _, [sent] = list(backward(tg.explain(np.sum(a**2))))[-1]
    slopes = list(sent.entry((1,)).operands.values())[1::2]
    assert np.allclose(slopes, a.value[1] * (np.eye(3)[1] - a.value))


def test_the_rule_of_a_diagonal():
    A = tg.parameter([[1.0, 2.0], [3.0, 4.0]], "A")
    v = np.diag(A).named("v")
    _, [sent] = list(backward(tg.explain(np.sum(v**2))))[-1]
    assert list(sent.entry((1, 1)).operands.values()) == [8, 1]


def test_large_arrays_get_one_entry():
    rng = np.random.default_rng(0)
    X = tg.Tensor(rng.normal(size=(3, 100_000)), name="X")
    W = tg.parameter(rng.normal(size=(2, 3)), "W")
    Z = (W @ X).named("Z")
    text = str(tg.explain(np.sum(Z**2)).worked())
    assert len(text) < 2000 and "an array of shape (2, 100000)" in text
    assert result_of("dW[0, 0] =", text) == pytest.approx(2 * Z.value[0] @ X.value[0], rel=1e-4)


def test_a_saturated_sigmoid_keeps_its_true_gradient():
    z = tg.parameter([800.0], "z")
    a = tg.sigmoid(z).named("a")
    text = str(tg.explain(tg.log_loss(a, np.zeros(1)), exact=True).worked())
    assert re.search(r"directly +dz = .*\[1\]$", text)


def test_the_lectures_short_cut_is_shown_beside_the_chain_rule():
    text = str(tg.explain(network(tg.log_loss)).worked())
    assert "dZ2 = dA2 * local" in text and re.findall("directly +(.*?) = (.*?) =", text) == [
        ("dZ2", "A2 - Y")
    ]


def test_float32_has_no_more_digits_than_it_knows():
    x = tg.parameter(np.float32(0.1), "x")
    assert "0.1 * 0.1 / 3 = 0.00333333\n" in str(tg.explain(x * x / 3).worked(10))


def test_a_rule_that_is_no_sum_has_no_entry():
    clipped = tg.primitive(lambda x: x)
    clipped.defvjp(lambda g, out, x: np.clip(g, -1, 1))
    x = tg.parameter([1.0, 2.0], "x")
    y = clipped(x).named("y")
    _, [sent] = list(backward(tg.explain(np.sum(y**2))))[-1]
    assert sent.entry() is None and list(sent.combined.result) == [1, 1]


@pytest.mark.parametrize("digits", [0, 18, 2.5, "4"])
def test_digits_are_checked(digits):
    with pytest.raises(ValueError, match="digits must be a whole number from 1 to 17"):
        tg.explain(mazur()).worked(digits)


def test_numbers():
    shown = [number(x, 4) for x in (3.84e-5, -0.0, 123456.7, 1e9, np.nan, 2 / 3)]
    assert shown == ["3.84e-5", "0", "123457", "1e9", "NaN", "0.6667"]


def test_a_long_step_is_taken_in_several():
    text = "x = tg.parameter(0.5)\nfor _ in range(60):\n    x = np.sin(x) * x + 1"
    worked = tg.explain(execute(text, source=False)["x"]).worked()
    assert max(map(len, str(worked).splitlines())) < 600 and len(worked.latex()) < 100_000


def test_latex_has_the_same_numbers():
    worked = tg.explain(mazur()).worked()
    assert r"\cdot \mathrm{local} = 0.7414 \cdot 0.1868 = 0.1385" in worked.latex()
    assert worked._repr_latex_() == f"$${worked.latex()}$$"


def typeset_sums(latex):
    """The last two sides of each equation, if they are made of numbers and matrices of numbers."""
    for line in latex.replace("\\\\\n& \\qquad {}", "").splitlines():
        sides = re.split(r" = (?![^[]*\])", re.sub(r" \\\\(\[1ex\])?$", "", line))[1:][-2:]
        rest = re.sub(r"\\(begin|end)\{bmatrix\}|\\[a-z]+|T", "", "".join(sides))
        if len(sides) == 2 and not re.search("[A-Za-z,]", rest):
            yield line, *(Reader(side, {}, []).until("")({}) for side in sides)


def test_the_typeset_arithmetic_adds_up():
    graphs = [mazur(), *map(random_graph, range(6))]
    sums = [x for J in graphs for x in typeset_sums(tg.explain(J).worked().latex())]
    assert len(sums) > 60
    for line, redone, shown in sums:
        assert np.allclose(redone, shown, rtol=1.001e-3, atol=1e-3 * (shown == 0)), line


def test_an_indexed_operand_shows_only_its_own_entries():
    xs, w = tg.Tensor([[1.0, 2.0], [7.0, 8.0]]), tg.parameter([3.0, 4.0])
    J = w @ xs[0]
    assert "[3, 4] @ [1, 2] = 11" in str(tg.explain(J).worked())


def test_a_scalar_layer_is_numbered_as_the_other_layers_are():
    w1, b2 = tg.parameter([3.0, 4.0]), tg.parameter(1.0)
    J = np.sum(w1**2) * b2
    assert "b^{[2]}" in tg.explain(J).latex()
