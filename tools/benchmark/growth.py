"""How a build's time grows with a sweep and with calibration images. Every run starts from an empty store."""

import json
from collections import Counter

from PIL import Image

from tools.benchmark.processes import GATE_FAILED, Bench, build, median
from tools.benchmark.summary import Row

_CONVERSIONS = ("export", "onnx", "convert", "tflite_fp32")
_COUNTS = "calibration.count=25,50,100"


def sweep(bench: Bench) -> list[Row]:
    coco = bench.data / "coco"
    job = [*bench.pose_job(320), f"eval.path={coco / 'val'}", f"eval.labels={coco / 'person_keypoints.json'}"]
    points = ["--json", "-m", *job, "quant.method=minmax,percentile,mse,kl", _COUNTS]
    rows = compare(bench, {"One build": job, "12 points": points})
    said = (bench.round / "1" / "output.log").read_text()
    stages = json.JSONDecoder().raw_decode(said, said.index("\n{\n") + 1)[0]["stages"]
    runs = Counter(stage["name"] for stage in stages if not stage["cached"])
    print(f"Conversions in the sweep: {max(runs[name] for name in _CONVERSIONS)}\n")
    return rows


def images(bench: Bench) -> list[Row]:
    """The further images are crops of the first hundred."""
    (folder := bench.work / "images").mkdir(parents=True, exist_ok=True)
    for file in sorted((bench.data / "coco/calibration").iterdir()):
        with Image.open(file) as image:
            for cut in range(10):
                image.crop((cut, cut, *image.size)).save(folder / f"{file.stem}_{cut}.jpg")
    job = [*bench.pose_job(320), f"calibration.path={folder}"]
    return compare(bench, {f"{count} images": [*job, f"calibration.count={count}"] for count in (100, 1000)})


def compare(bench: Bench, jobs: dict[str, list[str]]) -> list[Row]:
    """Builds each job in turn. One that misses its gate has still done all its work, and counts."""
    rounds = [
        [build(job, bench.round / str(index), allowed=(0, GATE_FAILED)) for index, job in enumerate(jobs.values())]
        for _ in bench.rounds()
    ]
    return [Row(name, median(costs)) for name, costs in zip(jobs, zip(*rounds, strict=True), strict=True)]
