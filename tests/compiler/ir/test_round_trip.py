"""Other people's files, and our own graphs, go through the reader and the writer unchanged."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Activation, Origin
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.tflite.reader import from_bytes, read
from edgebake.compiler.tflite.running import Session
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.errors import InputError
from tests.compiler.ir.files import outputs_on_noise, structure


def small_network(batch=1):
    graph, random = Graph(), np.random.default_rng(0)
    builder = Builder(graph, Origin("stem.conv", "Conv"))
    graph.inputs = [graph.new_value([batch, 8, 8, 3], "float32", "x")]
    weights, bias = (builder.constant(random.normal(size=shape), "float32") for shape in ((4, 3, 3, 3), (4,)))
    y = builder.add(
        ops.Conv2D([*graph.inputs, weights, bias], strides=(2, 1), is_same=True, activation=Activation.relu)
    )
    builder.origin = Origin("head", "ReduceMean")
    graph.outputs = [builder.add(ops.Mean([y, builder.constant([1, 2])]))]
    graph.outputs[0].name = "scores/final"
    return graph


def counting_loop():
    def part(compute):
        graph = Graph(name=compute.__name__)
        graph.inputs = [graph.new_value([], "int32"), graph.new_value([2], "float32")]
        graph.outputs = compute(Builder(graph), *graph.inputs)
        return graph

    def condition(builder, turn, x):
        return [builder.add(ops.Less([turn, builder.constant(3)]))]

    def body(builder, turn, x):
        return [builder.add(ops.Add([turn, builder.constant(1)])), builder.add(ops.Add([x, x]))]

    graph = Graph()
    graph.inputs, builder = [graph.new_value([2], "float32")], Builder(graph)
    loop = ops.While([builder.constant(0), *graph.inputs], condition=part(condition), body=part(body))
    graph.outputs = builder.add_all(loop)[1:]
    return graph


def test_attributes_and_origins_survive_a_file():
    convolution, mean = from_bytes(to_bytes(small_network())).ops
    assert (convolution.strides, convolution.is_same, convolution.activation) == ((2, 1), True, Activation.relu)
    assert (convolution.origin, mean.origin) == (Origin("stem.conv", "Conv"), Origin("head", "ReduceMean"))


def test_a_file_without_origins_gets_none_from_its_names():
    for op in (graph := small_network()).ops:
        op.origin = Origin()
    assert [op.place["module"] for op in from_bytes(to_bytes(graph)).ops] == [None, None]


def test_ids_survive_a_file_if_asked():
    graph = small_network()
    last = Builder(graph).add(ops.Tanh([graph.ops.pop().x]))
    graph.outputs = [last]
    assert from_bytes(to_bytes(graph, keep_ids=True)).outputs == [last] != from_bytes(to_bytes(graph)).outputs


def test_an_open_size_stays_open():
    graph = from_bytes(to_bytes(small_network(Symbolic("batch", 2))))
    assert [(type(batch), batch.example) for batch, *_ in (graph.inputs[0].dims, graph.outputs[0].dims)] == [
        (Symbolic, 2)
    ] * 2


def test_a_loop_runs_after_being_copied_and_read():
    graph = from_bytes(to_bytes(counting_loop().copy())).copy()
    assert len(graph.graphs()) == 3
    assert Session(graph).run([np.float32([1, -2])])[0].tolist() == [8, -16]


def test_editing_a_copy_leaves_the_original_alone():
    before = to_bytes(graph := counting_loop())
    twin = graph.copy()
    twin.inputs[0].retype(Quantization("int8", 0.5))
    twin.ops[0].body.ops.pop()
    assert to_bytes(graph) == before


def test_each_op_has_its_own_version():
    graph = Graph()
    graph.inputs, builder = [graph.new_value([4], "float32")], Builder(graph)
    stored = builder.add(ops.Quantize([builder.add(ops.Add(graph.inputs * 2))]), Quantization("int8", 0.1))
    graph.outputs = [builder.add(ops.Add([stored, stored]))]
    assert [op.declared_version for op in from_bytes(to_bytes(graph)).ops] == [1, 1, 2]


def test_explicit_padding_is_not_lost_silently():
    (graph := small_network()).ops[0].pads = (1, 0), (0, 0)
    with pytest.raises(ValueError, match="choose_padding"):
        to_bytes(graph)


@pytest.mark.parametrize("length", [6, 40, 300, 700])
def test_a_file_that_is_cut_short_is_named(tmp_path, length):
    (path := tmp_path / "short.tflite").write_bytes(to_bytes(small_network())[:length])
    with pytest.raises(InputError, match=r"short\.tflite"):
        read(path)


@pytest.mark.real_data
def test_published_files_keep_their_structure_and_their_outputs(real_data):
    files, ran = sorted((real_data / "edgetpu/pairs").glob("*.tflite")), 0
    for file in files:
        written = to_bytes(graph := read(file))
        assert structure(written) == structure(file.read_bytes()), file.name
        if not any(isinstance(op, ops.Opaque) and op.is_custom for op in graph.ops):
            for ours, theirs in zip(outputs_on_noise(written), outputs_on_noise(file.read_bytes()), strict=True):
                np.testing.assert_array_equal(ours, theirs)
            ran += 1
    assert ran >= 5
