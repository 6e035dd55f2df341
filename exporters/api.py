"""The Python side of `edgebake build` and `edgebake plan`."""

from collections.abc import Sequence
from pathlib import Path

from edgebake.building import BuildResult, check_output, execute, open_store
from edgebake.config.compose import compose
from edgebake.engine.forecast import Forecast, forecast
from edgebake.errors import InputError
from edgebake.planning.plan import make_plan


def build(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> BuildResult:
    """Raises InputError for a bad recipe or input. A failed stage or gate is in the result's `status` and `errors`."""
    (result,) = execute([make_plan(compose(overrides, config_dir))])
    if result.status == "invalid":
        raise InputError("\n".join(result.errors))
    return result


def plan(overrides: Sequence[str], *, config_dir: str | Path | None = None) -> list[Forecast]:
    """Each stage of the build, whether it is cached, and why not."""
    planned = make_plan(compose(overrides, config_dir))
    check_output(planned)
    return forecast(planned.goals, open_store(planned.recipe))
