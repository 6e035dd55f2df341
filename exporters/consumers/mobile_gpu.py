"""TFLite's GPU delegate on phones."""

from edgebake.config.schema import Recipe
from edgebake.planning.consumer import Consumer
from edgebake.planning.heads import Head


class MobileGpu(Consumer):
    name = "mobile_gpu"
    default_targets = ("tflite_fp16",)
    loads = ("tflite_fp16", "tflite_fp32", "tflite_int8")

    def configure(self, recipe: Recipe) -> None:
        self.require_a_target(recipe)
        if recipe.tflite.allow_flex:
            raise self.refuse("cannot run Flex ops. Drop tflite.allow_flex.")
        if unusable := {"tflite_dynamic", "tflite_int16x8"}.intersection(recipe.targets or []):
            raise self.refuse(f"cannot run {min(unusable)}. Use tflite_fp16, tflite_fp32 or tflite_int8.")

    def head(self, recipe: Recipe, target: str) -> Head:
        if recipe.head == "auto" and recipe.model.kind == "ultralytics":
            return Head(
                "raw",
                "the GPU delegate has no top-k, and computes in 16 bits",
                per_stride=recipe.per_stride is not False,
            )
        return super().head(recipe, target)


CONSUMER = MobileGpu()
