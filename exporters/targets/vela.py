"""INT8 TFLite, compiled for Arm's Ethos-U."""

from dataclasses import asdict

from edgebake.devices.vela.options import DISTRIBUTION, VelaOptions, check_vela
from edgebake.engine.graph import Stage
from edgebake.planning.pipeline import LITERT, Pipeline
from edgebake.planning.quantization import int8_for_npu
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    settings = asdict(pipeline.recipe.vela)
    min_mapped = settings.pop("min_mapped")
    options = VelaOptions(**settings)
    check_vela(options)
    del settings["config"]
    prepared = int8_for_npu(pipeline)
    stage = Stage("edgebake.stages.vela:compile_prepared", tools=(*LITERT, DISTRIBUTION))
    compiled = pipeline.from_model(
        "vela",
        stage,
        prepared / "model.tflite",
        settings,
        config=options.config_file(),
        details=prepared / "details.json",
    )
    twin = Built(prepared, "tflite", "model_vela_cpu.tflite")
    return Built(compiled, "vela", "model_vela.tflite", twin, {"vela": min_mapped}, "It runs only on an Ethos-U.")


TARGET = Target(plan, activations="int8", is_npu=True)
