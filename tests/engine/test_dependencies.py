"""What the user's code depends on, however it gets at it."""

import os
import py_compile
import random
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from edgebake.engine.forecast import forecast
from edgebake.engine.graph import Graph
from edgebake.engine.scheduler import Scheduler
from edgebake.engine.store import Store
from tests.engine.conftest import ROOT
from tests.engine.stages import call_users_function
from tests.engine.support import IS_WINDOWS, posix_only


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(str(text))


def link(name, target):
    Path(name).unlink(missing_ok=True)
    with suppress(*[OSError] * IS_WINDOWS):
        Path(name).symlink_to(target)
    if not Path(name).is_symlink():
        pytest.skip("this user may not make links")


def calling(reference="net.py:make", **inputs):
    file, _, function = reference.rpartition(":")
    if file.endswith(".py"):
        inputs["code"], reference = Path(file).absolute(), f":{function}"
    return Graph().add("call", call_users_function(reference), inputs)


@pytest.fixture
def call(run, tmp_path, monkeypatch):
    """Runs the user's function as a stage, and gives its result and whether that came from the store."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def call_it(*args, **inputs):
        done = run(node := calling(*args, **inputs))
        assert node in done.entries, done.outcomes[node].log
        return done.path(node / "text").read_text(), done.outcomes[node].cached

    return call_it


def write_database(value):
    with closing(sqlite3.connect("w.db")) as database:
        database.execute(f"pragma user_version = {value}")


def write_newest(value):
    for name in (1, 2):
        if not Path(f"runs/{name}").exists():
            write(f"runs/{name}", name)
    os.utime(f"runs/{value}", (2e9 + value, 2e9 + value))


def write_with_old_bytecode(value):
    write("helper.py", f"K = {value}")
    os.utime("helper.py", (1, 1))
    if value == 1:
        py_compile.compile("helper.py")


def write_safetensors(value):
    from safetensors.numpy import save_file

    save_file({"k": np.array([value])}, "w.safetensors")


def write_h5(value):
    with pytest.importorskip("h5py").File("w.h5", "w") as file:
        file["k"] = [value]


def write_picture(value):
    from PIL import Image

    pytest.importorskip("cv2")
    Image.new("L", (2, 2), value).save("w.png")


def write_matrix(value):
    write("w.mtx", f"%%MatrixMarket matrix array real general\n1 1\n{value}\n")


WAYS = {
    "open": ("open('k').read()", lambda k: write("k", k)),
    "beside itself": ("Path(__file__).with_name('k').read_text()", lambda k: write("k", k)),
    "missing at first": ("2 if os.path.exists('best') else 1", lambda k: k == 2 and write("best", "")),
    "copied": (
        "Path(__import__('shutil').copy2('k', __import__('tempfile').mkdtemp(dir='..'))).read_text()",
        lambda k: write("k", k),
    ),
    "absolute glob": ("max(glob.glob(os.path.abspath('runs/*.pt')))[-4]", lambda k: write(f"runs/{k}.pt", "")),
    "glob": ("max(glob.glob('runs/*.pt'))[5]", lambda k: write(f"runs/{k}.pt", "")),
    "rglob": ("max(Path().rglob('*.pt')).stem", lambda k: write(f"runs/{k}/{k}.pt", "")),
    "lazy glob": (
        "max(int(Path(f).read_text()) for f in glob.iglob('**/k', recursive=True))",
        lambda k: write("a/k", k),
    ),
    "listing": ("max(os.listdir('runs'))", lambda k: write(f"runs/{k}", "")),
    "newest": ("max(glob.glob('runs/*'), key=os.path.getmtime)[5]", write_newest),
    "newest entry": ("max(os.scandir('runs'), key=lambda e: e.stat().st_mtime).name", write_newest),
    "newest link": ("max(glob.glob('runs/*'), key=lambda f: os.lstat(f).st_mtime)[5]", write_newest),
    "newest open": ("max('12', key=lambda k: os.fstat((f := open(f'runs/{k}')).fileno()).st_mtime)", write_newest),
    "linecache": ("__import__('linecache').getline('k', 1).strip()", lambda k: write("k", k)),
    "matrix market": ("int(__import__('scipy.io').io.mmread('w.mtx')[0, 0])", write_matrix),
    "video": ("(c := __import__('cv2').VideoCapture()).open('w.png') and c.read()[1].max()", write_picture),
    "link": ("Path('now').resolve().name", lambda k: (write(str(k), ""), link("now", str(k)))),
    "runpy": ("__import__('runpy').run_path('config.py')['K']", lambda k: write("config.py", f"K = {k}")),
    "bytecode": ("__import__('helper').K", write_with_old_bytecode),
    "shadowed": ("__import__('helper').K", lambda k: write("helper.py" if k == 1 else "helper/__init__.py", f"K={k}")),
    "optional": (
        "2 if __import__('importlib.util').util.find_spec('x') else 1",
        lambda k: k == 2 and write("x.py", ""),
    ),
    "sqlite": ("__import__('sqlite3').connect('w.db').execute('pragma user_version').fetchone()[0]", write_database),
    "memmap": ("__import__('numpy').memmap('k', 'uint8')[0] - 48", lambda k: write("k", k)),
    "safetensors": ("__import__('safetensors.numpy').numpy.load_file('w.safetensors')['k'][0]", write_safetensors),
    "h5py": ("__import__('h5py').File('w.h5')['k'][0]", write_h5),
    "cv2": ("__import__('cv2').imread('w.png')[0, 0, 0]", write_picture),
}


@pytest.mark.parametrize(("expression", "save"), WAYS.values(), ids=WAYS)
def test_a_change_is_seen_however_the_code_reads_it(call, expression, save):
    write("net.py", f"import glob, os\nfrom pathlib import Path\ndef make(): return {expression}")
    save(1)
    assert call() == ("1", False)
    write("notes.txt", "nothing reads this")
    assert call() == ("1", True)
    save(2)
    assert call() == ("2", False)


@pytest.mark.parametrize(
    ("options", "since", "found"),
    [("case_sensitive=False", (3, 12), "B.PT"), ("recurse_symlinks=True", (3, 13), "b.pt")],
)
def test_a_search_that_goes_beyond_its_pattern_sees_what_it_would_find(call, tmp_path, options, since, found):
    if sys.version_info < since:
        pytest.skip("this Python has no such option")
    write("net.py", f"from pathlib import Path\ndef make(): return len(list(Path('runs').rglob('*.pt', {options})))")
    write("runs/a.pt", "")
    write(tmp_path / "disk/notes.txt", "")
    link("runs/linked", tmp_path / "disk")
    assert (call(), call()) == (("1", False), ("1", True))
    write(tmp_path / "disk" / found if found.islower() else f"runs/{found}", "")
    assert call() == ("2", False)


def test_a_variable_counts_and_its_value_is_not_stored(call, store, monkeypatch):
    write("net.py", "import os\ndef make(): return len(os.getenv('NET_TOKEN', ''))")
    assert call() == ("0", False)
    monkeypatch.setenv("NET_TOKEN", "hunter2")
    assert forecast([calling()], store)[0].reason == "variable NET_TOKEN is new"
    assert call() == ("7", False)
    monkeypatch.setenv("UNRELATED", "1")
    assert call() == ("7", True)
    assert not any(b"hunter2" in path.read_bytes() for path in store.cache.rglob("*") if path.is_file())


@pytest.mark.parametrize("package", ["mine", "timm"])
def test_a_checkout_on_the_import_path_counts_by_place_and_content(call, monkeypatch, tmp_path, package):
    write("net.py", f"from {package}.layers import K\ndef make(): return K")
    for checkout, value, cached in (("a", 1, False), ("b", 2, False), ("b", 3, False), ("a", 1, True)):
        write(tmp_path / checkout / package / "__init__.py", "")
        write(tmp_path / checkout / package / "layers.py", f"K = {value}")
        monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path / checkout}")
        assert call() == (str(value), cached)


def test_a_moved_project_is_cached_but_a_copy_never_gets_anothers_files(call, tmp_path, monkeypatch):
    here, start = Path.cwd(), "from pathlib import Path\ndef make(): return "
    write("own.py", f"import helper\n{start}Path(__file__).with_name('k').read_text()")
    write("helper.py", "")
    write("spelled.py", f"{start}Path('{here.as_posix()}/k').read_text()")
    write("models/above.py", f"{start}(Path(__file__).parents[1] / 'k').read_text()")
    write("k", 1)
    assert [call(f"{name}.py:make")[0] for name in ("own", "spelled", "models/above")] == ["1"] * 3

    monkeypatch.chdir(shutil.copytree(here, tmp_path / "copy"))
    assert call("own.py:make") == ("1", True)
    write(here / "k", 2)
    assert call("spelled.py:make") == ("2", False)
    write(here / "k", 1)
    write("k", 3)
    monkeypatch.chdir(here)
    assert call(f"{tmp_path}/copy/models/above.py:make") == ("3", False)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        (f"__import__('subprocess').getoutput('{'type' if IS_WINDOWS else 'cat'} k')", "starts a program"),
        pytest.param(
            "chr((c := __import__('ctypes').CDLL(None)).read(c.open(b'k', 0), b := b' ' * k, 1) * b[0])",
            "ctypes",
            marks=posix_only,
        ),
        ("__import__('multiprocessing').Pool(1).apply(Path('k').read_text)", "other processes"),
        ("__import__('rpds') and open('k').read()", "imports rpds, whose native code"),
    ],
)
def test_what_cannot_be_seen_is_not_cached_unless_the_user_names_it(call, run, expression, reason):
    write("net.py", f"from pathlib import Path\ndef make(k=1): return {expression}".replace("b' ' * k", "bytes(k + 1)"))
    write("k", 1)
    done = run(node := calling())
    assert reason in done.entries[node].record.warnings[0]
    assert call() == ("1", False)

    named = {"depends/0": Path("k").absolute()}
    assert [call(**named), call(**named)] == [("1", False), ("1", True)]


def write_linked_h5(value):
    write_h5(value)
    h5py = pytest.importorskip("h5py")
    if value == 1:
        with h5py.File("all.h5", "w") as file:
            file["k"] = h5py.ExternalLink("w.h5", "k")


def write_frame(value):
    write_picture(value)
    Path("w.png").replace("00.png")


def write_beside_polars(value):
    pytest.importorskip("polars")
    write("k.csv", f"k\n{value}\n")


OUT_OF_SIGHT = {
    "native code behind Python": ("__import__('polars').read_csv('k.csv')[0, 0]", write_beside_polars),
    "pattern": ("__import__('cv2').VideoCapture('%02d.png').read()[1].max()", write_frame),
    "link in a file": ("__import__('h5py').File('all.h5')['k'][0]", write_linked_h5),
    "descriptor": ("max(os.listdir(os.open('runs', os.O_RDONLY)))", lambda k: write(f"runs/{k}", "")),
    "attached": (
        "sqlite3.connect(':memory:').execute('attach `w.db` as w').execute('pragma w.user_version').fetchone()[0]",
        write_database,
    ),
}


@pytest.mark.parametrize(("expression", "save"), OUT_OF_SIGHT.values(), ids=OUT_OF_SIGHT)
def test_a_read_that_cannot_be_followed_is_made_in_every_build(call, expression, save):
    if IS_WINDOWS and "os.open" in expression:
        pytest.skip("Windows opens no folder")
    write("net.py", f"import os, sqlite3\ndef make(): return {expression}")
    for value in (1, 2):
        save(value)
        assert call() == (str(value), False)


def test_asking_for_a_packages_version_does_not_depend_on_the_working_folder(call):
    write("net.py", "from importlib.metadata import version\ndef make(): return version('numpy')")
    assert call() == (np.__version__, False)
    write("notes.txt", 1)
    assert call()[1]


def test_a_named_folder_counts_through_its_links(call, tmp_path):
    write("net.py", "def make(): return 1")
    write(tmp_path / "disk/k", 1)
    Path("assets").mkdir()
    link("assets/weights", tmp_path / "disk")
    link(tmp_path / "disk/back", Path("assets").absolute())
    named = {"depends/0": Path("assets").absolute()}
    assert [call(**named)[1], call(**named)[1]] == [False, True]
    write(tmp_path / "disk/k", 2)
    assert not call(**named)[1]


def test_a_file_saved_just_after_it_was_read_is_read_again(call):
    write("net.py", "def make():\n    k = open('k').read()\n    if k == '1': open('k', 'w').write('2')\n    return k")
    write("k", 1)
    assert [call(), call()] == [("2", False), ("2", True)]
    write("k", 1)
    assert call()[0] == "2"


def test_a_file_that_never_rests_is_not_cached_and_scratch_files_do_not_count(call):
    write("count.py", "def make():\n    k = open('k').read()\n    open('k', 'a').write('.')\n    return len(k)")
    write("k", "")
    assert [call("count.py:make"), call("count.py:make")] == [("2", False), ("5", False)]
    write(
        "net.py",
        "import os, tempfile\ndef make():\n    with tempfile.TemporaryDirectory() as d:\n"
        "        open(f'{d}/k', 'w').write('1'); open('log', 'a').write('ran'); os.makedirs('a/b', exist_ok=True)\n"
        "        return open(f'{d}/k').read()",
    )
    assert [call(), call(), Path("log").read_text()] == [("1", False), ("1", True), "ran"]


def test_the_commit_that_the_hubs_cache_names_counts(call, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write("net.py", "import huggingface_hub as hub\ndef make(): return open(hub.hf_hub_download('me/net', 'k')).read()")
    for home, value, cached in (("a", 1, False), ("a", 1, True), ("a", 2, False), ("b", 3, False)):
        write(tmp_path / home / f"models--me--net/snapshots/{value:040}/k", value)
        write(tmp_path / home / "models--me--net/refs/main", f"{value:040}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / home))
        assert call() == (str(value), cached)


def test_a_patch_does_not_reach_the_next_stage(call, store):
    write("patch.py", "import math\nmath.pi = 3\ndef make(): return math.pi")
    write("net.py", "import math\ndef make(): return round(math.pi, 2)")
    with Scheduler(store, 1, 60) as done:
        for node in (patching := calling("patch.py:make"), plain := calling()):
            done.run([node], keep_warm=True)
    assert [done.path(node / "text").read_text() for node in (patching, plain)] == ["3", "3.14"]


PROJECT = """
import glob, os, runpy, sys
from pathlib import Path
import helper
from shared import layers
sys.path.insert(0, str(Path(__file__).with_name("vendor")))
try:
    from extra import K as EXTRA
except ImportError:
    EXTRA = None

def make():
    weights = Path("best") if os.path.exists("best") else Path(__file__).with_name("last")
    data = [Path(name).read_text() for name in sorted(glob.glob("data/**/*.txt", recursive=True))]
    config = runpy.run_path("config.py")["K"] if helper.K else None
    return {version}, helper.K, layers.K, EXTRA, weights.read_text(), data, config, os.environ.get("WIDTH")
"""


def test_after_random_edits_the_cached_result_is_that_of_an_empty_store(call, tmp_path, monkeypatch):
    """EDGEBAKE_SEED picks other edits."""

    def set_or_remove(name, text, k):
        write(name, text) if k else Path(name).unlink(missing_ok=True)

    def move_project(k):
        monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / f"copy{step}", symlinks=True))

    def keeping_its_time(k):
        before = Path("last").stat()
        write("last", k)
        os.utime("last", ns=(before.st_atime_ns, before.st_mtime_ns))

    edits = [
        lambda k: write("net.py", PROJECT.format(version=k)),
        lambda k: write("helper.py", f"K = {k}"),
        lambda k: write("config.py", f"K = {k}"),
        lambda k: set_or_remove("vendor/extra.py", f"K = {k}", k),
        lambda k: write(tmp_path / f"checkout{chance.randrange(3)}/shared/layers.py", f"K = {k}"),
        lambda k: monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path}/checkout{k}"),
        lambda k: monkeypatch.setenv("WIDTH", str(k)) if k else monkeypatch.delenv("WIDTH", raising=False),
        lambda k: set_or_remove("best", k, k),
        lambda k: set_or_remove(f"data/{chance.randrange(2)}.txt", k, k),
        lambda k: write(tmp_path / f"disk{chance.randrange(3)}/sample.txt", k),
        lambda k: IS_WINDOWS or link("data/linked", tmp_path / f"disk{k}"),
        keeping_its_time,
        move_project,
        lambda k: write("notes.txt", k),
    ]
    chance, step, hits = random.Random(int(os.environ.get("EDGEBAKE_SEED", 0))), -1, 0
    for k in range(3):
        write(tmp_path / f"checkout{k}/shared/layers.py", f"K = {k}")
        write(tmp_path / f"disk{k}/sample.txt", k)
    write("last", 1)
    for edit in edits:
        edit(1)
    call()
    for step, edit in enumerate(chance.sample(edits * 2, 2 * len(edits))):
        edit(chance.randrange(3))
        result, cached = call()
        if cached:  # otherwise it has just been computed
            hits += 1
            with Store(tmp_path / f"empty{step}").in_use() as empty, Scheduler(empty, 1, 60) as afresh:
                afresh.run([node := calling()])
                assert result == afresh.path(node / "text").read_text(), f"after step {step}"
    assert 0 < hits < 2 * len(edits)
