"""The verdict is measured on the network. This shows that the ops around it give what `predict` does."""

import itertools

import numpy as np

from ....data.samples import example_inputs, read_samples
from ....engine.stage import Job
from ....evaluation.gates import decided, undecided
from ....inference.decoding.overlap import box_iou
from ....inference.decoding.predict import predict
from ....inference.decoding.restore import restore
from ....inference.formats import STAGE_THREADS, open_runner
from ....records.contract import Contract
from ....records.files import write_json
from . import MediaPipe

_SAMPLES = 8
_LEAST_AGREEMENT = 0.9  # of two boxes with equal scores, either may suppress the other
Prediction = dict[str, np.ndarray]


def check(job: Job, settings: MediaPipe) -> None:
    core, shipped = (Contract.read(job.inputs[name]) for name in ("core_contract", "contract"))
    network = open_runner("tflite", job.inputs["core"], core, STAGE_THREADS)
    whole = open_runner("tflite", job.inputs["model"], shipped, STAGE_THREADS)
    assert core.preprocessing
    how, agreeing = core.preprocessing, []
    limits = None, settings.min_score, settings.iou, settings.max_results
    for (picture,) in [*itertools.islice(read_samples(job.inputs["samples"], core), _SAMPLES), example_inputs(core)]:
        rgb = np.flip(picture, 3 if how.layout == "nhwc" else 1) if how.bgr else picture
        wanted = predict(restore(network.run([picture]), core), core, *limits)
        agreeing.append(_agreeing(wanted, predict(whole.run([rgb]), shipped, *limits)))
    if not (each := np.concatenate(agreeing)).size:
        result = undecided(
            "postprocessing",
            "The model finds nothing in the samples, so MediaPipe's post-processing could not be checked. Set "
            "eval.path to pictures in which it finds something.",
        )
    else:
        share = float(each.mean())
        fault = (
            f"With MediaPipe's post-processing added, the file gives only {share:.1%} of the predictions that it gives "
            "without. Use consumer=generic, and post-process in your application."
        )
        result = decided("postprocessing", fault if share < _LEAST_AGREEMENT else None, share, _LEAST_AGREEMENT)
    write_json(job.out / "checks.json", [result])


def _agreeing(wanted: Prediction, found: Prediction) -> np.ndarray:
    """For each pixel, class or box of either, whether the other has it too."""
    if "pred_scores" not in wanted:
        return (wanted["pred_masks"] == found["pred_masks"]).ravel()
    same_score = np.isclose(wanted["pred_scores"][:, None], found["pred_scores"], rtol=1e-3, atol=1e-6)
    if "pred_boxes" not in wanted:
        return same_score.diagonal()[:5] & np.isin(wanted["pred_labels"][:5], found["pred_labels"])
    ours, theirs = wanted["pred_boxes"], found["pred_boxes"]
    same_place = (box_iou(ours, theirs) > 0.5) | np.isclose(ours[:, None], theirs, atol=0.1).all(2)
    pairs = same_score & same_place & (wanted["pred_labels"][:, None] == found["pred_labels"])
    return np.concatenate([pairs.any(1), pairs.any(0)])
