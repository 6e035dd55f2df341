"""The one definition of how a text becomes a model's inputs. infer.py is cut from this module."""

import hashlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..records.contract import TOKENIZER, Contract
from ..records.errors import InputError

MAX_CHARACTERS = 1_000_000  # a tokenizer splits the whole text, however little of it the model takes


def open_tokenizer(content: bytes, contract: Contract) -> Any:
    """Returns the tokenizer that a build's tokenizer.json describes. It pads and cuts to the model's length."""
    assert contract.text
    if hashlib.sha256(content).hexdigest() != contract.text.tokenizer_sha256:
        raise InputError(f"{TOKENIZER} is not the one that this model was built with. Copy it from the build again.")
    try:
        import tokenizers
    except ImportError:
        raise InputError("Text needs Hugging Face's tokenizer library. Run `pip install tokenizers`.") from None
    try:
        return tokenizers.Tokenizer.from_str(content.decode())
    except Exception as error:  # it raises the base class
        raise InputError(
            f"This release of tokenizers cannot read {TOKENIZER}: {error}. Run `pip install -U tokenizers`."
        ) from None


def tokenize(texts: Sequence[str], tokenizer: Any, contract: Contract) -> tuple[list[np.ndarray], bool]:
    """Returns the model's inputs for one text or a pair of texts, and whether tokens had to be cut off."""
    assert contract.text
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise InputError(f"A text has more than {MAX_CHARACTERS:,} characters. Split it into shorter ones.")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise InputError(
            "A text holds bytes that are not valid Unicode characters. Decode it with the encoding that it was saved "
            "in."
        ) from None
    encoded = tokenizer.encode(contract.text.prefix + texts[0], *texts[1:])
    columns = {"input_ids": encoded.ids, "attention_mask": encoded.attention_mask, "token_type_ids": encoded.type_ids}
    return [np.array([columns[tensor.name]], np.int32) for tensor in contract.inputs], bool(encoded.overflowing)


def text_inputs(texts: Sequence[str], tokenizer: Any, contract: Contract) -> list[np.ndarray]:
    """Returns the model's inputs, with a warning if the model sees only a part of the text."""
    inputs, is_cut = tokenize(texts, tokenizer, contract)
    if is_cut:
        warnings.warn(f"A text was cut to the model's {inputs[0].size} tokens, its input.length.", stacklevel=3)
    return inputs


def random_tokens(contract: Contract, random: np.random.Generator) -> list[np.ndarray]:
    """Returns inputs that a text could have given, with padding at their end. Nothing in them comes from a sample."""
    assert contract.text
    shape = contract.inputs[0].source_shape
    is_token = np.arange(shape[1])[None] < random.integers(shape[1] // 2, shape[1])
    columns = {"input_ids": random.integers(contract.text.vocabulary, size=shape), "attention_mask": is_token}
    return [columns.get(tensor.name, np.zeros(shape)).astype(np.int32) for tensor in contract.inputs]
