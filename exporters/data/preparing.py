"""Reads every sample once, so that bad data stops the build before anything is converted."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from ..engine.stage import Job
from ..engine.user_code import UserCode
from ..records.contract import Contract
from ..records.errors import InputError
from ..records.files import write_json
from ..records.samples import Choice, Sample, SampleIndex, SampleKind
from .arrays import as_input, count_rows, read_rows
from .audio_samples import sound_samples
from .batches import Labelled
from .images import read_image
from .loaders import draw, draw_steps, seeded
from .picture_batches import with_one_picture
from .preprocessing import fit
from .samples import noise_inputs, write_sample
from .saved import read_saved, write_arrays
from .scaling import require_scaled_so, require_scaling
from .selection import select
from .sequences import array_steps, free_inputs, picture_steps, with_state
from .text_samples import count_texts, text_samples

_SENSOR_NOISE = 8  # grey levels
_Sample = tuple[Sample, list[np.ndarray]]


def prepare(job: Job, choice: Choice) -> None:
    contract, kind, origin = with_one_picture(Contract.read(job.inputs["contract"])), choice.kind, choice.origin
    if choice.otherwise and not _takes_pictures(contract):
        kind = origin = choice.otherwise
    if kind == SampleKind.images:
        if contract.text or contract.audio:
            takes = "text. Give a file with one text on each line" if contract.text else "sound. Give WAV or FLAC files"
            raise InputError(f"The samples of {origin} are pictures, but the model takes {takes}.")
        require_scaling(contract, "The samples are pictures")
    readers = {"images": _pictures, "arrays": _rows, "text": text_samples, "audio": sound_samples, "noise": _noise}
    is_object = kind in (SampleKind.dataset, SampleKind.saved, SampleKind.function)
    read = _from_objects if is_object else readers.get(kind)
    if contract.state and kind in (SampleKind.images, SampleKind.arrays):
        read = _steps
    index, free, extremes = [], free_inputs(contract), list[np.ndarray]()
    (job.out / "labels.bin").touch()
    with (job.out / "samples.bin").open("wb") as stream:
        for sample, arrays in read(job, contract, choice) if read else ():
            write_sample(stream, arrays, is_picture=read is _pictures)
            own = (array for array, tensor in zip(arrays, contract.inputs, strict=True) if tensor in free)
            digest = hashlib.sha256(b"".join(array.tobytes() for array in own))
            index.append(msgspec.structs.replace(sample, digest=digest.hexdigest()[:24]))
            if contract.preprocessing:
                low, high = extremes or (arrays[0], arrays[0])
                extremes = [np.minimum(low, arrays[0]), np.maximum(high, arrays[0])]
    if extremes and contract.preprocessing and kind not in (SampleKind.images, SampleKind.noise):
        require_scaled_so(extremes[0], extremes[1], contract.preprocessing, origin)
    are_alike = read is _pictures and _are_alike(extremes[0], extremes[1])
    rows = (
        count_rows(_files(job)) if kind == SampleKind.arrays else count_texts(job) if kind == SampleKind.text else None
    )
    write_json(
        job.out / "index.json", SampleIndex(origin, rows, index, choice.keeps_outputs, choice.is_scored, are_alike)
    )


def _are_alike(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether no pixel of these 8-bit pictures, but for a few faulty ones, differs by more than a sensor's noise."""
    return low.dtype == np.uint8 and bool(np.quantile(high - low, 0.999) <= _SENSOR_NOISE)


def _files(job: Job) -> list[Path]:
    return list(job.group("sample").values())


def _takes_pictures(contract: Contract) -> bool:
    return contract.preprocessing is not None and len(contract.inputs) == 1


def _pictures(job: Job, contract: Contract, choice: Choice) -> Iterator[_Sample]:
    if not contract.preprocessing or not _takes_pictures(contract):
        shapes = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in contract.inputs)
        raise InputError(
            f"The samples are images, but the model takes {shapes}, which is not a single picture with 1, 3 or 4 "
            "channels. Save preprocessed samples with one row per sample, as a .npy file, or as an .npz file with one "
            "array for each input."
        )
    for name, path in job.group("sample").items():
        image = read_image(path, contract.preprocessing.channels)
        yield Sample(name, list(image.shape[:2])), [fit(image, contract.preprocessing)]


def _rows(job: Job, contract: Contract, choice: Choice) -> Iterator[_Sample]:
    files = _files(job)
    rows = select(count_rows(files), choice.count, choice.avoiding, holds_out=choice.holds_out)
    if not rows:
        raise InputError(f"{files[0]} has no rows. Give arrays with one sample per row.")
    shapes = {tensor.name: tensor.shape for tensor in contract.inputs}
    for row, arrays in zip(rows, read_rows(files, rows, shapes), strict=True):
        yield Sample(f"row {row}", row=row), list(map(as_input, arrays, contract.inputs))


def _steps(job: Job, contract: Contract, choice: Choice) -> Iterator[_Sample]:
    read = picture_steps if choice.kind == SampleKind.images else array_steps
    for sample, given in itertools.islice(read(job.group("sample"), contract, choice), _most_steps(choice)):
        yield sample, with_state(given, contract)


def _most_steps(choice: Choice) -> int | None:
    return None if choice.whole_sequences else choice.count


def _from_objects(job: Job, contract: Contract, choice: Choice) -> Iterator[_Sample]:
    """Also writes the labels that come with them."""
    names = [tensor.name for tensor in free_inputs(contract)]
    with (job.out / "labels.bin").open("wb") as labels:
        for drawn in (_saved if choice.kind == SampleKind.saved else _drawn)(job, contract, choice):
            write_arrays(labels, drawn.label)
            sample = Sample(f"sample {drawn.number}", row=drawn.number, step=drawn.step if contract.state else None)
            yield sample, with_state(dict(zip(names, drawn.inputs, strict=True)), contract)


def _saved(job: Job, contract: Contract, choice: Choice) -> Iterator[Labelled]:
    if contract.state:
        return itertools.islice(read_saved(job.inputs["saved"]), _most_steps(choice))
    total = sum(1 for _ in read_saved(job.inputs["saved"]))
    chosen = set(select(total, choice.count, choice.avoiding, holds_out=choice.holds_out))
    return (sample for position, sample in enumerate(read_saved(job.inputs["saved"])) if position in chosen)


def _drawn(job: Job, contract: Contract, choice: Choice) -> Iterator[Labelled]:
    key, inputs = choice.origin, free_inputs(contract)
    if choice.dataset:
        import torch  # noqa: F401 (so that it is seeded)
    with UserCode(job) as code, seeded():
        source = (
            code.instantiate(choice.dataset, key) if choice.dataset else code.function(str(choice.function), "function")
        )
        with code.running(key):
            source = source if choice.dataset else source()
            if contract.state:
                yield from draw_steps(source, inputs, key, _most_steps(choice))
            else:
                yield from draw(source, inputs, key, choice.count, choice.avoiding, choice.holds_out)


def _noise(job: Job, contract: Contract, choice: Choice) -> Iterator[_Sample]:
    """Every other sample is positive, since a model may take a root or a logarithm."""
    for seed in range(1, 9):
        arrays = [array if seed % 2 else np.abs(array) for array in noise_inputs(contract, seed)]
        yield Sample(f"noise {seed}", step=seed - 1 if contract.state else None), arrays
