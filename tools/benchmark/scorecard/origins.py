"""Finds a case's files, and checks that they are the ones that origins.toml lists."""

import hashlib
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tools.benchmark.scorecard.cases import SETS


class BadData(Exception):
    """A file is missing, or is not the one that the benchmark lists."""


@dataclass(frozen=True)
class Origin:
    source: str
    licence: str
    sha256: str | None = None  # what arrays.py computes has none, since its last bits depend on the processor
    path: str | None = None
    commit: str | None = None
    made: str | None = None  # how, if the file is not the source's own


ORIGINS = {
    file: Origin(**facts) for file, facts in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()
}


def folder_of(case: str, data: Path) -> Path:
    """The folder that has the `models` and `arrays` of the case's set."""
    (name,) = (name for name, cases in SETS.items() if case in cases)
    if name == "scorecard":
        return data
    if not (root := os.environ.get("EDGEBAKE_HELD_OUT")):
        raise BadData(f"Set EDGEBAKE_HELD_OUT to the folder that has {name}/models/{case}.onnx.")
    return Path(root).resolve() / name


def verify(file: Path) -> str:
    """Returns the file's digest, which is the listed one if there is one."""
    origin = ORIGINS[file.name]
    remedy = f"It comes from {origin.source}; see docs/benchmarks.md."
    if not file.is_file():
        raise BadData(f"{file} is missing. {remedy}")
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if origin.sha256 not in (None, digest):
        raise BadData(f"{file} has the SHA-256 {digest}, and should have {origin.sha256}. {remedy}")
    return digest
