"""The real programs that load our files. `python tools/matrix.py WORK --clients` installs them, and runs these."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import edgebake

PROGRAMS = Path(__file__).with_name("programs")


def client(name):
    """The Python that has this client. With EDGEBAKE_CLIENTS, which names their folder, a missing one is a failure."""
    if name != "ai-edge-litert" and (folder := os.environ.get("EDGEBAKE_CLIENTS")):
        if not (python := Path(folder, name, "bin/python").absolute()).is_file():
            pytest.fail(f"The client {name} is missing. Run `python tools/matrix.py {folder} --clients`.")
        return python
    if not find_spec(name.replace("-", "_").replace(".", "_")):
        pytest.skip(f"the client {name} is not installed")
    return sys.executable


def ask(python, script, *words):
    """What the script prints as JSON."""
    done = subprocess.run([python, "-I", script, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def build_once(lasting_pool, tmp_path_factory):
    def build(*overrides):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("edgebake.engine.scheduler.Pool", lambda size: lasting_pool)
            result = edgebake.build([f"out={tmp_path_factory.mktemp('out')}", *overrides])
        assert result.errors == []
        return result

    return build
