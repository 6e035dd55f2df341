"""Where and how stages run. None of it changes an artifact."""

from dataclasses import dataclass, field

from edgebake.config.fields import choice, location, number


@dataclass
class Ray:
    address: str | None = None  # without one, a Ray is started on this machine for the build
    shards: int = number(4, 1, 256)


@dataclass
class Running:
    out: str = location("dist")
    cache: str | None = location()
    executor: str = choice("local", "ray")
    workers: int | None = number(None, 1, 256)
    stage_timeout: float = number(7200, 0.1)
    ray: Ray = field(default_factory=Ray)
