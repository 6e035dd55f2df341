import pytest

from edgebake.data.arrays import count_rows
from edgebake.data.discovery import discover
from edgebake.data.images import read_image
from edgebake.data.labels import read_truth
from edgebake.data.text import read_class_list
from edgebake.planner.source import existing_file
from edgebake.records.errors import InputError
from tests.data.files import put

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 99\n"


def as_labels(path):
    images = put(path.parent / "images", {"a.jpg": None})
    found = discover(images, split="val", labels=path.parent if path.stem == "a" else path)
    list(read_truth(found.label_format, found.label_files, task="semantic", names=found.names, sizes=[[10, 20]]))


@pytest.mark.parametrize(
    ("names", "read"),
    [
        ("net.onnx weights.pt", lambda path: existing_file(path, "model.path")),
        ("a.jpg a.tif", read_image),
        ("a.npy a.npz", lambda path: count_rows([path])),
        ("c.txt c.csv c.json c.yaml", read_class_list),
        ("data.yaml list.txt set.zip", lambda path: discover(path, split="train")),
        ("a.txt a.png a.npz coco.json classes.txt", as_labels),
    ],
)
def test_a_pointer_is_called_that_whatever_it_stands_for(names, read, tmp_path):
    for number, name in enumerate(names.split()):
        with pytest.raises(InputError, match=f"{name} is a Git LFS pointer"):
            read(put(tmp_path / str(number), {name: POINTER}) / name)
