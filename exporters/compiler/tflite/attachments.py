"""Files in a zip appended to a .tflite. Runtimes ignore it, and the flatbuffer's own bytes stay as they are."""

import zipfile
from pathlib import Path

_EPOCH = (1980, 1, 1, 0, 0, 0)


def attach(model: Path, files: dict[str, str]) -> None:
    """Appends these files to the model, in front of any that are there, since some readers take only the first."""
    entries = {name: text.encode() for name, text in files.items()}
    if zipfile.is_zipfile(model):
        with zipfile.ZipFile(model) as archive:
            start = min(info.header_offset for info in archive.infolist())
            entries |= {name: archive.read(name) for name in archive.namelist() if name not in entries}
        with model.open("r+b") as stream:
            stream.truncate(start)
    with zipfile.ZipFile(model, "a") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name, _EPOCH), content)
