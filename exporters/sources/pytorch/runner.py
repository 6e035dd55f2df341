"""PyTorch, for the original model and its patched copy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...inference.runtimes.runner import Runner
from ...records.contract import Contract
from .loaded import flatten


class TorchRunner(Runner):
    def __init__(self, forward: Callable[..., Any], contract: Contract) -> None:
        super().__init__(contract)
        self._forward = forward

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        with torch.no_grad():
            result = self._forward(*(torch.tensor(array) for array in inputs))
        return dict(zip(self.output_names, (tensor.numpy().copy() for _, tensor in flatten(result)), strict=False))

    def describe(self) -> dict[str, str]:
        return {"name": "torch", "version": str(torch.__version__), "provider": "CPU"}
