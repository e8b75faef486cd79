"""A backward pass under pytest: `pytest examples/test_backward_pass.py`.

To see a failure and its report, import from `submissions.z_for_a` instead.
"""

import pytest
from submissions.correct import backward_propagation

import tinygraph as tg


@pytest.mark.parametrize("layers", [[2, 4, 1], [5, 3, 2]])
def test_backward_propagation(layers):
    tg.Network(layers, ["tanh", "sigmoid"]).check(backward_propagation).raise_if_wrong()
