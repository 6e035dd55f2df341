"""LiteRT, the TFLite interpreter without TensorFlow."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ...records.contract import Contract
from ...records.errors import NotRunnable, StageError
from ...records.machine import usable_cores
from .runner import Runner


def open_interpreter(content: bytes, threads: int | None, delegates: Sequence[Any] = ()) -> tuple[Any, str | None]:
    """The interpreter, and why XNNPACK refused the model if it did."""
    options = {"model_content": content, "num_threads": threads or usable_cores()}
    try:
        interpreter = Interpreter(**options, experimental_delegates=list(delegates))
        interpreter.allocate_tensors()
        return interpreter, None
    except RuntimeError as error:
        if _has_flex(error):
            raise NotRunnable("The file has Flex ops, which LiteRT cannot run without the Flex delegate.") from error
        if delegates or "XNNPACK" not in str(error).upper():
            raise
        interpreter = Interpreter(
            **options, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        interpreter.allocate_tensors()
        return interpreter, " ".join(str(error).split())[:200]


def prepare_with_plain_kernels(path: Path) -> None:
    """Raises if they refuse the file. Verification runs it under XNNPACK, which not every device has."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        Interpreter(model_path=str(path), experimental_op_resolver_type=plain).allocate_tensors()
    except RuntimeError as error:
        if not _has_flex(error):
            raise StageError(
                f"LiteRT's own kernels refuse the file: {' '.join(str(error).split())[:300]} Keep that op in float "
                "with quant.rules."
            ) from error


def _has_flex(error: RuntimeError) -> bool:
    return "Select TensorFlow op" in str(error) or "Flex" in str(error)


class LiteRtRunner(Runner):
    def __init__(
        self, model: Path | bytes, contract: Contract, threads: int | None = None, delegates: Sequence[Any] = ()
    ) -> None:
        super().__init__(contract)
        content = model.read_bytes() if isinstance(model, Path) else model
        self._interpreter, refusal = open_interpreter(content, threads, delegates)
        self._provider = "edgetpu" if delegates else "builtin" if refusal else "xnnpack"
        if refusal:
            self.warnings.append(f"XNNPACK, LiteRT's default CPU delegate, cannot prepare this file: {refusal}")
        inputs = {detail["name"]: detail["index"] for detail in self._interpreter.get_input_details()}
        self._inputs = [inputs[tensor.node or tensor.name] for tensor in contract.inputs]
        outputs = self._interpreter.get_output_details()
        self._outputs = {detail["name"]: detail["index"] for detail in outputs}
        # Outputs that are equal share one tensor, which has only one of their names.
        indices = [detail["index"] for detail in outputs]
        shared = zip(contract.outputs, indices, strict=False)
        self._outputs |= {tensor.node or tensor.name: index for tensor, index in shared if indices.count(index) > 1}

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        for index, array in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def describe(self) -> dict[str, str]:
        return {"name": "ai-edge-litert", "version": metadata.version("ai-edge-litert"), "provider": self._provider}
