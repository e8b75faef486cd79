"""Applying an op to products, with the identities that hold for it.

Besides those in `linear.py`:

- sigmoid(-z) = 1 - sigmoid(z)
- exp(log_softmax(z)) = softmax(z)
- softmax(z) sums to 1, and so do one-hot labels; x - mean(x) sums to 0
- what does not vary along a sum's axes moves out of it
- picking one entry in each row is a product with a one-hot matrix
- the cofactors of an invertible X are det(X) * inv(X).T
- a sum of x.T is a sum of x along the other axis
- where(c, x, x) is x, where(c, 1, 0) != 0 is c, and where(c, where(c, x, 0), 0) needs one where
- what has been computed under a name is called by that name
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...engine.node import Node, Shape
from ...graph.build import call, joint_shape, with_args
from ...graph.primitive import OPS, facts, op_name
from ...ops.aliases import Axes
from ...ops.basic.indexing import ARRAY, Index
from ..expressions import FLOAT, evaluate
from ..steps import Steps
from .linear import SMALL, Linear, fits, keeps_order, swapped, without
from .nan_masks import is_free_of_nan
from .normal_form import HIGHEST_POWER
from .one_hot import EYE, OneHot, is_diagonal, label_axis, one_hot_labels
from .terms import ONE, UNIT, ZERO, Atom, Product, as_product

GUARDS = ("equal", "bitwise_and", "isnan", "survivors")  # how rules single out their special cases


class Identities(Linear):
    def __init__(self, steps: Steps) -> None:
        super().__init__(steps.builder)
        self.steps = steps
        self.backward = False  # the forward pass keeps the functions that the user chose
        self.used_values = False  # a formula relies on the recorded values: see `may_assume`
        self.sums_to_one: dict[Node, None] = {}  # sums of data that were replaced by 1
        self._softmaxes: set[tuple[Shape, Axes]] = set()
        self._named: dict[Atom, Atom] = {}  # for a symbol, the op that it stands for
        self._centered: dict[Atom, Axes] = {}  # they sum to 0 along these, counted from the end
        self._normalised: dict[Atom, tuple[Product, Product]] = {}  # (x - mu) / std, and its name

    def may_assume(self, fact: object) -> bool:
        """Whether to rely on something that is true of the recorded values."""
        relies = bool(fact) and not self.steps.general
        self.used_values |= relies
        return relies

    def note_centered(self, p: Product, axis: Axes) -> None:
        if p.atom:
            self._centered[p.atom] = _from_the_end(axis, p.shape)

    def rename(self, p: Product, symbol: Product) -> None:
        """From now on write `symbol` for `p`."""
        if not symbol.atom or p.shape != symbol.shape:
            return
        for axis in [self._centered[x] for x, _ in p.factors if x in self._centered]:
            if self._sums_to_zero(p, axis):
                self._centered[symbol.atom] = axis
                if len(p.factors) == 2 and (first := p.factors[0][0]) in self._centered:
                    self._normalised[first] = p, symbol
        if p.atom and p.atom.key and p.scale == ONE:
            self._known[p.atom.key], self._named[symbol.atom] = symbol, p.atom

    def apply(self, t: Node, args: Sequence[Product], exact: Sequence[Node | None]) -> Product:
        """The node `t` as a product, given its operands; some are also known to the last bit."""
        name = op_name(t)
        if name in ("softmax", "log_softmax"):
            self._softmaxes.add((t.shape, t.settings["axis"]))
        if name and (t.dtype.kind == "f" or name == "where"):
            simple = self._arithmetic(name, t, args) or self._other(name, t, args)
            if simple:
                return simple
        if not self.backward and self.may_assume(is_free_of_nan(t)):
            return ONE
        if self.backward and (mask := _as_mask(t, args)):
            return mask
        broadcasts = name and facts(t).elementwise
        nodes = [
            node or self.write(p, None if broadcasts else x.shape, x.dtype.kind == "f")
            for node, p, x in zip(exact, args, t.args)
        ]
        shape = joint_shape([node.shape for node in nodes]) if broadcasts else t.shape
        strong = self.builder.with_strong_dtypes(t, nodes)
        return self._atom(Node(t.op, tuple(strong), shape, t.dtype, t.settings), args)

    def _arithmetic(self, name: str, t: Node, args: Sequence[Product]) -> Product | None:
        x, y = args[0], args[-1]
        match name:
            case "astype":  # rounding to float32 matters to a value, but not to a formula
                return x if self.backward or np.can_cast(t.args[0].dtype, t.dtype) else None
            case "add" | "subtract":
                return self.add([x, y if name == "add" else y.times(-1)])
            case "negative":
                return x.times(-1)
            case "multiply":
                return self._by_name(self.multiply(x, y))
            case "divide":
                return self.divide(x, y)
            case "weighted_inverse" | "over_size":  # these differ from x / y at some zeros of y
                guarded = (t.args[1].value == 0) & (name == "over_size" or t.args[0].value == 0)
                return self.divide(x, y) if self.may_assume(not np.any(guarded)) else None
            case "square" | "reciprocal" | "power":
                k = {"square": 2, "reciprocal": -1}.get(name, int(y.coefficient))
                is_small = abs(k) <= HIGHEST_POWER and len(x.factors) <= 1
                is_whole = name != "power" or y == ONE.times(k)
                return self.power(x, k) if is_small and is_whole else None
        return x if facts(t).keeps_value and name != "reshape" else None

    def _by_name(self, p: Product) -> Product:
        """`x_hat / std` for `(x - mu) / std**2`."""
        for atom, power in p.factors:
            if self.backward and power == 1 and atom in self._normalised:
                whole, symbol = self._normalised[atom]
                other, k = whole.factors[1]
                if dict(p.factors).get(other, 0) * k >= k * k:
                    return self.multiply(symbol, self.divide(p, whole))
        return p

    def _other(self, name: str, t: Node, args: Sequence[Product]) -> Product | None:
        x, atom, old, settings = args[0], args[0].atom, t.args[0].shape, t.settings
        match name:
            case "reshape" if atom and is_diagonal(atom.node, t.shape) and not atom.args[0].factors:
                n = self.builder.number(t.shape[0])  # as in the gradient of a trace
                eye = self._atom(Node(EYE, (n,), t.shape, FLOAT), [self.atom(n)])
                return self.multiply(x.scale, atom.args[0], eye)
            case "reshape":
                return self._reshape(x, old, t.shape)
            case "transpose":
                return self._transpose(x, old, settings["axes"])
            case "matmul":
                return self._matmul(args, [x.shape for x in t.args])
            case "einsum":
                return self._linear(name, args, [x.shape for x in t.args], **settings)
            case "sum":
                return self._sum(x, old, **settings)
            case "mean" if self.backward:
                count = self.atom(self.steps.count(old, settings["axis"]))
                return self.divide(self._sum(x, old, **settings), count)
            case "center":
                return self.add([x, self._mean(x, old, settings["axis"]).times(-1)])
            case "cofactors" if self.may_assume(_is_invertible(t.args[0].value)):
                return self._cofactors(x, old)
            case "getitem" if self.backward:
                return self._picked(x, settings["index"])
            case "scatter" if self.backward and keeps_order(t):  # it undoes `[:, None]`
                return self._reshape(x, old, t.shape)
            case "scatter" if self.backward and len(settings["indices"]) == 1:
                return self._times_one_hot(t, x, args[1:])
            case "where":
                return self._where(t.args[0], *args)
            case "sigmoid" if self.backward:
                return self._known_sigmoid(x, t.shape)
            case "exp" if atom and atom.name == "log_softmax" and x.scale == ONE:
                return self._atom(call("softmax", *atom.node.args, **atom.node.settings), atom.args)
        return None

    def _where(self, test: Node, condition: Product, x: Product, y: Product) -> Product | None:
        is_guard = self.backward and op_name(test) in GUARDS and test.value is not None
        if is_guard and self.may_assume(test.value.all() or not test.value.any()):
            return x if test.value.any() else y
        if x == y or condition in (ONE, ZERO):
            return x if condition == ONE else y
        again = x.atom and x.atom.name == "where" and x.atom.args[::2] == (condition, ZERO)
        return x if again and y == ZERO else None

    def _known_sigmoid(self, z: Product, shape: Shape) -> Product | None:
        """sigmoid(z) in terms of a sigmoid that is there already."""
        for sign in (1, -1):
            known = self._known.get((OPS["sigmoid"], (z.times(sign).key,), (), ()))
            if known and fits(known.shape, shape):
                return known if sign == 1 else self.add([ONE, known.times(-1)])
        atom = z.atom
        if not (atom and atom.name in ("transpose", "reshape", "getitem") and atom.cost <= SMALL):
            return None
        old = atom.node.args[0].shape
        whole = self._known_sigmoid(self.multiply(z.scale, atom.args[0]), old)
        if whole and atom.name == "getitem":
            return self._entries(whole, atom)
        return whole and self._other(atom.name, atom.node, [whole])

    def _entries(self, p: Product, like: Atom) -> Product:
        """p[index], for the index of the atom `like`; in a sum, term by term."""
        if not p.factors or (p.atom and p.atom.terms):
            return self.map(lambda term: self._entries(term, like), p)
        whole, *arrays = like.node.args
        node = with_args(like.node, [self.write(p.unscaled, whole.shape), *arrays])
        return self.multiply(p.scale, self._atom(node, [p.unscaled, *like.args[1:]]))

    def _mean(self, x: Product, shape: Shape, axis: Axes) -> Product:
        """In a shape that lines up with x; by its name, if it has one."""
        options = (False, True) if axis == tuple(range(len(axis))) else (True,)
        nodes = [call("mean", self.write(x, shape), axis=axis, keepdims=k) for k in options]
        return min([self._atom(node, [x]) for node in nodes], key=lambda p: p.cost)

    def _cofactors(self, x: Product, shape: Shape) -> Product:
        matrix, stack = self.write(x, shape), shape[:-2]
        det = self._atom(Node(OPS["det"], (matrix,), stack, FLOAT), [x])
        inverse = self._atom(Node(OPS["inv"], (matrix,), shape, FLOAT), [x])
        inverse = self._transpose(inverse, shape, swapped(tuple(range(len(shape)))))
        return self.multiply(self._reshape(det, stack, (*stack, 1, 1)), inverse)

    # Indices

    def _picked(self, x: Product, index: Index) -> Product | None:
        """x[index], if x is a number, or was just put at that index."""
        if x.atom and x.atom.name == "scatter" and x.atom.node.settings["indices"] == (index,):
            return None if ARRAY in index else self.multiply(x.scale, x.atom.args[0])
        return None if x.factors else x

    def _times_one_hot(self, t: Node, x: Product, arrays: Sequence[Product]) -> Product | None:
        """A scatter that puts one entry of x into each row, as a product with a one-hot matrix."""
        (index,), (values, *recorded) = t.settings["indices"], t.args
        axis = label_axis(t.shape, index, recorded)
        is_label = axis is not None and (arrays or (t.shape, (0,)) in self._softmaxes)
        is_finite = is_label and (not x.factors or np.isfinite(values.value).all())
        if axis is None or not self.may_assume(is_finite):
            return None
        ones = self.write(ONE, without(t.shape, (axis,)))
        nodes = [self.write(p, array.shape, real=False) for p, array in zip(arrays, recorded)]
        node = call("scatter", ones, *nodes, shape=t.shape, indices=OneHot([index], axis))
        factors = [self.power(self._spread(f, k, node, arrays), k) for f, k in x.factors]
        return self.multiply(self._atom(node, [ONE, *arrays]), x.scale, *factors)

    def _spread(self, atom: Atom, power: int, marks: Node, arrays: Sequence[Product]) -> Product:
        """A factor with one entry for each row, as a matrix that agrees with it at the `marks`."""
        shape, indices = marks.shape, marks.settings["indices"]
        if atom.name == "getitem" and atom.args[1:] == (*arrays,):  # p for p[rows, y]
            whole = self.steps.values.get(atom.node.args[0].name or "", np.nan)
            is_picked = np.shape(whole) == shape and atom.node.settings["index"] == indices[0]
            if is_picked and np.isfinite(np.float_power(whole, power)).all():
                return atom.args[0]
        column = (*shape[: indices.axis], 1, *shape[indices.axis + 1 :])
        return self._reshape(as_product(atom), marks.args[0].shape, column)

    # Sums

    def _sum(self, p: Product, shape: Shape, axis: Axes, keepdims: bool) -> Product:
        if self.backward and axis and 0 not in shape:
            if self._sums_to_zero(p, ends := _from_the_end(axis, shape)):
                return ZERO
            lines_up = lambda x: keepdims or len(x.node.shape) < -ends[-1]
            outside = tuple([f for f in p.factors if lines_up(f[0]) and not _varies(f[0], ends)])
            if outside:
                inside = p._replace(factors=tuple([f for f in p.factors if f not in outside]))
                total = self._sum(inside, shape, axis, keepdims)
                return self.multiply(Product(UNIT, outside), total)
        if not p.factors:  # a sum over the examples cancels their 1 / m
            return self.multiply(p, *[self.atom(self.steps.count(shape, (a,))) for a in axis])
        terms = (p.atom and p.atom.terms) or (p.unscaled,)
        sums = [self._unit_sum(term.atom, shape, axis) for term in terms]
        if None not in sums:
            self.sums_to_one.update({node: None for nodes in sums for node in nodes or ()})
            return self.multiply(p.scale, self.add([term.scale for term in terms]))
        if not keepdims and all(shape[a] == 1 for a in axis) and p.atom and p.atom.name == "sum":
            return self._reshape(p, shape, without(shape, axis))
        may_flip = self.backward and len(shape) == 2 == len(axis) + 1 and not keepdims
        if (
            may_flip
            and p.cost <= SMALL
            and (flipped := self._transpose(p, shape, (1, 0))).cost < p.cost
        ):
            return self._sum(flipped, shape[::-1], (1 - axis[0],), keepdims)
        return super()._sum(p, shape, axis, keepdims)

    def _sums_to_zero(self, p: Product, axis: Axes) -> bool:
        """`axis` is counted from the end."""
        varying = [(atom, power) for atom, power in p.factors if _varies(atom, axis)]
        return [(self._centered.get(atom), power) for atom, power in varying] == [(axis, 1)]

    def _unit_sum(self, atom: Atom | None, shape: Shape, axis: Axes) -> list[Node] | None:
        """None unless `atom` sums to 1 along `axis`; else the sums of data that this rests on."""
        if not atom or atom.node.shape != shape:
            return None
        if (labels := one_hot_labels(atom.node)) and (labels.axis,) == axis:
            return []
        if not (self.backward and (shape, axis) in self._softmaxes):
            return None
        made = self._named.get(atom, atom)
        if made.name == "softmax" and made.node.settings["axis"] == axis:
            return []
        if not atom.of_data or atom.cost > SMALL:
            return None
        total = self.builder.share(call("sum", atom.node, axis=axis, keepdims=False))
        return [total] if np.all(abs(evaluate(total, self.steps.values) - 1.0) <= 1e-15) else None


def _is_invertible(a: np.ndarray) -> bool:
    is_finite = a.size and np.isfinite(a).all()
    return bool(is_finite and np.all(np.linalg.cond(a) < 1e12) and np.all(np.linalg.det(a)))


def _as_mask(t: Node, args: Sequence[Product]) -> Product | None:
    """The mask that `!= 0` or `| False` gives back, if it is applied to one. Or all false."""
    if op_name(t) == "equal" and tuple(args) == (ONE, ZERO):
        return ZERO
    if op_name(t) == "bitwise_and" and ZERO in args:
        return ZERO
    if op_name(t) not in ("not_equal", "bitwise_or") or t.dtype != bool or args[1] != ZERO:
        return None
    atom = args[0].atom
    if atom and atom.name == "where" and atom.args[1:] == (ONE, ZERO):
        atom = atom.args[0].atom
    return as_product(atom) if atom and atom.node.dtype == bool else None


def _from_the_end(axis: Axes, shape: Shape) -> Axes:
    """Counted so, axes mean the same for all the factors of a product."""
    return tuple([a - len(shape) for a in axis])


def _varies(atom: Atom, axis: Axes) -> bool:
    """Whether it has more than one entry along these axes, which are counted from the end."""
    shape = atom.node.shape
    return any(-a <= len(shape) and shape[a] != 1 for a in axis)
