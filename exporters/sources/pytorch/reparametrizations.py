"""Weights that training computes from other tensors: weight norm, spectral norm, pruning and parametrizations.

Inference needs only the result, so they are folded into plain weights, in a module or in a state dict.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch.nn.utils import parametrize, prune

_TRANSPOSED = torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d, torch.nn.ConvTranspose3d
_HOOKS = {"_orig": (prune.remove, torch.nn.utils.remove_spectral_norm), "_g": (torch.nn.utils.remove_weight_norm,)}


def _masked(layer: object, weight: torch.Tensor, mask: torch.Tensor) -> torch.Tensor | None:
    return weight * mask if weight.shape == mask.shape else None


def _weight_norm(layer: object, length: torch.Tensor, direction: torch.Tensor) -> torch.Tensor | None:
    sides = length.shape or (1,) * direction.ndim
    kept = [axis for axis, side in enumerate(sides) if side > 1]
    if len(sides) != direction.ndim or len(kept) > 1 or any(sides[axis] != direction.shape[axis] for axis in kept):
        return None
    others = [axis for axis in range(direction.ndim) if axis not in kept]
    return direction * (length / (direction.norm(2, others, keepdim=True) if others else direction.abs()))


def _spectral_norm(layer: object, weight: torch.Tensor, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor | None:
    usual = int(isinstance(layer, _TRANSPOSED))
    axes = [axis for axis in (usual, *range(weight.ndim)) if weight.shape[axis : axis + 1] == u.shape]
    if not axes or u.numel() * v.numel() != weight.numel():
        return None
    return weight / (u @ weight.movedim(axes[0], 0).flatten(1) @ v)


# The names under which each form stores a weight, and what computes it. Masks come first, since they may lie on
# the tensors of another form.
_FORMS: dict[tuple[str, ...], Callable[..., torch.Tensor | None]] = {
    ("{}_orig", "{}_mask"): _masked,
    ("{}_g", "{}_v"): _weight_norm,
    ("parametrizations.{}.original0", "parametrizations.{}.original1"): _weight_norm,
    ("{}_orig", "{}_u", "{}_v"): _spectral_norm,
    ("parametrizations.{}.original", "parametrizations.{}.0._u", "parametrizations.{}.0._v"): _spectral_norm,
}


@dataclass(frozen=True)
class _Stored:
    """One weight that a state dict holds as several tensors."""

    layer: str  # its path, with the final dot
    name: str
    keys: tuple[str, ...]


def _stored_as(form: tuple[str, ...], keys: Collection[str]) -> Iterator[_Stored]:
    pattern = re.compile(r"(.*\.|)" + re.escape(form[0]).replace(r"\{\}", r"(\w+)"))
    for layer, name in (match.groups() for match in map(pattern.fullmatch, list(keys)) if match):
        own = tuple(layer + part.format(name) for part in form)
        if all(key in keys for key in own):
            yield _Stored(layer, name, own)


def plain_key(key: str) -> str:
    """The key of the weight that this key would be a part of. It serves to recognize a model in any form."""
    return re.sub(r"(_orig|_mask|_[guv])+$", "", re.sub(r"parametrizations\.(\w+)\..*", r"\1", key))


def in_common_form(module: torch.nn.Module, state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns the state dict for this module. A weight that the two hold in different forms becomes plain in both."""
    state, layers = dict(state), dict(module.named_modules(remove_duplicate=False))
    present = {plain_key(key) for key in state}
    for form in _FORMS:
        for stored in _stored_as(form, module.state_dict().keys()):
            if not state.keys() >= set(stored.keys) and plain_key(stored.layer + stored.name) in present:
                _fold(layers.get(stored.layer[:-1], torch.nn.Module()), stored.name)
    own = module.state_dict().keys()
    for form, compute in _FORMS.items():
        for stored in _stored_as(form, state):
            if own >= set(stored.keys):
                continue
            weight = compute(layers.get(stored.layer[:-1]), *(state[key].float() for key in stored.keys))
            if weight is not None:
                state[stored.layer + stored.name] = weight
                for key in stored.keys:
                    del state[key]
    return state


def fold_weights(module: torch.nn.Module) -> None:
    """Gives every layer plain weights, in place. The module has to be in eval mode."""
    for layer in [layer for layer in module.modules() if not isinstance(layer, torch.jit.ScriptModule)]:
        for suffix in _HOOKS:
            for name in [name for name, _ in layer.named_parameters(recurse=False) if name.endswith(suffix)]:
                _fold(layer, name.removesuffix(suffix))
        if parametrize.is_parametrized(layer):
            _fold_parametrizations(layer, list(layer.parametrizations))


def _fold(layer: torch.nn.Module, name: str) -> None:
    if parametrize.is_parametrized(layer, name):
        _fold_parametrizations(layer, [name])
    for remove in (function for functions in _HOOKS.values() for function in functions):
        with contextlib.suppress(ValueError):  # the weight is not of that form
            remove(layer, name)


def _fold_parametrizations(layer: torch.nn.Module, names: list[str]) -> None:
    """PyTorch's own removal edits the layer's generated class, which a copy shares with its original."""
    generated = type(layer)
    layer.__class__ = type(generated.__name__, generated.__bases__, dict(vars(generated)))
    for name in names:
        with torch.no_grad():
            weight = getattr(layer, name).clone()
        parametrize.remove_parametrizations(layer, name, leave_parametrized=not layer.parametrizations[name].is_tensor)
        delattr(layer, name)  # what was left may be tied to another layer's weight, so it is not written to
        layer.register_parameter(name, torch.nn.Parameter(weight, requires_grad=False))
