"""Builds with `device.python`. A second Python, with tflite-runtime and no edgebake, stands for the board."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import edgebake
from edgebake.cli.main import main
from edgebake.config.compose import compose
from tests.clients import boards
from tests.clients.boards import board, like_ssh
from tests.clients.conftest import ask, client
from tests.clients.test_mediapipe import UNGATED, yolox
from tests.engine.support import contents, ran, write_onnx
from tests.targets.devices.standin import put_on_path

SECRET = "TOKEN=s3cret-word"


@pytest.fixture(scope="module")
def job(tmp_path_factory, pictures, other_pictures):
    model = write_onnx(tmp_path_factory.mktemp("job") / "net.onnx")
    data = f"calibration.path={pictures}", f"eval.path={other_pictures}"
    return [*model, *data, "targets=[tflite_int8]", "quant=fast", "tflite.oldest_runtime=2.14", "report.samples=0"]


def on(command):
    return f"device.python={command}"


def verdict_of(result, target="tflite_int8"):
    return result.artifacts[target]["verification"]


def test_a_sound_board_passes_and_is_asked_only_what_it_is_next_time(build, job, tmp_path, capsys):
    words = [
        *job,
        on(like_ssh(board(tmp_path / "board"), "printf 'Welcome!\\n{\\nno line end'")),
        "targets=[onnx,tflite_int8]",
    ]
    words += ["gate.max.latency_ms=500"]

    first = build(*words)
    again = build(*words)

    verdict = verdict_of(first)
    device = verdict["device"]
    assert (first.exit_status, verdict["status"], device["status"]) == (0, "passed", "passed")
    assert (verdict["runtime"]["name"], device["runtime"]["name"]) == ("ai-edge-litert", "tflite-runtime")
    assert {check["name"] for check in device["checks"]} >= {"sqnr", "agreement", "gate.max.latency_ms"}
    assert device["metrics"]["agreement_top1"]["value"] == verdict["metrics"]["agreement_top1"]["value"]
    assert device["samples"] == 24 and device["latency_ms"] > 0 and device["memory_bytes"] > 0
    assert "device" not in verdict_of(first, "onnx") and verdict_of(first, "onnx")["status"] == "unverified"
    assert ran(again) == {"board"}
    assert device["name"] in (first.out / "report.html").read_text()
    assert [path.name for path in (tmp_path / "board").iterdir()] == ["sitecustomize.py"]
    assert main(["build", *words, f"out={first.out}"]) == 0
    assert f"The board is {device['name']}, with tflite-runtime 2.14.0" in capsys.readouterr().out


def test_wrong_outputs_fail_although_the_same_command_passed_before(build, job, tmp_path):
    assert build(*job, on(board(tmp_path / "board"))).status == "passed"

    result = build(*job, on(board(tmp_path / "board", boards.WRONG)))

    verdict = verdict_of(result)
    assert (result.exit_status, verdict["status"], verdict["device"]["status"]) == (3, "failed", "failed")
    assert verdict["device"]["metrics"]["agreement_top1"]["value"] < 0.5 < verdict["metrics"]["agreement_top1"]["value"]
    assert "It fails only on the board" in result.errors[0]


def test_the_latency_gate_holds_on_the_board(build, job, tmp_path):
    result = build(*job, on(board(tmp_path / "board", boards.SLOW)), "gate.max.latency_ms=15")

    assert result.exit_status == 3 and verdict_of(result)["device"]["latency_ms"] >= 20
    assert "ms on the board" in result.errors[0]


def test_a_runtime_that_is_too_old_fails_the_file(build, job):
    result = build(*job, on(str(client("oldest"))))

    assert result.exit_status == 3 and "tflite.oldest_runtime=2.7" in result.errors[0]


@pytest.mark.parametrize(
    ("fault", "message"), [(None, "cannot be reached"), (boards.DIES, "lost midway")], ids=["absent", "dies"]
)
def test_the_local_results_stay_when_the_board_is_lost(build, job, tmp_path, fault, message):
    result = build(*job, on(board(tmp_path / "board", fault) if fault else "edgebake-no-such-ssh cam python3"))

    verdict = verdict_of(result)
    assert result.exit_status == 1 and all(message in error for error in result.errors) and result.errors
    assert verdict["status"] == "unverified" and verdict["metrics"]["agreement_top1"]["value"] > 0.5
    assert (result.out / "model_int8.tflite").is_file() and (result.out / "infer.py").is_file()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([on("ssh 'cam python3")], "no closing quotation"),
        ([on(" ")], "names no program"),
        ([on(f"{SECRET} python3")], "Put env first"),
        ([on("python3"), "targets=[onnx]"], r"none of the targets \(onnx\) can be run on a board"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(job, words, message):
    with pytest.raises(edgebake.InputError, match=message):
        edgebake.plan([*job, *words])


@pytest.mark.parametrize(
    "command", ["'/my envs/python' -u", "my\\ env/python", "taskset -c 2,3 sh -c '(python \"$@\")'"]
)
def test_a_command_is_taken_as_it_was_typed(job, command):
    assert compose([*job, on(command)], None).device.python == command


def test_the_tail_runs_on_the_board_too(build, pictures, tmp_path):
    job = [*yolox(tmp_path, pictures), f"calibration.path={pictures}", "targets=[tflite_int8]", "quant=fast", *UNGATED]

    result = build(*job, "head=raw", on(sys.executable))

    assert result.artifacts["tflite_int8"]["contract"]["tail"]
    assert verdict_of(result)["device"]["outputs"] == verdict_of(result)["outputs"] != []


def test_a_sweep_and_tune_choose_by_the_boards_latency(job, warm_workers, tmp_path):
    command = board(tmp_path / "board", boards.SLOW_PER_CHANNEL).replace("env ", f"env {SECRET} ")
    words = [*job, on(command), "gate.min.agreement_top1=0.5"]

    swept = edgebake.sweep(
        [*words, "quant.granularity=channel,tensor", "gate.max.latency_ms=8", f"out={tmp_path}/sweep"]
    )
    tuned = edgebake.tune([*words, "tune.max_latency_ms=8", "tune.trials=1", f"out={tmp_path}/tune"])

    slow, fast = swept.comparison.rows
    assert (slow.status, slow.latency_ms >= 10, fast.is_winner) == ("failed", True, True)
    assert swept.summary()["latency_host"] == verdict_of(swept.winner.build)["device"]["name"]
    assert (tuned.exit_status, tuned.chosen.exceeded, tuned.chosen.row.latency_ms >= 10) == (3, ["latency"], True)
    written = [file for name in ("sweep", "tune") for file in (tmp_path / name).rglob("*") if file.is_file()]
    assert [file for file in written if b"s3cret" in file.read_bytes()] == []
    with pytest.raises(edgebake.InputError, match="cannot be swept"):
        edgebake.sweep([*job, "device.python=one,other"])


def test_a_coral_on_the_board_lets_the_file_pass_and_be_released(build, job, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", monkeypatch)
    words = [*job, "targets=[edgetpu]", "gate.max.latency_ms=500"]
    without = build(*words, on(board(tmp_path / "board")))
    twin = shutil.copy(without.out / "model_edgetpu_cpu.tflite", tmp_path)
    coral = board(tmp_path / "board", boards.CORAL.format(twin=twin)).replace("env ", f"env {SECRET} ")
    words += [f"out={tmp_path / 'release'}", "release.name=net", "release.version=1"]

    (bundle,) = edgebake.make_release([*words, on(coral)]).bundles
    files = contents(bundle.folder)
    timed_again = edgebake.make_release([*words, on(f"env {coral}")])

    assert (without.exit_status, verdict_of(without, "edgetpu")["status"]) == (0, "not_run")
    assert "libedgetpu" in verdict_of(without, "edgetpu")["device"]["reason"]
    verdict = json.loads(files["manifest.json"])["artifacts"]["edgetpu"]["verification"]
    assert (verdict["status"], verdict["device"]["runtime"]["provider"]) == ("passed", "edgetpu")
    assert "mapped_share" in [check["name"] for check in verdict["checks"]]
    assert b"## On the board" in files["MODEL_CARD.md"] and b"on an Edge TPU" in files["MODEL_CARD.md"]
    assert [name for name, content in files.items() if b"s3cret" in content] == []
    assert verdict["device"]["metrics"]["agreement_top1"]["worst"] == []
    assert timed_again.ok and contents(bundle.folder) == files
    assert edgebake.verify(bundle.folder).ok


def test_an_edge_tpu_gets_tflite_runtime_where_litert_is_installed_too(tmp_path):
    (site,) = Path(client("tflite-runtime")).parents[1].glob("lib/*/site-packages/tflite_runtime")
    (tmp_path / site.name).symlink_to(site)
    (tmp_path / "ask.py").write_text(
        f"import json, sys; sys.path.append({str(tmp_path)!r})\n"
        "from edgebake.inference.runtimes.interpreters import describe_interpreter\n"
        "print(json.dumps(describe_interpreter(sys.argv[1] == 'edgetpu')['name']))"
    )

    found = [ask(sys.executable, tmp_path / "ask.py", device) for device in ("cpu", "edgetpu")]

    assert found == ["ai-edge-litert", "tflite-runtime"]
