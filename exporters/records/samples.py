"""What a file of prepared samples holds."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

SampleKind = StrEnum("SampleKind", "images arrays text audio function dataset saved noise none")
SAMPLE_PHOTOS = "sample photos"
SAVED_SUFFIX = ".samples"  # of a file that holds those of an object that Python passed
GIVEN_LABELS = "given"  # the format of those that came with the samples


class Sample(Struct, omit_defaults=True):
    name: str
    size: list[int] | None = None  # a picture's height and width
    row: int | None = None
    step: int | None = None  # in its sequence, for a model with state
    digest: str = ""


class SampleIndex(Struct):
    origin: str  # the key that named them, or SAMPLE_PHOTOS
    rows: int | None  # in all the arrays that they were chosen from
    samples: list[Sample]
    keeps_outputs: bool = False  # every sample's outputs are wanted whole, as by the user's functions
    is_scored: bool = True  # otherwise nothing is predicted from them
    are_alike: bool = False  # the pictures differ by no more than a camera's noise


class Choice(Struct):
    """Which samples to take from the files, or the function, that a stage is given."""

    kind: SampleKind
    origin: str
    count: int | None = None
    avoiding: int | None = None  # so many calibrate
    holds_out: bool = False  # these calibrate, and have to leave some over
    whole_sequences: bool = False  # `count` says how many sequences to take, and cuts none short
    function: str | None = None
    otherwise: SampleKind | None = None  # what to do if the model takes no picture
    keeps_outputs: bool = False
    is_scored: bool = True
    dataset: dict[str, Any] | None = None  # a node with a _target_
    rows: list[int] | None = None  # of sound files that were drawn from a larger set, each one's position there


class Labelling(Struct):
    format: str
    rows: list[int] | None  # each picture's position in its whole set
    total: int | None
