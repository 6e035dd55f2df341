"""What leaves the machine holds no sample, no sample's name, no local path and no value of the environment."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgebake
from edgebake.config.compose import compose
from edgebake.records.samples import Sample
from edgebake.workflows.output.redaction import redactor, replaced, sample_numbers, without_folders
from edgebake.workflows.remedies import Remedy
from tests.workflows.release.support import statuses, write_model

SECRET = "dummy-value-123"
OWN_CODE = f"""
import pathlib
import numpy as np

def chatty(graph):
    print("{SECRET}", __file__, pathlib.Path.cwd())

def samples():
    for file in sorted(pathlib.Path("arrays").iterdir()):
        yield np.load(file)
"""
JOB = ["model=onnx", "model.path=net.onnx", "model.task=classify", "input=unit", "targets=[tflite_int8]", "quant=fast"]
ANYWAY = ["release.allow_unverified=true", "gate=lenient"]


@pytest.fixture
def project(tmp_path, monkeypatch, warm_workers, pictures):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    (tmp_path / "private").mkdir()
    for number, file in enumerate(sorted(pictures.iterdir())):
        Image.open(file).resize((16, 16)).save(f"private/patient_{number:02}.png")
    (tmp_path / "own.py").write_text(OWN_CODE)
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    return tmp_path


def holding(folder, text):
    return {file.name for file in folder.rglob("*") if file.is_file() and str(text).encode() in file.read_bytes()}


def pictures_in(folder):
    golden = [np.load(file)[0].transpose(1, 2, 0) * 255 for file in folder.glob("golden/*/input_0.npy")]
    assert golden
    own = {file.name: np.asarray(Image.open(file)) for file in Path("private").iterdir()}
    return [name for name, pixels in own.items() if any(np.abs(pixels - found).mean() < 5 for found in golden)]


def test_nothing_private_is_published(project, shared_cache):
    words = [*JOB, *ANYWAY, f"calibration.path={project}/private", "onnx.rewrites=[own.py:chatty]"]
    words += ["+runtime.session_options.logid=${oc.env:HUB_TOKEN}", "eval.path=private"]

    (bundle,) = edgebake.make_release(words).bundles

    out = project / "dist"
    assert pictures_in(bundle.folder) == pictures_in(out) == []
    assert holding(out, "patient_") <= {"report.html"}
    assert holding(out, "${HUB_TOKEN} own.py .") == {"onnx.log"}
    assert not any(holding(out, text) for text in (SECRET, project.parent, shared_cache, sys.prefix))
    assert ("your own samples" in (out / "report.html").read_text()) == bool(holding(out, "patient_"))
    for folder, count in ((out, 1), (bundle.folder, 3)):
        assert edgebake.verify(folder).checks[-1].message.startswith(f"{count} golden sample")
    np.save(golden := out / "golden/0/tflite_int8/output_0.npy", np.load(golden)[:, ::-1])
    assert statuses(edgebake.verify(out))["tflite_int8"] == "failed"

    (bundle,) = edgebake.make_release([*words, "release.golden_data=true"]).bundles

    assert (len(pictures_in(bundle.folder)), len(pictures_in(out))) == (3, 1)


def test_a_sweeps_own_files_hold_nothing_of_this_machine(project):
    (project / "bad.py").write_text(f"def fail(graph):\n    raise ValueError('{SECRET}')\n")
    swept = f"onnx.rewrites=[{project}/own.py:chatty],[{project}/bad.py:fail]"

    result = edgebake.sweep([*JOB, "targets=[onnx]", f"eval.path={project}/private", "latency.runs=0", swept])

    assert SECRET in result.errors[0]
    assert holding(result.out, SECRET) == holding(result.out, project.parent) == set()


def test_files_that_the_users_code_reads_as_samples_go_unnamed(project):
    (project / "arrays").mkdir()
    for number, sample in enumerate(np.random.default_rng(0).random((24, 1, 3, 16, 16), "f")):
        np.save(f"arrays/patient_{number:02}.npy", sample)

    (bundle,) = edgebake.make_release([*JOB, *ANYWAY, "calibration.function=own.py:samples"]).bundles

    assert holding(bundle.folder, "patient_") == set()
    assert holding(bundle.folder, '"calibration/read"') == {"provenance.intoto.json"}


def test_explain_takes_its_recipe_from_the_users_cache_alone(project, monkeypatch):
    edgebake.build([*JOB, "calibration.path=private"])
    recipe = json.loads((stored := project / "dist/.edgebake/recipe.json").read_text())
    (project / "theirs.py").write_text("open('ran', 'w').close()\ndef same(graph):\n    pass\n")
    stored.write_text(json.dumps(recipe | {"onnx": recipe["onnx"] | {"rewrites": ["theirs.py:same"]}}))

    assert edgebake.explain(shutil.move("dist", "moved"))["layers"]
    monkeypatch.setenv("EDGEBAKE_CACHE", str(project / "other"))
    with pytest.raises(edgebake.InputError, match="never run"):
        edgebake.explain("moved")
    assert not (project / "ran").exists()


@pytest.mark.parametrize("name", ["a\\b", "a${oc.env:HOME}", "q\"u'o\\", "é, {x}: ${", "a\nb", "a\\${x}"])
def test_the_override_that_explain_prints_keeps_a_name_as_text(name):
    recipe = compose(["model=onnx", "model.path=m.onnx", *Remedy("", {"quant.rules": [{"module": name}]}).overrides])

    assert recipe.quant.rules[0].module == name


def test_paths_lose_their_folders_and_tensors_keep_their_names(tmp_path, monkeypatch):
    for name in ("my data/deep", "work/sub"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    same = "/model/conv/Conv, /usr/Add and a/usr/lib/x of https://usr/lib/x"

    assert (
        without_folders(f'File "{tmp_path}/my data/deep/a.py", out={tmp_path}/work/sub/b') == 'File "a.py", out=sub/b'
    )
    assert without_folders(f"in {np.__file__} and {tmp_path}/work, {same}") == f"in numpy/__init__.py and ., {same}"


def test_a_plain_word_is_hidden_only_if_the_recipe_has_it(monkeypatch):
    for name, value in {"JOB": "release", "WORD": "swordfish", "PIN": "a1b", "TOKEN": SECRET}.items():
        monkeypatch.setenv(name, value)

    hide = redactor({"release": {"kwargs": ["Bearer swordfish", "a1b"]}})

    assert hide(f"release swordfish a1b {SECRET}") == "release ${WORD} ${PIN} ${TOKEN}"


def test_samples_are_called_by_their_numbers():
    numbers = sample_numbers([Sample("1.png"), Sample("ward/11.png"), Sample("row 7")])

    assert replaced("On ward/11.png, 1.png and row 7.", numbers) == "On sample 1, sample 0 and row 7."
