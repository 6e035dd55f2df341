"""Lets one contender quantize one case, and measures the file that it makes."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import edgebake
from edgebake.records.errors import EdgebakeError
from tools.benchmark import quantizers
from tools.benchmark.processes import GATE_FAILED, UNUSABLE, Entrant, measure
from tools.benchmark.scorecard.measures import Arrays
from tools.benchmark.scorecard.trial import Trial

PEERS = {"ai-edge-quantizer": quantizers.ai_edge_quantizer_on_our_float_file, "nncf": quantizers.nncf}
_TIMED_RUNS = 20


@dataclass
class Score:
    value: float | None = None
    eight_bit_share: float | None = None  # of a TFLite file's multiply-adds
    speedup: float | None = None  # the float TFLite file's latency over this file's
    seconds: float | None = None  # of the build, from an empty store
    cpu_seconds: float | None = None
    error: str | None = None


def judge(trial: Trial, contender: Sequence[str], work: Path) -> Score:
    """`contender` is a peer's name alone, or `edgebake` and its overrides."""
    name, *overrides = contender
    entrant = PEERS[name](trial.job, work) if name in PEERS else quantizers.ours(trial.job, *overrides)
    score = Score()
    try:
        cost = entrant.run()
        score.seconds, score.cpu_seconds = round(cost.seconds, 1), round(cost.cpu_seconds, 1)
        model = entrant.open()
        score.value = trial.score([model.run(sample) for sample in trial.samples])
        if entrant.file.suffix == ".tflite":
            score.eight_bit_share = eight_bit_share(*entrant.file.parent.glob(f"{entrant.file.stem}*.tflite"))
            in_float = entrant.file.parent / "out" if entrant.is_peer else _build_in_float(trial, entrant, overrides)
            score.speedup = _speedup(edgebake.load(in_float, "tflite_fp32", threads=1), model, trial.samples)
    except (*UNUSABLE, EdgebakeError) as error:
        score.error = " ".join(str(error).split())[:400]
    return score


def _build_in_float(trial: Trial, entrant: Entrant, overrides: Sequence[str]) -> Path:
    """From the INT8 build's store, and after it, so that this adds nothing to that build's time."""
    folder = entrant.file.parents[1]
    words = [*trial.job.overrides, *overrides, "targets=[tflite_fp32]", "verify.count=2", "out=float", "cache=cache"]
    measure([sys.executable, "-m", "edgebake", "build", *words], folder, (0, GATE_FAILED))
    return folder / "float"


def _speedup(in_float: edgebake.Model, quantized: edgebake.Model, samples: list[Arrays]) -> float:
    """The two take turns, and each one's least time on the processor counts, so that a busy machine matters little."""
    least = [np.inf, np.inf]
    for sample in samples[:_TIMED_RUNS]:
        for number, model in enumerate((in_float, quantized)):
            started = time.thread_time()
            model.run(sample)
            least[number] = min(least[number], time.thread_time() - started)
    return round(least[0] / least[1], 2)


def eight_bit_share(*files: Path) -> float:
    """Of the multiply-adds in a model's file, and in its float front and tail."""
    models = [schema.ModelT.InitFromPackedBuf(file.read_bytes(), 0) for file in files]
    ops, work = schema.BuiltinOperator, {True: 0, False: 0}
    weighted = ops.CONV_2D, ops.DEPTHWISE_CONV_2D, ops.TRANSPOSE_CONV, ops.FULLY_CONNECTED, ops.BATCH_MATMUL
    for model, graph, op in ((m, g, op) for m in models for g in m.subgraphs for op in g.operators):
        code = model.operatorCodes[op.opcodeIndex]
        if (kind := max(code.builtinCode, code.deprecatedBuiltinCode)) in weighted:
            result, weights = graph.tensors[op.outputs[0]], graph.tensors[op.inputs[1]].shape
            each = np.prod(weights[-2:] if kind == ops.BATCH_MATMUL else weights, dtype=int)
            work[result.type == schema.TensorType.INT8] += int(each * np.prod(result.shape[:-1], dtype=int))
    return work[True] / max(1, sum(work.values()))
