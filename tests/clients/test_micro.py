import re
import shutil
import subprocess

import pytest

import edgebake
from edgebake.targets.consumers.micro import interpreter
from tests.clients.test_old_runtimes import NET
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.engine.support import ran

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
    by_kernels = artifact["micro"]["arena_by_kernels"]

    assert checks(artifact)["tflite_micro"]["value"] < 1e-5
    assert arena == max(by_kernels.values()) < 1.2 * by_kernels["reference"]
    assert f"_ARENA_SIZE {arena}\n" in file.with_suffix(".h").read_text()
    assert not {"GELU", "TILE"} & set(artifact["micro"]["ops"])
    with pytest.raises(interpreter.Refusal):
        interpreter.run(file, by_kernels["reference"] * 9 // 10)


def test_velas_file_has_its_op_and_an_arena_that_holds_its_scratch_memory(built):
    artifact = built.artifacts["vela"]

    assert "resolver.AddEthosU();" in (header := (built.out / "model_vela.h").read_text())
    assert '_MEMORY_MODE "Shared_Sram"\n#define MODEL_VELA_FAST_MEMORY_SIZE 0\n' in header
    assert 0 < artifact["micro"]["arena_bytes"] - artifact["vela"]["memory"]["sram_bytes"] < 8000


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_array_compiles_and_is_the_file(built, language, tmp_path):
    methods = re.findall(r"resolver\.(\w+)", (built.out / "model_int8.h").read_text())
    (tmp_path / "main.cc").write_text(PROGRAM % ("".join(f"void {name}() {{}}" for name in methods), len(methods)))
    sources = [tmp_path / "main.cc", "-x", language, built.out / "model_int8.c"]

    subprocess.run(["g++", "-Wall", "-Werror", "-I", built.out, *sources, "-o", tmp_path / "main"], check=True)

    assert subprocess.check_output(tmp_path / "main") == (built.out / "model_int8.tflite").read_bytes()


TWO_MODELS = r"""#include <stdio.h>
#include "wake.h"
#include "Keys2.h"
static wake_input_0_t picture[WAKE_INPUT_0_SIZE];
int main(void) {
  printf("%s %s %d %u %u %c\n", WAKE_VERSION, KEYS2_VERSION, WAKE_ARENA_SIZE, wake_size, Keys2_size, Keys2_data[4]);
  printf("%d %d %d\n", (int) sizeof picture, wake_input_0_shape[1], WAKE_OUTPUT_0_DIM_1);
  printf("%.9g %d %.9g\n", WAKE_OUTPUT_0_SCALE, -WAKE_OUTPUT_0_ZERO_POINT, KEYS2_OUTPUT_0_SCALE);
  printf("%g %g %g\n", WAKE_PIXEL_DIVISOR, wake_pixel_mean[2], wake_pixel_std[2]);
  for (int label = 0; label < WAKE_LABEL_COUNT; label++) puts(wake_labels[label]);
  return KEYS2_LABEL_COUNT;
}"""
LABELS = ['say "yes"', "back\\slash", "*/ #error", "what??/", "猫1", "%s {x}"]


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
def test_two_models_link_into_one_program_that_reads_their_constants(build_once, job, built, tmp_path):
    (tmp_path / "names.txt").write_text("".join(f"{label}\n" for label in LABELS), "utf-8")
    wake = build_once(*job, "micro.name=wake", "release.version=1.10", f"model.labels={tmp_path / 'names.txt'}")
    keys = build_once(*job, "micro.name=Keys2", "targets=[onnx,tflite_fp32,tflite_int8]")
    (tmp_path / "main.c").write_text(TWO_MODELS)
    first, second = wake.artifacts["tflite_int8"], keys.artifacts["tflite_fp32"]
    (output,) = first["contract"]["outputs"]
    sources = [tmp_path / "main.c", wake.out / "wake.c", keys.out / "Keys2.c", keys.out / "Keys2_int8.c"]
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", wake.out, "-I", keys.out, "-o", tmp_path / "main"]

    for compiler in (["gcc", "-std=c11"], ["g++", "-std=c++11", "-x", "c++"]):
        subprocess.run([*compiler, *flags, *sources], check=True)

        assert subprocess.check_output(tmp_path / "main", encoding="utf-8").splitlines() == [
            f"1.10 {second['sha256'][:12]} {first['micro']['arena_bytes']} {first['size']} {second['size']} T",
            "768 16 6",
            f"{output['scale']:.9g} {-output['zero_point']} 1",
            "255 0 1",
            *LABELS,
        ]
    assert "compile wake.c with" in (wake.out / "report.html").read_text("utf-8")
    assert not [name for name in ran(keys) if name.startswith(("package", "check:", "measure:tflite"))]


@pytest.mark.parametrize("name", ["2go", "wake-word", "../wake", "''", "wäke", "Math", "a" * 65])
def test_a_name_that_c_cannot_take_is_refused(job, name):
    with pytest.raises(edgebake.InputError, match=r"micro\.name is"):
        edgebake.plan([*job, f"micro.name={name}" if name == "''" else f"micro.name='{name}'"])


def test_a_model_that_ends_in_its_class_gives_it_in_32_bits(build, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> net (float[1,8] x) => (int64[1,1] y) {
        a = MatMul(x, w) y = ArgMax<axis=1>(a) }"""

    result = build("recipe=micro", *onnx_recipe(onnx_model(text, w=(8, 8)), tmp_path), "targets=[tflite_fp32]")

    assert (result.exit_status, checks(result.artifacts["tflite_fp32"])["tflite_micro"]["value"]) == (0, 0)
    assert "typedef int32_t model_fp32_output_0_t;" in (result.out / "model_fp32.h").read_text()


def test_sizes_are_gates(build, job, built):
    sizes = built.artifacts["tflite_int8"]["micro"]

    result = build(*job, f"micro.max_arena={sizes['arena_bytes'] - 1}", f"micro.max_flash={sizes['flash_bytes']}")

    found = checks(result.artifacts["tflite_int8"])
    assert (result.exit_status, found["arena"]["status"], found["flash"]["status"]) == (3, "failed", "passed")
    with pytest.raises(edgebake.InputError, match="cannot run tflite_fp16"):
        edgebake.plan([*job, "targets=[tflite_int8,tflite_fp16]"])


def test_ops_that_the_reference_kernels_lack_are_compared_too(build, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> net (float[1,8] x) => (float[1,8] y) {
        a = MatMul(x, w) b = Elu(a) c = Round(b) d = Ceil(a) e = Sum(b, c, d) y = MatMul(e, w) }"""

    result = build("recipe=micro", *onnx_recipe(onnx_model(text, w=(8, 8)), tmp_path), "targets=[tflite_fp32]")

    assert checks(result.artifacts["tflite_fp32"])["tflite_micro"]["value"] < 1e-5


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["keyword_spotter", "visual_wake_words"])
def test_mlperf_tiny_has_the_results_of_the_plain_kernels(build, real_data, name):
    pictures = ["input.layout=nhwc", "input=unit", f"calibration.path={real_data / 'coco/calibration'}"]
    samples = pictures if name == "visual_wake_words" else [f"calibration.path={real_data / 'arrays/keywords.npz'}"]

    result = build("recipe=micro", "model=onnx", f"model.path={real_data / 'models' / name}.onnx", *samples)

    assert result.status == "passed"
    assert checks(result.artifacts["tflite_int8"])["tflite_micro"]["value"] == 0
    assert result.artifacts["tflite_int8"]["micro"]["arena_bytes"] < 110_000
    if name == "keyword_spotter":  # what it needed with CMSIS-NN on an emulated Cortex-M55
        assert 27_636 <= result.artifacts["tflite_int8"]["micro"]["arena_by_kernels"]["cmsis_nn_helium"] < 32_000
