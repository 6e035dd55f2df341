"""The inputs of a source model, and how a sample is prepared for it, from what its library and the recipe say."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from ..config.sections import Input
from ..planner.source import ModelSpec
from ..records.contract import Contract, Layout, Preprocessing, Tensor, Text
from ..records.errors import InputError
from ..records.files import plain
from .waveforms import describe_audio


class DeclaredInput(NamedTuple):
    """An input as a file states it."""

    name: str
    shape: Sequence[int | str]  # an open size has a name, or "?". Where not even the axes are known, it is empty
    dtype: str


def fixed_inputs(declared: Sequence[DeclaredInput], shapes: list[list[int]] | None, settings: Input) -> list[Tensor]:
    """Gives each input its sizes. An open batch becomes 1, and any other open axis needs a size from the recipe."""
    if shapes and len(shapes) != len(declared):
        names = ", ".join(each.name for each in declared)
        raise InputError(
            f"model.input_shapes has {len(shapes)} shapes, but the model has {len(declared)} inputs. Give one for each "
            f"of: {names}."
        )
    inputs = []
    for position, (name, stated, dtype) in enumerate(declared):
        fixed = [size if isinstance(size, int) else None for size in stated]
        wanted: list[Any] = shapes[position] if shapes else [1, *[None] * len(fixed)][: len(fixed)]
        if not shapes and position == 0 and len(fixed) == 4:
            given = dict(zip("hw", settings.size or [], strict=False)) | {"n": 1, "c": settings.channels}
            wanted = [given.get(axis) for axis in settings.layout]
        if not shapes and position == 0 and settings.sample_rate and settings.length and None in fixed:
            time = max(axis for axis, size in enumerate(fixed) if size is None)
            wanted = [settings.length if axis == time else 1 for axis in range(len(fixed))]
        shape = [size or want for size, want in zip(fixed, wanted, strict=False)] if fixed else wanted
        is_other = shapes and (shape != wanted or len(shape) < len(fixed) or min(shape, default=1) < 1)
        if is_other:
            raise InputError(
                f"The input {name} has the shape {list(stated)}, which {wanted} in model.input_shapes does not fit. "
                "Give every axis, and change only those that are dynamic."
            )
        if None in shape:
            short = "input.length=FRAMES or " if settings.sample_rate else "input.size=[H,W] or " * (len(fixed) == 4)
            raise InputError(
                f"The input {name} has the shape {list(stated)}. Give a size that fits it with "
                f"{short * (not position)}model.input_shapes=[[...]]. The build needs a number for each dynamic axis."
            )
        inputs.append(Tensor(name, shape, dtype))
    return inputs


def describe_inputs(
    inputs: list[Tensor], defaults: Mapping[str, object], settings: Input, text: Text | None = None
) -> Contract:
    """`defaults` are the preprocessing of the model's library or decoder. The outputs are added once it has run."""
    if settings.sample_rate:
        return Contract(inputs, [], [], audio=describe_audio(inputs, settings))
    if settings.hop or (settings.length and not text):
        use = (
            "input.hop applies only to audio models"
            if settings.hop
            else "input.length applies only to audio models, and to the text models of model=transformers"
        )
        raise InputError(f"{use}. Remove it, or set input.sample_rate if the model takes a waveform.")
    if text:
        if settings.size or settings.states_scaling:
            raise InputError(
                "This is a text model, but input.size, input.divisor, input.mean and input.std apply to pictures. "
                "Remove them, and any preset such as input=unit. To choose the number of tokens, set input.length."
            )
        return Contract(inputs, [], [], text=text)
    first = inputs[0]
    is_scaled = bool(defaults) or settings.states_scaling or first.dtype == "uint8"
    layouts = [settings.layout, *[Layout.nhwc] * is_scaled]
    may_be_several = is_scaled and len(inputs) == 1
    if not (layout := next((layout for layout in layouts if _is_picture(first, layout, may_be_several)), None)):
        if settings.states_scaling:
            raise InputError(
                f"input.divisor, input.mean and input.std apply to pictures, but the input {first.name} has the shape "
                f"{first.shape}, which is not one picture. Remove them, and any preset such as input=unit."
            )
        return Contract(inputs, [], [])
    axes = dict(zip(layout, first.shape, strict=True))
    size, first.layout = [axes["h"], axes["w"]], layout.upper()
    if settings.size not in (None, size):
        raise InputError(
            f"input.size is {settings.size}, but the model's input {first.name} has the fixed shape {first.shape}. "
            "Remove input.size. For another size, export the model again, or change model.input_shapes if you have set "
            "that."
        )
    if not is_scaled:
        return Contract(inputs, [], [])
    chosen = {name: value for name, value in plain(settings).items() if value is not None}
    raw_pixels = {"divisor": 1.0} if first.dtype == "uint8" else {}
    chosen |= {"size": size, "channels": axes["c"], "layout": layout}
    how = msgspec.convert({**raw_pixels, **defaults, **chosen}, Preprocessing)
    for name in ("mean", "std"):
        values = getattr(how, name)
        if len(values) not in (1, how.channels):
            if name in chosen:
                raise InputError(
                    f"input.{name} has {len(values)} values, but the picture has {how.channels} channels. Give one "
                    "value for each channel, or one for all."
                )
            setattr(how, name, [sum(values) / len(values)])
    return Contract(inputs, [], [], preprocessing=how)


def _is_picture(tensor: Tensor, layout: Layout, may_be_several: bool) -> bool:
    axes = dict(zip(layout, tensor.shape, strict=False))
    return len(tensor.shape) == 4 and (axes["n"] == 1 or may_be_several) and axes["c"] in (1, 3, 4)


def drop_unused_preprocessing(contract: Contract, model: ModelSpec) -> None:
    """Arrays need not have been made the library's way. Boxes and masks, though, need a picture's geometry."""
    needs_geometry = (contract.decoder or {}).get("name") not in ("classify", "signal")
    if model.prepared_inputs and not model.input.states_scaling and not needs_geometry:
        contract.preprocessing = None
