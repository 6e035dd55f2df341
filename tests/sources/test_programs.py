"""model=torch model.path=: TorchScript files and .pt2 programs."""

import numpy as np
import pytest
import torch
from torch import nn

import edgebake
from tests.compiler.conversion.helpers import assert_passed


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5))
        self.body[1].running_mean.normal_(0, 0.1)

    def forward(self, image, gain):
        features = self.body(image)
        return features.mean((2, 3)) * gain, features.amax(1)


EXAMPLE = (torch.rand(2, 3, 12, 12), torch.rand(2, 4))
SHAPES = "model.input_shapes=[[1,3,12,12],[1,4]]"


def export(path, net, **axes):
    free = {"image": {0: torch.export.Dim.DYNAMIC, **axes.get("image", {})}, "gain": {0: torch.export.Dim.DYNAMIC}}
    torch.export.save(torch.export.export(net, EXAMPLE[:1], {"gain": EXAMPLE[1]}, dynamic_shapes=free), path)


SAVERS = {
    "scripted": (lambda path: torch.jit.script(Net()).save(path), [SHAPES]),  # left in training mode
    "traced": (lambda path: torch.jit.trace(Net().eval(), EXAMPLE).save(path), [SHAPES]),
    "frozen": (lambda path: torch.jit.freeze(torch.jit.script(Net().eval())).save(path), [SHAPES]),
    "exported": (lambda path: export(path, Net().eval()), []),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_a_saved_program_builds_and_computes_what_its_module_did(build, tmp_path, kind):
    (save, overrides), path = SAVERS[kind], tmp_path / "net.pt2"
    save(path)
    path = path.rename(tmp_path / "my net.bin")

    result = build("model=torch", f"model.path={path}", *overrides, "verify.noise=true", "targets=[onnx]")

    assert_passed(result)
    model, inputs = edgebake.load(result.out, "onnx"), [x[:1] for x in EXAMPLE]
    assert model.input_names == ["image", "gain"]
    for found, expected in zip(model.run([x.numpy() for x in inputs]), Net().eval()(*inputs), strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("save", "overrides", "message"),
    [
        (lambda path: torch.save(Net().state_dict(), path), [], "as model.weights .* set model.factory="),
        (lambda path: path.write_text("half a download"), [], "not a whole TorchScript file"),
        (SAVERS["traced"][0], [], "needs model.input_shapes"),
        (lambda path: export(path, Net().train()), [], "training mode"),
        (lambda path: export(path, Net().eval(), image={2: torch.export.Dim.DYNAMIC}), [], "needs model.input_shapes"),
        (SAVERS["exported"][0], ["model.input_shapes=[[1,3,12,12]]"], "has 1 entries, but the model has 2"),
        (SAVERS["traced"][0], ["model.factory=torch.nn:ReLU"], "exactly one of .* has factory and path"),
    ],
)
def test_what_cannot_be_built_gets_a_remedy(build, tmp_path, save, overrides, message):
    save(path := tmp_path / "net.pt2")
    with pytest.raises(edgebake.InputError, match=message):
        build("model=torch", f"model.path={path}", *overrides, "targets=[onnx]")
