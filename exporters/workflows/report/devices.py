"""How a file fits its accelerator or microcontroller, and what may still go wrong there."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...records.devices import OpFinding, Unmapped
from ...records.figures import format_share
from ...records.manifest import Artifact
from .figures import format_size, format_time

_PREDICTED = {"edgetpu": "Edge TPU", "mobile_gpu": "GPU"}
_COMPILERS = {"edgetpu": "the Edge TPU compiler", "vela": "Vela"}
_KERNELS = {
    "reference": "the reference kernels",
    "cmsis_nn_scalar": "CMSIS-NN in plain C",
    "cmsis_nn_dsp": "CMSIS-NN and DSP",
    "cmsis_nn_helium": "CMSIS-NN and Helium",
}
_MEMORY_WORDS = {"sram": "SRAM", "dram": "DRAM", "on": "On", "off": "Off"}


class Concern(NamedTuple):
    """The ops of one type that share a reason."""

    op: str
    count_of_ops: int
    place: str  # of the first
    reason: str
    remedy: str


class Fit(NamedTuple):
    device: str
    summary: str
    share: float | None  # of the ops, on the accelerator
    facts: dict[str, str]
    concerns: dict[str, list[Concern]]  # by a heading, the certain ones first
    note: str


def device_name(artifact: Artifact) -> str:
    if artifact.vela:
        return artifact.vela["accelerator"].replace("ethos-u", "Ethos-U")
    if artifact.npu:
        return artifact.npu.get("device", "NPU")
    if artifact.analysis:
        return _PREDICTED.get(artifact.analysis["target"], artifact.analysis["target"])
    return "Edge TPU" if artifact.edgetpu else "TFLite Micro" * bool(artifact.micro)


def device_fit(artifact: Artifact) -> Fit | None:
    """Returns None for a file that is built for no particular device."""
    device, mapping, analysis = device_name(artifact), artifact.mapping, artifact.analysis
    if not mapping:
        return Fit(device, "", None, _facts(artifact), {}, "") if artifact.micro else None
    ops = f"{mapping['ops_mapped']} of {mapping['ops_total']} ops ({format_share(mapping['mapped_share'])})"
    concerns, note = {}, ""
    if compiled := next(iter(artifact.compilers.items()), None):
        summary = f"{ops} run on the {device}, as {_COMPILERS.get(compiled[0], 'its compiler')} reports."
        concerns["Left on the CPU by the compiler"] = _grouped(compiled[1]["unmapped"])
    else:
        summary = f"{ops} are predicted to run on the {device}. No compiler has confirmed that."
    # A compiler that mapped every op has settled what was only predicted.
    if analysis and not (compiled and mapping["ops_mapped"] == mapping["ops_total"]):
        concerns["Cannot run there"] = _grouped(analysis["blockers"])
        concerns["Risks: the compiler may refuse these"] = _grouped(analysis["risks"])
        concerns["Counted as running on the NPU, though its manual does not list them"] = _grouped(analysis["may_map"])
        concerns["Float conversions on the CPU"] = _grouped(analysis["conversions"])
        note = "The whole file would be refused. " * analysis["rejected"] + analysis["note"] * (not compiled)
    listed = {heading: found for heading, found in concerns.items() if found}
    return Fit(device, summary, mapping["mapped_share"], _facts(artifact), listed, note.strip())


def _facts(artifact: Artifact) -> dict[str, str]:
    facts, memory = dict[str, str](), dict[str, int | None]()
    if vela := artifact.vela:
        estimate = vela["estimated_npu_ms"]
        facts |= {"Time on the NPU, as Vela estimates": format_time(estimate)} if estimate else {}
        facts |= {"System": vela["system_config"], "Memory mode": vela["memory_mode"]}
        memory |= vela["memory"]
    if artifact.edgetpu:
        memory |= artifact.edgetpu["memory"]
    for key, size in memory.items():
        name = " ".join(_MEMORY_WORDS.get(word, word) for word in key.removesuffix("_bytes").split("_"))
        facts |= {name.replace(" chip", "-chip"): format_size(size)} if size else {}
    if micro := artifact.micro:
        arena = micro["arena_bytes"]
        facts["Flash for the model"] = f"{micro['flash_bytes']:,} bytes"
        facts["Arena"] = f"{arena:,} bytes" if arena else "not measured"
        for kernels, size in micro.get("arena_by_kernels", {}).items():
            facts[f"Arena with {_KERNELS.get(kernels, kernels)}"] = f"{size:,} bytes"
        if fast := micro.get("fast_memory_bytes"):
            facts["Fast memory for the NPU's driver"] = f"{fast:,} bytes"
        facts["Kernels to link"] = ", ".join(micro["ops"])
    if inexact := dict.fromkeys(change["rewrite"] for change in artifact.rewrites or [] if not change["exact"]):
        facts["Rewrites that change results slightly"] = ", ".join(inexact)
    return facts


def _grouped(findings: Iterable[OpFinding | Unmapped]) -> list[Concern]:
    alike = defaultdict(list)
    for found in findings:
        alike[found["op"], found["reason"], str(found.get("remedy", ""))].append(found)
    concerns = []
    for (op, reason, remedy), same in alike.items():
        counts = [count if isinstance(count := found.get("count"), int) else 1 for found in same]
        concerns.append(Concern(op, sum(counts), same[0].get("module") or same[0].get("tensor", ""), reason, remedy))
    return concerns
