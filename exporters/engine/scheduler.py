"""Runs a graph: cached nodes are looked up, and the rest go to workers as soon as their inputs exist."""

import contextlib
import shutil
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec import Struct, field

from ..records.errors import EdgebakeError, InputError, StageError
from ..records.files import digest_value, read_record
from ..records.stage import Ingredients, Request, StageResult, StageStatus
from .foresight import Foresight
from .graph import Node, Output, lineage
from .intactness import large_files_are_intact
from .keys import Keys
from .pool import Pool, Worker
from .stage import WorkerKind, required
from .store import Entry, Store

if TYPE_CHECKING:
    from .cluster.dispatch import Cluster, Task

_MOST_TRIES = 3
# Converters hold ten copies of a model. One of this size has the machine to itself, in a worker that then ends.
_LARGE_BYTES = 2 * 10**8
_Record = TypeVar("_Record")
_Start = Enum("_Start", "begun claimed no_room")  # a node that has begun is running or settled


class Outcome(Struct, frozen=True):
    status: StageStatus
    cached: bool = False
    seconds: float = 0.0
    error: EdgebakeError | None = None
    log: str = ""  # of a failed stage, since the store keeps no failures
    evidence: dict[str, bytes] = field(default_factory=dict)  # likewise: what it wrote to `evidence`


Observer = Callable[[Node, Outcome], None]


class _DamagedEntry(Exception):
    """Its argument is the node whose cached files are no longer what was stored."""


class _Attempt(Struct):
    node: Node
    ingredients: Ingredients
    held: contextlib.ExitStack  # its claim and its workspace
    workspace: Path
    is_remote: bool
    is_large: bool
    started: float = field(default_factory=time.monotonic)


class Scheduler:
    def __init__(
        self,
        store: Store,
        workers: int,
        timeout: float,
        observer: Observer | None = None,
        cluster: "Cluster | None" = None,
    ) -> None:
        self.outcomes: dict[Node, Outcome] = {}
        self.entries: dict[Node, Entry] = {}
        self._store, self._keys, self._pool = store, Keys(store), Pool(workers)
        self._timeout, self._cluster = timeout, cluster
        self._starts_early = workers > 1 and not cluster
        self._observer = observer or (lambda node, outcome: None)
        self._running: dict[Worker | Task, _Attempt] = {}
        self._missing: dict[Node, Ingredients] = {}  # their inputs exist, and their results do not
        self._unsettled = defaultdict[tuple[WorkerKind, bool], dict[Node, None]](dict)  # by worker and `alone`
        self._just_settled = deque[Node]()
        self._early: dict[Node, tuple[Outcome, Entry | None]] = {}  # they finished before the checks that they follow
        self._waiting: set[Node] = set()
        self._called_back: set[Node] = set()
        self._tries = Counter[Node]()
        self._alike = Counter[Hashable]()  # how many nodes have this function and these parents
        self._unread: set[Node] = set()  # cached, with large files that have been taken on trust so far

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_workers()
        if self._cluster:
            self._cluster.close()

    def _stop_workers(self) -> None:
        while self._running:
            worker, attempt = self._running.popitem()
            with attempt.held:
                worker.stop()
        self._pool.close()

    def run(self, goals: Iterable[Node], *, keep_warm: bool = False) -> None:
        """May be called again with further goals. Plain workers stay for those, and with `keep_warm` all others too."""
        goals = list(goals)
        try:
            while True:
                try:
                    self._run([node for node in lineage(goals) if node not in self.outcomes], keep_warm)
                    return self._require_intact(goals)
                except _DamagedEntry as damage:
                    goals += self._undo(damage.args[0])
        finally:
            if self._running:  # it was interrupted
                self._stop_workers()
            elif not keep_warm:
                self._pool.keep_only({"plain"})

    def _require_intact(self, nodes: Iterable[Node]) -> None:
        """For results that a stage or the caller is about to read."""
        for node in self._unread.intersection(nodes):
            self._unread.remove(node)
            if not large_files_are_intact(self.entries[node].folder, self.entries[node].record.files):
                raise _DamagedEntry(node)

    def _undo(self, damaged: Node) -> list[Node]:
        """Forgets a result and all that followed from it, since it may come out otherwise. Returns those nodes."""
        self._stop_workers()
        self.discard(damaged)
        undone = [node for node in self.outcomes if damaged in lineage([node])]
        for node in undone:
            del self.outcomes[node]
            self.entries.pop(node, None)
            self._unread.discard(node)
        return undone

    def _run(self, pending: list[Node], keep_warm: bool) -> None:
        """A sweep has thousands of nodes, so a turn of the loop looks only at those that could start."""
        urgency, followers = _longest_paths(pending), defaultdict[Node, list[Node]](list)
        for leftovers in (self._unsettled, self._missing, self._just_settled, self._early):
            leftovers.clear()
        for node in pending:
            self._unsettled[node.stage.worker, node.stage.alone][node] = None
            self._alike[node.stage.function, *node.parents] += 1
            for earlier in (*node.parents, *node.after):
                followers[earlier].append(node)
        foresight, unread = Foresight(self._pool, self._unsettled, self._input_bytes, keep_warm), iter(pending)
        for node in pending:
            self._settle_without_running(node)
        while True:
            while self._just_settled:
                for node in followers[self._just_settled.popleft()]:
                    self._settle_without_running(node)
            if not any(self._unsettled.values()):
                return
            foresight.stop_needless(self._running_nodes())
            self._start_some(sorted(self._missing, key=lambda node: (-urgency[node], not node.after)))
            foresight.stop_needless(self._running_nodes())
            if self._running and not self._cluster and not any(a.is_large for a in self._running.values()):
                foresight.import_ahead(self._running_nodes())
            if not self._just_settled:
                self._read_ahead(unread)
                self._collect()

    def _running_nodes(self) -> set[Node]:
        return {attempt.node for attempt in self._running.values()}

    def _read_ahead(self, nodes: Iterator[Node]) -> None:
        """Until a stage finishes, digests the files, code and tools of later ones, so that they start sooner."""
        while self._running and not self._cluster and not self._pool.finished(0) and (node := next(nodes, None)):
            if node not in self.outcomes:
                with contextlib.suppress(EdgebakeError):  # the node fails with it when its turn comes
                    self._keys.read_ahead(node)

    def _start_some(self, ready: list[Node]) -> None:
        running, reserved, full = self._running_nodes(), set(), set()
        for node in ready:
            if node in running:
                continue
            checks = {other for other in node.after if other not in self.entries}
            if checks and not self._may_start_early(node, checks):
                if checks <= running and node.stage.worker != "plain":
                    reserved.add(node.stage.worker)  # it is next in line for a scarce worker
                continue
            lane = node.stage.worker, node.stage.alone, self._travels(node)
            if node.stage.worker not in reserved and lane not in full:
                if (start := self._start(node)) == _Start.no_room:
                    full.add(lane)
                elif start == _Start.begun:
                    running.add(node)

    def _may_start_early(self, node: Node, checks: set[Node]) -> bool:
        """Whether the node may run beside these checks that it follows. Its result then counts once they have passed.

        Only one does so at a time, and never in a check's place, so bad input still stops a build as soon.
        """
        others = any(not self._has_passed_checks(other) for other in (*self._running_nodes(), *self._early))
        if not self._starts_early or others or node.stage.alone or self._input_bytes(node, "model") >= _LARGE_BYTES:
            return False
        return all(check in self._missing and check.stage.worker == "plain" for check in checks)

    def _has_passed_checks(self, node: Node) -> bool:
        return all(check in self.entries for check in node.after)

    def path(self, output: Output) -> Path:
        return self.entries[output.node].path(output.name)

    def read(self, output: Output, kind: type[_Record]) -> _Record:
        return read_record(self.path(output), kind)

    def discard(self, node: Node) -> None:
        """Later builds run it again."""
        self._store.discard(self.entries[node])

    def _settle_without_running(self, node: Node) -> None:
        if node in self.outcomes:
            return
        if any(other in self.outcomes and other not in self.entries for other in (*node.parents, *node.after)):
            self._abandon(node)
            self._finish(node, Outcome(StageStatus.skipped))
        elif node in self._early:
            self._finish(node, *self._early.pop(node))
        elif node not in self._missing and all(parent in self.entries for parent in node.parents):
            try:
                ingredients = self._keys.ingredients(node, self.entries)
                if not self._reuse(node, ingredients):
                    self._missing[node] = ingredients
            except EdgebakeError as error:
                self._fail(node, error)

    def _abandon(self, node: Node) -> None:
        """Stops the node's stage, if it has started beside a check that has now failed."""
        for worker in [worker for worker, attempt in self._running.items() if attempt.node is node]:
            with self._running.pop(worker).held:
                worker.stop()

    def _reuse(self, node: Node, ingredients: Ingredients) -> bool:
        if entry := self._keys.find(node, ingredients)[1]:
            self._store.touch(entry)
            self._unread.add(node)
            self._finish(node, Outcome(StageStatus.done, cached=True), entry)
        return entry is not None

    def _start(self, node: Node) -> _Start:
        self._require_intact(node.parents)
        ingredients = self._missing[node]
        key = digest_value(ingredients)
        try:
            with contextlib.ExitStack() as held:
                if not (claim := self._store.claim(key)):
                    self._note_waiting(node)
                    return _Start.claimed
                held.enter_context(claim)
                # Another build may have made it since we looked.
                if self._reuse(node, ingredients):
                    return _Start.begun
                if not (turn := self._store.turn(alone=node.stage.alone)):
                    self._note_waiting(node)
                    return _Start.no_room
                held.enter_context(turn)
                cluster = self._cluster if self._travels(node) else None
                is_large = not cluster and self._input_bytes(node, "model") >= _LARGE_BYTES
                if not (worker := cluster.take(node, ingredients) if cluster else self._local_worker(node, is_large)):
                    return _Start.no_room
                workspace = self._store.workspace(key)
                held.callback(shutil.rmtree, workspace, ignore_errors=True)
                inputs = {name: str(self.path(s) if isinstance(s, Output) else s) for name, s in node.inputs.items()}
                function, memo = node.stage.function, self._memo_name(node, ingredients)
                worker.send(Request(function, inputs, node.stage.params, str(workspace), str(Path.cwd()), memo))
                self._running[worker] = _Attempt(node, ingredients, held.pop_all(), workspace, bool(cluster), is_large)
        except OSError as error:
            self._fail(node, self._store.cannot_write(error))
        except EdgebakeError as error:
            self._fail(node, error)
        else:
            self._observer(node, Outcome(StageStatus.running))
        return _Start.begun

    def _input_bytes(self, node: Node, name: str) -> int:
        """The size of this input, or 0 unless an earlier stage has made it."""
        if not isinstance(source := node.inputs.get(name), Output) or source.node not in self.entries:
            return 0
        files = [path] if (path := self.path(source)).is_file() else path.rglob("*")
        return sum(file.stat().st_size for file in files)

    def _local_worker(self, node: Node, is_large: bool) -> Worker | None:
        if any(is_large or attempt.is_large for attempt in self._running.values()):
            return None
        kind = node.stage.worker
        return self._pool.take_alone(kind) if is_large else self._pool.take(kind, node.stage.function)

    def _memo_name(self, node: Node, ingredients: Ingredients) -> str:
        """Returns the name under which its worker keeps what later stages could share, if there are such stages."""
        has_like = self._alike[node.stage.function, *node.parents] > 1
        return digest_value([node.stage.function, list(ingredients["inputs"].items())]) if has_like else ""

    def _travels(self, node: Node) -> bool:
        """The user's code, and whatever it opens beside itself, exists only on this machine."""
        return bool(self._cluster and node.parents) and not (
            node.stage.at_caller
            or node in self._called_back
            or any(path.suffix == ".py" or path.is_dir() for path in node.files.values())
            or any("found" in self.entries[parent].record.ingredients for parent in node.keyed_parents)
        )

    def _note_waiting(self, node: Node) -> None:
        if not self._running and node not in self._waiting:
            self._waiting.add(node)
            self._observer(node, Outcome(StageStatus.waiting))

    def _collect(self) -> None:
        finished: list[Worker | Task] = [*self._pool.finished(0.5 if self._running and not self._cluster else 0.02)]
        for worker in finished + (self._cluster.finished() if self._cluster else []):
            attempt, reply = self._running.pop(worker), worker.receive()
            if attempt.is_large:
                worker.stop()
            self._conclude(attempt, reply)
        for worker, attempt in list(self._running.items()):
            if time.monotonic() - attempt.started > self._timeout:
                worker.stop()
                message = (
                    f"It was stopped after {self._timeout:g} s, which is the limit that stage_timeout sets. To allow "
                    "more time, raise stage_timeout=SECONDS."
                )
                self._conclude(self._running.pop(worker), StageResult(message))

    def _conclude(self, attempt: _Attempt, reply: StageResult) -> None:
        node, seconds = attempt.node, time.monotonic() - attempt.started
        self._tries[node] += not reply.refused
        with attempt.held:
            if attempt.is_remote and self._runs_again(node, reply):
                return  # it is still pending
            try:
                if reply.error is not None:
                    raise (InputError if reply.bad_input else StageError)(reply.error)
                if entry := self._keep(attempt, reply, seconds):
                    self._finish(node, Outcome(StageStatus.done, seconds=seconds), entry)
            except EdgebakeError as error:
                self._fail(node, error, seconds, attempt.workspace)

    def _runs_again(self, node: Node, reply: StageResult) -> bool:
        if reply.bad_input or reply.trace.seen:  # it may have looked for a file that only we have
            self._called_back.add(node)
            return True
        return bool(reply.refused) or (reply.lost and self._tries[node] < _MOST_TRIES)

    def _keep(self, attempt: _Attempt, reply: StageResult, seconds: float) -> Entry | None:
        """None if it has to run again."""
        node = attempt.node
        self._keys.require_unchanged(node)
        if missing := [name for name in required(node.stage.writes) if _is_empty(attempt.workspace / "files" / name)]:
            raise StageError(f"It reported success but did not write {', '.join(sorted(missing))}.")
        dependencies = sorted({dependency for dependency, _ in reply.trace.seen})
        # In this order: a file is digested first, and then found to be still the one that the stage read.
        ingredients = self._keys.completed(node, attempt.ingredients, dependencies)
        changed = self._keys.changed(node, reply.trace)
        if changed and self._tries[node] < _MOST_TRIES:
            return None
        if reason := f"the {changed[0].kind} {changed[0].label} keeps changing" if changed else reply.trace.unseen:
            ingredients = {**ingredients, "single_use": reason}
            remedy = (
                ""
                if changed
                else " If that code is a model.factory, list the files that it reads that way in model.depends, and it "
                "will be cached."
            )
            reply.warnings.append(
                f"Your code cannot be cached and runs again in every build, because {reason}.{remedy}"
            )
        try:
            if "single_use" not in ingredients:
                self._store.remember(digest_value(attempt.ingredients), dependencies)
            return self._store.put(attempt.workspace, node.name, ingredients, reply, seconds)
        except OSError as error:
            raise self._store.cannot_write(error) from error

    def _fail(self, node: Node, error: EdgebakeError, seconds: float = 0.0, workspace: Path | None = None) -> None:
        log, evidence = "", {}
        if workspace:
            with contextlib.suppress(OSError):
                log = (workspace / "log.txt").read_text("utf-8", "replace")
                evidence = {path.name: path.read_bytes() for path in workspace.glob("files/evidence/*")}
        self._finish(node, Outcome(StageStatus.failed, False, seconds, error, f"{log}\n{error}\n", evidence))

    def _finish(self, node: Node, outcome: Outcome, entry: Entry | None = None) -> None:
        self._missing.pop(node, None)
        if self._tries[node] and outcome.status != StageStatus.skipped and not self._has_passed_checks(node):
            self._early[node] = outcome, entry
            return
        self.outcomes[node] = outcome
        del self._unsettled[node.stage.worker, node.stage.alone][node]
        self._just_settled.append(node)
        if entry:
            self.entries[node] = entry
        self._observer(node, outcome)


def _is_empty(path: Path) -> bool:
    return not path.is_file() and not any(file.is_file() for file in path.rglob("*"))


def _longest_paths(nodes: list[Node]) -> dict[Node, int]:
    """How many stages wait in line behind each. The longest line goes first."""
    length = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        for earlier in node.parents:
            length[earlier] = max(length.get(earlier, 0), length[node] + 1)
        for check in node.after:  # the node may run beside it
            length[check] = max(length.get(check, 0), length[node])
    return length
