"""The Python side of `edgebake build`, `tune` and `plan`."""

from collections.abc import Sequence
from pathlib import Path

from ..config.compose import compose
from ..engine.forecast import Forecast, forecast
from ..planner.plan import make_plan
from ..records.errors import InputError
from ..records.manifest import Status
from .building import BuildResult, check_output, execute, goals, open_store
from .sweeps.running import SweepResult, plan_sweep, run_sweep
from .tuning.running import TuneResult, run_tuning


def build(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> BuildResult:
    """Raises InputError for a bad recipe or input. A failed stage or gate is in the result's `status` and `errors`."""
    (result,) = execute([make_plan(compose(overrides, config_dir))])
    if result.status == Status.invalid:
        raise InputError("\n".join(result.errors))
    return result


def sweep(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> SweepResult:
    """Builds every combination of the swept values. Raises InputError only if no point can be planned."""
    return run_sweep(plan_sweep(overrides, config_dir))


def tune(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> TuneResult:
    """Searches for the cheapest INT8 build that meets the recipe's gate."""
    return run_tuning(compose(overrides, config_dir))


def plan(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> list[Forecast]:
    """Each stage of the build, whether it is cached, and why not."""
    planned = make_plan(compose(overrides, config_dir))
    check_output(planned)
    return forecast(goals(planned), open_store(planned.recipe))
