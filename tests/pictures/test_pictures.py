import io
import itertools
import re
import runpy
import subprocess
import sys
from xml.etree import ElementTree

import graphviz
import numpy as np
import pytest
from paths import ROOT
from PIL import Image, ImageFont

import tinygraph as tg
from tinygraph.pictures import numbers
from tinygraph.pictures.drawing import FORMATS, Drawing

GALLERY = runpy.run_path(str(ROOT / "examples" / "draw_gallery.py"))
AWKWARD = [
    'a<b>&"c"\\n',
    "x:y",
    "node",
    "가중치",
    "</script>",
    r"\N\G",
    "&amp;",
    "a\\",
    "$x",
    "a,b",
]


def shapes(drawing, kind):
    root = ElementTree.fromstring(drawing._repr_svg_())
    return [g for g in root.findall(".//{*}g") if g.get("class", "").startswith(kind)]


def cards(drawing):
    """The text of each card, by its node's name."""
    return {
        g.findtext("{*}title"): " ".join(
            word for t in g.findall(".//{*}text") for word in t.text.split()
        )
        for g in shapes(drawing, "node")
    }


def arrows(drawing):
    return [tuple(g.findtext("{*}title").split("->")) for g in shapes(drawing, "edge")]


def points(g):
    pairs = re.findall(r"(-?[\d.]+),(-?[\d.]+)", g.find("{*}path").get("d"))
    return np.array(pairs, float)


def outline(g):
    return (*points(g).min(axis=0), *points(g).max(axis=0))


def crossings(drawing):
    def side(a, b, c):
        return ((b - a).conjugate() * (c - a)).imag

    lines = [[*itertools.pairwise(points(g) @ [1, 1j])] for g in shapes(drawing, "edge")]
    assert len(lines) >= 10
    return [
        (a, c)
        for first, second in itertools.combinations(lines, 2)
        for (a, b), (c, d) in itertools.product(first, second)
        if side(a, b, c) * side(a, b, d) < 0 and side(c, d, a) * side(c, d, b) < 0
    ]


def chain(steps, factor):
    h = tg.parameter(np.ones(20), "h0")
    for t in range(1, steps + 1):
        h = (factor * h).named(f"h{t}")
    return np.sum(h).named("J")


def test_two_layer_network_is_the_lectures_eleven_cards():
    found = cards(tg.draw(GALLERY["two_layer"]()))
    assert set(found) == {"X", "W1", "b1", "Z1", "A1", "W2", "b2", "Z2", "A2", "Y", "J"}
    assert "Z1 = W1 @ X + b1 4 × 400" in found["Z1"]
    assert "dZ2 = A2 - Y" in found["Z2"]
    assert "dW2 = dZ2 @ A1.T / m" in found["W2"]
    assert "dX" not in found["X"]


def test_numbers_follow_the_formulas_convention_for_m():
    J = GALLERY["two_layer"]()
    A2, Y = J.operands
    size = np.sqrt(np.mean((A2.value - Y.value) ** 2))
    assert f"rms {size:.2g}" in cards(tg.draw(J))["Z2"]
    assert f"rms {size / 400:.2g}" in cards(tg.draw(J, exact=True))["Z2"]


@pytest.mark.parametrize("graph", GALLERY["GRAPHS"])
def test_no_two_arrows_cross(graph):
    assert not crossings(tg.draw(graph()))


def test_show_picks_the_pass():
    J = GALLERY["two_layer"]()
    both, forward, backward = (tg.draw(J, show) for show in ("both", "forward", "backward"))
    assert {("W1", "Z1"), ("Z1", "W1"), ("b1", "Z1"), ("Z1", "b1")} <= set(arrows(both))
    assert ("Z1", "X") not in arrows(both)
    assert "dZ2" not in forward.graph.source and "W1 @ X" in forward.graph.source
    assert "dZ2" in backward.graph.source and "W1 @ X" not in backward.graph.source


def test_a_graph_without_names_is_drawn_op_by_op():
    x, y, z = map(tg.parameter, (-2, 5, -4))
    found = cards(tg.draw((x + y) * z))
    assert len(found) == 5
    assert sum(text.endswith(" -4") for text in found.values()) == 3  # x, y and their sum


def test_drawing_leaves_gradients_alone():
    x = tg.parameter(3.0, "x")
    (x * 5).backward()
    y = (x**2).named("y")
    assert cards(tg.draw(y))["x"].endswith(" 6")
    assert x.grad == 5 and y.grad is None


def test_small_values_are_shown_in_full():
    W = tg.parameter([[1.5, -2], [3, 4]], "W")
    text = cards(tg.draw(np.sum(W**2).named("J")))["W"]
    assert re.findall(r"-?[\d.]+", text)[2:6] == ["1.5", "-2", "3", "4"]
    assert text.split()[-4:] == ["3", "-4", "6", "8"]


@pytest.mark.parametrize(("factor", "word"), [(0.1, "vanishing"), (10, "exploding")])
def test_drifting_gradients_stand_out(factor, word):
    found = cards(tg.draw(chain(6, factor)))
    assert word in found["h0"] and word in found["h2"]
    assert word not in found["h5"]


def test_a_sound_network_raises_no_alarm():
    assert not re.search("vanishing|exploding|NaN", tg.draw(GALLERY["two_layer"]()).graph.source)


def test_a_saturated_output_does_not_make_the_rest_vanish():
    Z = (tg.parameter(np.full(5, 25.0), "w") * 1).named("Z")
    J = tg.log_loss(tg.sigmoid(Z).named("A"), np.zeros(5))
    assert "vanishing" not in tg.draw(J).graph.source


def test_one_small_probability_in_a_guarded_log_does_not_make_the_rest_vanish():
    scores = tg.parameter([[12.0, 0], [1, 2]]) * 1
    p = tg.softmax(scores, axis=1)
    J = -np.sum(np.log(np.clip(p, 1e-9, 1)[[0, 1], [1, 1]] + 1e-9))
    assert "vanishing" not in tg.draw(J).graph.source


def test_pythons_sum_is_drawn_as_one_sum():
    X = tg.parameter(np.ones((4, 3)))
    squares = X**2
    J = sum(sum(squares))
    assert cards(tg.draw(J))["J"].startswith("J = sum(squares)")


def test_the_place_where_a_nan_begins_is_never_folded():
    h = tg.parameter(np.zeros(3), "h0")
    for t in range(1, 41):
        h = (np.sqrt(h) ** 2 if t == 20 else 2 * h).named(f"h{t}")
    found = cards(tg.draw(np.sum(h)))
    assert "✗ NaN" in found["h19"] and "NaN" not in found["h20"]


def unlike_steps(count):
    """A chain in which no stretch repeats."""
    h, rng = tg.parameter(np.ones((3, 2)), "x"), np.random.default_rng(0)
    for i in range(count):
        h = rng.choice([np.sin, np.cos, np.tanh])(h).named(
            f"step_{chr(97 + i % 26) * (1 + i // 26)}"
        )
    return np.sum(h).named("J")


def test_a_long_graph_is_folded_and_says_so():
    J = unlike_steps(49)
    assert "36 of its 50 steps are folded" in tg.draw(J).graph.source
    assert len(cards(tg.draw(J, max_steps=60))) == 51


def test_a_long_chain_wraps_into_rows_without_overlaps():
    drawing = tg.draw(unlike_steps(20))
    boxes = [outline(g) for g in shapes(drawing, "node")]
    assert len(boxes) == 22 and max(box[2] for box in boxes) < 2300
    assert len({round(box[1] / 50) for box in boxes}) >= 3
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    assert not crossings(drawing)


def test_a_skip_connection_is_drawn():
    x, W = tg.parameter(np.ones((5, 4))), tg.parameter(np.ones((4, 4)))
    z = x @ W
    h = np.tanh(z)
    y = x + h @ W.T
    drawing = tg.draw(np.sum(y**2))
    assert {("x", "y"), ("y", "x"), ("W", "y"), ("y", "W"), ("z", "x")} <= set(arrows(drawing))
    assert "again" not in drawing.graph.source


def test_an_input_of_very_many_cards_gets_stand_ins():
    found = cards(tg.draw(GALLERY["recurrent"](), max_steps=60))
    assert "h25" in found and [*found.values()].count("W, U again") == 49


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_bias_before_batch_norm_cancels_and_does_not_vanish(dtype):
    X, Y = np.random.default_rng(0).normal(size=(2, 8, 4)).astype(dtype)
    W, b = tg.parameter(np.eye(4, dtype=dtype)), tg.parameter(np.ones(4, dtype))
    z = X @ W + b
    out = (z - z.mean(axis=0)) / z.std(axis=0)
    drawing = tg.draw(np.sum(out * Y))
    assert "terms cancel" in cards(drawing)["b"] and "vanishing" not in drawing.graph.source


def test_a_gradient_lost_in_one_saturated_step_does_not_cancel():
    z = tg.parameter(np.linspace(17, 18, 5)) * 1
    a = np.tanh(z)
    assert "vanishing" in cards(tg.draw(np.sum(a**2)))["z"]


def test_an_unnamed_index_array_is_called_index():
    out = tg.parameter(np.ones((4, 2)), "W")[np.array([3, 0, 3])]
    found = cards(tg.draw(np.sum(out**2)))
    assert found["out"].startswith("out = W[index]")
    assert "dW = zeros((4, 2)) add.at(dW, index, dout)" in found["W"]


def test_a_call_of_the_users_own_softmax_stays_a_call():
    def softmax(z):
        e = np.exp(z - np.max(z, axis=1, keepdims=True))
        return e / np.sum(e, axis=1, keepdims=True)

    S = tg.parameter(np.arange(8.0).reshape(2, 4))
    A = softmax(S)
    assert cards(tg.draw(np.sum(A**2)))["A"].startswith("A = softmax(S, axis=1) 2 × 4")


def test_a_long_formula_is_given_whole():
    x = tg.parameter(np.full((2, 5), 0.5))
    z = x * 2
    y = np.sin(np.exp(np.cos(z) * np.tanh(z)) / np.sqrt(1 + np.arctan(np.sinh(z) ** 3))) ** 3
    text = cards(tg.draw(np.sum(y * y)))["z"]
    assert "…" not in text and "where" in text


def test_a_layer_is_drawn_from_its_upstream_gradient():
    x, dout = tg.parameter(np.linspace(-1, 1, 6)), np.full(6, 3.0)
    out = x * 2
    found = cards(tg.draw(out, upstream=dout))
    assert set(found) == {"x", "out"}
    assert found["out"].endswith("dout (given) rms 3") and found["x"].endswith("2 * dout rms 6")
    with pytest.raises(ValueError, match="upstream has shape"):
        tg.draw(out, upstream=np.ones(5))


@pytest.mark.parametrize("graph", GALLERY["GRAPHS"])
@pytest.mark.parametrize("measured", ["Arial", "Times"])
def test_cards_hold_their_text_in_a_wide_font(graph, measured):
    fonts = pytest.importorskip("matplotlib").get_data_path() + "/fonts/ttf/"
    drawing = tg.draw(graph())
    drawing.graph.node_attr["fontname"] = measured
    assert "Arial," not in drawing.graph.source
    for g in shapes(drawing, "node"):
        left, _, right, _ = outline(g)
        for line in g.findall(".//{*}text"):
            name = "DejaVuSans-Bold.ttf" if line.get("font-weight") else "DejaVuSans.ttf"
            width = ImageFont.truetype(fonts + name, 100).getlength(line.text) / 100
            half, x = width * float(line.get("font-size")) / 2, float(line.get("x"))
            assert line.get("text-anchor") == "middle" and left < x - half and x + half < right


def test_a_dense_graph_is_folded_until_it_can_be_laid_out():
    steps = [tg.parameter(1.0, "x")]
    for i in range(60):
        steps.append(np.sum(np.stack(steps)).named(f"h{i}"))
    assert "steps are folded" in tg.draw(steps[-1], max_steps=200).graph.source


def test_a_card_with_very_many_inputs_is_folded():
    total = np.sum(np.stack([tg.parameter(1.0, f"w{i}") for i in range(100)])).named("J")
    found = cards(tg.draw(total))
    assert len(found) == 9 and any("93 inputs folded" in text for text in found.values())


def test_a_huge_graph_is_refused():
    x = tg.parameter(1.0)
    for _ in range(100_000):
        x = x + 1
    with pytest.raises(ValueError, match="too large to draw"):
        tg.draw(x)


def test_marks_are_shown_and_the_wrong_step_is_not_folded():
    J = chain(40, 1)
    h = {}
    t = J.operands[0]
    while t.op:
        h[t.name], t = t, t.operands[1]
    marks = {
        h["h20"]: ("wrong", "a <b> sign"),
        h["h19"]: ("inherited", ""),
        h["h21"]: ("right", ""),
    }
    found = cards(Drawing(J, marks=marks))
    assert "✗ wrong a <b> sign should be dh20 =" in found["h20"]
    assert "inherited" in found["h19"] and "✓ right" in found["h21"]


def test_awkward_names_stay_text_in_every_format(tmp_path, capfd):
    leaves = [tg.parameter(float(i), name) for i, name in enumerate([*AWKWARD, "two\nlines\0"])]
    total = leaves[0]
    for x in leaves[1:]:
        total = (total * x).named("same")
    drawing = tg.draw(total)
    found = cards(drawing)
    assert len(found) == 2 * len(leaves) - 1
    for name in [*AWKWARD, r"two\nlines\x00"]:
        assert any(text.startswith(f"{name} ") for text in found.values())
        assert any(f"d{name} = " in text for text in found.values())
    for format in FORMATS:
        drawing.save(tmp_path / f"names.{format}")
    assert (tmp_path / "names.html").read_text("utf-8").count("</script>") == 1
    assert not re.search("^(Error|Warning)", capfd.readouterr().err, re.MULTILINE)


def test_formats_need_no_dot_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    drawing = tg.draw(GALLERY["circuit"]())
    starts = {"svg": b"<?xml", "PNG": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph", "html": b"<!D"}
    for ending, start in starts.items():
        drawing.save(str(tmp_path / f"a.{ending}"))
        assert (tmp_path / f"a.{ending}").read_bytes().startswith(start)
    image = Image.open(io.BytesIO((tmp_path / "a.PNG").read_bytes())).convert("RGBA")
    assert image.getpixel((2, 2)) == (255, 255, 255, 255)  # opaque, for a dark page


def test_jupyter_shows_the_picture():
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    shown, _ = formatter.format(tg.draw(GALLERY["circuit"]()))
    assert shown["image/svg+xml"].startswith("<svg") and "dx = dp * y" in shown["image/svg+xml"]


def test_restyling_reaches_the_saved_picture(tmp_path):
    drawing = tg.draw(GALLERY["two_layer"]())
    assert isinstance(drawing.graph, graphviz.Digraph)
    lying = drawing._repr_svg_()
    drawing.graph.attr(rankdir="TB")
    drawing.graph.node("Z2", fillcolor="#123456")
    drawing.graph.edge("X", "J", label="mine")
    drawing.save(tmp_path / "a.svg")
    svg = (tmp_path / "a.svg").read_text("utf-8")
    height = lambda svg: int(re.search(r'height="(\d+)pt"', svg)[1])
    assert "#123456" in svg and ">mine<" in svg and height(svg) > 1.5 * height(lying)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tg.parameter(2.0),
        lambda: tg.Tensor([1, 2]) * 2,
        lambda: tg.parameter(np.ones((2, 3, 4))) * 2,
        lambda: np.sum(tg.parameter(np.zeros((0, 3))) * 2),
        lambda: tg.parameter([1.0, -1.0], "") > 0,
        lambda: np.sum(tg.parameter(np.float32([1e30, np.inf, np.nan])) * 2),
        lambda: tg.parameter(1.0, "x" * 50_000) * 2,
    ],
)
@pytest.mark.parametrize("show", ["both", "forward", "backward"])
def test_unusual_graphs(make, show, tmp_path):
    drawing = tg.draw(make(), show)
    drawing.save(tmp_path / "a.html")
    assert cards(drawing) and all(cards(drawing).values())


def test_bad_arguments_name_their_cause(tmp_path):
    x = tg.parameter(1.0)
    with pytest.raises(TypeError, match="needs a Tensor, not ndarray"):
        tg.draw(np.ones(3))
    with pytest.raises(ValueError, match="'back'"):
        tg.draw(x, "back")
    with pytest.raises(ValueError, match="max_steps"):
        tg.draw(x, max_steps=0)
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        tg.draw(x).save(tmp_path / "a.jpg")
    assert not list(tmp_path.iterdir())


def test_number_spelling():
    values = [0.7311, -0.0, 1234.5, 5e-6, 1e12, np.nan, -np.inf]
    assert list(map(numbers.number, values)) == [
        "0.731",
        "0",
        "1234",
        "5e-6",
        "1e12",
        "NaN",
        "-inf",
    ]
    assert numbers.rms(np.full(4, 1e-200)) == pytest.approx(1e-200, abs=0)
    assert numbers.summary(np.array([3, -3, np.nan]), gradient=True) == "rms 3, 1 NaN"


@pytest.mark.parametrize(
    ("loss", "card"),
    [
        (lambda A: np.squeeze(-1 / 400 * np.sum(A)), "J = -1 / m * sum(A)"),
        (lambda A: np.squeeze(A @ A.T) / 800, "J = A @ A.T / (2 * m)"),
        (lambda A: sum([np.sum(A) / 400]), "J = sum(A) / m"),
    ],
)
def test_the_loss_reads_as_it_was_meant(loss, card):
    A = (tg.parameter([[0.3, -0.2]]) @ tg.datasets.flower()[0]).named("A")
    assert cards(tg.draw(loss(A)))["J"].startswith(card)


def test_drawing_prints_nothing():
    program = "import tinygraph as tg; tg.draw(tg.parameter(1.0) * 2)._repr_svg_()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


def test_a_long_formula_defines_only_the_parts_that_it_shows():
    stable_sigmoid = lambda z: np.where(z > 0, 1 / (1 + np.exp(-z)), np.exp(z) / (1 + np.exp(z)))
    x, J = tg.parameter(np.ones(2), "x"), 0
    for n in range(5):
        gate = stable_sigmoid(tg.parameter(np.eye(2), f"weights{n}") @ x + 1)
        J = J + np.sum(gate.named(f"gate{n}") ** 2)
    assert "> 0" not in cards(tg.draw(J, "backward", max_steps=60))["x"]
