"""`pickle` and `copy.deepcopy` for tensors, however deep their graphs."""

from __future__ import annotations

import weakref
from typing import Any

from .graph import history
from .mode import mode


class _Earlier(list[Any]):
    """A tensor's history, oldest first. Saving it before the tensor keeps the recursion shallow.

    The pickler holds it until it is done, which tells the tensors inside not to list theirs again.
    """

    ids: set[int]

    def __reduce__(self) -> Any:
        return list, (), None, iter(self)


_being_saved: weakref.WeakValueDictionary[int, _Earlier] = weakref.WeakValueDictionary()


class _Copier:
    """Inside a function under `grad` or `jit`, a copy stays in the graph, as `t.copy()` does."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __call__(self) -> Any:
        return self.tensor.copy()

    def __reduce__(self) -> Any:
        raise TypeError("a tensor cannot be pickled inside grad or jit: return it, and save that")


def reduce_tensor(tensor: Any) -> Any:
    if mode.transforms and (tensor.op or not tensor.requires_grad):
        return _Copier(tensor), ()
    earlier = None
    if tensor.operands and not any(id(tensor) in batch.ids for batch in _being_saved.values()):
        earlier = _Earlier(history([tensor], stable=True)[:-1])
        earlier.ids = set(map(id, earlier))
        _being_saved[id(earlier)] = earlier
    # An input that is its operand's current value is saved as None, and joined to it again.
    pairs = zip(tensor.operands, tensor.inputs)
    inputs = [None if getattr(x, "_value", None) is value else value for x, value in pairs]
    state = {key: getattr(tensor, key) for key in ("op", "operands", "settings", "stable")}
    leaf = (type(tensor), tensor._value, tensor.requires_grad, tensor.name, tensor.grad)
    return _restore, (earlier, leaf, state, inputs)


def _restore(earlier: Any, leaf: Any, state: dict[str, Any], inputs: list[Any]) -> Any:
    kind, value, requires_grad, name, grad = leaf
    value.setflags(write=False)
    tensor = object.__new__(kind)._start(value, requires_grad, name)
    for key, field in state.items():
        setattr(tensor, key, field)
    tensor.inputs = tuple(x._value if v is None else v for x, v in zip(tensor.operands, inputs))
    tensor._grad = None if grad is None else grad.copy()
    return tensor
