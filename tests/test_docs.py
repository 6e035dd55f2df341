import re
import shlex
import shutil
from pathlib import Path

import pytest

from edgebake.cli.main import main
from tests.conftest import MODELS

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_example_recipe_builds(warm_workers, pictures, tmp_path, monkeypatch):
    page = (ROOT / "docs/recipes.md").read_text()
    (tmp_path / "conf/recipe").mkdir(parents=True)
    (tmp_path / "conf/recipe/sorter.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "network.py").write_text(MODELS.read_text() + "\nbuild = classifier\n")
    shutil.copytree(pictures, tmp_path / "images")
    monkeypatch.chdir(tmp_path)

    assert main(shlex.split(re.search(r"```sh\nedgebake (.*)", page)[1])) == 0
    assert (tmp_path / "dist/model_int8.tflite").is_file()
