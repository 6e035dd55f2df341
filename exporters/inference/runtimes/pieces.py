"""An integer file, with the float front and tail that were cut off it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...records.contract import Contract, Piece
from .litert import LiteRtRunner
from .runner import Runner


class PiecesRunner(Runner):
    def __init__(self, contract: Contract, open_file: Callable[[Contract], Runner], folder: Path) -> None:
        super().__init__(contract)

        def opened(piece: Piece | None) -> list[Runner]:
            return [LiteRtRunner(folder / Path(piece.file).name, contract.of(piece), 1)] if piece else []

        self._file = open_file(contract.of(contract.body))
        self._chain = [*opened(contract.front), self._file, *opened(contract.tail)]
        self.warnings = [message for runner in self._chain for message in runner.warnings]

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        values = dict(zip(self.input_names, inputs, strict=True))
        for runner in self._chain:
            values |= runner.invoke([values[name] for name in runner.input_names])
        return values

    def describe(self) -> dict[str, str]:
        return self._file.describe()
