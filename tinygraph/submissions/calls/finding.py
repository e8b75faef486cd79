"""The backward passes in a file, and for each the plans by which it might be run."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType

from ...checking.code.passes import is_backward, is_both, is_loss, is_pass, partners
from ...checking.code.roles import TESTS, called, role_of
from ...checking.code.source import (
    definition,
    methods,
    name_of,
    nodes,
    reach,
    signature,
    updates_weights,
)  # fmt: skip
from ..loading import Program
from ..slicing import DEFINITIONS
from .loops import Loop, loops_in, straight_pass, sums_gradients


@dataclass(eq=False)
class Plan:
    calls: list[tuple[FunctionType, str]]  # each with its job
    owner: type | None = None  # the class of the methods among them
    loop: Loop | None = None  # if the one call is a pass through this loop
    holders: list[FunctionType] = field(default_factory=list)  # the function with the loop, if any

    def step(self) -> FunctionType:
        """The function that is called last."""
        return self.calls[-1][0]

    @property
    def title(self) -> str:
        if self.loop and not self.holders:
            return "the training loop"
        return _title(self.holders[0] if self.holders else self.step(), self.owner)


@dataclass(eq=False)
class Unit:
    """A function or a loop that takes gradients."""

    name: str
    function: FunctionType
    plans: list[Plan]
    second_opinions: list[Plan] = field(default_factory=list)  # they see how its results are used
    required: bool = True  # whether the file can be right only if this has been checked
    has_forward: bool = True
    is_base: bool = False  # a method of a class that others derive from


class Finder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.members: list[tuple[FunctionType, type | None]] = [
            *[(f, None) for f in dict.fromkeys(program.functions().values())],
            *[(f, kind) for kind in program.classes() for f in methods(kind).values()],
        ]
        self.members = [(f, kind) for f, kind in self.members if not called(f.__name__, TESTS)]
        self.reach = functools.cache(reach)
        direct = {f for f, _ in self.members if is_pass(f) or updates_weights(nodes(f))}
        self.training = {
            f.__name__
            for f, _ in self.members
            if direct.intersection(self.reach(f)) and f.__name__ != "__init__"
        }
        loops = list(self._loops())
        if not (loops or direct):
            loops = [
                self._plan(x, None, []) for x in straight_pass(program.statements, self.trains)
            ]
        holders = {f for plan in loops for f in plan.holders}
        # A loop over settings, each of which is trained in full, is not one step.
        self.outer_loops = [
            plan for plan in loops if holders.difference(plan.holders) & {*self.reach(plan.step())}
        ]
        self.loops = [plan for plan in loops if plan not in self.outer_loops]
        self.looping = {f.__name__ for plan in self.loops for f in plan.holders}

    @functools.cached_property
    def in_training(self) -> set[ast.AST]:
        """The top-level statements that train, or stand in a loop that does."""
        found: set[ast.AST] = {
            s for plan in self.loops if plan.loop and plan.loop.start in plan.loop.body
            for s in plan.loop.body
        }  # fmt: skip
        waiting: list[ast.AST] = [item.node for item in self.program.statements]
        for node in waiting:
            if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
                waiting += ast.iter_child_nodes(node)
            elif not isinstance(node, DEFINITIONS) and self.trains(node):
                found.update(ast.walk(node))
        return found

    def trains(self, statement: ast.AST) -> bool:
        later = [n for n in ast.walk(statement) if isinstance(n, ast.Lambda)]  # not run here
        unrun = {node for function in later for node in ast.walk(function)}
        inside = [node for node in ast.walk(statement) if node not in unrun]
        calls = [name_of(node.func) for node in inside if isinstance(node, ast.Call)]
        calls = [name for name in calls if not isinstance(self.program.scope.get(name), type)]
        return updates_weights(inside) or any(
            name in self.training or called(name, "back_?(ward|prop)") for name in calls
        )

    def _loops(self) -> Iterator[Plan]:
        for f, owner in self.members:
            tree, origin = definition(f.__code__), f.__code__.co_filename
            if tree and self.program.owns(f) and not is_pass(f):
                yield from (
                    self._plan(x, owner, [f]) for x in loops_in(tree.body, origin, self.trains)
                )
        for node, origin in self.program.statements:
            yield from (self._plan(x, None, []) for x in loops_in([node], origin, self.trains))

    def _plan(self, loop: Loop, owner: type | None, holders: list[FunctionType]) -> Plan:
        name = holders[0].__qualname__ if holders else "<module>"
        step = loop.function(name, self.program.scope, self.trains)
        return Plan([(step, "step")], owner, loop, holders)

    def training_steps(self, unit: Unit, passed: set[FunctionType]) -> Iterator[Plan]:
        """The ways to run a backward pass up to the update of the weights, the smallest first.

        `passed` has the functions with which it was found right.
        """
        outer = [plan for plan in self.outer_loops if unit.function in self.reach(plan.step())]
        plans = [plan for plan in unit.plans + unit.second_opinions if plan.calls[0][1] == "step"]
        plans = [plan for plan in plans if not (plan.loop and plan.loop.is_once)]
        updates = [plan for plan in unit.second_opinions if plan.calls[-1][1] == "update"]
        updates.sort(key=lambda plan: {f for f, _ in plan.calls[:-1]} != passed - {plan.step()})
        return filter(self._updates, map(self._with_update, plans + outer + updates))

    def _updates(self, plan: Plan) -> bool:
        return updates_weights(nodes(*self.reach(plan.step())))

    def units(self, only: str | None = None) -> list[Unit]:
        """Those that call others come first, since checking them checks the others too."""
        own = [(f, owner) for f, owner in self.members if self.program.owns(f) or owner]
        exact = [f for f, owner in own if only in (_title(f, owner), f.__name__)]
        if only:
            own = [
                (f, owner) for f, owner in own if f in exact or (owner and owner.__name__) == only
            ]
        passes = [self._unit(f, owner) for f, owner in own if is_pass(f) or f in exact]
        functions = [unit.function for unit in passes]

        def callers(unit: Unit) -> int:
            others = [f for f in functions if f.__name__ != unit.function.__name__]
            return sum(unit.function in self.reach(f) for f in others)

        steps = [
            Unit(_title(f, owner), f, self._as_step(f, owner), self._drivers(f, owner), False)
            for f, owner in own
            if self._is_step(f) and f not in functions
        ]
        loops = [
            Unit(plan.title, plan.step(), [plan], self._up_to_update(plan)[1:], required=False)
            for plan in self.loops
            if not only or any((f, plan.owner) in own for f in plan.holders)
        ]
        named = {unit.function for unit in passes + steps}
        inline = [u for u in steps + loops if named.isdisjoint(self.reach(u.function)[1:])]
        return sorted(passes, key=callers) + inline

    def _as_step(self, function: FunctionType, owner: type | None) -> list[Plan]:
        """A loop that adds up gradients leaves only its last output, so one pass is tried."""
        tree, origin = definition(function.__code__), function.__code__.co_filename
        sums = list(loops_in(tree.body, origin, sums_gradients)) if tree else []
        once = [x.once() for x in sums[:1] if any(map(self.trains, x.rest[1:]))]
        return [
            *[self._plan(x, owner, [function]) for x in once],
            Plan([(function, "step")], owner),
        ]

    def _is_step(self, function: FunctionType) -> bool:
        """Whether it has a forward pass and an update, and no loop over examples."""
        takes = set(map(role_of, signature(function).parameters))
        if function.__name__ not in self.training - self.looping or "gradient" in takes:
            return False
        return not any(f.__name__ in self.looping for f in self.reach(function)) and (
            "labels" in takes or called(function.__name__, "train|fit|learn")
        )

    def _unit(self, function: FunctionType, owner: type | None) -> Unit:
        name, drivers = _title(function, owner), self._drivers(function, owner)
        if is_both(function):
            return Unit(name, function, [Plan([(function, "both")], owner)], drivers)
        near = [f for f, kind in self.members if kind is owner]
        near += [f for f, kind in self.members if owner and not kind and is_loss(f)]
        ways, updates, certain = partners(function, near, self.looping)
        plans = [Plan(calls, owner) for calls in ways]
        later = [Plan([*way, (f, "update")], owner) for f in updates[:2] for way in ways[:4]]
        takes = set(map(role_of, signature(function).parameters))
        is_whole = not plans and "gradient" not in takes  # a layer needs its forward pass
        if is_whole or ({"labels", "data"} <= takes and "cache" not in takes):
            later.append(Plan([(function, "step")], owner))  # it may run its own forward pass
        has_arithmetic = any(isinstance(n, ast.BinOp | ast.AugAssign) for n in nodes(function))
        only_delegates = not has_arithmetic and any(map(is_backward, self.reach(function)[1:]))
        is_base = bool(owner and any(owner in kind.__mro__[1:] for kind in self.program.classes()))
        required = certain and not only_delegates and not is_base
        return Unit(name, function, plans, drivers + later, required, certain, is_base)

    def _drivers(self, function: FunctionType, owner: type | None) -> list[Plan]:
        """The file's own loops and steps that call this function."""
        steps = [
            Plan([(f, "step")], kind)
            for f, kind in self.members
            if f is not function
            and self.program.owns(f)
            and not is_backward(f)
            and self._is_step(f)
        ]
        found = [plan for plan in self.loops + steps if function in self.reach(plan.step())]
        found = sorted(found, key=lambda plan: (plan.owner is not owner, bool(plan.loop)))[:3]
        return [*found, *[x for plan in found[:1] for x in self._up_to_update(plan)]]

    def _up_to_update(self, plan: Plan) -> list[Plan]:
        """If the update follows the loop: with all passes through it, and with only the first."""
        if not plan.loop or self._updates(plan):
            return []
        return [
            self._plan(x, plan.owner, plan.holders) for x in (plan.loop.whole(), plan.loop.once())
        ]

    def _with_update(self, plan: Plan) -> Plan:
        """A loop over a mini-batch may leave the update to what follows it."""
        if not plan.loop or self._updates(plan):
            return plan
        return self._plan(plan.loop.whole(), plan.owner, plan.holders)


def _title(function: FunctionType, owner: type | None) -> str:
    return f"{owner.__name__}.{function.__name__}" if owner else function.__name__
