"""The names in a bundle."""

from pathlib import PurePosixPath

BUNDLE_VERSION = 1
RELEASES = "release"  # in the output folder
SUMS = "SHA256SUMS"
PROVENANCE = "provenance.intoto.json"
CARD = "MODEL_CARD.md"
RECIPE = "recipe.yaml"
ARCHIVE_SUFFIX = ".tar.gz"
DIGEST_SUFFIX = ".sha256"


def is_litter(name: str) -> bool:
    """What file managers leave in any folder that they show."""
    last = PurePosixPath(name).name
    return last in (".DS_Store", "Thumbs.db", "desktop.ini") or last.startswith("._")
