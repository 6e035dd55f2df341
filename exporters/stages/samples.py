"""Reads every sample once, so that bad data stops the build before anything is converted."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgebake.contract import Contract
from edgebake.data.arrays import count_rows, read_rows
from edgebake.data.generated import as_inputs
from edgebake.data.images import read_image
from edgebake.data.preprocessing import fit, noise
from edgebake.data.samples import PICTURE
from edgebake.data.selection import select
from edgebake.errors import InputError
from edgebake.files import write_json
from edgebake.job import Job
from edgebake.sources.user_code import UserCode

_Sample = tuple[dict[str, Any], list[np.ndarray]]


def prepare(job: Job) -> None:
    contract = Contract.read(job.inputs["contract"])
    kind, origin = job.params["kind"], job.params["origin"]
    if origin == "fallback":
        kind = "images" if _takes_pictures(contract) else "noise" if job.params["noise"] else "none"
        origin = "sample photos" if kind == "images" else kind
    readers = {"images": _pictures, "arrays": _rows, "function": _generated, "noise": _noise}
    index = []
    with (job.out / "samples.bin").open("wb") as stream:
        for description, arrays in readers[kind](job, contract) if kind != "none" else ():
            stream.write(bytes([PICTURE if kind == "images" else len(arrays)]))
            digest = hashlib.sha256()
            for array in arrays:
                np.save(stream, array)
                digest.update(array.tobytes())
            index.append(description | {"digest": digest.hexdigest()[:24]})
    rows = count_rows(_files(job)) if kind == "arrays" else None
    write_json(job.out / "index.json", {"origin": origin, "rows": rows, "samples": index})


def _files(job: Job) -> list[Path]:
    return list(job.group("sample").values())


def _takes_pictures(contract: Contract) -> bool:
    return contract.preprocessing is not None and len(contract.inputs) == 1


def _pictures(job: Job, contract: Contract) -> Iterator[_Sample]:
    if not contract.preprocessing or not _takes_pictures(contract):
        shapes = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in contract.inputs)
        raise InputError(
            f"The data are images, but the model takes {shapes}. Give .npy or .npz arrays with a row per sample and "
            "a key per input. If the model takes one channel-last picture, set input.layout=nhwc."
        )
    for name, path in job.group("sample").items():
        image = read_image(path, contract.preprocessing.channels)
        yield {"name": name, "size": image.shape[:2]}, [fit(image, contract.preprocessing)]


def _rows(job: Job, contract: Contract) -> Iterator[_Sample]:
    files = _files(job)
    rows = select(count_rows(files), job.params["count"], job.params["avoiding"])
    if not rows:
        raise InputError(f"{files[0]} has no rows. Give arrays with one sample per row.")
    shapes = {tensor.name: tensor.shape for tensor in contract.inputs}
    for row, arrays in zip(rows, read_rows(files, rows, shapes), strict=True):
        typed = zip(arrays, contract.inputs, strict=True)
        cast = [array.astype("float32" if "float" in tensor.dtype else tensor.dtype) for array, tensor in typed]
        yield {"name": f"row {row}", "row": row}, cast


def _generated(job: Job, contract: Contract) -> Iterator[_Sample]:
    """Samples past those that calibrate are held out. If there are none, the first ones serve again."""
    count, found = job.params["count"], False
    with UserCode(job) as code:
        function = code.function(job.params["function"], "function")
        for start in dict.fromkeys([job.params["avoiding"], 0]):
            with code.running("calibration.function"):
                for row, sample in enumerate(itertools.islice(function(), start, start + count), start):
                    found = True
                    yield {"name": f"sample {row}", "row": row}, as_inputs(sample, contract.inputs, row)
            if found:
                return
    raise InputError("calibration.function gave no samples. Make it yield arrays.")


def _noise(job: Job, contract: Contract) -> Iterator[_Sample]:
    for seed in range(1, 9):
        yield {"name": f"noise {seed}"}, noise(contract.inputs, seed)
