"""quant.output_scale and quant.output_zero_point."""

import numpy as np
import pytest

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.quantization.pinning import pin_outputs
from edgebake.compiler.quantization.quick_forms import speed_up
from edgebake.compiler.tflite.reader import read
from edgebake.records.quantization import Quant
from tests.compiler.quantization.conftest import worst_sqnr
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, calibrated, quantize, run


def outputs(result):
    return [(x.quantized.scale, x.quantized.zero_point) for x in read(result.out / "model_int8.tflite").outputs]


@pytest.mark.parametrize(("io", "zero_point"), [("int8", -3), ("uint8", 130)])
def test_a_number_pins_every_output(uneven, io, zero_point):
    result = uneven(f"quant.io={io}", "quant.output_scale=0.03125", f"quant.output_zero_point={zero_point}")
    described = result.artifacts["tflite_int8"]["contract"]["outputs"]

    assert outputs(result) == [(each["scale"], each["zero_point"]) for each in described] == [(1 / 32, zero_point)] * 2


def test_a_map_pins_only_what_it_names_and_the_build_says_what_that_cost(uneven):
    free, pinned = uneven("head=original"), uneven("quant.output_scale={y:0.25}")
    cost = pinned.artifacts["tflite_int8"]["quantization"]["pinning"]
    loss = cost["unpinned_sqnr_db"] - cost["sqnr_db"]

    assert outputs(pinned)[0][0] == 0.25
    assert outputs(pinned)[1][0] == 1 / 256
    assert 3 < loss < worst_sqnr(free) - worst_sqnr(pinned) + 3
    assert any("you set, 'y' holds" in warning and f"costs {loss:.1f} dB" in warning for warning in pinned.warnings)


def ends_in_a_layer(sketch):
    sketch.op(ops.Reshape, [sketch.conv(sketch.x, 4), [1, -1]])


def ends_in_a_softmax(sketch):
    sketch.op(ops.Softmax, [sketch.conv(sketch.x, 4)])


def ends_in_a_gain(sketch):
    sketch.op(ops.Mul, [sketch.op(ops.Add, [sketch.conv(sketch.x, 4), "x"]), 0.5])


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("draw", [ends_in_a_layer, ends_in_a_softmax, ends_in_a_gain])
@pytest.mark.parametrize(("scale", "zero_point"), [(0.05, 10), (None, -100), (0.01, None), (1e-7, 0), (1e3, 0)])
def test_pinned_outputs_have_the_same_values_as_far_as_they_can_hold_them(draw, scale, zero_point, kernels):
    draw(sketch := Sketch([1, 4, 4, 4]))
    free = quantize(sketch.graph, samples := sketch.samples())
    settings = Quant(output_scale=scale, output_zero_point=zero_point)
    pin_outputs(pinned := free.copy(), calibrated(sketch.graph, samples).contract, settings, ())
    speed_up(pinned)
    kind, own = (graph.ops[-1].x.quantized for graph in (pinned, free))
    expected = run(free, samples, kernels).clip(*kind.bounds if scale else (-np.inf, np.inf))

    assert (kind.scale, kind.zero_point) == (
        np.float32(scale or kind.scale),
        own.zero_point if zero_point is None else zero_point,
    )
    np.testing.assert_allclose(run(pinned, samples, kernels), expected, atol=kind.scale + own.scale)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["quant.output_scale=0"], "Give a positive number"),
        (["quant.output_scale=[0.1]"], "Give a positive number"),
        (["quant.output_scale={y:big}"], "Give a positive number"),
        (["quant.output_zero_point=128"], "from -128 to 127"),
        (["quant.output_zero_point={y:-1}", "quant.io=uint8"], "from 0 to 255"),
        (["quant.output_zero_point=0.5"], "whole number"),
        (["quant.output_scale=0.1", "quant.io=float32"], "makes the outputs float"),
        (["quant.output_scale={473:0.1}"], "no output '473'. Choose from: p, y"),
        (["quant.output_scale.p=0.1", "head=raw"], "'p' is float, since the float tail computes it"),
        (["quant.output_scale=0.1", "quant.rules=[{op:LOGISTIC}]"], "'p' is float, since an op with more"),
    ],
)
def test_what_cannot_be_pinned_is_refused(uneven, overrides, message):
    with pytest.raises(edgebake.InputError, match=message):
        uneven("quant=fast", *overrides)
