"""Each library's own transform is the oracle."""

import functools
import json

import pytest
import timm
import torch
import transformers

import edgebake
from edgebake.engine.stage import Job
from edgebake.records.errors import InputError, StageError
from edgebake.sources import timm as timm_source
from edgebake.sources.common.library_check import grey_levels_apart, require_same_preprocessing
from edgebake.sources.pytorch import WithWeights
from edgebake.sources.pytorch.weights import read_state_dict
from edgebake.sources.transformers.processors import processed, read_processor

TIMM = {"interpolation": "bicubic", "mean": (0.48, 0.45, 0.4), "std": (0.2, 0.3, 0.25)}


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(("size", "fraction"), [([64, 64], 0.875), ([99, 99], 0.9), ([48, 80], 0.95), ([64, 64], 1.15)])
def test_timms_crop_modes(mode, size, fraction):
    config = TIMM | {"crop_mode": mode, "crop_pct": fraction, "input_size": (3, *size)}
    ours = timm_source.preprocessing_of(config, size)

    assert grey_levels_apart(ours, size, timm.data.create_transform(**config)) < 0.01


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((name, {}) for name in ("ViT", "DeiT", "Levit", "PoolFormer", "EfficientNet", "MobileViT", "MobileNetV2")),
        *((name, {}) for name in ("PPLCNet", "Perceiver", "Siglip2")),
        ("PPLCNet", {"resize_short": 100, "size_divisor": 16, "crop_size": 96}),
        ("Donut", {"size": {"height": 160, "width": 120}}),
        ("Donut", {"size": {"height": 120, "width": 170}}),
        ("PPDocLayoutV2", {"size": {"height": 160, "width": 600}}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("EfficientNet", {"resample": 0, "rescale_offset": True, "rescale_factor": 1 / 127.5, "size": 224}),
        ("TimmWrapper", {"pretrained_cfg": TIMM | {"crop_mode": "squash", "crop_pct": 0.9, "input_size": (3, 64, 64)}}),
    ],
    ids=lambda value: value if isinstance(value, str) else json.dumps(value)[:20],
)
def test_an_image_processor(family, settings):
    processor = getattr(transformers, f"{family}ImageProcessor")(**settings)
    size, ours = read_processor(processor)

    assert grey_levels_apart(ours, size, functools.partial(processed, processor)) < 2.01


def test_a_crop_that_is_off_by_one_pixel_stops_the_build():
    config = TIMM | {"crop_mode": "center", "crop_pct": 0.875, "input_size": (3, 224, 224)}
    ours = timm_source.preprocessing_of(config, [224, 224]) | {"as_transformers": True}

    with pytest.raises(StageError, match="grey levels"):
        require_same_preprocessing(ours, [224, 224], timm.data.create_transform(**config))


@pytest.mark.parametrize(
    ("asked", "prefers", "taken", "told"),
    [(None, True, 2, "EMA weights were"), (True, False, 2, ""), (False, True, 1, "")],
)
def test_a_checkpoint_with_ema_weights_says_which_were_taken(asked, prefers, taken, told, tmp_path):
    torch.save({"state_dict": {"w": torch.tensor(1)}, "state_dict_ema": {"w": torch.tensor(2)}}, tmp_path / "a.pt")
    job = Job({"weights": tmp_path / "a.pt"}, tmp_path)

    assert read_state_dict(job, WithWeights(ema=asked), prefers)["w"] == taken
    assert [told in warning and "model.ema" in warning for warning in job.warnings] == [True] * bool(told)


def test_ema_weights_that_are_not_there_are_refused(tmp_path):
    torch.save({"w": torch.tensor(1)}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="no entry of EMA weights"):
        read_state_dict(Job({"weights": tmp_path / "a.pt"}, tmp_path), WithWeights(ema=True))


def test_what_neither_the_weights_nor_their_library_tell_has_to_be_stated(tmp_path):
    torch.save({"model": {"w": torch.ones(1)}, "ema": {"w": torch.zeros(1)}}, path := tmp_path / "a.pt")

    with pytest.raises(InputError, match=r"Choose with model\.ema=true"):
        read_state_dict(Job({"weights": path}, tmp_path), WithWeights())
    with pytest.raises(InputError, match=r"model\.kwargs\.transform_input=true"):
        edgebake.plan(["model=torchvision", "model.name=googlenet", f"model.weights={path}", "targets=[onnx]"])
