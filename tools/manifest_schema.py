"""Writes docs/manifest.schema.json from the records. Run it after changing one; a test fails until then."""

import json
from pathlib import Path

import msgspec

from edgebake.records.contract import ADDED_LATER
from edgebake.records.manifest import Manifest

FILE = Path(__file__).resolve().parent.parent / "docs" / "manifest.schema.json"


def schema() -> dict:
    found = json.loads(json.dumps(msgspec.json.schema(Manifest)))  # a default may be a tuple
    for name in ("Contract", "Tensor", "Preprocessing", "Rule"):  # their defaults are for making one, not for reading
        found["$defs"][name]["required"] = [key for key in found["$defs"][name]["properties"] if key not in ADDED_LATER]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **found}


if __name__ == "__main__":
    FILE.write_text(json.dumps(schema(), indent=1) + "\n", newline="\n")
