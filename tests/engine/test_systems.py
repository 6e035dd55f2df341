"""What differs between Linux, Windows and macOS. tools/desktops.py runs these under wine too."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from edgebake.config.device import Device
from edgebake.engine import extras
from edgebake.engine.graph import Graph
from edgebake.engine.scheduler import Scheduler
from edgebake.records import shells
from edgebake.records.errors import InputError
from edgebake.records.files import is_inside, move
from edgebake.records.processes import ProcessTree, signal_name
from edgebake.targets.rknn.locate import find_toolkit
from edgebake.workflows.output.portable import portable_recipe
from edgebake.workflows.output.redaction import without_folders
from tests.engine import stages
from tests.engine.conftest import ROOT
from tests.engine.support import IS_WINDOWS, is_running, wait_for

OWNER = """
import sys, time
from edgebake.records.processes import ProcessTree
tree = ProcessTree([sys.executable, "-c", sys.argv[1]], is_detached=sys.argv[2] == "True", stdout=sys.stdout)
time.sleep(600)
"""
PARENT = (
    "import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']); "
    "print(child.pid, flush=True)"
)


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_programs_children_end_when_its_owner_is_killed(is_detached):
    with subprocess.Popen([sys.executable, "-c", OWNER, PARENT, str(is_detached)], stdout=subprocess.PIPE) as owner:
        was_running = is_running(orphan := int(owner.stdout.readline()))
        owner.kill()
    assert was_running and wait_for(lambda: not is_running(orphan), 20)


def test_killing_a_tree_keeps_the_status_of_a_program_that_had_ended():
    with ProcessTree([sys.executable, "-c", "raise SystemExit(3)"]) as tree:
        tree.process.wait()
    assert (tree.process.returncode, signal_name(3)) == (3, None)
    assert signal_name(3221225477) == "the Windows exception 0xC0000005"


def test_without_fork_an_isolated_worker_serves_one_stage(store, monkeypatch):
    monkeypatch.setattr("edgebake.engine.pool.CAN_FORK", False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    graph = Graph()
    nodes = [graph.add("n", replace(stages.leave_a_trace(index), worker="isolated"), {}) for index in range(2)]

    with Scheduler(store, 1, 60) as done:
        done.run(nodes)

    assert [done.path(node / "text").read_text() for node in nodes] == ["clean", "clean"]
    assert done.entries[nodes[0]].log.read_bytes() == "模型 ✅\n".encode()


def test_a_file_is_replaced_once_a_reader_lets_go(tmp_path):
    (tmp_path / "new").write_text("new")
    (tmp_path / "file").write_text("old")
    (timer := threading.Timer(0.05, (tmp_path / "file").open().close)).start()

    move(tmp_path / "new", tmp_path / "file")

    timer.join()
    assert (tmp_path / "file").read_text() == "new"


@pytest.mark.parametrize("name", ["..\\up", "C:file", "C:\\file", "\\file", "a/b:stream", "logs/Aux.log", "1.0./a"])
def test_a_name_that_is_no_file_in_its_folder_on_windows_is_refused_there(name):
    assert (is_inside(name), is_inside("./auxiliary/b.c"), is_inside("/a")) == (not IS_WINDOWS, True, False)


def test_local_folders_are_cut_off_however_a_path_is_spelled(tmp_path):
    (file := tmp_path / "my models" / "net.onnx").parent.mkdir()
    text = f"{file}, {str(file)!r}, {file.as_posix()} and /head/Conv_output_0"

    assert without_folders(text) == "net.onnx, 'net.onnx', net.onnx and /head/Conv_output_0"


def test_a_recipe_is_written_down_the_same_everywhere(tmp_path):
    values = {"model": {"path": str(tmp_path / "net.onnx")}, "eval": {"path": str(tmp_path / "data" / "val")}}
    written = {"model": values["model"], "eval": {"path": f"data{os.sep}val"}}
    assert portable_recipe(values, written) == {"model": {"path": "net.onnx"}, "eval": {"path": "data/val"}}

    written["model"] = {"path": r"${oc.env:NET,C:\Users\me\net.onnx}"}
    assert portable_recipe(values, written)["model"] == {"path": "${oc.env:NET,net.onnx}"}


def test_on_windows_a_command_keeps_its_backslashes_and_has_double_quotes(monkeypatch):
    monkeypatch.setattr(shells, "IS_WINDOWS", True)
    command = r'"C:\Program Files\ssh.exe" -i C:\keys\#1 pi@cam python3'

    assert Device(command).words == [r"C:\Program Files\ssh.exe", "-i", r"C:\keys\#1", "pi@cam", "python3"]
    assert shells.join_command([r"out=C:\a", "targets=[a,b]", "my dir\\"]) == r'out=C:\a "targets=[a,b]" "my dir\\"'


def test_a_tool_that_this_system_lacks_is_named_as_such(monkeypatch):
    declared = [*metadata.requires("edgebake"), 'npu-tool; sys_platform == "plan9" and extra == "qnn"']
    monkeypatch.setattr(metadata, "requires", lambda _: declared)
    assert extras.how_to_install(["npu-tool"]).startswith("npu-tool cannot be installed for ")

    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(InputError, match="runs only on Linux"):
        find_toolkit(str(Path(sys.executable)))
