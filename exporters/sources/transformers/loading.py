"""What the models of pictures and of texts have in common: loading one, and what its logits mean."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ...records.contract import Contract, Tensor
from ...records.errors import InputError
from ..pytorch.loaded import LoadedModel


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    """Turns the library's errors about a model's files into ours."""
    try:
        yield
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())[:240]
        raise InputError(
            f"Cannot load {name}: {reason} Name a model on the Hub, or a folder with a saved model and its processor "
            "or tokenizer."
        ) from error


def load_trained(kind: Any, name: str, unused: tuple[str, ...] = (), **options: Any) -> Any:
    """Loads the module, and refuses one that lacks weights other than those whose names start as in `unused`."""
    with explaining(name):
        module, report = kind.from_pretrained(name, trust_remote_code=False, output_loading_info=True, **options)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Name a fully trained model.")
    return module


def use_plain_attention(module: Any) -> None:
    module.set_attn_implementation("eager")


def class_names(config: Any) -> list[str]:
    return [config.id2label.get(index, str(index)) for index in range(config.num_labels)]


def as_classifier(module: Any, inputs: list[Tensor], config: Any) -> LoadedModel:
    """The logits mean what they do in the library's pipelines: values, a sigmoid for each class, or one softmax."""
    loaded = LoadedModel(module, inputs, "regress", output_names=["logits"], select=lambda result: [result["logits"]])
    if config.problem_type != "regression":
        loaded.task, loaded.labels = "classify", class_names(config)
    if config.problem_type == "multi_label_classification" and config.num_labels > 1:  # one logit always has a sigmoid
        loaded.annotate = _decide_each_class
    return loaded


def _decide_each_class(contract: Contract) -> None:
    if contract.decoder == {"name": "classify"}:  # the recipe may have given the output another role
        contract.decoder["sigmoid"] = True
