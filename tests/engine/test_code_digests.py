"""Digests of code are kept between builds, and never outlast an edit."""

import os
import sys
import time

import pytest

from edgebake.engine import code

LONG_AGO = 1e9, 1e9


def forget():
    for remembered in (code.code_digest, code._known_digests, code._package_stamp, code._scan, code._modules_in):
        remembered.cache_clear()


def digest_in_a_new_build():
    forget()
    return code.code_digest("their_plugin.stages")


def write(file, text):
    file.write_text(text)
    os.utime(file, LONG_AGO)


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "their_plugin").mkdir()
    write(folder / "__init__.py", "")
    write(folder / "stages.py", "from . import gains, later")
    write(folder / "gains.py", "GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("EDGEBAKE_CACHE", str(tmp_path / "cache"))
    later = time.time() + 60  # since our own files may be fresh. It stands still, however slow the machine is
    monkeypatch.setattr(code, "time", type("Clock", (), {"time": lambda: later}))
    yield folder
    sys.modules.pop("their_plugin", None)
    forget()


def test_a_later_build_reads_no_code(package, monkeypatch):
    first = digest_in_a_new_build()
    monkeypatch.setattr(code, "_read_code", None)

    assert digest_in_a_new_build() == first


@pytest.mark.parametrize(
    "edit",
    [
        lambda package: write(package / "gains.py", "GAIN = 22"),
        lambda package: (write(package / "new", "GAIN = 2"), (package / "new").replace(package / "gains.py")),
        lambda package: write(package / "later.py", ""),
        lambda package: (package / "gains.py").unlink(),
    ],
    ids=["edited", "replaced with the same size and time", "added", "removed"],
)
def test_a_changed_module_changes_the_digest(package, edit):
    first = digest_in_a_new_build()
    edit(package)

    assert digest_in_a_new_build() != first


def test_an_edit_to_edgebake_has_a_plugin_read_again(package, monkeypatch):
    digest_in_a_new_build()
    stamp, read = code.stamp, []
    monkeypatch.setattr(code, "stamp", lambda status: (*stamp(status), *[1] * (status.st_mtime != LONG_AGO[1])))
    monkeypatch.setattr(code, "_read_code", read.append)
    digest_in_a_new_build()

    assert read == ["their_plugin.stages"]


def test_two_edits_within_one_tick_of_a_coarse_clock_are_told_apart(package, monkeypatch):
    monkeypatch.setattr(code, "stamp", lambda status: (status.st_size,))
    digests = set()
    for gain in (1, 2):
        (package / "gains.py").write_text(f"GAIN = {gain}")
        os.utime(package / "gains.py", (code.time.time(),) * 2)
        digests.add(digest_in_a_new_build())

    assert len(digests) == 2


@pytest.mark.parametrize("damage", ["", "[1]", '{"their_plugin.stages": 3}', '{"their_plugin.stages": ["x"]}'])
def test_a_damaged_file_of_digests_is_only_a_miss(package, tmp_path, damage):
    first = digest_in_a_new_build()
    (file,) = (tmp_path / "cache/code").iterdir()
    file.write_text(damage)

    assert digest_in_a_new_build() == first
