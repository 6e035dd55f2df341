"""The one definition of how a sound becomes a model's inputs. infer.py is cut from this module."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..records.contract import Audio, Contract, shape_in_source
from ..records.errors import InputError
from .lfs import refuse_lfs_pointer

MAX_SOUND_VALUES = 2**28  # over all channels, before and after resampling


def read_sound(path: Path, audio: Audio) -> np.ndarray:
    """Returns the sound as float32 [frames, channels], at the model's rate and with its channels. Full scale is 1."""
    with _open_sound(path, audio) as file:
        wave, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    wave = fit_channels(wave, audio, str(path))
    return wave if rate == audio.sample_rate else _sound_library("soxr").resample(wave, rate, audio.sample_rate)


def count_frames(path: Path, audio: Audio) -> int:
    """Returns the sound's length at the model's rate, from the file's header."""
    with _open_sound(path, audio) as file:
        return round(file.frames * audio.sample_rate / file.samplerate)


@contextmanager
def _open_sound(path: Path, audio: Audio) -> Iterator[Any]:
    soundfile = _sound_library("soundfile")
    refuse_lfs_pointer(path)
    try:
        path.open("rb").close()  # libsndfile calls every such fault a system error
        with soundfile.SoundFile(str(path)) as file:
            longest = file.frames * max(1, audio.sample_rate / file.samplerate)
            if longest * max(file.channels, audio.channel_count) > MAX_SOUND_VALUES:
                raise InputError(
                    f"{path} has more than {MAX_SOUND_VALUES:,} values, or does not state its length. Save it again, "
                    "in shorter parts."
                )
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (RuntimeError, TypeError) as error:  # the latter is for a name that ends in .raw
        reason = getattr(error, "error_string", str(error)).rstrip(".")
        raise InputError(f"Cannot read {path} as a sound: {reason}. Save it as WAV or FLAC.") from None


def _sound_library(name: str) -> Any:
    """Imports a library that builds have, but that a machine which only runs the files may lack."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"Sound files need the library {name}. Run `pip install soundfile soxr`.") from None


def fit_channels(wave: np.ndarray, audio: Audio, origin: str) -> np.ndarray:
    """Averages the channels for a mono model, and repeats a mono sound for any other. Refuses what is no sound."""
    if not wave.size or not np.isfinite(wave).all():
        raise InputError(f"{origin} {'holds NaN or infinity' if wave.size else 'is empty'}. Remove or repair it.")
    if wave.shape[1] == audio.channel_count:
        return wave
    if audio.channel_count == 1:
        return wave.mean(1, keepdims=True)
    if wave.shape[1] == 1:
        return wave.repeat(audio.channel_count, 1)
    raise InputError(
        f"{origin} has {wave.shape[1]} channels, but the model takes {audio.channel_count}. Save it in mono, or with "
        f"{audio.channel_count} channels."
    )


def window_starts(frames: int, audio: Audio, is_stream: bool) -> range:
    """Returns the first frame of each window. Together they cover the sound.

    Each step of a stream ends with `hop` new frames, so its first window starts in the silence before the sound.
    """
    if is_stream:
        return range(audio.hop - audio.length, max(frames, 1) + audio.hop - audio.length, audio.hop)
    return range(0, max(frames - audio.length, 0) + audio.hop, audio.hop)


def window_inputs(wave: np.ndarray, start: int, contract: Contract) -> dict[str, np.ndarray]:
    """Returns one window's inputs by name, without any state. What lies outside the sound is silence."""
    audio = contract.audio
    assert audio
    window, part = np.zeros((audio.length, audio.channel_count), np.float32), wave[max(start, 0) : start + audio.length]
    window[max(-start, 0) :][: len(part)] = part
    if audio.as_int16:
        window = np.rint(window * 32768).clip(-32768, 32767).astype(np.int16)
    first = contract.inputs[0]
    return {
        first.name: (window if audio.channels_last else window.T).reshape(shape_in_source(first)),
        **rate_input(contract),
    }


def unfed_inputs(contract: Contract) -> list[str]:
    """Returns the names of the inputs that are neither the waveform, nor its rate, nor state."""
    assert contract.audio
    return [t.name for t in contract.inputs[1:] if t.name != contract.audio.rate_input and t.name not in contract.state]


def require_fed_by_sound(contract: Contract) -> None:
    for name in unfed_inputs(contract):
        raise InputError(
            f"The samples are audio files, which give no value for the model's further input {name}. If that input is "
            f"recurrent state, name the output that feeds it with model.state={{{name}:OUTPUT}}. Otherwise give the "
            "samples as an .npz file with one array for each input."
        )


def rate_input(contract: Contract) -> dict[str, np.ndarray]:
    """Returns the sample rate by the name of the input that takes it, if the model has one."""
    audio = contract.audio
    assert audio
    return {
        tensor.name: np.full(tensor.shape, audio.sample_rate, "float32" if tensor.scale else tensor.dtype)
        for tensor in contract.inputs
        if tensor.name == audio.rate_input
    }
