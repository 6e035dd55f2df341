"""What happens on a node: files arrive by digest, a warm worker runs the stage, and its files go back."""

import atexit
import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from ...records.errors import StageError
from ...records.files import digest_folder, digest_value, plain
from ...records.stage import Ingredients, Request, StageResult
from ..code import stage_code, tool_version
from ..dependencies.libraries import library_digest, module_of
from ..locations import cache_folder
from ..pool import Pool
from ..stage import WorkerKind
from ..store import Store


class Order(TypedDict):
    """It and the answer travel as plain dicts, so that a node with another edgebake, or none, can still refuse."""

    function: str
    modules: tuple[str, ...]
    params: dict[str, Any]
    inputs: dict[str, tuple[str, dict[str, str]]]  # each one's base name, and the digests of its files
    worker: WorkerKind
    tools: tuple[str, ...]
    toolchain: dict[str, str | None]
    environment: dict[str, str]
    cache_limit: float | None


def toolchain(function: str, modules: Iterable[str], tools: Iterable[str]) -> dict[str, str | None]:
    """All that has to be the same on a node for its result to stand under the caller's key."""
    return {
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "the platform": f"{sys.platform} {platform.machine()}",
        "edgebake's code": digest_value(stage_code(function, [*modules, __name__]))[:12],
        **{tool: tool_version(tool) for tool in ("numpy", *tools)},
        **{f"the installation of {tool}": _installation(tool) for tool in tools},
    }


@cache
def _installation(tool: str) -> str | None:
    return (digest := library_digest(module_of(tool))) and digest[:12]


def run_stage(order: Order, fetch: Callable[[str], bytes]) -> dict[str, object]:
    found = toolchain(order["function"], order["modules"], order["tools"])
    for name, wanted in order["toolchain"].items():
        if found.get(name) != wanted:
            return {
                "refused": f"{name} is {found.get(name) or 'missing'} on the node, and {wanted or 'missing'} on this "
                "machine"
            }
    with Store(cache_folder(), order["cache_limit"]).in_use() as store:
        workspace = store.workspace(f"task{digest_value([platform.node(), os.getpid()])[:16]}")
        try:
            return _run_in(workspace, order, store, fetch)
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def _run_in(workspace: Path, order: Order, store: Store, fetch: Callable[[str], bytes]) -> dict[str, object]:
    inputs = {}
    for number, (name, (base, files)) in enumerate(order["inputs"].items()):
        inputs[name] = str(workspace / "inputs" / str(number) / base)
        for relative, digest in files.items():
            path = Path(inputs[name], relative)
            path.parent.mkdir(parents=True, exist_ok=True)
            _link(_blob(store, digest, fetch), path)
    os.environ.update(order["environment"])
    worker = _pool().take(order["worker"])
    assert worker
    worker.send(Request(order["function"], inputs, order["params"], str(workspace), str(workspace)))
    while not _pool().finished(timeout=1):
        pass
    reply, digests = worker.receive(), digest_folder(workspace / "files")
    written = {f"files/{name}": (workspace / "files" / name).read_bytes() for name in digests}
    for name, digest in digests.items() if reply.error is None else ():
        _blob(store, digest, {digest: written[f"files/{name}"]}.__getitem__)
    if (log := workspace / "log.txt").exists():
        written[log.name] = log.read_bytes()
    return plain(reply) | {"written": written}


def _blob(store: Store, digest: str, fetch: Callable[[str], bytes]) -> Path:
    """The node keeps each file as a store entry of its own, so that it is checked on reuse and can be pruned."""
    ingredients = Ingredients(code={}, tools={}, params={}, inputs={"blob": digest}, order="")
    key = digest_value(ingredients)
    if not (entry := store.get(key, read_all=True)):
        with store.claim(key, wait=True) or contextlib.nullcontext():
            workspace = store.workspace(key)
            (workspace / "files" / "blob").write_bytes(fetch(digest))
            try:
                if digest_folder(workspace / "files") != {"blob": digest}:
                    raise StageError("A file changed on its way to the node. Run the build again.")
                entry = store.put(workspace, "ray", ingredients, StageResult())
            finally:
                shutil.rmtree(workspace, ignore_errors=True)
    store.touch(entry)
    return entry.path("blob")


def _link(source: Path, path: Path) -> None:
    try:
        os.link(source, path)
    except OSError:
        shutil.copyfile(source, path)


@cache
def _pool() -> Pool:
    """It lives as long as this Ray worker, so frameworks are imported once, and never into one process."""
    atexit.register((pool := Pool(1)).close)
    return pool
