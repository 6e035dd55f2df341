"""RoIAlign with its default sampling, and loops that the data end."""

import numpy as np
import pytest

from edgebake.compiler.onnx.faults import Fault
from tests.compiler.lowering.test_ops import net


@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("batch", [1, 2])
def test_each_box_is_sampled_as_densely_as_its_size_asks(checked_ops, mode, batch):
    random = np.random.default_rng(0)
    corners = random.uniform(-6, 20, (40, 2))
    odd = [[3, 3, 3, 3], [-301, -203, 407, 309], [90, 90, 99, 99], [2.1, 2.2, 2.3, 2.5], [0, 0, 26, 18]]
    boxes = np.float32([*np.hstack([corners, corners + random.uniform(0, 30, (40, 2))]), *odd])
    options = f'output_height=2, output_width=3, spatial_scale=0.5, coordinate_transformation_mode="{mode}"'
    inputs = {"x": (batch, 4, 9, 13), "boxes": boxes, "picture": random.integers(0, batch, len(boxes))}
    checked_ops(*net(f"y = RoiAlign<{options}>(x, boxes, picture)", inputs))


HALVING = """body = g (int64 i, bool going, float[] now) => (bool still, float[] next ROW) {
    next = Mul(now, half) top = ReduceMax<keepdims=0>(next) still = Greater(top, half) row = Neg(next) }"""


def halving(start, most, row=""):
    inputs = {"x": np.float32([start, 0.1])} | ({"n": most} if isinstance(most, np.ndarray) else {})
    body = f"y{row and ', yrows'} = Loop<{HALVING.replace('ROW', row)}>(n, yes, x)"
    return net(body, inputs, yes=True, **{} if "n" in inputs else {"n": most})


@pytest.mark.parametrize("start", [0.3, 5, 1000])
def test_a_bounded_loop_that_stops_early_is_written_out(checked_ops, start):
    assert "WHILE" not in checked_ops(*halving(start, 6))


@pytest.mark.parametrize("most", [2**63 - 1, np.array(3)])
def test_a_loop_with_no_known_bound_is_a_while(checked_ops, most):
    assert checked_ops(*halving(1000, most)).count("WHILE") == 1


def test_a_row_for_each_turn_is_refused_if_the_data_end_the_loop(lower):
    with pytest.raises(Fault, match=r"Loop node .* the shape of its result depends on the values in x"):
        lower(*halving(5, 6, ", float[] row"))
