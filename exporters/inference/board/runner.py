"""A board as a runner like any other."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from ...records.board import Board
from ...records.contract import Contract
from ...records.errors import FileRefused, NotRunnable, StageError
from ...records.files import plain
from ...records.verdict import RunTimes
from ..runtimes.costs import FEWEST_TIMED_RUNS, WARM_UP_RUNS
from ..runtimes.litert import refuse_flex_ops
from ..runtimes.runner import Runner, file_name
from .connection import Connection, Message, printable
from .messages import pack_arrays, unpack_arrays

_STARTS_AGAIN = (
    "The command of device.python does not pass its arguments on to Python, so it was started anew for each sample. "
    'To save that time, end it with python3 "$@".'
)
_WHICH_LIBRARY = "Check too that the board's libedgetpu was built for its interpreter: docs/devices.md lists the pairs."


def find_board(words: Sequence[str], timeout: float, edgetpu: bool) -> Board:
    """Asks the board what it is. It sends all at once, which works with any command that starts Python."""
    requests = [Message({"do": "start", "edgetpu": edgetpu}), Message({"do": "describe"})]
    with Connection(words, timeout, requests) as connection, _blaming_libedgetpu(edgetpu):
        replies = [connection.receive() for _ in requests]
    board = msgspec.convert(replies[-1].header, Board)
    return msgspec.structs.replace(board, name=printable(board.name))


@contextlib.contextmanager
def _blaming_libedgetpu(is_used: bool) -> Iterator[None]:
    try:
        yield
    except StageError as error:
        raise type(error)(f"{error} {_WHICH_LIBRARY}" if is_used else str(error)) from None


class BoardRunner(Runner):
    """Runs a TFLite file on the board, with its front and tail. It is connected from `open` until `with` ends."""

    def __init__(
        self, words: Sequence[str], timeout: float, board: Board, contract: Contract, model: Path, beside: Path | None
    ) -> None:
        super().__init__(contract)
        self._words, self._timeout, self._board = words, timeout, board
        self._model, self._beside = model, beside or model.parent
        self._held = contextlib.ExitStack()
        self._connection: Connection | None = None
        self._opening: list[Message] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def open(self, threads: int) -> Self:
        """Sends the files. Raises NotRunnable if the board lacks their device, and FileRefused if it refuses them."""
        if self._board.lacks:
            raise NotRunnable(self._board.lacks)
        contract = self.contract
        files = [(contract.of(piece), self._beside / Path(piece.file).name) for piece in contract.pieces]
        files.insert(main := int(bool(contract.front)), (contract.of(contract.body), self._model))
        contents = [path.read_bytes() for _, path in files]
        for content in contents:
            refuse_flex_ops(content)
        edgetpu = self._board.runtime["provider"] == "edgetpu"
        load = {"do": "load", "contracts": plain([own for own, _ in files]), "main": main, "threads": threads}
        opening = [Message({"do": "start", "edgetpu": edgetpu}), Message(load, contents)]
        if self._board.is_interactive:
            self._connection = self._held.enter_context(Connection(self._words, self._timeout))
        else:
            self.warnings.append(_STARTS_AGAIN)
        with _blaming_libedgetpu(edgetpu):
            loaded, self._opening = self._ask(*opening).header, opening
        if refusal := loaded.get("refusal"):
            raise FileRefused(f"The board's TFLite interpreter cannot load the file. {printable(refusal)}")
        self.warnings += [f"On the board, XNNPACK cannot prepare this file: {why}" for why in loaded["without_xnnpack"]]
        return self

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        reply = self._ask(self._invocation(inputs))
        return unpack_arrays(reply.header["arrays"], list(reply.parts))

    def time(self, inputs: list[np.ndarray], runs: int, seconds: float) -> RunTimes:
        """Has the board time its own runs, so that the connection does not count."""
        start = time.monotonic()
        self.invoke(inputs)
        expected = 2 * (WARM_UP_RUNS + FEWEST_TIMED_RUNS) * (time.monotonic() - start) + seconds
        request = Message({"do": "time", "runs": runs, "seconds": seconds, "takes_seconds": expected})
        times = self._ask(self._invocation(inputs), request).header
        return RunTimes(times["latency_ms"], times["latency_range_ms"], times["memory_bytes"], is_on_board=True)

    def describe(self) -> dict[str, str]:
        return self._board.runtime

    def _invocation(self, inputs: list[np.ndarray]) -> Message:
        layouts, parts = pack_arrays(zip(map(file_name, self.contract.inputs), inputs, strict=True))
        return Message({"do": "invoke", "arrays": layouts, "outputs": [*map(file_name, self.contract.outputs)]}, parts)

    def _ask(self, *requests: Message) -> Message:
        """Returns the reply to the last of these requests."""
        if not self._connection:
            with Connection(self._words, self._timeout, every := [*self._opening, *requests]) as connection:
                return [connection.receive(request) for request in every][-1]
        for request in requests:
            self._connection.send(request)
            reply = self._connection.receive(request)
        return reply
