"""Which form of head a model is exported with."""

from dataclasses import dataclass, field

from edgebake.config.schema import Recipe
from edgebake.planning.target import find_target


@dataclass(frozen=True)
class Head:
    form: str
    reason: str = field(default="", compare=False)
    required: bool = False  # otherwise a model without such a patch keeps its own head
    per_stride: bool = False
    avoid_classes: tuple[int, ...] = ()


def default_head(recipe: Recipe) -> Head:
    """One head serves all targets of a build, so that the model is converted once."""
    if recipe.head != "auto":
        return Head(
            recipe.head, "the recipe asks for it", True, recipe.head == "raw" and recipe.per_stride is not False
        )
    if recipe.model.kind != "ultralytics":
        return Head("original", "this kind of model needs no patch")
    if all(find_target(name).activations == "float" for name in recipe.targets or []):
        return Head("original", "every target computes in float")
    if recipe.quant.float_tail:
        return Head("normalized", "quant.float_tail decodes inside the file")
    return Head(
        "raw", "decoding on the host keeps integer targets most accurate", per_stride=recipe.per_stride is not False
    )
