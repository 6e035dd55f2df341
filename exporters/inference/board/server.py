"""The program that runs on a board. It answers the host's requests, and keeps everything in memory.

It is gathered into one text with all that it imports, as infer.py is. So it has to run on Python 3.7, with NumPy and a
TFLite interpreter alone.
"""

import contextlib
import faulthandler
import io
import os
import platform
import sys
from types import SimpleNamespace
from typing import Any

from ...records.errors import EdgebakeError, StageError
from ..runtimes.costs import memory_growth, resident_bytes, time_runs
from ..runtimes.edgetpu import open_device
from ..runtimes.interpreters import describe_interpreter
from ..runtimes.litert import TfliteFile, invoke_chain, open_interpreter
from .identity import board_fingerprint, board_name
from .messages import pack_arrays, read_header, read_parts, unpack_arrays, write_message


class Session:
    """Each public method answers one kind of request. It takes that request, and returns a header and its parts."""

    def start(self, request: dict[str, Any], parts: list[bytes]) -> Any:
        """Loads the runtime."""
        delegate, reason = open_device() if request["edgetpu"] else (None, None)
        self.lacks: str | None = reason
        self.delegates = [delegate] if delegate else []
        self.runtime = describe_interpreter(request["edgetpu"])
        self.runtime.update(provider="edgetpu" if delegate else "cpu", python=platform.python_version())
        self.memory_before = resident_bytes()
        return {}, []

    def describe(self, request: dict[str, Any], parts: list[bytes]) -> Any:
        found = {"name": board_name(), "runtime": self.runtime, "fingerprint": board_fingerprint(), "lacks": self.lacks}
        return dict(found, is_interactive=bool(sys.flags.interactive)), []

    def load(self, request: dict[str, Any], parts: list[bytes]) -> Any:
        """Opens the model's files. A refusal is an answer, since the same runtime would refuse them again."""
        if self.lacks:
            raise StageError(self.lacks)
        self.chain, warnings = [], []
        for position, (fields, content) in enumerate(zip(request["contracts"], parts, strict=True)):
            piece: Any = SimpleNamespace(**fields)
            piece.inputs, piece.outputs = ([SimpleNamespace(**t) for t in fields[key]] for key in ("inputs", "outputs"))
            delegates = self.delegates if position == request["main"] else []
            try:
                interpreter, without_xnnpack = open_interpreter(content, request["threads"], delegates)
            except (StageError, RuntimeError, ValueError) as error:
                if delegates:  # the Edge TPU may only be busy
                    raise
                return {"refusal": " ".join(str(error).split())[:400]}, []
            warnings += [without_xnnpack] if without_xnnpack else []
            self.chain.append((piece, TfliteFile(interpreter, piece)))
        return {"without_xnnpack": warnings}, []

    def invoke(self, request: dict[str, Any], parts: list[bytes]) -> Any:
        self.fed = unpack_arrays(request["arrays"], parts)
        arrays = invoke_chain(self.chain, self.fed)
        layouts, outputs = pack_arrays((name, arrays[name]) for name in request["outputs"] if name in arrays)
        return {"arrays": layouts}, outputs

    def time(self, request: dict[str, Any], parts: list[bytes]) -> Any:
        """Times further runs on the last inputs."""
        times = time_runs(lambda: invoke_chain(self.chain, self.fed), request["runs"], request["seconds"])
        return dict(times, memory_bytes=memory_growth(self.memory_before)), []


def serve(given: bytes) -> None:
    """Answers the requests that are `given`, or else those on standard input, until they end."""
    replies, session = os.fdopen(os.dup(1), "wb"), Session()
    os.dup2(2, 1)  # runtimes print from C++ too
    requests = io.BytesIO(given) if given else sys.stdin.buffer
    write_message(replies, {})
    with contextlib.suppress(EOFError):
        while True:
            request = read_header(requests, [])
            parts = read_parts(requests, request)
            # By then the host has given up, and a process that hangs would keep the board's memory and its Edge TPU.
            faulthandler.dump_traceback_later(request["patience"] + 5, exit=True)
            try:
                answer = getattr(session, request["do"])(request, parts)
            except Exception as error:  # each runtime has error types of its own
                kind = "" if isinstance(error, EdgebakeError) else f"{type(error).__name__}: "
                answer = {"error": kind + str(error)}, []
            faulthandler.cancel_dump_traceback_later()
            write_message(replies, *answer)
