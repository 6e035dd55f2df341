"""How to run each file of a build."""

import json
from typing import NamedTuple

from ...config.plugins import plugins
from ...planner.consumer import find_consumer
from ...records.manifest import SCRIPT, Artifact, Manifest
from ...records.shells import join_command

_ON_ETHOS_U = "On the board: link {file} into firmware with TFLite Micro and its Ethos-U kernel. No computer runs it."


class Way(NamedTuple):
    sentence: str
    code: str = ""  # that the sentence introduces


def ways_to_run(manifest: Manifest, target: str, folder: str, has_script: bool) -> list[Way]:
    """Lists the most direct way first. One that runs an NPU file's CPU twin says so."""
    artifact, consumer, ways = manifest.artifacts[target], find_consumer(manifest.consumer), []
    libraries = "NumPy, Pillow" + ", tokenizers" * bool(artifact.contract.text)
    libraries += ", soundfile, soxr" * bool(artifact.contract.audio)
    if consumer.usage and target in consumer.loads:
        named = next((name for name in artifact.files if name.endswith(".h")), artifact.path)  # C files have their own
        ways.append(Way(consumer.usage.format(file=artifact.path, stem=named.rpartition(".")[0])))
    elif artifact.format == "vela":
        ways.append(Way(_ON_ETHOS_U.format(file=artifact.path)))
    elif (kind := plugins("target").get(target)) and kind.usage:
        ways.append(Way(kind.usage.format(file=artifact.path)))
    if has_script and artifact.format == "tflite":
        ways.append(Way(f"With {libraries} and a TFLite interpreter:", _command(artifact)))
    elif artifact.edgetpu and len(artifact.edgetpu["segments"]) > 1:
        ways.append(Way("On the Edge TPUs: load the segments in order, with libcoral's pipelined model runner."))
    elif has_script and artifact.format == "edgetpu":
        ways.append(Way(f"With an Edge TPU, {libraries} and a TFLite interpreter:", _command(artifact)))
    if not (twin := artifact.twin):
        return [*ways, Way("With edgebake:", _python(artifact, target, folder))]
    code = _command(twin) if has_script and twin.format == "tflite" else _python(artifact, target, folder)
    return [*ways, Way(f"Without the NPU, run its CPU twin, {twin.path}:", code)]


def _sample(artifact: Artifact) -> str | None:
    """Returns an example of what `predict` takes, if the model has one."""
    contract = artifact.contract
    if contract.text or contract.audio:
        return "Your text." if contract.text else "sound.wav"
    return "photo.jpg" if contract.preprocessing and len(contract.inputs) == 1 else None


def _python(artifact: Artifact, target: str, folder: str) -> str:
    call = f'predict("{sample}")' if (sample := _sample(artifact)) else "run(inputs)"
    own = (artifact.contract.decoder or {}).get("function")
    arguments = ", ".join(json.dumps(text, ensure_ascii=False) for text in (folder, target))
    arguments += ", twin=True" * bool(artifact.twin) + (f", decoder={own}" if own else "")
    return f"import edgebake\n\nmodel = edgebake.load({arguments})\nmodel.{call}"


def _command(artifact: Artifact) -> str:
    arrays = [f"input_{position}.npy" for position in range(len(artifact.contract.inputs))]
    words = ["python", SCRIPT, artifact.path, *([sample] if (sample := _sample(artifact)) else arrays)]
    words += ["--edgetpu"] * (artifact.format == "edgetpu")
    own = sample and (artifact.contract.decoder or {}).get("function")
    return join_command([*words, *["--decoder", f"FILE.py:{own}"] * bool(own)])
