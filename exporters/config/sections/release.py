"""What a release is called, what it may be published with, and how far it may fall behind its baseline."""

from dataclasses import dataclass
from typing import Any

from edgebake.config.fields import number


@dataclass
class Release:
    name: str | None = None
    version: Any = None  # not `str`, which would quietly turn the YAML number 1.10 into "1.1"
    golden: int = number(3, 0, 100)
    allow_not_run: Any = False  # true, or a list of targets
    allow_sample_data: bool = False
    allow_local_paths: bool = False
    max_accuracy_loss: float = number(0.005, 0, 1)
    max_db_loss: float = number(0.5, 0)
    max_size_growth: float = number(0.01, 0)
    allow_new_scales: bool = False
    allow_contract_change: bool = False
