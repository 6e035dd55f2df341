import shutil
from dataclasses import dataclass

from edgebake.plugin import Built, Job, Target, stage


@dataclass
class Stamped:
    text: str = "draft"


@stage(reads="model contract", writes="model.onnx contract.json", tools=("onnx",))
def stamp(job: Job, text: str):
    import onnx

    model = onnx.load(job.inputs["model"])
    model.doc_string = text
    onnx.save(model, job.out / "model.onnx")
    shutil.copy(job.inputs["contract"], job.out)


def plan(pipeline):
    node = pipeline.from_model("stamp", stamp(pipeline.recipe.section(Stamped).text), pipeline.onnx / "model.onnx")
    return Built(node, "onnx", "model_stamped.onnx")


TARGET = Target(plan, settings=Stamped)
