"""The host's end of a conversation with a board: one run of the command that `device.python` gives."""

import contextlib
import io
import os
import re
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import PurePath
from typing import IO, Any, NamedTuple, Self

from ...records.errors import BoardError, StageError
from ...records.processes import ProcessTree, signal_name
from .messages import read_header, read_parts, write_message
from .program import first_line

# With -i, Python runs a line without waiting for the end of its input. Unlike the text of a -c, these words stay the
# same whether or not a shell on the way reads them again, as ssh's does.
_FLAGS = ("-B", "-i")
_PIECE_BYTES = 2**15
_SECONDS_TO_END = 2
_PROMPTS = re.compile(r'>>> |^(Python \d.* on \w+|Python \d.*\) *|\[.*\] on \w+|Type "help".*)$', re.MULTILINE)
_NEEDS = (
    "The command has to start Python 3.7 or later, with NumPy and a TFLite interpreter installed, and must not ask for "
    "a password."
)


class Message(NamedTuple):
    header: dict[str, Any]
    parts: Sequence[bytes] = ()


class Connection:
    """Starts the board's program. With `requests`, that answers only those, and `receive` gives each reply in turn."""

    def __init__(self, words: Sequence[str], timeout: float, requests: Sequence[Message] = ()) -> None:
        self._words, self._timeout, self._has_started = words, timeout, False
        self._passed_over, self._banner_bytes = deque[bytes](maxlen=20), 0
        given = io.BytesIO()
        for request in requests:
            self._write(given, request)
        line = first_line(given.getvalue())
        with contextlib.ExitStack() as held:
            self._errors = held.enter_context(tempfile.TemporaryFile(buffering=0))
            tree = held.enter_context(_started(words, self._errors))
            self._process, self._pipes = tree.process, _Pipes(tree, timeout)
            self._replies = io.BufferedReader(self._pipes)
            with self._explained():
                self._pipes.write(line)
            if requests:
                self._pipes.end_input()
            self.receive()
            self._passed_over.clear()  # what the login printed explains no later fault
            self._banner_bytes = os.fstat(self._errors.fileno()).st_size
            self._has_started, self._held = True, held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The board gets a moment to let go of its Edge TPU."""
        with self._held:
            self._pipes.end_input()
            self._exit_status()

    def send(self, request: Message) -> None:
        with self._explained():
            self._write(self._pipes, request)

    def receive(self, request: Message | None = None) -> Message:
        """Returns the reply. Raises StageError if the board's runtime did, and BoardError if the board is lost."""
        with self._explained():
            self._pipes.expect_reply(self._patience(request))
            header = read_header(self._replies, self._passed_over)
            self._pipes.expect_data()
            reply = Message(header, read_parts(self._replies, header))
        if "error" in header:
            raise StageError(f"On the board: {self._publishable(str(header['error']))}")
        return reply

    def _patience(self, request: Message | None) -> float:
        return self._timeout + (request.header.get("takes_seconds", 0) if request else 0)

    def _write(self, stream: Any, request: Message) -> None:
        write_message(stream, request.header | {"patience": self._patience(request)}, request.parts)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            what = "stopped answering" if self._has_started else "did not answer"
            remedy = "If it is only slow, raise device.timeout."
            remedy += "" if self._has_started else f" Check the command by hand. {_NEEDS}"
            raise BoardError(
                f"The board of device.python {what} for {self._timeout:g} s.{self._said()} {remedy}"
            ) from None
        except (EOFError, BrokenPipeError):
            raise BoardError(self._ended()) from None
        except (ValueError, LookupError, TypeError, OverflowError, MemoryError):
            raise BoardError(
                "The board's reply is damaged. The command of device.python has to pass on bytes as they are, without "
                "a terminal such as that of `ssh -t`."
            ) from None

    def _ended(self) -> str:
        killer = signal_name(status := self._exit_status())
        how = f" by {killer}" if killer else "" if status is None else f" with status {status}"
        if self._has_started:
            return (
                f"The board was lost midway: the command of device.python ended{how}.{self._said()} Check the board's "
                "connection, power and free memory, and build again."
            )
        with contextlib.suppress(EOFError, OSError, ValueError):  # it may have ended before we had read anything
            self._pipes.expect_reply(0.1)
            read_header(self._replies, self._passed_over)
        return (
            f"The board cannot be reached, or its Python is not ready: device.python ended{how}.{self._said()} {_NEEDS}"
        )

    def _exit_status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        return self._process.returncode

    def _said(self) -> str:
        """Quotes the last lines of the command's errors, or else of its other output."""
        self._errors.seek(max(os.fstat(self._errors.fileno()).st_size - 4096, self._banner_bytes))
        for output in (self._errors.read(), b"".join(self._passed_over)):
            if lines := [
                line for line in _PROMPTS.sub("", output.decode(errors="replace")).splitlines() if line.strip()
            ]:
                return f' It said: "{self._publishable(" ".join(lines[-3:]))}"'
        return ""

    def _publishable(self, text: str) -> str:
        return printable(without_arguments(text, self._words))[-500:]


def printable(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def without_arguments(text: str, words: Sequence[str]) -> str:
    """Writes *** for the command's arguments. They may be host names or secrets, and errors reach the report."""
    arguments = [word for word in words[1:] if not PurePath(word).name.startswith("python")]
    # Such as pi@cam or TOKEN=abc, even inside the script of an `sh -c`.
    joined = [token for word in arguments for token in re.findall(r"[^\s'\";]*[@=][^\s'\";]*", word)]
    private = {*arguments, *(piece for token in joined for piece in re.split(r"[@=:]", token))}
    for word in sorted((word for word in private if len(word) > 1 and word[0] != "-"), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", text, flags=re.IGNORECASE)
    return text


@contextlib.contextmanager
def _started(words: Sequence[str], errors: IO[bytes]) -> Iterator[ProcessTree]:
    """Runs the command away from the terminal, where a prompt for a password would stop this process too."""
    pipe = subprocess.PIPE
    try:
        tree = ProcessTree([*words, *_FLAGS], is_detached=True, bufsize=0, stdin=pipe, stdout=pipe, stderr=errors)
    except OSError as error:
        raise BoardError(
            f"The board cannot be reached: device.python cannot start {words[0]} ({error.strerror}). Give a command "
            'that starts Python on the board, such as "ssh pi@cam python3".'
        ) from None
    with tree.process, tree:
        yield tree


class _Pipes(io.RawIOBase):
    """A process's standard input and output. They raise TimeoutError when nothing moves for too long."""

    def __init__(self, tree: ProcessTree, timeout: float) -> None:
        assert tree.process.stdin and tree.process.stdout
        self._tree, self._input, self._output, self._timeout = tree, tree.process.stdin, tree.process.stdout, timeout
        self._deadline: float | None = None

    def expect_reply(self, seconds: float) -> None:
        """Sets a fixed deadline, so that a board which hangs cannot put it off by printing something else."""
        self._deadline = time.monotonic() + seconds

    def expect_data(self) -> None:
        """Allows any time while bytes keep coming, as a slow network needs."""
        self._deadline = None

    def end_input(self) -> None:
        self._input.close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        seconds = self._deadline - time.monotonic() if self._deadline else self._timeout
        data = self._within(seconds, self._output.read, min(len(buffer), 2 * _PIECE_BYTES))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        left = memoryview(data)
        while left:
            left = left[self._within(self._timeout, self._input.write, left[:_PIECE_BYTES]) :]
        return len(data)

    def _within(self, seconds: float, transfer: Callable[[Any], Any], argument: Any) -> Any:
        """Reads or writes in a thread, since Windows cannot poll a pipe. If time runs out, the process is ended."""
        done = Future[Any]()

        def attempt() -> None:
            try:
                done.set_result(transfer(argument))
            except (OSError, ValueError):  # Windows calls a broken pipe an invalid argument
                done.set_exception(BrokenPipeError())

        try:
            if seconds > 0:
                threading.Thread(target=attempt, daemon=True).start()
            return done.result(seconds)
        except TimeoutError:
            self._tree.kill()  # which lets the thread go
            raise
