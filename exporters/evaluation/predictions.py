"""A file of per-sample predictions, written and read as a stream.

Each sample is a line of JSON that describes its arrays, followed by their bytes. A closing line marks the file
as complete.
"""

import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from ..records.errors import InputError

Prediction = dict[str, np.ndarray]

_HEADER = b"edgebake predictions 1\n"
_FOOTER = b"end\n"


class PredictionWriter:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> Self:
        self._file = self._path.open("wb")
        self._file.write(_HEADER)
        return self

    def add(self, prediction: Prediction) -> None:
        arrays = {key: np.asarray(prediction[key]) for key in sorted(prediction)}
        blocks = {key: _pack(array) for key, array in arrays.items()}
        entries = [[key, array.dtype.str, array.shape, len(blocks[key])] for key, array in arrays.items()]
        self._file.write(json.dumps(entries).encode() + b"\n")
        self._file.writelines(blocks.values())

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._file:
            if error_type is None:
                self._file.write(_FOOTER)


def read_predictions(path: Path) -> Iterator[Prediction]:
    try:
        with path.open("rb") as file:
            if file.readline(len(_HEADER)) != _HEADER:
                raise ValueError("unknown format")
            while (line := file.readline()) != _FOOTER:
                if not line:
                    raise ValueError("it ends early")
                yield {key: _unpack(file, *layout) for key, *layout in json.loads(line)}
    except (OSError, ValueError, TypeError, zlib.error) as error:
        raise InputError(f"Cannot read predictions from {path}: {error}. Delete it and build again.") from None


def _pack(array: np.ndarray) -> bytes:
    """Masks and class maps shrink a hundredfold; floats would barely shrink, so they are left alone."""
    if array.dtype.kind not in "biuf":
        raise TypeError(f"predictions hold real numbers, not {array.dtype}")
    if array.dtype.kind == "f":
        return array.tobytes()
    return zlib.compress((np.packbits(array) if array.dtype.kind == "b" else array).tobytes(), 1)


def _unpack(file: IO[bytes], dtype: Any, shape: list[int], length: int) -> np.ndarray:
    dtype, block = np.dtype(dtype), file.read(length)
    if dtype.kind != "f":
        block = zlib.decompress(block)
    if dtype.kind == "b":
        return np.unpackbits(np.frombuffer(block, np.uint8), count=math.prod(shape)).view(bool).reshape(shape)
    return np.frombuffer(block, dtype).reshape(shape).copy()
