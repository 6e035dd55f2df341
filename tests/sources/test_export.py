"""onnx.exporter=auto, the functions that neither exporter has, and what is refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import edgebake
from edgebake.records.errors import StageError
from tests.sources.exporting import Net, converted, export


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def noise(*shape, gains=(1,)):
    return [(torch.randn(shape) * gain,) for gain in gains]


@pytest.mark.parametrize(
    ("function", "route"),
    [
        (lambda _, x: F.avg_pool2d(x, 2), "torchscript with opset 17"),
        (lambda _, x: F.fold(F.unfold(x, 3, stride=2), (7, 9), 3, stride=2), "torchscript with opset 20"),
        (lambda _, x: F.adaptive_avg_pool2d(x, 4), "dynamo with opset 18"),
        # The tracer loses a change that is made through a view, and says nothing.
        (lambda _, x: (y := x + 1, y.view(-1).mul_(2))[0], "dynamo with opset 18"),
    ],
)
def test_the_quickest_route_that_is_right_is_taken(function, route):
    attempt, _ = converted(Net(function), *noise(1, 2, 7, 9))
    assert str(attempt.route) == route


def test_a_size_that_the_tracer_fixes_is_noticed():
    attempt = export(Net(lambda _, x: x / int(x.shape[1])), torch.randn(1, 8), axes={"x0": {"1": "length"}})
    assert attempt.is_right and attempt.route.is_dynamo


def test_a_stated_exporter_and_opset_are_kept():
    module = Net(lambda net, x: net.pool(x), pool=nn.AdaptiveAvgPool2d(4))
    with pytest.raises(StageError, match=r"in the module pool .*opset 16 says.*onnx\.exporter=auto"):
        export(module, torch.randn(1, 2, 7, 9), exporter="torchscript", opset=16)


def test_a_deformable_convolution():
    from torchvision.ops import DeformConv2d

    parts = {"steer": nn.Conv2d(4, 36, 3, 2, 1), "conv": DeformConv2d(4, 6, 3, 2, 1, groups=2)}
    converted(Net(lambda net, x: net.conv(x, net.steer(x) * 3), **parts), *noise(1, 4, 7, 9))


def test_the_inverse_stft():
    def forward(net, wave):
        window = torch.hann_window(12)
        spectrum = torch.stft(wave, 16, 4, 12, window, return_complex=True)
        masked = spectrum * net.mask(spectrum.abs()).sigmoid()
        return (
            torch.istft(masked, 16, 4, 12, window, length=70),
            torch.istft(masked[0], 16, normalized=True, center=False),
            (masked.abs() * torch.exp(masked.real * 1j)).istft(17, 5, window=torch.hamming_window(17)),
            (1 - masked.unsqueeze(1).chunk(3, 2)[1]).imag,
            (wave.cos() + 2j * wave.sin()).angle(),
        )

    converted(Net(forward, mask=nn.Conv1d(9, 9, 3, padding=1)), *noise(2, 64))


def over_packed(net, frames, lengths):
    packed, state = net.rnn(pack_padded_sequence(frames, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(packed, batch_first=True, padding_value=-1, total_length=6)[0], state


@pytest.mark.parametrize(
    ("layer", "exporter"),
    [
        (lambda: nn.LSTM(4, 5, 2, bidirectional=True), "torchscript"),
        (lambda: nn.GRU(4, 5, bias=False), "torchscript"),
        (lambda: nn.RNN(4, 5, nonlinearity="relu", bidirectional=True), "torchscript"),
        (lambda: nn.GRU(4, 5, bidirectional=True), "dynamo"),
    ],
)
def test_packed_sequences(layer, exporter):
    samples = [(torch.randn(3, 6, 4), torch.tensor(lengths)) for lengths in ([2, 6, 4], [3, 1, 3])]
    converted(Net(over_packed, rnn=layer()), *samples, exporter=exporter)


def test_padding_that_depends_on_the_longest_sequence_is_named():
    def last_step(net, frames, lengths):
        return pad_packed_sequence(net.rnn(pack_padded_sequence(frames, lengths))[0])[0][-1]

    module = nn.ModuleDict({"encoder": Net(last_step, rnn=nn.GRU(4, 5))})
    attempt = export(
        Net(lambda net, *x: net.parts.encoder(*x), parts=module),
        *(torch.randn(6, 1, 4), torch.tensor([3])),
        exporter="torchscript",
    )
    assert "the module parts.encoder" in attempt.doubt and "total_length" in attempt.doubt


class Breaking(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4)

    def forward(self, x):
        for turn in range(5):
            x = x * 0.5 + self.step(x) * 0.1 / (turn + 1)
            if x.abs().max() < 0.5:
                break
        return x


class Counting(nn.Module):
    def forward(self, x):
        turns = 0
        while turns < 5 and bool(x.abs().max() > 0.5):
            x, turns = x * 0.5 + 0.01, turns + 1
        return x * (turns + 1)


class Unbounded(nn.Module):
    def forward(self, x):
        while x.abs().max() > 0.5:
            x = x * 0.7
        return x


class Branching(nn.Module):
    def forward(self, x):
        if x.abs().max() > 10:
            x = x / 255
        return x + 1


@pytest.mark.parametrize("kind", [Breaking, Counting, Unbounded, Branching])
@pytest.mark.parametrize("prepare", [torch.jit.script, lambda module: module])
def test_control_flow_follows_the_data(kind, prepare):
    module = nn.Sequential(nn.Linear(4, 4, bias=False), prepare(kind()))
    _, graph = converted(module, *noise(1, 4, gains=(0.01, 1, 3, 10, 1000)))
    assert ("WHILE" in [op.name for op in graph.ops]) == (kind is Unbounded)


def test_a_batch_norm_without_running_statistics_converts():
    converted(nn.BatchNorm2d(3, track_running_stats=False), *noise(2, 3, 4, 5))


STATISTICS = torch.zeros(4), torch.ones(4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: x + torch.randn_like(x), r"random numbers in the module 1 \(Net, test_export.py line.*an input"),
        (lambda _, x: x[:, torch.randperm(4)], "random numbers in the module 1 .* with randperm"),
        (lambda _, x: F.dropout(x), "random numbers in the module 1 .*training=self.training"),
        (lambda _, x: F.batch_norm(x, *STATISTICS, training=True), r"training mode.* in the module 1 .*model\.eval"),
        (lambda _, x: torch.linalg.eigvalsh(x.T @ x), r"failed in the module 1 \(Net\)\. torchscript.* dynamo.*Write"),
    ],
)
def test_a_refusal_names_the_module_and_a_remedy(function, message):
    with pytest.raises(edgebake.EdgebakeError, match=message):
        export(nn.Sequential(nn.Linear(4, 4), Net(function)), torch.randn(3, 4))


GATED = """
import torch

class Gate(torch.nn.Module):
    def forward(self, x):
        return x * 2 if x.numpy().max() > 10 else x

def make():
    return torch.nn.Sequential(torch.nn.Identity(), Gate())
"""


def test_a_build_records_its_exporter_and_names_a_branch_that_the_export_lost(build, tmp_path):
    (tmp_path / "net.py").write_text(GATED)
    job = ["model=torch", f"model.factory={tmp_path / 'net.py'}:make", "model.input_shapes=[[1,8]]", "targets=[onnx]"]
    np.save(tmp_path / "x.npy", torch.randn(4, 8).numpy() * 50)

    result = build(*job, "onnx.exporter=torchscript", f"eval.path={tmp_path / 'x.npy'}")

    assert result.artifacts["onnx"]["contract"]["exported"] == {"exporter": "torchscript", "opset": 17}
    assert result.exit_status == 3
    assert "the module 1 (Gate, net.py line 6) depends on the values" in result.errors[0]
