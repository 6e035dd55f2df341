"""What a consumer can decide. The generic one decides nothing."""

import importlib
from dataclasses import replace

from edgebake.config.schema import Recipe
from edgebake.engine.graph import Node, Stage
from edgebake.errors import InputError
from edgebake.planning.heads import Head, default_head
from edgebake.planning.pipeline import LITERT, Originals, Pipeline
from edgebake.planning.target import Built


class Consumer:
    name = "generic"
    default_targets: tuple[str, ...] = ()
    frozen_input_names: tuple[str, ...] = ()
    loads: tuple[str, ...] = ()  # the targets that are packaged for it, and checked against its needs
    checks_source = False

    def configure(self, recipe: Recipe) -> None:
        """Sets what it needs, and refuses what it cannot use."""

    def head(self, recipe: Recipe, target: str) -> Head:
        return default_head(recipe)

    def preconditions(self, originals: Originals) -> list[Node]:
        if not self.checks_source:
            return []
        stage = Stage(f"edgebake.stages.package_{self.name}:check_source")
        return [originals.graph.add(f"check:{self.name}", stage, {"contract": originals.source / "contract.json"})]

    def package(self, pipeline: Pipeline, target: str, built: Built) -> Built:
        if target not in self.loads:
            return built
        twin = built.twin and self._packaged(pipeline, f"{target}_twin", built.twin)
        return replace(self._packaged(pipeline, target, built), twin=twin)

    def _packaged(self, pipeline: Pipeline, label: str, built: Built) -> Built:
        stage = Stage(f"edgebake.stages.package_{self.name}:package", tools=LITERT)
        node = pipeline.add(f"package:{label}", stage, {"artifact": built.node / "."}, {"format": built.format})
        return replace(built, node=node)

    def refuse(self, problem: str) -> InputError:
        return InputError(f"consumer={self.name} {problem}")

    def require_a_target(self, recipe: Recipe) -> None:
        if not set(self.loads) & set(recipe.targets or []):
            raise self.refuse(f"loads none of these targets. Add one of: {', '.join(self.loads)}.")


def find_consumer(name: str) -> Consumer:
    return Consumer() if name == "generic" else importlib.import_module(f"edgebake.consumers.{name}").CONSUMER
