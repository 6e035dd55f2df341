"""Fields that say more than their type."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

MISSING: Any = "???"  # OmegaConf's, which is slow to import
Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


def location(default: Any = None, *, or_module: bool = False) -> Any:
    """A path: taken literally on the command line, and made absolute. `or_module` allows package.module:function."""
    return field(default=default, metadata={"path": True, "or_module": or_module})


def locations(*, or_module: bool = False) -> Any:
    return field(default_factory=list, metadata={"path": True, "or_module": or_module})


@dataclass
class Section:
    """A part of a recipe that has paths in it."""

    def __post_init__(self) -> None:
        for item in fields(self):
            if item.metadata.get("path") and (value := getattr(self, item.name)) not in (None, MISSING):
                paths = [absolute(item.name, path, item.metadata["or_module"]) for path in _listed(value)]
                setattr(self, item.name, paths if isinstance(value, list) else paths[0])


def _listed(value: str | list[str]) -> list[str]:
    return value if isinstance(value, list) else [value]


def absolute(name: str, path: str, or_module: bool) -> str:
    if not path:
        raise ValueError(f"{name} is empty. Give it a path")
    names_a_module = or_module and not path.rpartition(":")[0].endswith(".py")
    return path if names_a_module else str(Path(path).expanduser().absolute())
