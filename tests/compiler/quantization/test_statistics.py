import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.quantization import rounding, statistics
from edgebake.compiler.quantization.activations import IDENTITY, RESPONSES, SILU
from edgebake.compiler.quantization.range_methods import by_method, choose_range
from edgebake.compiler.quantization.statistics import TensorStatistics


def observed(*batches):
    found = TensorStatistics()
    for batch in batches:
        found.add(np.asarray(batch, np.float32))
    return found


def chosen(found, response, method):
    return choose_range(None, found, response, by_method(method, 99.99))


def rounding_error(values, span):
    step = (span[1] - span[0]) / 255
    return np.mean((np.rint(np.clip(values, *span) / step) * step - values) ** 2)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=20), min_size=2, max_size=6), st.randoms()
)
def test_statistics_depend_on_neither_order_nor_sharding(batches, random):
    whole = observed(*batches)
    random.shuffle(batches)
    cut = random.randrange(len(batches))
    merged = observed(*batches[:cut]).merge(observed(*batches[cut:]))

    assert (merged.low, merged.high) == (whole.low, whole.high)
    np.testing.assert_array_equal(merged.used(), whole.used())


def test_statistics_survive_saving(tmp_path):
    original = observed(np.random.default_rng(0).normal(size=500))
    graph = Graph(next_id=7)
    graph.inputs = [x := graph.new_value([500], "float32")]
    statistics.SplitStatistics({x: original}, {x: TensorStatistics()}).save(tmp_path / "saved")
    loaded = statistics.load_statistics(graph, tmp_path / "saved").whole[x]

    assert (loaded.low, loaded.high) == (original.low, original.high)
    np.testing.assert_array_equal(loaded.used(), original.used())


def test_a_nan_is_not_masked():
    assert np.isnan(observed([1, np.nan], [2]).high)


@pytest.mark.parametrize("method", ["percentile", "kl"])
def test_a_rare_outlier_is_clipped(method):
    values = np.random.default_rng(0).normal(size=(40, 4000))
    values[0, 0] = 40

    assert chosen(observed(*values), IDENTITY, "minmax")[1] == 40
    assert 2.5 < chosen(observed(*values), IDENTITY, method)[1] < 12


def test_mse_has_less_error_than_minmax_on_heavy_tails():
    values = np.random.default_rng(0).laplace(size=(250, 8000))
    best, widest = (chosen(observed(*values), IDENTITY, method) for method in ("mse", "minmax"))

    assert rounding_error(values, best) < 0.9 * rounding_error(values, widest)


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse", "kl"])
@pytest.mark.parametrize(
    ("response", "lowest", "highest"),
    [
        (SILU, -5.5, 99),
        (RESPONSES[ops.Logistic], -6.3, 6.3),
        (RESPONSES[ops.Relu6], 0, 6),
        (RESPONSES[ops.HardSwish], -3, 99),
    ],
)
def test_a_range_ends_where_its_reader_stops_caring(method, response, lowest, highest):
    low, high = chosen(observed(np.linspace(-60, 30, 4001)), response, method)

    assert lowest <= low <= 0 < high <= highest
    assert high > 3


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse", "kl"])
@pytest.mark.parametrize("value", [0, 3, -2])
def test_a_constant_tensor_is_representable(method, value):
    low, high = chosen(observed(np.full(100, value)), IDENTITY, method)

    assert low <= value <= high


@pytest.mark.parametrize("per_channel", [True, False])
def test_adaptive_rounding_beats_nearest_on_unseen_inputs(per_channel):
    random = np.random.default_rng(0)
    mixing, weights = random.normal(size=(10, 72)), random.normal(size=(16, 3, 3, 8)).astype(np.float32)
    seen, unseen = (random.normal(size=(2, 2000, 10)) @ mixing + 0.2 * random.normal(size=(2, 2000, 72))).astype("f")
    moments = rounding.Moments(9, 8)
    moments.add(seen.reshape(-1, 9, 8))
    scales = rounding.weight_scales(weights, per_channel)
    adaptive = moments.round(weights, per_channel) * scales

    def error(rounded):
        return np.mean((unseen @ (rounded - weights).reshape(16, -1).T) ** 2)

    assert error(adaptive) < 0.3 * error(np.rint(weights / scales) * scales)
    np.testing.assert_allclose(rounding.weight_scales(adaptive, per_channel), scales, rtol=1e-6)
