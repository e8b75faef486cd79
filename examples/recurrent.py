"""Backpropagation through time is a Python loop. This network adds binary numbers, bit by bit."""

import numpy as np

import tinygraph as tg


def initialize(rng, hidden=16):
    return {
        "Wx": rng.normal(size=(2, hidden)),
        "Wh": rng.normal(size=(hidden, hidden)) / np.sqrt(hidden),
        "bh": np.zeros(hidden),
        "Wy": rng.normal(size=hidden) / np.sqrt(hidden),
        "by": np.zeros(()),
    }


def predict(p, bits):
    h = np.zeros((bits.shape[1], len(p["bh"])))  # it has to learn to hold the carry
    outputs = []
    for x in bits:
        h = np.tanh(x @ p["Wx"] + h @ p["Wh"] + p["bh"])
        outputs.append(h @ p["Wy"] + p["by"])
    return tg.sigmoid(np.stack(outputs))


def loss(p, bits, sums):
    return tg.log_loss(predict(p, bits), sums)


def data(rng, examples=32, length=8):
    """Pairs, (length, examples, 2), and their sums, (length, examples). Low bits come first."""
    pairs = rng.integers(2 ** (length - 1), size=(examples, 2))
    binary = lambda numbers: np.array([numbers >> i & 1 for i in range(length)], float)
    return binary(pairs), binary(pairs.sum(axis=1))


def main():
    rng = np.random.default_rng(0)
    p = {name: tg.parameter(value) for name, value in initialize(rng).items()}
    optimizer = tg.optim.Adam(p.values(), lr=0.03)
    for step in range(300):
        J = loss(p, *data(rng))
        J.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {J:.3f}")
    bits, sums = data(rng, examples=200, length=30)
    accuracy = np.mean((predict(p, bits).value > 0.5) == sums)
    print(f"trained on 8 bits, it gets {accuracy:.1%} of the bits of 30-bit sums right")
    return accuracy


if __name__ == "__main__":
    main()
