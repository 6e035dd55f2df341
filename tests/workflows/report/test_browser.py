"""Reports as Chromium shows them. One browser serves all tests."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from .conftest import HOSTILE

KINDS, WIDTHS = ("passed", "failed", "npu", "sweep"), (390, 1280)
SURVEY = Path(__file__).with_name("survey.js").read_text()
UNFOLD = "document.querySelectorAll('details').forEach(part => part.open = true)"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on PATH")
    with api.sync_playwright() as driver:
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield (chromium := driver.chromium.launch(executable_path=program, args=flags))
        chromium.close()


@pytest.fixture
def show(browser, built):
    """Opens a report, and afterwards requires that it asked for nothing but pages, and broke none of its own rules."""
    page, asked, complaints = browser.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(kind, width=1280, scheme="light"):
        page.set_viewport_size({"width": width, "height": 844})
        page.emulate_media(color_scheme=scheme)
        page.goto((built(kind).out / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert all(url.startswith("file:") and urlparse(url).path.endswith("/report.html") for url in asked)
    assert complaints == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_everything_fits_the_window_and_can_be_read(show, kind, width, scheme):
    page = show(kind, width, scheme)
    answers = [page.locator(part).bounding_box() for part in ("#ship", "#kept", "#take .file")]
    page.evaluate(UNFOLD)

    found = page.evaluate(SURVEY)

    assert all(box["y"] + box["height"] <= 844 for box in answers)
    assert found.pop("texts") > 100
    assert found.pop("isDark") == (scheme == "dark")
    assert found == {key: [] for key in ("outside", "faint", "tiny", "unlabelled", "broken", "active")}


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_tab_key_reaches_every_control_and_shows_where_it_is(show, kind, width):
    page = show(kind, width)
    page.evaluate(UNFOLD)
    count = page.locator("a, summary, .enlarge, .scroll").count()
    page.evaluate("""window.outlines = new Map(); document.addEventListener('focusin', event =>
        outlines.set(event.target, getComputedStyle(event.target).outlineStyle))""")

    for _ in range(count):
        page.keyboard.press("Tab")

    assert page.evaluate("[...outlines.values()]") == ["solid"] * count


@pytest.mark.parametrize("kind", KINDS)
def test_every_link_leads_somewhere(show, kind):
    page = show(kind)
    ids = page.eval_on_selector_all("[id]", "parts => parts.map(part => part.id)")
    links = [urlparse(link) for link in page.eval_on_selector_all("a", "links => links.map(link => link.href)")]

    assert len(ids) == len(set(ids))
    assert len(links) > 5
    for link in links:
        assert link.scheme == "file" and Path(unquote(link.path)).is_file()
        assert not link.fragment or unquote(link.fragment) in ids


def test_a_passed_build_opens_with_the_three_answers(show):
    page = show("passed")

    assert page.inner_text("h1") == "Ready to ship"
    assert "gate.keep (70%)" in page.inner_text("#ship")
    assert all(text in page.inner_text("#kept") for text in ("95% interval:", "your floor: 70%", "on 40 samples"))
    file = page.inner_text("#take .file")
    assert page.inner_text("#take pre") == f"python infer.py {file} photo.jpg"
    assert f"{HOSTILE}.onnx" in page.inner_text("header")
    page.click(".overview >> text=model.onnx")
    assert 'edgebake.load(".", "onnx")' in page.inner_text("#file-onnx")
    page.click("#file-onnx >> text=Checks")
    assert all(limit in page.inner_text("#file-onnx") for limit in ("at most 0.0001", "at least 70%"))


def test_a_failure_says_what_by_how_much_and_what_to_try(show, built):
    verdict = built("failed").record.artifacts["tflite_int8"].verification
    kept = verdict.metrics["agreement_top1"].kept
    page = show("failed")

    assert page.inner_text("h1") == "Do not ship"
    assert page.inner_text("#kept .figure") == f"{kept:.1%}"
    assert page.inner_text("#take .file") == "model_fp32.tflite"
    text = page.inner_text("#failures")
    assert all(part in text for part in (f"{98 - 100 * kept:.1f} points", "at least 98%", "quant.mixed=true"))
    assert all(part in text for part in ("granularity", "quant.input_scale=2.5"))
    assert all(f"{kept:.1%}" in said for said in (verdict.failures[-1], built("failed").errors[0]))


def test_files_with_the_same_results_share_their_sections(show):
    page = show("failed")

    for section in ("#samples", "#layers"):
        (heading,) = page.locator(f"{section} h3").all_inner_texts()
        assert "model_int8.tflite and model_edgetpu_cpu.tflite" in heading
    assert page.locator(".misses").count() == 1


@pytest.mark.parametrize("width", WIDTHS)
def test_a_sample_marks_the_difference_and_is_enlarged_by_keyboard(show, width):
    page = show("failed", width)
    sample = page.locator(".sample").first
    small = sample.locator("img").bounding_box()

    sample.locator(".enlarge").focus()
    page.keyboard.press("Enter")
    large = sample.locator("img").bounding_box()
    page.keyboard.press("Escape")

    assert large["height"] > 1.2 * small["height"] and large["x"] + large["width"] <= width
    assert sample.locator("img").bounding_box()["height"] == small["height"]
    assert sample.locator("mark").all_inner_texts() == ["was first", "now first"]
    assert all(text in sample.inner_text() for text in (HOSTILE, "<script>label"))


def test_layer_bars_differ_at_a_phones_width(show):
    bars = show("failed", 390).eval_on_selector_all(".layers .bar span", "bars => bars.map(bar => bar.offsetWidth)")

    assert bars == sorted(bars, reverse=True)
    assert bars[0] > 300 > bars[-1]


def test_an_npu_build_is_unproven_and_shows_its_fit(show):
    page = show("npu")

    assert page.inner_text("h1") == "Not proven yet"
    assert "model_vela.tflite was not run. model_edgetpu_cpu.tflite was not compiled" in page.inner_text("#ship")
    assert page.inner_text("#take .file") == "model_int8.tflite"
    fit = page.inner_text("#devices")
    assert all(text in fit for text in ("Edge TPU", "Ethos-U55", "SRAM", "ABS", "Risks", "only strides of 1"))
    page.click(".overview >> text=model_vela.tflite")
    assert "its CPU twin, model_vela_cpu.tflite" in page.inner_text("#file-vela")


def test_a_sweep_marks_its_winner_and_links_both_ways(show, built):
    page = show("sweep", 390)
    start, winner = page.url, page.locator(".points tr.winner a").first
    settings = winner.inner_text().split(", ")

    assert built("sweep").exit_status == 3  # that other points failed is what a sweep is there to find out
    assert page.inner_text("h1") == "Ready to ship"
    assert (page.locator(".points tr.winner").count(), page.locator(".plot .ring").count()) == (1, 2)
    assert page.locator(".plot circle:not(.ring)").count() == 8
    assert "quant.input_scale=null" in settings
    assert "asks for" in page.inner_text("#comparison")
    winner.click()
    assert page.locator(".masthead .chip").all_inner_texts() == settings
    page.click("text=All points of the sweep")
    assert page.url == start


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
@pytest.mark.parametrize(
    ("kind", "section", "texts"),
    [
        ("refused", "#baseline", ("Refused (tflite_int8 accuracy)", "Loosened", " lost, ", "quant.input_scale")),
        ("classes", "#classes", ("<script>label", "agreement_recall")),
    ],
)
def test_a_baseline_and_a_gate_on_each_class_are_shown(show, kind, section, texts, width, scheme):
    page = show(kind, width, scheme)
    page.evaluate(UNFOLD)

    assert page.inner_text("h1") == "Do not ship"
    assert ("points on top-1 agreement" in page.inner_text("#ship")) == (kind == "refused")
    assert [text for text in texts if text not in page.inner_text(section)] == []
    assert not any(faults for faults in page.evaluate(SURVEY).values() if isinstance(faults, list))


def test_a_sweep_without_a_winner_says_why(show):
    page = show("lost_sweep")

    assert page.inner_text("h1") == "Do not ship"
    assert "asks for 999" in page.inner_text("#failures")
    assert page.locator("tr.winner").count() == 0
