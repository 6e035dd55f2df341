"""edgebake and other exporters, in turn, on the same job."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgebake
from edgebake.data.images import read_image
from edgebake.data.preprocessing import fit, to_input
from tools.benchmark import quantizers
from tools.benchmark.environments import peer_python
from tools.benchmark.processes import GATE_FAILED, UNUSABLE, Bench, Cost, Entrant, build, measure, median
from tools.benchmark.quantizers import HERE, OnnxJob, OpenVino
from tools.benchmark.scorecard.trial import Prepared, Trial
from tools.benchmark.scoring import Evaluator, latencies_ms, open_foreign
from tools.benchmark.summary import AGAIN, COLD, FAST, Row

Scorer = Callable[[edgebake.Model], dict[str, float]]
_VERIFIED = 32  # as many samples as a default build compares


def _verified_on(folder: Path) -> list[str]:
    """Without other samples, a build would hold some out, and calibrate on fewer than the peers."""
    return [f"eval.path={folder}", f"eval.count={_VERIFIED}"]


def pose(bench: Bench, size: int) -> list[Row]:
    job, coco = bench.pose_job(size), bench.data / "coco"
    job += _verified_on(coco / "val")
    reference = _in_float(bench, [*job, "head=normalized"], "onnx")

    def ultralytics(form: str, environment: str) -> Entrant:
        python, folder = peer_python(environment, bench.work.parent), bench.round / form
        command = [python, HERE / "peer_ultralytics.py", form, bench.pose_weights, coco / "calibration", size]
        return _peer(f"Ultralytics `format={form}`", command, folder, reference)

    slow = [ultralytics("edgetpu", "tensorflow")] if size < 640 else []  # it takes ten minutes at that size
    entrants = [*_ours(bench, job), *slow, ultralytics("litert", "litert")]
    score = Evaluator(reference, coco / "val", coco / "person_keypoints.json").score
    return [Row("Float", scores=score(reference)), *_race(bench, entrants, [], score)]


def classifier(bench: Bench, name: str) -> list[Row]:
    """The peers are handed our ONNX file or SavedModel and prepared samples, which our own time includes making."""
    imagenet, given, samples = bench.data / "imagenet", bench.work / "float", bench.work / "samples.npy"
    job = ["model=timm", f"model.name={name}.a1_in1k", f"calibration.path={imagenet / 'calibration'}"]
    job += _verified_on(imagenet / "val")
    reference = _in_float(bench, job, "onnx", "saved_model")
    how = reference.contract.preprocessing
    assert how
    arrays = [to_input(fit(read_image(file), how), how) for file in sorted((imagenet / "calibration").iterdir())]
    np.save(samples, np.concatenate(arrays).transpose(0, 2, 3, 1))
    command = [sys.executable, HERE / "peer_tensorflow.py", given / "model_saved_model", samples]
    entrants = [*_ours(bench, job), _peer("TensorFlow's converter", command, bench.round / "tensorflow", reference)]
    from_onnx = []
    if name == "resnet18":
        exported = OnnxJob(given / "model.onnx", reference.contract, bench.work)
        exported.save_samples([[array] for array in arrays], [[array] for array in arrays[:_VERIFIED]])
        fast, *from_onnx = _from_onnx(bench, exported)
        # Built from arrays, it would not know how to prepare a picture.
        entrants.append(replace(fast, open=lambda: open_foreign(fast.file, reference.contract)))
    score = Evaluator(reference, imagenet / "val", imagenet / "classes.txt").score
    return [Row("Float", scores=score(reference)), *_race(bench, entrants, from_onnx, score)]


def scorecard_model(bench: Bench, name: str) -> list[Row]:
    trial = Trial(Prepared(name, bench.data, bench.work.parent), bench.work)
    (fast, *peers), cold = _from_onnx(bench, trial.job), quantizers.ours(trial.job, name=COLD)

    def score(model: edgebake.Model) -> dict[str, float]:
        return {trial.case.measure.unit: trial.score([model.run(sample) for sample in trial.samples])}

    return _race(bench, [cold, replace(cold, name=AGAIN), fast], peers, score)


def _from_onnx(bench: Bench, job: OnnxJob) -> list[Entrant]:
    makers: list[Callable[[OnnxJob, Path], Entrant]] = [quantizers.onnx2tf, quantizers.onnx2tf_per_tensor]
    peers = [make(job, bench.work.parent) for make in (*makers, quantizers.ai_edge_quantizer, quantizers.nncf)]
    return [quantizers.ours(job, "quant=fast", name=FAST), *peers]


def _peer(name: str, command: list[object], folder: Path, like: edgebake.Model) -> Entrant:
    file = folder / "peer.tflite"
    return Entrant(name, file, lambda: measure(command, folder), lambda: open_foreign(file, like.contract), True)


def _in_float(bench: Bench, job: list[str], *targets: str) -> edgebake.Model:
    places = [f"out={bench.work / 'float'}", f"cache={bench.work / 'cache'}"]
    result = edgebake.build([*job, f"targets={list(targets)}", "verify.count=4", *places])
    if not result.ok:
        raise SystemExit("\n".join(result.errors))
    return edgebake.load(result.out, targets[0])


def _ours(bench: Bench, job: list[str]) -> list[Entrant]:
    def entrant(name: str, out: str, *changes: str) -> Entrant:
        folder, allowed = bench.round / "edgebake", (0, GATE_FAILED) if changes else (0,)
        return Entrant(
            name,
            folder / out / "model_int8.tflite",
            lambda: build([*job, f"out={out}", *changes], folder, allowed),
            lambda: edgebake.load(folder / out, "tflite_int8"),
        )

    changed = entrant("edgebake, then `quant.method=minmax`", "minmax", "quant.method=minmax")
    return [entrant(COLD, "out"), entrant(AGAIN, "out"), changed]


def _race(bench: Bench, entrants: list[Entrant], from_onnx: list[Entrant], score: Scorer) -> list[Row]:
    """In turn, so that a machine whose speed drifts treats them alike. A peer that fails drops out."""
    rows = {e: Row(e.name, is_peer=e.is_peer, from_onnx=e in from_onnx) for e in (*entrants, *from_onnx)}
    costs: dict[Entrant, list[Cost]] = {entrant: [] for entrant in rows}
    for number in bench.rounds():
        for entrant, row in rows.items():
            if row.error:
                continue
            try:
                costs[entrant].append(entrant.run())
                if number == bench.repeats - 1 and entrant.name != AGAIN:
                    _judge(entrant, row, score)
            except UNUSABLE as error:
                if not entrant.is_peer:
                    raise
                row.error = " ".join(str(error).split())[:400]
    files = [entrant for entrant, row in rows.items() if row.scores and row.latency_ms is None]
    for entrant, latency in zip(files, latencies_ms([entrant.file for entrant in files]), strict=True):
        rows[entrant].latency_ms = latency
    return [row if row.error else replace(row, cost=median(costs[entrant])) for entrant, row in rows.items()]


def _judge(entrant: Entrant, row: Row, score: Scorer) -> None:
    model = entrant.open()
    row.scores, row.size = score(model), entrant.file.stat().st_size
    if isinstance(model.runner, OpenVino):
        row.runtime, row.latency_ms = "OpenVINO", 1000 * statistics.median(model.runner.seconds)
