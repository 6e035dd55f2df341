"""What a report shows, and its rendering."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import jinja2

from ...config.schema import Recipe
from ...records.manifest import Manifest
from . import figures, plots, stage_graph
from .rows import Comparison


@dataclass(frozen=True)
class Page:
    title: str
    status: str
    errors: list[str]
    stages: stage_graph.StageGraph
    comparison: Comparison | None = None
    manifest: Manifest | None = None
    galleries: dict[str, object] = field(default_factory=dict)
    shown: str = ""  # which of a sweep's points the manifest is of

    def with_build(self, manifest: Manifest | None, galleries: dict[str, object]) -> "Page":
        return replace(self, manifest=manifest, galleries=galleries)


def model_title(recipe: Recipe) -> str:
    settings = vars(recipe.model)
    return Path(
        next(
            (settings[key] for key in ("name", "path", "weights", "factory", "snapshot") if settings.get(key)),
            recipe.model.kind,
        )
    ).name


def render(page: Page) -> bytes:
    return _template().render(vars(page)).encode(errors="backslashreplace")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling is a sixth of a build that has nothing to do
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html", globals={"figures": figures, "plots": plots, "layout": stage_graph})
