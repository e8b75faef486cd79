"""Claim: a loop over the examples equals the vectorised form, which is faster.
Limit: the gain is Python's overhead saved. One example gains nothing, and large layers less.
"""

import timeit

import numpy as np
from common import SEEDS, panels, save

import tinygraph as tg


def vectorised(W1, b1, W2, b2, X, Y):
    m = X.shape[1]
    A1 = np.tanh(W1 @ X + b1)
    dZ2 = 1 / (1 + np.exp(-(W2 @ A1 + b2))) - Y
    dZ1 = (W2.T @ dZ2) * (1 - A1**2)
    db1, db2 = np.sum(dZ1, axis=1, keepdims=True), np.sum(dZ2, axis=1, keepdims=True)
    return dZ1 @ X.T / m, db1 / m, dZ2 @ A1.T / m, db2 / m


def looped(W1, b1, W2, b2, X, Y):
    m = X.shape[1]
    dW1 = db1 = dW2 = db2 = 0
    for i in range(m):
        x, y = X[:, i : i + 1], Y[:, i : i + 1]
        a1 = np.tanh(W1 @ x + b1)
        dz2 = 1 / (1 + np.exp(-(W2 @ a1 + b2))) - y
        dz1 = (W2.T @ dz2) * (1 - a1**2)
        dW1, db1, dW2, db2 = dW1 + dz1 @ x.T, db1 + dz1, dW2 + dz2 @ a1.T, db2 + dz2
    return dW1 / m, db1 / m, dW2 / m, db2 / m


def gap_to_engine(formulas, seed):
    X, Y = tg.datasets.flower(seed=seed)
    net = tg.Network([2, 4, 1], seed=seed)
    net.loss(X, Y).backward()
    parameters = net.parameters.values()
    grads = formulas(*(p.value for p in parameters), X, Y)
    return max(np.abs(g - p.grad).max() for g, p in zip(grads, parameters))


def seconds(formulas, hidden, m):
    X, Y = tg.datasets.flower()
    values = [p.value for p in tg.Network([2, hidden, 1]).parameters.values()]
    return min(timeit.repeat(lambda: formulas(*values, X[:, :m], Y[:, :m]), number=1, repeat=5))


def main(seeds=SEEDS):
    print(__doc__)
    gaps = {f.__name__: [gap_to_engine(f, seed) for seed in seeds] for f in (looped, vectorised)}
    for name, gap in gaps.items():
        print(f"{name:10} differs from the automatic gradient by at most {max(gap):.0e}")

    sizes = [1, 4, 20, 100, 400]
    for hidden, ax in zip([4, 1000], panels("4 hidden units", "1,000 hidden units")):
        slow, fast = ([seconds(f, hidden, m) for m in sizes] for f in (looped, vectorised))
        ratios = ", ".join(f"{s / f:.1f}x at m = {m}" for s, f, m in zip(slow, fast, sizes))
        print(f"{hidden:4} hidden units, speed-up: {ratios}")
        ax.loglog(sizes, slow, "o-", label="loop")
        ax.loglog(sizes, fast, "s-", label="vectorised")
        ax.set(xlabel="examples m", ylabel="seconds for one gradient")
        ax.legend()
    save(__file__)
    return gaps


if __name__ == "__main__":
    main()
