import numpy as np
import pytest

import edgebake
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.lengths import with_fixed_rows
from tests.compiler.conversion.helpers import assert_passed, onnx_model, onnx_recipe

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net '
NUMBERS = {"most": [4], "overlap": np.float32([0.2]), "least": np.float32([0.5]), "last": 2, "first": [0], "one": [1]}


def suppressing(rest, output):
    return onnx_model(
        HEADER
        + f"""(float[1,9,4] boxes, float[1,2,9] scores) => (int64[N,3] kept, {output} y) {{
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        index = Gather<axis=1>(kept, last) chosen = Gather<axis=1>(boxes, index) {rest} }}""",
        **NUMBERS,
    )


def test_suppression_gives_a_fixed_number_of_rows_and_a_count(build, tmp_path):
    model = suppressing("y = Exp(chosen)", "float[1,N,4]")
    result = build(*onnx_recipe(model, tmp_path), "targets=[saved_model,pb,tflite_fp32]")

    assert_passed(result)
    outputs = result.artifacts["tflite_fp32"]["contract"]["outputs"]
    assert {t["name"]: t["shape"] for t in outputs} == {"kept": [8, 3], "y": [1, 8, 4], "count": [1]}
    built, random, counts = edgebake.load(result.out, "tflite_fp32"), np.random.default_rng(3), set()
    for shift in (-9, -0.5, 0, 9):
        inputs = [random.standard_normal((1, 9, 4), np.float32), random.standard_normal((1, 2, 9), np.float32) + shift]
        kept, y = evaluate(model, inputs).values()
        np.testing.assert_array_equal(built.run(inputs)[0], kept)
        _, padded, count = built.run(inputs, decode=False)
        np.testing.assert_allclose(padded, np.pad(y, [(0, 0), (0, 8 - count.item()), (0, 0)]), rtol=1e-5)
        counts.add(count.item())
    assert {0, 8} < counts


@pytest.mark.parametrize(
    ("rest", "output"),
    [("y = ReduceSum(chosen, one)", "float[1,1,4]"), ("y = Concat<axis=1>(chosen, chosen)", "float[1,M,4]")],
)
def test_rows_are_not_padded_where_the_graph_would_mix_the_padding_in(rest, output):
    random = np.random.default_rng(0)
    example = [random.standard_normal(shape, np.float32) for shape in ((1, 9, 4), (1, 2, 9))]
    assert with_fixed_rows(suppressing(rest, output), example) is None


def test_any_other_length_that_depends_on_the_data_is_refused_with_where_to_cut(build, tmp_path):
    body = "(float[9] x) => (float[N] y) { high = Greater(x, least) y = Compress(x, high) }"
    (error,) = build(*onnx_recipe(onnx_model(HEADER + body, **NUMBERS), tmp_path), "targets=[tflite_fp32]").errors

    assert "the Compress node '/block.1/Compress' in the module block.1 gives depends on the data" in error
    assert "model.outputs. List high there," in error
