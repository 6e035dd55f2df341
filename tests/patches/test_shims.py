import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.helper
import pytest

from edgebake.patches.shims import onnx2tf_top_k
from edgebake.patches.shims import onnx_helper_float_casts as casts
from edgebake.patches.shims.registry import GRAPHSURGEON, shimmed


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    report = tmp_path_factory.mktemp("shims") / "report.json"
    command = [sys.executable, "-m", "tests.patches.shim_trials", report]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | {"TF_USE_LEGACY_KERAS": "1"}, check=True)
    return json.loads(report.read_text())


def test_the_compiler_is_imported_only_once_a_function_that_needs_it_is_called(tmp_path):
    (home := tmp_path / "torch/_dynamo").mkdir(parents=True)
    (home.parent / "__init__.py").touch()
    disable = "def disable(function):\n    import torch._dynamo\n    return lambda x: -function(x)\n"
    (home.parent / "compiler.py").write_text(disable)
    (home / "utils.py").write_text("other = 1\n\ndef is_compile_supported(device):\n    return device == 'cuda'\n")
    program = """
import sys, torch.compiler
from edgebake.patches.shims.torchvision_import import applied
with applied():
    from torch._dynamo.utils import is_compile_supported
    marked = torch.compiler.disable(lambda x: x + 1)
assert not [name for name in sys.modules if "_dynamo" in name]
assert marked(1) == -2
with applied():
    from torch._dynamo.utils import other
assert (other, is_compile_supported("cuda"), is_compile_supported("cpu")) == (1, True, False)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_converting_needs_no_network(trials):
    assert trials["onnx2tf_sample_download"]["on"] == [1, 8, 6, 3]
    assert "no network" in trials["onnx2tf_sample_download"]["off"]


def test_top_k_converts(trials):
    assert trials["onnx2tf_top_k"]["on"] == [[4, 3]]
    assert ("cannot convert the TopK" in trials["onnx2tf_top_k"]["off"]) == onnx2tf_top_k.needed()


def test_a_padded_max_pool_is_right_in_float_and_int8(trials):
    in_float, in_int8 = trials["onnx2tf_max_pool"]["on"]
    assert in_float == 0
    assert in_int8 < 2 / 255
    without = trials["onnx2tf_max_pool"]["off"]
    assert isinstance(without, str) or without[1] > 1


def test_an_older_graphsurgeon_imports(tmp_path, monkeypatch):
    """The stand-in has the one line that breaks 0.5. tools/matrix.py runs the real release."""
    package = tmp_path / "onnx_graphsurgeon"
    (package / "exporters").mkdir(parents=True)
    (package / "__init__.py").write_text("from .exporters import onnx_exporter")
    (package / "exporters/onnx_exporter.py").write_text("import onnx\nCAST = onnx.helper.float32_to_bfloat16")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with pytest.MonkeyPatch.context() as modules:
        names = ["onnx_graphsurgeon", "onnx_graphsurgeon.exporters", "onnx_graphsurgeon.exporters.onnx_exporter"]
        for name in names:
            modules.setitem(sys.modules, name, None)  # remembered, so that the real one comes back
            del sys.modules[name]
        with pytest.raises(AttributeError, match="float32_to_bfloat16"):
            importlib.import_module("onnx_graphsurgeon")
        with shimmed(GRAPHSURGEON) as active:
            assert importlib.import_module("onnx_graphsurgeon").onnx_exporter.CAST(1.0) == 0x3F80
    assert active == ["onnx_helper_float_casts"]
    assert not hasattr(onnx.helper, "float32_to_bfloat16")


@pytest.mark.parametrize(("bits", "rounded"), [(0x3F808000, 0x3F80), (0x3F818000, 0x3F82), (0x3F808001, 0x3F81)])
def test_bfloat16_rounds_to_nearest_even(bits, rounded):
    assert casts.float32_to_bfloat16(np.uint32(bits).view(np.float32)) == rounded


def test_float8_rounds_to_nearest_even_and_saturates():
    assert [casts.float32_to_float8e4m3(value) for value in (1.0625, 1.1875, 1e6)] == [0x38, 0x3A, 0x7E]


def test_onnxslim_ties_the_same_constants_without_comparing_every_pair(monkeypatch):
    from onnxslim.third_party.onnx_graphsurgeon import Constant

    from edgebake.compiler.onnx.slimming import slimmed, with_stubs

    count, helper, compared, equals = 60, onnx.helper, [], Constant.__eq__
    ends = [[helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [2])] for n in (0, count)]
    nodes = [helper.make_node("PRelu", [f"x{n}", f"slope{n}"], [f"x{n + 1}"]) for n in range(count)]
    slopes = [onnx.numpy_helper.from_array(np.float32([n % 50, 1]), f"slope{n}") for n in range(count)]
    model = helper.make_model(helper.make_graph(nodes, "chain", *ends, slopes))
    monkeypatch.setattr(Constant, "__eq__", lambda one, other: compared.append(1) or equals(one, other))

    result, with_shim = slimmed(model), len(compared)

    assert len(result.graph.initializer) == 50
    assert result == with_stubs.__wrapped__(model)[0]
    assert with_shim < (len(compared) - with_shim) / 3
