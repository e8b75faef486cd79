"""The error for a conversion that would lose a gradient, with the one remedy that fits the line.

What the user's line does is read from its bytecode, so this works without source too.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from importlib import import_module
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ..common.libraries import package_of
from ..common.messages import name_of
from ..common.nesting import is_recorded, nesting
from ..engine.tensor import Tensor
from ..ops.declare import FUNCTIONS

DEFINE_AN_OP = "write out its formula, or declare it with @tg.primitive and give its derivative"
_LIBRARIES = ("tinygraph", "numpy", "scipy", "pandas", "sklearn", "matplotlib", "statistics")


def cut(tensor: Tensor, how: str) -> TypeError:
    frame, modules = _users_frame()
    in_a_library = any(not module.startswith(("tinygraph", "numpy")) for module in modules)
    name = tensor._node.name if in_a_library else name_of(tensor)  # not the library's own for it
    error = TypeError(
        f"{how} would cut {name or 'a tensor'} of shape {tensor.shape} off from its gradient: "
        + _remedy(tensor, name or "t", frame, modules)
    )
    _keep_visible(error, frame)
    return error


def _remedy(tensor: Tensor, t: str, frame: FrameType, modules: list[str]) -> str:
    """`t` is the tensor's name, and the last two are as from `_users_frame`."""
    tried_ours = "tinygraph.numpy.mirror" in modules or is_recorded(frame)
    others = [m.split(".") for m in modules if not m.startswith(("tinygraph", "numpy"))]
    library = others[-1][0] if others else None  # the one that the user called
    operation, names, argument = instruction_in(frame)
    called, function = ".".join(names), _look_up(frame, names)
    name = getattr(function, "__name__", called.rpartition(".")[2])
    module = str(getattr(function, "__module__", ""))

    if library == "pandas":
        return "pandas cannot carry one, so convert the frame or series with .to_numpy() first"
    if library == "scipy" and not tried_ours and _is_in_our_scipy(part := others[-1][1], name):
        return f"import tinygraph.scipy.{part} for scipy.{part}, and {called} takes tensors"
    if library in ("sklearn", "matplotlib"):
        return f"{library} takes only plain numbers, so give it {t}.value"
    if library == "statistics" or module == "math":
        name = {"fsum": "sum", "fmean": "mean", "stdev": "std", "variance": "var"}.get(name, name)
        if hasattr(np, name):
            return f"write np.{name}({t}) for {called}({t})"
        return "pass the function through tg.record, under which `math` takes tensors"
    if operation.startswith("STORE") or name == "fill":
        return "an array that you fill has to be a tensor, so make it with tg.array(...)"
    if name == "dot" and function != np.dot:
        return "write `X @ W` for X.dot(W)"
    if function is float:
        return "leave float() out" if nesting.transforms else f"for its number, write {t}.item()"
    if name in ("normal", "uniform", "multivariate_normal"):
        return "draw standard numbers, and then scale and shift them: `mu + sigma * noise`"
    if function in (np.matrix, np.asmatrix):
        return "leave np.matrix out, and write @ for its *"
    if library == "scipy" or (tried_ours and "random" not in module):
        return f"{called or 'this function'} has no derivative, so {DEFINE_AN_OP}"
    if function in (np.array, np.asarray) and _look_up(frame, [argument]) is tensor:
        return f"write {t}.copy()" if nesting.transforms else f"for its numbers, write {t}.value"
    if function in (np.array, np.asarray, type(tensor), *FUNCTIONS):
        return "join the list with tg.array(...)"
    if "random" not in module and any(m.startswith("numpy") for m in (module, *modules)):
        return "write `import tinygraph.numpy as np`, whose functions take tensors"
    if nesting.transforms and not tried_ours and "random" not in module:
        return "compute with NumPy's functions, or pass the function through tg.record"
    return f"for its numbers, write {t}.value"


def _users_frame() -> tuple[FrameType, list[str]]:
    """And the modules of the frames inside it, innermost first."""
    frame, modules = sys._getframe(), list[str]()
    while package_of(name := frame.f_globals.get("__name__")) in _LIBRARIES and frame.f_back:
        frame, modules = frame.f_back, [*modules, str(name)]
    return frame, modules


def _is_in_our_scipy(part: str, name: str) -> bool:
    """Those modules lie above this one, so they are imported only to word an error."""
    with contextlib.suppress(ImportError):
        import_module(f"tinygraph.scipy.{part}")
    replaced = import_module("tinygraph.numpy.mirror").REPLACEMENTS
    return any(getattr(function, "__name__", None) == name for function in replaced)


class Instruction(NamedTuple):
    operation: str  # an operator such as "+=", or else the name of the instruction
    callee: list[str]  # for the call `a.b.c(...)`, the names a, b and c
    argument: str = ""  # the call's last argument, if that is a variable


def instruction_in(frame: FrameType) -> Instruction:
    return _instruction_at(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _instruction_at(code: CodeType, offset: int) -> Instruction:
    *earlier, last = [x for x in dis.get_instructions(code) if x.offset <= offset]
    if "CALL" not in last.opname:
        return Instruction(last.argrepr if last.opname == "BINARY_OP" else last.opname, [])
    start = lambda x: (x.positions.lineno, x.positions.col_offset)
    loads = [x for x in earlier if x.opname.startswith("LOAD") and isinstance(x.argval, str)]
    callee = [x.argval for x in loads if start(x) == start(last)]
    before = [x for x in earlier if "CALL" not in x.opname][-1]
    return Instruction("CALL", callee, before.argval if before in loads else "")


def _look_up(frame: FrameType, names: list[str]) -> object:
    for scope in frame.f_locals, frame.f_globals, frame.f_builtins:
        if names and names[0] in scope:
            return functools.reduce(
                lambda x, key: getattr(x, key, None), names[1:], scope[names[0]]
            )
    return None


def _keep_visible(error: TypeError, frame: FrameType) -> None:
    """NumPy and pandas may raise "setting an array element with a sequence" from our error.

    So trace the next event in the user's frame. If it is such an error, give it our message.
    """
    local_tracer = frame.f_trace

    def reword(frame: FrameType, event: str, arg: Any) -> Any:
        if sys.gettrace() is _trace_nothing:
            sys.settrace(None)
        if event == "exception" and arg[1].__cause__ is error:
            arg[1].args, arg[1].__cause__ = error.args, None
        frame.f_trace = local_tracer
        return local_tracer and local_tracer(frame, event, arg)

    frame.f_trace = reword
    if sys.gettrace() is None:  # under a debugger, tracing is on already
        sys.settrace(_trace_nothing)


def _trace_nothing(frame: FrameType, event: str, arg: object) -> None:
    """Python calls a frame's own trace function only while there is a global one."""
