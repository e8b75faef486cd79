"""One way to call the learner's code: which functions, in what order, with which arguments."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from ...recording.record import record
from ..code.roles import LEARNED, OPTIMISES, called, role_of, subject, words
from ..code.source import globals_read, name_of, nodes, returned_names, signature, updates_weights
from ..code.state import Path, changed, get, items, numbers, role_at
from ..code.watching import Watch, seed
from .examples import LABELS, Examples, NoCall

# The jobs of a call. "both" returns the loss and its gradients. A "step" has the forward pass, the
# backward pass and perhaps the update in one piece, so its results must be read from its locals.
FORWARD_JOBS = ("forward", "loss", "both", "step")
BACKWARD_JOBS = ("backward", "both", "step", "update")
NO_OUTPUT = (*LEARNED, "labels", "gradient", "data")  # roles
UPSTREAM = "upstream_gradients"  # the key of the made-up gradients in the state
Values = dict[str, Any]


@dataclass
class Call:
    function: FunctionType
    job: str
    owner: str | None = None  # for a method, the key of its object in the state
    arguments: dict[str, Path] | None = None  # where each comes from; settled in the first run


@dataclass
class Trial:
    """`state` has the arguments by name, "self" and "globals". A run works on a copy of it.

    The copy also gets what the calls return: under "made", and for a backward pass under "claimed".
    """

    calls: list[Call]
    state: Values
    examples: Examples
    functions: Sequence[FunctionType]  # all that the calls may reach
    upstream: dict[Path, Path] = field(default_factory=dict)  # each output's made-up gradient
    running: Call | None = None  # the call that ran last
    _names: dict[str, Path] = field(default_factory=dict)  # for what has been made

    def __post_init__(self) -> None:
        self.scope = self.calls[-1].function.__globals__
        self._scope_then = dict(self.scope)

    @property
    def is_past_forward(self) -> bool:
        return self.running is not None and self.running.job in BACKWARD_JOBS

    @property
    def has_labels(self) -> bool:
        return "labels" in map(role_of, self.state)

    @functools.cached_property
    def has_optimizer(self) -> bool:
        """Whether an update may be more than the rate times the gradient, going by names."""
        updating = [f for f in self.functions if updates_weights(nodes(f))]
        names = set(map(name_of, nodes(*updating)))
        return any(role_of(name) == "optimizer" or called(name, OPTIMISES) for name in names)

    def take_globals(self) -> None:
        """Make the global data that the functions read a part of the state."""
        read = set().union(*[globals_read(f.__code__) for f in self.functions])
        shared = {name: self.scope[name] for name in sorted(read & self.scope.keys())}
        self.state["globals"] = {name: x for name, x in shared.items() if numbers(x)}

    def run(
        self,
        changes: Mapping[Path, object],
        jobs: Sequence[str] = FORWARD_JOBS + BACKWARD_JOBS,
        watch: Watch | None = None,
        recorded: bool = False,
    ) -> Values:
        """All values afterwards. If `recorded`, the calls run under `tg.record`."""

        def make_calls(functions: list[FunctionType], values: Values) -> Values:
            self.values, scope = values, functions[-1].__globals__
            with watch or contextlib.nullcontext():
                for call, function in zip(self.calls, functions):
                    if call.job in jobs:
                        self.running = call
                        self._keep(call, self._invoke(call, values, function), values)
            old = {k for k, x in before.items() if scope.get(k) is x and k not in shared}
            new = {k: x for k, x in scope.items() if k not in old and not k.startswith("__")}
            return values | {"globals": new}

        values: Values = changed(self.state, changes) | {"made": {}, "claimed": {}}
        shared, before = values.get("globals", {}), self._scope_then
        seed()
        with _changed_for_now(self.scope, before | shared):
            run = record(functools.partial(make_calls)) if recorded else make_calls
            return run([call.function for call in self.calls], values)

    def _invoke(self, call: Call, values: Values, function: Callable[..., object]) -> object:
        if call is not self.calls[0] and str(signature(call.function)).startswith("(*args"):
            call, self.examples.guessed = self.calls[0], True  # a decorator hides what it takes
        if call.arguments is None:
            call.arguments = self._bind(call, values)
        given = {name: get(values, path) for name, path in call.arguments.items()}
        bound = inspect.BoundArguments(signature(call.function), given)
        return function(*bound.args, **bound.kwargs)

    def _keep(self, call: Call, result: object, values: Values) -> None:
        """File the results under the names that the `return` statement and the callers use."""
        where = "made" if call.job in FORWARD_JOBS else "claimed"
        spellings = [*returned_names(call.function), *self.examples.targets(call.function)]
        parts = list(result) if isinstance(result, tuple) else [result]
        if isinstance(result, list) and any(len(names) == len(result) > 1 for names in spellings):
            parts = result
        spellings = [names for names in spellings if len(names) == len(parts)]
        for i, part in enumerate(parts):
            names = [names[i] for names in spellings if names[i].strip("_")]
            key = next(filter(role_of, names), names[0] if names else "result")
            key = "loss" if call.job == "loss" and not i else key
            while key in values[where]:
                key += "_"
            is_pandas = where == "claimed" and hasattr(part, "to_numpy")
            values[where][key] = np.asarray(part) if is_pandas else part
            for name in [key, *names]:
                self._names.setdefault(name, (where, key))
        if call.job == "forward":
            values["everything"] = result

    # Finding the arguments

    def _bind(self, call: Call, values: Values) -> dict[str, Path]:
        parameters = list(signature(call.function).parameters.values())
        bound: dict[str, Path] = {parameters.pop(0).name: (call.owner,)} if call.owner else {}
        for position, p in enumerate(parameters):
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                continue
            options = self._options(call, p, position, values)
            options = [o for o in dict.fromkeys(options) if o not in bound.values()] or options
            question = f"{p.name} of {call.function.__name__}"
            source = self.examples.choose(question, options) if options[1:] else options[0]
            if path := self._fetch(source, call, p, values):
                bound[p.name] = path
        return bound

    def _options(
        self, call: Call, p: inspect.Parameter, position: int, values: Values
    ) -> list[Path | str]:
        """Where an argument may come from, likeliest first: a path, or what to make up."""
        role = self.examples.role(call.function, p.name)
        named = [
            path
            for name in (p.name, *self.examples.aliases(call.function, p.name))
            for path in self._called(name, values)
            if get(values, path) is not None and (call is not self.calls[0] or not path[1:])
        ]
        alike: list[Path] = [(key,) for key in self.state if role and role_of(key) == role]
        if call is self.calls[0]:
            return [named[0] if named else "labels" if role == "labels" else "example"]
        if self.examples.is_word(p.name) and not named:
            return ["example"]
        first = list((self.calls[0].arguments or {}).values())[bool(self.calls[0].owner) :]
        if not named and call.job == "backward" and self._takes_the_same(call, len(first)):
            named = first[position : position + 1]
            if len(first) == 1 and called(p.name, "^([ashy]$|out|act|sig)"):
                named += self.outputs(values)[:1]  # a slope in terms of the activation's output
        outputs: list[Path | str] = [*self.outputs(values)]
        if role == "labels" and (named or alike or p.default is p.empty or p.default is None):
            known = [path for path in named + alike if role_at(path) == "labels"][:1] or named[:1]
            others = LABELS[:3] if known and "labels" in self.examples.asked else ()
            sources: list[Path | str] = [*known] or ["labels"]
            return [*sources, *others, *(outputs[:1] if call.job == "loss" else [])]
        may_be_output = p.default is p.empty and role in (None, "data", "state", "keep")
        if call.job == "loss" and (role == "output" or may_be_output):
            own = [path for path in named if path[0] == "made"]
            return [*own, *outputs, *named, *alike, "labels", *["example"] * (not role)]
        if named and (role != "gradient" or call.job == "update"):
            return [*named[:2]] if named[0][-1] == p.name else [*named, *alike]
        made: list[Path | str] = [("made", key) for key in values["made"]]
        caches = [path for path in made if items(get(values, tuple(path)))]
        if role == "cache":
            return [*caches[::-1], *(made[:0:-1] or made), ("everything",)]
        if role == "gradient" and call.job == "update":
            return [("claimed", key) for key in values["claimed"]] or ["example"]
        is_layer = any(np.ndim(get(values, tuple(path))) for path in outputs[:1])  # not `dout=1`
        if role == "gradient" and (p.default is p.empty or p.default is None or is_layer):
            data = [(key,) for key in self.state if role_of(key) in ("data", "output")]
            is_loss = "labels" in map(role_of, self.calls[0].arguments or ())
            return ["upstream", *data[:1]] if is_loss else ["upstream"]
        if role == "output":
            return [*outputs, *alike] or ["example"]
        if role in ("data", "state", "loss") and p.default is p.empty:
            return [*alike, *made, *["upstream"] * (not self.has_labels)]
        if role or p.default is not p.empty:
            return [*alike[:1], "example"] if role not in ("weight", "bias") else ["example"]
        if position == 0 and call.job == "backward" and not self.has_labels:
            return ["upstream", *caches, *made]  # as `g` in backward(g, cache)
        if p.name not in map(name_of, nodes(call.function)) and first:
            return [*first[:1]]  # it is never read, so anything will do
        self.examples.guessed = True
        return [*caches, "upstream", "labels", *made, *first[:1], "example"]

    def _takes_the_same(self, call: Call, count: int) -> bool:
        """Whether this is a gradient function with its loss's arguments, under other names."""
        roles = [role_of(name) for name in signature(call.function).parameters][bool(call.owner) :]
        is_number = all(np.ndim(x) == 0 for x in numbers(self.values["made"]).values())
        return (
            len(roles) == count
            and not {"gradient", "cache"} & set(roles)
            and (is_number or (count == 1 and not called(call.function.__name__, "back")))
        )

    def _called(self, name: str, values: Values) -> list[Path]:
        found: list[Path] = [(key,) for key in self.state if key.lower() == name.lower()]
        found.sort(key=lambda path: path != (name,))
        found += [self._names[name]] if name in self._names else []
        holders: dict[Path, object] = {("made", key): x for key, x in values["made"].items()}
        holders |= {(key,): x for key, x in self.state.items() if key != "globals"}
        return found or [(*at, name) for at, x in holders.items() if name in items(x)][:1]

    def outputs(self, values: Values) -> list[Path]:
        """The arrays that may be what the forward pass predicts, likeliest first."""
        made = numbers(values["made"], ("made",))
        top = [path for path, x in made.items() if not path[2:] and not isinstance(x, int)]
        if len(top) == len(values["made"]):  # loose arrays, such as Z1, A1, Z2, A2
            top.sort(key=lambda p: (re.findall(r"\d+", p[1]), called(p[1], "^a")), reverse=True)
        inside = [path for path, x in made.items() if path[2:] and np.ndim(x)]
        stored = [path for path, x in numbers(values.get("self"), ("self",)).items() if np.ndim(x)]
        stored = [path for path in reversed(stored) if role_at(path) not in NO_OUTPUT]
        found = sorted(top, key=lambda path: role_at(path) != "output") + inside[:-3:-1]
        return found or sorted(stored, key=lambda path: role_at(path) != "output")[:3]

    def _fetch(self, source: Path | str, call: Call, p: inspect.Parameter, values: Values) -> Path:
        """The path of an argument, once it is in the state. Empty if its default will do."""
        if not isinstance(source, str):
            return source
        if source == "upstream":
            return self._add_upstream(p.name, values)
        key = p.name
        if source == "example":
            if (new := self.examples.value(call.function, p)) is p.empty:
                return ()
        else:
            shapes = filter(None, [np.shape(get(values, path)) for path in self.outputs(values)])
            shape = self.examples.choose("the output's shape", [*dict.fromkeys(shapes)] or [None])
            new = self.examples.labels(shape, source if source in LABELS else "")
            key = key if role_of(key) == "labels" else "labels"
        while key in self.state:
            key += "_"
        self.state[key], values[key] = new, changed({key: new}, {})[key]
        return (key,)

    def _add_upstream(self, name: str, values: Values) -> Path:
        """Make up the gradient that arrives at one of the outputs."""
        free = [path for path in self.outputs(values) if path not in self.upstream]
        free = [path for path in free if len(path) == 2] or free  # before what is in a cache
        if not free:
            raise NoCall(f"the forward pass returns nothing that {name} could be the gradient of")
        free.sort(key=lambda path: words(str(path[-1])) != words(subject(name)))
        output = get(values, at := self.examples.choose(f"the output for {name}", free[:3]))
        new = _random_gradient(np.asarray(output), len(self.upstream))
        for holder in self.state, values:
            gradients = holder.setdefault(UPSTREAM, {})
            gradients[name] = new.tolist() if isinstance(output, list) else new.copy()
        self.upstream[at] = UPSTREAM, name
        return self.upstream[at]


@contextlib.contextmanager
def _changed_for_now(scope: Values, new: Values) -> Iterator[None]:
    before = dict(scope)
    scope.update(new)
    try:
        yield
    finally:
        for name in scope.keys() - before.keys():
            del scope[name]
        scope.update(before)


def softmax_axis(x: np.ndarray) -> int | None:
    """The axis along which `x` holds probabilities that add up to 1, if there is one."""
    axes = [a for a in range(x.ndim) if x.shape[a] > 1 and np.allclose(x.sum(a), 1, atol=1e-4)]
    return axes[-1] if axes and (x >= 0).all() else None


def _random_gradient(output: np.ndarray, number: int) -> np.ndarray:
    """A random gradient. After a softmax it adds up to 0, as `A - Y` does, and so can be the
    gradient at the logits too: many softmax layers expect that one."""
    gradient = np.random.default_rng(number).normal(size=output.shape)
    axis = softmax_axis(output)
    return gradient[()] if axis is None else gradient - gradient.mean(axis, keepdims=True)
