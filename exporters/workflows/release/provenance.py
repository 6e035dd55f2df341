"""What a release was made from, as an in-toto statement with a SLSA provenance predicate."""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from msgspec.structs import replace as changed

from ...engine.dependencies.libraries import library_digest, locate, module_of, providers
from ...engine.graph import lineage
from ...engine.scheduler import Scheduler
from ...planner.plan import Plan
from ...records.dependencies import Kind
from ...records.files import combine_digests, digest_file, digest_value
from ...records.manifest import Manifest, Sources
from ...records.stage import Ingredients
from .layout import BUNDLE_VERSION


class Resource(TypedDict):
    name: str
    digest: NotRequired[dict[str, str]]
    annotations: NotRequired[dict[str, object]]


def statement(digests: dict[str, str], recipe: object, manifest: Manifest, sources: list[Resource]) -> object:
    compilers = {
        f"{device}-compiler": report["compiler_version"]
        for _, artifact in manifest.each_artifact()
        for device, report in artifact.compilers.items()
    }
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    tools = [_resource(tool, _tool_digest(tool), version=version) for tool, version in manifest.tools.items()]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_resource(name, digests[name]) for name in sorted(digests)],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": f"urn:edgebake:release:v{BUNDLE_VERSION}",
                "externalParameters": {"recipe": recipe},
                "internalParameters": {"shims": manifest.shims},
                "resolvedDependencies": sources,
            },
            "runDetails": {
                "builder": {
                    "id": "urn:edgebake:builder",
                    "version": manifest.tools | compilers | {"python": python},
                    "builderDependencies": tools,
                }
            },
        },
    }


def digest_sources(plan: Plan, run: Scheduler) -> Sources:
    """Returns the digests by which a later build can tell whether the model or the data has changed."""
    ingredients = run.entries[plan.deliverables[0].pipeline.originals.source].record.ingredients
    given = ingredients["inputs"]
    read = {digest for digest in ingredients.get("found", {}).get(Kind.FILE, {}).values() if digest}
    model = (read | set(given.values())) - {given.get("decoder"), given.get("labels")}
    return changed(sources_from_statement(describe_sources(plan, run, with_packages=False)), model=sorted(model))


def sources_from_statement(resources: list[Resource]) -> Sources:
    """Returns those digests for a bundle that records no others. Its `model` has every file that may be the model's."""

    def digests(*prefixes: str) -> list[str]:
        return sorted({item["digest"]["sha256"] for item in resources if item["name"].startswith(prefixes)})

    calibration = digest_value(digests("calibration/", "input/function", "input/saved"))
    return Sources(digests("input/", "read/"), calibration, digest_value(digests("evaluation/", "input/saved")))


def history(manifest: Manifest) -> list[Resource]:
    """Returns the commit and the baseline of a release, for its statement."""
    found = []
    if (release := manifest.release) and release.commit:
        notes: dict[str, object] = {"uncommitted_changes": release.has_uncommitted_changes}
        found.append(Resource(name="source", digest={"gitCommit": release.commit}, annotations=notes))
    if baseline := manifest.baseline:
        found.append(_resource("baseline", baseline.sha256, release=baseline.name, version=baseline.version))
    return found


def describe_sources(plan: Plan, run: Scheduler, with_packages: bool = True) -> list[Resource]:
    """Every outside file that a stage read, by its role. A set of samples or labels gets one digest."""
    found = []
    for node in lineage(plan.goals):
        ingredients = run.entries[node].record.ingredients
        own = {name: ingredients["inputs"][name] for name, source in node.inputs.items() if isinstance(source, Path)}
        role = "calibration" if node is plan.calibration else "evaluation"
        for kind in ("sample", "label"):
            if group := [own.pop(name) for name in list(own) if name.startswith(f"{kind}/")]:
                # By content alone: the files' names are the user's, and may come from the environment.
                name = "samples" if kind == "sample" else "labels"
                found.append(_resource(f"{role}/{name}", digest_value(group), files=len(group)))
        found += [_resource(f"input/{name}", digest) for name, digest in own.items()]
        found += _read_on_the_way(ingredients, role if "samples.bin" in node.stage.writes else None)
        found += _packages(ingredients) if with_packages else ()
    distinct = {(item["name"], item["digest"]["sha256"]): item for item in found}
    return [distinct[key] for key in sorted(distinct)]


def _read_on_the_way(ingredients: Ingredients, role: str | None) -> Iterator[Resource]:
    """What a stage that prepares samples for a `role` read is data, and goes unnamed, unless it is Python."""
    found = ingredients.get("found", {})
    given, data = set(ingredients["inputs"].values()), []
    for name, digest in found.get(Kind.FILE, {}).items():
        if digest and digest not in given:
            if role and not name.endswith(".py"):
                data.append(digest)
            else:
                yield _resource(f"read/{Path(name.rpartition(':')[2]).name}", digest)
    if data:
        yield _resource(f"{role}/read", digest_value(sorted(data)), files=len(data))


def _packages(ingredients: Ingredients) -> Iterator[Resource]:
    tools = set(map(module_of, ingredients["tools"]))
    for module, digest in ingredients.get("found", {}).get(Kind.LIBRARY, {}).items():
        if digest and module not in tools:
            installed = [folder.stem for place in locate(module) for folder in providers(place)]
            yield _resource(f"package/{next(iter(installed), module)}", digest)


def _resource(name: str, digest: str | None, **annotations: object) -> Resource:
    described = Resource(name=name, digest={"sha256": digest}) if digest else Resource(name=name)
    return {**described, "annotations": annotations} if annotations else described


def _tool_digest(tool: str) -> str | None:
    if tool != "edgebake":
        return library_digest(module_of(tool))
    # An editable install has no useful listing. In a wheel, the other two folders lie inside the first.
    digests: dict[str, str] = {}
    for prefix, package in (("", "edgebake"), ("conf/", "edgebake.conf"), ("patches/", "edgebake.patches")):
        root = Path(importlib.import_module(package).__path__[0])
        code = [path for path in root.rglob("*") if path.suffix in (".py", ".yaml")]
        digests |= {prefix + path.relative_to(root).as_posix(): digest_file(path) for path in code}
    return combine_digests(digests)
