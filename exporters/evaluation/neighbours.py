"""Whether embeddings keep their nearest neighbours, which is what a search among them relies on."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..records.verdict import AGREEMENT, Metric
from .comparison import NEIGHBOURS, measure_rows
from .predictions import Prediction
from .sample_scores import Score
from .tasks import unit_rows

_ROWS_AT_ONCE = 1000


def recall_at_1(
    reference: Iterable[Prediction], candidate: Iterable[Prediction], names: Sequence[str], classes: Sequence[object]
) -> Iterator[tuple[str, Metric]]:
    """The share of samples whose nearest other sample has their class, or, for agreement, is the original's nearest."""
    for metric, rows in neighbour_rows(reference, candidate, names, classes):
        yield metric, measure_rows(metric, rows)


def neighbour_rows(
    reference: Iterable[Prediction], candidate: Iterable[Prediction], names: Sequence[str], classes: Sequence[object]
) -> Iterator[tuple[str, list[tuple[str, Score, Score]]]]:
    """Yields the scores behind `recall_at_1`, by sample."""
    before, after = (_nearest([unit_rows(p["output_0"]).ravel() for p in side]) for side in (reference, candidate))

    def found(position: int, nearest: list[int]) -> Score:
        return Score(float(classes[nearest[position]] == classes[position]))

    if labelled := [position for position, label in enumerate(classes) if isinstance(label, int)]:
        yield NEIGHBOURS, [(names[p], found(p, before), found(p, after)) for p in labelled]
    same = [(name, Score(1.0), Score(float(a == b))) for name, a, b in zip(names, before, after, strict=True)]
    yield AGREEMENT + NEIGHBOURS, same


def _nearest(embeddings: list[np.ndarray]) -> list[int]:
    table, found = np.array(embeddings), list[int]()
    for start in range(0, len(table), _ROWS_AT_ONCE):
        cosines = table[start : start + _ROWS_AT_ONCE] @ table.T
        cosines[np.arange(len(cosines)), start + np.arange(len(cosines))] = -np.inf
        found += cosines.argmax(1).tolist()
    return found
