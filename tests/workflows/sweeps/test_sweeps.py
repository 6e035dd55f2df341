import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

import edgebake
from edgebake.records.manifest import read_artifact
from edgebake.workflows.report.accuracy import value_interval
from tests.engine.support import ran, write_onnx

REWRITES = """
import os, signal

def sound(graph):
    pass

def raises(graph):
    raise ValueError("no such layer")

def killed(graph):
    if os.path.exists(__file__ + ".short of memory"):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_sweep_converts_once_and_compares_its_points(warm_workers, build, cli, pictures, other_pictures, tmp_path):
    job = [*write_onnx(tmp_path / "net.onnx", seed=14), f"calibration.path={pictures}", f"eval.path={other_pictures}"]
    job += ["targets=[tflite_int8]", f"out={tmp_path / 'sweep'}"]
    swept = ["quant.method=minmax,mse", "calibration.count=4,12"]

    result = edgebake.sweep([*job, *swept])

    counts = Counter(stage.name for stage in result.stages if not stage.cached)
    assert [counts[name] for name in ("convert", "survey", "tflite_int8")] == [1, 2, 4]
    points = json.loads((result.out / "sweep.json").read_text())["points"]
    assert (points[1]["overrides"], result.exit_status) == (["quant.method=minmax", "calibration.count=12"], 0)
    with (result.out / "sweep.csv").open() as file:
        for point, line in zip(points, csv.DictReader(file), strict=True):
            (figures,), artifact = point["artifacts"], read_artifact(result.out / point["out"], "tflite_int8")
            metric = artifact.verification.metrics[figures["metric"]]
            interval = value_interval(artifact.verification, figures["metric"], metric)
            assert (figures["value"], figures["interval"]) == (metric.value, interval)
            assert int(line["size"]) == figures["size"] == artifact.size
            assert float(line["host_latency_ms"]) == figures["latency_ms"] > 0
    assert any(point["artifacts"][0]["pareto"] for point in points)
    alone = build(*job, *points[1]["overrides"])
    assert (ran(alone), alone.artifacts) == (set(), result.points[1].build.artifacts)
    assert (result.out / "sweep.json").exists()

    again = cli("build", "-m", *job, *swept)
    assert (again.returncode, again.stderr) == (0, "")
    assert all(text in again.stdout for text in ("95% interval", "this host's", "(0 stages ran"))


def test_every_point_gets_a_row_and_a_log_and_a_rerun_does_what_is_missing(warm_workers, pictures, tmp_path):
    (code := tmp_path / "rewrites.py").write_text(REWRITES)
    (cause := tmp_path / "rewrites.py.short of memory").touch()
    choices = ",".join(f"['{code}:{name}']" for name in ("raises", "killed", "sound"))
    job = [*write_onnx(tmp_path / "net.onnx", seed=12), f"onnx.rewrites={choices},[gone.py:f]", f"out={tmp_path}/out"]
    job += [f"eval.path={pictures}"]

    result = edgebake.sweep(job)

    assert [row.status for row in result.comparison.rows] == ["invalid", "error", "passed", "invalid"]
    assert result.exit_status == 1
    causes = ("no such layer", "SIGKILL", "passed", "gone.py does not exist")
    for point, text in zip(result.points, causes, strict=True):
        assert text in (result.out / point.log).read_text()

    cause.unlink()
    again = edgebake.sweep(job)

    assert [point.build.status for point in again.points] == ["invalid", "passed", "passed", "invalid"]
    assert (again.exit_status, ran(again.points[2].build)) == (2, set())
    assert ran(again.points[1].build) & {"source", "reference:eval", "onnx"} == {"onnx"}


def test_a_mistake_in_every_point_stops_the_sweep_before_it_writes(tmp_path):
    with pytest.raises(edgebake.InputError, match=r"Did you mean 'quant\.method'"):
        edgebake.sweep([*write_onnx(tmp_path / "net.onnx"), "quant.metod=kl,mse", f"out={tmp_path}/out"])
    assert not (tmp_path / "out").exists()


def test_a_points_recipe_is_short_and_gives_the_same_bytes(warm_workers, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pictures, "pictures")
    for run in (1, 2):
        (folder := tmp_path / f"runs/{run}").mkdir(parents=True)
        job = write_onnx(folder / "best.onnx", seed=run)
    job += ["model.path=runs/*/best.onnx", "calibration.path=pictures", "targets=[tflite_int8]", "latency.runs=0"]

    result = edgebake.sweep([*job, "quant=fast,per_tensor", "out=sweep"])

    summary = json.loads((result.out / "sweep.json").read_text())
    assert [point["artifacts"][0]["is_winner"] for point in summary["points"]].index(True) == summary["winner"]
    assert "Give eval.labels" in (result.out / "sweep.md").read_text()
    assert summary["points"][3]["recipe"] == "recipe/path-2-best.onnx_quant-per-tensor.yaml"
    for point in result.points[::3]:
        text = (result.out / point.recipe).read_text()
        assert str(tmp_path) not in text
        assert yaml.safe_load(text)["quant"] in ({"search": False, "rounding": "nearest"}, {"granularity": "tensor"})
        Path("conf/recipe").mkdir(parents=True, exist_ok=True)
        Path("conf/recipe/kept.yaml").write_text(text)
        again = edgebake.build(["recipe=kept", "cache=empty"], config_dir="conf")
        assert again.artifacts["tflite_int8"]["sha256"] == point.build.artifacts["tflite_int8"]["sha256"]
    in_place = edgebake.build([result.command.split()[-1]], config_dir=result.out)
    assert in_place.artifacts == result.winner.build.artifacts
