"""Holds a file to the sizes that the recipe allows, and TFLite Micro's results to LiteRT's."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ....compiler.tflite.flatbuffer import Graph
from ....data.samples import example_inputs, read_samples
from ....engine.stage import Job
from ....evaluation.gates import decided, undecided
from ....inference.runtimes.runner import encode_inputs
from ....records.contract import Contract
from ....records.files import read_record, write_json
from ....records.manifest import Details
from ....records.verdict import DoubtCause, VerdictCheck
from . import interpreter

_SAMPLES = 4  # the reference kernels are slow
# Of an output's range. Kernels that round differently stay below these, and one that ignores a parameter does not.
_FLOAT_LIMIT, _INTEGER_LIMIT = 1e-3, 0.05
_NOT_IN_REFERENCE = {"CEIL", "ELU", "ROUND"}


def check(job: Job, max_arena: int | None, max_flash: int | None) -> None:
    details = read_record(job.inputs["details"], Details)
    assert details.micro
    arena, checks = details.micro["arena_bytes"], []
    for name, size, limit in (("arena", arena, max_arena), ("flash", details.micro["flash_bytes"], max_flash)):
        if size and limit:
            fault = f"It needs {size:,} bytes of {name}; micro.max_{name} allows {limit:,}."
            checks.append(decided(name, fault if size > limit else None, size, limit))
    if not details.vela:
        not_run = "It was not run in TFLite Micro, whose kernels are its own. Install the extra `micro`."
        checks.append(_compare(job, arena) if arena else undecided("tflite_micro", not_run, cause=DoubtCause.unknown))
    write_json(job.out / "checks.json", checks)


def _compare(job: Job, arena: int) -> VerdictCheck:
    contract, model = Contract.read(job.inputs["contract"]), job.inputs["model"]
    samples = list(itertools.islice(read_samples(job.inputs["samples"], contract), _SAMPLES))
    encoded = [encode_inputs(sample, contract) for sample in samples or [example_inputs(contract)]]
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{index}.npz") for index in range(len(encoded))]
        for file, inputs in zip(files, encoded, strict=True):
            np.savez(file, *inputs)
        try:
            interpreter.run(model, arena, *files)
        except interpreter.Refusal as refusal:
            return decided("tflite_micro", f"TFLite Micro cannot run the file: {refusal}")
        found = [list(np.load(file).values()) for file in files]
    wanted = _in_litert(graph := Graph.read(model), encoded)
    error = max(
        _share_of_range(*(np.stack([run[position].ravel() for run in runs]) for runs in (wanted, found)))
        for position in range(len(contract.outputs))
    )
    limit = _INTEGER_LIMIT if any(graph.scales(op.outputs[0]).size for op in graph.ops) else _FLOAT_LIMIT
    fault = f"TFLite Micro's results differ from LiteRT's by {error:.3g} of their range, and {limit:g} is allowed."
    return decided("tflite_micro", fault if error > limit else None, error, limit)


def _in_litert(graph: Graph, samples: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    """Runs the file with the reference kernels, which round as TFLite Micro does, and any op that they lack apart."""
    values = [dict(zip(graph.main.inputs, inputs, strict=True)) for inputs in samples]
    for _, run in itertools.groupby(graph.ops, lambda op: graph.op_name(op) in _NOT_IN_REFERENCE):
        ops = list(run)
        inputs = [tensor for tensor in values[0] if any(tensor in op.inputs for op in ops)]
        later = {*graph.main.outputs, *(t for op in graph.ops[graph.ops.index(ops[-1]) + 1 :] for t in op.inputs)}
        outputs = [tensor for op in ops for tensor in op.outputs if tensor in later]
        litert = _opened(graph.excerpt(ops, inputs, outputs))
        for known in values:
            for tensor in inputs:
                litert.set_tensor(tensor, known[tensor])
            litert.invoke()
            known |= {tensor: litert.get_tensor(tensor) for tensor in outputs}
    return [[known[t] if t in known else graph.constant(t) for t in graph.main.outputs] for known in values]


def _opened(part: Graph) -> Interpreter:
    part.drop_unused_codes()
    names = [part.code_name(index) for index in range(len(part.model.operatorCodes))]
    for name, code in zip(names, part.model.operatorCodes, strict=True):
        code.version = 1 + (name == "BROADCAST_TO")  # the reference kernels run more versions than they declare
    is_lacking = _NOT_IN_REFERENCE.intersection(names)
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if is_lacking else OpResolverType.BUILTIN_REF
    litert = Interpreter(model_content=part.to_bytes(), experimental_op_resolver_type=kernels)
    litert.allocate_tensors()
    return litert


def _share_of_range(wanted: np.ndarray, found: np.ndarray) -> float:
    """An 8-bit output's range is that of its type."""
    span = 255 if wanted.dtype.itemsize == 1 and wanted.dtype.kind != "b" else np.ptp(np.append(wanted, 0.0)) or 1
    return float(np.nan_to_num(np.abs(wanted.astype(float) - found).max() / span, nan=1, posinf=1))
