"""Stages that run the unpatched PyTorch model."""

from edgebake.contract import Contract, Tensor
from edgebake.data.samples import example_inputs
from edgebake.errors import InputError
from edgebake.job import Job
from edgebake.runtimes.pytorch import TorchRunner
from edgebake.sources.describe import describe_inputs, describe_outputs
from edgebake.sources.pytorch import open_model
from edgebake.verification.reference import record_reference


def describe(job: Job) -> None:
    with open_model(job) as (loaded, code):
        contract = describe_inputs(loaded.inputs, loaded.preprocessing, job.params["input"])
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
    loaded.annotate(contract)
    contract.write(job.out)


def reference(job: Job) -> None:
    contract = Contract.read(job.inputs["contract"])
    with open_model(job) as (loaded, code), code.running("Running the model on the samples"):
        record_reference(TorchRunner(lambda *inputs: loaded.select(loaded.module(*inputs)), contract), job)
