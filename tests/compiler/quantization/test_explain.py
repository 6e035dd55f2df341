import json

import pytest

import edgebake
from edgebake.cli.main import main
from tests.compiler.quantization.conftest import network, worst_sqnr


def test_the_layer_with_outliers_ranks_first_and_the_suggested_fix_passes(int8, capsys):
    broken = int8("with_outliers")
    assert broken.exit_status == 3
    assert main(["explain", str(broken.out), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)

    assert report["layers"][0]["module"] == "conv1"
    assert report["layers"][0]["share"] > 0.5
    assert [flag["module"] for flag in report["flags"] if flag["kind"] == "scale"][:1] == ["conv1"]
    assert main(["explain", str(broken.out)]) == 0
    assert report["overrides"][0] in capsys.readouterr().out
    fixed = int8("with_outliers", *report["overrides"])
    assert fixed.status == "passed"
    assert worst_sqnr(fixed) > 25


def test_a_concatenation_of_unlike_ranges_is_flagged(int8):
    result = int8("BoxesAndScores")

    assert "concatenation" in {flag["kind"] for flag in edgebake.explain(result.out)["flags"]}


def test_a_float_build_has_nothing_to_explain(build):
    result = build(*network("plain"), "targets=[onnx]")

    with pytest.raises(edgebake.InputError, match="tflite_int8"):
        edgebake.explain(result.out)
