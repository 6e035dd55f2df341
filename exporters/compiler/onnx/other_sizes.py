"""Chooses the sizes at which a file with open axes is verified, among those that the model itself takes."""

import functools
import itertools
import re
from collections.abc import Iterator

import onnx

from ...data.other_sizes import example_sizes, resized
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import write_json
from .evaluating import open_session
from .modules import node_label

# How far each size lies from the example: as a share of that, and whether by an odd number of steps.
_CHANGES = ((-1 / 4, True), (1 / 4, False), (1 / 8, True), (-3 / 8, False))
_STRIDES = [2**power for power in range(8)]
_MOST_TRIES, _COARSE = 8, 8  # so many neighbours are tried for one size, before steps that are so many times longer


class _Trials:
    """Runs the model with one size changed."""

    def __init__(self, job: Job, contract: Contract) -> None:
        self._path, self._axes = job.inputs["model"], contract.dynamic_axes
        self._session, self._contract = open_session(self._path, is_quiet=True), contract
        self._example = encode_inputs(example_inputs(contract), contract)
        self.failure = functools.cache(self._failure)

    def _failure(self, name: str, size: int) -> str | None:
        """ONNX Runtime's error, or None if the model runs."""
        inputs = resized([self._example], self._contract, self._axes, example_sizes(self._contract) | {name: size})
        names = (value.name for value in self._session.get_inputs())
        try:
            self._session.run(None, dict(zip(names, inputs, strict=True)))
        except Exception as error:  # ONNX Runtime's errors share no base class
            return " ".join(str(error).split())
        return None

    def culprit(self, name: str, size: int) -> str:
        """Names the node that stops the model at this size, and a reshape that it reads, which is often the cause."""
        nodes, error = onnx.load(self._path).graph.node, str(self.failure(name, size))
        named = re.search(r"Name:'(.*?)' Status Message", error)
        if not (node := next((node for node in nodes if named and node.name == named[1]), None)):
            return f"ONNX Runtime ({error[:200]})"
        before = [own for own in nodes if own.op_type in ("Flatten", "Reshape") and own.output[0] in node.input[:1]]
        return node_label(node.op_type, node.name) + "".join(
            f", after {node_label(n.op_type, n.name)}," for n in before
        )


def choose_sizes(job: Job, stated: dict[str, list[int]], count: int) -> None:
    """Writes so many choices of all open sizes. Raises InputError, which names the node, for one that is fixed."""
    contract = Contract.read(job.inputs["contract"])
    trials, chosen = _Trials(job, contract), dict[str, list[int]]()
    for number, (name, example) in enumerate(example_sizes(contract).items()):
        for size in (size for size in stated.get(name, ()) if trials.failure(name, size)):
            culprit = trials.culprit(name, size)
            raise InputError(f"tflite.other_sizes: {culprit} does not take {name}={size}. Give sizes that it takes.")
        own = stated.get(name) or _sizes_that_run(job, trials, name, example)
        first = 0 if name in stated else number  # so that a height and a width that were equal no longer are
        chosen[name] = [own[(first + turn) % len(own)] for turn in range(count)]
    write_json(job.out / "sizes.json", [{name: own[turn] for name, own in chosen.items()} for turn in range(count)])


def _sizes_that_run(job: Job, trials: _Trials, name: str, example: int) -> list[int]:
    """Smaller and larger ones, odd and even if the model takes both. A U-Net may take only multiples of its stride."""
    steps = sorted({*_STRIDES, *(step for step in range(1, example + 1) if not example % step)})
    neighbours = (size for step in steps for size in (example + step, example - step) if size > 0)
    nearest = next((size for size in neighbours if not trials.failure(name, size)), example)
    step = abs(nearest - example) or 1
    # Strides map neighbouring sizes to the same one, so a dense layer after a flatten takes a few. It takes no far one.
    far = [2 * example, example // 2, *(example + step * (-(-example // step) + more) for more in range(_MOST_TRIES))]
    if nearest == example or all(trials.failure(name, size) for size in far if size):
        raise InputError(
            f"tflite.dynamic_axes: {trials.culprit(name, 2 * example)} fixes the size {name} at {example}. Leave that "
            "axis out of tflite.dynamic_axes, or change that part of the model."
        )
    if refused := next((size for size in (example + 1, 2 * example) if trials.failure(name, size)), None):
        job.warnings.append(
            f"The model's graph does not take every {name}: {trials.culprit(name, refused)} fails at {refused}. "
            "Its TFLite files take only the sizes that it takes."
        )
    found: list[int] = []
    for share, is_odd in _CHANGES:
        # A model may take only sizes close to multiples of its stride, or none that is longer than its positions.
        ways = itertools.product((share, -share), (step, _COARSE * step, _COARSE**2 * step))
        near = (size for change, own in ways for size in _near(example, own, change, is_odd, found))
        found.append(next((size for size in near if not trials.failure(name, size)), nearest))
    return found


def _near(example: int, step: int, share: float, is_odd: bool, taken: list[int]) -> Iterator[int]:
    """Yields the sizes that are closest to that change of the example, by an odd or an even number of steps."""
    wanted = round(example * share / step)
    counts = sorted(range(wanted - 2 * _MOST_TRIES, wanted + 2 * _MOST_TRIES), key=lambda count: abs(count - wanted))
    sizes = (example + count * step for count in counts if count and count % 2 == is_odd)
    yield from [size for size in sizes if size > 0 and size not in taken][:_MOST_TRIES]
