import itertools
import shutil
from pathlib import Path

import pytest

import edgebake
from edgebake.records.manifest import read_artifact
from tests.engine.support import contents, write_onnx

IMPOSSIBLE = "target.onnx.min_sqnr_db=999"


@pytest.fixture
def job(tmp_path):
    return write_onnx(tmp_path / "net.onnx")


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out/logs").mkdir(parents=True)
    return tmp_path / "out"


@pytest.mark.parametrize("name", ["model.onnx", "manifest.json", "report.html", "logs/source.log"])
def test_someone_elses_file_is_never_replaced(build, job, out, name):
    (out / name).write_text("{}")

    with pytest.raises(edgebake.InputError, match=f"{name} would be replaced, and edgebake did not write it"):
        build(*job)
    assert contents(out) == {name: b"{}"}


def test_only_what_we_wrote_is_ever_removed(build, job, out):
    theirs = {"notes.txt": b"mine", "logs/train.log": b"mine"}
    for name, content in theirs.items():
        (out / name).write_bytes(content)
    build(*job, "targets=[onnx,tflite_fp32,tflite_fp16]")
    (out / "model_fp16.tflite").write_bytes(b"edited by hand")

    build(*job)

    assert not (out / "model_fp32.tflite").exists()
    assert (theirs | {"model_fp16.tflite": b"edited by hand"}).items() <= contents(out).items()


def test_a_build_refuses_to_replace_its_own_input(build, job, out):
    build(*job)
    with pytest.raises(edgebake.InputError, match="is an input"):
        build(*job, f"model.path={out / 'model.onnx'}")


def test_a_damaged_or_copied_output_is_made_whole(build, job, out):
    model = (build(*job).out / "model.onnx").read_bytes()
    shutil.rmtree(out / ".edgebake")
    (out / "model.onnx").write_bytes(b"damaged")

    assert build(*job).ok
    assert (out / "model.onnx").read_bytes() == model


def test_the_last_good_build_survives_failures_until_the_next_good_one(build, job, out, tmp_path):
    good = build(*job).artifacts["onnx"]["sha256"]
    for seed in (1, 2):
        assert build(*write_onnx(tmp_path / "net.onnx", seed), IMPOSSIBLE).status == "failed"
        assert read_artifact(out / "previous", "onnx").sha256 == good

    assert build(*job).ok
    assert not (out / "previous").exists()


def test_a_converter_that_writes_nothing_does_not_pass_off_the_old_artifact(build, job, out, tmp_path):
    old = build(*job).artifacts["onnx"]["sha256"]
    (tmp_path / "quit.py").write_text("import os\n\ndef rewrite(graph):\n    os._exit(0)\n")

    result = build(*job, f"onnx.rewrites=[{tmp_path / 'quit.py'}:rewrite]")

    assert (result.exit_status, result.artifacts, result.manifest["not_built"]) == (1, {}, ["onnx"])
    assert not (out / "model.onnx").exists()
    assert "exited with status 0" in (out / "logs/onnx.log").read_text()
    assert read_artifact(out / "previous", "onnx").sha256 == old


class Killed(BaseException):
    pass


def test_dying_at_any_step_of_landing_leaves_a_whole_build(build, out, tmp_path, monkeypatch):
    old, new = (write_onnx(tmp_path / f"{seed}.onnx", seed) for seed in (0, 1))
    digests = {build(*job).artifacts["onnx"]["sha256"] for job in (new, old)}

    def dying(function, steps):
        def step(path, *arguments, **options):
            if out in path.parents and not next(steps, False):
                raise Killed
            return function(path, *arguments, **options)

        return step

    for allowed in itertools.count():
        with monkeypatch.context() as patch:
            steps = iter([True] * allowed)
            patch.setattr(Path, "replace", dying(Path.replace, steps))
            patch.setattr(Path, "unlink", dying(Path.unlink, steps))
            try:
                build(*new)
                break
            except Killed:
                pass
        whole = [folder for folder in (out, out / "previous") if (folder / "manifest.json").exists()]
        assert whole
        assert {read_artifact(folder, "onnx").sha256 for folder in whole} <= digests
        assert build(*old).ok
        assert not (out / "previous").exists()
    assert allowed > 5


@pytest.mark.parametrize("name", ["model.onnx", "manifest.json", "report.html"])
def test_an_edited_file_is_set_aside_with_a_warning(build, job, out, name):
    clean = build(*job)
    built = contents(out)
    for folder, ending in (("edited", b" "), ("edited-2", b"  ")):
        (out / name).write_bytes(built[name] + ending)
        result = build(*job)
        assert (out / folder / name).read_bytes() == built[name] + ending
        assert result.warnings[-1] == f"{out / name} had been edited. That version is now {out / folder / name}."
        assert result.manifest == clean.manifest
    assert build(*job).warnings == clean.warnings


def test_a_copied_folder_loses_no_edit_either(build, job, out):
    build(*job)
    shutil.rmtree(out / ".edgebake")
    (out / "report.html").write_text("my notes")

    assert build(*job).ok
    assert (out / "edited/report.html").read_text() == "my notes"


@pytest.mark.parametrize(("target", "below"), [("dist", ""), ("dist", "int8"), ("unmounted/disk", "")])
def test_a_link_that_leads_nowhere_is_refused(build, job, tmp_path, target, below):
    (tmp_path / "dist").symlink_to(target)

    with pytest.raises(edgebake.InputError, match="dist is a link that leads to no folder"):
        build(*job, f"out={tmp_path / 'dist' / below}")


def test_explain_takes_a_path_as_text(out):
    with pytest.raises(edgebake.InputError, match="has no readable manifest"):
        edgebake.explain(str(out))
