"""Keeps the scales of quantization-aware training, in the one form that both exporters write as QDQ.

PyTorch and torchao each have their own classes, so a quantizer is known by its members.
"""

import functools
import operator
from typing import Any, NoReturn

import torch

from ...records.errors import InputError
from .wrappers import named_parts

_BYTES = (0, 127), (0, 255), (-128, 127)  # the ranges that the exporters take
_DEQUANTIZING = "quantized_decomposed.dequantize_per_tensor.", "quantized_decomposed.dequantize_per_channel."
_SWITCHES = "observer_enabled", "static_enabled"
_PER_CHANNEL = torch.per_channel_affine, torch.per_channel_symmetric, torch.per_channel_affine_float_qparams


class FixedQuantizer(torch.nn.Module):
    """Rounds to a fixed grid. With several scales, each belongs to one index of `axis`."""

    def __init__(self, scale: Any, zero_point: Any, low: int, high: int, axis: int = 0) -> None:
        super().__init__()
        scale, zero_point = (torch.as_tensor(x).detach().flatten().clone() for x in (scale, zero_point))
        self.register_buffer("scale", scale.float())
        self.register_buffer("zero_point", zero_point.float().round().clamp(low, high).int())
        self.low, self.high, self.axis = low, high, axis
        self.single = (self.scale.item(), self.zero_point.item()) if len(scale) == 1 else None
        self.container = next((ends for ends in _BYTES if ends[0] <= low and high <= ends[1]), None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.container != (self.low, self.high):
            shape = [-1, *[1] * (x.ndim - 1 - self.axis % max(x.ndim, 1))]
            scale, zero = self.single or (self.scale.reshape(shape), self.zero_point.reshape(shape))
            x = x.clamp((self.low - zero) * scale, (self.high - zero) * scale)
            if not self.container:  # more than 8 bits
                return torch.round(x * (1 / scale)) * scale
        assert self.container
        if self.single:
            return torch.fake_quantize_per_tensor_affine(x, *self.single, *self.container)
        return torch.fake_quantize_per_channel_affine(x, self.scale, self.zero_point, self.axis, *self.container)


def is_observer(module: torch.nn.Module) -> bool:
    """Whether it is an observer or a fake quantizer. Those resize their buffers to fit the state dict."""
    return hasattr(module, "calculate_qparams") and hasattr(module, "with_args")


def stop_observing(module: torch.nn.Module) -> None:
    """Freezes the scales. `eval()` does not, so they would follow every sample that the model is run on."""
    parts = dict(module.named_modules())
    for name, switch in module.named_buffers():
        path, _, kind = name.rpartition(".")
        if kind in _SWITCHES and not getattr(parts[path], "is_dynamic", False):
            switch.data = torch.zeros_like(switch)
    for path, part in parts.items():
        if _rounds(part) and not _has_scale(part):  # it does no harm unless it is called
            part.register_forward_pre_hook(functools.partial(_refuse_untrained, path))


def fix_quantizers(module: torch.nn.Module) -> None:
    """Replaces fake quantizers and PT2E's ops by FixedQuantizer, and removes bare observers, in place."""
    if isinstance(module, torch.jit.ScriptModule):
        return
    if isinstance(module, torch.fx.GraphModule):
        _fix_nodes(module)
    for name, part in named_parts(module):
        if is_observer(part):
            setattr(module, name, _fixed(part))
        else:
            fix_quantizers(part)


def _rounds(module: torch.nn.Module) -> bool:
    return is_observer(module) and bool(getattr(module, "fake_quant_enabled", False))


def _has_scale(quantizer: torch.nn.Module) -> bool:
    """Whether training or calibration has set it. It starts as 1, beside a range that is empty or infinite."""
    lowest = getattr(getattr(quantizer, "activation_post_process", None), "min_val", torch.zeros(1))
    scale, has_range = getattr(quantizer, "scale", None), lowest.numel() and lowest.isfinite().all()
    return bool(getattr(quantizer, "is_dynamic", False) or has_range or (scale is not None and (scale != 1).any()))


def _refuse_untrained(path: str, *_: object) -> NoReturn:
    raise InputError(
        f"The fake quantizer {path} has never seen data, so it has no scale. Load the checkpoint of the "
        "quantization-aware training with model.weights=FILE, or return the model without preparing it."
    )


def _fixed(quantizer: torch.nn.Module) -> torch.nn.Module:
    if not _rounds(quantizer):
        return torch.nn.Identity()
    if getattr(quantizer, "is_dynamic", False) or not _has_scale(quantizer) or not hasattr(quantizer, "qscheme"):
        return quantizer  # it has no fixed grid
    axis = quantizer.ch_axis if quantizer.qscheme in _PER_CHANNEL else 0
    with torch.no_grad():  # some kinds work out their scale only when they are called
        quantizer(torch.zeros([1] * axis + [quantizer.scale.numel(), 1]))
    return FixedQuantizer(quantizer.scale, quantizer.zero_point, quantizer.quant_min, quantizer.quant_max, axis)


def _fix_nodes(program: torch.fx.GraphModule) -> None:
    """In an exported program, quantizers are ops.

    Before: x ─ quantize_per_tensor ─ dequantize_per_tensor, or x ─ fused_moving_avg_obs_fake_quant
    After:  x ─ FixedQuantizer
    """
    graph, replaced = program.graph, False
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if found := _as_quantizer(program, node):
                program.add_submodule(name := f"fixed_{node.name}", found[1])
                node.replace_all_uses_with(graph.call_module(name, (found[0],)))
                graph.erase_node(node)
                replaced = True
    if replaced:
        graph.eliminate_dead_code()
        program.recompile()


def _as_quantizer(program: torch.fx.GraphModule, node: torch.fx.Node) -> tuple[torch.fx.Node, torch.nn.Module] | None:
    """The tensor that a node rounds, and the module that does the same. None for any other node."""

    def stored(argument: Any) -> Any:
        is_stored = isinstance(argument, torch.fx.Node) and argument.op == "get_attr"
        return operator.attrgetter(argument.target)(program) if is_stored else argument

    op = str(node.target) if node.op == "call_function" else ""
    is_fused = op.startswith("aten.fused_moving_avg_obs_fake_quant")
    if not is_fused and not op.startswith(_DEQUANTIZING):
        return None
    x, *given = node.args[0], *map(stored, node.args[1:])
    if any(isinstance(argument, torch.fx.Node) for argument in given):  # the scale is computed from the data
        return None
    if is_fused:
        _, is_on, _, _, scale, zero_point, _, low, high, axis = given[:10]
        node.target(torch.zeros([1] * max(axis, 0) + [scale.numel(), 1]), *given)  # this works out the scale
        return x, FixedQuantizer(scale, zero_point, low, high, max(axis, 0)) if is_on else torch.nn.Identity()
    scale, zero_point, *axis, low, high = given[: 5 if "channel" in op else 4]
    quantizer = FixedQuantizer(scale, 0 * scale if zero_point is None else zero_point, low, high, *axis)
    if x.op == "get_attr":  # a weight that is stored as integers
        program.register_buffer(name := f"real_{node.name}", node.target(stored(x), *given).float())
        return program.graph.get_attr(name), quantizer
    return (x.args[0], quantizer) if str(x.target).startswith("quantized_decomposed.quantize_per") else None
