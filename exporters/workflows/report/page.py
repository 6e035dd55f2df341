"""What a report shows, and its rendering."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import jinja2

from ...config.schema import Recipe
from ...records import figures as spelling
from ...records.manifest import SCRIPT, Manifest
from ..output.redaction import redactor, without_folders
from . import accuracy, arrangement, baseline, board, figures, plots, stage_graph, tensors, usage
from .checks import read_check
from .decision import decide, refused_targets, standing, without_build
from .failures import diagnose, quantization_settings
from .galleries import Gallery
from .rows import Comparison
from .speeds import Speed


@dataclass(frozen=True)
class Page:
    title: str
    status: str
    errors: list[str]  # of stages. The page words the failure of a gate itself, from the manifest
    stages: stage_graph.StageGraph
    comparison: Comparison | None = None
    manifest: Manifest | None = None
    galleries: dict[str, Gallery] = field(default_factory=dict)
    speeds: dict[str, Speed] = field(default_factory=dict)
    has_script: bool = False
    stated: list[str] = field(default_factory=list)  # the recipe's own settings for the quantizer
    settings: dict[str, str] | None = None  # of a sweep's point: what sets it apart
    refusals: list[str] = field(default_factory=list)  # why a release of this build was refused
    # Of a sweep: which point the manifest is of, where that lies, and what went wrong with the other points.
    shown: str = ""
    folder: str = ""
    other_errors: list[str] = field(default_factory=list)

    def with_build(self, manifest: Manifest, galleries: dict[str, Gallery], speeds: dict[str, Speed]) -> "Page":
        has_script = SCRIPT in manifest.other_files
        return replace(self, manifest=manifest, galleries=galleries, speeds=speeds, has_script=has_script)


def model_title(recipe: Recipe) -> str:
    settings = vars(recipe.model)
    named = (settings[key] for key in ("name", "path", "weights", "factory", "snapshot") if settings.get(key))
    return Path(redactor(settings)(next(named, recipe.model.kind))).name


def render(page: Page) -> bytes:
    hide = redactor()
    told = {key: [*map(hide, getattr(page, key))] for key in ("errors", "other_errors", "refusals", "stated")}
    decision = decide(page.manifest, page.refusals) if page.manifest else without_build(page.status)
    return _template().render(vars(page) | told, decision=decision).encode(errors="backslashreplace")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling is a sixth of a build that has nothing to do
        autoescape=True,
        # A text that is escaped already, as the pictures' base64 is, need not be searched for paths.
        finalize=lambda value: without_folders(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    modules = accuracy, arrangement, baseline, board, figures, plots, stage_graph, tensors, usage
    helpers = *modules, standing, refused_targets, diagnose, quantization_settings
    environment.globals |= {helper.__name__.rpartition(".")[2]: helper for helper in helpers} | {"spelling": spelling}
    environment.filters["read_check"] = read_check
    return environment.get_template("page.html")
