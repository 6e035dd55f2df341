import os

import psutil
import pytest

from edgebake.engine.pool import thread_limits
from edgebake.inference.runtimes import onnxruntime
from edgebake.records.contract import Contract
from edgebake.records.machine import usable_cores
from tests.data.files import put
from tests.engine.support import write_onnx


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"own": "0::/jobs/7/step", "jobs/7/cpu.max": "200000 100000", "jobs/7/step/cpu.max": "max 100000"}, 2),
        ({"own": "0::/jobs/7", "jobs/8/cpu.max": "200000 100000"}, 8),
        ({"own": "3:cpu,cpuacct:/a\n0::/", "cpu/a/cpu.cfs_quota_us": "400000", "cpu/a/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_cores_are_those_that_the_job_may_use(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert usable_cores(put(tmp_path, files), tmp_path / "own") == cores
    assert int(thread_limits()["OMP_NUM_THREADS"]) <= 4


def test_onnx_runtime_starts_no_more_threads_than_there_are_usable_cores(tmp_path, monkeypatch):
    write_onnx(tmp_path / "model.onnx")
    runners, started = [], []
    for cores in (1, 5):
        monkeypatch.setattr(onnxruntime, "usable_cores", lambda cores=cores: cores)
        before = psutil.Process().num_threads()
        runners.append(onnxruntime.OnnxRunner(tmp_path / "model.onnx", Contract([], [], [])))
        started.append(psutil.Process().num_threads() - before)
    assert started[1] == 4  # beside the caller's
