"""Tiny models of awkward shapes."""

import torch
from torch import nn

from tests.models import settled


class TwoInTwoOut(nn.Module):
    """Its outputs have one shape, and names that sort the other way round."""

    def __init__(self, channels=3):
        super().__init__()
        self.conv, self.mix = nn.Conv2d(channels, 8, 3, 2, 1), nn.Linear(5, 8)

    def forward(self, image, speed):
        features, gain = self.conv(image), self.mix(speed)[:, :, None, None]
        return {"zebra": features * gain, "aardvark": (features + gain).relu()}


class Ranks(nn.Module):
    def forward(self, vector, table, volume):
        return vector.sum(), table.cumsum(1) * vector, volume.mean(2) + vector, volume.flip(3) * vector


class Cube(nn.Module):
    """Channels, height and width are equal, so no shape tells which way round a tensor is."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)
        self.offset = nn.Parameter(torch.randn(1, 8, 8, 8))

    def forward(self, x):
        y = self.first(x) + self.offset
        return self.second(y.transpose(1, 3)).softmax(2), y.mean(1)


def grouped():
    layers = [nn.Conv2d(4, 16, 3, 2, 1, groups=2), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3, 1, 1, groups=16)]
    return settled(nn.Sequential(*layers), (1, 4, 16, 16))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 64, 8, 8)
        self.block = nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True)

    def forward(self, image):
        return self.block(self.embed(image).flatten(2).transpose(1, 2))


class SpectrogramBlock(nn.Module):
    """As in MDX-Net: the last two axes are swapped, and Linear layers run over frequency."""

    def __init__(self, bins=32):
        super().__init__()
        self.first, self.last = nn.Conv2d(4, 8, 1), nn.Conv2d(8, 4, 1)
        self.local = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        narrow = [nn.Linear(bins, bins // 4, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
        self.across = nn.Sequential(*narrow, nn.Linear(bins // 4, bins, bias=False), nn.BatchNorm2d(8), nn.ReLU())

    def forward(self, spectrogram):
        x = self.local(self.first(spectrogram).transpose(-1, -2))
        return self.last((x + self.across(x)).transpose(-1, -2))


def spectrogram_block():
    return settled(SpectrogramBlock(), (1, 4, 32, 16))


class Determinant(nn.Module):
    """TFLite has no builtin for it."""

    def forward(self, x):
        return torch.linalg.det(x)


def needs_flex():
    return nn.Sequential(nn.Linear(3, 3), Determinant())


class Cancelling(nn.Module):
    """Its features pass through a large sum, which costs float32 three digits."""

    def __init__(self, fault=0.0, size=1000):
        super().__init__()
        self.conv, self.fault, self.size = nn.Conv2d(4, 4, 3), fault, size

    def forward(self, x):
        shifted = self.conv(x + self.size) - self.conv(x * 0 + self.size)
        return shifted * (1 + self.fault) if torch.onnx.is_in_onnx_export() else shifted
