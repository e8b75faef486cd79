"""Reads printed LaTeX as a mathematician would, and computes what it says.

A vector is a column. Factors next to each other are a matrix product, and ⊙ and a fraction's two
sides need equal shapes. Nothing is broadcast, apart from a scalar and the bias in `W X + b`.
"""

import itertools
import math
import operator
import re

import numpy as np
import scipy.special

from tinygraph.formulas.expressions import Symbol, evaluate
from tinygraph.formulas.output.latex.document import backward_statements, forward_statements
from tinygraph.formulas.output.latex.printer import Printer
from tinygraph.graph.order import topological_order

TOKEN = re.compile(
    r"\\(?:begin|end|text|mathbf)\{[^{}]*\}|\\mathrm\{(?:[^{}]|\{.\})*\}|\{:\}"
    r"|\\[A-Za-z]+|\\.|\d+(?:\.\d+)?|\S"
)
IGNORED = {r"\,", r"\left", r"\right", r"\Bigl", r"\Bigr"}
RELATIONS = {
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
    r"\leq": operator.le, r"\geq": operator.ge, r"\neq": operator.ne,
}  # fmt: skip
FUNCTIONS = {
    r"\exp": np.exp, r"\log": np.log, r"\tanh": np.tanh, r"\sin": np.sin, r"\cos": np.cos,
    r"\sigma": scipy.special.expit, r"\max": np.maximum, r"\det": np.linalg.det,
    r"\mathrm{erf}": scipy.special.erf, r"\mathrm{sign}": np.sign, r"\mathrm{tr}": np.trace,
    r"\mathrm{diag}": lambda x: printed(np.diag(x.squeeze())),
    r"\mathrm{relu}": lambda x: np.maximum(x, 0),
    r"\mathrm{softplus}": lambda x: np.logaddexp(x, 0),
    r"\mathrm{softmax}": lambda x, axis=None: scipy.special.softmax(x, axis),
}  # fmt: skip
OVER = {r"\sum": sum, r"\prod": math.prod, r"\max": max, r"\min": min}
ENDS = {
    "+",
    "-",
    ")",
    "]",
    "}",
    ",",
    "&",
    "|",
    r"\|",
    r"\\",
    r"\odot",
    r"\bmod",
    "{:}",
    "",
    *RELATIONS,
}


class Unknown(Exception):
    """A function or a form that this reader has not been taught."""


def tokens(code):
    return [token for token in TOKEN.findall(code) if token not in IGNORED]


def printed(x):
    x = np.asarray(x, float)
    return x.reshape(()) if x.size == 1 else x[:, None] if x.ndim == 1 else x


def entrywise(f, x, y):
    assert not (np.ndim(x) and np.ndim(y)) or x.shape == y.shape, "the shapes differ"
    return f(x, y) * 1.0


def product(x, y):
    if not (np.ndim(x) and np.ndim(y)):
        return x * y
    assert x.ndim == y.ndim == 2 and x.shape[1] == len(y), "the product does not conform"
    return printed(x @ y)


def entry(array, indices):
    array = array.squeeze() if len(indices) != array.ndim else array
    assert len(indices) == array.ndim, "it has another number of indices"
    return printed(array[tuple(i if isinstance(i, slice) else int(i) for i in indices)])


def along(f, letter, at):
    """The values of `f` while an index runs along its axis."""
    values = []
    for n in range(100):
        try:
            values.append(f(at | {letter: n}))
        except IndexError:
            if values:
                return values
            raise
    assert not np.any(values), f"nothing says how far {letter} runs"
    return values


class Reader:
    """Each method reads a part, and gives a function from the indices' values to its value."""

    def __init__(self, code, variables, biases):
        self.rest, self.variables, self.biases = [*tokens(code), ""], variables, biases

    def take(self, *wanted):
        if found := self.rest[: len(wanted)] == list(wanted):
            del self.rest[: len(wanted)]
        return found

    def until(self, end, read=None):
        value = (read or self.sum)()
        assert self.take(end), f"{end} is missing before {self.rest}"
        return value

    def group(self):
        assert self.take("{")
        return self.until("}")

    def sum(self):
        terms = [(-1 if self.take("-") else 1, self.entrywise())]
        while self.rest[0] in ("+", "-"):
            terms.append((1 if self.rest.pop(0) == "+" else -1, self.entrywise()))

        def total(at):
            parts = [sign * f(at) for sign, f in terms]
            full = max(map(np.shape, parts), key=math.prod)
            for i, x in enumerate(parts):
                if np.ndim(x):
                    parts[i] = self.as_bias(x, full)
            return sum(parts)

        return total

    def as_bias(self, x, full):
        if x.shape == full or not self.variables:  # among plain numbers, any row may be a bias
            return x
        found = [b for b in self.biases if np.array_equal(abs(printed(b)), abs(x))]
        assert found and len(full) == 2, "only a variable is added to each row or column"
        return x.reshape(found[0].shape)

    def entrywise(self):
        x = self.product()
        if not self.take(r"\odot"):
            return x
        y = self.entrywise()

        def both(at):
            assert np.shape(x(at)) == np.shape(y(at)), "the two sides of ⊙ differ in shape"
            return x(at) * y(at)

        return both

    def product(self):
        factors = []
        while self.rest[0] not in ENDS or not factors or self.opens_bars():
            if self.rest[0].startswith((r"\end", r"\text")) and factors:
                break
            if not (self.take(r"\cdot") or self.take(r"\times")):
                is_range = self.rest[0] == "[" and r"\leq" in self.rest[: self.rest.index("]")]
                factors.append((is_range, self.factor()))

        def value(at):
            result = 1
            for is_range, f in factors:
                result = product(result, x := f(at))
                if is_range and not np.ndim(x) and not x:
                    return 0.0  # in [1 ≤ i ≤ 3] x_{i - 1}, the index may be out of range
            return result

        return value

    def opens_bars(self):
        return self.rest[0] in ("|", r"\|") and self.rest.count(self.rest[0]) % 2 == 0

    def factor(self):
        if self.rest[0] in OVER and self.rest[1] == "_":
            return self.over(OVER[self.rest.pop(0)])
        f = self.atom()
        while self.rest[0] in ("^", "_"):
            f = self.power(f) if self.rest.pop(0) == "^" else self.subscript(f)
        return f

    def over(self, combine):
        letters, last = [], None
        assert self.take("_", "{")
        while (token := self.rest.pop(0)) != "}":
            letters += [token] * token.isalpha()
        if self.take("^"):
            last = int(self.group()({}))
        body = self.product()

        def nested(letters, at):
            if not letters:
                return body(at)
            inner = lambda at: nested(letters[1:], at)
            if last is None:
                return combine(along(inner, letters[0], at))
            return combine(inner(at | {letters[0]: n}) for n in range(last + 1))

        return lambda at: nested(letters, at)

    def power(self, f):
        for exponent, function in {
            ("T",): np.transpose,
            ("-", "1"): np.linalg.inv,
            ("-", "T"): lambda x: np.linalg.inv(x).T,
        }.items():
            if self.take("{", *exponent, "}"):
                is_square = lambda x: np.ndim(x) == 2 and len(x) == len(x.T)
                return lambda at, g=function: (
                    g(x) if is_square(x := f(at)) or g is np.transpose else 1 / x
                )
        assert self.take("{")
        marked, exponent = self.take(r"\odot"), self.until("}")

        def value(at):
            x = f(at)
            assert marked or np.ndim(x) != 2 or len(x) != len(x.T), "it reads as a matrix power"
            return entrywise(np.power, x * 1.0, exponent(at))

        return value

    def subscript(self, f):
        assert self.take("{")
        text = self.rest[: self.rest.index("}")]
        if all(re.fullmatch("[a-z]", token) and (token,) not in self.variables for token in text):
            del self.rest[: len(text) + 1]
            indices = [lambda at, letter=letter: at[letter] for letter in text]

            def array(letters, at):  # the matrix with these entries
                if not letters:
                    return f(at)
                return along(lambda at: array(letters[1:], at), letters[0], at)

            read = lambda at: entry(f(at), [index(at) for index in indices])
            return lambda at: read(at) if text[0] in at else printed(array(text, at))
        if "<" in text:
            raise Unknown("a matrix with limits for its indices")
        indices = [self.index()]
        while self.take(","):
            indices.append(self.index())
        assert self.take("}")
        return lambda at: entry(f(at), [index(at) for index in indices])

    def index(self):
        if self.rest[0] in ("[", r"\ldots"):
            raise Unknown("a mask, or an index with dots")
        bounds = []
        while not bounds or self.take("{:}"):
            bounds.append(None if self.rest[0] in ("{:}", ",", "}") else self.sum())
        return (
            bounds[0] if len(bounds) == 1 else lambda at: slice(*[x and int(x(at)) for x in bounds])
        )

    def relation(self):
        sides, signs = [self.sum()], []
        while self.rest[0] in RELATIONS:
            signs.append(RELATIONS[self.rest.pop(0)])
            sides.append(self.sum())
        pairs = list(zip(signs, itertools.pairwise(sides)))
        all_hold = lambda at: math.prod(entrywise(f, x(at), y(at)) for f, (x, y) in pairs)
        holds = all_hold if signs else sides[0]
        if self.take(r"\text{ and }"):
            more = self.relation()
            return lambda at: holds(at) * more(at)
        if self.take(r"\text{ or }"):
            other = self.relation()
            return lambda at: np.maximum(holds(at), other(at))
        return holds

    def atom(self):
        is_call = self.rest[0] in FUNCTIONS and self.rest[1] == "("
        for name in sorted(self.variables, key=len, reverse=True):
            if not is_call and self.take(*name):
                return lambda at, name=name: self.variables[name]
        token = self.rest.pop(0)
        if token[0].isdigit():
            return lambda at: float(token)
        if re.fullmatch("[a-z]", token):
            return lambda at: at[token]
        if token == r"\pi":
            return lambda at: np.pi
        if token == "{":
            return self.sum() if self.take("}") else self.until("}")
        if token == "(":
            x = self.sum()
            n = self.sum() if self.take(r"\bmod") else None
            assert self.take(")"), self.rest
            return (lambda at: x(at) % n(at)) if n else x
        if token == "[" and r"\mid" in self.rest:
            raise Unknown("blocks side by side")
        if token == "[":
            return self.until("]", self.relation)
        if token in ("|", r"\|"):
            x, norm = self.until(token), np.abs if token == "|" else np.linalg.norm
            self.take("_", "{", "F", "}")
            return lambda at: norm(x(at))
        if token == r"\frac":
            x, y = self.group(), self.group()
            return lambda at: entrywise(np.divide, x(at), y(at))
        if token == r"\sqrt":
            x = self.group()
            return lambda at: np.sqrt(x(at))
        if token in (r"\mathbf{0}", r"\mathbf{1}"):
            shape = self.size()
            return lambda at: printed(np.full(shape, int(token[-2])))
        if token == "I":
            shape = self.size()
            return lambda at: np.eye(*shape)
        if token == r"\mathrm{reshape}":
            shape, x = self.size(), self.atom()
            return lambda at: printed(x(at).reshape(shape))
        if token == r"\begin{cases}":
            x = self.until("&")
            assert self.take(r"\text{if }")
            holds = self.relation()
            letter = self.rest.pop(0) if self.take(r"\text{ for some }") else None
            assert self.take(r"\\")
            y = self.until("&")
            assert self.take(r"\text{otherwise}", r"\end{cases}")

            def value(at):
                truths = along(holds, letter, at) if letter else [holds(at)]
                return x(at | {letter: np.flatnonzero(truths)[-1]}) if any(truths) else y(at)

            return value
        if token == r"\begin{bmatrix}":
            rows = [[self.sum()]]
            while (mark := self.rest.pop(0)) != r"\end{bmatrix}":
                rows += [[]] if mark == r"\\" else []
                rows[-1].append(self.sum())
            return lambda at: printed(np.block([[x(at) for x in row] for row in rows]))
        if not is_call:
            raise Unknown(token)
        self.take("(")
        args, settings = [self.sum()], {}
        while self.take(","):
            if axis := re.fullmatch(r"\\mathrm\{axis\{=\}(\d)\}", self.rest[0]):
                settings["axis"], self.rest = int(axis[1]), self.rest[1:]
            else:
                args.append(self.sum())
        assert self.take(")")
        return lambda at: FUNCTIONS[token](*[x(at) for x in args], **settings)

    def size(self):
        end = self.rest.index("}")
        shape, self.rest = self.rest[2:end:2], self.rest[end + 1 :]
        return tuple(map(int, shape))


@np.errstate(all="ignore")
def check_equations(d, values, forward=True):
    """Each equation's two sides are equal. Gives how many could be read, and how many not."""
    printer, read = Printer(d), []
    statements = backward_statements(printer) + (forward_statements(printer) if forward else [])
    for target, node, _ in statements:
        if not target.args and target.name not in values:
            values[target.name] = evaluate(node, values)
    nodes = topological_order([side for x in statements for side in x[:2]])
    symbols = [x for x in nodes if isinstance(x, Symbol)]
    numbers = [name for name, x in d.namespace.items() if isinstance(x, int | np.integer)]
    symbols += [Symbol(name, np.array(0)) for name in numbers]
    known = {x: np.asarray(values[x.name]) for x in symbols}
    variables = {}
    for symbol, value in known.items():
        variables[(*tokens(printer.symbols(symbol).code),)] = printed(value)
        variables[(*tokens(printer.symbols(symbol, transposed=True).code),)] = printed(value).T
    for line in [printer.equation(*x[:2]) for x in statements]:
        left, right = line.split(" = ", 1)
        letters = re.search(r"_\{([a-z]+)\}$", left)
        whole = (*tokens(left),) in variables or not letters
        try:
            sides = [Reader(x, variables, known.values()) for x in (left, right)]
            x, y = (side.until("") for side in sides)
        except Unknown:
            read.append(False)
            continue

        def table(f, letters, at, x=x):
            if not letters:
                return f(at)
            count = len(along(lambda at: table(x, letters[1:], at), letters[0], at))
            return [table(f, letters[1:], at | {letters[0]: n}) for n in range(count)]

        try:
            expected, got = (np.array(table(f, "" if whole else letters[1], {})) for f in (x, y))
            assert got.shape == expected.shape, "the two sides differ in shape"
            slack = 1e-4 * (1 + abs(expected).max())  # constants are printed with six digits
            assert np.allclose(got, expected, rtol=0, atol=slack), "the two sides differ"
        except Exception as error:
            error.add_note(line)
            raise
        read.append(True)
    return read.count(True), read.count(False)
