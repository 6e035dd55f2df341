"""The sections of a recipe that belong to no one target or source, with their types and defaults."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta

from ..records.amounts import parse_bytes
from ..records.contract import Layout, Resize, Role
from ..records.errors import InputError
from ..records.quantization import RangeMethod
from .fields import MISSING, Amount, Count, Natural, Section, Share, absolute, location, locations

Interpolation = StrEnum("Interpolation", "nearest linear bilinear cubic bicubic lanczos")
Exporter = StrEnum("Exporter", "auto torchscript dynamo")
ConvertMethod = StrEnum("ConvertMethod", "auto direct onnx2tf onnx2tf_strict")
Objective = StrEnum("Objective", "size latency")
EvalPart = StrEnum("EvalPart", "all search held_back")
Executor = StrEnum("Executor", "local ray")
Scaling = StrEnum("Scaling", "original pixels unit")
StatedTask = StrEnum("StatedTask", "classify semantic regress embed signal")
DECODERS = ("yolov5", "yolov8", "yolox")
Parallel = Annotated[int, Meta(ge=1, le=256)]


@dataclass
class ModelSettings(Section):
    """Each source adds its own."""

    kind: str = MISSING
    """The source. model=KIND sets it."""
    labels: str | None = location()
    """A file with the names of the classes."""
    decoder: str | None = location(or_module=True)
    """yolov5, yolov8, yolox, or your file.py:function from one sample's outputs to pred_* arrays."""
    state: dict[str, str] = field(default_factory=dict)
    """{INPUT:OUTPUT}: that output feeds that input at the next step."""
    roles: dict[str, Role] = field(default_factory=dict)
    """{OUTPUT:ROLE}: logits, probabilities, classes, boxes, points, values, embedding or image."""

    @property
    def has_own_decoder(self) -> bool:
        return self.decoder not in (None, *DECODERS)


@dataclass
class Input:
    """A null leaves the choice to the model's source."""

    size: list[int] | None = None
    """[H,W] of the picture that the model takes."""
    channels: Count | None = None
    """Of a picture, 1, 3 or 4. Of a sound, any number."""
    layout: Layout = Layout.nchw
    """Where the source model has its channels, if its shape allows both: nchw or nhwc."""
    resize: Resize | None = None
    """stretch, letterbox, letterbox_top_left, center_crop, stretch_crop, letterbox_crop, crop_stretch or thumbnail."""
    interpolation: Interpolation | None = None
    """nearest; OpenCV's linear or cubic; or Pillow's bilinear, bicubic or lanczos, which antialias."""
    crop_fraction: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    """The share of the resized picture's side that a crop keeps."""
    pad_value: Annotated[int, Meta(ge=0, le=255)] | None = None
    """The grey level around a letterboxed picture."""
    bgr: bool | None = None
    """Whether blue comes first."""
    divisor: Annotated[float, Meta(ge=1e-6)] | None = None
    """Pixels are divided by it, before mean and std."""
    mean: list[float] | None = None
    """Subtracted from each channel."""
    std: list[float] | None = None
    """Each channel is divided by it."""
    fold_normalization: bool = False
    """Move mean and std into the graph."""
    length: Annotated[int, Meta(ge=1, le=2**24)] | None = None
    """The tokens that a text model takes; by default 128, or its own limit if lower. Or the frames of a waveform."""
    sample_rate: Annotated[int, Meta(ge=100, le=10**6)] | None = None
    """The rate in Hz at which the model takes a waveform. Sound files are resampled to it."""
    hop: Count | None = None
    """The frames from one window of a sound to the next, in a stream and in predict. By default, the model's length."""

    @property
    def states_scaling(self) -> bool:
        return any(value is not None for value in (self.divisor, self.mean, self.std))


@dataclass
class Onnx(Section):
    exporter: Exporter = Exporter.auto
    """PyTorch's exporter. auto takes torchscript, and the slower dynamo where that fails or is wrong."""
    opset: Annotated[int, Meta(ge=11, le=23)] | None = None
    """The opset to export. By default 17, or 18 with dynamo, and 20 if the model needs it."""
    slim: bool = True
    """Simplify the graph with onnxslim."""
    rewrites: list[str] = locations(or_module=True)
    """A list of file.py:function, each changing an onnx-graphsurgeon graph."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Entries to add to the file's metadata."""
    dynamic_axes: dict[str, dict[Any, str]] = field(default_factory=dict)
    """{INPUT:{AXIS:NAME}}: axes of any size, in the onnx target alone."""
    other_sizes: dict[str, Annotated[list[Count], Meta(min_length=2, max_length=2)]] = field(default_factory=dict)
    """{NAME:[A,B]}: the two other sizes at which a dynamic axis is verified."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.dynamic_axes = _with_axes_as_text(self.dynamic_axes)


def _with_axes_as_text(dynamic_axes: dict[str, dict[Any, str]]) -> dict[str, dict[Any, str]]:
    return {name: {str(axis): size for axis, size in axes.items()} for name, axes in dynamic_axes.items()}


@dataclass
class Convert(Section):
    method: ConvertMethod = ConvertMethod.auto
    """How ONNX is converted: auto, direct, onnx2tf or onnx2tf_strict."""
    skip_rewrites: list[str] = field(default_factory=list)
    """Graph passes to leave out."""
    replacements: str | None = location()
    """A JSON file of onnx2tf's replacement rules."""
    python: str | None = location()
    """Another interpreter, whose onnx2tf converts the graph."""


@dataclass
class Tflite:
    allow_flex: bool = False
    """Allow TensorFlow ops that TFLite has no builtin for."""
    oldest_runtime: Any = None  # not `str`, which would quietly turn the YAML number 2.10 into "2.1"
    """The oldest TFLite release, such as 2.5, that has to run the files."""
    dynamic_axes: dict[str, dict[Any, str]] = field(default_factory=dict)
    """{INPUT:{AXIS:NAME}}: axes of the source model that TFLite files leave open."""
    other_sizes: dict[str, Annotated[list[Count], Meta(min_length=1, max_length=16)]] = field(default_factory=dict)
    """{NAME:[A,B,...]}: the other sizes at which an open axis is verified. By default, four are chosen."""

    def __post_init__(self) -> None:
        self.dynamic_axes = _with_axes_as_text(self.dynamic_axes)


@dataclass
class Calibration(Section):
    path: str | None = location()
    """A folder of images or sounds, a list of them, a dataset YAML, a file of texts, or .npy or .npz arrays."""
    function: str | None = location(or_module=True)
    """A file.py:function that yields prepared samples."""
    dataset: dict[str, Any] | None = None
    """A node with a _target_ that gives a Dataset, a DataLoader or a data module."""
    count: Count = 300
    """How many samples calibrate."""
    sample_data: bool = False
    """Calibrate on the photos that scikit-image ships, for a trial."""

    @property
    def has_samples(self) -> bool:
        return bool(self.path or self.function or self.dataset or self.sample_data)


@dataclass
class EvalSet(Section):
    path: str | None = location()
    """The samples to compare on, in any form that calibration.path takes."""
    dataset: dict[str, Any] | None = None
    """A node with a _target_ that gives the samples, and perhaps their labels."""
    labels: str | None = location()
    """A class list, COCO JSON, a folder of YOLO labels or masks, or arrays."""
    count: Count | None = None
    """The most samples to take. By default, all."""


@dataclass
class Eval(EvalSet):
    sets: dict[str, EvalSet] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)
    """{NAME:file.py:function}: your own measures of one sample's outputs against the original's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.metrics = {name: absolute(f"metrics.{name}", place, True) for name, place in self.metrics.items()}


@dataclass
class ScoredFile:
    """How `edgebake score` is to read its file. What is left open is read from the file, or measured."""

    inputs: dict[str, str] = field(default_factory=dict)
    """{ORIGINAL:FILE}: which of the scored file's inputs is which."""
    outputs: dict[str, str] = field(default_factory=dict)
    """{ORIGINAL:FILE}: which of its outputs is which."""
    scaling: Scaling | None = None
    """How it takes a picture: as the original does, as pixels from 0 to 255, or as unit, from 0 to 1."""
    transposed: bool | None = None
    """Whether its channels have changed places, where the shapes do not show it."""


@dataclass
class Verify:
    count: Count = 32
    """How many samples a comparison starts with, and on how many at least large outputs are compared whole."""
    noise: bool = True
    """Compare on seeded noise where there are no samples."""
    file: ScoredFile = field(default_factory=ScoredFile)


@dataclass
class Tolerance:
    """What one target has to meet. A null switches that check off."""

    max_error: Amount | None = None
    """The largest error, as a share of an output's range."""
    min_sqnr_db: float | None = None
    """The lowest ratio of signal to error."""
    min_agreement: Share | None = None
    """The lowest agreement with the original on the task's metric."""


@dataclass
class Gate:
    keep: Share | None = None
    """The least share of the original's metric that every artifact keeps."""
    keep_each: Share | None = None
    """The least share of the original's recall, AP or IoU that any class with enough samples keeps."""
    metric: str | None = None
    """The metric for gate.keep. By default, the task's main one."""
    min: dict[str, float] = field(default_factory=dict)
    """{METRIC:VALUE}: absolute floors."""
    max: dict[str, float] = field(default_factory=dict)
    """{METRIC:VALUE}: ceilings, as for mae, rmse and latency_ms."""


@dataclass
class Limits:
    """All that one artifact is held to."""

    tolerance: Tolerance
    key: str  # where the recipe keeps that
    gate: Gate = field(default_factory=Gate)
    min_mapped: dict[str, float] = field(default_factory=dict)  # by the section of the recipe that sets it
    is_float: bool = True  # so no single sample may disagree


@dataclass
class Runtime:
    providers: list[str] = field(default_factory=lambda: ["CPUExecutionProvider"])
    """ONNX Runtime's execution providers, in order."""
    session_options: dict[str, Any] = field(default_factory=dict)
    """Attributes of ONNX Runtime's SessionOptions, or its dotted config entries."""
    tensorflow_gpu: bool = False
    """Run SavedModel and PB on a GPU."""

    def __post_init__(self) -> None:
        self.session_options = dict(_dotted(self.session_options))


def _dotted(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Hydra takes the dots in a name such as session.intra_op.allow_spinning for nesting."""
    for name, value in options.items():
        yield from _dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


@dataclass
class Report:
    samples: Annotated[int, Meta(ge=0, le=5)] = 4
    """How many of the worst samples the report shows."""


@dataclass
class Latency:
    runs: Natural = 30
    """How many runs are timed, on a board, in a sweep or for gate.max.latency_ms. 0 times none."""
    seconds: Amount = 0.2
    """Timing stops early after this long."""
    threads: Parallel = 1
    """The threads of a timed run, and of every run on a board."""


@dataclass
class Tune:
    """What `edgebake tune` searches for. Its floor is the recipe's gate."""

    objective: Objective = Objective.size
    """What to make least: size or latency."""
    max_size: Count | None = None
    """The largest file, in bytes."""
    max_latency_ms: Amount | None = None
    """The longest run: on the board if there is one, or else on this host."""
    trials: Annotated[int, Meta(ge=1, le=1000)] = 20
    """The most builds to try."""
    seconds: Amount | None = None
    """The time after which no further trial starts."""
    methods: list[RangeMethod] = field(default_factory=lambda: list(RangeMethod))
    """The range methods to try."""
    float_layers: Natural = 32
    """The most layers that may stay in float."""
    margin: Amount = 1.0
    """The standard errors by which a trial should clear the floor."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    """Of the split."""
    held_back: Annotated[float, Meta(ge=0.05, le=0.95)] = 0.5
    """The share of the evaluation data that the search does not see."""
    part: EvalPart = EvalPart.all
    """The evaluation data that task metrics are taken on: all, search or held_back."""


@dataclass
class Release:
    """What a release is called, what it may be published with, and how far it may fall behind its baseline."""

    name: str | None = None
    """By default, the recipe's or the model's."""
    version: Any = None  # not `str`, which would quietly turn the YAML number 1.10 into "1.1"
    """By default, a digest of the content."""
    golden: Annotated[int, Meta(ge=0, le=100)] = 3
    """How many golden inputs go into the bundle, with their outputs. 0 also keeps the one out of `out`."""
    golden_data: bool = False
    """Take the golden inputs from your evaluation samples. By default they are made up, so that none is given away."""
    allow_unverified: Any = False
    """true, or the targets that may be released although their verdict is in doubt."""
    allow_not_run: Any = False
    """true, or the targets that may be released without having run."""
    allow_sample_data: bool = False
    """Permit calibration on the sample photos."""
    allow_local_paths: bool = False
    """Permit an artifact that names a folder of this machine."""
    max_accuracy_loss: Share = 0.005
    """How far the main metric may fall below the baseline's. A larger loss fails unless chance explains it."""
    max_class_loss: Share = 0.1
    """The share of its recall, AP or IoU in the baseline that a class may lose. A loss shown to be larger fails."""
    max_db_loss: Amount = 0.5
    """As max_accuracy_loss, for a metric in dB."""
    max_size_growth: Amount = 0.01
    """The share by which a file may outgrow the baseline's."""
    allow_new_scales: bool = False
    """Permit other input and output scales than the baseline's."""
    allow_contract_change: bool = False
    """Permit other inputs, outputs, preprocessing or labels than the baseline's."""

    def version_text(self) -> str | None:
        """Returns the version, if one is set. Raises InputError if YAML has read it as a fraction."""
        if isinstance(version := self.version, float):
            raise InputError(
                f"release.version is the number {version}, which cannot tell 1.1 from 1.10. Put it in quotes."
            )
        return None if version is None else str(version)


@dataclass
class Ray:
    address: str | None = None
    """HOST:PORT of a head node. Without one, a Ray is started on this machine for the build."""
    shards: Parallel = 4
    """Into how many parts calibration and evaluation are split."""


@dataclass
class Running(Section):
    """Where and how stages run. None of it changes an artifact."""

    out: str = location("dist")
    """The output folder. hydra.run.dir or hydra.sweep.dir stands in for it."""
    cache: str | None = location()
    """The store's folder. By default EDGEBAKE_CACHE, or the user's cache folder."""
    cache_limit: str | None = "20GB"
    """After a build, the store's least recently used entries go until it fits this size. null keeps them all."""
    executor: Executor = Executor.local
    """Where stages run: local or ray."""
    workers: Parallel | None = None
    """How many stages run at once."""
    stage_timeout: Annotated[float, Meta(ge=0.1)] = 7200.0
    """Seconds after which a stage is stopped."""
    ray: Ray = field(default_factory=Ray)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cache_bytes()

    def cache_bytes(self) -> float | None:
        return None if self.cache_limit is None else parse_bytes(self.cache_limit, "cache_limit")
