"""What a reader came for: may I ship this, what accuracy was kept, and how do I run it."""

from typing import NamedTuple

from ...planner.consumer import find_consumer
from ...records.manifest import SCRIPT, Artifact, Manifest, Status
from ...records.verdict import AGREEMENT, Verdict
from .figures import error_figures, format_metric, main_metric, own_metrics

_ANSWERS = {
    Status.passed: ("Passed: you may ship this", "Every file was run, compared with the original, and met its gates."),
    Status.unverified: ("Built, but unverified", "No check failed, but not every file is proven. The notes say why."),
    Status.failed: ("A gate failed", "Do not ship a file that is marked as failed."),
    Status.error: ("A stage failed", "Not everything was built."),
    Status.invalid: ("Nothing could be built", "The recipe or its input cannot be used."),
}


class Answer(NamedTuple):
    short: str
    detail: str


def may_ship(status: str) -> Answer:
    return Answer(*_ANSWERS[Status(status)])


def accuracy(verdict: Verdict) -> Answer:
    if not (found := main_metric(verdict)):
        error, ratio = error_figures(verdict)
        return Answer(f"{ratio} SQNR", f"max error {error} of the range") if ratio else Answer("not measured", "")
    name, metric = found
    value, samples = format_metric(name, metric.value), f"{verdict.samples} samples"
    own = "".join(f"; {key} {format_metric(key, score)}" for key, score in own_metrics(verdict).items() if key != name)
    if name.startswith(AGREEMENT):
        unit = " dB" * name.endswith("_db")
        return Answer(value + unit, f"{name} with the original, on {samples}{own}")
    original = "" if metric.reference is None else f", the original's {format_metric(name, metric.reference)}"
    return Answer(
        value if metric.kept is None else f"{metric.kept:.1%}", f"{name} {value}{original}, on {samples}{own}"
    )


def main_target(manifest: Manifest) -> str | None:
    """The one most likely to be deployed: of those that did not fail, the smallest for an NPU, or else for TFLite."""
    sound = {name: artifact for name, artifact in manifest.artifacts.items() if not artifact.verification.has_failed}
    return min(sound, key=lambda name: (not sound[name].twin, not sound[name].graph, sound[name].size), default=None)


def ways_to_run(manifest: Manifest, target: str, folder: str, has_script: bool) -> list[Answer]:
    """Each is a sentence, and the code that it introduces, if any."""
    artifact, consumer, ways = manifest.artifacts[target], find_consumer(manifest.consumer), []
    if consumer.usage and target in consumer.loads:
        ways.append(Answer(consumer.usage.format(file=artifact.path, stem=artifact.path.rpartition(".")[0]), ""))
    on_cpu = artifact.twin or artifact
    if has_script and on_cpu.format == "tflite":
        needs = "On the device, with NumPy, Pillow and a TFLite interpreter:"
        ways.append(Answer(needs, _command(artifact if artifact.format == "edgetpu" else on_cpu)))
    call = 'predict("photo.jpg")' if _takes_picture(artifact) else "run(inputs)"
    own = (artifact.contract.decoder or {}).get("function")
    options = ", twin=True" * bool(artifact.twin) + (f", decoder={own}" if own else "")
    code = f'import edgebake\n\nmodel = edgebake.load("{folder}", "{target}"{options})\nmodel.{call}'
    return [*ways, Answer("With edgebake:", code)]


def _takes_picture(artifact: Artifact) -> bool:
    return bool(artifact.contract.preprocessing) and len(artifact.contract.inputs) == 1


def _command(artifact: Artifact) -> str:
    arrays = [f"input_{position}.npy" for position in range(len(artifact.contract.inputs))]
    words = ["python", SCRIPT, artifact.path, *(["photo.jpg"] if _takes_picture(artifact) else arrays)]
    own = _takes_picture(artifact) and (artifact.contract.decoder or {}).get("function")
    return " ".join(
        [*words, *["--edgetpu"] * (artifact.format == "edgetpu"), *[f"--decoder FILE.py:{own}"] * bool(own)]
    )
