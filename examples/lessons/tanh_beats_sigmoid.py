"""Claim: in a hidden layer, tanh learns faster than sigmoid.
Limit: tanh(z) = 2 sigmoid(2z) - 1, so the gap is one of scale. It narrows once each rate is tuned.
"""

import numpy as np
from common import SEEDS, circles, median_steps, panels, save, steps_to

import tinygraph as tg

RATES = [0.5, 2, 4, 8, 16]


def train(activation, lr, seed):
    net = tg.Network([2, 4, 1], [activation, "sigmoid"], seed=seed)
    return net.fit(*circles(seed), steps=1500, lr=lr)


def main(seeds=SEEDS):
    print(__doc__)
    curves, tuning = panels("at rate 0.5", "steps to a loss of 0.2")
    seen = {}
    for activation in "tanh", "sigmoid":
        runs = {lr: [train(activation, lr, seed) for seed in seeds] for lr in RATES}
        steps = {lr: [steps_to(0.2, history) for history in runs[lr]] for lr in RATES}
        best = min(RATES, key=lambda lr, steps=steps: np.median(steps[lr]))
        seen[activation] = {"same rate": steps[0.5], "tuned": steps[best]}
        print(
            f"{activation:8} to a loss of 0.2: {median_steps(steps[0.5])} at rate 0.5, "
            f"{median_steps(steps[best])} at its best rate, {best}"
        )
        runs[0.5][0].plot(curves, label=activation)
        tuning.loglog(RATES, [np.median(steps[lr]) for lr in RATES], "o-", label=activation)
    tuning.set(xlabel="learning rate", ylabel="steps")
    save(__file__)
    return seen


if __name__ == "__main__":
    main()
