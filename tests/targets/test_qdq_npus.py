"""What the targets rknn and qnn do without their toolchains. tests/npus runs the real ones."""

import json
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import edgebake
from edgebake.cli.main import main
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.data.preprocessing import to_input
from edgebake.engine import extras
from edgebake.inference.runtimes import qnn
from edgebake.inference.runtimes.runner import encode_inputs
from edgebake.records.contract import Contract, Preprocessing, Tensor
from edgebake.records.errors import NotRunnable
from edgebake.records.manifest import Released, read_manifest
from edgebake.records.verdict import SIMULATOR
from edgebake.targets.devices.qdq import require_taken, traced
from edgebake.targets.qnn.support import HEXAGON
from edgebake.targets.rknn import log
from edgebake.targets.rknn.compiler import as_on_board, kernel_check
from edgebake.targets.rknn.locate import environment
from edgebake.targets.rknn.support import ROCKCHIP
from edgebake.workflows.release.card import model_card
from edgebake.workflows.report.decision import decide
from edgebake.workflows.report.rows import Row
from tests.conftest import CLASSIFIER

JOB = [*CLASSIFIER, "calibration.sample_data=true"]
# In the form that rknn-toolkit2 2.5 prints.
LOG = """\x1b[1;33mW\x1b[0m \x1b[1;33mYou can add disable_rules=['fuse_attention'] in rknn.config()\x1b[0m
No lowering found for: head/Sign/Sign, node type = Sign, use CustomOperatorLower instead.
D RKNN: [10:00]        Network Layer Information Table
D RKNN: [10:00] ID   OpType         DataType Target InputShape     OutputShape  Cycles   RW(KB)  FullName
D RKNN: [10:00] 0    InputOperator  INT8     CPU    \\              (1,3,8,8)    0/0/0    0       InputOperator:x
D RKNN: [10:00] 1    Conv           INT8     NPU    (1,3,8,8),(4)  (1,4,8,8)    9/9/9    3       Conv:my stem/Conv
D RKNN: [10:00] 2    Sign           FLOAT16  CPU    (1,4,8,8)      (1,4,8,8)    0/0/0    1       Sign:head/Sign/Sign
D RKNN: [10:00] 3    OutputOperator FLOAT16  CPU    (1,4,8,8)      \\            0/0/0    1       OutputOperator:y
D RKNN: [10:00] 1    Conv           x        INT8   NC1HWC2        (1,3,8,8)    | 0x00000000 0x00000100
E RKNN: [10:00] Something is wrong
ValueError: the last words
"""


def refusal(*overrides):
    with pytest.raises(edgebake.InputError) as raised:
        edgebake.plan([*JOB, *overrides])
    return str(raised.value)


def chain(*kinds):
    """A float graph of these ops in turn, whose results are named head/NAME."""
    graph = Graph()
    graph.inputs = graph.outputs = [graph.new_value((1, 4), "float32", "x")]
    for kind in kinds:
        builder, (x,) = Builder(graph), graph.outputs
        others = [builder.constant([1])] if issubclass(kind, ops.Reduction) else [x] * issubclass(kind, ops.Binary)
        graph.outputs = [builder.add(kind([x, *others]))]
        graph.outputs[0].name = f"head/{kind.__name__}"
    return graph


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([], "rknn.python is not set. It needs older libraries"),
        ([f"rknn.python={sys.executable}"], "has no rknn-toolkit2"),
        ([f"rknn.python={Path(sys.executable).parents[1]}"], "is a folder. Name its interpreter"),
        (["rknn.python=no/such/python"], "cannot run"),
        (["rknn.python=/bin/true"], "does not seem to be Python"),
        (["rknn.platform=rk3399"], "rk3588"),
        (["quant.rules=[{op:ADD,precision:int16}]"], "no 16-bit activations"),
    ],
)
def test_rknn_refuses_what_it_cannot_use_before_any_work(overrides, said):
    assert said in refusal("targets=[rknn]", *overrides)


def test_a_toolkit_whose_setuptools_is_too_new_is_refused_with_the_remedy(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (listed := next(tmp_path.glob("lib/*/site-packages")) / "rknn_toolkit2-2.5.0.dist-info").mkdir()
    (listed / "METADATA").write_text("Name: rknn-toolkit2\nVersion: 2.5.0\n")

    assert '"setuptools<81"' in refusal("targets=[rknn]", f"rknn.python={tmp_path / 'bin/python'}")


def test_the_toolkits_python_gets_no_telemetry_and_none_of_our_libraries(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setenv("PYTHONPATH", "ours")

    assert (environment()["ORT_DISABLE_TELEMETRY"], environment().get("PYTHONPATH")) == ("1", None)


@pytest.mark.parametrize(
    ("version", "overrides", "said"),
    [
        (None, [], "qnn needs onnxruntime_qnn"),
        ("2.7.0", ["qnn.htp_arch=74"], "qnn.htp_arch cannot be 74. Choose from: 68, 69, 73"),
        ("2.7.0", ["quant.rules=[{op:ADD,precision:int16}]"], "no signed 16-bit activations"),
    ],
)
def test_qnn_refuses_what_it_cannot_use_before_any_work(monkeypatch, version, overrides, said):
    real = extras.tool_version
    monkeypatch.setattr(extras, "tool_version", lambda name: version if name == "onnxruntime_qnn" else real(name))

    assert said in refusal("targets=[qnn]", *overrides)


def test_loading_without_the_provider_points_to_the_twin(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    qnn._provider.cache_clear()

    with pytest.raises(NotRunnable, match=r"pip install onnxruntime-qnn.*twin=True"):
        qnn.QnnRunner(Path("model_qnn.onnx"), Contract([], [], []))


def test_ops_that_a_table_lacks_are_named_with_their_places():
    graph = chain(ops.Tanh, ops.FloorMod, ops.FloorMod, ops.ReduceProd)

    with pytest.raises(edgebake.StageError) as raised:
        require_taken("NPU", HEXAGON, [chain(ops.Tanh), graph])

    said = str(raised.value)
    assert "FLOOR_MOD at head/FloorMod and 1 more" in said and "REDUCE_PROD at head/ReduceProd" in said
    assert "TANH" not in said and said.count("model.outputs") == 1
    require_taken("NPU", ROCKCHIP, [graph])  # which leaves them to the board's CPU


def test_a_toolchains_node_is_traced_to_the_op_with_the_longest_such_name():
    graph = chain(ops.Tanh, ops.Exp)
    graph.ops[0].result.name = "head"

    assert traced([graph], "Exp", "head/Exp/Exp_token_7", "")["tensor"] == "head/Exp"
    assert traced([graph], "Transpose", "Transpose_token_3", "")["tensor"] == "Transpose_token_3"


@pytest.mark.parametrize(("target", "mapped", "rejected"), [("rknn", 2, False), ("qnn", 0, True)])
def test_inspect_predicts_the_fit(tmp_path, capsys, target, mapped, rejected):
    (file := tmp_path / "net.tflite").write_bytes(to_bytes(chain(ops.Tanh, ops.Exp, ops.Logistic, ops.ReduceProd)))

    assert main(["inspect", str(file), "--target", target, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["ops_mapped"], found["rejected"]) == (mapped, rejected)
    assert main(["inspect", str(file), "--target", target]) == 0
    assert "REDUCE_PROD in" in capsys.readouterr().out


@pytest.mark.parametrize("table", [ROCKCHIP, HEXAGON])
def test_sixteen_bits_are_refused_by_name(table):
    graph = chain(ops.Tanh)
    graph.inputs[0].retype(Quantization("int16", 0.01))

    with pytest.raises(edgebake.StageError, match=r"TANH at head/Tanh: .*16-bit"):
        require_taken("NPU", table, [graph])


def test_the_toolkits_log_is_read():
    assert log.layers(LOG) == [("Conv", "my stem/Conv", True), ("Sign", "head/Sign/Sign", False)]
    assert log.broken_rule(LOG) == "fuse_attention"
    assert log.errors(LOG).splitlines() == ["E RKNN: [10:00] Something is wrong", "ValueError: the last words"]


def test_an_op_that_only_the_simulator_is_sure_to_have_leaves_a_doubt():
    doubted, sound = (kernel_check(printed, [chain(ops.Sign)]) for printed in (LOG, LOG.replace("No lowering", "")))

    assert doubted.doubt and "Sign at head/Sign" in doubted.reason
    assert (sound.status, sound.doubt) == ("passed", None)


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_the_board_takes_pixels_and_the_toolkit_turns_them_into_the_twins_input(layout, folded):
    how = Preprocessing([4, 6], layout=layout, bgr=True, mean=[0.4, 0.5, 0.6], std=[0.25], folded=folded)
    tensor = Tensor("x", [1, 3, 4, 6], permutation=None if layout == "nchw" else [0, 3, 1, 2])
    twin, pixels = Contract([tensor], [], [], preprocessing=how), np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    sample = [to_input(pixels, how)]

    contract, settings = as_on_board(twin)

    (given,), (wanted,) = encode_inputs(sample, contract), encode_inputs(sample, twin)
    np.testing.assert_allclose(given[0], pixels[..., ::-1], atol=1e-4)
    normalized = (given - settings["mean_values"][0]) / settings["std_values"][0]
    np.testing.assert_allclose(normalized.transpose(0, 3, 1, 2), wanted, atol=1e-5)


def test_other_inputs_are_only_made_channel_last():
    contract, settings = as_on_board(Contract([Tensor("x", [1, 2, 5, 7]), Tensor("state", [1, 9])], [], []))

    assert ([(t.shape, t.source_shape) for t in contract.inputs], settings) == (
        [([1, 5, 7, 2], [1, 2, 5, 7]), ([1, 9], [1, 9])],
        {},
    )


def test_a_simulators_verdict_is_called_that():
    manifest = read_manifest(Path(__file__).parents[1] / "formats/v1/out")
    assert "simulator" not in model_card(manifest, release := Released(1, "net", "1", ""), False)

    (artifact := manifest.artifacts["onnx"]).verification.runtime = {"name": "it", SIMULATOR: "a maker's simulator"}

    assert "Only a simulator has run model.onnx." in decide(manifest).sentence
    assert "passed (simulator)" in model_card(manifest, release, False).replace("\\", "")
    assert Row({}, "passed").fill(artifact).simulator == "a maker's simulator"
