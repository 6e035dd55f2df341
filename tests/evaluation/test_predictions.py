import numpy as np
import pytest

from edgebake.evaluation.predictions import PredictionWriter, read_predictions
from edgebake.records.errors import InputError


def write(path, predictions):
    with PredictionWriter(path) as writer:
        for prediction in predictions:
            writer.add(prediction)
    return path


def test_predictions_come_back_exactly_and_masks_are_small(tmp_path):
    masks = np.zeros((3, 301, 203), bool)
    masks[1, 50:200, 20:90] = True
    predictions = [
        {"pred_masks": masks, "pred_labels": np.arange(3), "pred_scores": np.float32([0.5, np.nan, 0.1])},
        {"pred_masks": masks[:0], "pred_boxes": np.zeros((0, 4), np.float32)},
        {"output_0": np.arange(6.0).reshape(2, 3).T, "output_1": np.array(2.5), "pred_masks": masks[1].T},
    ]
    path = write(tmp_path / "a", predictions)
    for written, read in zip(predictions, read_predictions(path), strict=True):
        assert written.keys() == read.keys()
        for key in written:
            np.testing.assert_array_equal(read[key], written[key], strict=True)
    assert path.stat().st_size < masks.nbytes / 50
    reordered = [dict(reversed(prediction.items())) for prediction in predictions]
    assert write(tmp_path / "b", reordered).read_bytes() == path.read_bytes()


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = write(tmp_path / "cut", [{"output_0": np.ones(2), "pred_labels": np.arange(2)}] * 2)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut"):
            list(read_predictions(path))
