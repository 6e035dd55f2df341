"""Opens whichever PyTorch source a recipe names."""

import contextlib
from collections.abc import Iterator

import torch

from edgebake.job import Job
from edgebake.sources.loaded import LoadedModel
from edgebake.sources.user_code import UserCode


@contextlib.contextmanager
def open_model(job: Job) -> Iterator[tuple[LoadedModel, UserCode]]:
    torch.manual_seed(0)  # a model without weights is the same model in every stage
    with UserCode(job) as code:
        match job.params["model"]["kind"]:
            case "timm":
                from edgebake.sources import timm

                loaded = timm.load(job)
            case "torchvision":
                from edgebake.sources import torchvision

                loaded = torchvision.load(job)
            case "transformers":
                from edgebake.sources import transformers

                loaded = transformers.load(job)
            case "ultralytics":
                from edgebake.sources import ultralytics

                loaded = ultralytics.load(job)
            case _:
                from edgebake.sources import factory

                loaded = factory.load(job, code)
        loaded.module.cpu().float().eval()
        yield loaded, code
