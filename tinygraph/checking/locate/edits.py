"""Small changes to one of the learner's statements. Each undoes a usual mistake."""

from __future__ import annotations

import ast
import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

from ..code.roles import LEARNED, called, role_of
from ..code.source import is_their_function, name_of, names_of, nodes, updates_weights
from .sites import NUMPY, OUTPUT, Edit, Site, is_atom

PRODUCTS = ("dot", "matmul", "outer", "multiply")
COUNT = r"^(self\.)?(m|n|.*(size|num|count|prob|shape\[|len\().*)$"
SLOPES = ("1 - {0}**2", "{0} * (1 - {0})", "{0} > 0", "1 - {0}")
SLOPE_FUNCTION = "deriv|prime|_grad|_d$|^d_?(sig|relu|tanh)"
EXPONENTS = (2, 3, -0.5, -1.5, 0.5, 1.5)
AXES = (0, 1, (0, 1), (0, 2, 3), None)
# What may belong in the place of `a + b` and the others, by cause.
OPERATORS: dict[type, dict[str, list[str]]] = {
    ast.Add: {"sign": ["{a} - {b}"], "extra-term": ["{a}", "{b}"]},
    ast.Sub: {"sign": ["{b} - {a}", "{a} + {b}"], "extra-term": ["{a}"]},
    ast.Mult: {"factor": ["{a}", "{b}", "{a} / {b}"], "product": ["{a} @ {b}"]},
    ast.Div: {"factor": ["{a}", "{a} * {b}"]},
    ast.MatMult: {"product": ["{a} * {b}"]},
    ast.Pow: {"exponent": ["{a}", *[f"{{a}}**{n}" for n in EXPONENTS]]},
}
SIGNS: dict[type, list[tuple[str, str]]] = {  # likewise for `a += b`
    ast.Add: [("sign", "-="), ("extra-term", "=")],
    ast.Sub: [("sign", "+=")],
    ast.Mult: [("factor", "/=")],
    ast.Div: [("factor", "*=")],
}


def source(node: ast.AST) -> str:
    """Its text, in parentheses unless it needs none anywhere."""
    return ast.unparse(node) if is_atom(node) else f"({ast.unparse(node)})"


def slips(site: Site) -> Iterator[Edit]:
    """Edits that take something out or turn it round."""
    masks = [n for target in site.targets for n in ast.walk(target) if isinstance(n, ast.Compare)]
    for node in *ast.walk(site.value), *masks:  # a mask is as in dZ[Z <= 0] = 0
        yield from (Edit(cause, node, new) for cause, new in _slips(node))
        if isinstance(node, ast.Call) and name_of(node.func) in ("power", "pow") and node.args[1:]:
            yield from (Edit("exponent", node.args[1], str(n)) for n in EXPONENTS)
    yield from (Edit(cause, site.statement, new) for cause, new in _other_assignments(site))
    yield from _reads_after_update(site)
    calls = [n for n in ast.walk(site.value) if isinstance(n, ast.Call) and len(n.args) == 1]
    for a, b in itertools.combinations(calls[:6], 2):  # as in `sigmoid(A) * (1 - sigmoid(A))`
        if ast.unparse(a) == ast.unparse(b):
            new = ast.unparse(site.value).replace(ast.unparse(a), source(a.args[0]))
            yield Edit("operand", site.value, new)


def _other_assignments(site: Site) -> Iterator[tuple[str, str]]:
    match site.statement:
        case ast.AugAssign(target, op, value):
            to, by = ast.unparse(target), ast.unparse(value)
            yield from ((cause, f"{to} {sign} {by}") for cause, sign in SIGNS.get(type(op), ()))
            if isinstance(target, ast.Subscript) and isinstance(op, ast.Add):
                array, index = ast.unparse(target.value), source(target.slice)
                yield "missing-term", f"{NUMPY}.add.at({array}, {index}, {by})"
        case ast.Assign([target], value) if value is site.value:
            yield "missing-term", f"{ast.unparse(target)} += {ast.unparse(value)}"


def _reads_after_update(site: Site) -> Iterator[Edit]:
    for update in [n for n in nodes(site.function) if isinstance(n, ast.Assign | ast.AugAssign)]:
        if update.lineno < site.statement.lineno and updates_weights([update]):
            weight = ast.unparse(Site(site.function, update, update.value).targets[0])
            keep = Edit("", update, f"_before_ = {NUMPY}.array({weight}); {ast.unparse(update)}")
            advice = f"it should read {weight} before line {update.lineno} updates it"
            reads = [x for x in operands(site.value) if ast.unparse(x) == weight]
            yield from (Edit("operand", x, "_before_", (keep,), advice) for x in reads)


def _slips(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each cause, with the text that may belong in the place of `node`."""
    match node:
        case ast.BinOp(left, op, right):
            a, b = source(left), source(right)
            if isinstance(op, ast.Mult | ast.Div) and isinstance(left, ast.Constant):
                yield "scale", b
            if isinstance(op, ast.Mult | ast.Div) and called(b, rf"{COUNT}|^[\d.]+$"):
                yield "scale", a
            if isinstance(op, ast.Div) and isinstance(right, ast.BinOp):
                yield "exponent", f"{a} / {b}**2"
            for cause, forms in OPERATORS.get(type(op), {}).items():
                yield from ((cause, form.format(a=a, b=b)) for form in forms)
            yield from _transposes(a, b, "{} @ {}") if isinstance(op, ast.MatMult) else ()
        case ast.UnaryOp(ast.USub(), operand):
            yield "sign", source(operand)
        case ast.Attribute(value, "T"):
            yield "transpose", source(value)
        case ast.Compare(left, [_], [right]):
            for sign in ">", "<=":
                yield "derivative", f"{source(left)} {sign} {source(right)}"
        case ast.Constant(int(n) | float(n)) if not isinstance(n, bool):
            yield from (("scale", str(other)) for other in (0, 1, 2, 0.5) if other != n)
        case ast.Call():
            yield from _other_calls(node)


def _other_calls(call: ast.Call) -> Iterator[tuple[str, str]]:
    name, function, text = name_of(call.func), ast.unparse(call.func), ast.unparse(call)
    owner = _receiver(call)
    given = [source(x) for x in (*owner, *call.args)]
    if name in ("sum", "mean", "average") and given:
        yield "scale", re.sub(rf"\b{name}\(", "mean(" if name == "sum" else "sum(", text, count=1)
        start = f"{function}(" if owner else f"{NUMPY}.{name}({ast.unparse(call.args[0])}, "
        for keep in [", keepdims=True", ""][:: 1 if "keepdims" in text else -1]:
            yield from (("axis", f"{start}axis={axis}{keep})") for axis in AXES)
    elif name in PRODUCTS and len(given) == 2:
        a, b = given
        yield from [("product", f"{a} * {b}"), ("product", f"{a} @ {b}")]
        yield from _transposes(a, b, f"{{}}.{name}({{}})" if owner else f"{function}({{}}, {{}})")
    elif given:  # the call is one too many
        yield "transpose" if name == "transpose" else "operand", given[0]


def _receiver(call: ast.Call) -> list[ast.expr]:
    """The array whose method is called, if it is one."""
    match call.func:
        case ast.Attribute(value) if name_of(value) not in ("np", "numpy", "self", "math"):
            return [value]
    return []


def _transposes(a: str, b: str, form: str) -> list[tuple[str, str]]:
    """A product with an operand transposed, with the two swapped, or transposed as a whole."""
    aT, bT = (x.removesuffix(".T") if x.endswith(".T") else f"{x}.T" for x in (a, b))
    return [("transpose", form.format(*pair)) for pair in [(a, bT), (aT, b), (b, a), (bT, aT)]]


def factors(site: Site, ratio: float | None) -> Iterator[Edit]:
    """Edits that scale the value or one of its terms. It is `ratio` times too large, if known."""
    if ratio and abs(ratio + 1) < 1e-3:
        yield Edit("sign", site.value, f"-{source(site.value)}")
    for p in _keep_rates(site):
        forms = f"/ {p}", f"/ (1 - {p})", f"* {p}"
        yield from (Edit("scale", site.value, f"{source(site.value)} {form}") for form in forms)
    counts = [name for name in _variables(site) if called(name, COUNT)]
    match site.statement:
        case ast.AugAssign(ast.Subscript(array)):  # `d[rows, y] -= 1`, and then `d /= m`
            start = f"{ast.unparse(site.statement)}; {ast.unparse(array)}"
            yield from (Edit("scale", site.statement, f"{start} /= {n}") for n in counts[:2])
    op = "*" if ratio and abs(ratio) < 1 else "/"
    for part in dict.fromkeys([site.value, *_terms(site.value)]):
        yield from (Edit("scale", part, f"{source(part)} {op} {count}") for count in counts[:4])
        if not is_atom(part):
            text = source(part) if _terms(part)[1:] else ast.unparse(part)
            yield Edit("scale", part, f"2 * {text}")


def _keep_rates(site: Site) -> list[str]:
    """Dropout's p, also where only the forward pass has read it from a dict of settings."""
    own, others = _variables(site), site.function.__globals__.values()
    entries = [n for n in nodes(*filter(is_their_function, others)) if isinstance(n, ast.Subscript)]
    keeps = [n for n in entries if role_of(name_of(n)) == "keep" and ast.unparse(n.value) in own]
    return [*[name for name in own if _role(name) == "keep"], *map(ast.unparse, keeps[:1])]


def fitted_factors(site: Site, ratio: float) -> Iterator[Edit]:
    """Edits that undo `ratio`: by the size of an array if that will do, and else by a number."""
    value, op = source(site.value), "/" if abs(ratio) > 1 else "*"
    for array in [ast.unparse(x) for x in operands(site.value)][:2]:
        for size, twice in itertools.product(["shape[0]", "shape[-1]", "size"], ["", "2 * "]):
            yield Edit("scale", site.value, f"{twice}{value} {op} {array}.{size}")
    new = f"{value} / {ratio:.5g}" if abs(ratio) > 1 else f"{1 / ratio:.5g} * {value}"
    yield Edit("scale", site.value, new)


def _terms(node: ast.expr) -> list[ast.expr]:
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    return [*_terms(node.left), node.right] if isinstance(node, ast.BinOp) and is_sum else [node]


def swaps(site: Site) -> list[Edit]:
    """Edits that read another array, or the same one transposed. The likeliest come first."""
    found, names = [], [name for name in _variables(site) if _role(name) != "rate"]
    indices = [target.slice for target in site.targets if isinstance(target, ast.Subscript)]
    read = [x for part in (site.value, *indices) for x in operands(part)]
    sliced = [x.value for x in read if isinstance(x, ast.Subscript) and ":" in ast.unparse(x.slice)]
    for node in read + sliced:
        text = ast.unparse(node)
        near = _neighbours(text)
        found.append((2.0, Edit("transpose", node, f"{text}.T")))
        for other in dict.fromkeys(x for x in (*near, *names) if x != text):
            likeness = difflib.SequenceMatcher(None, text, other).ratio()
            likeness += 0.2 * (other in names) + 0.5 * (other in near)
            found.append((likeness, Edit("operand", node, other)))
    return [edit for _, edit in sorted(found, key=lambda pair: -pair[0])]


def _neighbours(text: str) -> list[str]:
    """Z for A and A for Z, and the same variable of the layer or the step before or after."""
    found = [re.sub(r"\b[AaZz](?=\d|\b|s\b|_)", lambda x: "ZzAa"["AaZz".index(x[0])], text)]
    found.append(re.sub(r"\d+", lambda n: str(int(n[0]) + 1), text, count=1))
    found.append(re.sub(r"\d+", lambda n: str(int(n[0]) - 1), text, count=1))
    found += [re.sub(r"(?<=\w)((}')?[])]+)$", rf" {sign} 1\1", text) for sign in "+-"]
    return [*found, re.sub(r" [-+] 1\b", "", text)]


def slopes_of(site: Site) -> Iterator[Edit]:
    """Edits that finish an activation's slope: `A**2` or `A * (1 - A)` for `A`."""
    calls = [node for node in ast.walk(site.value) if isinstance(node, ast.Call)]
    for node in *operands(site.value), *[x for x in calls if called(name_of(x.func), "tanh|sig")]:
        if role_of(name_of(node)) not in ("gradient", "weight", "examples"):
            yield Edit("exponent", node, f"{source(node)}**2")
            yield from (Edit("derivative", node, s.format(source(node))) for s in SLOPES)


def sums(site: Site) -> Iterator[Edit]:
    """Edits that put in the sum that undoes a broadcast."""
    for axis, keep in itertools.product(AXES, ["", ", keepdims=True"]):
        yield Edit("shape", site.value, f"{NUMPY}.sum({source(site.value)}, axis={axis}{keep})")


def additions(site: Site, slopes: Sequence[str]) -> Iterator[Edit]:
    """Edits that put in a factor or a term. `slopes` are the file's own derivative functions."""
    value, names = source(site.value), _variables(site)
    for stride in (name for name in names if _role(name) == "stride"):
        yield from _strided(site, stride)

    penalties = [name for name in names if _role(name) == "penalty"]
    weights = [name for name in names if called(name, r"\b(w|weights?|theta)\d*\b")]
    for penalty, weight, form in itertools.product(penalties, weights, ["{}", "2 * {}", "{} / m"]):
        yield Edit("missing-term", site.value, f"{value} + " + form.format(f"{penalty} * {weight}"))

    for name in names:
        yield from (Edit("factor", site.value, f"{value} {op} {name}") for op in "*/")
        yield Edit("missing-term", site.value, f"{value} + {name}")
        for part in _inner_products(site.value):
            yield Edit("factor", part, f"{source(part)} * {name}")
        if role_of(re.sub(r"^self\.|\W.*", "", name)) not in ("gradient", "labels", *LEARNED):
            for form in *[slope + "({0})" for slope in slopes], *SLOPES:
                yield Edit("derivative", site.value, f"{value} * ({form.format(name)})")


def _inner_products(value: ast.expr) -> Sequence[ast.expr]:
    """The products inside a sum or another product, as where a line has a whole chain rule."""
    calls = [node for node in ast.walk(value) if isinstance(node, ast.Call)]
    parts = [x for call in calls if name_of(call.func) in (*PRODUCTS, "sum") for x in call.args]
    return [x for x in parts if isinstance(x, ast.Call | ast.BinOp)][:2]


def _strided(site: Site, stride: str) -> Iterator[Edit]:
    """`i * stride` for a loop's counter or for two, in one array's index or in the whole line."""
    loops = [node for node in nodes(site.function) if isinstance(node, ast.For)]
    counters = {name for loop in loops for name in names_of(loop.target)}
    statement = ast.unparse(site.statement)
    indexed = [node for node in ast.walk(site.statement) if isinstance(node, ast.Subscript)]
    for part in site.statement, *indexed:
        used, old = sorted(counters.intersection(map(name_of, ast.walk(part)))), ast.unparse(part)
        for names in *used, *map("|".join, itertools.combinations(used, 2)):
            new = re.sub(rf"\b({names})\b", rf"(\1 * {stride})", old)
            yield Edit("operand", site.statement, statement.replace(old, new))


def _variables(site: Site) -> list[str]:
    """Those that could stand in this statement, such as `m`, `self.W` or `hs[t]`."""
    simple = [n for n in nodes(site.function) if isinstance(n, ast.stmt) and not hasattr(n, "body")]
    texts = [ast.unparse(x) for statement in simple for x in operands(statement)]
    texts += site.function.__code__.co_varnames
    return [
        x for x in dict.fromkeys(texts) if x not in ("self", "_", "np", OUTPUT) and ":" not in x
    ]


def _role(variable: str) -> str | None:
    return role_of(variable.split(".")[-1])


def operands(node: ast.AST) -> Iterator[ast.expr]:
    """The variables in an expression, each with its attributes and indices."""
    match node:
        case ast.Attribute(value, "T") | ast.NamedExpr(_, value):
            yield from operands(value)
        case ast.Call(_, args, keywords):
            yield from (x for part in [*_receiver(node), *args, *keywords] for x in operands(part))
        case ast.Name() | ast.Attribute() | ast.Subscript():
            yield node
        case _:
            yield from (x for child in ast.iter_child_nodes(node) for x in operands(child))
