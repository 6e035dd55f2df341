"""What a board of `device.python` has said about itself."""

from msgspec import Struct


class Board(Struct):
    name: str  # of its kind, and never its host name
    runtime: dict[str, str]
    fingerprint: str  # of the machine and its runtime's files. It keys the board's results, and is not published
    is_interactive: bool  # its Python takes one request after another, and need not be started for each
    lacks: str | None  # why it cannot run this format, such as that it has no Edge TPU
