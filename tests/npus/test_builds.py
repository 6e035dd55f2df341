"""Whole builds of rknn and qnn, in the makers' simulators."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.writer.writing import to_onnx
from edgebake.records.contract import Contract, Tensor
from edgebake.targets.qnn import compiler as qnn
from edgebake.targets.qnn.chips import FLAGSHIPS, Chip
from edgebake.targets.rknn.compiler import DIALECT, KEEP_SCALES, run_toolkit
from edgebake.targets.rknn.locate import find_toolkit
from edgebake.targets.rknn.simulator import simulator
from tests.compiler.conversion.helpers import assert_passed
from tests.compiler.lowering.test_ops import net
from tests.compiler.onnx_writer.test_forms import example, graph_of
from tests.compiler.onnx_writer.test_onnx_int8 import SAMPLES, WEIGHTS, centred_layer
from tests.conftest import CLASSIFIER


@pytest.fixture
def classifier(rknn_python, pictures, other_pictures):
    job = [word for word in CLASSIFIER if word != "input=unit"] + ["input=imagenet", "quant.search=false"]
    job += [f"calibration.path={pictures}", f"eval.path={other_pictures}", f"rknn.python={rknn_python}"]
    return [*job, "targets=[rknn,qnn]"]


@pytest.fixture
def built(build, rknn_python, tmp_path):
    def run(body, *overrides, inputs=None, opset=18):
        inputs = inputs or {"x": SAMPLES}
        model = net(body, {name: samples[0] for name, samples in inputs.items()}, opset, wide=(4, 8, 1, 1), **WEIGHTS)[
            0
        ]
        onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "net.onnx")
        np.savez(tmp_path / "samples.npz", **inputs)
        job = ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", f"calibration.path={tmp_path / 'samples.npz'}"]
        job += ["calibration.count=20", "quant.search=false", f"rknn.python={rknn_python}", "targets=[rknn,qnn]"]
        return build(*job, *overrides)

    return run


def assert_as_good_as_the_twins(result):
    assert_passed(result)
    for target, artifact in result.artifacts.items():
        pairs = zip(artifact["verification"]["outputs"], artifact["twin"]["verification"]["outputs"], strict=True)
        assert {ours["name"]: target for ours, twin in pairs if ours["sqnr_db"] < twin["sqnr_db"] - 6} == {}


def test_a_classifier_passes_and_the_verdict_is_called_a_simulators(build, classifier, other_pictures):
    result = build(*classifier)

    assert_as_good_as_the_twins(result)
    for artifact in result.artifacts.values():
        verdict = artifact["verification"]
        assert "simulator" in verdict["runtime"]["simulator"]
        assert "simulator" not in artifact["twin"]["verification"]["runtime"]
        assert [check["status"] for check in verdict["checks"] if check["name"] == "device"] == ["skipped"]
        assert artifact["npu"]["mapped_share"] == 1
    assert (result.out / "model.rknn").read_bytes()[:4] == b"RKNN"
    assert result.artifacts["rknn"]["contract"]["inputs"][0]["shape"] == [1, 32, 32, 3]
    assert [node.op_type for node in onnx.load(result.out / "model_qnn.onnx").graph.node] == ["EPContext"]
    assert "in a simulator" in (result.out / "report.html").read_text()
    picture = next(other_pictures.iterdir())
    found = [edgebake.load(result.out, t, twin=twin).predict(picture) for t, twin in (("qnn", False), ("rknn", True))]
    np.testing.assert_allclose(*(each["pred_scores"] for each in found), atol=0.03)
    with pytest.raises(edgebake.InputError, match="twin=True"):
        edgebake.load(result.out, "rknn")
    assert all(stage.cached for stage in build(*classifier).stages)


def test_a_simulator_is_never_timed(build, classifier):
    result = build(*classifier, "gate.max.latency_ms=100000")

    for artifact in result.artifacts.values():
        assert any("cannot time the file" in doubt["text"] for doubt in artifact["verification"]["doubts"])


def test_a_release_is_verified_and_serves_as_a_baseline(build, classifier, cli, tmp_path):
    recipe = [*classifier, "release.version=1", "release.name=net", "release.golden=1", "release.allow_unverified=true"]
    released = cli("release", *recipe, "--json")
    assert released.returncode == 0, released.stderr
    (bundle,) = tmp_path.rglob("net-1.tar.gz")

    verified = cli("verify", bundle, "--json")
    statuses = {check["name"]: check["status"] for check in json.loads(verified.stdout)["checks"]}
    assert (statuses["qnn"], statuses["rknn_twin"], statuses["rknn"]) == ("passed", "passed", "not_run")
    result = build(*classifier, "calibration.count=20", f"baseline={bundle}")
    assert result.errors == []
    assert {name: own.by_twin for name, own in result.record.baseline.artifacts.items()} == {"rknn": True, "qnn": False}


def test_several_inputs_attention_and_a_float_tail(built):
    body = """c = Conv(x, pointwise, b) t = Transpose<perm=[0,1,3,2]>(c) s = MatMul(c, t) a = Softmax(s)
        m = MatMul(a, c) g = Gelu(m) p = PRelu(g, slope) y0 = Add(p, row)
        u = Resize<nearest_mode="floor">(c, , twice) v = Resize(x, , twice)
        y1 = Concat<axis=1>(u, v) h = Tanh(c) y2 = Cos(h) y3 = Conv(y1, wide) y4 = Conv(y3, w)"""

    result = built(body, opset=20, inputs={"x": SAMPLES, "row": SAMPLES[:, :, 0, 0]})

    assert_as_good_as_the_twins(result)
    assert [entry["op"] for entry in result.artifacts["rknn"]["npu"]["unmapped"]] == ["Cos"]


def test_an_op_that_an_npu_lacks_is_named(built):
    result = built("c = Conv(x, pointwise, b) t = Tanh(c) y = Mod<fmod=1>(t, half)", "rknn.min_mapped=0")

    (error,) = result.errors
    assert "Hexagon v73 NPU cannot run this model. FLOOR_MOD at block.2" in error
    verdict = result.artifacts["rknn"]["verification"]
    assert any("no kernel" in doubt["text"] for doubt in verdict["doubts"])


def test_rockchips_simulator_computes_with_our_very_scales(rknn_python, tmp_path):
    graph, x = centred_layer()
    onnx.save(model := to_onnx(graph, dialect=DIALECT), tmp_path / "net.onnx")
    (wanted,) = evaluate(model, [x]).values()
    contract = Contract([Tensor("x", list(x.shape), permutation=[0, 2, 3, 1])], [Tensor("y", list(wanted.shape))], [])
    config = {"target_platform": "rk3588", **KEEP_SCALES}

    with simulator(find_toolkit(rknn_python), tmp_path / "net.onnx", config, contract) as runner:
        np.testing.assert_allclose(runner.run([x])[0], wanted, atol=1e-5)


def test_silu_keeps_both_its_roundings_unless_it_may_be_fused(build, classifier):
    results = (build(*classifier, "targets=[rknn]", f"rknn.fuse_silu={fuses}") for fuses in (False, True))

    apart, fused = (result.artifacts["rknn"]["npu"]["ops_total"] for result in results)
    assert apart == fused + 1


def test_joining_a_detectors_rows_does_not_swell_the_file(rknn_python, tmp_path):
    tables = [np.zeros((1, rows, 4), np.float32) for rows in (1500, 350)]
    onnx.save(to_onnx(graph_of(*example(ops.Concatenation, *tables, axis=1)), dialect=DIALECT), tmp_path / "net.onnx")
    config = {"target_platform": "rk3588", **KEEP_SCALES}

    run_toolkit(find_toolkit(rknn_python), tmp_path / "net.onnx", config, tmp_path / "net.rknn")

    assert (tmp_path / "net.rknn").stat().st_size < 1850**2 / 10


def integer_chain(*kinds):
    graph = Graph()
    graph.inputs = graph.outputs = [graph.new_value((1, 8, 8, 4), Quantization("int8", 0.1), "x")]
    for number, kind in enumerate(kinds):
        graph.outputs = [kind(Builder(graph), *graph.outputs)]
        graph.outputs[0].name = f"step{number}"
    return graph


def tanh(builder, x):
    return builder.add(ops.Tanh([x]))


def squared_difference(builder, x):
    """Its difference is not quantized, and needs float16."""
    return builder.add(ops.SquaredDifference([x, tanh(builder, x)]))


def product(builder, x):
    return builder.add(ops.ReduceProd([x, builder.constant([3])], keep_dims=True))


@pytest.mark.parametrize(
    ("step", "said"),
    [(product, "ReduceProd at step1: .*not supported"), (squared_difference, "SQUARED_DIFFERENCE at step1: ")],
)
def test_what_only_the_provider_knows_to_refuse_is_named_too(step, said):
    graph = integer_chain(tanh, step, tanh)

    with pytest.raises(edgebake.StageError, match=said):
        raise qnn.diagnose(qnn.try_compiling(to_onnx(graph), Chip(73)), [graph], Chip(73))


def test_an_unknown_chip_is_not_blamed_on_the_model():
    graph, chip = integer_chain(tanh), Chip(73, 9999)

    assert "qnn.soc_model" in str(qnn.diagnose(qnn.try_compiling(to_onnx(graph), chip), [graph], chip))


@pytest.mark.parametrize("arch", FLAGSHIPS)
def test_each_hexagon_is_compiled_for(arch):
    for chip in (Chip(arch), Chip(arch, FLAGSHIPS[arch][1])):
        assert qnn.try_compiling(to_onnx(integer_chain(tanh)), chip).compiled


def test_a_small_rockchip_takes_the_classifier(build, classifier):
    result = build(*classifier, "targets=[rknn]", "rknn.platform=rv1106")

    assert_as_good_as_the_twins(result)
    assert result.artifacts["rknn"]["npu"]["device"] == "RV1106 NPU"


def test_neither_toolchain_opens_a_network_connection(classifier, tmp_path):
    command = ["strace", "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", trace := tmp_path / "trace"]
    build = [sys.executable, "-m", "edgebake", "build", *classifier, "rknn.platform=rk3566", "qnn.htp_arch=75"]
    subprocess.run([*command, *build], cwd=tmp_path, check=True)

    assert "AF_INET" not in trace.read_text()
