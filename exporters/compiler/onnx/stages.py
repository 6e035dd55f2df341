"""The stage that makes the ONNX file."""

from ...engine.stage import Job, stage


@stage(
    "model contract rewrite/*",
    "model.onnx contract.json",
    tools=("onnx", "onnxslim", "onnx-graphsurgeon", "onnxruntime"),
)
def optimize(
    job: Job,
    slim: bool,
    metadata: dict[str, str],
    rewrites: list[str],
    fold_normalization: bool,
    axes: dict[str, dict[str, str]],
) -> None:
    from . import optimizing

    optimizing.optimize(job, slim, metadata, rewrites, fold_normalization, axes)
