import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgebake
from edgebake.data.photos import sample_photos
from edgebake.engine.pool import Pool

MODELS = Path(__file__).with_name("models.py")
CLASSIFIER = ["model=torch", f"model.factory={MODELS}:classifier", "model.input_shapes=[[1,3,32,32]]", "input=unit"]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real models and images; tests that use it carry the real_data mark."""
    if not os.environ.get("EDGEBAKE_DATA"):
        pytest.skip("EDGEBAKE_DATA does not name the real data")
    return Path(os.environ["EDGEBAKE_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Tests share one store, and never the user's. A test that counts stages passes its own with cache=."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEBAKE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield Path(os.environ["EDGEBAKE_CACHE"])


class LastingPool(Pool):
    """Real workers that outlive a build, since importing the frameworks takes longer than converting a tiny model."""

    def keep_only(self, kinds):
        pass

    def close(self):
        self._stop([worker for worker in self._workers if worker.busy])


@pytest.fixture(scope="session")
def lasting_pool():
    pool = LastingPool(2)
    yield pool
    Pool.close(pool)


@pytest.fixture
def warm_workers(lasting_pool, monkeypatch):
    monkeypatch.setattr("edgebake.engine.scheduler.Pool", lambda size: lasting_pool)


@pytest.fixture
def build(warm_workers, tmp_path):
    """edgebake.build, into tmp_path/out unless the overrides say otherwise."""
    return lambda *overrides, **options: edgebake.build([f"out={tmp_path / 'out'}", *overrides], **options)


@pytest.fixture
def cli(tmp_path):
    """The command in a process of its own, run in tmp_path. It starts its own workers, which takes seconds."""

    def run(*words, **options):
        command = [sys.executable, "-m", "edgebake", *map(str, words)]
        return subprocess.run(command, **{"cwd": tmp_path, "capture_output": True, "text": True} | options)

    return run


def write_crops(folder, count, seed):
    folder.mkdir(parents=True, exist_ok=True)
    random, photos = np.random.default_rng(seed), sample_photos().files
    for index in range(count):
        photo = Image.open(photos[index % len(photos)]).convert("RGB")
        width, height = random.integers(150, 290, 2)
        left, top = random.integers(0, photo.width - width), random.integers(0, photo.height - height)
        photo.crop((left, top, left + width, top + height)).reduce(2).save(folder / f"{index:03}.png")
    return folder


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """24 crops of real photos, of differing sizes. Copy the folder before changing it."""
    return write_crops(tmp_path_factory.mktemp("pictures"), 24, seed=1)


@pytest.fixture(scope="session")
def other_pictures(tmp_path_factory):
    return write_crops(tmp_path_factory.mktemp("other_pictures"), 24, seed=2)
