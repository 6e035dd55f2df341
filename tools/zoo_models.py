"""The zoo's architectures, each as the recipe that builds it.

Most have no weights that can be fetched everywhere. Their batch norms get the statistics of real photos, since with
the defaults a random network's outputs do not depend on its input, and matching them would prove nothing.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

# Takes a folder to write to and a folder of photos. Gives overrides, and whether the weights are trained.
Entry = Callable[[Path, Path], tuple[list[str], bool]]


def settle(module: nn.Module, run: Callable[[], Any]) -> nn.Module:
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.train().momentum = 1.0
    for name, parameter in module.named_parameters():
        if parameter.ndim == 1 and name.endswith(("weight", "gamma")) and parameter.abs().max() < 1e-3:
            parameter.data.fill_(0.3)  # a residual branch that starts switched off would go untested
    with torch.no_grad():
        run()
    return module.eval()


def batch_of(photos: Path, side: int, count: int = 16) -> torch.Tensor:
    images = [Image.open(file).convert("RGB").resize((side, side)) for file in sorted(photos.iterdir())[:count]]
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2) / 255


def pretrained(*overrides: str) -> Entry:
    return lambda folder, photos: (list(overrides), True)


def from_library(library: str, name: str, side: int, folder: Path, photos: Path) -> tuple[list[str], bool]:
    if library == "timm":
        sized = {"img_size": side} if timm.get_pretrained_cfg(name).fixed_input_size else {}
        module = timm.create_model(name, **sized)
    else:
        is_classifier = name in torchvision.models.list_models(torchvision.models)
        module = torchvision.models.get_model(name, **{} if is_classifier else {"weights_backbone": None})
    batch = batch_of(photos, side, 2 if "vgg" in name else 16)
    if hasattr(module, "anchor_generator"):
        module.transform.fixed_size = (side, side)
        for layer in module.head.modules():
            if isinstance(layer, nn.Conv2d) and "ssd" not in name:
                nn.init.kaiming_normal_(layer.weight, a=1)
    else:
        batch = (batch - 0.45) / 0.225
    torch.save(settle(module, lambda: module(batch)).state_dict(), folder / "weights.pt")
    weights = f"model.weights={folder / 'weights.pt'}"
    return [f"model={library}", f"model.name={name}", weights, f"input.size=[{side},{side}]"], False


def yolo(name: str, folder: Path, photos: Path) -> tuple[list[str], bool]:
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
    from ultralytics import YOLO

    module = YOLO(f"{name}.yaml").model
    torch.save({"model": settle(module, lambda: module(batch_of(photos, 128)))}, folder / "weights.pt")
    return ["model=ultralytics", f"model.weights={folder / 'weights.pt'}", "input.size=[128,128]"], False


class TimeFrequencyBlock(nn.Module):
    def __init__(self, width: int, bins: int) -> None:
        super().__init__()
        self.local = normalized(nn.Conv2d(width, width, 3, padding=1), width)
        self.across = nn.Sequential(
            normalized(nn.Linear(bins, bins // 4, bias=False), width),
            normalized(nn.Linear(bins // 4, bins, bias=False), width),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.local(x)
        return x + self.across(x)


def normalized(layer: nn.Module, width: int) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(width), nn.ReLU())


class SpectrogramNet(nn.Module):
    """A small U-Net in the style of MDX-Net, over [batch, 4, frequency, time]."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.first, self.last = normalized(nn.Conv2d(4, 16, 1), 16), nn.Conv2d(16, 4, 1)
        self.encode, self.decode = TimeFrequencyBlock(16, bins), TimeFrequencyBlock(16, bins)
        down, up = normalized(nn.Conv2d(16, 32, 2, 2), 32), normalized(nn.ConvTranspose2d(32, 16, 2, 2), 16)
        self.inner = nn.Sequential(down, TimeFrequencyBlock(32, bins // 2), up)

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        skip = self.encode(self.first(spectrogram).transpose(-1, -2))
        return self.last(self.decode(self.inner(skip) * skip).transpose(-1, -2))


class WaveformNet(nn.Module):
    """Encoder, dilated mask estimator and decoder, in the style of Conv-TasNet."""

    def __init__(self) -> None:
        super().__init__()
        self.encode, self.decode = nn.Conv1d(2, 32, 16, 8, 4), nn.ConvTranspose1d(32, 2, 16, 8, 4)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(32, 32, 3, 1, step, step, 32), nn.PReLU(), nn.GroupNorm(1, 32), nn.Conv1d(32, 32, 1)
            )
            for step in (1, 2, 4)
        )

    def forward(self, waveform: torch.Tensor) -> torch.Tensor:
        mask = encoded = self.encode(waveform).relu()
        for block in self.blocks:
            mask = mask + block(mask)
        return self.decode(encoded * mask.sigmoid())


def audio(kind: str, folder: Path, photos: Path) -> tuple[list[str], bool]:
    """The samples are synthetic: a second of stereo chords and noise each."""
    pitches, time = 80 * 30 ** torch.rand(16, 2, 6, 1), torch.arange(16000) / 16000
    samples = (2 * torch.pi * pitches * time).sin().mean(2) + torch.randn(16, 2, 16000) / 50
    module: nn.Module = WaveformNet()
    if kind == "spectrogram":
        spectra = torch.stft(samples.flatten(0, 1), 512, 250, window=torch.hann_window(512), return_complex=True)
        samples = torch.view_as_real(spectra[:, :256, :64]).permute(0, 3, 1, 2).reshape(16, 4, 256, 64)
        module = SpectrogramNet(256)
    path, axes = folder / "source.onnx", {"input": {0: "batch"}, "output": {0: "batch"}}
    names = {"input_names": ["input"], "output_names": ["output"], "dynamic_axes": axes}
    torch.onnx.export(
        settle(module, lambda: module(samples)), samples[:1], path, opset_version=13, dynamo=False, **names
    )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})
    onnx.save(model, path)
    np.save(folder / "samples.npy", samples.numpy())
    return ["model=onnx", f"model.path={path}", f"calibration.path={folder / 'samples.npy'}"], False


_TIMM = (
    *("mobilenetv2_050", "mobilenetv3_small_050", "mobilenetv4_conv_small_050", "efficientnet_b0", "regnety_002"),
    *("convnext_atto", "vit_tiny_patch16_224", "mobilevit_xxs", "lcnet_050", "repvgg_a0", "tf_efficientnet_lite0"),
)
_TORCHVISION = {
    **dict.fromkeys(("shufflenet_v2_x0_5", "squeezenet1_1", "mnasnet0_5"), 128),
    **dict.fromkeys(("lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large"), 128),
    **{"ssdlite320_mobilenet_v3_large": 320, "retinanet_resnet50_fpn": 128, "fcos_resnet50_fpn": 128},
    "ssd300_vgg16": 300,
}
_YOLO = ("yolov8n", "yolov8n-seg", "yolo11n-pose", "yolo11n-obb", "yolo11n-cls", "yolo26n", "yolo26n-pose")
ZOO: dict[str, Entry] = {
    **{name: pretrained("model=timm", f"model.name={name}.a1_in1k") for name in ("resnet18", "resnet50")},
    **{f"{kind} audio": functools.partial(audio, kind) for kind in ("spectrogram", "waveform")},
    **{name: functools.partial(from_library, "timm", name, 128) for name in _TIMM},
    "swin_tiny": functools.partial(from_library, "timm", "swin_tiny_patch4_window7_224", 224),
    **{name: functools.partial(yolo, name) for name in _YOLO},
    **{name: functools.partial(from_library, "torchvision", name, side) for name, side in _TORCHVISION.items()},
}
