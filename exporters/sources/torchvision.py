"""model=torchvision."""

from typing import Any

import torch
from torchvision import models

from edgebake.errors import InputError, suggest
from edgebake.job import Job
from edgebake.sources.loaded import LoadedModel, image_input
from edgebake.sources.zoo import create_classifier


def load(job: Job) -> LoadedModel:
    model, settings = job.params["model"], job.params["input"]
    name, _, tag = model["name"].partition(".")
    if name not in (classifiers := models.list_models(models)):
        raise InputError(f"torchvision has no classifier '{name}'. {suggest(name, classifiers)}")
    versions = models.get_model_weights(name).__members__
    if tag and tag not in versions:
        raise InputError(f"torchvision has no weights '{tag}' for {name}. {suggest(tag, versions)}")
    published = versions[tag or "DEFAULT"]

    def create(pretrained: bool, **arguments: Any) -> torch.nn.Module:
        return models.get_model(name, weights=published if pretrained else None, **arguments)

    module = create_classifier(job, create)
    is_published = model["pretrained"] and "weights" not in job.inputs
    transform = published.transforms()
    preprocessing = {
        "resize": "center_crop",
        "crop_fraction": transform.crop_size[0] / transform.resize_size[0],
        "interpolation": transform.interpolation.value,
        "mean": list(transform.mean),
        "std": list(transform.std),
    }
    inputs = [image_input(settings, 3, [transform.crop_size[0]] * 2)]
    labels = list(published.meta["categories"]) if is_published else None
    return LoadedModel(module, inputs, "classify", preprocessing, labels, ["logits"])
