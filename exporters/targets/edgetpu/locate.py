"""Finds a compiler that runs. Planning calls this, so it imports nothing heavy."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ...records.errors import InputError

PROGRAM = "edgetpu_compiler"
PROGRAM_IN_ARCHIVE = Path("usr/bin", PROGRAM)
OLDEST_RELEASE = 16
VERSION_BANNER = re.compile(r"Edge TPU Compiler version (\d+(?:\.\d+)*)")
_PROBE_SECONDS = 20
_REMEDY = (
    "Run `edgebake install edgetpu-compiler` on x86-64 Linux, name a compiler with edgetpu.compiler=PATH, or set "
    "edgetpu.compile=false to get the uncompiled model and a prediction of what would run on the Edge TPU."
)


@dataclass(frozen=True)
class Compiler:
    path: Path
    version: str


def install_folder(cache: Path) -> Path:
    return cache / "tools" / "edgetpu-compiler"


def platform_problem() -> str | None:
    system, machine = platform.system(), platform.machine()
    if system == "Linux" and machine.lower() in ("x86_64", "amd64"):
        return None
    return f"The Edge TPU compiler runs only on x86-64 Linux, and this is {machine} {system}."


def find_compiler(explicit: str | Path | None, cache: Path) -> Compiler:
    """The named compiler, or else the first usable one on PATH or in the cache.

    A program that answers is accepted on any platform, since it may be a wrapper around a container.
    """
    if explicit:
        path = Path(explicit).expanduser()
        candidates = [path if path.exists() else Path(shutil.which(path) or path)]
    else:
        candidates = [Path(found)] if (found := shutil.which(PROGRAM)) else []
        if (installed := install_folder(cache) / PROGRAM_IN_ARCHIVE).exists():
            candidates.append(installed)

    problems = [] if candidates else [f"{PROGRAM} is neither on PATH nor in {install_folder(cache)}."]
    for candidate in candidates:
        try:
            return probe(candidate)
        except InputError as error:
            problems.append(str(error))
    raise InputError(" ".join(filter(None, [*problems, platform_problem(), _REMEDY])))


def probe(path: Path) -> Compiler:
    """Asks the program for its version, and refuses one that is too old."""
    path = path.absolute()
    try:
        answer = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_PROBE_SECONDS,
            check=False,
        ).stdout.decode(errors="replace")
    except OSError as error:
        raise InputError(f"Cannot run {path}: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"{path} --version gave no answer in {_PROBE_SECONDS} s.") from error
    if not (banner := VERSION_BANNER.search(answer)):
        raise InputError(f"{path} is not a working Edge TPU compiler: --version printed {answer.strip()[:200]!r}.")
    if int(banner[1].split(".")[0]) < OLDEST_RELEASE:
        raise InputError(
            f"{path} is version {banner[1]}, which has no time-out or delegate search and maps fewer ops; "
            f"version {OLDEST_RELEASE} is needed."
        )
    return Compiler(path, banner[1])
