"""The oracle is the library's own model on a text without padding."""

import json
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from edgebake.config.sections import Input
from edgebake.data.tokens import open_tokenizer, tokenize
from edgebake.engine.stage import Job
from edgebake.evaluation.scoring import decides_each_class
from edgebake.inference.decoding.predict import predict
from edgebake.planner.source import ModelSpec
from edgebake.records.errors import InputError
from edgebake.sources.common.outputs import describe_outputs
from edgebake.sources.describe import describe_inputs
from edgebake.sources.pytorch.loaded import Loading
from edgebake.sources.transformers import TransformersModel, load
from edgebake.sources.transformers.pooling import read_recipe
from tests.sources.texts import add_modules, save_bert

TEXT = "the plot was not very good"


def loaded(folder, pooling=None, **settings):
    return load(
        TransformersModel(name=str(folder), pooling=pooling), Loading(Job({}, folder), Input(**settings), {}, None)
    )


def ours(folder, text=TEXT, **settings):
    model = loaded(folder, **settings)
    contract = describe_inputs(model.inputs, {}, Input(), model.tokenizer[0])
    inputs, _ = tokenize([text], open_tokenizer(model.tokenizer[1], contract), contract)
    (output,) = model.named_outputs(inputs).values()
    return output[0]


def tokens_of(module, tokenizer, text=TEXT):
    return module.base_model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach().numpy()


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda t: t.mean(0)),
        ({"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}, lambda t: np.r_[t[0], t.max(0)]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda t: t.sum(0) / len(t) ** 0.5),
        ({"pooling_mode": "lasttoken"}, lambda t: t[-1]),
        ({"pooling_mode": ["weightedmean"]}, lambda t: np.average(t, 0, np.arange(len(t)) + 1)),
    ],
)
def test_a_model_is_pooled_as_its_own_files_say(config, pool, tmp_path):
    tokens = tokens_of(*save_bert(tmp_path))
    add_modules(tmp_path, Pooling=config)

    np.testing.assert_allclose(ours(tmp_path), pool(tokens), atol=1e-5)


def test_dense_layers_normalization_lower_case_and_the_default_prompt(tmp_path):
    tokens = tokens_of(*save_bert(tmp_path, lower_case=False), f"a film {TEXT}")
    dense = {
        "in_features": 16,
        "out_features": 6,
        "bias": False,
        "activation_function": "torch.nn.modules.activation.Tanh",
    }
    add_modules(tmp_path, Pooling={"pooling_mode": "cls"}, Dense=dense, Normalize=None)
    safetensors.torch.save_file(
        {"linear.weight": (weight := torch.randn(6, 16) / 4)}, tmp_path / "2_Dense/model.safetensors"
    )
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20, "do_lower_case": True}))
    general = {"prompts": {"query": "a film "}, "default_prompt_name": "query"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(general))

    for pooling, pooled in ((None, tokens[0]), ("mean", tokens.mean(0))):
        expected = np.tanh(weight.numpy() @ pooled)
        np.testing.assert_allclose(
            ours(tmp_path, TEXT.upper(), pooling=pooling), expected / np.linalg.norm(expected), atol=1e-5
        )
    assert loaded(tmp_path).inputs[0].shape == [1, 20]


@pytest.mark.parametrize(("kind", "length"), [("BertForMaskedLM", 32), ("RobertaModel", 31)])
def test_a_plain_encoder_gives_the_mean_of_its_tokens_at_its_own_length(kind, length, tmp_path):
    tokens = tokens_of(*save_bert(tmp_path, kind))

    np.testing.assert_allclose(ours(tmp_path), tokens.mean(0), atol=1e-5)
    assert ours(tmp_path, "good " * 99, pooling="tokens").shape == (length, 16)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda folder: None, {"length": 33}, "at most 32 tokens"),
        (lambda folder: None, {"length": 2}, "at least 5 tokens"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], {}, "has no tokenizer"),
        (lambda folder: add_modules(folder, Pooling=None), {}, "lacks 1_Pooling/config.json"),
        (lambda folder: add_modules(folder, Pooling={"pooling_mode": "other"}), {}, "are damaged"),
        (lambda folder: add_modules(folder, Pooling={}, LSTM={}), {}, "of the kind LSTM"),
        (
            lambda folder: add_modules(folder, Pooling={}, Dense={"activation_function": "my.Tanh"}),
            {},
            "custom Dense module",
        ),
        (lambda folder: save_bert(folder, vocab_size=9), {}, "the model only 9"),
        (lambda folder: save_bert(folder, "BertForTokenClassification"), {}, "not a text encoder"),
        (lambda folder: save_bert(folder, "BertForSequenceClassification"), {"pooling": "cls"}, "model.pooling is for"),
    ],
)
def test_what_cannot_be_built_rightly_is_refused(change, settings, message, tmp_path):
    save_bert(tmp_path)
    change(tmp_path)

    with pytest.raises(InputError, match=message):
        loaded(tmp_path, **settings)


@pytest.mark.parametrize(
    ("settings", "activation"),
    [
        ({"num_labels": 3}, lambda logits: logits.softmax(0)),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, torch.sigmoid),
        ({"num_labels": 1}, lambda logit: torch.cat([-logit, logit]).sigmoid()),
        ({"num_labels": 1, "problem_type": "regression"}, None),
    ],
)
def test_the_problem_type_says_what_the_logits_mean(settings, activation, tmp_path):
    module, tokenizer = save_bert(tmp_path, "BertForSequenceClassification", **settings)
    logits, model = module(**tokenizer(TEXT, return_tensors="pt")).logits[0].detach(), loaded(tmp_path)
    contract, output = describe_inputs(model.inputs, {}, Input(), model.tokenizer[0]), ours(tmp_path)[None]
    spec = ModelSpec({"decoder": None, "state": {}, "roles": {}}, Input(), {})
    describe_outputs(contract, {"logits": output}, None, model.task, spec, Job({}, tmp_path))
    model.annotate(contract)

    found = predict(outputs=[output], contract=contract, size=None, min_score=0, iou=None, most=9)

    if activation:
        np.testing.assert_allclose(found["pred_scores"], activation(logits)[found["pred_labels"]], atol=1e-5)
        assert decides_each_class(contract, None) == ("problem_type" in settings)
    else:
        assert contract.task == "regress"
        np.testing.assert_allclose(found["output_0"][0], logits, atol=1e-5)


def test_a_hub_that_cannot_be_reached_is_not_taken_for_a_model_without_its_own_pooling(monkeypatch):
    error = LocalEntryNotFoundError("Check your connection.")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=error))

    with pytest.raises(InputError, match=r"Cannot load modules\.json of nobody/nothing"):
        read_recipe("nobody/nothing", None)
    error.__cause__ = HfHubHTTPError("As a mirror says it", response=mock.Mock(status_code=404, headers={}))
    assert read_recipe("nobody/nothing", None).head.modes == ["mean"]
