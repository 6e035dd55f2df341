"""What a report shows, and how a sweep times its artifacts."""

from dataclasses import dataclass

from edgebake.config.fields import number


@dataclass
class Report:
    samples: int = number(4, 0, 5)


@dataclass
class Latency:
    runs: int = number(30, 0)
    seconds: float = number(0.2, 0)
    threads: int = number(1, 1, 256)
