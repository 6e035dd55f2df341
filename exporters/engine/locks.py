"""File locks that the system releases when their holder dies, however it dies."""

import fcntl
import os
import weakref
from pathlib import Path
from typing import IO

_held = weakref.WeakSet[IO[bytes]]()


def lock(path: Path, *, shared: bool = False, wait: bool = True) -> IO[bytes] | None:
    """Close the result to release the lock. None if another holds it and `wait` is false."""
    _held.add(handle := path.open("ab", buffering=0))
    try:
        fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        handle.close()
        return None
    return handle


def _leave_to_parent() -> None:
    """A fork shares its parent's locks, and may outlive the build, as a DataLoader's persistent workers do."""
    for handle in list(_held):
        handle.close()


os.register_at_fork(after_in_child=_leave_to_parent)
