import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.op import DEFINITIONS
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.passes.downgrading import downgrade, too_new
from edgebake.compiler.passes.weights import store_weights_as_float16, store_weights_as_int8
from edgebake.compiler.tflite.artifact import stamped
from edgebake.compiler.tflite.reader import from_bytes, read
from edgebake.compiler.tflite.running import Session
from edgebake.compiler.tflite.runtimes import min_runtime
from edgebake.config.compose import compose
from edgebake.planner.runtimes import oldest_runtime
from edgebake.records.quantization import Precision, Rule
from edgebake.records.runtimes import parse_release
from edgebake.targets.devices import mobile_gpu
from edgebake.targets.edgetpu import analysis as edgetpu
from tests.clients.conftest import PROGRAMS, ask, client
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.compiler.quantization import test_kernels
from tests.compiler.quantization.sketch import Sketch, quantize
from tests.targets.devices.models import Net, op_names, run, two_versions, written
from tests.targets.devices.test_prepare import transpose_conv

RUNTIMES = ["tensorflow-2.5", "oldest", "tflite-runtime"]
FLOAT, WIDE = {"dtype": "float32"}, {"dtype": "int16", "scale": 1e-5, "zero_point": 0}


def dense(net, bias="int32", per_channel=True):
    scales, source = net.random.uniform(0.0003, 0.003, 6 if per_channel else 1), net.last.quantization
    parameters = [net.constant(net.random.integers(-127, 128, (6, 32)), Quantization("int8", scales))]
    if bias:
        kind = Quantization(bias, scales * source.scale) if source else bias
        parameters.append(net.constant(net.random.integers(-9, 9, 6), kind))
    net.op(ops.FullyConnected, *parameters)


def wide_product(net):
    net.op(ops.Reshape, net.constant([2, 4, 2, 4, 4]))
    net.op(ops.Mul, net.constant(net.random.integers(5, 20, (4, 2, 1, 4)), Quantization("int8", 0.05)))


def total(net):
    net.conv(3)
    net.op(ops.Sum, net.constant([-1]))


# How to make it, from what input, and the release that it needs.
CASES = {
    "dense": (dense, {}, "2.13"),
    "dense_without_bias": (lambda net: dense(net, bias=None), {}, "2.13"),
    "dense_16": (lambda net: dense(net, "int64"), WIDE, "2.19"),
    "dense_16_one_scale": (lambda net: dense(net, "int64", False), WIDE, "2.8"),
    "dense_dynamic": (lambda net: dense(net, "float32"), FLOAT, "2.17"),
    "gelu": (lambda net: net.op(ops.Gelu), FLOAT, "2.9"),
    "gelu_tanh": (lambda net: net.op(ops.Gelu, approximate=True), FLOAT, "2.9"),
    "gelu_8": (lambda net: net.op(ops.Gelu, scale=(0.026, -120)), {}, "2.9"),
    "exp_8": (lambda net: net.op(ops.Exp, scale=(0.1, -128)), {}, "2.13"),
    "clamp": (lambda net: net.op(ops.Relu0To1), FLOAT, "2.10"),
    "groups": (lambda net: net.conv(6, groups=2), {}, "2.9"),
    "tile": (lambda net: net.op(ops.Tile, net.constant([1, 5, 1, 2])), {}, "2.8"),
    "transpose_conv": (transpose_conv, {}, "2.13"),
    "transpose_conv_float": (transpose_conv, FLOAT, "2.13"),
    "sum": (total, {}, "2.14"),
    "log_softmax_8": (lambda net: net.op(ops.LogSoftmax, scale=(1 / 16, 127)), {}, "2.7"),
    "five_axes": (wide_product, {}, "2.18"),
}


def as_shipped(case, oldest=None):
    make, source, _ = CASES[case]
    make(net := Net(**source))
    graph = net.finish()
    if oldest:
        downgrade(graph, oldest)
    return from_bytes(stamped(graph))


def assert_alike(found, wanted, case):
    assert np.unique(wanted).size > 8
    steps = 1 if wanted.dtype.kind == "i" else 1e-5 * np.abs(wanted).max()
    steps = 0.02 * np.abs(wanted).max() if "dynamic" in case else steps  # each kernel quantizes its input differently
    np.testing.assert_allclose(np.array(found, float), wanted, rtol=0, atol=steps, err_msg=case)


@pytest.mark.parametrize("case", CASES)
def test_a_file_says_what_it_needs_and_can_be_rewritten_for_less(case):
    new, old = as_shipped(case), as_shipped(case, "2.5")

    assert min_runtime(new) == CASES[case][2]
    assert (too_new(old, "2.5"), op_names(new)[-1] in too_new(new, "2.5")) == (None, True)
    assert_alike(run(old, "xnnpack")[0], run(new, "xnnpack")[0], case)
    assert op_names(as_shipped(case, CASES[case][2])) == op_names(new)


def test_an_op_with_an_open_size_is_rewritten_only_if_its_replacement_needs_no_size():
    net = Net([Symbolic("batch", 1), 8, 8, 4])
    net.op(ops.Gelu)
    total(net)
    graph = net.finish()

    assert [change["rewrite"] for change in downgrade(graph, "2.5")] == ["function_as_table"]
    assert "SUM in int8" in too_new(written(graph), "2.5")


def layers(net):
    """Each kind of layer, with enough weights for them to be stored in 8 bits."""
    net.conv(32)
    weights = net.constant(net.random.normal(size=(1, 7, 7, 32)), "float32")
    net.op(ops.DepthwiseConv2D, weights, net.constant(np.zeros(32), "float32"), is_same=True)
    net.op(ops.FullyConnected, *net.weights((64, 32), net.last))


def whole_files():
    """One op at two versions, and float weights that are stored as float16 or int8, also for release 2.5."""
    two_versions(net := Net())
    graphs = {"two_versions": net.finish()}
    for name, store in (("float16", store_weights_as_float16), ("dynamic", store_weights_as_int8)):
        layers(net := Net(**FLOAT))
        graphs[name], graphs[f"{name}_old"] = net.finish(), net.finish()
        assert store(graphs[name]) and store(graphs[f"{name}_old"])
        downgrade(graphs[f"{name}_old"], "2.5")
        assert too_new(graphs[f"{name}_old"], "2.5") is None
    assert graphs["two_versions"].listed_ops == [("MUL", 2), ("MUL", 3)]
    return graphs


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_real_runtime_is_right_or_refuses(name, tmp_path):
    python, graphs, wanted = client(name), {}, []
    for case in CASES.keys() - {"five_axes"}:
        graphs[tmp_path / f"{case}.tflite"] = as_shipped(case)
    graphs |= {tmp_path / f"{case}_old.tflite": as_shipped(case, "2.5") for case in CASES}
    graphs |= {tmp_path / f"{name}.tflite": graph for name, graph in whole_files().items()}
    for file, graph in graphs.items():
        file.write_bytes(stamped(graph))
        (source,) = graph.inputs
        values = np.random.default_rng(0).normal(0, 2, source.shape) * (30 if source.quantization else 1)
        np.savez(file.with_suffix(".npz"), array := values.clip(-128, 127).astype(source.dtype))
        (interpreter := Interpreter(str(file))).allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], array)
        interpreter.invoke()
        wanted.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))

    answer = ask(python, PROGRAMS / "run_files.py", *graphs)

    for (file, graph), found, right in zip(graphs.items(), answer["outputs"], wanted, strict=True):
        assert (found is None) == (parse_release(min_runtime(graph)) > parse_release(answer["release"])), file.name
        if found is not None:
            assert_alike(found, right, file.name)


@pytest.fixture(scope="module")
def single_ops(tmp_path_factory):
    """A file for each op that can be quantized, in each of its types, with its release and its first result."""
    folder, files = tmp_path_factory.mktemp("single_ops"), {}
    for name, arguments in test_kernels.OPS.items():
        sketch = Sketch(test_kernels.SHAPE, test_kernels.SHAPE)
        sketch.op(DEFINITIONS[name], *arguments)
        samples = sketch.samples(low=0.1 if name in test_kernels.POSITIVE else -1)
        graphs = {"float32": sketch.graph}
        for bits in {"int8", "int16"}.intersection(DEFINITIONS[name].versions):
            graphs[bits] = quantize(sketch.graph, samples, [Rule(precision=Precision(bits))])
        for dtype, graph in graphs.items():
            (file := folder / f"{name}_{dtype}.tflite").write_bytes(stamped(graph))
            np.savez(file.with_suffix(".npz"), *samples[0])
            files[file] = parse_release(min_runtime(graph)), Session(graph).run(samples[0])[0].astype(float)
    return files


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_real_runtime_runs_every_op_that_is_promised_to_it(name, request):
    python = client(name)
    release, files = (
        parse_release(ask(python, PROGRAMS / "run_files.py")["release"]),
        request.getfixturevalue("single_ops"),
    )
    promised = {file: wanted for file, (needed, wanted) in files.items() if needed <= release}

    found = ask(python, PROGRAMS / "run_files.py", *promised)["outputs"]

    assert len(promised) > 150
    wrong = []
    for (file, wanted), result in zip(promised.items(), found, strict=True):
        limit = 1e-5 if "float32" in file.name else 2.1 / 255  # integer kernels round in their own ways
        if result is None or np.abs(result - wanted).max() > limit * max(np.ptp(wanted), 1):
            wrong.append((file.stem, None if result is None else np.abs(result - wanted).max()))
    assert wrong == []


NET = """<ir_version: 9, opset_import: ["" : 20]> net (float[1,3,16,16] x) => (float[1,6] y) {
    a = Conv(x, kernel) b = Gelu(a) c = GlobalAveragePool(b) d = Expand(c, wide) e = Concat<axis=1>(b, d)
    f = Conv(e, mix) g = Relu(f) h = GlobalAveragePool(g) i = Flatten(h) y = MatMul(i, dense) }"""


def test_builds_for_an_old_runtime(build, pictures, tmp_path):
    model = onnx_model(NET, kernel=(8, 3, 3, 3), wide=[1, 8, 14, 14], mix=(16, 16, 1, 1), dense=(16, 6))
    job = [*onnx_recipe(model, tmp_path), f"calibration.path={pictures}", "input=unit", "model.task=classify"]

    usual = build(*job, "targets=[tflite_int8,edgetpu]", "edgetpu.compile=false", "edgetpu.approximate=true")
    old = build(*job, "targets=[tflite_fp32,tflite_int8]", "tflite.oldest_runtime=2.5")

    assert (usual.errors, old.errors) == ([], [])
    assert usual.artifacts["tflite_int8"]["graph"]["min_runtime"] == "2.13"
    assert usual.artifacts["edgetpu"]["analysis"]["mapped_share"] == 1
    for artifact in (usual.artifacts["edgetpu"], *old.artifacts.values()):
        assert parse_release(artifact["graph"]["min_runtime"]) <= (2, 5)
        assert "GELU" not in artifact["graph"]["ops"]
    assert "TILE" not in usual.artifacts["edgetpu"]["graph"]["ops"]
    assert "FULLY_CONNECTED" in old.artifacts["tflite_int8"]["graph"]["ops"]


def test_an_op_that_cannot_be_rewritten_is_named(build, tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 20]> net (float[1,8] x) => (float[1,8] y) { y = CumSum(x, axis) }'
    job = onnx_recipe(onnx_model(text, axis=1), tmp_path)

    (error,) = build(*job, "targets=[tflite_fp32]", "tflite.oldest_runtime=2.3").errors

    assert "CUMSUM in float32 at block.0 needs 2.4" in error


def test_a_release_is_not_a_number(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/bare.yaml").write_text("model: {kind: timm, name: x}\ntflite: {oldest_runtime: 2.10}\n")
    typed = [compose(["recipe=demo", f"tflite.oldest_runtime={text}"]) for text in ("2.10", "2.5.0.post1", "null", "2")]

    assert [oldest_runtime(recipe) for recipe in typed[:3]] == ["2.10", "2.5", None]
    with pytest.raises(edgebake.InputError, match="Give a release"):
        oldest_runtime(typed[3])
    with pytest.raises(edgebake.InputError, match="in quotes"):
        oldest_runtime(compose(["recipe=bare"], tmp_path))


SUMMING = """<ir_version: 9, opset_import: ["" : 17]> net (float[1,3,8,8] x) => (float[1,6] y) {
    a = Conv(x, kernel) b = Conv<group=8>(a, each) c = Concat<axis=1>(a, b) d = ReduceSum<keepdims=0>(c, places)
    y = MatMul(d, dense) }"""


def test_ops_keep_their_own_versions_and_devices_are_judged_on_the_published_file(build, tmp_path):
    model = onnx_model(SUMMING, kernel=(8, 3, 1, 1), each=(8, 1, 1, 1), places=[2, 3], dense=(16, 6))
    np.save(tmp_path / "x.npy", np.random.default_rng(0).uniform(-1, 1, (32, 3, 8, 8)).astype("f"))
    job = [*onnx_recipe(model, tmp_path), f"calibration.path={tmp_path / 'x.npy'}", "quant=fast", "model.task=signal"]

    result = build(
        *job, "targets=[tflite_int8,tflite_int16x8,edgetpu]", "edgetpu.compile=false", "tflite.oldest_runtime=2.20"
    )

    files = {target: read(result.out / artifact["path"]) for target, artifact in result.artifacts.items()}
    plain = files["tflite_int8"]
    versions = {op.name: op.declared_version for op in plain.ops}
    assert (versions["CONCATENATION"], versions["FULLY_CONNECTED"], versions["CONV_2D"]) == (2, 4, 3)
    assert mobile_gpu.analyse(plain)["mapped_share"] == 1
    assert "lists CONCATENATION version 4" in str(edgetpu.analyse(plain)["blockers"])
    assert result.artifacts["edgetpu"]["analysis"] == edgetpu.analyse(files["edgetpu"])
    assert result.artifacts["edgetpu"]["analysis"]["mapped_share"] == 1
    assert "FULLY_CONNECTED" not in op_names(files["tflite_int16x8"])


def test_the_gpu_delegate_refuses_a_late_version_until_it_is_rewritten():
    graph = as_shipped("transpose_conv_float")

    assert "TRANSPOSE_CONV version 4" in mobile_gpu.analyse(graph)["blockers"][0]["reason"]
    mobile_gpu.GPU_DELEGATE.prepare(graph)
    assert mobile_gpu.analyse(written(graph))["mapped_share"] == 1
