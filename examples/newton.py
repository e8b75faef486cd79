"""Second derivatives: Newton's method by hand, then the same function in SciPy's optimizer."""

import numpy as np
from scipy.optimize import minimize

import tinygraph as tg


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def main():
    x = start = np.array([-1.2, 1.0])
    for step in range(7):
        x = x - np.linalg.solve(tg.hessian(rosenbrock)(x), tg.grad(rosenbrock)(x))
        print(f"step {step}: f = {rosenbrock(x):.3g}")

    # Results are plain arrays, so SciPy takes the functions as they are. `hvp` multiplies by the
    # Hessian without forming it.
    fit = minimize(
        tg.value_and_grad(rosenbrock), start, jac=True, hessp=tg.hvp(rosenbrock), method="trust-ncg"
    )
    print(f"Newton's method found {x}, and SciPy {fit.x}")
    return x, fit.x


if __name__ == "__main__":
    main()
