"""What timm and torchvision have in common: a model by name, with published weights or the user's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...config.fields import MISSING, Natural
from ...engine.stage import Job
from ...records.errors import InputError
from . import WithWeights

_FOR_TRAINING = ("aux_classifier.", "AuxLogits.", "aux1.", "aux2.")  # second heads, which inference leaves out


@dataclass
class ZooModel(WithWeights):
    name: str = MISSING
    """The name of the architecture, such as resnet18. Add .TAG to choose a version of its pretrained weights."""
    pretrained: bool = True
    """Whether to download the library's pretrained weights, if model.weights is not set. With false, the weights are
    random."""
    num_classes: Natural | None = None
    """The number of classes. By default, it is read from the weights."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the model's constructor."""


def create_model(
    job: Job, model: ZooModel, create: Callable[..., Any], classes: int = 0, prefers_ema: bool = False, **settings: Any
) -> Any:
    """`create` takes `pretrained` and the architecture's own arguments. `classes` is how many it has by default."""
    from .weights import load_weights, read_state_dict, require_module_within_limit, strip_prefix

    path = job.inputs.get("weights")
    arguments = settings | model.kwargs
    if model.num_classes is not None:
        arguments["num_classes"] = model.num_classes
    pretrained = model.pretrained and not path
    try:
        module = create(pretrained=pretrained, **arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"Cannot create {model.name} with {arguments}: {error}. Check model.kwargs.") from error
    except Exception as error:
        if not pretrained:
            raise
        raise InputError(
            f"Cannot get the pretrained weights of {model.name}: {' '.join(str(error).split())[:200]}. Check the "
            "network, or load a local file with model.weights=FILE, or set model.pretrained=false for random weights."
        ) from error
    require_module_within_limit(module)
    if path:
        state = strip_prefix(read_state_dict(job, model, prefers_ema), module, path, model.weights_prefix)
        own = module.state_dict()
        state = {key: value for key, value in state.items() if not key.startswith(_FOR_TRAINING)}
        resized = [key for key in own if key in state and state[key].shape[:1] != own[key].shape[:1]]
        if resized and "num_classes" not in arguments:  # fine-tuned: the last layer that differs has rows per class
            rows, own_rows = len(state[resized[-1]]), len(own[resized[-1]])
            module = create(pretrained=False, num_classes=max(1, (classes or own_rows) * rows // own_rows), **arguments)
        unused = {key: value for key, value in module.state_dict().items() if key.startswith(_FOR_TRAINING)}
        load_weights(module, state | unused, path)
    return module
