"""The noise floor of a PyTorch model that rounds its activations."""

import numpy as np
import pytest

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        torch.manual_seed(0)
        self.gain = gain
        self.register_buffer("weights", torch.linalg.qr(torch.randn(8, 128, 128))[0])

    def forward(self, x):
        for weights in self.weights:
            x = x @ weights
            x = torch.round(x * self.gain if torch.onnx.is_in_onnx_export() else x)
        return x
"""


@pytest.mark.parametrize(("gain", "status"), [(1 + 2**-23, "passed"), (1.02, "failed")])
def test_a_file_is_held_to_it(build, tmp_path, gain, status):
    (tmp_path / "net.py").write_text(MODEL)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(0, 50, (8, 256, 128)).astype(np.float32))
    model = ["model=torch", f"model.factory={tmp_path / 'net.py'}:Net", f"model.kwargs.gain={gain}"]

    result = build(*model, "model.input_shapes=[[256,128]]", f"eval.path={tmp_path / 'x.npy'}", "targets=[onnx]")

    (check,) = (c for c in result.artifacts["onnx"]["verification"]["checks"] if c["name"] == "max_error")
    assert (check["status"], check["value"] > 2e-3) == (status, True)
