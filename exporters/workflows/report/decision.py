"""Whether to ship a build, and which of its files. The report, the terminal and the model card all say this."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from ...planner.consumer import find_consumer
from ...records.baseline import BaselineComparison, Outcome
from ...records.errors import InputError
from ...records.figures import format_amount, format_limit, metric_name
from ...records.manifest import Artifact, Manifest, Status
from ...records.verdict import CheckResult, Verdict, VerdictCheck, VerdictStatus, judged_parts
from .accuracy import accuracy
from .checks import failed_checks, read_check

Shipping = StrEnum("Shipping", "yes no_floor unproven no")
_HEADLINES = {
    Shipping.yes: "Ready to ship",
    Shipping.no_floor: "Passed, but no accuracy floor is set",
    Shipping.unproven: "Not proven yet",
    Shipping.no: "Do not ship",
}
# Without a floor, a smaller file is preferred only if it loses less than this share of the accuracy,
# or, where no such share is known, if its error lies this far below the signal.
_SLIGHT_LOSS, _SLIGHT_ERROR_DB = 0.01, 40
_COSTS = ("gate.max.latency_ms",)  # these limits of the user's say nothing about accuracy


_NONE_PASSED = "No file has passed its checks."


class Decision(Struct, frozen=True):
    shipping: Shipping
    reason: str
    target: str | None = None  # the best of those that were run and passed
    file: str | None = None  # that target's
    choice: str = _NONE_PASSED  # why the offered file is the best
    to_try: str | None = None  # if none passed, the best of those that failed no check

    @property
    def offered(self) -> str | None:
        """The target whose file the report and the terminal point to."""
        return self.target or self.to_try

    @property
    def file_label(self) -> str:
        if self.to_try:
            return "File to try"
        is_refused = self.shipping in (Shipping.unproven, Shipping.no)
        return "Best passing file" if is_refused and self.target else "File to take"

    @property
    def may_ship(self) -> bool:
        return self.shipping == Shipping.yes

    @property
    def headline(self) -> str:
        return _HEADLINES[self.shipping]

    @property
    def sentence(self) -> str:
        """All of it on one line."""
        verb = "Take" if self.may_ship else "The best file that passed is"
        return f"{self.headline}. {self.reason}" + f" {verb} {self.file}." * bool(self.file)


def decide(manifest: Manifest, refusals: Sequence[str] = ()) -> Decision:
    """Says "ship" only if every file was run and passed, the user's own floor was met, and nothing refuses it.

    `refusals` are the messages of whatever keeps this build from being released, beyond what its manifest holds.
    """
    target, choice = _best_file(manifest)
    shipping, reason = _objection(manifest, refusals) or _against_floor(manifest, target)
    if simulated := [artifact.path for artifact in manifest.artifacts.values() if artifact.verification.simulator]:
        reason += f" Only a simulator has run {listed(simulated)}."
    if not target and shipping == Shipping.unproven and (to_try := _best_unverified(manifest)):
        return Decision(shipping, reason, choice=to_try[1], to_try=to_try[0])
    return Decision(shipping, reason, target, manifest.artifacts[target].path if target else None, choice)


def without_build(status: str) -> Decision:
    """The decision on a sweep or a search that has no build to show."""
    reason = "None of the builds met its limits." if status == Status.failed else "Nothing could be built."
    return Decision(Shipping.no, reason)


def standing(artifact: Artifact) -> str:
    """Returns the verdict's status, or "not_compiled" for an NPU's file that passed only as a file for the CPU."""
    verdict = artifact.verification
    is_uncompiled = any(check.kind == "compile" for check in verdict.skipped)
    return "not_compiled" if is_uncompiled and verdict.status == VerdictStatus.passed else verdict.status


def refused_targets(manifest: Manifest) -> set[str]:
    """Returns the targets that the comparison with the baseline refuses."""
    return {check.name.split()[0] for check in manifest.baseline.refusals} if manifest.baseline else set()


def own_floors(verdict: Verdict) -> list[VerdictCheck]:
    """Returns the checks of the user's own limits on accuracy."""
    return [check for check in verdict.checks if check.kind.startswith("gate.") and check.kind not in _COSTS]


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _objection(manifest: Manifest, refusals: Sequence[str]) -> tuple[Shipping, str] | None:
    def files(status: str) -> list[str]:
        return [artifact.path for artifact in manifest.artifacts.values() if standing(artifact) == status]

    def were(names: list[str]) -> str:
        return f"{listed(names)} {'was' if len(names) == 1 else 'were'}"

    if manifest.status in (Status.error, Status.invalid):
        missing = f", so {were(manifest.not_built)} not built" if manifest.not_built else ""
        return Shipping.no, f"A stage failed{missing}."
    if failed := [artifact for artifact in manifest.artifacts.values() if artifact.verification.has_failed]:
        others = listed([artifact.path for artifact in failed[1:]])
        return Shipping.no, _first_failure(failed[0]) + f" {others} failed too." * bool(others)
    baseline = manifest.baseline
    if baseline and baseline.refusals:
        return Shipping.no, _baseline_refusal(manifest, baseline)
    if refusals:
        return Shipping.no, "The release was refused."
    lacks = {VerdictStatus.not_run: "not run", "not_compiled": "not compiled for the NPU"}
    reasons = [f"{were(names)} {lack}." for status, lack in lacks.items() if (names := files(status))]
    if unverified := files(VerdictStatus.unverified):
        is_all = len(unverified) == len(manifest.artifacts) > 1
        subject = f"all {len(unverified)} files" if is_all and len(unverified) > 2 else listed(unverified)
        reasons.append(f"No check failed, but {subject} {'is' if len(unverified) == 1 else 'are'} unverified.")
    if baseline and baseline.doubts:
        reasons.append(f"The comparison with {baseline.title} is undecided.")
    if manifest.status == Status.failed:
        return Shipping.no, "The build failed a check."
    if manifest.status == Status.unverified and not reasons:
        reasons.append("The build is unverified.")
    return (Shipping.unproven, " ".join(reasons)) if reasons else None


def _first_failure(artifact: Artifact) -> str:
    check = next(map(read_check, failed_checks(artifact.verification)), None)
    if not check or not check.miss:
        return f"{artifact.path} failed a check."
    title = check.title[0].lower() + check.title[1:] if check.title[1:2].islower() else check.title
    needed = "is allowed" if check.limit.startswith("at most") else f"is needed ({check.miss} short)"
    limit = "none" if check.limit == "at most 0" else check.limit
    return f"{artifact.path} failed on {title}: {check.value}, where {limit} {needed}."


def _baseline_refusal(manifest: Manifest, baseline: BaselineComparison) -> str:
    """Names the first loss that was refused, or else the checks."""
    for target, compared in baseline.artifacts.items():
        start = f"Against {baseline.title}, {manifest.artifacts[target].path} loses"
        for found in compared.sets.values():
            losses = [(name, metric_name(name), own) for name, own in found.metrics.items()]
            losses += [("top1", f"the class {own.name}", own) for own in found.classes]  # each is a share, as that is
            for name, what, own in losses:
                if own.outcome == Outcome.failed:
                    return f"{start} {format_amount(name, -own.change)} on {what}."
    return f"The comparison with {baseline.title} refuses it: {listed([check.name for check in baseline.refusals])}."


def _against_floor(manifest: Manifest, target: str | None) -> tuple[Shipping, str]:
    floors = own_floors(manifest.artifacts[target].verification) if target else []
    if met := {check.kind: check for check in floors if check.status == CheckResult.passed}:
        names = [
            f"{kind} ({format_limit(check.limit)})" if kind.startswith("gate.keep") and check.limit else kind
            for kind, check in met.items()
        ]
        held = f" It holds up against {manifest.baseline.title}." if manifest.baseline else ""
        return Shipping.yes, f"Every file was run, passed its checks, and met your {listed(names)}.{held}"
    verdicts = [artifact.verification for artifact in manifest.artifacts.values()]
    ratio = next((name for v in verdicts for name in list(v.metrics)[:1] if name.endswith("_db")), None)
    example = f"gate.min.{ratio}=30" if ratio else "gate.keep=0.98"
    return Shipping.no_floor, f"Say how much accuracy you need, such as with {example}."


def _best_file(manifest: Manifest) -> tuple[str | None, str]:
    """Of the files that were run and passed, the smallest that is accurate enough, and why it was chosen."""
    refused = refused_targets(manifest)
    sound = {name: a for name, a in manifest.artifacts.items() if standing(a) == "passed" and name not in refused}
    if refused and len(sound) < 2:
        subject = "It is the only file that" if sound else "No file both"
        return next(iter(sound), None), f"{subject} passed and held up against the baseline."
    if len(sound) < 2:
        others = "the only file that passed its checks" if len(manifest.artifacts) > 1 else "the build's only file"
        return next(iter(sound), None), f"It is {others}." if sound else _NONE_PASSED
    return _best_of(sound, manifest.consumer)


def _best_unverified(manifest: Manifest) -> tuple[str, str] | None:
    """Makes the same choice among the files that were run and failed no check, or else names one for an NPU."""
    open_ones = {name: a for name, a in manifest.artifacts.items() if standing(a) == VerdictStatus.unverified}
    if not open_ones:
        compiled = (name for name, a in manifest.artifacts.items() if a.twin and standing(a) == VerdictStatus.not_run)
        return next(((name, "Only your device can run it.") for name in compiled), None)
    if len(open_ones) < 2:
        return next(((name, "It is the only file that could be checked.") for name in open_ones), None)
    return _best_of(open_ones, manifest.consumer, " on these samples")


def _best_of(sound: dict[str, Artifact], consumer: str, caveat: str = "") -> tuple[str, str]:
    loaded = {name: sound[name] for name in _loaded_by(consumer) if name in sound}
    sound, among = (loaded, f" for {consumer}") if 0 < len(loaded) < len(sound) else (sound, "")
    if enough := [name for name, artifact in sound.items() if own_floors(artifact.verification)]:
        why = f"that meets your accuracy floor{caveat}"
    elif enough := [name for name, artifact in sound.items() if _loses_little(artifact.verification)]:
        why = f"that loses almost no accuracy{caveat}"
    else:
        best = max(sound, key=lambda name: (*_fidelity(sound[name].verification), -sound[name].size))
        return best, f"It is the most accurate file{among}{caveat or ' that passed'}."
    # Someone who builds for an NPU or for TFLite wants that file, and the others as steps towards it.
    best = min(enough, key=lambda name: (not sound[name].twin, not sound[name].graph, sound[name].size))
    if sound[best].twin:
        return best, f"It is the file for the NPU, and one {why}."
    is_smallest = sound[best].size == min(sound[name].size for name in enough)
    return best, f"It is the smallest {'' if is_smallest else 'TFLite '}file{among} {why}."


def _loaded_by(consumer: str) -> tuple[str, ...]:
    try:
        return find_consumer(consumer).loads
    except InputError:  # someone else's folder may name a plugin that is not installed here
        return ()


def _fidelity(verdict: Verdict) -> tuple[float, float]:
    """The share of the accuracy that is kept, and the lowest SQNR."""
    return accuracy(verdict).kept or 0, min((part.sqnr_db for part in judged_parts(verdict.outputs)), default=0)


def _loses_little(verdict: Verdict) -> bool:
    """A share counts by the lower end of its interval, since few samples can hide a loss."""
    found = accuracy(verdict)
    least = min(found.bounds or [found.kept or 0])
    return least >= 1 - _SLIGHT_LOSS or _fidelity(verdict)[1] >= _SLIGHT_ERROR_DB
