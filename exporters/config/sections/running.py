"""Where and how stages run. None of it changes an artifact."""

from dataclasses import dataclass

from edgebake.config.fields import choice, location, number


@dataclass
class Running:
    out: str = location("dist")
    cache: str | None = location()
    executor: str = choice("local")
    workers: int | None = number(None, 1, 256)
    stage_timeout: float = number(7200, 0.1)
