"""model=ultralytics: a trained .pt, or a model YAML with random weights."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ...config.fields import MISSING, location
from ...config.sections import ModelSettings
from ..pytorch import torch_source
from ..pytorch.loaded import LoadedModel, Loading


@dataclass
class UltralyticsModel(ModelSettings):
    weights: str = location(MISSING)
    """A trained .pt checkpoint, or a model YAML, which gives random weights."""
    ema: bool | None = None
    """Whether to load the checkpoint's EMA (exponential moving average) weights, if it has those as well as the
    ordinary ones."""
    allow_pickle: bool = False
    """Load model.weights even if that runs Python code pickled in the file. Set it only for a file that you trust."""
    end2end: bool | None = None
    """For YOLO26, whether to export the branch that needs no non-maximum suppression (true), or the one that does
    (false)."""


def locate(model: UltralyticsModel, files: dict[str, Path], hints: dict[str, str]) -> None:
    """`yolo11n-pose.yaml` means `yolo11-pose.yaml` at scale n, which may be a file that Ultralytics ships."""
    if (path := Path(model.weights)).suffix.lower() not in (".yaml", ".yml"):
        return
    scaled = re.fullmatch(r"(.*\d)([nsmlx])((?:-.*)?\.ya?ml)", path.name)
    names = [path.name, *([scaled[1] + scaled[3]] if scaled else [])]
    candidates, spec = [path.with_name(name) for name in names], find_spec("ultralytics")
    if spec and spec.origin and path.parent == Path.cwd():
        candidates += [
            file for name in names for file in sorted(Path(spec.origin).with_name("cfg").glob(f"models/**/{name}"))
        ]
    model.weights, hints["scale"] = str(next((f for f in candidates if f.is_file()), path)), scaled[2] if scaled else ""


def load(model: UltralyticsModel, loading: Loading) -> LoadedModel:
    from .loading import load_model

    return load_model(loading, model.allow_pickle, model.end2end, model.ema)


_TOOLS = ("torch", "ultralytics")
SOURCE = torch_source(UltralyticsModel, load, tools=_TOOLS, patches_head=True, locate=locate)
