"""The Git commit that a release is made from."""

import re
import subprocess


def source_commit() -> tuple[str | None, bool]:
    """Returns the commit of the working folder's repository, if any, and whether tracked files differ from it."""
    commit = _git("rev-parse", "--verify", "HEAD")
    if not re.fullmatch(r"[0-9a-f]{40,64}", commit):
        return None, False
    return commit, bool(_git("status", "--porcelain", "--untracked-files=no"))


def _git(*words: str) -> str:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
    try:
        return subprocess.run(command, capture_output=True, errors="replace", timeout=60, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
