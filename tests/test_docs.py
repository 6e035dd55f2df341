"""The manual's links, commands and outputs. Its examples run on tiny models, under the names that the pages use."""

import contextlib
import json
import re
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import edgebake
from edgebake.cli.main import COMMANDS
from tests.compiler.conversion.helpers import onnx_model
from tests.data.files import coco, rectangle
from tests.targets.devices.standin import put_on_path
from tests.yolo import write_yolo
from tools.manual import PAGES, ROOT, TUTORIAL, Terminal, examples

# The other commands install something, or are tools with tests of their own.
RUN = re.compile(r"edgebake (?!install)|python \S*infer\.py |(cd|cp|echo|ls|mkdir) ")
# These builds need a download, another interpreter, a real board or a simulator.
ONLY_COMPOSED = re.compile(r"model=transformers|silero_vad|(rknn|convert)\.python=|ssh |qnn")

COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0), "cyan": (0, 1, 1)}
COLOURS |= {"magenta": (1, 0, 1)}
# Each class's score is how well an image's mean colour matches it.
MATCHING = (np.array(list(COLOURS.values())) - 0.5).astype(np.float32)
NETWORK = """
from torch import nn


def build():
    layers = nn.Conv2d(3, 6, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 6)
    network = nn.Sequential()
    for name, layer in zip(("layer1", "relu", "pool", "flatten", "fc"), layers):
        network.add_module(name, layer)
    return network
"""
MOBILENET = """<ir_version: 8, opset_import: ["" : 17]> net (float[1,3,32,32] x) => (float[1,6] scores) {
    sums = Conv<strides=[4,4]>(x, first) hidden = Relu(sums) matches = Conv(hidden, second)
    means = GlobalAveragePool(matches) scores = Flatten(means) }"""
UPSCALER = """<ir_version: 8, opset_import: ["" : 17]> net (float[1,3,h,w] x) => (float[1,3,H,W] y) {
    y = ConvTranspose<strides=[2,2]>(x, kernel) }"""


def text_of(page):
    return page.read_text(encoding="utf-8")


def write_image(file, colour, random):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = 128 + (np.array(colour) - 0.5) * random.uniform(90, 200) + random.normal(0, 15, (40, 40, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)


def write_project(root):
    """A classifier of colours, which every sound INT8 file gets right, so that no verdict hangs on rounding."""
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(4):
            write_image(root / f"images/train/{name}{number}.png", colour, random)
        for number in range(20):
            write_image(root / f"images/val/{name}/{number}.png", colour, random)
    write_image(root / "photo.jpg", COLOURS["blue"], random)
    (root / "classes.txt").write_text("\n".join(COLOURS))

    first = np.concatenate([np.eye(3), -np.eye(3)])[..., None, None] * random.uniform(0.05, 0.07, (6, 3, 4, 4))
    second = np.concatenate([MATCHING, -MATCHING], axis=1)
    weights = {"layer1.weight": first, "layer1.bias": np.full(6, 0.1), "fc.weight": second, "fc.bias": np.full(6, 0.1)}
    torch.save({name: torch.tensor(values).float() for name, values in weights.items()}, root / "best.pt")

    # Two channels are so much louder that one scale rounds the others away, until the search evens them out.
    gains = np.array([2000, 1, 1, 2000, 1, 1])
    uneven = {"first": first * gains[:, None, None, None], "second": (second / gains)[..., None, None]}
    model = onnx_model(MOBILENET, **{name: values.astype(np.float32) for name, values in uneven.items()})
    onnx.save(model, root / "mobilenet.onnx")
    onnx.save(onnx_model(UPSCALER, kernel=(3, 3, 2, 2)), root / "upscaler.onnx")
    (root / "instances.json").write_text(json.dumps(coco({"category_id": 3, "segmentation": [rectangle(0, 0, 4, 4)]})))


def follow(page):
    """Runs a page's examples in the working folder. Returns each command or line of Python with what it printed."""
    steps, terminal, printed = list(examples(text_of(page).replace("224", "32"))), Terminal(), []
    for example, following in zip(steps, [*steps[1:], None], strict=True):
        if example.kind == "command" and not RUN.match(example.code):
            continue
        if example.file == "network.py":
            example.code = NETWORK
        if example.code.startswith("edgebake") and ONLY_COMPOSED.search(example.code):
            example.code += " --cfg"
        if "model.weights=yolo.pt" in example.code:  # the search has its own tests
            example.code += " quant=fast input.size=[64,64]"
        output = terminal.run(example)
        wanted = int(following.shown) if following and following.code == "echo $?" else 0
        assert terminal.status == wanted, (example.code, output[-2000:])
        printed.append((example, output))
    return printed


def outline(output):
    """What an output has whatever the model: its JSON keys, or its tables' headings and the labels of its ending."""
    if output.startswith("{"):
        return list(json.loads(output))
    parts = re.findall(r"(?m)^(.*)\n *─|^(Report|Verdict|Try next|Accuracy kept|File to \w+|Winner):", output)
    return [" ".join("".join(part).split()) for part in parts]


def phrases(output):
    """The runs of plain words in an output's sentences. Figures, names and the rows of tables are left out."""
    text = " ".join(re.sub(r"(?m)^.*\n *─+ *\n(.*\S.*\n)*|^[{'][\s\S]*", "", output).split())
    return re.findall(r"(?<![^ (])[A-Za-z][a-z]+(?: [a-z]+)+(?=[.,:;)]*(?: |$))", text)


@cache
def source():
    return "".join(map(text_of, (ROOT / "exporters").rglob("*.py")))


@cache
def messages():
    """The source in lower case, with the strings that it splits over lines joined again, and `|` for their ends."""
    return re.sub(r""" ?["'{}] ?""", "|", re.sub(r'"\n *f?"', "", source().lower()))


def is_in_source(words, start=""):
    """Whether the source has these words in one string, or in strings that end and begin where they are joined."""
    return start + " ".join(words) in messages() or any(
        f"{start}{' '.join(words[:cut])}|" in messages() and is_in_source(words[cut:], "|")
        for cut in range(1, len(words))
    )


def stale(printed):
    """What a page shows that edgebake no longer prints. A remark on the page's own model has to be in the source."""
    found = []
    for example, output in printed:
        if example.shown is None:
            continue
        if outline(example.shown) != outline(output) or bool(example.shown) != bool(output):
            found.append((example.code, outline(output)))
        missing = [phrase for phrase in phrases(example.shown) if phrase not in " ".join(output.split())]
        found += [(example.code, phrase) for phrase in missing if not is_in_source(phrase.lower().split())]
    return found


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory, lasting_pool):
    """The folder of a reader who has followed the tutorial, and what its examples printed."""
    write_project(root := tmp_path_factory.mktemp("tutorial"))
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(root):
        patch.setattr("edgebake.engine.scheduler.Pool", lambda size: lasting_pool)
        return root, follow(TUTORIAL)


@pytest.fixture
def read(tutorial, warm_workers, tmp_path, monkeypatch):
    """Follows a page in a copy of the tutorial's folder, and holds it to the outputs that it shows."""
    monkeypatch.chdir(shutil.copytree(tutorial[0], tmp_path / "project"))

    def read(name):
        printed = follow(next(page for page in PAGES if page.name == name))
        assert stale(printed) == []
        return [output for _, output in printed]

    return read


def artifact(out, target="tflite_int8"):
    return json.loads(Path(out, "manifest.json").read_text())["artifacts"][target]


def test_a_checkpoint_becomes_a_checked_int8_file(tutorial):
    root, printed = tutorial
    found, checked = (json.loads(output) for example, output in printed if example.code.startswith("python infer.py"))
    wanted = edgebake.load(root / "dist", "tflite_int8").predict(root / "photo.jpg", min_score=0, max_results=1)

    assert stale(printed) == []
    assert artifact(root / "dist")["verification"]["status"] == checked["status"] == "passed"
    assert found["names"] == ["blue"]
    np.testing.assert_allclose(found["pred_scores"], wanted["pred_scores"][0], atol=1e-6)


def test_a_failed_gate_is_mended_as_explain_advises(read):
    _, _, status, advice, *_ = read("troubleshooting.md")

    assert status == "3\n" and "quant.search=true quant.rounding=adaptive" in advice
    assert artifact("small")["verification"]["status"] == "passed"


def test_a_sweeps_choice_is_committed_and_gives_the_same_file(read):
    read("sweeps.md")

    assert artifact("chosen")["sha256"] == artifact("sweep/quant-fast")["sha256"]


def test_a_pull_request_is_refused_for_changing_the_input(read):
    read("releases.md")

    assert "uint8" in Path("summary.md").read_text() and "<failure" in Path("checks.xml").read_text()


def test_a_file_is_judged_on_a_board_for_which_this_python_stands_in(read):
    read("devices.md")

    device = artifact("board")["verification"]["device"]
    assert device["status"] == "passed" and device["latency_ms"] > 0
    assert Path("firmware/wake.h").exists()


def test_files_run_from_python_and_are_built_for_other_programs(read, pictures, tmp_path, monkeypatch):
    write_yolo(Path("yolo.pt").resolve(), pictures)
    put_on_path(tmp_path / "bin", monkeypatch)

    assert "'blue'\n" in read("running.md")
    assert Path("frigate/frigate.yaml").exists()


def test_the_page_on_the_cache_empties_it(read, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBAKE_CACHE", str(own := tmp_path / "cache"))  # the shared one has to stay full
    assert edgebake.build(["model=onnx", "model.path=mobilenet.onnx", "targets=[onnx]"]).ok and any(own.rglob("*.onnx"))

    read("cache.md")

    assert not any(own.rglob("*.onnx"))


def test_the_output_folder_holds_what_the_page_lists(read):
    (listing,) = examples(text_of(ROOT / "docs/output-folder.md"))

    assert read("output-folder.md")[0].split() == listing.shown.split()


TESTED_ABOVE = ("tutorial", "troubleshooting", "sweeps", "releases", "devices", "running", "cache", "output-folder")


@pytest.mark.parametrize(
    "name", [page.name for page in PAGES if page.stem not in TESTED_ABOVE and any(examples(text_of(page)))]
)
def test_the_other_pages_examples_run(read, name):
    shutil.copy("dist/model_int8.tflite", "theirs.tflite")
    read(name)


def test_a_reworded_output_is_noticed_and_other_figures_are_not():
    (example,) = examples("```console\n$ build\n file  size\n ────\n a  3 MB\n\nThe file hoards 98.5% of top1.\n```\n")

    assert stale([(example, " file  size\n ──\n b  12 kB\n\nThe file hoards 100% of box_ap.\n")]) == []
    assert len(stale([(example, " file  bytes\n ──\n b  12 kB\n\nThe file keeps 100% of top1.\n")])) == 2


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_pages_that_the_code_names_exist():
    files = [file for folder in ("exporters", "conf", "patches", "tools") for file in (ROOT / folder).rglob("*.*")]
    texts = [text_of(file) for file in files if file.suffix in (".py", ".yaml", ".html")]
    named = {name for text in texts for name in re.findall(r"docs/[\w-]+\.md", text)}

    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page_and_the_manual_every_command():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(ROOT / "README.md")] == []
    assert [name for name in COMMANDS if f"| `edgebake {name}" not in text_of(ROOT / "docs/recipes.md")] == []


def test_the_architecture_page_quotes_the_source():
    blocks = re.findall(r"```py\n(.*?)```", text_of(ROOT / "docs/architecture.md"), re.DOTALL)

    assert len(blocks) >= 3
    assert [part for block in blocks for part in block.split("...\n") if part not in source()] == []
