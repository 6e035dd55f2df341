"""Makes cloudpickle write the same bytes for the same class in every process, so that a module is cached by content.

It marks each class that it pickles by value with a random id. Delete this once it offers ids that repeat.
"""

from typing import Any

from .probe import source_of

LIBRARY = "cloudpickle"


def fits() -> bool:
    return "def _get_or_create_tracker_id(" in source_of("cloudpickle", "cloudpickle.py")


def pickle_module() -> Any:
    """For torch.save, which asks it only for a name and a Pickler."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            random = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
            if not isinstance(value, type) or not isinstance(reduced, tuple) or value not in random:
                return reduced
            number = self.__dict__.setdefault("numbers", {}).setdefault(value, len(self.numbers))
            arguments = tuple(f"class {number}" if a is random[value] else a for a in reduced[1])
            return reduced[0], arguments, *reduced[2:]

    return type("Pickling", (), {"__name__": "cloudpickle", "Pickler": Pickler})()
