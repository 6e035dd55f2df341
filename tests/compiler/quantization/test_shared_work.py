"""The points of a sweep share work in a worker's memory, and still come out as they would alone."""

from edgebake.compiler.ir.op import Activation
from edgebake.compiler.quantization.costs import float_latency
from edgebake.compiler.quantization.search import state
from edgebake.compiler.quantization.search.loop import Search
from edgebake.compiler.quantization.search.phases import start
from edgebake.compiler.quantization.transforms import layer_reconstruction
from edgebake.compiler.quantization.transforms.base import Phase
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.engine.memo import NO_MEMO, Memo
from edgebake.records.quantization import Quant, RangeMethod
from tests.compiler.quantization.sketch import SamplesInMemory, Sketch, calibrated


def test_a_search_after_another_reuses_its_work_and_ends_as_it_would_alone(monkeypatch):
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.conv(sketch.x, 8, [1] * 7 + [25], Activation.relu), 4)
    samples, memo = sketch.samples(), Memo(keeps=True)

    def search(model, method, memo):
        first = start(
            model, SamplesInMemory(samples), Quant(method=method, budget=0.05), float_latency(model.graph), memo
        )
        last = (search := Search(first.context, warnings := [])).run(first, {Phase.ranges, Phase.integers})
        return to_bytes(last.graph), search.attempts, first.context.budget.left, warnings

    alone = search(calibrated(sketch.graph, samples), RangeMethod.mse, NO_MEMO)
    other = search(model := calibrated(sketch.graph, samples), RangeMethod.percentile, memo)
    monkeypatch.setattr(layer_reconstruction, "_targets", None)
    monkeypatch.setattr(state, "measure_importance", None)

    assert search(model, RangeMethod.mse, memo) == alone != other
    assert any(attempt.name.startswith("layer_reconstruction") for attempt in alone[1])
