"""A model YAML is data: it names layers and constants, and nothing else."""

from pathlib import Path

import pytest
import yaml

from edgebake.records.errors import InputError
from edgebake.sources.ultralytics.architecture import read_architecture
from tests.yolo import import_ultralytics

CONV = [-1, 1, "Conv", [8, 3, 2]]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return import_ultralytics(tmp_path_factory.mktemp("settings")).nn.tasks


def written(folder, layer=CONV, **settings):
    description = {"nc": 2, "backbone": [layer], "head": [[-1, 1, "Classify", ["nc"]]], **settings}
    (path := folder / "net.yaml").write_text(yaml.safe_dump(description))
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"activation": "print('ran') or nn.ReLU()"}, "runs no code"),
        ({"activation": "nn.LeakyReLU(print('ran'))"}, "runs no code"),
        ({"activation": "nn.ReLU(inplace=print('ran'))"}, "runs no code"),
        ({"activation": "torch.load('other.pt')"}, "runs no code"),
        ({"activation": ["nn.ReLU()"]}, "runs no code"),
        ({"layer": [-1, 1, "torch_safe_load", ["other.pt"]]}, "is not a layer"),
        ({"layer": [-1, 1, "DetectionModel", ["other.yaml"]]}, "is not a layer"),
        ({"layer": [-1, 1, "nn.init", []]}, "is not a layer"),
        ({"layer": [-1, 1, "torchvision.ops.nms", []]}, "is not a layer"),
        ({"layer": [-1, 1, "Conv", ["ast"]]}, "is not a constant"),
        ({"layer": [-1, 1, "Conv", ["print('ran')"]]}, "is not a constant"),
        ({"layer": [-1, "Conv"]}, "write it as"),
        ({"head": []}, "no backbone and head"),
    ],
)
def test_what_is_neither_a_layer_nor_a_constant_is_refused(tasks, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_architecture(written(tmp_path, **content), tasks)


def test_ordinary_files_are_read(tasks, tmp_path):
    shipped = sorted(Path(tasks.__file__).parents[1].glob("cfg/models/**/*.yaml"))
    own = written(tmp_path, activation="nn.LeakyReLU(-0.1, inplace=True)")

    assert len(shipped) > 20
    assert all(read_architecture(path, tasks)["head"] for path in (own, *shipped))
