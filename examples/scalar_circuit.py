"""Backpropagation through one neuron, node by node."""

import numpy as np

import tinygraph as tg


def main():
    w, x, b = tg.parameter(2.0), tg.parameter(-1.0), tg.parameter(3.0)
    product = w * x
    z = product + b
    a = np.tanh(z)
    tg.label(locals())

    a.backward()
    # Read from the top: each gradient is the one it came from, times a local slope.
    for node in (a, z, b, product, w, x):
        print(f"{node.name:>8} = {node:7.4f}    da/d{node.name:<8} = {node.grad:7.4f}")
    return w.grad


if __name__ == "__main__":
    main()
