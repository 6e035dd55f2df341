"""How a file fits an accelerator. These stay dicts at run time, since `inspect --json` prints them as they are."""

from typing import Literal, NotRequired, TypedDict

Effect = Literal["rejects_file", "cpu", "maps"]
FindingKind = Literal["blockers", "risks", "may_map", "conversions"]


class Place(TypedDict):
    op: str
    tensor: str
    module: str | None


class Change(TypedDict):
    """One rewrite. Where it belongs to no one op, it has no place."""

    rewrite: str
    op: str | None
    tensor: str | None
    module: str | None
    exact: bool


class OpFinding(Place):
    index: int
    effect: Effect
    reason: str
    remedy: str


class OpShare(TypedDict):
    ops_total: int
    ops_mapped: int
    mapped_share: float


class Analysis(OpShare):
    """What edgebake predicts."""

    target: str
    compiled: NotRequired[bool]
    min_runtime: NotRequired[int | None]
    ops_stranded: int
    partitions: int
    rejected: bool
    cut: OpFinding | None
    mapped: dict[str, int]
    unmapped: dict[str, int]
    blockers: list[OpFinding]
    risks: list[OpFinding]
    may_map: list[OpFinding]
    conversions: list[OpFinding]
    note: str


class Unmapped(TypedDict):
    op: str
    tensor: NotRequired[str]
    module: NotRequired[str | None]
    count: NotRequired[int]
    reason: str


class CompilerReport(OpShare):
    """What any NPU compiler reports. It holds no paths or measured times."""

    compiler_version: str
    unmapped: list[Unmapped]


class NpuReport(CompilerReport):
    device: NotRequired[str]  # that it compiled for


class EdgeTpuFigures(OpShare):
    subgraphs: int | None
    mapped: dict[str, int]
    unmapped: list[Unmapped]
    memory: dict[str, int | None]


class EdgeTpuReport(EdgeTpuFigures):
    compiler_version: str
    segments: list[EdgeTpuFigures]
    co_compiled: list[EdgeTpuFigures]


class VelaReport(CompilerReport):
    accelerator: str
    system_config: str
    memory_mode: str
    subgraphs: int
    memory: dict[str, int]
    macs: int
    estimated_npu_ms: float | None


class MicroReport(TypedDict):
    arena_bytes: int | None  # enough for any of the kernels below. None without the interpreter
    arena_by_kernels: NotRequired[dict[str, int]]  # the reference kernels, and CMSIS-NN on each kind of processor
    fast_memory_bytes: NotRequired[int]  # of an Ethos-U's dedicated SRAM. The arena has room for them too
    flash_bytes: int  # of the model alone
    ops: list[str]
    interpreter: str | None  # its version
