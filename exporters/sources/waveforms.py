"""Reads from a model's inputs how it takes a waveform."""

import math
import re

from ..config.sections import Input
from ..records.contract import Audio, Tensor
from ..records.errors import InputError

_RATE_NAME = re.compile(r"(sr|fs|(sample_?|sampling_?)?rate)(:0)?", re.IGNORECASE)
_MOST_UNSTATED_CHANNELS = 2  # a longer second axis more often holds the bands of a spectrogram


def describe_audio(inputs: list[Tensor], settings: Input) -> Audio:
    """The first input is the waveform. Its longest axis is time, and one other may hold the channels."""
    assert settings.sample_rate
    first, shape = inputs[0], inputs[0].shape
    length, long = max(shape, default=1), [axis for axis, side in enumerate(shape) if side > 1]
    count = math.prod(shape) // length
    is_waveform = 0 < len(long) <= 2 and ("float" in first.dtype or first.dtype == "int16")
    # A first axis is the batch, unless the recipe says otherwise.
    is_clear = count == 1 or (count <= _MOST_UNSTATED_CHANNELS and 0 not in long)
    if not is_waveform or not (count == settings.channels if settings.channels else is_clear):
        state_it = f" If {count} is its number of channels, set input.channels={count}." * is_waveform
        raise InputError(
            "input.sample_rate is for a model that takes one waveform, such as float32 [1,16000] or [1,2,16000], but "
            f"the input {first.name} is {first.dtype} {shape}.{state_it} If the model takes features or a batch, "
            "remove input.sample_rate and give the samples as arrays."
        )
    if settings.states_scaling or settings.size:
        raise InputError(
            "input.size, input.divisor, input.mean and input.std apply to pictures, and input.sample_rate to sounds. "
            "Remove the settings that do not fit your model."
        )
    if settings.length not in (None, length):
        raise InputError(
            f"input.length is {settings.length}, but {first.name} has the shape {shape}. Drop input.length."
        )
    if (hop := settings.hop or length) > length:
        raise InputError(f"input.hop={hop} would skip a part of the sound. Give at most the model's length, {length}.")
    rates = [tensor.name for tensor in inputs[1:] if math.prod(tensor.shape) == 1 and _RATE_NAME.fullmatch(tensor.name)]
    is_last = count > 1 and shape[long[-1]] != length
    return Audio(settings.sample_rate, length, hop, count, is_last, first.dtype == "int16", next(iter(rates), None))
