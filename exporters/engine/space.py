"""The room that a store takes: equal files share theirs, and it is counted as the disk counts it."""

import contextlib
import os
import stat
import sys
from pathlib import Path

from ..records.files import digest_file


def share(file: Path, copy: Path, spare: Path) -> None:
    """Makes one file of `file` and the store's `copy`, which is named by their digest. `spare` is a free path."""
    if sys.platform == "win32":  # while one build removes a link there, another cannot open the file by any name
        return
    with contextlib.suppress(OSError):  # such as a file system without hard links
        if file.is_symlink():
            return
        if copy.is_file() and digest_file(copy) == copy.name:
            spare.hardlink_to(copy)
            spare.replace(file)
            spare.unlink(missing_ok=True)  # it stays if the two were one already
        else:
            copy.unlink(missing_ok=True)
            copy.hardlink_to(file)


def room(path: str | Path, counted: set[int]) -> int:
    """Of a file or a whole folder, leaving out the inodes in `counted`, and adding the others to it."""
    try:
        status = os.lstat(path)
        if status.st_ino in counted:
            return 0
        if status.st_nlink > 1:
            counted.add(status.st_ino)
        inside = [entry.path for entry in os.scandir(path)] if stat.S_ISDIR(status.st_mode) else []
    except OSError:  # removed just now
        return 0
    blocks = getattr(status, "st_blocks", 0)  # Windows does not tell
    return max(status.st_size, blocks * 512) + sum(room(other, counted) for other in inside)
