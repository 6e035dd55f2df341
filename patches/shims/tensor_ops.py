"""Reports each operation of PyTorch's dispatcher, with the tensors that it reads and writes.

Only the dispatcher knows which arguments an operation changes. Delete this once its modes and schemas are public.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .probe import source_of

LIBRARY = "torch"
# They take nothing from their first argument but its shape and type.
_BLIND = ("copy_", "fill_", "zero_", "set_", "resize_")


def fits() -> bool:
    return "class TorchDispatchMode" in source_of("torch", "utils/_python_dispatch.py")


def listening(listener: Callable[[list[Any], bool], Callable[[list[Any]], None]]) -> AbstractContextManager[Any]:
    """Before an operation, `listener` gets the tensors that it reads, and whether it draws random numbers.

    What the listener returns is called afterwards, with the tensors that were written. Views are not reported.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    def tensors(values: object) -> list[Any]:
        return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]

    class Listening(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # skipping it would import it, which takes seconds

        def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
            if op.is_view:
                return op(*args, **(kwargs or {}))
            name, declared = op.overloadpacket.__name__, op._schema.arguments
            given = dict(zip((argument.name for argument in declared), args, strict=False)) | (kwargs or {})
            is_blind = name in _BLIND or name.startswith("new_") or name.endswith("_like")
            read = [given.get(argument.name) for argument in declared[is_blind:] if not argument.is_out]
            changed = [given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write]
            finish = listener(tensors(read), torch.Tag.nondeterministic_seeded in op.tags)
            result = op(*args, **(kwargs or {}))
            finish(tensors(changed or result))
            return result

    return Listening()


def times_written(tensor: Any) -> int:
    """How often a tensor has been changed in place."""
    return 0 if tensor.is_inference() else tensor._version
