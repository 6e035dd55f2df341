"""The samples that calibrate and evaluate a model."""

from dataclasses import dataclass, field

from edgebake.config.fields import location, number


@dataclass
class Calibration:
    path: str | None = location()
    function: str | None = location()
    count: int = number(300, 1)
    sample_data: bool = False


@dataclass
class EvalSet:
    path: str | None = location()
    labels: str | None = location()
    count: int | None = number(None, 1)


@dataclass
class Eval(EvalSet):
    sets: dict[str, EvalSet] = field(default_factory=dict)
