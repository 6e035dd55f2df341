"""The manual's links and commands. Commands run in a project of tiny models, under the names that the pages use."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.cli.main import main
from tests.compiler.conversion.helpers import onnx_model
from tests.conftest import MODELS
from tests.data.files import coco, rectangle
from tests.sources.test_signals import CLIPS, NET
from tests.targets.devices.standin import put_on_path
from tests.yolo import write_yolo

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# These download something, or need another interpreter, a board or a simulator. Builds among them are only composed.
NEEDS_MORE = re.compile(r"model=(timm|transformers|keras|saved_model|tflite)|\w\.python=|qnn|^install ")
# What has to be there before a page's commands.
BUILT_BEFORE = {
    "score.md": ["recipe=sorter", "--config-dir", "conf"],
    "devices.md": ["recipe=sorter", "--config-dir", "conf"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("edgebake ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def template(tmp_path_factory, pictures, other_pictures):
    root = tmp_path_factory.mktemp("project")
    (root / "conf/recipe").mkdir(parents=True)
    for name in ("sorter", "other"):
        (root / f"conf/recipe/{name}.yaml").write_text(blocks(ROOT / "docs/recipes.md", "yaml")[0])
    (root / "network.py").write_text(MODELS.read_text() + "\nbuild = classifier\n")
    for name, source in {"images/train": pictures, "images/val": other_pictures, "frames": pictures}.items():
        shutil.copytree(source, root / name)
    shutil.copy(next(pictures.iterdir()), root / "street.jpg")
    write_yolo(root / "yolo11n-pose.pt", pictures, "Pose")
    write_yolo(root / "best.pt", pictures)
    onnx.save(onnx_model(NET, analysis=(8, 2, 16), synthesis=(8, 2, 16)), root / "mdx.onnx")
    (root / "clips.py").write_text(CLIPS + "\nspectrograms = endless\n")
    (root / "dist/logs").mkdir(parents=True)
    shutil.copy(root / "mdx.onnx", root / "dist/logs/fault.onnx")
    np.savez(root / "dist/logs/fault.npz", np.random.default_rng(0).random((1, 1, 2, 16000), np.float32))
    instances = coco({"category_id": 3, "segmentation": [rectangle(0, 0, 4, 4)]})
    (root / "instances_val2017.json").write_text(json.dumps(instances))
    return root


@pytest.fixture
def project(template, warm_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "project"))
    put_on_path(tmp_path / "bin", monkeypatch)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_every_command_runs(page, project, tmp_path, monkeypatch, capsys):
    if page.name == "cache.md":  # it empties the store
        monkeypatch.setenv("EDGEBAKE_CACHE", str(tmp_path / "cache"))
    if page.name in BUILT_BEFORE:
        assert main(["build", *BUILT_BEFORE[page.name]]) == 0
    for words in commands(page):
        if NEEDS_MORE.search(" ".join(words)):
            words = [*words, "--cfg"] if words[0] == "build" else None
        assert words is None or main(words) == 0, (words, capsys.readouterr().err[-1000:])
    if page.name in ("README.md", "recipes.md"):
        names = {"edgebake": edgebake}
        exec("".join(blocks(page, "python")), names)
        assert names.get("found") or names.get("steps")


def test_the_tutorial(project, monkeypatch, capsys):
    """All but installing, in order."""
    Path("conf/recipe/first.yaml").write_text(blocks(TUTORIAL, "yaml")[0])
    printed = []
    for line in "".join(blocks(TUTORIAL, "sh")).splitlines():
        program, *words = shlex.split(line)
        if program == "edgebake":
            assert main(words) == 0, (line, capsys.readouterr().err[-1000:])
        elif program == "cd":
            monkeypatch.chdir(*words)
        elif program == "python":
            printed.append(json.loads(subprocess.check_output([sys.executable, "-I", *words])))
        else:
            subprocess.run(line, shell=True, check=True)

    checked, found = printed
    wanted = edgebake.load("../dist", "tflite_int8").predict("street.jpg")
    assert checked["status"] == "passed"
    assert len(found["names"]) == len(wanted["pred_boxes"][0]) > 0
    np.testing.assert_allclose(found["pred_boxes"], wanted["pred_boxes"][0], atol=1e-3)


def test_the_architecture_page_quotes_the_source():
    source = "".join(file.read_text() for file in (ROOT / "exporters").rglob("*.py"))
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)

    assert len(blocks) >= 3
    assert [part for block in blocks for part in block.split("...\n") if part not in source] == []
