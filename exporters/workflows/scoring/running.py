"""Plans and runs the judging of one file, and lands an output folder like a build's."""

import contextlib
import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...config.schema import Recipe
from ...config.sections import Tolerance
from ...engine.extras import require
from ...engine.graph import Graph, Node, Output
from ...engine.scheduler import Observer
from ...inference.formats import format_of
from ...planner import verification
from ...planner.heads import Head
from ...planner.pipeline import Originals, Pipeline
from ...planner.plan import Plan, deliverable
from ...planner.refusals import refuse_impossible
from ...planner.source import existing_file, find_source
from ...planner.target import Built
from ...records.contract import HeadForm
from ...records.errors import InputError
from ...records.files import digest_file
from ...records.manifest import MANIFEST, TWIN_SUFFIX, read_artifact, read_manifest
from ..building import BuildResult, check_output, land, run_plans, running
from .stages import ForeignFile, match_file, read_onnx, read_tflite


def score_file(
    file: str | Path, recipe: Recipe, overrides: Sequence[str], observer: Observer | None = None
) -> BuildResult:
    """Unless `overrides` name one, the output folder lies inside the recipe's, whose build it must not replace."""
    path = existing_file(Path(file).expanduser().absolute(), "score")
    with path.open("rb") as stream:
        runtime = "tflite" if stream.read(8)[4:] == b"TFL3" or path.suffix.lower() == ".tflite" else "onnx"
    if runtime == "onnx" and path.suffix.lower() != ".onnx":
        raise InputError(f"{path} is neither a TFLite nor an ONNX model. Name a .tflite or an .onnx file.")
    recipe, stem = _for_scoring(recipe), re.sub(r"[^\w.-]+", "-", path.stem).strip("-.") or "model"
    if not any(word.lstrip("+").startswith(("out=", "hydra.run.dir=")) for word in overrides):
        recipe.out = str(Path(recipe.out, f"score-{stem}"))
    source = find_source(recipe)
    tools = (*format_of(runtime).tools, *["onnx"] * (runtime == "onnx"), "scikit-image")
    require({f"model={recipe.model.kind}": source.tools, path.name: tools})
    source.check(recipe)
    refuse_impossible(recipe)
    originals = Originals(Graph(), recipe)
    samples = [originals.samples(name, own) for name, own in originals.sets.items()]
    originals.preconditions = [*samples, *verification.gate_preconditions(originals)]
    read = originals.graph.add("read", read_tflite() if runtime == "tflite" else read_onnx(), {"path": path})
    with running(recipe, observer) as run:
        run.run([read], keep_warm=True)
        if error := run.outcomes[read].error:
            raise error
        plan = _plan(originals, read, run.read(read / "file.json", ForeignFile), path, f"{stem}.{runtime}")
        check_output(plan)
        run_plans([plan], run)
        return land(plan, run)


def _for_scoring(recipe: Recipe) -> Recipe:
    """Drops the settings that say what to build, since nothing is."""
    recipe = copy.deepcopy(recipe)
    recipe.targets, recipe.consumer = None, Recipe.consumer
    for section in (recipe.onnx, recipe.tflite):
        section.dynamic_axes, section.other_sizes = {}, {}
    recipe.calibration.sample_data = False
    return recipe


def _plan(originals: Originals, read: Node, file: ForeignFile, path: Path, name: str) -> Plan:
    recipe, pipeline = originals.recipe, Pipeline(originals, Head(HeadForm.original))
    recipe.targets = [file.target]
    if file.target == "onnx" and file.precision == "float16":
        recipe.target["onnx"] = _for_float16(recipe.target["onnx"], recipe.target["tflite_fp16"])
    inputs: dict[str, Path | Output] = {"model": read / "model.bin", "file": read / "file.json"}
    inputs |= {"contract": originals.source / "contract.json", **originals.expected(next(iter(originals.sets)))}
    stage = replace(match_file(recipe.verify.file), tools=(*format_of(file.format).tools, "pillow", "scipy"))
    node = pipeline.add("match", stage, inputs | _own_description(path))
    built = Built(node, file.format, name, checks=node / "checks.json")
    return Plan(recipe, [deliverable(pipeline, file.target, built)], None)


def _for_float16(own: Tolerance, half: Tolerance) -> Tolerance:
    """No ONNX target is in float16. Such a file gets the limits of TFLite's, unless the recipe sets that kind."""
    return half if own.min_sqnr_db is None else replace(own, max_error=half.max_error)


def _own_description(path: Path) -> dict[str, Path]:
    """Returns the manifest and the other pieces of a file that lies in one of edgebake's folders, and needs them."""
    folder, manifest = path.parent, None
    with contextlib.suppress(InputError):
        manifest = read_manifest(folder)
    for label, artifact in manifest.each_artifact() if manifest else ():
        contract = artifact.contract
        is_patched = contract.restore or contract.pieces or (contract.preprocessing and contract.preprocessing.folded)
        if is_patched and not artifact.scored and artifact.path == path.name and artifact.sha256 == digest_file(path):
            read_artifact(
                folder, label.removesuffix(TWIN_SUFFIX), twin=label.endswith(TWIN_SUFFIX)
            )  # checks the pieces
            names = [Path(piece.file).name for piece in contract.pieces]
            return {"manifest": folder / MANIFEST} | {f"beside/{name}": folder / name for name in names}
    return {}
