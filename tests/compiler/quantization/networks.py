"""Models with known trouble for a quantizer."""

from collections import OrderedDict

import torch
from torch import nn


def as_if_loaded(module):
    """The random weights stand in for trained ones, so they are copied as from a file."""
    for parameter in module.parameters():
        parameter.data = torch.from_numpy(parameter.detach().numpy().copy())
    return module


def settled(module, shape):
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.rand(8, 3, 1, 1) + torch.rand(8, *shape[1:]) * 0.3 - 0.15)
    return as_if_loaded(module).eval()


def plain():
    layers = OrderedDict()
    for index, (before, after) in enumerate([(3, 12), (12, 16), (16, 16), (16, 24)]):
        layers[f"conv{index}"] = nn.Conv2d(before, after, 3, 2 if index < 2 else 1, 1)
        layers[f"norm{index}"], layers[f"act{index}"] = nn.BatchNorm2d(after), nn.ReLU()
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), head=nn.Linear(24, 10, bias=False))
    model = settled(nn.Sequential(layers), (1, 3, 32, 32))
    model.head.weight.data -= model.head.weight.data.mean(1, keepdim=True)  # or else the logits are mostly an offset
    return model


def with_outliers(layer=1):
    """Computes what `plain` does, but one channel of a layer is 3000 times too large, and the next undoes that."""
    model = plain()
    with torch.no_grad():
        model.get_submodule(f"norm{layer}").weight[0] *= 3000
        model.get_submodule(f"conv{layer + 1}").weight[:, 0] /= 3000
    return model


def with_early_outliers():
    return with_outliers(0)


class LongTailed(nn.Module):
    """Contrast times colour is mostly near zero in a photo, and now and then far out: a range is a real choice."""

    def __init__(self):
        super().__init__()
        self.contrast, self.colour = (nn.Conv2d(3, 16, 3, bias=False) for _ in range(2))
        self.contrast.weight.data -= self.contrast.weight.data.mean((2, 3), keepdim=True)
        self.mix = nn.Conv2d(16, 4, 1, bias=False)

    def forward(self, x):
        return self.mix(self.contrast(x) * self.colour(x))


class Sine(nn.Module):
    """TFLite has no integer sine."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 3)

    def forward(self, x):
        return self.second(torch.sin(self.first(x) * 2))


class BoxesAndScores(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Conv2d(3, 4, 8, 8), nn.Conv2d(3, 2, 8, 8)
        as_if_loaded(self)

    def forward(self, x):
        return torch.cat([self.boxes(x).flatten(2) * 900, (self.scores(x).flatten(2) * 4).sigmoid()], 1)


def slow_under_xnnpack():
    layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.Hardswish(), nn.Conv2d(16, 16, 1), nn.PReLU(16), nn.Conv2d(16, 4, 1)]
    nn.init.uniform_(layers[3].weight, -0.5, 1.5)
    return settled(nn.Sequential(*layers), (1, 3, 32, 32))


def awkward_for_npus():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.LeakyReLU(0.1), nn.Conv2d(8, 8, 3, 1, 1, groups=2), nn.ReLU()]
    layers += [
        nn.Conv2d(8, 8, 3, 1, 1, groups=8),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 8, 2, 2),
        nn.ReLU(),
    ]
    return settled(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 6)), (1, 3, 32, 32))


class Ranked(nn.Module):
    """A table of the best scores and their class numbers, which takes a cast."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Conv2d(3, 40, 8, 8)

    def forward(self, x):
        score, label = (self.scores(x - 0.5) * 4).flatten(2).sigmoid().max(1)
        score, best = score.topk(8)
        return torch.stack([score, label.gather(1, best).float()], -1)


class Waves(nn.Module):
    """Its front has an op without an integer kernel, and its tail reads the input again."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x):
        return self.conv(torch.sin(x * 5)).exp() + x


class Fine(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 1, 1, bias=False)
        nn.init.constant_(self.weight, 0.3)


class Normalizing(nn.Module):
    """As in a transformer, a few tokens are far larger than the rest until they are normalized."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Conv2d(3, 16, 8, 8), nn.LayerNorm(16), nn.Linear(16, 16)
        self.register_buffer("sizes", torch.tensor([200.0] + [1.0] * 15)[:, None])

    def forward(self, x):
        return self.head(self.norm(self.embed(x - 0.5).flatten(2).transpose(1, 2) * self.sizes))
