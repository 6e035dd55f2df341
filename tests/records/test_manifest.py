import json
import shutil
from pathlib import Path

import jsonschema
import pytest

import edgebake
from edgebake.records.contract import ADDED_LATER
from edgebake.records.files import plain
from edgebake.records.manifest import read_manifest
from tools import manifest_schema

STORED = sorted((Path(__file__).parents[1] / "formats").rglob("manifest.json"))


def as_released(value):
    if isinstance(value, dict):
        return {key: as_released(item) for key, item in value.items() if item or key not in (*ADDED_LATER, "doubt")}
    return [as_released(item) for item in value] if isinstance(value, list) else value


def test_the_published_schema_is_that_of_the_records():
    assert json.loads(manifest_schema.FILE.read_text()) == manifest_schema.schema(), "Run tools/manifest_schema.py"


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.parent.name)
def test_a_stored_manifest_fits_the_schema_and_is_read_whole(file):
    stored = json.loads(file.read_text())

    jsonschema.validate(stored, manifest_schema.schema())
    assert as_released(plain(read_manifest(file.parent))) == as_released(stored)


@pytest.mark.parametrize(
    "damage",
    [
        lambda artifact: artifact.pop("size"),
        lambda artifact: artifact["verification"].pop("failures"),
        lambda artifact: artifact["verification"].update(status="fine"),
        lambda artifact: artifact["contract"].pop("head"),
        lambda artifact: artifact["contract"]["inputs"][0].pop("scale"),
    ],
)
def test_a_missing_or_unknown_value_is_an_error_and_never_a_default(tmp_path, damage):
    out = shutil.copytree(Path(__file__).parents[1] / "formats/v1/out", tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    damage(manifest["artifacts"]["tflite_int8"])
    (out / "manifest.json").write_text(json.dumps(manifest))

    with pytest.raises(edgebake.InputError, match="damaged"):
        edgebake.load(out, "tflite_int8")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(manifest, manifest_schema.schema())
