"""A convolution is a matrix product over sliding windows. This one reads 8x8 digits."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import tinygraph as tg


def initialize(rng, filters=8):
    return {
        "kernels": rng.normal(size=(3, 3, filters)) / 3,
        "bias": np.zeros(filters),
        "W": rng.normal(size=(3 * 3 * filters, 10)) * 0.1,
        "b": np.zeros(10),
    }


def logits(p, images):
    m = len(images)
    patches = sliding_window_view(images, (3, 3), axis=(1, 2))  # (m, 6, 6, 3, 3)
    maps = tg.relu(np.tensordot(patches, p["kernels"], axes=2) + p["bias"])  # (m, 6, 6, filters)
    pooled = maps.reshape(m, 3, 2, 3, 2, -1).max(axis=(2, 4))  # the largest of each 2x2 block
    return pooled.reshape(m, -1) @ p["W"] + p["b"]


def loss(p, images, one_hot):
    return tg.cross_entropy(tg.softmax(logits(p, images), axis=1), one_hot, axis=1)


def data():
    """Images of shape (1797, 8, 8), and one-hot labels."""
    digits = load_digits()
    return digits.images / 16, np.eye(10)[digits.target]


def main():
    rng = np.random.default_rng(0)
    images, labels = data()
    test, train = np.split(rng.permutation(len(images)), [300])
    p = initialize(rng)
    for step in range(400):
        batch = rng.choice(train, 64)
        value, gradient = tg.value_and_grad(loss)(p, images[batch], labels[batch])
        p = {name: p[name] - 0.2 * gradient[name] for name in p}
        if step % 100 == 0:
            print(f"step {step}: loss {value:.3f}")
    accuracy = np.mean(logits(p, images[test]).argmax(1) == labels[test].argmax(1))
    print(f"accuracy on unseen digits: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
