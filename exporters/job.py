"""All that a stage's function knows of the world."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Job:
    inputs: dict[str, Path]
    params: dict[str, Any]
    out: Path
    warnings: list[str] = field(default_factory=list)
    shims: list[str] = field(default_factory=list)
    # Files that the stage turned out to depend on: an absolute path, or "<input name>:<path beside that input>",
    # or a path relative to the working folder. Their content joins the key.
    discovered: list[str] = field(default_factory=list)

    def group(self, prefix: str) -> dict[str, Path]:
        """The inputs named `<prefix>/<name>`, by name."""
        start = f"{prefix}/"
        return {name.removeprefix(start): path for name, path in self.inputs.items() if name.startswith(start)}
