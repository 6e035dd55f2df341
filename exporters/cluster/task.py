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
from typing import Any

from edgebake.engine.code import code_digest, tool_version
from edgebake.engine.pool import Pool
from edgebake.engine.store import Store
from edgebake.errors import StageError
from edgebake.files import digest_folder, digest_value
from edgebake.locations import cache_folder


def toolchain(function: str, tools: Iterable[str]) -> dict[str, str | None]:
    """All that has to be the same on a node for its result to stand under the caller's key."""
    code = [code_digest(module) for module in (function.partition(":")[0], __name__)]
    return {
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "the platform": f"{sys.platform} {platform.machine()}",
        "edgebake's code": digest_value(code)[:12],
        **{tool: tool_version(tool) for tool in ("numpy", *tools)},
    }


def run_stage(order: dict[str, Any], fetch: Callable[[str], bytes]) -> dict[str, Any]:
    found = toolchain(order["function"], order["tools"])
    for name, wanted in order["toolchain"].items():
        if found.get(name) != wanted:
            return {"refused": f"{name} is {found.get(name) or 'missing'} there, and {wanted or 'missing'} here"}
    with Store(cache_folder()).in_use() as store:
        workspace = store.workspace(f"task{digest_value([platform.node(), os.getpid()])[:16]}")
        try:
            return _run_in(workspace, order, store, fetch)
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def _run_in(workspace: Path, order: dict[str, Any], store: Store, fetch: Callable[[str], bytes]) -> dict[str, Any]:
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
    request = {"function": order["function"], "inputs": inputs, "params": order["params"]}
    worker.send(request | {"workspace": str(workspace), "cwd": str(workspace)})
    while not _pool().finished(timeout=1):
        pass
    reply, digests = worker.receive(), digest_folder(workspace / "files")
    written = {f"files/{name}": (workspace / "files" / name).read_bytes() for name in digests}
    for name, digest in digests.items() if "error" not in reply else ():
        _blob(store, digest, {digest: written[f"files/{name}"]}.__getitem__)
    if (log := workspace / "log.txt").exists():
        written[log.name] = log.read_bytes()
    return reply | {"written": written}


def _blob(store: Store, digest: str, fetch: Callable[[str], bytes]) -> Path:
    """The node keeps each file as a store entry of its own, so that it is checked on reuse and can be pruned."""
    ingredients = {"blob": digest}
    key = digest_value(ingredients)
    if not (entry := store.get(key)):
        with store.claim(key, wait=True) or contextlib.nullcontext():
            workspace = store.workspace(key)
            (workspace / "files" / "blob").write_bytes(fetch(digest))
            try:
                if digest_folder(workspace / "files") != {"blob": digest}:
                    raise StageError("A file changed on its way to the node. Run the build again.")
                entry = store.put(workspace, "ray", ingredients)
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
