"""Makes a PyTorch model round as another sound runtime might, by moving each sum of products in its last bits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...records.verdict import JITTER_STEPS

_SUMMING = ("conv", "linear", "matmul", "addmm", "bmm", "mm", "einsum")  # how the names of those functions start


class JitteredSums(TorchFunctionMode):
    """It applies inside its `with` block. Moving the weights would not do, since a quantized model rounds those."""

    def __init__(self) -> None:
        super().__init__()
        self._random = torch.Generator().manual_seed(0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_sum = getattr(func, "__name__", "").startswith(_SUMMING)
        if not is_sum or not isinstance(result, torch.Tensor) or result.dtype != torch.float32:
            return result
        steps = torch.randint(-JITTER_STEPS, JITTER_STEPS + 1, result.shape, generator=self._random)
        last_bit = torch.nextafter(result, 2 * result) - result
        return result + steps * last_bit.nan_to_num(0, 0, 0)
