import pickle

import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as coco_masks

from edgebake.data.discovery import discover
from edgebake.data.labels import read_truth
from edgebake.inference.decoding.overlap import rotated_iou
from edgebake.records.errors import InputError
from tests.data.files import coco, put, rectangle


@pytest.fixture
def read(tmp_path):
    """Reads the labels of 10 by 20 images in images/, by default a.jpg alone, as a build does."""

    def read(task, labels, files, class_names=None, path="images", images=("a.jpg",), class_count=None):
        put(tmp_path, {f"images/{name}": None for name in images} | files)
        found = discover(tmp_path / path, split="val", labels=labels and tmp_path / labels)
        count = len(found.names)
        truth = read_truth(
            found.label_format,
            found.label_files,
            task=task,
            names=found.names,
            sizes=[[10, 20]] * count,
            rows=range(count),
            class_names=class_names,
            sample_count=count,
            class_count=class_count,
        )
        return pickle.loads(pickle.dumps(truth))

    return read


def test_a_class_is_its_line_in_the_list(read):
    images = ["Golden_Retriever/a.jpg", "loose.jpg", "n02/deep/a.jpg", "val/cat/a.jpg"]
    truth = read("classify", "c.txt", {"c.txt": "n02 tench, Tinca\nunused\ncat\ngolden retriever"}, images=images)
    assert list(truth) == [3, None, 0, 2]
    assert "1 of 4 samples, such as loose.jpg" in truth.notes[0]
    with pytest.raises(InputError, match="Did you mean 'cats'"):
        read("classify", "c.txt", {"c.txt": "cats"}, path="images/val", images=images)


@pytest.mark.parametrize(
    ("listed", "model", "labels"),
    [
        ("cat\ndog", ["Dog", "cow", "Cat"], [2, 0]),
        ("cat\ndog", ["dog, Canis", "n02121808 cat, Felis"], [1, 0]),
        ("dog\ncat", ["LABEL_0", "LABEL_1"], [1, 0]),
        ("cat\ndog", ["cat"], [1, 0]),
    ],
)
def test_class_folders_follow_the_models_names(listed, model, labels, read):
    assert list(read("classify", "c.txt", {"c.txt": listed}, model, images=["cat/a.jpg", "dog/a.jpg"])) == labels


def test_a_list_of_wordnet_ids_gives_the_order(read):
    files = {"c.txt": "n01443537\nn01440764"}
    assert list(read("classify", "c.txt", files, ["goldfish", "tench"], images=["n01440764/a.jpg"])) == [1]


@pytest.mark.parametrize(
    ("listed", "model", "image", "message"),
    [
        ("cats\ndog", ["dog", "cat"], "cats/a.jpg", "no single class named 'cats'"),
        ("cat\ndog", ["0", "1", "2"], "cat/a.jpg", "lists 2 classes, but the model has 3"),
        ("cat\ndog", None, "cat/dog/a.jpg", "several classes"),
        ("cat\ntrain", None, "train/cow/a.jpg", "does not list the folder"),
        ("cat\nsea lion", None, "sea/a.jpg", "does not list the folder"),
        ("train\nval", None, "train/a.jpg", "lists the splits"),
    ],
)
def test_class_folders_that_could_be_misread_are_refused(listed, model, image, message, read):
    with pytest.raises(InputError, match=message):
        read("classify", "c.txt", {"c.txt": listed}, model, images=[image])


def test_a_splits_folder_is_not_the_class_of_that_name(read):
    images = ["car/train/a.jpg", "train/car/a.jpg", "train/train/a.jpg", "val/train/a.jpg"]
    assert list(read("classify", "c.txt", {"c.txt": "car\ntrain"}, images=images)) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("task", "count", "labels"),
    [
        ("classify", 2, [0, 1]),
        ("classify", 1, [0, 1]),
        ("classify", 10, None),
        ("semantic", 2, None),
        ("signal", 2, None),
    ],
)
def test_numbered_folders_are_labels_only_of_a_classifier_with_so_many_classes(task, count, labels, read):
    truth = read(task, None, {}, images=["0/a.jpg", "1/a.jpg"], class_count=count)
    assert (truth and list(truth)) == labels


@pytest.mark.real_data
def test_real_class_folders(real_data):
    found = discover(real_data / "imagenet/val", split="val", labels=real_data / "imagenet/classes.txt")
    truth = read_truth(found.label_format, found.label_files, task="classify", names=found.names)
    classes = (real_data / "imagenet/classes.txt").read_text().split()
    assert [classes[label] for label in truth] == [file.parent.name for file in found.files]


@pytest.mark.parametrize(
    ("class_names", "labels", "note"),
    [
        (["N/A", "dog", "N/A", "Potted_Plant", "horse"], [3, 1], None),
        (["dog"], [0], "no class for 'potted plant'"),
        (None, [0, 1], None),
    ],
)
def test_coco_categories_match_by_name(class_names, labels, note, read):
    content = coco({}, {"category_id": 6}, names=["potted plant", "dog"])
    truth = read("detect", "a.json", {"a.json": content}, class_names)
    assert truth[0].labels.tolist() == labels
    assert note in truth.notes[0] if note else not truth.notes


@pytest.mark.parametrize("task", ["detect", "semantic"])
@pytest.mark.parametrize("class_names", [[], ["LABEL_0", "LABEL_1"]])
def test_categories_are_not_guessed_for_a_model_without_names(task, class_names, read):
    outlined = {"segmentation": [rectangle(0, 0, 5, 10)]}
    with pytest.raises(InputError, match=r"Set model\.labels"):
        read(task, "a.json", {"a.json": coco(outlined)}, class_names)
    assert read(task, "a.json", {"a.json": coco(outlined, names=["cat"])}, [], class_count=1)[0] is not None


def test_an_image_with_an_object_that_has_no_outline_is_not_scored_as_background(read):
    content = coco({"segmentation": [rectangle(0, 0, 5, 10)]}, {"image_id": 1}, images=["a.jpg", "b.jpg"])
    truth = read("semantic", "a.json", {"a.json": content}, ["cat"], images=["a.jpg", "b.jpg"])
    assert (truth[0][0, 4:6].tolist(), truth[1]) == ([1, 0], None)


@pytest.mark.parametrize("name", ["a.jpg", "C:\\set\\a.jpg", "../images/a.jpg", "a.png", "http://example.com/a.jpg?x"])
def test_coco_images_are_found_however_they_are_named(name, read):
    content = coco({"iscrowd": "1", "category_id": "3", "image_id": 0.0}, images=[name, "b.jpg"])
    first, empty, unlisted = read("detect", "a.json", {"a.json": content}, images=["a.jpg", "b.jpg", "c.jpg"])
    assert (first.boxes.tolist(), first.crowd.tolist()) == ([[1, 2, 3, 4]], [True])
    assert (len(empty.labels), unlisted) == (0, None)


def test_lvis_names_and_federated_classes(read):
    content = coco({}, names=["cat", "dog", "cow"])
    extra = {"file_name": "", "coco_url": "http://example.com/a.jpg", "not_exhaustive_category_ids": [3]}
    content["images"][0] |= extra | {"neg_category_ids": [9]}
    (objects,) = read("detect", "a.json", {"a.json": content})
    assert (objects.checked_classes, objects.incomplete_classes) == ({0, 2}, {0})


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        ("detect", coco({}, names=["kitten", "dog"]), "Only the labels have 'kitten'; only the model has 'cat'"),
        ("detect", coco({"category_id": 4}), "category 4"),
        ("detect", coco({"bbox": [1, 2, 3]}), "annotation 0 of a.jpg is malformed"),
        ("detect", coco({"image_id": 7}), "no annotation's `image_id`"),
        ("detect", coco(images=["b.jpg"]), "no label for any"),
        ("detect", coco(images=["x/a.jpg", "y/a.jpg"]), "fits both"),
        ("detect", coco() | {"images": [{"id": 1, "file_name": "a.jpg", "height": 20, "width": 10}]}, "EXIF"),
        ("detect", [{"image_id": 1}], "not detection results"),
        ("pose", coco({}), "no keypoints"),
        ("segment", coco({}), "no polygons or RLE"),
        ("segment", coco({"segmentation": {"size": [10, 20], "counts": [5, 900]}}), "do not add up"),
        ("segment", coco({"segmentation": {"size": [10, 20], "counts": "55"}}), "do not add up"),
        ("segment", coco({"segmentation": [[0, 0, 1e9, 0, 0, 5]]}), "far outside"),
        ("segment", coco({"segmentation": [[0, 0, None, 0, 0, 5]]}), "null, NaN"),
        ("detect", "", "is empty"),
        ("classify", coco(), "cannot score a 'classify' model"),
    ],
)
def test_bad_coco_files_are_explained(task, content, message, read):
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        read(task, "bad.json", {"bad.json": content}, ["cat", "dog"])


def test_yolo_boxes_are_renamed_and_a_missing_file_is_background(read):
    files = {"d.yaml": "val: images\nnames: {0: cat, 1: dog}", "labels/a.txt": "\ufeff\r\n1.0\t.5 .5 .2 .4 \r\n"}
    first, second = read("detect", None, files, ["dog", "cat"], path="d.yaml", images=["a.jpg", "b.jpg"])
    assert (first.labels.tolist(), first.boxes.tolist(), len(second.labels)) == ([0], [[8, 3, 4, 4]], 0)


def test_yolo_classes_match_by_the_names_in_the_yaml_or_else_by_number(read):
    files = {"d.yaml": "val: images\nnames: [cat, dog]", "other/a.txt": "1 .5 .5 .2 .4"}
    assert read("detect", "other", files, ["dog", "cat"], path="d.yaml")[0].labels.tolist() == [0]
    assert read("detect", "other", files, [], path="d.yaml", class_count=2)[0].labels.tolist() == [1]
    with pytest.raises(InputError, match="has 2 classes and the model 80"):
        read("detect", "other", files, [], path="d.yaml", class_count=80)


@pytest.mark.parametrize(("image", "message"), [("more/c.jpg", "No image in .*more"), ("B.jpg", "may or may not")])
def test_an_image_that_has_lost_its_yolo_file_is_not_background(image, message, read):
    with pytest.raises(InputError, match=message):
        read("detect", "labels", {"labels/a.txt": "", "labels/b.txt": ""}, images=["a.jpg", image])


def test_yolo_polygons_serve_boxes_masks_and_class_maps(read):
    files = {"labels/a.txt": "0 .1 .2 .5 .2 .5 .6 .1 .6", "labels/classes.txt": "cat"}
    expected = np.zeros((10, 20), int)
    expected[2:6, 2:10] = 1
    assert read("detect", "labels", files)[0].boxes.tolist() == [[2, 2, 8, 4]]
    assert read("segment", "labels", files)[0].masks == [coco_masks.encode(np.asfortranarray(expected, np.uint8))]
    np.testing.assert_array_equal(read("semantic", "labels", files, ["background", "dog", "cat"])[0], 2 * expected)


@pytest.mark.parametrize("points", [".5 .5 2 0 0 0", ".5 .5 0 0"])
@pytest.mark.parametrize("labels", [None, "labels"])
def test_yolo_keypoints_with_and_without_flags_or_a_declared_shape(points, labels, read):
    files = {
        "labels/a.txt": f"0 .5 .5 .2 .4 {points}",
        "d.yaml": f"val: images\nkpt_shape: [2, {len(points.split()) // 2}]",
    }
    (objects,) = read("pose", labels, files, path="d.yaml")
    assert (objects.keypoints.tolist(), objects.areas.tolist()) == ([[[10, 5, 1], [0, 0, 0]]], [0.53 * 16])
    assert read("detect", None, files, path="d.yaml")[0].boxes.tolist() == [[8, 3, 4, 4]]


def test_yolo_rotated_boxes(read):
    (objects,) = read("obb", "labels", {"labels/a.txt": "0 .25 0 .45 .4 .35 .6 .15 .2"})
    expected = [6, 3, np.hypot(4, 4), np.hypot(2, 2), np.pi / 4]
    assert rotated_iou(objects.rotated_boxes, np.array([expected]))[0, 0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "line", "message"),
    [
        ("detect", "0 0,5 0,5 0,1 0,1", "point for decimals"),
        ("detect", "0 10 5 4 4", "Divide pixels"),
        ("detect", "0 nan .5 .1 .1", "not a fraction"),
        ("detect", "0 .5 .5 .1 .1 .9", "without a confidence"),
        ("detect", "2 .5 .5 .1 .1", "class 2, but only 2 classes are known"),
        ("detect", "-1 .5 .5 .1 .1", "not a class"),
        ("obb", "0 .5 .5 .1 .1", "four corners"),
        ("pose", "0 .5 .5 .1 .1", "keypoints"),
    ],
)
def test_bad_yolo_lines_are_explained(task, line, message, read):
    with pytest.raises(InputError, match=f"a.txt, line 2.*{message}"):
        read(task, "labels", {"labels/a.txt": f"\n{line}"}, ["cat", "dog"])


@pytest.mark.parametrize(("values", "expected"), [([0, 255, 2, 1], [0, -1, 2, 1]), ([0, 255, 255, 0], [0, 1, 1, 0])])
def test_255_in_a_png_is_ignored_unless_the_masks_are_binary(values, expected, read):
    (mask,) = read("semantic", "masks", {"masks/a.png": np.tile(np.uint8(values), (10, 5))})
    np.testing.assert_array_equal(mask, np.tile(expected, (10, 5)))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((5, 5)), "its image is"),
        (np.ones((10, 20, 3)) * [1, 2, 3], "colour"),
        (np.full((10, 20), 9), "class 9"),
        (np.tile([0, 90, 255, 255], (10, 5)), "soft edges"),
        (np.dstack([np.zeros((10, 20)), np.eye(10, 20) * 255]), "transparent"),
    ],
)
def test_bad_masks_are_explained(mask, message, read):
    with pytest.raises(InputError, match=f"a.png.*{message}"):
        list(read("semantic", "masks", {"masks/a.png": mask.astype(np.uint8)}, ["background", "cat"]))


@pytest.mark.parametrize(
    ("values", "count", "message"),
    [([0, 60, 255, 255], 1, "soft edges"), ([0, 200, 255, 255], None, "soft edge"), ([0, 0, 255, 255], 5, "5 classes")],
)
def test_grey_levels_are_not_classes_of_a_model_without_names(values, count, message, read):
    with pytest.raises(InputError, match=message):
        list(read("semantic", "masks", {"masks/a.png": np.tile(np.uint8(values), (10, 5))}, [], class_count=count))


def test_masks_keep_their_numbers_in_any_format(read, tmp_path):
    mask, folder = np.tile(np.uint8([0, 1, 2, 3]), (10, 5)), put(tmp_path / "masks", {"c.tif": b""})
    palette = Image.fromarray(mask)
    palette.putpalette([9, 0, 0, 0, 9, 0, 0, 0, 9, 9, 9, 0])
    palette.save(folder / "a.tif", compression="tiff_lzw")
    tifffile.imwrite(folder / "c.tif", mask * np.uint16(100), compression="lzw")
    assert np.array_equal(read("semantic", "masks", {}, class_count=4)[0], mask)
    assert np.array_equal(read("semantic", "masks", {}, path="images/c.jpg", images=["c.jpg"])[0] // 100, mask)
    tifffile.imwrite(folder / "c.tif", np.stack([mask] * 2))
    with pytest.raises(InputError, match="2 bands or pages"):
        list(read("semantic", "masks", {}))


def test_masks_with_a_class_list_follow_the_models_names(read):
    files = {"masks/a.png": np.tile(np.uint8([0, 1, 2, 255]), (10, 5)), "masks/classes.txt": "road\ncar\nsky"}
    assert read("semantic", "masks", files, ["sky", "road", "car"])[0][0, :4].tolist() == [1, 2, 0, -1]


def test_coco_class_maps_follow_the_models_names(read):
    content = coco({"segmentation": [rectangle(0, 0, 5, 10)]}, names=["airplane"])
    assert read("semantic", "a.json", {"a.json": content}, ["__background__", "x", "aeroplane"])[0][
        0, 4:6
    ].tolist() == [2, 0]
    assert read("semantic", "a.json", {"a.json": content}, ["airplane", "road"])[0][0, 4:6].tolist() == [0, -1]


def test_label_arrays(read, tmp_path):
    images = ["a.jpg", "b.jpg"]
    for labels in (np.array([2, 0]), np.array([[2.0], [0.0]]), np.eye(3)[[2, 0]]):
        assert list(read("classify", "y.npy", {"y.npy": labels}, images=images)) == [2, 0]
    with pytest.raises(InputError, match="3 labels for 2 samples"):
        read("classify", "y.npy", {"y.npy": np.arange(3)}, images=images)
    np.savez(tmp_path / "s.npz", x=np.ones((3, 2)), output_0=np.eye(3), output_1=np.arange(3.0))
    truth = read_truth("array", {"s": tmp_path / "s.npz"}, task="signal", names=["a", "b"], rows=[2, 0])
    assert [[value.tolist() for value in label.values()] for label in truth] == [[[0, 0, 1], 2], [[1, 0, 0], 0]]
    assert truth[1]["output_0"].tolist() == [1, 0, 0]


def test_a_class_list_longer_than_the_models_output_is_refused(tmp_path):
    files = {"c.txt": put(tmp_path, {"c.txt": "My pets\ncat\ndog"}) / "c.txt"}
    with pytest.raises(InputError, match="lists 3 classes, but the model has 2"):
        read_truth("class_folders", files, task="classify", names=["cat/a.jpg"], class_count=2)
