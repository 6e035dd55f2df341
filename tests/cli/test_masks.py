import argparse
import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from edgebake.cli import masks
from edgebake.data.discovery import discover
from edgebake.data.labels import read_truth
from edgebake.records.errors import InputError
from tests.data.files import coco, put, rectangle
from tests.evaluation.coco_oracle import load


def run(*arguments):
    parser = argparse.ArgumentParser()
    masks.add_arguments(parser)
    return masks.run(parser.parse_args(map(str, arguments)))


def export(content, root):
    assert run(put(root, {"a.json": content}) / "a.json", root / "out") == 0
    return root / "out"


def load_mask(path):
    with np.load(path) as archive:
        return archive["mask"]


def test_every_outline_form_and_the_overlap_rule(tmp_path, capsys):
    speck = np.zeros((10, 20), np.uint8, order="F")
    speck[1, 1] = 1
    content = coco(
        {"category_id": 3, "segmentation": {"size": [10, 20], "counts": coco_masks.encode(speck)["counts"].decode()}},
        {"category_id": 6, "segmentation": [rectangle(0, 0, 4, 4), [1, 1, 2, 2], rectangle(10, 5, 12, 7)]},
        {"category_id": 9, "segmentation": {"size": [10, 20], "counts": [0, 10, 190]}, "iscrowd": 1},
        {"category_id": 3, "segmentation": [rectangle(15, 0, 17, 2)]},
        {"category_id": 6, "segmentation": rectangle(16, 0, 18, 2)},
        {"category_id": 6, "segmentation": []},
        names=["cat", "dog", "cow"],
    )
    expected = np.zeros((10, 20), np.uint8)
    expected[:, 0] = 3
    expected[:4, :4] = expected[5:7, 10:12] = expected[:2, 16:18] = 2
    expected[1, 1] = expected[:2, 15] = 1
    out = export(content, tmp_path)
    np.testing.assert_array_equal(load_mask(out / "a.npz"), expected, strict=True)
    mapping = json.loads((out / "categories.json").read_text())
    assert mapping == {"names": ["unlabelled", "cat", "dog", "cow"], "category_ids": [None, 3, 6, 9]}
    assert "1 of 6 objects have no outline" in capsys.readouterr().err
    assert (export(content, tmp_path / "again") / "a.npz").read_bytes() == (out / "a.npz").read_bytes()


def test_wide_masks_evaluate_like_the_annotations_they_came_from(tmp_path):
    names = [f"kind {number}" for number in range(1, 301)]
    annotations = [
        {"category_id": 3 * n, "segmentation": [rectangle(x, 0, x + 1, 9)]} for x, n in enumerate((255, 300))
    ]
    out = export(coco(*annotations, names=names), put(tmp_path, {"images/a.jpg": None}))
    assert load_mask(out / "a.npz")[0, :3].tolist() == [255, 300, 0]
    for labels in (out, tmp_path / "a.json"):
        found = discover(tmp_path / "images", split="val", labels=labels)
        model = ["background", "kind 300", "kind 255"]
        (mask,) = read_truth(found.label_format, found.label_files, task="semantic", names=["a.jpg"], class_names=model)
        assert mask[0, :3].tolist() == [2, 1, 0]


@pytest.mark.parametrize("name", ["a.npz", "b.npz", "categories.json"])
@pytest.mark.parametrize("ran_before", [False, True])
def test_a_file_of_the_users_is_never_replaced(name, ran_before, tmp_path):
    content = coco(images=["a.jpg", "b.jpg"])
    out = export(content, tmp_path) if ran_before else put(tmp_path / "out", {"notes.txt": ""})
    if name.endswith(".npz"):
        np.savez(out / name, mask=np.ones((10, 20), np.uint8))
    else:
        put(out, {name: {"names": ["unlabelled", "my cat", "dog"], "category_ids": [None, 3, 6]}})
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match=f"{name} was not written by edgebake"):
        export(content, tmp_path)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_its_own_files_are_replaced_if_all_are_then_described(tmp_path):
    out = export(coco(images=["a.jpg", "b.jpg"]), tmp_path)
    np.savez(out / "b.npz", mask=load_mask(out / "b.npz"))  # the same mask, without the signature
    export(coco({"segmentation": [rectangle(0, 0, 4, 4)]}, names=["cow"], images=["a.jpg", "b.jpg"]), tmp_path)
    assert load_mask(out / "a.npz").sum() == 16 and "cow" in (out / "categories.json").read_text()
    with pytest.raises(InputError, match=r"other categories, such as .*b\.npz"):
        export(coco(), tmp_path)


def test_masks_stay_inside_the_folder(tmp_path):
    names = ["../a.jpg", f"{tmp_path}/b.jpg", "D:\\set\\c.jpg", "sub/d.v2.jpg", "http://example.com/x/e.jpg?size=1"]
    out = export(coco(images=names), tmp_path)
    written = sorted(path.relative_to(out).as_posix() for path in tmp_path.rglob("*.npz"))
    assert written == ["a.npz", "b.npz", "c.npz", "e.npz", "sub/d.v2.npz"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(images=["a.jpg", "a.png"]), "both become a.npz"),
        (coco(images=[".."]), "not a file name"),
        (coco(images=[]), "no images"),
        (coco() | {"images": [{"id": 1, "file_name": "a.jpg"}]}, "no height and width"),
        (coco() | {"images": [{"id": 1, "file_name": "a.jpg", "height": 1e5, "width": 1e5}]}, "the limit is"),
        (coco({"segmentation": {"size": [20, 10], "counts": [200]}}), "its size is"),
    ],
)
def test_bad_annotations_leave_nothing_that_looks_finished(content, message, tmp_path):
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        export(content, tmp_path)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("file", ["coco/instances.json", "lvis/lvis_val_100.json"])
def test_real_masks_equal_those_painted_from_pycocotools(file, real_data, tmp_path):
    assert run(real_data / file, tmp_path) == 0
    source = load(json.loads((real_data / file).read_text()))
    values = {category: value for value, category in enumerate(sorted(source.cats), 1)}
    assert len(list(tmp_path.glob("*.npz"))) == len(source.imgs) == 100
    for image in source.imgs.values():
        expected = np.zeros((image["height"], image["width"]), int)
        layers = [(item, source.annToMask(item) > 0) for item in source.imgToAnns[image["id"]]]
        for item, mask in sorted(layers, key=lambda layer: (-layer[0].get("iscrowd", 0), -np.count_nonzero(layer[1]))):
            expected[mask] = values[item["category_id"]]
        assert np.array_equal(load_mask(tmp_path / f"{Path(image['file_name']).stem}.npz"), expected)
