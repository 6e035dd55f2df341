"""The compiler's options. They check themselves, so planning can refuse a bad one."""

import math
from dataclasses import dataclass
from pathlib import Path

from ...records.errors import InputError

RUNTIMES = range(10, 15)


@dataclass(frozen=True)
class CompilerOptions:
    search_delegate: bool = False
    search_step: int = 1
    timeout: int = 180  # seconds for one attempt
    deadline: float = 1800  # seconds for the whole run: a search makes many attempts
    min_runtime: int | None = None
    multiple_subgraphs: bool = False
    segments: int = 1
    co_compile: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        for key in ("search_step", "timeout", "deadline", "segments"):
            if not 0 < getattr(self, key) < math.inf:
                raise InputError(f"edgetpu.{key} is {getattr(self, key)}. Give a number above 0.")
        if self.min_runtime is not None and self.min_runtime not in RUNTIMES:
            raise InputError(
                f"edgetpu.min_runtime is {self.min_runtime}. Give {RUNTIMES[0]} to {RUNTIMES[-1]}, or leave it unset."
            )
        if self.segments > 1 and self.co_compile:
            raise InputError(
                "edgetpu.segments spreads one model over several TPUs, and edgetpu.co_compile puts several models "
                "on one. Set only one of them."
            )
        for model in self.co_compile:
            if not Path(model).is_file():
                raise InputError(f"edgetpu.co_compile names {model}, which is not a file. Name INT8 .tflite files.")

    def flags(self) -> list[str]:
        flags = ["--show_operations", "--timeout_sec", str(self.timeout)]
        if self.search_delegate:
            flags += ["--search_delegate", "--delegate_search_step", str(self.search_step)]
        if self.min_runtime is not None:
            flags += ["--min_runtime_version", str(self.min_runtime)]
        if self.multiple_subgraphs:
            flags.append("--enable_multiple_subgraphs")
        if self.segments > 1:
            flags += ["--num_segments", str(self.segments)]
        return flags
