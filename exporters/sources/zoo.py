"""What timm and torchvision have in common: a model by name, with published weights or the user's."""

from collections.abc import Callable
from typing import Any

import torch

from edgebake.errors import InputError
from edgebake.job import Job
from edgebake.sources.weights import load_weights, read_state_dict, strip_prefix


def create_classifier(job: Job, create: Callable[..., torch.nn.Module], **settings: Any) -> torch.nn.Module:
    """`create` takes `pretrained` and the architecture's own arguments."""
    model, path = job.params["model"], job.inputs.get("weights")
    arguments = settings | model["kwargs"]
    if model["num_classes"] is not None:
        arguments["num_classes"] = model["num_classes"]
    pretrained = model["pretrained"] and not path
    try:
        module = create(pretrained=pretrained, **arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"Cannot create {model['name']} with {arguments}: {error}. Check model.kwargs.") from error
    except Exception as error:
        if not pretrained:
            raise
        raise InputError(
            f"Cannot get the pretrained weights of {model['name']}: {' '.join(str(error).split())[:200]}. "
            "Name a file with model.weights=, or set model.pretrained=false for random weights."
        ) from error
    if path:
        state = strip_prefix(read_state_dict(path, model["allow_pickle"]), module, path, model["weights_prefix"])
        last, own = next(reversed(module.state_dict().items()))
        if "num_classes" not in arguments and last in state and state[last].shape[:1] != own.shape[:1]:
            module = create(pretrained=False, num_classes=len(state[last]), **arguments)  # a fine-tuned classifier
        load_weights(module, state, path)
    elif not pretrained:
        job.warnings.append(f"{model['name']} has random weights, because model.pretrained is false.")
    return module
