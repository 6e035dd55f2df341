"""Holds the differences from a baseline to the limits of `release`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ....config.sections import Release
from ....records.baseline import (
    ArtifactComparison,
    BaselineCheck,
    CheckStatus,
    Difference,
    Method,
    Outcome,
    SetComparison,
)
from ....records.contract import Contract
from ....records.figures import format_amount, format_limit, format_metric
from ....records.manifest import Artifact
from ....records.verdict import AGREEMENT, F1, METRICS, MORE_SAMPLES, Metric, is_error, is_own_metric
from .interface import interface_changes, output_pins
from .wording import as_metric, describe

INAUDIBLE_DB = 80.0  # above it, a ratio measures only float rounding
_ROUNDING = 1e-9
_MOST_NAMED = 5
_WORST_FIRST: tuple[CheckStatus, ...] = ("failed", "not_run", "unverified", "passed")
Finding = tuple[CheckStatus, str]


def compared_metrics(task: str, metrics: Mapping[str, Metric]) -> list[str]:
    """Returns which of a verdict's metrics to compare: the main one first, and agreement only without labels."""
    measured = [name for name, metric in metrics.items() if metric.value is not None]
    known = [name for name in measured if not is_own_metric(name)]
    chosen = [name for name in known if not name.startswith(AGREEMENT)] or known
    order = {name: number for number, name in enumerate(METRICS.get(task, ()))}
    chosen.sort(key=lambda name: order.get(name.removeprefix(AGREEMENT), len(order)))
    return [*chosen, *filter(is_own_metric, measured)]


@dataclass(frozen=True)
class Gates:
    """The baseline's gates. They set each difference's limit and outcome, and turn those into checks."""

    limits: Release
    chosen_metric: str | None = None  # gate.metric

    def checks(
        self, target: str, old: Artifact, new: Artifact | None, found: ArtifactComparison | None, is_same_model: bool
    ) -> Iterator[BaselineCheck]:
        """Yields the checks of one of the baseline's targets."""
        yield BaselineCheck(f"{target} contract", *self._contract(old.contract, new.contract if new else None))
        if not new or not found:
            return
        yield BaselineCheck(f"{target} size", *self._size(found.old_size, found.new_size))
        findings = list(self._dropped(old, new, found))
        findings += [own for name, own_set in found.sets.items() for own in self._metrics(name, own_set, is_same_model)]
        if found.by_twin:
            findings.append(("passed", "The baseline's NPU file cannot run here, so its CPU twin was run."))
        yield _merged(f"{target} accuracy", findings or [("not_run", "There is no metric to compare.")])
        if by_class := [own for name, own_set in found.sets.items() for own in self._classes(name, own_set)]:
            yield _merged(f"{target} classes", by_class)

    def _contract(self, old: Contract, new: Contract | None) -> Finding:
        forms, scales = interface_changes(old, new) if new else (["It is no longer built."], [])
        changes = " ".join([*forms, *scales])
        if not changes:
            return "passed", "Its inputs and outputs fit the baseline's."
        if self.limits.allow_contract_change or (self.limits.allow_new_scales and not forms):
            return "passed", f"These changes are allowed by the recipe: {changes}"
        if forms or not new:
            return "failed", f"{changes} If you intend that, set release.allow_contract_change=true."
        pins = f" To keep the baseline's output scales, set {pins}." if (pins := output_pins(old, new)) else ""
        if pins and [(t.scale, t.zero_point) for t in old.inputs] != [(t.scale, t.zero_point) for t in new.inputs]:
            pins += " The inputs' scales follow the calibration data and quant.method."
        remedy = "If your application reads the scales from the file, set release.allow_new_scales=true."
        return "failed", f"{changes}{pins} {remedy}"

    def _size(self, old: int, new: int) -> Finding:
        stated, most = f"{old:,} -> {new:,} bytes ({new / max(old, 1) - 1:+.2%})", self.limits.max_size_growth
        if new > old * (1 + most):
            enough = (100 * (new - old) // max(old, 1) + 1) / 100
            remedy = f"If you intend that, set release.max_size_growth={enough:g}."
            return "failed", f"{stated}; release.max_size_growth allows a growth of {format_limit(most)}. {remedy}"
        return "passed", f"{stated}."

    def _gated(self, names: list[str]) -> list[str]:
        """An error has the outputs' unit, in which no limit is stated. R² stands for it."""
        also = (F1, "sdr_db", self.chosen_metric)
        chosen = (n for n in names if n == names[0] or n.removeprefix(AGREEMENT) in also or is_own_metric(n))
        return [name for name in chosen if not is_error(name)]

    def _dropped(self, old: Artifact, new: Artifact, found: ArtifactComparison) -> Iterator[Finding]:
        """To stop measuring something must not be a way past its gate."""
        for name, before in old.verification.sets.items() if old.contract.task == new.contract.task else ():
            now = new.verification.sets.get(name)
            measured = {key for key, metric in now.metrics.items() if metric.value is not None} if now else set()
            measured |= set(found.sets[name].metrics if name in found.sets else ())
            for metric in self._gated(compared_metrics(old.contract.task, before.metrics)):
                if not (measured if metric.startswith(AGREEMENT) else metric in measured):
                    yield (
                        "failed",
                        f"The baseline has {metric} on {name}, but this build did not measure it. "
                        "Give it the same evaluation data and labels.",
                    )

    def _metrics(self, name: str, found: SetComparison, is_same_model: bool) -> Iterator[Finding]:
        notes = " ".join(found.notes)
        if found.method == Method.none:
            yield "not_run", f"On {name}, there is no metric to compare. {notes}".strip()
            return
        for metric, difference in found.metrics.items():
            difference.limit = difference.outcome = None
            if metric not in self._gated(list(found.metrics)):
                continue
            stated = f"{metric} on {name}: {describe(metric, difference)}."
            if found.method == Method.unrelated:
                yield "unverified", stated
            else:
                yield self._judged(metric, difference, stated)
        if found.likeness and not is_same_model and all(metric.startswith(AGREEMENT) for metric in found.metrics):
            ((metric, value),) = found.likeness.items()
            if value < (INAUDIBLE_DB if metric.endswith("_db") else 1) - _ROUNDING:
                yield (
                    "unverified",
                    f"Measured against the baseline's predictions, {metric} is {format_metric(metric, value)}. "
                    "Without labels, that "
                    "does not say which of two models is better. Name labels with eval.labels=PATH.",
                )
        if notes:
            yield "passed", notes

    def _judged(self, metric: str, difference: Difference, stated: str) -> Finding:
        key = "max_db_loss" if metric.endswith("_db") else "max_accuracy_loss"
        limit = difference.limit = getattr(self.limits, key)
        allows = f"release.{key} allows a loss of {format_amount(metric, limit)}"
        if -difference.change <= limit + _ROUNDING:
            difference.outcome = Outcome.passed
            if difference.interval and -difference.interval[0] <= limit + _ROUNDING:
                return "passed", stated
            hidden = f"up to {format_amount(metric, -difference.interval[0])}" if difference.interval else "any size"
            return "passed", f"{stated} The samples are too few to rule out a loss of {hidden}."
        if difference.interval and difference.interval[1] < 0:
            difference.outcome = Outcome.failed
            return "failed", f"{stated} The loss is statistically significant, and {allows}."
        difference.outcome = Outcome.undecided
        return (
            "unverified",
            f"{stated} {allows}. The measured loss is larger, but with so few samples it may be chance. {MORE_SAMPLES}",
        )

    def _classes(self, name: str, found: SetComparison) -> Iterator[Finding]:
        """Training again moves the borders between like classes, so a class's whole interval has to miss its limit."""
        if not found.classes or not found.class_metric:
            return
        if found.method == Method.unrelated:
            found.classes.sort(key=lambda own: own.change)
            return
        for own in found.classes:
            own.limit = max(self.limits.max_class_loss * own.old, self.limits.max_accuracy_loss)
            is_shown = own.interval and -own.interval[1] > own.limit
            is_within = -own.change <= own.limit + _ROUNDING
            own.outcome = Outcome.passed if is_within else Outcome.failed if is_shown else Outcome.undecided
        found.classes.sort(key=lambda own: (own.outcome != Outcome.failed, not own.interval, own.change, own.number))
        metric, allows = found.class_metric, f"release.max_class_loss allows {format_limit(self.limits.max_class_loss)}"
        failed = [own for own in found.classes if own.outcome == Outcome.failed]
        for own in failed[:_MOST_NAMED]:
            yield "failed", f"{metric} of {own.name} on {name}: {describe(as_metric(metric), own)}."
        if failed:
            more = f"{len(failed) - _MOST_NAMED} more classes fail. " * (len(failed) > _MOST_NAMED)
            yield (
                "failed",
                f"{more}The loss is statistically significant, and {allows} of a class's {metric} to be lost.",
            )
            return
        large = sum(own.interval is not None for own in found.classes)
        if large:
            yield "passed", f"On {name}, no class is shown to lose more {metric} than allowed ({large} judged)."
        if small := len(found.classes) - large:
            yield (
                "passed",
                f"On {name}, {small} {'class has' if small == 1 else 'classes have'} too few samples to be judged.",
            )
        if open_ones := [own.name for own in found.classes if own.outcome == Outcome.undecided]:
            named = ", ".join(open_ones[:_MOST_NAMED]) + " and others" * (len(open_ones) > _MOST_NAMED)
            yield "passed", f"The loss is larger for {named}, but chance could explain that. {MORE_SAMPLES}"


def _merged(name: str, findings: list[Finding]) -> BaselineCheck:
    """A check that fails says only why."""
    status = min((status for status, _ in findings), key=_WORST_FIRST.index)
    return BaselineCheck(name, status, " ".join(text for own, text in findings if own == status or status != "failed"))
