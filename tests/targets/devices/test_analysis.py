import argparse
import json

import numpy as np
import pytest

from edgebake.cli import inspect
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import DEFINITIONS
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.schema import OP_NAMES
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.errors import InputError
from edgebake.targets.consumers.micro.support import TFLITE_MICRO
from edgebake.targets.devices import mobile_gpu
from edgebake.targets.edgetpu.analysis import analyse
from edgebake.targets.edgetpu.support import EDGE_TPU
from tests.targets.devices import standin
from tests.targets.devices.models import Net


def interrupted(module="neck.act"):
    """One op, an op that no Edge TPU has, then two more; and a branch that avoids it."""
    net = Net()
    stem = net.conv()
    net.op(ops.Sin, module=module)
    net.conv()
    return net, [net.pool(), net.conv(source=stem)]


def command(*argv):
    inspect.add_arguments(parser := argparse.ArgumentParser())
    return inspect.run(parser.parse_args(map(str, argv)))


def test_the_cut_follows_data_flow_and_names_the_module():
    net, outputs = interrupted()
    result = analyse(net.finish(*outputs))
    assert (result["ops_total"], result["ops_mapped"], result["ops_stranded"]) == (5, 2, 2)
    assert result["blockers"] == [result["cut"]]
    assert (result["cut"]["index"], result["cut"]["op"], result["cut"]["module"]) == (1, "SIN", "neck.act")
    everything = analyse(net.finish(*outputs), multiple_subgraphs=True)
    assert (everything["ops_mapped"], everything["partitions"]) == (4, 2)


def test_leading_cpu_ops_do_not_end_the_partition():
    net = Net()
    net.op(ops.Sin)
    net.conv()
    net.op(ops.Cos)
    result = analyse(net.finish())
    assert (result["ops_mapped"], result["cut"]["op"], result["cut"]["module"]) == (1, "COS", None)


@pytest.mark.parametrize("version", [None, 6], ids=["own_versions", "one_version"])
def test_one_grouped_convolution_rejects_the_file_and_takes_the_blame(version):
    net = Net()
    net.conv(version=version)
    net.conv(groups=2)
    net.conv(version=version)
    result = analyse(net.finish())
    assert (result["rejected"], result["ops_mapped"]) == (True, 0)
    assert [(entry["index"], entry["effect"]) for entry in result["blockers"]] == [(1, "rejects_file")]


def dense(net, rows, per_channel):
    net.op(ops.FullyConnected, *net.weights((3, 256 // rows), net.last, per_channel))


def given(kind, operand, of="int32", **attributes):
    """Adds an op whose second operand is this constant."""
    return lambda net: net.op(kind, net.constant(operand, of), **attributes)


SMALL, LARGE = (1, 8, 8, 4), (1, 128, 128, 4)
RULES = {
    "stale_version": (SMALL, lambda net: net.op(ops.Quantize, version=3), "blockers", "rejects_file"),
    "quantized_exp": (SMALL, lambda net: net.op(ops.Exp, version=1), "blockers", "rejects_file"),
    "new_op": (SMALL, lambda net: net.op(ops.Gelu), "blockers", "rejects_file"),
    "unknown_op": (SMALL, lambda net: net.op(ops.Opaque, code="BUILTIN_999"), "blockers", "rejects_file"),
    "flex": (SMALL, lambda net: net.custom("FlexErf"), "blockers", "rejects_file"),
    "infinite_scale": (SMALL, lambda net: net.op(ops.Relu, scale=(np.inf, 0)), "blockers", "rejects_file"),
    "batch": ((2, 8, 8, 4), lambda net: net.conv(), "blockers", "cpu"),
    "shuffle": (SMALL, given(ops.Reshape, [1, 8, 8, 2, 2]), "blockers", "cpu"),
    "computed_weights": (SMALL, lambda net: net.op(ops.Prelu, net.input), "blockers", "cpu"),
    "spatial_slope": (SMALL, given(ops.Prelu, np.ones((8, 8, 4)), "int8"), "blockers", "cpu"),
    "joined_constant": (
        SMALL,
        given(ops.Concatenation, np.ones(SMALL), Quantization("int8", 1), axis=3),
        "blockers",
        "cpu",
    ),
    "many_rows": (SMALL, lambda net: dense(net, 64, False), "blockers", "cpu"),
    "sum_over_batch": (SMALL, given(ops.Sum, [0]), "blockers", "cpu"),
    "mean_of_3_channels": ((1, 8, 8, 3), given(ops.Mean, [-1]), "blockers", "cpu"),
    "long_softmax": ((1, 16_001), lambda net: net.op(ops.Softmax), "blockers", "cpu"),
    "per_channel_dense": (SMALL, lambda net: dense(net, 1, True), "risks", "maps"),
    "large_transpose": (LARGE, given(ops.Transpose, [0, 3, 1, 2]), "risks", "maps"),
    "large_mean": (LARGE, given(ops.Mean, [1, 2]), "risks", "maps"),
    "bilinear_4x": (SMALL, given(ops.ResizeBilinear, [32, 32]), "risks", "maps"),
    "bilinear_32x": (SMALL, given(ops.ResizeBilinear, [256, 256]), "risks", "cpu"),
    "huge_resize": (LARGE, given(ops.ResizeNearestNeighbor, [1024, 1024]), "risks", "cpu"),
    "attention": (SMALL, lambda net: net.op(ops.BatchMatMul, net.input, adj_y=True), "may_map", "maps"),
    "attention_softmax": (SMALL, lambda net: net.op(ops.Softmax), "may_map", "maps"),
}


@pytest.mark.parametrize("case", RULES)
def test_each_rule_lands_in_its_own_section(case):
    shape, build, section, effect = RULES[case]
    build(net := Net(shape))
    result = analyse(net.finish())
    found = [(key, entry["effect"]) for key in ("blockers", "risks", "may_map") for entry in result[key]]
    assert found == [(section, effect)]
    assert result["ops_mapped"] == (effect == "maps")


@pytest.mark.real_data
def test_predictions_match_the_real_compiler(real_data):
    pairs = sorted((real_data / "edgetpu/pairs").glob("*_edgetpu.tflite"))
    assert len(pairs) == 6
    for path in pairs:
        predicted = analyse(read(path.with_name(path.name.replace("_edgetpu", ""))))
        actual = analyse(read(path))
        assert actual["compiled"] and actual["min_runtime"] in (12, 13)
        assert predicted["unmapped"] == actual["unmapped"], path.name


def test_the_gpu_takes_its_largest_partition():
    net = Net(dtype="float32")
    net.conv()
    net.op(ops.BroadcastTo, net.constant(SMALL))
    net.op(ops.Sin)
    net.op(ops.Gelu)
    result = mobile_gpu.analyse(net.finish())
    assert (result["mapped"], result["cut"]["op"]) == ({"GELU": 1, "SIN": 1}, "BROADCAST_TO")
    assert [entry["op"] for entry in result["may_map"]] == ["GELU"]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda net: net.op(ops.Cast, dtype="int64"), "int64"),
        (given(ops.Reshape, [1, 8, 8, 2, 2]), "5-D"),
        (given(ops.GatherNd, [[0]]), "no GATHER_ND"),
        (given(ops.Gather, [[0]], batch_dims=1), "1-D int32"),
        (
            lambda net: net.op(ops.StridedSlice, *map(net.constant, ([0], [1], [1])), shrink_axis_mask=1),
            "drops an axis",
        ),
        (given(ops.Mul, np.ones((2, 1, 1, 4)), "float32"), "Both"),
        (lambda net: net.custom("FlexErf"), "no FlexErf"),
    ],
)
def test_gpu_blockers(build, reason):
    build(net := Net(dtype="float32"))
    result = mobile_gpu.analyse(net.finish())
    assert result["ops_mapped"] == 0 and reason in result["blockers"][0]["reason"]


@pytest.mark.parametrize(("target", "mapped"), [("edgetpu", 2), ("mobile_gpu", 5), (None, None)])
def test_inspect_json(tmp_path, capsys, target, mapped):
    net, outputs = interrupted()
    assert command(net.save(tmp_path / "a.tflite", *outputs), "--json", *(["--target", target] if target else [])) == 0
    printed = capsys.readouterr().out
    result = json.loads(printed)
    assert (result["ops_total"], result["ops_mapped"], len(result["blockers"])) == (5, mapped, target == "edgetpu")
    scale = pytest.approx(0.05)
    assert result["inputs"] == [{"name": "input", "shape": [*SMALL], "dtype": "int8", "scale": scale, "zero_point": -3}]
    assert str(tmp_path) not in printed


def test_inspect_prints_names_as_they_are(tmp_path, capsys):
    net, outputs = interrupted("[red]:cat:\x1b")
    net.input.name = "[/x]"
    command(net.save(tmp_path / "a.tflite", *outputs), "--target", "edgetpu")
    printed = capsys.readouterr().out
    assert "[/x]" in printed and "2 of 5 ops" in printed and r"op 1, SIN in [red]:cat:\x1b" in printed


def test_inspect_reads_a_compiled_file(model, capsys):
    model.write_bytes(standin.fused(model, 3))
    command(model)
    assert "Partitions on the Edge TPU: 1. Ops on the CPU: 1." in capsys.readouterr().out


def unusual_graph():
    """Open sizes, strings, a loop, a subgraph that nothing calls, and ops that lack inputs, outputs or scales."""
    condition, body, graph = Graph(), Graph(), Graph()
    for each in (condition, body, graph):
        each.inputs = [each.new_value([Symbolic("batch", 1), Symbolic("length", 1)], "float32", "x")]
    condition.outputs = [Builder(condition).binary(ops.Less, condition.inputs[0], 1)]
    body.outputs = [Builder(body).add(ops.Gelu(body.inputs))]
    builder, text = Builder(graph), graph.new_value([2], "string", "text")
    builder.add_all(ops.Opaque([], code="CALL_ONCE"), [])
    builder.add(ops.Opaque([], code="ADD"), builder.value([], "resource"))
    builder.add_all(ops.Opaque([text], code="SUM"), [])
    looped = builder.add(ops.While(graph.inputs, condition=condition, body=body))
    graph.outputs = [builder.add(ops.Quantize([looped]), "int8"), builder.reshape(text, [1, 2])]
    graph.inputs, graph.other_subgraphs = [*graph.inputs, text], [Graph()]
    return graph


@pytest.mark.parametrize("target", ["edgetpu", "mobile_gpu"])
def test_inspect_takes_anyones_file(tmp_path, capsys, target):
    (file := tmp_path / "a.tflite").write_bytes(to_bytes(unusual_graph()))

    assert command(file, "--target", target, "--json") == 0

    result = json.loads(capsys.readouterr().out)
    assert [(entry["shape"], entry["dtype"]) for entry in result["inputs"]] == [([-1, -1], "float32"), ([2], "string")]
    assert (result["ops_total"], result["graph"]["min_runtime"], result["rejected"]) == (6, "2.9", True)
    assert [entry["op"] for entry in result["blockers"] if "not fixed" in entry["reason"]] == ["WHILE"]
    assert command(file, "--target", target) == 0


def test_inspect_goes_by_the_version_that_a_file_declares(tmp_path, capsys):
    net = Net()
    net.conv(version=6)
    command(net.save(tmp_path / "a.tflite"))
    assert "It needs TFLite 2.9 or later." in capsys.readouterr().out


@pytest.mark.parametrize("runtime", [EDGE_TPU, TFLITE_MICRO, mobile_gpu.GPU_DELEGATE])
def test_what_a_table_gives_by_name_is_a_builtin_or_a_custom_op(runtime):
    named = runtime.table.keys() - DEFINITIONS.keys()
    assert named and {name for name in named if name.isupper()} <= set(OP_NAMES.values())


def test_inspect_refuses_what_is_not_a_whole_model(model):
    graph, content = read(model), model.read_bytes()
    graph.ops[0] = ops.Opaque(graph.inputs, outputs=graph.ops[0].outputs, code="CONV_2D")  # without weights
    for damaged, message in ((b"", "not a TFLite"), (content[:200], "damaged"), (to_bytes(graph), "not a consistent")):
        model.write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            command(model, "--target", "edgetpu")
