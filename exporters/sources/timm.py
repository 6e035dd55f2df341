"""model=timm."""

import functools
from typing import Any

from ..patches.shims import torchvision_import
from ..patches.shims.registry import shimmed
from ..records.errors import InputError, suggest
from .pytorch import torch_source
from .pytorch.loaded import LoadedModel, Loading
from .pytorch.zoo import ZooModel, create_model


def load(model: ZooModel, loading: Loading) -> LoadedModel:
    with shimmed([torchvision_import]):
        import timm
        from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

    name, job, settings = model.name, loading.job, loading.input
    _check_name(timm, name)
    create = functools.partial(timm.create_model, name, exportable=True)
    arguments: Any = {"in_chans": settings.channels} if settings.channels else {}
    if settings.size and _has_fixed_size(timm, name):
        arguments["img_size"] = tuple(settings.size)
    module = create_model(job, model, create, prefers_ema=True, **arguments)
    config, published = resolve_model_data_config(module), module.pretrained_cfg
    labels = None
    is_published = model.pretrained and "weights" not in job.inputs and not model.kwargs.get("checkpoint_path")
    if is_published and module.num_classes == published.get("num_classes"):
        subset = infer_imagenet_subset(module)
        labels = published.get("label_names") or (ImageNetInfo(subset).label_descriptions() if subset else None)
    channels = model.kwargs.get("in_chans", config["input_size"][0])
    inputs = [loading.image_input(channels, list(config["input_size"][1:]))]
    size = inputs[0].shape[2:]
    loaded = LoadedModel(module, inputs, "signal", preprocessing_of(config, size))
    if config["input_size"][0] == 3:
        loaded.library_transform = size, timm.data.create_transform(**config | {"input_size": (3, *size)})
    if module.num_classes:
        loaded.task, loaded.labels, loaded.output_names = "classify", labels, ["logits"]
    return loaded


def preprocessing_of(config: dict[str, Any], size: list[int]) -> dict[str, object]:
    """From timm's data config."""
    fraction = config["crop_pct"]
    if int(size[0] / fraction + 1e-6) != int(size[0] / fraction):  # timm rounds 319.99999 down
        fraction += 1e-6
    return {
        "resize": {"squash": "stretch_crop", "border": "letterbox_crop"}.get(config["crop_mode"], "center_crop"),
        "crop_fraction": fraction,
        "interpolation": config["interpolation"],
        "mean": list(config["mean"]),
        "std": list(config["std"]),
    } | ({"pad_value": 0} if fraction > 1 else {})


def _check_name(timm: Any, name: str) -> None:
    if ":" in name:  # such as hf-hub:owner/model
        return
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        close = suggest(architecture, timm.list_models())
        raise InputError(f"timm has no model '{name}'. {close if len(close) < 200 else 'See timm.list_models().'}")
    if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
        raise InputError(f"timm has no weights '{name}'. {suggest(name, tagged or [architecture])}")


def _has_fixed_size(timm: Any, name: str) -> bool:
    config = None if ":" in name else timm.get_pretrained_cfg(name)
    return bool(config and config.fixed_input_size)


SOURCE = torch_source(ZooModel, load, tools=("torch", "timm"))
