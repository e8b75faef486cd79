"""Fit the rates of a predator-prey model by differentiating through its solver."""

import numpy as np
from scipy.optimize import minimize

import tinygraph as tg


def lotka_volterra(state, rates):
    prey, predators = state
    birth, predation, death, growth = rates
    return tg.array([prey * (birth - predation * predators), predators * (growth * prey - death)])


def solve(rates, state=(2.0, 1.0), dt=0.2, steps=25):
    """The classical Runge-Kutta method."""
    states = [np.array(state)]
    for _ in range(steps):
        y = states[-1]
        k1 = lotka_volterra(y, rates)
        k2 = lotka_volterra(y + dt / 2 * k1, rates)
        k3 = lotka_volterra(y + dt / 2 * k2, rates)
        k4 = lotka_volterra(y + dt * k3, rates)
        states.append(y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return np.stack(states)


def main():
    true_rates = np.array([1.1, 0.6, 0.9, 0.4])
    observed = solve(true_rates).value + np.random.default_rng(0).normal(0, 0.02, (26, 2))
    loss = lambda rates: tg.mean_squared_error(solve(rates), observed)
    fit = minimize(tg.value_and_grad(loss), [1.0, 0.5, 1.0, 0.5], jac=True, method="L-BFGS-B")
    print(f"true rates {true_rates}, fitted {fit.x.round(3)}")
    return fit.x


if __name__ == "__main__":
    main()
