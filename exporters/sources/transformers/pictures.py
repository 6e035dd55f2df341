"""Image classifiers, and detectors of the DETR kind."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import transformers
from PIL import Image

from ...records.contract import Contract
from ..pytorch.loaded import LoadedModel, Loading
from ..timm import preprocessing_of
from .loading import as_classifier, class_names, explaining, load_trained, use_plain_attention


def load_classifier(name: str, config: Any, loading: Loading) -> LoadedModel:
    module = load_trained(transformers.AutoModelForImageClassification, name)
    return _taking_pictures(as_classifier(module, [], config), name, config, loading)


def load_detector(name: str, config: Any, loading: Loading) -> LoadedModel:
    module, names = load_trained(transformers.AutoModelForObjectDetection, name), ["logits", "pred_boxes"]
    loaded = LoadedModel(module, [], "detect", labels=class_names(config), output_names=names)
    loaded.select, loaded.annotate = lambda result: [result[key] for key in names], _annotate_queries
    return _taking_pictures(loaded, name, config, loading)


def _taking_pictures(loaded: LoadedModel, name: str, config: Any, loading: Loading) -> LoadedModel:
    with explaining(name):
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    size, loaded.preprocessing = _preprocessing(processor)
    loaded.inputs = [loading.image_input(getattr(config, "num_channels", 3), size)]
    loaded.library_transform = size, functools.partial(_pixels, processor)
    loaded.make_exportable = use_plain_attention
    return loaded


def _preprocessing(processor: Any) -> tuple[list[int], dict[str, object]]:
    if config := getattr(processor, "data_config", None):  # a model of timm's
        return (size := list(config["input_size"][1:])), preprocessing_of(config, size)
    size = _sides(processor.size)
    found: dict[str, object] = {
        "interpolation": Image.Resampling(int(processor.resample)).name.lower(),
        "as_transformers": True,
    }
    if getattr(processor, "do_center_crop", False):
        # Processors have rules of their own for the size before the crop, so each is asked for it.
        wide, tall = (_pixels(processor, Image.new("RGB", s), do_center_crop=False).shape for s in ((90, 30), (30, 90)))
        size, resize = _sides(processor.crop_size), "stretch_crop" if wide == tall else "center_crop"
        found |= {"resize": resize, "crop_fraction": size[0] / wide[-2]}
        found |= {"pad_value": 0} if size[0] > wide[-2] else {}
    elif getattr(processor, "crop_pct", None) and size[0] < 384:  # ConvNeXt's processor, which ResNets use too
        found |= {"resize": "center_crop", "crop_fraction": processor.crop_pct}
    mean, std = [0.0], [1.0]
    if getattr(processor, "do_normalize", False):
        mean, std = _per_channel(processor.image_mean), _per_channel(processor.image_std)
    if processor.do_rescale and getattr(processor, "rescale_offset", False):  # EfficientNet's two further steps
        mean = [value + 1 for value in mean]
    if getattr(processor, "include_top", False):
        std = [first * again for first, again in zip(itertools.cycle(std), _per_channel(processor.image_std))]
    found |= {"mean": mean, "std": std, "divisor": 1 / processor.rescale_factor if processor.do_rescale else 1.0}
    return size, found | {"bgr": bool(getattr(processor, "do_flip_channel_order", False))}


def _pixels(processor: Any, picture: Any, **options: Any) -> Any:
    return processor(picture, return_tensors="pt", **options)["pixel_values"]


def _per_channel(values: Any) -> list[float]:
    return [values] if isinstance(values, int | float) else list(values)


def _sides(size: Mapping[str, int]) -> list[int]:
    return [size.get("height") or size["shortest_edge"], size.get("width") or size["shortest_edge"]]


def _annotate_queries(contract: Contract) -> None:
    assert contract.labels
    has_empty_class = contract.source_outputs[0].shape[-1] > len(contract.labels)
    contract.coordinates, contract.decoder = "normalized", {"name": "queries", "softmax": has_empty_class}
