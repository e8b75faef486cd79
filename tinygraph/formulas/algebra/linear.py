"""Making an atom of an op, and the identities of products, transposes and reshapes.

- numbers move out of transposes, reshapes, sums and matrix products
- x.T.T = x, and a transpose or a reshape moves inward where that is shorter
- a product with the identity matrix is the other matrix
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...engine.node import Node, Shape
from ...graph.build import call, settings_key
from ...graph.primitive import facts, op_name
from ...ops.aliases import Axes
from ..expressions import Builder
from .normal_form import Algebra
from .terms import COSTLY, UNIT, ZERO, Atom, Product, as_product

SMALL = 16  # the cost up to which all of a formula is searched for a shorter form
DEPTH = 2  # of a longer formula, so many levels are
SOLVES = ("solve", "solve_triangular")  # these ops get a vector as a column


class Linear(Algebra):
    """A product need not have its full shape, so that comes with it, as `shapes` or `old`."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._known: dict[Hashable, Product] = {}  # each op that was applied, perhaps by its name

    def _atom(self, node: Node, args: Sequence[Product]) -> Product:
        """An op as one factor. The operands of the `node` are the `args`, written out."""
        op = facts(node)
        # Two ways to write one value round differently, which a comparison may notice.
        operands = tuple([p.key for p in args]) if op.differentiable else node.args
        shapes = () if op.elementwise else tuple([x.shape for x in node.args])
        key = op, operands, shapes, settings_key(node.settings)
        if (known := self._known.get(key)) and fits(known.shape, node.shape):
            return known
        node = self.builder.make(op, node.args, node.shape, node.dtype, node.settings)
        cost = min(1 + sum(p.cost for p in args), COSTLY)
        is_number = not (node.shape or any(p.factors for p in args)) and node.dtype.kind == "f"
        atom = Atom(node, cost, (), tuple(args), key, all(p.of_data for p in args), is_number)
        self._known.setdefault(key, as_product(atom))
        return as_product(atom)

    def _linear(
        self, name: str, args: Sequence[Product], shapes: Sequence[Shape], **settings: object
    ) -> Product:
        """An op that is linear in each argument, with their numbers moved out of it."""
        scale = self.multiply(*[p.scale for p in args])
        if not scale.coefficient:
            return ZERO
        args = [p.unscaled for p in args]
        nodes = [self.write(p, full, real=False) for p, full in zip(args, shapes)]
        if len(nodes) > 1 and all(node.dtype.kind != "f" for node in nodes):
            nodes[0] = self.builder.as_float(nodes[0])
        return self.multiply(scale, self._atom(call(name, *nodes, **settings), args))

    def _sum(self, p: Product, shape: Shape, axis: Axes, keepdims: bool) -> Product:
        return self._linear("sum", [p], [shape], axis=axis, keepdims=keepdims)

    def _matmul(self, args: Sequence[Product], shapes: Sequence[Shape]) -> Product:
        if any(full == (1, 1) and not p.shape for p, full in zip(args, shapes)):
            return self.multiply(*args)
        for p, full, other in zip(args, shapes, args[::-1]):
            if _is_eye(p, full[-2:]):
                return self.multiply(p.scale, other)
        return self._linear("matmul", args, shapes)

    def _transpose(self, p: Product, old: Shape, axes: Axes, depth: int = DEPTH) -> Product:
        if axes == tuple(range(len(old))) or not p.shape or _is_eye(p, old):
            return p
        own = (1,) * (len(old) - len(p.shape)) + p.shape
        vector = p.atom and (p.atom.node.args[0] if p.atom.name == "reshape" else p.atom.node)
        if vector and len(vector.shape) == 1 and vector.size in own:  # only its new axes move
            return self._reshape(p, p.shape, tuple([own[a] for a in axes]))
        inward = self._transposed_inward(p, old, axes, depth - 1) if _is_open(p, depth) else None
        return _if_shorter(inward, p) or self._linear("transpose", [p], [own], axes=axes)

    def _transposed_inward(self, p: Product, old: Shape, axes: Axes, depth: int) -> Product | None:
        row = Product(UNIT, tuple([f for f in p.factors if f[0].node.shape == old[1:]]))
        if len(old) == 2 and row.factors and not p.atom:  # np.outer(u, v).T is np.outer(v, u)
            column = self._reshape(row, old[1:], (old[1], 1))
            return self.multiply(column, self._transpose(self.divide(p, row), old, axes, depth))
        if not p.atom or p.atom.terms:
            return self.map(lambda x: self._transpose(x, old, axes, depth), p)
        name, args, node = p.atom.name, p.atom.args, p.atom.node
        shapes = [x.shape for x in node.args]
        if any(len(shape) != len(old) for shape in shapes):
            return None
        if name == "transpose":
            both = tuple([node.settings["axes"][a] for a in axes])
            return self.multiply(p.scale, self._transpose(args[0], shapes[0], both, depth))
        if name == "matmul" and axes == swapped(tuple(range(len(old)))):
            a, b = [self._transpose(x, shape, axes, depth) for x, shape in zip(args, shapes)]
            return self.multiply(p.scale, self._matmul([b, a], [*map(swapped, shapes[::-1])]))
        return None

    def reshaped(self, p: Product, shape: Shape) -> Product:
        return self._reshape(p, p.shape, shape)

    def _reshape(self, p: Product, old: Shape, new: Shape, depth: int = DEPTH) -> Product:
        if new in (old, p.shape) or not p.shape:
            return p
        inward = self._reshaped_inward(p, old, new, depth - 1) if _is_open(p, depth) else None
        if new == (1,) * (len(new) - len(old)) + old:  # broadcasting does that
            return inward if inward and inward.cost < p.cost else p
        return _if_shorter(inward, p) or self._linear("reshape", [p], [old], shape=new)

    def _reshaped_inward(self, p: Product, old: Shape, new: Shape, depth: int) -> Product | None:
        if not p.atom or p.atom.terms:
            return self.map(lambda x: self._reshape(x, old, new, depth), p)
        name, args, node = p.atom.name, [*p.atom.args], p.atom.node
        shapes, axis = [x.shape for x in node.args], node.settings.get("axis", ())
        if node.shape != old:
            return None
        if name and keeps_order(node):
            return self.multiply(p.scale, self._reshape(args[0], shapes[0], new, depth))
        if name == "sum" and new == without(shapes[0], axis):
            return self.multiply(
                p.scale, self._linear(name, args, shapes, axis=axis, keepdims=False)
            )
        if name == "sum" and 1 in shapes[0]:  # the axes of length 1 may go first, as after np.tile
            long = [a for a, n in enumerate(shapes[0]) if n != 1]
            shape = tuple([shapes[0][a] for a in long])
            axis = tuple([long.index(a) for a in axis if a in long])
            if axis and new == without(shape, axis):
                inner = self._reshape(args[0], shapes[0], shape, depth)
                return self.multiply(p.scale, self._sum(inner, shape, axis, keepdims=False))
        if name == "matmul" and [*map(len, (*shapes, new))] == [2, 2, 1] and 1 in old:
            i, vector = int(old[1] == 1), shapes[1][:1]  # (A @ v[:, None]).ravel() is A @ v
            args[i], shapes[i] = self._reshape(args[i], shapes[i], vector, depth), vector
            return self.multiply(p.scale, self._matmul(args, shapes))
        return None


def _is_open(p: Product, depth: int) -> bool:
    """Whether to search it for a shorter form."""
    return p.cost <= SMALL or (depth > 0 and p.cost < COSTLY)


def _if_shorter(inward: Product | None, p: Product) -> Product | None:
    """A long formula is kept whole unless something cancels, since other lines may share it."""
    return inward if inward and inward.cost < p.cost + (p.cost <= SMALL) else None


def _is_eye(p: Product, shape: Shape) -> bool:
    return bool(p.atom and p.atom.name == "eye" and len(p.atom.args) == 1 and p.shape == shape)


def keeps_order(t: Node) -> bool:
    """Whether the op gives the entries of its operand as they are, and changes only the shape."""
    if t.size != t.args[0].size:
        return False
    if op_name(t) in ("getitem", "scatter"):
        index, *others = t.settings.get("indices") or [t.settings["index"]]
        return not others and all(item in (None, ..., slice(None), 0) for item in index)
    if op_name(t) == "transpose":
        return t.size in t.shape
    return facts(t).view and facts(t).keeps_value


def without(shape: Shape, axis: Axes) -> Shape:
    return tuple([n for a, n in enumerate(shape) if a not in axis])


def swapped(shape: Shape) -> Shape:
    """As by `.mT`."""
    return shape[:-2] + shape[-2:][::-1]


def fits(part: Shape, whole: Shape) -> bool:
    """Whether `part` broadcasts to `whole`."""
    return len(part) <= len(whole) and all(a in (1, b) for a, b in zip(part[::-1], whole[::-1]))
