"""python -m tools.manual DATA WORK [PAGE ...]

Runs the manual's examples on trained models, and writes what they print into the pages. DATA is the folder that
docs/benchmarks.md describes. tests/test_docs.py runs the same examples on tiny models.

The language of a code block says what it is:

    console       commands after `$ `, each followed by its output
    pycon         Python after `>>> `, each line followed by its result
    sh            commands whose output is not shown
    python, yaml  a file, if the first line is a comment that names it; other Python is run
    py            a fragment, which is not run
"""

import argparse
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgebake.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
_PROMPTS = {"console": r"\$ ", "pycon": ">>> "}
_PROGRESS = re.compile(r"(running|waiting|done|failed|skipped) +\S+( in [\d.]+ s)?$")
_WIDTH = 120
_EVALUATION_IMAGES = 250


@dataclass
class Example:
    kind: str  # "file", "command" or "python"
    code: str
    file: str = ""
    shown: str | None = None  # the output that the page shows
    place: slice | None = None  # of that output, in the page's text


def examples(text: str) -> Iterator[Example]:
    """The files, commands and Python of a page, in order."""
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        language, code = block.groups()
        if prompt := _PROMPTS.get(language):
            kind, start = "command" if language == "console" else "python", block.start(2)
            for step in re.finditer(rf"^{prompt}((?:.*\\\n)*.*)\n((?:(?!{prompt}).*\n)*)", code, re.MULTILINE):
                place = slice(start + step.start(2), start + step.end(2))
                yield Example(kind, step[1].replace("\\\n", " "), shown=step[2], place=place)
        elif language == "sh":
            yield from (Example("command", line) for line in code.replace("\\\n", " ").splitlines())
        elif named := re.match(r"# (\S+\.(py|yaml))\n", code):
            yield Example("file", code, file=named[1])
        elif language == "python":
            yield Example("python", code)


class Terminal:
    """Runs examples in the working folder, as a reader would type them."""

    def __init__(self) -> None:
        self.status = 0  # of the last command
        self.names: dict[str, Any] = {}

    def run(self, example: Example) -> str:
        """Returns what the example printed, without the lines of progress, and with relative paths."""
        with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
            if example.kind == "file":
                Path(example.file).parent.mkdir(parents=True, exist_ok=True)
                Path(example.file).write_text(example.code, encoding="utf-8")
            elif example.kind == "python":
                exec(compile(example.code, "<manual>", "exec" if example.shown is None else "single"), self.names)
            else:
                self.status = self._command(example.code)
        lines = printed.getvalue().replace(f"{Path.cwd()}{os.sep}", "").splitlines(keepends=True)
        return "".join(line for line in lines if not _PROGRESS.match(line))

    def _command(self, line: str) -> int:
        program, *words = shlex.split(line, comments=True)
        if program == "edgebake":
            return main([re.sub(r"(?<=^device\.python=)python$", shlex.quote(sys.executable), word) for word in words])
        if program == "cd":
            os.chdir(*words)
            return 0
        if program == "echo":
            print(self.status)
            return 0
        command = shlex.join([sys.executable, "-I", *words]) if program == "python" else line
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        print(done.stdout + done.stderr * bool(done.returncode), end="")
        return done.returncode


def write_project(data: Path, folder: Path) -> None:
    """Gathers the files that the tutorial asks for, around a pretrained ResNet-18."""
    import timm
    import torch
    from timm.data import ImageNetInfo

    shutil.copytree(data / "imagenet/calibration", folder / "images/train")
    classes, described = (data / "imagenet/classes.txt").read_text().split(), ImageNetInfo().label_name_to_description
    short = [described(name).partition(",")[0] for name in classes]
    names = {own: f"{name} {own}" if short.count(name) > 1 else name for own, name in zip(classes, short, strict=True)}
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names.values()))
    labelled = sorted((data / "imagenet/val").iterdir())
    for images in labelled[:: len(labelled) // _EVALUATION_IMAGES]:
        shutil.copytree(images, folder / "images/val" / names[images.name])
    shutil.copyfile(next(labelled[1].iterdir()), folder / "photo.jpg")
    shutil.copyfile(data / "models/mobilenetv3_small.onnx", folder / "mobilenet.onnx")
    torch.save(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict(), folder / "best.pt")


def refresh(page: Path) -> None:
    """Runs the examples whose output the page shows, and replaces that output."""
    text, terminal, outputs = page.read_text(encoding="utf-8"), Terminal(), []
    for example in examples(text):
        is_needed = example.kind == "file" or example.code.startswith(("cd ", "cp ", "mkdir "))
        if example.place or (is_needed and (page == TUTORIAL or example.kind == "file")):
            outputs.append((example.place, terminal.run(example)))
    for place, output in reversed(outputs):
        if place:
            text = text[: place.start] + _fitted(output) + text[place.stop :]
    page.write_text(text, encoding="utf-8")


def _fitted(output: str) -> str:
    """Wraps long sentences, and leaves tables as they are."""
    parts = re.split(r"\n{2,}", re.sub(r"(?m) +$", "", output).strip("\n"))
    wrapped = (part if "─" in part else "\n".join(map(_wrapped, part.splitlines())) for part in parts)
    return "\n\n".join(wrapped) + "\n" * bool(output.strip())


def _wrapped(line: str) -> str:
    label = re.match(r"[A-Z][\w ]*:  +|Accuracy kept: | +", line)
    indent = " " * len(label[0]) if label else ""
    return textwrap.fill(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("pages", nargs="*", metavar="PAGE", help="such as cache.md; default: all")
    args = parser.parse_args()
    work = args.work.resolve()
    if not (work / "files/best.pt").exists():
        write_project(args.data, work / "files")
    # Every other page goes on from the tutorial's folder.
    for page in [TUTORIAL, *(page for page in PAGES if page != TUTORIAL)]:
        is_chosen = not args.pages or page.name in args.pages or (page == TUTORIAL and not (work / page.stem).exists())
        if is_chosen and any(example.place for example in examples(page.read_text(encoding="utf-8"))):
            shutil.rmtree(work / page.stem, ignore_errors=True)
            # The README shows a first build, so it does not share the tutorial's cache.
            os.environ["EDGEBAKE_CACHE"] = str(work / ("README/.cache" if page.stem == "README" else ".cache"))
            start = work / ("files" if page == TUTORIAL else TUTORIAL.stem)
            with contextlib.chdir(shutil.copytree(start, work / page.stem)):
                refresh(page)
            print(f"Refreshed {page.name}")
