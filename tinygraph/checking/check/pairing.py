"""Which array is the gradient of which input: by name, else by position, and never by value."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..code.roles import role_of, snake, subject, words
from ..code.source import descended, nodes, updated
from ..code.state import Path, is_learned, numbers, role_at, spelled, walk
from ..code.watching import Watch
from .trials import UPSTREAM, Trial, Values

HANDED_ON = ("data", "state", "output", "cache")
NO_WEIGHTS = ("data", "labels", "state")
SIZES = r"\b[BW]$|shape|size|filter|kernel|row|col|width|height"  # named like weights
Arrays = Mapping[Path, np.ndarray]


class Claim(NamedTuple):
    """What the code says that a gradient is."""

    key: str
    value: np.ndarray
    is_step: bool = False  # read from an update, and so multiplied by a learning rate
    is_missing: bool = False  # left out of the result, which says as much as zeros would


Claims = dict[Path, Claim]  # by the path of the input


def variables(trial: Trial) -> dict[Path, np.ndarray]:
    """The inputs that may have a gradient: arguments first, then attributes, then globals."""
    found: dict[Path, np.ndarray] = {}
    seen = set()
    inputs = numbers(trial.state)
    has_arrays = any(map(np.ndim, inputs.values()))  # then a number in a dict is only a setting
    for path in sorted(inputs, key=lambda path: (path[0] == "globals", path[0] == "self")):
        x, role = inputs[path], role_at(path)
        if isinstance(x, np.ndarray):
            is_input = (x.dtype.kind == "f" or is_learned(path)) and x.size and id(x) not in seen
            seen.add(id(x))
        else:
            is_setting = path[1:] and (has_arrays or path[0] in ("self", "globals"))
            is_input = role in ("weight", "bias") or (isinstance(x, float) and not is_setting)
            is_size = re.search(SIZES, spelled(path)) or (has_arrays and path[0] == "self")
            is_input &= not (isinstance(x, int) and x > 1 and is_size)
            is_input &= path[-1] not in _indices(tuple(trial.functions))  # as the b in X[b]
            is_input |= path[-1] in _descended(tuple(trial.functions))
        if is_input and role != "gradient" and not isinstance(x, bool):
            found[path] = np.asarray(x, float)
    return found


def readings(trial: Trial, before: Arrays, after: Values, watch: Watch) -> list[Claims]:
    """The gradients by name and as the update applies them. Either may stand in for the other."""
    results = {**after["claimed"], **_made_in_one_piece(trial, after)}
    if "gradient" in map(role_of, results):  # as in `return grads, h`, where h is only handed on
        results = {k: x for k, x in results.items() if role_of(k) not in HANDED_ON}
    returned = _arrays(results)
    if [x.ndim for x in returned.values()] == [1] and not any(x.ndim for x in before.values()):
        ((at, row),) = returned.items()  # as in `return np.array([dx, dy])`
        returned = _arrays(tuple(row), at) if row.size > 1 else returned
    stored = _arrays({key: x for key, x in after.items() if key in trial.state and key != UPSTREAM})

    # The weights as they are afterwards: changed in place, or returned.
    renewed = _updated_names(tuple(trial.functions))
    weights = {p: x for p, x in before.items() if is_learned(p) or spelled(p[-1:]) in renewed}
    updates_weights = any(is_learned((name,)) for name in renewed)
    fresh = {p: x for p, x in returned.items() if updates_weights and is_learned(p)}
    new = {p: stored[p] for p in weights if p in stored}
    new |= {p: fresh[at] for p, at in _by_name(fresh, weights).items()}
    moved = _descended(tuple(trial.functions))
    new = {p: x for p, x in new.items() if role_at(p) not in NO_WEIGHTS or p[-1] in moved}
    steps = dict(_steps(before, new))

    returned = {p: x for p, x in returned.items() if p not in fresh and role_at(p) != "loss"}
    stored = {p: x for p, x in stored.items() if role_at(p) == "gradient"}
    filled, local = (
        {p: x for p, x in stored.items() if x.any() or not x.size},
        _locals(after, watch),
    )
    named: Claims = {}
    for source in returned, filled, local:
        free = {p: x for p, x in before.items() if p not in named}
        if source is local or (source is filled and not trial.upstream):
            free = {p: x for p, x in free.items() if p in weights or not weights}
        pairs = _by_name(source, free)
        if source is returned or (source is filled and not (named or pairs or weights)):
            pairs |= _by_position(trial, source, free, pairs)
        named |= {p: Claim(_key(at, p, trial), source[at]) for p, at in pairs.items()}
        if source is returned:
            in_dict = [p for p, at in pairs.items() if at[1:] and isinstance(at[-1], str)]
            spare = [x for at, x in returned.items() if at not in pairs.values()]

    for p in _left_out(in_dict, weights.keys() - steps.keys(), _by_name(local, weights)):
        if p not in _by_name(filled, weights) and not any(fits(x, before[p]) for x in spare):
            named[p] = Claim(f"d{spelled(p)}", np.zeros_like(before[p]), is_missing=True)

    # Zeros may wait for a later call. But a `self.db` beside a `self.dW` that is filled does not.
    forms = {_form(at) for at in _by_name(filled, weights).values()}
    for p, at in _by_name({p: x for p, x in stored.items() if _form(p) in forms}, weights).items():
        if p not in named and p not in steps:
            named[p] = Claim(_key(at, p, trial), stored[at])

    found = [{**steps, **named}, {**named, **steps}][: 2 if steps and named else 1]
    return [{p: claims[p] for p in before if p in claims} for claims in found if claims]


def _left_out(
    returned: Sequence[Path], weights: Collection[Path], computed: Collection[Path]
) -> Iterator[Path]:
    """The weights that a dict of gradients omits, though it has their layer's other ones, or
    though their gradients were computed."""
    holders, layers = {p[:-1] for p in returned}, {_signature(p)[1] for p in returned}
    for p in weights:
        is_beside = p[1:] and p[:-1] in holders and role_of(str(p[-1])) in ("weight", "bias")
        if is_beside and p not in returned and (p in computed or _signature(p)[1] in layers):
            yield p


def _steps(before: Arrays, after: Arrays) -> Iterator[tuple[Path, Claim]]:
    """What an update has subtracted from each weight. A new shape is left as it is, to be wrong."""
    for path, new in after.items():
        old = before[path]
        step = old - new.reshape(old.shape) if fits(new, old) else new
        if step is new or step.any():
            yield path, Claim(f"d{spelled(path)}", step, is_step=True)


def _form(gradient: Path) -> Path:
    """Where it is stored, and its name without the weight's."""
    name = str(gradient[-1])
    return *gradient[:-1], snake(name).replace(subject(name), "", 1).strip("_")


@functools.lru_cache(64)
def _updated_names(functions: tuple[object, ...]) -> set[str]:
    return updated(nodes(*functions))


@functools.lru_cache(64)
def _descended(functions: tuple[object, ...]) -> set[str]:
    return descended(nodes(*functions))


@functools.lru_cache(64)
def _indices(functions: tuple[object, ...]) -> set[str]:
    picks = [node.slice for node in nodes(*functions) if isinstance(node, ast.Subscript)]
    return {pick.id for pick in picks if isinstance(pick, ast.Name)}


def _made_in_one_piece(trial: Trial, after: Values) -> Values:
    if trial.calls[0].job not in ("both", "step"):
        return {}
    loss = loss_path(after["made"]) if trial.calls[0].job == "both" else None
    return {k: x for k, x in after["made"].items() if (k,) != loss and role_of(k) != "output"}


def loss_path(made: Values) -> Path | None:
    """The number among a function's results that is its loss."""
    single = [path for path, x in numbers(made).items() if np.size(x) == 1]
    unnamed = [path for path in single if len(path) == 1 and role_at(path) != "gradient"]
    return next((path for path in single if role_at(path) == "loss"), (*unnamed, None)[0])


def _arrays(value: object, path: Path = ()) -> dict[Path, np.ndarray]:
    return {at: np.asarray(x) for at, x in numbers(value, path).items()}


def _locals(after: Values, watch: Watch) -> dict[Path, np.ndarray]:
    """The locals that are named as gradients. Those of a method stand beside its attributes."""
    owners = {id(x): path for path, x in list(walk(after))[::-1]}
    found: dict[Path, np.ndarray] = {}
    for _, scope in watch.frames:
        owner = owners.get(id(scope["self"]), ()) if "self" in scope else ()
        named = {k: x for k, x in scope.items() if role_of(k) == "gradient"}
        found |= _arrays({k: x for k, x in named.items() if not isinstance(x, int)}, owner)
    return found


def _key(at: Path, variable: Path, trial: Trial) -> str:
    """The learner's own name for a gradient, if that tells whose it is."""
    name = spelled(at)
    is_gradient = role_of(name.split("[")[0].split(".")[-1]) == "gradient"
    tells = (words(subject(name)) or len(at) == 1) and at[-1] not in trial.state.get(UPSTREAM, ())
    return name if is_gradient and tells else f"d{spelled(variable)}"


@functools.lru_cache(4096)
def _signature(path: Path) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The letters and the numbers in a path, less all that marks it as a gradient."""
    keys = [str(key) for key in path if not str(key).startswith("result")]
    if keys and role_of(keys[-1]) == "bias":  # as in `weights["b1"]`
        keys = [key for key in keys if role_of(key) != "weight"]
    parts = [w for key in keys for w in words(subject(key) if role_of(key) == "gradient" else key)]
    letters = sorted({w for w in parts if not w.isdecimal()})
    return tuple(letters), tuple(int(w) for w in parts if w.isdecimal())


def _by_name(claimed: Arrays, inputs: Arrays) -> dict[Path, Path]:
    groups: dict[tuple[str, ...], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate([inputs, claimed]):
        for path in sorted(paths, key=lambda path: _signature(path)[1]):
            groups[_signature(path)[0]][side].append(path)

    def fitting(pairs: dict[Path, Path]) -> int:
        return sum(fits(claimed[at], inputs[path]) for path, at in pairs.items())

    pairs: dict[Path, Path] = {}
    for letters, (own, theirs) in groups.items():
        if len(own) == len(theirs) and (letters or own[1:]):
            # Lists are often numbered from another start, or filled from the last layer back.
            orders = [theirs, theirs[::-1]] if isinstance(theirs[0][-1], int) else [theirs]
            pairs |= max((dict(zip(own, order)) for order in orders), key=fitting)
        elif letters:
            numbered = {_signature(at)[1]: at for at in theirs}
            pairs |= {p: at for p in own if (at := numbered.pop(_signature(p)[1], None))}
    return pairs


def _by_position(
    trial: Trial, claimed: Arrays, inputs: Arrays, named: Mapping[Path, Path]
) -> dict[Path, Path]:
    """Each result that is left goes to the next input of its shape."""
    left = [at for at in claimed if at not in named.values()]
    left = [at for at in left if not named or role_at(at) in ("gradient", None)]
    if any(isinstance(at[-1], str) and at[1:] for at in named.values()):
        left = [at for at in left if not at[1:]]  # the rest of a dict of gradients, such as dZ1
    free = [p for p in inputs if is_learned(p) or p[0] not in ("self", "globals")]
    free = [p for p in free if p not in named]
    fit = [fits(claimed[at], inputs[p]) for at, p in zip(left, free)]
    if not named and len(left) == len(free) and all(fit):
        return dict(zip(free, left))
    if not trial.upstream and any(map(is_learned, inputs)):
        free = [p for p in free if role_at(p) not in ("data", "labels")]
    free = [p for p in free if role_at(p) not in ("rate", "penalty", "keep", "labels")]
    if len(left) == len(free) and not any(fits(claimed[left[0]], inputs[p]) for p in free[1:]):
        return dict(zip(free, left))  # in their order, though some have the wrong shape

    def is_misshapen(at: Path, path: Path) -> bool:
        """Whether it is a weight's gradient by its name or but for a transpose, or that of an
        input which the forward pass has broadcast."""
        if role_at(path) == "data" and trial.upstream:
            sizes = itertools.zip_longest(claimed[at].shape[::-1], inputs[path].shape[::-1])
            return all(own in (size, 1, None) for size, own in sizes)
        is_named = role_at(at) == "gradient" and role_of(subject(str(at[-1]))) == role_at(path)
        return is_learned(path) and (is_named or fits(claimed[at].T, inputs[path]))

    pairs: dict[Path, Path] = {}
    for suits in lambda at, path: fits(claimed[at], inputs[path]), is_misshapen:
        for at in [at for at in left if at not in pairs.values()]:
            pairs |= dict.fromkeys([p for p in free if p not in pairs and suits(at, p)][:1], at)
    return pairs


def fits(gradient: np.ndarray, x: np.ndarray) -> bool:
    return np.squeeze(gradient).shape == np.squeeze(x).shape
