"""Keeps a quantized PyTorch model's results the same on every processor.

Without VNNI, PyTorch's default x86 kernels add pairs of 8-bit products in 16 bits, which saturate. A model that was
trained for a phone then gives wrong results, and would be a wrong reference for every file. QNNPACK's are exact.
"""

import torch
from torch.ao.nn import quantized

_WIDTH = 64


def use_exact_kernels(module: torch.nn.Module) -> None:
    """Packs the weights of the module's integer layers for QNNPACK, if the current kernels saturate."""
    kinds = quantized.Conv1d, quantized.Conv2d, quantized.Linear
    # A dynamic layer rounds its input to 7 bits, which cannot saturate, and QNNPACK would round it to 8.
    dynamic = quantized.dynamic.Conv1d, quantized.dynamic.Conv2d, quantized.dynamic.Linear
    layers = [part for part in module.modules() if isinstance(part, kinds) and not isinstance(part, dynamic)]
    if not layers or "qnnpack" not in torch.backends.quantized.supported_engines or not saturates():
        return
    usual, torch.backends.quantized.engine = torch.backends.quantized.engine, "qnnpack"
    try:
        for layer in layers:  # packed weights know their kernels, whichever engine is current when they run
            layer.set_weight_bias(layer.weight(), layer.bias())
    finally:
        torch.backends.quantized.engine = usual


def saturates() -> bool:
    """Whether the current kernels get a sum of the largest products wrong."""
    layer = quantized.Linear(_WIDTH, _WIDTH)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.ones(_WIDTH, _WIDTH), 1 / 127, 0, torch.qint8), None)
    sums = layer(torch.quantize_per_tensor(torch.ones(_WIDTH, _WIDTH), 1 / 255, 0, torch.quint8))
    return bool((sums.dequantize() != _WIDTH).any())
