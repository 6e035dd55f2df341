"""Reads the class names and the normalization in a file's TFLite metadata, or Ultralytics' class names."""

import ast
import contextlib
import json
import struct
import zipfile
import zlib
from pathlib import Path

from ...compiler.ir.graph import Graph
from ...data.text import MAX_TEXT_BYTES
from ..common.class_names import names_in_metadata
from ..graphs.pixels import PixelScaling
from .tables import Table

# Positions and values in metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_OPTIONS_TYPE, _OPTIONS, _NORMALIZATION, _MEAN, _STD = 0, 1, 1, 0, 1
_FILE_NAME, _FILE_TYPE, _LABEL_TYPES = 0, 2, (2, 3)


def read_labels(graph: Graph, path: Path) -> list[str] | None:
    """Returns the names in the first file of labels that an output has. Such files are in a zip after the model."""
    with contextlib.suppress(struct.error):
        files = (file for output in _described(graph, _OUTPUTS) for file in output.tables(_FILES))
        for name in [file.text(_FILE_NAME) for file in files if file.byte(_FILE_TYPE) in _LABEL_TYPES]:
            if text := _attached(path, name):
                return [line.strip() for line in text.rstrip().splitlines()]
    for name, parse in (("metadata.json", json.loads), ("temp_meta.txt", ast.literal_eval)):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            return names_in_metadata({key: repr(value) for key, value in parse(_attached(path, name)).items()})
    return None


def read_normalization(graph: Graph) -> PixelScaling | None:
    """Returns the mean and the std that the metadata gives for the first input."""
    with contextlib.suppress(struct.error):
        for unit in (unit for first in _described(graph, _INPUTS)[:1] for unit in first.tables(_PROCESS_UNITS)):
            if unit.byte(_OPTIONS_TYPE) == _NORMALIZATION and (options := unit.table(_OPTIONS)):
                mean, std = options.floats(_MEAN), options.floats(_STD)
                is_usable = {len(mean), len(std)} <= {1, graph.inputs[0].dims[-1]} and min(std) > 0
                return PixelScaling(mean, std, "its metadata") if is_usable else None
    return None


def _described(graph: Graph, side: int) -> list[Table]:
    content = graph.metadata.get("TFLITE_METADATA")
    subgraphs = Table.root(content).tables(_SUBGRAPHS) if content else []
    return subgraphs[0].tables(side) if subgraphs else []


def _attached(path: Path, name: str) -> str:
    """The text of a file in the zip, or none if it cannot be read."""
    with (
        contextlib.suppress(zipfile.BadZipFile, zlib.error, KeyError, OSError, ValueError, RuntimeError),
        zipfile.ZipFile(path) as archive,
        archive.open(name) as file,
    ):
        return file.read(MAX_TEXT_BYTES).decode("utf-8-sig", errors="replace")
    return ""
