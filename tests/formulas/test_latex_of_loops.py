"""A loop is typeset as recurrences and sums, which give the engine's gradients."""

import itertools

import numpy as np
import pytest
import test_formulas_loops as programs
from formula_checks import execute, run
from latex_reader import check_equations
from test_formulas_latex import lines

import tinygraph as tg
from tinygraph.formulas.expressions import Symbol
from tinygraph.formulas.output.indices import indices_of, map_index, with_indices
from tinygraph.formulas.output.latex.document import backward_statements
from tinygraph.formulas.output.latex.printer import Printer
from tinygraph.formulas.output.latex.recurrences import (
    SUM_OVER_TURNS,
    InTurn,
    as_mathematics,
    with_turns,
)
from tinygraph.formulas.output.statements import For, assignments


def derivation(name, T=7):
    return tg.explain(execute(programs.SETUP + getattr(programs, name), {"T": T})["J"])


def turns(counters, scope):
    ranges = [range(x.start, x.stop)[:: -1 if x.backwards else 1] for x in counters]
    names = [x.name for x in counters]
    return [scope | dict(zip(names, turn)) for turn in itertools.product(*ranges)]


def value(node, scope):
    if isinstance(node, InTurn):
        return scope[node.name][eval(", ".join(node.turn), scope)]
    if not node.args:
        return scope[node.name] if isinstance(node, Symbol) else node.value
    if node.op is SUM_OVER_TURNS:
        return sum(value(node.args[0], x) for x in turns(node.settings["counters"], scope))
    indices = [map_index(lambda n: eval(repr(n), scope), index) for index in indices_of(node)]
    settings = with_indices(node, indices) if indices else node.settings
    return node.op.forward(*[value(x, scope) for x in node.args], **settings)


def solve(block, scope, known):
    """Each equation defines a value once. `known` gets those that belong to no turn."""
    for x in block:
        if isinstance(x, For):
            for turn in turns(x.counters, scope):
                solve(x.body, turn, known)
            continue
        variable = x.variable
        if x.target.args:  # it holds for each value of the indices on the left
            index, result = x.target.settings["index"], np.zeros(variable.shape)
            free = {repr(n): size for n, size in zip(index, variable.shape) if n != slice(None)}
            for at in np.ndindex(*free.values()):
                here = known | scope | dict(zip(free, at))
                result[map_index(lambda n, here=here: here[repr(n)], index)] = value(x.value, here)
        else:
            result = value(x.value, known | scope)
        place, key = known, variable.name
        if isinstance(variable, InTurn):
            place, key = known.setdefault(key, {}), eval(", ".join(variable.turn), known | scope)
        assert key not in place
        place[key] = result


def assert_it_gives_the_gradients(d):
    """Gives False for a loop that is left as a program."""
    block, known, expected = backward_statements(Printer(d)), dict(d.namespace), run(d)
    if any(x.operator != "=" for x in assignments(block)):
        return False
    solve(block, {}, known)
    for step in d.lines:
        if step.is_parameter:
            name = step.gradient_symbol.name
            assert np.allclose(known[name], expected[name]), f"{name} of\n{d}"
    return True


def assert_it_gives_the_loss(d):
    """From the inputs alone. Gives False for a forward pass that has a line for every turn."""
    program = with_turns(d.listing.forward, Printer(d).symbols.is_family)
    if not (block := as_mathematics(program, d.graph.builder)):
        return False
    computed = {id(x.value) for x in d.graph.nodes if x.args}
    known, places = {"np": np}, {}  # a step may be the item of a family too
    for name, thing in d.graph.names.values.items():
        is_family = isinstance(thing, dict)
        place = known.setdefault(name, {}) if is_family else known
        for key, x in thing.items() if is_family else [(name, thing)]:
            if id(x) in computed:
                places.setdefault(id(x), []).append((place, key))
            else:
                place[key] = x
    for statement in block:
        solve([statement], {}, known)
        for same in places.values():
            for found in [place[key] for place, key in same if key in place][:1]:
                for place, key in same:
                    place.setdefault(key, found)
    assert np.allclose(known[d.steps[-1].symbol.name], d.J.value), d.latex(forward=True)
    return True


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_the_recurrences_give_the_loss_and_the_gradients(name):
    d = derivation(name)
    assert assert_it_gives_the_gradients(d) and assert_it_gives_the_loss(d)


def test_random_loops():
    texts = [programs.SETUP + programs.random_program(seed) for seed in range(16)]
    ds = [tg.explain(execute(text, {"T": 7})["J"]) for text in texts]
    assert all(d.latex("partial") for d in ds)
    assert sum(assert_it_gives_the_gradients(d) for d in ds if d.rolled) >= 3
    assert sum(assert_it_gives_the_loss(d) for d in ds if d.rolled) >= 6


def test_backpropagation_through_time():
    assert {
        r"dh^{(T - 1)}_{\mathrm{next}} = \mathbf{0}_{4 \times 1}",
        r"\text{for } t = T - 1, \ldots, 0{:}",
        r"\quad dh^{(t)} = W^{T}_{hy} \, dy^{(t)} + dh^{(t)}_{\mathrm{next}}",
        r"\quad dh^{(t - 1)}_{\mathrm{next}} = W^{T}_{hh} \, u^{(t)}_{1}",
        r"dW_{hy} = \sum_{t=0}^{T - 1} dy^{(t)} \, h^{(t)T}",
    } <= set(lines(derivation("CHARACTERS").latex()))


def test_a_loop_that_looks_up_a_batch_of_words():
    program = """
E, W, h = new(6, 3), new(3, 3), np.zeros((2, 3))
for words in rng.integers(6, size=(5, 2)).tolist():
    h = np.tanh(E[words] + h @ W)
J = np.sum(h)
"""
    d = tg.explain(execute(programs.SETUP + program)["J"])
    assert assert_it_gives_the_gradients(d) and r"dE_{ij} = \sum_{t=0}^{4} \sum_{k} [" in d.latex()


def test_what_a_turn_hands_back_is_not_the_whole_gradient_of_the_start():
    program = """
W, v = new(3, 3), new(3)
h = start = np.sin(v).named("start")
for t in range(5):
    h = np.tanh(W @ h)
J = np.sum(h) + np.sum(start**2)
"""
    d = tg.explain(execute(programs.SETUP + program)["J"])
    assert r"dh^{(-1)} = dh^{(-1)}_{\mathrm{next}} + 2 \, h^{(-1)}" in lines(d.latex())


def test_the_forward_pass_has_the_same_names():
    printed = lines(derivation("LSTM").latex(forward=True))
    assert r"\quad h^{(t)} = o^{(t)} \odot \tanh(c^{(t)})" in printed
    assert r"\mathrm{out}_{{:}, t, {:}} = h^{(t)}" in printed and "h^{(-1)} = h_{0}" in printed[-1]


def test_the_forward_pass_does_not_grow_with_the_loop():
    short, long = derivation("CHARACTERS"), derivation("CHARACTERS", T=20)
    text = str(derivation("CHARACTERS"))
    assert long.latex(forward=True) == short.latex(forward=True) and str(short) == text
    assert r"\mathrm{loss} = -\sum_{t=0}^{T - 1} \log(" in long.latex(forward=True)


def test_a_notebook_typesets_a_long_loop():
    short, long = derivation("CHARACTERS"), derivation("CHARACTERS", T=50)
    assert long._repr_latex_() == f"$${short.latex()}$$"


def test_a_loop_that_is_no_recurrence_stays_a_program():
    w, x, h = tg.parameter(np.ones(3)), tg.parameter(np.ones(4)), tg.parameter(0.5)
    state = h
    for t in range(4):
        for j in range(3):
            state = np.sin(state * w[j] + x[t])
    latex = tg.explain(state).latex()
    assert r"\leftarrow" in latex and r"dw_{j} \mathrel{+}=" in latex


def test_a_convolution_is_a_sum_with_indices():
    d = derivation("CONVOLUTION", T=3)
    assert check_equations(d, run(d), forward=False) == (2, 0)
    assert r"\text{for }" not in d.latex()
