"""Claim: equal weights keep the hidden units identical. Zero biases are harmless.
Limit: from weights of exactly zero, on balanced classes, not even that one unit learns.
"""

import numpy as np
from common import SEEDS, boundary, circles, panels, save

import tinygraph as tg

STARTS = {"random weights": None, "all weights 0.5": 0.5, "all weights 0": 0.0}


def trained(weight, X, Y, seed):
    net = tg.Network([2, 4, 1], seed=seed)  # the biases start at zero in all three cases
    if weight is not None:
        net.parameters["W1"].value = net.parameters["W2"].value = weight
    net.fit(X, Y, steps=1000, lr=1.0)
    return net


def main(seeds=SEEDS):
    print(__doc__)
    seen = {}
    print(f"{'start':16} accuracy  spread between units  largest weight")
    for (start, weight), ax in zip(STARTS.items(), panels(*STARTS)):
        nets = [trained(weight, *circles(seed), seed) for seed in seeds]
        W1 = np.array([net.parameters["W1"].value for net in nets])
        seen[start] = {
            "accuracy": [net.accuracy(*circles(seed)) for net, seed in zip(nets, seeds)],
            "spread": np.ptp(W1, axis=1).max(axis=1),  # each row of W1 is a unit
            "largest": np.abs(W1).max(axis=(1, 2)),
        }
        accuracy, spread, largest = map(np.median, seen[start].values())
        print(f"{start:16} {accuracy:8.0%}  {spread:20.2g}  {largest:14.2g}")
        boundary(nets[0], *circles(seeds[0]), ax)
    save(__file__)
    return seen


if __name__ == "__main__":
    main()
