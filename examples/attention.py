"""One head of self-attention learns where to look: it has to reverse a sequence."""

import numpy as np

import tinygraph as tg

SYMBOLS, LENGTH = 8, 6


def initialize(rng, width=16):
    shapes = {
        "symbol": (SYMBOLS, width),
        "position": (LENGTH, width),
        "query": (width, width),
        "key": (width, width),
        "value": (width, SYMBOLS),
    }
    return {name: 0.3 * rng.normal(size=shape) for name, shape in shapes.items()}


def attend(p, tokens):
    """The logits at each place, and the weight that each place gives to each other."""
    x = p["symbol"][tokens] + p["position"]  # (examples, length, width)
    scores = (x @ p["query"]) @ (x @ p["key"]).mT / np.sqrt(x.shape[-1])
    weights = tg.softmax(scores, axis=-1)
    return weights @ (x @ p["value"]), weights


def loss(p, tokens, one_hot):
    logits, _ = attend(p, tokens)
    return tg.cross_entropy(tg.softmax(logits, axis=-1), one_hot, axis=-1)


def data(rng, examples=32):
    """Sequences, (examples, length), and the same reversed and one-hot."""
    tokens = rng.integers(SYMBOLS, size=(examples, LENGTH))
    return tokens, np.eye(SYMBOLS)[tokens[:, ::-1]]


def main():
    rng = np.random.default_rng(0)
    p = initialize(rng)
    for step in range(400):
        value, gradient = tg.value_and_grad(loss)(p, *data(rng))
        p = {name: p[name] - 0.5 * gradient[name] for name in p}
        if step % 100 == 0:
            print(f"step {step}: loss {value:.3f}")
    tokens, _ = data(rng, examples=200)
    logits, weights = attend(p, tokens)
    print("mean attention of each place (rows) to each other:", weights.mean(0).round(2), sep="\n")
    return np.mean(logits.argmax(-1) == tokens[:, ::-1])


if __name__ == "__main__":
    main()
