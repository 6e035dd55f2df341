"""A build's plan, and builds that apply one."""

import shutil

import pytest
import yaml

import edgebake
from edgebake.compiler.quantization.plans import check_steps
from edgebake.config.compose import compose
from edgebake.config.plans import plan_text, read_plan
from edgebake.config.remembered import compose_once
from edgebake.records.quantization import Plan, Quant, Step
from tests.compiler.quantization.conftest import save_uneven, worst_sqnr

NPU = ["targets=[edgetpu]", "edgetpu.compile=false"]
MODEL = ["model=onnx", "model.path=net.onnx"]


def kept(result, name="model_int8.plan.yaml"):
    return shutil.copy(result.out / name, result.out.parent / "kept plan.yaml")


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "plan.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "plan.yaml"

    return write


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["quant=fast"],
        ["quant=best", "quant.refine=true", "quant.double_channels=true", "quant.correct_bias=true"],
        ["quant=mixed", "quant.equalize=false", "quant.method=percentile", "quant.percentile=99.9"],
        ["quant=per_tensor", "head=raw", "quant.io=uint8", "quant.rules=[{op:MUL,precision:int16}]"],
        ["quant.output_scale={y:0.05}", "quant.input_scale=0.01", "quant.input_zero_point=128"],
    ],
    ids=lambda overrides: overrides[0] if overrides else "default",
)
def test_a_plan_alone_gives_the_same_bytes_from_an_empty_store(uneven, tmp_path, overrides):
    first = uneven(*overrides)
    plan = kept(first)
    second = uneven(f"quant.plan={plan}", f"cache={tmp_path / 'empty'}")

    assert second.artifacts["tflite_int8"]["files"] == first.artifacts["tflite_int8"]["files"]
    assert "attempts" not in second.artifacts["tflite_int8"]["quantization"]
    assert not any("The plan was made" in warning for warning in second.warnings)
    assert (second.out / "model_int8.plan.yaml").read_text() == plan.read_text()


def test_an_npus_file_has_a_plan_of_its_own(uneven):
    first = uneven(*NPU, "targets=[tflite_int8,edgetpu]")
    second = uneven(*NPU, f"quant.plan={kept(first, 'model_edgetpu.plan.yaml')}")

    assert "model_int8.plan.yaml" in first.manifest["other_files"]
    assert second.artifacts["edgetpu"]["sha256"] == first.artifacts["edgetpu"]["sha256"]
    assert not any("The plan was made" in warning for warning in second.warnings)


def test_a_plan_serves_retrained_weights(uneven, build, tmp_path):
    plan, retrained = kept(uneven()), save_uneven(tmp_path / "retrained", seed=1)
    planned = build(*retrained, f"quant.plan={plan}")

    assert (planned.out / "model_int8.plan.yaml").read_text() == plan.read_text()
    assert worst_sqnr(planned) > worst_sqnr(build(*retrained, "quant.search=false")) + 6


def test_the_cache_follows_what_a_plan_says(uneven, written):
    def ran(text):
        result = uneven(f"quant.plan={written(text)}")
        return {stage.name for stage in result.stages if not stage.cached} & {"adapt", "tflite_int8"}

    ran("steps: [{transform: range_selection, setting: kl}]")
    assert not ran("# Ours\nsteps:\n- setting: kl\n  transform: range_selection\n")
    assert "tflite_int8" in ran("steps: [{transform: hessian_clipping, setting: 3}]")


def test_the_recipe_wins_over_a_plans_settings_and_the_build_says_so(uneven, written):
    plan = written("settings: {granularity: tensor, io: uint8}\nsteps: []")
    result = uneven(f"quant.plan={plan}", "quant.granularity=channel")
    artifact = result.artifacts["tflite_int8"]

    assert (artifact["quantization"]["granularity"], artifact["contract"]["inputs"][0]["dtype"]) == ("channel", "uint8")
    assert sum("made with quant.granularity=tensor, and this build has channel" in w for w in result.warnings) == 1


def test_an_edited_setting_is_not_hidden_by_a_remembered_recipe(written):
    for io in ("uint8", "float32"):
        plan = written(f"settings: {{io: {io}}}\nsteps: []")
        assert compose_once([*MODEL, f"quant.plan={plan}"]).quant.io == io


def test_a_plan_is_data_and_looks_nothing_up(written):
    plan = written("steps: []\nsettings: {rules: [{module: '${oc.env:HOME}'}]}")

    assert compose([*MODEL, f"quant.plan={plan}"]).quant.rules[0].module == "${oc.env:HOME}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_reads_the_same_as_windows_saves_it(written, encoding):
    steps = [Step("hessian_clipping", 0.25), Step("channel_doubling", tensors=("größe/Conv", "007", "1e3", "no"))]
    plan = Plan(["a/Log"], ["b/Exp"], steps, {"input_scale": 1e-5, "rules": [{"op": "ADD"}]})

    assert read_plan(written(plan_text(plan).replace("\n", "\r\n"), encoding)) == plan


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a plan"),
        ("model: {kind: onnx}", "is not a plan"),
        ("kernels: xnnpack", "has no steps"),
        ("steps: [\n", "not valid YAML"),
        ("steps: []\ntale: []", "unknown key 'tale'. Did you mean 'tail'"),
        ("steps: [layer_reconstruction]", r"at steps\[0\]: Expected a mapping"),
        ("steps: [{transform: a, tensor: [b]}]", "'tensor' in a step. Did you mean 'tensors'"),
        ("steps: [{transform: a, tensors: b}]", r"at steps\[0\].tensors: Expected a list"),
        ("steps: [{setting: 1}]", "missing required field `transform`"),
        ("steps: []\nsettings: {granularty: tensor}", "Did you mean 'granularity'"),
        ("steps: []\nsettings: {granularity: layer}", "at settings.granularity"),
        ("steps: []\nsettings: {plan: other.yaml}", "unknown key 'plan'"),
        ("steps: []\nsettings: {rules: [{modul: a}]}", "'modul' in a rule"),
        ("steps: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_malformed_plan_is_refused_with_the_recipe(written, text, message):
    with pytest.raises(edgebake.InputError, match=message):
        compose([*MODEL, f"quant.plan={written(text)}"])


@pytest.mark.parametrize(
    ("steps", "settings", "message"),
    [
        ([Step("layer_reconstuction")], {}, "Did you mean 'layer_reconstruction'"),
        ([Step("layer_reconstruction")] * 2, {}, "layer_reconstruction twice"),
        ([Step("layer_reconstruction"), Step("channel_doubling")], {}, "channel_doubling after layer_reconstruction"),
        ([Step("key_smoothing", 2)], {}, "takes no setting"),
        ([Step("layer_reconstruction", tensors=("a",))], {}, "Drop its tensors"),
        ([Step("range_selection", "minmx")], {}, "Did you mean 'minmax'"),
        ([Step("range_selection")], {}, "needs a setting"),
        ([Step("hessian_clipping", -1)], {}, "cannot have the setting '-1'"),
        ([Step("layer_reconstruction")], {"correct_bias": False}, "quant.correct_bias=false switches off"),
        ([Step("hessian_clipping", 2)], {"method": "kl"}, "quant.method=kl switches off"),
    ],
)
def test_wrong_steps_are_refused(steps, settings, message):
    with pytest.raises(edgebake.InputError, match=message):
        check_steps(steps, Quant(**settings))


def step(transform, tensor):
    return {"steps": [{"transform": transform, "tensors": [tensor]}]}


@pytest.mark.parametrize(
    ("plan", "overrides", "message"),
    [
        (step("channel_doubling", "block.3/Cnv"), [], "does not have.*Did you mean 'block.3/Conv'"),
        (step("channel_doubling", "block.1/Sigmoid"), [], "cannot be applied to it"),
        (step("mixed_precision", "block.0/Conv"), NPU, "has to stay in integers"),
        (step("float_fallback", "block.1/Sigmoid"), ["head=original"], "has to stay in integers"),
        ({"settings": {"mixed": True}}, NPU, "Remove that setting from the recipe or its plan"),
        ({"tail": ["block.7/Sigmoid"]}, ["head=original"], "has to give a single file"),
        ({"tail": ["block.7/Sigmoid"]}, ["consumer=mobile_gpu"], "has to give a single file"),
        ({"front": ["block.3/Conv"], "tail": ["block.2/Mul"]}, [], "overlap"),
        ({}, ["head=raw"], "has no `tail`"),
    ],
)
def test_a_plan_that_does_not_fit_the_model_or_the_target_is_refused(uneven, written, plan, overrides, message):
    with pytest.raises(edgebake.InputError, match=message):
        uneven(f"quant.plan={written(yaml.safe_dump({'steps': []} | plan))}", *overrides)


def test_a_build_does_not_replace_the_plan_that_it_applies(uneven):
    with pytest.raises(edgebake.InputError, match="Copy it elsewhere"):
        uneven(f"quant.plan={uneven().out / 'model_int8.plan.yaml'}")
