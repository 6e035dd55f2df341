import argparse
import json

import numpy as np
import pytest

from edgebake.cli import inspect
from edgebake.compiler.tflite.flatbuffer import Graph
from edgebake.records.errors import InputError
from edgebake.targets.devices import mobile_gpu
from edgebake.targets.edgetpu.analysis import analyse
from tests.targets.devices import standin
from tests.targets.devices.models import Net


def interrupted(name="neck.act/Sin"):
    """One op, an op that no Edge TPU has, then two more; and a branch that avoids it."""
    net = Net()
    stem = net.conv()
    net.op("SIN", name=name)
    net.conv()
    return net, [net.pool(), net.conv(source=stem)]


def command(*argv):
    inspect.add_arguments(parser := argparse.ArgumentParser())
    return inspect.run(parser.parse_args(map(str, argv)))


def test_the_cut_follows_data_flow_and_names_the_module():
    net, outputs = interrupted()
    result = analyse(net.finish(*outputs, ours=True))
    assert (result["ops_total"], result["ops_mapped"], result["ops_stranded"]) == (5, 2, 2)
    assert result["blockers"] == [result["cut"]]
    assert (result["cut"]["index"], result["cut"]["op"], result["cut"]["module"]) == (1, "SIN", "neck.act")
    everything = analyse(net.finish(*outputs), multiple_subgraphs=True)
    assert (everything["ops_mapped"], everything["partitions"]) == (4, 2)


def test_leading_cpu_ops_do_not_end_the_partition():
    net = Net()
    net.op("SIN")
    net.conv()
    net.op("COS")
    result = analyse(net.finish())
    assert (result["ops_mapped"], result["cut"]["op"], result["cut"]["module"]) == (1, "COS", None)


def test_one_grouped_convolution_rejects_the_file_and_takes_the_blame():
    net = Net()
    net.conv()
    net.conv(groups=2)
    net.conv()
    result = analyse(net.finish())
    assert (result["rejected"], result["ops_mapped"]) == (True, 0)
    assert [(entry["index"], entry["effect"]) for entry in result["blockers"]] == [(1, "rejects_file")]


def custom(net, name):
    net.op("CUSTOM")
    net.graph.model.operatorCodes[-1].customCode = name


def dense(net, rows, per_channel):
    net.op("FULLY_CONNECTED", *net.weights((3, 256 // rows), net.last, per_channel=per_channel), shape=(rows, 3))


def resize(net, name, side):
    net.op(name, net.constant([side, side]), shape=(1, side, side, 4))


SMALL, LARGE = (1, 8, 8, 4), (1, 128, 128, 4)
RULES = {
    "stale_version": (SMALL, lambda net: net.op("QUANTIZE", version=3), "blockers", "rejects_file"),
    "quantized_exp": (SMALL, lambda net: net.op("EXP"), "blockers", "rejects_file"),
    "new_op": (SMALL, lambda net: net.op("GELU"), "blockers", "rejects_file"),
    "flex": (SMALL, lambda net: custom(net, b"FlexErf"), "blockers", "rejects_file"),
    "infinite_scale": (SMALL, lambda net: net.op("RELU", grid=(np.inf, 0)), "blockers", "rejects_file"),
    "batch": ((2, 8, 8, 4), lambda net: net.conv(), "blockers", "cpu"),
    "shuffle": (SMALL, lambda net: net.op("RESHAPE", shape=(1, 8, 8, 2, 2)), "blockers", "cpu"),
    "computed_weights": (SMALL, lambda net: net.op("PRELU", net.input), "blockers", "cpu"),
    "spatial_slope": (SMALL, lambda net: net.op("PRELU", net.constant(np.ones((8, 8, 4)), "int8")), "blockers", "cpu"),
    "joined_constant": (
        SMALL,
        lambda net: net.op("CONCATENATION", net.constant(np.ones(SMALL), "int8", (1, 0))),
        "blockers",
        "cpu",
    ),
    "many_rows": (SMALL, lambda net: dense(net, 64, False), "blockers", "cpu"),
    "sum_over_batch": (SMALL, lambda net: net.op("SUM", net.constant([0])), "blockers", "cpu"),
    "mean_of_3_channels": ((1, 8, 8, 3), lambda net: net.op("MEAN", net.constant([-1])), "blockers", "cpu"),
    "long_softmax": ((1, 16_001), lambda net: net.op("SOFTMAX"), "blockers", "cpu"),
    "per_channel_dense": (SMALL, lambda net: dense(net, 1, True), "risks", "maps"),
    "large_transpose": (LARGE, lambda net: net.op("TRANSPOSE", net.constant([0, 3, 1, 2])), "risks", "maps"),
    "large_mean": (LARGE, lambda net: net.op("MEAN", net.constant([1, 2])), "risks", "maps"),
    "bilinear_4x": (SMALL, lambda net: resize(net, "RESIZE_BILINEAR", 32), "risks", "maps"),
    "bilinear_32x": (SMALL, lambda net: resize(net, "RESIZE_BILINEAR", 256), "risks", "cpu"),
    "huge_resize": (LARGE, lambda net: resize(net, "RESIZE_NEAREST_NEIGHBOR", 1024), "risks", "cpu"),
    "attention": (SMALL, lambda net: net.op("BATCH_MATMUL", net.input), "may_map", "maps"),
    "attention_softmax": (SMALL, lambda net: net.op("SOFTMAX"), "may_map", "maps"),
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
        predicted = analyse(Graph.read(path.with_name(path.name.replace("_edgetpu", ""))))
        actual = analyse(Graph.read(path))
        assert actual["compiled"] and actual["min_runtime"] in (12, 13)
        assert predicted["unmapped"] == actual["unmapped"], path.name


def test_the_gpu_takes_its_largest_partition():
    net = Net(dtype="float32")
    net.conv()
    net.op("BROADCAST_TO", net.constant(SMALL))
    net.op("SIN")
    net.op("GELU")
    result = mobile_gpu.analyse(net.finish())
    assert (result["mapped"], result["cut"]["op"]) == ({"GELU": 1, "SIN": 1}, "BROADCAST_TO")
    assert [entry["op"] for entry in result["may_map"]] == ["GELU"]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda net: net.op("CAST", dtype="int64"), "int64"),
        (lambda net: net.op("RESHAPE", shape=(1, 8, 8, 2, 2)), "5-D"),
        (lambda net: net.op("GATHER_ND", net.constant([[0]])), "no GATHER_ND"),
        (lambda net: net.op("GATHER", net.constant([[0]])), "1-D int32"),
        (lambda net: net.op("STRIDED_SLICE", options="StridedSlice", shrinkAxisMask=1), "drops an axis"),
        (lambda net: net.op("MUL", net.constant(np.ones((2, 1, 1, 4)), "float32")), "Both"),
        (lambda net: custom(net, b"FlexErf"), "no FlexErf"),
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
    net, outputs = interrupted("[red]:cat:\x1b/Sin")
    net.graph.tensors[net.input].name = b"[/x]"
    command(net.save(tmp_path / "a.tflite", *outputs, ours=True), "--target", "edgetpu")
    printed = capsys.readouterr().out
    assert "[/x]" in printed and "2 of 5 ops" in printed and r"op 1, SIN in [red]:cat:\x1b" in printed


def test_inspect_reads_a_compiled_file(model, capsys):
    standin.fuse(graph := Graph.read(model), 3)
    model.write_bytes(graph.to_bytes())
    command(model)
    assert "Partitions on the Edge TPU: 1. Ops on the CPU: 1." in capsys.readouterr().out


def test_inspect_refuses_what_is_not_a_whole_model(model):
    graph, content = Graph.read(model), model.read_bytes()
    graph.ops[0].inputs[0] = 999
    for damaged, message in ((b"", "not a TFLite"), (content[:200], "damaged"), (graph.to_bytes(), "not a consistent")):
        model.write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            command(model, "--target", "edgetpu")
