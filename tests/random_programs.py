"""Seeded random programs over the ops. Each is source text, so a failure can be read and rerun."""

from dataclasses import dataclass

import numpy as np

import tinygraph as tg

# Each step is finite wherever its operands are. {a} and {b} are earlier values, {i} is an axis of
# {a} and {n} its length. Steps that do not fit the shapes at hand are skipped.
ENTRYWISE = """
    {a} + {b}; {a} - {b}; {a} * {b}; {a} / (1.5 + np.sin({b})); -{a}; 2 - {a}; {a} * 0.3; {a} ** 2
    np.tanh({a}); np.sin({a}); np.cos({a}); np.exp(-{a} ** 2); np.log(1 + {a} ** 2); np.abs({a})
    np.sqrt(1 + {a} * {a}); tg.sigmoid({a}); tg.relu({a}); tg.leaky_relu({a}, 0.1); np.arctan({a})
    tg.softplus({a}); np.maximum({a}, {b}); np.minimum({a}, 0.21); np.clip({a}, -0.43, 0.57)
    np.where({a} > {b} + 0.137, {a}, {b} * 2); {a} * ({a} > 0.113); np.logaddexp({a}, {b})
    (1.5 + np.cos({a})) ** np.tanh({b}); np.hypot({a}, 1.5); 1 / (1 + np.exp(-{a}))
    np.log(tg.sigmoid({a})); np.log1p(np.exp({a})); np.expm1(np.sin({a})); np.arcsinh({a})
    np.where({a} > 0.31, np.log({a}), {a})
"""
STRUCTURAL = """
    np.sum({a}, {i}); np.mean({a}, {i}, keepdims=True); np.max({a}, {i}); np.min({a}); np.mean({a})
    np.var({a}, {i}); np.prod(np.tanh({a}), {i}); np.cumsum({a}, {i}); np.cumprod(np.sin({a}), {i})
    tg.softmax({a}, {i}); np.log(tg.softmax({a}, {i})); tg.logsumexp({a}, {i}); np.sort({a}, {i})
    np.linalg.norm(1.5 + np.sin({a}), axis={i}); np.median({a}, {i}); np.diff({a}, axis={i})
    {a} @ {b}; {a} @ {b}.T; {a}.T @ {b}; np.dot({a}, {b}); np.outer({a}, {b}); np.inner({a}, {b})
    np.einsum('...i,...i->...', {a}, {b}); np.tensordot({a}, {b}, ({i}, 0)); np.trace({a})
    {a}.T; np.swapaxes({a}, {i}, 0); {a}.reshape(-1, {n}); {a}.ravel(); np.expand_dims({a}, {i})
    {a}[0]; {a}[..., -1]; {a}[::-1]; {a}[..., ::2]; {a}[1:]; {a}[[0, 0, -1]]; {a}[:, None]
    np.take({a}, [{n} - 1, 0, 0], {i}); np.roll({a}, 1, {i}); np.repeat({a}, 2, {i}); np.tril({a})
    np.concatenate([{a}, {b}], {i}); np.stack([{a}, {b}], {i}); np.tile({a}, 2); np.pad({a}, 1)
    tg.array({a}).at[0].set({b}); tg.array({a}).at[[0, 0]].add({b}); np.diag({a})
    tg.log_loss(tg.sigmoid({a}), 0.25); tg.mean_squared_error({a}, {b})
    np.linalg.solve(np.tanh({a}) + 2 * {n} * np.eye({n}, dtype={a}.dtype), {b})
"""
STEPS = [
    [step.strip() for line in text.strip().splitlines() for step in line.split(";")]
    for text in (ENTRYWISE, STRUCTURAL)
]
MAX_ENTRIES, MAX_VALUE = 200, 20


@dataclass(frozen=True)
class Program:
    """`function(*arguments)` is a scalar."""

    source: str
    arguments: tuple

    @property
    def function(self):
        namespace = {"np": np, "tg": tg}
        exec(self.source, namespace)
        return namespace["f"]


def random_program(seed, steps=10):
    rng = np.random.default_rng(seed)
    pick = lambda options: options[rng.integers(len(options))]
    p, q, r = (int(n) for n in rng.integers(1, 5, 3))
    shapes = [(p, q), (q, r), (p, 1), (q,), (), (r, p, q), (q, q), (1, q)]
    arguments = (rng.normal(size=(p, q)), *[np.array(rng.normal(size=pick(shapes))) for _ in "yz"])
    values, lines = dict(zip("xyz", arguments)), []
    while len(lines) < steps:
        a, b = pick(list(values)[-3:]), pick(list(values))  # recent values make deep graphs
        shape = values[a].shape or (1,)
        i = int(rng.integers(-len(shape), len(shape)))
        text = pick(pick(STEPS)).format(a=a, b=b, i=i, n=shape[i])
        if not values[a].shape and any(word in text for word in ("cum", "sort", "take", "median")):
            continue  # NumPy lets a few functions take an axis of a scalar
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(eval(text, {"np": np, "tg": tg}, values))
        except (ValueError, IndexError, TypeError):
            continue
        if 0 < value.size <= MAX_ENTRIES and value.ndim <= 4 and np.abs(value).max() < MAX_VALUE:
            lines.append(f"v{len(lines)} = {text}")
            values[f"v{len(lines) - 1}"] = value
    used = dict.fromkeys([*list(values)[-2:], pick(list(values)), pick(list(values))])
    lines.append("return " + " + ".join(f"np.mean(np.sin({v} + 0.5))" for v in used))
    return Program("def f(x, y, z):\n    " + "\n    ".join(lines), arguments)
