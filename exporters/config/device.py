"""The section of a recipe that names the user's board."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ..records.errors import InputError
from ..records.shells import split_command


@dataclass
class Device:
    """The user's board. Its command may hold a host name or a secret, so nothing that a build writes repeats it."""

    python: str | None = None
    """A command that starts Python on your board, such as "ssh pi@cam python3". TFLite files are then verified and
    timed there too."""
    timeout: Annotated[float, Meta(ge=0.1, le=86400)] = 60.0
    """The number of seconds to wait for the board's Python to start, or for one inference there."""

    @property
    def words(self) -> list[str]:
        """Splits the command as a shell would. Raises InputError if it is none."""
        example = 'Give a command that starts Python on the board, such as "ssh pi@cam python3"'
        try:
            program, *arguments = split_command(self.python or "") or [""]
        except ValueError as error:
            raise InputError(f"device.python cannot be split into words: {str(error).lower()}. {example}.") from None
        if not program or "\0" in str(self.python):
            raise InputError(f"device.python names no program. {example}, or device.python=null.")
        if "=" in program and not {"/", os.sep} & set(program.partition("=")[0]):
            raise InputError("device.python runs without a shell, so it cannot start with NAME=VALUE. Put env first.")
        return [str(Path.home() / program[2:]) if program.startswith(("~/", f"~{os.sep}")) else program, *arguments]
