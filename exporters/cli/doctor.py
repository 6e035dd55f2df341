"""edgebake doctor. It imports no framework."""

import argparse
import json
import platform

from rich import box
from rich.table import Table

from ..engine.code import tool_version
from ..engine.extras import extra_names, missing, requirements, smallest_extras
from ..engine.locations import cache_folder
from ..patches.shims import (
    hydra_loader,
    onnx2tf_layers,
    onnxslim_weight_tying,
    ray_dashboard,
    repeatable_pickles,
    tensor_ops,
    tensorflow_freezing,
)
from ..patches.shims.registry import ONNX2TF, name_of
from ..records.errors import EdgebakeError
from ..targets.edgetpu.locate import find_compiler
from .terminal import console

_CONVERTERS = ("tensorflow", "onnx2tf", "onnx", "onnx-graphsurgeon")
# The release lines of those that have been tested together; see tools/matrix.py.
_TESTED_SETS = {
    "pinned": ["2.21", "1.28", "1.24", "0.6"],
    "old": ["2.19", "1.28", "1.22", "0.5"],
    "newest": ["2.22", "1.28", "1.24", "0.6"],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", metavar="DIR", help="default: EDGEBAKE_CACHE, then your cache folder")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    cache, tools = cache_folder(args.cache), _tools()
    extras = [name for name in extra_names() if (own := requirements(name)) and not missing(r.name for r in own)]
    shims = [{"name": name_of(s), "active": s.needed(), "purpose": str(s.__doc__).splitlines()[0]} for s in ONNX2TF]
    try:
        compiler = find_compiler(None, cache)
        edgetpu = f"version {compiler.version}, at {compiler.path}"
    except EdgebakeError as error:
        edgetpu = str(error)
    tested_set, warnings = _tested_set()
    for private in (
        hydra_loader,
        onnx2tf_layers,
        onnxslim_weight_tying,
        ray_dashboard,
        repeatable_pickles,
        tensor_ops,
        tensorflow_freezing,
    ):
        if tool_version(private.LIBRARY) and not private.fits():
            warnings.append(
                f"The installed {private.LIBRARY} lacks internals that edgebake's {name_of(private)} relies on. "
                "Install the tested version, by adding `-c constraints.txt` to pip's command."
            )
    if args.json:
        report = {"python": platform.python_version(), "cache": str(cache), "edgetpu_compiler": edgetpu}
        found = {"extras": extras, "tools": tools, "shims": shims, "tested_set": tested_set, "warnings": warnings}
        print(json.dumps(report | found, indent=2))
    else:
        versions, active = (
            Table("tool", "version", "", box=box.SIMPLE_HEAD),
            Table("workaround", "", "", box=box.SIMPLE_HEAD),
        )
        for tool in tools:
            versions.add_row(tool["name"], tool["version"] or "-", tool["problem"] or "")
        for shim in shims:
            active.add_row(shim["name"], "active" if shim["active"] else "not needed", shim["purpose"])
        console().print(versions, active)
        print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
        print(f"Extras: {', '.join(extras) or 'none'}")
        print(f"Cache: {cache}\nEdge TPU compiler: {edgetpu}")
        for line in [f"Warning: {warning}" for warning in warnings] + [f"Tested set: {tested_set}"] * bool(tested_set):
            print(line)
    return int(any(tool["problem"] and not tool["extra"] for tool in tools))


def _tested_set() -> tuple[str | None, list[str]]:
    versions = [tool_version(name) for name in _CONVERTERS]
    lines = [".".join(version.split(".")[:2]) for version in versions if version]
    name = next((name for name, tested in _TESTED_SETS.items() if tested == lines), None)
    if name or not tool_version("onnx2tf"):  # the sets are those that onnx2tf works with
        return name, []
    here = ", ".join(f"{tool} {version or 'missing'}" for tool, version in zip(_CONVERTERS, versions, strict=True))
    return None, [f"This set of converters has not been tested: {here}. docs/internals.md lists those that have."]


def _tools() -> list[dict[str, str | None]]:
    tools = []
    for requirement in dict.fromkeys(needed for extra in ("", *extra_names()) for needed in requirements(extra)):
        extra = next(iter(smallest_extras([requirement.name])), None)
        version, problem = tool_version(requirement.name), None
        if version is None:
            problem = (
                f"not installed; it comes with the extra [{extra}]" if extra else "missing; install edgebake again"
            )
        elif not requirement.specifier.contains(version, prereleases=True):
            problem = f"edgebake needs {requirement.specifier}"
        tools.append({"name": requirement.name, "version": version, "extra": extra, "problem": problem})
    return tools
