from pathlib import Path

import pytest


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
