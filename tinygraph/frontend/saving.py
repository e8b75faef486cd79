"""`pickle`, `copy.copy` and `copy.deepcopy` for tensors, however deep their graphs."""

from __future__ import annotations

import copyreg
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..common.data import Data
from ..common.nesting import nesting, within_record
from ..engine.node import Node, Number
from ..engine.op import Array, Op, Settings
from ..graph.build import with_args
from ..graph.order import topological_order
from ..graph.rewrite import fold
from ..graph.routed import Routed, all_args
from ..safeguards.gradients import computed
from .interpreter import mode
from .pending import point

if TYPE_CHECKING:
    from .tensor import Tensor

Recipe = tuple[Callable[..., object], tuple[object, ...]]  # a function, and what to call it with


class Fields(NamedTuple):
    """What is kept of a node."""

    kind: type[Node]
    op: Op | None
    args: tuple[Node, ...]
    settings: Settings
    value: Array
    requires_grad: bool
    name: str | None
    grad: Array | None
    route: tuple[Node, tuple[Node, ...]] | None  # of a `Routed`: `written` and `bypassed`


def _fields(node: Node) -> Fields:
    kind = Node if isinstance(node, Data) else type(node)
    grad = None if node.grad is None else np.array(computed(node.grad))
    route = (node.written, node.bypassed) if isinstance(node, Routed) else None
    computation = node.op, node.args, node.settings, node.value
    return Fields(kind, *computation, node.requires_grad, node.name, grad, route)


def _node(fields: Fields) -> Node:
    kind, op, args, settings, value, requires_grad, name, grad, route = fields
    node = kind(op, args, np.shape(value), np.result_type(value), settings, value, requires_grad)
    node.name, node.grad = name, grad
    if route and isinstance(node, Routed):
        node.written, node.bypassed = route
    return node


def _tensor(node: Node) -> Tensor:
    tensor = mode.interpreter.tensor_for(node)
    point(tensor, node)
    return tensor


def _stays_in_the_graph(tensor: Tensor) -> bool:
    """Whether a copy of it is just `t.copy()`, as it is under `grad`, `jit` and `record`.

    Under the first two, the copy of a parameter is still a new parameter.
    """
    return bool(nesting.transforms and (tensor.op or not tensor.requires_grad)) or within_record()


def copy(tensor: Tensor) -> Array:
    """A leaf gives a new leaf. Other copies pass their gradient on, as `t.copy()` does."""
    if tensor.op or _stays_in_the_graph(tensor):
        return tensor.copy("K")
    return deep_copy(tensor, {})


def deep_copy(tensor: Tensor, memo: dict[int, Any]) -> Array:
    """A copy of the tensor and its graph.

    The copy's gradient goes to the copies of the parameters if those are made in the same call, as
    for a whole model. Otherwise it goes to the parameters themselves, so that none is lost.
    """
    if _stays_in_the_graph(tensor):
        return tensor.copy("K")
    if nesting.tracing:
        return type(tensor)(tensor.detach(), True, tensor.name)
    # Two tables last for the whole `deepcopy` call. They live in its memo, under ids of classes.
    copies: dict[Node, Node] = memo.setdefault(id(Node), {})
    leaves: dict[int, list[Node]] = memo.setdefault(id(Fields), {})  # by id of the leaf's tensor

    def copied(node: Node, _: list[Node]) -> Node:
        new = lambda nodes: tuple(copies[x] for x in nodes)
        fields = _fields(node)._replace(args=new(node.args))
        if isinstance(node, Routed):
            written = with_args(node.written, new(node.written.args))
            written.value = node.value
            fields = fields._replace(route=(written, new(node.bypassed)))
        twin = _node(fields)
        twin.place = node.place
        if not node.op and (owner := node.tensor and node.tensor()) is not None:
            twin.tensor = weakref.ref(memo.get(id(owner), owner))
            leaves.setdefault(id(owner), []).append(twin)
        return twin

    result = _tensor(fold([tensor.node], copied, copies, all_args)[tensor.node])
    for twin in leaves.get(id(tensor), ()):  # results that were copied before this parameter
        twin.tensor = weakref.ref(result)
    return result


class _History(list[Node]):
    """A tensor's nodes, oldest first. Pickled in that order, they need no deep recursion."""

    def __reduce__(self) -> tuple[object, ...]:
        return list, (), None, iter(self)


# The nodes that are being pickled, by id, so that the next tensor does not list them again. An
# entry goes when the pickler is done and lets go of its history.
_being_saved: weakref.WeakValueDictionary[int, _History] = weakref.WeakValueDictionary()


def reduce(tensor: Tensor) -> Recipe:
    if _stays_in_the_graph(tensor) or nesting.tracing:
        raise TypeError(
            "a tensor cannot be pickled inside grad, jit or record: return it, and save that"
        )
    is_new = lambda node: id(node) not in _being_saved
    history = _History(topological_order([tensor.node], is_new, all_args))
    _being_saved.update(dict.fromkeys(map(id, history), history))
    return _restore, (history,)


def _restore(history: list[Node]) -> Tensor:
    return _tensor(history[-1])


def _reduce_node(node: Node) -> Recipe:
    owner = node.tensor() if node.tensor and node.requires_grad and not node.op else None
    if owner is None or owner._node is node or owner._node.op:
        return _node, (_fields(node),)
    return _earlier_value, (owner, _fields(node))


def _earlier_value(owner: Tensor, fields: Fields) -> Node:
    """What a parameter held before an update. Its gradient still goes to that parameter."""
    node = _node(fields)
    node.tensor = weakref.ref(owner)
    return node


for _kind in (Node, Number, Data, Routed):
    copyreg.pickle(_kind, _reduce_node)  # type: ignore[arg-type]
