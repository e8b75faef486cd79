"""Writes LLVM's text form. Vectors are explicit, and no flag lets LLVM assume finite values.

An `Index`, a `Vector` and a `Pointer` each stand for a register. An operator on one of them writes
the instruction, and gives the register that holds its result.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..target import Target
from .memory import View

BOOL, BYTE, INT, DOUBLE = map(np.dtype, (bool, np.uint8, np.int64, float))

Integer: TypeAlias = "int | Index"  # known now, or only when the code runs


class Kernel(Protocol):
    def operands(self) -> list[tuple[View, int | None]]:
        """Each view that it uses, and the axis along which that moves from tile to tile."""

    def emit(self, b: Builder, pointers: list[Pointer], count: Integer, multiple: int) -> None:
        """`count` is the length of this tile. That of every tile is a multiple of `multiple`."""


def _scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return {4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def _on_index(instruction: str) -> Callable[[Index, Integer], Index]:
    return lambda i, j: Index(i.b, i.b.let(f"{instruction} i64 {i}, {j}"))


class Index:
    """A 64-bit integer, such as a loop's counter."""

    def __init__(self, b: Builder, name: str) -> None:
        self.b, self.name = b, name

    def __str__(self) -> str:
        return self.name

    __add__ = __radd__ = _on_index("add")
    __sub__ = _on_index("sub")
    __mul__ = _on_index("mul")
    __floordiv__ = _on_index("udiv")
    __mod__ = _on_index("urem")
    __and__ = _on_index("and")

    def __rsub__(self, i: int) -> Index:
        return Index(self.b, str(i)) - self


def _arithmetic(**by_kind: str) -> Callable[[Vector, Vector | float], Vector]:
    """An operator's instruction for each kind of dtype: f float, i integer, b boolean."""
    return lambda x, y: x.binary(by_kind[x.dtype.kind.replace("u", "i")], y)


def _comparison(test: str) -> Callable[[Vector, Vector | float], Vector]:
    def compare(x: Vector, y: Vector | float) -> Vector:
        if x.dtype.kind == "f":  # of all comparisons only != is true for NaN
            return x.binary("fcmp une" if test == "ne" else f"fcmp o{test}", y, BOOL)
        sign = "" if test in ("eq", "ne") else "s" if x.dtype.kind == "i" else "u"
        return x.binary(f"icmp {sign}{test}", y, BOOL)

    return compare


class Vector:
    """Its operators mean what NumPy's do. The other operand has the same type, or is a number."""

    def __init__(self, b: Builder, name: str, dtype: np.dtype, lanes: int) -> None:
        self.b, self.name, self.dtype, self.lanes = b, name, dtype, lanes
        self.type = f"<{lanes} x {_scalar_type(dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def suffix(self) -> str:
        """How the type is spelled in the names of LLVM's intrinsic functions."""
        return f"v{self.lanes}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"

    def let(self, instruction: str, dtype: np.dtype | None = None) -> Vector:
        """The result of an instruction, with as many lanes and, by default, the same dtype."""
        dtype = self.dtype if dtype is None else dtype
        return Vector(self.b, self.b.let(instruction), dtype, self.lanes)

    def like(self, x: Vector | float) -> Vector:
        return x if isinstance(x, Vector) else self.b.splat(x, self.dtype, self.lanes)

    def binary(self, instruction: str, y: Vector | float, dtype: np.dtype | None = None) -> Vector:
        return self.let(f"{instruction} {self}, {self.like(y).name}", dtype)

    __add__ = _arithmetic(f="fadd", i="add", b="or")
    __sub__ = _arithmetic(f="fsub", i="sub")
    __mul__ = _arithmetic(f="fmul", i="mul", b="and")
    __truediv__ = _arithmetic(f="fdiv")
    __and__ = _arithmetic(i="and", b="and")
    __or__ = _arithmetic(i="or", b="or")
    __xor__ = _arithmetic(i="xor", b="xor")
    __lshift__ = _arithmetic(i="shl")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        return self.let(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        function = f"llvm.{name}.{self.suffix}"
        return self.let(self.b.calling(function, self.type, self, *map(self.like, others)))

    def fma(self, y: Vector | float, z: Vector | float) -> Vector:
        """self * y + z, rounded once where the processor can do that."""
        return self.intrinsic("fmuladd", y, z)

    def copysign(self, y: Vector) -> Vector:
        return self.intrinsic("copysign", y)

    def shuffle(self, picks: Sequence[int], other: Vector | None = None) -> Vector:
        """The lanes with these numbers. Those of `other` count on from this one's."""
        if list(picks) == list(range(self.lanes)):
            return self
        indices = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        name = self.b.let(f"shufflevector {self}, {other or self.type + ' poison'}, {indices}")
        return Vector(self.b, name, self.dtype, len(picks))

    def first(self) -> Index:
        return Index(self.b, self.b.let(f"extractelement {self}, i32 0"))

    def cast(self, instruction: str, dtype: DTypeLike) -> Vector:
        new = np.dtype(dtype)
        return self.let(f"{instruction} {self} to <{self.lanes} x {_scalar_type(new)}>", new)

    def astype(self, dtype: DTypeLike) -> Vector:
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new == BOOL:
            return self != 0
        if old == BOOL and new.kind == "f":
            return where(self, self.b.splat(1, new, self.lanes), 0)
        if old.kind == new.kind == "f":
            return self.cast("fpext" if new == DOUBLE else "fptrunc", new)
        if new.kind == "f":
            return self.cast("sitofp" if old.kind == "i" else "uitofp", new)
        if old.kind == "f":  # out of range a check fails; until then, any integer beats poison
            wide = self.cast("fptosi", INT)
            return wide.let(f"freeze {wide}").astype(new)
        if old == BOOL or new.itemsize > old.itemsize:
            return self.cast("sext" if old.kind == "i" else "zext", new)
        if new.itemsize < old.itemsize:
            return self.cast("trunc", new)
        return Vector(self.b, self.name, new, self.lanes)


def where(condition: Vector, x: Vector | float, y: Vector | float) -> Vector:
    typed = x if isinstance(x, Vector) else y
    assert isinstance(typed, Vector)
    return typed.let(f"select {condition}, {typed.like(x)}, {typed.like(y)}")


class Pointer:
    """The address of an entry of `view`. Lanes that a mask leaves out touch no memory."""

    def __init__(self, b: Builder, name: str, view: View) -> None:
        self.b, self.name, self.view = b, name, view
        self._stored = BYTE if view.dtype == BOOL else view.dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def moved(self, i: Integer, stride: int) -> Pointer:
        if not (i and stride):
            return self
        name = self.b.let(f"getelementptr {_scalar_type(self._stored)}, {self}, i64 {i * stride}")
        return Pointer(self.b, name, self.view)

    def __getitem__(self, place: tuple[Integer, Integer]) -> Pointer:
        """Moved by so many rows and columns."""
        return self.moved(place[0], self.view.strides[-2]).moved(place[1], self.view.strides[-1])

    def load(self, lanes: int = 1, stride: int = 1, mask: Vector | None = None) -> Vector:
        """Lanes that the mask leaves out are zero."""
        b, size, zero = self.b, self._stored.itemsize, self.b.splat(0, self._stored, lanes)
        if stride == 0 or lanes == 1:
            scalar = b.let(f"load {_scalar_type(zero.dtype)}, {self}, align {size}")
            value = b.broadcast(scalar, zero.dtype, lanes)
        elif stride != 1:
            return self.gather(b.ramp(stride, lanes), mask)
        elif mask:
            name = f"llvm.masked.load.{zero.suffix}.p0"
            value = zero.let(b.calling(name, zero.type, self, f"i32 {size}", mask, zero))
        else:
            value = zero.let(f"load {zero.type}, {self}, align {size}")
        return value.astype(self.view.dtype)

    def gather(self, offsets: Vector, mask: Vector | None) -> Vector:
        zero = self.b.splat(0, self._stored, offsets.lanes)
        name = f"llvm.masked.gather.{zero.suffix}.v{zero.lanes}p0"
        call = self.b.calling(name, zero.type, *self._each_lane(offsets, mask), zero)
        return zero.let(call).astype(self.view.dtype)

    def store(self, value: Vector, stride: int = 1, mask: Vector | None = None) -> None:
        b, size, lanes = self.b, self._stored.itemsize, value.lanes
        # With AVX-512, LLVM 22 merges `trunc` into a masked store. If the mask is one known lane,
        # it then writes that lane at its old width, past the array's end. A scatter is not merged.
        may_be_truncated = mask is not None and value.dtype.kind in "iu" and size < 8
        value = value.astype(self._stored)
        if (stride != 1 or may_be_truncated) and lanes > 1:
            name = f"llvm.masked.scatter.{value.suffix}.v{lanes}p0"
            b.do(b.calling(name, "void", value, *self._each_lane(b.ramp(stride, lanes), mask)))
        elif mask and lanes > 1:
            name = f"llvm.masked.store.{value.suffix}.p0"
            b.do(b.calling(name, "void", value, self, f"i32 {size}", mask))
        else:
            b.do(f"store {value}, {self}, align {size}")

    def _each_lane(self, offsets: Vector, mask: Vector | None) -> tuple[str, str, Vector]:
        """The addresses, the alignment and the mask, as a gather and a scatter take them."""
        addresses = self.b.let(f"getelementptr {_scalar_type(self._stored)}, {self}, {offsets}")
        mask = mask or self.b.splat(1, BOOL, offsets.lanes)
        return f"<{offsets.lanes} x ptr> {addresses}", f"i32 {self._stored.itemsize}", mask

    def prefetch(self) -> None:
        """Asks for the memory to come into the second-level cache. Any address is harmless."""
        self.b.do(self.b.calling("llvm.prefetch.p0", "void", self, "i32 0", "i32 2", "i32 1"))


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, None] = {}
        self.functions: dict[tuple[str, str, str], str] = {}  # their names; twins compile once

    def text(self) -> str:
        functions = [f"define {t} @{name}{text}" for (t, _, text), name in self.functions.items()]
        attributes = 'nounwind noinline "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        return "\n".join([*self.declarations, *functions, f"attributes #0 = {{ {attributes} }}\n"])


class Builder:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module, self.target = module, module.target
        self.lines: list[str] = []
        self.block = "entry"

    def define(self, parameters: Iterable[object], returns: str = "void", name: str = "") -> str:
        """Ends the function with `ret {returns}`, adds it to the module, and gives its name."""
        body = "\n".join([*self.lines, f"ret {returns}"])
        text = f"({', '.join(map(str, parameters))}) #0 {{\nentry:\n{body}\n}}"
        known, key = self.module.functions, (returns.rsplit(" ", 1)[0], name, text)
        return "@" + known.setdefault(key, name or f"kernel{len(known)}")

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def calling(self, function: str, returns: str, *arguments: object) -> str:
        """The instruction that calls an intrinsic, which it declares."""
        types = [a.type if isinstance(a, Vector) else str(a).rpartition(" ")[0] for a in arguments]
        self.module.declarations[f"declare {returns} @{function}({', '.join(types)})"] = None
        return f"call {returns} @{function}({', '.join(map(str, arguments))})"

    # Values

    def splat(self, number: float, dtype: np.dtype, lanes: int) -> Vector:
        with np.errstate(all="ignore"):
            number = np.asarray(number).astype(dtype).item()
        text = f"0x{struct.pack('>d', number).hex()}" if dtype.kind == "f" else int(number)
        return Vector(self, f"splat ({_scalar_type(dtype)} {text})", dtype, lanes)

    def ramp(self, step: int, lanes: int, dtype: np.dtype = INT) -> Vector:
        """0, step, 2 * step, ..."""
        entries = ", ".join(f"{_scalar_type(dtype)} {i * step}" for i in range(lanes))
        return Vector(self, f"<{entries}>", dtype, lanes)

    def broadcast(self, scalar: str | Integer, dtype: np.dtype, lanes: int) -> Vector:
        kind = _scalar_type(dtype)
        one = self.let(f"insertelement <1 x {kind}> poison, {kind} {scalar}, i32 0")
        return Vector(self, one, dtype, 1).shuffle([0] * lanes)

    def mask(self, count: Integer, lanes: int) -> Vector | None:
        """The first `count` lanes; None if those are surely all."""
        if isinstance(count, int) and count >= lanes:
            return None
        indices = self.ramp(1, lanes, np.dtype(np.int32))
        return indices < self.broadcast(self.let(f"trunc i64 {count} to i32"), indices.dtype, lanes)

    def clamp(self, i: Integer, highest: Integer) -> Integer:
        """`min(i, highest)`, but `highest` for a negative i too."""
        if isinstance(i, int) and isinstance(highest, int):
            return min(i % 2**64, highest)
        call = self.calling("llvm.umin.i64", "i64", f"i64 {i}", f"i64 {highest}")
        return Index(self, self.let(call))

    # Control flow

    def _label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def loop(
        self,
        start: Integer,
        stop: Integer,
        step: int,
        body: Callable[..., Sequence[Vector] | None],
        carried: Sequence[Vector] = (),
    ) -> list[Vector]:
        """`for i in range(start, stop, step): carried = body(i, *carried)`."""
        span = stop - start if isinstance(start, int) and isinstance(stop, int) else None
        if span is not None and span <= step:
            return list(body(start, *carried) or () if span > 0 else carried)
        name, before = f"loop{len(self.lines)}", self.block
        branch = lambda i: self.do(
            f"br i1 {self.let(f'icmp slt i64 {i}, {stop}')}, label %{name}, label %{name}.end"
        )
        self.do(f"br label %{name}") if span else branch(start)
        self._label(name)
        first = len(self.lines)  # the phis get their operands once the body is written
        index = Index(self, self.let("phi"))
        results = body(index, *[x.let("phi") for x in carried]) or ()
        branch(following := self.let(f"add nsw i64 {index}, {step}"))
        join = lambda kind, a, b: f"{kind} [{a}, %{before}], [{b}, %{self.block}]"
        joins = [join(old.type, old.name, new.name) for old, new in zip(carried, results)]
        for i, operands in enumerate([join("i64", start, following), *joins], first):
            self.lines[i] += f" {operands}"
        self._label(f"{name}.end")
        return list(results) if span else [x.let(f"phi {j}") for x, j in zip(carried, joins)]

    def rarely(self, lanes: Vector, value: Vector, replace: Callable[[], Vector]) -> Vector:
        """`value`, with `replace()` in the lanes that are true. It runs only if there are any."""
        name, before = f"rare{len(self.lines)}", self.block
        bits = self.let(f"bitcast {lanes} to i{lanes.lanes}")
        some = self.let(f"icmp ne i{lanes.lanes} {bits}, 0")
        weights = '!{!"branch_weights", i32 1, i32 10000}'
        self.do(f"br i1 {some}, label %{name}, label %{name}.end, !prof {weights}")
        self._label(name)
        other, last = where(lanes, replace(), value), self.block
        self.do(f"br label %{name}.end")
        self._label(f"{name}.end")
        return value.let(f"phi {value.type} [{value.name}, %{before}], [{other.name}, %{last}]")
