from pathlib import Path

import numpy as np
import onnx

from edgebake.compiler.tflite.reader import read

MODELS = Path(__file__).with_name("models.py")


def factory(name, *shapes):
    return ["model=torch", f"model.factory={MODELS}:{name}", f"model.input_shapes={list(shapes)}", "verify.noise=true"]


def assert_passed(result):
    """Every file was run and failed no check. Noise, few samples or untrained weights leave it unverified at best."""
    assert result.errors == [], result.errors
    assert {artifact["verification"]["status"] for artifact in result.artifacts.values()} <= {"passed", "unverified"}
    assert result.artifacts
    assert all(artifact["verification"]["outputs"] for artifact in result.artifacts.values())


def methods(result):
    return {artifact["contract"]["conversion"]["method"] for artifact in result.artifacts.values()}


def read_tflite(result, target="tflite_fp32"):
    return read(result.out / result.artifacts[target]["path"])


def tflite_ops(result, target="tflite_fp32"):
    return [op.name for op in read_tflite(result, target).ops]


def onnx_model(text, **weights):
    """From ONNX's text format. A weight is an array, or the shape of a random one."""
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, value in weights.items():
        array = random.standard_normal(value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"/block.{index}/{node.op_type}"
    return model


def onnx_recipe(model, folder):
    onnx.save(model, folder / "net.onnx")
    return ["model=onnx", f"model.path={folder / 'net.onnx'}", "verify.noise=true"]
