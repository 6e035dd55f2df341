"""Why a file failed, and what to try next. The report and the terminal's error both take it from here."""

from typing import NamedTuple

from ...records.contract import HeadForm, Task
from ...records.figures import format_metric, metric_name
from ...records.files import plain
from ...records.manifest import Artifact, Manifest
from ...records.quantization import LARGEST_BUDGET, Granularity, Quant, WeightRounding
from ...records.verdict import DeviceVerdict, VerdictCheck
from .checks import failed_checks

EXPLAIN = "edgebake explain ."  # as it is typed in the folder that the report lies in
_ENOUGH_FOR_RANGES = 100
_MORE_WORK = 4  # times the budget that the search had
_NOT_ABOUT_ERROR = ("mapped_share", "compile", "gate.max.latency_ms", "arena", "flash", "tflite_micro")


class Step(NamedTuple):
    text: str
    code: str = ""  # an override or a command, which completes the text

    def __str__(self) -> str:
        return f"{self.text}: {self.code}" if self.code else f"{self.text}."


class Failure(NamedTuple):
    cause: str
    others: list[str]  # a check stands for its worst output alone, and these are the messages about the rest
    steps: list[Step]  # the most promising first


def diagnose(manifest: Manifest, target: str) -> Failure:
    verdict = manifest.artifacts[target].verification
    failed = failed_checks(verdict)
    others = [text for text in verdict.failures if text not in [check.reason for check in failed]]
    cause, steps = _cause_and_steps(manifest, target, failed)
    if known := manifest.artifacts[target].contract.wrong_node:
        cause = f"{cause} {known}"
    return Failure(cause, others, steps)


def _cause_and_steps(manifest: Manifest, target: str, failed: list[VerdictCheck]) -> tuple[str, list[Step]]:
    artifact = manifest.artifacts[target]
    verdict = artifact.verification
    kinds = {check.kind for check in failed}
    if beyond := _beyond_the_original(artifact, failed):
        return beyond, [
            Step("Check the labels and the preprocessing. If both are right, lower the limit or train a better model")
        ]
    if verdict.device and failed and all(check.is_on_board for check in failed):
        return _for_board(artifact, verdict.device, kinds)
    if artifact.scored:
        steps = [
            Step("Check the notes on how the file was read. If its inputs were misread, it only seems to lose accuracy")
        ]
        steps.append(Step("Let edgebake make the file, with the same overrides", "edgebake build"))
        return "Another tool made this file, and it misses these limits.", steps
    if verdict.diverged_at not in (None, target):
        cause = (
            f"The float model is already wrong: it first differs from the original at the step '{verdict.diverged_at}'."
        )
        return cause, _for_conversion(str(verdict.diverged_at), artifact)
    steps = _for_device(kinds)
    if kinds and kinds <= set(_NOT_ABOUT_ERROR):
        return "It is too slow." if kinds == {"gate.max.latency_ms"} else "It does not fit the device.", steps
    if artifact.quantization:
        cause, steps = "Quantization lost too much accuracy.", _for_quantization(manifest, artifact, kinds) + steps
    else:
        cause = f"The conversion to {target} changed the outputs too much."
        is_exact = any(check.kind == "max_error" for check in verdict.checks)
        wider = Step("Keep the weights in full precision", "targets=[tflite_fp32]")
        steps += _for_conversion(target, artifact) if is_exact else [wider]
    if kinds and all(kind.startswith("gate.") for kind in kinds):
        steps.append(Step(f"If this result is good enough for your product, loosen {' and '.join(sorted(kinds))}"))
    return cause, steps


def failure_message(manifest: Manifest, target: str) -> str:
    """Returns the cause, the first failed checks and the first remedy, on one line."""
    cause, others, steps = diagnose(manifest, target)
    reasons = [str(check.reason) for check in failed_checks(manifest.artifacts[target].verification)]
    found = list(dict.fromkeys(reasons + others))[:3]
    return " ".join([f"{target} failed its checks.", cause, *found, *map(str, steps[:1])])


def quantization_settings(artifact: Artifact) -> dict[str, str]:
    """Returns what the quantizer used, whether the recipe or the search chose it."""
    if not (used := artifact.quantization):
        return {}
    chosen = {key: value for key, value in plain(used).items() if key not in ("attempts", "plan") and value != []}
    steps = ", ".join(map(str, used.plan.steps)) if used.plan else ""
    return {key.replace("_", " "): _setting(value) for key, value in chosen.items()} | {"the search's steps": steps}


def stated_settings(quant: Quant) -> list[str]:
    """Returns the keys of `quant` that the recipe moved from their defaults, as overrides."""
    defaults = plain(Quant())
    return [f"quant.{key}={_setting(value)}" for key, value in plain(quant).items() if value != defaults.get(key)]


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_setting, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_setting(item)}' for key, item in value.items())}}}"
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)


def _beyond_the_original(artifact: Artifact, failed: list[VerdictCheck]) -> str | None:
    """No export can meet a limit that the original misses."""
    sets = artifact.verification.sets
    for check in (check for check in failed if check.kind.startswith(("gate.min.", "gate.max."))):
        measured = sets.get(check.name.partition("@")[2]) or next(iter(sets.values()), None)
        metric = measured.metrics.get(name := check.kind.split(".", 2)[2]) if measured else None
        if metric and metric.reference is not None and check.limit is not None:
            gap = metric.reference - check.limit
            if gap > 0 if check.is_ceiling else gap < 0:
                score = format_metric(name, metric.reference)
                return f"The original misses {check.kind} too: its {metric_name(name)} is {score}."
    return None


def _for_conversion(stage: str, artifact: Artifact) -> list[Step]:
    if (conversion := artifact.contract.conversion) and conversion["method"] == "reader":
        return [
            Step(
                "End the model before any top-k, argmax or NMS, where rounding can change the order of the results",
                "model.outputs=[NAME]",
            )
        ]
    if stage == "head patch":
        return [Step("Leave the model's head as it is", "head=original")]
    if stage == "onnx":
        return [
            Step(
                "Look for a TracerWarning in logs/export.log. Also check the model for randomness or state, "
                "and your onnx.rewrites"
            )
        ]
    return [
        Step(
            "If a warning names a node, replace it in the model. Otherwise try the other converter",
            "convert.method=onnx2tf",
        )
    ]


def _for_board(artifact: Artifact, device: DeviceVerdict, kinds: set[str]) -> tuple[str, list[Step]]:
    runtime = device.runtime or {}
    if "loads" in kinds:
        release = ".".join(runtime["version"].split(".")[:2]) if runtime["name"] != "ai-edge-litert" else "RELEASE"
        return "The board cannot load it.", [
            Step("Build it for the board's runtime", f"tflite.oldest_runtime={release}")
        ]
    steps = [Step(f"Try another release of the board's interpreter, which is {runtime['name']} {runtime['version']}")]
    steps.append(Step("If it misses only narrowly, let the quantizer search for longer", _larger_budget(artifact)))
    return "It fails only on the board, whose runtime gives other results than this machine's.", steps


def _larger_budget(artifact: Artifact) -> str:
    plan = artifact.quantization.plan if artifact.quantization else None
    budget = plan.settings.get("budget", Quant.budget) if plan else Quant.budget
    return f"quant.budget={min(_MORE_WORK * budget, LARGEST_BUDGET):g}"


def _for_device(kinds: set[str]) -> list[Step]:
    steps = {
        "mapped_share": Step("Replace the ops that stay on the CPU. The report lists them under Device fit"),
        "gate.max.latency_ms": Step("To save time, use a smaller input or a smaller model"),
        "arena": Step("To shrink the arena, use a smaller input, or fewer channels in the first layers"),
        "flash": Step(
            "To save flash, use a smaller model, or one weight scale for each layer", "quant.granularity=tensor"
        ),
        "tflite_micro": Step("Replace the ops that TFLite Micro refuses, or computes in another way"),
    }
    return [step for kind, step in steps.items() if kind in kinds]


def _for_quantization(manifest: Manifest, artifact: Artifact, kinds: set[str]) -> list[Step]:
    used, calibration, steps = artifact.quantization, manifest.calibration, []
    assert used
    has_float = not artifact.mapping and not artifact.micro  # an NPU has none, and a microcontroller's is slow
    has_one_unit = artifact.contract.task == Task.classify and not artifact.contract.task_is_guess
    if "shared_scale" in kinds or ("dead_channels" in kinds and not has_one_unit):
        can_cut = manifest.consumer == "generic" and artifact.contract.head != HeadForm.raw
        steps += [Step("End the file before its decoding, so that each output has its own scale", "head=raw")] * can_cut
        steps += [Step("Decode in float, inside the file", "quant.float_tail=true")] * (not used.float_tail)
    if calibration and calibration.sample_data:
        steps.append(Step("Calibrate on your own samples", "calibration.path=FOLDER"))
    if used.granularity == Granularity.tensor:
        steps.append(Step("Give each channel of the weights its own scale", "quant.granularity=channel"))
    if used.rounding == WeightRounding.nearest:
        steps.append(
            Step(
                "Switch on the search for better settings, and adaptive rounding",
                "quant.search=true quant.rounding=adaptive",
            )
        )
    if has_float and not used.mixed:
        steps.append(
            Step("If the file is for a CPU, let its most sensitive layers compute in float", "quant.mixed=true")
        )
    if not has_float and not used.doubled_tensors:
        steps.append(
            Step("Duplicate a few early channels, which halves their rounding step", "quant.double_channels=true")
        )
    if calibration and not calibration.sample_data and calibration.samples < _ENOUGH_FOR_RANGES:
        steps.append(
            Step(f"Calibrate on {_ENOUGH_FOR_RANGES} real samples or more. This build used {calibration.samples}")
        )
    if used.attempts:
        steps.append(Step("Let the quantizer search for longer", _larger_budget(artifact)))
    steps.append(Step("Find the layers that lose most accuracy, by running explain on the output folder", EXPLAIN))
    if "gate.keep_each" in kinds:
        steps.insert(0, Step("Add samples of the classes that fail to calibration.path"))
    if any(kind == "gate.keep" or kind.startswith("gate.min.") for kind in kinds):
        steps.append(
            Step("Search for settings that meet your floor, by giving the same overrides to tune", "edgebake tune")
        )
    return steps
