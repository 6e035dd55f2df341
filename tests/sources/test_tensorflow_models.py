import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgebake
from edgebake.engine.pool import worker_environment
from tests.compiler.conversion.helpers import assert_passed

TRIALS = Path(__file__).with_name("tensorflow_trials.py")


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    command = [sys.executable, "-m", "tests.sources.tensorflow_trials", folder := tmp_path_factory.mktemp("trials")]
    run = subprocess.run(command, cwd=TRIALS.parents[2], env=worker_environment(), capture_output=True)
    assert run.returncode == 0, run.stderr.decode()[-2000:]
    return folder


@pytest.mark.parametrize("name", re.findall(r"^def trial_(\w+)", TRIALS.read_text(), re.MULTILINE))
def test_trial(trials, name):
    if error := json.loads((trials / "errors.json").read_text())[name]:
        pytest.fail(error, pytrace=False)


def test_a_keras_model_with_its_own_layers_is_built_and_cached(trials, build, pictures):
    folder = trials / "custom_layers_need_their_file"
    recipe = ["model=keras", f"model.path={folder / '3.keras'}", f"model.custom_objects={folder / 'layers.py'}"]
    recipe += ["targets=[tflite_fp32,tflite_int8]", f"calibration.path={pictures}", "quant.search=false"]

    assert_passed(result := build(*recipe))
    (found,) = edgebake.load(result.out, "tflite_fp32").run(np.full((1, 8, 8, 3), 200))
    np.testing.assert_allclose(found, np.load(folder / "3.keras.npy"), atol=1e-6)
    assert len(edgebake.load(result.out, "tflite_int8").predict(next(pictures.iterdir()))["pred_labels"]) == 1
    assert [stage.name for stage in build(*recipe).stages if not stage.cached] == []
