"""`einsum`: one op, computed by matrix products. Its gradients are einsums too.

Each axis has a letter for its label. In the op's own `subscripts`, a label has one length, no
operand has it twice, and it stands in at least two places. `np.einsum` first sees to that.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...engine.node import Shape
from ...engine.op import Array, Op
from ..basic.shapes import reshape, transpose
from ..batching import Mapped
from ..declare import implements, primitive
from ..operands import as_tensor, cast, operand

MOST_OPERANDS = 64  # as in NumPy


def letters(taken: str = "") -> Iterator[str]:
    """Free labels: i, j, k, ..."""
    latin = string.ascii_lowercase[8:] + string.ascii_lowercase[:8] + string.ascii_uppercase
    return (x for x in itertools.chain(latin, map(chr, itertools.count(0x100))) if x not in taken)


def arranged(x: Array, axes: list[int], shape: Shape, flip: bool = False) -> Array:
    """A transpose, a reshape and, with `flip`, `.mT`. What would change nothing is left out."""
    x = x if axes == sorted(axes) else transpose(x, axes=tuple(axes))
    x = x if x.shape == shape else reshape(x, shape=shape)
    return x.mT if flip else x


Arrangement = tuple[list[int], Shape, bool]  # the arguments of `arranged`


class _Product(NamedTuple):
    operands: list[tuple[int, Arrangement]]  # each result is numbered on from the einsum's operands
    multiply: Callable[[Array, Array], Array]
    shape: Shape


class _Plan(NamedTuple):
    products: list[_Product]
    axes: list[int]  # the last transpose
    shape: Shape
    reshapes: bool


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> _Plan:
    """The order of the products is always chosen as for `optimize=True`."""
    given, output = subscripts.split("->")
    labels, products, reshapes = given.split(","), [], False
    lengths = dict(zip("".join(labels), itertools.chain(*shapes)))
    shape_of = lambda own: tuple([lengths[x] for x in own])

    def as_matrices(own: str, stack: str, *groups: str) -> Arrangement:
        # Taking the groups in the order that they have may save a copy.
        flip = len(groups) == 2 and all(groups) and own.find(groups[0][0]) > own.find(groups[1][0])
        groups = groups[::-1] if flip else groups
        shape = shape_of(stack) + tuple([math.prod(shape_of(group)) for group in groups])
        return [own.index(x) for x in stack + "".join(groups)], shape, flip

    left = list(range(len(shapes)))
    for step in _path(subscripts, shapes):
        group = [left.pop(i) for i in sorted(step, reverse=True)]
        while len(group) > 1:
            i, j = group.pop(), group.pop()
            p, q, needed = labels[i], labels[j], output + "".join(labels[k] for k in left + group)
            stack = "".join(x for x in p if x in q and x in needed)
            summed = "".join(x for x in p if x in q and x not in needed)
            rows, columns = "".join(x for x in p if x not in q), "".join(x for x in q if x not in p)
            of_p, of_q = [rows, summed], [summed, columns]
            if summed and not stack:  # `@` takes vectors as they are
                of_p, of_q = of_p[not rows :], of_q[: 1 + bool(columns)]
            operands = [(i, as_matrices(p, stack, *of_p)), (j, as_matrices(q, stack, *of_q))]
            multiply = operator.matmul if summed or not stack else operator.mul
            group.append(len(labels))
            labels.append(stack + rows + columns)
            products.append(_Product(operands, multiply, shape_of(labels[-1])))
            reshapes |= any(len(part) != 1 for part in of_p + of_q)
        left += group
    return _Plan(products, [labels[-1].index(x) for x in output], shape_of(output), reshapes)


def _path(subscripts: str, shapes: tuple[Shape, ...]) -> Sequence[Sequence[int]]:
    """For each product, the positions of its operands among those that are left."""
    if len(shapes) <= 2:
        return [range(len(shapes))]
    blanks = [np.broadcast_to(0.0, shape) for shape in shapes]
    search = "optimal" if len(shapes) <= 6 else "greedy"  # the first tries every order
    return np.einsum_path(subscripts, *blanks, optimize=(search, 2**62))[0][1:]


def _plan_for(operands: Sequence[Array], subscripts: str) -> _Plan:
    return _plan(subscripts, tuple([x.shape for x in operands]))


def _batch(op: Op, mapped: Mapped, *operands: Array, subscripts: str) -> Array:
    n, (given, output) = next(letters(subscripts)), subscripts.split("->")
    labels = [n + own if is_mapped else own for own, is_mapped in zip(given.split(","), mapped)]
    return contract(operands, labels, n + output)


@primitive(sums=True, batch=_batch, shape=lambda *xs, subscripts: _plan_for(xs, subscripts).shape)
def einsum(*operands: Array, subscripts: str) -> Array:
    plan, values = _plan_for(operands, subscripts), list(operands)
    for pair, multiply, shape in plan.products:
        a, b = [arranged(values[i], *arrangement) for i, arrangement in pair]
        values.append(arranged(multiply(a, b), [], shape))
    return arranged(values[-1], plan.axes, plan.shape)


def _rule(i: int, g: Array, out: Array, *operands: Array, subscripts: str) -> Array:
    """For "ij,jk->ik", the gradient of the first operand is "ik,jk->ij", with g in its place."""
    given, output = subscripts.split("->")
    labels, others = given.split(","), [*operands[:i], *operands[i + 1 :]]
    own = labels.pop(i)
    if not output:
        return g * contract(others, labels, own)
    return contract([g, *others], [output, *labels], own)


einsum.defvjp(*[functools.partial(_rule, i) for i in range(MOST_OPERANDS)])


def contract(operands: Sequence[Array], labels: Sequence[str], output: str) -> Array:
    """The op or, where no reshape is needed, the plain matrix products that it comes to."""
    subscripts = f"{','.join(labels)}->{output}"
    function = einsum if _plan_for(operands, subscripts).reshapes else einsum.forward
    return function(*operands, subscripts=subscripts)


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], list[str], str]:
    """The labels of each operand, those that it has to keep, and the labels of the result."""
    # NumPy finds what is wrong with the subscripts, on operands that take no memory.
    tiny = [np.empty([min(n, 1) for n in shape]) for shape in shapes]
    ndim = np.einsum(subscripts, *tiny).ndim
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    free = "".join(itertools.islice(letters(given), max(map(len, shapes))))

    def spelled_out(text: str, ndim: int) -> str:
        return text.replace("...", free[: ndim - len(text) + 3][::-1])

    inputs = [spelled_out(text, len(shape)) for text, shape in zip(given.split(","), shapes)]
    output = spelled_out(wanted, ndim)
    lengths: dict[str, int] = {}
    for own, shape in zip(inputs, shapes):
        for label, n in zip(own, shape):
            if n != shape[own.index(label)] or (n != 1 and lengths.setdefault(label, n) != n):
                raise ValueError(f"einsum: {subscripts!r} does not fit the shapes {list(shapes)}")
    # An axis of length 1 that is broadcast against a longer one can simply go.
    full = [{x for x, n in zip(*term) if n == lengths.get(x, 1)} for term in zip(inputs, shapes)]
    is_shared = lambda x: x in output or sum(x in own for own in full) > 1
    return inputs, ["".join(filter(is_shared, own)) for own in full], output


def _reduced(x: Array, own: str, kept: str) -> tuple[Array, str]:
    """Take the diagonal wherever a label is repeated, and sum over the labels that are not kept."""
    while len(set(own)) < len(own):
        label = max(own, key=own.count)
        i = own.index(label)
        x, own = np.diagonal(x, 0, i, own.index(label, i + 1)), own.replace(label, "", 2) + label
    axes = tuple([i for i, label in enumerate(own) if label not in kept])
    return (np.sum(x, axes), "".join(label for label in own if label in kept)) if axes else (x, own)


@implements(np.einsum, view=True)
def _einsum(*operands: Any, optimize: object = False, dtype: DTypeLike | None = None) -> Array:
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:  # einsum(a, [0, 1], b, [1, 2], [0, 2])
        alphabet = string.ascii_uppercase + string.ascii_lowercase
        spell = lambda axes: "".join("..." if i is Ellipsis else alphabet[i] for i in axes)
        subscripts, arrays = ",".join(map(spell, operands[1::2])), operands[:-1:2]
        subscripts += f"->{spell(operands[-1])}" if len(operands) % 2 else ""
    parts = [as_tensor(operand(x), dtype) for x in arrays]
    inputs, kept, output = _parse(subscripts, tuple([x.shape for x in parts]))
    reduced, labels = zip(*map(_reduced, parts, inputs, kept))
    # A sum widens small integers and booleans, which NumPy's einsum does not.
    return cast(contract(reduced, labels, output), np.result_type(*[x.dtype for x in parts]))
