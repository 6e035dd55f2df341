"""The conversation with a board, below the level of a build."""

import ast
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import edgebake
from edgebake.data.preprocessing import noise
from edgebake.inference.board.connection import without_arguments
from edgebake.inference.board.program import server_source
from edgebake.inference.board.runner import BoardRunner, find_board
from edgebake.records.errors import BoardError
from tests.clients import boards
from tests.clients.conftest import client
from tests.engine.support import is_running, wait_for

STORED = Path(__file__).parents[1] / "formats/v1_builds/several_inputs"


def runner_on(words, timeout=60):
    local = edgebake.load(STORED, "tflite_int8").runner
    return BoardRunner(words, timeout, find_board(words, 60, False), local.contract, STORED / "model_int8.tflite", None)


def test_the_program_needs_only_python_3_7():
    assert ast.parse(server_source(), feature_version=(3, 7)) and "import edgebake" not in server_source()


@pytest.mark.parametrize("passes_arguments", [True, False])
def test_a_board_gives_the_local_outputs_and_keeps_nothing(tmp_path, passes_arguments):
    script = f"cd {tmp_path}; echo Hello; HOME=. TMPDIR=. {sys.executable}" + ' "$@"' * passes_arguments + "; echo Bye"
    local = edgebake.load(STORED, "tflite_int8").runner
    samples = [noise(local.contract.inputs, seed) for seed in (0, 1)]

    with runner_on(["sh", "-c", script, "sh"]) as runner:
        found = [*map(runner.open(1).run, samples)]

    np.testing.assert_equal(found, [*map(local.run, samples)])
    assert not np.array_equal(found[0][0], found[1][0])
    assert bool(runner.warnings) != passes_arguments
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            'echo "ssh: connect to host ${0#*@}: No route" >&2; exit 255',
            r'status 255. It said: .*host \*\*\*: No route"',
        ),
        ("echo This account is locked.", "account is locked"),
        (f'{sys.executable} -S "$@"', 'said: "ModuleNotFoundError: No module named .numpy."'),
        ("kill -KILL $$", "ended by SIGKILL"),
        ("printf '\\002edgebake {\\n'; cat >/dev/null", "reply is damaged"),
    ],
)
def test_a_command_that_starts_no_board_is_explained(script, message):
    with pytest.raises(BoardError, match=message):
        find_board(["sh", "-c", script, "pi@cam"], 60, False)


@pytest.mark.parametrize("waiting", ["sleep 600", "while sleep 0.05; do echo still here; done"])
def test_a_command_that_hangs_is_ended_with_its_children(tmp_path, waiting):
    with pytest.raises(BoardError, match=r"did not answer for 1 s.*device\.timeout"):
        find_board(["sh", "-c", f"({waiting}) & echo $! > {tmp_path}/pid; wait"], 1, False)

    wait_for(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_a_run_that_hangs_is_given_up(tmp_path):
    with runner_on(shlex.split(boards.board(tmp_path / "board", boards.HANGS))) as runner:
        runner.open(1)._connection._timeout = 0.5  # starting may take longer than that

        with pytest.raises(BoardError, match="stopped answering"):
            runner.run(noise(runner.contract.inputs, 0))


def test_the_fingerprint_follows_the_runtime():
    first, again, other = (
        find_board([str(client(name))], 60, False) for name in ("oldest", "oldest", "tflite-runtime")
    )

    assert first == again and first.fingerprint != other.fingerprint
    assert (first.runtime["version"], first.runtime["python"][:3]) == ("2.7.0", "3.7")


def test_an_error_does_not_repeat_the_commands_arguments():
    words = shlex.split("sshpass -p hunter2 ssh -o ProxyJump=gate.example Pi@cam 'KEY=abc123 python3'")

    said = without_arguments("pi@cam via gate.example: hunter2, abc123; the camera has no python3", words)

    assert said == "*** via ***: ***, ***; the camera has no python3"
