"""Times tinygraph beside hand-written NumPy, PyTorch and JAX, and prints tables in Markdown.

    python benchmarks/run.py [SECTION...] [--match TEXT] [--seed N] [--only LIBRARY...]

Each library runs in a process of its own, on one core and on two, and counts with its better
time: the best of several batches after a warm-up. Results must agree before they count. Needs the
`native` and `bench` extras, and an otherwise idle machine.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import contenders
import numpy as np
import whole_runs
import workloads

LIBRARIES = ("numpy", "torch", "jax", "autograd", "eager", "compiled")
PEERS = ("NumPy", "PyTorch", "JAX")
TARGETS = {"small": 5, "medium": 3, "tall": 2, "products": 1}
STEPS = 5000


def cases(section, args):
    listed = {
        "gradient": workloads.GRADIENTS,
        "random": workloads.drawn(args.seed, 20),
        "training": workloads.TRAINING,
        "prediction": workloads.PREDICTION,
    }
    return [case for case in listed[section] if args.match in case.name]


def best_time(function):
    once = timeit.timeit(function, number=1)
    number = max(1, int(0.02 / once))
    return min(timeit.repeat(function, number=number, repeat=7 if once < 0.05 else 3)) / number


def summary(result):
    """A few numbers that stand for a result."""
    if result is None:
        return None
    if not isinstance(result, tuple):
        return np.asarray(result, float).ravel()[:20]
    grads = [np.asarray(g, float) for g in contenders.flat(result[1])]
    return np.array([float(result[0]), *[np.abs(g).sum() for g in grads]])


def work(section, library, args):
    """In a child process: {(case, interface): (seconds, seconds of the first call, summary)}."""
    make = getattr(contenders, f"{library}_{section.replace('random', 'gradient')}", None)
    results = {}
    for case in cases(section, args) if make else ():
        for interface, function in make(case, STEPS) if section == "training" else make(case):
            start = time.perf_counter()
            result = function()
            first = time.perf_counter() - start
            seconds = best_time(function) / (STEPS if section == "training" else 1)
            results[case.name, interface] = seconds, first, summary(result)
    return results


def measure(section, args):
    best = {}
    for library in args.only:
        if not hasattr(contenders, f"{library}_{section.replace('random', 'gradient')}"):
            continue
        for threads in args.threads:
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder, "results")
                command = [sys.executable, __file__, section, "--child", library, str(out)]
                command += ["--match", args.match, "--seed", str(args.seed)]
                subprocess.run(command, check=True, **whole_runs.limited_to(threads))
                for key, result in pickle.loads(out.read_bytes()).items():
                    best[key] = min(best.get(key, result), result, key=lambda r: r[0])
    first = {}
    for (name, interface), (_, _, numbers) in best.items():
        if numbers is not None:
            expected = first.setdefault(name, numbers)
            tolerance = 2e-3 if "float32" in name else 1e-6
            np.testing.assert_allclose(numbers, expected, tolerance, err_msg=f"{name}: {interface}")
    return best


def report(section, args):
    best = measure(section, args)
    interfaces = list(dict.fromkeys(interface for _, interface in best))
    ours = {"training": ["repeat", "fit"], "prediction": ["predict"]}.get(section, ["jit"])
    extra = ["Target", "First call, ms"] * (ours == ["jit"])
    print(f"\n### {section.capitalize()}, in microseconds\n")
    rows = [["Workload", *interfaces, *[f"Best peer / {name}" for name in ours], *extra]]
    rows.append(["---", *["--:"] * (len(rows[0]) - 1)])
    for case in cases(section, args):
        times = {name: best.get((case.name, name), [np.inf])[0] * 1e6 for name in interfaces}
        peer = min(times.get(name, np.inf) for name in PEERS)
        row = [case.name, *map(whole_runs.figure, times.values())]
        row += [f"**{peer / times.get(name, np.inf):.1f}**" for name in ours]
        if extra:
            first = best.get((case.name, "jit"), [0, np.inf])[1]
            row += [str(TARGETS.get(case.size, "")), whole_runs.figure(first * 1e3)]
        rows.append(row)
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), flush=True)


def main():
    sections = ["gradient", "random", "training", "prediction", "whole"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(sections)}")
    parser.add_argument("--match", default="", help="only workloads with this in their name")
    parser.add_argument("--seed", type=int, default=0, help="draws the random workloads")
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, min(2, os.cpu_count())])
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        library, out = args.child
        whole_runs.settle_allocator()
        Path(out).write_bytes(pickle.dumps(work(args.sections[0], library, args)))
        return
    for section in args.sections or sections:
        whole_runs.report() if section == "whole" else report(section, args)


if __name__ == "__main__":
    main()
