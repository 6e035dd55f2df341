"""On a Ray of several nodes, each with a store of its own, all on this machine's loopback interface."""

import contextlib
import os
import re
import socket
import time
from importlib.util import find_spec
from unittest import mock

import psutil
import pytest

import edgebake
from edgebake.engine.cluster.starting import private_ray
from edgebake.engine.store import Store
from edgebake.workflows.sweeps.running import plan_sweep, run_sweep
from tests.engine.support import is_running, start, wait_for, write_onnx

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="the extra `ray` is not installed")

# A sitecustomize module for the nodes. The first worker that is asked to convert names its node and waits to be
# killed. A tiny model converts so quickly that a kill which raced with it could come too late.
_HOLDS_THE_FIRST_CONVERSION = """
import os, pathlib, sys, time

def hold(event, arguments):
    if event == "os.chdir" and (request := pathlib.Path(arguments[0], "request.json")).exists():
        if "conversion.stages:convert" in request.read_text() and not os.path.lexists(os.environ["HELD"]):
            os.symlink(os.environ["EDGEBAKE_CACHE"], os.environ["HELD"])
            time.sleep(600)

sys.addaudithook(hold)
"""


class Nodes:
    """The head has no CPU, so that every task runs on a node that a test may kill."""

    def __init__(self, folder):
        self.folder, self.workers = folder, {}
        with private_ray():
            from ray.cluster_utils import Cluster

            self.cluster = Cluster()
            self.cluster.add_node(num_cpus=0, node_ip_address="127.0.0.1", include_dashboard=False)
        self.overrides = ["executor=ray", f"ray.address={self.cluster.address}", "ray.shards=3"]

    def add(self, name, **environment):
        with private_ray(), mock.patch.dict(os.environ, environment, EDGEBAKE_CACHE=str(self.folder / name)):
            self.workers[name] = self.cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")

    def kill(self, name):
        self.cluster.remove_node(self.workers.pop(name), allow_graceful=False)

    def has_worked(self, name):
        return bool(Store(self.folder / name).usage())


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """Ray writes a file there."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def nodes(tmp_path):
    with private_ray() as ray:
        started = Nodes(tmp_path)
        try:
            # Connecting here keeps the driver on loopback too, and on the head.
            started.cluster.connect()
            yield started
        finally:
            ray.shutdown()
            started.cluster.shutdown()


def test_two_nodes_give_the_local_results_though_one_is_killed(warm_workers, nodes, pictures, other_pictures, tmp_path):
    job = [*write_onnx(tmp_path / "net.onnx", seed=11), f"calibration.path={pictures}", f"eval.path={other_pictures}"]
    job += ["targets=[onnx,tflite_int8]", "quant.method=minmax,mse", "verify.count=7", "latency.runs=0"]
    local = edgebake.sweep([*job, f"out={tmp_path / 'local'}"])
    (hooks := tmp_path / "hooks").mkdir()
    (hooks / "sitecustomize.py").write_text(_HOLDS_THE_FIRST_CONVERSION)
    held, starts = tmp_path / "held", []
    for name in "ab":
        nodes.add(name, PYTHONPATH=str(hooks), HELD=str(held))

    def observe(node, outcome):
        starts.extend([node] * (outcome.status == "running"))
        if node.name == "convert" and outcome.status == "running" and len(nodes.workers) == 2:
            wait_for(held.is_symlink)
            nodes.kill(held.readlink().name)

    remote = run_sweep(plan_sweep([*job, *nodes.overrides, f"out={tmp_path}/ray", f"cache={tmp_path}/own"]), observe)

    assert remote.errors == []
    assert [node.name for node in starts].count("convert") == 2
    assert nodes.has_worked("a")
    assert nodes.has_worked("b")
    assert {"measure:tflite_int8#2", "calibrate:2"} <= {stage.name for stage in remote.stages}
    assert [point.build.artifacts for point in remote.points] == [point.build.artifacts for point in local.points]
    again = edgebake.sweep([*job, *nodes.overrides, f"out={tmp_path}/ray", f"cache={tmp_path}/own"])
    assert all(stage.cached for stage in again.stages)


def test_a_node_with_another_toolchain_is_refused_and_own_code_runs_here(build, cli, nodes, tmp_path):
    (other := tmp_path / "other/onnxruntime-0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: onnxruntime\nVersion: 0.1\n")
    (tmp_path / "beside.py").write_text("def rewrite(graph):\n    pass\n")
    (tmp_path / "own.py").write_text("from beside import rewrite\n")
    job = [*write_onnx(tmp_path / "net.onnx"), *nodes.overrides, f"cache={tmp_path}/own", "verify.count=2"]
    job += [f"onnx.rewrites=[{tmp_path / 'own.py'}:rewrite]"]
    nodes.add("odd", PYTHONPATH=str(other.parent))

    refused = cli("build", *job)
    assert refused.returncode == 2
    assert "is not used" in refused.stderr
    assert re.search(r"No Ray node can be used.*onnxruntime is 0\.1 on the node", refused.stderr)

    nodes.add("sound")
    assert build(*job).ok
    assert nodes.has_worked("sound")


def test_without_an_address_a_ray_is_started_and_stopped(tmp_path):
    words = ["build", *write_onnx(tmp_path / "net.onnx"), "executor=ray", "ray.shards=2", "verify.count=2", "cache=own"]
    family = {}
    with start(tmp_path, *words) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family |= {p.pid: " ".join(p.cmdline()) for p in psutil.Process(process.pid).children(recursive=True)}
            time.sleep(0.2)

    assert process.returncode == 0
    assert any("raylet" in command and "127.0.0.1" in command for command in family.values())
    assert not any("dashboard/dashboard.py" in command for command in family.values())
    assert wait_for(lambda: not any(map(is_running, family)), 30)


def test_an_address_where_nothing_listens_is_refused(cli, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"ray.address=127.0.0.1:{unused.getsockname()[1]}"
        done = cli("build", *write_onnx(tmp_path / "net.onnx", seed=13), "executor=ray", address)

    assert done.returncode == 2
    assert "Cannot use Ray at 127.0.0.1" in done.stderr
