"""A built artifact, ready to run."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..data.audio import fit_channels, read_sound
from ..data.batches import samples_in
from ..data.images import pillow_pixels, read_image, with_channels
from ..data.picture_batches import batch_size, in_groups
from ..data.sequences import fed_back, free_inputs, with_state
from ..data.tokens import open_tokenizer, text_inputs
from ..records.contract import TOKENIZER, Audio
from ..records.errors import InputError
from ..records.manifest import read_artifact
from .decoding.predict import Decoder, predict_pictures, predict_sample
from .decoding.restore import restore
from .decoding.sounds import predict_sound
from .formats import open_runner
from .options import harmless
from .runtimes.runner import Runner, named_shape, takes_shapes


class Model:
    def __init__(self, runner: Runner, decoder: Decoder | None = None, tokenizer_json: bytes = b"") -> None:
        self.runner, self._decoder, self._tokenizer_json = runner, decoder, tokenizer_json
        self.contract = runner.contract

    @property
    def labels(self) -> list[str] | None:
        return self.contract.labels

    @property
    def input_names(self) -> list[str]:
        return self.runner.input_names

    @property
    def output_names(self) -> list[str]:
        return self.runner.output_names

    @property
    def metadata(self) -> dict[str, str]:
        return self.runner.metadata

    @property
    def provider(self) -> str:
        return self.runner.describe()["provider"]

    @cached_property
    def tokenizer(self) -> Any:
        """A text model's `tokenizers.Tokenizer`, which pads and cuts to the model's length. Any other has None."""
        return open_tokenizer(self._tokenizer_json, self.contract) if self.contract.text else None

    def run(self, *inputs: Any, decode: bool = True) -> list[np.ndarray]:
        """What the source model would give for these inputs: one array each, a list of them, or a dict by name.

        With `decode=False`, a raw head's outputs come as the file computes them.
        """
        arrays, count = self._arrange(inputs)
        results = []
        for sample in zip(*(np.split(array, count) if count > 1 else [array] for array in arrays), strict=True):
            outputs = self.runner.run(sample, before_tail=not decode)
            results.append(restore(outputs, self.contract) if decode else outputs)
        if count == 1:
            return results[0]
        return [np.concatenate([np.atleast_1d(part) for part in parts]) for parts in zip(*results, strict=True)]

    def stream(self, steps: Iterable[Any]) -> Iterator[list[np.ndarray]]:
        """Yields each step's outputs, as `run` gives them, with the state fed back. Each call starts from zeros.

        A step holds the other inputs: an array, a tuple or a dict by name. The first may name a state to start from.
        """
        if not self.contract.state:
            raise InputError(
                "stream() needs a model that was built with model.state={INPUT:OUTPUT}. Build it again with that key, "
                "or use run()."
            )
        free, outputs = free_inputs(self.contract), list[np.ndarray]()
        for number, step in enumerate(steps):
            named = [t for t in self.contract.inputs if t in free or (isinstance(step, Mapping) and t.name in step)]
            if isinstance(step, tuple | list) and len(step) > len(free):
                raise InputError(f"Step {number} has {len(step)} parts. Give only {[tensor.name for tensor in free]}.")
            source = [replace(t, shape=t.source_shape, dtype="float32" if t.scale else t.dtype) for t in named]
            if len(samples := samples_in(step, source, f"Step {number}")) != 1:
                raise InputError(f"Step {number} holds {len(samples)} samples. Give one step at a time.")
            inputs = with_state(dict(zip((t.name for t in named), samples[0].inputs, strict=True)), self.contract)
            outputs = self.run(fed_back(inputs, outputs, self.contract) if number else inputs)
            yield [output.copy() for output in outputs]

    def predict(
        self, images: Any, *, min_score: float = 0.25, iou: float | None = None, max_results: int | None = None
    ) -> dict[str, list[np.ndarray]]:
        """Returns for each key a list with an entry per sample. It takes one sample, or a list of them.

        A picture is a path, or an RGB uint8 array of any size. A text is a string, or in a list also a pair of
        strings. A sound is a path, or a float array at the model's rate.
        """
        contract, how = self.contract, self.contract.preprocessing
        if not (contract.text or contract.audio) and (how is None or len(contract.inputs) > 1):
            raise InputError(
                "This model has no predict(), since its recipe does not say how to preprocess a picture or a sound for "
                "it. Pass preprocessed arrays to run(), or build it again with a preset such as input=unit for "
                "pictures, or with input.sample_rate for sound."
            )
        if not self._decoder and (name := (self.contract.decoder or {}).get("function")):
            raise InputError(
                "This model was built with your own decoder, and an output folder holds no code. Import your function, "
                f"and pass it to load() as decoder={name}."
            )
        results: dict[str, list[np.ndarray]] = {}
        for group in in_groups(_as_batch(images), batch_size(contract)):
            if how:
                pictures = [_as_pixels(image, how.channels) for image in group]
                found = predict_pictures(pictures, self.run, contract, min_score, iou, max_results, self._decoder)
            elif audio := contract.audio:
                found = [predict_sound(_as_wave(group[0], audio), self.run, contract, max_results, self._decoder)]
            else:
                outputs = self.run(text_inputs(_as_texts(group[0]), self.tokenizer, contract))
                found = [predict_sample(outputs, contract, None, min_score, iou, max_results, self._decoder)]
            for key, value in (item for own in found for item in own.items()):
                results.setdefault(key, []).append(value)
        return results

    def _arrange(self, inputs: tuple[Any, ...]) -> tuple[list[np.ndarray], int]:
        """The arrays in order, and how many samples they hold."""
        expected = self.contract.inputs
        given: Any = inputs[0] if len(inputs) == 1 else inputs
        if isinstance(given, Mapping):
            given = [given[tensor.name] for tensor in expected if tensor.name in given]
        elif not isinstance(given, list | tuple) or not all(hasattr(item, "shape") for item in given):
            given = [given]
        arrays = [np.asarray(item) for item in given]
        if self.contract.dynamic_axes and len(arrays) == len(expected) and takes_shapes(self.contract, arrays):
            return arrays, 1
        count = len(arrays[0]) if arrays and arrays[0].ndim and expected[0].source_shape[:1] == [1] else 1
        shapes = [[side * count for side in t.source_shape[:1]] + t.source_shape[1:] for t in expected]
        if not count or [list(array.shape) for array in arrays] != shapes:
            wanted = ", ".join(f"{tensor.name} {named_shape(tensor, self.contract)}" for tensor in expected)
            raise InputError(
                f"The model takes {wanted}, in the original model's axis order, but was given "
                f"{[a.shape for a in arrays]}."
            )
        return arrays, count


def load(
    out: str | os.PathLike[str],
    target: str,
    *,
    twin: bool = False,
    threads: int | None = None,
    decoder: Decoder | None = None,
    **options: Any,
) -> Model:
    """`twin` picks the CPU twin of an NPU artifact. ONNX takes `providers` and `session_options`; TensorFlow, `gpu`."""
    if decoder is not None and not callable(decoder):
        raise InputError(f"decoder={decoder!r} is not a function. Import yours, and pass the function itself.")
    artifact = read_artifact(Path(out), target, twin=twin)
    contract, path = artifact.contract, Path(out) / artifact.path
    recorded, left_out = harmless(artifact.runtime_options or {})
    runner = open_runner(artifact.format, path, contract, threads, **{**recorded, **options})
    notes = [f"{target} failed verification."] if artifact.verification.has_failed else []
    notes += [
        f"For safety, load() does not take {', '.join(names)} from a manifest. To use that, pass it yourself in "
        f"{option}=."
        for option, names in left_out.items()
        if names and option not in options
    ]
    for message in (*notes, *runner.warnings):
        warnings.warn(message, stacklevel=2)
    return Model(runner, decoder, (Path(out) / TOKENIZER).read_bytes() if contract.text else b"")


def _as_batch(images: Any) -> list[Any]:
    if isinstance(images, Mapping) and len(images) == 1:
        (images,) = images.values()
    is_stack = isinstance(images, np.ndarray) and (images.ndim == 4 or (images.ndim > 0 and images.dtype.kind in "UO"))
    return list(images) if is_stack or isinstance(images, list | tuple) else [images]


def _as_texts(sample: Any) -> list[str]:
    texts = list(sample) if isinstance(sample, list | tuple) else [sample]
    if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"predict() takes a string, or a list of strings or of pairs of them, not {sample!r:.60}.")
    return texts


def _as_wave(sample: Any, audio: Audio) -> np.ndarray:
    if isinstance(sample, str | os.PathLike):
        return read_sound(Path(sample), audio)
    wave = np.asarray(sample)
    if wave.dtype.kind != "f" or wave.ndim not in (1, 2) or (wave.ndim == 2 and wave.shape[0] < wave.shape[1]):
        raise InputError(
            f"predict() takes paths, or float arrays of [frames] or [frames, channels] at {audio.sample_rate} Hz, "
            f"not {wave.dtype} {wave.shape}."
        )
    return fit_channels((wave[:, None] if wave.ndim == 1 else wave).astype(np.float32), audio, "The sound")


def _as_pixels(image: Any, channels: int) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), channels)
    if hasattr(image, "getbands"):  # as an array, a palette or CMYK image would pass for grey or RGBA
        return with_channels(pillow_pixels(image), channels)
    pixels = np.asarray(image)
    if (
        pixels.dtype not in (np.uint8, np.uint16)
        or pixels.ndim not in (2, 3)
        or np.atleast_3d(pixels).shape[2] not in (1, 3, 4)
        or not pixels.size
    ):
        raise InputError(
            "predict() takes paths, or uint8 arrays of height x width x 3 (or uint16), "
            f"not {pixels.dtype} {pixels.shape}."
        )
    return with_channels(np.atleast_3d(pixels), channels)
