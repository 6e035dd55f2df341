"""What a consumer, the program that loads our files, can decide."""

from dataclasses import replace

from ..config.plugins import find
from ..config.schema import HeadSetting, Recipe
from ..engine.graph import Node, Output
from ..engine.stage import Stage
from ..records.contract import HeadForm
from ..records.errors import InputError
from ..records.manifest import TWIN_SUFFIX
from ..records.quantization import Cutting, Kernels
from .heads import Head
from .pipeline import Originals, Pipeline
from .source import find_source
from .target import Built, find_target


class Consumer:
    settings: type | None = None  # a dataclass, which recipes hold under the consumer's name
    default_targets: tuple[str, ...] = ()
    frozen_input_names: tuple[str, ...] = ()
    loads: tuple[str, ...] = ()  # the targets that are packaged for it, and checked against its needs
    kernels = Kernels.xnnpack  # what runs its INT8 file
    has_own_xnnpack = False  # another build than LiteRT's, under which the file must give the same integers
    runs_pieces: bool = False  # whether it can run a float front and tail that ship beside an INT8 file
    resizes_inputs = False  # so that it can load a file with open sizes
    check_source: Stage[[]] | None = None  # reads the source's `contract`, before anything is converted
    package: Stage[[str]] | None = None  # reads a folder `artifact` of the format given, and writes one like it
    usage = ""  # how it takes a `{file}`, or the files that share its `{stem}`, in a sentence for the report
    packages_twins = True
    changes_outputs = False  # so a packaged file cannot be compared with the original, and `checks` has to vouch for it

    def targets(self, recipe: Recipe) -> list[str]:
        """For a recipe that names none."""
        return list(self.default_targets) or find_consumer(Recipe.consumer).targets(recipe)

    def configure(self, recipe: Recipe) -> None:
        """Sets what it needs, and refuses what it cannot use."""

    def head(self, recipe: Recipe, target: str) -> Head:
        """One head serves all targets of a build, so that the model is converted once."""
        per_stride = recipe.per_stride is not False
        can_cut = self.runs_pieces and any(find_target(name).activations == "int8" for name in recipe.targets or [])
        if recipe.head != HeadSetting.auto:
            form, cuts = HeadForm(recipe.head), can_cut and recipe.head == HeadSetting.raw
            if form != HeadForm.original and not (cuts or find_source(recipe).export):
                raise InputError(
                    f"head={form} changes the last layers of a PyTorch model, and model={recipe.model.kind} is not "
                    "one. Use head=original. For other models, only head=raw is possible, and only with an INT8 target "
                    "and consumer=generic."
                )
            cutting = Cutting.always if cuts else Cutting.never
            return Head(form, "the recipe asks for it", not cuts, form == HeadForm.raw and per_stride, cutting=cutting)
        keeps_outputs = recipe.quant.float_tail or recipe.quant.pins_outputs
        auto = Cutting.auto if can_cut and not keeps_outputs else Cutting.never
        if not find_source(recipe).patches_head:
            return Head(HeadForm.original, "this kind of model is exported with its own outputs", cutting=auto)
        if not any(find_target(name).is_integer for name in recipe.targets or []):
            return Head(HeadForm.original, "every target computes in float")
        if recipe.quant.float_tail:
            return Head(HeadForm.normalized, "quant.float_tail decodes inside the file")
        reason = "integer files are most accurate when the boxes are decoded outside them"
        return Head(HeadForm.raw, reason, per_stride=per_stride, cutting=auto)

    def preconditions(self, originals: Originals) -> list[Node]:
        name, contract = f"check:{originals.recipe.consumer}", originals.source / "contract.json"
        return [originals.graph.add(name, self.check_source, {"contract": contract})] if self.check_source else []

    def packaging(self, pipeline: Pipeline, built: Built) -> Stage | None:
        return self.package(built.format) if self.package else None

    def packaged(self, pipeline: Pipeline, target: str, built: Built, suffix: str = "") -> Built:
        if target not in self.loads or not (package := self.packaging(pipeline, built)):
            return built
        twin = built.twin
        twin = self.packaged(pipeline, target, twin, TWIN_SUFFIX) if twin and self.packages_twins else twin
        stage = replace(package, writes=built.node.stage.writes)
        node = pipeline.add(f"package:{target}{suffix}", stage, {"artifact": built.node / "."})
        packaged = replace(built, node=node, twin=twin, core=built if self.changes_outputs else None)
        return replace(packaged, checks=self.checks(pipeline, target + suffix, packaged))

    def checks(self, pipeline: Pipeline, target: str, built: Built) -> Output | None:
        """A file with a list of checks of the packaged artifact."""
        return None


def find_consumer(name: str) -> Consumer:
    return find("consumer", name)


def refusal(recipe: Recipe, problem: str) -> InputError:
    return InputError(f"consumer={recipe.consumer} {problem}")
