import base64
import io
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

import edgebake
from edgebake.data.preprocessing import fit, to_input
from edgebake.records.contract import Contract, Preprocessing
from edgebake.workflows.report.drawing import _panels
from tests.engine.support import write_onnx

HOSTILE = "<img src=x onerror=alert(1)>&\"'模型"
# The report may run no script, so a page around it reads what the browser made of it.
PROBE = """<iframe src="out/report.html" width=375 height=800 onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = btoa(encodeURIComponent(JSON.stringify({
    sections: all('header, section').map(part => part.id),
    text: page.body.innerText,
    pictures: all('img').map(image => image.naturalWidth),
    dots: all('.plot circle').length,
    stages: all('.graph g').map(box => box.textContent),
    active: all('script, [onerror]').length,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    hidden: all('header td, header pre').filter(part => part.getBoundingClientRect().right > 375).length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })))"></iframe>"""


def open_in_browser(folder):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on PATH")
    (folder / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={folder / 'profile'}", (folder / "probe.html").as_uri()]
    dump = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(unquote(base64.b64decode(re.search("<body>([^<]*)", dump)[1]).decode()))


def test_the_report_in_a_browser(warm_workers, pictures, other_pictures, tmp_path):
    (tmp_path / "eval").mkdir()
    for path in other_pictures.iterdir():
        shutil.copy(path, tmp_path / "eval" / f"{HOSTILE}{path.name}")
    (tmp_path / "labels.txt").write_text("".join(f"<script>label {index}</script>\n" for index in range(6)))
    job = [*write_onnx(tmp_path / f"{HOSTILE}.onnx", seed=11), f"model.labels={tmp_path / 'labels.txt'}"]
    job += [f"calibration.path={pictures}", f"eval.path={tmp_path / 'eval'}", f"out={tmp_path / 'out'}"]
    # So coarse an input makes the artifact disagree on some samples.
    job += ["targets=[tflite_int8,edgetpu]", "edgetpu.compile=false", "quant.input_scale=0.9,2.5"]
    job += [f"target.{t}.{gate}=null" for t in ("tflite_int8", "edgetpu") for gate in ("min_sqnr_db", "min_agreement")]

    assert edgebake.sweep(job).errors == []
    page = open_in_browser(tmp_path)

    assert page["sections"] == ["verdict", "comparison", "artifacts", "layers", "devices", "samples", "stages"]
    assert all(text in page["text"] for text in (f"{HOSTILE}.onnx", f"{HOSTILE}0", "<script>label", "logits"))
    assert (page["active"], page["fetched"], page["overflows"], page["dots"]) == (0, 0, False, 8)
    assert page["hidden"] == 0
    assert len(page["pictures"]) >= 2
    assert all(page["pictures"])
    assert any("int8_for_edgetpu" in box and "ran" in box for box in page["stages"])


def test_a_failure_comes_first_and_a_rebuild_shows_its_cache_hits(build, tmp_path):
    job = [*write_onnx(tmp_path / "net.onnx"), "target.onnx.min_sqnr_db=999"]
    build(*job)

    result = build(*job)

    verdict, rest = (result.out / "report.html").read_text().split("</header>")
    assert "A gate failed" in verdict
    assert "min_sqnr_db asks for 999" in verdict
    assert f"{len(result.stages)} came from the cache" in rest


def test_a_passing_build_opens_with_the_answers(build, pictures, tmp_path):
    result = build(
        *write_onnx(tmp_path / "net.onnx"), f"eval.path={pictures}", "model.task=classify", "targets=[onnx,tflite_fp32]"
    )

    header = (result.out / "report.html").read_text().split("<header")[1].split("</header>")[0]

    assert "you may ship this" in header
    assert len(re.findall(r'"accuracy kept"><b>100.0%', header)) == 2
    assert [0 < float(ms) < 1000 for ms in re.findall(r"<b>([\d.]+) ms", header)] == [True, True]
    assert "It needs TFLite" in header
    assert "edgebake.load(" in header


@pytest.mark.parametrize(("floors", "tone"), [("1,999", "passed"), ("998,999", "failed")])
def test_a_sweep_is_red_only_without_a_winner(warm_workers, floors, tone, pictures, tmp_path):
    job = [*write_onnx(tmp_path / "net.onnx"), f"target.onnx.min_sqnr_db={floors}", f"out={tmp_path / 'out'}"]

    result = edgebake.sweep([*job, f"eval.path={pictures}"])

    header, rest = (result.out / "report.html").read_text().split("</header>")
    assert result.exit_status == 3
    assert f'<header id="verdict" class="{tone}">' in header
    assert "asks for 999" in (rest if tone == "passed" else header)
    assert ("The winner is target.onnx.min_sqnr_db=1." in header) == ("note error" not in header) == (tone == "passed")


BOX = {"pred_labels": np.array([0]), "pred_scores": np.array([0.9]), "pred_boxes": np.array([[100.0, 50, 300, 150]])}
MASK = np.pad(np.ones((100, 200), np.int32), ((50, 50), (100, 100)))


@pytest.mark.parametrize(
    ("task", "prediction", "is_filled"),
    [
        ("pose", BOX | {"pred_keypoints": np.array([[[120.0, 70, 0.9], [10, 10, 0.1]]])}, False),
        ("obb", BOX | {"pred_rotated_boxes": np.array([[200, 100, 100, 200, np.pi / 2]])}, False),
        ("segment", BOX | {"pred_masks": MASK[None] > 0}, True),
        ("semantic", {"pred_masks": MASK}, True),
    ],
)
def test_predictions_are_drawn_where_they_lie_in_the_picture(task, prediction, is_filled):
    how = Preprocessing([64, 64], resize="letterbox", mean=[0.5], std=[0.2])
    batch = to_input(fit(np.zeros((200, 400, 3), np.uint8), how), how)

    (panel,) = _panels(batch, [200, 400], [prediction], Contract([], [], [], task, how, ["cat", "dog"]))

    drawn = Image.open(io.BytesIO(base64.b64decode(panel["picture"]))).convert("L").point(lambda v: v > 60)
    assert drawn.size == (480, 240)
    np.testing.assert_allclose(drawn.getbbox(), [120, 60, 360, 180], atol=2)
    assert drawn.getpixel((240, 120)) == is_filled
    assert panel["findings"] == (["cat 75%", "dog 25%"] if task == "semantic" else ["cat 90%"])


def test_signals_are_drawn_on_one_scale():
    sides = [{"output_0": np.ones(3), "output_1": np.array(values)} for values in ([0.0, 2], [0.0, 1])]

    panels = _panels(np.zeros(1), None, sides, Contract([], [], []))

    assert [panel["trace"] for panel in panels] == ["5.0,110.0 395.0,10.0", "5.0,110.0 395.0,60.0"]
