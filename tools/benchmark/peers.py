"""edgebake and other exporters, in turn, on the same job."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import edgebake
from edgebake.data.images import read_image
from edgebake.data.preprocessing import fit, to_input
from tools.benchmark.environments import peer_python
from tools.benchmark.processes import Bench, Cost, build, measure, median
from tools.benchmark.scoring import Evaluator, latencies_ms, open_foreign

HERE = Path(__file__).resolve().parent


@dataclass
class Entrant:
    name: str
    file: Path
    run: Callable[[], Cost]
    is_ours: bool = False
    costs: list[Cost] = field(default_factory=list)


def pose(bench: Bench, size: int) -> None:
    job, coco = bench.pose_job(size), bench.data / "coco"
    reference = _in_float(bench, [*job, "head=normalized"], "onnx")

    def ultralytics(form: str, environment: str) -> Entrant:
        python, folder = peer_python(environment, bench.work.parent), bench.round / form
        command = [python, HERE / "peer_ultralytics.py", form, bench.pose_weights, coco / "calibration", size]
        return Entrant(f"Ultralytics `format={form}`", folder / "peer.tflite", lambda: measure(command, folder))

    entrants = [*_ours(bench, job), ultralytics("edgetpu", "tensorflow"), ultralytics("litert", "litert")]
    _race(bench, entrants)
    _print_table(entrants, reference, Evaluator(reference, coco / "val", coco / "person_keypoints.json"))


def classifier(bench: Bench, name: str) -> None:
    """The peers are handed our ONNX file or SavedModel and prepared samples, which our own time includes making."""
    imagenet, given, samples = bench.data / "imagenet", bench.work / "float", bench.work / "samples.npy"
    job = ["model=timm", f"model.name={name}.a1_in1k", f"calibration.path={imagenet / 'calibration'}"]
    reference = _in_float(bench, job, "onnx", "saved_model")
    how, picture = reference.contract.preprocessing, reference.contract.inputs[0].name
    assert how
    arrays = [to_input(fit(read_image(file), how), how) for file in sorted((imagenet / "calibration").iterdir())]
    np.save(samples, np.concatenate(arrays).transpose(0, 2, 3, 1))

    def tensorflow() -> Cost:
        command = [sys.executable, HERE / "peer_tensorflow.py", given / "model_saved_model", samples]
        return measure(command, bench.round / "tensorflow")

    def onnx2tf() -> Cost:
        (folder := bench.round / "onnx2tf").mkdir()
        shutil.copyfile(given / "model.onnx", folder / "model.onnx")
        pictures = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
        np.save(folder / "calibration_image_sample_data_20x128x128x3_float32.npy", pictures)  # or it downloads them
        program = peer_python("tensorflow", bench.work.parent).with_name("onnx2tf")
        data = ["-cind", picture, samples, "[[[[0,0,0]]]]", "[[[[1,1,1]]]]"]
        return measure([program, "-i", "model.onnx", "-o", "out", "-nuo", "-oiqt", *data], folder)

    entrants = _ours(bench, job)
    entrants.append(Entrant("TensorFlow's converter", bench.round / "tensorflow/peer.tflite", tensorflow))
    if name == "resnet18":
        file = bench.round / "onnx2tf/out/model_full_integer_quant.tflite"
        entrants.append(Entrant("`onnx2tf -oiqt`", file, onnx2tf))
    _race(bench, entrants)
    _print_table(entrants, reference, Evaluator(reference, imagenet / "val", imagenet / "classes.txt"))


def _in_float(bench: Bench, job: list[str], *targets: str) -> edgebake.Model:
    places = [f"out={bench.work / 'float'}", f"cache={bench.work / 'cache'}"]
    result = edgebake.build([*job, f"targets={list(targets)}", "verify.count=4", *places])
    if not result.ok:
        raise SystemExit("\n".join(result.errors))
    return edgebake.load(result.out, targets[0])


def _ours(bench: Bench, job: list[str]) -> list[Entrant]:
    def entrant(name: str, out: str, *changes: str) -> Entrant:
        file = bench.round / "edgebake" / out / "model_int8.tflite"
        return Entrant(name, file, lambda: build([*job, f"out={out}", *changes], bench.round / "edgebake"), True)

    changed = entrant("edgebake, then `quant.method=minmax`", "minmax", "quant.method=minmax")
    return [entrant("edgebake", "out"), entrant("edgebake, again", "out"), changed]


def _race(bench: Bench, entrants: list[Entrant]) -> None:
    """In turn, so that a machine whose speed drifts treats them alike."""
    for _ in bench.rounds():
        for entrant in entrants:
            entrant.costs.append(entrant.run())


def _print_table(entrants: list[Entrant], reference: edgebake.Model, evaluator: Evaluator) -> None:
    """Ratios are to the first row."""
    models = [
        edgebake.load(e.file.parent, "tflite_int8") if e.is_ours else open_foreign(e.file, reference) for e in entrants
    ]
    scores, latencies = list(map(evaluator.score, models)), latencies_ms([entrant.file for entrant in entrants])
    print("| Build | Wall time | Peak memory | Size | Latency |", " | ".join(scores[0]), "|")
    print("|---" * (5 + len(scores[0])) + "|")
    print("| Float | | | | |", " | ".join(f"{100 * metric['reference']:.1f}" for metric in scores[0].values()), "|")
    first = median(entrants[0].costs)
    for entrant, latency, metrics in zip(entrants, latencies, scores, strict=True):
        cost = median(entrant.costs)
        cells = [
            f"{cost.seconds:.1f} s ({cost.seconds / first.seconds:.3f}x)",
            f"{cost.peak_bytes / 1e9:.2f} GB ({cost.peak_bytes / first.peak_bytes:.2f}x)",
            f"{entrant.file.stat().st_size / 1e6:.2f} MB",
            f"{latency:.1f} ms ({latency / latencies[0]:.2f}x)",
            *(f"{100 * metric['value']:.1f}" for metric in metrics.values()),
        ]
        print(f"| {entrant.name} | {' | '.join(cells)} |", flush=True)
