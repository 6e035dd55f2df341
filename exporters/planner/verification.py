"""Plans the stages that check an artifact."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from msgspec import Struct

from ..config.plugins import plugins
from ..config.sections import EvalPart, Executor, Limits
from ..engine.code import tool_version
from ..engine.graph import Node, Output, lineage
from ..engine.stage import Stage, WorkerKind, is_among
from ..evaluation import stages
from ..evaluation.gate_names import named_metrics, require_known
from ..evaluation.parts import Part
from ..inference.formats import TENSORFLOW, format_of
from ..records.contract import HeadForm
from ..records.machine import describe_host
from ..records.manifest import RuntimeOptions
from ..records.samples import GIVEN_LABELS
from ..records.verdict import LATENCY, MOST_ROUNDING, CheckResult, Verdict, judged_parts
from . import board
from .datasets import MAIN_SET
from .pipeline import Originals, Pipeline
from .refusals import rounds_internally
from .source import function_reference
from .target import Built, find_target

_USUAL_LIMIT = 1e-4  # a tighter limit is meant literally
_MAY_BE_ROUNDING = {"max_error", "channel_error", "every_sample_error"}


class Checkpoint(Struct):
    step: str
    held_to: str  # the target whose limits it has to meet
    verdict: Node
    is_excused: bool = False  # it misses those limits, but by too little to be why the artifact failed


def runtime_options(pipeline: Pipeline, built: Built) -> RuntimeOptions:
    keys = format_of(built.format).options
    return cast(RuntimeOptions, {name: getattr(pipeline.recipe.runtime, key) for name, key in keys.items() if key})


def run_artifact(pipeline: Pipeline, name: str, stage: Stage, built: Built, **inputs: Output) -> Node:
    """A stage that opens the artifact, in the kind of worker that its runtime needs."""
    kind = format_of(built.format)
    worker: WorkerKind = "tensorflow" if kind.tools == TENSORFLOW else "plain"
    preferred = [tool for tool in kind.preferred_tools if tool_version(tool)]
    tools = (*kind.tools, *preferred, "pillow")
    stage = replace(stage, worker=worker, tools=tools, at_caller=stage.at_caller or kind.needs_device)
    if is_among("beside?", built.node.stage.writes) and not built.runs_alone:
        stage, inputs = replace(stage, reads=(*stage.reads, "beside")), inputs | {"beside": built.node / "beside?"}
    return pipeline.from_model(name, stage, built.node / built.model_name, **inputs)


def latency(pipeline: Pipeline, target: str, built: Built) -> Node:
    """Times a file while no other stage runs."""
    stage = stages.time_artifact(
        built.format, runtime_options(pipeline, built), pipeline.recipe.latency, describe_host()
    )
    return run_artifact(pipeline, f"latency:{target}", replace(stage, alone=True), built)


def gate_preconditions(originals: Originals) -> list[Node]:
    """Refuses a gate on an unknown metric, and plans the check that the model's task has those that are named."""
    gate, own = originals.recipe.gate, list(originals.recipe.eval.metrics)
    require_known(gate, own, all(samples.labelling for samples in originals.sets.values()))
    if gate.keep_each is None and not any(named_metrics(gate)):
        return []
    stage = stages.check_gate(gate, own)
    return [originals.graph.add("check:gate", stage, {"contract": originals.source / "contract.json"})]


def verdict(
    pipeline: Pipeline,
    target: str,
    built: Built,
    *,
    label: str | None = None,
    not_run: str | None = None,
    gated: Built | None = None,
    on_board: bool = False,
) -> Node:
    """`built` is run, here or `on_board`. The compiler's report of `gated` counts too. `not_run` rules out a pass."""
    originals, recipe, label = pipeline.originals, pipeline.recipe, label or target
    built, measure = built.core or built, board.measure if on_board else _measure
    part = None if recipe.tune.part == EvalPart.all else Part(recipe.tune.part, recipe.tune.held_back, recipe.tune.seed)
    functions = {name: function_reference(place, f"eval.metrics.{name}") for name, place in recipe.eval.metrics.items()}
    kind = find_target(target)
    calibration = {"calibration": originals.calibration / "index.json"} if kind.is_integer else {}
    inputs = dict(calibration)
    for name, samples in originals.sets.items():
        suffix = label if name == MAIN_SET else f"{label}@{name}"
        measured = measure(pipeline, f"measure:{suffix}", built, name, **calibration)
        shared = {"index": originals.evaluation_inputs(name)["index"], "measurements": measured / "measurements.json"}
        compared: dict[str, Path | Output] = {
            "contract": measured / "contract.json",
            "reference": originals.predictions(f"reference@{name}", originals.reference(name), name),
            "predictions": originals.predictions(suffix, measured, name),
        }
        if functions:
            compared |= {"kept/reference": originals.reference(name) / "kept.bin", "kept/found": measured / "kept.bin"}
            compared |= {f"metric/{metric}": file for metric, (_, file) in functions.items() if file}
        if samples.labelling and samples.labelling.format == GIVEN_LABELS:
            compared["label/given"] = originals.samples(name, samples) / "labels.bin"
        references = {metric: found[0] for metric, found in functions.items()}
        stage = stages.score(samples.labelling, part, references, recipe.gate.keep_each is not None)
        scored = pipeline.add(f"score:{suffix}", stage, {**shared, **compared, **calibration, **samples.label_files})
        inputs |= {f"set/{name}/{key}": value for key, value in (shared | {"scores": scored / "scores.json"}).items()}
    for name in built.further_sets:
        inputs[f"set/{name}/index"] = originals.evaluation_inputs(name)["index"]
        inputs[f"set/{name}/measurements"] = (
            measure(pipeline, f"measure:{label}@{name}", built, name) / "measurements.json"
        )
    inputs["contract"] = built.node / "contract.json"
    described = gated or built
    if described.min_mapped or (kind.is_integer and is_among("details.json", described.node.stage.writes)):
        inputs["details"] = described.node / "details.json"
    if described.checks:
        inputs["checks"] = described.checks
    gate = recipe.gate
    # The gate is about neither a CPU twin's speed, nor this machine's where there is a board.
    if gated is None or (board.runs_on_board(pipeline, gated) and not on_board):
        gate = replace(gate, max={name: ceiling for name, ceiling in gate.max.items() if name != LATENCY})
    elif LATENCY in gate.max and not not_run and (not kind.is_npu or format_of(gated.format).needs_device):
        timing = board.latency if on_board else None if recipe.device.python or gated.simulation else latency
        inputs |= {"latency": timing(pipeline, target, gated) / "latency.json"} if timing else {}
    limits = replace(_limits(originals, target), gate=gate, min_mapped=described.min_mapped)
    return pipeline.add(
        f"verify:{label}", stages.verify([*originals.sets, *built.further_sets], limits, not_run), inputs
    )


def _limits(originals: Originals, target: str) -> Limits:
    """A float file lies as far from a quantized original as a quantized file from a float one, and has its limits."""
    kind = find_target(target)
    is_float = not (kind.is_integer or kind.has_integer_weights)
    if is_float and originals.quantized:
        target, is_float = originals.quantized.target, False
    return Limits(originals.recipe.target[target], f"target.{target}", is_float=is_float)


def second_opinion(pipeline: Pipeline, target: str, first: Node, verdict: Verdict) -> Node | None:
    """For a narrow miss of `max_error`: the same verdict, knowing how much the original itself rounds."""
    originals, limit = pipeline.originals, _limits(pipeline.originals, target).tolerance.max_error
    outputs = [output for judged in verdict.sets.values() for output in judged.outputs]
    worst = max((part.relative_error for part in judged_parts(outputs)), default=0)
    failed = {check.name.partition("@")[0] for check in verdict.checks if check.status == CheckResult.failed}
    may_be_rounding = worst <= MOST_ROUNDING or rounds_internally(originals.files.values())
    is_narrow = (limit or 0) >= _USUAL_LIMIT and may_be_rounding
    if not originals.family.rounding or not is_narrow or not failed & _MAY_BE_ROUNDING:
        return None
    stage, inputs = originals.family.rounding(originals.spec, pipeline.recipe.verify.count), dict(first.inputs)
    for name in verdict.sets:
        rounding = originals.with_model(f"rounding:{name}", stage, originals.expected(name))
        inputs[f"set/{name}/rounding"] = rounding / "rounding.json"
    return originals.graph.add(first.name, first.stage, inputs, first.after)


def is_slight_miss(verdict: Verdict) -> bool:
    """Whether a float stage fails by no more than float rounding can, which is less than a step of 8 bits."""
    failed = [check for check in verdict.checks if check.status == CheckResult.failed]
    return bool(failed) and all(c.name in _MAY_BE_ROUNDING and 0 < (c.value or 0) <= MOST_ROUNDING for c in failed)


def checkpoints(pipeline: Pipeline, target: str, built: Built) -> list[Checkpoint]:
    """Verdicts on the float stages that lead to a target, in order. They run only to find where a failure began."""
    originals, name, way = pipeline.originals, next(iter(pipeline.originals.sets)), lineage([built.node])
    steps = {
        step: (kind.on_the_way or kind.plan)(pipeline) for step, kind in plugins("target").items() if kind.is_checkpoint
    }
    nodes = {step: steps[step].node for step in steps}
    if format_of(built.format).tools != TENSORFLOW:  # for those, the SavedModel shows the conversion's result
        nodes |= {step: shows(pipeline) for step in steps if (shows := find_target(step).shows)}
    passed = sorted((step for step in steps if nodes[step] in way), key=lambda step: way.index(nodes[step]))
    measured = []
    if pipeline.head.form != HeadForm.original and originals.family.measure_patched and passed:
        stage = originals.family.measure_patched(originals.spec, pipeline.patch, pipeline.recipe.verify.count)
        measured = [
            ("head patch", passed[0], pipeline.with_patched_model("measure:patch", stage, originals.expected(name)))
        ]
    measured += [(s, s, _measure(pipeline, f"measure:{s}", steps[s], name)) for s in passed if s != target]
    verdicts = []
    for step, held_to, node in measured:
        inputs = {
            f"set/{name}/index": originals.evaluation_inputs(name)["index"],
            f"set/{name}/measurements": node / "measurements.json",
            "contract": node / "contract.json",
        }
        judge = stages.verify([name], _limits(originals, held_to), None)
        verdicts.append(Checkpoint(step, held_to, pipeline.add(f"trace:{step.replace(' ', '_')}", judge, inputs)))
    return verdicts


def _measure(pipeline: Pipeline, name: str, built: Built, sample_set: str, **calibration: Output) -> Node:
    originals, recipe, options = pipeline.originals, pipeline.recipe, runtime_options(pipeline, built)
    expected, count, shards = originals.expected(sample_set), recipe.verify.count, recipe.ray.shards
    if built.simulation and built.twin:
        files = {"artifact": built.node / ".", "twin": built.twin.node / ".", "contract": built.node / "contract.json"}
        return pipeline.add(name, built.simulation, files | expected | calibration)
    is_one_pass = format_of(built.format).needs_device or recipe.model.state or sample_set in originals.resized
    if recipe.executor == Executor.local or shards == 1 or is_one_pass:
        return run_artifact(
            pipeline, name, stages.measure(built.format, options, count), built, **expected, **calibration
        )
    samples = originals.evaluation_inputs(sample_set) | {"contract": originals.source / "contract.json"}
    split = originals.graph.add(f"split:{sample_set}", stages.split(count, shards), samples)
    inputs, stage = (
        {"contract": built.node / "contract.json", "index": expected["index"], "outputs": expected["outputs"]},
        stages.run_shard(built.format, options),
    )
    for shard in range(shards):
        own = {Path(file).stem: split / f"{shard}/{file}" for file in ("samples.bin", "index.json", "compared.json")}
        inputs[f"shard/{shard}"] = run_artifact(pipeline, f"{name}#{shard}", stage, built, **own) / "."
    return pipeline.add(name, stages.merge_shards, inputs | calibration)
