import numpy as np
import pytest

import edgebake
from edgebake.data.samples import read_samples
from edgebake.records.contract import Contract
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe

LEAKY_SUM = """<ir_version: 8, opset_import: ["": 17]>
leaky (float[1,4] x, float[1,4] memory) => (float[1,4] y, float[1,4] later) {
    kept = Mul(memory, leak)
    later = Add(kept, x)
    y = MatMul(later, w)
}"""
REWRITE = """
def forget_faster(graph):
    (leak,) = (t for node in graph.nodes for t in node.inputs if t.name == "leak")
    leak.values = leak.values * 0.995
"""
RANDOM = np.random.default_rng(0)
WEIGHTS, CLIPS = RANDOM.normal(size=(4, 4)).astype("f"), RANDOM.uniform(0, 1, (2, 50, 4)).astype("f")


def states(clip):
    return np.array([sum(x * 0.9**age for age, x in enumerate(clip[step::-1])) for step in range(len(clip))])


@pytest.fixture
def words(tmp_path):
    (tmp_path / "clips").mkdir()
    for number, clip in enumerate(CLIPS):
        np.save(tmp_path / f"clips/{number}.npy", clip)
    model = onnx_recipe(onnx_model(LEAKY_SUM, leak=np.float32([0.9]), w=WEIGHTS), tmp_path)
    return [*model, "model.state={memory:later}", f"calibration.path={tmp_path / 'clips'}"]


def test_calibration_verification_and_stream_feed_the_state_back(words, build, tmp_path):
    (tmp_path / "others").mkdir()
    for number, clip in enumerate(others := CLIPS[:, :, ::-1]):
        np.save(tmp_path / f"others/{number}.npy", clip)
    result = build(
        *words, f"eval.path={tmp_path / 'others'}", "targets=[onnx,tflite_int8]", f"cache={tmp_path / 'cache'}"
    )

    assert result.status == "passed", result.errors
    verdict = result.artifacts["tflite_int8"]["verification"]
    ((drift,), checks) = verdict["drift"], {check["name"]: check["value"] for check in verdict["checks"]}
    assert (verdict["samples"], drift["output"], drift["steps"]) == (100, "y", 50)
    assert (checks["stream_start"], checks["stream_end"]) == (drift["start_sqnr_db"], drift["end_sqnr_db"])
    model = edgebake.load(result.out, "tflite_int8")
    tied = model.contract.inputs[1], model.contract.outputs[1]
    assert tied[0].scale and len({(tensor.scale, tensor.zero_point) for tensor in tied}) == 1
    errors = [abs(np.array([y[0] for y, _ in model.stream(clip)]) - states(clip) @ WEIGHTS) for clip in others]
    assert drift["end_error"] == pytest.approx(np.mean([error[-10:] for error in errors]), rel=1e-3)
    assert 0 < drift["end_error"] < 0.3

    contract = Contract.from_dict(result.artifacts["onnx"]["contract"])
    files = [file for file in (tmp_path / "cache").rglob("samples.bin") if not file.with_name("labels.bin").exists()]
    calibrated_on = np.concatenate([memory for _, memory in read_samples(files[0], contract)]).reshape(2, 50, 4)
    np.testing.assert_allclose(calibrated_on[:, 1:], [states(clip)[:-1] for clip in CLIPS], rtol=1e-5)
    assert not calibrated_on[:, 0].any()

    ((y, _),) = edgebake.load(result.out, "onnx").stream([{"x": CLIPS[0, 1], "memory": CLIPS[0, 0]}])
    np.testing.assert_allclose(y[0], states(CLIPS[0])[1] @ WEIGHTS, rtol=1e-4)


def test_an_error_that_only_builds_up_shows_at_the_end(words, build, tmp_path):
    (tmp_path / "rewrite.py").write_text(REWRITE)

    result = build(*words, "targets=[onnx]", f"onnx.rewrites=[{tmp_path / 'rewrite.py'}:forget_faster]")

    verdict = result.artifacts["onnx"]["verification"]
    assert verdict["drift"][0]["end_error"] > 3 * verdict["drift"][0]["start_error"]
    assert {"name": "stream_end", "status": "failed"}.items() <= next(
        c for c in verdict["checks"] if c["name"] == "stream_end"
    ).items()


def test_a_wrong_tie_is_named(words, build):
    with pytest.raises(edgebake.InputError, match=r"no output 'latr'\. Did you mean 'later'"):
        build(*words, "model.state={memory:latr}", "targets=[onnx]")
