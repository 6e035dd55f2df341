"""Where the store lives."""

import os
import sys
from pathlib import Path

from edgebake.engine.locations import cache_folder


def test_the_recipe_comes_before_the_variables_and_those_before_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("USERPROFILE" if sys.platform == "win32" else "HOME", str(tmp_path))
    monkeypatch.setenv("EDGEBAKE_CACHE", "~/own")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_folder("~/named") == tmp_path / "named"
    assert cache_folder() == tmp_path / "own"

    monkeypatch.delenv("EDGEBAKE_CACHE")
    if sys.platform == "win32":
        assert cache_folder() == Path(os.environ["LOCALAPPDATA"], "edgebake/Cache")
        return
    assert cache_folder() == tmp_path / "xdg/edgebake"

    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == tmp_path / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "edgebake"
    assert list(tmp_path.iterdir()) == []
