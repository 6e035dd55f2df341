"""What another package needs to add a target, a source or a consumer. docs/plugins.md describes it."""

from .config.fields import MISSING, Section, location
from .config.schema import Recipe
from .config.sections import ModelSettings
from .engine.stage import Job, stage
from .planner.consumer import Consumer, refusal
from .planner.pipeline import Pipeline
from .planner.quantization import int8
from .planner.target import Built, Target
from .records.contract import Contract, Tensor
from .sources.pytorch import torch_source
from .sources.pytorch.loaded import LoadedModel, Loading
