from pathlib import Path

import numpy as np
import onnx

import edgebake
from edgebake.workflows.release.fingerprints import is_same_model
from tests.compiler.conversion.helpers import onnx_model
from tests.workflows.release.support import NET, statuses

# It reads where no watch can follow, and its recipe wrongly says that model.depends lists all of that.
FACTORY = """
import subprocess, torch
def make():
    layer = torch.nn.Linear(4, 4)
    layer.bias.data[:] = float(subprocess.check_output(["cat", "bias"]))
    return layer
"""
JOB = ["model=torch", "model.factory=net.py:make", "model.input_shapes=[[1,4]]", "model.depends=[classes.txt]"]


def test_a_stale_model_is_not_released_and_leaves_the_cache(project, warm_workers):
    job = [*JOB, "targets=[onnx]", "release.allow_unverified=true"]
    Path("net.py").write_text(FACTORY)
    Path("bias").write_text("1")
    edgebake.build(job)
    assert statuses(edgebake.make_release(job))["fresh"] == "passed"
    Path("bias").write_text("2")

    refused = edgebake.make_release(job)

    assert (refused.exit_status, refused.bundles) == (3, [])
    assert "in its graph or weights and its outputs" in refused.errors[0]
    (bundle,) = edgebake.make_release(job).bundles
    assert edgebake.load(bundle.folder, "onnx").run(np.zeros((1, 4)))[0].tolist() == [[2] * 4]


def test_only_the_last_bits_of_weights_may_differ(tmp_path):
    dense = np.random.default_rng(0).standard_normal((6, 8)).astype(np.float32)
    variants = {
        "first": (NET, dense),
        "rounded": (NET, np.nextafter(dense, np.float32(9))),
        "trained": (NET, dense + np.float32(1e-4)),
        "rewired": (NET.replace("Relu", "Tanh"), dense),
    }
    for name, (graph, weights) in variants.items():
        onnx.save(onnx_model(graph, weight=np.ones((8, 3, 3, 3), np.float32), dense=weights), tmp_path / name)
    assert [name for name in variants if is_same_model(tmp_path / "first", tmp_path / name)] == ["first", "rounded"]
