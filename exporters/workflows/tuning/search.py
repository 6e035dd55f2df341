"""Which candidates are tried, and which one wins."""

import math
from dataclasses import replace

from ...config.schema import HeadSetting
from ...config.sections import Tune
from ...records.quantization import RangeMethod
from .trials import Candidate, Layer, Trial, Trials

_TIES = {"size": 1.01, "latency": 1.1}
_MOST_REPEATS = 50
_FOR_LAYERS = 10  # trials that are kept for finding which layers to take to float
RAW_HEAD = "head=raw"  # every other remedy is a key of `quant` to switch on


def search(
    trials: Trials, first: Candidate, heads: list[HeadSetting], settings: Tune, allows_float: bool, remedies: list[str]
) -> None:
    """All-integer builds come first: they are the cheapest, and a layer in float only adds to the cost."""
    trials.attempt([first, *(replace(first, method=method) for method in settings.methods)])
    if all(trial.error for trial in trials.done.values()):
        return
    trials.attempt(replace(closest(trials).candidate, head=head) for head in heads)
    if not allows_float or not settings.float_layers:
        if not _has_safe(trials):
            trials.attempt(Candidate(method, head) for head in heads for method in settings.methods)
        _add_remedies(trials, remedies, settings.trials)
        return
    _add_remedies(trials, remedies, settings.trials - _FOR_LAYERS)
    if _has_safe(trials, without="mixed") or trials.is_spent:
        return
    base = closest(trials).candidate
    base = replace(base, on=tuple(key for key in base.on if key != "mixed"))  # a few layers may do, and cost less
    layers = trials.ranked_layers(base)[: settings.float_layers]
    enough = _shortest_prefix(trials, base, layers)
    _add_remedies(trials, remedies, settings.trials)
    _sample(trials, base, layers[: max(4, 2 * enough)], settings)


def _add_remedies(trials: Trials, remedies: list[str], most_trials: int) -> None:
    """Each on top of the best so far, until one is safe."""
    for key in remedies:
        if (
            not _has_safe(trials)
            and len(trials.done) < most_trials
            and key not in (best := closest(trials).candidate).on
        ):
            trials.attempt(
                [replace(best, head=HeadSetting.raw) if key == RAW_HEAD else replace(best, on=(*best.on, key))]
            )


def winner(trials: Trials, objective: str) -> Trial | None:
    """The cheapest that is safe, and of those that cost about the same, the most accurate.

    The cheapest that only just passes would often have passed by chance, so with none safe, accuracy decides.
    """
    passing = [trial for trial in trials.done.values() if not trial.problems]
    if safe := [trial for trial in passing if trial.is_safe]:
        passing = [trial for trial in safe if trial.cost <= min(other.cost for other in safe) * _TIES[objective]]
    return max(passing, key=lambda trial: trial.slack, default=None)


def closest(trials: Trials) -> Trial:
    return max(trials.done.values(), key=lambda trial: (not trial.error, not trial.is_over_limit, trial.slack))


def _has_safe(trials: Trials, without: str = "") -> bool:
    return any(trial.is_safe and without not in trial.candidate.on for trial in trials.done.values())


def _shortest_prefix(trials: Trials, base: Candidate, layers: list[Layer]) -> int:
    """How many of the most sensitive layers have to stay in float: found by doubling, then by halving."""
    too_few, enough = 0, len(layers) + 1
    while too_few + 1 < enough and not trials.is_spent:
        count = min(2 * too_few or 1, len(layers)) if enough > len(layers) else (too_few + enough) // 2
        trials.attempt([candidate := replace(base, in_float=tuple(layers[:count]))])
        if (trial := trials.done.get(candidate)) and (trial.is_safe or trial.is_over_limit):
            enough = count
        else:
            too_few = count
    return enough


def _sample(trials: Trials, base: Candidate, layers: list[Layer], settings: Tune) -> None:
    """A sensitive layer may be a large one, and layers interact, so a sampler looks for a cheaper choice."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    methods = list(dict.fromkeys([base.method, *settings.methods]))
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=settings.seed, n_startup_trials=1))
    for known in trials.done:
        if (
            (known.head, known.on) == (base.head, base.on)
            and known.method in methods
            and set(known.in_float) <= set(layers)
        ):
            choices = {str(index): layer in known.in_float for index, layer in enumerate(layers)}
            study.enqueue_trial({"method": known.method, **choices})
    allowed_repeats = len(trials.done) + _MOST_REPEATS
    while allowed_repeats and not trials.is_spent:
        asked = study.ask()
        in_float = [layer for i, layer in enumerate(layers) if asked.suggest_categorical(str(i), [False, True])]
        method = RangeMethod(asked.suggest_categorical("method", methods))
        candidate = replace(base, method=method, in_float=tuple(in_float))
        allowed_repeats -= candidate in trials.done
        trials.attempt([candidate])
        if trial := trials.done.get(candidate):
            study.tell(asked, _loss(trial))


def _loss(trial: Trial) -> float:
    """The sampler goes by rank alone: safe trials by their cost, then the others by their accuracy."""
    return -1 / trial.cost if trial.is_safe else 2 + 4 * trial.is_over_limit - math.atan(trial.slack)
