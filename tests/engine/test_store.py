"""The store's size: equal files take their room once, and the least recently used go past a limit."""

import os
import subprocess
import sys
import threading

import pytest

from edgebake.config.compose import compose
from edgebake.engine import intactness
from edgebake.engine.store import Store
from edgebake.records.errors import InputError
from edgebake.records.files import digest_file, digest_value
from edgebake.records.stage import Ingredients, StageResult
from tests.engine.support import posix_only, ran, write_onnx

MB = 10**6


def ingredients(name):
    return Ingredients(code={}, tools={}, params={"name": name}, inputs={}, order="")


def key(name):
    return digest_value(ingredients(name))


def put(store, name, content=None):
    with store.claim(key(name), wait=True):
        workspace = store.workspace(key(name))
        (workspace / "files/data").write_bytes(content or os.urandom(MB))
        return store.put(workspace, "stage", ingredients(name), StageResult())


def on_disk(folder):
    """As `du` counts it. Windows tells only a file's length."""
    statuses = {status.st_ino: status for status in map(os.lstat, folder.rglob("*"))}.values()
    return sum(status.st_blocks * 512 if hasattr(status, "st_blocks") else status.st_size for status in statuses)


def test_a_result_that_was_reused_lately_explains_a_rebuild_however_old_it_is(store):
    entries = {name: put(store, name, b"data") for name in "abc"}
    for age, entry in enumerate(entries.values()):
        os.utime(entry.folder, (age, age))

    store.touch(entries["a"])

    assert list(store.earlier_ingredients("stage", most=2)) == [ingredients("a"), ingredients("c")]


@pytest.mark.skipif(sys.platform == "win32", reason="the store holds copies there")
def test_equal_files_take_their_room_once_and_outlive_one_another(store):
    content = os.urandom(MB)
    first, _ = put(store, "a", content), put(store, "b", content)
    os.utime(first.folder, (0, 0))
    assert MB < sum(usage.size for usage in store.usage()) < on_disk(store.cache) < 1.2 * MB

    store.remove(store.usage()[:1])
    assert store.get(key("a")) is None
    assert store.get(key("b")).path("data").read_bytes() == content
    store.remove(store.usage())
    assert on_disk(store.cache) < 0.1 * MB


def test_a_damaged_file_is_not_passed_on_to_its_equals(store):
    put(store, "a", b"right").path("data").write_bytes(b"wrong")

    assert put(store, "b", b"right").path("data").read_bytes() == b"right"
    assert store.get(key("a")) is None


@posix_only
def test_a_large_file_is_read_again_only_once_it_has_been_touched(store, monkeypatch):
    file, read = put(store, "a", bytes(2 * MB)).path("data"), []
    monkeypatch.setattr(intactness, "digest_file", lambda path: read.append(path) or digest_file(path))
    assert store.get(key("a"))
    assert not read

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # the clock moves in ticks
        file.write_bytes(b"x" * 2 * MB)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert store.get(key("a")) is None


def test_a_file_system_without_hard_links_holds_copies(store, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    assert [store.get(put(store, name, b"same").record.key) is not None for name in "ab"] == [True, True]


def test_the_least_recently_used_go_but_not_what_a_running_build_has(tmp_path):
    with Store(tmp_path).in_use() as store:
        for name in ("in use", "favourite"):
            put(store, name)
    with Store(tmp_path, 0).in_use() as running:
        held, unfinished = running.get(key("in use")), running.workspace(key("unfinished"))
        for number in range(20):
            with Store(tmp_path, 4.5 * MB).in_use() as store:
                store.touch(store.get(key("favourite")))
                put(store, number)
            assert on_disk(tmp_path) < 4.5 * MB
        assert {usage.folder.name for usage in store.usage()} == set(map(key, ("in use", "favourite", 18, 19)))
        assert held.path("data").is_file()
        assert unfinished.is_dir()
    assert (store.usage(), unfinished.exists()) == ([], False)


KILLED_BUILD = """
import os, pathlib
from edgebake.engine.store import StageResult, Store
with Store(pathlib.Path.cwd()).in_use() as store:
    for key in ("a" * 64, "b" * 64):
        ((workspace := store.workspace(key)) / "files/data").write_bytes(os.urandom(10**6))
    store.put(workspace, "stage", {}, StageResult())
    os._exit(0)
"""


def test_a_killed_build_holds_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_BUILD], cwd=tmp_path, check=True)
    assert on_disk(tmp_path) > 2 * MB

    with Store(tmp_path, MB / 2).in_use():
        pass
    assert on_disk(tmp_path) < MB / 2


def test_builds_that_trim_side_by_side_never_lose_what_they_found(tmp_path):
    read = []

    def builds(seed):
        for number in range(40):
            name = (number * seed) % 5
            with Store(tmp_path, 0).in_use() as store:
                entry = store.get(key(name)) or put(store, name, b"%d" % (name % 2))
                put(store, (seed, number), b"0")
                read.append(entry.path("data").read_bytes() == b"%d" % (name % 2))

    threads = [threading.Thread(target=builds, args=[seed]) for seed in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert read == [True] * 120


def test_a_build_keeps_to_cache_limit(build, tmp_path):
    job = [*write_onnx(tmp_path / "model.onnx"), f"cache={tmp_path / 'cache'}", "verify.count=2"]
    assert build(*job).ok
    limit = on_disk(tmp_path / "cache") - 1

    assert not ran(build(*job, f"cache_limit={limit}"))
    assert 0 < on_disk(tmp_path / "cache") <= limit


@pytest.mark.parametrize(("typed", "size"), [("20GB", 2e10), ("'1.5 GiB'", 1.5 * 2**30), ("0", 0), ("null", None)])
def test_cache_limit_as_people_write_it(typed, size):
    assert compose(["recipe=demo", f"cache_limit={typed}"]).cache_bytes() == size


@pytest.mark.parametrize("typed", ["much", "-1GB", "''", "true"])
def test_any_other_cache_limit_is_refused(typed):
    with pytest.raises(InputError, match=r"cache_limit .* such as 5GB\.$"):
        compose(["recipe=demo", f"cache_limit={typed}"])
