"""The stages that make the ONNX file, and that check its passes."""

from ...engine.stage import Job, stage

_TOOLS = ("onnx", "onnxslim", "onnx-graphsurgeon", "onnxruntime")
_Axes = dict[str, dict[str, str]]


@stage("model contract", "model.onnx", tools=_TOOLS)
def slim(job: Job, fold_normalization: bool, axes: _Axes) -> None:
    """Runs onnxslim. Its result is not checked yet, and is empty if onnxslim fails or does not apply."""
    from . import optimizing, slimming  # a worker imports these ahead, and onnxslim takes long

    optimizing.slim(job, fold_normalization, axes, slimming.with_stubs)


@stage("model contract slimmed samples", "left_out.json", tools=_TOOLS)
def check_slim(job: Job, fold_normalization: bool, axes: _Axes) -> None:
    """Finds the parts of onnxslim that change the model's results."""
    from . import optimizing

    optimizing.check_slim(job, fold_normalization, axes)


@stage("model contract slimmed? left_out? rewrite/*", "model.onnx contract.json", tools=_TOOLS)
def optimize(job: Job, metadata: dict[str, str], rewrites: list[str], fold_normalization: bool, axes: _Axes) -> None:
    """Makes the ONNX file that users get, and that every conversion starts from."""
    from . import optimizing

    optimizing.optimize(job, metadata, rewrites, fold_normalization, axes)


@stage("model contract", "sizes.json", tools=("onnx", "onnxruntime", "pillow"))
def choose_sizes(job: Job, stated: dict[str, list[int]], count: int) -> None:
    """Finds other sizes that the model takes along its dynamic axes."""
    from . import other_sizes

    other_sizes.choose_sizes(job, stated, count)


@stage("model contract samples", "left_out.json", tools=_TOOLS)
def check_rewrites(job: Job, skipped: list[str]) -> None:
    """Finds the passes before a conversion that change the model's results."""
    from . import checking

    checking.check_rewrites(job, skipped)
