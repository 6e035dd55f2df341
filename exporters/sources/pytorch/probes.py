"""What a module computes on noise and on samples, in a form that tells whether another module is the same."""

import random
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ...data.preprocessing import noise
from ...records.contract import Tensor
from .loaded import flatten

Sample = dict[str, np.ndarray]  # by input; an input that it lacks gets noise
Fingerprint = list[list[float]]  # some values of each output
_GAINS = (1e-3, 255, 1e5)  # of noise, to reach limits that the module may have
_MOST_SAMPLES, _MOST_VALUES = 1000, 2**22


def choose_samples(samples: Iterable[Sample]) -> list[Sample]:
    """All of a small set. Of a large one, a seeded draw, and the samples with the lowest and the highest values."""
    lots, drawn, extremes = random.Random(0), list[Sample](), dict[tuple[str, int], tuple[float, Sample]]()
    for count, sample in enumerate(samples):
        if count < min(_MOST_SAMPLES, _MOST_VALUES // sum(array.size for array in sample.values())):
            drawn.append(sample)
        elif (place := lots.randrange(count + 1)) < len(drawn):
            drawn[place] = sample
        for name, array in sample.items():
            for sign, value in ((1, float(array.max())), (-1, -float(array.min()))):
                if (name, sign) not in extremes or value > extremes[name, sign][0]:
                    extremes[name, sign] = value, sample
    return list({id(sample): sample for sample in [*drawn, *(sample for _, sample in extremes.values())]}.values())


def outputs_of(module: torch.nn.Module, inputs: list[Tensor], sample: Sample | None = None) -> list[np.ndarray]:
    arrays = [(sample or {}).get(tensor.name, array) for tensor, array in zip(inputs, noise(inputs, 0), strict=True)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        return [tensor.numpy() for _, tensor in flatten(module(*map(torch.tensor, arrays)))]


def fingerprints(module: torch.nn.Module, inputs: list[Tensor], samples: list[Sample]) -> Iterator[Fingerprint]:
    """On plain noise first, where the module has to run. Elsewhere, raising is one more thing that it may do."""
    yield _fingerprint(outputs_of(module, inputs))
    floats = {t.name: array for t, array in zip(inputs, noise(inputs, 1), strict=True) if array.dtype.kind == "f"}
    for sample in [*samples, *({name: array * gain for name, array in floats.items()} for gain in _GAINS)]:
        try:
            yield _fingerprint(outputs_of(module, inputs, sample))
        except Exception:
            yield []


def are_close(want: Fingerprint, have: Fingerprint) -> bool:
    return list(map(len, want)) == list(map(len, have)) and all(
        np.allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=0))
        for expected, found in zip(want, have, strict=True)
    )


def _fingerprint(outputs: list[np.ndarray]) -> Fingerprint:
    """Values at even steps, and the total size of them all."""
    finite = [np.nan_to_num(output.ravel().astype(float), posinf=0, neginf=0) for output in outputs]
    return [part.tolist() for values in finite for part in (values[:: values.size // 251 + 1], abs(values).sum()[None])]
