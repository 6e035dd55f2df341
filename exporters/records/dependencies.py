"""What a stage turned out to depend on: each is a question that it put to the world, which can be put again."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

Found = dict[str, dict[str, str | None]]  # digests of the answers, by kind and then by label


class Kind(StrEnum):
    FILE = "file"  # its bytes, or that it is missing
    PATH = "path"  # whether it is a file, a folder or missing
    STATUS = "status"  # its size and time, by which code picks the newest checkpoint
    LINK = "link"  # where it points
    LISTING = "listing"  # a folder's names
    GLOB = "glob"  # the names that glob.glob finds for `pattern`
    PATH_GLOB = "search"  # likewise Path.glob, which has other rules
    MODULE = "module"  # what a folder offers to `import pattern`
    LOCATION = "location"  # where a folder is, for code that reaches out of it
    IMPORT = "import"  # where the worker's own import path leads for this name
    LIBRARY = "library"  # what is in the library of this name
    VARIABLE = "variable"  # of the environment


class Dependency(Struct, frozen=True, order=True, omit_defaults=True):
    kind: Kind
    name: str  # a path is absolute, or relative to the working folder, or to the folder of the input `beside`
    pattern: str = ""
    beside: str = ""
    # Code that gave an absolute path may have spelled it out, or made it from its own place or the working folder.
    # So where one of these other readings of it exists, it has to give the same answer.
    aliases: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        place = f"{self.beside}:{self.name}" if self.beside else self.name
        return f"{self.pattern} in {place}" if self.pattern else place

    def subject(self, inputs: Mapping[str, Path]) -> str:
        return str(inputs[self.beside].absolute().parent / self.name) if self.beside else self.name


class Trace(Struct):
    """What one run of a stage depended on."""

    seen: list[tuple[Dependency, str | None]] = []  # each with what was observed when the stage first asked
    unseen: str | None = None  # why there may be more, if there may
    ran_users_code: bool = False
