import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper

IS_WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no such thing")


def ran(result):
    return {step.name for step in result.stages if not step.cached}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start(folder, *words):
    command = [sys.executable, "-m", "edgebake", *map(str, words)]
    return subprocess.Popen(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores Ctrl-C, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def contents(folder):
    """What a user would see in an output folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".edgebake" not in path.parts)
    return {os.fspath(path.relative_to(folder)): path.read_bytes() for path in files}


def write_onnx(path, seed=0, width=8):
    """A convolutional classifier, and the overrides that build it."""
    random = np.random.default_rng(seed)
    weights = {"kernel": random.normal(0, 0.3, (width, 3, 3, 3)), "dense": random.normal(0, 1, (width, 6))}
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["features"], strides=[2, 2], kernel_shape=[3, 3]),
        helper.make_node("Relu", ["features"], ["active"]),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "dense"], ["logits"]),
    ]
    for node, module in zip(nodes, ("conv", "relu", "pool", "flatten", "dense"), strict=True):
        node.name = f"/{module}/{node.op_type}"  # as PyTorch's exporter names them
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 32, 32])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 6])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return ["model=onnx", "input=unit", f"model.path={path}", "model.task=classify", "targets=[onnx]"]
