"""Heads for Ultralytics' detect, segment, pose and rotated-box models, generations v8, 11 and 26.

Both forms reuse the trained convolutions and replace what comes after them. They expect a batch of one.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .registry import HeadRequest, Replacement, register_head
from .yolo_anatomy import TASKS, Anatomy

_NEVER = -30.0  # the logit of a padding class


class _KeypointConv(nn.Module):
    """Positions and visibility logits have unlike ranges, so each gets a convolution, and a scale, of its own."""

    def __init__(self, conv: nn.Conv2d, values: int, factors: tuple[float, float]) -> None:
        super().__init__()
        rows = torch.arange(conv.out_channels).view(-1, values)
        self.xy = _select_rows(conv, rows[:, :2].flatten(), torch.tensor(factors).repeat(len(rows)))
        self.visibility = _select_rows(conv, rows[:, 2], torch.ones(len(rows))) if values == 3 else None

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        visibility = {"visibility": self.visibility(features)} if self.visibility else {}
        return {"keypoints": self.xy(features), **visibility}


def _select_rows(conv: Any, rows: Tensor, factors: Tensor) -> nn.Conv2d:
    part = nn.Conv2d(conv.in_channels, len(rows), conv.kernel_size)
    part.weight = nn.Parameter(conv.weight[rows].detach() * factors.view(-1, 1, 1, 1))
    part.bias = nn.Parameter(conv.bias[rows].detach() * factors)
    return part


class _UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features, dim=1)


def _class_layers(contrast: Any, vocabulary: Tensor) -> list[nn.Module]:
    """YOLO-World compares each cell with its words' embeddings. With the words fixed, that is a convolution."""
    words = nn.functional.normalize(vocabulary[0], dim=1) * contrast.logit_scale.exp()
    conv = nn.Conv2d(words.shape[1], len(words), 1)
    conv.weight = nn.Parameter(words.detach()[..., None, None])
    conv.bias = nn.Parameter(contrast.bias.detach().expand(len(words)).clone())
    return [getattr(contrast, "norm", _UnitLength()), conv]


class _Towers(nn.Module):
    """The head's trained layers, under their own names, giving one map per quantity and stride."""

    def __init__(self, head: Any, keypoint_factors: list[tuple[float, float]]) -> None:
        super().__init__()
        self.anatomy = Anatomy.of(head)
        self._branch = "one2one_" if head.end2end else ""
        self._multiscale_prototypes = type(head).__name__ == "Segment26"
        for name, child in head.named_children():
            self.add_module(name, child)
        if type(head).__name__ == "WorldDetect":
            for tower, contrast in zip(head.cv3, head.cv4, strict=True):
                tower.extend(nn.Sequential(*_class_layers(contrast, head.vocabulary)))
        if self.anatomy.keypoints:
            separate = self._tower("cv4_kpts")
            for level, factors in enumerate(keypoint_factors):
                holder, index = (separate, level) if separate else (self._tower("cv4")[level], -1)
                holder[index] = _KeypointConv(holder[index], self.anatomy.keypoints[1], factors)

    def _tower(self, name: str) -> Any:
        return getattr(self, self._branch + name, None)

    def maps(self, features: list[Tensor]) -> dict[str, list[Tensor]]:
        levels = []
        for level, feature in enumerate(features):
            found = {"boxes": self._tower("cv2")[level](feature), "scores": self._tower("cv3")[level](feature)}
            if self.anatomy.task != "detect":
                extra = self._tower("cv4")[level](feature)
                extra = self._tower("cv4_kpts")[level](extra) if self._tower("cv4_kpts") else extra
                found |= extra if self.anatomy.keypoints else {self.quantities()[2]: extra}
            levels.append(found)
        return {quantity: [found[quantity] for found in levels] for quantity in self.quantities()}

    def quantities(self) -> list[str]:
        return [name for name, _, _ in self.anatomy.columns() if name != "classes"]

    def prototypes(self, features: list[Tensor]) -> list[Tensor]:
        return [self.proto(features if self._multiscale_prototypes else features[0])] if self.anatomy.masks else []


class RawHead(_Towers):
    def __init__(self, head: Any, request: HeadRequest) -> None:
        super().__init__(head, [(1.0, 1.0)] * len(head.stride))
        self._per_stride = request.per_stride
        for tower in self._tower("cv3") if head.nc in request.avoid_classes else ():
            rows = torch.arange(head.nc + 1)
            tower[-1] = _select_rows(tower[-1], rows % head.nc, (rows < head.nc).float())
            tower[-1].bias.data[head.nc :] = _NEVER

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        outputs = []
        for maps in self.maps(features).values():
            outputs += maps if self._per_stride else [torch.cat([m.flatten(2).transpose(1, 2) for m in maps], 1)]
        return outputs + self.prototypes(features)

    def output_quantities(self) -> dict[str, str]:
        suffixes = [f"_{stride}" for stride in self.anatomy.strides] if self._per_stride else [""]
        names = {quantity + suffix: quantity for quantity in self.quantities() for suffix in suffixes}
        return names | ({"prototypes": "prototypes"} if self.anatomy.masks else {})


class NormalizedHead(_Towers):
    def __init__(self, head: Any, size: tuple[int, int]) -> None:
        anatomy = Anatomy.of(head)
        gains = [anatomy.keypoint_gain * stride for stride in anatomy.strides]
        super().__init__(head, [(gain / size[1], gain / size[0]) for gain in gains])
        self.decode = _Decode(anatomy, size)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.decode(self.maps(features)), *self.prototypes(features)]


class _Decode(nn.Module):
    """Distances are scaled to 0..1 before anything is added to them, so no tensor ever holds pixels."""

    def __init__(self, anatomy: Anatomy, size: tuple[int, int]) -> None:
        super().__init__()
        self.anatomy = anatomy
        cells, steps = [], []
        for stride in anatomy.strides:
            rows, columns = torch.meshgrid(
                torch.arange(size[0] // stride), torch.arange(size[1] // stride), indexing="ij"
            )
            cells.append(torch.stack([columns.flatten(), rows.flatten()]))
            steps.append(torch.tensor([[stride / size[1]], [stride / size[0]]]).expand(2, rows.numel()))
        cell, step = torch.cat(cells, 1)[None], torch.cat(steps, 1)[None]
        self.step, self.centres = step, (cell + 0.5) * step
        if anatomy.keypoints:
            self.keypoint_origins = ((cell + anatomy.keypoint_offset) * step).repeat(1, anatomy.keypoints[0], 1)
        self.bin_values = torch.arange(anatomy.bins, dtype=torch.float32).view(1, -1, 1, 1)

    def forward(self, maps: dict[str, list[Tensor]]) -> Tensor:
        flat = {quantity: torch.cat([m.flatten(2) for m in levels], 2) for quantity, levels in maps.items()}
        extras, angles = [], flat.get("angles")
        if angles is not None:
            angles = (angles.sigmoid() - 0.25) * math.pi if self.anatomy.bounded_angle else angles
            extras = [angles]
        elif self.anatomy.keypoints:
            extras = [self._keypoints(flat["keypoints"], flat.get("visibility"))]
        elif self.anatomy.masks:
            extras = [flat["mask_coefficients"]]
        boxes, scores = self._boxes(flat["boxes"], angles), flat["scores"].sigmoid()
        return self._best_rows(boxes, scores, extras) if self.anatomy.top_k else torch.cat([*boxes, scores, *extras], 1)

    def _boxes(self, sides: Tensor, angles: Tensor | None) -> list[Tensor]:
        if self.anatomy.bins > 1:
            chances = sides.view(1, 4, self.anatomy.bins, -1).transpose(1, 2).softmax(1)
            sides = nn.functional.conv2d(chances, self.bin_values).view(1, 4, -1)
        before, after = sides[:, :2], sides[:, 2:]
        if self.anatomy.top_k and angles is None:
            return [self.centres - before * self.step, self.centres + after * self.step]
        shift = after - before
        if angles is not None:  # turned while x and y still have the same unit
            along, across, cos, sin = shift[:, :1], shift[:, 1:], angles.cos(), angles.sin()
            shift = torch.cat([along * cos - across * sin, along * sin + across * cos], 1)
        return [shift * (self.step / 2) + self.centres, (before + after) * self.step]

    def _keypoints(self, offsets: Tensor, visibility: Tensor | None) -> Tensor:
        positions = offsets + self.keypoint_origins
        if visibility is None:
            return positions
        count, cells = self.keypoint_origins.shape[1] // 2, self.centres.shape[2]
        return torch.cat([positions.view(1, count, 2 * cells), visibility.sigmoid()], 2).view(1, 3 * count, cells)

    def _best_rows(self, boxes: list[Tensor], scores: Tensor, extras: list[Tensor]) -> Tensor:
        classes, count = self.anatomy.classes, min(self.anatomy.top_k or 0, self.centres.shape[2])
        by_cell = scores[0].T
        promising = by_cell.amax(1).topk(count).indices
        best, pairs = by_cell.index_select(0, promising).flatten().topk(count)
        rank = pairs // classes
        rows = torch.cat([*boxes, *extras], 1)[0].T.index_select(0, promising.index_select(0, rank))
        labels = (pairs - rank * classes).float()
        rest = [rows[:, 4:]] if extras else []
        return torch.cat([rows[:, :4], best[:, None], labels[:, None], *rest], 1)[None]


def normalized(head: Any, request: HeadRequest) -> Replacement:
    assert request.size
    module, (height, width) = NormalizedHead(head, request.size), request.size
    factors = {}
    for name, kind, ranges in module.anatomy.columns():
        for position, bounds in enumerate(ranges):
            for channel in range(*bounds):
                is_y = channel % 2 if name == "boxes" else position
                factors[channel] = (height if is_y else width) if kind == "coordinates" else 1
    axis = 2 if module.anatomy.top_k else 1
    restore = {"name": "scale", "output": 0, "axis": axis, "factors": [factors[key] for key in sorted(factors)]}
    return Replacement(module, restore=restore, coordinates="normalized")


def raw(head: Any, request: HeadRequest) -> Replacement:
    module = RawHead(head, request)
    outputs = module.output_quantities()
    logits = {"scores", "visibility", *(["angles"] if module.anatomy.bounded_angle else [])}
    kinds = {name: "logit" if quantity in logits else "value" for name, quantity in outputs.items()}
    return Replacement(module, list(outputs), {"name": "yolo", "per_stride": request.per_stride}, "grid", kinds)


for _head in TASKS:
    register_head(_head, "normalized")(normalized)
    register_head(_head, "raw")(raw)
