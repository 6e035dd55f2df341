"""Outputs that have the same rows, as a detector's boxes and scores have. The verdict and the search both use them."""

from collections import defaultdict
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
        self.has_objectness = self.is_detector and self._first_score_leads(samples)

    def strength(self, tables: Mapping[int, np.ndarray]) -> np.ndarray | None:
        """How strongly each row fires, given each output as a table. None if there are no scores to go by."""
        if not self.scoring:
            return None
        scores = self._scores(tables)
        return scores[..., 0] if self.has_objectness else scores.max(-1)

    def objectness(self, position: int) -> np.ndarray | None:
        """That output's channel which is the objectness, if it has it. None if the table has none."""
        return self.outputs[position].scores[: int(position == self.scoring[0])] if self.has_objectness else None

    def _scores(self, tables: Mapping[int, np.ndarray]) -> np.ndarray:
        return np.concatenate([tables[position][..., self.outputs[position].scores] for position in self.scoring], -1)

    def _first_score_leads(self, samples: Samples) -> bool:
        """Whenever the first score fires, another does: it says that there is an object, and the others which."""
        anatomies = {position: self.outputs[position] for position in self.scoring}
        if any(group.name == WITH_OBJECTNESS for anatomy in anatomies.values() for group in anatomy.tensor.groups):
            return True
        fires = others_too = 0
        for outputs in samples() if sum(len(anatomy.scores) for anatomy in anatomies.values()) > 1 else []:
            scores = self._scores({p: anatomy.table(as_real(outputs[p])) for p, anatomy in anatomies.items()})
            sure = scores[scores[:, 0] > 2 * FIRING, 1:]
            fires, others_too = fires + len(sure), others_too + int((sure.max(1) > FIRING).sum())
        return others_too > _USUALLY * fires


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
