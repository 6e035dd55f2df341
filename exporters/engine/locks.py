"""File locks that the system releases when their holder dies, however it dies."""

import os
import sys
import weakref
from pathlib import Path
from typing import IO

from portalocker import LOCK_EX, LOCK_NB, LOCK_SH, AlreadyLocked, LockException
from portalocker import portalocker as lockers

_held = weakref.WeakSet[IO[bytes]]()


def lock(path: Path, *, shared: bool = False, wait: bool = True) -> IO[bytes] | None:
    """Close the result to release the lock. None if another holds it and `wait` is false."""
    _held.add(handle := path.open("ab", buffering=0))
    kind = LOCK_SH if shared else LOCK_EX
    try:
        _locker.lock(handle, kind if wait else kind | LOCK_NB)
    except LockException as error:
        handle.close()
        if isinstance(error, AlreadyLocked):
            return None
        # Callers report a file system without locks as they do any other OSError.
        raise OSError(getattr(error.__cause__, "errno", None), error.strerror, str(path)) from error
    return handle


def _leave_to_parent() -> None:
    """A fork shares its parent's locks, and may outlive the build, as a DataLoader's persistent workers do."""
    for handle in list(_held):
        handle.close()


if sys.platform == "win32":
    _locker = lockers.Win32Locker()  # the default there stops waiting after ten seconds
else:
    _locker = lockers.FlockLocker()
    os.register_at_fork(after_in_child=_leave_to_parent)
