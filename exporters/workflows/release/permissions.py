"""Decides which artifacts may be released although they have not passed."""

from dataclasses import replace

from ...config.sections import Release
from ...planner.plan import Plan
from ...records.errors import InputError, suggest
from ...records.manifest import Artifact
from ...records.samples import SAMPLE_PHOTOS
from ...records.verdict import DoubtCause, VerdictStatus
from ..report.figures import error_figures, format_size, headline
from .checks import Check


def check_permissions(plan: Plan) -> None:
    """Raises InputError for a permission that is misspelled, or that is known to be missing before any work is done."""
    settings, targets = plan.recipe.release, plan.recipe.target
    for key in ("allow_not_run", "allow_unverified"):
        if not isinstance(allowed := getattr(settings, key), bool | list):
            raise InputError(f"release.{key} is '{allowed}'. Give true, or a list such as [vela].")
        for target in map(str, allowed) if isinstance(allowed, list) else []:
            if target not in targets:
                raise InputError(f"release.{key}: no target is '{target}'. {suggest(target, targets)}")
    is_sample_data = plan.calibration and plan.calibration.stage.params["choice"]["origin"] == SAMPLE_PHOTOS
    if is_sample_data and not (settings.allow_sample_data or settings.allow_unverified):
        raise InputError(
            "This recipe calibrates on sample data, which may not resemble yours. Name your own with "
            "calibration.path=PATH, or release it anyway with release.allow_sample_data=true."
        )


def verdict_check(name: str, target: str, artifact: Artifact) -> Check:
    """Turns an artifact's verdict into a check with the same status."""
    verdict = artifact.verification
    if verdict.has_failed:
        return Check(name, target, "failed", " ".join(verdict.failures[:3]) or str(verdict.reason))
    doubts = " ".join(doubt.text for doubt in verdict.doubts)
    if verdict.status == VerdictStatus.not_run:
        return Check(name, target, "not_run", f"{verdict.reason} {doubts}".strip())
    if doubts:
        return Check(name, target, "unverified", doubts)
    error, ratio = error_figures(verdict)
    figures = [format_size(artifact.size), f"max error {error}", f"SQNR {ratio}", headline(verdict)]
    figures += [f"in {verdict.simulator}"] * bool(verdict.simulator)
    return Check(name, target, "passed", ", ".join(filter(None, figures)))


def verdict_gate(name: str, target: str, artifact: Artifact, settings: Release) -> Check:
    """Turns an artifact's verdict into a check, which fails unless it passed or the recipe permits what it lacks."""
    verdict, check = artifact.verification, require_run(verdict_check(name, target, artifact), settings)
    if verdict.has_failed:
        return check
    excused = {DoubtCause.sample_photos} if settings.allow_sample_data else set()
    if {doubt.cause for doubt in verdict.doubts} <= excused or _permits(settings.allow_unverified, target):
        return check
    remedy = f"To release it anyway, add {target} to the list release.allow_unverified, or set that key to true."
    return replace(check, status="failed", message=f"It is unverified. {check.message} {remedy}")


def require_run(check: Check, settings: Release) -> Check:
    """Fails a check that was not run, unless the recipe permits that for its target."""
    target = check.name.split()[0]
    if check.status != "not_run" or _permits(settings.allow_not_run, target):
        return check
    remedy = f"To release it anyway, add {target} to the list release.allow_not_run, or set that key to true."
    return replace(check, status="failed", message=f"It was not run. {check.message} {remedy}")


def _permits(allowed: bool | list[str], target: str) -> bool:
    return allowed if isinstance(allowed, bool) else target in allowed
