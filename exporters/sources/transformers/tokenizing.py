"""Turns a model's tokenizer into one tokenizer.json, which needs nothing but the tokenizers library."""

import hashlib
import inspect
from dataclasses import dataclass
from typing import Any

import tokenizers
import transformers

from ...config.sections import Input
from ...records.contract import Text
from ...records.errors import InputError
from .loading import explaining

_USUAL_LENGTH = 128  # every text costs as much as the longest, so a model's own 512 or more is rarely wanted
_PROBES = (("Déjà vu:  it's 3.14 o'clock in 東京!",), ("Is it late?", "Not yet."))


@dataclass(frozen=True)
class TextSettings:
    """What sentence-transformers does to a text before its tokenizer."""

    length: int | None = None
    lower_case: bool = False
    prefix: str = ""


_AS_IT_IS = TextSettings()


@dataclass(frozen=True)
class Tokenizing:
    text: Text
    file: bytes
    length: int
    input_names: list[str]


def describe_tokenizer(
    name: str, encoder: Any, settings: Input, own: TextSettings = _AS_IT_IS, side: str | None = None
) -> Tokenizing:
    """The file pads and cuts to the model's length. `side` is where it pads, if not where the tokenizer says."""
    tokenizer = _load(name, encoder)
    length, shipped = _length(tokenizer, encoder, settings.length, own.length), _as_one_file(tokenizer, name)
    if own.lower_case:
        steps = [tokenizers.normalizers.Lowercase(), shipped.normalizer]
        shipped.normalizer = tokenizers.normalizers.Sequence([step for step in steps if step is not None])
    padding = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else encoder.config.pad_token_id or 0
    shipped.enable_truncation(length, direction=tokenizer.truncation_side)
    shipped.enable_padding(
        direction=side or tokenizer.padding_side,
        pad_id=padding,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=shipped.id_to_token(padding) or "",
        length=length,
    )
    takes = inspect.signature(encoder.forward).parameters
    if "attention_mask" not in takes:
        raise InputError(
            f"{name} takes no attention mask, so padding changes its result. Wrap it in a model=torch factory."
        )
    has_types = "token_type_ids" in tokenizer.model_input_names and "token_type_ids" in takes
    file, vocabulary = shipped.to_str().encode(), min(len(tokenizer), encoder.config.vocab_size)
    text = Text(hashlib.sha256(file).hexdigest(), vocabulary, own.prefix)
    return Tokenizing(text, file, length, ["input_ids", "attention_mask", *["token_type_ids"] * has_types])


def _load(name: str, encoder: Any) -> Any:
    with explaining(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Where it finds no files, the library makes a tokenizer that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise InputError(f"{name} has no tokenizer. Save it there too, with tokenizer.save_pretrained().")
    if tokenizer.vocab_size > encoder.config.vocab_size:
        raise InputError(
            f"The tokenizer of {name} has {tokenizer.vocab_size:,} tokens, and the model only "
            f"{encoder.config.vocab_size:,}. Save the one that it was trained with."
        )
    return tokenizer


def _as_one_file(tokenizer: Any, name: str) -> Any:
    """Returns a copy of the library's inner tokenizer, once it is seen to give the same ids without the outer one."""
    if inner := getattr(tokenizer, "backend_tokenizer", None):
        alone = tokenizers.Tokenizer.from_str(inner.to_str())
        alone.no_padding()
        alone.no_truncation()
        if all(alone.encode(*texts).ids == tokenizer(*texts)["input_ids"] for texts in _PROBES):
            return alone
    raise InputError(
        f"The tokenizer of {name}, a {type(tokenizer).__name__}, needs Python code of its own, so it cannot ship as a "
        "tokenizer.json. Wrap the model in a model=torch factory, and give token ids as arrays."
    )


def _length(tokenizer: Any, encoder: Any, stated: int | None, own: int | None) -> int:
    most = max(getattr(encoder.config, "max_position_embeddings", None) or 0, 0) or float("inf")
    positions = getattr(getattr(encoder.base_model, "embeddings", None), "position_embeddings", None)
    if (reserved := getattr(positions, "padding_idx", None)) is not None:  # RoBERTa counts positions from there on
        most -= reserved + 1
    least = tokenizer.num_special_tokens_to_add(pair=True) + 2
    length = stated or int(min(own or tokenizer.model_max_length, most, _USUAL_LENGTH))
    if not least <= length <= most:
        takes = f"at least {least}" if length < least else f"at most {most}"
        raise InputError(
            f"input.length is {length}, but this model takes {takes} tokens. Set a length within that limit."
        )
    return length
