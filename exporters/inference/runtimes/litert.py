"""LiteRT, the TFLite interpreter without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...records.contract import Contract
from ...records.errors import InputError, NotRunnable, StageError
from ...records.machine import usable_cores
from .custom_ops import custom_ops
from .interpreters import describe_interpreter, find_interpreter
from .runner import Runner, file_name


def open_interpreter(
    content: bytes, threads: int | None, delegates: Sequence[Any] = (), shapes: Sequence[Sequence[int]] = ()
) -> tuple[Any, str | None]:
    """The interpreter, and why XNNPACK refused the model if it did. `shapes` replace those of its inputs."""
    library = find_interpreter(bool(delegates))
    options = {"model_content": content, "num_threads": threads if threads else usable_cores()}
    try:
        return _allocated(library.Interpreter(**options, experimental_delegates=list(delegates)), shapes), None
    except (RuntimeError, ValueError) as error:
        if "Didn't find op" in str(error) or "builtin_code out of range" in str(error):
            raise StageError(
                f"The installed TFLite interpreter is too old for the file: {str(error).splitlines()[0]} Upgrade it, "
                "or build the model again with tflite.oldest_runtime set to its version."
            ) from error
        if _has_flex(error):
            raise NotRunnable("The file has Flex ops, which LiteRT cannot run without the Flex delegate.") from error
        if delegates or "XNNPACK" not in str(error).upper():
            raise
        return without_xnnpack(content, threads, shapes), " ".join(str(error).split())[:200]


def without_xnnpack(content: bytes, threads: int | None, shapes: Sequence[Sequence[int]] = ()) -> Any:
    """An interpreter with only the kernels of LiteRT itself."""
    library = find_interpreter()
    kernels = library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = library.Interpreter(
        model_content=content, num_threads=threads if threads else usable_cores(), experimental_op_resolver_type=kernels
    )
    return _allocated(interpreter, shapes)


def _allocated(interpreter: Any, shapes: Sequence[Sequence[int]]) -> Any:
    for detail, shape in zip(interpreter.get_input_details() if shapes else (), shapes, strict=True):
        interpreter.resize_tensor_input(detail["index"], shape)
    interpreter.allocate_tensors()
    return interpreter


def prepare_with_plain_kernels(path: Path) -> None:
    """Raises if they refuse the file. Verification runs it under XNNPACK, which not every device has."""
    try:
        without_xnnpack(path.read_bytes(), 1)
    except RuntimeError as error:
        if not _has_flex(error):
            raise StageError(
                f"LiteRT cannot load the file without XNNPACK: {' '.join(str(error).split())[:300]} Keep that op in "
                "float with quant.rules=[{op:NAME}], where NAME is its type."
            ) from error


def _has_flex(error: Exception) -> bool:
    return "Select TensorFlow op" in str(error) or "Flex" in str(error)


def refuse_flex_ops(content: bytes) -> None:
    """Raises NotRunnable for Flex ops. TensorFlow would run them, and they can be any of its ops, under any name."""
    if any(name.startswith(b"Flex") for name in custom_ops(content)):
        raise NotRunnable("The file has Flex ops, which edgebake does not run. They need the Flex delegate.")


class TfliteFile:
    """Arrays exactly as the file has them: a list in, and a dict by name out."""

    def __init__(self, interpreter: Any, described: Contract) -> None:
        self._interpreter = interpreter
        inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
        self._inputs = [inputs[file_name(tensor)] for tensor in described.inputs]
        self._is_open, self._shapes = bool(described.dynamic_axes), [tuple(t.shape) for t in described.inputs]
        outputs = interpreter.get_output_details()
        self._outputs = {detail["name"]: detail["index"] for detail in outputs}
        # Outputs that are equal share one tensor, which has only one of their names.
        indices = [detail["index"] for detail in outputs]
        shared = zip(described.outputs, indices, strict=False)
        self._outputs.update({file_name(tensor): index for tensor, index in shared if indices.count(index) > 1})

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        if not self._is_open:
            return self._run(inputs)
        shapes, before, self._shapes = [array.shape for array in inputs], self._shapes, []
        try:
            if shapes != before:
                for index, shape in zip(self._inputs, shapes, strict=True):
                    self._interpreter.resize_tensor_input(index, shape, strict=True)
                self._interpreter.allocate_tensors()
            outputs, self._shapes = self._run(inputs), shapes
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(
                f"The file does not run on inputs of the shapes {shapes}: {reason} Give sizes that the original model "
                "takes."
            ) from error
        return outputs

    def _run(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        for index, array in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}


def invoke_chain(chain: Sequence[tuple[Any, TfliteFile]], given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Runs a model's files in turn, each given with its tensors. Returns all their inputs and outputs by name."""
    arrays = dict(given)
    for piece, file in chain:
        arrays.update(file.invoke([arrays[file_name(tensor)] for tensor in piece.inputs]))
    return arrays


class LiteRtRunner(Runner):
    def __init__(
        self,
        model: Path | bytes,
        contract: Contract,
        threads: int | None = None,
        delegates: Sequence[Any] = (),
        xnnpack: bool = True,
    ) -> None:
        super().__init__(contract)
        content = model.read_bytes() if isinstance(model, Path) else model
        refuse_flex_ops(content)
        interpreter, refusal = (
            open_interpreter(content, threads, delegates) if xnnpack else (without_xnnpack(content, threads), None)
        )
        self._provider = "edgetpu" if delegates else "xnnpack" if xnnpack and not refusal else "builtin"
        if refusal:
            self.warnings.append(f"XNNPACK, LiteRT's default CPU delegate, cannot prepare this file: {refusal}")
        self._file = TfliteFile(interpreter, contract)

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        return self._file.invoke(inputs)

    def describe(self) -> dict[str, str]:
        return describe_interpreter(self._provider == "edgetpu") | {"provider": self._provider}
