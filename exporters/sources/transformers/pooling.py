"""Reads what sentence-transformers does around an encoder, from the files that it saves beside it.

A model without those files gets the mean of its tokens, as it does in that library.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

from ...data.lfs import refuse_lfs_pointer
from ...data.text import read_json
from ...records.errors import InputError
from . import Pooling
from .loading import explaining
from .tokenizing import TextSettings

# Before its version 6, the library saved a flag for each mode. Several are joined in this order.
_FLAGS = {
    "pooling_mode_cls_token": Pooling.cls,
    "pooling_mode_max_tokens": Pooling.max,
    "pooling_mode_mean_tokens": Pooling.mean,
    "pooling_mode_mean_sqrt_len_tokens": Pooling.mean_sqrt_len_tokens,
    "pooling_mode_weightedmean_tokens": Pooling.weightedmean,
    "pooling_mode_lasttoken": Pooling.lasttoken,
}
_WRAP_IT = "Write a function that returns it as a torch.nn.Module, and use model=torch with model.factory."


class EmbeddingHead(torch.nn.Module):
    """Pools the tokens' vectors in each of the modes, joins the results, and applies the further layers."""

    def __init__(self, modes: Sequence[Pooling], layers: Sequence[torch.nn.Module] = (), width: int | None = None):
        super().__init__()
        self.modes, self.layers, self.width = modes, torch.nn.Sequential(*layers), width

    def forward(self, tokens: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        mask = torch.where(attention_mask > 0, 1.0, 0.0).to(tokens.dtype)  # a cast to float has no integer kernel
        pooled = [_pool(tokens, mask, mode) for mode in self.modes]
        embedding = self.layers(torch.cat(pooled, -1) if pooled[1:] else pooled[0])
        return embedding[..., : self.width] if self.width else embedding


class Normalize(torch.nn.Module):
    def forward(self, embedding: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(embedding, dim=-1)


def _pool(tokens: torch.Tensor, mask: torch.Tensor, mode: Pooling) -> torch.Tensor:
    """`tokens` is [batch, length, width], and the padding is at the end."""
    if mode == Pooling.tokens:
        return tokens
    if mode == Pooling.cls:
        return tokens[:, 0]
    if mode == Pooling.max:  # the first token stands in for the padding, since 8 bits cannot hold minus infinity
        return (tokens * mask[..., None] + tokens[:, :1] * (1 - mask[..., None])).amax(1)
    if mode == Pooling.lasttoken:
        mask = mask - torch.nn.functional.pad(mask[:, 1:], (0, 1))
    elif mode == Pooling.weightedmean:
        mask = mask * torch.arange(1, mask.shape[1] + 1, dtype=mask.dtype)
    count = mask.sum(1, keepdim=True).clamp(min=1)
    return (tokens * mask[..., None]).sum(1) / (count.sqrt() if mode == Pooling.mean_sqrt_len_tokens else count)


@dataclass(frozen=True)
class EmbeddingRecipe:
    head: EmbeddingHead
    text_settings: TextSettings


def read_recipe(name: str, stated: Pooling | None) -> EmbeddingRecipe:
    """A `stated` pooling replaces the model's own, and leaves its other layers as they are."""
    if not (listing := _find(name, "modules.json")):
        return EmbeddingRecipe(EmbeddingHead([stated or Pooling.mean]), TextSettings())
    try:
        return _from_modules(name, read_json(listing), stated)
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The files that sentence-transformers saved in {name} are damaged ({error!r:.200}). Save the model again."
        ) from error


def _from_modules(name: str, modules: list[dict[str, str]], stated: Pooling | None) -> EmbeddingRecipe:
    kinds = [_kind(module["type"]) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
        raise InputError(f"{name} is made of {', '.join(kinds)}, and not of an encoder and its pooling. {_WRAP_IT}")
    pooling = read_json(_require(name, f"{modules[1]['path']}/config.json"))
    encoder, general = (
        _optional(name, file) for file in ("sentence_bert_config.json", "config_sentence_transformers.json")
    )
    prefix = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
    if prefix and not pooling.get("include_prompt", True):
        raise InputError(f"{name} leaves its prompt out of its pooling, which edgebake does not do. {_WRAP_IT}")
    settings = TextSettings(encoder.get("max_seq_length"), bool(encoder.get("do_lower_case")), prefix)
    if stated == Pooling.tokens:
        return EmbeddingRecipe(EmbeddingHead([stated]), settings)
    modes = stated or pooling.get("pooling_mode") or [mode for flag, mode in _FLAGS.items() if pooling.get(flag)]
    modes = [Pooling(mode) for mode in ([modes] if isinstance(modes, str) else modes or [Pooling.mean])]
    layers = [_layer(name, kind, module["path"]) for kind, module in zip(kinds[2:], modules[2:], strict=True)]
    return EmbeddingRecipe(EmbeddingHead(modes, layers, general.get("truncate_dim")), settings)


def _kind(full_name: str) -> str:
    """The library has moved its classes between modules. A class of any other package keeps its full name."""
    return full_name.rpartition(".")[2] if full_name.startswith("sentence_transformers.") else full_name


def _layer(name: str, kind: str, folder: str) -> torch.nn.Module:
    if kind in ("Normalize", "Dropout"):
        return Normalize() if kind == "Normalize" else torch.nn.Identity()
    if kind not in ("Dense", "LayerNorm"):
        raise InputError(f"{name} has a module of the kind {kind}, which edgebake does not know. {_WRAP_IT}")
    config, layer = read_json(_require(name, f"{folder}/config.json")), torch.nn.Sequential()
    if kind == "LayerNorm":
        layer.add_module("norm", torch.nn.LayerNorm(config["dimension"]))
    else:
        package, _, activation = config.get("activation_function", "torch.Tanh").rpartition(".")
        is_plain = not config.get("use_residual") and config.get("module_input_name") in (None, "sentence_embedding")
        if not is_plain or package.partition(".")[0] != "torch" or activation not in torch.nn.modules.__all__:
            raise InputError(f"{name} has a custom Dense module in {folder}, which edgebake cannot read. {_WRAP_IT}")
        layer.add_module("linear", torch.nn.Linear(config["in_features"], config["out_features"], config["bias"]))
        layer.add_module("activation", getattr(torch.nn, activation)())
    if file := _find(name, f"{folder}/model.safetensors"):
        layer.load_state_dict(safetensors.torch.load(file.read_bytes()))
    else:
        layer.load_state_dict(torch.load(_require(name, f"{folder}/pytorch_model.bin"), "cpu", weights_only=True))
    return layer


def _optional(name: str, file: str) -> dict[str, Any]:
    return read_json(path) if (path := _find(name, file)) else {}


def _require(name: str, file: str) -> Path:
    if not (path := _find(name, file)):
        raise InputError(f"{name} lacks {file}, which its modules.json calls for. Copy the model's whole folder.")
    return path


def _find(name: str, file: str) -> Path | None:
    """Returns one of the model's files, or None if it is known to have no such file. Being offline does not tell."""
    if Path(name).is_dir():
        refuse_lfs_pointer(path := Path(name, file))
        return path if path.is_file() else None
    with explaining(f"{file} of {name}"):
        try:
            return Path(huggingface_hub.hf_hub_download(name, file))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            # A mirror of the Hub may answer with a plain 404, which the client takes for a failed connection.
            is_absent = isinstance(cause := error.__cause__, HfHubHTTPError) and cause.response.status_code == 404
            if not is_absent and huggingface_hub.try_to_load_from_cache(name, file) is None:
                raise
            return None
