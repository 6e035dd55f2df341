from pathlib import Path

import pytest

from edgebake.engine.scheduler import Scheduler
from edgebake.engine.store import Store

ROOT = Path(__file__).parents[2]


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "cache").in_use() as opened:
        yield opened


@pytest.fixture
def run(store, monkeypatch):
    """Runs nodes of tests.engine.stages with a new scheduler, as a new build would."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run_goals(*goals, timeout=60):
        with Scheduler(store, 2, timeout) as scheduler:
            scheduler.run(goals)
        return scheduler

    return run_goals
