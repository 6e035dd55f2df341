import numpy as np
import pytest

from edgebake.inference.decoding.overlap import box_iou, rotated_iou


def test_box_iou():
    result = box_iou(np.array([[0, 0, 2, 2], [1, 1, 1, 1]]), np.array([[1, 0, 3, 2], [5, 5, 6, 6], [1, 1, 1, 1]]))
    np.testing.assert_allclose(result, [[1 / 3, 0, 0], [0, 0, 0]])
    assert box_iou(np.zeros((0, 4)), np.ones((2, 4))).shape == rotated_iou(np.zeros((0, 5)), np.ones((2, 5))).shape


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0, 0, 4, 2, np.pi], 1),
        ([0, 0, 2, 4, np.pi / 2], 1),
        ([0, 0, 4, 2, np.pi / 2], 1 / 3),
        ([4, 0, 4, 2, 0], 0),
        ([0, 0, 1, 1, 0.3], 1 / 8),
        ([0, 0, 0, 0, 0], 0),
    ],
)
def test_rotated_iou_with_shared_edges_and_containment(other, expected):
    pair = np.array([[0, 0, 4, 2, 0], other])
    result = rotated_iou(pair, pair)
    assert [result[0, 1], result[1, 0]] == pytest.approx([expected, expected], abs=1e-12)


def test_rotated_iou_equals_counted_grid_points():
    boxes = np.random.default_rng(0).uniform([-2, -2, 2, 2, -4], [2, 2, 7, 7, 4], (10, 5))
    x, y = np.mgrid[-7:7:500j, -7:7:500j].reshape(2, -1)
    inside = np.array(
        [
            (abs((x - cx) * np.cos(angle) + (y - cy) * np.sin(angle)) < width / 2)
            & (abs((y - cy) * np.cos(angle) - (x - cx) * np.sin(angle)) < height / 2)
            for cx, cy, width, height, angle in boxes
        ]
    )
    counted = [[np.count_nonzero(a & b) / np.count_nonzero(a | b) for b in inside] for a in inside]
    np.testing.assert_allclose(rotated_iou(boxes, boxes), counted, atol=0.005)
