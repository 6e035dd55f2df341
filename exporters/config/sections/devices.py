"""The NPU compilers."""

from dataclasses import dataclass

from edgebake.config.fields import choice, location, locations, number


@dataclass
class EdgeTpu:
    compile: bool = True
    compiler: str | None = location()
    search_delegate: bool = False
    search_step: int = number(1, 1)
    timeout: int = number(180, 1)
    deadline: float = number(1800, 0.1)
    min_runtime: int | None = number(None, 10)
    multiple_subgraphs: bool = False
    segments: int = number(1, 1)
    co_compile: list[str] = locations()
    approximate: bool = False
    min_mapped: float = number(0.5, 0, 1)


@dataclass
class Vela:
    accelerator: str = "ethos-u55-256"
    optimise: str = choice("Performance", "Size")
    config: str | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    arena_cache_size: int | None = number(None, 1)
    min_mapped: float = number(0.5, 0, 1)
