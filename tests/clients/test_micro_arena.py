"""The arena for kernels that this machine lacks: CMSIS-NN's and the Ethos-U's."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.tflite.reader import read
from edgebake.records.contract import Contract, Tensor
from edgebake.records.manifest import Details
from edgebake.targets.consumers.micro import cmsis_nn, ethos_u
from edgebake.targets.consumers.micro.arena import measure_arenas
from edgebake.targets.consumers.micro.checking import fault_on_cpu
from edgebake.targets.consumers.micro.cmsis_nn import Build, Extension
from edgebake.targets.consumers.micro.packaging import prepare_compiled, sizes_of
from edgebake.targets.consumers.micro.source_code import header
from edgebake.targets.vela.compiler import compile_model
from edgebake.targets.vela.options import VelaOptions
from tests.targets.devices.models import Net, op_names

pytest.importorskip("tflite_micro")


def layer(kind, shape, kernel, dtype="int8", **attributes):
    net = Net(shape, dtype, zero_point=0)
    weights = net.constant(np.ones(kernel), Quantization("int8", 0.01))
    if kind is ops.TransposeConv:
        net.op(kind, before=[net.constant([1, 2 * shape[1], 2 * shape[2], kernel[0]]), weights], **attributes)
    else:
        net.op(kind, weights, **attributes)
    return net


SAME, DOUBLING = {"is_same": True}, {"is_same": True, "strides": (2, 2)}
# What CMSIS-NN's own functions give for these layers with GCC: in plain C, with DSP, and with Helium.
SIZES = [
    (layer(ops.Conv2D, (1, 9, 9, 3), (8, 3, 3, 3)), [112], [112], [128]),
    (layer(ops.Conv2D, (1, 9, 9, 3), (8, 3, 3, 3), "int16"), [108], [108], [256]),
    (layer(ops.Conv2D, (1, 9, 9, 40), (8, 1, 1, 40)), [], [], []),
    (layer(ops.Conv2D, (1, 1, 30, 8), (8, 1, 5, 8), **SAME), [160], [160], [56]),
    (layer(ops.DepthwiseConv2D, (1, 9, 9, 64), (1, 3, 3, 64), **SAME), [], [], [4464]),
    (layer(ops.DepthwiseConv2D, (1, 9, 9, 64), (1, 5, 5, 64), **SAME), [], [3200], [12400]),
    (layer(ops.DepthwiseConv2D, (1, 9, 9, 1), (1, 5, 3, 12), **SAME), [], [], [244]),
    (layer(ops.TransposeConv, (1, 4, 4, 8), (4, 3, 3, 8), **DOUBLING), [432], [432], [432]),
    (layer(ops.TransposeConv, (1, 4, 4, 24), (4, 3, 3, 24), **DOUBLING), [864, 864], [864, 864], [896, 864]),
    (layer(ops.FullyConnected, (1, 64), (100, 64)), [], [], [400]),
]


@pytest.mark.parametrize("row", SIZES)
def test_scratch_buffers_have_the_sizes_that_cmsis_nn_asks_for(row):
    net, *sizes = row

    assert [cmsis_nn.scratch_bytes(net.graph.ops[0], Build(each, False, False)) for each in Extension] == sizes


def test_armclang_and_a_build_for_speed_have_rules_of_their_own():
    pointwise, dense = (SIZES[row][0].graph.ops[0] for row in (2, -1))
    for_speed = Build(Extension.helium, False, True)

    assert cmsis_nn.scratch_bytes(pointwise, Build(Extension.dsp, True, True)) == [160]
    assert cmsis_nn.scratch_bytes(dense, for_speed) == []
    assert cmsis_nn.persistent_bytes(dense, for_speed) >= 400


def test_a_buffer_enlarges_the_arena_only_as_far_as_no_free_room_holds_it():
    def arenas(net):
        weights = net.constant(np.ones((1, 5, 5, 64)), Quantization("int8", 0.01))
        net.op(ops.DepthwiseConv2D, weights, net.constant(np.zeros(64), Quantization("int32", 0.0005)), **SAME)
        return measure_arenas(net.content())

    (pooling := Net((1, 36, 36, 64))).op(ops.MaxPool2D, window=(4, 4), strides=(4, 4))
    at_the_peak, after_the_peak = arenas(Net((1, 9, 9, 64))), arenas(pooling)

    for kernels, buffer in (("cmsis_nn_scalar", 0), ("cmsis_nn_dsp", 3200), ("cmsis_nn_helium", 12400)):
        assert 0 < at_the_peak[kernels] - at_the_peak["reference"] - buffer < 200
        assert 0 < after_the_peak[kernels] - after_the_peak["reference"] < 200


def compiled(net, folder, accelerator="ethos-u55-256", mode=None):
    done = compile_model(net.save(folder / "net.tflite"), folder, VelaOptions(accelerator, memory_mode=mode))
    return done, read(done.file)


@pytest.mark.parametrize(
    ("accelerator", "mode"),
    [
        ("ethos-u55-128", "Shared_Sram"),
        ("ethos-u55-128", "Sram_Only"),
        ("ethos-u65-256", None),
        ("ethos-u85-256", None),
    ],
)
def test_the_arena_and_the_header_suit_each_memory_mode(accelerator, mode, tmp_path):
    net = Net((1, 32, 32, 4))
    for channels in (32, 32, 4):
        net.conv(channels)
    done, graph = compiled(net, tmp_path, accelerator, mode)
    before, (commands, weights, scratch, fast) = ethos_u.read_offsets(graph), graph.ops[0].inputs[:4]

    prepare_compiled(graph, done.file)
    sizes = sizes_of(done.file, "any")
    ends = [Tensor("x", [])], [Tensor("y", [])]
    text = header("net", None, done.file.read_bytes(), Contract(*ends, []), Details(micro=sizes, vela=done.report))

    needed = 0 if mode else done.report["memory"]["sram_bytes"]  # by default, these two have a dedicated SRAM
    assert f"#define NET_FAST_MEMORY_SIZE {needed}\n" in text
    assert ("Put net_data into SRAM" in text) == (mode == "Sram_Only")
    assert scratch.size + needed > 32 * 32 * 32
    assert 0 < sizes["arena_bytes"] - scratch.size - needed < 3000
    assert ethos_u.read_offsets(read(done.file)) == before | ({} if mode else {(0, fast): -1})
    assert [done.file.read_bytes().index(part.constant.tobytes()) % 16 for part in (commands, weights)] == [0, 0]


def test_ops_that_vela_leaves_on_the_cpu_are_rewritten_and_run_and_the_npu_s_tensors_stay(tmp_path):
    net = Net()
    net.conv()
    net.op(ops.Dequantize, dtype="float32")
    net.op(ops.Relu0To1)
    net.op(ops.Quantize, dtype="int8", scale=(1 / 255, -128))
    net.conv()
    done, graph = compiled(net, tmp_path)
    placed = {value.name: offset for (_, value), offset in ethos_u.read_offsets(graph).items() if offset >= 0}
    assert "RELU_0_TO_1" in fault_on_cpu(graph)

    assert [change["op"] for change in prepare_compiled(graph, done.file)] == ["RELU_0_TO_1"]

    graph = read(done.file)
    assert op_names(graph) == ["ethos-u", "DEQUANTIZE", "MINIMUM", "MAXIMUM", "QUANTIZE", "ethos-u"]
    assert {value.name: offset for (_, value), offset in ethos_u.read_offsets(graph).items() if offset >= 0} == placed
    assert fault_on_cpu(graph) is None
    assert sizes_of(done.file, "any")["arena_bytes"] > max(placed.values()) + 4 * 256  # with room for the new tensor
