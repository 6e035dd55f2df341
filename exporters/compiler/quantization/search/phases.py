"""Runs the search, or applies a plan, as two stages. Recipes that differ only in later choices share the first."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....engine.memo import NO_MEMO, Memo
from ....engine.stage import Job
from ....records.contract import Contract, HeadForm
from ....records.errors import InputError
from ....records.files import read_record, write_json
from ....records.quantization import (
    Adaptation,
    Cutting,
    Plan,
    Precision,
    Quant,
    Quantization,
    RangeMethod,
    Step,
    WeightRounding,
)
from ...ir.summary import constant_bytes
from ..calibration import observe, survey
from ..given_scales import adopt_scales
from ..model import CalibratedModel
from ..precisions import require_kernels, ruled
from ..preparing import is_quantized_already, read_prepared
from ..ranking import load_sensitivities, save_sensitivities
from ..regions import Region, computes, tail
from ..running import Arrays
from ..samples import CalibrationSet
from ..statistics import load_statistics
from ..transforms.base import Phase
from .cuts import adapted, cut_as_planned, cuts_of
from .loop import Search, apply, transform_of
from .objective import as_source
from .state import Budget, Context, LazySensitivities, State

_SENSITIVITIES = "sensitivities.bin"


def start(
    model: CalibratedModel,
    samples: CalibrationSet,
    settings: Quant,
    float_latency: float,
    memo: Memo = NO_MEMO,
    expected: list[Arrays] | None = None,
    **options: bool,
) -> State:
    """The state in which nothing has been chosen yet. `options` are those of `Context`."""
    graph = model.reference
    budget, size = Budget.for_model(graph, settings.budget), sum(constant_bytes(graph).values())
    context = Context(settings, samples, graph, model.contract, budget, float_latency, size, memo, expected, **options)
    in_float = tail(model.graph) if settings.float_tail else Region()
    return State(context, model, LazySensitivities(model, context), in_float=in_float)


def _start_of(job: Job, model: CalibratedModel, settings: Quant, memo: Memo, **options: bool) -> State:
    samples, latency = CalibrationSet(job, model.contract), read_record(job.inputs["latency"], float)
    expected = None
    if (path := job.inputs.get("expected")) and path.exists():
        with np.load(path) as arrays:
            rows = zip(*arrays.values(), strict=True)
        expected = [as_source(list(map(np.asarray, outputs)), model.contract) for outputs in rows]
    return start(model, samples, settings, latency, memo, expected, **options)


def survey_model(job: Job) -> None:
    """Saves the statistics of the samples that a search uses and, where it can use them, the rest of a `Survey`."""
    graph, contract = read_prepared(job.inputs["model"]), Contract.read(job.inputs["contract"])
    samples, statistics = CalibrationSet(job, contract), None
    adopt_scales(ranked := graph.copy())
    # Scales that the model gives take ops out of the graph that a search ranks, so that one has to be run apart.
    if samples.has_held_out and not is_quantized_already(graph) and len(ranked.ops) == len(graph.ops):
        with suppress(RuntimeError, ValueError, LookupError):  # the transform that needs them will say what fails
            statistics, sensitivities, expected = survey(graph, contract, samples.searched())
            save_sensitivities(sensitivities, job.out / _SENSITIVITIES)
            np.savez(job.out / "expected.npz", *map(np.stack, zip(*expected, strict=True)))
    (statistics or observe(graph, samples.searched())).save(job.out / "statistics.bin")


def adapt(
    job: Job, settings: Quant, cutting: Cutting, may_fall_back: bool, is_bound_by_products: bool, plan: Plan | None
) -> None:
    """The first stage: decides the cuts and the float model, and saves them in the job's folder."""
    model, may_fall_back = CalibratedModel.read(job), may_fall_back and cutting != Cutting.never
    options = {"may_fall_back": may_fall_back, "is_bound_by_products": is_bound_by_products}
    uncut = _start_of(job, model, settings, NO_MEMO, **options)
    can_round = uncut.context.samples.has_any and not model.is_quantized_already and "weights" not in job.inputs
    model.awaits_rounding = has_own_weights = can_round and settings.rounding == WeightRounding.adaptive
    if (measured := job.inputs.get("sensitivities")) and measured.exists():
        uncut.sensitivities.adopt(load_sensitivities(model.graph, measured))
    search = Search(uncut.context, job.warnings)
    if plan:
        _refuse_forbidden(plan, uncut, cutting)
    state, reason = (cut_as_planned(uncut, plan), "quant.plan asks for it") if plan else adapted(search, uncut, cutting)
    state = _replayed(state, plan, {Phase.float_model}) if plan else state
    float_rules = [rule for rule in settings.rules if rule.precision == Precision.float32]
    excused = state.front | state.tail | state.in_float | ruled(state.model.graph, float_rules)
    job.warnings += require_kernels(state.model.graph, excused, settings.allow_float or settings.mixed)
    if (names := _in_float(state.steps)) and not settings.mixed:
        where = f"{', '.join(names[:3])}{' and elsewhere' * (len(names) > 3)}"
        job.warnings.append(
            f"The plan keeps ops in float, at {where}."
            if plan
            else "In 8 bits the file would not pass verification, so some ops without weights stay in float, at "
            f"{where}. To keep every op in integers anyway, set quant.search=false."
        )
    if state.model is not model or has_own_weights:
        state.rounded_model().save(job.out)
    if state.sensitivities.known is not None:
        save_sensitivities(state.sensitivities.known, job.out / _SENSITIVITIES)
    first, last, in_float = (sorted(value.id for value in own) for own in (state.front, state.tail, state.in_float))
    chosen, left = Plan(*cuts_of(state, uncut), list(state.steps)), state.context.budget.left
    reason = reason if first or last else None
    adaptation = Adaptation(chosen, first, last, in_float, reason, search.attempts, left, is_bound_by_products)
    write_json(job.out / "adaptation.json", adaptation)


def read_adapted(job: Job, settings: Quant, per_channel_dense: bool) -> tuple[State, Adaptation]:
    """The state that `adapt` ended in, and its record."""
    folder: Path = job.inputs["adapted"]
    adaptation = read_record(folder / "adaptation.json", Adaptation)
    model = job.memo.once("model", lambda: _adapted_model(job))
    options = {"per_channel_dense": per_channel_dense, "is_bound_by_products": adaptation.is_bound_by_products}
    state = _start_of(job, model, settings, job.memo, **options)
    state.context.budget.left, values = adaptation.budget_left, model.graph.values()
    if (folder / _SENSITIVITIES).exists():
        state.sensitivities.known = load_sensitivities(model.graph, folder / _SENSITIVITIES)
    first, last, in_float = (
        Region(values[number] for number in own) for own in (adaptation.front, adaptation.tail, adaptation.in_float)
    )
    return replace(state, front=first, tail=last, in_float=in_float, steps=tuple(adaptation.plan.steps)), adaptation


def _adapted_model(job: Job) -> CalibratedModel:
    """The float model that `adapt` chose, with the statistics of all samples."""
    if (job.inputs["adapted"] / "model.tflite").exists():
        contract, original = Contract.read(job.inputs["contract"]), read_prepared(job.inputs["model"])
        model = CalibratedModel.load(job.inputs["adapted"], contract, original)
    else:
        model = CalibratedModel.read(job)
    if rest := job.group("rest").values():
        model.statistics = model.statistics.merge(load_statistics(model.observed_graph, *rest))
    return model


def finish(job: Job, settings: Quant, per_channel_dense: bool, plan: Plan | None = None) -> tuple[State, Quantization]:
    """The second stage: decides the ranges and the edits in integers. Returns the result, and the whole record."""
    state, adaptation = read_adapted(job, settings, per_channel_dense)
    search = Search(state.context, job.warnings, adaptation.attempts)
    later = {Phase.ranges, Phase.integers}
    state = _replayed(state, plan, later) if plan else search.run(state, later)
    taken = {step.transform: step for step in state.steps}
    method = taken["range_selection"].setting if "range_selection" in taken else settings.method or RangeMethod.mse
    return state, Quantization(
        RangeMethod(str(method)),
        settings.granularity,
        settings.rounding,
        refine="range_refinement" in taken,
        float_tail=bool(settings.float_tail),
        rules=settings.rules,
        equalize="activation_equalization" in taken,
        correct_bias="layer_reconstruction" in taken,
        doubled_tensors=len(set(taken["channel_doubling"].tensors)) if "channel_doubling" in taken else 0,
        mixed=_in_float(state.steps),
        cut=adaptation.cut,
        attempts=search.attempts,
        plan=Plan(adaptation.plan.front, adaptation.plan.tail, list(state.steps)),
    )


def _replayed(state: State, plan: Plan, phases: set[Phase]) -> State:
    """The state after the plan's steps of these phases."""
    for step in (step for step in plan.steps if transform_of(step).phase in phases):
        state = apply(state, step)
    return state


def _refuse_forbidden(plan: Plan, uncut: State, cutting: Cutting) -> None:
    """Raises InputError if the plan has a cut or a float step that a search could not have taken here."""
    context, graph, planned = uncut.context, uncut.model.graph, cut_as_planned(uncut, plan)
    has_own_outputs = len(graph.producers().keys() & graph.outputs) == len(graph.outputs)
    can_cut = cutting != Cutting.never and context.contract.head == HeadForm.original and has_own_outputs
    if (plan.front or plan.tail) and not can_cut:
        raise InputError(
            "quant.plan has a `front` or a `tail`, which moves ops into a separate float file, but this build has to "
            "give a single file. Remove those entries from the plan. They need consumer=generic, head=auto or "
            "head=raw, no patched head, and no quant.output_scale or quant.output_zero_point."
        )
    if can_cut and cutting == Cutting.always and not plan.tail and computes(graph, tail(graph)):
        raise InputError(
            "head=raw moves the model's last ops into a separate file, but quant.plan has no `tail` that says which. "
            "Remove head=raw or quant.plan."
        )
    if planned.front & planned.tail or (graph.producers().keys() <= planned.front | planned.tail and graph.ops):
        raise InputError("The front and the tail of quant.plan overlap, or leave no op for the INT8 file. Shorten one.")
    if (names := _in_float(tuple(plan.steps))) and not (context.may_fall_back or context.settings.mixed):
        raise InputError(
            f"quant.plan keeps ops in float, at {names[0]}, and this file has to stay in integers. Drop that step. "
            "On a CPU, quant.mixed=true allows it."
        )


def _in_float(steps: tuple[Step, ...]) -> list[str]:
    """The modules at which these steps begin to keep ops in float."""
    names = (name for step in steps if step.transform in ("float_fallback", "mixed_precision") for name in step.tensors)
    return list(dict.fromkeys(name.partition("/")[0] or name for name in names))
