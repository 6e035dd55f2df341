import json
import zipfile

import pytest

import edgebake
from edgebake.cli.main import main
from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from tests.compiler.quantization.conftest import network
from tests.targets.devices.standin import put_on_path


@pytest.fixture
def npu(build, pictures, other_pictures):
    data = [f"calibration.path={pictures}", f"eval.path={other_pictures}"]
    return lambda *overrides: build(*network("awkward_for_npus"), *data, *overrides)


def test_a_missing_compiler_fails_the_plan(npu, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(edgebake.InputError, match="edgebake install edgetpu-compiler"):
        npu("targets=[edgetpu]")


@pytest.mark.parametrize("setting", ["quant.io=float32", "quant.float_tail=true", "quant.rules=[{op:MEAN}]"])
def test_float_ops_bound_for_an_npu_are_refused(npu, setting):
    with pytest.raises(edgebake.InputError, match="runs integers only"):
        npu("targets=[vela]", setting)


def test_the_prepared_model_has_no_blocker_and_still_verifies(npu, capsys):
    """Without sign splitting, which could take the place of the leaky ReLU that the plain file is blocked by."""
    result = npu("targets=[edgetpu,tflite_int8]", "edgetpu.compile=false", "quant.double_channels=false")
    prepared, plain = result.artifacts["edgetpu"], result.artifacts["tflite_int8"]
    graph = read(result.out / prepared["path"])

    assert result.ok
    assert prepared["analysis"]["blockers"] == []
    assert prepared["analysis"]["ops_mapped"] == prepared["analysis"]["ops_total"]
    assert [a["graph"]["ops"]["DEPTHWISE_CONV_2D"] for a in (plain, prepared)] == [1, 1]
    # Each has one more than the model: the plain file for its upsampling, and the prepared one for a second group.
    assert [a["graph"]["ops"]["CONV_2D"] for a in (plain, prepared)] == [3, 3]
    assert ["TRANSPOSE_CONV" in a["graph"]["ops"] for a in (plain, prepared)] == [False, True]
    assert [op.has_per_channel_weights for op in graph.ops if isinstance(op, ops.FullyConnected)] == [False]
    assert main(["inspect", str(result.out / plain["path"]), "--target", "edgetpu", "--json"]) == 0
    blockers = json.loads(capsys.readouterr().out)["blockers"]
    assert ("LEAKY_RELU", "1") in [(blocker["op"], blocker["module"]) for blocker in blockers]


def test_a_compiled_model_ships_with_its_twin_and_is_not_run_without_a_device(npu, monkeypatch, tmp_path):
    compiler = put_on_path(tmp_path / "bin", monkeypatch)
    result = npu("targets=[edgetpu]", "edgetpu.search_delegate=true", "edgetpu.search_step=5")
    artifact = result.artifacts["edgetpu"]

    assert (result.status, artifact["verification"]["status"]) == ("unverified", "not_run")
    assert artifact["twin"]["verification"]["status"] in ("passed", "unverified")
    assert artifact["edgetpu"]["mapped_share"] == 1
    assert "--search_delegate" in compiler.calls[0]
    with zipfile.ZipFile(result.out / artifact["path"]) as attached:
        assert json.loads(attached.read("edgebake.json")) == artifact["contract"]
    assert edgebake.load(result.out, "edgetpu", twin=True).contract.task == "classify"
    with pytest.raises(edgebake.InputError, match="twin=True"):
        edgebake.load(result.out, "edgetpu")


@pytest.mark.parametrize(("behaviour", "status"), [("nothing", 3), ("partial", 3), ("no_file", 1), ("large", 1)])
def test_a_compile_that_did_not_really_work_fails(npu, monkeypatch, tmp_path, behaviour, status):
    put_on_path(tmp_path / "bin", monkeypatch, behaviour)

    assert npu("targets=[edgetpu]", "edgetpu.min_mapped=0.9").exit_status == status


def test_segments_and_co_compiled_models_are_published(npu, monkeypatch, tmp_path):
    put_on_path(tmp_path / "bin", monkeypatch)
    other = npu("targets=[tflite_int8]", f"out={tmp_path / 'other'}").out / "model_int8.tflite"
    split = npu("targets=[edgetpu]", "edgetpu.segments=2").artifacts["edgetpu"]
    together = npu("targets=[edgetpu]", f"edgetpu.co_compile=[{other}]").artifacts["edgetpu"]

    assert set(split["files"]) == {f"model_segment_{index}_of_2_edgetpu.tflite" for index in range(2)}
    assert set(together["files"]) == {"model_edgetpu.tflite", "model_int8_edgetpu.tflite"}


def test_vela_compiles_every_op_for_the_npu(npu):
    result = npu("targets=[vela]", "vela.accelerator=ethos-u65-256", "vela.min_mapped=1")
    artifact = result.artifacts["vela"]

    assert (result.exit_status, artifact["verification"]["status"]) == (0, "not_run")
    assert (artifact["vela"]["mapped_share"], artifact["vela"]["accelerator"]) == (1, "ethos-u65-256")
    assert artifact["vela"]["estimated_npu_ms"] > 0
    assert artifact["twin"]["verification"]["status"] in ("passed", "unverified")
