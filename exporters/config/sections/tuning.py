"""What `edgebake tune` searches for. Its floor is the recipe's gate."""

from dataclasses import dataclass, field

from edgebake.config.fields import choice, number


@dataclass
class Tune:
    objective: str = choice("size", "latency")
    max_size: int | None = number(None, 1)
    max_latency_ms: float | None = number(None, 0)
    trials: int = number(20, 1, 1000)
    seconds: float | None = number(None, 0)
    methods: list[str] = field(default_factory=lambda: ["mse", "minmax", "percentile", "kl"])
    float_layers: int = number(32, 0)
    margin: float = number(1.0, 0)
    seed: int = number(0, 0, 2**32 - 1)
    held_back: float = number(0.5, 0.05, 0.95)
    part: str = choice("all", "search", "held_back")  # of the evaluation data, that task metrics are taken on
