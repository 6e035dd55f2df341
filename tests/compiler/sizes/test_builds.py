import json
import runpy

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import edgebake
from edgebake.cli.main import main
from edgebake.compiler.onnx.evaluating import evaluate, relative_error
from edgebake.config.plugins import plugins
from tests.compiler.conversion.helpers import assert_passed
from tests.compiler.sizes.test_ops import HALF, NEAREST, SHAPE, WITH_COMPUTED_SIZES, model_of

FLATTENED = "p = MaxPool<kernel_shape=[16,16], strides=[16,16]>(x) f = Flatten(p) y = Gemm(f, dense)"
ALL_OPEN = "tflite.dynamic_axes={x:{0:batch,2:height,-1:width}}"


@pytest.fixture
def recipe(tmp_path):
    def save(body):
        onnx.save(model_of(body), tmp_path / "net.onnx")
        np.save(tmp_path / "samples.npy", np.random.default_rng(0).uniform(-1, 1, (64, 4, 16, 16)).astype("f"))
        data = f"calibration.path={tmp_path / 'samples.npy'}"
        return ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "model.input_shapes=[[1,4,16,16]]", data]

    return save


def sizes_of(result, target="tflite_fp32"):
    origins = [own["origin"] for own in result.artifacts[target]["verification"]["sets"].values()][1:]
    return np.array([[int(part.split("=")[1]) for part in origin[:-1].split(",")] for origin in origins])


def test_files_are_verified_at_other_sizes_and_take_any(build, recipe, capsys):
    body = WITH_COMPUTED_SIZES["skip"]
    result = build(*recipe(body), ALL_OPEN, "targets=[onnx,tflite_fp32,tflite_fp16,tflite_int8]")

    assert_passed(result)
    sizes = sizes_of(result, "tflite_int8")
    assert len(sizes) == 4 and all({0, 1} == set(column % 2) for column in sizes.T)
    assert sizes[:, 1].min() < 16 < sizes[:, 1].max() and (sizes[:, 1] != sizes[:, 2]).all()
    interpreter = Interpreter(str(result.out / "model_int8.tflite"))
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, -1, -1, 4]
    assert interpreter.get_output_details()[0]["shape_signature"].tolist() == [-1, -1, -1, 8]
    assert onnx.load(result.out / "model.onnx").graph.input[0].type.tensor_type.shape.dim[2].dim_value == 16
    x = np.random.default_rng(1).uniform(-1, 1, (3, 4, 41, 6)).astype("f")
    wanted = evaluate(model_of(body), [x])["y"]
    assert relative_error(wanted, edgebake.load(result.out, "tflite_int8").run(x)[0]) < 0.1
    with pytest.raises(edgebake.InputError, match=r"\['batch', 4, 'height', 'width'\]"):
        edgebake.load(result.out, "tflite_fp32").run(x[:, :3])
    np.save(file := result.out.parent / "x.npy", x)
    capsys.readouterr()
    assert runpy.run_path(result.out / "infer.py")["main"]([str(result.out / "model_fp32.tflite"), str(file)]) == 0
    assert relative_error(wanted, np.array(json.loads(capsys.readouterr().out)["output_0"])) < 1e-5


def test_a_model_that_takes_only_some_sizes_is_verified_at_those(build, recipe):
    body = HALF + f"up = Resize<{NEAREST}>(half, , [1.,1.,2.,2.]) y = Concat<axis=1>(up, x)"

    result = build(*recipe(body), ALL_OPEN, "targets=[tflite_fp32]", "tflite.other_sizes.width=[30,6]")

    assert_passed(result)
    assert not (sizes_of(result)[:, 1] % 2).any() and sizes_of(result)[:, 2].tolist() == [30, 6, 30, 6]
    assert any("not run at every height" in warning and "Concat" in warning for warning in result.warnings)
    model = edgebake.load(result.out, "tflite_fp32")
    with pytest.raises(edgebake.InputError, match="does not run on inputs of the shapes"):
        model.run(np.ones((1, 4, 15, 16), "f"))
    assert model.run(np.ones((1, 4, 14, 16), "f"))[0].shape == (1, 8, 14, 16)


def test_sizes_stay_within_a_table_of_positions_and_above_a_pools_window(build, recipe):
    body = SHAPE + "p = MaxPool<kernel_shape=[16,1], strides=[16,1]>(x) all = Reshape(table, [100,16])"
    body += " row = Gather(all, [0]) places = Slice(row, [0], w, [1]) y = Add(p, places)"

    result = build(*recipe(body), ALL_OPEN, "targets=[tflite_fp32]")

    assert_passed(result)
    assert len(set(sizes_of(result)[:, 1])) == len(set(sizes_of(result)[:, 2])) == 4
    assert sizes_of(result)[:, 1].min() > 16 > sizes_of(result)[:, 2].max()


@pytest.mark.parametrize(
    ("body", "words", "told"),
    [
        (
            "f = Reshape(x, [-1,1024]) y = Slice(f, [0], [4], [1]) ",
            ["tflite.other_sizes.height=[9]"],
            "not take height=9",
        ),
        ("m = GlobalAveragePool(x) f = Reshape(m, [1,-1]) y = Gemm(f, dense)", [], "Gemm .*Reshape .* batch at 1"),
        (FLATTENED, [], "the Gemm node .* after the Flatten node .* fixes the size height at 16"),
        (
            'y = Resize<mode="cubic">(x, , [1.,1.,2.,2.])',
            [],
            "the Resize node .* in the module block.0 works at one size only",
        ),
        ("y = Relu(x)", ["tflite.dynamic_axes={x:{4:depth}}"], r"tflite.dynamic_axes.x has 4:depth"),
    ],
)
def test_what_fixes_a_size_is_named(build, recipe, body, words, told):
    with pytest.raises(edgebake.InputError, match=told):
        build(*recipe(body), ALL_OPEN, "targets=[tflite_fp32]", *words)


def test_what_needs_fixed_sizes_is_refused_before_any_work(recipe, capsys):
    cases = {f"targets=[tflite_int8,{name}]": name for name, kind in plugins("target").items() if kind.is_npu}
    cases |= {"targets=[onnx]": "only to TFLite files", "consumer=micro": "needs fixed sizes", "head=raw": "head=raw"}
    cases |= {"convert.method=onnx2tf": "onnx2tf needs fixed", "tflite.other_sizes.depth=[3]": "no axis named 'depth'"}
    for word, told in cases.items():
        assert main(["plan", *recipe("y = Relu(x)"), ALL_OPEN, word]) == 2
        assert told in (error := capsys.readouterr().err) and "tflite.dynamic_axes" in error


@pytest.mark.parametrize(("gate", "doubts"), [([], 2), (["gate.min.agreement_sdr_db=5"], 0)])
def test_a_batch_is_judged_as_its_members_are_and_a_gate_settles_both(build, recipe, gate, doubts):
    words = ["tflite.dynamic_axes={x:{0:batch}}", "tflite.other_sizes.batch=[2]", "targets=[tflite_int8]", "quant=fast"]

    result = build(*recipe("m = GlobalAveragePool(x) y = Add(m, offset)"), *words, *gate)

    verdict = result.artifacts["tflite_int8"]["verification"]
    assert len(verdict.get("doubts", [])) == doubts
    alone, batched = (check["value"] for check in verdict["checks"] if check["name"].startswith("variation@"))
    assert batched == pytest.approx(alone, abs=0.2)  # each sample is there twice, which lowers the variance
