"""An op of your own: a function on arrays, and one rule for each operand."""

import numpy as np

import tinygraph as tg


@tg.primitive
def kepler(mean_anomaly, eccentricity, *, steps=20):
    """The angle E with E - e sin(E) = M, found by Newton's method."""
    E = mean_anomaly
    for _ in range(steps):
        E = E - (E - eccentricity * np.sin(E) - mean_anomaly) / (1 - eccentricity * np.cos(E))
    return E


# Differentiating the equation itself spares the backward pass all those iterations. A rule gets
# the incoming gradient, the result, the operands and the settings.
kepler.defvjp(
    lambda g, E, M, e, **settings: g / (1 - e * np.cos(E)),
    lambda g, E, M, e, **settings: g * np.sin(E) / (1 - e * np.cos(E)),
)


def main():
    report = tg.gradcheck(lambda M, e: np.sum(kepler(M, e)), np.array([0.5, 2.0]), 0.3)
    print(report)
    # The rules are made of ops, so they can be differentiated in turn.
    print("second derivative by M:", tg.grad(tg.grad(kepler))(0.5, 0.3))
    return report


if __name__ == "__main__":
    main()
