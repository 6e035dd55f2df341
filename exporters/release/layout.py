"""The names in a bundle."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

BUNDLE_VERSION = 1
SUMS = "SHA256SUMS"
PROVENANCE = "provenance.intoto.json"
CARD = "MODEL_CARD.md"
RECIPE = "recipe.yaml"
LABELS = "labels.txt"
ARCHIVE_SUFFIX = ".tar.gz"
DIGEST_SUFFIX = ".sha256"
TWIN_SUFFIX = "_twin"


def is_litter(name: str) -> bool:
    """What file managers leave in any folder that they show."""
    last = PurePosixPath(name).name
    return last in (".DS_Store", "Thumbs.db", "desktop.ini") or last.startswith("._")


def each_artifact(manifest: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """CPU twins included."""
    for target, artifact in manifest["artifacts"].items():
        yield target, artifact
        if "twin" in artifact:
            yield target + TWIN_SUFFIX, artifact["twin"]
