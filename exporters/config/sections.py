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
    """The kind of model to load. model=KIND sets it, as in model=onnx or model=timm."""
    labels: str | None = location()
    """A file that lists the names of the model's classes in order, such as a text file with one name on each line. By
    default, the names that come with the model are used."""
    decoder: str | None = location(or_module=True)
    """How the model's outputs become predictions such as boxes: yolov5, yolov8, yolox, or a function of yours, given as
    file.py:function. Your function takes one sample's outputs, and returns a dict of arrays such as pred_boxes,
    pred_scores and pred_labels."""
    state: dict[str, str] = field(default_factory=dict)
    """For a streaming or recurrent model, which output is fed back into which input at the next step, as
    {INPUT:OUTPUT}."""
    roles: dict[str, Role] = field(default_factory=dict)
    """What each output holds, as {OUTPUT:ROLE}. The roles are logits, probabilities, classes, boxes, points, values,
    embedding and image. They decide how an output is quantized and checked. By default, they are read from the model
    where that is possible."""

    @property
    def has_own_decoder(self) -> bool:
        return self.decoder not in (None, *DECODERS)


@dataclass
class Input:
    """A null leaves the choice to the model's source."""

    size: list[int] | None = None
    """The height and width of the picture that the model takes, as in [224,224]. By default, the model's own size is
    used."""
    channels: Count | None = None
    """The number of channels that the model takes: 1, 3 or 4 for a picture, and any number for audio."""
    layout: Layout = Layout.nchw
    """Whether the original model takes pictures with the channels first (nchw) or last (nhwc). It matters only if the
    input's shape fits both."""
    resize: Resize | None = None
    """How a picture is brought to input.size. stretch ignores its aspect ratio. letterbox and letterbox_top_left fit it
    inside and pad it, and thumbnail does so in two steps, as Donut does. center_crop, stretch_crop and letterbox_crop
    resize it to a larger size and cut out the centre. crop_stretch cuts out a central square first. By default, the
    model's library decides, or else the picture is stretched."""
    interpolation: Interpolation | None = None
    """The filter that resizes pictures. linear and cubic match OpenCV's. bilinear, bicubic and lanczos match Pillow's,
    which antialias."""
    crop_fraction: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    """If input.resize crops, the fraction of each side that is kept, such as 0.875 for 224 pixels out of 256."""
    pad_value: Annotated[int, Meta(ge=0, le=255)] | None = None
    """The grey level of the padding around a letterboxed picture."""
    bgr: bool | None = None
    """Whether the model takes the colours in the order blue, green, red, as OpenCV gives them. Otherwise it takes
    RGB."""
    divisor: Annotated[float, Meta(ge=1e-6)] | None = None
    """The number that pixel values are divided by, such as 255. The model gets (pixel / divisor - mean) / std. A preset
    such as input=imagenet or input=unit sets all three."""
    mean: list[float] | None = None
    """The mean that is subtracted from pixel values after input.divisor: one number for each channel, or one for
    all."""
    std: list[float] | None = None
    """The standard deviation that pixel values are divided by after input.mean is subtracted: one number for each
    channel, or one for all."""
    fold_normalization: bool = False
    """Apply input.mean and input.std inside the exported files, so that your application does not have to."""
    length: Annotated[int, Meta(ge=1, le=2**24)] | None = None
    """For a text model, the number of tokens that each text is padded or cut to: by default 128, or the model's limit
    if that is lower. For an audio model, the number of audio frames in one input."""
    sample_rate: Annotated[int, Meta(ge=100, le=10**6)] | None = None
    """The sample rate in Hz of the waveform that the model takes. Audio files are resampled to it."""
    hop: Count | None = None
    """The number of audio frames from the start of one window to the start of the next, for a streaming model and in
    predict(). By default, windows do not overlap."""

    @property
    def states_scaling(self) -> bool:
        return any(value is not None for value in (self.divisor, self.mean, self.std))


@dataclass
class Onnx(Section):
    exporter: Exporter = Exporter.auto
    """Which of PyTorch's ONNX exporters to use. auto tries torchscript first, and the slower dynamo if that fails or
    gives wrong results."""
    opset: Annotated[int, Meta(ge=11, le=23)] | None = None
    """The ONNX opset to export a PyTorch model with. By default it is 17, or 18 with the dynamo exporter, or 20 if the
    model needs that."""
    slim: bool = True
    """Simplify the ONNX graph with onnxslim."""
    rewrites: list[str] = locations(or_module=True)
    """Functions of yours, each given as file.py:function, that edit the ONNX graph before it is converted. Each takes
    an onnx-graphsurgeon graph, and changes it in place."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Entries to add to the ONNX file's metadata, as {KEY:VALUE}."""
    dynamic_axes: dict[str, dict[Any, str]] = field(default_factory=dict)
    """The input axes that may have any size in the onnx target, as {INPUT:{AXIS:NAME}}, such as {images:{0:batch}}."""
    other_sizes: dict[str, Annotated[list[Count], Meta(min_length=2, max_length=2)]] = field(default_factory=dict)
    """The two further sizes at which each of onnx.dynamic_axes is verified, by its name, as in {height:[160,480]}. By
    default, edgebake chooses them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.dynamic_axes = _with_axes_as_text(self.dynamic_axes)


def _with_axes_as_text(dynamic_axes: dict[str, dict[Any, str]]) -> dict[str, dict[Any, str]]:
    return {name: {str(axis): size for axis, size in axes.items()} for name, axes in dynamic_axes.items()}


@dataclass
class Convert(Section):
    method: ConvertMethod = ConvertMethod.auto
    """How the ONNX graph is converted to TFLite and TensorFlow. direct is edgebake's own converter, onnx2tf uses that
    tool, and onnx2tf_strict adds its slow checks of each layer. auto tries them in this order until one gives the right
    results."""
    skip_rewrites: list[str] = field(default_factory=list)
    """Built-in rewrites of the ONNX graph to turn off. The choices are opset, gelu, erf, channel_shuffle, group_norm
    and masked_fill."""
    replacements: str | None = location()
    """A JSON file of parameter replacement rules for onnx2tf. Setting it makes onnx2tf do the conversion."""
    python: str | None = location()
    """The Python of another environment, whose onnx2tf and TensorFlow then do the conversion."""


@dataclass
class Tflite:
    allow_flex: bool = False
    """Allow Flex ops, which are TensorFlow ops that TFLite has no builtin for. Your application then needs the Flex
    delegate, and edgebake cannot run the file to verify it."""
    oldest_runtime: Any = None  # not `str`, which would quietly turn the YAML number 2.10 into "2.1"
    """The oldest TFLite release that has to run the files, such as 2.5. Newer ops are rewritten, or the build fails and
    names them. In YAML, put the version in quotes."""
    dynamic_axes: dict[str, dict[Any, str]] = field(default_factory=dict)
    """The input axes that may have any size in the TFLite files, as {INPUT:{AXIS:NAME}}, such as {x:{0:batch}}. Axes
    are numbered as in the original model."""
    other_sizes: dict[str, Annotated[list[Count], Meta(min_length=1, max_length=16)]] = field(default_factory=dict)
    """The further sizes at which each of tflite.dynamic_axes is verified, by its name, as in {height:[161,480]}. By
    default, edgebake chooses four."""

    def __post_init__(self) -> None:
        self.dynamic_axes = _with_axes_as_text(self.dynamic_axes)


@dataclass
class Calibration(Section):
    path: str | None = location()
    """Real inputs from which the ranges of integer targets are measured: a folder of images or audio files, a .txt list
    of such files, a YOLO dataset YAML, a file of texts, or .npy or .npz arrays."""
    function: str | None = location(or_module=True)
    """In place of calibration.path, a function of yours that yields preprocessed samples, given as file.py:function."""
    dataset: dict[str, Any] | None = None
    """In place of calibration.path, a Hydra node whose _target_ builds a PyTorch Dataset, a DataLoader or a Lightning
    data module."""
    count: Count = 300
    """The largest number of samples to calibrate on. They are drawn from the whole set, with a fixed seed."""
    sample_data: bool = False
    """Calibrate on the few photos that come with scikit-image, to try edgebake without data of your own. The result is
    reported as unverified."""

    @property
    def has_samples(self) -> bool:
        return bool(self.path or self.function or self.dataset or self.sample_data)


@dataclass
class EvalSet(Section):
    path: str | None = location()
    """The samples on which each file is compared with the original model, in any form that calibration.path takes.
    Without any evaluation set, some of the calibration samples are held out for this."""
    dataset: dict[str, Any] | None = None
    """In place of a path, a Hydra node whose _target_ builds a Dataset, a DataLoader or a data module of evaluation
    samples, with or without labels."""
    labels: str | None = location()
    """The true labels of the evaluation samples: a list of the class folders' names, COCO JSON, a folder of YOLO labels
    or masks, or arrays. Without labels, files are scored against the original model's predictions."""
    count: Count | None = None
    """The largest number of samples to evaluate on. By default, all those of the set's path or dataset are used."""


@dataclass
class Eval(EvalSet):
    sets: dict[str, EvalSet] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)
    """Metrics of your own, as {NAME:file.py:function}. Each function scores one sample's outputs against the original
    model's, and gate.min or gate.max can set a limit on it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.metrics = {name: absolute(f"metrics.{name}", place, True) for name, place in self.metrics.items()}


@dataclass
class ScoredFile:
    """How `edgebake score` is to read its file. What is left open is read from the file, or measured."""

    inputs: dict[str, str] = field(default_factory=dict)
    """For edgebake score, which input of the scored file matches each input of the original model, as
    {ORIGINAL_NAME:NAME_IN_FILE}. By default, they are matched by name, shape and values."""
    outputs: dict[str, str] = field(default_factory=dict)
    """For edgebake score, which output of the scored file matches each output of the original model, as
    {ORIGINAL_NAME:NAME_IN_FILE}. By default, they are matched by name, shape and values."""
    scaling: Scaling | None = None
    """For edgebake score, how the scored file takes pixel values: as the original model does (original), from 0 to 255
    (pixels), or from 0 to 1 (unit). By default, edgebake finds out."""
    transposed: bool | None = None
    """For edgebake score, whether the scored file has its channels in another axis than the original model. It is
    needed only if the shapes do not show that."""


@dataclass
class Verify:
    count: Count = 32
    """How many held-out samples are compared at first, if no evaluation set is named. More are taken while a check is
    undecided. Very large outputs are compared in full on at least this many samples, and in part on the rest."""
    noise: bool = True
    """If there are no samples to evaluate on, compare the files with the original model on random inputs. With false,
    they are not compared at all then."""
    file: ScoredFile = field(default_factory=ScoredFile)


@dataclass
class Tolerance:
    """What one target has to meet. A null switches that check off."""

    max_error: Amount | None = None
    """The largest difference from the original model's output that this target may have, as a fraction of that output's
    range. null turns the check off."""
    min_sqnr_db: float | None = None
    """The lowest signal-to-quantization-noise ratio (SQNR), in dB, that this target's outputs may have. 20 dB means an
    error of a tenth of the signal. null turns the check off."""
    min_agreement: Share | None = None
    """The lowest score that this target may have on the task's main metric, with the original model's predictions taken
    as the labels. null turns the check off."""


@dataclass
class Gate:
    keep: Share | None = None
    """The fraction of the original model's accuracy that every file has to keep, such as 0.98. The build fails below
    it. gate.metric chooses the metric."""
    keep_each: Share | None = None
    """The fraction of the original model's recall, AP or IoU that every class has to keep, such as 0.8. Classes with
    too few samples are not checked."""
    metric: str | None = None
    """The metric that gate.keep applies to, such as top1 or box_ap. By default, it is the task's main metric."""
    min: dict[str, float] = field(default_factory=dict)
    """The lowest value that each named metric may have, as in gate.min.top1=0.75. The build fails below it."""
    max: dict[str, float] = field(default_factory=dict)
    """The highest value that each named metric may have, as in gate.max.mae=0.3 or gate.max.latency_ms=20. The build
    fails above it."""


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
    """The ONNX Runtime execution providers that run ONNX files for verification, in order of preference."""
    session_options: dict[str, Any] = field(default_factory=dict)
    """Options for those ONNX Runtime sessions, as {NAME:VALUE}. A name is an attribute of SessionOptions, or a config
    entry such as session.intra_op.allow_spinning."""
    tensorflow_gpu: bool = False
    """Run the saved_model and pb targets on a GPU for verification."""

    def __post_init__(self) -> None:
        self.session_options = dict(_dotted(self.session_options))


def _dotted(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Hydra takes the dots in a name such as session.intra_op.allow_spinning for nesting."""
    for name, value in options.items():
        yield from _dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


@dataclass
class Report:
    samples: Annotated[int, Meta(ge=0, le=5)] = 4
    """How many of the samples with the largest errors report.html shows."""


@dataclass
class Latency:
    runs: Natural = 30
    """How many inferences are timed for each file. Files are timed on a board, in a sweep, and for gate.max.latency_ms.
    0 turns timing off."""
    seconds: Amount = 0.2
    """The number of seconds after which timing may stop, before all of latency.runs are done."""
    threads: Parallel = 1
    """The number of threads that a file is timed with. On a board, every run uses this many."""


@dataclass
class Tune:
    """What `edgebake tune` searches for. Its floor is the recipe's gate."""

    objective: Objective = Objective.size
    """What edgebake tune minimizes, among the builds that meet your gates: the file's size or its latency."""
    max_size: Count | None = None
    """The largest file that edgebake tune may choose, in bytes."""
    max_latency_ms: Amount | None = None
    """The highest latency that edgebake tune may choose, in milliseconds. It is timed on the board of device.python, or
    else on this machine."""
    trials: Annotated[int, Meta(ge=1, le=1000)] = 20
    """The largest number of builds that edgebake tune tries."""
    seconds: Amount | None = None
    """The number of seconds after which edgebake tune starts no further build."""
    methods: list[RangeMethod] = field(default_factory=lambda: list(RangeMethod))
    """The values of quant.method that edgebake tune may try."""
    float_layers: Natural = 32
    """The largest number of layers that edgebake tune may keep in float32."""
    margin: Amount = 1.0
    """By how many standard errors a build should exceed your accuracy gates for edgebake tune to prefer it. This guards
    against a pass by luck."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    """The random seed that splits the evaluation samples into the part that edgebake tune searches on and the part that
    it holds back."""
    held_back: Annotated[float, Meta(ge=0.05, le=0.95)] = 0.5
    """The fraction of the evaluation samples that edgebake tune keeps out of its search, to check the winner on."""
    part: EvalPart = EvalPart.all
    """Which evaluation samples a build takes its task metrics on: all of them, those that edgebake tune searches on
    (search), or those that it holds back (held_back)."""


@dataclass
class Release:
    """What a release is called, what it may be published with, and how far it may fall behind its baseline."""

    name: str | None = None
    """The name of the release. By default, it is the recipe's name, or else the model's."""
    version: Any = None  # not `str`, which would quietly turn the YAML number 1.10 into "1.1"
    """The version of the release, such as 1.2.0. In YAML, put it in quotes. By default, it is a hash of the release's
    content."""
    golden: Annotated[int, Meta(ge=0, le=100)] = 3
    """How many golden samples a release holds. These are test inputs with their expected outputs, which edgebake verify
    and infer.py --check run again. An ordinary build writes one, unless this is 0."""
    golden_data: bool = False
    """Take the golden samples' inputs from your evaluation samples, which publishes those. By default they are
    synthetic, so that your data stays private."""
    allow_unverified: Any = False
    """Release files that failed no check but could not be fully verified. Give true for all targets, or a list of
    targets."""
    allow_not_run: Any = False
    """Release files that could not be run here, as for an absent NPU. Give true for all targets, or a list such as
    [edgetpu,vela]."""
    allow_sample_data: bool = False
    """Release files that were calibrated or verified only on the photos that come with scikit-image."""
    allow_local_paths: bool = False
    """Release a file even if the path of a folder on this machine is stored in it."""
    max_accuracy_loss: Share = 0.005
    """How far the main metric may fall below the baseline's, where 0.005 is half a percentage point. A larger loss
    fails if it is statistically significant."""
    max_class_loss: Share = 0.1
    """The fraction of its recall, AP or IoU in the baseline that any one class may lose. A loss that is significantly
    larger fails."""
    max_db_loss: Amount = 0.5
    """How many dB a metric that is measured in dB may fall below the baseline's. A larger loss fails if it is
    statistically significant."""
    max_size_growth: Amount = 0.01
    """The fraction by which a file may be larger than the baseline's."""
    allow_new_scales: bool = False
    """Accept inputs and outputs whose quantization scales or zero points differ from the baseline's."""
    allow_contract_change: bool = False
    """Accept files whose inputs, outputs, preprocessing or class names differ from the baseline's."""

    def version_text(self) -> str | None:
        """Returns the version, if one is set. Raises InputError if YAML has read it as a fraction."""
        if isinstance(version := self.version, float):
            raise InputError(
                f"release.version was read as the number {version}, so 1.1 and 1.10 would be the same version. Put it "
                "in quotes in your YAML file."
            )
        return None if version is None else str(version)


@dataclass
class Ray:
    address: str | None = None
    """With executor=ray, the HOST:PORT of the cluster's head node. Without it, Ray is started on this machine for the
    build."""
    shards: Parallel = 4
    """With executor=ray, the number of parallel tasks into which calibration and evaluation are split."""


@dataclass
class Running(Section):
    """Where and how stages run. None of it changes an artifact."""

    out: str = location("dist")
    """The folder that the build writes its files to. If it is not set, hydra.run.dir or hydra.sweep.dir is used where
    you have set one."""
    cache: str | None = location()
    """The folder in which the results of build stages are cached. By default, the environment variable EDGEBAKE_CACHE
    names it, or else it is in your user's cache folder."""
    cache_limit: str | None = "20GB"
    """The size to which the cache is trimmed after a build, by removing the entries that were used least recently. null
    turns trimming off."""
    executor: Executor = Executor.local
    """Where the build's stages run: in processes on this machine (local), or as tasks on a Ray cluster (ray)."""
    workers: Parallel | None = None
    """How many build stages may run at once. By default, one for each CPU core, and at least two."""
    stage_timeout: Annotated[float, Meta(ge=0.1)] = 7200.0
    """The number of seconds after which a build stage that is still running is stopped, and fails."""
    ray: Ray = field(default_factory=Ray)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cache_bytes()

    def cache_bytes(self) -> float | None:
        return None if self.cache_limit is None else parse_bytes(self.cache_limit, "cache_limit")
