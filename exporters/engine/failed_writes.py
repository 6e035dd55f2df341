"""Notices that a stage could not write a file, even if it caught the error and went on.

Stages and converters fall back to other methods when something raises. What they make then must not be cached.
"""

import errno
import os
import signal
import sys

_FULL = "The disk is full. Make room, such as with `edgebake cache prune`."
_TOO_LARGE = "A file is larger than this process may write. Raise `ulimit -f`, or name another disk with cache=DIR."
# By the words in which the system reports them.
_PROBLEMS = {os.strerror(errno.ENOSPC): _FULL, os.strerror(errno.EFBIG): _TOO_LARGE}
if sys.platform == "win32":
    import ctypes

    _PROBLEMS[ctypes.FormatError(112).rstrip(".")] = _FULL  # ERROR_DISK_FULL
else:
    _PROBLEMS[os.strerror(errno.EDQUOT)] = _FULL


class FailedWrites:
    """Make one as a stage starts."""

    def __init__(self) -> None:
        self._signalled: list[str] = []
        if sys.platform != "win32":
            signal.signal(signal.SIGXFSZ, lambda *_: self._signalled.append(os.strerror(errno.EFBIG)))

    def problem(self, *messages: str) -> str | None:
        """What kept the stage from writing, if anything did. A full disk sends no signal, so its `messages` tell."""
        said = "\n".join([*self._signalled, *messages])
        return next((problem for words, problem in _PROBLEMS.items() if words in said), None)
