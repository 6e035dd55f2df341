"""State dicts from safetensors, plain PyTorch files and trainers' checkpoints."""

from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch.nn.parameter import is_lazy

from ...engine.stage import Job
from ...records.errors import InputError
from ..size_limit import require_within_limit
from . import WithWeights
from .fake_quantizers import is_observer
from .reparametrizations import in_common_form, plain_key
from .unpickling import read_weights_checkpoint
from .wrappers import key_in

_WRAPPER_KEYS: tuple[str, ...] = ("state_dict", "model_state_dict", "model", "net", "weights", "params")
_EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema_model", "ema", "params_ema")


def read_state_dict(job: Job, model: WithWeights, prefers_ema: bool = False) -> dict[str, torch.Tensor]:
    if (path := job.inputs["weights"]).suffix.lower() == ".safetensors":
        wants_ema(model.ema, None, True, prefers_ema, job)
        try:
            return safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is not a readable safetensors file ({error}). Save it again.") from error
    content, wrapper_keys = read_weights_checkpoint(path, model.allow_pickle), _WRAPPER_KEYS
    held = (
        [k for k, v in content.items() if isinstance(v, Mapping | torch.nn.Module)]
        if isinstance(content, Mapping)
        else []
    )
    averaged = next((key for key in _EMA_KEYS if key in held), None)
    if wants_ema(model.ema, averaged, any(key in held for key in _WRAPPER_KEYS), prefers_ema, job):
        content, wrapper_keys = content[averaged], (*_WRAPPER_KEYS, "module")
    while True:
        if isinstance(content, torch.nn.Module):
            content = content.state_dict()
        wrappers = wrapper_keys if isinstance(content, Mapping) else ()
        key = next((key for key in wrappers if isinstance(content.get(key), Mapping | torch.nn.Module)), None)
        if key is None:
            break
        content = content[key]
    if not isinstance(content, Mapping) or not any(isinstance(value, torch.Tensor) for value in content.values()):
        raise InputError(
            f"{path} holds no state dict, either at its top level or under one of the keys {', '.join(_WRAPPER_KEYS)}. "
            "Save one with torch.save(model.state_dict(), path)."
        )
    return {key.replace("_orig_mod.", ""): value for key, value in content.items() if isinstance(value, torch.Tensor)}


def wants_ema(asked: bool | None, key: str | None, has_others: bool, by_default: bool, job: Job) -> bool:
    """Whether to take the EMA weights, which the checkpoint holds under `key` if it has any.

    `by_default`: the model's library takes them. With no such rule, the recipe has to choose.
    """
    name = job.inputs["weights"].name
    if asked and not key:
        raise InputError(
            f"model.ema is true, but {name} has no entry of EMA weights. Remove model.ema. If the EMA weights are "
            "stored among the others under a prefix, set model.weights_prefix to it."
        )
    if asked is False and key and not has_others:
        raise InputError(f"model.ema is false, but {name} holds only EMA weights. Remove model.ema.")
    if asked is not None or not (key and has_others):
        return bool(key) and asked is not False
    both = f"{name} holds EMA weights, under '{key}', as well as the ordinary ones."
    if not by_default:
        raise InputError(f"{both} Choose with model.ema=true or model.ema=false.")
    job.warnings.append(
        f"{both} The EMA weights were taken, as the model's library does. Set model.ema=false to take the ordinary "
        "ones."
    )
    return True


def require_module_within_limit(module: torch.nn.Module) -> None:
    tensors = (*module.parameters(), *module.buffers())
    sizes = (t.numel() * (4 if t.is_floating_point() else t.element_size()) for t in tensors if not is_lazy(t))
    require_within_limit(sum(sizes), "The model, in float32,")


def strip_prefix(
    state: dict[str, torch.Tensor], module: torch.nn.Module, path: Path, prefix: str | None
) -> dict[str, torch.Tensor]:
    """Lightning and DataParallel put the model under an attribute, such as `model.`."""
    wanted = {_in_any_form(key) for key in module.state_dict() if not key.endswith("num_batches_tracked")}
    if prefix is None:
        starts = ((key, at) for key in state for at in range(len(key)) if not at or key[at - 1] == ".")
        found = dict.fromkeys((key[:at], _in_any_form(key[at:])) for key, at in starts)
        matches = Counter(start for start, name in found if name in wanted)
        complete = [start for start, count in matches.items() if count == len(wanted)]
        if len(complete) > 1 and "" not in complete:
            raise InputError(
                f"{path} holds this model under several prefixes: {' and '.join(map(repr, complete))}. Choose one, as "
                f"in model.weights_prefix={complete[0].rstrip('.')}."
            )
        prefix = min(matches, key=lambda start: (-matches[start], len(start)), default="")
    prefix = f"{prefix.rstrip('.')}." if prefix else ""
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _in_any_form(key: str) -> str:
    """What is left of a key without the wrappers inside the model, and without the form that training gave a weight."""
    return plain_key(key).replace(".module.", ".")


def _respelled(module: torch.nn.Module, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The state dict with the module's wrappers in its keys, and without the counters of AveragedModel."""
    own = module.state_dict().keys()
    state = {key: value for key, value in state.items() if key in own or key.rpartition(".")[2] != "n_averaged"}
    keys = {key: key if key in own else key_in(module, key) for key in state}
    return {key if keys[key] in state else keys[key]: value for key, value in state.items()}


def load_weights(module: torch.nn.Module, state: dict[str, torch.Tensor], path: Path) -> None:
    """Loads every weight, or refuses. The module has the say on names, since some layers accept their older ones."""
    state, own = in_common_form(module, _respelled(module, state)), module.state_dict()
    resizing = tuple(f"{path}." for path, part in module.named_modules(remove_duplicate=False) if is_observer(part))
    sized = {key: value for key, value in own.items() if isinstance(value, torch.Tensor) and not is_lazy(value)}
    sized = {key: value for key, value in sized.items() if not key.startswith(resizing)}
    misshapen = [key for key in sized if key in state and state[key].shape != sized[key].shape]
    tied = {sized[key].data_ptr() for key in sized.keys() & state.keys()}  # safetensors stores shared weights once
    covered = {key for key, value in sized.items() if value.data_ptr() in tied or "num_batches_tracked" in key}
    fitting = OrderedDict((key, value) for key, value in state.items() if key not in misshapen)
    vars(fitting).update(vars(own))  # a module's own dict carries the version marks that some layers insist on
    shapes = [f"{k} ({list(state[k].shape)} in the file, {list(own[k].shape)} in the model)" for k in misshapen]
    try:
        missing, unexpected = module.load_state_dict(fitting, strict=False)
    except RuntimeError as error:  # such as the shape of a weight that the module has renamed
        missing, unexpected, shapes = [], [], shapes or [" ".join(str(error).split())[:300].rstrip(".")]
    problems = {
        "missing": [key for key in missing if key in own and key not in covered],
        "unexpected": unexpected,
        "of another shape": shapes,
    }
    if found := [f"{len(keys)} {kind}, such as {keys[0]}" for kind, keys in problems.items() if keys]:
        raise InputError(f"The weights in {path} do not fit the model: {'; '.join(found)}. {_remedy(unexpected)}")


def _remedy(unexpected: list[str]) -> str:
    if any("fake_quant" in key or "activation_post_process" in key for key in unexpected):
        return "They are from quantization-aware training. Let model.factory prepare the model as that training did."
    if any("parametrizations." in key for key in unexpected):
        return "Let model.factory register the parametrizations that the model was trained with."
    return (
        "Check that the checkpoint is of this architecture, with the same constructor arguments (model.kwargs). If its "
        "keys only have an extra prefix, set model.weights_prefix."
    )
