"""Runs a folder's artifacts, on their golden samples where they have any."""

import json
import os
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ...data.preprocessing import noise
from ...inference.formats import FORMATS, LITERT, format_of
from ...inference.model import Model, load
from ...inference.runtimes.interpreters import PACKAGES
from ...records.errors import NotRunnable
from ...records.manifest import TWIN_SUFFIX, Artifact, GoldenSample, Manifest, golden_sample, read_manifest
from .checks import CheckStatus
from .drift import drift_problems

_DEADLINE_SECONDS = 1800
Result = tuple[CheckStatus, str]


def replay_all(folder: Path, manifest: Manifest) -> dict[str, Result]:
    artifacts, results, apart = dict(manifest.each_artifact()), dict[str, Result](), dict[str, list[str]]()
    for label, artifact in artifacts.items():
        runtime = format_of(artifact.format).tools[0]
        if artifact.format not in FORMATS:
            results[label] = "not_run", f"It runs only on {'an Ethos-U' if artifact.vela else 'its device'}."
        elif artifact.edgetpu and len(artifact.edgetpu["segments"]) > 1:
            results[label] = "not_run", "It is split into segments, and needs one Edge TPU for each."
        elif not any(map(find_spec, PACKAGES if runtime == LITERT[0] else [runtime])):
            results[label] = "not_run", f"Its runtime is missing. Install {runtime} to run it."
        elif runtime == "tensorflow" or format_of(artifact.format).needs_device:
            apart.setdefault(runtime, []).append(label)
        else:
            results[label] = _replay(folder, label, manifest)
    for labels in apart.values():
        results |= _in_another_process(folder, labels)
    return {label: results[label] for label in artifacts}


def _in_another_process(folder: Path, labels: list[str]) -> dict[str, Result]:
    """TensorFlow beside a caller's torchvision, or a mismatched Edge TPU library, crashes the process that loads it."""
    command = [sys.executable, "-P", "-m", __name__, str(folder.absolute()), *labels]
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}  # as in the build
    try:
        run = subprocess.run(
            command, capture_output=True, errors="replace", env=environment, timeout=_DEADLINE_SECONDS, check=True
        )
    except subprocess.TimeoutExpired:
        return dict.fromkeys(labels, ("failed", f"Its runtime was stopped after {_DEADLINE_SECONDS} s."))
    except subprocess.CalledProcessError as error:
        return dict.fromkeys(
            labels, ("failed", f"Its runtime ended with the exit status {error.returncode}: {error.stderr[-300:]}")
        )
    return {label: (status, text) for label, (status, text) in json.loads(run.stdout.splitlines()[-1]).items()}


def _replay(folder: Path, label: str, manifest: Manifest) -> Result:
    artifact = dict(manifest.each_artifact())[label]
    samples = artifact.golden.samples if artifact.golden else _in_output_folder(folder, label, artifact, manifest)
    if artifact.format == "edgetpu":
        from ...inference.runtimes.edgetpu import open_device

        if reason := open_device()[1]:
            return "not_run", reason
    try:
        with warnings.catch_warnings(action="ignore"):
            model = load(folder, label.removesuffix(TWIN_SUFFIX), twin=label.endswith(TWIN_SUFFIX))
        return _on_golden(folder, model, artifact, samples) if samples else _on_noise(model)
    except NotRunnable as error:
        return "not_run", str(error)
    except Exception as error:  # each runtime has error types of its own
        return "failed", f"{artifact.path} does not run: {' '.join(str(error).split())[:300]}"


def _in_output_folder(folder: Path, label: str, artifact: Artifact, manifest: Manifest) -> list[GoldenSample]:
    """Its one sample, unless the folder was copied without it, or the build left no errors to set a tolerance."""
    sample = golden_sample(0, label, artifact.contract)
    names = (*sample.inputs, *sample.outputs)
    is_whole = all(name in manifest.other_files and (folder / name).is_file() for name in names)
    return [sample] if is_whole and artifact.verification.outputs else []


def _on_golden(folder: Path, model: Model, artifact: Artifact, samples: list[GoldenSample]) -> Result:
    golden = [[np.load(folder / name) for name in sample.outputs] for sample in samples]
    replayed = [model.run([np.load(folder / name) for name in sample.inputs]) for sample in samples]
    tolerances = artifact.verification.outputs, artifact.golden_spread
    if problems := list(drift_problems(golden, replayed, model.contract.source_outputs, *tolerances)):
        return "failed", f"{artifact.path}: {' '.join(problems)}"
    is_same = all(all(map(np.array_equal, want, have)) for want, have in zip(golden, replayed, strict=True))
    count = f"{len(samples)} golden sample{'s' * (len(samples) > 1)}"
    return (
        "passed",
        f"{count}: its outputs are {'identical to' if is_same else 'within tolerance of'} the stored ones.",
    )


def _on_noise(model: Model) -> Result:
    outputs = model.run(noise(model.contract.inputs, seed=0))
    for tensor, output in zip(model.contract.source_outputs, outputs, strict=True):
        if not tensor.varies and list(output.shape) != tensor.shape:
            return "failed", f"{tensor.name} has the shape {list(output.shape)}, not {tensor.shape}."
    return (
        "passed",
        "It runs, and its outputs have the expected shapes. There are no golden samples to compare values with.",
    )


if __name__ == "__main__":
    place = Path(sys.argv[1])
    print("\n" + json.dumps({name: _replay(place, name, read_manifest(place)) for name in sys.argv[2:]}))
