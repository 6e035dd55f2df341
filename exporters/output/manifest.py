"""OUT/manifest.json."""

from pathlib import Path
from typing import Any

from edgebake.errors import InputError, suggest
from edgebake.files import digest_path, is_inside, read_json

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
REPORT = "report.html"


def read_manifest(out: Path) -> dict[str, Any]:
    try:
        manifest = read_json(out / MANIFEST)
        version, _ = int(manifest["format_version"]), manifest["artifacts"].items()
    except OSError as error:
        remedy = "Unpack it first." if out.is_file() else "Name a folder that `edgebake build out=DIR` wrote."
        raise InputError(f"{out} has no readable {MANIFEST}. {remedy}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{out / MANIFEST} is damaged, or is not edgebake's. Build again.") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{out} has format version {version}, and this edgebake reads {FORMAT_VERSION}. Upgrade it.")
    return manifest


def read_artifact(out: Path, target: str, *, twin: bool = False) -> dict[str, Any]:
    """Its entry, once its file is known to be the one that was verified."""
    artifacts = read_manifest(out)["artifacts"]
    if target not in artifacts:
        remedy = suggest(target, artifacts) if artifacts else "Its build failed; see its logs."
        raise InputError(f"{out} has no '{target}'. {remedy}")
    artifact = artifacts[target].get("twin", artifacts[target]) if twin else artifacts[target]
    if not is_inside(artifact["path"]):
        raise InputError(f"{out / MANIFEST} names {artifact['path']}, which is outside its folder. Build again.")
    path = out / artifact["path"]
    if not path.exists() or digest_path(path) != artifact["sha256"]:
        raise InputError(f"{path} is {'not the file that was built' if path.exists() else 'missing'}. Build again.")
    return artifact
