"""What callers of edgebake 0.1.0 rely on, seen only as they see it. A later release may add to it, and nothing else.

formats/v1_surface.json was recorded from that release. Never edit it to make a test pass.
"""

import csv
import inspect
import json
import pkgutil
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.cli.main import main
from tests.formats.recipes import classifier, picture

TESTS = Path(__file__).parent
STORED = TESTS / "formats/v1_builds"
# CHANGELOG.md has the upgrade step for `pinned`, and for each import that is withdrawn.
RELEASED = json.loads((TESTS / "formats/v1_surface.json").read_text().replace("pinned", "direct"))
WITHDRAWN = {"edgebake.evaluation.accumulators:from_json"}
KINDS = {"bool": bool, "number": int | float, "str": str, "path": Path, "list": list, "dict": dict, "array": np.ndarray}


def follow(value, path, step):
    """All that `a[].b` leads to. An empty list on the way would check nothing, so it counts as missing."""
    found = [value]
    for part in re.findall(r"\[\]|[^.\[\]]+", path):
        found = [item for items in found for item in items] if part == "[]" else [step(item, part) for item in found]
    if not found:
        raise LookupError(path)
    return found


def assert_has(value, section, name, step):
    """Each released path still leads to a value of its kind. "any" was null, or has no kind that callers can name."""
    lost = []
    for path, kind in RELEASED[section][name].items():
        try:
            if not any(isinstance(item, KINDS.get(kind, object)) for item in follow(value, path, step)):
                lost.append(f"{path} is no longer a {kind}")
        except (LookupError, AttributeError, TypeError):
            lost.append(f"{path} is missing")
    assert lost == []


def assert_attributes(result, name):
    assert_has(result, "attributes", name, getattr)


def assert_json(value, name):
    assert json.loads(json.dumps(value)) == value
    assert_has(value, "json", name, dict.__getitem__)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command with --json in tmp_path, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, exit_status=0):
        capsys.readouterr()
        status, printed = main([*map(str, words), "--json"]), capsys.readouterr()
        assert status == exit_status, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def job(warm_workers, tmp_path):
    """The released recipe, with its upgrade steps: the pixels' scaling, and leave to release on eight samples."""
    return [*classifier(tmp_path), "input=unit", "release.allow_unverified=true", f"out={tmp_path / 'out'}"]


def test_the_names_of_the_package():
    assert len(RELEASED["names"]) == 16
    assert set(edgebake.__all__) >= set(RELEASED["names"])


@pytest.mark.parametrize("name", sorted(set(RELEASED["imports"]) - WITHDRAWN))
def test_an_import(name):
    assert pkgutil.resolve_name(name)


def parameters(function):
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("name", sorted(set(RELEASED["signatures"]) - WITHDRAWN))
def test_a_signature(name):
    """A new parameter has to be optional, and to leave the old ones in their positions."""
    released, now = RELEASED["signatures"][name], parameters(pkgutil.resolve_name(name))
    positional = [parameter for parameter in released if parameter[1].startswith("POSITIONAL")]

    assert now[: len(positional)] == positional
    assert [parameter for parameter in released if parameter not in now] == []
    assert [p for p in now if p not in released and p[2] == "required" and not p[1].startswith("VAR_")] == []


def test_errors_and_their_exit_statuses():
    errors = [edgebake.EdgebakeError, edgebake.StageError, edgebake.InputError]

    assert [error("why").exit_status for error in errors] == [1, 1, 2]
    assert all(issubclass(error, edgebake.EdgebakeError) and str(error("why")) == "why" for error in errors)
    for function in (edgebake.build, edgebake.plan, edgebake.sweep, edgebake.tune, edgebake.make_release):
        with pytest.raises(edgebake.InputError):
            function(["recipe=demo", "no_such_key=1"])
    for status, code in {"passed": 0, "unverified": 0, "error": 1, "invalid": 2, "failed": 3}.items():
        result = edgebake.BuildResult(status, Path("out"))
        assert (result.status, result.exit_status, result.ok) == (status, code, code == 0)
        assert (result.manifest, result.artifacts, result.warnings, result.errors) == ({}, {}, [], [])


def usage(name, capsys):
    """Each flag with whether it takes a value, and each choice of a flag or an argument."""
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    found = set()
    for entry in re.findall(r"^  ([-{]\S*(?: \S+)*)", capsys.readouterr().out, re.MULTILINE):
        flags = re.findall(r"(?:^|, )(--?[\w-]+)", entry)
        takes_value = bool(re.search(r"[^,] ", entry))
        found |= {flag + " VALUE" * takes_value for flag in flags}
        for choices in re.findall(r"\{(.*?)\}", entry):
            found |= {" ".join([*flags[-1:], choice]) for choice in choices.split(",")}
    return found


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_and_its_flags(name, capsys):
    assert usage(name, capsys) >= set(RELEASED["commands"][name])


def test_the_command_without_a_subcommand(capsys):
    assert [main(words) for words in (["--version"], ["--help"], ["-h"], [], ["no-such-command"])] == [0, 0, 0, 2, 2]
    assert re.match(r"edgebake \d", capsys.readouterr().out)


def values_of(recipe, keys):
    return {key: follow(recipe, key, dict.__getitem__)[0] for key in keys}


def as_override(key, value):
    return f"{key}={json.dumps(value)}"


# The released gates passed broken files. Every key still takes its old value, with its old meaning.
CORRECTED_DEFAULTS = {
    f"target.{target}.{key}": value
    for target in ("tflite_dynamic", "tflite_int8", "tflite_int16x8", "edgetpu", "vela")
    for key, value in (("min_sqnr_db", 10), ("min_agreement", 0.75))
} | {"quant.method": None, "verify.noise": True}  # no method means mse, unless another proves better
CORRECTED_DEFAULTS["onnx.exporter"] = "auto"  # it starts with the released default


@pytest.mark.parametrize("words", RELEASED["defaults"])
def test_the_defaults_of_a_recipe(words, command, tmp_path):
    released = json.loads(json.dumps(RELEASED["defaults"][words]).replace("CWD", str(tmp_path)))
    released |= {key: value for key, value in CORRECTED_DEFAULTS.items() if key in released}

    assert values_of(command("build", "--cfg", *words.split()), released) == released


@pytest.mark.parametrize("words", RELEASED["values"])
def test_every_key_takes_its_values(words, command, tmp_path):
    """Each choice, both ends of a number's range, or else an example. All keys are set at once, to save time."""
    released = json.loads(json.dumps(RELEASED["values"][words]).replace("CWD", str(tmp_path)))
    for turn in range(max(map(len, released.values()))):
        chosen = {key: values[turn] for key, values in released.items() if turn < len(values)}

        recipe = command("build", "--cfg", *words.split(), *map(as_override, chosen, chosen.values()))

        assert values_of(recipe, chosen) == chosen


@pytest.mark.parametrize("words", RELEASED["stages"])
def test_a_released_recipe_is_still_planned(words, command, tmp_path):
    """The names of its stages are no interface."""
    classifier(tmp_path)

    assert command("plan", *words.split())["stages"]


def test_build_and_plan(job, command):
    job = [*job, "targets=[onnx,tflite_int8,edgetpu,vela]", "edgetpu.compile=false"]
    result = edgebake.build(job)

    assert isinstance(result, edgebake.BuildResult)
    assert (result.status, {stage.status for stage in result.stages}) == ("unverified", {"done"})
    assert_attributes(result, "build")
    assert_json(result.manifest, "manifest")
    assert result.manifest == json.loads((result.out / "manifest.json").read_text())
    assert (result.artifacts, result.warnings) == (result.manifest["artifacts"], result.manifest["warnings"])
    assert_json(result.to_dict(), "build")
    assert_json(command("build", *job), "build")
    assert_attributes(edgebake.plan(job), "plan")
    assert_json(command("plan", *job), "plan")
    assert_json(command("cache", "info"), "cache")
    assert_json(command("cache", "prune", "--older-than", "1000d"), "cache")


def test_builds_that_do_not_pass(job, command, tmp_path):
    (tmp_path / "broken.py").write_text("import os\n\ndef rewrite(graph):\n    os._exit(1)\n")
    failed = command("build", *job, "target.tflite_int8.min_sqnr_db=999", exit_status=3)
    assert_json(json.loads((tmp_path / "out/manifest.json").read_text()), "failed manifest")
    broken = command("build", *job, "onnx.rewrites=[broken.py:rewrite]", exit_status=1)
    invalid = command("build", *job, "quant.method=guess", exit_status=2)

    assert [printed["status"] for printed in (failed, broken, invalid)] == ["failed", "error", "invalid"]
    assert {stage["status"] for stage in broken["stages"]} == {"done", "failed", "skipped"}
    assert_json(invalid, "invalid")


def test_sweep(job, command):
    job = [*job, "quant.io=int8,uint8"]
    result = edgebake.sweep(job)

    assert_attributes(result, "sweep")
    assert_json(result.to_dict(), "sweep")
    assert_json(command("build", "-m", *job), "sweep")
    assert_json(json.loads((result.out / "sweep.json").read_text()), "sweep.json")
    was, now = (
        [*csv.DictReader((out / "sweep.csv").read_text().splitlines())] for out in (STORED / "sweep", result.out)
    )
    assert now[0].keys() >= was[0].keys()
    assert [row["folder"] for row in now] == [row["folder"] for row in was]


def test_tune(job, command):
    job = [*job, "gate.keep=0.5", "tune.trials=1"]
    result = edgebake.tune(job)

    assert_attributes(result, "tune")
    assert_json(result.to_dict(), "tune")
    assert_json(command("tune", *job), "tune")
    assert_json(command("tune", *job, "tune.max_size=1", exit_status=3), "tune without a winner")


def test_explain(job, command):
    out = edgebake.build(job).out

    assert_json(edgebake.explain(out), "explain")
    assert_json(command("explain", out), "explain")


def test_release_and_verify(job, command):
    job = [*job, "release.name=tiny", "release.version=1"]
    released = edgebake.make_release(job)
    (bundle,) = released.bundles
    verified = edgebake.verify(bundle.archive)

    assert_attributes(released, "release")
    assert_json(released.to_dict(), "release")
    assert_json(command("release", *job), "release")
    assert_attributes(verified, "verify")
    assert_json(verified.to_dict(), "verify")
    assert_json(command("verify", bundle.archive), "verify")
    assert {path.relative_to(bundle.folder).as_posix() for path in bundle.folder.rglob("*")} >= set(RELEASED["bundle"])
    assert command("verify", STORED / "npu_twin", "--strict", exit_status=3)["status"] == "failed"


def test_inspect_and_doctor(command):
    file = STORED / "float_tail/model_int8.tflite"

    assert_json(command("inspect", file), "inspect")
    assert_json(command("inspect", file, "--target", "edgetpu"), "inspect for edgetpu")
    assert_json(command("inspect", file, "--target", "mobile_gpu"), "inspect for mobile_gpu")
    assert_json(command("inspect", STORED / "npu_twin/model_edgetpu.tflite"), "inspect compiled")
    assert_json(command("doctor"), "doctor")


def test_a_loaded_model():
    model = edgebake.load(STORED / "raw_head", "tflite_int8")

    found = model.predict([picture(16), picture(17)])

    assert isinstance(model, edgebake.Model)
    assert_attributes(model, "load")
    assert_has(found, "json", "predict", dict.__getitem__)
    assert {len(entries) for entries in found.values()} == {2}


def test_the_arguments_of_hooks(build):
    hooks = TESTS / "surface_hooks.py"
    model = ["model=torch", f"model.factory={hooks}:factory", "model.input_shapes=[[1,3,6,4]]"]
    model += ["model.kwargs={classes:5,options:{sizes:[1,2]}}", "head=normalized", f"plugins=[{hooks}]"]
    data = [f"calibration.function={hooks}:samples", "calibration.count=4", "eval.count=2"]

    result = build(*model, *data, f"onnx.rewrites=['{hooks}:rewrite']", "targets=[onnx]")

    assert result.ok, result.errors
    assert result.artifacts["onnx"]["verification"]["samples"] == 2
    assert edgebake.load(result.out, "onnx").output_names == ["half"]
    assert "rewritten" in [node.name for node in onnx.load(result.out / "model.onnx").graph.node]


def test_metrics_from_python():
    from edgebake.data.labels import read_truth
    from edgebake.evaluation.comparison import compare, summarize, tally

    names = ["0/a.png", "1/b.png", "2/c.png", "3/d.png"]
    right = [{"pred_labels": np.roll(range(6), -best), "pred_scores": np.linspace(1, 0, 6)} for best in range(4)]
    ours, truth = [*right[:3], right[0]], read_truth("class_folders", {}, task="classify", names=names)
    first, second = (
        tally("classify", right[part], ours[part], names=names[part]) for part in (slice(2), slice(2, None))
    )

    result = compare("classify", right, ours, truth=truth, names=names)

    assert list(truth) == [0, 1, 2, 3]
    assert (result["metrics"]["top1"]["value"], result["metrics"]["top1"]["reference"]) == (0.75, 1)
    assert_json(result, "compare")
    assert summarize(second.merge(first)) == compare("classify", right, ours, names=names)


def test_accumulators_from_python():
    from edgebake.evaluation import accumulators

    for name, value in {"Mean": 3, "Sum": 9, "Min": 1, "Max": 6, "Worst": [("b", 1), ("a", 2)]}.items():
        first, second = getattr(accumulators, name)(), getattr(accumulators, name)()
        first.add(*(("a", 2) if name == "Worst" else ([2, 6],)))
        second.add(*(("b", 1) if name == "Worst" else ([1],)))

        assert first.merge(second).value == value
