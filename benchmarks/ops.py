"""Eager gradients for each family of ops, beside HIPS autograd and PyTorch.

    python benchmarks/ops.py [--quick] [NAME...]

Each library runs in a process of its own, on one thread. The results are compared before they
count, and a time is the best of several batches. Needs the `bench` extra.
"""

import argparse
import multiprocessing
import os
import timeit
from concurrent.futures import ProcessPoolExecutor

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

LIBRARIES = ("tinygraph", "autograd", "torch")

# name: (transform, the small and the large shape of x, the function of x, PyTorch's spelling).
# `np` is the library's NumPy, c is a constant like x, `eye` is an identity matrix, and `rows` are
# row numbers with repeats.
SQUARES = (4, 4), (500, 500)
WORKLOADS = {
    "arithmetic": ("grad", *SQUARES, "np.sum((x * c + 1) / (2 + x**2) - x)"),
    "exp, log, tanh": ("grad", *SQUARES, "np.sum(np.log(2 + np.tanh(x)) * np.exp(x))"),
    "trigonometry": ("grad", *SQUARES, "np.sum(np.sin(x) * np.cos(x) + np.arctan(x))"),
    "where, clip": (
        "grad", *SQUARES, "np.sum(np.where(x > 0, np.maximum(x, c), np.clip(x, -1, -0.5)) ** 2)"
    ),
    "sum, mean, max": (
        "grad", *SQUARES, "np.sum(np.sum(x, 0) * np.mean(x, 1) + np.amax(x, 1))"
    ),
    "var, std": ("grad", *SQUARES, "np.sum(np.var(x, 0) * np.std(x, 1))",
        "np.sum(np.var(x, 0, correction=0) * np.std(x, 1, correction=0))"),
    "cumsum, prod": (
        "grad", *SQUARES, "np.sum(np.cumsum(x, 1) ** 2) + np.sum(np.prod(1 + x / 100, 0))"
    ),
    "softmax": ("grad", *SQUARES, "np.sum(logsumexp(x, 1) ** 2)"),
    "shapes": (
        "grad", *SQUARES, "np.sum(np.tile(np.roll(x.T, 1, 0), (2, 1)).reshape(-1, 2) ** 2)"
    ),
    "join, split": (
        "grad", *SQUARES, "np.sum(np.stack(np.array_split(np.concatenate([x, x * c]), 4)) ** 2)",
        "np.sum(np.stack(np.tensor_split(np.concatenate([x, x * c]), 4)) ** 2)",
    ),
    "indexing": ("grad", *SQUARES, "np.sum(x[rows] ** 2) + np.sum(x[1:, ::2] * x[:-1, ::2])"),
    "sort": ("grad", (16,), (250_000,), "np.sum(np.sort(x) * c)", "np.sum(np.msort(x) * c)"),
    "matmul, dot": ("grad", *SQUARES, "np.sum((x @ c) * (x.T @ x)) + np.dot(x[0], x[1])"),
    "einsum": ("grad", (2, 4, 4), (32, 64, 64), "np.sum(np.einsum('bij,bkj->bik', x, x * c) ** 2)"),
    "norm": ("grad", *SQUARES, "np.linalg.norm(x) + np.sum(np.linalg.norm(x, axis=1))"),
    "solve, inv, det": ("grad", (4, 4), (200, 200),
        "np.sum(np.linalg.solve(x + 30 * eye, c) * np.linalg.inv(x + 30 * eye))"
        " + np.linalg.det(x / 100 + eye)"),
    "decompositions": ("grad", (4, 4), (200, 200),
        "np.sum(np.linalg.cholesky(x @ x.T + eye)) + np.sum(np.linalg.eigh(x + x.T)[1] ** 4)"
        " + np.sum(np.linalg.svd(x, full_matrices=False)[1])"),
    "loop over entries": ("grad", (100,), (10_000,), "sum(x[i] ** 2 for i in range(len(x)))"),
    "jacobian": ("jacobian", (4,), (300,), "np.tanh(c * np.cumsum(x, 0)) * np.sum(x**2)"),
    "hessian": ("hessian", (4,), (300,),
        "np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)"),
}  # fmt: skip


def _derivative(library, transform, expression, constants):
    """The function to time, and what turns an array into its argument."""
    if library == "torch":
        import torch

        constants = {key: torch.from_numpy(value) for key, value in constants.items()}
        f = eval(
            f"lambda x: {expression}", {"np": torch, "logsumexp": torch.logsumexp, **constants}
        )
        if transform == "grad":
            return lambda x: torch.autograd.grad(f(x), x)[0], lambda x: torch.tensor(
                x
            ).requires_grad_()
        whole = getattr(torch.autograd.functional, transform)
        return lambda x: whole(f, x, vectorize=True), torch.tensor
    if library == "autograd":
        import autograd as engine
        import autograd.numpy as numpy
        from autograd.scipy.special import logsumexp
    else:
        import tinygraph as engine

        numpy, logsumexp = np, engine.logsumexp
    f = eval(f"lambda x: {expression}", {"np": numpy, "logsumexp": logsumexp, **constants})
    return getattr(engine, transform)(f), np.asarray


def measure(library, name, shape, seconds):
    """The result, and the seconds that one call takes."""
    transform, _, _, *spellings = WORKLOADS[name]
    # Once a large block has been freed, glibc stops handing smaller ones back to the system after
    # each call. Without this, page faults would decide the large cases, differently for each order.
    np.empty(30 << 20, np.uint8)
    rng, n = np.random.default_rng(0), shape[0]
    constants = {"c": rng.normal(size=shape), "rows": rng.integers(n, size=n)}
    constants["eye"] = np.eye(n if len(shape) == 2 else 1)
    expression = spellings[-1 if library == "torch" else 0]
    derivative, convert = _derivative(library, transform, expression, constants)
    x = convert(rng.normal(size=shape))
    result = np.asarray(derivative(x))
    timer = timeit.Timer(lambda: derivative(x), "import gc; gc.enable()")
    calls = max(1, int(seconds / 7 / timer.timeit(1)))
    return result, min(timer.repeat(7, calls)) / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the workloads with one of these words")
    parser.add_argument("--quick", action="store_true", help="time for a tenth as long")
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    workers = {library: ProcessPoolExecutor(1, spawn) for library in LIBRARIES}

    print("| Workload | x | tinygraph (µs) | autograd (µs) | PyTorch (µs) | autograd / tinygraph |")
    print("|---|---|--:|--:|--:|--:|")
    for name, (_, *shapes) in WORKLOADS.items():
        if args.names and not any(word in name for word in args.names):
            continue
        for shape in shapes[:2]:
            job = name, shape, 0.05 if args.quick else 0.5
            results, times = zip(
                *[w.submit(measure, lib, *job).result() for lib, w in workers.items()]
            )
            for other in results[1:]:
                np.testing.assert_allclose(results[0], other, atol=1e-8 * np.abs(other).max())
            cells = [name, "×".join(map(str, shape)), *[f"{t * 1e6:,.0f}" for t in times]]
            print(f"| {' | '.join(cells)} | {times[1] / times[0]:.2f} |", flush=True)
    for worker in workers.values():
        worker.shutdown()


if __name__ == "__main__":
    main()
