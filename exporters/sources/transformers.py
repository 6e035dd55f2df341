"""model=transformers: Hugging Face image classifiers, and detectors of the DETR kind."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.fields import MISSING
from ..config.sections import ModelSettings
from ..data.lfs import refuse_lfs_pointer
from ..records.contract import Contract
from ..records.errors import InputError
from .pytorch import torch_source
from .pytorch.loaded import LoadedModel, Loading
from .timm import preprocessing_of


@dataclass
class TransformersModel(ModelSettings):
    name: str = MISSING
    """A model on the Hub, or a folder."""


def locate(model: TransformersModel, files: dict[str, Path], hints: dict[str, str]) -> None:
    if (folder := Path(model.name).expanduser()).is_dir():
        files["folder"], model.name = folder.absolute(), ""
        # A clone may hold the weights in several formats, of which only the one that is loaded need be there.
        for file in [*folder.glob("*.json"), *([*folder.glob("*.safetensors")] or folder.glob("pytorch_model*.bin"))]:
            refuse_lfs_pointer(file)


def load(model: TransformersModel, loading: Loading) -> LoadedModel:
    import transformers

    job = loading.job
    name = str(job.inputs.get("folder") or model.name)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture = (config.architectures or [config.model_type])[0]
        detects = architecture.endswith("ForObjectDetection")
        if not detects and "ForImageClassification" not in architecture and architecture != "timm_wrapper":
            raise InputError(
                f"{name} is a {architecture}, not an image classifier or a detector. Wrap it in a model=torch factory."
            )
        kind = transformers.AutoModelForObjectDetection if detects else transformers.AutoModelForImageClassification
        module, report = kind.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())[:240]
        raise InputError(
            f"Cannot load {name}: {reason} Name a model on the Hub, or a folder with a saved model and its processor."
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Name a fully trained model.")
    size, preprocessing = _preprocessing(processor)
    inputs = [loading.image_input(getattr(config, "num_channels", 3), size)]
    labels = [config.id2label.get(index, str(index)) for index in range(config.num_labels)]
    names = ["logits", "pred_boxes"] if detects else ["logits"]
    loaded = LoadedModel(module, inputs, "detect" if detects else "classify", preprocessing, labels, names)
    loaded.select, loaded.make_exportable = lambda result: [result[key] for key in names], _use_plain_attention
    loaded.library_transform = size, functools.partial(_pixels, processor)
    if detects:
        loaded.annotate = _annotate_queries
    return loaded


def _preprocessing(processor: Any) -> tuple[list[int], dict[str, object]]:
    from PIL import Image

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


def _use_plain_attention(module: Any) -> None:
    module.set_attn_implementation("eager")


def _annotate_queries(contract: Contract) -> None:
    assert contract.labels
    has_empty_class = contract.source_outputs[0].shape[-1] > len(contract.labels)
    contract.coordinates, contract.decoder = "normalized", {"name": "queries", "softmax": has_empty_class}


_TOOLS = ("torch", "transformers", "timm")
SOURCE = torch_source(TransformersModel, load, tools=_TOOLS, locate=locate)
