import os
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebake.engine import code, keys
from edgebake.engine.dependencies import answers
from edgebake.engine.graph import Graph
from edgebake.engine.keys import Keys, differences
from edgebake.engine.store import Store
from edgebake.evaluation.stages import verify
from edgebake.records.errors import InputError
from edgebake.records.files import digest_file, digest_value

STAGE = replace(verify, reads=("*",), tools=("pillow",))
NAMES = st.text("ab/é", min_size=1, max_size=2)
VALUES = st.recursive(
    st.sampled_from([None, False, True, 0, 1, 1.0, "1", "", "null"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)
JOBS = st.tuples(st.dictionaries(NAMES, st.binary(max_size=2), max_size=3), st.dictionaries(NAMES, VALUES, max_size=3))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.fixture(scope="module", autouse=True)
def libraries_read_once():
    """Each of the hundreds of examples would otherwise look at every file of NumPy."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(answers, "library_digest", cache(answers.library_digest))
        yield


def ingredients(files, params, name="stage", stamp=0):
    with tempfile.TemporaryDirectory() as folder:
        inputs = {key: Path(folder, f"{stamp}-{index}") for index, key in enumerate(files)}
        for key, path in inputs.items():
            path.write_bytes(files[key])
            os.utime(path, (stamp, stamp))
        return Keys(Store(Path(folder))).ingredients(Graph().add(name, replace(STAGE, params=params), inputs), {})


@seeded
@given(JOBS, st.integers(1, 2**31))
def test_a_key_holds_no_path_time_or_node_name(job, stamp):
    assert digest_value(ingredients(*job)) == digest_value(ingredients(*job, name="other", stamp=stamp))


@seeded
@given(JOBS, JOBS, st.randoms(use_true_random=False), st.sampled_from(["files", "params", "order"]))
def test_keys_differ_exactly_when_the_stage_could_tell_and_plan_can_say_why(job, other, random, change):
    shuffled = tuple(dict(random.sample(list(part.items()), len(part))) for part in job)
    changed = {"files": (other[0], job[1]), "params": (job[0], other[1]), "order": shuffled}[change]
    before, after = ingredients(*job), ingredients(*changed)

    is_same = repr(job) == repr(changed)
    assert (digest_value(before) == digest_value(after)) == is_same
    assert (differences(before, after) == []) == is_same


def test_a_tool_version_is_in_the_key(monkeypatch):
    before = ingredients({}, {})
    monkeypatch.setattr(keys, "tool_version", lambda tool: "99" if tool == "pillow" else code.tool_version(tool))

    assert differences(before, ingredients({}, {})) == [f"tool pillow: {code.tool_version('pillow')} -> 99"]


def test_a_key_covers_the_code_that_the_stage_imports_and_no_other(monkeypatch):
    def digest_with_edit_to(edited):
        scan = code._scan
        with monkeypatch.context() as patch:
            patch.setattr(code, "_scan", lambda name: ("edited", scan(name)[1]) if name == edited else scan(name))
            return code._read_code("edgebake.compiler.conversion.stages")

    assert digest_with_edit_to("edgebake.patches.shims.onnx2tf_max_pool") != digest_with_edit_to(None)
    assert digest_with_edit_to("edgebake.cli.summary") == digest_with_edit_to(None)


@pytest.mark.parametrize(
    "source",
    [
        "import a, top.b",
        "import a as c, top.b as d",
        "x = 1; import top.b",
        "if x: from . import b",
        "def f():\n\tfrom .b import c",
        "from top import a, \\\n    b",
        "from top import (\n    a,  # (see below)\n    b,\n)",
        "from  top  import  b",
        "from top \\\n    import b",
        "from.import(b)",
        "from top import (\n    a,\n    b,\n)\nprint(a)",
        '"""We import it\nlate."""\nimport top.b',
        "# a backslash \\\nimport top.b",
    ],
)
def test_an_import_counts_however_it_is_written(source):
    assert "top.b" in set(code.imports_in(source, "top"))


def test_each_of_many_files_counts_and_one_that_is_missing_is_named(tmp_path):
    files = {f"sample/{number}": tmp_path / str(number) for number in range(70)}
    for name, path in files.items():
        path.write_text(name)
    node = Graph().add("samples", STAGE, files)

    assert Keys(Store(tmp_path)).ingredients(node, {})["inputs"] == {n: digest_file(p) for n, p in files.items()}
    files["sample/41"].unlink()
    with pytest.raises(InputError, match=r"Cannot read .*41"):
        Keys(Store(tmp_path)).ingredients(node, {})
