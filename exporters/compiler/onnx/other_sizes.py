"""Chooses the sizes at which a file with open axes is verified, among those that the model itself takes."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import onnx

from ...data.other_sizes import example_sizes, resized
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import write_json
from .evaluating import open_session
from .lowering.operators import attributes_of
from .lowering.windows import windows_over
from .modules import node_label

# How far each size lies from the example: as a share of that, and whether by an odd number of steps.
_CHANGES = ((-1 / 4, True), (1 / 4, False), (1 / 8, True), (-3 / 8, False))
_RESHAPES, _DENSE = ("Flatten", "Reshape"), ("Gemm", "MatMul")
_STRIDES = [2**power for power in range(8)]
_MOST_TRIES, _COARSE = 8, 8  # so many neighbours are tried for one size, before steps that are so many times longer


class _Trials:
    """Runs the model with one size changed."""

    def __init__(self, job: Job, contract: Contract) -> None:
        model, self._contract = onnx.load(job.inputs["model"]), contract
        self._nodes = list(model.graph.node)
        self._pools = [node for node in self._nodes if node.op_type in ("AveragePool", "LpPool", "MaxPool")]
        self._session = open_session(model, {node.input[0] for node in self._pools}, is_quiet=True)
        self._example = encode_inputs(example_inputs(contract), contract)
        self.failure = functools.cache(self._failure)

    def _failure(self, name: str, size: int) -> onnx.NodeProto | None:
        """The node at which the model stops, or None if it runs. The node is empty if ONNX Runtime names none."""
        sizes = example_sizes(self._contract) | {name: size}
        inputs = resized([self._example], self._contract, self._contract.dynamic_axes, sizes)
        given = dict(zip((value.name for value in self._session.get_inputs()), inputs, strict=True))
        try:
            found = zip(self._session.get_outputs(), self._session.run(None, given), strict=True)
        except Exception as error:  # ONNX Runtime's errors share no base class
            print(f"{name}={size}: {error}")
            named = re.search(r"Name:'(.*?)' Status Message", str(error))
            return next((node for node in self._nodes if named and node.name == named[1]), onnx.NodeProto())
        tensors = given | {value.name: array for value, array in found}
        return next((pool for pool in self._pools if not _has_a_window(pool, tensors[pool.input[0]].shape)), None)

    def culprit(self, name: str, size: int) -> str:
        """Names the node that stops the model at this size, and a reshape that it reads, which is often the cause."""
        if not (node := self.failure(name, size)) or not node.op_type:
            return "a node that the stage's log names"
        before = [own for own in self._nodes if own.op_type in _RESHAPES and own.output[0] in node.input[:1]]
        labels = [node_label(own.op_type, own.name) for own in (node, *before)]
        return ", after ".join(labels) + "," * bool(before)


def _has_a_window(pool: onnx.NodeProto, shape: tuple[int, ...]) -> bool:
    """ONNX Runtime pools a picture that is smaller than the window, which PyTorch and TFLite do not."""
    geometry: Any = attributes_of(pool)
    windows = windows_over(shape[2:], geometry)
    return all((window.rounded_up() if geometry.get("ceil_mode") else window).count > 0 for window in windows)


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
    longer = [2 * example, *(example + step * (-(-example // step) + more) for more in range(_MOST_TRIES))]
    limit = trials.failure(name, 2 * example) if all(trials.failure(name, size) for size in longer) else None
    is_only_bounded = limit and limit.op_type not in _DENSE and not trials.failure(name, (example + 1) // 2)
    if nearest == example or (limit and not is_only_bounded):
        raise InputError(
            f"tflite.dynamic_axes: {trials.culprit(name, 2 * example)} fixes the size {name} at {example}. Leave that "
            "axis out of tflite.dynamic_axes, or change that part of the model."
        )
    if refused := next((size for size in (example + 1, 2 * example) if trials.failure(name, size)), None):
        job.warnings.append(
            f"The model does not run at every {name}: {trials.culprit(name, refused)} fails at {refused}. The TFLite "
            "files take only those sizes that the model itself takes."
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
