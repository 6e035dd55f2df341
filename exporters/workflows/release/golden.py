"""The stages that choose a bundle's golden inputs, and record each artifact's outputs on them."""

from typing import TYPE_CHECKING

from ...engine.graph import Node
from ...engine.stage import Job, stage
from ...inference.formats import format_of, open_in_stage
from ...planner.plan import Plan
from ...planner.target import find_target
from ...planner.verification import run_artifact, runtime_options
from ...records.files import write_json
from ...records.manifest import TWIN_SUFFIX, Golden, Manifest, RuntimeOptions
from ...records.verdict import VerdictStatus

if TYPE_CHECKING:
    from ...inference.model import Model

_COMPARED = (VerdictStatus.passed, VerdictStatus.unverified)


@stage("model contract samples", "inputs.bin")
def choose_golden(
    job: Job, runtime: str, options: RuntimeOptions, count: int, use_samples: bool, is_integer: bool
) -> None:
    from ...data.samples import write_sample
    from .golden_inputs import choose_inputs

    model = _opened(job, runtime, options)
    with (job.out / "inputs.bin").open("wb") as stream:
        for inputs in choose_inputs(model.run, model.contract, job.inputs["samples"], count, use_samples, is_integer):
            write_sample(stream, inputs)


@stage("model contract inputs", "samples.json spread.json")
def record_golden(job: Job, runtime: str, options: RuntimeOptions, label: str, is_integer: bool) -> None:
    from ...data.samples import read_samples
    from .golden_inputs import measure_spread, save_golden, with_plain_kernels

    model = _opened(job, runtime, options)
    chosen = list(read_samples(job.inputs["inputs"], model.contract))
    write_json(job.out / "samples.json", Golden(save_golden(job.out, label, model.contract, chosen, model.run)))
    plain = with_plain_kernels(job.inputs["model"], model.contract, job.inputs.get("beside"))
    spread = measure_spread(model.run, model.contract, chosen, is_integer, plain if runtime == "tflite" else None)
    write_json(job.out / "spread.json", spread)


def _opened(job: Job, runtime: str, options: RuntimeOptions) -> "Model":
    from ...inference.model import Model

    # One thread, since the order of a float sum can depend on how many there are.
    return Model(open_in_stage(runtime, job.inputs, 1, options))


def plan_golden(plan: Plan, manifest: Manifest) -> dict[str, Node]:
    """A stage for each artifact that was compared here. Outputs that a consumer changed have no measured error."""
    artifacts, settings = dict(manifest.each_artifact()), plan.recipe.release
    compared = {
        label: (item, built)
        for item in (plan.deliverables if settings.golden else [])
        for label, built in ((item.target, item.built), (item.target + TWIN_SUFFIX, item.built.twin))
        if built and not (built.core or built.cannot_run or built.simulation)
        if artifacts[label].verification.status in _COMPARED
    }
    if not compared:
        return {}
    # All share their inputs. An integer file has the widest tolerance, and so needs the most telling ones.
    item, built = min(
        compared.values(),
        key=lambda pair: (format_of(pair[1].format).needs_device, not find_target(pair[0].target).is_integer),
    )
    originals = item.pipeline.originals
    options, is_integer = runtime_options(item.pipeline, built), find_target(item.target).is_integer
    choose = choose_golden(built.format, options, settings.golden, settings.golden_data, is_integer)
    samples = originals.evaluation_inputs(next(iter(originals.sets)))["samples"]
    inputs, nodes = run_artifact(item.pipeline, "golden_inputs", choose, built, samples=samples) / "inputs.bin", {}
    for label, (item, built) in compared.items():
        options, is_integer = runtime_options(item.pipeline, built), find_target(item.target).is_integer
        record = record_golden(built.format, options, label, is_integer)
        nodes[label] = run_artifact(item.pipeline, f"golden:{label}", record, built, inputs=inputs)
    return nodes
