"""The copy of a PyTorch model that is exported: its head patched, its outputs a flat tuple."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...data.samples import example_inputs
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...patches.heads import yolo  # noqa: F401 (registers its patches)
from ...patches.heads.registry import HeadRequest, Replacement, patch_head, temporary_registrations
from ...planner.heads import Head
from ...records.contract import Contract, Group, HeadForm, Tensor
from ...records.errors import InputError
from .loaded import LoadedModel, flatten


class Exportable(torch.nn.Module):
    def __init__(self, wrapped: torch.nn.Module, select: Callable[[Any], Any]) -> None:
        super().__init__()
        self.wrapped, self._select = wrapped, select

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensor for _, tensor in flatten(self._select(self.wrapped(*inputs))))


def exportable(
    loaded: LoadedModel, source: Contract, head: Head, job: Job, code: UserCode
) -> tuple[Exportable, Contract]:
    module = loaded.exportable_copy()
    if head.form == HeadForm.original:
        return Exportable(module, loaded.select).eval(), source
    axes = dict(zip(source.inputs[0].layout or "", source.inputs[0].shape, strict=False))
    size = (axes["H"], axes["W"]) if axes else None
    with temporary_registrations():
        for name in sorted(job.group("plugin")):
            code.module(f"plugin/{name}")
        request = HeadRequest(str(head.form), size, head.per_stride, head.avoid_classes)
        with code.running("The head patch"):
            module, replacement = patch_head(module, request)
    if replacement is None:
        if head.required:
            raise InputError(
                f"head={head.form} has no patch for this model's last layers. Use head=original, or write a patch with "
                "edgebake.register_head and load it with plugins=[FILE.py]."
            )
        return Exportable(module, loaded.select).eval(), source
    patched = Exportable(module, loaded.select).eval()
    with code.running("Running the patched model"), torch.no_grad():
        results = patched(*loaded.tensors(example_inputs(source)))
    return patched, replace(
        source,
        outputs=_describe(results, replacement, source),
        head=head.form,
        coordinates=replacement.coordinates or source.coordinates,
        restore=replacement.restore,
    )


def _describe(results: tuple[torch.Tensor, ...], replacement: Replacement, source: Contract) -> list[Tensor]:
    names = replacement.output_names or [tensor.name for tensor in source.outputs]
    if len(names) != len(results):
        raise InputError(
            f"The patched model has {len(results)} outputs, not {len(names)}. Name them in the output_names of the "
            "edgebake.Replacement that your patch returns."
        )
    outputs = []
    for position, (name, result) in enumerate(zip(names, results, strict=True)):
        tensor = Tensor(name, list(result.shape), result.numpy().dtype.name, "NCHW" if result.ndim == 4 else None)
        if not replacement.output_names and tensor.shape == source.outputs[position].shape:
            tensor = source.outputs[position]
        elif name in replacement.kinds:
            tensor.groups = [Group(name, replacement.kinds[name], 0, [[0, 1, 1]])]
        outputs.append(tensor)
    return outputs
