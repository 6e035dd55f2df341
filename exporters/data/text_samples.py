"""Tokenized samples for a text model."""

from collections.abc import Iterator

import numpy as np

from ..engine.stage import Job
from ..records.contract import Contract
from ..records.errors import InputError
from ..records.samples import Choice, Sample
from .selection import select
from .sentences import read_sentences
from .tokens import open_tokenizer, tokenize


def count_texts(job: Job) -> int:
    return sum(len(read_sentences(path)) for path in job.group("sample").values())


def text_samples(job: Job, contract: Contract, choice: Choice) -> Iterator[tuple[Sample, list[np.ndarray]]]:
    """Draws texts from all the files. A sample is named after its line, so that no text gets into a report."""
    files = job.group("sample")
    if not contract.text:
        raise InputError(
            f"{choice.origin}: {next(iter(files))} is read as samples of text, which only a text model of "
            "model=transformers takes. If it is meant as a list of pictures or sounds, write one path on each line, "
            "with its extension."
        )
    sentences = [(name, sentence) for name, path in files.items() for sentence in read_sentences(path)]
    if not sentences:
        raise InputError(f"{choice.origin}: {next(iter(files))} holds no text. Write one sample on each line.")
    tokenizer, cut = open_tokenizer(job.inputs["tokenizer"].read_bytes(), contract), 0
    rows = select(len(sentences), choice.count, choice.avoiding, holds_out=choice.holds_out)
    for row in rows:
        file, sentence = sentences[row]
        try:
            inputs, is_cut = tokenize(sentence.texts, tokenizer, contract)
        except InputError as error:
            raise InputError(f"{files[file]}, line {sentence.line}: {error}") from None
        cut += is_cut
        yield Sample(f"{file}, line {sentence.line}", row=row), inputs
    if cut:
        job.warnings.append(
            f"{cut} of the {len(rows)} texts that were drawn from {choice.origin} have more than "
            f"{contract.inputs[0].shape[1]} tokens, and were cut. A larger input.length keeps more of them."
        )
