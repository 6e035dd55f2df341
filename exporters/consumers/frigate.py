"""Frigate's yolo-generic model type on a Coral."""

import math

from edgebake.config.schema import Recipe
from edgebake.planning.consumer import Consumer
from edgebake.planning.heads import Head


class Frigate(Consumer):
    name = "frigate"
    default_targets = ("edgetpu",)
    loads = ("edgetpu", "tflite_int8")
    checks_source = True

    def configure(self, recipe: Recipe) -> None:
        self.require_a_target(recipe)
        quant = recipe.quant
        if recipe.model.kind != "ultralytics":
            raise self.refuse(f"decodes YOLO heads only, not model={recipe.model.kind}. Use model=ultralytics.")
        if recipe.head not in ("auto", "raw") or recipe.per_stride:
            raise self.refuse("needs raw boxes and class logits, each in one tensor. Drop head= and per_stride=.")
        if quant.io == "float32" or quant.float_tail:
            raise self.refuse("needs integer inputs and outputs. Drop quant.io=float32 and quant.float_tail.")
        scale = 1 / (recipe.input.divisor or 255)
        if quant.input_zero_point or not math.isclose(quant.input_scale or scale, scale, rel_tol=1e-4):
            raise self.refuse(
                "feeds raw pixels and ignores the input scale. Drop quant.input_scale and its zero point."
            )
        quant.input_scale, recipe.input.fold_normalization = scale, True

    def head(self, recipe: Recipe, target: str) -> Head:
        # It takes a tensor of 64 channels for the boxes, and one of 1 channel for a best score.
        return Head("raw", "Frigate decodes box bins and class logits itself", required=True, avoid_classes=(1, 64))


CONSUMER = Frigate()
