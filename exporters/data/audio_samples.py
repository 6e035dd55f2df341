"""Samples from sound files: windows of the model's length, or the steps of a stream."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..engine.stage import Job
from ..records.contract import Audio, Contract
from ..records.errors import InputError
from ..records.samples import Choice, Sample
from .audio import count_frames, read_sound, require_fed_by_sound, window_inputs, window_starts
from .selection import select
from .sequences import choose_sequences, with_state

_Window = tuple[int, int, int | None]  # the file's position, the first frame, and the step of a stream


def sound_samples(job: Job, contract: Contract, choice: Choice) -> Iterator[tuple[Sample, list[np.ndarray]]]:
    """Each sample has its file's row, since a label is of the whole file."""
    audio, files = _require_audio(contract, choice.origin), job.group("sample")
    names, lengths = list(files), [count_frames(path, audio) for path in files.values()]
    windows = (_steps if contract.state else _windows)(lengths, audio, choice)
    for position, own in itertools.groupby(windows, lambda window: window[0]):
        wave, row = read_sound(files[names[position]], audio), choice.rows[position] if choice.rows else position
        for _, start, step in own:
            place = f"from {start / audio.sample_rate:.6f}".rstrip("0").rstrip(".") + " s"
            sample = Sample(f"{names[position]}, {place if step is None else f'step {step}'}", row=row, step=step)
            yield sample, with_state(window_inputs(wave, start, contract), contract)


def _windows(lengths: list[int], audio: Audio, choice: Choice) -> list[_Window]:
    """None overlap, so a held-out one shares nothing with calibration. A rest below half a window is left out."""
    windows = [
        (position, start, None)
        for position, frames in enumerate(lengths)
        for start in range(0, max(frames - (audio.length - 1) // 2, 1), audio.length)
    ]
    return [windows[at] for at in select(len(windows), choice.count, choice.avoiding, holds_out=choice.holds_out)]


def _steps(lengths: list[int], audio: Audio, choice: Choice) -> Iterator[_Window]:
    starts = [window_starts(frames, audio, True) for frames in lengths]
    chosen = choose_sequences([len(own) for own in starts], choice)
    steps = ((position, start, step) for position in chosen for step, start in enumerate(starts[position]))
    return itertools.islice(steps, None if choice.whole_sequences else choice.count)


def _require_audio(contract: Contract, origin: str) -> Audio:
    if not (audio := contract.audio):
        raise InputError(
            f"The samples of {origin} are audio files, but the model's sample rate is not set. If it takes a waveform, "
            "set the rate that it was trained with, as in input.sample_rate=16000. If it takes features, such as a "
            "spectrogram, give those as .npy or .npz arrays."
        )
    require_fed_by_sound(contract)
    return audio
