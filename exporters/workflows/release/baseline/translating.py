"""Puts the baseline's predictions into today's terms, where its classes or its outputs are other ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from ....evaluation.predictions import Prediction

_GONE = -1


def class_numbers(old: Sequence[str] | None, today: Sequence[str] | None) -> np.ndarray | None:
    """Returns today's number for each class of the baseline, by name. None says that they are numbered alike.

    A class whose name is gone keeps its number if that now has a new name, since it was then renamed.
    """
    if not old or not today or old == today:
        return None
    numbers, known = {name: number for number, name in reversed(list(enumerate(today)))}, set(old)

    def found(number: int, name: str) -> int:
        here = today[number] if number < len(today) else None
        return number if here == name else numbers.get(name, _GONE if here is None or here in known else number)

    return np.array([found(number, name) for number, name in enumerate(old)])


def with_classes(prediction: Prediction, task: str, numbers: np.ndarray | None, count: int | None) -> Prediction:
    """Renumbers the classes, and drops those that are gone. `count` is how many today's classifier has."""
    result = dict(prediction)
    if "decisions" in result and count:
        own = np.arange(result["decisions"].shape[1]) if numbers is None else numbers
        is_kept = (own != _GONE) & (own < count)
        result["decisions"] = np.zeros((len(prediction["decisions"]), count), bool)
        result["decisions"][:, own[is_kept]] = prediction["decisions"][:, is_kept]
    if task == "semantic" and numbers is not None and "pred_masks" in result:
        return result | {"pred_masks": numbers.clip(0).take(result["pred_masks"], mode="clip")}
    if "pred_labels" not in result:
        return result
    labels = result["pred_labels"] if numbers is None else numbers.take(result["pred_labels"], mode="clip")
    if task != "classify":
        return {key: rows[labels != _GONE] for key, rows in (result | {"pred_labels": labels}).items()}
    # A ranking keeps its length: the classes that are left move up, and the best of them fills the rest.
    is_gone = (labels == _GONE) | (labels >= (count or np.inf))
    order = np.argsort(is_gone, axis=-1, kind="stable")
    labels, is_gone = (np.take_along_axis(array, order, -1) for array in (labels, is_gone))
    best = np.where(is_gone[..., :1], 0, labels[..., :1])
    return result | {"pred_labels": np.where(is_gone, best, labels)}


def shared_outputs(old: Sequence[str], today: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns new keys for the outputs that both models have, by each one's own. They pair by name or position."""
    pairs = [(old.index(name), number) for number, name in enumerate(today) if name in old]
    if len(pairs) < min(len(old), len(today)):
        pairs = [(number, number) for number in range(min(len(old), len(today)))]
    before, now = ({f"output_{pair[side]}": f"output_{n}" for n, pair in enumerate(pairs)} for side in (0, 1))
    return before, now


def with_outputs(prediction: Prediction, keys: Mapping[str, str]) -> Prediction:
    return {new: prediction[old] for old, new in keys.items() if old in prediction}
