import json

import pytest

import edgebake
from edgebake.cli.main import main
from tests.compiler.quantization.conftest import network, save_uneven, worst_sqnr


def test_the_layer_with_outliers_ranks_first_and_the_suggested_fix_passes(int8, capsys):
    broken = int8("with_outliers", "quant.search=false")
    assert broken.exit_status == 3
    assert main(["explain", str(broken.out), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)

    assert report["layers"][0]["module"] == "conv1"
    assert report["layers"][0]["share"] > 0.5
    assert [flag["module"] for flag in report["flags"] if flag["kind"] == "scale"][:1] == ["conv1"]
    assert main(["explain", str(broken.out)]) == 0
    assert report["overrides"][0] in capsys.readouterr().out
    fixed = int8("with_outliers", "quant.search=false", *report["overrides"])
    assert fixed.ok
    assert worst_sqnr(fixed) > 25


def test_each_remedy_has_the_gain_that_its_build_gives_and_integers_come_first(build, tmp_path, capsys):
    # At this width a second layer has a share of the error too.
    job = [*save_uneven(tmp_path, width=35), "quant.equalize=false", "quant.double_channels=false"]
    broken = build(*job)
    report = edgebake.explain(broken.out)
    assert main(["explain", str(broken.out), "--top", "1"]) == 0
    table = capsys.readouterr().out.partition("The worst output")[0]
    first, *_, last = helpful = [remedy for remedy in report["remedies"] if remedy["helps"]]

    assert (first["is_integer"], last["is_integer"], report["overrides"]) == (True, False, first["overrides"])
    assert last["layers"] == [layer["module"] for layer in report["layers"][:2]] == ["block.0", "block.6"]
    assert {layer["module"]: layer["hurts"] for layer in report["layers"]}["block.6"] == "p"
    assert all(rule["module"] in table for rule in report["layers"][0]["rules"])
    for remedy in helpful:
        fixed = build(*job, *remedy["overrides"])
        assert worst_sqnr(fixed) - worst_sqnr(broken) == pytest.approx(remedy["gain_db"], abs=0.11)


def test_a_remedy_that_changes_nothing_is_not_listed(int8):
    plain = int8("plain", "quant=fast")
    offered = [override for remedy in edgebake.explain(plain.out)["remedies"] for override in remedy["overrides"]]

    assert "quant.search=true" in offered
    assert "head=raw" not in offered


def test_an_npu_is_offered_remedies_in_integers_alone(uneven):
    report = edgebake.explain(uneven("quant=fast", "targets=[edgetpu]", "edgetpu.compile=false").out)

    assert "quant.search=true" in report["overrides"]
    assert all(remedy["is_integer"] for remedy in report["remedies"])


def test_the_remedies_for_a_planned_build_drop_the_plan_and_keep_its_settings(uneven, tmp_path):
    (tmp_path / "plan.yaml").write_text("settings: {io: uint8}\nsteps: []")
    job = [f"quant.plan={tmp_path / 'plan.yaml'}"]
    overrides = edgebake.explain((planned := uneven(*job)).out)["overrides"]

    assert overrides[:2] == ["quant.plan=null", "quant.io=uint8"]
    assert worst_sqnr(uneven(*job, *overrides)) > worst_sqnr(planned) + 6


def test_a_concatenation_of_unlike_ranges_is_flagged(int8):
    result = int8("BoxesAndScores", "head=original")

    assert "concatenation" in {flag["kind"] for flag in edgebake.explain(result.out)["flags"]}


def test_a_float_build_has_nothing_to_explain(build):
    result = build(*network("plain"), "targets=[onnx]")

    with pytest.raises(edgebake.InputError, match="tflite_int8"):
        edgebake.explain(result.out)


def test_a_mostly_float_file_says_so_and_is_never_advised(int8):
    some = int8("with_outliers", "quant.search=false", "quant.rules=[{module:conv3}]")
    most = int8("plain", "quant.rules=[{module:conv2},{module:conv3}]", f"out={some.out}2")
    checks = {check["name"]: check for check in most.artifacts["tflite_int8"]["verification"]["checks"]}
    work = [16 * 16 * 3 * 12 * 9, 8 * 8 * 12 * 16 * 9, 8 * 8 * 16 * 16 * 9, 8 * 8 * 16 * 24 * 9, 24 * 10]

    assert (most.exit_status, checks["integer_share"]["status"]) == (0, "skipped")
    assert checks["integer_share"]["value"] == pytest.approx(1 - (work[2] + work[3]) / sum(work))
    assert any("mostly float: 66%" in warning for warning in most.warnings)
    assert not any("mostly float" in warning for warning in some.warnings)
    assert all(remedy["is_integer"] for remedy in edgebake.explain(some.out)["remedies"])
