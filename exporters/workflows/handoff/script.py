"""Writes infer.py: `program`, with the code that `predict` runs for these files, and their contracts."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

from ...inference.flattening import Flattened
from ...inference.folding import Facts
from ..report.tensors import describe_picture, describe_sound
from . import program
from .program import Record

_HEAD = '''"""Runs this build's TFLite files, with NumPy, Pillow, and ai-edge-litert, tflite-runtime or tensorflow.

    python infer.py MODEL.tflite {inputs:<12}  prints the result as JSON
    python infer.py MODEL.tflite --check       replays the golden samples
    python infer.py MODEL.tflite --bench       prints the time of a run as JSON

edgebake wrote it from the code of its own `predict`, less what this model does not use. To port it, start at Model.run.
{sample}"""

'''
_END = '\n\nif __name__ == "__main__":\n    sys.exit(main())\n'
# Each section's title, and how the names of its modules start.
_SECTIONS = {
    "From a sample to the input": ("edgebake.data.",),
    "Running a file": ("edgebake.records.", "edgebake.inference.runtimes."),
    "From the outputs to a prediction": ("edgebake.inference.decoding.",),
    "Comparing with golden samples": ("edgebake.evaluation.", "edgebake.workflows.release."),
    "The command": (program.__name__,),
}
_FREE_FORM = ("decoder", "restore", "state", "dynamic_axes")  # these stay dicts
_ONLY_IN_THE_MANIFEST = ("groups", "unordered_axis", "labels")


def write_script(files: Mapping[str, dict[str, Any]]) -> str:
    """By file name, its contract, with its `target` and the label of its `golden` samples."""
    cases = [_facts(_as_records(contract)) for contract in files.values()]
    flat = Flattened(cases)
    for name in ("Record", "main"):
        flat.add(program.__name__, name)
    record = flat.sources.pop("Record")[2]
    code = {title: flat.code(*modules) for title, modules in _SECTIONS.items()}
    used = set(re.findall(r"\.(\w+)", "".join(code.values()))) - set(_ONLY_IN_THE_MANIFEST)
    sections = {"The files, and their tensors": f"{record}\n\n{_data(files, used)}", **code}
    body = "\n\n".join(f"# ---- {title}\n\n\n{text}" for title, text in sections.items() if text)
    inputs, sample = _sample(cases[0])
    head = _HEAD.format(inputs=inputs, sample=textwrap.fill(sample, 120) + "\n" * bool(sample))
    return f"{head}{flat.import_lines()}\n{body}{_END}"


def _sample(facts: Facts) -> tuple[str, str]:
    """Returns what stands for a sample on the command line, and a sentence on how it becomes the input."""
    if facts["contract"].text:
        return '"A TEXT"', "For a text, it also needs the tokenizers library, and the build's tokenizer.json."
    if audio := facts["contract"].audio:
        return "SOUND.wav", f"Its input: {describe_sound(audio)} Sound files need the libraries soundfile and soxr."
    return ("IMAGE", f"Its input: {describe_picture(facts['how'])}") if facts["takes_picture"] else ("INPUT.npy", "")


def _as_records(value: Any) -> Any:
    if isinstance(value, dict):
        return Record(**{key: item if key in _FREE_FORM else _as_records(item) for key, item in value.items()})
    return [*map(_as_records, value)] if isinstance(value, list) else value


class _Head(dict):
    """Some decoders read their settings as keys, and some as attributes."""

    __getattr__ = dict.__getitem__


def _facts(contract: Any) -> Facts:
    """What the variables of these names hold, wherever the script has one."""
    how, decoder = contract.preprocessing, contract.decoder or {"name": "signal"}
    takes_picture = bool(how) and len(contract.inputs) == 1
    has_predict = takes_picture or bool(contract.text or contract.audio)
    return {
        "contract": contract,
        "tensors": contract.source_outputs,
        "how": how,
        "channels": how and how.channels,
        "interpolation": how and how.interpolation,
        "decoder": decoder,
        "head": _Head(decoder),
        "patch": contract.restore,
        "per_stride": (contract.restore or {}).get("per_stride"),
        "own_decoder": "function" in decoder,
        "has_predict": has_predict,
        "has_own_decoder": has_predict and "function" in decoder,
        "takes_picture": takes_picture,
        "has_labels": has_predict and bool(contract.labels),
        "threads": True,
    }


def _data(files: Mapping[str, dict[str, Any]], used: set[str]) -> str:
    """Users' text appears only as the literals that `repr` makes."""

    def fields(values: dict[str, Any]) -> dict[str, str]:
        return {key: literal(key, value) for key, value in values.items() if key in used and value is not None}

    def literal(key: str, value: Any) -> str:
        if key in _FREE_FORM:
            return ascii(value)
        if isinstance(value, dict):
            return _call("Record(", [f"{name}={text}" for name, text in fields(value).items()], ")")
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return _call("[", [literal(key, item) for item in value], "]")
        return ascii(value)

    each = {name: fields(contract) for name, contract in files.items()}
    first, *others = each.values()
    shared = {key: text for key, text in first.items() if others and all(own.get(key) == text for own in others)}
    entries = [
        _call(f"{name!a}: Record(", ["**SHARED"] * bool(shared) + _keywords(own, shared), ")")
        for name, own in each.items()
    ]
    return (
        f"{_call('SHARED = dict(', _keywords(shared, {}), ')')}\n" * bool(shared)
        + _call("FILES = {", entries, "}")
        + "\n"
    )


def _keywords(fields: dict[str, str], left_out: dict[str, str]) -> list[str]:
    return [f"{key}={text}" for key, text in fields.items() if key not in left_out]


def _call(start: str, items: list[str], end: str) -> str:
    """A tensor stays on one line, however long."""
    if "Record(" not in (line := ", ".join(items)) or (start == "[" and len(items) == 1):
        return start + line + end
    return start + "\n" + textwrap.indent("".join(f"{item},\n" for item in items), "    ") + end
