"""The search's error, on a detector that ranks its rows."""

import numpy as np

from edgebake.compiler.quantization.search.objective import OutputError
from edgebake.records.contract import Contract, Role, Tensor

ROWS = 60
TENSORS = [
    Tensor("labels", [1, ROWS], "int64", unordered_axis=1, role=Role.classes),
    Tensor("boxes", [1, ROWS, 4], unordered_axis=1, channel_axis=2),
    Tensor("scores", [1, ROWS], unordered_axis=1, role=Role.probabilities),
]


def detections(seed):
    random = np.random.default_rng(seed)
    scores = np.sort(random.uniform(0, 0.1, (1, ROWS)))[:, ::-1].astype("f")
    scores[0, :3] = 0.9, 0.6, 0.4
    return [random.integers(0, 80, (1, ROWS)), random.uniform(0, 320, (1, ROWS, 4)).astype("f"), scores]


EXPECTED = [detections(seed) for seed in range(8)]
ERROR = OutputError(Contract(TENSORS, TENSORS, TENSORS), [[]] * len(EXPECTED), EXPECTED)


def test_the_order_of_rows_costs_nothing():
    assert ERROR.of_sample(0, [output[:, ::-1] for output in EXPECTED[0]]) == 0


def test_the_next_class_costs_more_than_a_box_that_moved():
    labels, boxes, scores = EXPECTED[0]
    others = labels.copy()
    others[0, 0] += 1

    assert ERROR.of_sample(0, [others, boxes, scores]) > ERROR.of_sample(0, [labels, boxes + 5, scores]) > 0
