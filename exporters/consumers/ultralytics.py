"""ultralytics.YOLO(file)."""

from edgebake.config.schema import Recipe
from edgebake.planning.consumer import Consumer
from edgebake.planning.heads import Head
from edgebake.planning.target import find_target

_IN_PIXELS = ("onnx", "saved_model", "pb")


class Ultralytics(Consumer):
    name = "ultralytics"
    frozen_input_names = ("x",)
    loads = (*_IN_PIXELS, "tflite_fp32", "tflite_fp16", "tflite_dynamic", "tflite_int8", "tflite_int16x8", "edgetpu")

    def configure(self, recipe: Recipe) -> None:
        self.require_a_target(recipe)
        if recipe.model.kind != "ultralytics":
            raise self.refuse(f"decodes YOLO heads only, not model={recipe.model.kind}. Use consumer=generic.")
        if recipe.quant.io == "uint8":
            raise self.refuse("cannot feed a uint8 input. Use quant.io=int8 or quant.io=float32.")
        if recipe.input.mean or recipe.input.std:
            recipe.input.fold_normalization = True
        if recipe.input.bgr or recipe.input.divisor not in (None, 255):
            raise self.refuse("feeds RGB in 0..1. Drop input.bgr and input.divisor.")
        for target in set(self.loads).intersection(recipe.targets or []):
            if recipe.head not in ("auto", form := _form(target)):
                raise self.refuse(f"reads {target} only with head={form}, not head={recipe.head}. Use head=auto.")
        if recipe.quant.float_tail is None and not any(find_target(name).is_npu for name in recipe.targets or []):
            recipe.quant.float_tail = True

    def head(self, recipe: Recipe, target: str) -> Head:
        unit = "pixels from ONNX and TensorFlow" if target in _IN_PIXELS else "0..1 coordinates from TFLite"
        return Head(_form(target), f"Ultralytics expects {unit}")


def _form(target: str) -> str:
    return "original" if target in _IN_PIXELS else "normalized"


CONSUMER = Ultralytics()
