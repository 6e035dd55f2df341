"""ONNX to the TensorFlow graph that TFLite files are made from, and to a SavedModel."""

import shutil

from edgebake.graphs import converting
from edgebake.graphs.saving import BARE_GRAPH
from edgebake.job import Job


def to_graph(job: Job) -> None:
    converting.convert(job, try_direct=True)


def to_saved_model(job: Job) -> None:
    """If `to_graph` had to fall back on onnx2tf, that conversion is not done again."""
    earlier = job.inputs.get("graph")
    if earlier and not (earlier / "saved_model" / BARE_GRAPH).exists():
        shutil.copytree(earlier, job.out, dirs_exist_ok=True)
    else:
        converting.convert(job, try_direct=False)
