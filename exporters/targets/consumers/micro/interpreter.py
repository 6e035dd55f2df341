"""The real TFLite Micro interpreter, in a process of its own: it writes to stderr, and aborts on what it cannot do."""

import re
import subprocess
import sys
from pathlib import Path

ALIGNMENT = 16
_AMPLE_ARENA, _DEADLINE_SECONDS = 1 << 30, 1800  # pages that are not touched cost nothing


class Refusal(Exception):
    """With the interpreter's own words."""


def smallest_arena(model: Path) -> int:
    """What it reports to have used, and more if it needs more while it plans."""
    used = re.search(r"Arena allocation total (\d+) bytes", run(model, _AMPLE_ARENA))
    assert used
    arena, step = (int(used[1]) // ALIGNMENT + 2) * ALIGNMENT, 256
    while True:
        try:
            run(model, arena)
            return arena
        except Refusal:
            if arena >= _AMPLE_ARENA:
                raise
            arena, step = arena + step, step * 2


def run(model: Path, arena: int, *samples: Path) -> str:
    """Each sample is an .npz of inputs, which the outputs replace."""
    command = [sys.executable, "-P", __file__, str(model), str(arena), *map(str, samples)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_DEADLINE_SECONDS)
    if done.returncode:
        said = " ".join(done.stderr.partition("Traceback")[0].split()) or done.stderr.strip()[-200:]
        raise Refusal(said[-400:] or "It aborted.")
    return done.stderr


def _main(model: str, arena: str, *samples: str) -> None:
    import numpy as np
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(model, arena_size=int(arena))
    interpreter.print_allocations()
    count = len(runtime.convert_bytearray_to_object(Path(model).read_bytes()).subgraphs[0].outputs) if samples else 0
    for sample in samples:
        for index, array in enumerate(np.load(sample).values()):
            interpreter.set_input(array, index)
        interpreter.invoke()
        np.savez(sample, *map(interpreter.get_output, range(count)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
