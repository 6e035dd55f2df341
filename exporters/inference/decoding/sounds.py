"""From a whole sound to a prediction: the model runs on one window after the other. infer.py is cut from this."""

import sys
from collections.abc import Callable

import numpy as np

from ...data.audio import require_fed_by_sound, window_inputs, window_starts
from ...data.sequences import fed_back, with_state
from ...records.contract import Contract, result_positions
from .predict import Decoder, predict_sample


def predict_sound(
    wave: np.ndarray,
    run: Callable[[list[np.ndarray]], list[np.ndarray]],
    contract: Contract,
    max_results: int | None,
    own_decoder: Decoder | None,
) -> dict[str, np.ndarray]:
    """Returns the windows' results joined along their first axis, or for a classifier the classes of the whole sound.

    `wave` is [frames, channels] at the model's rate. A model with state starts from zeros.
    """
    audio = contract.audio
    assert audio
    require_fed_by_sound(contract)
    starts, found = np.array(window_starts(len(wave), audio, bool(contract.state))), []
    outputs: list[np.ndarray] = []
    for start in starts:
        inputs = with_state(window_inputs(wave, start, contract), contract)
        outputs = run(fed_back(inputs, outputs, contract) if outputs and contract.state else inputs)
        results = outputs if own_decoder else [outputs[position] for position in result_positions(contract)]
        found.append(predict_sample(results, contract, None, 0, None, sys.maxsize, own_decoder))
    times = {"window_starts": starts / audio.sample_rate}
    if contract.task == "classify":
        # The last window may be mostly padding, so each counts by how much of the sound it holds.
        weights = np.minimum(starts + audio.length, len(wave)) - np.maximum(starts, 0)
        return dict(_classes_of_sound(found, np.maximum(weights, 1), max_results), **times)
    return dict({key: np.concatenate([np.atleast_1d(own[key]) for own in found]) for key in found[0]}, **times)


def _classes_of_sound(
    found: list[dict[str, np.ndarray]], weights: np.ndarray, most: int | None
) -> dict[str, np.ndarray]:
    """Ranks the classes by their mean score. `window_scores` has a row for each window and a column for each class."""
    table = np.zeros((len(found), 1 + max(int(own["pred_labels"].max(initial=0)) for own in found)), np.float32)
    for row, own in zip(table, found, strict=True):
        np.add.at(row, own["pred_labels"], own["pred_scores"] / len(np.atleast_2d(own["pred_labels"])))
    scores = np.average(table, 0, weights).astype(np.float32)
    labels = np.argsort(-scores, kind="stable")[:most]
    return {"pred_labels": labels, "pred_scores": scores[labels], "window_scores": table}
