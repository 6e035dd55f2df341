"""Image classifiers, and detectors of the DETR kind."""

import functools
from typing import Any

import transformers

from ...records.contract import Contract
from ...records.errors import InputError
from ..pytorch.loaded import LoadedModel, Loading
from .loading import as_classifier, class_names, explaining, load_trained, use_plain_attention
from .patch_inputs import take_pictures_as_patches
from .processors import processed, read_processor, takes_patches


def load_classifier(name: str, config: Any, loading: Loading) -> LoadedModel:
    module = load_trained(transformers.AutoModelForImageClassification, name)
    return _taking_pictures(as_classifier(module, [], config), name, config, loading)


def load_detector(name: str, config: Any, loading: Loading) -> LoadedModel:
    module, names = load_trained(transformers.AutoModelForObjectDetection, name), ["logits", "pred_boxes"]
    loaded = LoadedModel(module, [], "detect", labels=class_names(config), output_names=names)
    loaded.select, loaded.annotate = lambda result: [result[key] for key in names], _annotate_queries
    return _taking_pictures(loaded, name, config, loading)


def _taking_pictures(loaded: LoadedModel, name: str, config: Any, loading: Loading) -> LoadedModel:
    with explaining(name):
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    size, loaded.preprocessing = read_processor(processor)
    loaded.inputs = [loading.image_input(getattr(config, "num_channels", 3), size)]
    loaded.library_transform = size, functools.partial(processed, processor)
    loaded.make_exportable = use_plain_attention
    if takes_patches(processor):
        take_pictures_as_patches(loaded, processor.patch_size)
    return loaded


def _annotate_queries(contract: Contract) -> None:
    assert contract.labels
    logits, boxes = contract.source_outputs
    if boxes.shape[-1] != 4:
        raise InputError(
            f"This detector gives {boxes.shape[-1]} numbers for each object, and not a box of 4. Wrap it in a "
            "model=torch factory, and name a model.decoder."
        )
    has_empty_class = logits.shape[-1] > len(contract.labels)
    contract.coordinates, contract.decoder = "normalized", {"name": "queries", "softmax": has_empty_class}
