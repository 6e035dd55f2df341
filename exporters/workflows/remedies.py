"""Changes to a recipe that make its INT8 file more accurate, smaller or quicker. `explain` and `tune` try them."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec
from hydra.core.override_parser.types import Quote, QuotedString

from ..config.schema import HeadSetting, Recipe
from ..planner.consumer import find_consumer
from ..records.contract import HeadForm
from ..records.escaping import escaped
from ..records.files import plain
from ..records.manifest import Artifact
from ..records.quantization import LARGEST_BUDGET, Granularity, LayerCost, Quant, Sensitivity, WeightRounding

_MORE_WORK = 3  # times the budget
_WORTH_FIXING = 0.1  # share of the error
_MOST_LAYERS = 3  # that one remedy takes to float


@dataclass(frozen=True)
class Remedy:
    """New values for keys of a recipe: `head`, and those of `quant`."""

    reason: str
    changes: Mapping[str, object] = field(default_factory=dict)
    is_integer: bool = True  # it brings no float op into the file
    layers: tuple[str, ...] = ()  # that it takes to float

    def then(self, other: Self) -> "Remedy":
        """Both remedies, under the reason of the other."""
        changes, layers = {**self.changes, **other.changes}, (*self.layers, *other.layers)
        return Remedy(other.reason, changes, self.is_integer and other.is_integer, layers)

    def applied_to(self, recipe: Recipe) -> Recipe:
        """A copy of the recipe with these changes."""
        recipe, changes = copy.deepcopy(recipe), {key.removeprefix("quant."): new for key, new in self.changes.items()}
        recipe.head = HeadSetting(str(changes.pop("head", recipe.head)))
        recipe.quant = msgspec.convert(plain(recipe.quant) | changes, Quant)
        return recipe

    @property
    def overrides(self) -> list[str]:
        """The changes, as a user would type them."""
        return [f"{key}={value if isinstance(value, str) else _literal(value)}" for key, value in self.changes.items()]


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_literal(item)}' for key, item in value.items())}}}"
    return QuotedString(escaped(value), Quote.double).with_quotes() if isinstance(value, str) else json.dumps(value)


def lifted_limits(recipe: Recipe) -> Iterator[Remedy]:
    """Remedies that take back what the recipe has switched off."""
    quant = recipe.quant
    changes: dict[str, object] = {f"quant.{key}": None for key in _switches(quant, False)}
    changes |= {} if quant.search else {"quant.search": True}
    changes |= {"quant.method": None} if quant.method else {}
    changes |= {"quant.rounding": "adaptive"} if quant.rounding == WeightRounding.nearest else {}
    if changes:
        yield Remedy("Let the search try every method", changes)
    if quant.granularity == Granularity.tensor:
        yield Remedy("Give each channel of the weights its own scale", {"quant.granularity": "channel"})


def in_integers(recipe: Recipe, artifact: Artifact) -> Iterator[Remedy]:
    """Remedies for accuracy that leave the file in integers, and that its search has not taken."""
    quant, used = recipe.quant, artifact.quantization
    can_cut = find_consumer(recipe.consumer).runs_pieces and not (quant.float_tail or quant.pins_outputs)
    if can_cut and HeadForm.raw not in (recipe.head, artifact.contract.head):
        yield Remedy("End the file before its decoding", {"head": "raw"})
    if quant.double_channels is None and used and not used.doubled_tensors:
        yield Remedy("Duplicate the most sensitive channels", {"quant.double_channels": True})
    if quant.search and quant.budget * _MORE_WORK <= LARGEST_BUDGET:
        yield Remedy("Let the search work longer", {"quant.budget": quant.budget * _MORE_WORK})


def rejected_steps(recipe: Recipe, artifact: Artifact) -> Iterator[Remedy]:
    """Transforms that the search left out by the outputs' error, and that a task's own metric may yet prefer."""
    for key in _switches(recipe.quant, None):
        if getattr(artifact.quantization, key, None) is False:
            yield Remedy(f"Switch on quant.{key}", {f"quant.{key}": True})


def _switches(quant: Quant, value: bool | None) -> list[str]:
    return [key for key in ("equalize", "double_channels", "correct_bias", "refine") if getattr(quant, key) is value]


def worst_in_float(recipe: Recipe, artifact: Artifact, ranking: Sensitivity, most: int = _MOST_LAYERS) -> Remedy | None:
    """Rules that keep the worst layers in float, as far as the file stays mostly integer."""
    spare = (1 if artifact.integer_share is None else artifact.integer_share) - artifact.LEAST_INTEGER_SHARE
    taken, work = list[LayerCost](), dict[str, float]()
    for position, layer in enumerate(ranking.layers[: min(most, _MOST_LAYERS)]):
        if (not position or layer.share >= _WORTH_FIXING) and sum((work | layer.work).values()) <= spare:
            taken, work = [*taken, layer], work | layer.work
    existing, rules = plain(recipe.quant.rules), [rule for layer in taken for rule in layer.rules]
    new = [rule for position, rule in enumerate(rules) if rule not in rules[:position]]
    names = tuple(layer.module for layer in taken)
    # The user's own rules come last, and so win.
    changes = {"quant.rules": [*new, *existing]}
    return Remedy(f"Keep {', '.join(names)} in float", changes, False, names) if new else None


def cheaper(recipe: Recipe, artifact: Artifact, objective: str) -> Iterator[Remedy]:
    """Remedies that lower the file's `size` or its `latency`, as a rule at some cost in accuracy."""
    quant, used = recipe.quant, artifact.quantization
    if objective == "size" and quant.granularity == Granularity.channel:
        yield Remedy("Store one scale for each layer's weights", {"quant.granularity": "tensor"})
    if used and used.doubled_tensors:
        yield Remedy("Duplicate no channels", {"quant.double_channels": False})
    steps = used.plan.steps if used and used.plan else []
    # Those ops hold next to no bytes, so this is no remedy for size.
    if objective == "latency" and any(step.transform == "activation_equalization" and step.tensors for step in steps):
        yield Remedy("Leave out the ops that equalize channels", {"quant.equalize": False})
