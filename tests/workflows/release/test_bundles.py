import errno
import json
import re
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

import edgebake
from edgebake.records.files import digest_file, digest_folder
from tests.workflows.release.support import ONNX, read, statuses, write_model, write_project


def published(project):
    return sorted(path.name for path in project.glob("dist/release/[!.]*"))


def write_recipe(project, name, **more):
    model = {"kind": "onnx", "path": "net.onnx", "task": "classify"}
    recipe = {"model": model, "targets": ["onnx"], "eval": {"path": "pictures"}, "input": {"divisor": 255}} | more
    (project / "conf/recipe").mkdir(parents=True, exist_ok=True)
    (project / f"conf/recipe/{name}.yaml").write_text(yaml.safe_dump(recipe))


def test_what_a_bundle_holds(release, project):
    (bundle,) = release("release.version=1.10", "release.golden=1").bundles
    folder, digests = bundle.folder, digest_folder(bundle.folder)
    assert published(project) == ["net-1.10", "net-1.10.tar.gz", "net-1.10.tar.gz.sha256"]
    assert set(digests) == {
        *("model.onnx", "labels.txt", "contracts/onnx.json", "manifest.json", "MODEL_CARD.md", "recipe.yaml"),
        *("SHA256SUMS", "provenance.intoto.json", "golden/0/input_0.npy", "golden/0/onnx/output_0.npy"),
    }
    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder, check=True, capture_output=True)
    assert (folder / "labels.txt").read_bytes() == (project / "classes.txt").read_bytes()
    assert "| onnx | eval: 24 from eval.path | agreement_top1 | 100.0% |" in (folder / "MODEL_CARD.md").read_text()
    (scores,) = edgebake.load(folder, "onnx").run(np.load(folder / "golden/0/input_0.npy"))
    np.testing.assert_allclose(scores, np.load(folder / "golden/0/onnx/output_0.npy"), rtol=1e-5)

    statement = read(folder / "provenance.intoto.json")
    del digests["SHA256SUMS"], digests["provenance.intoto.json"]
    assert {item["name"]: item["digest"]["sha256"] for item in statement["subject"]} == digests
    sources = {item["name"]: item for item in statement["predicate"]["buildDefinition"]["resolvedDependencies"]}
    assert sources["input/path"]["digest"]["sha256"] == digest_file(project / "net.onnx")
    assert sources["evaluation/samples"]["annotations"] == {"files": 24}
    assert statement["predicate"]["runDetails"]["builder"]["version"]["onnx"] == onnx.__version__

    # The recipe in the bundle makes the same release again.
    (project / "again/recipe").mkdir(parents=True)
    (project / "again/recipe/net.yaml").write_bytes((folder / "recipe.yaml").read_bytes())
    assert edgebake.make_release(["recipe=net", "out=second"], config_dir="again").bundles[0].sha256 == bundle.sha256


def test_provenance_covers_what_the_users_code_imports(release, project):
    (project / "helper.py").write_text("import yaml\n")
    (project / "rewrite.py").write_text("import helper\n\ndef keep(graph):\n    pass\n")
    (bundle,) = release("onnx.rewrites=[rewrite.py:keep]").bundles
    sources = read(bundle.folder / "provenance.intoto.json")["predicate"]["buildDefinition"]["resolvedDependencies"]
    digests = {item["name"].lower(): item["digest"]["sha256"] for item in sources}
    assert digests["read/helper.py"] == digest_file(project / "helper.py")
    assert f"package/pyyaml-{yaml.__version__}" in digests


def test_every_target_is_reproducible(full_release, every_target, pictures, tmp_path, cli, monkeypatch):
    """The first was built by used workers; this one has fresh ones, an empty store and another folder."""
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    write_project(tmp_path, pictures)
    run = cli("release", *every_target, "cache=store", "out=elsewhere", "--json", umask=0o077)
    assert run.returncode == 0, run.stderr
    (again,) = json.loads(run.stdout)["bundles"]
    assert digest_folder(Path(again["folder"])) == digest_folder(full_release.folder)
    assert digest_file(Path(again["archive"])) == full_release.sha256
    assert len(read(full_release.folder / "manifest.json")["artifacts"]) == 10


def test_source_date_epoch(release, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    (bundle,) = release().bundles
    with tarfile.open(bundle.archive) as tar:
        assert {(member.mtime, member.uid, member.uname) for member in tar} == {(1700000000, 0, "")}
    assert (bundle.folder / "model.onnx").stat().st_mtime == 1700000000
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    with pytest.raises(edgebake.InputError, match="SOURCE_DATE_EPOCH is 'yesterday'"):
        release()


def test_no_path_or_environment_value(project, warm_workers, monkeypatch):
    (project / "net.onnx").rename(project / "codename.onnx")
    monkeypatch.setenv("NET", str(project / "codename.onnx"))
    monkeypatch.setenv("TOKEN", "hunter2")
    model = {"kind": "onnx", "path": "${oc.env:NET,/srv/models/net.onnx}", "labels": str(project / "classes.txt")}
    vela = {"system_config": "${oc.env:TOKEN}", "memory_mode": "via ${vela.system_config}"}
    write_recipe(project, "own", model=model | {"task": "classify"}, vela=vela)
    (bundle,) = edgebake.make_release(["recipe=own", f"eval.path={project}/pictures"], config_dir="conf").bundles
    for name in digest_folder(bundle.folder):
        assert not re.search(f"hunter2|codename|/srv/|{project.parent}".encode(), (bundle.folder / name).read_bytes())
    recipe = yaml.safe_load((bundle.folder / "recipe.yaml").read_text())
    assert (recipe["model"]["path"], recipe["eval"]["path"]) == ("${oc.env:NET,net.onnx}", "pictures")


def test_a_path_inside_a_model_needs_permission(release, project):
    model = onnx.load(project / "net.onnx")
    onnx.helper.set_model_props(model, {"trained_on": f"{project}/data.yaml"})
    onnx.save(model, project / "net.onnx")
    findings = release()
    assert (findings.exit_status, published(project)) == (3, [])
    assert "model.onnx holds the path" in findings.errors[0]
    report = (project / "dist/report.html").read_text()
    assert "<h1>Do not ship</h1>" in report and "model.onnx holds the path" in report and str(project) not in report
    assert release("release.allow_local_paths=true").bundles


def test_golden_samples_can_be_left_out(release):
    (bundle,) = release("release.golden=0").bundles
    assert not (bundle.folder / "golden").exists()
    assert "no golden samples" in edgebake.verify(bundle.folder).checks[-1].message


def test_a_list_is_published_whole_or_not_at_all(project, warm_workers):
    write_recipe(project, "first")
    write_recipe(project, "second", gate={"min": {"agreement_top1": 1.5}})
    findings = edgebake.make_release(["recipe=[first,second]", "release.version=2"], config_dir="conf")
    assert (findings.exit_status, findings.bundles, published(project)) == (3, [], [])
    assert [(check.subject, check.status) for check in findings.checks] == [("first", "passed"), ("second", "failed")]
    write_recipe(project, "second")
    findings = edgebake.make_release(["recipe=first,second", "release.version=2"], config_dir="conf")
    assert [bundle.folder.name for bundle in findings.bundles] == ["first-2", "second-2"]
    with pytest.raises(edgebake.InputError, match="both released as 'same'"):
        edgebake.make_release(["recipe=first,second", "release.name=same"], config_dir="conf")


def test_a_file_that_was_compared_only_on_noise_needs_permission(project, warm_workers):
    unfed = ["model=onnx", "model.path=flat.onnx", "targets=[onnx]"]
    text = '<ir_version: 8, opset_import: ["" : 17]> net (float[1,5] x) => (float[1,5] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), project / "flat.onnx")
    for permission in ("false", "[vela]"):
        findings = edgebake.make_release([*unfed, f"release.allow_unverified={permission}"])
        assert (statuses(findings), published(project)) == ({"onnx": "failed"}, [])
        assert "release.allow_unverified" in findings.errors[0]
    findings = edgebake.make_release([*unfed, "release.allow_unverified=true"])
    assert (findings.status, findings.exit_status) == ("unverified", 0)
    assert "onnx is unverified" in (findings.bundles[0].folder / "MODEL_CARD.md").read_text()
    assert "<h1>Not proven yet</h1>" in (project / "dist/report.html").read_text()


def test_sample_data_needs_permission(release):
    recipe = ["targets=[tflite_int8]", "calibration.sample_data=true"]
    with pytest.raises(edgebake.InputError, match=r"release\.allow_sample_data"):
        release(*recipe)
    (bundle,) = release(*recipe, "release.allow_sample_data=true").bundles
    assert read(bundle.folder / "manifest.json")["calibration"]["sample_data"]


def test_a_failed_stage_publishes_nothing(release, project):
    (project / "rewrite.py").write_text("import os\n\ndef crash(graph):\n    os._exit(9)\n")
    assert (release("onnx.rewrites=[rewrite.py:crash]").exit_status, published(project)) == (1, [])


def test_a_release_is_never_replaced(release, bundle, project):
    assert release("release.version=1.0").bundles == [bundle]
    write_model(project, flip=True)
    with pytest.raises(edgebake.InputError, match="never replaced"):
        release("release.version=1.0")
    assert digest_file(bundle.archive) == bundle.sha256
    assert edgebake.verify(bundle.folder).ok


def test_a_fault_while_publishing_leaves_nothing(release, project, monkeypatch):
    rename = Path.replace

    def full_disk(path, target):
        if path.name.endswith(".sha256"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(edgebake.StageError, match="No space left"):
        patch.setattr(Path, "replace", full_disk)
        release()
    assert published(project) == []
    assert release().bundles


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("release.name=../up", "cannot name a file"),
        ("release.version=a/b", "cannot name a file"),
        ("release.allow_not_run=[vella]", "Did you mean 'vela'"),
        ("release.allow_not_run=maybe", "Give true, or a list"),
        ("release.allow_unverified=[onxx]", "Did you mean 'onnx'"),
        ("baseline=nowhere", "baseline: .*nowhere does not exist"),
        ("baseline=pictures", "holds no release of net"),
    ],
)
def test_bad_input_is_refused_before_building(project, override, message):
    with pytest.raises(edgebake.InputError, match=message):
        edgebake.make_release([*ONNX, "targets=[onnx]", override])
    assert not (project / "dist").exists()


def test_a_version_that_yaml_reads_as_a_number(project):
    write_recipe(project, "own", release={"version": 1.10})
    with pytest.raises(edgebake.InputError, match="Put it in quotes"):
        edgebake.make_release(["recipe=own"], config_dir="conf")
