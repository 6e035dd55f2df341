"""Refuses a gate on a metric that the build will not have, before anything is converted."""

from collections.abc import Collection, Iterable, Iterator

from ..config.sections import Gate
from ..records.contract import Contract, Task
from ..records.errors import InputError, suggest
from ..records.verdict import AGREEMENT, F1, LATENCY, METRICS

_WITHOUT_CLASSES = (Task.signal, Task.regress, Task.embed)


def named_metrics(gate: Gate) -> Iterator[tuple[str, str]]:
    """Yields each key that names a task metric, with that metric."""
    yield from ((f"gate.min.{name}", name) for name in gate.min)
    yield from ((f"gate.max.{name}", name) for name in gate.max if name != LATENCY)
    yield from [("gate.metric", gate.metric)] if gate.metric else []


def require_known(gate: Gate, own: Collection[str], has_labels: bool) -> None:
    """Checks what the recipe alone shows. `own` are the names of `eval.metrics`."""
    labelled = _of_tasks(METRICS)
    known = [*labelled, *(AGREEMENT + name for name in labelled), *own]
    for key, name in named_metrics(gate):
        if name == LATENCY:
            raise InputError(f"{key}: latency can only have an upper limit. Write gate.max.{LATENCY}=MS.")
        if name not in known:
            raise InputError(f"{key}: there is no metric '{name}'. {suggest(name, [*known, LATENCY])}")
        if name in labelled and not has_labels and key != "gate.metric":
            raise InputError(
                f"{key}: this build has no metric '{name}'. It needs eval.labels. Without them, "
                f"{AGREEMENT}{name} compares with the original's outputs."
            )


def require_of_task(gate: Gate, own: Collection[str], contract: Contract) -> None:
    """Checks what depends on the model's task."""
    # A task that was only guessed is also scored as if the outputs were a signal, or values.
    names = _of_tasks([contract.task, *[Task.signal, Task.regress] * contract.task_is_guess])
    for key, name in named_metrics(gate):
        if name.removeprefix(AGREEMENT) not in names and name not in own:
            raise InputError(
                f"{key}: this build has no metric '{name}'. Its task is {contract.task}, which has "
                f"{', '.join(METRICS[contract.task])}. Choose one of those, or set model.task or model.decoder."
            )
    if gate.keep_each is not None and contract.task in _WITHOUT_CLASSES:
        raise InputError(
            f"gate.keep_each holds each class to a floor, and the task {contract.task} has no classes. Use gate.keep, "
            "or say what the outputs are with model.task or model.decoder."
        )


def _of_tasks(tasks: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for task in tasks for name in (*METRICS[task], *[F1] * (task == Task.classify))))
