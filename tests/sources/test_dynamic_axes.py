import numpy as np
import onnx
import pytest

import edgebake
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.conftest import CLASSIFIER

BAKED = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        return x / int(x.shape[1])
"""
DENSE = '<ir_version: 8, opset_import: ["": 17]> dense (float[%s,4] x) => (float[%s,3] y) { y = MatMul(x, w) }'


def test_the_onnx_file_takes_other_sizes_and_is_verified_at_two(build, pictures):
    result = build(
        *CLASSIFIER, f"eval.path={pictures}", "targets=[onnx]", "onnx.dynamic_axes={input:{0:batch,2:height,-1:width}}"
    )

    assert result.status == "passed", result.errors
    sets = result.artifacts["onnx"]["verification"]["sets"]
    assert [own["origin"] for own in sets.values()][1:] == [
        "onnx.other_sizes (batch=2, height=96, width=64)",
        "onnx.other_sizes (batch=3, height=64, width=96)",
    ]
    graph = onnx.load(result.out / "model.onnx").graph
    assert [dim.dim_param for dim in graph.input[0].type.tensor_type.shape.dim] == ["batch", "", "height", "width"]
    assert edgebake.load(result.out, "onnx").run(np.ones((5, 3, 40, 24), "f"))[0].shape == (5, 10)


def test_a_size_that_the_export_fixed_fails(build, tmp_path):
    (tmp_path / "baked.py").write_text(BAKED)
    model = ["model=torch", f"model.factory={tmp_path / 'baked.py'}:Net", "model.input_shapes=[[1,8]]"]

    result = build(
        *model, "verify.noise=true", "targets=[onnx]", "onnx.dynamic_axes={x:{1:length}}", "onnx.exporter=torchscript"
    )

    assert result.status == "failed" and "On other_size_1" in result.errors[0]


def test_a_ready_made_file_keeps_only_axes_that_it_has(build, tmp_path):
    words = ["targets=[onnx]", "onnx.dynamic_axes={x:{0:rows}}", "onnx.other_sizes.rows=[5,9]"]
    assert build(*onnx_recipe(onnx_model(DENSE % ("n", "n"), w=(4, 3)), tmp_path), *words).ok
    with pytest.raises(edgebake.InputError, match=r"does not run on the samples of .*rows=5"):
        build(*onnx_recipe(onnx_model(DENSE % (1, 1), w=(4, 3)), tmp_path), *words)
