"""Keeps a quantized PyTorch model's results the same on every processor.

Without VNNI, PyTorch's default x86 kernels add pairs of 8-bit products in 16 bits, which saturate. A model that was
trained for a phone then gives wrong results, and would be a wrong reference for every file. QNNPACK's are exact.
"""

import contextlib
import re
from collections.abc import Iterator

import torch
from torch.ao.nn import quantized

_WIDTH = 64
# A dynamic layer rounds its input to 7 bits, which cannot saturate, and QNNPACK would round it to 8.
_STATIC_LAYER = re.compile(r"\bops\.quantized\.(conv|linear)(?!\w*dynamic)")


def use_exact_kernels(module: torch.nn.Module) -> None:
    """Packs the weights of the module's integer layers for QNNPACK, if the current kernels saturate."""
    kinds = quantized.Conv1d, quantized.Conv2d, quantized.Linear
    dynamic = quantized.dynamic.Conv1d, quantized.dynamic.Conv2d, quantized.dynamic.Linear
    if layers := [part for part in module.modules() if isinstance(part, kinds) and not isinstance(part, dynamic)]:
        with _packing_exactly():
            for layer in layers:
                layer.set_weight_bias(layer.weight(), layer.bias())


def exact_kernels_for(script_code: str) -> contextlib.AbstractContextManager[None]:
    """Returns the context in which to load or copy TorchScript with this code, since that packs its weights."""
    return _packing_exactly() if _STATIC_LAYER.search(script_code) else contextlib.nullcontext()


@contextlib.contextmanager
def _packing_exactly() -> Iterator[None]:
    """Packed weights know their kernels, whichever engine is current when they run."""
    backend = torch.backends.quantized
    usual = backend.engine
    if "qnnpack" in backend.supported_engines and saturates():
        backend.engine = "qnnpack"
    try:
        yield
    finally:
        backend.engine = usual


def saturates() -> bool:
    """Whether the current kernels get a sum of the largest products wrong."""
    layer = quantized.Linear(_WIDTH, _WIDTH)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.ones(_WIDTH, _WIDTH), 1 / 127, 0, torch.qint8), None)
    sums = layer(torch.quantize_per_tensor(torch.ones(_WIDTH, _WIDTH), 1 / 255, 0, torch.quint8))
    return bool((sums.dequantize() != _WIDTH).any())
