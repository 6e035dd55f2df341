"""Tiny text models, saved as their libraries save them."""

import json
import random

import torch
import transformers

WORDS = "the a film plot cast was is not very good bad dull fine and but long short".split()  # noqa: SIM905
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def sentences(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(2, 9))) for _ in range(count)]


def save_bert(folder, kind="BertModel", words=WORDS, lower_case=True, **settings):
    """Returns the module and the tokenizer."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}, do_lower_case=lower_case)
    kind = getattr(transformers, kind)
    settings = {"vocab_size": len(tokens), "max_position_embeddings": 32, "pad_token_id": 0} | settings
    torch.manual_seed(0)
    module = kind(kind.config_class(initializer_range=0.3, **SIZES, **settings)).eval()
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return module, tokenizer


def add_modules(folder, **configs):
    """Writes what sentence-transformers does: after the encoder, a module of each kind with its config."""
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(configs.items(), 1):
        modules.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            (folder / f"{number}_{kind}").mkdir(exist_ok=True)
            (folder / f"{number}_{kind}/config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(modules))
