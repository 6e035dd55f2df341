"""Finds the weights that a model still has from its initialization, by following random numbers while it is built."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_post_hook

from ...patches.shims import tensor_ops
from .loaded import LoadedModel


class Initialization:
    """Keeps a copy of each value that came from PyTorch's random generators, directly or through arithmetic.

    A weight is loaded once it differs from that copy, or is overwritten by what is not random, however that is done.
    """

    def __init__(self) -> None:
        self._drawn = weakref.WeakKeyDictionary[Any, torch.Tensor]()  # by storage, and NaN where it is not random
        self._loaded = weakref.WeakSet[Any]()  # the storages that a state dict has filled
        self._read: set[int] = set()  # the addresses of storages

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The model has to be built in here."""
        load = torch.nn.Module.load_state_dict

        def load_and_note(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            self._after_loading(module, (report := load(module, *args, **kwargs)).missing_keys)
            return report

        with (
            tensor_ops.listening(self._before_operation),
            register_optimizer_step_post_hook(self._after_training),
            mock.patch.object(torch.nn.Module, "load_state_dict", load_and_note),
        ):
            yield

    def describe(self, loaded: LoadedModel, run: Callable[[], object]) -> str | None:
        """Says which weights were never loaded, if the model reads any of them when `run` runs it."""
        module = loaded.module
        if any(map(is_lazy, module.parameters())):  # they are drawn on the first call
            with self.watching():
                run()
        weights = {name: tensor for name, tensor in module.state_dict(keep_vars=True).items() if _is_plain(tensor)}
        known = set(map(id, loaded.initial))
        names = [name for name, tensor in weights.items() if id(tensor) in known or self._is_random(tensor)]
        if names:
            self._read.clear()
            with tensor_ops.listening(self._note_reading):
                run()
            names = [name for name in names if weights[name].untyped_storage().data_ptr() in self._read]
        if not names:
            return None
        listed = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
        return (
            f"These weights were never loaded, and still have their random initial values: {listed}. "
            f"{loaded.how_to_load}"
        )

    def _is_random(self, tensor: torch.Tensor) -> bool:
        if not _is_plain(tensor) or (drawn := self._copy_of(tensor)) is None:
            return False
        if isinstance(tensor, torch.nn.Parameter) and tensor.grad is not None:  # it is being trained
            return False
        if drawn[first := (0,) * tensor.ndim] == tensor[first] != 0:
            return True
        # Zero times a random number is not random, and among millions of values a few are equal by chance.
        return int(((drawn == tensor) & (drawn != 0)).sum()) > 1 + tensor.numel() // 10**5

    def _copy_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        drawn = self._drawn.get(storage := tensor.untyped_storage())
        if drawn is None or drawn.dtype != tensor.dtype or drawn.nbytes != storage.nbytes():
            return None
        return drawn.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _record(self, tensor: torch.Tensor) -> None:
        if (drawn := self._copy_of(tensor)) is None:
            storage = tensor.untyped_storage()
            size = storage.nbytes() // tensor.element_size()
            with torch.inference_mode(False):  # it is changed later, in any mode
                self._drawn[storage] = whole = torch.empty(size, dtype=tensor.dtype, device="cpu")
            if tensor.nbytes != storage.nbytes():
                whole.fill_(torch.nan)
            drawn = self._copy_of(tensor)
        assert drawn is not None
        drawn.copy_(tensor.detach())

    def _forget(self, tensor: torch.Tensor) -> None:
        if tensor.nbytes == tensor.untyped_storage().nbytes():
            self._drawn.pop(tensor.untyped_storage(), None)
        elif (drawn := self._copy_of(tensor)) is not None:
            drawn.fill_(torch.nan)

    def _before_operation(self, read: list[torch.Tensor], draws: bool) -> Callable[[list[torch.Tensor]], None]:
        is_random = draws or any(map(self._is_random, read))

        def after(written: list[torch.Tensor]) -> None:
            for tensor in filter(_is_plain, written):
                (self._record if is_random else self._forget)(tensor)

        return after

    def _note_reading(self, read: list[torch.Tensor], draws: bool) -> Callable[[list[torch.Tensor]], None]:
        self._read.update(tensor.untyped_storage().data_ptr() for tensor in read if _is_plain(tensor))
        return lambda written: None

    def _after_loading(self, module: torch.nn.Module, missing: list[str]) -> None:
        """A normalization layer starts from ones and zeros, so only the state dict tells that it was left out."""
        learned = {name for name, _ in module.named_parameters()}
        for name, tensor in module.state_dict(keep_vars=True).items():
            if not _is_plain(tensor) or tensor.untyped_storage() in self._loaded:
                continue
            if name not in missing:
                self._loaded.add(tensor.untyped_storage())
            elif (name in learned or name.endswith("running_var")) and tensor.min() == tensor.max():
                self._record(tensor)

    def _after_training(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        for tensor in (tensor for group in optimizer.param_groups for tensor in group["params"]):
            if _is_plain(tensor) and tensor.grad is not None:
                self._forget(tensor)


def untouched_since_construction(module: torch.nn.Module) -> list[str]:
    """For a module whose construction nobody watched: the dense and convolution weights that are PyTorch's default.

    That is drawn in one step, evenly within 1 / sqrt(inputs). Loading and training add steps, or leave that range.
    """
    return [
        name
        for name, weight in module.named_parameters()
        if _is_plain(weight)
        and weight.ndim > 1
        and tensor_ops.times_written(weight) == 1
        and weight.min() < 0 < weight.max()
        and 0.8 < weight.abs().max() * weight[0].numel() ** 0.5 < 1 + 1e-6
    ]


def _is_plain(tensor: object) -> bool:
    """Whether it is a float tensor whose values lie in memory as they are."""
    return (
        isinstance(tensor, torch.Tensor)
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested)
        and tensor.numel() > 0
    )
