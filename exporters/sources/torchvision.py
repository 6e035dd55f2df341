"""model=torchvision: classifiers, semantic segmenters and detectors."""

from typing import Any, cast

from ..config.schema import Recipe
from ..patches.shims import torchvision_import
from ..patches.shims.registry import shimmed
from ..records.errors import InputError, suggest
from .pytorch import torch_source
from .pytorch.loaded import LoadedModel, Loading
from .pytorch.zoo import ZooModel, create_model

_RESCALING = ("inception_v3", "googlenet")  # what they compute depends on how they were created


def check(recipe: Recipe) -> None:
    name = (model := cast(ZooModel, recipe.model)).name
    if model.weights and name.partition(".")[0] in _RESCALING and "transform_input" not in model.kwargs:
        raise InputError(
            f"{name} rescales its input if transform_input is true, and your weights do not record how it was trained. "
            "Set model.kwargs.transform_input=true if they were fine-tuned from torchvision's, and false otherwise."
        )
    if "rcnn_" in name and (beyond := [target for target in recipe.targets or [] if target != "onnx"]):
        raise InputError(
            f"{name} cannot be built as {beyond[0]}: an R-CNN crops features for a number of proposals that depends on "
            "the picture, and TensorFlow and TFLite files have fixed shapes. Use targets=[onnx], or a one-stage "
            "detector such as ssdlite320_mobilenet_v3_large."
        )


def load(model: ZooModel, loading: Loading) -> LoadedModel:
    with shimmed([torchvision_import]):
        from torchvision import models

    from .pytorch import detectors

    job, kinds = loading.job, {"classify": models, "semantic": models.segmentation, "detect": models.detection}
    name, _, tag = model.name.partition(".")
    tasks = {known: task for task, package in kinds.items() for known in models.list_models(package)}
    if name not in tasks:
        raise InputError(f"torchvision has no classifier, segmenter or detector '{name}'. {suggest(name, tasks)}")
    versions = models.get_model_weights(name).__members__
    if tag and tag not in versions:
        raise InputError(f"torchvision has no weights '{tag}' for {name}. {suggest(tag, versions)}")
    published, task = versions[tag or "DEFAULT"], tasks[name]
    categories = list(published.meta["categories"] or [])

    def create(pretrained: bool, **arguments: Any) -> Any:
        no_download = {} if task == "classify" else {"weights_backbone": None}
        return models.get_model(name, weights=published if pretrained else None, **no_download | arguments)

    module = create_model(job, model, create, len(categories))
    labels = categories or None if model.pretrained and "weights" not in job.inputs else None
    if task == "detect":
        return detectors.adapt(module, loading.image_input(3, detectors.own_size(module)), labels)
    transform = published.transforms()
    preprocessing = {
        "interpolation": transform.interpolation.value,
        "mean": list(transform.mean),
        "std": list(transform.std),
    }
    if task == "semantic":
        inputs = [loading.image_input(3, transform.resize_size[:1] * 2)]
        loaded = LoadedModel(module, inputs, task, preprocessing, labels, ["logits"], lambda result: result["out"])
        loaded.library_transform = transform.resize_size[:1] * 2, transform
        return loaded
    preprocessing |= {"resize": "center_crop", "crop_fraction": transform.crop_size[0] / transform.resize_size[0]}
    inputs = [loading.image_input(3, size := [transform.crop_size[0]] * 2)]
    return LoadedModel(module, inputs, task, preprocessing, labels, ["logits"], library_transform=(size, transform))


SOURCE = torch_source(ZooModel, load, tools=("torch", "torchvision"), check=check)
