"""Stages that run the unpatched PyTorch model."""

import itertools
from typing import Any

import torch

from ...data.samples import example_inputs, read_samples
from ...engine.stage import Job
from ...evaluation.measuring import measure_rounding
from ...evaluation.reference import record_reference
from ...planner.source import ModelSpec
from ...records.contract import Contract, Tensor
from ...records.errors import InputError
from ...records.files import read_record, write_json
from ...records.samples import SampleIndex
from ...records.verdict import Rounding
from ..common.decoders import PREPROCESSING, describe_decoder
from ..common.library_check import require_same_preprocessing
from ..describe import describe_inputs, describe_outputs, drop_unused_preprocessing, mark_probabilities, tie_state
from .opening import open_model
from .runner import TorchRunner


def describe(job: Job, model: ModelSpec) -> None:
    decoder = model.settings["decoder"]
    with open_model(job, model) as (loaded, code):
        contract = describe_inputs(loaded.inputs, loaded.preprocessing or PREPROCESSING.get(decoder, {}), model.input)
        example = example_inputs(contract)
        with code.running(f"Running the model on inputs of the shape {[tensor.shape for tensor in loaded.inputs]}"):
            results = loaded.named_outputs(example)
    names = loaded.output_names or list(results)
    if len(names) != len(results):
        raise InputError(f"The model has {len(results)} outputs, but the names {names}. Correct model.output_names.")
    taken = {tensor.name for tensor in contract.inputs}
    outputs = [
        Tensor(f"{name}_out" if name in taken else name, list(array.shape), array.dtype.name)
        for name, array in zip(names, results.values(), strict=True)
    ]
    contract.labels = loaded.labels
    describe_outputs(contract, outputs, loaded.task, job)
    mark_probabilities(contract, next(iter(results.values())))
    loaded.annotate(contract)
    tie_state(contract, model.settings["state"])
    describe_decoder(contract, decoder, list(results.values()), job)
    drop_unused_preprocessing(contract, model, job)
    if loaded.library_transform and (how := contract.preprocessing) and how.channels == 3 and not model.input.resize:
        require_same_preprocessing(loaded.preprocessing, *loaded.library_transform)
    contract.write(job.out)


def reference(job: Job, model: ModelSpec, count: int) -> None:
    contract, index = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex)
    where = "" if index.is_scored else f" of {index.origin}"
    with open_model(job, model) as (loaded, code), code.running(f"Running the model on the samples{where}"):
        record_reference(TorchRunner(lambda *inputs: loaded.select(loaded.module(*inputs)), contract), job, count)
        if loaded.check_decoder and index.is_scored:
            samples = itertools.islice(read_samples(job.inputs["samples"], contract), count)
            counts = [loaded.check_decoder(x[0], list(loaded.named_outputs(x).values()), contract) for x in samples]
            if not any(counts):
                job.warnings.append("The model finds nothing in the samples, so its decoder could not be checked.")


def rounding(job: Job, model: ModelSpec, count: int) -> None:
    """How far the model's float32 results are from its own in float64."""
    contract, measured = Contract.read(job.inputs["contract"]), []
    with open_model(job, model) as (loaded, _):

        def in_float64(*inputs: torch.Tensor) -> Any:
            return loaded.select(loaded.module.double()(*(x.double() if x.is_floating_point() else x for x in inputs)))

        try:
            measured = measure_rounding(TorchRunner(in_float64, contract).run, contract, job, count)
        except Exception as error:  # many models assume float32 somewhere, and then the first verdict stands
            print(f"The model does not run in float64: {error}")
    # Two sound float32 results can lie on opposite sides of the exact one.
    write_json(job.out / "rounding.json", Rounding(measured, reach=2))
