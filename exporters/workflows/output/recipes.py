"""Keeps each build's recipe in the user's cache, for `explain` and `diff`.

A recipe holds local paths and values of the environment, and it names code to run. So an output folder gets only
a copy without those values, and none is ever run from one.
"""

import contextlib
from pathlib import Path

import msgspec

from ...config.schema import Recipe, schema
from ...engine.locations import cache_folder
from ...records.errors import InputError
from ...records.files import digest_value, read_json, write_json
from ...records.manifest import Manifest, read_manifest

_MOST_KEPT = 500


def keep_recipe(recipe: Recipe, manifest: Manifest) -> None:
    """The default cache gets it too, since the folder does not say which cache built it."""
    for path in _places(manifest, recipe.cache):
        with contextlib.suppress(OSError, ValueError):  # a build can do without it
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            is_new = not path.exists()
            write_json(path, recipe)
            if is_new and len(kept := list(path.parent.glob("*.json"))) > _MOST_KEPT:
                for old in sorted(kept, key=lambda file: -file.stat().st_mtime)[_MOST_KEPT:]:
                    old.unlink()


def kept_recipe(manifest: Manifest, cache: str | None = None) -> Recipe | None:
    """Returns the recipe with which this user last built these artifacts, if the cache still has it."""
    for path in _places(manifest, cache):
        with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
            values = read_json(path)
            return msgspec.convert(values, schema(values["model"]["kind"]))
    return None


def recipe_of(out: Path, cache: str | None = None) -> Recipe:
    """Returns the recipe with which this user built the artifacts in `out`."""
    if recipe := kept_recipe(read_manifest(out), cache):
        return recipe
    raise InputError(
        f"Your cache has no recipe for {out}, and one that comes with a folder is never run. Build it here from your "
        "own recipe, or name the cache that built it with --cache."
    )


def _places(manifest: Manifest, cache: str | None) -> list[Path]:
    key = digest_value({target: artifact.sha256 for target, artifact in manifest.artifacts.items()})
    return [folder / "recipes" / f"{key}.json" for folder in dict.fromkeys([cache_folder(cache), cache_folder()])]
