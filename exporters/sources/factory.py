"""model=torch: the user's own function builds the module."""

import inspect
import sys
from typing import Any

import torch

from edgebake.contract import Tensor
from edgebake.errors import InputError
from edgebake.job import Job
from edgebake.sources.loaded import LoadedModel
from edgebake.sources.user_code import UserCode
from edgebake.sources.weights import load_weights, read_state_dict, strip_prefix


def load(job: Job, code: UserCode) -> LoadedModel:
    model = job.params["model"]
    factory = code.function(model["factory"], "factory")
    with code.running("model.factory"):
        module = factory(**model["kwargs"])
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"model.factory returned a {type(module).__name__}. It must return a torch.nn.Module.")
    if path := job.inputs.get("weights"):
        state = read_state_dict(path, model["allow_pickle"])
        load_weights(module, strip_prefix(state, module, path, model["weights_prefix"]), path)
    shapes = model["input_shapes"]
    names = model["input_names"] or _argument_names(module, len(shapes))
    dtypes = model["input_dtypes"] or ["float32"] * len(shapes)
    inputs = [Tensor(*description) for description in zip(names, shapes, dtypes, strict=True)]
    if "torchvision" in sys.modules:  # otherwise it cannot be one of its detectors
        from edgebake.sources import detectors

        if detectors.family_of(module):
            return detectors.adapt(module, inputs[0], None)
    return LoadedModel(module, inputs, model["task"], output_names=model["output_names"])


def _argument_names(module: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):  # compiled TorchScript
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" for index in range(len(names), count)]
