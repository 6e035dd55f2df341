"""What an installation brings: all that we import, a framework only where it is asked for, and CUDA only if it must."""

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
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgebake.engine.extras import how_to_install
from tests.engine.support import write_onnx
from tests.sources.tflite_files import quantized_classifier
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
    known.add("rknn")  # only the script that runs in rknn.python imports it
    known |= {"win32api", "win32con", "win32job"}  # of pywin32, which only Windows has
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


@pytest.mark.parametrize(
    ("extras", "frameworks"),
    [
        ("tflite", ""),
        ("torch ultralytics transformers vela", "torch torchvision timm"),
        ("onnx", "tensorflow onnx2tf"),
        ("convert", "torch torchvision timm tensorflow onnx2tf"),
    ],
)
def test_the_frameworks_that_an_extra_brings(extras, frameworks):
    installed = installed_by(declared(*extras.split()))

    assert installed & {"torch", "torchvision", "timm", "tensorflow", "onnx2tf"} == set(frameworks.split())
    assert installed >= declared("tflite")


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        ("onnx scipy", '".[tflite]"`.'),
        ("onnx torch", '".[torch]"`.'),
        ("tf_keras", '".[onnx]"`.'),
        ("timm tensorflow", '".[convert]"`.'),
        ("onnx torch ultralytics", '".[torch,ultralytics]"`.'),
        ("ray a-plugins-tool", '".[ray]"`. Install a-plugins-tool.'),
    ],
)
def test_the_advice_names_the_smallest_extras_that_suffice(tools, advice):
    assert how_to_install(tools.split()).endswith(advice)


def installation(folder, *extras):
    """Returns a function that runs edgebake in an environment of links to only the packages that the extras bring."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    for name in filter(has, installed_by(declared(*extras)) | {"edgebake"}):
        distribution = next(d for d in metadata.distributions(name=name) if d.read_text("RECORD"))
        for top in {line.split(",")[0].split("/")[0] for line in distribution.read_text("RECORD").splitlines()}:
            if not os.path.lexists(packages / top):
                (packages / top).symlink_to(distribution.locate_file(top))

    def run(*words):
        command = [folder / "env/bin/python", "-m", "edgebake", *words, "--json"]
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)

    return run


@pytest.fixture(scope="module")
def with_tflite(tmp_path_factory):
    return installation(tmp_path_factory.mktemp("tflite"), "tflite")


@pytest.fixture
def job(pictures, other_pictures, tmp_path):
    data = [f"calibration.path={pictures}", "calibration.count=12", f"eval.path={other_pictures}"]
    places = [f"cache={tmp_path / 'cache'}", f"out={tmp_path / 'out'}"]
    return [*write_onnx(tmp_path / "model.onnx"), *data, *places]


def test_the_tflite_extra_builds_every_tflite_and_onnx_target(with_tflite, job):
    targets = ["onnx", "onnx_int8", *(f"tflite_{form}" for form in ("fp32", "fp16", "dynamic", "int8", "int16x8"))]

    built = with_tflite("build", *job, f"targets=[{','.join([*targets, 'edgetpu'])}]", "edgetpu.compile=false")

    assert built["errors"] == []
    assert {name: built["artifacts"][name]["status"] for name in targets} == dict.fromkeys(targets, "passed")
    assert built["artifacts"]["edgetpu"]["path"]


def test_the_tflite_extra_builds_from_a_tflite_file(with_tflite, pictures, tmp_path):
    job = [
        "model=tflite",
        f"model.path={quantized_classifier(tmp_path / 'net.tflite', 'int8')}",
        f"eval.path={pictures}",
    ]
    built = with_tflite("build", *job, "targets=[onnx]", f"cache={tmp_path / 'cache'}", f"out={tmp_path / 'out'}")
    assert built["errors"] == [] and built["artifacts"]["onnx"]["status"] in ("passed", "unverified")
    assert '".[onnx]"' in with_tflite("build", "model=keras", "model.path=net.keras")["errors"][0]


@pytest.mark.parametrize(
    ("words", "cause", "extra"),
    [
        ("targets=[tflite_fp32,saved_model,pb]", "saved_model and pb need tensorflow", "onnx"),
        ("targets=null", "Or build only targets=[onnx,tflite_fp32,tflite_int8].", "onnx"),
        ("targets=[tflite_fp32] convert.method=onnx2tf", "convert.method=onnx2tf needs", "onnx"),
        ("targets=[onnx] executor=ray", "executor=ray needs ray", "ray"),
    ],
)
def test_a_build_that_needs_another_extra_is_refused_before_any_work(with_tflite, job, words, cause, extra):
    result = with_tflite("build", *job, *words.split())

    assert (result["status"], result["stages"]) == ("invalid", [])
    assert cause in result["errors"][0]
    assert f'".[{extra}]"' in result["errors"][0]


@pytest.mark.parametrize(
    ("words", "extras"),
    [
        ("recipe=demo targets=[tflite_int8]", "torch"),
        ("recipe=demo", "convert"),
        ("model=ultralytics model.weights=yolo11n.yaml targets=[onnx]", "torch,ultralytics"),
    ],
)
def test_a_pytorch_model_is_refused_with_all_the_extras_that_its_build_needs(with_tflite, words, extras):
    assert f'".[{extras}]"' in with_tflite("build", *words.split())["errors"][0]


def test_doctor_names_the_same_extras(with_tflite):
    report = with_tflite("doctor")

    lacking = {tool["name"]: tool["extra"] for tool in report["tools"] if tool["problem"]}
    assert (report["extras"], report["warnings"]) == (["tflite"], [])
    assert (lacking["torch"], lacking["tensorflow"], lacking["onnx2tf"]) == ("torch", "onnx", "onnx")


def test_the_runtime_alone_names_the_extra_for_building(job, tmp_path):
    run = installation(tmp_path)

    assert '".[tflite]"' in run("build", *job, "targets=[tflite_int8]")["errors"][0]
    assert run("doctor")["extras"] == []


def test_the_demo_of_the_set_up_leaves_out_only_what_needs_tensorflow():
    extra, command = bootstrap.ACTIONS["demo"]
    recipe = yaml.safe_load((ROOT / "conf/recipe/demo.yaml").read_text())

    assert extra == "torch"
    assert set(recipe["targets"]) - set(yaml.safe_load(command[-1].removeprefix("targets="))) == {"saved_model", "pb"}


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
