"""What every runtime has in common: arrays as the source model sees them, in and out."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...data.preprocessing import channel_statistics
from ...records.contract import Contract, Tensor, shape_in_source
from ...records.errors import StageError


class Runner(ABC):
    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.warnings: list[str] = []
        self.recent_ms = deque[float](maxlen=100)

    @abstractmethod
    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Arrays exactly as the file has them. Outputs are keyed by the file's names for them."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """What really runs the file."""

    def _timed(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        start = time.perf_counter()
        results = self.invoke(inputs)
        self.recent_ms.append((time.perf_counter() - start) * 1000)
        return results

    @property
    def input_names(self) -> list[str]:
        return [tensor.name for tensor in self.contract.inputs]

    @property
    def output_names(self) -> list[str]:
        return [tensor.name for tensor in self.contract.outputs]

    @property
    def metadata(self) -> dict[str, str]:
        return self.contract.metadata

    def run(self, inputs: Sequence[np.ndarray], *, before_tail: bool = False) -> list[np.ndarray]:
        """The contract's outputs, as real values in the source's axis order."""
        results = self._timed(encode_inputs(inputs, self.contract))
        outputs = self.contract.of(self.contract.body if before_tail else None).outputs
        if missing := [tensor.name for tensor in outputs if file_name(tensor) not in results]:
            raise StageError(f"The file has no output {', '.join(missing)}.")
        return [decode_output(results[file_name(tensor)], tensor) for tensor in outputs]


def file_name(tensor: Tensor) -> str:
    return tensor.node or tensor.name


def named_shape(tensor: Tensor, contract: Contract) -> list[int | str]:
    """An input's shape in the source model's layout, with the name of each size that is open."""
    names = (contract.dynamic_axes or {}).get(tensor.name, {})
    return [names.get(str(axis), size) for axis, size in enumerate(shape_in_source(tensor))]


def takes_shapes(contract: Contract, arrays: Sequence[np.ndarray]) -> bool:
    """Whether these inputs of the source model have shapes that the file takes. Axes of one name need one size."""
    sizes: dict[int | str, int] = {}
    for array, tensor in zip(arrays, contract.inputs, strict=True):
        pairs = zip(named_shape(tensor, contract), array.shape, strict=False)
        fit = (have == (sizes.setdefault(want, have or 1) if isinstance(want, str) else want) for want, have in pairs)
        if array.ndim != len(tensor.shape) or not all(fit):
            return False
    return True


def encode_inputs(inputs: Sequence[np.ndarray], contract: Contract) -> list[np.ndarray]:
    """From the source model's inputs to the arrays that the file takes."""
    inputs, how = list(inputs), contract.preprocessing
    if how and how.folded:
        mean, std = channel_statistics(how)
        inputs[0] = inputs[0] * std + mean
    return [_encode(array, tensor) for array, tensor in zip(inputs, contract.inputs, strict=True)]


def _encode(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    if tensor.scale:  # in place, since a small network takes less time than a few new arrays do
        array, (lowest, highest) = np.asarray(array / np.float32(tensor.scale)), _limits(tensor.dtype)
        np.rint(array, array)
        array += tensor.zero_point
        array = np.minimum(np.maximum(array, lowest, out=array), highest, out=array).astype(tensor.dtype)
    return np.asarray(array.transpose(tensor.permutation) if tensor.permutation else array, tensor.dtype, order="C")


@lru_cache(maxsize=16)  # infer.py has this code, and runs on Python 3.7
def _limits(dtype: str) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


def decode_output(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """From an array of the file to real values, with the axes in the source model's order."""
    if tensor.scale:
        array = array.astype(np.float32)
        array -= tensor.zero_point
        array *= tensor.scale
    elif array.dtype == np.float16:
        array = array.astype(np.float32)
    return array.transpose(np.argsort(tensor.permutation)) if tensor.permutation else array
