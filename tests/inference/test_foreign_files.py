"""Opening someone else's folder runs no code of theirs, and writes no file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.errors import NotRunnable
from edgebake.records.files import digest_path

STORED = Path(__file__).parents[1] / "formats/v1_builds/several_inputs"
# Each edit would write notes.txt. TensorFlow gets a process of its own, since it crashes beside torchvision.
WITH_FILE_OPS = """
import json, pathlib, shutil, sys
import tensorflow as tf
import edgebake
from edgebake.inference.runtimes.tensorflow import parse_saved_model
from tests.inference.test_foreign_files import STORED, edit

with tf.Graph().as_default() as extra:
    tf.io.write_file("notes.txt", "replaced", name="extra")
writing = extra.as_graph_def().node

def in_graph(graph):
    graph.node.extend(writing)

def in_function(graph):
    (graph.library.function or [graph.library.function.add()])[0].node_def.extend(writing)

def as_a_call(graph):
    graph.node.add(name="extra", op="PartitionedCall").attr["f"].func.name = "WriteFile"

def through_the_saver(graph):
    calls = {node.attr["f"].func.name: node for node in graph.node if "f" in node.attr}
    saver = next(node for name, node in calls.items() if "traced_save" in name)
    next(node for name, node in calls.items() if "signature" in name).input.append("^" + saver.name)

errors = []
for target, change in [("pb", in_graph), ("pb", in_function), ("pb", as_a_call), ("saved_model", in_graph),
                       ("saved_model", in_function), ("saved_model", through_the_saver)]:
    out = shutil.copytree(STORED, pathlib.Path(str(len(errors))))
    path = out / ("model.pb" if target == "pb" else "model_saved_model/saved_model.pb")
    message = tf.compat.v1.GraphDef.FromString(path.read_bytes()) if target == "pb" else parse_saved_model(tf, path)
    change(message if target == "pb" else message.meta_graphs[0].graph_def)
    path.write_bytes(message.SerializeToString())
    edit(out, target)
    try:
        edgebake.load(out, target)
    except edgebake.InputError as error:
        errors.append(str(error).split("has the op ")[1].split(",")[0])
print(json.dumps(errors))
"""


def edit(out, target, **fields):
    """Makes the manifest agree with an edited file, as whoever edited it would."""
    manifest = json.loads((out / "manifest.json").read_text())
    artifact = manifest["artifacts"][target]
    artifact.update(fields, sha256=digest_path(out / artifact["path"]))
    artifact["files"] = {name: digest_path(out / name) for name in artifact["files"]}
    (out / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED, tmp_path / "theirs")


def python(code, **environment):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | environment
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_graphs_with_ops_that_touch_files_are_refused(theirs):
    refused = python(WITH_FILE_OPS, PYTHONPATH=str(Path(__file__).parents[2]))

    assert refused == [*["WriteFile"] * 5, "MergeV2Checkpoints"]
    assert not Path("notes.txt").exists()


def test_a_flex_op_never_reaches_an_interpreter(theirs, monkeypatch):
    graph = read(theirs / "model_int8.tflite")
    last = graph.ops[-1]
    graph.ops[-1] = ops.Opaque(last.inputs, outputs=last.outputs, code="FlexWriteFile", is_custom=True)
    (theirs / "model_int8.tflite").write_bytes(to_bytes(graph))
    edit(theirs, "tflite_int8")
    monkeypatch.setattr("ai_edge_litert.interpreter.Interpreter", None)

    with pytest.raises(NotRunnable, match="Flex ops"):
        edgebake.load(theirs, "tflite_int8")


def test_a_manifest_sets_only_harmless_options(theirs):
    session = {"optimized_model_filepath": "notes.txt", "enable_profiling": True, "enable_mem_pattern": False}
    edit(theirs, "onnx", runtime_options={"providers": ["TensorrtExecutionProvider"], "session_options": session})

    with pytest.warns(UserWarning, match="from a manifest") as warned:
        model = edgebake.load(theirs, "onnx")
    model.run([np.zeros(tensor.shape, "f") for tensor in model.contract.inputs])

    assert len(warned) == 2 and not model.runner._session.get_session_options().enable_mem_pattern
    del model  # a profile is written at the end
    assert [path.name for path in theirs.parent.iterdir()] == ["theirs"]
    edgebake.load(theirs, "onnx", providers=[], session_options=session | {"enable_profiling": False})
    assert Path("notes.txt").exists()


@pytest.mark.parametrize(
    ("target", "name"), [("onnx", "model.onnx"), ("saved_model", "model_saved_model/saved_model.pb")]
)
def test_a_link_out_of_the_folder_is_not_followed(theirs, target, name):
    (theirs / name).symlink_to((theirs / name).rename(theirs.parent / "elsewhere"))

    for opening in (lambda: edgebake.load(theirs, target), lambda: edgebake.verify(theirs)):
        with pytest.raises(edgebake.InputError, match="outside"):
            opening()


def test_weights_are_not_read_from_outside_the_folder(theirs):
    model = onnx.load(theirs / "model.onnx")
    weights = model.graph.initializer[0]
    Path("elsewhere").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "../elsewhere")
    weights.ClearField("raw_data")
    (theirs / "model.onnx").write_bytes(model.SerializeToString())
    edit(theirs, "onnx")

    with pytest.raises(Exception, match=r"(?i)external data"):
        edgebake.load(theirs, "onnx")


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    code = (
        "import os, sys, edgebake; print([int(os.environ['ORT_DISABLE_TELEMETRY']), int('onnxruntime' in sys.modules)])"
    )

    assert python(code) == [1, 0]
