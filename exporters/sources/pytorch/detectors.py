"""torchvision's detectors, which take a list of pictures and return a list of dicts, as modules of plain tensors."""

import copy
import functools
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor as TorchTensor
from torchvision.models import detection
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.transforms.functional import to_tensor

from ...evaluation.numerics import TOLERATED_STRAYS
from ...evaluation.pairing import match_detections
from ...inference.decoding import anchors
from ...records.contract import Contract, Tensor
from ...records.errors import InputError
from .loaded import LoadedModel

_FAMILIES = {SSD: "ssd", detection.RetinaNet: "retinanet", detection.FCOS: "fcos", GeneralizedRCNN: "rcnn"}
_RAW = {"bbox_regression": "box_offsets", "cls_logits": "class_logits", "bbox_ctrness": "centredness"}
_ROWS = ("boxes", "labels", "scores", "masks", "keypoints", "keypoints_scores")


def family_of(module: torch.nn.Module) -> str | None:
    return next((family for kind, family in _FAMILIES.items() if isinstance(module, kind)), None)


def own_size(detector: Any) -> list[int]:
    return list(detector.transform.fixed_size or detector.transform.min_size[-1:] * 2)[::-1]


def adapt(detector: Any, picture: Tensor, labels: list[str] | None) -> LoadedModel:
    """The picture is in 0..1, as the detector takes it, but has the input's size already."""
    if len(picture.shape) != 4 or picture.shape[0] != 1:
        raise InputError(
            f"A detector takes one picture, but the input has the shape {picture.shape}. Set "
            "model.input_shapes=[[1,3,H,W]]."
        )
    family, transform = family_of(detector), detector.transform
    preprocessing = {"resize": "stretch" if transform.fixed_size else "letterbox", "interpolation": "linear"}
    own = copy.deepcopy(transform).eval()
    size = own_size(detector) if transform.fixed_size else [min(own.min_size[-1], own.max_size)] * 2
    resizing = size, lambda picture: own.resize(to_tensor(picture))[0]  # normalizing is part of the model
    transform.fixed_size, transform.size_divisible = (picture.shape[3], picture.shape[2]), 1
    if family == "rcnn":
        heads = detector.roi_heads
        task = "pose" if heads.has_keypoint() else "segment" if heads.has_mask() else "detect"
        return LoadedModel(
            _Whole(detector),
            [picture],
            task,
            preprocessing,
            labels,
            annotate=_annotate_rows,
            library_transform=resizing,
        )
    module = _RawHeads(detector)
    return LoadedModel(
        module,
        [picture],
        "detect",
        preprocessing,
        labels,
        annotate=functools.partial(_annotate_raw, module),
        check_decoder=functools.partial(_check_decoder, module),
        library_transform=resizing,
    )


class _Adapter(torch.nn.Module):
    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector


class _Whole(_Adapter):
    def forward(self, images: TorchTensor) -> dict[str, TorchTensor]:
        (found,) = self.detector([images[0]])
        return {name: found[name] for name in _ROWS if name in found}


class _RawHeads(_Adapter):
    def forward(self, images: TorchTensor) -> dict[str, TorchTensor]:
        outputs = self.detector.head(self.features(images))
        return {name: outputs[key] for key, name in _RAW.items() if key in outputs}

    def features(self, images: TorchTensor) -> list[TorchTensor]:
        transform = self.detector.transform
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (transform.image_mean, transform.image_std))
        features = self.detector.backbone(images * (1 / std) - mean / std)
        return [features] if isinstance(features, TorchTensor) else list(features.values())


def _annotate_rows(contract: Contract) -> None:
    for tensor in contract.source_outputs:
        tensor.shape[0] = -1
    contract.coordinates, contract.decoder = "pixels", {"name": "rows"}


def _annotate_raw(module: _RawHeads, contract: Contract) -> None:
    detector, blank = module.detector, torch.zeros(contract.inputs[0].shape)
    with torch.no_grad():
        features = module.features(blank)
        (boxes,) = detector.anchor_generator(ImageList(blank, [tuple(blank.shape[2:])]), features)
    levels = []
    for feature, per_cell in zip(features, detector.anchor_generator.num_anchors_per_location(), strict=True):
        rows, columns = feature.shape[2:]
        level, boxes = boxes[: rows * columns * per_cell].view(-1, per_cell, 4), boxes[rows * columns * per_cell :]
        step = (level[-1, 0, :2] - level[0, 0, :2]) / torch.tensor([max(1, columns - 1), max(1, rows - 1)])
        levels.append({"grid": [rows, columns], "step": step.tolist(), "anchors": level[0].tolist()})
    contract.coordinates = "grid"
    contract.decoder = {
        "name": "anchors",
        "family": family_of(detector),
        "levels": levels,
        "box_weights": list(getattr(detector.box_coder, "weights", [])),
        "largest_log_scale": getattr(detector.box_coder, "bbox_xform_clip", None),
        "candidates": detector.topk_candidates,
        "iou": detector.nms_thresh,
        "most": detector.detections_per_img,
    }


def _check_decoder(module: _RawHeads, picture: np.ndarray, outputs: list[np.ndarray], contract: Contract) -> int:
    """Against the whole detector, as torchvision runs it."""
    detector, head = module.detector, contract.decoder
    assert head
    with torch.no_grad():
        (theirs,) = detector([torch.from_numpy(picture[0])])
    ours = anchors.from_anchors(
        outputs,
        cast(anchors.AnchorHead, head),
        list(picture.shape[2:]),
        detector.score_thresh,
        head["iou"],
        head["most"],
    )
    expected, found = [theirs[key].numpy() for key in _ROWS[:3]], [ours[f"pred_{key}"] for key in _ROWS[:3]]
    *_, strays = match_detections(expected, found)
    if strays > TOLERATED_STRAYS * (total := len(expected[0]) + len(found[0])):
        raise InputError(
            f"edgebake's decoder and this detector's own post-processing disagree on {strays} of {total} detections. "
            "If you changed that part, wrap the detector in a module that returns tensors."
        )
    return len(expected[0])
