"""Reads .npy and .npz files a row at a time, so that memory stays flat and nothing is ever unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..records.errors import InputError
from .lfs import refuse_lfs_pointer

MAX_READ_BYTES = 2**30
SOLE_KEY = "arr_0"  # the key of a .npy file's array, which is also what np.savez calls an unnamed one


class StoredArray:
    """An array of which only the header has been read."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._column_major, self.dtype = read_header(stream)
        self.path = path
        self._stream, self._start = stream, stream.tell()
        self._whole: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> np.ndarray:
        return self._read_block(0, self.shape)

    def read_row(self, row: int) -> np.ndarray:
        if not self._column_major:
            return self._read_block(row, self.shape[1:])
        if self._whole is None:  # a row's values are scattered over the whole file
            self._whole = self.read()
        return np.array(self._whole[row], order="C")

    def _read_block(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        if self.dtype.kind not in "biuf":
            raise InputError(f"{self.path} holds {self.dtype} values, not real numbers. Save a plain numeric array.")
        length = math.prod(shape) * self.dtype.itemsize
        if length > MAX_READ_BYTES:
            raise InputError(
                f"{self.path} needs {length:,} bytes at once, above the limit of {MAX_READ_BYTES:,}. "
                "Save one sample per row, with np.ascontiguousarray."
            )
        with _explain_damage(self.path):
            self._stream.seek(self._start + index * length)
            if len(raw := self._stream.read(length)) < length:
                raise EOFError("it ends early")
            values = np.frombuffer(raw, self.dtype).reshape(shape, order="F" if self._column_major else "C")
        return values.astype(self.dtype.newbyteorder("="), order="C")


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    refuse_lfs_pointer(path)
    with ExitStack() as stack:
        with _explain_damage(path):
            file = stack.enter_context(path.open("rb"))
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            streams: dict[str, IO[bytes]] = {SOLE_KEY: file}
            if is_archive:
                archive = stack.enter_context(zipfile.ZipFile(file))
                members = [member for member in archive.namelist() if member.endswith(".npy")]
                streams = {member[:-4]: stack.enter_context(archive.open(member)) for member in members}
            arrays = {key: StoredArray(stream, path) for key, stream in streams.items()}
        if not arrays:
            raise InputError(f"{path} holds no arrays. Save it with np.save or np.savez.")
        yield arrays


@contextmanager
def _explain_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read arrays from {path}: {cause}. Save it again with np.save or np.savez.") from None
