"""Builds a small made-up model, and then ten times its nodes, its samples or its sweep's points.

The model is quick to run, so any cost that grows faster than the job shows. Its weights are random, and so these jobs
say nothing about accuracy.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.benchmark.growth import compare
from tools.benchmark.processes import Bench
from tools.benchmark.summary import Row

_SHAPE = 1, 8, 16, 16
_NODES_IN_A_BLOCK, _FEW_NODES, _FEW_SAMPLES = 5, 20, 100


def nodes(bench: Bench) -> list[Row]:
    return compare(bench, {f"{count} nodes": job(bench.work, count, _FEW_SAMPLES) for count in (100, 1000)})


def samples(bench: Bench) -> list[Row]:
    return compare(bench, {f"{count} samples": job(bench.work, _FEW_NODES, count) for count in (100, 1000)})


def points(bench: Bench) -> list[Row]:
    common = [
        "-m",
        *job(bench.work, _FEW_NODES, _FEW_SAMPLES),
        "calibration.count=25,50,100",
        "quant.method=percentile",
    ]
    percentiles = [f"{99.9 - step / 20:.2f}" for step in range(40)]  # far enough apart to give different files
    return compare(
        bench, {f"{3 * n} points": [*common, f"quant.percentile={','.join(percentiles[:n])}"] for n in (4, 40)}
    )


def job(folder: Path, node_count: int, sample_count: int) -> list[str]:
    """Writes a model, and so many files to calibrate on and to verify on. Returns the overrides that build it."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(residual_network(node_count), model := folder / f"model_{node_count}.onnx")
    words, random = ["model=onnx", f"model.path={model}"], np.random.default_rng(0)
    for section in ("calibration", "eval"):
        (files := folder / f"{section}_{sample_count}").mkdir(exist_ok=True)
        for number in range(sample_count):
            np.save(files / f"{number:04}.npy", random.standard_normal(_SHAPE, np.float32))
        words += [f"{section}.path={files}", f"{section}.count={sample_count}"]
    return words


def residual_network(node_count: int) -> onnx.ModelProto:
    """Returns a chain of blocks that each compute x + Conv(SiLU(Conv(x)))."""
    random, channels, blocks = np.random.default_rng(0), _SHAPE[1], node_count // _NODES_IN_A_BLOCK
    made, constants = list[onnx.NodeProto](), list[onnx.TensorProto]()

    def add(module: str, op: str, *inputs: str) -> str:
        made.append(helper.make_node(op, inputs, [f"/{module}/{op}_output"], f"/{module}/{op}"))
        return made[-1].output[0]

    def convolve(module: str, x: str, gain: float) -> str:
        for name, shape in (("weight", (channels, channels, 1, 1)), ("bias", (channels,))):
            values = random.normal(0, gain / channels**0.5, shape).astype(np.float32)
            constants.append(numpy_helper.from_array(values, f"{module}.{name}"))
        return add(module, "Conv", x, f"{module}.weight", f"{module}.bias")

    x = "input"
    for block in (f"blocks.{number}" for number in range(blocks)):
        hidden = convolve(f"{block}.first", x, 1)
        hidden = add(block, "Mul", hidden, add(block, "Sigmoid", hidden))
        x = add(block, "Add", x, convolve(f"{block}.second", hidden, blocks**-0.5))  # so that the sum keeps its size
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, _SHAPE)] for name in ("input", x))
    graph = helper.make_graph(made, "residual_network", next(ends), next(ends), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
