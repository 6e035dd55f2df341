import numpy as np
import onnx
import pytest

import edgebake
from tests.compiler.conversion.helpers import assert_passed, onnx_model, onnx_recipe

NET = """<ir_version: 8, opset_import: ["" : 17]>
net (float[batch,3,height,width] picture) => (float[batch,4,h,w] features) { features = Conv(picture, weight) }"""


def test_external_data_and_symbolic_axes(build, tmp_path):
    recipe = ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "input.size=[8,12]", "targets=[onnx,tflite_fp32]"]
    for value in (1.0, 2.0):
        (tmp_path / "net.data").unlink(missing_ok=True)
        model = onnx_model(NET, weight=np.full((4, 3, 3, 3), value, np.float32))
        onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
        result = build(*recipe)
        assert_passed(result)
        for target in result.artifacts:
            (found,) = edgebake.load(result.out, target).run(np.ones((2, 3, 8, 12)))
            np.testing.assert_allclose(found, np.full((2, 4, 6, 10), 27 * value))

    (tmp_path / "net.data").unlink()
    with pytest.raises(edgebake.InputError, match=r"net\.data, which is missing"):
        build(*recipe)


@pytest.mark.parametrize("place", ["constant", "branch", "function"])
def test_missing_external_data_is_named_wherever_it_is_used(place, build, tmp_path):
    model = onnx_model(NET, weight=np.ones((4, 3, 3, 3), np.float32))
    tensor = onnx.TensorProto(name="far", data_location="EXTERNAL", external_data=[{"key": "location", "value": place}])
    constant = onnx.helper.make_node("Constant", [], ["far"], value=tensor)
    if place == "branch":
        model.graph.node.append(onnx.helper.make_node("If", [], [], then_branch=onnx.GraphProto(initializer=[tensor])))
    else:
        (model.functions.add() if place == "function" else model.graph).node.append(constant)
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(edgebake.InputError, match=f"{place}, which is missing"):
        build("model=onnx", f"model.path={tmp_path / 'net.onnx'}", "input.size=[8,12]", "targets=[onnx]")


def test_a_symbolic_size_must_be_given(build, tmp_path):
    with pytest.raises(edgebake.InputError, match=r"'height', 'width'\].*input\.size"):
        build(*onnx_recipe(onnx_model(NET, weight=(4, 3, 3, 3)), tmp_path))


def test_a_file_that_is_not_onnx(build, tmp_path):
    (tmp_path / "net.onnx").write_text("<html>Not found</html>")
    with pytest.raises(edgebake.InputError, match="not an ONNX model"):
        build("model=onnx", f"model.path={tmp_path / 'net.onnx'}")
