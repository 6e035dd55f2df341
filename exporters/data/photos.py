"""Real photos that scikit-image ships, for when the user names no data."""

from importlib.util import find_spec
from pathlib import Path

from ..engine.extras import how_to_install
from ..records.errors import InputError
from ..records.samples import SampleKind
from .discovery import Dataset

PORTRAIT = "astronaut.png"  # shows a person, so detectors have something to find
_NAMES = (
    *(PORTRAIT, "brick.png", "camera.png", "chelsea.png", "clock_motion.png", "coffee.png", "coins.png"),
    *("grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png", "moon.png", "motorcycle_left.png"),
    *("motorcycle_right.png", "retina.jpg", "rocket.jpg"),
)


def photo(name: str) -> Path:
    spec = find_spec("skimage")
    if spec is None or spec.origin is None:
        raise InputError(f"The sample photos come with scikit-image. {how_to_install(['scikit-image'])}")
    return Path(spec.origin).parent / "data" / name


def sample_photos() -> Dataset:
    return Dataset(SampleKind.images, [photo(name) for name in _NAMES], list(_NAMES), None, {})
