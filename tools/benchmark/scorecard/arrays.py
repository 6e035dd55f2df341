"""python -m tools.benchmark.scorecard.arrays SOURCES writes the samples of the held-out models that take no pictures.

SOURCES has `audio/` of Picovoice/wake-word-benchmark, `test_wavs/` of Xiaobin-Rong/gtcrn, openWakeWord's
`melspectrogram.onnx`, and the `tokenizer.json` of all-MiniLM-L6-v2. The two variables of the scorecard must be set.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from scipy.io import wavfile
from tokenizers import Tokenizer

from tools.benchmark.scorecard.measures import Arrays
from tools.benchmark.scorecard.origins import folder_of

_COUNT, _SECOND = 300, 16000
_WINDOW, _HOP = 512, 256  # of the denoiser's spectra
_PITCHES = np.float32(46.875), np.float32(2093.75)  # all that swift_f0 knows, in hertz


def _wave(file: Path) -> np.ndarray:
    return np.asarray(wavfile.read(file)[1] / 2**15, np.float32)


def _spoken_seconds(sources: Path) -> list[np.ndarray]:
    """The loudest second of each of some recordings."""
    files, found = sorted(sources.glob("audio/*/*.wav")), []
    for index in np.random.default_rng(0).permutation(len(files))[:_COUNT]:
        energy = np.cumsum(np.square(wave := _wave(files[index]), dtype=np.float64))
        start = (energy[_SECOND:] - energy[:-_SECOND]).argmax()
        found.append(wave[start : start + _SECOND])
    return found


def _mel_spectra(sources: Path, speech: list[np.ndarray]) -> Iterator[Arrays]:
    """76 frames, scaled as openWakeWord scales them."""
    session = InferenceSession(sources / "melspectrogram.onnx")
    for wave in speech:
        yield [session.run(None, {"input": wave[None] * 2**15})[0].reshape(1, -1, 32, 1)[:, 10:86] / 10 + 2]


def _noisy_frames(sources: Path, speech: list[np.ndarray], model: Path) -> Iterator[Arrays]:
    """One frame of each recording with noise, and the state that the denoiser has there."""
    mixed, clean = (_wave(sources / f"test_wavs/{name}.wav") for name in ("mix", "enh"))
    noise, session, random = mixed[: len(clean)] - clean, InferenceSession(model), np.random.default_rng(0)
    names = [entry.name for entry in session.get_inputs()]
    for wave in speech:
        part = np.roll(noise, random.integers(len(noise)))[:_SECOND]
        noisy = wave + part * wave.std() / part.std() / 10 ** (random.uniform(0, 20) / 20)
        frames = np.lib.stride_tricks.sliding_window_view(noisy, _WINDOW)[::_HOP] * np.hanning(_WINDOW + 1)[:-1] ** 0.5
        spectra = np.fft.rfft(frames).astype(np.complex64).view(np.float32).reshape(len(frames), 1, -1, 1, 2)
        state, last = [np.zeros(entry.shape, np.float32) for entry in session.get_inputs()[1:]], random.integers(10, 40)
        for spectrum in spectra[:last]:
            state = session.run(None, dict(zip(names, [spectrum, *state], strict=True)))[1:]
        yield [spectra[last], *state]


def _definitions(sources: Path, data: Path) -> Iterator[Arrays]:
    tokenizer = Tokenizer.from_file(str(sources / "tokenizer.json"))
    tokenizer.enable_padding(length=32)
    tokenizer.enable_truncation(32)
    categories = json.loads((data / "lvis/lvis_val_100.json").read_text())["categories"]
    for index in np.random.default_rng(0).permutation(len(categories))[:_COUNT]:
        tokens = tokenizer.encode(categories[index]["def"])
        yield [np.array([row], np.int64) for row in (tokens.ids, tokens.attention_mask, tokens.type_ids)]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sources, data = Path(sys.argv[1]), Path(os.environ["EDGEBAKE_DATA"])
    speech = _spoken_seconds(sources)
    made = {
        "swift_f0": ([wave[None], *map(np.asarray, _PITCHES)] for wave in speech),
        "speech_embedding": _mel_spectra(sources, speech),
        "gtcrn": _noisy_frames(sources, speech, folder_of("gtcrn", data) / "models/gtcrn.onnx"),
        "minilm": _definitions(sources, data),
    }
    for name, samples in made.items():
        (folder := folder_of(name, data) / "arrays").mkdir(exist_ok=True)
        np.savez(folder / f"{name}.npz", *map(np.stack, zip(*samples, strict=True)))


if __name__ == "__main__":
    main()
