"""Turns a module as training leaves it into one for inference."""

import copy
from collections.abc import Iterator

import torch

from .fake_quantizers import fix_quantizers, stop_observing
from .integer_kernels import exact_kernels_for, use_exact_kernels
from .reparametrizations import fold_weights
from .wrappers import unwrap_parts


def set_inference_mode(module: torch.nn.Module) -> None:
    """Puts the module on the CPU, in float32 and in eval mode, also where `eval()` does not reach."""
    unwrap_parts(module)
    for program in [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]:
        for method in ("train", "eval"):  # torch.export replaces them by methods that raise
            vars(program).pop(method, None)
        for node, position, name in list(training_flags(program)):
            if position < len(node.args):
                node.update_arg(position, False)
            else:
                node.update_kwarg(name, False)
            program.recompile()
    module.cpu().float().eval()
    stop_observing(module)
    use_exact_kernels(module)


def training_flags(program: torch.fx.GraphModule) -> Iterator[tuple[torch.fx.Node, int, str]]:
    """Each dropout and batch norm that was traced in training mode, with the position and the name of its flag."""
    for node in program.graph.nodes:
        if node.op == "call_function" and any(kind in str(node.target) for kind in ("dropout", "batch_norm")):
            normalized = node.normalized_arguments(program, normalize_to_only_use_kwargs=True)
            given = normalized.kwargs if normalized else {}
            for name in ("train", "training"):
                if given.get(name) is True and (given.get("p") or given.get("running_mean")):
                    yield node, list(given).index(name), name


def deep_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Copies a module on which `copy.deepcopy` may fail.

    That refuses a tensor that was computed from a parameter, and weight norm and pruning keep one. A `qconfig` is
    left out, since inference does not read it, and its functions hold on to the original.
    """
    loose = [value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor)]
    left_out = {id(qconfig): None for part in module.modules() if (qconfig := vars(part).get("qconfig"))}
    scripts = (getattr(part, "code", "") for part in module.modules() if isinstance(part, torch.jit.ScriptModule))
    with exact_kernels_for("".join(scripts)):
        copied = copy.deepcopy(module, {id(value): value.detach().cpu().clone() for value in loose} | left_out)
    use_exact_kernels(copied)  # copying has packed its weights anew
    return copied


def plain_copy(module: torch.nn.Module) -> torch.nn.Module:
    """A copy that computes the same with plain weights and fixed quantizers. The module is in inference mode."""
    fold_weights(copied := deep_copy(module))
    fix_quantizers(copied)
    return copied
