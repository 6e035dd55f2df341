import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import edgebake
from edgebake.cli.main import main
from edgebake.config.sections import Gate
from edgebake.evaluation.parts import positions_of
from edgebake.records.verdict import Metric
from edgebake.workflows.tuning.floor import standings

FLOOR = "gate.min.agreement_sdr_db=22"


@pytest.fixture
def job(warm_workers, tmp_path):
    """Five convolutions. The third adds an offset that the fourth takes away, which leaves 8 bits few steps."""
    random, nodes, weights = np.random.default_rng(0), [], {}
    for index in range(5):
        weights[f"w{index}"] = np.linalg.qr(random.normal(size=(32, 32)))[0][..., None, None]
        weights[f"b{index}"] = np.zeros(32)
        inputs = [f"x{index}", f"w{index}", f"b{index}"]
        result = "offset" if index == 2 else f"x{index + 1}"
        nodes.append(helper.make_node("Conv", inputs, [result], f"/conv{index}/Conv", kernel_shape=[1, 1]))
    nodes.insert(3, helper.make_node("Relu", ["offset"], ["x3"], "/conv2/Relu"))  # or the two would become one layer
    weights["b2"] += 150
    weights["b3"] -= 150 * weights["w3"].sum((1, 2, 3))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 32, 4, 4])] for name in ("x0", "x5")]
    constants = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "offset", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), tmp_path / "n.onnx")
    for name in ("calibration", "eval"):
        np.save(tmp_path / f"{name}.npy", random.normal(size=(40, 32, 4, 4)).astype(np.float32))
    data = [f"{name}.path={tmp_path / name}.npy" for name in ("calibration", "eval")]
    return ["model=onnx", f"model.path={tmp_path / 'n.onnx'}", *data, "targets=[tflite_int8]", f"out={tmp_path}/tuned"]


def test_tune_meets_a_floor_that_the_defaults_miss_and_build_reproduces_it(job, build):
    assert build(*job, FLOOR).status == "failed"

    result = edgebake.tune([*job, FLOOR, "tune.trials=9"])

    summary = json.loads((result.out / "tune.json").read_text())
    assert (result.exit_status, summary["status"]) == (0, "passed")
    assert 5 < len(summary["trials"]) <= 9
    assert "conv2" in summary["winner"]["in_float"]
    assert summary["winner"]["size"] <= 1.01 * min(t["size"] for t in summary["trials"] if not t["problems"])
    held_back = summary["held_back"]["agreement_sdr_db"]
    assert held_back["support"] == 20
    assert 22 <= held_back["value"] != summary["winner"]["value"]
    assert "On the samples that were held back" in (result.out / "report.html").read_text()
    again = build("recipe=tuned", config_dir=result.out).artifacts["tflite_int8"]
    assert again["sha256"] == result.build.artifacts["tflite_int8"]["sha256"]
    assert again["verification"]["metrics"]["agreement_sdr_db"]["support"] == 40


def test_when_nothing_meets_the_floor_within_the_limits_it_shows_the_closest(job, build, tmp_path, capsys):
    size = build(*job, f"out={tmp_path / 'out'}").artifacts["tflite_int8"]["size"]

    status = main(["tune", *job, FLOOR, f"tune.max_size={size + 200}", "tune.methods=[mse]", "tune.trials=3"])

    printed, summary = capsys.readouterr(), json.loads((tmp_path / "tuned/tune.json").read_text())
    assert status == 3
    assert "No trial met all of your limits" in printed.err
    assert "Closest: trial 3" in " ".join(printed.out.split())  # a fifth too large, where the others lack 7 dB
    assert any("tune.max_size" in " ".join(trial["problems"]) for trial in summary["trials"])
    assert [path.name for path in (tmp_path / "tuned/recipe").iterdir()] == ["closest.yaml"]
    assert not (tmp_path / "tuned/manifest.json").exists()


def test_a_file_that_is_too_large_is_made_smaller_and_the_smallest_is_the_closest(job, build, tmp_path):
    job += ["gate.min.agreement_sdr_db=1", "latency.runs=0"]
    size = build(*job, f"out={tmp_path / 'out'}").artifacts["tflite_int8"]["size"]

    found, missed = (edgebake.tune([*job, f"tune.max_size={most}"]) for most in (size - 1, 100))
    held = edgebake.tune([*job, f"tune.max_size={size - 1}", "quant.granularity=channel"])

    assert (found.status, found.chosen.recipe.quant.granularity) == ("passed", "tensor")
    assert missed.chosen.row.size == min(trial.row.size for trial in missed.trials) < size
    assert len(missed.trials) < 5  # more accuracy would bring it no closer
    assert {trial.recipe.quant.granularity for trial in held.trials} == {"channel"}


def test_a_ceiling_on_an_error_serves_as_a_floor(job):
    result = edgebake.tune([*job, "model.task=regress", "gate.max.agreement_mae=0.07", "tune.trials=6"])

    assert result.trials[0].slack < 0 < result.chosen.slack
    assert result.exit_status == 0


@pytest.mark.parametrize(("samples", "is_safe"), [(16, False), (100, True)])
def test_a_perfect_score_clears_the_floor_by_the_margin_only_on_enough_samples(samples, is_safe):
    perfect = Metric(
        value=1, interval=[1, 1], reference=1, kept=1, kept_interval=[1, 1], support=samples, reason=None, worst=[]
    )
    verdict = SimpleNamespace(sets={"eval": SimpleNamespace(metrics={"top1": perfect})}, checks=[])

    (found,) = standings(verdict, Gate(keep=0.95))

    assert (found.slack >= found.error) == is_safe


def test_tune_does_not_meet_a_floor_by_turning_most_layers_to_float(job):
    result = edgebake.tune([*job, "gate.min.agreement_sdr_db=60", "tune.methods=[mse]", "quant.search=false"])

    assert result.status == "failed"
    assert "conv2" in result.chosen.in_float
    assert result.chosen.artifact.integer_share >= 0.5
    for trial in result.trials:
        assert any("mostly float" in problem for problem in trial.problems) == (trial.artifact.integer_share < 0.5)


def test_a_spent_time_budget_leaves_one_trial_which_shows_the_floors_metric(job, tmp_path):
    job += [f"eval.labels={tmp_path / 'eval.npy'}", "gate.min.agreement_sdr_db=7"]

    result = edgebake.tune([*job, "tune.objective=latency", "tune.seconds=0"])

    assert (result.status, len(result.trials), result.chosen.row.metric) == ("passed", 1, "agreement_sdr_db")
    assert next(iter(result.to_dict()["held_back"])) == "sdr_db"
    assert result.chosen.cost == result.chosen.row.latency_ms > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "needs an accuracy floor"),
        ([FLOOR, "targets=[onnx]"], "one INT8 target"),
        ([FLOOR, "tune.methods=[best]"], "tune.methods.*Choose from"),
        ([FLOOR, "quant.plan=PLAN"], "Drop quant.plan"),
        (["gate.min.top9=1", "tune.trials=1"], "no metric 'top9'"),
    ],
)
def test_a_search_that_cannot_work_is_refused(job, overrides, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "PLAN").write_text("steps: []")
    with pytest.raises(edgebake.InputError, match=message):
        edgebake.tune([*job, *overrides])


@pytest.mark.parametrize(("count", "share", "held"), [(2, 0.05, 1), (2, 0.95, 1), (100, 0.3, 30)])
def test_the_parts_are_disjoint_and_cover_the_set(count, share, held):
    names = [f"{index}.png" for index in range(count)]
    search, held_back = (positions_of(part, names, share, 0) for part in ("search", "held_back"))

    assert sorted(search + held_back) == list(range(count))
    assert len(held_back) == held
