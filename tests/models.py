"""Tiny models whose outputs respond to their inputs. Recipes name them as tests/models.py:function."""

import torch
from torch import nn


def settled(module, *shapes):
    """Gives batch norms the statistics of real activations; with their defaults, a random network's signal dies."""
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(
            *(torch.rand(8, *shape[1:]) * torch.rand(8, shape[1], *[1] * (len(shape) - 2)) for shape in shapes)
        )
    for parameter in module.parameters():  # as if read from a file: these stand in for trained weights
        parameter.data = torch.from_numpy(parameter.detach().numpy().copy())
    return module.eval()


def classifier(channels=3, classes=10):
    layers = [nn.Conv2d(channels, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(16, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return settled(nn.Sequential(*layers, nn.Linear(32, classes, bias=False)), (1, channels, 32, 32))
