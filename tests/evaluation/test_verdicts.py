"""Verdicts of whole builds, on tiny ONNX models."""

import numpy as np
import onnx
import pytest
from PIL import Image

import edgebake
from edgebake.cli.summary import print_summary
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe

HEADER = '<ir_version: 9, opset_import: ["" : 17]> g '
IMPOSSIBLE = "target.tflite_fp16.min_sqnr_db=150"
CANCELLING = """(float[1,4,8,8] x) => (float[1,4,6,6] y) {
    far = Add(x, offset)  all = Conv(far, w)  y = Sub(all, level) }"""


@pytest.fixture
def recipe(tmp_path):
    def write(text, samples=None, **weights):
        onnx.save(onnx_model(HEADER + text, **weights), tmp_path / "net.onnx")
        job = ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "onnx.slim=false"]
        if samples is None:
            return job
        np.save(tmp_path / "x.npy", np.float32(samples))
        return [*job, f"eval.path={tmp_path / 'x.npy'}"]

    return write


@pytest.fixture
def hook(tmp_path):
    """An override that changes one constant of the graph."""

    def write(name, change):
        body = f"    w = graph.tensors()[{name!r}]\n    w.values = (lambda w: {change})(w.values).astype('float32')\n"
        (tmp_path / "hook.py").write_text(f"def rewrite(graph):\n{body}")
        return f"onnx.rewrites=[{tmp_path / 'hook.py'}:rewrite]"

    return write


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


def checks(result, target):
    return {check["name"]: check for check in result.artifacts[target]["verification"]["checks"]}


@pytest.fixture
def cancelling(recipe):
    weights = np.float32(noise(4, 4, 3, 3))
    level = np.float32(weights.sum((1, 2, 3), np.float64) * 1e4).reshape(4, 1, 1)
    return recipe(CANCELLING, noise(8, 4, 8, 8), offset=np.float32(1e4), w=weights, level=level)


def test_an_onnx_models_own_rounding_is_excused_and_not_blamed(build, cancelling):
    result = build(*cancelling, "targets=[tflite_fp32,tflite_fp16]", IMPOSSIBLE)
    check = checks(result, "tflite_fp32")["max_error"]

    assert (check["status"], 1e-4 < check["value"] <= check["limit"]) == ("passed", True)
    assert any("accepted, because float rounding" in warning for warning in result.warnings)
    assert result.artifacts["tflite_fp16"]["verification"]["diverged_at"] == "tflite_fp16"


def test_a_checkpoint_that_only_rounds_is_not_blamed(build, cancelling, hook):
    result = build(*cancelling, "targets=[tflite_fp16]", IMPOSSIBLE, hook("w", "w * (1 + 2**-23)"))
    steps = {stage.name for stage in result.stages}

    assert {"trace:tflite_fp32", "rounding:eval"} <= steps
    assert "trace:onnx" not in steps  # what a right stage was made from needs no look
    assert result.artifacts["tflite_fp16"]["verification"]["diverged_at"] == "tflite_fp16"


@pytest.mark.parametrize(("gain", "blamed"), [(1.0005, "tflite_int8"), (1.05, "onnx")])
def test_a_float_stage_is_blamed_for_an_int8_failure_unless_it_is_only_slightly_off(
    build, recipe, hook, tmp_path, gain, blamed
):
    job = recipe("(float[1,4,6] x) => (float[1,4,6] y) { y = MatMul(x, w) }", noise(8, 4, 6), w=(6, 6))
    np.save(tmp_path / "calibration.npy", np.float32(noise(8, 4, 6) * 1.1))
    int8 = ["targets=[tflite_int8]", "quant=fast", f"calibration.path={tmp_path / 'calibration.npy'}"]
    result = build(*job, *int8, "target.tflite_int8.min_sqnr_db=150", hook("w", f"w * {gain}"))

    assert result.artifacts["tflite_int8"]["verification"]["diverged_at"] == blamed
    assert "rounding:eval" not in {stage.name for stage in result.stages}


def test_a_small_fault_in_an_onnx_model_is_not_rounding(build, recipe, hook):
    job = recipe("(float[1,4,6] x) => (float[1,4,6] y) { y = MatMul(x, w) }", noise(8, 4, 6), w=(6, 6))
    result = build(*job, "targets=[onnx]", hook("w", "w * 1.001"))

    assert "rounding:eval" in {stage.name for stage in result.stages}
    assert (result.exit_status, checks(result, "onnx")["max_error"]["status"]) == (3, "failed")


@pytest.mark.parametrize(("change", "check"), [("w + 5", "every_sample_error"), ("w * 1e38", "outputs")])
def test_a_fault_on_one_sample_fails_however_few_are_to_be_compared(build, recipe, hook, change, check):
    samples = noise(9, 2, 3)
    samples[5] += 30
    text = "(float[1,2,3] x) => (float[1,2,3] y) { a = Sub(x, far)  b = Relu(a)  c = Mul(b, w)  y = Add(x, c) }"
    job = [*recipe(text, samples, far=np.float32(10), w=np.float32([1])), "verify.count=2", "targets=[onnx]"]
    result = build(*job, hook("w", change))

    assert result.exit_status == 3
    assert checks(result, "onnx")[check]["status"] == "failed"


def test_what_was_never_compared_is_said_and_does_not_verify_strictly(build, recipe, capsys):
    job = recipe("(float[1,4,6] x) => (float[1,4,6] y) { y = MatMul(x, w) }", w=(6, 6))
    result = build(*job, "targets=[onnx]", "verify.noise=false")
    print_summary(result)

    assert checks(result, "onnx")["comparison"]["status"] == "skipped"
    assert "no samples" in capsys.readouterr().out
    assert edgebake.verify(result.out, strict=True).status == "failed"


def test_a_build_on_which_no_check_can_decide_is_not_passed(build, recipe):
    text = """(float[1,4,6] x) => (float[1,4,12] y) {
        a = MatMul(x, w)  b = Add(a, low)  c = Sigmoid(b)  y = Concat<axis=2>(c, c) }"""
    result = build(*recipe(text, noise(16, 4, 6) / 4, w=(6, 6), low=np.float32(-9)), "targets=[tflite_dynamic]")

    assert result.status == "unverified"
    assert "finds too little" in result.artifacts["tflite_dynamic"]["verification"]["reason"]


@pytest.mark.parametrize(("op", "status"), [("Relu", "passed"), ("Abs", "failed")])
def test_without_the_compiler_the_predicted_share_is_held_to_the_limit(build, recipe, tmp_path, capsys, op, status):
    job = recipe(f"(float[1,3,8,8] x) => (float[1,3,8,8] y) {{ y = {op}(x) }}", noise(32, 3, 8, 8))
    result = build(*job, f"calibration.path={tmp_path / 'x.npy'}", "targets=[edgetpu]", "edgetpu.compile=false")
    print_summary(result)
    found = checks(result, "edgetpu")

    assert (result.status, found["mapped_share"]["status"], found["compile"]["status"]) == (status, status, "skipped")
    for text in (capsys.readouterr().out, (result.out / "report.html").read_text()):
        assert "Not checked (compile)" in text


@pytest.mark.parametrize(("ending", "classes"), [("Softmax", 3), ("Sigmoid", 12), ("Sigmoid", 2), ("Identity", 3)])
def test_scores_get_one_activation(build, recipe, ending, classes):
    text = f"""(float[1,3,8,8] x) => (float[1,{classes}] y) {{
        a = GlobalAveragePool(x)  b = Flatten(a)  c = Gemm(b, w, bias)  y = {ending}(c) }}"""
    result = build(
        *recipe(text, w=(3, classes), bias=np.eye(classes, dtype=np.float32)[1] * 9), "input=unit", "targets=[onnx]"
    )
    found = edgebake.load(result.out, "onnx").predict(Image.new("RGB", (8, 8)))

    assert (found["pred_labels"][0][0], found["pred_scores"][0][0]) == (1, pytest.approx(1, abs=1e-3))


def test_a_mask_that_ends_in_a_sigmoid_is_cut_at_a_half(build, recipe):
    text = "(float[1,1,8,8] x) => (float[1,1,8,8] y) { a = Sub(x, half)  y = Sigmoid(a) }"
    result = build(*recipe(text, half=np.float32(0.5)), "input=unit", "model.task=semantic", "targets=[onnx]")
    picture = np.eye(8, dtype=np.uint8) * 255

    np.testing.assert_array_equal(edgebake.load(result.out, "onnx").predict(picture)["pred_masks"][0], np.eye(8))


def test_with_a_guessed_task_a_largest_value_that_never_moves_passes_no_gate(build, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> f (float[1,4] x) => (float[1,2] y) { y = Gemm(x, w, b) }'
    model = onnx_recipe(onnx_model(text, w=(4, 2), b=np.float32([50, 0])), tmp_path)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((24, 4), np.float32))
    words = [*model, f"eval.path={tmp_path / 'x.npy'}", "targets=[onnx]", "gate.keep=0.9"]

    guessed, stated = build(*words), build(*words, "model.task=classify")

    assert (guessed.status, stated.status) == ("failed", "passed")
    assert "largest on every sample" in guessed.errors[0]
    assert guessed.artifacts["onnx"]["verification"]["metrics"]["agreement_sdr_db"]["value"] > 100


@pytest.mark.parametrize(("factor", "status"), [("(1 + 2**-22)", "passed"), ("2", "failed")])
def test_a_quantized_model_may_round_its_ties_either_way_and_a_wrong_one_fails(build, recipe, hook, factor, status):
    text = """(float[1,64] x) => (float[1,64] y) {
        q = QuantizeLinear(x, step, zero)  y = DequantizeLinear(q, back, zero) }"""
    halves = np.random.default_rng(0).integers(-40, 40, (8, 64)) + 0.5
    job = recipe(text, halves, step=np.float32(1), back=np.float32(1), zero=np.int8(0))

    assert build(*job, "targets=[onnx]", hook("step", f"w * {factor}")).status == status


@pytest.mark.parametrize(
    ("name", "change", "status"),
    [
        ("w0", "w * (1 + 2**-22)", "passed"),
        ("offset", "w + 1.2", "unverified"),  # the noise has larger errors than this and the next
        ("w8", "w * 1.008", "failed"),
        ("w3", "w.T", "failed"),
    ],
)
def test_a_deep_model_that_rounds_is_held_to_its_own_noise_floor(build, recipe, hook, name, change, status):
    """One value that rounds the other way moves all of the next layer's, until the error is that of rounding anew."""
    layers = "".join(f"s{i} = MatMul(x{i}, w{i})  x{i + 1} = Round(s{i}) " for i in range(8))
    text = f"(float[256,128] x0) => (float[256,128] y) {{ {layers} z = MatMul(x8, w8)  y = Add(z, offset) }}"
    weights = {f"w{i}": np.float32(np.linalg.qr(noise(9, 128, 128)[i])[0]) for i in range(9)}
    job = recipe(text, noise(8, 256, 128) * 50, offset=np.float32([1]), **weights)

    result = build(*job, "model.task=regress", "targets=[onnx]", hook(name, change))

    assert checks(result, "onnx")["max_error"]["value"] > 2e-3
    assert result.status == status
    assert any("rounds internally" in warning for warning in result.warnings) == (status == "passed")
