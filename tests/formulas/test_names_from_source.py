"""With no `label`, tensors, data and numbers are called what the source calls them."""

import gc
import linecache
import runpy
import weakref

import numpy as np
import pytest
from formula_checks import check, execute

import tinygraph as tg

DATA = """
import numpy as np, tinygraph as tg
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(3, 7)), (np.arange(7) % 2.0)[None]
new = lambda *shape: tg.parameter(rng.normal(size=shape))

def sigmoid(z):
    s = 1 / (1 + np.exp(-z))
    return s
"""
SCRIPT = """
W1, b1 = tg.parameter(rng.normal(size=(4, 3))), tg.parameter(np.zeros((4, 1)))
W2, b2 = new(1, 4), new(1, 1)
Z1 = W1 @ X + b1
A1 = np.tanh(Z1)
Z2 = W2 @ A1 + b2
A2 = sigmoid(Z2)
J = -np.mean(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))
"""
FUNCTIONS = """
def forward(X, parameters):
    W1, W2 = parameters["W1"], parameters["W2"]
    Z1 = np.dot(W1, X) + parameters["b1"]
    A1 = np.tanh(Z1)
    Z2 = W2.dot(A1)
    Z2 += parameters["b2"]
    A2 = sigmoid(Z2)
    return A2, {"A1": A1}

def compute_cost(predictions, labels):
    m = labels.shape[1]
    cost = -1 / m * (np.dot(labels, np.log(predictions).T) + np.dot(1 - labels, np.log(1 - predictions).T))
    cost = np.squeeze(cost)
    return cost

def build(X, Y):
    A2, cache = forward(X, {"W1": new(4, 3), "b1": new(4, 1), "W2": new(1, 4), "b2": new(1, 1)})
    return compute_cost(A2, Y)

J = build(X, Y)
"""  # noqa: E501
LOOP = """
def build():
    parameters, sizes = {}, [3, 4, 1]
    for l in range(1, 3):
        parameters["W" + str(l)] = new(sizes[l], sizes[l - 1])
        parameters[f"b{l}"] = new(sizes[l], 1)
    A = X
    for l in range(1, 3):
        A_prev = A
        Z = parameters["W" + str(l)] @ A_prev + parameters["b%d" % l]
        A = np.tanh(Z) if l < 2 else sigmoid(Z)
    return tg.log_loss(A, Y)

J = build()
"""
CLASSES = """
class Layer:
    def __init__(self, n_in, n_out, activation):
        self.W, self.b = new(n_out, n_in), new(n_out, 1)
        self.activation = activation

    def __call__(self, inputs):
        self.Z = self.W @ inputs + self.b
        self.A = self.activation(self.Z)
        return self.A

first, second = Layer(3, 4, np.tanh), Layer(4, 1, sigmoid)
J = tg.log_loss(second(first(X)), Y)
"""
LISTS = """
Ws, bs, A = [new(4, 3), new(1, 4)], [new(4, 1), new(1, 1)], X
for W, b, squash in zip(Ws, bs, [np.tanh, sigmoid]):
    Z = W @ A + b
    A = squash(Z)
J = tg.log_loss(A, Y)
"""
SIX_LINES = {
    "dZ2": "A2 - Y",
    "dW2": "dZ2 @ A1.T / m",
    "db2": "np.sum(dZ2, axis=1, keepdims=True) / m",
    "dZ1": "dA1 * (1 - A1**2)",
    "dW1": "dZ1 @ X.T / m",
    "db1": "np.sum(dZ1, axis=1, keepdims=True) / m",
}


def derive(program, **options):
    """`explain`, called from within the program."""
    variables = execute(f"{DATA}{program}\nd = tg.explain(J, **{options})")
    check(variables["J"], **options)
    return variables["d"]


def names(d):
    return [step.name for step in d.steps]


@pytest.mark.parametrize("program", ["SCRIPT", "FUNCTIONS", "LOOP", "CLASSES", "LISTS"])
def test_the_textbooks_lines_however_the_network_is_built(program):
    d = derive(globals()[program])
    assert {key: d[key] for key in SIX_LINES} == SIX_LINES
    assert "m = X.shape[1]" in str(d) and len(list(d)) == 8


def test_ipython_and_a_notebooks_cells():
    shell = pytest.importorskip("IPython").InteractiveShell()
    for cell in (DATA, "%precision 3\n" + SCRIPT + "J", "d = tg.explain(J); 1"):
        shell.run_cell(cell, store_history=True).raise_error()
    assert {key: shell.user_ns["d"][key] for key in SIX_LINES} == SIX_LINES


def test_data_that_an_earlier_cell_derived():
    shell = pytest.importorskip("IPython").InteractiveShell()
    cells = DATA, "share = float(Y.mean())", "w = new(1, 3); J = share * np.sum(w @ X - Y)"
    for cell in (*cells, "exec(tg.explain(J).source())", "gradients(w=w.value, X=2 * X)"):
        shell.run_cell(cell, store_history=True).raise_error()
    with pytest.raises(AssertionError, match="only for the recorded Y: `share`"):
        shell.user_ns["gradients"](w=np.ones((1, 3)), Y=np.ones((1, 7)))


def test_the_opening_example_of_record():
    def softmax_loss(W, X, y, reg):
        N = X.shape[0]
        scores = X.dot(W)
        scores -= scores.max(axis=1, keepdims=True)
        probs = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        return float(-np.log(probs[range(N), y]).sum() / N + 0.5 * reg * np.sum(W * W))

    rng = np.random.default_rng(0)
    W, X = tg.parameter(rng.normal(size=(4, 3))), rng.normal(size=(5, 4))
    d = check(tg.record(softmax_loss)(W, X, np.arange(5) % 3, 0.1), exact=True)
    assert d["dW"] == "X.T @ dscores + reg * W" and "N = X.shape[0]" in str(d)


def test_without_source_nothing_is_named_or_guessed():
    variables = execute(DATA + SCRIPT, source=False)
    assert not any(step.named for step in check(variables["J"]).steps)
    tg.label(variables)
    assert check(variables["J"])["dZ2"] == "data1 * A2 - Y * (1 - A2)"


@pytest.mark.parametrize(
    "edit", [("W1", "V1"), ("1 - Y", "Y - 1"), ("A2 = ", "AL = "), ("\nZ1", "\n\nZ1"), ("@", "*")]
)
def test_edited_source_gives_no_names(tmp_path, edit):
    (path := tmp_path / "script.py").write_text(DATA + SCRIPT)
    J = runpy.run_path(str(path))["J"]
    path.write_text(DATA + SCRIPT.replace(*edit))
    linecache.clearcache()
    assert {step.name for step in check(J).steps if step.named} <= {"s"}  # sigmoid is as it was


@pytest.mark.parametrize(
    ("setup", "operand", "formula"),
    [
        ("", "3 * Y", "3 * Y"),
        ("", "np.ones(Y.shape) - Y", "1 - Y"),
        ("", "(1 - Y).T.T", "1 - Y"),
        ("", "(Y > 0.5)", "np.asarray(Y > 0.5, np.float64)"),
        ("", "(X - X.mean(axis=0))[:1]", "(X - np.mean(X, axis=0))[:1]"),
        ("other = 1 - Y", "other", "other"),
        ("other = 1 - Y", "other.copy()", "other"),
        ("reg = 0.3", "2 * reg * Y", "2 * reg * Y"),
        ("reg = 0.3", "(1 - reg) * Y", "(1 - reg) * Y"),
        ("d_k = 3", "Y / np.sqrt(d_k)", "Y / np.sqrt(d_k)"),
        ("import math; d_k = 3", "Y * (1 / math.sqrt(d_k))", "Y / np.sqrt(d_k)"),
        ("config = {'rate': 0.3}", "config['rate'] * Y", "rate * Y"),
        ("y = np.arange(7) % 2", "np.eye(2)[y].T[:1]", "np.eye(2)[y].T[:1]"),
        ("", "rng.normal(size=(1, 7))", "data1"),
        ("y = np.arange(7, dtype=np.uint8)[None]", "(1 - y)", "np.asarray(data1, np.float64)"),
    ],
)
def test_plain_operands(setup, operand, formula):
    assert derive(f"{setup}\nw = new(1, 7)\nJ = np.sum(w * ({operand}))")["dw"] == formula


def test_a_variable_that_changed_after_it_was_used_is_not_believed():
    d = derive("""
w, rate = new(1, 7), rng.random()
J = np.sum(w * (3 * X) / (2 * rate))
X, rate = X**2, 1
""")
    assert "X" not in d["dw"] and "rate" not in d["dw"] and "of shape (3, 7): 3 * X" in str(d)


def test_one_name_does_not_stand_for_two_arrays():
    d = derive("""
f, batch = lambda w, X: np.sum(w * (X * X + 1)), {"X": np.zeros((3, 7))}
J = f(new(3, 7), **batch)
""")
    assert d["dw"] == "X**2 + 1" and not d.namespace["X"].any()


def test_the_users_text_is_never_run():
    d = derive("""
calls = []
class Config:
    @property
    def rate(self):
        return calls.append("rate") or 0.5
    def __getitem__(self, key):
        return calls.append(key) or Y
def exp(x):
    return calls.append("exp") or 2 * x
config, w = Config(), new(1, 7)
J = np.sum(w * (2 * config.rate) * (1 - config["Y"]) * exp(X[:1]) * np.add(X, 1, out=X))
X_then = X.copy()
tg.explain(J).source()
assert calls == ["rate", "Y", "exp"] and (X == X_then).all()
""")
    assert "exp" not in d["dw"]


@pytest.mark.parametrize(
    ("loss", "line"),
    [
        ("np.mean(Z**2) + 1 / 14 * np.sum(W**2)", "dZ @ X.T / m + W / 7"),
        ("np.mean(Z**2) + lam / (2 * m) * np.sum(W**2)", "dZ @ X.T / m + lam / m * W"),
        ("np.sum(Z**2) / X.shape[1]", "dZ @ X.T / m"),
        ("np.sum(Z**2) / (2 * len(Y.T))", "dZ @ X.T / m"),
        ("np.sum(Z**2) / 7", "dZ @ X.T / m"),
        ("scale * np.sum(Z**2)", "dZ @ X.T / m"),
        ("np.sum(Z**2) / N", "dZ @ X.T / N"),
        ("np.sum(Z**2) / temperature", "dZ @ X.T"),
        ("0.14285714285714285 * np.sum(Z**2)", "dZ @ X.T"),
    ],
)
def test_m_is_what_the_source_divides_by(loss, line):
    setup = "m, N, lam, temperature = 7, len(X.T), 0.7, 7.0\nscale = 1 / m\nW = new(1, 3)"
    assert derive(f"{setup}\nZ = W @ X\nJ = {loss}")["dW"] == line


NUMBERS = [
    "a",
    "2 * a",
    "a / b",
    "(1 - a)",
    "1 / np.sqrt(n)",
    "-b",
    "n",
    "a * b / (2 * n)",
    "0.5",
    "3",
]
STEPS = """{x} * ({k}); ({k}) * {x} + {y}; {x} / ({k}); ({k}) - {x}; np.tanh({x}) * {y}; {x} @ {y}.T
{x} * (({k}) * D); {x} / (({k}) + D**2); np.maximum({x}, {k}); {x} - np.sum({y}, axis=0) / ({k})
np.where({x} > ({k}), {x}, ({k}) * {y}); tg.sigmoid(({k}) * {x}.T); {x} * ({k}) - ({k}) * {y}"""


@pytest.mark.parametrize("seed", range(25))
def test_formulas_hold_for_other_values_of_their_numbers(seed):
    rng = np.random.default_rng(seed)
    pick = lambda options: options[rng.integers(len(options))]
    lines, known = ["u, v = tg.parameter(U), tg.parameter(U.T**2)"], ["u", "v"]
    for i in range(6):
        step = pick(STEPS.replace("\n", "; ").split("; "))
        value = step.format(x=known[-1], y=pick(known), k=pick(NUMBERS))
        known.append(pick([f"h{i}", f"_h{i}"]))  # the second is not named
        lines.append(f"{known[-1]} = {value}")
    lines += [f"J = np.sum({known[-1]}) / ({pick(NUMBERS)})", "d = tg.explain(J, exact=True)"]
    program = "\n".join(lines)
    arrays = {"U": rng.normal(size=(3, 3)), "D": rng.normal(size=(3, 3))}
    old = execute(program, arrays | {"a": 0.3, "b": 1.7, "n": 4})["d"]
    new = check(execute(program, arrays | (numbers := {"a": 0.6, "b": 0.9, "n": 7}))["J"], 1e-8)
    results = execute(str(old), old.namespace | new.namespace | numbers)
    np.testing.assert_allclose(results["dv"], new.values["dv"], rtol=1e-7, atol=1e-10)


def test_a_networks_penalty_is_over_m():
    J = tg.Network([2, 3, 1], l2=0.7).loss(*tg.datasets.flower())
    assert check(J)["dW1"] == "dZ1 @ X.T / m + 0.7 / m * W1"


RECURRENT = """
def loss(xs, Wx, Wh):
    hs, total = {-1: np.zeros((4, 1))}, 0
    for t in range(3):
        hs[t] = np.tanh(Wx @ xs[t] + Wh @ hs[t - 1])
        total += t * np.sum(hs[t] ** 2)
    return total, hs
Wx, Wh = new(4, 3), new(4, 4)
"""


def test_items_are_named_by_their_keys_while_those_can_be_looked_up():
    d = derive(RECURRENT + "xs = [X[:, [t]] for t in range(3)]\nJ, hs = loss(xs, Wx, Wh)")
    assert names(d) == [
        "Wx",
        "Wh",
        "xs_0",
        "hs_minus1",
        "hs_0",
        "xs_1",
        "hs_1",
        "xs_2",
        "hs_2",
        "J",
    ]
    d = derive(RECURRENT + "xs = X.T[:3, :, None]\nJ = loss(xs, Wx, Wh)[0]")
    assert names(d) == ["Wx", "Wh", "xs", "hs_t0", "hs_t1", "hs_t2", "hs_t3", "total"]
    assert "xs[2].T" in d["dWx"]


def test_a_long_loop_reads_the_same_in_each_turn():
    d = derive("""
def loss(w, xs):
    return sum(np.sum(np.multiply(w, 1 - xs[t])) for t in range(70))
xs = rng.normal(size=(70, 2))
J = loss(new(2), xs)
""")
    assert names(d) == ["w", "xs", "J"] and "dw += 1 - xs[t]" in str(d)


def test_generated_code_with_very_long_expressions():
    d = derive(
        f"w, k = new(), 2.0\nJ = {' + '.join(['k * w'] * 400)} + w * ({' + '.join('k' * 400)})"
    )
    assert d["dw"] == "400 * k + 800"


def test_keys_that_start_at_zero_are_not_numbered_from_one():
    program = """
def build():
    params, A = {f"W{l}": new(3, 3) for l in range(2)}, X
    for l in range(2):
        A = np.tanh(params[f"W{l}"] @ A)
    return np.sum(A), params
"""
    assert names(derive(program + "J, params = build()"))[:2] == ["W0", "W1"]
    assert names(derive(program + "J = build()[0]"))[:2] == ["W_l1", "W_l2"]


def test_a_variable_that_is_changed_within_a_layer_keeps_the_layers_number():
    d = derive("""
def forward(A):
    for W in (new(3, 3), new(3, 3), new(3, 3)):
        A = np.tanh(W @ A)
        A = A * 0.5
    return A
AL = forward(X)
J = np.sum(AL)
""")
    assert names(d) == ["W1", "W2", "W3", "X", "A1", "A1_2", "A2", "A2_2", "A3", "AL", "J"]


def test_a_filled_tensor_has_one_name():
    d = derive("""
w, out = new(3), tg.array(np.zeros((2, 3)))
for i in range(3):
    out[0, i] = w[i] * X[i, 0]
row = out[1]
row += w
J = np.sum(out**2)
""")
    assert "out" in names(d) and all(step.value.shape == (2, 3) for step in d.graph.find("out"))
    assert "X[i, 0]" in str(d)


def test_what_only_holds_a_tensor_does_not_name_it():
    d = derive("""
w = new(4)
halves, rows, slope = np.split(w, 2), list(w), tg.grad(lambda v: np.sum(v**3))(w)
J = np.sum(halves[1]) + sum(rows) + np.sum(slope)
""")
    assert names(d) == ["w", "halves_1", "slope", "J"]
    assert np.array_equal(d.namespace["slope"], 3 * d.namespace["w"] ** 2)


def test_a_step_inside_numpys_brackets_is_not_their_result():
    d = derive("import tinygraph.numpy as np\nw = new(7)\na = np.c_[w, w]\nJ = np.sum(a**2)")
    assert names(d) == ["w", "a", "J"]


def test_given_names_outrank_the_source_and_each_spelling_is_a_key():
    d = derive(CLASSES + "second.Z.named('logits'); tg.label({'U': first.W})")
    assert d["dU"] == "dZ1 @ X.T / m" and d["dlogits"] == "A2 - Y"
    assert derive("p = {'W1': new(1, 3)}\nJ = np.sum(p['W1'] @ X)")['dp["W1"]']


def test_a_later_label_follows_a_renamed_variable():
    variables = execute("a, c = tg.parameter(1.0), tg.parameter(2.0, 'given')\ntg.label(locals())")
    assert execute("b = a; tg.label(locals())", variables)["a"].name == "a"
    variables = execute("b, d = a, c; del a, c; tg.label(locals())", variables)
    assert (variables["b"].name, variables["d"].name) == ("b", "given")


def test_a_graph_keeps_no_variable_alive():
    def build():
        unused = np.ones(3)
        return np.sum(tg.parameter(np.ones(3)) * 2), weakref.ref(unused)

    gc.disable()
    try:
        J, unused = build()
        assert tg.explain(J)["dp1"] and J > 0 and unused() is None
    finally:
        gc.enable()


def test_unpacking_names_entries_that_only_a_library_reads():
    p = tg.parameter([0.5, 2.0])
    low, high = p
    assert {"dlow", "dhigh"} <= set(tg.explain(np.sum(np.linspace(low, high, 4) ** 2)))
    second, first = reversed(p)
    d = tg.explain(np.sum(np.linspace(first, second, 4) ** 2))
    assert d.namespace.get("first", 0.5) == 0.5


def test_a_recorded_item_of_a_list_goes_by_the_variable_that_takes_it():
    def layer(params, *args):
        W, b = params
        (X,) = args
        return np.sum(np.tanh(X @ W + b))

    d = tg.explain(tg.record(layer)([np.eye(2), np.ones(2)], np.ones((3, 2))))
    assert set(d) == {"dW", "db", "dX"}
