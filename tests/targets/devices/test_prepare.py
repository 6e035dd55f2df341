import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.tflite.reader import read
from edgebake.records.errors import InputError
from edgebake.targets.devices import mobile_gpu
from edgebake.targets.edgetpu.analysis import analyse
from edgebake.targets.edgetpu.prepare import prepare
from tests.targets.devices.models import KERNELS, Net, op_names, run, written

BORDER = [[0, 0], [1, 2], [2, 0], [0, 0]]
RELU, RELU6, RELU_N1_TO_1 = Activation.relu, Activation.relu6, Activation.relu_n1_to_1


def transpose_conv(net, scale=(0.03, 5)):
    weights, bias = net.weights((6, 2, 2, 4), net.last)
    before = [net.constant([1, 16, 16, 6]), weights]
    net.op(ops.TransposeConv, bias, before=before, scale=scale, strides=(2, 2), is_same=True, activation=RELU)


def pad_with(net, value):
    net.op(ops.PadV2, net.constant(BORDER), net.constant(value, net.last.quantization))


def gather(net, indices):
    net.op(ops.Gather, net.constant(indices), axis=-1)


def mirror_pad(net, is_symmetric):
    net.op(ops.MirrorPad, net.constant(BORDER), is_symmetric=is_symmetric)


def leaky(net, alpha):
    net.op(ops.LeakyRelu, scale=(0.031, -97), alpha=alpha)


def split_v(net):
    return net.op(ops.SplitV, net.constant([1, -1]), net.constant(-1))


def squeeze(net):
    net.op(ops.Reshape, net.constant([1, 64, 1, 4]))
    net.op(ops.Squeeze, squeeze_dims=(2,))


def pixel_shuffle(net):
    net.conv(12)
    net.op(ops.DepthToSpace, block_size=2)


def dilated_1d(net):
    net.op(ops.Conv2D, *net.weights((4, 1, 3, 4), net.last), dilations=(1, 2), is_same=True)


SPLIT_IN_TWO = "SPLIT CONV_2D CONV_2D CONCATENATION"
EXACT = {
    "groups": (lambda net: net.conv(6, groups=2, activation=RELU6, strides=(2, 2)), SPLIT_IN_TWO),
    "groups_one_scale": (lambda net: net.conv(6, groups=2, per_channel=False), SPLIT_IN_TWO),
    "really_depthwise": (lambda net: net.conv(4, groups=4, dilations=(2, 2)), "DEPTHWISE_CONV_2D"),
    "depth_multiplier": (lambda net: net.conv(12, groups=4, strides=(2, 2), activation=RELU), "DEPTHWISE_CONV_2D"),
    "leaky": (lambda net: leaky(net, 0.1), "PRELU"),
    "leaky_flat": (lambda net: leaky(net, 0.0), "PRELU"),
    "leaky_negative": (lambda net: leaky(net, -0.3), "PRELU"),
    "transpose_conv_relu": (lambda net: transpose_conv(net), "TRANSPOSE_CONV RELU"),
    "transpose_conv_saturating": (lambda net: transpose_conv(net, (0.01, -128)), "TRANSPOSE_CONV"),
    "max_pool_relu6": (lambda net: net.pool(activation=RELU6), "MAX_POOL_2D RELU6"),
    "average_pool_clamp": (
        lambda net: net.pool(ops.AveragePool2D, activation=RELU_N1_TO_1),
        "AVERAGE_POOL_2D RELU_N1_TO_1",
    ),
    "unit_clamp": (lambda net: net.op(ops.Relu0To1, scale=(0.013, -20)), "RELU RELU_N1_TO_1"),
    "tile": (lambda net: net.op(ops.Tile, net.constant([1, 1, 5, 2])), "CONCATENATION " * 3),
    "split_v": (split_v, "SLICE SLICE"),
    "unpack": (lambda net: net.op(ops.Unpack, axis=3), "SLICE RESHAPE " * 4),
    "gather_range": (lambda net: gather(net, [1, 2]), "SLICE"),
    "gather_one": (lambda net: gather(net, 3), "SLICE RESHAPE"),
    "squeeze": (squeeze, "RESHAPE RESHAPE"),
    "pad_zero": (lambda net: pad_with(net, -3), "PAD"),
    "pad_lowest": (lambda net: pad_with(net, -128), "PAD MINIMUM"),
    "pad_high": (lambda net: pad_with(net, 40), "PAD MAXIMUM"),
    "reflect": (lambda net: mirror_pad(net, False), "SLICE SLICE SLICE CONCATENATION SLICE SLICE CONCATENATION"),
    "symmetric": (lambda net: mirror_pad(net, True), "SLICE SLICE SLICE CONCATENATION SLICE SLICE CONCATENATION"),
    "pixel_shuffle": (pixel_shuffle, "CONV_2D TRANSPOSE_CONV"),
    "dilation": (lambda net: net.conv(dilations=(1, 3)), "CONV_2D"),
    "dilation_1d": (dilated_1d, "CONV_2D"),
}


def before_and_after(net, build, edit=prepare):
    outputs = build(net)
    before = net.finish(*outputs if isinstance(outputs, list) else [])
    after = written(before)
    done = edit(after)
    return before, written(after), done


def interface(graph):
    return [(value.name, value.shape, value.dtype, value.quantization) for value in (*graph.inputs, *graph.outputs)]


def versions(graph):
    return {op.name: op.declared_version for op in written(graph).ops}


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
        net.op(ops.LeakyRelu, scale=(scale * random.uniform(0.4, 1), other + shift), alpha=alpha)
        before, after, _ = before_and_after(net, lambda _: None)
        assert op_names(after) == ["PRELU"]
        np.testing.assert_array_equal(run(after), run(before))


def test_a_concatenation_loses_its_activation():
    # LiteRT cannot run the fused form, so NumPy is the reference.
    net = Net()
    net.op(ops.Concatenation, net.input, axis=3, activation=RELU)
    graph = net.finish()
    prepare(graph)
    (source,) = run(Net().finish())
    np.testing.assert_array_equal(run(graph)[0], np.maximum(np.concatenate([source, source], 3), -3))


@pytest.mark.parametrize("kind", [ops.HardSwish, ops.Gelu])
def test_approximations_are_opt_in_and_within_one_step(kind):
    def build(net):
        net.op(kind, scale=(0.03, -110), module="stem.act")

    assert op_names(before_and_after(Net(), build)[1]) == [kind.builtin]
    before, after, done = before_and_after(Net(), build, lambda graph: prepare(graph, approximate=True))
    assert (done[0]["op"], done[0]["module"], done[0]["exact"]) == (kind.builtin, "stem.act", False)
    assert analyse(after)["mapped_share"] == 1
    assert np.abs(run(after)[0].astype(int) - run(before)[0]).max() <= 1


def test_a_scattered_gather_is_left_alone():
    _, after, _ = before_and_after(Net(), lambda net: gather(net, [2, 0]))
    assert op_names(after) == ["GATHER"]


def test_stale_versions_are_corrected_both_ways():
    net = Net()
    net.conv(groups=2)
    transpose_conv(net)
    net.op(ops.Quantize, version=3, scale=(0.1, 0))
    net.op(ops.ResizeBilinear, net.constant([16, 16]), version=1, half_pixel_centers=True)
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
    graph = read(real_data / f"edgetpu/pairs/{name}.tflite")
    # The converter gives each op the highest version that any of its kind needs.
    derived = {op.name: max(other.version() for other in graph.ops if other.name == op.name) for op in graph.ops}
    assert len(graph.ops) > 30
    assert derived == {op.name: op.declared_version for op in graph.ops}


def test_a_symbolic_batch_is_pinned_and_an_open_size_refused():
    net = Net()
    net.conv()
    net.input.dims = Symbolic("batch", 1), 8, 8, 4
    graph = net.finish()
    assert analyse(graph)["rejected"]
    assert [record["rewrite"] for record in prepare(graph)] == ["static_shapes"]
    assert not analyse(written(graph))["rejected"]
    net.input.dims = 1, Symbolic("height", 8), Symbolic("width", 8), 4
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
    net.op(ops.Relu, module="stem")
    with pytest.raises(InputError, match=message):
        prepare(net.finish())


def test_float_io_is_accepted():
    net = Net(dtype="float32")
    net.op(ops.Quantize, dtype="int8", scale=(0.02, 0))
    net.conv()
    net.op(ops.Dequantize, dtype="float32")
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
            stored = [net.constant(value.constant, "float16") for value in conv.inputs[1:]]
            conv.inputs[1:] = [net.op(ops.Dequantize, source=value, dtype="float32") for value in stored]
            net.graph.ops.append(conv)
        return [output]

    before, after, _ = before_and_after(Net(dtype="float32"), build, mobile_gpu.GPU_DELEGATE.prepare)
    assert mobile_gpu.analyse(before)["blockers"] and mobile_gpu.analyse(after)["mapped_share"] == 1
    assert versions(after)["CONV_2D" if groups == 2 else "DEPTHWISE_CONV_2D"] == 1
    assert op_names(after).count("DEQUANTIZE") == half * (4 if groups == 2 else 2)
    np.testing.assert_allclose(run(after), run(before), atol=1e-5)
