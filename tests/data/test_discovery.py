import shutil
import subprocess
import sys

import pytest

import edgebake
from edgebake.data.discovery import discover
from edgebake.data.listing import read_file_list
from edgebake.records.errors import InputError
from tests.data.files import put


def test_a_folder_is_sorted_without_litter_or_link_loops(tmp_path):
    litter = [".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".cache/a.jpg", "a.npy", "notes.txt"]
    put(tmp_path, dict.fromkeys(["z/e\u0301.webp", "b.JPG", "a.png", *litter], ""))
    (tmp_path / "z/up").symlink_to(tmp_path)
    found = discover(tmp_path, split="val")
    assert (found.kind, found.names, found.label_format) == ("images", ["a.png", "b.JPG", "z/é.webp"], None)
    assert all(file.is_file() for file in found.files)


def test_single_files_lists_and_arrays(tmp_path):
    listing = f'\ufeff# mine\r\n"{tmp_path}/i/b/2.jpg"\r\n\r\n.\\i\\1.jpg \r\n'
    put(tmp_path, {"i/1.jpg": "", "i/b/2.jpg": "", "list.txt": listing, "n/b.npz": "", "n/a.npy": ""})
    assert discover(tmp_path / "list.txt", split="val").names == ["1.jpg", "b/2.jpg"]
    assert discover(tmp_path / "i/1.jpg", split="val").names == ["1.jpg"]
    arrays = discover(tmp_path / "n", split="val")
    assert (arrays.kind, arrays.names) == ("arrays", ["a.npy", "b.npz"])


@pytest.mark.parametrize(
    "description",
    [
        "train: train/images\nval: valid/images",
        "train: ../train/images\nval: ../valid/images",
        "path: /moved/from/here\ntrain: [train/images]\nval: valid\\images",
        "path: valid\ntrain: ../train/images\nval: list.txt",
    ],
)
def test_yolo_splits_and_label_keys_do_not_depend_on_location(description, tmp_path):
    files = ["train/images/t.jpg", "valid/images/v.1.jpg", "valid/images/w.jpg", "valid/labels/v.1.txt"]
    extra = {"data.yaml": description, "valid/list.txt": "images/w.jpg\nimages/v.1.jpg"}
    first = put(tmp_path / "images/one", dict.fromkeys(files, "") | extra)
    for root in (first, shutil.copytree(first, tmp_path / "two")):
        assert discover(root / "data.yaml", split="train").names == ["t.jpg"]
        found = discover(root / "data.yaml", split="val")
        assert (found.names, found.label_format) == (["v.1.jpg", "w.jpg"], "yolo")
        assert found.label_files == {"dataset.yaml": root / "data.yaml", "labels/v.1.jpg": root / files[3]}


def test_only_calibration_falls_back_to_the_other_split(tmp_path):
    put(tmp_path, {"i/a.jpg": "", "v.yaml": "train: absent\nval: i", "t.yaml": "train: i\nval:"})
    assert discover(tmp_path / "v.yaml", split="train").names == ["a.jpg"]
    with pytest.raises(InputError, match="no `val:`"):
        discover(tmp_path / "t.yaml", split="val")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [(["0", "1"], "class_folders"), (["cat", "dog"], None), (["1", "2"], None), (list(map(str, range(11))), None)],
)
def test_class_folders_without_a_list_are_labels_only_if_unambiguous(folders, expected, tmp_path):
    put(tmp_path, {f"{folder}/a.jpg": "" for folder in folders})
    assert discover(tmp_path, split="val").label_format == expected


@pytest.mark.parametrize(
    ("path", "labels", "message"),
    [
        ("absent", None, "does not exist"),
        ("empty", None, "holds no images"),
        ("set.zip", None, "Unpack archives"),
        ("list.txt", None, "line 2: .*gone.jpg does not exist"),
        ("data.yaml", None, "never downloaded"),
        ("i", "absent", "do not exist"),
        ("i", "empty", "named after an image"),
        ("i", "list.txt", "no class folders"),
    ],
)
def test_unusable_sets_are_refused(path, labels, message, tmp_path):
    files = {"list.txt": "i/a.jpg\ngone.jpg", "data.yaml": "val: gone\ndownload: echo"}
    put(tmp_path, dict.fromkeys(["i/a.jpg", "empty/.DS_Store", "set.zip"], "") | files)
    with pytest.raises(InputError, match=message):
        discover(tmp_path / path, split="val", labels=labels and tmp_path / labels)


@pytest.mark.parametrize(("masks", "labels"), [("", ""), ("masks/", "masks")])
def test_masks_are_not_samples(masks, labels, tmp_path):
    put(tmp_path, dict.fromkeys(["1.jpg", "2.jpg", f"{masks}1.png", f"{masks}2.png"], ""))
    found = discover(tmp_path, split="val", labels=tmp_path / labels)
    assert (found.names, found.label_files["masks/2.jpg.png"]) == (["1.jpg", "2.jpg"], tmp_path / f"{masks}2.png")
    with pytest.raises(InputError, match="masks must not be used as model inputs"):
        discover(tmp_path, split="train")


def test_a_picture_is_not_its_own_mask(tmp_path):
    put(tmp_path, dict.fromkeys(["1.png", "1_mask.png"], ""))
    with pytest.raises(InputError, match="other than that image itself"):
        discover(tmp_path, split="val", labels=tmp_path)
    with pytest.raises(InputError, match=r"such as 1_mask\.png"):
        discover(tmp_path, split="train")


def test_classes_about_masks_and_arrays_of_labels_are_not_mistaken(tmp_path):
    put(tmp_path, dict.fromkeys(["i/mask/1.png", "i/no_mask/1.png", "n/x.npy", "n/y.npy"], ""))
    assert len(discover(tmp_path / "i", split="val").names) == 2
    assert discover(tmp_path / "n", split="val", labels=tmp_path / "n/y.npy").names == ["x.npy"]


def test_what_edgebake_wrote_is_not_read_as_samples(tmp_path):
    ours = ["dist/golden/0/input_0.npy", "dist/previous/a.npy", "dist/.edgebake/lock", "cache/store-v1/objects/a.png"]
    bundle = {"net-1.0/golden/0/input_0.npy": "", "net-1.0/manifest.json": {"format_version": 1, "artifacts": {}}}
    put(tmp_path, dict.fromkeys([*ours, "a.npy", "golden/b.npy"], "") | bundle | {"manifest.json": {"mine": 1}})
    assert discover(tmp_path, split="train").names == ["a.npy", "golden/b.npy"]


def test_discovery_and_the_masks_parser_load_nothing_heavy():
    code = "import sys, edgebake.data.discovery, edgebake.cli.masks; print(*{'numpy', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_list_of_cvats_calls_its_own_folder_data(tmp_path):
    for name in ("images/train/a.png", "images/train/b.png", "data/images/train/b.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "train.txt").write_text("data/images/train/a.png\ndata/images/train/b.png\n")

    assert read_file_list(tmp_path / "train.txt") == [
        tmp_path / "images/train/a.png",
        tmp_path / "data/images/train/b.png",
    ]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("train: images/train\nval: images/valid", "`val: images/valid` does not exist. Did you mean 'images/val'"),
        ("train: images/train\nval: elsewhere", "`val: elsewhere` does not exist"),
        ("train: images/trian\nval: images/val", "Did you mean 'images/train'"),
        ("train: imgs/train\nval: images/val", "Did you mean 'images/train'"),
        ("train: [images/train, more]\nval: images/val", "`train: more` does not exist"),
        ("train: images/train\nVal: images/val", "has `Val:` but no `val:`"),
        ("trian: images/train\nval: images/val", "has `trian:` but no `train:`"),
    ],
)
def test_a_mistyped_split_is_refused(description, message, tmp_path):
    put(tmp_path, {"images/train/t.jpg": "", "images/val/v.jpg": "", "data.yaml": description})
    with pytest.raises(InputError, match=message):
        edgebake.plan(["recipe=demo", f"calibration.path={tmp_path / 'data.yaml'}", "calibration.sample_data=false"])
