import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebake.evaluation.accumulators import Max, Mean, Min, Sum, Worst

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shard_lists = st.lists(st.lists(st.floats(-1e6, 1e6), max_size=6), min_size=1, max_size=5).filter(any)


def merge_shards(kind, shards):
    accumulators = [kind() for _ in shards]
    for accumulator, shard in zip(accumulators, shards, strict=True):
        accumulator.add(shard)
    return reduce(kind.merge, reversed(accumulators))


@quick
@given(shard_lists)
def test_merged_shards_equal_one_pass(shards):
    values = [value for shard in shards for value in shard]
    for kind, expected in ((Mean, np.mean), (Sum, math.fsum), (Min, min), (Max, max)):
        assert merge_shards(kind, shards).value == pytest.approx(expected(values), rel=1e-12, abs=1e-7)


@quick
@given(shard_lists, st.booleans())
def test_merged_worst_samples_equal_one_pass(shards, higher_is_worse):
    whole, parts = Worst(3, higher_is_worse), [Worst(3, higher_is_worse) for _ in shards]
    for number, (part, shard) in enumerate(zip(parts, shards, strict=True)):
        for index, score in enumerate(shard):
            whole.add(f"{number}/{index}", score)
            part.add(f"{number}/{index}", score)
    assert reduce(Worst.merge, reversed(parts)) == whole
    assert [score for _, score in whole.value] == sorted(np.concatenate(shards), reverse=higher_is_worse)[:3]


@pytest.mark.parametrize("kind", [Mean, Sum, Min, Max])
@pytest.mark.parametrize("shards", [[[math.nan], [1]], [[1], [math.nan]], [[1, math.nan, 2], []]])
def test_nan_is_never_masked(kind, shards):
    assert math.isnan(merge_shards(kind, shards).value)
    assert merge_shards(kind, [[], []]).value is None


def test_nan_is_the_worst_sample():
    worst = Worst(1)
    for name, score in (("low", -math.inf), ("broken", math.nan), ("fine", 1)):
        worst.add(name, score)
    assert worst.value[0][0] == "broken"


def test_batch_means_are_weighted_and_half_floats_do_not_overflow():
    mean, total = Mean(), Sum()
    mean.add(1.0, weight=3)
    mean.add(5.0, weight=1)
    total.add(np.full(100, 1000, np.float16))
    assert (mean.value, total.value) == (2, 100_000)
