"""The stages that check an artifact."""

from dataclasses import asdict, replace
from typing import Any

from edgebake.config.sections.tuning import Tune
from edgebake.config.sections.verification import Gate, Tolerance
from edgebake.engine.graph import Node, Output, Stage
from edgebake.planning.datasets import MAIN_SET
from edgebake.planning.pipeline import LITERT, TENSORFLOW, Pipeline
from edgebake.planning.target import Built, find_target
from edgebake.verification.parts import judged_parts

_RUNTIME_TOOLS = {"onnx": ("onnxruntime",), "saved_model": TENSORFLOW, "pb": TENSORFLOW}
_VERIFY = Stage("edgebake.stages.verify:verify")
_USUAL_LIMIT, _MOST_ROUNDING = 1e-4, 2e-3  # a tighter limit is meant literally, and a larger error is a fault
_SHARDING = "edgebake.stages.sharding"


def runtime_options(pipeline: Pipeline, built: Built) -> dict[str, Any]:
    runtime = pipeline.recipe.runtime
    if built.format == "onnx":
        return {"providers": runtime.providers, "session_options": runtime.session_options}
    return {"gpu": runtime.tensorflow_gpu} if built.format in ("saved_model", "pb") else {}


def verdict(
    pipeline: Pipeline,
    target: str,
    built: Built,
    *,
    label: str | None = None,
    not_run: str | None = None,
    gated: Built | None = None,
) -> Node:
    """`built` is run. The compiler's report of `gated` counts too, and `not_run` rules out a pass."""
    originals, recipe, label = pipeline.originals, pipeline.recipe, label or target
    inputs: dict[str, Any] = {}
    for name, samples in originals.sets.items():
        suffix = label if name == MAIN_SET else f"{label}@{name}"
        measured = _measure(pipeline, f"measure:{suffix}", built, name)
        shared = {"index": originals.evaluation_inputs(name)["index"], "measurements": measured / "measurements.json"}
        compared = {
            "contract": measured / "contract.json",
            "reference": originals.reference(name) / "predictions.bin",
            "predictions": measured / "predictions.bin",
        }
        stage = Stage("edgebake.stages.score:score", tools=("pycocotools", "pillow"))
        settings = samples.label_params | {"part": _part(recipe.tune)}
        scored = pipeline.add(f"score:{suffix}", stage, shared | compared | samples.label_files, settings)
        inputs |= {f"set/{name}/{key}": value for key, value in (shared | {"scores": scored / "scores.json"}).items()}
    inputs["contract"] = built.node / "contract.json"
    if find_target(target).activations != "float":
        inputs["calibration"] = originals.calibration / "index.json"
    if gated and gated.min_mapped:
        inputs["details"] = gated.node / "details.json"
    params = _params(list(originals.sets), recipe.target[target], target, recipe.gate)
    return pipeline.add(
        f"verify:{label}",
        _VERIFY,
        inputs,
        params | {"not_run": not_run, "min_mapped": gated.min_mapped if gated else {}},
    )


def second_opinion(pipeline: Pipeline, first: Node, verdict: dict[str, Any]) -> Node | None:
    """For a narrow miss of `max_error`: the same verdict, knowing how much the original itself rounds."""
    originals, limit = pipeline.originals, first.params["tolerance"]["max_error"]
    outputs = [output for judged in verdict["sets"].values() for output in judged["outputs"]]
    worst = max((part["relative_error"] for part in judged_parts(outputs)), default=0)
    if originals.is_onnx or limit is None or not _USUAL_LIMIT <= limit < worst <= _MOST_ROUNDING:
        return None
    inputs = {f"set/{name}/rounding": originals.rounding(name) / "rounding.json" for name in originals.sets}
    return originals.graph.add(first.name, first.stage, first.inputs | inputs, first.params, first.after)


def checkpoints(pipeline: Pipeline, target: str) -> dict[str, Node]:
    """Verdicts on the float stages that lead to a target, in order. They run only to find where a failure began."""
    originals, measured = pipeline.originals, {}
    name = next(iter(originals.sets))
    if pipeline.head.form != "original":
        stage = Stage("edgebake.stages.export:measure_patched", "torch")
        inputs = originals.evaluation_inputs(name) | {"outputs": originals.reference(name) / "outputs.bin"}
        measured["head patch"] = pipeline.with_patched_model(
            "measure:patch", stage, inputs, {"count": pipeline.recipe.verify.count}
        )
    for earlier in ("onnx", "saved_model", "tflite_fp32"):
        is_on_the_way = earlier != "tflite_fp32" or target not in ("pb", "tflite_fp16", "tflite_dynamic")
        if earlier == target or not is_on_the_way:
            break
        if earlier == "saved_model" and target != "pb" and pipeline.may_be_direct:
            continue
        measured[earlier] = _measure(pipeline, f"measure:{earlier}", find_target(earlier).plan(pipeline), name)
    verdicts = {}
    for step, node in measured.items():
        held_to = step if step in pipeline.recipe.target else "onnx"
        files = {
            f"set/{name}/index": originals.evaluation_inputs(name)["index"],
            f"set/{name}/measurements": node / "measurements.json",
        }
        params = _params([name], pipeline.recipe.target[held_to], held_to, Gate()) | {"not_run": None}
        verdicts[step] = pipeline.add(
            f"trace:{step.replace(' ', '_')}", _VERIFY, files | {"contract": node / "contract.json"}, params
        )
    return verdicts


def gallery(pipeline: Pipeline, target: str, judged: Node) -> Node:
    """The worst samples of the first evaluation set, as the verdict `judged` saw them."""
    name = next(iter(pipeline.originals.sets))
    scores = judged.inputs[f"set/{name}/scores"]
    assert isinstance(scores, Output)
    inputs = {key: scores.node.inputs[key] for key in ("contract", "reference", "predictions")}
    inputs |= pipeline.originals.evaluation_inputs(name) | {"scores": scores}
    stage = Stage("edgebake.report.drawing:draw_worst", tools=("pillow",))
    return pipeline.add(f"gallery:{target}", stage, inputs, {"count": pipeline.recipe.report.samples})


def timing(pipeline: Pipeline, name: str, built: Built, params: dict[str, Any]) -> Node:
    stage = replace(on_runtime("edgebake.sweeps.timing:time_artifact", built), alone=True, at_caller=True)
    params = params | {"format": built.format, "options": runtime_options(pipeline, built)}
    return pipeline.from_model(name, stage, built.node / built.model_name, params)


def on_runtime(function: str, built: Built) -> Stage:
    tools = _RUNTIME_TOOLS.get(built.format, LITERT)
    return Stage(
        function,
        "tensorflow" if tools is TENSORFLOW else "plain",
        (*tools, "pillow"),
        at_caller=built.format == "edgetpu",
    )


def _part(tune: Tune) -> dict[str, Any] | None:
    return None if tune.part == "all" else {"part": tune.part, "held_back": tune.held_back, "seed": tune.seed}


def _params(sets: list[str], tolerance: Tolerance, target: str, gate: Gate) -> dict[str, Any]:
    return {"sets": sets, "tolerance": asdict(tolerance), "tolerance_key": f"target.{target}", "gate": asdict(gate)}


def _measure(pipeline: Pipeline, name: str, built: Built, sample_set: str) -> Node:
    originals, recipe, model = pipeline.originals, pipeline.recipe, built.node / built.model_name
    params = {"format": built.format, "options": runtime_options(pipeline, built)}
    samples, count = originals.evaluation_inputs(sample_set), {"count": recipe.verify.count}
    expected = originals.reference(sample_set) / "outputs.bin"
    if recipe.executor == "local" or recipe.ray.shards == 1 or built.format == "edgetpu":
        stage = on_runtime("edgebake.stages.measure:measure", built)
        return pipeline.from_model(name, stage, model, params | count, **samples, outputs=expected)
    split = originals.graph.add(
        f"split:{sample_set}", Stage(f"{_SHARDING}:split"), samples, count | {"shards": recipe.ray.shards}
    )
    inputs = {"contract": built.node / "contract.json", "outputs": expected}
    for shard in range(recipe.ray.shards):
        own = {"samples": split / f"{shard}/samples.bin", "index": split / f"{shard}/index.json"}
        stage = on_runtime(f"{_SHARDING}:run_shard", built)
        inputs[f"shard/{shard}"] = pipeline.from_model(f"{name}#{shard}", stage, model, params, **own) / "."
    return pipeline.add(name, Stage(f"{_SHARDING}:merge"), inputs)
