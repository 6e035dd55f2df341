"""Finds out how a file's inputs and outputs correspond to the original's, and writes the contract that says so.

What the recipe states counts first, then what the file says. The rest is measured on a few samples, and only among the
conventions that exporters have. Nothing is fitted, so a broken file stays broken.
"""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np

from ...config.sections import ScoredFile
from ...data.picture_batches import for_copies
from ...data.preprocessing import channel_statistics
from ...data.samples import read_samples
from ...data.selection import select
from ...data.sequences import fed_back
from ...engine.stage import Job
from ...evaluation.excerpts import read_outputs
from ...evaluation.gates import undecided
from ...inference.formats import STAGE_THREADS, format_of, open_runner
from ...records.contract import Contract, Tensor
from ...records.errors import InputError
from ...records.files import digest_file, read_record, write_json
from ...records.manifest import Manifest, Scored
from ...records.samples import SampleIndex
from ...records.verdict import DoubtCause
from .inputs import SCALINGS, Feeding, feedings, other_scalings, pairing_remedy
from .outputs import CLEAR_LEAD, Match, OutputPairing
from .ports import described, listed, paired_by_name
from .stages import ForeignFile, Port

_PROBES = 8
Arrays = list[np.ndarray]


@dataclass
class Remarks:
    assumptions: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # readings that a fault could explain as well
    warnings: list[str] = field(default_factory=list)


def match_file(job: Job, stated: ScoredFile) -> None:
    source, file = Contract.read(job.inputs["contract"]), read_record(job.inputs["file"], ForeignFile)
    shutil.copyfile(job.inputs["model"], path := job.out / format_of(file.format).model_name)
    limits = "tflite_fp16" if file.precision == "float16" else file.target
    remarks = Remarks([f"The file uses {file.precision}, so the limits of the target {limits} apply."])
    if "manifest" in job.inputs:
        contract = _from_manifest(job, source)
        remarks.assumptions.append("Its inputs and outputs are as the manifest beside it says.")
    else:
        with np.errstate(all="ignore"):
            contract = _Matcher(job, path, source, file, stated, remarks).contract()
    if "int" in file.target:
        remarks.assumptions.append("edgebake assumes that the file was not calibrated on the evaluation samples.")
    contract.write(job.out)
    job.warnings += remarks.warnings
    write_json(job.out / "details.json", msgspec.structs.replace(file.details, scored=Scored(remarks.assumptions)))
    checks = [undecided("interface", text, cause=DoubtCause.unknown) for text in remarks.doubts]
    write_json(job.out / "checks.json", checks)


def _from_manifest(job: Job, source: Contract) -> Contract:
    """For a file of edgebake's own, whose head may be raw. Only its interface is taken: the decoder is the recipe's."""
    digest, manifest = digest_file(job.inputs["model"]), read_record(job.inputs["manifest"], Manifest)
    own = next(artifact.contract for _, artifact in manifest.each_artifact() if artifact.sha256 == digest)
    for ours, theirs in ((source.inputs, own.inputs), (source.source_outputs, own.source_outputs)):
        if [(t.name, t.source_shape) for t in ours] != [(t.name, t.source_shape) for t in theirs]:
            raise InputError(
                f"The file was built from a model with {listed(theirs)}, and the recipe's has {listed(ours)}. Give "
                "the model the file's sizes with input.size or model.input_shapes."
            )
    for name, piece in job.group("beside").items():
        (job.out / "beside").mkdir(exist_ok=True)
        shutil.copyfile(piece, job.out / "beside" / name)
    how = source.preprocessing
    interface = ("inputs", "outputs", "head", "coordinates", "restore", "front", "tail", "body")
    contract = replace(source, **{name: getattr(own, name) for name in interface})
    contract.preprocessing = how and replace(how, folded=bool(own.preprocessing and own.preprocessing.folded))
    return contract


def _probes(job: Job, source: Contract) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields the inputs and the original's outputs of a few samples. A state is the one that the original had."""
    samples = read_record(job.inputs["index"], SampleIndex).samples
    whole = [position for position, own in enumerate(read_outputs(job.inputs["outputs"])) if own.is_whole]
    usable = [position for position in whole if not samples[position].step or position - 1 in whole]
    chosen = {usable[number] for number in select(len(usable), _PROBES)}
    inputs, earlier = read_samples(job.inputs["samples"], source, chosen, per_batch=1), Arrays()
    for position, outputs in enumerate(read_outputs(job.inputs["outputs"])):
        if position in chosen:
            own = next(inputs)
            yield fed_back(own, earlier, source) if samples[position].step else own, for_copies(outputs.arrays, source)
        earlier = outputs.arrays


class _Matcher:
    def __init__(
        self, job: Job, path: Path, source: Contract, file: ForeignFile, stated: ScoredFile, remarks: Remarks
    ) -> None:
        self._source, self._file, self._stated, self._remarks = source, file, stated, remarks
        if not (probes := list(_probes(job, source))):
            raise InputError("There are no samples to compare the file on. Name some with eval.path=PATH.")
        self._inputs = [inputs for inputs, _ in probes]
        self._want = [list(own) for own in zip(*(outputs for _, outputs in probes), strict=True)]
        as_it_is = Contract([port.tensor for port in file.inputs], [port.tensor for port in file.outputs], [])
        try:
            self._runner = open_runner(file.format, path, as_it_is, STAGE_THREADS)
        except Exception as error:  # each runtime has error types of its own
            raise _cannot_run(error, path) from error
        self._path = path

    def contract(self) -> Contract:
        ways = feedings(self._source, self._file.inputs, self._stated, [inputs[0] for inputs in self._inputs])
        feeding, pairing = self._best(ways)
        if not self._stated.scaling:
            feeding, pairing = self._rescaled(ways, feeding, pairing)
        pairing.require_clear()
        self._try_other_colours(feeding, pairing)
        self._describe_inputs(feeding, len(ways) > 1)
        self._describe_outputs(pairing)
        contract = replace(feeding.contract, outputs=[match.tensor for match in pairing.chosen], metadata={})
        if any(match.shape is not None or match.factors is not None for match in pairing.chosen):
            factors = [None if match.factors is None else match.factors.tolist() for match in pairing.chosen]
            contract.restore = {"name": "units", "shapes": [m.shape for m in pairing.chosen], "factors": factors}
        if contract.coordinates and any(match.factors is not None for match in pairing.chosen):
            contract.coordinates = "normalized" if contract.coordinates == "pixels" else "pixels"
        return contract

    def _pairing(self, feeding: Feeding, inputs: list[Arrays] | None = None) -> OutputPairing:
        try:
            results = [self._runner.invoke(feeding.arrays(own)) for own in inputs or self._inputs]
        except Exception as error:  # each runtime has error types of its own
            raise _cannot_run(error, self._path) from error
        return OutputPairing(self._source, self._file.outputs, self._stated, self._want, results)

    def _best(self, ways: list[Feeding], *, must_be_clear: bool = True) -> tuple[Feeding, OutputPairing]:
        """Returns the order and layout of inputs that fits best, or the plainest if none matches."""
        tried, errors = [], []
        for way in ways:
            try:
                tried.append((way, self._pairing(way)))
            except InputError as error:  # open sizes allow layouts that the file's ops do not
                errors.append(error)
        if not tried:
            raise errors[0]
        best, *others = sorted(tried, key=lambda pair: pair[1].error)
        if not best[1].matches:
            return tried[0]
        # An input may matter to one output only, so the lead has to show in some output, and not in their mean.
        for _, rival in others if must_be_clear else []:
            pairs = list(zip(best[1].chosen, rival.chosen, strict=False))
            is_same = all(all(map(np.array_equal, ours.values, theirs.values)) for ours, theirs in pairs)
            if not is_same and all(math.log(b.likeness.error / a.likeness.error) < CLEAR_LEAD for a, b in pairs):
                remedy = pairing_remedy(self._source, self._file.inputs)
                raise InputError(f"The samples do not show how the file takes its inputs. {remedy}")
        return best

    def _rescaled(self, ways: list[Feeding], feeding: Feeding, pairing: OutputPairing) -> tuple[Feeding, OutputPairing]:
        """A file may scale its picture itself. So may a faulty one, so that reading leaves a doubt."""
        by_scaling = zip(*(other_scalings(way, self._source) for way in ways), strict=False)
        tried = [(list(own), self._best(list(own), must_be_clear=False)[1]) for own in by_scaling]
        if not (tried := [(own, found) for own, found in tried if found.matches]):
            return feeding, pairing
        own, found = min(tried, key=lambda pair: pair[1].error)
        setting = f"verify.file.scaling={own[0].scaling}"
        fits = f"The file comes nearer to the original if it is given {SCALINGS[own[0].scaling]}, unlike the original"
        if pairing.error - found.error >= 2 * CLEAR_LEAD:
            self._remarks.doubts.append(
                f"{fits}, and was scored that way. If your program gives it such pixels, set {setting}."
            )
            return self._best(own)
        if pairing.error - found.error >= CLEAR_LEAD / 2:
            self._remarks.warnings.append(
                f"{fits}. It was not scored that way. If your program gives it such pixels, set {setting}."
            )
        return feeding, pairing

    def _try_other_colours(self, feeding: Feeding, pairing: OutputPairing) -> None:
        """A file that takes BGR for RGB still half works, so the figures alone would not show why it loses."""
        if not (how := self._source.preprocessing) or how.channels != 3:
            return
        mean, std = channel_statistics(how)
        axis = how.layout.index("c")
        swapped = [[(np.flip(own[0] * std + mean, axis) - mean) / std, *own[1:]] for own in self._inputs]
        reordered = [[np.flip(own[0], axis), *own[1:]] for own in self._inputs]
        for found in (self._pairing(feeding, inputs) for inputs in (swapped, reordered)):
            if found.matches and pairing.error - found.error >= CLEAR_LEAD:
                self._remarks.warnings.append(
                    "The file comes nearer to the original if red and blue are swapped. It was scored with the "
                    "original's order. Export it again with that order."
                )
                return

    def _describe_inputs(self, feeding: Feeding, was_measured: bool) -> None:
        ports = self._file.inputs
        named = paired_by_name(self._source.inputs, ports, self._stated.inputs, "verify.file.inputs")
        for position, (at, tensor) in enumerate(zip(feeding.positions, feeding.contract.inputs, strict=True)):
            phrases = described(tensor)
            if position == 0 and self._source.preprocessing:
                phrases.append(
                    f"takes {SCALINGS.get(feeding.scaling, 'pictures that are prepared as the recipe says')}"
                )
            is_guess = was_measured and position not in named and len(ports) > 1
            self._say("input", ports[at], tensor, phrases, is_guess)
            self._doubt_layout(self._source.inputs[position], tensor)

    def _describe_outputs(self, pairing: OutputPairing) -> None:
        for position, match in enumerate(pairing.chosen):
            original, port = self._source.source_outputs[position], pairing.ports[match.position]
            is_guess = position not in pairing.named and len(pairing.ports) > 1
            phrases = [*described(match.tensor), *_units(match)]
            self._say("output", port, match.tensor, phrases, is_guess and match.likeness.matches)
            self._doubt_layout(original, match.tensor)
            if not match.likeness.matches:
                cause = "The file is broken, was made from other weights, or takes other inputs than those above."
                if other := pairing.lookalike(position):
                    cause = f"Its '{other}' does. If your program reads that one, say so with verify.file.outputs."
                self._remarks.warnings.append(
                    f"The file's output '{port.names[0]}' does not resemble the original's {original.name} in any "
                    f"usual layout or unit. {cause}"
                )
        taken = {match.position for match in pairing.chosen}
        if unused := [port for at, port in enumerate(pairing.ports) if at not in taken]:
            self._remarks.assumptions.append(
                f"These outputs are not the original's, and are ignored: {listed(unused)}."
            )

    def _say(self, side: str, port: Port, tensor: Tensor, phrases: list[str], by_values: bool) -> None:
        sentence = (
            f"Its {side} '{port.names[0]}' is the original's {tensor.name}{', judging by its values' * by_values}."
        )
        self._remarks.assumptions.append(sentence + f" It {', and '.join(phrases)}." * bool(phrases))

    def _doubt_layout(self, original: Tensor, tensor: Tensor) -> None:
        """Channels last is TFLite's way for maps. Any other transposition that the shape hides may be a fault."""
        is_usual = self._file.format == "tflite" and tensor.permutation == [0, 2, 3, 1]
        moves_values = [axis for axis in tensor.permutation or [] if tensor.source_shape[axis] != 1]
        is_hidden = tensor.shape == original.shape and moves_values != sorted(moves_values)
        if is_hidden and not is_usual and self._stated.transposed is None:
            self._remarks.doubts.append(
                f"The file's {tensor.name} has the original's shape, but matches only if it is transposed, and was "
                "scored that way. If your program does that too, set verify.file.transposed=true."
            )


def _units(match: Match) -> list[str]:
    if match.factors is None:
        return []
    count = int((match.factors != 1).sum())
    if match.factors.max() > 1:
        return [f"has {count} channels of coordinates from 0 to 1, which are multiplied by the picture's size"]
    return [f"has {count} channels of coordinates in pixels, which are divided by the picture's size"]


def _cannot_run(error: Exception, path: Path) -> InputError:
    reason = " ".join(str(error).replace(str(path), "it").split())[:400]
    return InputError(f"The file does not run here: {reason} Export it with the runtime's built-in ops only.")
