import json
import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import edgebake
from edgebake import InputError
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.graph import Signature
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.passes.weights import store_weights_as_float16, store_weights_as_int8
from edgebake.compiler.quantization.rounding import round_keeping_sums
from edgebake.compiler.tflite.attachments import attach
from edgebake.compiler.tflite.reader import read
from edgebake.config.compose import compose
from edgebake.planner.plan import make_plan
from edgebake.records.errors import StageError
from edgebake.records.quantization import Kernels
from edgebake.sources.tflite.storage import read_quantized
from edgebake.targets.consumers.mediapipe import metadata
from tests.compiler.conversion.helpers import assert_passed
from tests.sources.graphs import convert
from tests.sources.tflite_files import opaque, quantized_classifier, run, save, start, weights


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.tflite"


def dense(builder, x, width):
    return builder.add(ops.FullyConnected([x, builder.constant(weights(width, x.shape[-1]), "float32")]))


def scales(path):
    return {value.quantization.scale for value in read(path).values().values() if value.quantization}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_file_needs_no_calibration(build, path, dtype):
    stored = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3)).astype(dtype)
    np.save(samples := path.with_name("stored.npy"), stored)
    recipe = ["model=tflite", f"model.path={quantized_classifier(path, dtype)}", f"eval.path={samples}"]
    result = build(*recipe, f"targets=[tflite_int8,{'vela' if dtype == 'uint8' else 'onnx'}]")

    real, scores = (Quantization("uint8", *pair).retyped(dtype) for pair in ((1 / 128, 128), (1 / 256, 0)))
    expected = scores.dequantize(np.concatenate([run(path, x[None])[0] for x in stored]))
    assert result.errors == [] and len(set(expected.argmax(1))) > 1
    exact, near = (("vela", True), ("tflite_int8", False)) if dtype == "uint8" else (("tflite_int8", 0), ("onnx", 0))
    for (target, twin), most in ((exact, 0), (near, 0.05)):
        (found,) = edgebake.load(result.out, target, twin=bool(twin)).run(real.dequantize(stored))
        np.testing.assert_allclose(found, expected, atol=most, rtol=0)
    assert result.artifacts["tflite_int8"]["verification"]["status"] == "passed"
    assert {real.scale, scores.scale, *np.float32([0.02, 0.06]).tolist()} <= scales(result.out / "model_int8.tflite")
    assert "uint8" not in {value.dtype for value in read(result.out / "model_int8.tflite").values().values()}
    if dtype == "uint8":
        assert scales(path) == scales(result.out / "model_vela_cpu.tflite")
    else:
        with pytest.raises(InputError, match="keeps its integers unchanged"):
            edgebake.explain(result.out)


@pytest.mark.parametrize(("setting", "is_kept"), [("quant.io=uint8", True), ("quant=per_tensor", False)])
def test_a_setting_that_changes_the_integers_calls_for_the_quantizer(path, setting, is_kept):
    recipe = ["model=tflite", f"model.path={quantized_classifier(path, 'int8')}", "targets=[tflite_int8]", setting]
    node = make_plan(compose(recipe)).deliverables[0].built.node
    assert node.stage.function.endswith("keep_integers") == is_kept


def test_the_scale_of_the_input_says_how_pictures_are_scaled(path):
    contract = convert("tflite", quantized_classifier(path, "uint8")).source
    assert (contract.preprocessing.mean, contract.preprocessing.std) == ([128 / 255], [128 / 255])
    assert (contract.task, contract.task_is_guess, contract.outputs[0].is_softmax) == ("classify", False, True)
    assert convert("tflite", path, "input=signed").warnings == []
    with pytest.raises(InputError, match=r"from 0 to 255, but the quantized input picture holds only -1 to 0\.992"):
        convert("tflite", path, "input=pixels")


def test_a_folded_normalization_gives_the_same_results(path):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3)).astype(np.uint8)
    converted = convert("tflite", quantized_classifier(path, "uint8"), "input.fold_normalization=true")
    converted.assert_gives([pixels / np.float32(255)], [run(path, pixels)[0] / np.float32(256)], atol=0.02)


def test_rounding_again_keeps_each_sum_and_every_whole_number():
    exact = np.stack([np.full(10, 0.4), np.arange(10.0), np.linspace(-3.3, 4, 10)], 1)
    steps = round_keeping_sums(exact, 1)
    assert np.abs((steps - exact).sum(0)).max() <= 0.5 and np.abs(steps - exact).max() < 1
    assert steps[:, 1].tolist() == list(range(10)) and sorted(steps[:, 0]) == [0] * 6 + [1] * 4


@pytest.mark.parametrize(
    ("store", "most", "target"),
    [(store_weights_as_float16, 1e-5, None), (store_weights_as_int8, 0.2, "tflite_dynamic")],
)
def test_compressed_weights_become_float(path, store, most, target):
    builder, x = start(("x", (1, 40), "float32"))
    builder.graph.outputs = [y := dense(builder, x, 30)]
    assert store(builder.graph)
    converted, example = convert("tflite", save(builder, path, y=y)), weights(1, 40)

    converted.assert_gives([example], run(path, example), atol=most)
    assert converted.op_names == {"FULLY_CONNECTED"} and converted.graph.ops[0].weights.dtype == "float32"
    assert getattr(read_quantized(path), "target", None) == target


def test_weights_of_4_bits_are_unpacked(path):
    builder, x = start(("x", (1, 2), "float32"))
    packed = builder.value((2, 2), Quantization("int4", [0.5, 2]))
    packed.data = np.array([0xF1, 0x97], np.uint8)
    save(builder, path, y=builder.add(ops.FullyConnected([x, packed])))
    assert convert("tflite", path).graph.ops[0].weights.constant.tolist() == [[0.5, -0.5], [14, -14]]


def test_open_sizes_are_chosen_and_what_computes_with_them_is_folded(path):
    builder, x = start(("x", (Symbolic("n", 1), Symbolic("h", 1), Symbolic("w", 1), 3), "float32"))
    (shape,) = opaque(builder, "SHAPE", [x], [((4,), "int32")], schema.ShapeOptionsT(schema.TensorType.INT32))
    sizes = builder.add(ops.Concatenation([builder.slice(shape, 0, 0, 2), builder.constant([-1])]))
    rows = builder.add(ops.Reshape([x, sizes]), builder.value([Symbolic(name, 1) for name in "abc"], "float32"))
    save(builder, path, y=builder.add(ops.Tanh([rows])))
    converted, example = convert("tflite", path, "input.size=[4,5]"), weights(1, 4, 5, 3)

    converted.assert_gives([example], [np.tanh(example).reshape(1, 4, 15)])
    assert converted.op_names == {"RESHAPE", "TANH"}
    with pytest.raises(InputError, match=r"\['\?', '\?', '\?', 3\].*input\.size"):
        convert("tflite", path)


def test_a_file_with_an_open_batch_can_be_scored(warm_workers, path):
    builder, x = start(("x", (Symbolic("n", 1), 3), "float32"))
    save(builder, path, y=builder.add(ops.Tanh([x])))
    result = edgebake.score(path, ["model=tflite", f"model.path={path}", f"out={path.parent / 'out'}"])
    assert_passed(result)


def test_one_of_several_signatures_is_chosen_and_gives_the_names(path):
    first, a = start(("a:0", (1, 3), "float32"))
    second, b, c = start(("b:0", (1, 3), "float32"), ("c:0", (1, 3), "float32"))
    second.graph.outputs = [second.add(ops.Sub([b, c])), second.add(ops.Logistic([c]))]
    second.graph.signatures = [Signature("pair", {"left": 1, "right": 0}, {"gate": 1, "left": 0})]
    first.graph.signatures, first.graph.other_subgraphs = [Signature("single", {"x": 0}, {"y": 0})], [second.graph]
    save(first, path, y=first.add(ops.Tanh([a])))

    with pytest.raises(InputError, match=r"several signatures: pair, single\. Choose one with model\.signature"):
        convert("tflite", path)
    with pytest.raises(InputError, match="Did you mean 'single'"):
        convert("tflite", path, "model.signature=singel")
    converted, right, left = convert("tflite", path, "model.signature=pair"), weights(1, 3), weights(1, 3, seed=1)
    converted.assert_gives([right, left], [right - left, 1 / (1 + np.exp(-left))])
    assert [tensor.name for tensor in converted.source.inputs] == ["right", "left"]
    assert [(t.name, t.role) for t in converted.source.outputs] == [("left_1", None), ("gate", "probabilities")]


@pytest.mark.parametrize("origin", ["metadata", "ultralytics"])
def test_labels_and_normalization_come_from_the_metadata(path, origin):
    builder, x = start(("x", (1, 1, 1, 3), "float32"))
    scores = metadata.values("scores", "", metadata.LabelKind.by_axis)
    if origin == "metadata":
        builder.graph.metadata = {metadata.NAME: metadata.serialize("", metadata.picture(127.5), [scores])}
    save(builder, path, y=dense(builder, x, 2))
    as_json = json.dumps({"names": {"1": "Great Dane", "0": "cat"}})
    files = {"labels.txt": "\ufeffcat\r\nGreat Dane \r\n\r\n"} if origin == "metadata" else {"metadata.json": as_json}
    attach(path, files)
    contract = convert("tflite", path).source

    assert (contract.labels, contract.task, contract.task_is_guess) == (["cat", "Great Dane"], "classify", False)
    assert getattr(contract.preprocessing, "divisor", None) == (127.5 if origin == "metadata" else None)


@pytest.mark.parametrize("is_plain", [True, False], ids=["plain", "coupled, with peepholes and a projection"])
def test_the_fused_lstm_is_written_out(path, is_plain):
    builder, x = start(("x", (2, 3, 5) if is_plain else (3, 2, 5), "float32"))
    gates, width = range(not is_plain, 4), 4 if is_plain else 3
    shapes = {first + n: shape for n in gates for first, shape in ((1, (4, 5)), (5, (4, width)), (12, (4,)))}
    shapes |= {} if is_plain else {10: (4,), 11: (4,), 16: (3, 4), 17: (3,)}
    operands = {0: x} | {at: builder.constant(weights(*shape, seed=at), "float32") for at, shape in shapes.items()}
    for at, size in ((18, width), (19, 4)):
        operands[at] = builder.value((2, size), "float32")
        operands[at].verbatim = {"isVariable": True}
    options = schema.UnidirectionalSequenceLSTMOptionsT(4, cellClip=0.9, timeMajor=not is_plain)
    given, absent = [operands[at] for at in sorted(operands)], tuple(sorted({*range(24)} - {*operands}))
    results = [((*x.shape[:2], width), "float32")]
    save(builder, path, y=opaque(builder, "UNIDIRECTIONAL_SEQUENCE_LSTM", given, results, options, absent=absent)[0])
    converted, example = convert("tflite", path), weights(*x.shape)

    converted.assert_gives([example], run(path, example))
    assert "every run starts from a state of zeros" in converted.warnings[0]


def test_the_transposed_convolution_of_mediapipe_becomes_the_builtin(path):
    builder, x = start(("x", (1, 3, 4, 2), "float32"))
    operands = [x, *(builder.constant(weights(*shape), "float32") for shape in ((5, 2, 2, 2), (5,)))]
    custom = {"is_custom": True, "custom_options": struct.pack("<3i", 1, 2, 2)}
    (y,) = opaque(builder, "Convolution2DTransposeBias", operands, [((1, 6, 8, 5), "float32")], **custom)
    example = weights(*x.shape)
    convert("tflite", save(builder, path, y=y)).assert_gives([example], run(path, example))


def test_an_ssd_keeps_its_post_processing(build, path):
    builder, x = start(("x", (1, 8), "float32"))
    boxes, scores = (builder.reshape(dense(builder, x, 12 * n), [1, 12, n]) for n in (4, 3))
    anchors = builder.constant(np.random.default_rng(0).uniform(0.1, 0.9, (12, 4)), "float32")
    options = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
    options |= {"nms_score_threshold": 0.0, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    custom = {"is_custom": True, "custom_options": bytes(flexbuffers.Dumps(options))}
    operands = [boxes, builder.add(ops.Logistic([scores])), anchors]
    results = opaque(builder, "TFLite_Detection_PostProcess", operands, [((), "float32")] * 4, **custom)
    save(builder, path, **dict(zip(("boxes", "classes", "scores", "count"), results, strict=True)))

    assert_passed(result := build("model=tflite", f"model.path={path}", "targets=[tflite_fp32]"))
    outputs = [(t["shape"], t["role"]) for t in result.artifacts["tflite_fp32"]["contract"]["outputs"]]
    assert outputs == [([1, 4, 4], "boxes"), ([1, 4], "classes"), ([1, 4], "probabilities"), ([1], None)]
    with pytest.raises(StageError, match=r"TFLite_Detection_PostProcess .* cut it off with model\.outputs"):
        convert("tflite", path).run_as_onnx(weights(1, 8))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Decoder", r"custom op Decoder, .* 'model\.outputs=\[\"net/Tanh\"\]'"),
        ("FlexErf", "TensorFlow's own op Erf"),
        ("edgetpu-custom-op", "compiled for the Edge TPU"),
    ],
)
def test_an_op_that_litert_lacks_is_named_and_can_be_cut_off(path, code, message):
    builder, x = start(("x", (1, 3), "float32"))
    (inner := builder.add(ops.Tanh([x]))).name = "net/Tanh"
    save(builder, path, y=opaque(builder, code, [inner], [((1, 3), "float32")], is_custom=True)[0])
    with pytest.raises(InputError, match=message):
        convert("tflite", path)
    convert("tflite", path, 'model.outputs=["net/Tanh"]').assert_gives([weights(1, 3)], [np.tanh(weights(1, 3))])


@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.97])
def test_a_file_that_is_cut_short_is_refused(path, kept):
    content = quantized_classifier(path, "int8").read_bytes()
    path.write_bytes(content[: int(len(content) * kept)])
    assert read_quantized(path) is None or read_quantized(path).kept_for == set(Kernels)
    with pytest.raises(InputError, match=r"not a TFLite model|damaged or cut short|LiteRT cannot open"):
        convert("tflite", path)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("convert.method=onnx2tf", "convert.method applies only to the conversion from ONNX"),
        ("onnx.dynamic_axes={x:{0:batch}}", "files of fixed sizes"),
        ("tflite.dynamic_axes={x:{0:batch}}", "fixed sizes"),
        ("targets=[tflite_int8]", "needs real samples"),
    ],
)
def test_what_cannot_work_is_refused_while_planning(path, setting, message):
    builder, x = start(("x", (1, 3), "float32"))
    with pytest.raises(InputError, match=message):
        make_plan(compose(["model=tflite", f"model.path={save(builder, path, y=dense(builder, x, 2))}", setting]))
