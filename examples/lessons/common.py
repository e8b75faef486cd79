"""What the lessons share: their data, their way of counting steps, and their plots."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygraph as tg

SEEDS = range(10)  # every printed figure is a median over these


def standardised(X, Y):
    return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True), Y


def circles(seed):
    return standardised(*tg.datasets.circles(seed=seed))


def steps_to(loss, history):
    """The first step with a loss below `loss`; infinity if there is none."""
    below = np.flatnonzero(history.losses < loss)
    return below[0] if len(below) else np.inf


def median_steps(steps):
    return f"{np.median(steps):,.0f} steps" if np.median(steps) < np.inf else "never"


def panels(*titles):
    axes = plt.subplots(1, len(titles), figsize=(4.4 * len(titles), 4), layout="constrained")[1]
    for ax, title in zip(axes, titles):
        ax.set_title(title)
    return axes


def boundary(net, X, Y, ax):
    title = ax.get_title()
    net.plot_boundary(X, Y, ax).set_title(f"{title}: {net.accuracy(X, Y):.0%}")


def save(lesson):
    """Write the plot into the current folder, named after the lesson's file."""
    name = Path(lesson).with_suffix(".png").name
    plt.savefig(name, dpi=110)
    plt.close()
    print(f"\nThe plot is in {name}")
