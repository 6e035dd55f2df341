"""A text model from its samples to its bundle."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

import edgebake
from tests.clients.conftest import ask, client
from tests.clients.test_infer import infer
from tests.sources.texts import WORDS, add_modules, save_bert, sentences

CLASSES = ["bad", "fine", "good"]


def save_classifier(folder, words=WORDS):
    return save_bert(folder, "BertForSequenceClassification", words, id2label=dict(enumerate(CLASSES)))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """The recipe, and the library's own probabilities for a text. Every fourth label is wrong."""
    folder = tmp_path_factory.mktemp("classifier")
    module, tokenizer = save_classifier(folder / "model")

    def original(*texts):
        return module(**tokenizer(*texts, return_tensors="pt")).logits[0].softmax(0).detach().numpy()

    rows = [f"{text},{CLASSES[original(text).argmax() - (n % 4 == 0)]}" for n, text in enumerate(sentences(40))]
    (folder / "test.csv").write_text("\n".join(["text,label", *rows]))
    model = ["model=transformers", f"model.name={folder / 'model'}", "input.length=16"]
    return [*model, f"eval.path={folder / 'test.csv'}", "targets=[tflite_fp32]"], original


@pytest.fixture(scope="module")
def built(build_once, classifier):
    return build_once(*classifier[0])


def test_it_is_scored_on_its_labels_and_predicts_as_the_library_does(built, classifier):
    model, texts = edgebake.load(built.out, "tflite_fp32"), [("Not a good film!",), ("the plot", "was dull"), ("",)]

    found = model.predict([texts[0][0], texts[1], ""])

    assert (built.status, built.artifacts["tflite_fp32"]["verification"]["metrics"]["top1"]["value"]) == (
        "passed",
        0.75,
    )
    for text, labels, scores in zip(texts, found["pred_labels"], found["pred_scores"], strict=True):
        np.testing.assert_allclose(scores, classifier[1](*text)[labels], atol=1e-5)
    with pytest.warns(UserWarning, match="cut to the model's 16 tokens"):
        model.predict("good " * 15)
    with pytest.raises(edgebake.InputError, match="takes a string"):
        model.predict([["a", "b", "c"]])


def test_infer_py_takes_a_text_or_a_pair_and_checks_itself_without_the_library(built, classifier):
    script = built.out / "infer.py", built.out / "model_fp32.tflite"

    for texts in (["good//bad/."], ["the plot", "was dull"]):
        found = ask(sys.executable, *script, *texts, "--names")
        np.testing.assert_allclose(found["pred_scores"], np.sort(wanted := classifier[1](*texts))[::-1], atol=1e-5)
        assert found["names"][0] == CLASSES[wanted.argmax()]
    assert ask(client("tflite-runtime"), *script, "--check")["status"] == "passed"


def test_another_tokenizer_is_refused(built, tmp_path):
    folder = shutil.copytree(built.out, tmp_path / "copy")
    (folder / "tokenizer.json").write_text((folder / "tokenizer.json").read_text().replace("good", "fair"))

    assert "tokenizer.json is not the one" in infer(folder, "model_fp32.tflite", "good").stderr
    with pytest.raises(edgebake.InputError, match=r"tokenizer\.json is not the file that was built"):
        edgebake.load(folder, "tflite_fp32")


def test_a_bundle_has_the_tokenizer_and_none_of_the_texts(built, classifier, warm_workers, tmp_path):
    (bundle,) = edgebake.make_release([*classifier[0], f"out={tmp_path}", "release.name=reviews"]).bundles

    assert (bundle.folder / "tokenizer.json").read_bytes() == (built.out / "tokenizer.json").read_bytes()
    assert edgebake.load(bundle.folder, "tflite_fp32").predict("good")["pred_labels"][0].shape == (3,)
    assert json.loads(infer(bundle.folder, "model_fp32.tflite", "--check").stdout)["status"] == "passed"
    published = (bundle.folder / "MODEL_CARD.md").read_text() + (tmp_path / "report.html").read_text()
    assert "tokenizer.json" in published and not any(text in published for text in sentences(40) if len(text) > 20)


def test_a_baseline_runs_with_its_own_tokenizer(built, classifier, build, tmp_path):
    """The same model with its vocabulary in another order decides alike, if each side has its own tokenizer."""
    module, _ = save_classifier(tmp_path / "model", WORDS[::-1])
    table = module.get_input_embeddings().weight.data
    table[5:] = torch.flip(table[5:], [0])
    module.save_pretrained(tmp_path / "model")

    result = build(*classifier[0], f"model.name={tmp_path / 'model'}", f"baseline={built.out}")

    top1 = result.record.baseline.artifacts["tflite_fp32"].sets["eval"].metrics["top1"]
    assert (top1.old, top1.new) == (0.75, 0.75)
    assert "text.tokenizer_sha256" in " ".join(result.errors)


def test_an_embedder_is_calibrated_on_a_file_of_lines(build, tmp_path):
    module, tokenizer = save_bert(tmp_path / "model")
    add_modules(tmp_path / "model", Pooling={"pooling_mode_mean_tokens": True}, Normalize=None)
    (tmp_path / "lines.txt").write_text("\n".join([*sentences(80), "good " * 20]))
    job = ["model=transformers", f"model.name={tmp_path / 'model'}", f"calibration.path={tmp_path / 'lines.txt'}"]

    result = build(*job, "input.length=12", "targets=[tflite_int8]")

    mean = module(**tokenizer("a dull film", return_tensors="pt")).last_hidden_state[0].mean(0).detach().numpy()
    ((found,),) = edgebake.load(result.out, "tflite_int8").predict("a dull film")["output_0"]
    assert result.errors == [] and found @ mean / np.linalg.norm(mean) == pytest.approx(1, abs=0.03)
    assert any("more than 12 tokens" in warning for warning in result.warnings)
