import ast
import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import msgspec
import numpy as np
import pytest
from PIL import Image

import edgebake
import edgebake.patches
from edgebake.config.plugins import plugins
from edgebake.data.images import read_image
from edgebake.inference.decoding.predict import predict_pictures
from edgebake.inference.decoding.restore import restore
from edgebake.inference.runtimes.runner import encode_inputs
from edgebake.patches.heads.yolo_anatomy import Anatomy
from edgebake.records.contract import Contract, Preprocessing, Resize, Tensor
from edgebake.records.files import plain
from edgebake.workflows.handoff.script import write_script
from edgebake.workflows.report.tensors import describe_input, describe_output
from tests.clients.conftest import PROGRAMS, ask, client
from tests.clients.test_mediapipe import UNGATED, yolox
from tests.engine.support import write_onnx
from tests.formats.recipes import several_inputs
from tests.targets.devices.standin import put_on_path

CLIENTS = ["ai-edge-litert", "oldest", "tensorflow-2.5", "tflite-runtime"]
LABELS = ['"""; import os; os._exit(9) #', "back\\slash {0}", "类", "'", "e", "f"]
LEVEL = {"grid": [2, 2], "step": [16.0, 16.0], "anchors": [[0.0, 0.0, 16.0, 16.0]]}
ANCHORS = {"levels": [LEVEL], "box_weights": [1.0] * 4, "largest_log_scale": 4.0, "candidates": 9, "most": 9}


def yolo(task, top_k=None, **shapes):
    keypoints, masks = [2, 3] if task == "pose" else None, 4 * (task == "segment")
    head = Anatomy(task, 3, [8], 4, keypoints, 2.0, 0.0, masks, True, top_k)
    maps = {f"{name}_8": (1, count, 4, 4) for name, count in {"boxes": 16, "scores": 3, **shapes}.items()}
    maps |= {"prototypes": (1, 4, 8, 8)} if masks else {}
    return {"name": "yolo", **asdict(head)}, maps, {"name": "yolo", "per_stride": True}


# Each kind of decoder, its outputs' shapes, and what restores them.
DECODERS = [
    ({"name": "classify"}, {"y": (1, 9)}, None),
    ({"name": "semantic"}, {"y": (1, 3, 8, 8)}, None),
    ({"name": "signal"}, {"y": (1, 5), "count": None}, {"name": "rows", "axes": [1]}),
    ({"name": "yolov8"}, {"y": (1, 7, 16)}, {"name": "scale", "output": 0, "axis": 1, "factors": [32] * 4 + [1] * 3}),
    ({"name": "yolox", "grid_strides": [8]}, {"y": (1, 16, 8)}, None),
    ({"name": "anchors", "family": "ssd", **ANCHORS}, {"a": (1, 4, 4), "b": (1, 4, 3)}, None),
    ({"name": "anchors", "family": "fcos", **ANCHORS}, {"a": (1, 4, 4), "b": (1, 4, 3), "c": (1, 4, 1)}, None),
    ({"name": "queries", "softmax": True}, {"a": (1, 5, 3), "b": (1, 5, 4)}, None),
    ({"name": "ranked_queries"}, {"y": (1, 5, 6)}, None),
    ({"name": "suppressed"}, {"a": (1, 5, 4), "b": (1, 5), "c": (1, 5), "count": None}, None),
    ({"name": "rows"}, {"boxes": (3, 4), "labels": (3,), "scores": (3,), "masks": (3, 1, 32, 32)}, None),
    ({"name": "function", "function": "own"}, {"y": (1, 2, 4, 3)}, None),
    yolo("detect", top_k=8),
    yolo("pose", keypoints=4, visibility=2),
    yolo("segment", mask_coefficients=4),
    yolo("obb", angles=1),
]


def own(outputs):
    return {"pred_keypoints": outputs[0][0], "pred_scores": [0.9, 0.1]}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory, pictures):
    """A picture, and by script what `predict` makes of random outputs."""
    folder, random, wanted = tmp_path_factory.mktemp("scripts"), np.random.default_rng(0), {}
    (turned := Image.Exif())[0x0112] = 6
    Image.open(min(pictures.iterdir())).save(picture := folder / "picture.png", exif=turned)
    ways = zip(
        DECODERS, itertools.cycle(Resize), itertools.cycle(["bilinear", "linear", "bicubic", "nearest", "cubic"])
    )
    for number, ((decoder, shapes, patch), resize, interpolation) in enumerate(ways):
        how = Preprocessing([32, 32], resize=resize, interpolation=interpolation, crop_fraction=0.9, mean=[0.4])
        how.bgr, how.folded, how.as_transformers = number % 2 == 1, number % 3 == 1, number % 5 == 3
        outputs = [random.random(shape, "f") if shape else np.array([3]) for shape in shapes.values()]
        tensors = [Tensor(name, list(array.shape)) for name, array in zip(shapes, outputs, strict=True)]
        source = Tensor("x", [1, 32, 32, 3], "int8", permutation=[0, 2, 3, 1], scale=0.01, zero_point=-20)
        contract, fed = Contract([source], tensors, tensors, preprocessing=how, restore=patch, decoder=decoder), []

        def run(inputs, contract=contract, fed=fed, outputs=outputs):
            fed += encode_inputs(inputs, contract)
            return restore(outputs, contract)

        pixels = [read_image(picture)]
        (found,) = predict_pictures(pixels, run, contract, 0.25, None, 6, decoder.get("function") and own)
        assert all(values.size for values in found.values())
        assert all([describe_input(source, contract), *(describe_output(tensor, contract) for tensor in tensors)])
        np.savez(folder / f"{number}.npz", *outputs)
        (folder / f"{number}.py").write_text(write_script({"model.tflite": plain(contract)}))
        wanted[folder / f"{number}.py"] = found | {"fed": fed[0]}
    return picture, wanted


@pytest.mark.parametrize("name", CLIENTS[:3])
def test_every_decoder_and_every_fit_gives_the_results_of_predict(scripts, name):
    picture, wanted = scripts

    printed = ask(client(name), PROGRAMS / "decode_outputs.py", picture, *wanted)

    for (script, expected), found in zip(wanted.items(), printed, strict=True):
        assert found.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, rtol=1e-5, atol=1e-4, err_msg=f"{script.name} {key}")


def test_a_script_holds_only_what_its_model_needs(scripts):
    texts = [script.read_text() for script in scripts[1]]

    assert all(ast.parse(text, feature_version=(3, 7)) and "import edgebake" not in text for text in texts)
    assert ["def suppress" in texts[0], "def rotated_iou" in texts[-3], "def rotated_iou" in texts[-1]] == [0, 0, 1]


def infer(folder, *words, python=sys.executable):
    return subprocess.run([python, "-I", "infer.py", *map(str, words)], cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def job(tmp_path_factory, pictures):
    folder = tmp_path_factory.mktemp("job")
    (folder / "names.json").write_text(json.dumps(LABELS))
    job = [*write_onnx(folder / "net.onnx"), f"model.labels={folder / 'names.json'}", f"calibration.path={pictures}"]
    return [*job, "input=unit", "targets=[tflite_fp32,tflite_int8]", "tflite.oldest_runtime=2.5"]


@pytest.fixture(scope="module")
def built(build_once, job):
    return build_once(*job).out


@pytest.mark.parametrize("name", CLIENTS)
def test_it_runs_in_each_interpreter(built, name, other_pictures):
    python, picture = client(name), min(other_pictures.iterdir())
    wanted = edgebake.load(built, "tflite_int8").predict(picture)

    found = ask(python, built / "infer.py", built / "model_int8.tflite", picture, "--names")

    assert found["names"][0] == LABELS[wanted["pred_labels"][0][0]]
    assert sorted(found["names"]) == sorted(LABELS)
    np.testing.assert_allclose(found["pred_scores"], wanted["pred_scores"][0], atol=0.02)
    assert ask(python, built / "infer.py", built / "model_int8.tflite", "--check")["status"] == "passed"
    assert "import os" not in (built / "infer.py").read_text()


@pytest.mark.parametrize("name", CLIENTS[:2])
def test_bench_times_a_file(built, name, other_pictures):
    words = built / "infer.py", built / "model_int8.tflite", "--bench"

    on_zeros, on_picture = (
        ask(client(name), *words),
        ask(client(name), *words, min(other_pictures.iterdir()), "--runs=9"),
    )

    assert (on_zeros["runs"], on_picture["runs"], on_zeros["threads"]) == (30, 9, 1)
    assert 0 < on_zeros["latency_range_ms"][0] <= on_zeros["latency_ms"] <= on_zeros["latency_range_ms"][1]
    assert on_zeros["memory_bytes"] > (built / "model_int8.tflite").stat().st_size
    assert on_zeros["runtime"]["name"] == {"oldest": "tflite-runtime"}.get(name, name)


def test_load_runs_on_tflite_runtime(built, other_pictures, tmp_path):
    """It gets edgebake and msgspec, and has NumPy 1 and no LiteRT."""
    python, picture, root = client("tflite-runtime"), min(other_pictures.iterdir()), Path(edgebake.__file__).parent
    shutil.copytree(root, tmp_path / "edgebake")
    shutil.copytree(edgebake.patches.__path__[0], tmp_path / "edgebake/patches", dirs_exist_ok=True)
    (tmp_path / "msgspec").symlink_to(Path(msgspec.__file__).parent)
    (tmp_path / "run.py").write_text(
        f"import json, sys; sys.path.insert(0, {str(tmp_path)!r}); import edgebake\n"
        "model = edgebake.load(sys.argv[1], 'tflite_fp32')\n"
        "print(json.dumps([model.runner.describe(), model.predict(sys.argv[2])['pred_scores'][0].tolist()]))"
    )

    runtime, scores = ask(python, tmp_path / "run.py", built, picture)

    assert runtime["name"] == "tflite-runtime"
    np.testing.assert_allclose(
        scores, edgebake.load(built, "tflite_fp32").predict(picture)["pred_scores"][0], atol=1e-5
    )


def test_check_fails_on_other_values(built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "copy")
    golden = folder / "golden/0/tflite_int8/output_0.npy"
    np.save(golden, np.load(golden)[:, ::-1])

    done = infer(folder, "model_int8.tflite", "--check")

    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "failed")


def test_mistakes_are_named(built, pictures, tmp_path):
    folder, picture = shutil.copytree(built, tmp_path / "copy"), min(pictures.iterdir())
    shutil.copy(Path(__file__).parents[1] / "formats/v1_builds/raw_head/model_int8.tflite", folder / "other.tflite")
    (folder / "model_int8.tflite").rename(folder / "renamed.tflite")
    np.save(folder / "small.npy", np.zeros((1, 3, 8, 8)))
    (folder / "same_tensors.tflite").write_bytes((folder / "model_fp32.tflite").read_bytes() + bytes(4))
    shutil.rmtree(folder / "golden")
    mistakes = {
        "is not from the build": ["other.tflite", picture],
        "same_tensors.tflite is not from": ["same_tensors.tflite", picture],
        "Cannot load": ["labels.txt", picture],
        "No such file": ["model_int8.tflite", picture],
        "unknown format": ["renamed.tflite", "labels.txt"],
        "one file for each input": ["renamed.tflite"],
        "shape [1, 3, 32, 32]": ["renamed.tflite", "small.npy"],
        "no golden samples": ["renamed.tflite", "--check"],
    }

    assert infer(folder, "renamed.tflite", picture).returncode == 0
    for message, words in mistakes.items():
        done = infer(folder, *words)
        assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), done.stderr
        assert "Traceback" not in done.stderr


def test_a_bundle_has_the_same_script_and_says_what_each_tensor_is(built, job, warm_workers, tmp_path):
    (bundle,) = edgebake.make_release(
        [*job, f"out={tmp_path}", "release.name=net", "release.allow_unverified=true"]
    ).bundles

    assert all(
        (bundle.folder / name).read_bytes() == (built / name).read_bytes() for name in ("infer.py", "labels.txt")
    )
    assert json.loads(infer(bundle.folder, "model_fp32.tflite", "--check").stdout)["samples"] == 3
    card = (bundle.folder / "MODEL_CARD.md").read_text()
    assert all(words in card for words in ("The picture in RGB", "A logit for each class", "python infer.py"))


def test_the_users_own_labels_stay_and_a_failed_build_keeps_the_last_script(built, build, job, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "labels.txt").write_text("mine")

    good = build(*job)
    bad = build(*job, "quant.io=uint8", "target.tflite_int8.min_sqnr_db=999")

    assert (good.ok, bad.status, (out / "labels.txt").read_text()) == (True, "failed", "mine")
    assert "labels.txt was left as it is" in good.warnings[-1]
    assert (out / "previous/infer.py").read_text() == (built / "infer.py").read_text() != (out / "infer.py").read_text()


def test_an_edge_tpu_file_is_checked_against_its_twins_samples(build, job, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", monkeypatch)

    out = build(*job, "targets=[edgetpu]").out

    assert infer(out, "model_edgetpu_cpu.tflite", "--check").returncode == 0
    assert (out / "infer.py").read_text().count("golden='edgetpu_twin'") == 1  # which both files share
    assert "Install libedgetpu" in infer(out, "model_edgetpu.tflite", "--check", "--edgetpu").stderr


def test_a_target_that_cannot_be_built_leaves_the_others_their_script(build, job, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", monkeypatch, "crash")

    result = build(*job, "targets=[tflite_fp32,edgetpu]")

    assert result.manifest["not_built"] == ["edgetpu"]
    assert infer(result.out, "model_fp32.tflite", "--check").returncode == 0


def test_the_tail_is_run_and_only_a_generic_build_has_one(build, pictures, tmp_path):
    job = [*yolox(tmp_path, pictures), f"calibration.path={pictures}", "targets=[tflite_int8]", *UNGATED]
    out, picture = build(*job, "head=raw").out, min(pictures.iterdir())
    wanted = edgebake.load(out, "tflite_int8").predict(picture)["pred_boxes"][0]

    found = json.loads(infer(out, "model_int8.tflite", picture).stdout)["pred_boxes"]

    assert found == wanted.tolist() != []
    assert "Pass it to model_int8_tail.tflite" in (out / "report.html").read_text()
    tail = out / "model_int8_tail.tflite"
    tail.write_bytes(tail.read_bytes() + bytes(4))  # it loads, and has the same tensors
    assert "_tail.tflite is not from the build" in infer(out, "model_int8.tflite", picture).stderr
    tail.unlink()
    assert "model_int8_tail.tflite" in infer(out, "model_int8.tflite", picture).stderr
    assert [name for name, consumer in plugins("consumer").items() if consumer.runs_pieces] == ["generic"]
    for consumer in ("micro", "mediapipe", "mobile_gpu"):
        with pytest.raises(edgebake.InputError, match="head=raw"):
            edgebake.plan([*job, "head=raw", f"consumer={consumer}"])


def test_arrays_go_in_as_the_source_model_takes_them(build, tmp_path):
    out = build(*several_inputs(tmp_path), "targets=[tflite_int8]").out
    files = sorted(out.glob("golden/0/input_*.npy"))

    found = ask(sys.executable, out / "infer.py", out / "model_int8.tflite", *files)

    assert list(found.values()) == [y.tolist() for y in edgebake.load(out, "tflite_int8").run([*map(np.load, files)])]
