import pytest

from edgebake.records.figures import samples_to_settle


@pytest.mark.parametrize(
    ("value", "limit", "advice"),
    [
        (0.75, 0.625, "4 times as many"),  # half of the way to the interval's low end
        (0.75, 0.8125, "4 times as many"),  # and to its high end, which is nearer
        (0.75, 0.74, "unlikely to settle it"),
        (0.75, 0.75, "unlikely to settle it"),
        (0.5, 0.5, "would settle it"),
    ],
)
def test_the_samples_that_settle_a_check_grow_with_the_square_of_the_doubt(value, limit, advice):
    assert advice in samples_to_settle(value, 0.5, 0.875, limit)
