import numpy as np
import pytest

import tinygraph as tg


@pytest.mark.parametrize("name", ["flower", "circles", "moons", "spiral"])
def test_examples_are_columns_and_follow_the_seed(name):
    make = getattr(tg.datasets, name)
    X, Y = make(101, seed=3)
    assert X.shape == (2, 101) and Y.shape == (1, 101)
    assert np.bincount(Y[0]).tolist() == [51, 50]
    assert np.array_equal(X, make(101, seed=3)[0])
    assert not np.array_equal(X, make(101, seed=4)[0])
    with pytest.raises(ValueError, match="cannot fill 2 classes"):
        make(1)


def test_without_noise_the_shapes_are_scikit_learns():
    datasets = pytest.importorskip("sklearn.datasets")
    for ours, theirs in [
        (tg.datasets.circles(noise=0), datasets.make_circles(200, shuffle=False, factor=0.4)),
        (tg.datasets.moons(noise=0), datasets.make_moons(200, shuffle=False)),
    ]:
        np.testing.assert_allclose(ours[0].T, theirs[0], atol=1e-12)
        assert np.array_equal(ours[1][0], theirs[1])


def test_the_arms_of_a_spiral_are_one_arm_turned():
    X, Y = tg.datasets.spiral(90, classes=3, noise=0)
    arms = [X[0, Y[0] == j] + 1j * X[1, Y[0] == j] for j in range(3)]
    np.testing.assert_allclose(arms[1], arms[0] * np.exp(2j * np.pi / 3))
    np.testing.assert_allclose(arms[2], arms[0] * np.exp(4j * np.pi / 3))
