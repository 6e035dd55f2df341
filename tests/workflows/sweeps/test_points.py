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


@pytest.mark.parametrize("pattern", ["runs/*/weights/*.pt", "glob(runs/**/*.pt)", "{}/runs/[e]*/weights/best.pt"])
def test_a_glob_sweeps_checkpoints_in_natural_order_under_readable_names(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(tmp_path)
    files = [tmp_path / "runs" / run / "weights/best.pt" for run in ("epoch=2, v1", "epoch=10")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()

    points = expand(["model=ultralytics", f"model.weights={pattern.format(tmp_path)}"])

    assert [compose(point.overrides).model.weights for point in points] == list(map(str, files))
    assert [point.folder for point in points] == ["weights-epoch-2-v1-best.pt", "weights-epoch-10-best.pt"]
    assert points[1].values["model.weights"].removeprefix("runs/") == "epoch=10/weights/best.pt"
    with pytest.raises(InputError, match="no file matches"):
        expand(["model.weights=runs/*.ckpt"])


def test_a_file_whose_name_looks_like_a_glob_is_taken_as_it_is(tmp_path):
    (file := tmp_path / "best[1].pt").touch()
    (point,) = expand(["model=ultralytics", f"model.weights={file}"])
    assert compose(point.overrides).model.weights == str(file)


def test_folders_tell_like_keys_and_like_values_apart():
    assert expand(["calibration.count=1,2", "eval.count=3,4"])[0].folder == "calibration.count-1_eval.count-3"
    assert [point.folder for point in expand(["model.name=a,A"])] == ["name-a_point-1", "name-A_point-2"]
