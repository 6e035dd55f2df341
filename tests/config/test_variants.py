"""A sweep's points are composed together, and must come out as if Hydra and OmegaConf had seen each one."""

from pathlib import Path

import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl

from edgebake.config import validation
from edgebake.config.compose import compose
from edgebake.config.user_configs import user_configs
from edgebake.config.variants import Variants
from edgebake.data import discovery
from edgebake.engine.graph import lineage
from edgebake.records.errors import InputError
from edgebake.records.files import json_bytes
from edgebake.workflows.sweeps.points import expand
from edgebake.workflows.sweeps.running import plan_sweep
from tests.data.files import put
from tests.engine.support import write_onnx

ROOT = """
defaults: [_self_]
model: {kind: timm, name: resnet18}
side: 32
input: {size: ['${side}', '${side}']}
verify: {count: '${calibration.count}'}
release: {name: '${hydra:overrides.task.1}'}
"""


def outcome(compose_one, *arguments, **options):
    try:
        return json_bytes(compose_one(*arguments, **options))
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    "overrides",
    [
        "recipe=demo quant=fast,per_tensor quant.percentile=99,99.5",
        "recipe=demo calibration.count=0,8,x",
        "recipe=demo model.name='???',18,'${quant.method}' out=a",
        "recipe=demo input.size=[32,32],[64,48] input.size.0=16",
        "recipe=demo verify={count:4},{noise:true} verify.cuont=1,2",
        "recipe=demo quant.rules=[{modlue:a}],[{module:a}]",
        "recipe=demo target.onnx.max_error=1,0.5",
        "side=16,48 calibration.count=4,8",
    ],
)
def test_each_point_is_what_it_would_be_alone(overrides, tmp_path, monkeypatch):
    configs = user_configs(put(tmp_path, {"own.yaml": ROOT}), "own") if "side" in overrides else None
    points = [point.overrides for point in expand(overrides.split(), configs)]
    variants = Variants(points, configs)
    together = [outcome(variants.compose, point) for point in points]

    monkeypatch.setattr(validation, "_as_given", lambda *_: None)
    assert together == [outcome(compose, point, configs, sweep=True) for point in points]
    assert len(set(together)) > 1 or "cuont" in overrides


@pytest.fixture
def calls(monkeypatch):
    """Of what is too slow to do for each point."""
    made = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *words, **options: made.append(name) or real(*words, **options))

    count(ConfigLoaderImpl, "load_configuration")
    count(discovery, "list_folder")
    count(validation, "_coerced")
    return made


def test_what_points_share_is_worked_out_once(calls, pictures, tmp_path):
    job = [*write_onnx(tmp_path / "model.onnx"), f"calibration.path={pictures}", f"out={tmp_path / 'out'}"]
    shown = []

    sweep = plan_sweep(
        [*job, "calibration.count=range(1,6)", "verify.count=range(1,21)"], progress=lambda *state: shown.append(state)
    )

    assert sorted(calls) == ["list_folder", "load_configuration"]
    assert shown == [(done, 100) for done in range(100)]
    assert len({Path(plan.recipe.out) for plan in sweep.plans}) == 100
    assert [node.name for node in lineage(sweep.goals)].count("source") == 1


@pytest.mark.parametrize(("slip", "message"), [("verify.cuont=1", "no key"), ("quant=fsat", "no quant config 'fsat'")])
def test_a_slip_that_all_points_share_is_found_once(slip, message, calls):
    with pytest.raises(InputError, match=message):
        plan_sweep(["recipe=demo", slip, "calibration.count=range(1,1001)"])
    assert len(calls) == 2
