"""Tries edgebake on other systems and Pythons, from x86-64 Debian.

    python tools/desktops.py WORK wheels              resolves every extra for each system and Python
    python tools/desktops.py WORK windows [STEP ...]  under wine, which has to be installed, as has micromamba
    python tools/desktops.py WORK arm [STEP ...]      under qemu-aarch64, from Debian's qemu-user
    python tools/desktops.py WORK 3.13 [STEP ...]     with that Python, from conda-forge

Each installs a wheel of this checkout with the extra `tflite`, into WORK. The step `build` builds a tiny model to INT8,
and again from the cache. `small` also sweeps, releases and verifies it. `real` does all that with EfficientNet-Lite0,
from the folder that EDGEBAKE_DATA names. `tests` runs the engine's tests. Without steps, `small` and `tests` are run,
or on Arm only `build`. wine and qemu are not the real systems, and macOS cannot be run at all.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bootstrap import PYTHONS, ROOT

WINDOWS, ARM, LINUX = "x86_64-pc-windows-msvc", "aarch64-manylinux_2_35", "x86_64-manylinux_2_35"
MACOS = "aarch64-apple-darwin"
_EXTRAS = ("convert", "micro", "qnn", "ray", "transformers", "ultralytics", "vela")  # the first includes the others
_FOR_TESTS = ("pytest", "hypothesis", "psutil", "safetensors", "h5py", "huggingface-hub", "rpds-py")
# What LiteRT reads to choose its kernels. qemu would show it this machine's.
_ARM_PROCESSOR = """processor\t: 0
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1
"""


@dataclass
class System:
    python: list[str | Path]  # the command that starts it
    packages: Path
    platform: str
    version: str
    variables: dict[str, str] = field(default_factory=dict)

    def run(self, *words: str, cwd: Path) -> str:
        """Returns what Python printed, and ends this program if it failed. wine needs pipes for all three streams."""
        environment = os.environ | self.variables
        done = subprocess.run([*self.python, *words], cwd=cwd, env=environment, input=b"", capture_output=True)
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            sys.exit(
                f"{output}{done.stderr.decode(errors='replace')}\n{' '.join(words)} exited with {done.returncode}."
            )
        return output

    def spelled(self, path: Path) -> str:
        return "Z:" + str(path).replace("/", "\\") if self.platform == WINDOWS else str(path)


def call(*words: str | Path, **options: Any) -> None:
    subprocess.run(words, check=True, **options)


def uv_pip(work: Path, action: str, platform: str, version: str) -> list[str | Path]:
    """Returns the start of a command. Unlike pip, uv reads requirements' markers for the system that it is told."""
    if not (uv := work / "uv/bin/uv").exists():
        call(sys.executable, "-m", "pip", "install", "--quiet", "--target", work / "uv", "uv==0.14.0")
    system = ["--python", sys.executable, "--python-platform", platform, "--python-version", version]
    wheels = ["--only-binary=:all:", "--no-binary=antlr4-python3-runtime,edgebake"]  # those two are plain Python
    return [uv, "pip", action, "--quiet", *system, *wheels, "--constraint", ROOT / "constraints.txt"]


def check_wheels(work: Path) -> None:
    for platform, version in itertools.product((WINDOWS, MACOS, ARM, LINUX), PYTHONS):
        command = [*uv_pip(work, "compile", platform, version), ROOT / "pyproject.toml"]
        # Ultralytics' OpenCV asks for macOS 15, and everything else for 14 or less.
        for macos, extras in (("15.0", _EXTRAS), ("14.0", [extra for extra in _EXTRAS if extra != "ultralytics"])):
            variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": macos}
            call(*command, *(f"--extra={extra}" for extra in extras), env=variables, stdout=subprocess.DEVNULL)
        print(f"Every extra resolves for {platform} and Python {version}.", flush=True)


def conda_python(folder: Path, platform: str, version: str) -> None:
    if not (folder / "conda-meta").exists():
        call(
            "micromamba",
            "create",
            "-qy",
            "-p",
            folder,
            "--platform",
            platform,
            "-c",
            "conda-forge",
            f"python={version}",
        )


def windows(folder: Path) -> System:
    conda_python(home := folder / "python", "win-64", version := "3.12")
    variables = {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all", "WINEPATH": f"Z:{home}/Library/bin"}
    # wine's own C and C++ runtimes are too old for NumPy and LiteRT, and so is its propsys for the module platform.
    variables["WINEDLLOVERRIDES"] = "ucrtbase,msvcp140=n,b;propsys,mscoree,mshtml="
    if not (folder / "wine").exists():
        call("wine", "winecfg", "-v", "win10", env=os.environ | variables)
    # Libraries in Rust take random bytes from a DLL that wine 8 lacks. This one forwards to an older function.
    (exports := folder / "random.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    call("ld", "-m", "i386pep", "--shared", "--entry=0", exports, "-o", home / "bcryptprimitives.dll")
    (packages := home / "Lib/site-packages").mkdir(exist_ok=True)
    (packages / "wine.pth").write_text("import _winapi; del _winapi.CopyFile2\n")  # it lacks that too
    return System(["wine", home / "python.exe"], packages, WINDOWS, version, variables)


def arm(folder: Path) -> System:
    """Unpacks Debian's Python, without touching this machine's own packages."""
    root, apt = folder / "root", folder / "apt"
    if not (root / "proc/cpuinfo").exists():
        for name in ("lists/partial", "archives/partial"):
            (apt / name).mkdir(parents=True, exist_ok=True)
        (apt / "status").touch()
        places = [f"Dir::State::Lists={apt}/lists", f"Dir::Cache={apt}", f"Dir::State::status={apt}/status"]
        options = [f"-o{each}" for each in (*places, "APT::Architecture=arm64", "APT::Architectures::=arm64")]
        get = ["apt-get", "-qq", "-oDebug::NoLocking=1", *options]
        call(*get, "update")
        call(*get, "install", "--download-only", "--no-install-recommends", "python3.11", "libstdc++6")
        for package in apt.glob("archives/*.deb"):
            call("dpkg", "-x", package, root)
        (root / "proc").mkdir(exist_ok=True)
        (root / "proc/cpuinfo").write_text(_ARM_PROCESSOR)
    # The kernel cannot start an Arm program, so this script is sys.executable, and workers start through it too.
    (python := root / "usr/bin/emulated-python").write_text(
        '#!/bin/sh\nroot="${0%/usr/bin/*}"\n'
        'exec qemu-aarch64 -cpu cortex-a76 -L "$root" -0 "$0" "$root/usr/bin/python3.11" "$@"\n'
    )
    python.chmod(0o755)
    return System([python], root / "usr/lib/python3/dist-packages", ARM, "3.11")


def linux(folder: Path, version: str) -> System:
    conda_python(home := folder / "python", "linux-64", version)
    return System([home / "bin/python"], home / f"lib/python{version}/site-packages", LINUX, version)


def install(system: System, work: Path, folder: Path) -> None:
    """Builds the wheel from a copy, since setuptools leaves files behind that would go into the next one."""
    shutil.rmtree(source := folder / "source", ignore_errors=True)
    for name in ("conf", "exporters", "patches"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    command = [*uv_pip(work, "install", system.platform, system.version), "--target", system.packages]
    call(*command, "--reinstall-package=edgebake", f"{source}[tflite]", *_FOR_TESTS)


def tiny_job(project: Path) -> list[str]:
    sys.path.insert(0, str(ROOT))
    from tests.conftest import write_crops
    from tests.engine.support import write_onnx

    write_onnx(project / "net.onnx")
    write_crops(project / "calibration", 24, seed=1)
    write_crops(project / "held out", 24, seed=2)
    model = ["model=onnx", "model.path=net.onnx", "model.task=classify", "input=unit"]
    return [*model, "calibration.path=calibration", "eval.path=held out"]


def real_job(system: System) -> list[str]:
    data = Path(os.environ.get("EDGEBAKE_DATA") or sys.exit("Set EDGEBAKE_DATA; docs/benchmarks.md describes it."))
    paths = {
        "model.path": "models/efficientnet_lite0.onnx",
        "calibration.path": "imagenet/calibration",
        "eval.path": "imagenet/val",
        "eval.labels": "imagenet/classes.txt",
    }
    pictures = ["input.resize=center_crop", "input.divisor=1", "input.mean=[127]", "input.std=[128]"]
    files = [f"{key}={system.spelled(data.resolve() / name)}" for key, name in paths.items()]
    return ["model=onnx", "model.task=classify", *pictures, *files, "eval.count=100"]


def try_commands(system: System, project: Path, job: list[str], only_builds: bool) -> None:
    """Builds from an empty cache and again. Then it sweeps, releases, and verifies the archive."""
    job = [*job, "targets=[tflite_int8]", "cache=cache"]

    def edgebake(*words: str) -> Any:
        start = time.monotonic()
        result = json.loads(system.run("-m", "edgebake", *words, "--json", cwd=project))
        ran = [stage["name"] for stage in result.get("stages", []) if not stage["cached"]]
        seconds = time.monotonic() - start
        print(f"{words[0]}: {result['status']} after {seconds:.0f} s, with {len(ran)} stages run.", flush=True)
        if result["status"] != "passed":
            sys.exit(json.dumps(result, indent=2))
        return ran

    if not edgebake("build", *job, "out=out") or edgebake("build", *job, "out=out"):
        sys.exit("The first build has to run stages, and the second none.")
    if only_builds:
        return
    edgebake("build", "-m", *job, "quant.io=int8,uint8", "out=sweep")
    edgebake("release", *job, "release.name=net", "release.version=1.0", "out=out")
    edgebake("verify", str(next(project.rglob("net-1.0.tar.gz")).relative_to(project)))
    print(system.run("out/infer.py", "out/model_int8.tflite", "--check", cwd=project).strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("system", choices=["wheels", "windows", "arm", *PYTHONS])
    parser.add_argument("steps", nargs="*", metavar="STEP")
    args = parser.parse_args()
    if unknown := set(args.steps) - {"build", "small", "real", "tests"}:
        parser.error(f"There is no step {min(unknown)}. Choose from build, small, real and tests.")
    (folder := (work := args.work.resolve()) / args.system).mkdir(parents=True, exist_ok=True)
    if args.system == "wheels":
        return check_wheels(work)
    system = (
        linux(folder, args.system) if args.system in PYTHONS else {"windows": windows, "arm": arm}[args.system](folder)
    )
    install(system, work, folder)
    for step in args.steps or (["build"] if args.system == "arm" else ["small", "tests"]):
        if step == "tests":
            print(system.run("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/engine", cwd=ROOT))
            continue
        shutil.rmtree(project := folder / f"{step} modèle 模型", ignore_errors=True)  # a name that cp1252 cannot spell
        project.mkdir()
        try_commands(system, project, real_job(system) if step == "real" else tiny_job(project), step == "build")


if __name__ == "__main__":
    main()
