"""edgebake inspect: the I/O, ops and device fit of any .tflite file, and what will not convert in an ONNX file."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, cast

from rich.console import Console
from rich.table import Table

from ..records.devices import Analysis, FindingKind, Place
from ..records.errors import InputError
from ..records.files import plain
from ..records.survey import Obstacle
from ..targets.devices.overview import ANALYSERS, inspect_file

_DEVICES = {"edgetpu": "Edge TPU", "mobile_gpu": "GPU", "qnn": "Hexagon NPU", "rknn": "Rockchip NPU"}
_SECTIONS: dict[FindingKind, tuple[str, str]] = {
    "blockers": ("Ops that cannot run there", "red"),
    "risks": ("Risks: the compiler may refuse these ops", "yellow"),
    "may_map": ("Ops that are counted as mapped, but are not documented to run there", "cyan"),
    "conversions": ("Float conversions", "cyan"),
}
_EFFECTS = {"rejects_file": " The whole file is refused.", "cpu": "", "maps": ""}
_PLACES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a .tflite file, compiled or not, or a .onnx file")
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help="for an ONNX file, such as input.size=[H,W]")
    parser.add_argument("--target", choices=list(ANALYSERS), help="predict which ops run on this device")
    parser.add_argument("--json", action="store_true", help="print every finding as JSON")


def run(args: argparse.Namespace) -> int:
    if args.file.suffix.lower() == ".onnx":
        return _run_on_onnx(args)
    if args.overrides:
        raise InputError(f"inspect takes one file, and overrides only for an ONNX file. Drop {args.overrides[0]}.")
    result = inspect_file(args.file, args.target)
    if args.json:
        print(json.dumps(result, indent=2))
        return 0
    # Names come from the file, and brackets or colons in them must not be read as styles.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(_io_table(result), _op_table(result))
    console.print(f"It needs TFLite {result['graph']['min_runtime']} or later.")
    if result["target"]:
        _print_fit(console, cast(Analysis, result))
    else:
        console.print(
            f"It has {result['ops_total']} ops. To see which of them run on a device, "
            f"add --target {{{','.join(ANALYSERS)}}}."
        )
    return 0


def _run_on_onnx(args: argparse.Namespace) -> int:
    from ..workflows.surveying import survey

    if args.target:
        raise InputError("--target needs a .tflite file. Build targets=[tflite_int8], and inspect that.")
    found = survey(args.file, args.overrides)
    if args.json:
        print(json.dumps(plain(found), indent=2))
        return 0
    ports, ops = Table("", "Name", "Shape", "Type"), Table("Op", "Count")
    for side, listed in (("input", found.inputs), ("output", found.outputs)):
        for port in listed:
            ports.add_row(side, _printable(port.name), str(port.shape), port.dtype)
    for name, count in found.ops.items():
        ops.add_row(_printable(name), str(count))
    lines = [f"Warning: {warning}" for warning in found.warnings]
    lines += [
        f"Needs the onnx2tf converter, since edgebake's own lacks this op: {_listed(obstacle)}"
        for obstacle in found.not_lowered
    ]
    lines += [f"It will not convert. {found.conversion_error}" if found.conversion_error else "It converts to TFLite."]
    lines += [f"Will not quantize: {_listed(obstacle)}" for obstacle in found.not_quantized or []]
    lines += ["Every op has an INT8 kernel. Only a build shows the accuracy."] * (found.not_quantized == [])
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(ports, ops)
    console.print("\n".join(map(_printable, lines)), soft_wrap=True)
    return 0


def _listed(obstacle: Obstacle) -> str:
    return f"{obstacle.op} at {_first_few(obstacle.places)}"


def _first_few(places: list[str]) -> str:
    more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
    return ", ".join(places[:_PLACES_SHOWN]) + more


def _io_table(result: dict[str, Any]) -> Table:
    table = Table("", "Name", "Shape", "Type", "Scale", "Zero point")
    table.columns[1].overflow = "fold"
    for side in ("input", "output"):
        for tensor in result[f"{side}s"]:
            scale = "" if tensor["scale"] is None else f"{tensor['scale']:.6g}"
            zero_point = "" if tensor["zero_point"] is None else str(tensor["zero_point"])
            table.add_row(side, _printable(tensor["name"]), str(tensor["shape"]), tensor["dtype"], scale, zero_point)
    return table


def _op_table(result: dict[str, Any]) -> Table:
    counts = {"Count": result["ops"]}
    if result["target"]:
        counts = {_DEVICES[result["target"]]: result["mapped"], "CPU": result["unmapped"]}
    table = Table("Op", *counts)
    for name in result["ops"]:
        table.add_row(_printable(name), *(str(column.get(name, "")) for column in counts.values()))
    return table


def _print_fit(console: Console, result: Analysis) -> None:
    device, mapped, total = _DEVICES[result["target"]], result["ops_mapped"], result["ops_total"]
    if result.get("compiled"):
        runtime = f" It needs runtime {result['min_runtime']} or later." if result["min_runtime"] else ""
        console.print(f"Partitions on the {device}: {mapped}. Ops on the CPU: {total - mapped}.{runtime}", style="bold")
    else:
        console.print(f"{mapped} of {total} ops are expected to map to the {device}.", style="bold")
    if cut := result["cut"]:
        verb = "The file is refused because of" if result["rejected"] else "The CPU takes over at"
        stranded = f" Supported ops left on the CPU: {result['ops_stranded']}." if result["ops_stranded"] else ""
        console.print(_printable(f"{verb} op {cut['index']}, {cut['op']} in {_place(cut)}.{stranded}"))

    for key, (title, colour) in _SECTIONS.items():
        alike = defaultdict(list)
        for finding in result[key]:
            alike[finding["op"], finding["reason"] + _EFFECTS[finding["effect"]], finding["remedy"]].append(finding)
        if alike:
            console.print(f"\n{title}", style=f"bold {colour}")
        for (op, reason, remedy), findings in alike.items():
            places = _first_few(list(map(_place, findings)))
            for line in (f"  {op} in {places}", f"    {reason}", f"    {remedy}"):
                console.print(_printable(line), soft_wrap=True)
    console.print(f"\n{result['note']}", style="dim")


def _place(finding: Place) -> str:
    # TensorFlow joins the names of fused ops with semicolons, into hundreds of characters.
    return finding["module"] or finding["tensor"].split(";")[0]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
