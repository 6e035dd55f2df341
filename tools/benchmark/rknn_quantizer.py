"""Scores rknn-toolkit2's own quantizer, with its default settings, where a build would score edgebake's scales.

    python -m tools.benchmark.rknn_quantizer OVERRIDE ... rknn.python=PATH

The toolkit gets the float ONNX file with the same head, and the same calibration samples. Its simulator then runs on
the same evaluation samples. The model must take one picture, in NCHW. What lands in `out` is no file for a board.
"""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from edgebake.cli.main import main
from edgebake.engine.stage import Job, stage
from edgebake.evaluation.stages import MEASURED
from edgebake.planner.pipeline import Pipeline
from edgebake.planner.target import Built
from edgebake.targets import rknn
from edgebake.targets.rknn import Rknn, locate, simulate

_CRASHES_ON_ATTENTION = "fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa"


@stage("model contract samples", "model.onnx contract.json dataset/* platform")
def write_dataset(job: Job, platform: str) -> None:
    """Writes the calibration samples as the toolkit reads them: unscaled pixels, channel-first."""
    import numpy as np

    from edgebake.data.samples import read_samples
    from edgebake.inference.runtimes.runner import encode_inputs
    from edgebake.records.contract import Contract
    from edgebake.targets.rknn.compiler import as_on_board

    contract, _ = as_on_board(Contract.read(job.inputs["contract"]))
    (job.out / "dataset").mkdir()
    for number, sample in enumerate(read_samples(job.inputs["samples"], contract)):
        np.save(job.out / f"dataset/{number:04}.npy", encode_inputs(sample, contract)[0].transpose(0, 3, 1, 2))
    shutil.copyfile(job.inputs["model"], job.out / "model.onnx")
    (job.out / "platform").write_text(platform)
    contract.write(job.out)


@stage(" ".join(simulate.reads), MEASURED, tools=simulate.tools)
def measure(job: Job, toolkit: locate.Toolkit, count: int) -> None:
    from edgebake.evaluation.measuring import record_measurements
    from edgebake.records.contract import Contract
    from edgebake.targets.rknn.compiler import as_on_board
    from edgebake.targets.rknn.simulator import simulator

    folder = job.inputs["artifact"].absolute()
    contract, normalization = as_on_board(Contract.read(job.inputs["twin"] / "contract.json"))
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as listing:
        print(*sorted(folder.glob("dataset/*.npy")), sep="\n", file=listing, flush=True)
        config = {"target_platform": (folder / "platform").read_text(), "dataset": listing.name, **normalization}
        config["disable_rules"] = [_CRASHES_ON_ATTENTION]
        with simulator(toolkit, folder / "model.onnx", config, contract) as runner:
            record_measurements(lambda: runner, contract, job, count)


def plan(pipeline: Pipeline) -> Built:
    settings, samples = pipeline.recipe.section(Rknn), pipeline.originals.calibration / "samples.bin"
    node = pipeline.from_model(
        "dataset", write_dataset(settings.platform), pipeline.onnx / "model.onnx", samples=samples
    )
    simulation = measure(locate.find_toolkit(settings.python), pipeline.recipe.verify.count)
    twin = Built(pipeline.onnx, "onnx", "model.onnx")
    return Built(node, "rknn", "given_to_the_toolkit.onnx", twin, simulation=simulation, stored_as="model.onnx")


if __name__ == "__main__":
    from tools.benchmark import rknn_quantizer  # workers import a stage by its module's name

    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[2])
    rknn.TARGET = replace(rknn.TARGET, plan=rknn_quantizer.plan)
    sys.exit(main(["build", *sys.argv[1:], "targets=[rknn]"]))
