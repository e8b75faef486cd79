"""Claim: under sigmoid, gradients vanish with depth, because its slope is at most 1/4.
Limit: it depends on the weight scale. Large weights make up for the slope, and small ones make the
gradient that reaches the first layer vanish under tanh too. The data matters as well: ten slopes of
1/4 make 1e-6, and the ratio here is smaller still because the circles are symmetric about 0, so the
terms of dW1 = dZ1 @ X.T / m largely cancel.
"""

import numpy as np
from common import SEEDS, circles, panels, save

import tinygraph as tg

LAYERS = [2, *[16] * 10, 1]
USUAL = {"sigmoid": ("sigmoid", "xavier"), "tanh": ("tanh", "xavier"), "relu (He)": ("relu", "he")}
RESCALED = {"sigmoid, 2 * randn": ("sigmoid", 2.0), "tanh, 0.05 * randn": ("tanh", 0.05)}


def gradient_norms(activation, init, seed):
    """norm(dW), from the first layer to the last."""
    net = tg.Network(LAYERS, [activation] * 10 + ["sigmoid"], init=init, seed=seed)
    net.loss(*circles(seed)).backward()
    return [np.linalg.norm(net.parameters[f"W{l}"].grad) for l in range(1, len(LAYERS))]


def main(seeds=SEEDS):
    print(__doc__)
    print(f"{'ten layers of 16':20} norm(dW) of the first layer  over that of the last")
    seen = {}
    for cases, ax in zip([USUAL, RESCALED], panels("usual weights", "other scales")):
        for name, case in cases.items():
            norms = np.array([gradient_norms(*case, seed) for seed in seeds])
            seen[name] = {"first": norms[:, 0], "ratio": norms[:, 0] / norms[:, -1]}
            first, ratio = map(np.median, seen[name].values())
            print(f"{name:20} {first:27.2g}  {ratio:21.2g}")
            ax.semilogy(range(1, len(LAYERS)), np.median(norms, axis=0), "o-", label=name)
        ax.set(xlabel="layer", ylabel="norm(dW)", ylim=(1e-10, 10))
        ax.legend()
    save(__file__)
    return seen


if __name__ == "__main__":
    main()
