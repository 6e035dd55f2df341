"""Checks the Python that has rknn-toolkit2. Planning calls this, so the toolkit is not imported."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ...records.errors import InputError
from ...records.machine import describe_system

DISTRIBUTION = "rknn-toolkit2"
_PROBE_SECONDS = 60
_INSTALL = f'-m pip install {DISTRIBUTION} "setuptools<81"'
_MAKE_ONE = (
    f"It needs older libraries than edgebake, so make an environment for it: `python3 -m venv rknn && "
    f"rknn/bin/python {_INSTALL}`. Then set rknn.python=rknn/bin/python."
)
# The toolkit computes with the other libraries, so their versions shape its results too.
_PROBE = f"""
import importlib.metadata as metadata, importlib.util, json
versions = {{}}
for name in ("{DISTRIBUTION}", "numpy", "onnx", "onnxruntime", "torch"):
    try:
        versions[name] = metadata.version(name)
    except metadata.PackageNotFoundError:
        pass
print(json.dumps([versions, bool(importlib.util.find_spec("pkg_resources"))]))
"""


@dataclass(frozen=True)
class Toolkit:
    python: str
    versions: dict[str, str]  # by distribution

    @property
    def version(self) -> str:
        return self.versions[DISTRIBUTION]


def environment() -> dict[str, str]:
    """Returns the variables for that Python. It must not import our libraries, and ONNX Runtime must send nothing."""
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    return kept | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}


def find_toolkit(python: str | None) -> Toolkit:
    """Asks a Python what it has installed, and raises InputError if it cannot run the toolkit."""
    if sys.platform != "linux":
        raise InputError(
            f"The rknn target needs {DISTRIBUTION}, which runs only on Linux, and this is {describe_system()}. "
            "Build that target on Linux, such as in WSL or a container."
        )
    if not python:
        raise InputError(f"The rknn target needs {DISTRIBUTION}, and rknn.python is not set. {_MAKE_ONE}")
    if Path(python).is_dir():
        raise InputError(f"rknn.python: {python} is a folder. Name its interpreter, as in {python}/bin/python.")
    try:
        answer = subprocess.run(
            [python, "-c", _PROBE],
            cwd="/",  # the working folder would be on its import path
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
        versions, has_pkg_resources = json.loads(answer.stdout.splitlines()[-1])
    except OSError as error:
        raise InputError(f"rknn.python: cannot run {python}: {error.strerror}. Give the path of a Python.") from error
    except (subprocess.TimeoutExpired, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"rknn.python: {python} does not seem to be Python 3.8 or later. Give the path of the Python that has "
            f"{DISTRIBUTION}."
        ) from error
    if DISTRIBUTION not in versions:
        raise InputError(f"rknn.python: {python} has no {DISTRIBUTION}. {_MAKE_ONE}")
    if not has_pkg_resources:
        raise InputError(
            f"rknn.python: {DISTRIBUTION} imports pkg_resources, which {python} lacks. Run `{python} {_INSTALL}`."
        )
    return Toolkit(python, versions)
