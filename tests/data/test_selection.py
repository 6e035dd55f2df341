import pytest

from edgebake.data.selection import select


@pytest.mark.parametrize("period", [2, 5, 10])
def test_a_period_in_the_data_does_not_bias_a_draw(period):
    assert {position % period for position in select(640, 64)} == set(range(period))


@pytest.mark.parametrize(
    ("total", "calibrating"), [(2, 1), (5, 3), (32, 16), (60, 40), (100, 68), (300, 268), (1000, 300)]
)
def test_calibration_leaves_some_over_and_those_are_held_out(total, calibrating):
    first, rest = select(total, 300, holds_out=True), select(total, None, avoiding=300)

    assert (len(first), sorted(first + rest)) == (calibrating, list(range(total)))


def test_a_larger_draw_keeps_the_samples_of_a_smaller_one():
    assert set(select(2000, 32, avoiding=300)) < set(select(2000, 128, avoiding=300))
