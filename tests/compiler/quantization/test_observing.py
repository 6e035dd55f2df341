"""Which samples are run where, and how a classifier's error is measured."""

from functools import partial

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.quantization import parts, running
from edgebake.compiler.quantization.activations import find_responses
from edgebake.compiler.quantization.calibration import observe, observe_and_round
from edgebake.compiler.quantization.preparing import read_prepared
from edgebake.compiler.quantization.samples import FIRST, CalibrationSet
from edgebake.compiler.quantization.search.objective import OutputError
from edgebake.compiler.quantization.statistics import load_statistics
from edgebake.compiler.quantization.weights import WeightRounder
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.data.samples import write_sample
from edgebake.engine.stage import Job
from edgebake.records.contract import Contract, Role, Tensor
from edgebake.records.files import write_json
from edgebake.records.samples import Sample, SampleIndex
from tests.compiler.quantization.sketch import SamplesInMemory, Sketch


@pytest.mark.parametrize("values", [[1], [3, 3, 1], [*range(90), 5, 5, 89]])
def test_the_two_parts_hold_every_sample_once(values, tmp_path):
    with (tmp_path / "samples").open("wb") as stream:
        for value in values:
            write_sample(stream, [np.full((1, 2), value, np.float32)])
    write_json(tmp_path / "index", SampleIndex("", None, [Sample("", digest=f"{value:03}") for value in values]))
    tensors = [Tensor("x", [1, 2])]
    calibration = CalibrationSet(
        Job({name: tmp_path / name for name in ("samples", "index")}, tmp_path), Contract(*[tensors] * 3)
    )
    first, rest = calibration.first(), [*calibration.rest(0, 2, "first"), *calibration.rest(1, 2, "first")]

    assert sorted((each.position, each.inputs[0][0, 0]) for each in first + rest) == list(enumerate(values))
    halves = [each.position for half in range(2) for each in calibration.rest(half, 2, "none")]
    searched_and_rest = [*calibration.searched(), *calibration.rest(0, 1, "searched")]
    assert sorted((each.position, each.inputs[0][0, 0]) for each in searched_and_rest) == list(enumerate(values))
    assert sorted(halves) == list(range(len(values)))
    assert [each.inputs[0][0, 0] for each in first] == sorted(set(values))[:FIRST]
    assert {each.inputs[0][0, 0] for each in rest if each.is_held_out} == {x[0, 0] for (x,) in calibration.held_out}


def test_a_graph_that_is_observed_in_parts_has_the_statistics_of_the_whole(monkeypatch):
    sketch = Sketch([1, 8, 8, 4], [1, 8, 8, 4])
    first = sketch.conv(sketch.x, 4)
    joined = sketch.op(ops.Add, [sketch.conv(sketch.depthwise(sketch.conv(first, 4)), 4), first])
    sketch.conv(sketch.op(ops.Mul, [joined, "y"]), 6)
    samples = [(position, sample, position > 29) for position, sample in enumerate(sketch.samples(40))]
    whole, sessions = observe(sketch.graph, samples), []
    monkeypatch.setattr(parts, "_MOST_WEIGHTS", 30)
    monkeypatch.setattr(parts, "_MOST_HANDED_ON", 1)
    monkeypatch.setattr(parts, "Session", lambda *args: sessions.append(args) or running.Session(*args))

    in_parts = observe(sketch.graph, samples)

    def facts(statistics):
        return {value: (found.low, found.high, found.counts.tolist()) for value, found in statistics.items()}

    assert len(sessions) == 5 * 3  # a part for each layer, and three batches
    assert (facts(in_parts.fitted), facts(in_parts.held_out)) == (facts(whole.fitted), facts(whole.held_out))


def test_rounding_on_the_way_leaves_the_statistics_as_they_are():
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.depthwise(sketch.x), 6)
    samples = SamplesInMemory(sketch.samples()).searched()
    alone, (beside, steps) = observe(sketch.graph, samples), observe_and_round(sketch.graph, samples, "channel")

    assert len(steps) == 2
    assert alone.fitted.keys() == beside.fitted.keys()
    assert all((found.counts == beside.fitted[tensor].counts).all() for tensor, found in alone.fitted.items())


def test_weights_are_rounded_alike_in_whatever_order_the_samples_arrive():
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.depthwise(sketch.x), 6)
    samples, found = sketch.samples(24, low=0.5), []
    for order in (range(24), np.random.default_rng(0).permutation(24).tolist()):
        session = running.Session(sketch.graph, (rounder := WeightRounder(sketch.graph, 24)).inputs)
        for index in order:
            session.lend(samples[index], partial(rounder.add, index))
        found.append({key: steps.tolist() for key, steps in rounder.finish(True).items()})

    assert len(found[0]) == 2
    assert found[0] == found[1]


@pytest.mark.parametrize("count", [0, 1, 7])
def test_workers_keep_the_order(count, monkeypatch):
    monkeypatch.setattr(running, "WORKERS", 2)
    (sketch := Sketch([1])).op(ops.Neg, ["x"])
    samples = [[np.float32([number])] for number in range(count)]

    found = running.Sessions(sketch.graph).map_outputs(lambda position, outputs: (position, outputs[0].item()), samples)

    assert found == [(number, -number) for number in range(count)]


def test_the_error_is_the_noise_over_what_varies_between_samples():
    logits, tensors = np.random.default_rng(0).normal(0, 3, (16, 1, 100)).astype("f"), [Tensor("logits", [1, 100])]
    error = OutputError(Contract(*[tensors] * 3), [[]] * 16, [[row] for row in logits])

    def of(changed):
        return sum(error.of_sample(position, [row]) for position, row in enumerate(changed))

    noise = np.random.default_rng(1).normal(0, 0.3, logits.shape)
    assert of(logits) == 0
    assert of(logits + noise) == pytest.approx(0.1, rel=0.1)
    # The same power in one sample counts less, so that no one sample decides.
    assert of(logits + 4 * noise * (np.arange(16) == 0)[:, None, None]) == pytest.approx(0.1 / 4, rel=0.2)


def test_shards_merge_to_the_bytes_of_a_single_pass(tmp_path):
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.op(ops.HardSwish, ["x"]), 6)  # preparing it adds values, whose ids every stage must agree on
    (model := tmp_path / "model").write_bytes(to_bytes(sketch.graph))
    samples = [(position, sample, position < 2) for position, sample in enumerate(sketch.samples())]
    for name, part in {"whole": samples, "0": samples[:5], "1": samples[5:]}.items():
        observe(read_prepared(model), part).save(tmp_path / name)

    load_statistics(read_prepared(model), tmp_path / "0", tmp_path / "1").save(tmp_path / "statistics.bin")

    assert (tmp_path / "statistics.bin").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize(("width", "is_stated", "low"), [(1, True, -8), (1, False, -np.inf), (3, True, -np.inf)])
def test_an_output_that_is_stated_to_be_one_logit_ends_where_its_sigmoid_does(width, is_stated, low):
    y = (sketch := Sketch([1, 4, 4, 2])).conv(sketch.x, width)
    output = Tensor("y", y.shape, role=Role.logits, role_is_stated=is_stated)

    assert find_responses(sketch.graph, Contract([], [output], [output]))[y].low == low


@pytest.mark.parametrize(("share", "is_sparse"), [(0.005, True), (0.4, False)])
def test_a_map_of_scores_is_sparse_only_where_few_places_fire(share, is_sparse):
    random, tensors = np.random.default_rng(0), [Tensor("y", [1, 1, 32, 32], role=Role.probabilities)]
    maps = [[np.where(random.random((1, 1, 32, 32)) < share, 0.9, 0.001).astype("f")] for _ in range(8)]

    assert OutputError(Contract(tensors, tensors, tensors), maps, maps).is_sparse == is_sparse
