"""Lets a model that takes a list of patches, as SigLIP 2 does, take a picture like any other."""

from typing import Any

import torch

from ...records.errors import InputError
from ..pytorch.loaded import LoadedModel
from .loading import use_plain_attention


class FromPicture(torch.nn.Module):
    """Cuts a picture into a grid of `rows` by `columns` square patches, and passes those to the model."""

    def __init__(self, model: torch.nn.Module, rows: int, columns: int, side: int) -> None:
        super().__init__()
        self.model, self.rows, self.columns, self.side = model, rows, columns, side

    def forward(self, images: torch.Tensor) -> Any:
        patches = torch.nn.functional.pixel_unshuffle(images, self.side)  # [batch, channel and pixel, row, column]
        patches = patches.reshape(len(images), -1, self.side**2, self.rows * self.columns).permute(0, 3, 2, 1)
        return self.model(patches.flatten(2), spatial_shapes=self.grid())

    def grid(self) -> torch.Tensor:
        return torch.tensor([[self.rows, self.columns]])


def take_pictures_as_patches(loaded: LoadedModel, side: int) -> None:
    height, width = loaded.inputs[0].shape[2:]
    if height % side or width % side:
        raise InputError(f"input.size is {[height, width]}. This model takes patches, so give multiples of {side}.")
    loaded.module = FromPicture(loaded.module, height // side, width // side, side)
    loaded.make_exportable = _fix_positions


def _fix_positions(module: FromPicture) -> None:
    """Resizes the position embeddings ahead of time, since that antialiased resize has no form in TFLite."""
    use_plain_attention(module.model)
    embeddings = module.model.vision_model.embeddings
    table = embeddings.position_embedding.weight.detach().unflatten(0, [embeddings.position_embedding_size] * 2)
    resized = embeddings.resize_positional_embeddings(table, module.grid(), module.rows * module.columns)
    embeddings.resize_positional_embeddings = lambda *_, **__: resized
