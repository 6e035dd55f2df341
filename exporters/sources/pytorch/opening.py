"""Opens whichever PyTorch source a recipe names."""

import contextlib
from collections.abc import Callable, Iterator

import msgspec
import torch

from ...config.plugins import find
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...planner.source import ModelSpec
from .inference_form import set_inference_mode
from .loaded import LoadedModel, Loading
from .weights import require_module_within_limit
from .wrappers import compilation


@contextlib.contextmanager
def open_model(
    job: Job, model: ModelSpec, watch: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
) -> Iterator[tuple[LoadedModel, UserCode]]:
    """Loads the model, on the CPU, in float32 and in eval mode. It is built inside `watch`."""
    source = find("source", model.settings["kind"])
    torch.manual_seed(0)  # a model without weights is the same model in every stage
    with UserCode(job) as code:
        settings = msgspec.convert(model.settings, source.settings)
        with watch():
            with code.watching():
                loaded = source.load(settings, Loading(job, model.input, model.hints, code))
            require_module_within_limit(loaded.module)
            set_inference_mode(loaded.module)
        with compilation("force_eager"):
            yield loaded, code
