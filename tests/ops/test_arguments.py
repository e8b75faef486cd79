"""Unusual but legal arguments give what NumPy gives."""

import numpy as np
import pytest
from op_table import NAMES
from oracles import assert_close

import tinygraph as tg

X = np.array([[0.3, -1.2, 0.7], [1.1, 0.4, -0.6]])


def assert_as_numpy(expression, x):
    f = eval(f"lambda x: ({expression})", dict(NAMES))
    tensor = tg.parameter(x) if x.dtype.kind == "f" else tg.Tensor(x)
    assert_close(f(tensor), f(x), 1e-6 if x.dtype == np.float32 else 1e-13, same_dtype=True)


@pytest.mark.parametrize(
    "expression",
    [
        "np.sum(x, 0, keepdims=np._NoValue), np.max(x, initial=np._NoValue)",
        "np.sum(x, 0, None, None, True), np.max(x, 0, None, True), np.std(x, 0, None, None, 1)",
        "np.nanmax(x, 0, None, True), np.argmax(x, 0, None), np.round(x, 1, None)",
        "np.take(x, [7], 1, None, 'clip'), np.quantile(x, 0.3, 0, None, False, 'lower')",
        "np.median(x, overwrite_input=False), np.sort(x, order=None), np.copy(x, subok=False)",
        "written(x, lambda t: np.cumsum(x, -1, None, t))",
        "written(x, lambda t: np.dot(x, np.ones((3, 3)), t))",
    ],
)
def test_arguments_by_position_and_defaults_spelled_out(expression):
    assert_as_numpy(expression, X)
