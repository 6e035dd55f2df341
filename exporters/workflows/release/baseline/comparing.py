"""Compares two builds: runs what has to be run, and applies the gates."""

import copy
from collections.abc import Callable, Sequence

from ....engine.graph import Node, lineage
from ....engine.scheduler import Scheduler
from ....records.baseline import ArtifactComparison, BaselineComparison, Method, SetComparison
from ....records.files import digest_value
from ...output.redaction import without_folders
from .builds import Build
from .changes import describe_changes, is_same_data, is_same_model
from .gates import Gates
from .planning import EvaluationSet, Planned, Planner, is_same_file
from .stored import stored_comparison

_NO_DATA = "The evaluation data was not found. To compare sample by sample, add eval.path=PATH and eval.labels=PATH."
_OTHER_FORM = "The baseline has other inputs or outputs, so it cannot be scored on these samples."


class Comparer:
    """Compares every target of two builds. Without `sets`, it has only what the builds recorded."""

    def __init__(self, old: Build, new: Build, planner: Planner, sets: Sequence[EvaluationSet]) -> None:
        self._old, self._new, self._sets = old, new, [data.name for data in sets]
        self._changes = describe_changes(old, new)
        self._is_same_model = is_same_model(old, new, self._changes)
        self.targets = [target for target in old.manifest.artifacts if target in new.manifest.artifacts]
        self._planned = {
            (target, data.name): list(planner.comparisons(target, data, self._is_same_model))
            for target in self.targets
            for data in sets
        }

    @property
    def goals(self) -> list[Node]:
        """The stages to run before `result`."""
        return [way.node for ways in self._planned.values() for way in ways]

    def result(self, run: Scheduler, gates: Gates, hide: Callable[[str], str] = without_folders) -> BaselineComparison:
        """Returns the comparison, with its checks. `hide` redacts the errors of stages that it quotes."""
        old, new = self._old.manifest, self._new.manifest
        artifacts = {target: self._artifact(target, run, hide) for target in self.targets}
        checks = [
            check
            for target, artifact in old.artifacts.items()
            for check in gates.checks(
                target, artifact, new.artifacts.get(target), artifacts.get(target), self._is_same_model
            )
        ]
        unknown = [("weights and data", bool(self._old.sources and self._new.sources))]
        unknown += [("recipes", self._old.recipe is not None and self._new.recipe is not None)]
        release = old.release
        return BaselineComparison(
            name=release.name if release else None,
            version=release.version if release else None,
            commit=release.commit if release else None,
            sha256=digest_value(old),
            changes=self._changes,
            artifacts=artifacts,
            checks=checks,
            notes=[
                f"One build does not record enough to compare their {what}." for what, known in unknown if not known
            ],
        )

    def _artifact(self, target: str, run: Scheduler, hide: Callable[[str], str]) -> ArtifactComparison:
        old, new = self._old.manifest.artifacts[target], self._new.manifest.artifacts[target]
        sizes = self._old.size(old), self._new.size(new)
        result = ArtifactComparison(old_sha256=old.sha256, new_sha256=new.sha256, old_size=sizes[0], new_size=sizes[1])
        for name in self._sets or [name for name, own in new.verification.sets.items() if own.metrics]:
            ways = self._planned.get((target, name))
            done = next((way for way in ways or () if way.node in run.entries), None)
            found = result.sets[name] = self._set(target, name, done, run)
            result.by_twin |= bool(done and done.by_twin and not is_same_file(old, new))
            if found.method != Method.paired and not done:
                found.notes.insert(0, _NO_DATA if ways is None else hide(_failure(ways, run)) if ways else _OTHER_FORM)
                # That an artifact does not run is a fault, which only `release.allow_not_run` excuses.
                if ways and found.method == Method.unrelated:
                    result.sets[name] = SetComparison(method=Method.none, notes=found.notes[:1])
            if is_same_file(old, new) and found.method in (Method.paired, Method.stored):
                for difference in (*found.metrics.values(), *found.classes):
                    difference.interval = difference.interval and [difference.change, difference.change]
        return result

    def _set(self, target: str, name: str, done: Planned | None, run: Scheduler) -> SetComparison:
        """The best there is: a fair run on today's samples, the one that the new build recorded, or stored figures."""
        old, new = self._old.manifest.artifacts[target], self._new.manifest.artifacts[target]
        ran = run.read(done.node / "comparison.json", SetComparison) if done else None
        if done and ran and ran.metrics and (done.is_fair or not ran.likeness):
            return ran
        recorded = (self._new.manifest.baseline.artifacts if self._new.manifest.baseline else {}).get(target)
        earlier = recorded.sets.get(name) if recorded and recorded.old_sha256 == old.sha256 else None
        if earlier and earlier.method == Method.paired:
            return copy.deepcopy(earlier)
        is_same = is_same_data(self._old, self._new, self._changes)
        stored = stored_comparison(old, new, name, is_same)
        if ran and ran.metrics and stored.method != Method.stored:
            ran.notes.append("The baseline has no float file, so both builds are compared with the new original model.")
            return ran
        stored.likeness = ran.likeness if ran else {}
        return stored


def _failure(ways: list[Planned], run: Scheduler) -> str:
    errors = [error for node in lineage([ways[-1].node]) if (error := run.outcomes[node].error)]
    return f"The two could not be compared on these samples: {' '.join(str(errors[0]).split())[:300]}"
