"""Check all the backward passes of one file, in this process."""

from __future__ import annotations

import ast
import contextlib
import difflib
import itertools
import linecache
import re
from collections.abc import Iterable, Iterator
from types import FunctionType

from ..checking.check.explaining import NO_GUESS, NO_LOSS, Checked, report_on, unfinished
from ..checking.check.judging import NO_OUTPUT
from ..checking.check.search import Attempt, Search, nearest
from ..checking.code import roles
from ..checking.code.passes import is_pass
from ..checking.code.source import (
    at_line,
    crash_place,
    describe_crash,
    last_line,
    methods_of,
    name_of,
    reach,
    signature,
)
from ..checking.code.watching import TooLong
from ..checking.locate.sites import NUMPY, Edit, Site, name_outputs, sites_in, unclip
from ..network.check import ARGUMENTS, check_backward
from .calls.building import Builder
from .calls.finding import Finder, Plan, Unit
from .calls.usage import File
from .loading import Program, Sources
from .reading import Broken, Unusable
from .results import ADVICE, Task
from .slicing import needed_for
from .updates import check_step

USUAL_NAME = "backward_propagation"
MOST_STEPS = 3  # ways to run the training step that are tried
MOST_PLANS = 8
ONE_ENTRY = re.compile("only 0-dimensional|element with a sequence")  # in NumPy's errors
NO_INTEGER = re.compile("'float' object cannot be interpreted|a single integer|valid indices")
NOT_MISSPELT = ("unicode", "long", "raw_input", "cmp", "reload", "display", "get_ipython")


class Grader:
    def __init__(self, sources: Sources, task: Task, edits: contextlib.ExitStack) -> None:
        self.program, self.task = Program(next(iter(sources)), sources), task
        self.finder = Finder(self.program)
        self.file = File(self.finder)
        self._edits = edits  # of the file's functions; they stay in place until this is closed
        self._modernised: set[tuple[str, str, int]] = set()
        self._unclipped: set[FunctionType] = set()
        self._covered: set[tuple[str, str | int]] = set()  # the functions and lines checked
        self._steps: set[str] = set()  # the titles of the training steps that have been tried

    def reports(self) -> Iterator[tuple[str, bool, Checked]]:
        """Each backward pass's name, whether it must be checked, and the report on it."""
        only = self.task.function or (USUAL_NAME if self.task.is_network else None)
        units = self.finder.units(only)
        intact = [f.__name__ for f, _ in self.finder.members]
        broken = {
            name: error
            for name, error in self._broken_functions().items()
            if (name == only if only else _may_be_pass(name, not units, intact))
        }
        yield from ((name, True, syntax_error(error)) for name, error in broken.items())
        if only and not (units or broken):
            raise Unusable(self._absence(only))
        for unit in units:
            code = unit.function.__code__
            is_inherited = unit.name.rpartition(".")[0] != code.co_qualname.rpartition(".")[0]
            # The loops of one function, or of the top level, share its name.
            loop = unit.plans[0].loop if unit.plans else None
            key = code.co_filename, loop.body[0].lineno if loop else code.co_qualname
            if is_inherited or key not in self._covered:
                report = self._report(unit)
                report.notes += [ADVICE] * (report.status == "unusable")
                # Training that fits no loss is no mere helper: it may well be wrong.
                fits_none = report.crash in (NO_LOSS, NO_GUESS) and not is_pass(unit.function)
                if not (unit.is_base and report.failure):
                    yield unit.name, unit.required or bool(only) or fits_none, report

    def _broken_functions(self) -> dict[str, SyntaxError]:
        """Those with a syntax error, unless a later definition has taken their place."""
        defined = self.program.functions()
        items = [item for item in self.program.items if isinstance(item, Broken)]
        return {n: x.error for x in items for n in x.names if x.in_class or n not in defined}

    def _absence(self, name: str) -> str:
        if error := self.program.errors.get(name):
            return describe_crash(error)
        if any(name in piece.binds for piece in self.program.pieces):
            return f"{name} is not a function"
        others = ", ".join(
            [n for n, f in self.program.functions().items() if self.program.owns(f)][:12]
        )
        return (
            f"it defines no function {name}"
            + f"; choose one of {others} with --function" * bool(others)
        )

    def _report(self, unit: Unit) -> Checked:
        used = reach(unit.function, *[f for plan in unit.plans[:1] for f, _ in plan.calls])
        plain = [f for f in used[1:] if "." not in f.__qualname__ and not self.task.is_network]
        if (blank := unfinished(filter(self.program.owns, [unit.function, *plain]))) is not None:
            return blank
        is_usual = self._has_usual_arguments(unit)
        if self.task.is_network or (is_usual and not unit.has_forward):
            return self._against_network(unit)
        if not (unit.plans or unit.second_opinions):
            return Checked([], crash="no forward pass was found for it", failure="unusable")

        loops = [plan.calls[0][0] for plan in unit.plans + unit.second_opinions if plan.loop]
        unclip({*used, *loops} - self._unclipped, self._edits)
        self._unclipped.update(used, loops)
        attempt = nearest(
            [self._search(plan, unit) for plan in unit.plans[:MOST_PLANS]],
            [self._search(plan, unit) for plan in unit.second_opinions[:MOST_PLANS]],
        )
        if error := self._broken(attempt.error):
            return syntax_error(error)
        report = report_on(attempt, self._is_own_fault(attempt), self.task.pictures)
        if report.ok or report.is_proved:
            for code, line in attempt.watch.lines:
                self._covered |= {(code.co_filename, code.co_qualname), (code.co_filename, line)}
            if report.ok and not self.task.function:
                return self._with_training_step(report, unit, attempt)
        elif report.status == "unusable" and is_usual and (other := self._against_network(unit)).ok:
            return other
        return self._with_reason(report, attempt.error)

    def _with_training_step(self, report: Checked, unit: Unit, right: Attempt) -> Checked:
        """The report on the step that uses these right gradients, if that is wrong."""
        passed = {call.function for call in right.trial.calls} if right.trial else set()
        plans = list(itertools.islice(self.finder.training_steps(unit, passed), MOST_STEPS))
        if any(plan.title in self._steps for plan in plans):  # several layers share one step
            return report
        self._steps.update(plan.title for plan in plans)
        for plan in plans:
            step = check_step(plan.step(), self._search(plan, unit), unit.function, right)
            if step is not None:
                step.loss = report.loss  # for the picture
                step.notes.append(f"The gradients that {unit.name} works out are right.")
                return step if step.rows else report
        if plans:
            report.notes.append(f"Not judged: how {plans[0].title} adds up and applies gradients.")
        return report

    def _has_usual_arguments(self, unit: Unit) -> bool:
        """Whether it can be called as `net.check` calls a function."""
        parameters = signature(unit.function).parameters.values()
        taken = {p.name for p in parameters if p.default is p.empty}
        is_named = unit.name in (USUAL_NAME, self.task.function) and len(taken) == len(ARGUMENTS)
        return is_named or {"parameters", "cache", "Y"} <= taken <= set(ARGUMENTS)

    def _search(self, plan: Plan, unit: Unit) -> Search:
        builder = Builder(plan, self.finder, self.file)
        has_loss = any(job == "loss" for _, job in plan.calls)

        def recover(error: BaseException) -> bool:
            if str(error) == NO_OUTPUT and plan.calls[0][1] == "step":
                return name_outputs(reach(plan.step()), self._edits)
            return self._modernise(error)

        return Search(
            builder.examples,
            builder.build,
            recover=recover,
            must_run=unit.function,
            has_loss=has_loss,
        )

    def _against_network(self, unit: Unit) -> Checked:
        """For a backward pass that comes without its forward pass."""
        pieces = [p for p in self.program.pieces if p.bare not in self.finder.in_training]
        self.program.prepare(needed_for([unit.name], pieces), {}, lambda name: None)
        net = self.task.network()
        report = check_backward(net, unit.function)
        if error := self._broken(report.error):
            return syntax_error(error)
        if not (self.task.is_network or report.failure):
            layers = "-".join(map(str, net.layers))
            report.notes.append(
                f"No forward pass was run, so a {layers} network with tanh, a sigmoid and the mean "
                "cross-entropy was assumed. --layers and --activations give another."
            )
        return self._with_reason(report, report.error)

    def _with_reason(self, report: Checked, error: BaseException | None) -> Checked:
        """A name that an absent module or data file would have given is not the learner's fault."""
        if isinstance(error, NameError) and (reason := self.program.errors.get(error.name or "")):
            report.failure, report.rows = "unusable", []
            report.notes.append(f"That is because of {describe_crash(reason)}")
        return report

    def _broken(self, error: BaseException | None) -> SyntaxError | None:
        """The syntax error in the function whose absence has caused this error."""
        name = getattr(error, "name", None)
        items = [item for program in self.program.helpers.values() for item in program.items]
        return next(
            (x.error for x in items[::-1] if isinstance(x, Broken) and name in x.names), None
        )

    def _is_own_fault(self, attempt: Attempt) -> bool:
        """Whether the error would be the same whatever the code was called with."""
        error, trial = attempt.error, attempt.trial
        if not (error and last_line(error)):
            return False
        if isinstance(error, NameError | AttributeError) and error.name:
            return self._is_misspelt(error, error.name)
        in_backward = bool(trial and trial.running and trial.running.job in ("backward", "both"))
        certain = isinstance(
            error, TooLong | RecursionError | SystemExit | EOFError | PermissionError
        )
        return (
            in_backward
            and not attempt.examples.guessed
            and (certain or "unexpected keyword" in str(error))
        )

    def _is_misspelt(self, error: NameError | AttributeError, name: str) -> bool:
        """Whether no statement could have set this global, or this attribute of their object."""
        trees = [node for program in self.program.helpers.values() for node in program.nodes]
        if isinstance(error, AttributeError):  # another file may set it, so it must be a near miss
            known = [*getattr(error.obj, "__dict__", ()), *methods_of(error.obj)]
            is_near = methods_of(error.obj) and difflib.get_close_matches(name, known, 1, 0.75)
            return bool(is_near) and {name, "setattr"}.isdisjoint(_set_in(trees, ast.Attribute))
        # The locals of a function are of no use to others, unless its loop is run at the top level.
        holders = {f.__name__ for plan in self.finder.loops for f in plan.holders}
        holders |= {f.__name__ for plan in self.finder.outer_loops for f in plan.holders}
        functions = [n for n in trees if isinstance(n, ast.FunctionDef) and n.name not in holders]
        local = {n for f in functions for n in ast.walk(f) if not isinstance(n, ast.Global)}
        bound = _set_in([node for node in trees if node not in local], ast.Name)
        bound = bound.union(NOT_MISSPELT, *[piece.binds for piece in self.program.pieces])
        starred = any(piece.star not in (None, "numpy") for piece in self.program.pieces)
        return name not in bound and not starred

    def _modernise(self, error: BaseException) -> bool:
        """Make code for an older Python or NumPy work as it did. True if something was changed."""
        if (line := last_line(error)) is None or line in self._modernised:
            return False
        if not (ONE_ENTRY.search(str(error)) or NO_INTEGER.search(str(error))):
            return False
        self._modernised.add(line)
        functions = [f for f, _ in self.finder.members] + [p.calls[0][0] for p in self.finder.loops]
        functions += [f for p in self.program.helpers.values() for f in p.functions().values()]
        changed = False
        for site in [site for f in dict.fromkeys(functions) for site in sites_in(f)]:
            if NO_INTEGER.search(str(error)):
                edits = _whole_divisions(site, linecache.getline(line[0], line[2]))
            else:
                edits = _squeezed(site) if site.holds(line[0], line[2]) else []
            if edits:
                self._edits.enter_context(site.edited(*edits))
                changed = True
        return changed


def _set_in(trees: Iterable[ast.AST], kind: type[ast.Name | ast.Attribute]) -> set[str]:
    """The variables or the attributes that these nodes set."""
    found: set[str] = set()
    for node in trees:
        if isinstance(node, kind) and isinstance(node.ctx, ast.Store):
            found.add(name_of(node))
        elif isinstance(node, ast.Global):
            found.update(node.names)
        elif isinstance(node, ast.arg) and kind is ast.Name:
            found.add(node.arg)
        elif name_of(node) in ("setattr", "__dict__"):
            found.add("setattr")
    return found


def _whole_divisions(site: Site, failing: str) -> list[Edit]:
    """In Python 2, `(H - f) / stride` was an integer, as was a size that the failing line reads."""
    sizes = re.findall(r"\w+", "".join(re.findall(r"(?:shape|range|zeros)\((.*)", failing)))
    is_size = any(name_of(target) in sizes for target in site.targets)
    divisions = [
        (node, f"({ast.unparse(node.left)}) // {ast.unparse(node.right)}")
        for node in ast.walk(site.value)
        if isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Div)
        and (is_size or roles.role_of(name_of(node.right)) == "stride")
    ]
    return [Edit("", node, new) for node, new in divisions]


def _squeezed(site: Site) -> list[Edit]:
    """Until NumPy 2.4, the x in `float(x)` and `a[i] = x` could be an array of one entry."""
    calls = [n for n in ast.walk(site.value) if isinstance(n, ast.Call) and n.args]
    found = [n.args[0] for n in calls if re.match(r"(float|int)$|math\.", ast.unparse(n.func))]
    found = found or [site.value] * any(isinstance(x, ast.Subscript) for x in site.targets)
    return [Edit("", x, f"{NUMPY}.squeeze({ast.unparse(x)})[()]") for x in found]


def _may_be_pass(name: str, is_alone: bool, intact: list[str]) -> bool:
    """A loss may return gradients too. That is likely if the file has no other backward pass.

    A forward pass counts if none is intact.
    """
    has_forward = any(roles.called(other, roles.FORWARD) for other in intact)
    pattern = roles.BACKWARD + f"|{roles.LOSS}" * is_alone + f"|{roles.FORWARD}" * (not has_forward)
    return roles.called(name, pattern) and not roles.called(name, roles.NOT_A_PASS)


def syntax_error(error: SyntaxError) -> Checked:
    where = crash_place(error)
    where = where and where._replace(text=(error.text or "").strip())
    is_blank = bool(where and re.fullmatch(r"[^#]*\w[])]*\s*=\s*(#.*|_+|\?+)?", where.text))
    message = "this is not filled in yet" if is_blank else f"{type(error).__name__}: {error.msg}"
    return Checked(
        [],
        crash=at_line(where, message),
        failure="unfinished" if is_blank else "syntax-error",
        stopped_at=where,
    )
