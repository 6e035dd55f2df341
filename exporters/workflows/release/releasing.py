"""The Python side of `edgebake release`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...config.user_configs import Configs, user_configs
from ...engine.graph import lineage
from ...engine.scheduler import Observer, Scheduler
from ...records.errors import InputError
from ...records.manifest import Manifest, Status
from ..building import BuildResult, check_output, land, run_plans, running
from .archive import release_time
from .baseline import compare, read_baseline
from .checks import Check, Findings, judged
from .contents import Contents, gather
from .freshness import check_freshness
from .golden import plan_golden
from .local_paths import leaks
from .permissions import require_run, verdict_gate
from .publishing import check_destination, publish
from .recipes import Candidate, plan_candidates


@dataclass(frozen=True)
class ReleasePlan:
    candidates: list[Candidate]
    baselines: dict[str, Manifest]  # by the name of the release
    time: int


def make_release(
    overrides: Sequence[str], *, config_dir: str | Path | None = None, config_name: str | None = None
) -> Findings:
    """Raises InputError for a bad recipe or input. After a failed stage or gate, the result has no `bundles`."""
    return run_release(plan_release(overrides, user_configs(config_dir, config_name)))


def plan_release(overrides: Sequence[str], configs: Configs) -> ReleasePlan:
    time, candidates, baselines = release_time(), plan_candidates(overrides, configs), {}
    for candidate in candidates:
        check_output(candidate.plan)
        check_destination(candidate.destination)
        if path := candidate.plan.recipe.baseline:
            baselines[candidate.name] = read_baseline(Path(path), candidate.name, candidate.version)
    return ReleasePlan(candidates, baselines, time)


def run_release(planned: ReleasePlan, observer: Observer | None = None) -> Findings:
    candidates, checks, warnings = planned.candidates, list[Check](), list[str]()
    with running(candidates[0].plan.recipe, observer) as run:
        run_plans([candidate.plan for candidate in candidates], run)
        results = [land(candidate.plan, run) for candidate in candidates]
        if bad_input := [error for result in results if result.status == "invalid" for error in result.errors]:
            raise InputError("\n".join(dict.fromkeys(bad_input)))
        for candidate, result in zip(candidates, results, strict=True):
            checks += _gates(candidate, result, planned.baselines.get(candidate.name))
            warnings += [f"{candidate.name}: {message}" for message in result.warnings]
        if any(check.blocks for check in checks):
            return Findings(checks, warnings=warnings)
        checks += [check_freshness(candidate.name, candidate.plan, run) for candidate in candidates]
        if any(check.blocks for check in checks):
            return Findings(checks, warnings=warnings)
        bundles = []
        for candidate, contents in _bundles(candidates, results, run, checks):
            bundles.append(contents)
            warnings += _other_data(contents, planned.baselines.get(candidate.name))
        is_blocked = any(check.blocks for check in checks)
        return Findings(checks, [] if is_blocked else publish(bundles, planned.time), warnings)


def _gates(candidate: Candidate, result: BuildResult, baseline: Manifest | None) -> Iterator[Check]:
    name, settings = candidate.name, candidate.plan.recipe.release
    if result.status == Status.error:
        yield Check(name, "build", "error", " ".join(result.errors))
    assert result.record
    for target, artifact in result.record.artifacts.items():
        yield verdict_gate(name, target, artifact, settings)
    if baseline and result.status != Status.error:
        yield from (require_run(check, settings) for check in compare(name, baseline, result.record, settings))


def _bundles(
    candidates: list[Candidate], results: list[BuildResult], run: Scheduler, checks: list[Check]
) -> Iterator[tuple[Candidate, Contents]]:
    """Adds to `checks` whatever goes wrong on the way."""
    golden = [plan_golden(c.plan, r.record) for c, r in zip(candidates, results, strict=True) if r.record]
    run.run(node for nodes in golden for node in nodes.values())
    for candidate, nodes in zip(candidates, golden, strict=True):
        if failed := [node for node in lineage(nodes.values()) if run.outcomes[node].error]:
            checks += [Check(candidate.name, node.name, "error", str(run.outcomes[node].error)) for node in failed]
            continue
        contents = gather(candidate, nodes, run)
        if not candidate.plan.recipe.release.allow_local_paths:
            found = list(leaks(contents.files, candidate.plan))
            checks.append(judged(candidate.name, "paths", found, "No file names a folder of this machine."))
        yield candidate, contents


def _other_data(contents: Contents, baseline: Manifest | None) -> list[str]:
    ours = contents.release
    if not baseline or (baseline.release or ours).evaluation_data == ours.evaluation_data:
        return []
    return [f"{ours.name}: The baseline was evaluated on other data, so comparing their accuracy says little."]
