import re
import shutil
import subprocess

import numpy as np
import pytest

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.running import Session
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.errors import StageError
from edgebake.targets.consumers.micro import interpreter
from edgebake.targets.consumers.micro.support import TFLITE_MICRO, used_ops
from tests.clients.test_old_runtimes import CASES, NET, assert_alike
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.targets.devices.models import Net, run, two_versions

pytest.importorskip("tflite_micro")
PROGRAM = """#include <cstdio>
#include "model_int8.h"
struct Resolver { %s };
int main() {
  Resolver resolver;
  model_int8_add_ops(resolver);
  std::fwrite(model_int8_data, 1, model_int8_size, stdout);
  return (unsigned long) model_int8_data %% 16 + (MODEL_INT8_OP_COUNT != %d);
}"""


def checks(artifact):
    return {check["name"]: check for check in artifact["verification"]["checks"]}


@pytest.fixture(scope="module")
def job(tmp_path_factory, pictures):
    model = onnx_model(NET, kernel=(8, 3, 3, 3), wide=[1, 8, 14, 14], mix=(16, 16, 1, 1), dense=(16, 6))
    source = onnx_recipe(model, tmp_path_factory.mktemp("micro"))
    return ["recipe=micro", *source, f"calibration.path={pictures}", "input=unit", "model.task=classify"]


@pytest.fixture(scope="module")
def built(build_once, job):
    return build_once(*job, "targets=[tflite_int8,tflite_fp32,vela]")


@pytest.mark.parametrize("target", ["tflite_int8", "tflite_fp32"])
def test_it_runs_in_the_stated_arena_and_in_no_much_smaller_one(built, target):
    artifact = built.artifacts[target]
    file, arena = built.out / artifact["path"], artifact["micro"]["arena_bytes"]

    assert checks(artifact)["tflite_micro"]["value"] < 1e-5
    assert f"_ARENA_SIZE {arena}\n" in file.with_suffix(".h").read_text()
    assert not {"GELU", "TILE"} & set(artifact["micro"]["ops"])
    with pytest.raises(interpreter.Refusal):
        interpreter.run(file, arena * 9 // 10)


def test_velas_file_has_its_op_and_an_arena_that_holds_its_scratch_memory(built):
    artifact = built.artifacts["vela"]

    assert "resolver.AddEthosU();" in (built.out / "model_vela.h").read_text()
    assert 0 < artifact["micro"]["arena_bytes"] - artifact["vela"]["memory"]["sram_bytes"] < 8000


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_array_compiles_and_is_the_file(built, language, tmp_path):
    methods = re.findall(r"resolver\.(\w+)", (built.out / "model_int8.h").read_text())
    (tmp_path / "main.cc").write_text(PROGRAM % ("".join(f"void {name}() {{}}" for name in methods), len(methods)))
    sources = [tmp_path / "main.cc", "-x", language, built.out / "model_int8.c"]

    subprocess.run(["g++", "-Wall", "-Werror", "-I", built.out, *sources, "-o", tmp_path / "main"], check=True)

    assert subprocess.check_output(tmp_path / "main") == (built.out / "model_int8.tflite").read_bytes()


def test_sizes_are_gates(build, job, built):
    sizes = built.artifacts["tflite_int8"]["micro"]

    result = build(*job, f"micro.max_arena={sizes['arena_bytes'] - 1}", f"micro.max_flash={sizes['flash_bytes']}")

    found = checks(result.artifacts["tflite_int8"])
    assert (result.exit_status, found["arena"]["status"], found["flash"]["status"]) == (3, "failed", "passed")
    with pytest.raises(edgebake.InputError, match="cannot run tflite_fp16"):
        edgebake.plan([*job, "targets=[tflite_int8,tflite_fp16]"])


@pytest.mark.parametrize("case", ["dense_without_bias", "exp_8", "clamp", "groups", "transpose_conv", "five_axes"])
def test_a_rewritten_op_gives_the_same_values(case, tmp_path):
    make, source, _ = CASES[case]
    make(net := Net(**source))
    before, after = net.finish(), net.finish()
    TFLITE_MICRO.prepare(after)

    assert_alike(through_micro(after, tmp_path), run(before, "xnnpack")[0], case)


def test_one_registered_kernel_serves_an_op_at_two_versions(tmp_path):
    two_versions(net := Net())
    graph = net.finish()

    assert (len(graph.listed_ops), used_ops(graph)) == (2, ["MUL"])
    assert_alike(through_micro(graph, tmp_path), run(graph)[0], "two_versions")


def through_micro(graph, folder, sample=None):
    """By default on the input that `run` uses."""
    if sample is None:
        values = np.random.default_rng(1).permutation(256).reshape(1, 8, 8, 4) - 128
        sample = (values if graph.inputs[0].quantization else values / 64).astype(graph.inputs[0].dtype)
    (folder / "model.tflite").write_bytes(to_bytes(graph))
    np.savez(folder / "sample.npz", sample)
    interpreter.run(folder / "model.tflite", 100_000, folder / "sample.npz")
    return np.load(folder / "sample.npz")["arr_0"]


AVOIDED = {
    "RELU6": ("int8", lambda net: net.op(ops.Relu6, scale=(6 / 255, -128))),
    "GATHER": ("int16", lambda net: net.op(ops.Gather, net.constant([3, 0, 1, 1]), axis=3)),
    "RESIZE_BILINEAR": ("int16", lambda net: net.op(ops.ResizeBilinear, net.constant([16, 16]))),
    "SQRT": ("int16", lambda net: net.op(ops.Sqrt, scale=(3 / 32767, 0))),
}


@pytest.mark.parametrize("name", AVOIDED)
def test_a_kernel_that_it_lacks_or_gets_wrong_is_avoided(name, tmp_path):
    dtype, make = AVOIDED[name]
    make(in_float := Net(dtype="float32"))
    make(net := Net(dtype=dtype, scale=8 / np.iinfo(dtype).max, zero_point=0))
    graph, x = net.finish(), net.random.uniform(0.8 if name == "SQRT" else -8, 8, net.input.shape).astype("f")

    assert TFLITE_MICRO.prepare(graph)

    found = net.last.quantized.dequantize(through_micro(graph, tmp_path, net.input.quantized.quantize(x)))
    np.testing.assert_allclose(found, Session(in_float.finish()).run([x])[0], atol=0.06)


def test_ops_that_the_reference_kernels_lack_are_compared_too(build, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> net (float[1,8] x) => (float[1,8] y) {
        a = MatMul(x, w) b = Elu(a) c = Round(b) d = Ceil(a) e = Sum(b, c, d) y = MatMul(e, w) }"""

    result = build("recipe=micro", *onnx_recipe(onnx_model(text, w=(8, 8)), tmp_path), "targets=[tflite_fp32]")

    assert checks(result.artifacts["tflite_fp32"])["tflite_micro"]["value"] < 1e-5


def test_the_arena_holds_both_scratch_memories_of_an_npu_with_its_own_sram(build, job):
    result = build(*job, "targets=[vela]", "vela.accelerator=ethos-u65-256")

    graph = read(result.out / "model_vela.tflite")
    scratch = {value for op in graph.ops if op.name == "ethos-u" for value in op.inputs[2:4]}
    offsets = np.frombuffer(graph.metadata["OfflineMemoryAllocation"], "<i4")[3:]
    assert sorted(offsets[value.id] for value in scratch) == [-1, 0]
    assert result.artifacts["vela"]["micro"]["arena_bytes"] > sum(value.size for value in scratch)


def test_an_op_that_it_lacks_is_named():
    (net := Net(dtype="float32")).op(ops.Sign, module="head")

    with pytest.raises(StageError, match=r"no SIGN \(at head\)"):
        used_ops(net.finish())


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["keyword_spotter", "visual_wake_words"])
def test_mlperf_tiny_has_the_results_of_the_plain_kernels(build, real_data, name):
    pictures = ["input.layout=nhwc", "input=unit", f"calibration.path={real_data / 'coco/calibration'}"]
    samples = pictures if name == "visual_wake_words" else [f"calibration.path={real_data / 'arrays/keywords.npz'}"]

    result = build("recipe=micro", "model=onnx", f"model.path={real_data / 'models' / name}.onnx", *samples)

    assert result.status == "passed"
    assert checks(result.artifacts["tflite_int8"])["tflite_micro"]["value"] == 0
    assert result.artifacts["tflite_int8"]["micro"]["arena_bytes"] < 110_000
