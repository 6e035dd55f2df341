"""model=torchvision: classifiers, semantic segmenters and detectors."""

from typing import Any

import torch
from torchvision import models

from edgebake.errors import InputError, suggest
from edgebake.job import Job
from edgebake.sources import detectors
from edgebake.sources.loaded import LoadedModel, image_input
from edgebake.sources.zoo import create_model

_KINDS = {"classify": models, "semantic": models.segmentation, "detect": models.detection}


def load(job: Job) -> LoadedModel:
    model, settings = job.params["model"], job.params["input"]
    name, _, tag = model["name"].partition(".")
    tasks = {known: task for task, package in _KINDS.items() for known in models.list_models(package)}
    if name not in tasks:
        raise InputError(f"torchvision has no classifier, segmenter or detector '{name}'. {suggest(name, tasks)}")
    versions = models.get_model_weights(name).__members__
    if tag and tag not in versions:
        raise InputError(f"torchvision has no weights '{tag}' for {name}. {suggest(tag, versions)}")
    published, task = versions[tag or "DEFAULT"], tasks[name]
    categories = list(published.meta["categories"])

    def create(pretrained: bool, **arguments: Any) -> torch.nn.Module:
        no_download = {} if task == "classify" else {"weights_backbone": None}
        return models.get_model(name, weights=published if pretrained else None, **no_download | arguments)

    module = create_model(job, create, len(categories))
    labels = categories if model["pretrained"] and "weights" not in job.inputs else None
    if task == "detect":
        return detectors.adapt(module, image_input(settings, 3, detectors.own_size(module)), labels)
    transform = published.transforms()
    preprocessing = {
        "interpolation": transform.interpolation.value,
        "mean": list(transform.mean),
        "std": list(transform.std),
    }
    if task == "semantic":
        inputs = [image_input(settings, 3, transform.resize_size[:1] * 2)]
        return LoadedModel(module, inputs, task, preprocessing, labels, ["logits"], lambda result: result["out"])
    preprocessing |= {"resize": "center_crop", "crop_fraction": transform.crop_size[0] / transform.resize_size[0]}
    inputs = [image_input(settings, 3, [transform.crop_size[0]] * 2)]
    return LoadedModel(module, inputs, task, preprocessing, labels, ["logits"])
