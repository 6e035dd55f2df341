"""The Python side of `edgebake build`, `score`, `tune` and `plan`."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..config.compose import compose
from ..config.user_configs import UserConfigs, user_configs
from ..engine.forecast import Forecast, forecast
from ..planner.plan import make_plan
from ..records.errors import InputError
from ..records.manifest import Status
from .building import BuildResult, check_output, execute, goals, open_store
from .release.naming import named_for_baseline
from .scoring.running import score_file
from .sweeps.running import SweepResult, plan_sweep, run_sweep
from .tuning.running import TuneResult, run_tuning


def build(
    overrides: Sequence[str],
    *,
    config_dir: str | Path | None = None,
    config_name: str | None = None,
    model: Any = None,
    calibration: Any = None,
    eval: Any = None,
) -> BuildResult:
    """Raises InputError for a bad recipe or input. A failed stage or gate is in the result's `status` and `errors`.

    `model` is a torch.nn.Module. `calibration` and `eval` are each a Dataset, a DataLoader or an iterable.
    """
    with _given(overrides, config_dir, config_name, (model, calibration, eval)) as (words, configs):
        (result,) = execute([make_plan(named_for_baseline(compose(words, configs), words, configs))])
    if result.status == Status.invalid:
        raise InputError("\n".join(result.errors))
    return result


def sweep(
    overrides: Sequence[str],
    *,
    config_dir: str | Path | None = None,
    config_name: str | None = None,
    model: Any = None,
    calibration: Any = None,
    eval: Any = None,
) -> SweepResult:
    """Builds every combination of the swept values. Raises InputError only if no point can be planned."""
    with _given(overrides, config_dir, config_name, (model, calibration, eval), sweep=True) as (words, configs):
        return run_sweep(plan_sweep(words, configs))


def tune(
    overrides: Sequence[str],
    *,
    config_dir: str | Path | None = None,
    config_name: str | None = None,
    model: Any = None,
    calibration: Any = None,
    eval: Any = None,
) -> TuneResult:
    """Searches for the cheapest INT8 build that meets the recipe's gate."""
    with _given(overrides, config_dir, config_name, (model, calibration, eval)) as (words, configs):
        return run_tuning(words, configs)


def score(
    file: str | Path,
    overrides: Sequence[str],
    *,
    config_dir: str | Path | None = None,
    config_name: str | None = None,
    model: Any = None,
    calibration: Any = None,
    eval: Any = None,
) -> BuildResult:
    """Judges a .tflite or ONNX file that another tool made. Raises InputError if it cannot be matched to the model."""
    with _given(overrides, config_dir, config_name, (model, calibration, eval)) as (words, configs):
        result = score_file(file, named_for_baseline(compose(words, configs), words, configs), words)
    if result.status == Status.invalid:
        raise InputError("\n".join(result.errors))
    return result


def plan(
    overrides: Sequence[str],
    *,
    config_dir: str | Path | None = None,
    config_name: str | None = None,
    model: Any = None,
    calibration: Any = None,
    eval: Any = None,
) -> list[Forecast]:
    """Each stage of the build, whether it is cached, and why not."""
    with _given(overrides, config_dir, config_name, (model, calibration, eval)) as (words, configs):
        planned = make_plan(named_for_baseline(compose(words, configs), words, configs))
    check_output(planned)
    return forecast(goals(planned), open_store(planned.recipe))


@contextlib.contextmanager
def _given(
    overrides: Sequence[str], folder: str | Path | None, root: str | None, objects: tuple[Any, ...], sweep: bool = False
) -> Iterator[tuple[Sequence[str], UserConfigs]]:
    configs = user_configs(folder, root)
    if all(item is None for item in objects):
        yield overrides, configs
        return
    from .live import Live, as_overrides  # it needs NumPy

    with as_overrides(Live(*objects), overrides, configs, sweep) as words:
        yield words, configs
