"""Which builds are tried, and which one wins."""

from collections.abc import Collection, Iterator
from itertools import chain, islice

from ...config.schema import HeadSetting, Recipe
from ...planner.source import find_source
from ...planner.target import find_target
from .. import remedies
from ..remedies import Remedy
from .trials import Trial, Trials

_TIES = {"size": 1.01, "latency": 1.1}


def search(trials: Trials, recipe: Recipe, fixed: Collection[str]) -> None:
    """Adds one remedy at a time to the best trial so far: one for the limit that this trial misses.

    It leaves alone the `fixed` keys, which the user has set.
    """
    trials.attempt(Remedy(""))
    tried = list[Remedy]()  # for accuracy. Each gets one turn, so that the later ones get theirs

    def offers(base: Trial) -> Iterator[tuple[Trial, Remedy]]:
        if not base.artifact:
            return
        if base.exceeded or base.is_safe:
            costs = base.exceeded or [recipe.tune.objective]
            found = (each for cost in costs for each in remedies.cheaper(base.recipe, base.artifact, cost))
            taken = base.candidate.changes  # or else it would undo its own remedy
            yield from ((base, each) for each in found if not each.changes.keys() & {*fixed, *taken})
        else:
            found = (each for each in _for_accuracy(trials, base, fixed) if each not in tried)
            yield from (
                (base, each) for each in found if each.layers or not each.changes.keys() & base.candidate.changes
            )

    while not trials.is_spent:
        moves = (move for base in _bases(trials, recipe.tune.objective) for move in offers(base))
        if not (move := next((move for move in moves if not trials.has(move[0].candidate.then(move[1]))), None)):
            return
        base, remedy = move
        tried.append(remedy)
        trials.attempt(base.candidate.then(remedy))


def _bases(trials: Trials, objective: str) -> list[Trial]:
    """The trials that are worth improving. One within the limits is among them, even if another is closer."""
    if (best := winner(trials, objective)) and best.is_safe:
        return [best]
    within = [trial for trial in trials.done if not trial.exceeded]
    return [closest(trials.done), *([closest(within)] if within else [])]


def _for_accuracy(trials: Trials, base: Trial, fixed: Collection[str]) -> Iterator[Remedy]:
    """Those in integers come first, but leave half of the trials to those in float."""
    recipe, artifact, settings, found = base.recipe, base.artifact, base.recipe.tune, list[Remedy]()
    assert artifact
    if find_source(recipe).patches_head and (recipe.head, recipe.consumer) == ("auto", "generic"):
        found.append(Remedy("Decode inside the file", {"head": str(HeadSetting.normalized)}))
    found += [*remedies.in_integers(recipe, artifact), *remedies.rejected_steps(recipe, artifact)]
    found = [each for each in found if not each.changes.keys() & fixed]
    methods = [str(method) for method in dict.fromkeys(settings.methods) if method != recipe.quant.method]
    found += [Remedy(f"Choose ranges by {method}", {"quant.method": method}) for method in methods]
    if not settings.float_layers or any(find_target(name).is_npu for name in recipe.targets or []):
        return iter(found)

    def in_float() -> Iterator[Remedy]:
        if not recipe.quant.mixed and "quant.mixed" not in fixed:
            yield Remedy("Let the most sensitive layers compute in float", {"quant.mixed": True}, False)
        if (room := settings.float_layers - len(base.in_float)) > 0:
            yield from filter(None, [remedies.worst_in_float(recipe, artifact, trials.ranking(base), room)])

    return chain(islice(found, 0 if 2 * len(trials.done) > settings.trials else None), in_float(), found)


def winner(trials: Trials, objective: str) -> Trial | None:
    """The cheapest that is safe, and of those that cost about the same, the most accurate.

    The cheapest that only just passes would often have passed by chance, so with none safe, accuracy decides.
    """
    passing = [trial for trial in trials.done if not trial.problems]
    if safe := [trial for trial in passing if trial.is_safe]:
        passing = [trial for trial in safe if trial.cost <= min(other.cost for other in safe) * _TIES[objective]]
    return max(passing, key=lambda trial: trial.accuracy, default=None)


def closest(trials: list[Trial]) -> Trial:
    """The one that misses the floor and the limits by the least. Of those that miss none, the most accurate."""
    return max(trials, key=lambda trial: (not trial.error, -trial.shortfall, -len(trial.problems), trial.accuracy))
