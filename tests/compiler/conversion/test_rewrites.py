import numpy as np
import onnx
import pytest

import edgebake
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.passes import run_passes
from edgebake.compiler.onnx.preparing import preparations
from edgebake.compiler.onnx.reference import Reference
from edgebake.compiler.onnx.rewriting import rewritten
from edgebake.patches.graph import channel_shuffle, erf, gelu
from tests.compiler.conversion.helpers import assert_passed, onnx_model, onnx_recipe, tflite_ops

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net (float[1,6,4,5] x) => (float[1,6,4,5] y)'
X = np.linspace(-7, 7, 120, dtype=np.float32).reshape(1, 6, 4, 5)
NUMBERS = {"root": 2**0.5, "inverse": 0.5**0.5, "one": 1, "half": 0.5}
CONSTANTS = {name: np.float32(value) for name, value in NUMBERS.items()}
CONSTANTS |= {"groups": [1, 2, 3, 4, 5], "rows": [1, 2, 4, 3, 5], "whole": [1, 6, 4, 5]}
SHUFFLE = "g = Reshape({}, {}) s = Transpose<perm=[0,2,1,3,4]>(g) y = Reshape(s, whole)"


def graph(body):
    return onnx.shape_inference.infer_shapes(onnx_model(f"{HEADER} {{{body}}}", **CONSTANTS))


@pytest.mark.parametrize(
    ("module", "body", "last"),
    [
        (gelu, "s = Div(x, root) e = Erf(s) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)", "Gelu"),
        (gelu, "s = Mul(inverse, x) e = Erf(s) p = Add(one, e) m = Mul(half, p) y = Mul(x, m)", "Gelu"),
        (gelu, "s = Div(x, root) e = Erf(s) p = Add(e, one) m = Mul(x, half) y = Mul(m, p)", "Gelu"),
        (gelu, "s = Div(x, root) e = Erf(s) p = Add(e, one) m = Mul(x, p) y = Mul(m, root)", "Mul"),
        (gelu, "s = Div(root, x) e = Erf(s) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)", "Mul"),
        (erf, "y = Erf(x)", "Tanh"),
        (channel_shuffle, SHUFFLE.format("x", "groups"), "Gather"),
        (channel_shuffle, SHUFFLE.format("x", "rows"), "Reshape"),
    ],
)
def test_a_rewrite_takes_its_pattern_only_and_computes_the_same(module, body, last):
    model = graph(body)
    changed = rewritten(model, [module.rewrite])

    assert changed.graph.node[-1].op_type == last
    np.testing.assert_allclose(evaluate(changed, [X])["y"], evaluate(model, [X])["y"], atol=2e-6)


def test_a_rewrite_that_changes_the_result_is_left_out(monkeypatch):
    monkeypatch.setattr(erf, "POLYNOMIAL", (0.0, 1.0))
    model = graph("y = Erf(x)")
    passed = run_passes(model, preparations(()), Reference(model, [X]).error_of_model)

    assert (passed.model, passed.kept) == (model, [])
    assert "'erf' was left out" in passed.warnings[0]


def test_erf_and_channel_shuffle_need_no_flex_and_no_transpose(build, tmp_path):
    model = graph("e = Erf(x) " + SHUFFLE.format("e", "groups"))
    result = build(*onnx_recipe(model, tmp_path), "targets=[tflite_fp32]")

    assert_passed(result)
    assert result.artifacts["tflite_fp32"]["contract"]["conversion"]["rewrites"] == ["erf", "channel_shuffle"]
    assert "TRANSPOSE" not in tflite_ops(result)


def test_a_half_precision_file(build, tmp_path):
    text = HEADER.replace("float", "float16") + "{ a = Conv(x, w) k = Constant<value=float16 {15360}>() y = Add(a, k) }"
    model = onnx_model(text, w=np.random.default_rng(0).standard_normal((6, 6, 1, 1)).astype(np.float16))
    result = build(*onnx_recipe(model, tmp_path), "targets=[onnx,tflite_fp32]")

    assert_passed(result)
    assert sum("computes in float16" in warning for warning in result.warnings) == 1
    (found,) = edgebake.load(result.out, "tflite_fp32").run(X.astype(np.float16))
    np.testing.assert_allclose(found, evaluate(model, [X.astype(np.float16)])["y"], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("opset", [6, 9])
def test_an_old_file_with_weights_among_its_inputs(build, tmp_path, opset):
    """Before opset 13, Softmax worked on all axes from its own to the last."""
    text = f"""<ir_version: 3, opset_import: ["" : {opset}]>
    net (float[1,6,4,5] x, float[6,6,1,1] w) => (float[1,6,4,5] y)
    {{ a = Conv(x, w) b = Clip<min=-1.0, max=2.0>(a) y = Softmax<axis=2>(b) }}"""
    result = build(*onnx_recipe(onnx_model(text, w=(6, 6, 1, 1)), tmp_path), "targets=[onnx,tflite_fp32]")

    assert_passed(result)
    model = edgebake.load(result.out, "tflite_fp32")
    assert model.input_names == edgebake.load(result.out, "onnx").input_names == ["x"]
    np.testing.assert_allclose(model.run(X)[0].sum((2, 3)), 1, atol=1e-5)


def test_a_graph_is_cut_at_named_tensors(build, tmp_path):
    recipe = onnx_recipe(graph("a = Neg(x) b = Relu(a) c = Add(b, one) y = Exp(c)"), tmp_path)
    result = build(*recipe, "model.inputs=[a]", "model.outputs=[c,b]", "targets=[onnx]")

    model = edgebake.load(result.out, "onnx")
    assert (model.input_names, model.output_names) == (["a"], ["c", "b"])
    np.testing.assert_allclose(model.run(X), [X.clip(0) + 1, X.clip(0)])
    with pytest.raises(edgebake.InputError, match="'cc', but the graph has no tensor of that name"):
        build(*recipe, "model.outputs=[cc]")
    with pytest.raises(edgebake.InputError, match="cannot start at 'c'"):
        build(*recipe, "model.inputs=[c]", "model.outputs=[b]")
