"""Outputs that have the same rows, as a detector's boxes and scores have. The verdict and the search both use them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ..records.contract import WITH_OBJECTNESS, Tensor
from .anatomy import FIRING, Anatomy, Survey, as_real

_FEWEST_ROWS = 32
_USUALLY = 0.8
Samples = Callable[[], Iterable[list[np.ndarray]]]  # the original's outputs, which are read more than once


class Table:
    """If it has many rows and some scores, only the rows in which those fire hold objects."""

    def __init__(self, outputs: dict[int, Anatomy], samples: Samples) -> None:
        self.outputs, members = outputs, list(outputs.values())
        has_values = any(not part.holds_scores for anatomy in members for part in anatomy.parts)
        is_ranked, is_table = any(anatomy.is_ranked for anatomy in members), members[0].rows >= _FEWEST_ROWS
        for anatomy in members if is_table and has_values else []:
            anatomy.drop_background()
        is_table = is_ranked or (is_table and not any(anatomy.is_distribution for anatomy in members))
        self.scoring = [position for position, anatomy in outputs.items() if is_table and len(anatomy.scores)]
        self.is_ranked, self.is_detector = is_ranked, bool(self.scoring) and has_values and not is_ranked
        self._gate = self._output_with_objectness(samples) if self.is_detector else None
        self.has_objectness = self._gate is not None

    def strength(self, tables: Mapping[int, np.ndarray]) -> np.ndarray | None:
        """How strongly each row fires, given each output as a table. None if there are no scores to go by."""
        if self._gate is not None:
            return tables[self._gate][..., self.outputs[self._gate].scores[0]]
        return self._scores(tables).max(-1) if self.scoring else None

    def objectness(self, position: int) -> np.ndarray | None:
        """That output's channel which is the objectness, if it has it. None if the table has none."""
        return self.outputs[position].scores[: int(position == self._gate)] if self.has_objectness else None

    def _scores(self, tables: Mapping[int, np.ndarray]) -> np.ndarray:
        return np.concatenate([tables[position][..., self.outputs[position].scores] for position in self.scoring], -1)

    def _output_with_objectness(self, samples: Samples) -> int | None:
        """Whenever its first score fires, another does: that one says that there is an object, and the others which."""
        anatomies = {position: self.outputs[position] for position in self.scoring}
        for position, anatomy in anatomies.items():
            if any(group.name == WITH_OBJECTNESS for group in anatomy.tensor.groups):
                return position
        widths = [len(anatomy.scores) for anatomy in anatomies.values()]
        firsts = dict(zip(anatomies, np.cumsum([0, *widths]), strict=False))
        fires, others_too = Counter[int](), Counter[int]()
        for outputs in samples() if sum(widths) > 1 else []:
            scores = self._scores({p: anatomy.table(as_real(outputs[p])) for p, anatomy in anatomies.items()})
            for position, first in firsts.items():
                others = np.delete(scores[scores[:, first] > 2 * FIRING], first, 1)
                fires[position] += len(others)
                others_too[position] += int((others.max(1) > FIRING).sum())
        leading = (position for position in firsts if others_too[position] > _USUALLY * fires[position])
        return min(leading, key=fires.__getitem__, default=None)


def survey(tensors: list[Tensor], samples: Samples) -> list[Table]:
    """Sorts the outputs into tables. Those that are empty, or change their shape, are left out."""
    surveys: dict[int, Survey] = {}
    steady = {position for position, tensor in enumerate(tensors) if not tensor.varies}
    for outputs in samples():
        for position in sorted(steady):
            values = as_real(outputs[position])
            if position not in surveys:
                surveys[position] = Survey(values)
            if values.size and values.shape == surveys[position].first.shape:
                surveys[position].add(values)
            else:
                steady.remove(position)
    by_rows: dict[int, dict[int, Anatomy]] = defaultdict(dict)
    for position in sorted(steady & surveys.keys()):
        anatomy = Anatomy(tensors[position], surveys[position])
        by_rows[anatomy.rows][position] = anatomy
    return [Table(outputs, samples) for outputs in by_rows.values()]
