import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.inference.runtimes import edgetpu as delegate
from edgebake.records.errors import InputError, StageError
from edgebake.targets.edgetpu.analysis import analyse
from edgebake.targets.edgetpu.compiled import is_compiled
from edgebake.targets.edgetpu.compiler import compile_model
from edgebake.targets.edgetpu.locate import PROGRAM_IN_ARCHIVE, find_compiler, install_folder
from edgebake.targets.edgetpu.options import CompilerOptions
from edgebake.targets.edgetpu.prepare import prepare
from tests.targets.devices import standin
from tests.targets.devices.models import Net


@pytest.fixture
def build(tmp_path, monkeypatch, model):
    def build(behaviour="full", source=model, **options):
        build.tool = standin.put_on_path(tmp_path / "bin", monkeypatch, behaviour)
        return compile_model(find_compiler(None, tmp_path), source, tmp_path / "out", CompilerOptions(**options))

    return build


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_all_end(pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(pids) == 2
    wait_until(lambda: all(map(ended, pids)))


def test_full_mapping_is_reported_without_paths_or_times(build, tmp_path):
    result = build()
    assert result.files == [tmp_path / "out/net_edgetpu.tflite"]
    assert is_compiled(read(result.files[0]))
    assert json.loads(json.dumps(result.report)) == {
        "compiler_version": standin.VERSION,
        "ops_total": 4,
        "ops_mapped": 4,
        "mapped_share": 1.0,
        "subgraphs": 1,
        "mapped": {"CONV_2D": 2, "MAX_POOL_2D": 1, "RELU": 1},
        "unmapped": [],
        "memory": {"on_chip_used_bytes": 2560, "on_chip_remaining_bytes": 7864320, "off_chip_used_bytes": 0},
        "segments": [],
        "co_compiled": [],
    }


@pytest.mark.parametrize(("behaviour", "share"), [("partial", 0.5), ("nothing", 0.0)])
def test_success_is_judged_by_the_counts(build, behaviour, share):
    report = build(behaviour).report
    assert report["mapped_share"] == share
    assert {"op": "RELU", "count": 1, "reason": "Operation not supported"} in report["unmapped"]


def test_options_reach_the_compiler_and_a_search_may_fail_first(build):
    result = build("search", search_delegate=True, search_step=30, timeout=7, min_runtime=13, multiple_subgraphs=True)
    assert result.report["ops_mapped"] == 3
    assert " ".join(build.tool.calls[0]) == (
        "--out_dir out --show_operations --timeout_sec 7 --search_delegate --delegate_search_step 30 "
        "--min_runtime_version 13 --enable_multiple_subgraphs in/net.tflite"
    )


def test_segments(build):
    result = build(segments=2)
    assert [file.name for file in result.files] == [f"net_segment_{i}_of_2_edgetpu.tflite" for i in (0, 1)]
    assert result.report["ops_total"] == sum(part["ops_total"] for part in result.report["segments"]) == 8


def test_co_compiled_models_with_one_awkward_name_stay_apart(build, model, tmp_path):
    name = "-d; Internal error $x.tflite"
    (tmp_path / "other").mkdir()
    other = Net()
    other.conv()
    result = build(source=model.rename(tmp_path / name), co_compile=(other.save(tmp_path / "other" / name),))
    assert (result.report["ops_total"], result.report["co_compiled"][0]["ops_total"]) == (4, 1)
    assert result.files[0].read_bytes() != result.co_compiled[0].read_bytes()


@pytest.mark.parametrize(
    ("behaviour", "options", "message"),
    [
        ("large", {}, "activations are too large.*search_delegate"),
        ("timeout", {}, "edgetpu.timeout"),
        ("crash", {}, "crashed"),
        ("truncated", {}, "not a whole TFLite model"),
        ("unchanged", {}, "has no Edge TPU op"),
        ("last_fails", {"segments": 2}, r"failed \(exit status 0\)"),
    ],
)
def test_failures_name_their_cause_and_leave_no_file(build, tmp_path, behaviour, options, message):
    with pytest.raises(StageError, match=message):
        build(behaviour, **options)
    assert not (tmp_path / "out").exists()


def test_an_earlier_result_does_not_hide_a_missing_one(build):
    compiled = build().files[0]
    with pytest.raises(StageError, match=r"did not write net_edgetpu\.tflite"):
        build("no_file")
    with pytest.raises(InputError, match="already compiled"):
        build(source=compiled)


def test_the_deadline_ends_every_process(build):
    with pytest.raises(StageError, match=r"edgetpu\.deadline"):
        build("hang", deadline=2)
    assert_all_end(build.tool.pids)


def test_an_interrupt_ends_every_process(build, tmp_path):
    def interrupt():
        wait_until(lambda: standin.StandIn(tmp_path / "bin/edgetpu_compiler").pids)
        os.kill(os.getpid(), signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            build("hang")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert_all_end(build.tool.pids)


def test_the_compiler_does_not_outlive_a_killed_caller(tmp_path):
    tool = standin.write(tmp_path, "hang")
    code = "import sys; from edgebake.targets.devices.process import run_group; run_group(sys.argv[1:], '.', 60)"
    with subprocess.Popen([sys.executable, "-c", code, tool.path, "net.tflite"]) as caller:
        wait_until(lambda: tool.pids)
        caller.kill()
    assert_all_end(tool.pids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": 0}, "edgetpu.segments"),
        ({"deadline": float("nan")}, "edgetpu.deadline"),
        ({"min_runtime": 16}, "10 to 14"),
        ({"co_compile": ("absent.tflite",)}, "absent.tflite"),
        ({"segments": 2, "co_compile": (__file__,)}, "only one"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        CompilerOptions(**options)


def test_search_order(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    cached = standin.write((install_folder(tmp_path) / PROGRAM_IN_ARCHIVE).parent)
    assert find_compiler(None, tmp_path).path == cached.path
    standin.write(tmp_path / "bin", version="14.1.317412892")
    assert find_compiler(None, tmp_path).path == cached.path
    on_path, named = standin.write(tmp_path / "bin"), standin.write(tmp_path / "named")
    assert find_compiler(None, tmp_path).path == on_path.path
    assert find_compiler(str(named.path), tmp_path).path == named.path


def test_an_unusable_compiler_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    old = standin.write(tmp_path / "old", version="14.1.317412892").path
    cases = {None: "neither on PATH.*aarch64", old: "version 14.1", "absent": "Cannot run", sys.executable: "Python 3"}
    for explicit, cause in cases.items():
        with pytest.raises(InputError, match=f"{cause}.*edgebake install edgetpu-compiler.*edgetpu.compile=false"):
            find_compiler(explicit, tmp_path)


def test_planning_imports_nothing_heavy():
    modules = "edgebake.targets.edgetpu.locate, edgebake.targets.edgetpu.options, edgebake.targets.vela.options"
    code = f"import sys, {modules}; print(sorted({{'numpy', 'ai_edge_litert', 'ethosu'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_no_delegate_gives_a_reason():
    found, reason = delegate.open_device(library="libedgebake-absent.so")
    assert found is None and "Install libedgetpu" in reason


@pytest.mark.skipif(not shutil.which("edgetpu_compiler"), reason="the real edgetpu_compiler is not on PATH")
def test_the_real_compiler_maps_a_prepared_model_as_predicted(tmp_path):
    net = Net(shape=(1, 32, 32, 8))
    net.conv(8, groups=2)
    net.op(ops.LeakyRelu, alpha=0.1)
    net.pool()
    graph = net.finish()
    prepare(graph)
    (path := tmp_path / "net.tflite").write_bytes(to_bytes(graph))
    result = compile_model(find_compiler(None, tmp_path), path, tmp_path / "out", CompilerOptions())
    assert result.report["ops_mapped"] == analyse(read(path))["ops_mapped"] == len(graph.ops)
    assert result.report["memory"]["on_chip_used_bytes"] > 0
