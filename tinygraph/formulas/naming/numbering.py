"""From the variables of a graph to distinct names: Z1, Z2, Z3 for the Z of a loop over layers."""

from __future__ import annotations

import ast
from collections import defaultdict

import numpy as np

from ...common.names import Position
from ...engine.node import Node
from ...graph.primitive import facts, op_name
from ...graph.routed import Routed, as_written, written_args
from ...source.sites import text_of
from ...source.variables import loop_around
from .syntax import WRITES
from .variables import Variable, Variables, is_own_variable

Family = dict[Node, Variable]  # the values of one name, oldest first


def numbered(variables: Variables) -> dict[Node, str]:
    """A name for each node that has a variable."""
    chosen = dict(variables.chosen)
    for node in _parts(variables):
        del chosen[node]

    in_use = {variable.site.syntax for variable in chosen.values()}
    families: dict[str, Family] = defaultdict(dict)
    for node, variable in chosen.items():
        if node.args or node.name is None or is_unpacked(node, variable):
            # The last A of a loop may be the caller's AL, and still counts as one of the As.
            inner = [x for x in variables.assigned.get(node, ()) if x.site.syntax in in_use]
            for x in (*inner, variable):
                families[x.name][node] = x

    given = {node.name for node in variables.first if node.name is not None}
    taken, root = given | set(families), variables.syntax.nodes[-1]
    names: dict[Node, str] = {}
    for stem, family in families.items():
        members, is_free = {}, stem not in given
        leaves = [node for node in family if not node.args]
        if len(leaves) == 1 < len(family) and is_free:  # the value before the first turn
            is_free = not leaves[0].requires_grad
            members[leaves[0]] = f"{stem}0" if is_free else stem
        turns = _turns([node for node in family if node not in members], family, chosen)
        if len(turns) > 1:
            members |= _by_turn(stem, turns, taken)
        else:
            plain = (root if root in family else turns[0][0]) if is_free else None
            for n, node in enumerate(turns[0], 2 if stem in members.values() else 1):
                members[node] = stem if node is plain else f"{stem}_{n}"
        names |= {x: name for x, name in members.items() if chosen[x].name == stem}
    return {node: names[first] for node, first in variables.first.items() if first in names}


def is_unpacked(node: Node, variable: Variable) -> bool:
    """Whether it is called `params[0]`, and has a variable of its own, as by `W, b = params`."""
    return isinstance(node.name, Position) and is_own_variable(variable.site)


def _parts(variables: Variables) -> set[Node]:
    """The nodes that are only a part of another named value, and so need no name."""
    chosen, syntax, parts = variables.chosen, variables.syntax, set()
    tensors = {(x.site.scope, x.text) for x in chosen.values()}
    for node, variable in chosen.items():
        target, users = variable.site.syntax, syntax.users[node]

        # The `x * y` of `out[i] = x * y`, if `out` is a tensor.
        whole = text_of(target.value) if isinstance(target, ast.Subscript) else None
        if node.args and (variable.site.scope, whole) in tensors:
            parts.add(node)

        # The first Z of `Z = W @ X; Z += b`, and the first loss of `loss /= N`.
        later = [*variables.assigned.get(users[0], ()), chosen.get(users[0])] if users else []
        then = next((x for x in later if x and x.name == variable.name), None)
        if then and len(users) == 1:
            adds = op_name(users[0]) in ("add", "subtract", *WRITES)
            rescales = node.size == 1 and then.site.syntax is not target
            is_zeros = not (node.args or node.requires_grad or np.any(node.value))
            if (node.args and (adds or rescales)) or (is_zeros and adds):
                parts.add(node)

        # The `e = np.exp(z)` inside the user's own softmax.
        if isinstance(node, Routed) and op_name(node.written) == "divide" and node in syntax.site:
            helper = syntax.site[node].scope
            if variable.site.scope is not helper:
                parts.update(
                    x for x in node.bypassed if x in chosen and chosen[x].site.scope is helper
                )
    return parts


def _turns(nodes: list[Node], family: Family, chosen: Family) -> list[list[Node]]:
    """Each turn has a new value, and what entrywise updates such as `A = A * mask` make of it."""
    turns: list[list[Node]] = []
    for node in nodes:
        site, turn = family[node].site, turns[-1] if turns else []
        is_new_line = all(family[x].site.syntax is not site.syntax for x in turn)
        is_beside = turn and loop_around(site) is loop_around(family[turn[-1]].site)
        if is_new_line and is_beside and _is_update(node, turn[-1], chosen):
            turn.append(node)
        else:
            turns.append([node])
    return turns


def _is_update(node: Node, old: Node, chosen: Family) -> bool:
    """Whether a few unnamed ops lead from `old` to `node`, with no matrix product among them."""
    reached = [node]
    for x in reached:
        is_between = x is node or (x not in chosen and x.serial > old.serial)
        if is_between and not (facts(as_written(x)).sums and x.shape) and len(reached) < 100:
            reached += written_args(x)
    return old in reached


def _by_turn(stem: str, turns: list[list[Node]], taken: set[str]) -> dict[Node, str]:
    """A1, A2, and A2_2 for an update. If another value is called A2, it is A_1, A_2."""
    wishes = [(f"{stem}{n}", turn) for n, turn in enumerate(turns, 1)]
    clashes = any(name in taken and all(x.name != name for x in turn) for name, turn in wishes)
    stem += "_" if clashes or stem[-1:].isdigit() else ""
    return {
        node: f"{stem}{n}" + (f"_{k}" if k > 1 else "")
        for n, turn in enumerate(turns, 1)
        for k, node in enumerate(turn, 1)
    }
