"""`edgebake score`, on files that differ from the original as other exporters' do, and on broken ones."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import edgebake
from edgebake.compiler.ir.graph import Signature
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.writer import to_bytes
from tests.compiler.conversion.helpers import onnx_model

HEADER = '<ir_version: 9, opset_import: ["" : 17]> g '
RANDOM = np.random.default_rng(0)
SIDES = np.float32([32, 24, 32, 24, 1, 1]).reshape(1, 6, 1)
WEIGHTS = {
    **{name: np.float32(RANDOM.normal(size=(6, 3, 4, 4)) / 6) for name in ("w", "v")},
    "mean": np.float32([0.485, 0.456, 0.406]).reshape(1, 3, 1, 1),
    "std": np.float32([0.229, 0.224, 0.225]).reshape(1, 3, 1, 1),
    "rows": np.int64([1, 6, 48]),
    "sides": SIDES,
    "swapped_sides": SIDES[:, [1, 0, 3, 2, 4, 5]],
    "byte": np.float32(255),
    "two": np.float32(2),
    "backwards": np.int64([2, 1, 0]),
    "shuffled": np.int64([1, 0, 2, 3, 5, 4]),
}
PICTURE, MAP = "float[1,3,24,32]", "float[1,6,6,8]"
A, B = (f"{name} = Conv<strides=[4,4]>(x, {weights}) " for name, weights in ("aw", "bv"))
TWO_MAPS = f"({PICTURE} x) => ({MAP} a, {MAP} b) {{ {A} {B} }}"
SHARES = A + "s = Sigmoid(a) r = Reshape(s, rows) "
DETECTOR = f"({PICTURE} x) => (float[1,6,48] y) {{ {SHARES} y = Mul(r, sides) }}"
NORMALIZING = "u = Div(p, byte) c = Sub(u, mean) x = Div(c, std) "


def save(path, text, **options):
    used = {name: value for name, value in WEIGHTS.items() if f" {name})" in text}
    onnx.save(onnx_model(HEADER + text, **used), path, **options)
    return path


@pytest.fixture
def job(tmp_path, pictures):
    """The overrides for an original."""
    return lambda text: [
        *("model=onnx", f"model.path={save(tmp_path / 'original.onnx', text)}", "input=imagenet"),
        *(f"eval.path={pictures}", f"out={tmp_path / 'out'}", "report.samples=0"),
    ]


@pytest.fixture
def score(warm_workers, tmp_path, job):
    def run(original, other, *overrides):
        file = save(tmp_path / "theirs.onnx", other) if isinstance(other, str) else other
        return edgebake.score(file, [*job(original), *overrides])

    return run


def artifact(result):
    (found,) = result.record.artifacts.values()
    return found


def said(result):
    return " ".join(
        [*artifact(result).scored.assumptions, *result.warnings, artifact(result).verification.reason or ""]
    )


def test_names_order_layout_and_bytes_are_worked_out(score):
    theirs = f"""(uint8[n,24,32,3] img) => (float[1,6,8,6] o0, float[1,6,6,8] extra, float[1,6,8,6] o1) {{
        f = Cast<to=1>(img) p = Transpose<perm=[0,3,1,2]>(f) {NORMALIZING} {A} {B} extra = Relu(a)
        o0 = Transpose<perm=[0,2,3,1]>(b) o1 = Transpose<perm=[0,2,3,1]>(a) }}"""

    result = score(TWO_MAPS, theirs)

    assert result.status == "passed"
    for text in ("pixels from 0 to 255", "'o1' is the original's a, judging by its values", "ignored: extra"):
        assert text in said(result)


@pytest.mark.parametrize("stated", [[], ["model.decoder=yolov8"]])
def test_coordinates_from_0_to_1_are_turned_into_pixels(score, stated):
    theirs = f"({PICTURE} x) => (float[1,48,6] t) {{ {SHARES} t = Transpose<perm=[0,2,1]>(r) }}"

    result = score(DETECTOR, theirs, *stated)

    assert (result.exit_status, "4 channels of coordinates from 0 to 1" in said(result)) == (0, True)
    assert artifact(result).verification.outputs[0].relative_error < 1e-6


@pytest.mark.parametrize(
    "ending",
    [
        "p = Mul(r, sides) y = Div(p, two)",
        "p = Mul(r, sides) y = Div(p, swapped_sides)",
        "p = Mul(r, sides) y = Gather<axis=1>(p, shuffled)",
        "y = Mul(r, two)",
    ],
)
def test_wrong_coordinates_are_not_repaired(score, ending):
    result = score(DETECTOR, f"({PICTURE} x) => (float[1,6,48] y) {{ {SHARES} {ending} }}", "model.decoder=yolov8")
    assert result.exit_status == 3


def test_outputs_that_are_swapped_under_their_names_fail_until_that_is_stated(score):
    theirs = f"({PICTURE} x) => ({MAP} a, {MAP} b) {{ {A.replace('a =', 'b =')} {B.replace('b =', 'a =')} }}"

    result = score(TWO_MAPS, theirs)

    assert (result.exit_status, "Its 'b' does" in said(result)) == (3, True)
    assert score(TWO_MAPS, theirs, "verify.file.outputs={a:b,b:a}").status == "passed"


def test_swapped_colours_fail_and_are_named(score):
    result = score(TWO_MAPS, f"({PICTURE} p) => ({MAP} a, {MAP} b) {{ x = Gather<axis=1>(p, backwards) {A} {B} }}")
    assert (result.exit_status, "red and blue are swapped" in said(result)) == (3, True)


@pytest.mark.parametrize(
    ("original", "theirs", "setting"),
    [
        (TWO_MAPS, f"({PICTURE} p) => ({MAP} a, {MAP} b) {{ {NORMALIZING} {A} {B} }}", "verify.file.scaling=pixels"),
        (
            "(float[1,3,24,24] x) => (float[1,6,6,6] a) { " + A + "}",
            "(float[1,3,24,24] x) => (float[1,6,6,6] t) { " + A + "t = Transpose<perm=[0,2,3,1]>(a) }",
            "verify.file.transposed=true",
        ),
    ],
)
def test_a_reading_that_a_fault_could_explain_is_unverified_until_it_is_stated(score, original, theirs, setting):
    result = score(original, theirs)

    assert (result.status, setting in said(result)) == ("unverified", True)
    assert score(original, theirs, setting).status == "passed"


def test_inputs_of_one_shape_are_told_apart_and_axes_of_one_may_differ(warm_workers, tmp_path):
    body = "d = Mul(q, two) y = Sub(p, d)"
    original = save(tmp_path / "net.onnx", f"(float[1,6] p, float[1,6] q) => (float[1,6] y) {{ {body} }}")
    renamed = (
        body.replace("(p", "(in1").replace("(q", "(in0") + " s = Constant<value_ints=[1,6,1,1]>() z = Reshape(y, s)"
    )
    theirs = save(tmp_path / "t.onnx", f"(float[1,6] in0, float[1,6] in1) => (float[1,6,1,1] z) {{ {renamed} }}")
    np.savez(tmp_path / "x.npz", **{name: np.float32(RANDOM.normal(size=(20, 6))) for name in "pq"})

    words = ["model=onnx", f"model.path={original}", f"eval.path={tmp_path}/x.npz", f"out={tmp_path}/out"]
    result = edgebake.score(theirs, words)

    assert (result.status, "'in1' is the original's p" in said(result)) == ("passed", True)


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ("(float[1,3,32,24] x) => (float[1,6,8,6] a, float[1,6,8,6] b) { " + A + B + "}", "input.size"),
        (f"({PICTURE} x) => ({MAP} a) {{ {A} }}", "outputs are not the original's"),
        (f"({PICTURE} x) => ({MAP} a, {MAP} s) {{ {A} {B} s = Sigmoid(b) }}", "Only the file ends b with a sigmoid"),
        (f"({PICTURE} x) => ({MAP} a, {MAP} b) {{ {A} b = Unheard(a) }}", "does not run here"),
        (
            f"({PICTURE} x) => ({MAP} b, {MAP} c, {MAP} d) {{ {A} {B} c = Ceil(a) d = Floor(a) }}",
            "two ways fit about as well.*verify.file.outputs",
        ),
    ],
)
def test_what_cannot_be_matched_is_refused_with_a_remedy(score, tmp_path, theirs, message):
    with pytest.raises(edgebake.InputError, match=message):
        score(TWO_MAPS, theirs)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["junk.onnx", "junk.tflite", "junk.pt"])
def test_a_file_of_another_kind_is_refused(score, tmp_path, name):
    (tmp_path / name).write_bytes(b"\xff" * 64)
    with pytest.raises(edgebake.InputError, match=name):
        score(TWO_MAPS, tmp_path / name)


def test_onnx_runtimes_quantized_file_is_held_to_integer_limits_with_its_external_data(score, tmp_path):
    class Reader(CalibrationDataReader):
        samples = iter([{"x": np.float32(RANDOM.uniform(-2.7, 2.7, (1, 3, 24, 32)))}] * 2)

        def get_next(self):
            return next(self.samples, None)

    quantize_static(save(tmp_path / "float.onnx", TWO_MAPS), tmp_path / "q.onnx", Reader())
    external = {"save_as_external_data": True, "location": "q.data", "size_threshold": 100}
    onnx.save(onnx.load(tmp_path / "q.onnx"), tmp_path / "q.onnx", **external)

    result = score(TWO_MAPS, tmp_path / "q.onnx")

    assert (result.exit_status, list(result.artifacts)) == (0, ["onnx_int8"])
    assert 20 < artifact(result).verification.outputs[0].sqnr_db < 60


def test_integer_ends_of_an_onnx_file_have_the_scales_of_the_nodes_behind_them(score):
    theirs = f"""(int8[1,24,32,3] i) => (int8[1,6,48] o) <float s = {{0.021}}, float t = {{0.1}}, int8 z = {{0}}> {{
        p = Transpose<perm=[0,3,1,2]>(i) x = DequantizeLinear(p, s, z) {A} q = QuantizeLinear(a, t, z)
        o = Reshape(q, rows) }}"""

    result = score(f"({PICTURE} x) => (float[1,6,48] y) {{ {A} y = Reshape(a, rows) }}", theirs)

    assert (result.exit_status, "int8 with the scale 0.021" in said(result)) == (0, True)


@pytest.mark.parametrize("settings", [["quant.io=uint8"], ["input.fold_normalization=true"]])
def test_a_tflite_file_without_names_gets_the_figures_of_its_build(build, cli, job, other_pictures, tmp_path, settings):
    words = [word for word in job(TWO_MAPS) if not word.startswith("out=")]
    built = build(
        *words,
        *settings,
        "targets=[tflite_int8]",
        "quant=fast",
        f"calibration.path={other_pictures}",
        f"out={tmp_path}/dist",
    )
    graph = read(built.out / "model_int8.tflite")
    graph.outputs.reverse()
    for number, value in enumerate([*graph.inputs, *graph.outputs]):
        value.name = f"PartitionedCall:{number}"
    graph.signatures = [Signature("serving_default", {"args_0": 0}, {"output_0": 0, "output_1": 1})]
    (tmp_path / "their model.tflite").write_bytes(to_bytes(graph))

    run = cli("score", "their model.tflite", *words, "gate.min.agreement_sdr_db=90", "--json")

    printed = json.loads(run.stdout)
    found, wanted = printed["artifacts"]["tflite_int8"], artifact(built).verification.metrics["agreement_sdr_db"]
    assert (run.returncode, printed["out"]) == (3, str(tmp_path / "dist/score-their-model"))
    assert found["metrics"]["agreement_sdr_db"]["value"] == pytest.approx(wanted.value, abs=0.05)
    assert any("'output_1' is the original's a" in text for text in found["assumptions"])
    assert (tmp_path / printed["out"] / "report.html").exists() and edgebake.verify(built.out).exit_status == 0


def test_a_file_that_was_cut_is_read_with_the_manifest_beside_it(build, score, job, other_pictures, tmp_path):
    words = ["model.decoder=yolov8", f"calibration.path={other_pictures}"]
    built = build(*job(DETECTOR), *words, "targets=[tflite_int8]", "quant=fast", "head=raw", f"out={tmp_path}/own")
    assert artifact(built).contract.tail

    result = score(DETECTOR, built.out / "model_int8.tflite", *words)

    assert artifact(result).verification.metrics == artifact(built).verification.metrics
