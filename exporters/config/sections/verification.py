"""How artifacts are run, and what they have to meet."""

from dataclasses import dataclass, field
from typing import Any

from edgebake.config.fields import number


@dataclass
class Verify:
    count: int = number(32, 1)
    noise: bool = False


@dataclass
class Tolerance:
    """What one target has to meet. A null switches that check off."""

    max_error: float | None = number(None, 0)
    min_sqnr_db: float | None = None
    min_agreement: float | None = number(None, 0, 1)


@dataclass
class Gate:
    keep: float | None = number(None, 0, 1)
    metric: str | None = None
    min: dict[str, float] = field(default_factory=dict)


@dataclass
class Runtime:
    providers: list[str] = field(default_factory=lambda: ["CPUExecutionProvider"])
    session_options: dict[str, Any] = field(default_factory=dict)
    tensorflow_gpu: bool = False
