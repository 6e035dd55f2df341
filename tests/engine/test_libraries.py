import base64
import hashlib
import os
from dataclasses import replace

import pytest

from edgebake.engine.dependencies.libraries import find_distribution, library_digest
from edgebake.engine.forecast import forecast
from edgebake.engine.graph import Graph
from tests.engine import stages
from tests.engine.conftest import ROOT


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install_it(folder, code, distribution="some_tool"):
        site = tmp_path / folder / "site-packages"
        for name in ("some_tool", f"{distribution}-1.0.dist-info"):
            (site / name).mkdir(parents=True)
        (site / "some_tool/__init__.py").write_text(code)
        digest = base64.urlsafe_b64encode(hashlib.sha256(code.encode()).digest()).decode().rstrip("=")
        listing = f"some_tool/__init__.py,sha256={digest},{len(code)}\n../../bin/tool,sha256={folder},1\n"
        (site / f"{distribution}-1.0.dist-info/RECORD").write_text(listing)
        (site / f"{distribution}-1.0.dist-info/METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
        monkeypatch.setenv("PYTHONPATH", str(site))
        return site / "some_tool/__init__.py"

    return install_it


def test_a_library_is_known_by_its_files_and_not_by_its_version_or_place(install):
    install("here", "K = 1")
    released = library_digest("some_tool")
    file = install("there", "K = 1")
    os.utime(file, (4e9, 4e9))
    assert library_digest("some_tool") == released
    file.write_text("K = 2")
    os.utime(file, (4e9, 4e9))
    assert library_digest("some_tool") != released
    install("fork", "K = 3")
    assert library_digest("some_tool") != released


def test_a_variant_of_a_distribution_stands_in_for_it(install):
    assert find_distribution("some-tool") is None
    install("here", "K = 1", "some_tool_gpu")
    assert find_distribution("some-tool").version == "1.0"


def test_editing_the_checkout_of_a_tool_rebuilds(run, store, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path}")
    (tmp_path / "some_tool.py").write_text("K = 1")
    node = Graph().add("length", replace(stages.length, tools=("some-tool",)), {"text": ROOT / "README.md"})
    assert [run(node).outcomes[node].cached for _ in range(2)] == [False, True]
    (tmp_path / "some_tool.py").write_text("K = 2")
    assert forecast([node], store)[0].reason == "the installation of some-tool changed"
