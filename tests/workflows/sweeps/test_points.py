import pytest

from edgebake.config.compose import compose
from edgebake.records.errors import InputError
from edgebake.workflows.sweeps.points import expand


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("quant.method=choice(kl,mse)", ["kl", "mse"]),
        ("calibration.count=range(10,40,10)", ["10", "20", "30"]),
        ("input.size=[32,32],[64,48]", ["[32,32]", "[64,48]"]),
        ("model=glob([ti*,torch*],exclude=torch)", ["timm", "torchvision"]),
        ("model.name=resnet18.a1_in1k,resnet50.a1_in1k", ["resnet18.a1_in1k", "resnet50.a1_in1k"]),
        ("quant.method=kl,kl,mse", ["kl", "mse"]),
    ],
)
def test_hydras_grammar(override, values):
    assert [next(iter(point.values.values())) for point in expand([override])] == values


def test_points_are_the_product_and_a_later_override_wins():
    points = expand(["quant.io=int8,uint8", "head=raw,original", "quant.method=kl,mse", "quant.io=int8"])

    assert [point.swept for point in points[:2]] == [["head=raw", "quant.method=kl"], ["head=raw", "quant.method=mse"]]
    assert [point.folder for point in points[2:]] == ["head-original_method-kl", "head-original_method-mse"]


def test_swept_paths_are_literal_and_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = ["my models/模型/epoch=9.onnx", "other/epoch=9.onnx", "../.."]
    (tmp_path / "a,b").mkdir()

    points = expand(["model=onnx", f"model.path={','.join(paths)}", "eval.path=a,b"])

    assert [compose(point.overrides).model.path for point in points] == [str(tmp_path / path) for path in paths]
    assert len({point.folder for point in points}) == 3
    assert not any("/" in point.folder or point.folder.startswith(".") for point in points)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["calibration.count=shuffle(range(1,1000000000000))"], "limit of 1,000"),
        (["calibration.count=range(1,41)", "verify.count=range(1,41)"], "1,600 points"),
        (["quant.percentile=interval(99,100)"], "no separate values"),
        (["quant.method=glob(*)"], "matches nothing"),
        (["workers=1,2"], "cannot be swept"),
    ],
)
def test_what_cannot_be_swept_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        expand(overrides)
