import numpy as np
import pytest

from edgebake.compiler.tflite.flatbuffer import Graph
from edgebake.compiler.tflite.versions import needed_version
from edgebake.records.errors import InputError
from edgebake.targets.devices import mobile_gpu
from edgebake.targets.edgetpu.analysis import analyse
from edgebake.targets.edgetpu.prepare import prepare
from tests.targets.devices.models import KERNELS, RELU, RELU6, RELU_N1_TO_1, Net, op_names, run

BORDER = [[0, 0], [1, 2], [2, 0], [0, 0]]


def transpose_conv(net, activation, grid=(0.03, 5)):
    weights, bias = net.weights((6, 2, 2, 4), net.last)
    shape, fields = (1, 16, 16, 6), {"strideH": 2, "strideW": 2, "fusedActivationFunction": activation}
    before = [net.constant(shape), weights]
    net.op("TRANSPOSE_CONV", bias, before=before, shape=shape, grid=grid, version=4, options="TransposeConv", **fields)


def pad_with(net, value):
    net.op("PADV2", net.constant(BORDER), net.constant(value, "int8", net.grid(net.last)), shape=(1, 11, 10, 4))


def gather(net, indices, shape):
    net.op("GATHER", net.constant(indices), shape=shape, options="Gather", axis=-1)


def mirror_pad(net, mode):
    net.op("MIRROR_PAD", net.constant(BORDER), shape=(1, 11, 10, 4), options="MirrorPad", mode=mode)


def leaky(net, alpha):
    net.op("LEAKY_RELU", grid=(0.031, -97), options="LeakyRelu", alpha=alpha)


def split_v(net):
    sizes, shapes = net.constant([1, -1]), [(1, 8, 8, 1), (1, 8, 8, 3)]
    return net.op("SPLIT_V", sizes, net.constant(-1), shapes=shapes, options="SplitV", numSplits=2)


def squeeze(net):
    net.op("RESHAPE", net.constant([1, 64, 1, 4]), shape=(1, 64, 1, 4))
    net.op("SQUEEZE", shape=(1, 64, 4), options="Squeeze", squeezeDims=[2])


def dilated_1d(net):
    fields = {"strideH": 1, "strideW": 1, "dilationWFactor": 2}
    net.op("CONV_2D", *net.weights((4, 1, 3, 4), net.last), options="Conv2D", **fields)


SPLIT_IN_TWO = "SPLIT CONV_2D CONV_2D CONCATENATION"
EXACT = {
    "groups": (lambda net: net.conv(6, groups=2, activation=RELU6, stride=2), SPLIT_IN_TWO),
    "groups_one_scale": (lambda net: net.conv(6, groups=2, per_channel=False), SPLIT_IN_TWO),
    "really_depthwise": (lambda net: net.conv(4, groups=4, dilation=(2, 2)), "DEPTHWISE_CONV_2D"),
    "depth_multiplier": (lambda net: net.conv(12, groups=4, stride=2, activation=RELU), "DEPTHWISE_CONV_2D"),
    "leaky": (lambda net: leaky(net, 0.1), "PRELU"),
    "leaky_flat": (lambda net: leaky(net, 0.0), "PRELU"),
    "leaky_negative": (lambda net: leaky(net, -0.3), "PRELU"),
    "transpose_conv_relu": (lambda net: transpose_conv(net, RELU), "TRANSPOSE_CONV RELU"),
    "transpose_conv_saturating": (lambda net: transpose_conv(net, RELU, (0.01, -128)), "TRANSPOSE_CONV"),
    "max_pool_relu6": (lambda net: net.pool(activation=RELU6), "MAX_POOL_2D RELU6"),
    "average_pool_clamp": (lambda net: net.pool("AVERAGE_POOL_2D", RELU_N1_TO_1), "AVERAGE_POOL_2D RELU_N1_TO_1"),
    "unit_clamp": (lambda net: net.op("RELU_0_TO_1", grid=(0.013, -20)), "RELU RELU_N1_TO_1"),
    "tile": (
        lambda net: net.op("TILE", net.constant([1, 1, 5, 2]), shape=(1, 8, 40, 8)),
        "CONCATENATION " * 3,
    ),
    "split_v": (split_v, "SLICE SLICE"),
    "unpack": (
        lambda net: net.op("UNPACK", shapes=[(1, 8, 8)] * 4, options="Unpack", num=4, axis=3),
        "SLICE RESHAPE " * 4,
    ),
    "gather_range": (lambda net: gather(net, [1, 2], (1, 8, 8, 2)), "SLICE"),
    "gather_one": (lambda net: gather(net, 3, (1, 8, 8)), "SLICE RESHAPE"),
    "squeeze": (squeeze, "RESHAPE RESHAPE"),
    "pad_zero": (lambda net: pad_with(net, -3), "PAD"),
    "pad_lowest": (lambda net: pad_with(net, -128), "PAD MINIMUM"),
    "pad_high": (lambda net: pad_with(net, 40), "PAD MAXIMUM"),
    "reflect": (lambda net: mirror_pad(net, 0), "SLICE SLICE SLICE CONCATENATION SLICE SLICE CONCATENATION"),
    "symmetric": (lambda net: mirror_pad(net, 1), "SLICE SLICE SLICE CONCATENATION SLICE SLICE CONCATENATION"),
    "pixel_shuffle": (
        lambda net: (net.conv(12), net.op("DEPTH_TO_SPACE", shape=(1, 16, 16, 3), options="DepthToSpace", blockSize=2))[
            1
        ],
        "CONV_2D TRANSPOSE_CONV",
    ),
    "dilation": (lambda net: net.conv(dilation=(1, 3)), "CONV_2D"),
    "dilation_1d": (dilated_1d, "CONV_2D"),
}


def before_and_after(net, build, edit=prepare):
    outputs = build(net)
    before = net.finish(*outputs if isinstance(outputs, list) else [], ours=True)
    after = Graph(before.to_bytes())
    done = edit(after)
    return before, Graph(after.to_bytes()), done


def interface(graph):
    tensors = (*graph.main.inputs, *graph.main.outputs)
    return [(graph.name(t), graph.shape(t), graph.dtype(t), graph.scales(t).tolist()) for t in tensors]


def versions(graph):
    return {graph.op_name(op): graph.model.operatorCodes[op.opcodeIndex].version for op in graph.ops}


@pytest.mark.parametrize("case", EXACT)
def test_exact_rewrites_keep_every_integer_and_remove_the_blocker(case):
    build, expected_ops = EXACT[case]
    before, after, done = before_and_after(Net(), build)
    assert op_names(after) == expected_ops.split()
    assert interface(after) == interface(before)
    assert analyse(before)["blockers"] and analyse(after)["mapped_share"] == 1
    assert done and all(record["exact"] for record in done)
    for kernels in KERNELS:
        # XNNPACK has a LEAKY_RELU that rounds unlike LiteRT's own, and no quantized PRELU.
        baseline = "reference" if case.startswith("leaky") else kernels
        for expected, actual in zip(run(before, baseline), run(after, kernels), strict=True):
            assert np.unique(expected).size > 8
            np.testing.assert_array_equal(actual, expected)
    assert prepare(after) == []


def test_leaky_relu_is_exact_on_any_grid():
    random = np.random.default_rng(0)
    for dtype, shift in [("int8", 0), ("uint8", 128)] * 20:
        scale, alpha, (one, other) = random.uniform(0.005, 0.3), random.uniform(0.005, 0.5), random.integers(-99, 99, 2)
        net = Net(shape=(1, 256), dtype=dtype, scale=scale, zero_point=one + shift)
        net.op("LEAKY_RELU", grid=(scale * random.uniform(0.4, 1), other + shift), options="LeakyRelu", alpha=alpha)
        before, after, _ = before_and_after(net, lambda _: None)
        assert op_names(after) == ["PRELU"]
        np.testing.assert_array_equal(run(after), run(before))


def test_a_concatenation_loses_its_activation():
    # LiteRT cannot run the fused form, so NumPy is the reference.
    net = Net()
    net.op(
        "CONCATENATION", net.input, shape=(1, 8, 8, 8), options="Concatenation", axis=3, fusedActivationFunction=RELU
    )
    graph = net.finish()
    prepare(graph)
    (source,) = run(Net().finish())
    np.testing.assert_array_equal(run(graph)[0], np.maximum(np.concatenate([source, source], 3), -3))


@pytest.mark.parametrize(("name", "options"), [("HARD_SWISH", None), ("GELU", "Gelu")])
def test_approximations_are_opt_in_and_within_one_step(name, options):
    def build(net):
        net.op(name, grid=(0.03, -110), options=options, name="stem.act/Act")

    assert op_names(before_and_after(Net(), build)[1]) == [name]
    before, after, done = before_and_after(Net(), build, lambda graph: prepare(graph, approximate=True))
    assert (done[0]["op"], done[0]["module"], done[0]["exact"]) == (name, "stem.act", False)
    assert analyse(after)["mapped_share"] == 1
    assert np.abs(run(after)[0].astype(int) - run(before)[0]).max() <= 1


def test_a_scattered_gather_is_left_alone():
    _, after, _ = before_and_after(Net(), lambda net: gather(net, [2, 0], (1, 8, 8, 2)))
    assert op_names(after) == ["GATHER"]


def test_stale_versions_are_corrected_both_ways():
    net = Net()
    net.conv(groups=2)
    transpose_conv(net, RELU)
    net.op("QUANTIZE", version=3, grid=(0.1, 0))
    net.op("RESIZE_BILINEAR", net.constant([16, 16]), options="ResizeBilinear", halfPixelCenters=True)
    graph = net.finish()
    prepare(graph)
    assert versions(graph) == {
        **{"SPLIT": 2, "CONV_2D": 3, "CONCATENATION": 2, "TRANSPOSE_CONV": 3},
        **{"RELU": 2, "QUANTIZE": 1, "RESIZE_BILINEAR": 3},
    }


@pytest.mark.real_data
@pytest.mark.parametrize(
    "name", ["movenet_single_pose_lightning_ptq", "posenet_mobilenet_v1_075_353_481_16_quant_decoder"]
)
def test_derived_versions_are_the_converters(real_data, name):
    graph = Graph.read(real_data / f"edgetpu/pairs/{name}.tflite")
    derived = [(graph.op_name(op), version) for op in graph.ops if (version := needed_version(graph, op))]
    assert len(derived) > 30
    assert [(op, version) for op, version in derived if version != versions(graph)[op]] == []


def test_a_symbolic_batch_is_pinned_and_an_open_size_refused():
    net = Net()
    net.conv()
    net.graph.tensors[net.input].shapeSignature = [-1, 8, 8, 4]
    graph = net.finish()
    assert analyse(graph)["rejected"]
    assert [record["rewrite"] for record in prepare(graph)] == ["static_shapes"]
    assert not analyse(Graph(graph.to_bytes()))["rejected"]
    net.graph.tensors[net.input].shapeSignature = [1, -1, -1, 4]
    with pytest.raises(InputError, match="fixed input size"):
        prepare(net.finish())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": (2, 8, 8, 4)}, "batch of 1"),
        ({"dtype": "float32"}, "RELU 'stem' computes in float32"),
        ({"dtype": "int16"}, "computes in int16"),
        ({"scale": np.inf}, "not a finite positive"),
        ({"scale": np.nan}, "not a finite positive"),
    ],
)
def test_unusable_models_are_refused(settings, message):
    net = Net(**settings)
    net.op("RELU", name="stem/Relu")
    with pytest.raises(InputError, match=message):
        prepare(net.finish(ours=True))


def test_float_io_is_accepted():
    net = Net(dtype="float32")
    net.op("QUANTIZE", dtype="int8", grid=(0.02, 0))
    net.conv()
    net.op("DEQUANTIZE", dtype="float32")
    graph = net.finish()
    prepare(graph)
    result = analyse(graph)
    assert (result["ops_mapped"], result["blockers"], result["cut"], len(result["conversions"])) == (1, [], None, 2)


@pytest.mark.parametrize("half", [False, True], ids=["float32", "float16"])
@pytest.mark.parametrize("groups", [2, 4])
def test_mobile_gpu_ungroups_float_models(groups, half):
    def build(net):
        output = net.conv(8, groups=groups, activation=RELU)
        if half:
            conv = net.graph.ops.pop()
            stored = [net.constant(net.graph.constant(tensor), "float16") for tensor in conv.inputs[1:]]
            conv.inputs[1:] = [net.op("DEQUANTIZE", source=tensor, dtype="float32", version=3) for tensor in stored]
            net.graph.ops.append(conv)
        return [output]

    before, after, _ = before_and_after(Net(dtype="float32"), build, mobile_gpu.prepare)
    assert mobile_gpu.analyse(before)["blockers"] and mobile_gpu.analyse(after)["mapped_share"] == 1
    assert versions(after)["CONV_2D" if groups == 2 else "DEPTHWISE_CONV_2D"] == 1
    assert op_names(after).count("DEQUANTIZE") == half * (4 if groups == 2 else 2)
    np.testing.assert_allclose(run(after), run(before), atol=1e-5)
