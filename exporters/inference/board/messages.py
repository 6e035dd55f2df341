"""The messages that the host and a board exchange: a line of JSON, and then the bytes that it announces.

Both sides run this code, so it has to run on Python 3.7.
"""

import json
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np

MARK = b"\x02edgebake "  # starts a message, so that a login banner or a wrapper's own output can be passed over
LONGEST_LINE = 2**26


def write_message(stream: IO[bytes], header: dict[str, Any], parts: Sequence[bytes] = ()) -> None:
    stream.write(MARK + json.dumps(dict(header, sizes=[len(part) for part in parts])).encode() + b"\n")
    for part in parts:
        stream.write(part)
    stream.flush()


def read_header(stream: IO[bytes], passed_over: Any) -> dict[str, Any]:
    """Returns the next message's JSON, and appends what precedes it to `passed_over`. Raises EOFError at the end."""
    for line in iter(lambda: stream.readline(LONGEST_LINE), b""):
        before, mark, header = line.partition(MARK)
        passed_over.append(before[-1000:])
        if mark and header.endswith(b"\n"):
            return json.loads(header)
    raise EOFError


def read_parts(stream: IO[bytes], header: dict[str, Any]) -> list[bytes]:
    parts = [stream.read(size) for size in header["sizes"]]
    if [len(part) for part in parts] != header["sizes"]:
        raise EOFError
    return parts


def pack_arrays(arrays: Iterable[tuple[str, np.ndarray]]) -> tuple[list[Any], list[bytes]]:
    """Returns what a header says of these named arrays, and their bytes."""
    arrays = list(arrays)
    return [[name, array.dtype.str, array.shape] for name, array in arrays], [array.tobytes() for _, array in arrays]


def unpack_arrays(layouts: list[Any], parts: list[bytes]) -> dict[str, np.ndarray]:
    pairs = zip(layouts, parts, strict=True)
    return {name: np.frombuffer(part, dtype).reshape(shape).copy() for (name, dtype, shape), part in pairs}
