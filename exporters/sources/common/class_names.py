"""The names of a model's classes: those in an ONNX file's metadata, and whether their number fits the model."""

import ast
from collections.abc import Mapping

from ...records.contract import Contract, Role, Task
from ...records.errors import InputError

_KEYS = ("names", "class_names", "classes", "labels", "id2label")


def names_in_metadata(metadata: Mapping[str, str]) -> list[str] | None:
    """Reads a list of names, or a map from each class number to its name, written as in Python or JSON."""
    for key in filter(metadata.__contains__, _KEYS):
        try:
            names = ast.literal_eval(metadata[key])
            if isinstance(names, dict):
                numbered = {int(number): name for number, name in names.items()}
                names = [numbered[number] for number in range(len(numbered))]
        except (ValueError, SyntaxError, TypeError, KeyError, MemoryError, RecursionError):
            continue
        if isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names):
            return [str(name) for name in names]
    return None


def require_one_name_each(contract: Contract, origin: str) -> None:
    """`origin` says where the names came from. A single score has two classes, no and yes, and may name just yes."""
    output = contract.source_outputs[contract.results[0]]
    is_counted = (contract.decoder or {}).get("name") in (Task.classify, Task.semantic) and output.role != Role.classes
    if not contract.labels or not is_counted:
        return
    if output.channel_axis is None and len(contract.labels) == 1:
        contract.labels = [f"not {contract.labels[0]}", *contract.labels]
    if len(contract.labels) != output.class_count:
        has = f"{output.class_count}" if output.channel_axis is not None else "one score, which stands for two classes"
        raise InputError(
            f"{origin} lists {len(contract.labels)} classes, but the model has {has}. Set model.labels to a file with "
            "one name for each of the model's classes."
        )
