"""Holds a file to the sizes that the recipe allows, and TFLite Micro's results to LiteRT's."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ....compiler.ir import ops
from ....compiler.ir.builder import Builder
from ....compiler.ir.graph import Graph
from ....compiler.ir.values import Quantization
from ....compiler.passes.base import rewrite
from ....compiler.tflite.reader import read
from ....compiler.tflite.writer import to_bytes
from ....data.samples import example_inputs, read_samples
from ....engine.extras import how_to_install
from ....engine.stage import Job
from ....evaluation.gates import decided, undecided
from ....inference.runtimes.runner import encode_inputs
from ....records.contract import Contract
from ....records.files import read_record, write_json
from ....records.manifest import Details
from ....records.verdict import DoubtCause, VerdictCheck
from ...vela.compiler import CUSTOM_OP
from . import DISTRIBUTION, interpreter

_SAMPLES = 4  # the reference kernels are slow
# Of an output's range. Kernels that round differently stay below these, and one that ignores a parameter does not.
_FLOAT_LIMIT, _INTEGER_LIMIT = 1e-3, 0.05
_NOT_IN_REFERENCE = ops.Ceil, ops.Elu, ops.Round


def check(job: Job, max_arena: int | None, max_flash: int | None) -> None:
    details = read_record(job.inputs["details"], Details)
    assert details.micro
    arena, checks = details.micro["arena_bytes"], []
    for name, size, limit in (("arena", arena, max_arena), ("flash", details.micro["flash_bytes"], max_flash)):
        if size and limit:
            fault = (
                f"The file needs {size:,} bytes of {name}, but micro.max_{name} allows {limit:,}. Use a smaller model, "
                "or raise the limit."
            )
            checks.append(decided(name, fault if size > limit else None, size, limit))
    if details.vela and arena and details.vela["unmapped"]:
        checks.append(decided("tflite_micro", fault_on_cpu(read(job.inputs["model"]))))
    elif not details.vela:
        not_run = f"The file was not run in TFLite Micro, which is not installed. {how_to_install([DISTRIBUTION])}"
        checks.append(_compare(job, arena) if arena else undecided("tflite_micro", not_run, cause=DoubtCause.unknown))
    write_json(job.out / "checks.json", checks)


def fault_on_cpu(compiled: Graph) -> str | None:
    """Runs the ops that Vela left on the CPU, with zeros for the NPU's results. Returns why that failed, if it did."""
    if any(op.name == CUSTOM_OP for body in compiled.other_subgraphs for op in body.ops):
        return None  # a loop that calls the NPU cannot run here
    on_cpu = [op for op in compiled.ops if op.name != CUSTOM_OP]
    results = [value for op in on_cpu for value in op.outputs]
    inputs = list(dict.fromkeys(v for op in on_cpu for v in op.inputs if not v.is_constant and v not in results))
    zeros = (np.full(v.shape, v.quantization.zero_point if v.quantization else 0, v.dtype) for v in inputs)
    with tempfile.TemporaryDirectory() as scratch:
        model, sample = Path(scratch, "model.tflite"), Path(scratch, "sample.npz")
        model.write_bytes(to_bytes(compiled.excerpt(on_cpu, inputs, results[-1:])))
        np.savez(sample, *zeros)
        try:
            interpreter.run_each({model: [sample]})
        except interpreter.Refusal as refusal:
            return f"TFLite Micro cannot run the ops that Vela left on the CPU: {refusal}"
    return None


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
    wanted = in_litert(graph := read(model), encoded)
    error = max(
        _share_of_range(*(np.stack([run[position].ravel() for run in runs]) for runs in (wanted, found)))
        for position in range(len(contract.outputs))
    )
    limit = _INTEGER_LIMIT if any(value.quantization for value in graph.producers()) else _FLOAT_LIMIT
    fault = f"TFLite Micro's results differ from LiteRT's by {error:.3g} of their range, and {limit:g} is allowed."
    return decided("tflite_micro", fault if error > limit else None, error, limit)


def in_litert(graph: Graph, samples: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    """Runs the file with the reference kernels, which round as TFLite Micro does, and any op that they lack apart."""
    for each in (graph := graph.copy()).graphs():
        _sum_in_32_bits(each)
    values = [dict(zip(graph.inputs, inputs, strict=True)) for inputs in samples]
    for is_lacking, group in itertools.groupby(graph.ops, lambda op: isinstance(op, _NOT_IN_REFERENCE)):
        run = list(group)
        inputs = [value for value in values[0] if any(value in op.inputs for op in run)]
        later = {*graph.outputs, *(v for op in graph.ops[graph.ops.index(run[-1]) + 1 :] for v in op.inputs)}
        outputs = [value for op in run for value in op.outputs if value in later]
        litert = _opened(graph.excerpt(run, inputs, outputs), is_lacking)
        for known in values:
            for value, detail in zip(inputs, litert.get_input_details(), strict=True):
                litert.set_tensor(detail["index"], known[value])
            litert.invoke()
            results = (litert.get_tensor(detail["index"]) for detail in litert.get_output_details())
            known.update(zip(outputs, results, strict=True))
    return [[value.constant if value.is_constant else known[value] for value in graph.outputs] for known in values]


@rewrite(ops.Sum)
def _sum_in_32_bits(builder: Builder, op: ops.Sum) -> None:
    """Spells a quantized SUM out. LiteRT's reference kernel gets it wrong, and its other kernel rounds in another way.

    Before: x ─ SUM
    After:  x ─ CAST to int32 ─ SUB the zero point ─ SUM ─ QUANTIZE
    """
    if kind := op.x.quantization:
        steps = builder.binary(ops.Sub, builder.add(ops.Cast([op.x]), "int32"), kind.zero_point)
        total = builder.add(ops.Sum([steps, op.axes], keep_dims=op.keep_dims), Quantization("int32", kind.scale))
        builder.add(ops.Quantize([total]), op.result)


def _opened(part: Graph, is_lacking: bool) -> Interpreter:
    # The reference kernels run more versions than they declare, so each op gets its first.
    content = to_bytes(part, version_of=lambda op: 2 if isinstance(op, ops.BroadcastTo) else 1)
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if is_lacking else OpResolverType.BUILTIN_REF
    litert = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    litert.allocate_tensors()
    return litert


def _share_of_range(wanted: np.ndarray, found: np.ndarray) -> float:
    """An 8-bit output's range is that of its type."""
    span = 255 if wanted.dtype.itemsize == 1 and wanted.dtype.kind != "b" else np.ptp(np.append(wanted, 0.0)) or 1
    return float(np.nan_to_num(np.abs(wanted.astype(float) - found).max() / span, nan=1, posinf=1))
