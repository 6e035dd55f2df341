"""How far a build is from the floors that the recipe's gate sets."""

from dataclasses import dataclass

from ...config.sections import Gate
from ...records.verdict import AGREEMENT, LATENCY_GATE, Verdict

_INTERVAL_IN_ERRORS = 1.96


@dataclass(frozen=True)
class Standing:
    metric: str
    text: str
    slack: float  # above the floor, as a share of it; negative below it
    error: float  # the standard error of `slack`


def standings(verdict: Verdict, gate: Gate) -> list[Standing]:
    """One for each limit on accuracy on each evaluation set, or none if one of them could not be measured."""
    found = []
    for set_name, measured in verdict.sets.items():
        metrics = measured.metrics
        checks = [(name, "value", "interval", floor) for name, floor in gate.min.items()]
        if gate.keep is not None:
            name = gate.metric or next(iter(metrics))
            checks.append((name if name in metrics else AGREEMENT + name, "kept", "kept_interval", gate.keep))
        for name, field, spread, floor in checks:
            if (value := getattr(metrics[name], field)) is None:
                return []
            low, scale = (getattr(metrics[name], spread) or [value])[0], abs(floor) or 1
            text = f"{name} keeps {value:.1%} of the original's" if field == "kept" else f"{name} is {value:.4g}"
            text += f" on {set_name}" * (len(verdict.sets) > 1)
            text += f" (floor {floor:.1%})" if field == "kept" else f" (floor {floor:g})"
            # Where all samples agree, resampling shows no spread, though the next one might have differed.
            error = (value - low) / _INTERVAL_IN_ERRORS or abs(value) / max(metrics[name].support, 1)
            found.append(Standing(name, text, (value - floor) / scale, error / scale))
    for check in (check for check in verdict.checks if check.kind != LATENCY_GATE):
        is_own = check.kind.startswith(("gate.max.", "gate.keep_each"))
        if is_own and check.value is not None and check.limit is not None:
            scale, sign = abs(check.limit) or 1, -1 if check.is_ceiling else 1
            error = max(sign * (check.value - end) for end in check.interval or [check.value]) / _INTERVAL_IN_ERRORS
            text = f"the figure for {check.name} is {check.value:.4g} (limit {check.limit:g})"
            found.append(Standing(check.metric or "", text, sign * (check.value - check.limit) / scale, error / scale))
    return found
