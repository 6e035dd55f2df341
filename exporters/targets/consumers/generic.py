"""Any program. It asks for nothing."""

from ...config.schema import Recipe
from ...planner.consumer import Consumer


class Generic(Consumer):
    runs_pieces = resizes_inputs = True

    def targets(self, recipe: Recipe) -> list[str]:
        return ["onnx", "saved_model", "pb", "tflite_fp32", *["tflite_int8"] * recipe.calibration.has_samples]


CONSUMER = Generic()
