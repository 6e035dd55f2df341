"""Plans for the oldest TFLite release that has to run a file."""

import re
from dataclasses import replace

from ..compiler.tflite.releases import EARLIEST, LATEST
from ..compiler.tflite.stages import downgrade
from ..config.schema import Recipe
from ..records.errors import InputError
from ..records.runtimes import PER_CHANNEL_DENSE, format_release, parse_release
from .pipeline import Pipeline
from .target import Built


def oldest_runtime(recipe: Recipe) -> str | None:
    if (value := recipe.tflite.oldest_runtime) is None:
        return None
    if value in (2.1, 2.2):
        raise InputError(
            f"tflite.oldest_runtime was read as a number, so it may mean {value} or {value}0. Put it in quotes in your "
            "YAML file."
        )
    is_release = re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}(\.\w+)*", str(value))
    if not is_release or not EARLIEST <= parse_release(str(value)) <= LATEST:
        raise InputError(
            f"tflite.oldest_runtime cannot be '{value}'. Give a release of tflite-runtime or TensorFlow, from "
            f"{format_release(EARLIEST)} to {format_release(LATEST)}, such as 2.5."
        )
    return format_release(parse_release(str(value)))


def takes_per_channel_dense(recipe: Recipe) -> bool:
    return (oldest := oldest_runtime(recipe)) is None or parse_release(oldest) >= PER_CHANNEL_DENSE


def for_oldest_runtime(pipeline: Pipeline, name: str, built: Built, implied: str | None = None) -> Built:
    """An op that only the `implied` release lacks gives a warning, and no error."""
    asked = oldest_runtime(pipeline.recipe)
    if built.format != "tflite" or not (oldest := asked or implied):
        return built
    stage = replace(downgrade(oldest, bool(asked)), writes=built.node.stage.writes)
    return replace(built, node=pipeline.add(f"downgrade:{name}", stage, {"artifact": built.node / "."}))
