"""The Python side of `edgebake release`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...config.user_configs import Configs, user_configs
from ...engine.graph import lineage
from ...engine.scheduler import Observer, Scheduler
from ...records.errors import InputError
from ..building import BuildResult, check_output, land, run_plans, running
from ..report.decision import Shipping, decide
from .archive import release_time
from .build_checks import of_builds
from .checks import Check, Findings, judged
from .commit import source_commit
from .contents import Contents, gather
from .freshness import check_freshness
from .golden import plan_golden
from .local_paths import leaks
from .publishing import check_destination, publish
from .recipes import Candidate, plan_candidates


@dataclass(frozen=True)
class ReleasePlan:
    candidates: list[Candidate]
    time: int


def make_release(
    overrides: Sequence[str], *, config_dir: str | Path | None = None, config_name: str | None = None
) -> Findings:
    """Raises InputError for a bad recipe or input. After a failed stage or gate, the result has no `bundles`."""
    return run_release(plan_release(overrides, user_configs(config_dir, config_name)))


def plan_release(overrides: Sequence[str], configs: Configs) -> ReleasePlan:
    time, candidates = release_time(), plan_candidates(overrides, configs)
    for candidate in candidates:
        check_output(candidate.plan)
        check_destination(candidate.destination)
    return ReleasePlan(candidates, time)


def run_release(planned: ReleasePlan, observer: Observer | None = None) -> Findings:
    candidates = planned.candidates
    with running(candidates[0].plan.recipe, observer) as run:
        run_plans([candidate.plan for candidate in candidates], run)
        results = [land(candidate.plan, run) for candidate in candidates]
        if bad_input := [error for result in results if result.status == "invalid" for error in result.errors]:
            raise InputError("\n".join(dict.fromkeys(bad_input)))
        named = {candidate.name: result for candidate, result in zip(candidates, results, strict=True)}
        findings = of_builds(named, {candidate.name: candidate.plan.recipe.release for candidate in candidates})
        checks = findings.checks
        if findings.ok:
            checks += [check_freshness(candidate.name, candidate.plan, run) for candidate in candidates]
        bundles = list(_bundles(candidates, results, run, checks)) if findings.ok else []
        if findings.ok:
            return replace(findings, bundles=publish(bundles, planned.time))
        # One failure publishes none of a list.
        records = {name: result.record for name, result in named.items() if result.record}
        decisions = {name: decide(record, findings.errors).sentence for name, record in records.items()}
        for candidate in candidates:  # its report has to say so too
            if candidate.name in records and decide(records[candidate.name]).shipping != Shipping.no:
                land(candidate.plan, run, refusals=findings.errors)
        return replace(findings, decisions=decisions)


def _bundles(
    candidates: list[Candidate], results: list[BuildResult], run: Scheduler, checks: list[Check]
) -> Iterator[Contents]:
    """Adds to `checks` whatever goes wrong on the way."""
    golden = [plan_golden(c.plan, r.record) for c, r in zip(candidates, results, strict=True) if r.record]
    run.run(node for nodes in golden for node in nodes.values())
    commit = source_commit()
    for candidate, result, nodes in zip(candidates, results, golden, strict=True):
        if failed := [node for node in lineage(nodes.values()) if run.outcomes[node].error]:
            checks += [Check(candidate.name, node.name, "error", str(run.outcomes[node].error)) for node in failed]
            continue
        assert result.record
        contents = gather(candidate, result.record, nodes, commit, run)
        if not candidate.plan.recipe.release.allow_local_paths:
            found = list(leaks(contents.files, candidate.plan))
            checks.append(judged(candidate.name, "paths", found, "No file names a folder of this machine."))
        yield contents
