"""The real TFLite Micro interpreter, in a process of its own: it writes to stderr, and aborts on what it cannot do."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ALIGNMENT = 16
_AMPLE_ARENA, _DEADLINE_SECONDS = 1 << 30, 1800  # pages that are not touched cost nothing


class Refusal(Exception):
    """With the interpreter's own words."""


class Usage(NamedTuple):
    """The bytes of its arena that a loaded model uses."""

    total: int
    planned: int  # of those, the ones that tensors and scratch buffers share


def measure(models: Sequence[Path]) -> list[Usage]:
    """Loads each model, and returns what the interpreter reports to have used."""
    said = run_each(dict.fromkeys(models, ()))
    totals, heads = (re.findall(rf"Arena allocation {part} (\d+) bytes", said) for part in ("total", "head"))
    return [Usage(int(total), int(head)) for total, head in zip(totals, heads, strict=True)]


def smallest_arena(model: Path, usage: Usage) -> int:
    """An arena in which the model loads: what it uses in the end, and more if it needs more while it plans."""
    arena, step = (usage.total // ALIGNMENT + 2) * ALIGNMENT, 256
    while True:
        try:
            run(model, arena)
            return arena
        except Refusal:
            if arena >= _AMPLE_ARENA:
                raise
            arena, step = arena + step, step * 2


def run(model: Path, arena: int, *samples: Path) -> None:
    """Runs the model on each sample, which is an .npz of inputs that the outputs replace."""
    run_each({model: samples}, arena)


def run_each(samples: Mapping[Path, Sequence[Path]], arena: int = _AMPLE_ARENA) -> str:
    """Runs each model on its samples, all in one process, and returns what the interpreter printed."""
    request = json.dumps({str(model): list(map(str, own)) for model, own in samples.items()})
    command = [sys.executable, "-P", __file__, str(arena)]
    done = subprocess.run(
        command, input=request, capture_output=True, text=True, errors="replace", timeout=_DEADLINE_SECONDS
    )
    if done.returncode:
        lines = done.stderr.partition("Traceback")[0].splitlines()
        said = " ".join(line.strip() for line in lines if not line.startswith("[RecordingMicroAllocator]"))
        raise Refusal(said[-400:] or ("It aborted." if done.returncode < 0 else done.stderr.strip()[-200:]))
    return done.stderr


def _main(arena: int, samples: dict[str, list[str]]) -> None:
    import numpy as np
    from tflite_micro import runtime

    for model, own in samples.items():
        interpreter = runtime.Interpreter.from_file(model, arena_size=arena)
        interpreter.print_allocations()
        count = len(runtime.convert_bytearray_to_object(Path(model).read_bytes()).subgraphs[0].outputs) if own else 0
        for sample in own:
            for index, array in enumerate(np.load(sample).values()):
                interpreter.set_input(array, index)
            interpreter.invoke()
            np.savez(sample, *map(interpreter.get_output, range(count)))


if __name__ == "__main__":
    _main(int(sys.argv[1]), json.load(sys.stdin))
