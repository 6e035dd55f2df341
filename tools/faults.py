"""Kills builds at seeded random moments, and checks what each one leaves behind. It needs Linux.

    python tools/faults.py --kills 50 --seed 0 [OVERRIDES]

Two models take turns in one output folder, so every killed build is about to replace a good one.
"""

import argparse
import contextlib
import ctypes
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import psutil

_PR_SET_CHILD_SUBREAPER = 36
_FAULTS = ("SIGKILL", "SIGKILL while landing", "SIGKILL of a worker", "Ctrl-C")
_PATIENCE = 600
Digests = dict[str, str]


def write_model(path: Path, seed: int) -> None:
    """Large enough that copying it takes a moment."""
    text = '<ir_version: 9, opset_import: ["" : 17]> g (float[1,1024] x) => (float[1,1024] y) { y = MatMul(x, w) }'
    model = onnx.parser.parse_model(text)
    weights = np.random.default_rng(seed).standard_normal((1024, 1024), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)


class Bench:
    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self._folder, self._overrides, self._out = folder, overrides, folder / "out"
        self._expected: list[Digests] = []
        for model in (0, 1):
            write_model(folder / f"{model}.onnx", model)
            start = time.monotonic()
            if self._start(model).wait():
                raise SystemExit(f"The build fails with no fault:\n{(folder / 'output.txt').read_text()}")
            self.seconds = time.monotonic() - start
            self._expected.append(_listed(self._out))

    def inflict(self, model: int, fault: str, chance: random.Random) -> bool:
        """Whether the fault struck a build that was still running."""
        moment, pick = chance.random(), chance.random()
        shutil.rmtree(self._folder / "cache")
        process = self._start(model)
        if fault == "SIGKILL while landing":
            while process.poll() is None and not (self._out / ".edgebake/staging").exists():
                time.sleep(0.0005)
            time.sleep(moment * 0.01)
        else:
            time.sleep(moment * self.seconds)
        if fault == "SIGKILL of a worker":
            struck = _kill_a_worker(process, pick)
        elif struck := process.poll() is None:
            os.killpg(process.pid, signal.SIGINT if fault == "Ctrl-C" else signal.SIGKILL)
        process.wait(_PATIENCE)
        return struck

    def problems(self, model: int) -> list[str]:
        found = [f"{name} was orphaned" for name in _orphans()]
        folders = [folder for folder in (self._out, self._out / "previous") if (folder / "manifest.json").exists()]
        if not any(_listed(folder) in self._expected for folder in folders):
            found.append("no whole build is left")
        for folder in folders:
            found += [
                f"{folder / name} is not as listed"
                for name, d in _listed(folder).items()
                if _digest(folder / name) != d
            ]
        for name in self._expected[model]:
            if _digest(self._out / name) not in (None, *(digests[name] for digests in self._expected)):
                found.append(f"{name} is neither the old file nor the new")
        if self._start(model).wait(_PATIENCE):
            found.append(f"the next run failed: {(self._folder / 'output.txt').read_text()}")
        elif any(_digest(self._out / name) != digest for name, digest in self._expected[model].items()):
            found.append("the next run gave a wrong artifact")
        return found

    def _start(self, model: int) -> "subprocess.Popen[bytes]":
        recipe = ["model=onnx", f"model.path={model}.onnx", "targets=[onnx]", "verify.noise=true", *self._overrides]
        with (self._folder / "output.txt").open("wb") as output:
            return subprocess.Popen(
                [sys.executable, "-m", "edgebake", "build", *recipe, "out=out", "cache=cache"],
                cwd=self._folder,
                stdout=output,
                stderr=output,
                process_group=0,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit "ignore"
            )


def _kill_a_worker(process: "subprocess.Popen[bytes]", pick: float) -> bool:
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(process.pid).children()
            if workers := [child for child in children if "edgebake.engine.worker" in child.cmdline()]:
                workers[int(pick * len(workers))].kill()
                return True
        time.sleep(0.01)
    return False


def _orphans() -> list[str]:
    """Whatever a build leaves running becomes our child."""
    _, alive = psutil.wait_procs(psutil.Process().children(recursive=True), timeout=5)
    names = [" ".join(process.cmdline()) for process in alive]
    for process in alive:
        process.kill()
    return names


def _listed(folder: Path) -> Digests:
    artifacts = json.loads((folder / "manifest.json").read_bytes())["artifacts"].values()
    return {name: digest for artifact in artifacts for name, digest in artifact["files"].items()}


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", help="for each build, such as targets=[onnx,tflite_fp32]")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    chance, struck, attempts, failures = random.Random(args.seed), Counter[str](), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args.overrides)
        while struck.total() < args.kills:
            model, fault = attempts % 2, _FAULTS[struck.total() % len(_FAULTS)]
            attempts += 1
            if bench.inflict(model, fault, chance):
                struck[fault] += 1
            else:  # the build was over first, so this one does not count
                bench.seconds *= 0.9
            for problem in bench.problems(model):
                failures += 1
                print(f"attempt {attempts}, {fault}: {problem}", flush=True)
    print(f"{struck.total()} kills in {attempts} builds ({dict(struck)}): {failures} problems")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
