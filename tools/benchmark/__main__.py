"""python -m tools.benchmark JOB DATA WORK. docs/benchmarks.md describes the jobs and the peers' environments."""

import argparse
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import edgebake
from edgebake.data.images import read_image
from edgebake.data.preprocessing import fit, to_input
from tools.benchmark.processes import Cost, measure
from tools.benchmark.scoring import Evaluator, latency_ms, open_foreign

HERE = Path(__file__).resolve().parent
Row = tuple[str, Cost | None, Path, edgebake.Model]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark")
    parser.add_argument("job", choices=["pose", "resnet18", "resnet50"])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=lambda path: Path(path).resolve(), help="a scratch folder")
    parser.add_argument("--size", type=int, default=320, help="of the pose model's input")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tensorflow-peer", metavar="PYTHON", help="has ultralytics and TensorFlow 2.19")
    parser.add_argument("--litert-peer", metavar="PYTHON", help="has ultralytics and litert-torch")
    args = parser.parse_args()
    args.work /= f"{args.job}_{args.size}" if args.job == "pose" else args.job
    evaluator, rows = (_pose if args.job == "pose" else _classifier)(args)
    for number, (name, cost, file, model) in enumerate(rows):
        metrics = evaluator.score(model)
        if not number:
            print("| Build | Wall time | Peak memory | Size | Latency |", " | ".join(metrics), "|")
            print("|---" * (5 + len(metrics)) + "|")
            print("| Float | | | | |", " | ".join(f"{100 * m['reference']:.1f}" for m in metrics.values()), "|")
        spent = f"{cost.seconds:.1f} s | {cost.peak_bytes / 1e9:.2f} GB" if cost else " | "
        scores = " | ".join(f"{100 * metric['value']:.1f}" for metric in metrics.values())
        print(f"| {name} | {spent} | {file.stat().st_size / 1e6:.2f} MB | {latency_ms(model):.1f} ms | {scores} |")


def _pose(args: argparse.Namespace) -> tuple[Evaluator, list[Row]]:
    weights, coco = args.data / "models/yolo11n-pose.pt", args.data / "coco"
    job = ["model=ultralytics", f"model.weights={weights}", f"input.size=[{args.size},{args.size}]"]
    job.append(f"calibration.path={coco / 'calibration'}")
    reference, rows = _float(args, [*job, "head=normalized"], "onnx"), _ours(args, job)
    peers = {"edgetpu": args.tensorflow_peer, "litert": args.litert_peer}
    for form, python in ((form, python) for form, python in peers.items() if python):
        folder = args.work / form
        command = [python, HERE / "peer_ultralytics.py", form, weights, coco / "calibration", args.size]
        cost = _median(args.repeats, folder, lambda: measure(command, folder))  # noqa: B023
        file = folder / "peer.tflite"
        rows.append((f"Ultralytics `format={form}`", cost, file, open_foreign(file, reference)))
    return Evaluator(reference, coco / "val", coco / "person_keypoints.json"), rows


def _classifier(args: argparse.Namespace) -> tuple[Evaluator, list[Row]]:
    imagenet, folder = args.data / "imagenet", args.work / "tensorflow"
    job = ["model=timm", f"model.name={args.job}.a1_in1k", f"calibration.path={imagenet / 'calibration'}"]
    rows = _ours(args, job)
    reference = _float(args, job, "onnx", "saved_model")
    how = reference.contract.preprocessing
    assert how
    samples = [to_input(fit(read_image(file), how), how) for file in sorted((imagenet / "calibration").iterdir())]
    np.save(args.work / "samples.npy", np.concatenate(samples).transpose(0, 2, 3, 1))
    saved_model = args.work / "float" / "model_saved_model"
    measure([sys.executable, HERE / "peer_tensorflow.py", saved_model, args.work / "samples.npy"], folder)
    file = folder / "peer.tflite"
    rows.append(("TensorFlow's converter, on our SavedModel", None, file, open_foreign(file, reference)))
    return Evaluator(reference, imagenet / "val", imagenet / "classes.txt"), rows


def _float(args: argparse.Namespace, job: list[str], *targets: str) -> edgebake.Model:
    places = [f"out={args.work / 'float'}", f"cache={args.work / 'edgebake/cache'}"]
    result = edgebake.build([*job, f"targets={list(targets)}", "verify.count=4", *places])
    if not result.ok:
        raise SystemExit("\n".join(result.errors))
    return edgebake.load(result.out, targets[0])


def _ours(args: argparse.Namespace, job: list[str]) -> list[Row]:
    folder = args.work / "edgebake"

    def build(out: str, *changes: str) -> Cost:
        command = [
            sys.executable,
            "-m",
            "edgebake",
            "build",
            *job,
            "targets=[tflite_int8]",
            "cache=cache",
            f"out={out}",
        ]
        return measure([*command, *changes], folder)

    rounds = []
    for _ in range(args.repeats):
        shutil.rmtree(folder, ignore_errors=True)
        rounds.append([build("out"), build("out"), build("minmax", "quant.method=minmax")])
    names = {"edgebake": "out", "edgebake, again": "out", "edgebake, then `quant.method=minmax`": "minmax"}
    return [
        (name, _middle(list(costs)), folder / out / "model_int8.tflite", edgebake.load(folder / out, "tflite_int8"))
        for (name, out), costs in zip(names.items(), zip(*rounds, strict=True), strict=True)
    ]


def _median(repeats: int, folder: Path, run: Callable[[], Cost]) -> Cost:
    costs = []
    for _ in range(repeats):
        shutil.rmtree(folder, ignore_errors=True)
        costs.append(run())
    return _middle(costs)


def _middle(costs: list[Any]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), int(statistics.median(c.peak_bytes for c in costs)))


if __name__ == "__main__":
    main()
