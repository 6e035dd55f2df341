"""Has rknn-toolkit2 compile the QDQ file, and describes the result."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...compiler.ir.graph import Graph
from ...compiler.onnx.writer.network import Dialect
from ...compiler.onnx.writer.writing import read_files
from ...engine.stage import Job
from ...evaluation.gates import decided, undecided
from ...records.contract import Contract, Tensor
from ...records.devices import NpuReport
from ...records.errors import StageError
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ...records.verdict import DoubtCause, VerdictCheck
from ..devices.process import run_group
from ..devices.qdq import CUT_OFF, name_ops, require_taken, traced
from . import driver, log
from .locate import DISTRIBUTION, Toolkit, environment
from .support import ROCKCHIP

DEADLINE_SECONDS = 1800
# The toolkit reads opsets up to 19, and takes every 4-D input for NCHW. Where a zero point is 0, it enlarges the scale
# by 128/127 and rounds the values again, which undoes the care with which the weights were rounded. It takes a
# detector's thousands of rows for channels, and would join them with a matrix of rows x rows weights.
DIALECT = Dialect(has_gelu=False, inputs_channel_first=True, joins_rows_in_4d=True, is_asymmetric=True)
KEEP_SCALES = {"optimization_level": 2}  # at its default of 3, the toolkit merges layers and rounds them anew
# It leaves out the rounding of the sigmoid, which the next layer's bias was corrected for.
_SILU_RULE = "fuse_sigmoid_mul_to_exswish"
# The toolkit copies memory that it never set into its file, and what lay there before might be a path or a secret.
_ZEROED_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0"}
_NHWC = [0, 2, 3, 1]


def compile_qdq(job: Job, toolkit: Toolkit, platform: str, fuse_silu: bool) -> None:
    """Writes model.rknn, and the toolkit's settings, with which the simulator makes the same model again."""
    twin, device = job.inputs["twin"], f"{platform.upper()} NPU"
    graphs = [graph for graph, _ in read_files(job.inputs["quantized"])]
    require_taken(device, ROCKCHIP, graphs)
    contract, normalization = as_on_board(Contract.read(twin / "contract.json"))
    config: dict[str, Any] = {"target_platform": platform, **KEEP_SCALES, **normalization}
    config["disable_rules"] = [] if fuse_silu else [_SILU_RULE]
    config, printed = run_toolkit(toolkit, twin / "model.onnx", config, job.out / "model.rknn")
    details = read_record(twin / "details.json", Details)
    details.npu = _report(printed, graphs, toolkit, device)
    write_json(job.out / "details.json", details)
    write_json(job.out / "config.json", config)
    write_json(job.out / "checks.json", [kernel_check(printed, graphs)])
    contract.write(job.out)


def as_on_board(twin: Contract) -> tuple[Contract, dict[str, Any]]:
    """Returns the compiled file's contract, and the toolkit's settings that make it true.

    Rockchip's runtime takes every 4-D input channel-last. A picture goes in as its pixels, as Rockchip's users expect.
    """
    contract, how = replace(twin, inputs=list(map(_channel_last, twin.inputs))), twin.preprocessing
    if not how or len(twin.inputs) > 1 or contract.inputs[0].shape[3:] != [how.channels]:
        return contract, {}
    if contract.inputs[0].dtype != "float32":  # the model takes pixels already
        return contract, {}
    mean, std = ((np.broadcast_to(values, how.channels) * how.divisor).tolist() for values in (how.mean, how.std))
    contract.preprocessing = replace(how, divisor=1.0, mean=mean, std=std, folded=True)
    if how.folded:  # the graph applies both, to pixels that have been divided
        mean, std = [0.0] * how.channels, [how.divisor] * how.channels
    return contract, {"mean_values": [mean], "std_values": [std]}


def _channel_last(tensor: Tensor) -> Tensor:
    if len(tensor.shape) != 4:
        return tensor
    order = [(tensor.permutation or range(4))[axis] for axis in _NHWC]
    shape, layout = [tensor.shape[axis] for axis in _NHWC], "NHWC" if tensor.layout == "NCHW" else None
    return replace(tensor, shape=shape, layout=layout, permutation=None if order == sorted(order) else order)


@contextlib.contextmanager
def workspace(source: Path, config: dict[str, Any]) -> Iterator[tuple[Path, dict[str, str]]]:
    """Gives a scratch folder that holds driver.py and its inputs, and the variables to run it with.

    The toolkit leaves copies of the model in its working folder and its temporary one.
    """
    with tempfile.TemporaryDirectory(prefix="edgebake-rknn-") as scratch:
        shutil.copy(driver.__file__, folder := Path(scratch))
        shutil.copyfile(source, folder / driver.SOURCE)
        write_json(folder / driver.CONFIG, config)
        yield folder, environment() | {"TMPDIR": scratch}


def run_toolkit(toolkit: Toolkit, source: Path, config: dict[str, Any], out: Path) -> tuple[dict[str, Any], str]:
    """Compiles `source` to `out`. Returns the settings that worked, and what the toolkit printed.

    When one of its graph rewrites crashes, as the one that fuses attention can, it names the rewrite. It is then run
    again without that one.
    """
    while True:
        with workspace(source, config) as (folder, variables):
            run = run_group([toolkit.python, "driver.py"], folder, DEADLINE_SECONDS, variables | _ZEROED_HEAP)
            print(printed := log.without_colours(run.output).replace(str(folder), "."))
            if run.status == 0:
                shutil.copyfile(folder / driver.COMPILED, out)
                return config, printed
        disabled, rule = config.get("disable_rules", []), log.broken_rule(printed)
        if not rule or rule in disabled:
            ending = f"was stopped after {DEADLINE_SECONDS} s" if run.status is None else f"exited with {run.status}"
            raise StageError(
                f"{DISTRIBUTION} {toolkit.version} {ending}. If its output below names a library, repair the "
                f"environment of rknn.python. If it names an op: {CUT_OFF}\nIt said:\n{log.errors(printed)}"
            )
        config = config | {"disable_rules": [*disabled, rule]}


def _report(printed: str, graphs: list[Graph], toolkit: Toolkit, device: str) -> NpuReport:
    if not (layers := log.layers(printed)):
        raise StageError(f"{DISTRIBUTION} {toolkit.version} listed no layers. Version 2.5 is known to work.")
    on_cpu = [layer for layer in layers if not layer.is_on_npu]
    return {
        "compiler_version": f"{DISTRIBUTION} {toolkit.version}",
        "device": device,
        "ops_total": len(layers),
        "ops_mapped": len(layers) - len(on_cpu),
        "mapped_share": 1 - len(on_cpu) / len(layers),
        "unmapped": [traced(graphs, kind, name, "It runs on the board's CPU.") for kind, name, _ in on_cpu],
    }


def kernel_check(printed: str, graphs: list[Graph]) -> VerdictCheck:
    """Doubts a file with custom ops. The simulator computes those, but the board may have no code for them."""
    reason = f"{DISTRIBUTION} has no kernel for it."
    if not (custom := [traced(graphs, kind, name, reason) for kind, name, _ in log.without_kernel(printed)]):
        return decided("kernels", None)
    doubt = f"The board may refuse the file unless you register custom ops. {name_ops(custom)} {CUT_OFF}"
    return undecided("kernels", doubt, None, None, DoubtCause.unknown)
