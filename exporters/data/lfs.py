"""Recognizes the few lines of text that a checkout without Git LFS leaves in place of a large file."""

from pathlib import Path

from ..records.errors import InputError

_LFS_POINTER_START = b"version https://git-lfs."


def refuse_lfs_pointer(path: Path) -> None:
    """Raises if the file is a Git LFS pointer. Whatever else is wrong with it is left for its reader to explain."""
    try:
        if not path.is_file():  # reading a pipe would use up its start
            return
        with path.open("rb") as stream:
            start = stream.read(len(_LFS_POINTER_START))
    except (OSError, ValueError):
        return
    if start == _LFS_POINTER_START:
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")
