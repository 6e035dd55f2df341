"""Loads an Ultralytics model, and describes its outputs."""

import importlib
import os
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from PIL import Image

from ...engine.stage import Job
from ...patches.heads.yolo_anatomy import Anatomy
from ...records.contract import Contract, Group
from ...records.errors import InputError
from ..pytorch.loaded import LoadedModel, Loading
from ..pytorch.unpickling import named_classes, read_checkpoint
from ..pytorch.weights import wants_ema
from .architecture import read_architecture

_MODULE_HOMES = ("torch.nn.modules.", "ultralytics.nn.modules.", "ultralytics.nn.tasks.", "torchvision.transforms.")
_OTHER_CLASSES = {
    "ultralytics.utils.IterableSimpleNamespace",
    "torchvision.transforms.transforms.Compose",
    "torchvision.transforms.transforms.ToTensor",
    "torchvision.transforms.functional.InterpolationMode",
}


def load_model(loading: Loading, allow_pickle: bool, end2end: bool | None, ema: bool | None) -> LoadedModel:
    job, path = loading.job, loading.job.inputs["weights"]
    tasks = _import_quietly(job.out.parent / "ultralytics")
    if path.suffix.lower() in (".yaml", ".yml"):
        module = _from_yaml(tasks, path, loading.hints["scale"], loading.input.channels)
        trained_size: Any = None
    else:
        module, trained_size = _from_checkpoint(job, allow_pickle, ema)
    module = module.float().eval()
    head = module.model[-1]
    labels = [str(module.names[index]) for index in range(len(module.names))]
    is_classifier = type(head).__name__ == "Classify"
    side = trained_size or (224 if is_classifier else 640)
    inputs = [loading.image_input(module.yaml.get("channels", 3), [side] * 2 if isinstance(side, int) else list(side))]
    if is_classifier:
        return LoadedModel(module, inputs, "classify", {"resize": "center_crop"}, labels, ["output0"], _select)
    if type(head).__name__ == "RTDETRDecoder":
        if end2end is False:
            raise InputError(
                f"{path} is an RT-DETR, which has no branch for model.end2end=false. Remove model.end2end."
            )
        stretched = {"resize": "stretch", "interpolation": "linear"}
        return LoadedModel(
            module, inputs, "detect", stretched, labels, ["output0"], _select, _annotate_queries, _make_exportable
        )
    if not Anatomy.fits(head):
        raise InputError(
            f"{path} has a {type(head).__name__} head. Supported are the detect, segment, pose, rotated-box and "
            "classify heads of YOLO v8, 11 and 26, YOLO-World and RT-DETR. Export it to ONNX and use model=onnx."
        )
    if end2end is not None:
        head.end2end = end2end
        if head.end2end != end2end:
            raise InputError(f"{path} has no branch for model.end2end={str(end2end).lower()}. Remove model.end2end.")
    anatomy = Anatomy.of(head)
    size, stride = inputs[0].shape[2:], max(anatomy.strides)
    if any(side % stride for side in size):
        nearest = [max(stride, round(side / stride) * stride) for side in size]
        raise InputError(
            f"input.size={size} is not a multiple of the model's stride, {stride}. Try "
            f"input.size=[{nearest[0]},{nearest[1]}]."
        )
    return LoadedModel(
        module,
        inputs,
        anatomy.task,
        {"resize": "letterbox", "interpolation": "linear"},
        labels,
        ["output0", "output1"][: 2 if anatomy.masks else 1],
        _select,
        lambda contract: _annotate(contract, anatomy),
        _make_exportable,
        make_dynamic=_make_dynamic,
    )


def _import_quietly(settings_folder: Path) -> Any:
    """No installs, no analytics, no probe of the network, and the user's own Ultralytics settings stay untouched."""
    settings_folder.mkdir(exist_ok=True)
    quiet = {"YOLO_AUTOINSTALL": "false", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(settings_folder)}
    # It replaces Pillow's `open` with one that tries to install a package when it meets a damaged picture.
    with mock.patch.dict(os.environ, quiet), mock.patch.object(Image, "open", Image.open):
        tasks = importlib.import_module("ultralytics.nn.tasks")
        dict.update(importlib.import_module("ultralytics.utils").SETTINGS, sync=False)
    return tasks


def _from_yaml(tasks: Any, path: Path, scale: str, channels: int | None) -> torch.nn.Module:
    description = {"scale": scale} | read_architecture(path, tasks)
    kinds = {"segment": "Segmentation", "classify": "Classification", "pose": "Pose", "obb": "OBB"}
    by_head = {"RTDETRDecoder": "RTDETRDetection", "WorldDetect": "World"}.get(str(description["head"][-1][-2]))
    builder = getattr(tasks, f"{by_head or kinds.get(tasks.guess_model_task(description), 'Detection')}Model")
    return builder(description, ch=channels or description.get("channels", 3), verbose=False)


def _from_checkpoint(job: Job, allow_pickle: bool, ema: bool | None) -> tuple[torch.nn.Module, Any]:
    path = job.inputs["weights"]
    if any(name.startswith(("models.yolo.", "models.common.")) for name in named_classes(path)):
        raise InputError(
            f"{path} is a checkpoint of the yolov5 repository, or of a fork such as YOLOv7, and loads only with that "
            "repository's code. Run its `export.py --weights FILE --include onnx`, and build with model=onnx."
        )
    checkpoint = read_checkpoint(path, allow_pickle, _allow)
    held = checkpoint if isinstance(checkpoint, dict) else {"model": checkpoint}
    key, has_others = "ema" if held.get("ema") is not None else None, held.get("model") is not None
    module = held.get("ema" if wants_ema(ema, key, has_others, True, job) else "model")
    if not isinstance(module, torch.nn.Module) or not hasattr(module, "yaml"):
        raise InputError(
            f"{path} holds no Ultralytics model. If it is a plain state dict, use model=torch with a model.factory "
            "that builds the model, or model=timm or model=torchvision with its model.name."
        )
    arguments = checkpoint.get("train_args") if isinstance(checkpoint, dict) else None
    return module, (arguments or {}).get("imgsz")


def _allow(name: str) -> Any:
    if name == "builtins.getattr":
        return _forward_of
    if not name.startswith(_MODULE_HOMES) and name not in _OTHER_CLASSES:
        return None
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        return None
    return found if name in _OTHER_CLASSES or (isinstance(found, type) and issubclass(found, torch.nn.Module)) else None


def _forward_of(owner: Any, attribute: str) -> Any:
    """Older heads keep a reference to their parent's forward method, which pickle stores as a getattr."""
    is_module = isinstance(owner, torch.nn.Module) or (isinstance(owner, type) and issubclass(owner, torch.nn.Module))
    if not is_module or not attribute.startswith("forward"):
        raise pickle.UnpicklingError(f"getattr of '{attribute}'")
    return getattr(owner, attribute)


def _select(result: Any) -> Any:
    """Outside export mode, a head returns its training features after the predictions."""
    has_features = isinstance(result, tuple) and (isinstance(result[1], dict | tuple) or result[0].ndim == 2)
    return result[0] if has_features else result


def _make_exportable(module: Any) -> None:
    module.fuse(verbose=False)
    head = module.model[-1]
    head.export, head.format, head.shape = True, "onnx", None
    if hasattr(head, "num_queries"):  # on export, RT-DETR would otherwise give fewer rows than the original
        head.max_det = head.num_queries
    if hasattr(module, "txt_feats"):  # a patch gets the head alone
        head.vocabulary = module.txt_feats.float()


def _make_dynamic(module: Any) -> None:
    module.model[-1].dynamic = True  # so that it computes its grid, and does not keep the first


def _annotate_queries(contract: Contract) -> None:
    table, columns = contract.source_outputs[0], {"boxes": "coordinates", "scores": "probability", "classes": "index"}
    ranges = ([0, 4, 1], [4, 5, 1], [5, 6, 1])
    table.groups = [Group(name, kind, 2, [own]) for (name, kind), own in zip(columns.items(), ranges, strict=True)]
    table.unordered_axis, contract.coordinates, contract.decoder = 1, "normalized", {"name": "ranked_queries"}


def _annotate(contract: Contract, anatomy: Anatomy) -> None:
    table = contract.source_outputs[0]
    axis = 2 if anatomy.top_k else 1
    table.groups = [Group(name, kind, axis, ranges) for name, kind, ranges in anatomy.columns()]
    table.unordered_axis = 1 if anatomy.top_k else None
    if anatomy.masks:
        contract.source_outputs[1].layout = "NCHW"
    contract.coordinates = "pixels"
    contract.decoder = {"name": "yolo", **asdict(anatomy)}
