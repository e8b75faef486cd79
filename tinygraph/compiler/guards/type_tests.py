"""Code that asks for types may notice that its arrays are tensors while it is traced.

Such a trace is used only after the plain function has been seen to take the same path: to run the
same instructions and, where an answer is used for more than a branch, to get the same answers.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType
from typing import NamedTuple

from ...common.messages import source_line
from ...common.nesting import nesting
from .bytecode import instructions

Path = set[tuple[int, int, object]]  # a code's id, an offset in it, and the answer to a `Question`
Instructions = list[dis.Instruction]

_TESTS = {"isinstance", "type", "__class__", "hasattr", "getattr", "isscalar", "iterable",
          "is_scalar", "is_number", "is_list_like", "is_array_like"}  # fmt: skip
_VARIABLES = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL")
_CONDITIONS = ("TO_BOOL", "UNARY_NOT", "IS_OP", "COMPARE_OP", "CONTAINS_OP", "LOAD_ATTR")


def _is_test(x: dis.Instruction) -> bool:
    """Whether it loads a type test. An attribute `type`, as of a dtype, is none."""
    is_attribute = x.opname.endswith(("_ATTR", "_METHOD")) and x.argval != "type"
    return (is_attribute or x.opname.endswith("_GLOBAL")) and x.argval in _TESTS


def is_renamed(x: object, name: str) -> bool:
    """Whether the variable holds a type test that the bytecode does not show to be one."""
    is_function = type(x) in (FunctionType, BuiltinFunctionType)
    return is_function and name not in _TESTS and getattr(x, "__name__", "") in _TESTS


def compares_identity(code: CodeType) -> bool:
    """Whether it has an `is` that may be about an array: not `x is None` or `type(x) is list`."""
    run = instructions(code)
    after_type = [_split_call(run[i + 1 :])[2] for i, x in enumerate(run) if x.argval == "type"]
    about_types = [_from_its_use(following)[:1] for following in after_type]
    return any(
        b.opname == "IS_OP" and a.argrepr != "None" and [b] not in about_types
        for a, b in itertools.pairwise(run)
    )


def tests_types(code: CodeType) -> bool:
    """An `except` counts, since tensors raise errors that arrays do not."""
    operations = [x.opname for x in instructions(code)]
    return (
        any(map(_is_test, instructions(code)))
        or "suppress" in code.co_names
        or not {"MATCH_CLASS", "CHECK_EXC_MATCH"}.isdisjoint(operations)
        or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(operations)  # a bare `except`
        or compares_identity(code)
    )


def _depths(run: Instructions) -> Iterator[int]:
    """How much the stack has grown after each instruction."""
    return itertools.accumulate(dis.stack_effect(x.opcode, x.arg, jump=False) for x in run)


def _from_its_use(following: Instructions) -> Instructions:
    """From the instruction on that uses the value on top of the stack. Empty if that is unclear."""
    for i, (x, depth) in enumerate(zip(following, _depths(following))):
        if depth <= 0 or "JUMP" in x.opname:
            return following[i:] if depth <= 0 else []
    return []


def _is_branched_on(following: Instructions) -> bool:
    while (following := _from_its_use(following)) and following[0].opname in _CONDITIONS:
        following = following[1:]
    return bool(following) and "_IF_" in following[0].opname


def _split_call(following: Instructions) -> tuple[Instructions, Instructions, Instructions]:
    """After a function was loaded: the code of its first argument, of the rest, and after it."""
    following = [x for x in following if x.opname not in ("PUSH_NULL", "KW_NAMES")]
    first = 0
    for i, (x, depth) in enumerate(zip(following, _depths(following))):
        if "JUMP" in x.opname:
            break
        if x.opname == "CALL" and depth <= 0:
            return following[:first], following[first : i + 1], following[i + 1 :]
        first = i + 1 if depth == 1 and x.opname != "PRECALL" else first
    return [], [], []


class Question(NamedTuple):
    about: list[str]  # as `["self", "W"]` for `self.W`; empty if it is no such name
    attribute: str | None  # whether it has this; None for its type

    def answer(self, frame: FrameType) -> object:
        """If that cannot be told, something that differs between a trace and a plain run."""
        with contextlib.suppress(Exception):
            variable, *attributes = self.about
            scope = frame.f_locals if variable in frame.f_locals else frame.f_globals
            x = functools.reduce(getattr, attributes, scope[variable])
            # By name, since `record` makes its own classes for each call.
            return hasattr(x, self.attribute) if self.attribute else type(x).__qualname__
        return nesting.tracing


@functools.lru_cache(maxsize=1024)
def _questions(code: CodeType) -> dict[int, Question]:
    """The type tests whose answer is used for more than a branch, by their offsets."""
    found, run = {}, instructions(code)
    for i, x in enumerate(run):
        if not _is_test(x):
            continue
        is_call = x.argval != "__class__"
        first, rest, after = (
            _split_call(run[i + 1 :]) if is_call else ([run[i - 1]], [], run[i + 1 :])
        )
        if _is_branched_on(after) or (x.argval == "getattr" and rest and rest[-1].arg == 2):
            continue  # without a default, `getattr` only reads an attribute
        kinds = [y.opname for y in first]
        is_name = kinds and kinds[0] in _VARIABLES and set(kinds[1:]) <= {"LOAD_ATTR"}
        is_fixed = x.argval.endswith("attr") and rest and rest[0].opname == "LOAD_CONST"
        attribute = rest[0].argval if is_fixed and len(rest) <= 4 else None
        found[x.offset] = Question([y.argval for y in first] if is_name else [], attribute)
    return found


@contextlib.contextmanager
def path_through(codes: dict[int, CodeType]) -> Iterator[Path]:
    """Collects what runs of these `codes`, unless a debugger or a coverage tool has the hook."""
    path: Path = set()

    def step(frame: FrameType, event: str, arg: object) -> Callable[..., object] | None:
        if id(code := frame.f_code) not in codes:
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            question = _questions(code).get(frame.f_lasti)
            path.add((id(code), frame.f_lasti, question and question.answer(frame)))
        return step

    if sys.gettrace():
        yield path
        return
    sys._getframe().f_trace_opcodes = True  # Python 3.12 must know of this before `settrace`
    sys.settrace(step)  # type: ignore[arg-type]
    try:
        yield path
    finally:
        if sys.gettrace() is step:  # else the function has started a debugger
            sys.settrace(None)


def divergence(traced: Path, plain: Path, codes: dict[int, CodeType]) -> str:
    """Says where the plain function went another way."""
    different = plain ^ traced
    code = next(key for key in codes if any(key == c for c, _, _ in different))
    first = min(offset for c, offset, _ in different if c == code)
    if first not in _questions(codes[code]):  # then the jump before it is the cause
        first = max((at for c, at, _ in plain if c == code and at < first), default=first)
    return (
        "it goes another way when arrays and numbers are tensors, as they are while it is "
        f"traced: test their types outside\n  {source_line(codes[code], first)}"
    )
