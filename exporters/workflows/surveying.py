"""What an ONNX file holds, and what of it will not convert or quantize. A later build reuses the conversion."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..compiler.conversion.stages import find_unlowered
from ..compiler.quantization.stages import find_unquantized
from ..config.remembered import compose_once
from ..planner.plan import make_plan
from ..records.contract import Contract
from ..records.escaping import escaped
from ..records.survey import Obstacle, Port, Survey
from .building import running


def survey(path: Path, overrides: Sequence[str] = ()) -> Survey:
    recipe = compose_once(["model=onnx", f"model.path={escaped(str(path))}", "targets=[tflite_fp32]", *overrides])
    pipeline = make_plan(recipe).deliverables[0].pipeline
    unlowered = pipeline.from_model("find_unlowered", find_unlowered(), pipeline.onnx / "model.onnx")
    unquantized = pipeline.add(
        "find_unquantized", find_unquantized(), {"model": pipeline.float_tflite / "model.tflite"}
    )
    with running(recipe, None) as run:
        run.run([unlowered, unquantized])
        errors = {node: outcome.error for node, outcome in run.outcomes.items() if outcome.error}
        refusal = errors.pop(pipeline.graph, None) or errors.pop(pipeline.float_tflite, None)
        if errors:
            raise next(iter(errors.values()))
        contract = run.read(pipeline.onnx / "contract.json", Contract)
        inputs, outputs = (
            [Port(t.name, t.shape, t.dtype) for t in side] for side in (contract.inputs, contract.outputs)
        )
        return Survey(
            inputs,
            outputs,
            _count_ops(path),
            run.read(unlowered / "obstacles.json", list[Obstacle]),
            str(refusal) if refusal else None,
            None if refusal else run.read(unquantized / "obstacles.json", list[Obstacle]),
            list(dict.fromkeys(warning for entry in run.entries.values() for warning in entry.record.warnings)),
        )


def _count_ops(path: Path) -> dict[str, int]:
    import onnx

    nodes = onnx.load(path, format="protobuf", load_external_data=False).graph.node
    return dict(sorted(Counter(node.op_type for node in nodes).items()))
