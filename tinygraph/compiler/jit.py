"""`tg.jit`. For now it runs the plain function; tracing and the back ends follow."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..transforms.trees import tree_map


class Compiled:
    def __init__(self, f: Any, backend: str) -> None:
        self.f = f

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        release = lambda x: np.array(x._value) if isinstance(x, Tensor) else x
        return tree_map(release, self.f(*args, **kwargs))

    def repeat(self, steps: int, *args: Any, **kwargs: Any) -> Any:
        results = [self(*args, **kwargs) for _ in range(steps)]
        return tree_map(lambda *xs: np.stack(xs), *results)

    def backend_used(self, *args: Any, **kwargs: Any) -> str:
        return "numpy"


def jit(f: Any = None, backend: str = "auto") -> Any:
    return Compiled(f, backend) if f else lambda f: Compiled(f, backend)
