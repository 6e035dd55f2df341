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


@pytest.mark.parametrize("external", [True, False])
def test_a_model_past_the_limit_is_refused_unread(build, tmp_path, external):
    model = onnx_model(NET, weight=(4, 3, 3, 3))
    weight = model.graph.initializer[0]
    weight.dims[0], weight.data_location = 2**25, onnx.TensorProto.EXTERNAL
    weight.ClearField("raw_data")
    weight.external_data.add(key="location", value="absent.bin")
    with (tmp_path / "net.onnx").open("wb") as file:
        file.write(model.SerializeToString()) if external else file.truncate(2**31)
    with pytest.raises(edgebake.InputError, match="GiB, and the limit is 2 GiB"):
        build("model=onnx", f"model.path={tmp_path / 'net.onnx'}", "targets=[onnx]")


def test_a_contract_has_no_preprocessing_if_the_samples_were_arrays(build, tmp_path):
    onnx.save(onnx_model(NET, weight=(4, 3, 3, 3)), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(4, 3, 8, 12)))
    job = ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "input.size=[8,12]", "targets=[onnx,tflite_fp32]"]
    pictures, arrays = build(*job, "input=unit"), build(*job, f"eval.path={tmp_path / 'x.npy'}")

    assert_passed(arrays)
    for target, artifact in arrays.artifacts.items():
        assert artifact["contract"]["preprocessing"] is None
        assert pictures.artifacts[target]["contract"]["preprocessing"]["divisor"] == 255
        assert artifact["contract"]["inputs"] == pictures.artifacts[target]["contract"]["inputs"]


def test_external_data_may_be_linked_within_the_models_folders(build, tmp_path):
    blobs, snapshot, elsewhere = (tmp_path / name for name in ("blobs", "snapshot", "elsewhere"))
    for folder in (blobs, snapshot, elsewhere):
        folder.mkdir()
    model = onnx_model(NET, weight=np.full((4, 3, 3, 3), 2, np.float32))
    onnx.save(model, blobs / "aa", save_as_external_data=True, location="net.data", size_threshold=0)
    (blobs / "net.data").rename(blobs / "bb")
    (elsewhere / "bb").hardlink_to(blobs / "bb")
    (snapshot / "net.onnx").symlink_to("../blobs/aa")
    (snapshot / "net.data").symlink_to("../blobs/bb")
    recipe = ["model=onnx", f"model.path={snapshot / 'net.onnx'}", "input.size=[8,12]", "targets=[onnx]"]

    (found,) = edgebake.load(build(*recipe).out, "onnx").run(np.ones((1, 3, 8, 12)))

    np.testing.assert_allclose(found, np.full((1, 4, 6, 10), 54))
    (blobs / "bb").write_bytes(bytes(10))
    with pytest.raises(edgebake.InputError, match="cut short"):
        build(*recipe)
    (snapshot / "net.data").unlink()
    (snapshot / "net.data").symlink_to("../elsewhere/bb")
    (elsewhere / "bb").write_bytes(bytes(432))
    with pytest.raises(edgebake.InputError, match="link to outside its folder"):
        build(*recipe)
