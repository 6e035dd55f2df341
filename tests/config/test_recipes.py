import pytest

from edgebake.config.compose import compose
from edgebake.config.remembered import compose_once
from edgebake.records.errors import InputError

ONNX = ["model=onnx", "model.path=net.onnx"]
RECIPE = "defaults:\n  - override /model: onnx\nmodel:\n  path: modèle.onnx\nquant:\n  method: kl\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("header", ["", "# @package _global_\n"])
def test_a_users_recipe_wins_over_ours_and_overrides_win_over_it(tmp_path, header):
    write(tmp_path / "recipe/demo.yaml", header + RECIPE + "calibration:\n  count: 7\n")
    write(tmp_path / "target/onnx.yaml", "onnx:\n  max_error: 1e-2\n")

    recipe = compose(["recipe=demo", "calibration.count=9"], tmp_path)

    assert (recipe.model.kind, recipe.quant.method, recipe.calibration.count) == ("onnx", "kl", 9)
    assert recipe.target["onnx"].max_error == 0.01
    assert compose(["recipe=demo"]).model.kind == "timm"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \t\n\n"),
        lambda text: text.replace(": ", ":\u00a0"),
    ],
)
def test_a_recipe_reads_the_same_however_it_was_saved(tmp_path, save):
    write(tmp_path / "recipe/clean.yaml", RECIPE)
    write(tmp_path / "recipe/saved.yaml", save("# @package _global_\n" + RECIPE))

    assert compose(["recipe=saved"], tmp_path) == compose(["recipe=clean"], tmp_path)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RECIPE.replace("  method", "\tmethod"), r"mine.yaml, line 6.*tabs"),
        (RECIPE + "quant:\n  io: uint8\n", "mine.yaml, line 7: 'quant' is set twice"),
        (RECIPE.encode("cp1252"), "mine.yaml, line 4.*UTF-8"),
        ("- a\n- b\n", "mine.yaml holds no keys"),
        (ALIASES, "mine.yaml expands to more than"),
        (RECIPE.replace("method", "metod"), "Did you mean 'quant.method'"),
    ],
    ids=["tab", "twice", "encoding", "list", "aliases", "typo"],
)
def test_a_broken_recipe_is_refused_with_its_cause(tmp_path, content, message):
    write(tmp_path / "recipe/mine.yaml", content)
    with pytest.raises(InputError, match=message):
        compose(["recipe=mine"], tmp_path)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("quant.metod=kl", "Did you mean 'quant.method'"),
        ("+quant.metod=kl", "Did you mean 'quant.method'"),
        ("qaunt.method=kl", "Did you mean 'quant.method'"),
        ("method=kl", "Did you mean .*'quant.method'"),
        ("+typo=1", "no key 'typo'"),
        ("model.pth=x", "Did you mean 'model.path'"),
        ("recipe=dmeo", "Did you mean 'demo'"),
        ("model=onx", "Did you mean 'onnx'"),
        ("quant.method=kll", "Choose from: .*kl"),
        ("quant.method=kl,mse", "Add -m"),
        ("calibration.count=many", "calibration.count cannot be 'many'. It takes a whole number"),
        ("calibration.count=0", "at least 1"),
        ("targets=onnx", r"targets=\[onnx\]"),
        ("demo", "KEY=VALUE"),
        ("target=tflite_int8", r"write targets=\[tflite_int8\]"),
        ("model=runs/best.pt", "no model config 'runs/best.pt'.*model.weights=FILE"),
        ("calibration=data/images", "calibration.path=DIR"),
        ("input=224", r"input.size=\[H,W\]"),
        ("input.size=224", r"input.size=\[224,224\]"),
        ("input.size=[224,", "without spaces"),
        ("model.input_shapes=[1,3,8,8]", r"model.input_shapes=\[\[1,3,224,224\]\]"),
        ("model.state=a:b", "model.state={INPUT:OUTPUT}, in quotes"),
        ("model.weights=net.onnx", "model=onnx has no key 'model.weights'.* Give the file as model.path"),
        ("gate.keep=98", "such as 0.98"),
        ("cache_limit=big", "^Cannot read cache_limit"),
    ],
)
def test_a_mistake_gets_a_remedy(override, message):
    with pytest.raises(InputError, match=message):
        compose([*ONNX, override])


def test_cutting_a_pytorch_model_is_led_through_onnx():
    with pytest.raises(InputError, match=r"build it with targets=\[onnx\], and then .* with model=onnx"):
        compose(["recipe=demo", "model.outputs=[features]"])


@pytest.mark.parametrize(
    "path",
    ["my models/模型/epoch=9-step=87.ckpt", "a,b/c, d.onnx", "[old] net (1).onnx", "it's.onnx", "007", "a\\b\\", "{x}"],
)
def test_paths_are_taken_as_typed(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    recipe = compose(["model=onnx", f"model.path={path}", f"out={path}"])

    assert recipe.model.path == recipe.out == str(tmp_path / path)


def test_a_remembered_recipe_equals_the_composed_one_and_follows_what_it_depends_on(tmp_path, monkeypatch):
    words = ["recipe=audio", "model.path=a.onnx", "quant.rules=[{op:ADD}]", "eval.sets.b.path=b", f"cache={tmp_path}"]
    expected = compose(words)
    assert compose_once(words) == expected
    with monkeypatch.context() as patch:
        patch.setattr("edgebake.config.compose.compose", None)
        assert compose_once(words) == expected

    monkeypatch.chdir(tmp_path)
    assert compose_once(words).model.path == str(tmp_path / "a.onnx")
    for value in ("kl", "minmax"):
        monkeypatch.setenv("METHOD", value)
        assert compose_once([*words, "quant.method=${oc.env:METHOD}"]).quant.method == value
