"""`tg.check`: functions or an object, with example arguments."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import cast

import numpy as np

from ...common.data import value_of
from ...common.trees import leaves, tree_map
from ..code.passes import Calls, is_both, is_pass, partners
from ..code.roles import role_of
from ..code.source import methods_of, reach, signature
from ..code.state import numbers
from ..code.watching import undisturbed
from ..locate.sites import unclip
from .examples import Examples
from .explaining import Checked, report_on, unfinished
from .search import Search, nearest
from .trials import Call, Trial

MOST_DRAWN = 1_000_000  # entries in the examples, up to which a right report has a graph to draw


def check(forward: object, /, *args: object, **kwargs: object) -> Checked:
    """Check a hand-written backward pass against its own forward pass, and find the wrong line.

        tg.check(forward, backward, *args)    # a loss or a layer, and its backward pass
        tg.check(f, *args)                    # a function that returns the loss and its gradients
        tg.check(obj, *args)                  # an object with forward and backward methods

    `args` are example arguments of the forward pass. Any that it does not take, such as labels, go
    to the backward pass. Nothing that is handed in is changed.
    """
    owners: dict[str, object] = {}
    later: list[Calls] = []
    if args and callable(args[0]):
        first, second = _unbound(forward, owners), _unbound(args[0], owners)
        args, ways = args[1:], [[(first, "forward"), (second, "backward")]]
    elif isinstance(forward, type):
        raise TypeError(
            f"tg.check needs an object, not its class: tg.check({forward.__name__}(...), x)"
        )
    elif own := list(methods_of(forward).values()):
        owners = {"self": forward}
        ways, later = _ways(own, type(forward).__name__)
    else:
        function = _unbound(forward, owners)
        ways, later = [[(function, "both")]], [[(function, "step")]]

    def search(calls: Calls) -> Search:
        owner_of = {f: key for key, x in owners.items() for f, _ in calls if _is_method(f, x)}
        given, arguments = _bound([f for f, _ in calls], owner_of, args, kwargs)
        examples = _as_arrays(given)
        # People type lists for NumPy code, but code in plain Python may need them as they are.
        arrays = {name: x for name, x in examples.items() if isinstance(x, np.ndarray)}
        lists = {name: x.tolist() for name, x in arrays.items() if isinstance(given[name], list)}

        def build(choices: Examples) -> Trial:
            made = [Call(f, job, owner_of.get(f)) for f, job in calls]
            made[0].arguments = arguments
            state = examples | (lists if lists and choices.choose("lists", [False, True]) else {})
            trial = Trial(made, state | owners, choices, reach(*[f for f, _ in calls]))
            trial.take_globals()
            return trial

        has_loss = any(job == "loss" for _, job in calls)
        return Search(Examples, build, as_given=True, has_loss=has_loss)

    searches = [search(calls) for calls in ways]
    functions = reach(*[f for f, _ in ways[0]])
    if (blank := unfinished(functions)) is not None:
        return blank
    with undisturbed(), contextlib.ExitStack() as edits:
        unclip(functions, edits)
        attempt = nearest(searches, [search(calls) for calls in later])
        is_small = sum(map(np.size, numbers([args, kwargs]).values())) < MOST_DRAWN
        return report_on(attempt, not attempt.examples.guessed, graph=is_small)


def _unbound(function: object, owners: dict[str, object]) -> FunctionType:
    """A plain function. A method's object goes into `owners`."""
    if not callable(function):
        raise TypeError(
            "tg.check needs a function, or an object with forward and backward methods, "
            f"not {type(function).__name__}"
        )
    if methods_of(function) and not isinstance(function, type):
        function = function.__call__
    if isinstance(function, MethodType) and not isinstance(function.__self__, type):
        if not any(owner is function.__self__ for owner in owners.values()):
            owners["self" + "_" * len(owners)] = function.__self__
        function = function.__func__
    if isinstance(function, FunctionType):
        return function
    inner: Callable[..., object] = function

    def plain(*args: object, **kwargs: object) -> object:
        return inner(*args, **kwargs)

    def one_argument(x: object) -> None: ...

    functools.update_wrapper(plain, one_argument if isinstance(inner, np.ufunc) else inner)
    return cast(FunctionType, plain)


def _is_method(function: FunctionType, owner: object) -> bool:
    return any(vars(kind).get(function.__name__) is function for kind in type(owner).__mro__)


def _ways(own: Sequence[FunctionType], kind: str) -> tuple[list[Calls], list[Calls]]:
    """How an object's methods may be called: first as they are, then with its update."""
    passes = [f for f in own if is_pass(f)]
    passes.sort(key=lambda f: sum(f in reach(other) for other in passes))
    if not passes:
        raise TypeError(
            f"{kind} has no method such as backward: "
            "name the two, as in tg.check(obj.run, obj.learn, x)"
        )
    if is_both(passes[0]):
        return [[(passes[0], "both")]], []
    ways, updates, _ = partners(passes[0], own)
    later = [[*calls, (update, "update")] for calls in ways[:2] for update in updates[:1]]
    return ways or [[(passes[0], "step")]], later


def _bound(
    functions: Sequence[FunctionType],
    owner_of: Mapping[FunctionType, str],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> tuple[dict[str, object], dict[str, tuple[str]]]:
    """The examples by name, and those of them that the first function takes."""
    first, owner = functions[0], owner_of.get(functions[0])
    taken = list(signature(first).parameters.values())
    own = inspect.Signature(taken[bool(owner) :])
    kinds = {p.kind for p in taken}
    count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in own.parameters.values())
    count = len(args) if inspect.Parameter.VAR_POSITIONAL in kinds else count
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    known = {name: x for name, x in kwargs.items() if takes_any or name in own.parameters}
    try:
        given = dict(own.bind(*args[:count], **known).arguments)
    except TypeError as error:
        raise TypeError(
            f"tg.check needs example arguments for {first.__name__}{own}: {error}"
        ) from None
    later = [x for f in functions[:0:-1] for x in list(signature(f).parameters)[f in owner_of :]]
    for name, p in own.parameters.items():  # a default of 0 or 1e-5 would hide a penalty's mistake
        is_penalty = role_of(name) == "penalty" and isinstance(p.default, float | int)
        if is_penalty and (p.default or name in later or len(functions) == 1):
            given.setdefault(name, p.default)
    arguments = {name: (name,) for name in given} | ({taken[0].name: (owner,)} if owner else {})

    others = [name for name in dict.fromkeys(later) if name not in given]
    others = [name for name in others if role_of(name) not in ("cache", "output", "data")]
    others.sort(key=lambda name: role_of(name) != "labels")
    if len(args) - count > len(others) or not kwargs.keys() <= {*known, *others}:
        raise TypeError(
            f"tg.check was given more example arguments than {first.__name__}{own} takes"
        )
    extra = dict(zip(others, args[count:])) | {k: x for k, x in kwargs.items() if k not in known}
    return given | extra, arguments


def _as_arrays(examples: Mapping[str, object]) -> dict[str, object]:
    """Tensors and lists of numbers become arrays. Integers stay, unless nothing else could vary."""
    found = {name: tree_map(value_of, x) for name, x in examples.items()}
    has_floats = any(np.asarray(x).dtype.kind == "f" for x in numbers(found).values())
    for name, x in found.items():
        if isinstance(x, list) and all(isinstance(n, int | float) for n in leaves(x)):
            with contextlib.suppress(ValueError):  # its rows differ in length
                x = np.array(x) if role_of(name) not in ("sizes", "hidden sizes") else x
        is_weight = role_of(name) in ("weight", "bias")
        may_vary = is_weight or (not has_floats and role_of(name) in (None, "data", "labels"))
        if may_vary and isinstance(x, np.ndarray | int) and np.asarray(x).dtype.kind in "iu":
            x = 1.0 * x
        found[name] = x
    return found
