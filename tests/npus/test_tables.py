"""Each NPU's table, against what its toolchain does with an example of every op."""

import json
import subprocess
import sys

import onnx

from edgebake.compiler.onnx.writer.writing import to_onnx
from edgebake.targets.devices.qdq import findings
from edgebake.targets.qnn import provider
from edgebake.targets.qnn.chips import FLAGSHIPS, Chip
from edgebake.targets.qnn.support import HEXAGON
from edgebake.targets.rknn import driver, log
from edgebake.targets.rknn.compiler import DIALECT, KEEP_SCALES
from edgebake.targets.rknn.locate import environment
from edgebake.targets.rknn.support import NO_KERNEL, ROCKCHIP
from tests.compiler.onnx_writer.test_forms import EXAMPLES, graph_of

# Runs some code in each folder, in a fork, since importing a toolchain takes longer than compiling one op.
IN_EACH_FOLDER = """
import os, runpy, sys
{imports}
for folder in sorted(os.listdir()):
    if not os.fork():
        os.chdir(folder)
        printed = os.open("log", os.O_WRONLY | os.O_CREAT)
        os.dup2(printed, 1), os.dup2(printed, 2)
        {code}
        sys.exit()
    os.wait()
"""


def write_examples(root, dialect=None):
    """Returns each example's op, by its folder."""
    found = {}
    for number, case in enumerate(EXAMPLES):
        graph = graph_of(*case)
        (folder := root / f"{number:03}_{case[0].builtin}").mkdir()
        onnx.save(to_onnx(graph, dialect=dialect), folder / "model.onnx")
        found[folder] = graph.ops[-1]
    return found


def test_the_hexagon_takes_what_its_table_says(tmp_path):
    examples, options = write_examples(tmp_path), Chip(73, FLAGSHIPS[73][1]).provider_options
    code = f"runpy.run_module('{provider.__name__}', run_name='__main__')"
    script = IN_EACH_FOLDER.format(imports="import edgebake.targets.qnn, edgebake.inference.runtimes.qnn", code=code)
    subprocess.run([sys.executable, "-P", "-c", script, json.dumps(options)], cwd=tmp_path, check=True)

    stated = {folder: next(findings(HEXAGON, op), None) for folder, op in examples.items()}
    certain = {folder: bool(first) for folder, first in stated.items() if not first or first.section == "blockers"}
    assert [folder.name for folder, refused in certain.items() if (folder / provider.ERROR).exists() != refused] == []


def test_the_rockchip_takes_what_its_table_says(tmp_path, rknn_python):
    examples = write_examples(tmp_path, DIALECT)
    for folder in examples:
        (folder / driver.CONFIG).write_text(json.dumps({"target_platform": "rk3588", **KEEP_SCALES}))
    code = f"runpy.run_path({driver.__file__!r}, run_name='__main__')"
    script = IN_EACH_FOLDER.format(imports="import rknn.api", code=code)
    subprocess.run([rknn_python, "-c", script], cwd=tmp_path, env=environment(), check=True)

    found, stated = {}, {}
    for folder, op in examples.items():
        is_custom, own = log.without_kernel((folder / "log").read_text()), list(findings(ROCKCHIP, op))
        found[folder.name] = "refused" if not (folder / driver.COMPILED).exists() else bool(is_custom)
        is_refused = any(finding.effect == "rejects_file" for finding in own)
        stated[folder.name] = "refused" if is_refused else any(finding.reason == NO_KERNEL for finding in own)
    assert found == stated
