"""Reverse-mode autodiff on NumPy that prints, draws and checks the backward pass."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from .common.messages import NumericalWarning
from .engine.tensor import no_grad
from .frontend import old_pickles as _old_pickles  # noqa: F401
from .frontend.custom import primitive
from .frontend.labels import label
from .frontend.tensor import Tensor, parameter
from .ops.basic.activations import leaky_relu, log_softmax, logsumexp, softmax, softplus
from .ops.basic.losses import cross_entropy, log_loss, mean_squared_error
from .ops.basic.shapes import stop_gradient
from .ops.course import relu, sigmoid, tanh
from .ops.operands import array
from .transforms.derivatives import grad, value_and_grad
from .transforms.flattening import flatten
from .transforms.jacobians import elementwise_grad, hessian, hvp, jacobian, jvp, vjp
from .transforms.vectorizing import vmap

__version__ = "0.2.0"

# The upper layers are imported on first use, which keeps `import tinygraph` quick.
_LAZY = {
    "JitError": "compiler.errors",
    "Network": "network.model",
    "check": "checking.check.check",
    "compare": "checking.compare.compare",
    "datasets": "datasets",
    "draw": "pictures.drawing",
    "explain": "formulas.derivation",
    "gradcheck": "checking.gradcheck",
    "jit": "compiler.jit",
    "numpy": "numpy",
    "optim": "optim",
    "record": "recording.record",
}

if _TYPE_CHECKING:
    from . import datasets, optim
    from .checking.check.check import check
    from .checking.compare.compare import compare
    from .checking.gradcheck import gradcheck
    from .compiler.errors import JitError
    from .compiler.jit import jit
    from .formulas.derivation import explain
    from .network.model import Network
    from .pictures.drawing import draw
    from .recording.record import record

__all__ = [
    "JitError",
    "Network",
    "NumericalWarning",
    "Tensor",
    "array",
    "check",
    "compare",
    "cross_entropy",
    "datasets",
    "draw",
    "elementwise_grad",
    "explain",
    "flatten",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "label",
    "leaky_relu",
    "log_loss",
    "log_softmax",
    "logsumexp",
    "mean_squared_error",
    "no_grad",
    "optim",
    "parameter",
    "primitive",
    "record",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
    "tanh",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> _Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tinygraph' has no attribute {name!r}")
    module = _import_module(f"{__name__}.{_LAZY[name]}")
    globals()[name] = module if _LAZY[name] == name else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
