import json
import subprocess
import sys
from pathlib import Path

import pytest

from edgebake.compiler.ir.op import DEFINITIONS
from edgebake.engine.pool import worker_environment


@pytest.fixture(scope="module")
def trials():
    command = [sys.executable, "-m", "tests.compiler.conversion.writer_trials"]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], env=worker_environment(), capture_output=True)
    assert run.returncode == 0, run.stderr.decode()[-2000:]
    return json.loads(run.stdout.splitlines()[-1])


def test_every_op_has_an_example(trials):
    assert sorted(DEFINITIONS.keys() - set(trials["tried"])) == []


def test_each_example_equals_litert_and_has_only_ops_that_may_be_run(trials):
    assert trials["wrong"] == []


def test_a_flex_op_becomes_the_op_that_it_wraps(trials):
    assert trials["flex_error"] < 1e-5
