"""OUT/manifest.json. A field with a default is left out while it has that value; every other must be there."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import msgspec
from msgspec import Struct

from .baseline import BaselineComparison
from .contract import ADDED_LATER, TOKENIZER, Contract
from .devices import Analysis, Change, CompilerReport, EdgeTpuReport, MicroReport, NpuReport, OpShare, VelaReport
from .errors import InputError, suggest
from .files import digest_path, plain, read_json, stays_inside
from .quantization import LayerNoise, Quantization
from .verdict import Verdict

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
REPORT = "report.html"
SCRIPT = "infer.py"
LABELS = "labels.txt"
TWIN_SUFFIX = "_twin"

Status = StrEnum("Status", "error invalid failed unverified passed")  # of a build, the worst first
EXIT_STATUSES = {Status.passed: 0, Status.unverified: 0, Status.error: 1, Status.invalid: 2, Status.failed: 3}


class GraphSummary(Struct, omit_defaults=True):
    ops: dict[str, int]
    float_ops: int
    constant_bytes: dict[str, int]
    min_runtime: str | None = None  # the oldest TFLite release that computes it rightly


class Scored(Struct):
    """How `edgebake score` read a file that another tool made."""

    assumptions: list[str]


class Details(Struct, kw_only=True, omit_defaults=True):
    """What the stages that made an artifact say about it, in details.json."""

    LEAST_INTEGER_SHARE: ClassVar[float] = 0.5

    quantization: Quantization | None = None
    kept_in_float: int | None = None
    integer_share: float | None = None  # of the multiply-adds
    layers: list[LayerNoise] | None = None
    rewrites: list[Change] | None = None
    analysis: Analysis | None = None
    graph: GraphSummary | None = None
    edgetpu: EdgeTpuReport | None = None
    vela: VelaReport | None = None
    npu: NpuReport | None = None  # of any other compiler
    micro: MicroReport | None = None
    scored: Scored | None = None

    @property
    def is_mostly_float(self) -> bool:
        return self.integer_share is not None and self.integer_share < self.LEAST_INTEGER_SHARE

    @property
    def compilers(self) -> dict[str, CompilerReport]:
        reports: dict[str, CompilerReport | None] = {"edgetpu": self.edgetpu, "vela": self.vela, "npu": self.npu}
        return {name: report for name, report in reports.items() if report}

    @property
    def mapping(self) -> OpShare | None:
        """As a compiler reports it, or else as predicted."""
        return next(iter(self.compilers.values()), self.analysis)


class HeadChoice(Struct):
    form: str
    reason: str


class RuntimeOptions(TypedDict, total=False):
    providers: list[str]
    session_options: dict[str, Any]
    gpu: bool


class GoldenSample(Struct):
    inputs: list[str]
    outputs: list[str]


class Golden(Struct):
    samples: list[GoldenSample]


def golden_sample(number: int, label: str, contract: Contract) -> GoldenSample:
    """Returns the names of a golden sample's files. All artifacts share the inputs."""
    inputs = [f"golden/{number}/input_{position}.npy" for position in range(len(contract.inputs))]
    outputs = [f"golden/{number}/{label}/output_{position}.npy" for position in range(len(contract.source_outputs))]
    return GoldenSample(inputs, outputs)


class Spread(Struct, omit_defaults=True):
    """How far rounding alone moves an output, or a channel group, on the golden inputs."""

    max_error: float
    mean_error: float
    channel_error: float | None = None  # the mean one of the worst channel, where each has many values


class Artifact(Details, kw_only=True):
    path: str
    format: str
    sha256: str
    size: int
    files: dict[str, str]
    verification: Verdict
    contract: Contract
    head: HeadChoice | None = None  # a twin has neither this nor options
    runtime_options: RuntimeOptions | None = None
    twin: "Artifact | None" = None
    golden: Golden | None = None  # only in a bundle; an output folder has one sample among its `other_files`
    golden_spread: list[Spread] | None = None


class CalibrationData(Struct):
    samples: int
    sample_data: bool


class Released(Struct, omit_defaults=True):
    format_version: int
    name: str
    version: str
    evaluation_data: str  # a digest
    commit: str | None = None  # of the Git repository that it was released from
    has_uncommitted_changes: bool = False


class Sources(Struct):
    """Digests of the contents that a build was made from."""

    model: list[str]  # of each of its files
    calibration: str
    evaluation: str


class Manifest(Struct, omit_defaults=True):
    """What a build made, and how each artifact compares with the original model."""

    format_version: int
    status: Status
    consumer: str
    artifacts: dict[str, Artifact]
    not_built: list[str]
    calibration: CalibrationData | None
    other_files: list[str]
    warnings: list[str]
    shims: list[str]
    tools: dict[str, str | None]
    release: Released | None = None
    sources: Sources | None = None
    baseline: BaselineComparison | None = None  # `status` takes its checks into account

    def each_artifact(self) -> Iterator[tuple[str, Artifact]]:
        """CPU twins included."""
        for target, artifact in self.artifacts.items():
            yield target, artifact
            if artifact.twin:
                yield target + TWIN_SUFFIX, artifact.twin


def read_manifest(out: Path) -> Manifest:
    try:
        stored = read_json(out / MANIFEST)
        if (version := int(stored["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{out} has format version {version}, and this edgebake reads {FORMAT_VERSION}. Upgrade edgebake."
            )
        manifest = msgspec.convert(stored, Manifest)
        for target, artifact in manifest.artifacts.items():
            _require_keys(plain(artifact.contract), (entry := stored["artifacts"][target])["contract"])
            if artifact.twin:
                _require_keys(plain(artifact.twin.contract), entry["twin"]["contract"])
    except OSError as error:
        remedy = "Unpack it first." if out.is_file() else "Name a folder that `edgebake build out=DIR` wrote."
        raise InputError(f"{out} has no readable {MANIFEST}. {remedy}") from error
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{out / MANIFEST} is damaged, or is not edgebake's ({error!r}). Build again.") from error
    return manifest


def _require_keys(written: object, stored: Any) -> None:
    """A contract's defaults are for those who make one. They must not stand in for what a file has lost."""
    if isinstance(written, dict | list):
        for key, value in written.items() if isinstance(written, dict) else enumerate(written):
            if key not in ADDED_LATER:
                _require_keys(value, stored[key])


def read_artifact(out: Path, target: str, *, twin: bool = False) -> Artifact:
    """Its entry, once its file is known to be the one that was verified."""
    artifacts = read_manifest(out).artifacts
    if target not in artifacts:
        remedy = suggest(target, artifacts) if artifacts else f"Its build failed. See {out / REPORT}."
        raise InputError(f"{out} has no '{target}'. {remedy}")
    artifact = (artifacts[target].twin if twin else None) or artifacts[target]
    pieces = {Path(piece.file).name: artifact.files.get(piece.file) for piece in artifact.contract.pieces}
    pieces |= {TOKENIZER: artifact.contract.text.tokenizer_sha256} if artifact.contract.text else {}
    for name, digest in ({artifact.path: artifact.sha256} | pieces).items():
        if not stays_inside(out, name):
            raise InputError(
                f"{out / MANIFEST} names {name}, which lies outside the folder, or is a link to such a file. "
                "Copy the file into the folder, or build again."
            )
        if not (path := out / name).exists() or digest_path(path) != digest:
            raise InputError(f"{path} is {'not the file that was built' if path.exists() else 'missing'}. Build again.")
    return artifact
