"""Stages that run the unpatched PyTorch model."""

import itertools
from typing import Any

import torch

from ...data.samples import example_inputs, read_samples
from ...engine.stage import Job
from ...evaluation.measuring import measure_rounding
from ...evaluation.reference import record_reference
from ...planner.refusals import rounds_internally
from ...planner.source import ModelSpec
from ...records.contract import TOKENIZER, Contract
from ...records.errors import InputError
from ...records.files import read_record, write_json
from ...records.samples import SampleIndex
from ...records.verdict import JITTERED_REACH, JITTERED_RUNS, Rounding
from ..common.decoders import PREPROCESSING, describe_decoder
from ..common.library_check import require_same_preprocessing
from ..common.outputs import describe_outputs
from ..describe import describe_inputs, drop_unused_preprocessing
from .jitter import JitteredSums
from .loaded import LoadedModel
from .opening import open_model
from .random_weights import Initialization
from .runner import TorchRunner
from .tracing import last_ops_of

_CHECK_INPUTS = "Check that input.size or model.input_shapes gives the size that the model was made for."


def describe(job: Job, model: ModelSpec) -> None:
    decoder, initialization = model.settings["decoder"], Initialization()
    with open_model(job, model, initialization.watching) as (loaded, code):
        defaults, text = loaded.preprocessing or PREPROCESSING.get(decoder, {}), None
        if loaded.tokenizer:
            text, content = loaded.tokenizer
            (job.out / TOKENIZER).write_bytes(content)
        contract = describe_inputs(loaded.inputs, defaults, model.input, text)
        example, shapes = example_inputs(contract), [tensor.shape for tensor in loaded.inputs]
        with code.running(f"Running the model on inputs of the shape {shapes}", _CHECK_INPUTS):
            contract.random_weights = initialization.describe(loaded, lambda: loaded.named_outputs(example))
            results = loaded.named_outputs(example)
        results = dict(zip(_output_names(loaded, list(results)), results.values(), strict=True))
        # A library that names its model's task has said what the outputs are.
        is_known = loaded.task not in (None, "signal") and not model.settings.get("task")
        last_ops = None if is_known or not results else last_ops_of(loaded, example, list(results))
    contract.labels = loaded.labels
    describe_outputs(contract, results, last_ops, loaded.task, model, job)
    loaded.annotate(contract)
    describe_decoder(contract, decoder, list(results.values()), job)
    drop_unused_preprocessing(contract, model)
    if loaded.library_transform and (how := contract.preprocessing) and how.channels == 3 and not model.input.resize:
        require_same_preprocessing(loaded.preprocessing, *loaded.library_transform)
    contract.write(job.out)


def _output_names(loaded: LoadedModel, own: list[str]) -> list[str]:
    names, taken = loaded.output_names or own, {tensor.name for tensor in loaded.inputs}
    if len(names) != len(own):
        raise InputError(
            f"The model has {len(own)} outputs, but model.output_names has {len(names)}: {names}. Give one name for "
            "each output."
        )
    return [f"{name}_out" if name in taken else name for name in names]


def reference(job: Job, model: ModelSpec, count: int) -> None:
    contract, index = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex)
    where = "" if index.is_scored else f" of {index.origin}"
    with open_model(job, model) as (loaded, code), code.running(f"Running the model on the samples{where}"):
        record_reference(TorchRunner(lambda *inputs: loaded.select(loaded.module(*inputs)), contract), job, count)
        if loaded.check_decoder and index.is_scored:
            samples = itertools.islice(read_samples(job.inputs["samples"], contract), count)
            for inputs in samples:
                loaded.check_decoder(inputs[0], list(loaded.named_outputs(inputs).values()), contract)


def rounding(job: Job, model: ModelSpec, count: int) -> None:
    """How far the model's float32 results are from its own when it rounds in other ways."""
    contract = Contract.read(job.inputs["contract"])
    model_files = [path for name, path in job.inputs.items() if name not in ("contract", "samples", "index", "outputs")]
    with open_model(job, model) as (loaded, _):
        found = _jittered(loaded, contract, job, count) if rounds_internally(model_files) else None
        write_json(job.out / "rounding.json", found or _in_float64(loaded, contract, job, count))


def _jittered(loaded: LoadedModel, contract: Contract, job: Job, count: int) -> Rounding | None:
    """None if nothing moves, as in TorchScript, whose calls cannot be seen."""
    jitter = JitteredSums()

    def forward(*inputs: torch.Tensor) -> Any:
        with jitter:
            return loaded.select(loaded.module(*inputs))

    run = TorchRunner(forward, contract).run
    runs = [measured for _ in range(JITTERED_RUNS) for measured in measure_rounding(run, contract, job, count)]
    has_moved = any(output.max_error for measured in runs for output in measured.outputs)
    return Rounding(runs, JITTERED_REACH) if has_moved else None


def _in_float64(loaded: LoadedModel, contract: Contract, job: Job, count: int) -> Rounding:
    def forward(*inputs: torch.Tensor) -> Any:
        return loaded.select(loaded.module.double()(*(x.double() if x.is_floating_point() else x for x in inputs)))

    measured = []
    try:
        measured = measure_rounding(TorchRunner(forward, contract).run, contract, job, count)
    except Exception as error:  # many models assume float32 somewhere, and then the first verdict stands
        print(f"The model does not run in float64: {error}")
    # Two sound float32 results can lie on opposite sides of the exact one.
    return Rounding(measured, reach=2)
