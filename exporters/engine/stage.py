"""A stage: a function from files and parameters to files, and what it declares about itself.

Planning imports every stage, so a stage imports NumPy and frameworks inside its function. Its worker imports those
ahead of need, and then calls their `warm_up`, if they have one.
"""

import fnmatch
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self

from ..records.dependencies import Trace
from ..records.files import plain
from .memo import NO_MEMO, Memo

# Importing TensorFlow and torchvision into one process crashes it, so each has workers of its own.
# An isolated one has torch, and runs each stage in a fork of itself. Where it cannot fork, it ends after one stage.
WorkerKind = Literal["plain", "torch", "tensorflow", "isolated"]
_Params = ParamSpec("_Params")
_signature = cache(inspect.signature)


@dataclass
class Job:
    """All that a stage knows of the world, besides its parameters."""

    inputs: dict[str, Path]
    out: Path
    warnings: list[str] = field(default_factory=list)
    shims: list[str] = field(default_factory=list)
    trace: Trace = field(default_factory=Trace)  # what the stage turns out to depend on, which joins its key
    memo: Memo = NO_MEMO

    def group(self, prefix: str) -> dict[str, Path]:
        """The inputs named `<prefix>/<name>`, by name."""
        start = f"{prefix}/"
        return {name.removeprefix(start): path for name, path in self.inputs.items() if name.startswith(start)}


@dataclass(frozen=True)
class Stage(Generic[_Params]):
    run: Callable[Concatenate[Job, _Params], None]
    # Names of files or folders. One that ends in ? may be absent, and a * stands for any number of them.
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    worker: WorkerKind = "plain"
    tools: tuple[str, ...] = ()  # distributions whose versions shape the result
    modules: tuple[str, ...] = ()  # whose code it reaches in other ways than by importing
    alone: bool = False  # a timing: no other stage on this store runs meanwhile
    at_caller: bool = False  # it needs this very machine, and never goes to a cluster
    params: dict[str, Any] = field(default_factory=dict)

    def __call__(self, *args: _Params.args, **kwargs: _Params.kwargs) -> Self:
        """The stage with these parameters. They travel as JSON, and the function gets them as it annotates them."""
        _, *given = _signature(self.run).bind(None, *args, **kwargs).arguments.items()
        return replace(self, params=plain(dict(given)))

    @property
    def function(self) -> str:
        return f"{self.run.__module__}:{self.run.__name__}"

    @property
    def memory_bytes(self) -> int:
        return {"plain": 1, "torch": 2, "tensorflow": 3, "isolated": 2}[self.worker] * 10**9


def stage(
    reads: str, writes: str, worker: WorkerKind = "plain", tools: tuple[str, ...] = (), at_caller: bool = False
) -> Callable[[Callable[Concatenate[Job, _Params], None]], Stage[_Params]]:
    """Makes a stage of a function at the top of a module. Spaces separate the names that it reads and writes."""
    return lambda run: Stage(run, tuple(reads.split()), tuple(writes.split()), worker, tools, at_caller=at_caller)


def is_among(name: str, declared: tuple[str, ...]) -> bool:
    return name in declared or bool(_pattern(declared).match(name))


@cache
def _pattern(declared: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(other.removesuffix("?")) for other in declared) or "(?!)")


def required(declared: Iterable[str]) -> set[str]:
    return {name for name in declared if not name.endswith("?") and "*" not in name}
