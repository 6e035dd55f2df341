import shutil

from edgebake.plugin import Consumer, Contract, Job, refusal, stage


@stage(reads="artifact", writes="contract.json")
def list_inputs(job: Job, kind: str):
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    (job.out / "beside").mkdir()
    (job.out / "beside/inputs.txt").write_text(f"{kind} {Contract.read(job.out / 'contract.json').inputs[0].name}")


class Kiosk(Consumer):
    default_targets = loads = ("stamped",)
    package = list_inputs

    def configure(self, recipe):
        if not recipe.onnx.slim:
            raise refusal(recipe, "needs slim files. Drop onnx.slim.")


CONSUMER = Kiosk()
