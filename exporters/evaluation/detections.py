"""One image's detections, and how much each resembles a true object."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.cocoeval import Params

from ..data.labels.truth import BOX_FILL, Objects, Rle
from ..inference.decoding.overlap import rotated_iou
from ..records.errors import InputError
from .average_precision import CONFIDENT_SCORE
from .predictions import Prediction

VISIBLE_SCORE = 0.5
COCO_SIGMAS = Params("keypoints").kpt_oks_sigmas
DEFAULT_SIGMA = 0.067  # the mean of COCO's


class Detections:
    """A prediction sorted best first. Masks are encoded only when they are compared, and then once."""

    def __init__(self, prediction: Prediction) -> None:
        self._order = np.argsort(-prediction["pred_scores"].astype(np.float64), kind="stable")
        self.labels = prediction["pred_labels"][self._order].astype(np.int64)
        self.scores = prediction["pred_scores"][self._order].astype(np.float64)
        self.boxes, self.keypoints, self.rotated_boxes = (
            prediction[key][self._order].astype(np.float64) if key in prediction else np.zeros((len(self.scores), 4))
            for key in ("pred_boxes", "pred_keypoints", "pred_rotated_boxes")
        )
        self.boxes = self.boxes.reshape(-1, 4)
        self.boxes[:, 2:] -= self.boxes[:, :2]
        self._masks = prediction.get("pred_masks", np.zeros(0))
        self._encoded: dict[int, Rle] = {}

    def mask(self, row: int) -> Rle:
        if row not in self._encoded:
            self._encoded[row] = encode_mask(self._masks[self._order[row]])
        return self._encoded[row]

    def has_extent(self, kind: str) -> np.ndarray:
        """False for a box without area or a mask without pixels, which cannot match even itself."""
        if kind == "mask":
            return np.array([self._masks[index].any() for index in self._order], bool)
        return (self.rotated_boxes if kind == "rotated_box" else self.boxes)[:, 2:4].min(axis=1) > 0

    def as_truth(self, kind: str, usable: np.ndarray) -> Objects:
        rows = np.flatnonzero(usable & (self.scores > CONFIDENT_SCORE))
        boxes, keypoints = self.boxes[rows], None
        if kind == "keypoint" and len(rows):
            points = self.keypoints[rows]
            visible = points[..., 2] > VISIBLE_SCORE if points.shape[2] > 2 else np.ones(points.shape[:2])
            keypoints = np.dstack([points[..., :2], visible])
        return Objects(
            labels=self.labels[rows],
            boxes=boxes,
            areas=BOX_FILL * boxes[:, 2] * boxes[:, 3],
            crowd=np.zeros(len(rows), bool),
            keypoints=keypoints,
            masks=[self.mask(row) for row in rows.tolist()] if kind == "mask" else None,
            rotated_boxes=self.rotated_boxes[rows] if kind == "rotated_box" else None,
        )

    def similarity(
        self, kind: str, rows: np.ndarray, truth: Objects, crowd: np.ndarray, sigmas: Sequence[float] | None
    ) -> np.ndarray:
        """[rows, objects] of IoU, or of OKS for keypoints. A crowd counts the share of the detection inside it."""
        if kind == "box":
            return coco_masks.iou(self.boxes[rows], truth.boxes, crowd.astype(np.uint8))
        if kind == "keypoint":
            return _keypoint_similarity(self.keypoints[rows], truth, sigmas)
        if kind == "rotated_box" and truth.rotated_boxes is not None:
            return rotated_iou(self.rotated_boxes[rows], truth.rotated_boxes)
        if kind != "mask" or truth.masks is None:
            raise ValueError(f"the truth was not read for {kind} AP")
        size = list(self._masks.shape[1:])
        masks = [
            mask or coco_masks.frPyObjects(box[None].clip(0, max(size)), *size)[0]
            for mask, box in zip(truth.masks, truth.boxes, strict=True)
        ]
        if list(masks[0]["size"]) != size:
            raise InputError(
                f"the predicted masks are {size}, but the labelled ones {masks[0]['size']}. "
                "Give masks of the pictures' size."
            )
        similarity = np.zeros((len(rows), len(masks)))
        for label in np.unique(self.labels[rows]):
            own, theirs = np.flatnonzero(self.labels[rows] == label), np.flatnonzero(truth.labels == label)
            similarity[np.ix_(own, theirs)] = coco_masks.iou(
                [self.mask(row) for row in rows[own]], [masks[index] for index in theirs], crowd[theirs].tolist()
            )
        return similarity


def encode_mask(mask: np.ndarray) -> Rle:
    """What pycocotools' encode gives, but transposing only the mask's bounding box instead of the whole image."""
    height, width = mask.shape
    rows = np.flatnonzero(mask.any(axis=1))
    edges = np.zeros(0, np.intp)
    if len(rows):
        band = mask[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(axis=0))
        padded = np.zeros((len(band) + 2, columns[-1] + 1 - columns[0]), bool)
        padded[1:-1] = band[:, columns[0] : columns[-1] + 1]
        y, x = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), padded.shape[1])
        # A run that leaves one column at the bottom and enters the next at the top has no edge there.
        edges, repeats = np.unique((x + columns[0]) * height + y + rows[0], return_counts=True)
        edges = edges[(repeats == 1) & (edges < height * width)]
    runs = np.diff(np.concatenate([[0], edges, [height * width]]))
    return coco_masks.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)


def _keypoint_similarity(predicted: np.ndarray, truth: Objects, sigmas: Sequence[float] | None) -> np.ndarray:
    count = predicted.shape[1]
    points = np.zeros((len(truth.labels), count, 3)) if truth.keypoints is None else truth.keypoints
    if points.shape[1] != count:
        raise InputError(
            f"the model gives {count} keypoints, but the labels have {points.shape[1]}. "
            "Use labels with the keypoints that it was trained on."
        )
    if sigmas is not None and (len(sigmas) != count or not all(sigma > 0 for sigma in sigmas)):
        raise InputError(f"the keypoint sigmas are {list(sigmas)}. Give {count} positive numbers, one per keypoint.")
    spread = (COCO_SIGMAS if count == len(COCO_SIGMAS) else DEFAULT_SIGMA) if sigmas is None else np.array(sigmas)
    labelled = points[..., 2] > 0
    has_points = labelled.sum(axis=1) > 0
    # An object without labelled points absorbs detections that lie within its box, widened by its size each way.
    corner, extent = truth.boxes[:, None, :2], truth.boxes[:, None, 2:]
    located = predicted[:, None, :, :2]
    nearest = np.where(has_points[:, None, None], points[..., :2], located.clip(corner - extent, corner + 2 * extent))
    offset = located - nearest
    squared = offset[..., 0] ** 2 + offset[..., 1] ** 2
    closeness = np.exp(-squared / (2 * spread) ** 2 / (truth.areas[:, None] + np.spacing(1)) / 2)
    counted = labelled | ~has_points[:, None]
    return (closeness * counted).sum(axis=2) / counted.sum(axis=1)
