import torch
from torch import nn


class ConvNet(nn.Sequential):
    def __init__(self, width, classes):
        layers = []
        for before, after in ((1, width), (width, 2 * width), (2 * width, 4 * width)):
            layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, classes))


class Classifier(nn.Module):
    """With the methods of a LightningModule."""

    def __init__(self, net, learning_rate):
        super().__init__()
        self.net, self.learning_rate = net, learning_rate

    def forward(self, image):
        return self.net(image)

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self(images), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)
