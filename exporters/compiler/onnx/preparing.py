"""The rewrites that a graph gets on its way to TensorFlow. The ONNX file that users get stays as it is."""

import functools
from collections.abc import Callable

import onnx
from onnx import version_converter

from .evaluating import TOLERANCE
from .rewriting import rewritten

# From 13 on, axes and sizes are inputs, and Softmax works along one axis.
OLDEST_OPSET = 13


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OLDEST_OPSET)


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    return version_converter.convert_version(model, OLDEST_OPSET) if opset_of(model) < OLDEST_OPSET else model


def prepared(
    model: onnx.ModelProto, error_of: Callable[[onnx.ModelProto], float], skipped: list[str], warnings: list[str]
) -> tuple[onnx.ModelProto, list[str]]:
    """Needs graphsurgeon's shims to be active. Also gives the names of the rewrites that were kept."""
    from ...patches.graph import channel_shuffle, erf, gelu

    steps: dict[str, Callable[[onnx.ModelProto], onnx.ModelProto]] = {"opset": upgraded}
    for module in (gelu, erf, channel_shuffle):
        steps[module.__name__.rpartition(".")[2]] = functools.partial(rewritten, rewrites=[module.rewrite])
    kept = []
    for name, step in steps.items():
        try:
            if name in skipped or (changed := step(model)) is model:
                continue
            problem = f"it changes the outputs by {error:.3g}" if (error := error_of(changed)) > TOLERANCE else None
        except Exception as failure:
            problem = " ".join(str(failure).split())[:200]
        if problem:
            warnings.append(f"The graph rewrite '{name}' was left out: {problem}.")
        else:
            model = changed
            kept.append(name)
    return model, kept
