"""What a PyTorch source is given, and what it hands over. Planning imports this, so torch is imported late."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...config.sections import Input
from ...engine.stage import Job
from ...records.contract import Contract, Tensor, Text
from ...records.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import torch

    from ...engine.user_code import UserCode


@dataclass(frozen=True)
class Loading:
    job: Job  # each path in the settings is its input of that name
    input: Input
    hints: dict[str, str]
    code: UserCode

    def image_input(self, channels: int, size: list[int]) -> Tensor:
        """These are the model's own, which the recipe may override."""
        return Tensor("images", [1, self.input.channels or channels, *(self.input.size or size)])


@dataclass
class LoadedModel:
    module: torch.nn.Module
    inputs: list[Tensor]
    task: str | None = None
    preprocessing: Mapping[str, object] = field(default_factory=dict)  # defaults, which the recipe may override
    labels: list[str] | None = None
    output_names: list[str] | None = None
    # Picks the outputs that matter from all that the module returns.
    select: Callable[[Any], Any] = lambda result: result
    # Adds what only this source knows: channel groups, the decoder, metadata.
    annotate: Callable[[Contract], None] = lambda contract: None
    # Changes a copy of the module so that it traces well. It must compute the same.
    make_exportable: Callable[[torch.nn.Module], None] = lambda module: None
    # Takes a picture and its outputs. Raises if the contract's decoder is wrong on them, and counts what was found.
    check_decoder: Callable[[np.ndarray, list[np.ndarray], Contract], int] | None = None
    # A size, and the library's own transform from a PIL image to an input of that size. `preprocessing` must match it.
    library_transform: tuple[list[int], Callable[[Any], Any]] | None = None
    # Of a text model: how it takes a text, and the content of its tokenizer.json.
    tokenizer: tuple[Text, bytes] | None = None
    # Changes the exported copy so that it works at any size.
    make_dynamic: Callable[[torch.nn.Module], None] = lambda module: None
    # Weights that have their initial values, in a module that was built where nobody watched.
    initial: list[torch.Tensor] = field(default_factory=list)
    how_to_load: str = "To load trained weights, add model.weights=FILE."

    def named_outputs(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        import torch

        with torch.no_grad():
            named = dict(flatten(self.select(self.module(*self.tensors(arrays)))))
        return {name: tensor.numpy().copy() for name, tensor in named.items()}

    def tensors(self, arrays: list[np.ndarray]) -> tuple[torch.Tensor, ...]:
        """Copies, since a model may work in place."""
        import torch

        return tuple(torch.from_numpy(a.astype(spec.dtype)) for a, spec in zip(arrays, self.inputs, strict=True))

    def exportable_copy(self) -> torch.nn.Module:
        from .inference_form import plain_copy

        module = plain_copy(self.module)
        self.make_exportable(module)
        return module


def argument_names(module: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):  # compiled TorchScript
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" for index in range(len(names), count)]


def flatten(result: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in a module's result, in order. Keys and field names become their names."""
    import torch

    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, torch.Tensor):
        yield path or "output_0", result
    elif isinstance(result, Mapping):
        for key, value in result.items():
            yield from flatten(value, f"{path}_{key}" if path else str(key))
    elif isinstance(result, list | tuple):
        for index, value in enumerate(result):
            yield from flatten(value, f"{path or 'output'}_{index}")
    elif result is not None:
        raise InputError(
            f"The model returns a {type(result).__name__}, which cannot be exported. "
            "Wrap it so that it returns tensors, or tuples or dicts of tensors."
        )
