"""model=transformers: Hugging Face's image classifiers, detectors of the DETR kind, and text encoders."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ...config.fields import MISSING
from ...config.sections import ModelSettings
from ...data.lfs import refuse_lfs_pointer
from ...records.errors import InputError
from ..pytorch import torch_source
from ..pytorch.loaded import LoadedModel, Loading

Pooling = StrEnum("Pooling", "mean cls max mean_sqrt_len_tokens weightedmean lasttoken tokens")


@dataclass
class TransformersModel(ModelSettings):
    name: str = MISSING
    """The name of a model on the Hugging Face Hub, or a folder that holds one."""
    pooling: Pooling | None = None
    """How a text encoder's token vectors are combined into one embedding. tokens returns them all, uncombined. By
    default, the model's own pooling is used, or else the mean."""


def locate(model: TransformersModel, files: dict[str, Path], hints: dict[str, str]) -> None:
    if (folder := Path(model.name).expanduser()).is_dir():
        files["folder"], model.name = folder.absolute(), ""
        # A clone may hold the weights in several formats, of which only the one that is loaded need be there.
        for file in [*folder.glob("*.json"), *([*folder.glob("*.safetensors")] or folder.glob("pytorch_model*.bin"))]:
            refuse_lfs_pointer(file)


def load(model: TransformersModel, loading: Loading) -> LoadedModel:
    import transformers

    from . import pictures, texts
    from .loading import explaining

    name = str(loading.job.inputs.get("folder") or model.name)
    with explaining(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = (config.architectures or [config.model_type])[0]
    if texts.is_embedder(architecture, config):
        return texts.load_embedder(name, config, model.pooling, loading)
    if model.pooling:
        raise InputError(
            f"model.pooling is for text encoders that give embeddings, and {name} is a {architecture}. Drop it."
        )
    if architecture.endswith("ForSequenceClassification"):
        return texts.load_classifier(name, config, loading)
    if architecture.endswith("ForObjectDetection"):
        return pictures.load_detector(name, config, loading)
    if "ForImageClassification" in architecture or architecture == "timm_wrapper":
        return pictures.load_classifier(name, config, loading)
    raise InputError(
        f"{name} is a {architecture}, not a text encoder, a classifier of texts or images, or a detector. "
        "Wrap it in a model=torch factory."
    )


_TOOLS = ("torch", "transformers", "timm", "tokenizers")
SOURCE = torch_source(TransformersModel, load, tools=_TOOLS, locate=locate)
