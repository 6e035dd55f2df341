import torch
from torch.utils.data import DataLoader, Dataset


class Shapes(Dataset):
    """A noisy disc, square or cross, drawn from the sample's number."""

    def __init__(self, numbers, side, classes):
        self.numbers, self.side, self.classes = numbers, side, classes

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, index):
        random = torch.Generator().manual_seed(self.numbers[index])
        label = int(torch.randint(self.classes, (), generator=random))
        left, top, size = (torch.rand(3, generator=random) * 0.3 + torch.tensor([0.35, 0.35, 0.2])).tolist()
        steps = torch.linspace(0, 1, self.side)
        x, y = (steps - left).abs()[None] / size, (steps - top).abs()[:, None] / size
        square = torch.maximum(x, y) < 0.7
        shape = (x**2 + y**2 < 0.6, square, square & (torch.minimum(x, y) < 0.2))[label]
        return (shape + 0.1 * torch.randn(shape.shape, generator=random))[None], label


class ShapesDataModule:
    """With the methods of a LightningDataModule."""

    def __init__(self, side, classes, batch_size):
        self.side, self.classes, self.batch_size = side, classes, batch_size

    def setup(self, stage):
        self.train_set = Shapes(range(600), self.side, self.classes)
        self.val_set = Shapes(range(600, 720), self.side, self.classes)

    def train_dataloader(self):
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, self.batch_size)
