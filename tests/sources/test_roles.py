"""What each output is, as read from the ops that a graph ends with."""

import numpy as np
import onnx
import pytest
import torch

import edgebake
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.records.contract import Tensor
from edgebake.records.errors import InputError
from edgebake.sources.common.class_names import names_in_metadata
from edgebake.sources.common.last_ops import LastOps
from edgebake.sources.common.roles import read_roles
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe

HEADER = '<ir_version: 9, opset_import: ["" : 17]> g '


def ints(*values):
    return np.int64(values)


def roles(body, outputs="float y", **weights):
    """Of a graph in which c is a convolution's map, [1,6,4,5], and d a dense layer's row, [1,6]."""
    start = "c = Conv(x, w)  p = GlobalAveragePool(c)  f = Flatten(p)  d = Gemm(f, v)"
    model = onnx_model(
        f"{HEADER}(float[1,3,4,5] x) => ({outputs}) {{ {start}  {body} }}", w=(6, 3, 1, 1), v=(6, 6), **weights
    )
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    example = [np.random.default_rng(0).normal(size=(1, 3, 4, 5)).astype(np.float32) / 100]
    results = evaluate(model, example)
    tensors = [Tensor(name, list(array.shape), array.dtype.name) for name, array in results.items()]
    read_roles(tensors, list(results.values()), LastOps(model, example), False)
    return tensors


@pytest.mark.parametrize(
    ("body", "role", "axis", "is_softmax"),
    [
        ("y = Identity(d)", None, 1, False),
        ("y = Add(d, half)", None, 1, False),  # all between 0 and 1 on this input, by chance
        ("y = Sigmoid(d)", "probabilities", 1, False),
        ("y = Softmax(d)", "probabilities", 1, True),
        ("e = Exp(d)  s = ReduceSum(e)  y = Div(e, s)", "probabilities", 1, True),
        ("s = Sigmoid(d)  y = Sub(one, s)", "probabilities", 1, False),
        ("s = Sigmoid(d)  t = HardSigmoid(f)  a = Add(s, t)  y = Mul(a, half)", "probabilities", 1, False),
        ("s = Sigmoid(d)  g = Greater(s, half)  m = Cast<to=1>(g)  y = Mul(s, m)", "probabilities", 1, False),
        ("s = Sigmoid(c)  g = Greater(s, half)  y = Where(g, s, half)", "probabilities", 1, False),
        ("s = Sigmoid(d)  y = Mul(s, half)", None, 1, False),
        ("s = Sigmoid(d)  y = Mul(s, d)", None, 1, False),
        ("s = Sigmoid(c)  y = Transpose<perm=[0,2,3,1]>(s)", "probabilities", 3, False),
        ('s = Softmax<axis=1>(c)  y = Resize<mode="linear">(s, , twice)', "probabilities", 1, True),
        ("r = Reshape(c, rows)  y = Transpose<perm=[0,2,1]>(r)", None, 2, False),
        ("y = ReduceMean<axes=[1]>(c)", None, None, False),
        ("a = ArgMax<axis=1>(c)  y = Cast<to=1>(a)", "classes", None, False),
        ("a = Greater(c, half)  y = Cast<to=1>(a)", "classes", None, False),
    ],
)
def test_a_role_follows_from_the_last_ops(body, role, axis, is_softmax):
    constants = {
        "half": np.float32(0.5),
        "one": np.float32(1),
        "twice": np.float32([1, 1, 2, 2]),
        "rows": ints(1, 6, 20),
    }
    (found,) = roles(body, **constants)

    assert (found.role, found.channel_axis, found.is_softmax) == (role, axis, is_softmax)


def test_boxes_and_scores_from_one_sigmoid_are_told_apart():
    body = """s = Sigmoid(c)  boxes, scores = Split<axis=1>(s, sizes)  pixels = Mul(boxes, side)
        j = Concat<axis=1>(pixels, scores)  r = Reshape(j, rows)  y = Transpose<perm=[0,2,1]>(r)"""
    (found,) = roles(body, sizes=ints(4, 2), side=np.float32(640), rows=ints(1, 6, 20))

    assert [(group.kind, group.axis, group.channels) for group in found.groups] == [
        ("value", 2, [0, 1, 2, 3]),
        ("probability", 2, [4, 5]),
    ]


def test_rows_that_a_top_k_picks_are_ranked_in_every_output_that_has_them():
    body = """r = Reshape(c, rows)  t = Transpose<perm=[1,0]>(r)  m = ReduceMax<axes=[0], keepdims=0>(r)  s = Sigmoid(m)
        scores, at = TopK(s, k)  picked = Gather(t, at)  y = MatMul(picked, v)"""
    found = roles(body, "float y, float scores, int64 at, float d", rows=ints(6, 20), k=ints(12))

    assert [(t.role, t.unordered_axis) for t in found] == [
        (None, 0),
        ("probabilities", 0),
        ("classes", 0),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("metadata", "names"),
    [
        ({"names": "{1: 'dog', 0: 'cat'}"}, ["cat", "dog"]),
        ({"id2label": '{"0": "cat", "1": "dog"}'}, ["cat", "dog"]),
        ({"labels": '["cat", "dog"]'}, ["cat", "dog"]),
        ({"names": "{0: 'cat', 2: 'dog'}"}, None),
        ({"names": "[open('x', 'w')]", "classes": "80"}, None),
    ],
)
def test_class_names_in_metadata(metadata, names):
    assert names_in_metadata(metadata) == names


@pytest.fixture
def dense(tmp_path):
    def write(names=None):
        model = onnx_model(f"{HEADER}(float[1,4] x) => (float[1,3] y) {{ y = Gemm(x, w) }}", w=(4, 3))
        onnx.helper.set_model_props(model, {"names": names} if names else {})
        return [*onnx_recipe(model, tmp_path), "targets=[onnx]", "onnx.slim=false"]

    return write


def test_a_files_own_class_names_are_used_and_counted(build, dense):
    result = build(*dense("{0: 'a', 1: 'b', 2: 'c'}"))

    assert (result.out / "labels.txt").read_text().split() == ["a", "b", "c"]
    with pytest.raises(InputError, match="lists 2 classes, but the model has 3"):
        build(*dense("['a', 'b']"))


@pytest.mark.parametrize(
    ("words", "task", "role"),
    [
        ([], "classify", None),
        (["model.task=classify"], "classify", "logits"),
        (["model.roles={y:probabilities}", "model.task=classify"], "classify", "probabilities"),
        (["model.roles={y:embedding}"], "embed", "embedding"),
        (["+model.roles.y=points"], "regress", "points"),
    ],
)
def test_the_recipe_overrides_what_was_read(build, dense, words, task, role):
    contract = build(*dense(), *words).artifacts["onnx"]["contract"]

    assert (contract["task"], contract["source_outputs"][0]["role"], contract["task_is_guess"]) == (
        task,
        role,
        not role,
    )


def test_a_role_for_no_output_is_refused(build, dense):
    with pytest.raises(InputError, match="no output 'z'"):
        build(*dense(), "model.roles={z:logits}")


def test_a_pytorch_modules_sigmoid_is_read_too(build):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 1), torch.nn.Sigmoid())
    with torch.no_grad():
        module[1].weight.fill_(0.5), module[1].bias.fill_(-3)
    result = build("input=unit", "input.size=[2,2]", "model.task=classify", "targets=[onnx]", model=module)
    found = edgebake.load(result.out, "onnx").predict([np.full((2, 2, 3), level, np.uint8) for level in (0, 255)])

    assert [labels.tolist() for labels in found["pred_labels"]] == [[0, 1], [1, 0]]
    np.testing.assert_allclose(found["pred_scores"], [[0.9526, 0.0474]] * 2, atol=1e-4)
