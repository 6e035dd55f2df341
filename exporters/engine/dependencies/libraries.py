"""Which copy of a library a worker would import, and what is in it. Nothing here imports the library."""

import base64
import os
import re
import sys
import sysconfig
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from ...records.files import digest_file, digest_value, files_below

_MODULES = {"pillow": "PIL", "scikit-image": "skimage", "ethos-u-vela": "ethosu", "hydra-core": "hydra"}
_EDITABLE_SUFFIXES = (".py", ".yaml")
# Looking at every file of these would slow every build by a fifth. The rest of them counts by its version.
_PARTS_THAT_COUNT = {"torch": "(?:nn|onnx)", "tensorflow": "lite/python", "tf_keras": "src/layers"}
_NATIVE_SUFFIXES = (".so", ".dylib", ".pyd", ".dll")
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_STANDARD_ARCHIVE = str(Path(STANDARD_LIBRARY).with_name(f"python{sys.version_info.major}{sys.version_info.minor}.zip"))
# Whatever comes before the standard library is PYTHONPATH, or this process's own affair.
_INTERPRETERS_PATH = sys.path[sys.path.index(_STANDARD_ARCHIVE) if _STANDARD_ARCHIVE in sys.path else 0 :]
_FINDERS = tuple(sys.meta_path)  # with the hooks of editable installs, and without those that we add


def search_path() -> list[str]:
    """The import path of a worker that starts now."""
    extra = os.environ.get("PYTHONPATH")
    return [*(str(Path(entry).absolute()) for entry in (extra.split(os.pathsep) if extra else ())), *_INTERPRETERS_PATH]


def locate(module: str) -> list[Path]:
    """The file of a top-level module, or the folders of a package."""
    for finder in _FINDERS:
        spec = PathFinder.find_spec(module, search_path()) if finder is PathFinder else finder.find_spec(module, None)
        if spec:
            places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
            return [Path(place) for place in places]
    return []


def as_prefix(path: Path | str) -> str:
    """Spells a path so that those at or below it start with it: with slashes, and on Windows in lower case."""
    return os.path.normcase(path).replace(os.sep, "/") + "/"


def is_installed(path: Path | str) -> bool:
    return "/site-packages/" in (spelled := as_prefix(path)) or "/dist-packages/" in spelled


def module_of(distribution: str) -> str:
    return _MODULES.get(distribution, distribution.replace("-", "_"))


def providers(place: Path) -> list[Path]:
    """The .dist-info folders of whatever installed this module. onnxruntime-gpu installs `onnxruntime`, for one."""
    module = place.name.partition(".")[0]
    names = (module.lower(), *(name.replace("-", "_") for name, known in _MODULES.items() if known == module))
    listed = sorted(name for name in os.listdir(place.parent) if name.endswith(".dist-info"))  # noqa: PTH208 (speed)
    starts = tuple(own + mark for own in names for mark in "-_")
    likely = [name for name in listed if name.lower().startswith(starts)]
    if len(likely) == 1 and likely[0].lower().partition("-")[0] in names:
        return [place.parent / likely[0]]
    for candidates in (likely, listed):
        if found := [place.parent / name for name in candidates if _lists(place.parent / name / "RECORD", place)]:
            return found
    return [place.parent / name for name in likely if not (place.parent / name / "RECORD").exists()]


def _lists(record: Path, place: Path) -> bool:
    return (
        record.is_file() and f"\n{place.name}{'/' if place.is_dir() else ','}".encode() in b"\n" + record.read_bytes()
    )


def find_distribution(name: str) -> metadata.Distribution | None:
    """It, or the variant of it that is installed in its place."""
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        found = [folder for place in locate(module_of(name)) if is_installed(place) for folder in providers(place)]
        return metadata.Distribution.at(found[0]) if found else None


def has_native_code(place: Path) -> bool:
    listings = (folder / "RECORD" for folder in providers(place))
    return any(
        f"{suffix}," in file.read_text("utf-8") for file in listings if file.exists() for suffix in _NATIVE_SUFFIXES
    )


def library_digest(module: str) -> str | None:
    """Tells a fork, an editable install and an edit in place from the release whose version they carry."""
    return digest_value([_content(place) for place in places]) if (places := locate(module)) else None


def _content(place: Path) -> object:
    if not place.exists():  # in an archive, or the placeholder of an import hook
        return None
    records = [folder / "RECORD" for folder in providers(place)] if is_installed(place) else []
    if records and all(record.is_file() for record in records):
        return [_installed_content(record, place.name) for record in records]
    files = files_below(place) if place.is_dir() else {place.name: place}
    return {
        name: digest_file(file) for name, file in files.items() if name.endswith(_EDITABLE_SUFFIXES + _NATIVE_SUFFIXES)
    }


def _installed_content(record: Path, package: str) -> object:
    """Only files that were touched since the installation are read."""
    listing = record.read_bytes()
    if parts := _PARTS_THAT_COUNT.get(package):
        listing = b"".join(re.findall(f"\n{package}/{parts}/.*".encode(), listing))
    lines, installed_at, edited = _listed_files(listing.decode()), record.stat().st_mtime_ns, {}
    root = f"{record.parent.parent}/"
    for line in lines:
        name, listed, size = line.rsplit(",", 2)
        if name.endswith(_EDITABLE_SUFFIXES):
            try:
                status = os.stat(root + name)  # noqa: PTH116 (thousands of them, in every build)
                if status.st_mtime_ns > installed_at or str(status.st_size) != size:
                    digest = digest_file(Path(root + name))
                    if f"sha256={base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip('=')}" != listed:
                        edited[name] = digest
            except OSError:
                edited[name] = ""
    return [record.parent.name.lower(), "\n".join(lines), edited]


def _listed_files(record: str) -> list[str]:
    """A wheel's file digests, less the lines that depend on where and how it was installed."""
    lines = [line for line in record.splitlines() if "sha256=" in line and not line.startswith(("../", "/"))]
    return sorted(line for line in lines if ".dist-info/" not in line and ".pyc," not in line)
