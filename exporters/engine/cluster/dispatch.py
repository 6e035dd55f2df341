"""The caller's side: hands stages to Ray, and writes what comes back into their workspaces."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ...records.errors import InputError
from ...records.files import digest_folder
from ...records.stage import Ingredients, Request, StageResult
from ..graph import Node
from ..pool import thread_limits
from ..stage import Stage
from .starting import connected
from .task import Order, toolchain


class Cluster:
    """It connects on first need, so that a build with nothing to do never starts Ray."""

    def __init__(self, address: str | None, local_cpus: int, cache_limit: float | None = None) -> None:
        self._address, self._local_cpus, self.cache_limit = address, local_cpus, cache_limit
        self._connection = contextlib.ExitStack()
        self.ray: Any = None
        self.refused: dict[str, str] = {}  # why, by node
        self._tasks: list[Task] = []
        self._objects: dict[str, object] = {}

    def take(self, node: Node, ingredients: Ingredients) -> "Task | None":
        """None while every CPU is spoken for: time in Ray's queue would count towards the stage's timeout."""
        self.ray = self.ray or self._connection.enter_context(connected(self._address, self._local_cpus))
        if not (nodes := self._usable_nodes()):
            reasons = "; ".join(dict.fromkeys(self.refused.values())) or "no running node has a CPU"
            raise InputError(
                f"No Ray node can be used: {reasons}. A node needs a free CPU, and the same versions of Python, "
                "edgebake and its libraries as this machine. To build without Ray, set executor=local."
            )
        self._tasks = [task for task in self._tasks if task.reference]
        if self._tasks and len(self._tasks) >= sum(found["CPU"] for found in nodes):
            return None
        self._tasks.append(Task(self, node.stage, ingredients["inputs"], _resources(node.stage, nodes)))
        return self._tasks[-1]

    def finished(self) -> list["Task"]:
        running = [task for task in self._tasks if task.reference]
        if not running:
            return []
        ready, _ = self.ray.wait([task.reference for task in running], num_returns=len(running), timeout=0)
        nodes = self._usable_nodes() if not ready else None
        for task in running:  # Ray would let it wait for a node that may never come
            task.is_stranded = nodes is not None and not any(_fits(task.resources, found) for found in nodes)
        return [task for task in running if task.reference in ready or task.is_stranded]

    def offer(self, digest: str, path: Path) -> Any:
        if digest not in self._objects:
            self._objects[digest] = self.ray.put(path.read_bytes())
        return self._objects[digest]

    def close(self) -> None:
        for task in self._tasks:
            task.stop()
        self._objects.clear()
        self._connection.close()
        self.ray = None

    def _usable_nodes(self) -> list[dict[str, float]]:
        alive = (node for node in self.ray.nodes() if node["Alive"] and node["NodeID"] not in self.refused)
        return [node["Resources"] for node in alive if node["Resources"].get("CPU")]


class Task:
    """One run of a stage. The scheduler uses it as it does a local worker."""

    def __init__(self, cluster: Cluster, stage: Stage, digests: dict[str, str], resources: dict[str, float]) -> None:
        self.stage, self.resources = stage, resources
        self.reference: Any = None
        self.is_stranded = False
        self._cluster, self._digests = cluster, digests

    def send(self, request: Request) -> None:
        self._workspace, inputs, objects = Path(request.workspace), {}, dict[str, object]()
        for name, location in request.inputs.items():
            path = Path(location)
            files = {".": self._digests[name]} if path.is_file() else digest_folder(path)  # a KEY has no files
            objects |= {digest: self._cluster.offer(digest, path / relative) for relative, digest in files.items()}
            inputs[name] = path.name, files
        order: Order = {
            "function": self.stage.function,
            "modules": self.stage.modules,
            "params": request.params,
            "inputs": inputs,
            "worker": self.stage.worker,
            "tools": self.stage.tools,
            "toolchain": toolchain(self.stage.function, self.stage.modules, self.stage.tools),
            # Sums depend on how many threads share them, so a node computes with as many as the caller would.
            "environment": thread_limits(),
            "cache_limit": self._cluster.cache_limit,
        }

        # Defined here so that it travels by value, and can answer from a node that has no edgebake.
        def run_stage(order: "Order", objects: Any) -> dict[str, object]:
            import socket

            import ray

            where = {"node": ray.get_runtime_context().get_node_id(), "host": socket.gethostname()}
            try:
                from edgebake.engine.cluster import task  # absolute: there, this function is in no package
            except ImportError as error:
                return where | {"refused": f"edgebake cannot be imported on the node ({error})"}
            return where | task.run_stage(order, lambda digest: ray.get(objects[digest]))

        options: dict[str, object] = {"num_cpus": self.resources["CPU"], "memory": self.resources["memory"]}
        if self._cluster.refused:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(self._cluster.refused)})"}
        self.reference = self._cluster.ray.remote(run_stage).options(max_retries=0, **options).remote(order, objects)

    def receive(self) -> StageResult:
        ray = self._cluster.ray
        try:
            if self.is_stranded:
                self.stop()
                return StageResult(
                    "The Ray nodes that could run this stage have left the cluster. Start them again, or set "
                    "executor=local.",
                    lost=True,
                )
            reply = ray.get(self.reference)
        except ray.exceptions.RayTaskError as error:
            return StageResult(f"Its Ray node could not run it: {error.cause}", lost=True)
        except ray.exceptions.RayError as error:
            return StageResult(
                f"Its Ray worker was lost ({type(error).__name__}). Check that the node is up and has enough memory, "
                "and build again.",
                lost=True,
            )
        finally:
            self.reference = None
        if reason := reply.get("refused"):
            if reply["node"] not in self._cluster.refused:
                self._cluster.refused[reply["node"]] = reason = f"on {reply['host']}, {reason}"
                print(f"warning: the Ray node {reply['node'][:8]} is not used: {reason}.", file=sys.stderr)
            return StageResult(refused=reason)
        try:
            for name, content in reply.pop("written").items():
                (self._workspace / name).parent.mkdir(parents=True, exist_ok=True)
                (self._workspace / name).write_bytes(content)
        except OSError as error:
            return StageResult(
                f"Its result cannot be written to the cache: {error.strerror}. Make room, such as with `edgebake cache "
                "prune`."
            )
        return msgspec.convert(reply, StageResult)

    def stop(self) -> None:
        if self.reference:
            with contextlib.suppress(self._cluster.ray.exceptions.RayError):
                self._cluster.ray.cancel(self.reference, force=True)
            self.reference = None


def _resources(stage: Stage, nodes: list[dict[str, float]]) -> dict[str, float]:
    """What the stage declares, or else all that the largest node has."""
    wanted = {"CPU": 1, "memory": stage.memory_bytes}
    if any(_fits(wanted, found) for found in nodes):
        return dict(wanted)
    largest = max(nodes, key=lambda found: found.get("memory", 0))
    return {name: min(amount, largest.get(name, 0)) for name, amount in wanted.items()}


def _fits(wanted: Mapping[str, float], found: dict[str, float]) -> bool:
    return all(found.get(name, 0) >= amount for name, amount in wanted.items())
