from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.compiler.conversion.helpers import onnx_model


def network(name):
    factory = Path(__file__).with_name("networks.py")
    return ["model=torch", f"model.factory={factory}:{name}", "model.input_shapes=[[1,3,32,32]]", "input=unit"]


def worst_sqnr(result, target="tflite_int8"):
    outputs = result.artifacts[target]["verification"]["outputs"]
    return min(part["sqnr_db"] for output in outputs for part in output["groups"] or [output])


@pytest.fixture
def int8(build, pictures, other_pictures):
    data = [f"calibration.path={pictures}", f"eval.path={other_pictures}", "targets=[tflite_int8]"]
    return lambda name, *overrides: build(*network(name), *data, *overrides)


UNEVEN = """<ir_version: 8, opset_import: ["" : 17]> g (float[1,4,8,8] x) => (float[1,4,8,8] y, float[1,6,8,8] p) {
    a = Conv(x, first, bias)  s = Sigmoid(a)  b = Mul(a, s)  c = Conv(b, second)  d = Relu(c)
    y = Conv<pads=[1,1,1,1]>(d, values)  e = Conv(d, scores)  p = Sigmoid(e) }"""


def save_uneven(folder, seed=0, text=UNEVEN, width=60):
    """An ONNX model whose first layer has one channel so many times as wide as the others. Returns its overrides."""
    random, gains = np.random.default_rng(seed), np.array([width, *[1] * 15])
    shapes = {"first": (16, 4), "second": (16, 16), "scores": (6, 16)}
    weights = {name: random.normal(size=(*shape, 1, 1)) / shape[1] ** 0.5 for name, shape in shapes.items()}
    weights["first"] *= gains[:, None, None, None]
    weights["second"] /= gains[:, None, None]
    weights["values"] = random.normal(size=(4, 16, 3, 3)) / 12  # most of the work, so that the others may be float
    weights["bias"] = random.normal(size=16) / 4
    folder.mkdir(exist_ok=True)
    onnx.save(onnx_model(text, **{name: array.astype("f") for name, array in weights.items()}), folder / "net.onnx")
    for name in ("calibration", "eval"):
        np.save(folder / f"{name}.npy", random.uniform(-1, 1, (48, 4, 8, 8)).astype("f"))
    data = [f"{name}.path={folder / name}.npy" for name in ("calibration", "eval")]
    return ["model=onnx", f"model.path={folder / 'net.onnx'}", *data, "targets=[tflite_int8]"]


@pytest.fixture
def uneven(build, tmp_path):
    job = save_uneven(tmp_path)
    return lambda *overrides: build(*job, *overrides)
