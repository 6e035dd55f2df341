"""python3 tools/bootstrap.py [demo | test | dev | tflite | torch | onnx | convert] [ARGUMENTS]

Installs the pinned toolchain into .venv, then builds the demo or runs the tests. It needs only Python and pip.
The other actions only install the extra of their name.
"""

import hashlib
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
PYTHONS = ("3.11", "3.12", "3.13")  # the pinned TensorFlow has no build for a later one
# Those of the recipe's targets that need no TensorFlow.
_DEMO_TARGETS = "targets=[onnx,tflite_fp32,tflite_fp16,tflite_dynamic,tflite_int8,tflite_int16x8]"
# What each action installs, and what it then runs.
ACTIONS = {
    "demo": ("torch", ["-m", "edgebake", "build", "recipe=demo", _DEMO_TARGETS]),
    "test": ("dev", ["-m", "pytest", "--numprocesses=2", "--dist=loadfile"]),
    **{extra: (extra, []) for extra in ("dev", "tflite", "torch", "onnx", "convert")},
}
_WITHOUT_TORCH = ("tflite", "onnx")
_OLDEST_TORCH = (2, 9, 0)
_TORCHVISION_AHEAD = 15  # torch 2.N.P goes with torchvision 0.(N+15).P


def cpu_releases(python: Path, package: str) -> "set[tuple[int, ...]]":
    """Those of which the user's package index has a CPU build."""
    listed = subprocess.run([python, "-m", "pip", "index", "versions", package], capture_output=True, text=True)
    return {tuple(map(int, found)) for found in re.findall(r"\b(\d+)\.(\d+)\.(\d+)\+cpu\b", listed.stdout)}


def with_cpu_torch(python: Path, pins: str) -> str:
    """The pins, changed to the newest CPU build that is no newer than they are, if there is one.

    It takes a pair: a CUDA build of torchvision does not import beside a CPU build of torch.
    """
    pinned = tuple(map(int, re.findall(r"^torch==(.*)", pins, re.MULTILINE)[0].split(".")))
    usable = sorted(release for release in cpu_releases(python, "torch") if _OLDEST_TORCH <= release <= pinned)
    visions = cpu_releases(python, "torchvision") if usable else set()
    for major, minor, patch in reversed(usable):
        if (0, minor + _TORCHVISION_AHEAD, patch) in visions:
            others = re.sub(r"^torch(vision)?==.*\n", "", pins, flags=re.MULTILINE)
            vision = f"0.{minor + _TORCHVISION_AHEAD}.{patch}"
            return f"{others}torch=={major}.{minor}.{patch}+cpu\ntorchvision=={vision}+cpu\n"
    return pins


def install(extras: str) -> None:
    pins = (ROOT / "constraints.txt").read_text("utf-8")
    wanted = hashlib.sha256(pins.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    done, chosen = ENVIRONMENT / f"installed-{extras}", ENVIRONMENT / "constraints.txt"
    if done.exists() and done.read_text() == wanted:
        return
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing edgebake[{extras}] into {ENVIRONMENT}. The first time, that takes minutes.", flush=True)
    if extras not in _WITHOUT_TORCH and sys.platform == "linux":  # elsewhere, the usual build has no CUDA
        pins = with_cpu_torch(PYTHON, pins)
        if "+cpu" not in pins:
            print("Your package index has no CPU build of both torch and torchvision, so CUDA comes too.", flush=True)
    chosen.write_text(pins, "utf-8")
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", chosen, "--editable", f".[{extras}]"]
    if subprocess.run(list(map(str, command)), cwd=ROOT, check=False).returncode:
        sys.exit("pip could not install the toolchain; its message is above.")
    done.write_text(wanted)


def main() -> int:
    if (running := f"{sys.version_info.major}.{sys.version_info.minor}") not in PYTHONS:
        sys.exit(f"This is Python {running}. Run this with one of: {', '.join(PYTHONS)}.")
    action, *arguments = sys.argv[1:] or ["demo"]
    if action not in ACTIONS:
        sys.exit(__doc__)
    extras, command = ACTIONS[action]
    install(extras)
    # pip compiles what it copies, but an editable install stays where it is.
    subprocess.run([PYTHON, "-m", "compileall", "-q", "exporters", "patches"], cwd=ROOT, check=False)
    return subprocess.run([str(PYTHON), *command, *arguments], cwd=ROOT, check=False).returncode if command else 0


if __name__ == "__main__":
    sys.exit(main())
