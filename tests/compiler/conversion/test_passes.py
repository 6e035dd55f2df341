import numpy as np
import onnx
import pytest

from edgebake.compiler.onnx.passes import onnx_pass, run_passes
from edgebake.compiler.onnx.reference import Reference
from edgebake.compiler.onnx.slimming import SLIM, slimmed
from edgebake.compiler.passes.checking import compound
from tests.compiler.conversion.helpers import assert_passed, onnx_model
from tests.engine.support import ran

HEADER = '<ir_version: 8, opset_import: ["" : 13]> net '


def chain(*ops):
    body = " ".join(f"t{index + 1} = {op}(t{index})" for index, op in enumerate(ops))
    return onnx_model(HEADER + f"(float[5] t0) => (float[5] t{len(ops)}) {{ {body} }}")


def run(*passes):
    model = chain("Relu")
    return run_passes(model, passes, Reference(model, [np.float32([-2, -1, 0, 1, 2])]).error_of_model)


def in_parts(name, parts, function):
    return compound(name, parts, lambda holder, left_out: holder.update(function(left_out), name))


def test_only_the_guilty_parts_of_a_pass_are_left_out():
    parts = ("Identity", "Neg", "Abs", "Relu", "Exp", "Ceil")
    passed = run(in_parts("append", parts, lambda left_out: chain("Relu", *(op for op in parts if op not in left_out))))

    assert [node.op_type for node in passed.model.graph.node] == ["Relu", "Identity", "Neg", "Abs", "Relu", "Ceil"]
    assert passed.kept == ["append"]
    assert passed.warnings[0].startswith("The graph rewrite 'append' ran without Exp: it changes the outputs by")


def test_a_pass_that_fails_or_is_wrong_is_left_out_and_the_next_still_runs():
    passed = run(
        onnx_pass("broken", lambda *_: chain("NoSuchOp")),
        in_parts("wrong", ("one", "other"), lambda _: chain("Abs")),
        onnx_pass("idle", lambda model: model),
        onnx_pass("sound", lambda *_: chain("Relu", "Relu")),
    )

    assert (passed.kept, len(passed.model.graph.node)) == (["sound"], 2)
    assert [warning.partition(":")[0] for warning in passed.warnings] == [
        f"The graph rewrite '{name}' was left out" for name in ("broken", "wrong")
    ]


def test_onnxslim_runs_without_the_part_that_gets_a_pad_wrong():
    """As PyTorch exports a pad that is computed from a size. It goes wrong where folding has not come first."""
    body = """(float[1,2,4,4] x) => (float[1,2,5,5] y) {
        size = Shape(x) height = Gather(size, two) total = Sub(height, three)
        half = Div(total, two) before = Cast<to=7>(half) after = Sub(total, before)
        first = Unsqueeze(before, zero) second = Unsqueeze(after, zero)
        given = Concat<axis=0>(first, second, first, second) count = Shape(given)
        rest = ConstantOfShape<value=int64[1] {0}>(count) listed = Concat<axis=0>(given, rest)
        pairs = Reshape(listed, by_two)
        flipped = Slice(pairs, last, before_first, zero, last) sides = Transpose<perm=[1,0]>(flipped)
        flat = Reshape(sides, last) pads = Cast<to=7>(flat) y = Pad(x, pads) }"""
    numbers = {"zero": [0], "two": 2, "three": 3, "last": [-1], "before_first": [-(2**63) + 1], "by_two": [-1, 2]}
    model = onnx_model(HEADER + body, **numbers)
    reference = Reference(model, [np.random.default_rng(0).standard_normal((1, 2, 4, 4), np.float32)])
    unfolded = in_parts(SLIM.name, SLIM.parts, lambda left_out: slimmed(model, [*left_out, "constant_folding"]))

    passed = run_passes(model, [unfolded], reference.error_of_model)

    assert reference.error_of_model(passed.model) == 0
    assert "'onnxslim' ran without shape_inference:" in passed.warnings[0]


def on_samples(build, folder, model, samples, target):
    onnx.save(model, folder / "net.onnx")
    np.savez(folder / "samples.npz", x=np.float32(samples))
    files = f"model.path={folder / 'net.onnx'}", f"eval.path={folder / 'samples.npz'}"
    return build("model=onnx", *files, f"targets=[{target}]")


def test_a_fusion_that_fails_only_on_the_real_samples_is_left_out(build, tmp_path):
    """The samples lie near the offset that is subtracted, where the fused weights' rounding is most of the result."""
    body = "(float[1,1,9] x) => (float[1,1,9] y) { c = Conv(x, w, b) y = BatchNormalization(c, gain, at, at, gain) }"
    numbers = {"w": [[[1]]], "b": [-1e6], "gain": [0.7], "at": [0.3]}
    model = onnx_model(HEADER + body, **{name: np.float32(value) for name, value in numbers.items()})
    near_zero = np.random.default_rng(0).standard_normal((3, 6, 1, 1, 9))

    def built(samples):
        result = on_samples(build, tmp_path, model, samples, "onnx")
        assert_passed(result)
        return result, [node.op_type for node in onnx.load(result.out / "model.onnx").graph.node]

    assert built(near_zero[0])[1] == ["Conv"]
    result, ops = built(near_zero[1] + 1e6)
    assert ops == ["Conv", "BatchNormalization"]
    assert "'onnxslim' ran without FusionConvBN:" in result.warnings[0]
    assert ran(built(near_zero[2] + 1e6)[0]) & {"slim", "check:slim", "onnx"} == {"check:slim"}


def test_a_rewrite_that_fails_only_on_the_real_samples_is_left_out_and_other_samples_convert_nothing(build, tmp_path):
    body = "(float[1,9] x) => (float[1,9] y) { e = Erf(x) y = Sub(one, e) }"
    model, spread = onnx_model(HEADER + body, one=np.float32(1)), np.random.default_rng(0).uniform(size=(3, 6, 1, 9))

    first, second, far_out = (on_samples(build, tmp_path, model, x, "pb") for x in (*spread[:2], spread[2] + 2.5))

    assert first.artifacts["pb"]["contract"]["conversion"]["rewrites"] == ["erf"]
    assert ran(second) & {"onnx", "check:rewrites", "convert", "pb"} == {"check:rewrites"}
    assert far_out.artifacts["pb"]["contract"]["conversion"]["rewrites"] == []
    assert "The graph rewrite 'erf' was left out: it changes the outputs" in far_out.warnings[0]


@pytest.mark.real_data
def test_a_trained_model_that_onnxslim_changes_keeps_its_results(build, real_data):
    result = build(
        "model=onnx", f"model.path={real_data}/models/pan_mobilenetv3.onnx", "targets=[onnx]", "verify.count=1"
    )

    assert_passed(result)
    assert any("'onnxslim' ran without shape_inference:" in warning for warning in result.warnings)
