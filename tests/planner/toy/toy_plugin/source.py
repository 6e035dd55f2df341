from dataclasses import dataclass

from edgebake.plugin import MISSING, LoadedModel, ModelSettings, Tensor, location, torch_source


@dataclass
class Linear(ModelSettings):
    matrix: str = location(MISSING)


def load(model, loading):
    import numpy as np
    import torch

    matrix = torch.tensor(np.loadtxt(loading.job.inputs["matrix"], "float32"))
    module = torch.nn.Linear(matrix.shape[1], matrix.shape[0], bias=False)
    module.weight.data = matrix
    return LoadedModel(module, [Tensor("x", [1, matrix.shape[1]])], "signal")


SOURCE = torch_source(Linear, load, tools=("torch",))
