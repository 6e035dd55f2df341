"""Combinations of settings that cannot work."""

import contextlib
import mmap
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..config.schema import Recipe
from ..config.sections import ConvertMethod
from ..records.errors import InputError, suggest
from ..records.quantization import IoType, Precision, Quant
from ..records.verdict import LATENCY, is_own_metric
from .target import find_target

_LARGEST_SIDE = 16384
_REWRITES = ("opset", "gelu", "erf", "channel_shuffle", "group_norm", "masked_fill")
# In ONNX's op names, and in the code, programs and checkpoints of PyTorch's quantization-aware training.
_SIGNS_OF_GRIDS = (
    *(b"uantizeLinear", b"QLinear", b"fake_quant", b"FakeQuant", b"prepare_qat"),
    *(b"quantize_per_", b"convert_pt2e", b"convert_fx", b"_qconfig"),
    *(b".nn.quantized", b".classes.quantized"),  # converted layers, in a pickle or a TorchScript file
)
_SIGNS_OF_ROUNDING = (b"\x22\x05Round", b"torch.round(", b"aten.round")  # the first is an op type in an ONNX file


def refuse_impossible(recipe: Recipe) -> None:
    targets = {name: find_target(name) for name in recipe.targets or []}
    calibration = recipe.calibration
    if len(given := [key for key in ("path", "function", "dataset") if getattr(calibration, key)]) > 1:
        raise InputError(
            f"calibration.{given[0]} and calibration.{given[1]} are both set, but only one of them can supply the "
            "samples. Remove one, or set it to null."
        )
    quant = recipe.quant
    in_float = {
        "quant.io=float32": quant.io == IoType.float32,
        "quant.float_tail": quant.float_tail,
        "quant.allow_float": quant.allow_float,
        "quant.rules": any(rule.precision == Precision.float32 for rule in quant.rules),
        "quant.mixed": quant.mixed,
        "tflite.allow_flex": recipe.tflite.allow_flex,
    }
    for name, target in targets.items():
        if target.is_npu and (setting := next((key for key, is_set in in_float.items() if is_set), None)):
            where = " from the recipe or its plan" * bool(quant.plan)
            raise InputError(
                f"{name} runs integers only, but {setting} puts float ops into the file. Remove that setting{where}, "
                f"or build tflite_int8 in place of {name}."
            )
    if quant.pins_outputs:
        _refuse_wrong_pins(quant)
    for name in set(recipe.convert.skip_rewrites).difference(_REWRITES):
        raise InputError(f"convert.skip_rewrites: there is no rewrite '{name}'. {suggest(name, _REWRITES)}")
    if recipe.convert.method == ConvertMethod.direct and (recipe.convert.replacements or recipe.convert.python):
        raise InputError(
            "convert.replacements and convert.python apply only to onnx2tf, which convert.method=direct does not use. "
            "Remove them, or remove convert.method=direct."
        )
    if recipe.onnx.dynamic_axes and not any(target.takes_dynamic_axes for target in targets.values()):
        raise InputError(
            "onnx.dynamic_axes applies only to the onnx target. Add onnx to targets, or use tflite.dynamic_axes for "
            "TFLite files."
        )
    sizes = {size for axes in recipe.onnx.dynamic_axes.values() for size in axes.values()}
    for name in recipe.onnx.other_sizes.keys() - sizes:
        raise InputError(
            f"onnx.other_sizes.{name} is set, but onnx.dynamic_axes has no axis named '{name}'. Use a name from "
            "onnx.dynamic_axes, such as batch in {x:{0:batch}}."
        )
    size = recipe.input.size
    if size is not None and (len(size) != 2 or not all(0 < side <= _LARGEST_SIDE for side in size)):
        raise InputError(
            f"input.size is {size}, but it takes a height and a width, each from 1 to {_LARGEST_SIDE}. Write it as in "
            "input.size=[224,224]."
        )
    if recipe.input.std is not None and not all(recipe.input.std):
        raise InputError(
            f"input.std is {recipe.input.std}, but pixel values are divided by it, so none of its numbers may be 0. "
            "Use 1 to leave a channel unscaled."
        )
    for name in recipe.eval.metrics:
        if not is_own_metric(name) or name == LATENCY:
            raise InputError(f"eval.metrics.{name} has the name of a built-in metric. Give your metric another name.")
    if LATENCY in recipe.gate.max and not recipe.latency.runs:
        raise InputError(
            f"gate.max.{LATENCY} needs the files to be timed, but latency.runs=0 turns timing off. Set latency.runs "
            "above 0."
        )
    if recipe.device.python is not None:
        _ = recipe.device.words
    if recipe.gate.metric and recipe.gate.keep is None:
        raise InputError(
            "gate.metric only chooses the metric that gate.keep applies to, and gate.keep is not set. Add it, as in "
            "gate.keep=0.98."
        )


def _refuse_wrong_pins(quant: Quant) -> None:
    if quant.io == IoType.float32 or quant.float_tail:
        raise InputError(
            f"{'quant.float_tail' if quant.float_tail else 'quant.io=float32'} makes the outputs float, so they have "
            "no scale or zero point to set. Remove it, or remove quant.output_scale and quant.output_zero_point."
        )
    try:
        _ = quant.pinned_scales
    except msgspec.ValidationError:
        raise InputError(
            f"quant.output_scale cannot be {quant.output_scale}. Give a positive number, or a mapping by output name "
            "such as {scores:0.1}."
        ) from None
    lowest = -128 * (quant.io == IoType.int8)
    with contextlib.suppress(msgspec.ValidationError):
        given = quant.pinned_zero_points
        if given is None or all(
            0 <= n - lowest < 256 for n in (given.values() if isinstance(given, dict) else [given])
        ):
            return
    raise InputError(
        f"quant.output_zero_point cannot be {quant.output_zero_point}. With quant.io={quant.io}, give a whole number "
        f"from {lowest} to {lowest + 255}, or a mapping by output name such as {{scores:{lowest}}}."
    )


def has_own_grids(model_files: Iterable[Path]) -> bool:
    """Whether a model seems to be quantized already. It is looked at closely once it is converted."""
    return mentions(model_files, _SIGNS_OF_GRIDS)


def rounds_internally(model_files: Iterable[Path]) -> bool:
    """Whether a model seems to round its activations, so that the last bit of a sum can move one by a whole step."""
    return mentions(model_files, _SIGNS_OF_GRIDS + _SIGNS_OF_ROUNDING)


def mentions(model_files: Iterable[Path], signs: tuple[bytes, ...]) -> bool:
    """Whether any of the files holds any of these bytes."""
    for path in model_files:
        with (
            contextlib.suppress(OSError, ValueError),  # a folder, or an empty file
            path.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if any(content.find(sign) >= 0 for sign in signs):
                return True
    return False
