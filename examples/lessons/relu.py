"""Claim: ReLU learns faster still. It has no gradient for z < 0, which leaky ReLU mends.
Limit: with only 4 units it loses to tanh on the flower.
"""

import numpy as np
from common import SEEDS, circles, median_steps, panels, save, steps_to

import tinygraph as tg


def network(activation, seed):
    return tg.Network([2, 4, 1], [activation, "sigmoid"], init="xavier", seed=seed)


def from_dead_units(activation, seed):
    """A bias so low that z < 0 for every unit and example. Adam makes use of the least slope."""
    net = network(activation, seed)
    net.parameters["b1"].value = -8
    X, Y = tg.datasets.moons(seed=seed)
    net.loss(X, Y).backward()
    gradient = np.linalg.norm(net.parameters["W1"].grad)
    history = net.fit(X, Y, steps=1000, lr=0.05, optimizer="adam")
    return gradient, net.accuracy(X, Y), history


def main(seeds=SEEDS):
    print(__doc__)
    speed, dead, petals = panels("circles", "moons, from dead units", "flower")
    seen = {"steps": {}, "dead gradient": {}, "dead accuracy": {}, "flower": {}}

    for g in "relu", "tanh":
        runs = [network(g, seed).fit(*circles(seed), steps=600, lr=0.5) for seed in seeds]
        seen["steps"][g] = [steps_to(0.2, history) for history in runs]
        runs[0].plot(speed, label=g)
        print(f"circles, {g}: a loss of 0.2 in {median_steps(seen['steps'][g])}")

    for g in "relu", "leaky_relu":
        gradients, accuracies, runs = zip(*(from_dead_units(g, seed) for seed in seeds))
        seen["dead gradient"][g], seen["dead accuracy"][g] = gradients, accuracies
        runs[0].plot(dead, label=g)
        print(
            f"moons, dead units, {g}: norm(dW1) = {np.median(gradients):.1g} at the start, "
            f"{np.median(accuracies):.0%} right after training"
        )

    X, Y = tg.datasets.flower()
    for g in "relu", "tanh":
        nets = [network(g, seed) for seed in seeds]
        runs = [net.fit(X, Y, steps=3000, lr=0.5) for net in nets]
        seen["flower"][g] = [net.accuracy(X, Y) for net in nets]
        runs[0].plot(petals, label=g)
        print(f"flower, {g}: {np.median(seen['flower'][g]):.0%} right")
    save(__file__)
    return seen


if __name__ == "__main__":
    main()
