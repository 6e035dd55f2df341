"""Text encoders, for embeddings and for classification."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import transformers

from ...records.contract import Tensor
from ...records.errors import InputError
from ..pytorch.loaded import LoadedModel, Loading
from . import Pooling
from .loading import as_classifier, load_trained, use_plain_attention
from .pooling import read_recipe
from .tokenizing import Tokenizing, describe_tokenizer

_BARE_ENDINGS = ("Model", "ForMaskedLM", "ForPreTraining")


class TextModel(torch.nn.Module):
    """Passes its inputs on by name. A `head` makes an embedding of the tokens' vectors and the attention mask."""

    def __init__(self, encoder: torch.nn.Module, names: list[str], head: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.encoder, self.names, self.head = encoder, names, head

    def forward(self, *inputs: torch.Tensor) -> Any:
        named = dict(zip(self.names, inputs, strict=True))
        result = self.encoder(**named, return_dict=True)
        return self.head(result["last_hidden_state"], named["attention_mask"]) if self.head else result


def is_embedder(architecture: str, config: Any) -> bool:
    """Whether it is a text model without a task of its own. One for masked words is that, once its head is left off."""
    kind = getattr(transformers, architecture, None)
    is_bare = architecture.endswith(_BARE_ENDINGS) and not architecture.endswith("HeadModel")
    takes_text_alone = getattr(kind, "main_input_name", None) == "input_ids" and not config.sub_configs
    return is_bare and takes_text_alone and (architecture.endswith("EncoderModel") or not config.is_encoder_decoder)


def load_embedder(name: str, config: Any, pooling: Pooling | None, loading: Loading) -> LoadedModel:
    recipe = read_recipe(name, pooling)
    is_half = config.architectures[0].endswith("EncoderModel")  # of an encoder and a decoder, as in T5
    kind = getattr(transformers, config.architectures[0]) if is_half else transformers.MODEL_MAPPING[type(config)]
    # BERT's own pooler is for its classifiers, and many checkpoints lack it.
    options = {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(kind).parameters else {}
    encoder = load_trained(kind, name, ("pooler.",), **options)
    # With the padding at the end, every token has the position that it has without padding.
    tokenizing = describe_tokenizer(name, encoder, loading.input, recipe.text_settings, side="right")
    module = TextModel(encoder, tokenizing.input_names, recipe.head)
    task, output = ("signal", "last_hidden_state") if pooling == Pooling.tokens else ("embed", "embedding")
    return _taking_text(LoadedModel(module, _inputs(tokenizing), task, output_names=[output]), tokenizing)


def load_classifier(name: str, config: Any, loading: Loading) -> LoadedModel:
    encoder = load_trained(transformers.AutoModelForSequenceClassification, name)
    if encoder.main_input_name != "input_ids":
        raise InputError(f"{name} takes {encoder.main_input_name}, and not text. Wrap it in a model=torch factory.")
    tokenizing = describe_tokenizer(name, encoder, loading.input)
    module = TextModel(encoder, tokenizing.input_names)
    return _taking_text(as_classifier(module, _inputs(tokenizing), config), tokenizing)


def _inputs(tokenizing: Tokenizing) -> list[Tensor]:
    """They are int32, since delegates and TFLite Micro have no int64."""
    return [Tensor(name, [1, tokenizing.length], "int32") for name in tokenizing.input_names]


def _taking_text(loaded: LoadedModel, tokenizing: Tokenizing) -> LoadedModel:
    loaded.tokenizer = tokenizing.text, tokenizing.file
    loaded.make_exportable = lambda module: use_plain_attention(module.encoder)
    return loaded
