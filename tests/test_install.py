"""What an installation brings: all that we import, torch only where it is asked for, and CUDA only if it must."""

import ast
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.engine.support import write_onnx
from tools import bootstrap

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
PINS = (ROOT / "constraints.txt").read_text()
providers = cache(metadata.packages_distributions)


def declared(*extras):
    names = set()
    for requirement in map(Requirement, [*PROJECT["dependencies"], *(r for extra in extras for r in EXTRAS[extra])]):
        names |= declared(*requirement.extras) if requirement.name == "edgebake" else {requirement.name}
    return set(map(canonicalize_name, names))


def installed_by(names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needs = map(Requirement, next(metadata.distributions(name=name)).requires or []) if has(name) else []
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found


def has(name):
    return any(metadata.distributions(name=name))


def imported(*folders):
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        if file.name.startswith("peer_") or "programs" in file.parts:  # these run in environments of their own
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            is_script = file.parent.name == "tools"  # and so finds the others beside it
            yield from ((n, file) for n in names if not (is_script and file.with_stem(n.partition(".")[0]).exists()))


@pytest.mark.parametrize(
    ("folders", "extras"), [(["exporters", "patches"], EXTRAS.keys() - {"dev"}), (["tools", "tests"], ["dev"])]
)
def test_everything_that_we_import_is_declared(folders, extras):
    known, ours = declared(*extras), {"edgebake", "tests", "tools", *sys.stdlib_module_names}
    undeclared = set()
    for name, file in imported(*folders):
        # A package that is not installed here, as on a platform that has no need of it, goes by its module's name.
        top = name.partition(".")[0]
        if top not in ours and not known & set(map(canonicalize_name, [name, *providers().get(top, [top])])):
            undeclared.add(f"{top} in {file.relative_to(ROOT)}")
    assert undeclared == set()


def test_everything_that_is_declared_is_pinned():
    pinned = {canonicalize_name(line.partition("==")[0]) for line in PINS.splitlines()}
    assert declared("dev") - pinned == {"setuptools"}


def test_convert_is_the_onnx_extra_and_torch():
    assert {"tensorflow", "onnx2tf", "optuna"} < declared("onnx") < declared("convert")
    assert {"torch", "torchvision", "timm"} < declared("convert") - installed_by(declared("onnx"))


def test_the_onnx_extra_is_enough_for_int8_and_says_what_pytorch_needs(pictures, other_pictures, tmp_path):
    """In an environment of links to only the packages that the extra brings."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for name in filter(has, installed_by(declared("onnx")) | {"edgebake"}):
        distribution = next(d for d in metadata.distributions(name=name) if d.read_text("RECORD"))
        for top in {line.split(",")[0].split("/")[0] for line in distribution.read_text("RECORD").splitlines()}:
            if not os.path.lexists(packages / top):
                (packages / top).symlink_to(distribution.locate_file(top))

    def build(*words):
        command = [tmp_path / "env/bin/python", "-m", "edgebake", "build", "--json", *words]
        return json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout)

    job = [*write_onnx(tmp_path / "model.onnx"), f"calibration.path={pictures}", f"eval.path={other_pictures}"]
    job += ["calibration.count=12", "model.task=classify"]
    built = build(*job, "targets=[tflite_int8]")
    assert (built["errors"], built["artifacts"]["tflite_int8"]["status"]) == ([], "passed")
    (refusal,) = build("recipe=demo")["errors"]
    assert "timm, torch" in refusal
    assert ".[convert]" in refusal


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ("torch-2.13.0+cpu torchvision-0.28.0", None),
        (
            "torch-2.12.1+cpu torch-2.13.0+cpu torch-2.99.0+cpu torchvision-0.27.1+cpu torchvision-0.114.0+cpu",
            ["torch==2.12.1+cpu", "torchvision==0.27.1+cpu"],
        ),
    ],
)
def test_the_set_up_takes_a_pair_of_cpu_builds_from_the_users_index(offered, chosen, tmp_path, monkeypatch):
    for wheel in offered.split():
        zipfile.ZipFile(tmp_path / f"{wheel}-py3-none-any.whl", "w").close()
    for name, value in {"NO_INDEX": "1", "FIND_LINKS": tmp_path, "CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))

    pins = bootstrap.with_cpu_torch(Path(sys.executable), PINS).splitlines()

    changed = [pin for pin in PINS.splitlines() if chosen and pin.startswith(("torch==", "torchvision=="))]
    assert sorted([*pins, *changed]) == sorted([*PINS.splitlines(), *(chosen or [])])
