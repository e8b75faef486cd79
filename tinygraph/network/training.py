"""`Network.fit`: one training step, compiled, and repeated in chunks.

Between chunks Python gets its turn: to shuffle, to move the progress bar and to hear Ctrl-C.
Results do not depend on where a chunk ends.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.messages import NumericalWarning
from ..engine.op import Array
from ..engine.tensor import gradients_flow
from ..frontend.interpreter import mode
from ..frontend.tensor import Tensor
from ..optim import SGD, Adam, Optimizer, RMSprop
from . import passes
from .prediction import COMPILE_SECONDS, eager_seconds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import Network

OPTIMIZERS = {"sgd": (SGD, 0.1), "rmsprop": (RMSprop, 0.01), "adam": (Adam, 0.01)}  # with their lr
CHUNK_SECONDS = 0.1
CHUNK_INDICES = 1 << 18  # how many examples' indices are shuffled ahead
QUIET_SECONDS = 1  # a shorter run shows no progress bar
BLOW_UP = 1e15  # a loss that has grown this many times has diverged, even if it is still finite

# Each network's latest trainer. Kept beside it, compiled code stays out of its copies and pickles.
_trainers: weakref.WeakKeyDictionary[Network, Trainer] = weakref.WeakKeyDictionary()


class Diverged(FloatingPointError, ValueError):
    """The loss blew up during training."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class History:
    """What `fit` returns."""

    losses: np.ndarray  # losses[i] is the loss, on the batch of step i, before its update
    backend: str  # "native", "numpy", "mixed", or "eager" for a run too short to compile
    seconds: float  # with compiling

    def plot(self, ax: Axes | None = None, **style: object) -> Axes:
        """Draw the loss against the step, and return the `Axes`. `style` goes to `ax.plot`."""
        from .plots import plot_losses

        return plot_losses(self.losses, ax, **style)

    def __repr__(self) -> str:
        losses = self.losses
        change = f", loss {losses[0]:.4g} -> {losses[-1]:.4g}" if len(losses) else ""
        return f"History({len(losses):,} steps{change}, {self.seconds:.2f} s, {self.backend})"


def trainer_for(
    net: Network, optimizer: str | Optimizer, lr: float | None, backend: str, m: int
) -> Trainer:
    """A trainer that is ready to run: the last one, with its compiled code, if it still fits."""
    if backend not in ("auto", "native", "numpy"):
        raise ValueError(f'backend must be "auto", "native" or "numpy", but it is {backend!r}')
    if isinstance(optimizer, Optimizer):
        if not set(optimizer.params) <= set(net.parameters.values()):
            raise ValueError("the optimizer holds other parameters: make it from net.parameters")
    elif optimizer not in OPTIMIZERS:
        raise ValueError(
            f"unknown optimizer {optimizer!r}: use {', '.join(map(repr, OPTIMIZERS))}, or one "
            "such as tg.optim.SGD(net.parameters, lr=0.1, momentum=0.9)"
        )

    key = (optimizer, backend, net.l2 / m, *net.activations, *map(id, net.parameters.values()))
    last = _trainers.get(net)
    if last is None or last.key != key:
        made = OPTIMIZERS[optimizer][0](net.parameters) if isinstance(optimizer, str) else optimizer
        last = _trainers[net] = Trainer(key, net, made, backend, net.l2 / m)
    if isinstance(optimizer, str):  # it starts afresh
        lr = OPTIMIZERS[optimizer][1] if lr is None else lr
        for tensor in last.optimizer_state:
            tensor.value = 0
    if lr is not None:
        last.optimizer.lr = lr
    return last


class Trainer:
    """The training step of one network with one optimizer."""

    def __init__(
        self, key: object, net: Network, optimizer: Optimizer, backend: str, decay: float
    ) -> None:
        self.key, self.optimizer, self.backend = key, optimizer, backend
        self.parameters = parameters = dict(net.parameters)
        self.optimizer_state = [t for state in optimizer.state for t in state.values()]
        self.counter = counter = Tensor(0)  # the steps done in this chunk
        self.ceiling = ceiling = Tensor(net.dtype.type(np.inf))
        self.eager_seconds = 0.0
        activations = tuple(net.activations)

        def step(X: Array, Y: Array, batches: Array | None = None) -> Tensor:
            if batches is not None:
                batch = batches[counter]
                X, Y = X[:, batch], Y[:, batch]
            # The penalty is that of the whole data, so a batch estimates the same J.
            J = passes.loss(parameters, activations, decay, X, Y)
            # NaN fails every comparison. With a bare `if`, a trace would have to compute J.
            if not mode.interpreter.require(ceiling > J):
                raise Diverged
            J.backward()
            optimizer.step()
            counter.value = counter + 1
            return J

        self.step = step

    @functools.cached_property
    def compiled(self) -> Any:
        from ..compiler.jit import jit

        return jit(self.step, backend=self.backend)

    @np.errstate(all="ignore")  # an overflow is reported as divergence
    def run(
        self, X: np.ndarray, Y: np.ndarray, steps: int, batches: Batches | None, progress: bool
    ) -> History:
        started = time.perf_counter()
        # A full batch is read fastest along the examples, and a mini-batch example by example.
        args = tuple(np.asarray(data, order="F" if batches else "C") for data in (X, Y))
        args += (batches.table,) if batches else ()
        compiles = steps > 0 and self._worth_compiling(steps, batch_size=args[-1].shape[1])
        repeat = self.compiled.repeat if compiles else self._repeat_eagerly
        losses = np.empty(steps, X.dtype)
        done, chunk = 0, 1
        self.ceiling.value = np.inf

        undo_run = undo_chunk = self._checkpoint()
        try:
            with gradients_flow(True), _progress_bar(steps, progress) as show:
                while done < steps:
                    tick = time.perf_counter()
                    self.counter.value = 0
                    n = min(chunk, steps - done)
                    n = batches.fill(n) if batches else n
                    losses[done : done + n] = repeat(n, *args)
                    if not all(np.isfinite(p.value).all() for p in self.parameters.values()):
                        raise Diverged
                    undo_chunk = self._checkpoint()
                    done += n
                    self.ceiling.value = BLOW_UP * max(1, losses[0])
                    show(done, losses[done - 1])
                    share = (time.perf_counter() - tick) / CHUNK_SECONDS
                    chunk = 1 + int(n / max(share, 1 / 16))
                self.counter.value = 0
                backend = self.compiled.backend_used(*args) if compiles else "eager"
        except (Diverged, NumericalWarning):
            undo_run()
            raise Diverged(self._divergence(done + self.counter.item())) from None
        except KeyboardInterrupt:
            undo_chunk()  # it may have come between two parameters' updates
            raise
        return History(losses, backend, time.perf_counter() - started)

    def _worth_compiling(self, steps: int, batch_size: int) -> bool:
        """Whether the steps so far, these included, would take longer eagerly than compiling."""
        self.eager_seconds += steps * eager_seconds(self.parameters, batch_size)
        return self.backend != "auto" or self.eager_seconds > COMPILE_SECONDS

    def _repeat_eagerly(self, n: int, *args: np.ndarray) -> list[float]:
        tensors = [Tensor(array) for array in args]
        return [self.step(*tensors).item() for _ in range(n)]

    def _checkpoint(self) -> Callable[[], None]:
        """A function that undoes later steps. Values never change in place, so none is copied."""
        saved = [(t, t.value) for t in (*self.parameters.values(), *self.optimizer_state)]

        def restore() -> None:
            for tensor, value in saved:
                tensor.value = value

        return restore

    def _divergence(self, step: int) -> str:
        if not step:
            return (
                "the loss or its gradient is not finite at step 0, before any update: standardise "
                "X and Y, and check that the parameters are finite"
            )
        return (
            f"training diverged at step {step}, where the loss blew up. Try a lower learning rate, "
            f"such as lr={self.optimizer.lr / 10:g}, or standardise X and Y. The parameters are "
            "as they were before this call"
        )


class Batches:
    """One shuffled pass over the examples after another, cut into batches of equal size."""

    def __init__(self, m: int, size: int, shuffle: np.random.Generator) -> None:
        self.m, self.shuffle = m, shuffle
        # A row for each step. Its shape never changes, since another would be compiled anew.
        self.table = np.zeros((max(1, CHUNK_INDICES // size), size), np.intp)
        self.pending = np.empty(0, np.intp)

    def fill(self, steps: int) -> int:
        """Put the next batches into the first rows of `table`, and return how many fitted."""
        rows = self.table[:steps]
        if rows.size > self.pending.size:
            epochs = np.tile(np.arange(self.m), (-((self.pending.size - rows.size) // self.m), 1))
            self.shuffle.permuted(epochs, axis=1, out=epochs)
            self.pending = np.concatenate([self.pending, epochs.ravel()])
        rows[:] = self.pending[: rows.size].reshape(rows.shape)
        self.pending = self.pending[rows.size :]
        return len(rows)


@contextlib.contextmanager
def _progress_bar(steps: int, wanted: bool) -> Iterator[Callable[[int, float], None]]:
    """Gives `show(done, loss)`. The bar appears only if somebody is there to see it."""
    watched = wanted and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()))
    due = time.perf_counter() + QUIET_SECONDS if watched else np.inf
    bar: Any = None

    def show(done: int, loss: float) -> None:
        nonlocal bar, due
        if time.perf_counter() > due:
            due = np.inf
            with contextlib.suppress(ImportError):  # tqdm is optional
                from tqdm import tqdm

                bar = tqdm(total=steps, initial=done, unit="step", unit_scale=True, leave=False)
        if bar is not None:
            bar.set_postfix(loss=f"{loss:.4g}", refresh=False)
            bar.update(done - bar.n)

    try:
        yield show
    finally:
        if bar is not None:
            bar.close()
