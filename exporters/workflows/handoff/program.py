"""infer.py's own part. The rest of it is what these functions import. It all has to run on Python 3.7."""

import argparse
import hashlib
import json
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...data.audio import read_sound
from ...data.images import read_image
from ...data.tokens import open_tokenizer, text_inputs
from ...inference.decoding.predict import predict_pictures, predict_sample
from ...inference.decoding.restore import restore
from ...inference.decoding.sounds import predict_sound
from ...inference.runtimes.costs import memory_growth, resident_bytes, time_runs
from ...inference.runtimes.edgetpu import open_device
from ...inference.runtimes.interpreters import describe_interpreter
from ...inference.runtimes.litert import TfliteFile, invoke_chain, open_interpreter
from ...inference.runtimes.runner import decode_output, encode_inputs, file_name, named_shape, takes_shapes
from ...records.contract import TOKENIZER
from ...records.errors import EdgebakeError, InputError
from ..release.drift import drift_problems

# The script has the build's own files, and only the branches that these flags would take for them.
FILES: dict[str, Any] = {}
takes_picture = has_predict = has_own_decoder = has_labels = True


class Record(SimpleNamespace):
    """A field that is left out is None."""

    def __getattr__(self, name: str) -> Any:
        return None


class Model:
    """A file of FILES, with the float front and tail that ship beside it, if it has any."""

    def __init__(self, path: Path, threads: int = 1, delegates: Sequence[Any] = (), is_checked: bool = False) -> None:
        interpreter = open_file(path, threads, delegates)
        # Compiling changes a file's bytes, and a replay finds out for itself what a file computes.
        contract = self.contract = contract_of(path, interpreter, bool(delegates) or is_checked)
        self.chain = [(contract.body or contract, TfliteFile(interpreter, contract.body or contract))]
        if contract.front:
            self.chain.insert(0, (contract.front, open_piece(path, contract.front, threads)))
        if contract.tail:
            self.chain.append((contract.tail, open_piece(path, contract.tail, threads)))

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """Inputs and outputs are as the source model has them."""
        contract = self.contract
        self.fed = dict(zip(map(file_name, contract.inputs), encode_inputs(inputs, contract), strict=True))
        arrays = invoke_chain(self.chain, self.fed)
        return restore([decode_output(arrays[file_name(tensor)], tensor) for tensor in contract.outputs], contract)


def open_file(path: Path, threads: int, delegates: Sequence[Any] = ()) -> Any:
    try:
        return open_interpreter(path.read_bytes(), threads, delegates)[0]
    except (ValueError, RuntimeError) as error:
        remedy = "Add --edgetpu." if "edgetpu-custom-op" in str(error) else "Copy it from the build again."
        raise InputError(f"Cannot load {path}: {' '.join(str(error).split())} {remedy}") from None


def open_piece(beside: Path, piece: Any, threads: int) -> TfliteFile:
    path = beside.with_name(piece.file)
    if digest_of(path) != piece.digest:
        raise InputError(f"{path} is not from the build that wrote this script. Copy it from that build too.")
    return TfliteFile(open_file(path, threads), piece)


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def contract_of(path: Path, interpreter: Any, may_differ: bool) -> Any:
    """A file may have been renamed, so it is known by its digest. One that `may_differ` needs only the same tensors."""
    details, digest = interpreter.get_input_details() + interpreter.get_output_details(), digest_of(path)
    found = {(detail["name"], *detail["quantization"]) for detail in details}
    for name in sorted(FILES, key=lambda name: (FILES[name].digest != digest, name != path.name)):
        own = FILES[name].body or FILES[name]
        known = {(file_name(t), t.scale or 0, t.zero_point or 0) for t in own.inputs + own.outputs}
        if FILES[name].digest == digest or (may_differ and found <= known):
            return FILES[name]
    raise InputError(f"{path} is not from the build that wrote this script. Name its {' or '.join(FILES)}.")


def check(model: Model, folder: Path) -> int:
    """Replays the golden samples. What may differ follows from the errors that the build measured."""
    label, golden, replayed = model.contract.golden, [], []
    for sample in sorted(path.parent for path in folder.glob(f"golden/*/{label}")):
        golden.append([np.load(sample / label / f"output_{n}.npy") for n in range(len(model.contract.source_outputs))])
        replayed.append(model.run([np.load(sample / f"input_{n}.npy") for n in range(len(model.contract.inputs))]))
    if not golden:
        raise InputError(f"{folder} has no golden samples of this file. Copy the build's golden/ and manifest.json.")
    manifest = json.loads((folder / "manifest.json").read_bytes(), object_hook=lambda fields: Record(**fields))
    built = getattr(manifest.artifacts, model.contract.target)
    spread = (built.twin or built).golden_spread
    if spread and built.twin:  # how an NPU rounds each channel was not measured
        spread = [Record(max_error=part.max_error, mean_error=part.mean_error) for part in spread]
    problems = list(drift_problems(golden, replayed, built.contract.source_outputs, built.verification.outputs, spread))
    print(json.dumps({"status": "failed" if problems else "passed", "samples": len(golden), "problems": problems}))
    return 3 if problems else 0


def infer(model: Model, args: Any) -> dict[str, Any]:
    contract = model.contract
    if len(args.inputs) == len(contract.inputs) and all(name.endswith(".npy") for name in args.inputs):
        arrays = [np.load(name) for name in args.inputs]
        if not takes_shapes(contract, arrays):
            wanted = ", ".join(
                f"{t.name} takes an array of the shape {named_shape(t, contract)}" for t in contract.inputs
            )
            raise InputError(f"{wanted}, not {', '.join(str(list(array.shape)) for array in arrays)}.")
        outputs = model.run(arrays)
        return {f"output_{position}": output.tolist() for position, output in enumerate(outputs)}
    each = f"one file for each input, as .npy: {', '.join(tensor.name for tensor in contract.inputs)}"
    if not has_predict:
        raise InputError(f"This model takes no picture, sound or text. Name {each}.")
    own = None
    if has_own_decoder:
        file, _, function = args.decoder.rpartition(":")
        own = runpy.run_path(file).get(function) if Path(file).is_file() else None
        if not own:
            raise InputError(f"This model needs your decoder. Add --decoder FILE.py:{contract.decoder['function']}.")
    if contract.text:
        if len(args.inputs) not in (1, 2):
            raise InputError(f"Give a text or a pair of texts, each in quotation marks. Or name {each}.")
        tokenizer = open_tokenizer(args.model.with_name(TOKENIZER).read_bytes(), contract)
        outputs = model.run(text_inputs(args.inputs, tokenizer, contract))
        found = predict_sample(outputs, contract, None, 0, None, args.max_results, own)
    elif len(args.inputs) != 1:
        raise InputError(("Name one sound" if contract.audio else "Name one picture") + f", or {each}.")
    elif contract.audio:
        wave = read_sound(Path(args.inputs[0]), contract.audio)
        found = predict_sound(wave, model.run, contract, args.max_results, own)
    else:
        pixels = read_image(Path(args.inputs[0]), contract.preprocessing.channels)
        (found,) = predict_pictures([pixels], model.run, contract, args.min_score, args.iou, args.max_results, own)
    result = {key: values.tolist() for key, values in found.items()}
    if has_labels and args.names:
        names = dict(enumerate(args.model.with_name("labels.txt").read_text("utf-8-sig").splitlines()))
        result["names"] = [names.get(label, str(label)) for label in result.get("pred_labels", names)]
    return result


def bench(args: Any, delegates: Sequence[Any]) -> dict[str, Any]:
    """Times the files alone, without preprocessing or decoding: on the inputs that are named, or else on zeros."""
    runtime, before = describe_interpreter(bool(delegates)), resident_bytes()
    model = Model(args.model, args.threads, delegates)
    if args.inputs:
        infer(model, args)
    else:
        model.fed = {file_name(t): np.zeros(np.abs(t.shape).astype(int), t.dtype) for t in model.contract.inputs}
    times = time_runs(lambda: invoke_chain(model.chain, model.fed), max(args.runs, 1), float("inf"))
    return {**times, "threads": args.threads, "memory_bytes": memory_growth(before), "runtime": runtime}


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", nargs="*", help="a sample, or a .npy file for each of the model's inputs")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--check", action="store_true", help="run the stored test inputs, and compare with their stored outputs"
    )
    modes.add_argument("--bench", action="store_true", help="print the time of a run, and the memory that it takes")
    parser.add_argument("--runs", type=int, default=30, help="how many runs --bench times")
    parser.add_argument("--edgetpu", nargs="?", const="", metavar="DEVICE", help="use an Edge TPU, such as usb or :1")
    parser.add_argument("--threads", type=int, default=1)
    if takes_picture:
        parser.add_argument("--min-score", type=float, default=0.25)
        parser.add_argument("--iou", type=float, help="threshold of non-maximum suppression; default: the model's own")
    if has_predict:
        parser.add_argument("--max-results", type=int)
    if has_labels:
        parser.add_argument("--names", action="store_true", help="add the classes' names, from labels.txt")
    if has_own_decoder:
        parser.add_argument(
            "--decoder", default="", metavar="FILE.py:FUNCTION", help="the decoder that the model was built with"
        )
    args = parser.parse_intermixed_args(words)
    try:
        delegate, reason = (None, None) if args.edgetpu is None else open_device(args.edgetpu)
        if reason:
            raise InputError(reason)
        delegates = [delegate] if delegate else []
        if args.check:
            return check(Model(args.model, args.threads, delegates, True), args.model.parent)
        result = bench(args, delegates) if args.bench else infer(Model(args.model, args.threads, delegates), args)
        print(json.dumps(result))
    except (EdgebakeError, OSError, ValueError, EOFError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 2)
    return 0
