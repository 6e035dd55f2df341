import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

from edgebake.data import loaders
from edgebake.data.batches import split_item
from edgebake.data.labels.given import given_truth
from edgebake.data.loaders import draw, draw_steps
from edgebake.data.selection import select
from edgebake.records.contract import Contract, Tensor
from edgebake.records.errors import InputError

X = [Tensor("x", [1, 3, 2])]
VALUES, LABELS = torch.arange(10.0).view(10, 1, 1).expand(10, 3, 2), torch.arange(10) % 4
DATASET = TensorDataset(VALUES, LABELS)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(zip(VALUES, LABELS, strict=True))


def drawn(source, count=None, avoiding=None, inputs=X):
    samples = list(draw(source, inputs, "calibration", count, avoiding))
    assert {tuple(sample.inputs[0].shape) for sample in samples} == {(1, 3, 2)}
    return [int(s.inputs[0].max()) for s in samples], [s.label["output_0"].item() for s in samples if s.label]


@pytest.mark.parametrize(
    "source",
    [
        DATASET,
        DataLoader(DATASET, 3, shuffle=True, drop_last=True),
        DataLoader(DATASET, None),
        DataLoader(Stream(), 3),
        list(DataLoader(DATASET, 3)),
        [DATASET[:1], DATASET[1:8], DATASET[8:]],
        [{"pixels": x.numpy(), "label": int(y), "name": "a.png"} for x, y in DATASET],
        [({"x": x.bfloat16().requires_grad_()}, y) for x, y in DATASET],
    ],
)
def test_every_kind_of_source_gives_the_same_samples_and_labels(source):
    assert drawn(source) == (list(range(10)), LABELS.tolist())


def numbered(total=None):
    for number in itertools.islice(itertools.count(), total):
        yield np.full((3, 2), number)


def test_the_choice_does_not_depend_on_the_loader():
    assert drawn(DataLoader(DATASET, 4, shuffle=True), 5)[0] == drawn(Stream(), 5)[0] == select(10, 5)
    assert drawn(VALUES, 3, avoiding=5)[0] == drawn(Stream(), 3, avoiding=5)[0] == select(10, 3, 5)
    assert drawn(DataLoader(DATASET, 2, sampler=SubsetRandomSampler([7, 1, 4])))[0] == [1, 4, 7]


@pytest.mark.parametrize("total", [70, 1500, None])
def test_an_iterator_is_drawn_from_end_to_end_and_has_samples_held_out(total, monkeypatch):
    monkeypatch.setattr(loaders, "MOST_WITHOUT_LENGTH", 1600)
    calibrating, held_out = drawn(numbered(total), 30)[0], drawn(numbered(total), 40, avoiding=30)[0]

    assert len({*calibrating, *held_out}) == 70 and calibrating == drawn(numbered(total), 30)[0]
    for chosen in (calibrating, held_out):
        assert {number % 5 for number in chosen} == {number * 5 // (total or 1601) for number in chosen} == {*range(5)}
    assert len(drawn(numbered(total))[0]) == (total or loaders.MOST_OF_ENDLESS)


def test_of_a_dict_the_entry_that_fits_is_the_input():
    item = {"mask": np.zeros((1, 1, 9, 9)), "audio": np.ones((3, 2)), "id": np.int64(7)}
    assert drawn([item])[0] == [1]
    assert split_item(item, ["x"], "it")[0][0] is item["audio"]
    with pytest.raises(InputError, match="Use the inputs' names as the keys"):
        split_item({"audio": np.ones(3), "spectrum": np.ones((3, 2))}, ["x"], "it")


def test_a_second_input_is_not_taken_for_the_label():
    inputs = [*X, Tensor("speed", [1])]
    assert drawn(DataLoader(TensorDataset(VALUES, LABELS + 50, LABELS), 4), inputs=inputs)[1] == LABELS.tolist()


def test_a_detection_loader_gives_objects():
    items = [
        (x, {"boxes": torch.tensor([[1.0, 2, 4, 6]] * n), "labels": torch.tensor([5] * n)})
        for n, x in enumerate(VALUES[:3])
    ]
    batch = next(iter(DataLoader(items, 3, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))))
    labels = [sample.label for sample in draw([batch], X, "eval", None, None)]

    truth, _ = given_truth(labels, Contract(X, [], [Tensor("y", [1, 9])], task="detect"))

    assert [objects.boxes.tolist() for objects in truth] == [[[1, 2, 3, 4]] * n for n in range(3)]


def test_labels_that_do_not_fit_the_task_are_left_out_with_a_note():
    contract = Contract(X, [], [Tensor("y", [1, 2])], task="classify")
    truth, notes = given_truth([{"output_0": np.array([0.3, 0.4])}], contract)
    assert truth is None and "not a class" in notes[0]


def test_steps_make_one_sequence_and_an_item_with_a_time_axis_is_one():
    assert [s.step for s in draw_steps(DataLoader(DATASET, 4, shuffle=True), X, "eval", 4)] == [0, 1, 2, 3]
    assert [s.step for s in draw_steps([VALUES[:6].view(2, 3, 3, 2), VALUES[:2]], X, "eval", None)] == [0, 1, 2] * 2 + [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([torch.zeros(2, 3)], r"has the shape \[2, 3\], but the model takes x \[1, 3, 2\]"),
        ([(Image.new("L", (2, 3)), 0)], "PIL image"),
        ([VALUES[0] / 0], "NaN"),
        ([{"a": VALUES[0], "b": VALUES[0]}], "Use the inputs' names as the keys"),
        ([{"audio": VALUES[0], "mask": VALUES[:1]}], "Use the inputs' names as the keys"),
        ([{"audio": VALUES[0, 0], "mask": VALUES[0]}], "Use the inputs' names as the keys"),
        (iter([]), "gave no samples"),
        ("folder", "Give a Dataset"),
    ],
)
def test_what_cannot_be_used_is_named(source, message):
    with pytest.raises(InputError, match=message):
        drawn(source)
