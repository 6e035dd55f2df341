"""What a YOLO head predicts. The host's decoders read it too, so it needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

TASKS = {
    **dict.fromkeys(("Detect", "v10Detect", "WorldDetect"), "detect"),
    **dict.fromkeys(("Segment", "Segment26"), "segment"),
    **dict.fromkeys(("Pose", "Pose26"), "pose"),
    **dict.fromkeys(("OBB", "OBB26"), "obb"),
}


@dataclass(frozen=True)
class Anatomy:
    """What a head predicts at each grid cell, and how that is decoded."""

    task: str
    classes: int
    strides: list[int]
    bins: int  # per box side; with 1, the side's distance itself
    keypoints: list[int] | None  # their number, and 2 or 3 values each
    keypoint_gain: float  # position in cells = value * gain + cell index + offset
    keypoint_offset: float
    masks: int
    bounded_angle: bool  # angle = (sigmoid(value) - 1/4) * pi, rather than the value itself
    top_k: int | None  # the head picks its own best rows, and needs no NMS

    @staticmethod
    def fits(head: object) -> bool:
        return type(head).__name__ in TASKS

    @classmethod
    def of(cls, head: Any) -> "Anatomy":
        name = type(head).__name__
        return cls(
            task=TASKS[name],
            classes=head.nc,
            strides=[int(stride) for stride in head.stride],
            bins=head.reg_max,
            keypoints=list(head.kpt_shape) if TASKS[name] == "pose" else None,
            keypoint_gain=1.0 if name == "Pose26" else 2.0,
            keypoint_offset=0.5 if name == "Pose26" else 0.0,
            masks=head.nm if TASKS[name] == "segment" else 0,
            bounded_angle=name == "OBB",
            top_k=head.max_det if head.end2end else None,
        )

    def columns(self) -> Iterator[tuple[str, str, list[list[int]]]]:
        """Name, kind and channel ranges of each quantity in the decoded table."""
        yield "boxes", "coordinates", [[0, 4, 1]]
        start = 6 if self.top_k else 4 + self.classes
        yield "scores", "probability", [[4, 5 if self.top_k else start, 1]]
        if self.top_k:
            yield "classes", "index", [[5, 6, 1]]
        if self.keypoints:
            count, step = self.keypoints
            stop = start + count * step
            yield "keypoints", "coordinates", [[start, stop, step], [start + 1, stop, step]]
            if step == 3:
                yield "visibility", "probability", [[start + 2, stop, 3]]
        if self.masks:
            yield "mask_coefficients", "value", [[start, start + self.masks, 1]]
        if self.task == "obb":
            yield "angles", "value", [[start, start + 1, 1]]
