"""Claim: large initial weights saturate the units, and learning is slow.
Limit: smaller is not always better. The recommended 0.01 is slow too: little gradient gets back
through a small W2.
"""

import numpy as np
from common import SEEDS, circles, median_steps, panels, save, steps_to

import tinygraph as tg

# The first two are multiples of 1 / sqrt(fan_in); the course's is the same in every layer.
STARTS = {"scale 1": ("xavier", 1), "scale 30": ("xavier", 30), "0.01 * randn": (0.01, 1)}


def network(init, factor, seed):
    net = tg.Network([2, 4, 1], init=init, seed=seed)
    for p in net.parameters.values():
        p.value = factor * p.value
    return net


def hidden_layer(net, X):
    return np.tanh(net.parameters["W1"].value @ X + net.parameters["b1"].value)


def main(seeds=SEEDS):
    print(__doc__)
    curves, spread = panels("learning", "hidden activations at the start")
    seen = {}
    for name, start in STARTS.items():
        seen[name] = {"saturated": [], "steps": []}
        for seed in seeds:
            X, Y = circles(seed)
            net = network(*start, seed)
            A1 = hidden_layer(net, X)
            history = net.fit(X, Y, steps=3000, lr=0.5)
            seen[name]["saturated"].append(np.mean(np.abs(A1) > 0.99))
            seen[name]["steps"].append(steps_to(0.1, history))
            if seed == seeds[0]:
                history.plot(curves, label=name)
                spread.hist(A1.ravel(), bins=21, range=(-1, 1), histtype="step", label=name)
        saturated, steps = np.median(seen[name]["saturated"]), median_steps(seen[name]["steps"])
        print(f"{name:12} {saturated:4.0%} saturated; to a loss of 0.1, within 3,000: {steps}")
    curves.set_ylim(0, 1.5)
    spread.set(xlabel="A1", ylabel="count", xticks=[-1, 0, 1])
    save(__file__)
    return seen


if __name__ == "__main__":
    main()
